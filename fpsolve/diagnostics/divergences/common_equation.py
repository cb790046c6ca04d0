"""Whether two results follow one closed linear equation, and the links along which it dissipates their divergences.

However an equation was typed, its flux is vP − D∇P. So two are the same if their v and D are. Two
equations with the same text need no more. Otherwise v and D are compared at fixed places.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from itertools import product

import numpy as np

from fpsolve.diagnostics.divergences import stored_flux
from fpsolve.diagnostics.divergences.f_divergences import JumpRates
from fpsolve.diagnostics.divergences.stored_flux import DIFFUSION, SAMPLES, FluxSamples, described_flux
from fpsolve.fields.stated import as_field
from fpsolve.generators.domain import Domain
from fpsolve.generators.generator import Generator
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array
from fpsolve.terms.drift_diffusion import DriftDiffusion
from fpsolve.terms.terms import Terms

_SAME = 1e-6  # how closely two equations' coefficients must agree to count as one


def why_no_identity(result: Result) -> str | None:
    """What keeps this result from the dissipation identity, whatever it is compared with."""
    if result.attrs["kind"] == "marginal":
        return "is known only by a marginal, which follows no equation of its own"
    if "equation" not in result.attrs:
        return f"is a {result.attrs['kind']}, which follows no equation"
    if result.attrs["equation"] == "nonlinear":
        return "follows a nonlinear equation"
    if result.is_open_system:
        return "is an open system, which may gain mass"
    if result.absorbing:
        return f"loses mass ({', '.join(result.absorbing)})"
    if others := result.described_terms[1:]:
        return f"has a term of its own ({others[0]['name']}), of which the identity knows nothing"
    return None


def why_not_the_same(a: Result, b: Result, frames: Array, potentials: tuple[Domain, Domain] | None) -> str | None:
    """`frames` are the pairs (frame, 2) compared. `potentials` are those of two plain gradients on the same cells."""
    differ = "they follow different equations"
    if potentials:
        return None if _potentials_agree(*potentials) else differ
    if _specular_sides(a) != _specular_sides(b):
        return "they follow different equations, or a wall that reverses the velocity in one is sticky in the other"
    if (stated := _stated(a)) and stated == _stated(b):
        return None
    sampled = [result for result in (a, b) if not described_flux(result)]
    if any(SAMPLES not in result for result in sampled):
        return "a file does not hold enough of its equation to tell whether they share it; run its case again"
    domains = [result.sampled_domain for result in sampled or [a]]
    if len(sampled) == 2 and (a.on_mesh or b.on_mesh) and not domains[0].space.has_cells_of(domains[1].space):
        return "on different meshes, two equations are known to be the same only if one is given by formulas"
    (ours, we_vary), (theirs, they_vary) = _samples(a, domains[0]), _samples(b, domains[0])
    size = float(domains[0].space.lengths.max())
    pairs = np.unique(np.where([we_vary, they_vary], frames, 0), axis=0).tolist()
    return None if all(_samples_agree(ours(i), theirs(j), len(a.axes), size) for i, j in pairs) else differ


def _samples(result: Result, domain: Domain) -> tuple[Callable[[int], Array], bool]:
    """From a frame to the rows of `FluxSamples`; and whether they change in time."""
    if not (flux := described_flux(result)):
        return result.sliceable(SAMPLES).__getitem__, len(result.sliceable(SAMPLES)) > 1
    times = np.zeros(1) if flux.is_autonomous else result.time
    sample = stored_flux.sampler(flux, result.axes, domain, len(times))
    return lambda frame: sample(float(times[frame])), len(times) > 1


def _potentials_agree(a: Domain, b: Domain) -> bool:
    first, second = ((each.potential[each.inside] - each.potential.min()) / each.temperature for each in (a, b))
    if (len(a.barrier_faces) or len(b.barrier_faces)) and not _agree(a.transmissibility, b.transmissibility, 0):
        return False
    return math.isclose(a.temperature, b.temperature, rel_tol=_SAME) and _agree(first, second, 1)


def _specular_sides(result: Result) -> set[str]:
    """The sides that reverse a velocity."""
    sides = (f"{position}_{end}" for position in result.velocity_axes for end in ("low", "high"))
    return {side for side in sides if result.stated("boundary", side) != "sticky"}


def _stated(result: Result) -> list[object] | None:
    """The equation and its parameters, where their text says everything."""
    case = result.stated()
    is_whole = not any(word in str(case["equation"]) for word in ("<function>", "<array>", "'file'"))
    return [result.axes, case["equation"], case.get("parameters")] if is_whole else None


def _samples_agree(first: Array, second: Array, ndim: int, size: float) -> bool:
    count = min(first.shape[1], second.shape[1])
    first, second = first[:, :count], second[:, :count]
    known = np.isfinite(first).all(axis=0) & np.isfinite(second).all(axis=0)
    if not known.any():
        return False
    a, b = (FluxSamples(*np.split(rows[:, known], [1, 1 + ndim, 1 + 2 * ndim])) for rows in (first, second))
    noise, height = a.diffusion.max(), max(np.median(np.abs(each.potential)) for each in (a, b))
    # The second part keeps it above the derivatives' round-off.
    speed = np.median(np.abs(a.velocity).max(axis=0)) + (noise + height / 100) / size
    if not (_agree(a.diffusion, b.diffusion, 1e-6 * noise) and _agree(a.velocity, b.velocity, speed)):
        return False
    # No derivative shows a jump in the potential.
    return not _agree(a.force, b.force, speed) or _agree(np.diff(a.potential), np.diff(b.potential), speed * size)


def _agree(first: Array, second: Array, scale: float) -> bool:
    return bool(np.allclose(first, second, rtol=_SAME, atol=_SAME * scale))


def links_by_frame(result: Result) -> Callable[[int], JumpRates] | None:
    """Those of the result's own generator, if it holds that. The identity has no drift, so else the diffusion's do."""
    domain, flux = result.sampled_domain, described_flux(result)
    if generator := result.reversible_generator:
        links = JumpRates.of(generator)
        return lambda frame: links
    if not (flux or DIFFUSION in result):
        return None
    varies = stored_flux.diffusion_varies(flux) if flux else len(result.sliceable(DIFFUSION)) > 1

    @lru_cache(1)
    def at(frame: int) -> JumpRates:
        if not flux:
            return _links_of_diffusion(domain, result.sliceable(DIFFUSION)[frame])
        return _links_of_diffusion(domain, stored_flux.diffusion_at(flux, domain, result.time[frame] if varies else 0))

    return lambda frame: at(frame if varies else 0)


def _links_of_diffusion(domain: Domain, diffusion: Array) -> JumpRates:
    space, axes = domain.space, range(domain.space.ndim)
    flat = replace(domain, potential=np.where(domain.inside, 0.0, np.inf), temperature=1.0)
    if not diffusion.any():
        return JumpRates.of(Generator.without_faces(space))
    if diffusion.size == 1:
        return JumpRates.of(flat.generator_of(flat.potential, diffusion.item()))
    from fpsolve.discretisation.schemes import discretise

    values = np.broadcast_to(diffusion, (space.ndim, space.ndim, *space.shape))
    entries = product(axes, axes) if diffusion.shape[1] > 1 else zip(axes, axes, strict=True)
    flux = DriftDiffusion(tensor={index: as_field(np.array(values[index]), space) for index in entries})
    return JumpRates.of(discretise(Terms(flux), flat).generator)
