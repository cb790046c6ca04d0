"""The flux J = vP − D∇P of a stored result, which is all that the dissipation of a divergence depends on.

It comes from the result's own description of its terms. Only where a coefficient is an array, a table or an opaque
function does a run store values: v and D at fixed places, and D in each cell. Results of 0.2.0 and 0.3.0 always do.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from fpsolve.errors import InputError
from fpsolve.expressions.formula import Formula
from fpsolve.fields.field import Field, FormulaField
from fpsolve.generators.domain import Domain
from fpsolve.mesh.quasi_random import scattered
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array
from fpsolve.terms.drift_diffusion import DriftDiffusion
from fpsolve.terms.kramers import Kramers
from fpsolve.terms.sampled import SampledCoefficients, instant
from fpsolve.terms.terms import Terms

SAMPLES, DIFFUSION = "chain/probes", "chain/diffusion"
_PLACES, _FEWEST_PLACES, _PLACES_IN_ALL = 1024, 8, 1 << 14  # the last over all frames
_MOST_KEPT = 1 << 23  # numbers of a diffusion that changes in time
_STEP = 1e-6  # of the domain's size, for derivatives


class FluxSamples(NamedTuple):
    """Each is (row, place), with the axes in the order of their names. They are stored in this order."""

    potential: Array
    force: Array
    velocity: Array
    diffusion: Array


def described_flux(result: Result) -> DriftDiffusion | None:
    """The inverse of `DriftDiffusion.describe`; None unless every coefficient is a formula."""

    def field(described: dict[str, Any]) -> Field:
        return FormulaField(Formula(described["formula"], described["parameters"]), result.axes)

    with suppress(IndexError, KeyError):
        term = result.described_terms[0]
        potential, annealing = field(term["potential"]), field(term["annealing"]) if "annealing" in term else None
        if "inertia" in term:
            stated = potential, list(map(field, term["force"])), field(term["friction"]), term["inertia"]
            space, pairs = result.sampled_domain.space, dict(term["velocity_axes"])
            return Kramers.of(space, pairs, *stated, term["temperature"], annealing)
        return DriftDiffusion(
            potential,
            term["temperature"],
            annealing,
            tuple(map(field, term["drift"])),
            None if term["tensor"] is None else {(row, column): field(each) for row, column, each in term["tensor"]},
            term["is_ito"],
        )
    return None


def flux_datasets(flux: DriftDiffusion, domain: Domain, times: Array, *, has_generator: bool) -> dict[str, Array]:
    """What its description lacks. Each dataset has a row per frame if it changes in time, and otherwise one."""
    if all("formula" in field.describe() for field in flux.coefficients):
        return {}
    datasets, times = {}, times[:1] if flux.is_autonomous else times
    with suppress(InputError):  # a function that fails off the centres only costs these
        sample = sampler(flux, domain.space.names, domain, len(times))
        datasets[SAMPLES] = np.array([sample(time) for time in times.tolist()])
    if has_generator:
        return datasets
    rows, times = [], times if diffusion_varies(flux) else times[:1]
    for time in times.tolist():
        rows.append(diffusion_at(flux, domain, time))
        if len(times) > 1 and rows[-1].size * len(times) > _MOST_KEPT:
            return datasets
    return datasets | {DIFFUSION: np.array(np.broadcast_arrays(*rows))}


def diffusion_varies(flux: DriftDiffusion) -> bool:
    return bool(flux.annealing) or any(each.depends_on_time for each in (flux.tensor or {}).values())


def diffusion_at(flux: DriftDiffusion, domain: Domain, time: float) -> Array:
    """(row, column, space), or with one column for a diagonal matrix. An axis along which it is constant has size 1."""
    sampled = SampledCoefficients(Terms(flux), domain, instant(time))
    if flux.is_coupled:
        values = np.moveaxis(sampled.matrix, (-2, -1), (0, 1))
    else:
        values = np.array(np.broadcast_arrays(*map(sampled.noise, range(domain.space.ndim))))[:, None]
    for axis in range(values.ndim):
        first = values.take([0], axis)
        values = first if (axis > 1 or values.shape[1] == 1) and (values == first).all() else values
    return values * sampled.noise_scale


def sampler(flux: DriftDiffusion, axes: Sequence[str], domain: Domain, frames: int) -> Callable[[float], Array]:
    """From a time to the rows of `FluxSamples`, with NaN in walls. The flux's `axes` are the domain's, in any order.

    The places depend only on the domain. With more `frames` to sample, the later places are left out.
    """
    space, ndim, order = domain.space, len(axes), np.argsort(axes)
    count = int(np.clip(_PLACES_IN_ALL // frames, _FEWEST_PLACES, _PLACES))
    points, cells = space.scatter(scattered(count, ndim)[:, np.argsort(np.argsort(space.names))])
    columns = [space.names.index(name) for name in axes]
    points, steps, inside = points[:, columns], np.diag(_STEP * space.lengths[columns]), domain.inside[cells].all(1)

    @np.errstate(all="ignore")
    def sample(time: float) -> Array:
        def at(field: Field, where: Array = points) -> Array:
            if field.table:
                return field.table.lattice.interpolate(field.table.values.reshape(field.table.lattice.shape), where)
            return field.at_points(list(where.T), time)

        def derivative(field: Field, axis: int) -> Array:
            return (at(field, points + steps[axis]) - at(field, points - steps[axis])) / (2 * steps[axis, axis])

        force = np.array([derivative(flux.potential, axis) for axis in range(ndim)])
        velocity = np.array([at(part) for part in flux.drift]) if flux.drift else np.zeros((ndim, count))
        tensor = np.eye(ndim)[..., None] * np.full(count, 1.0 if flux.tensor is None else 0.0)
        for (row, column), entry in (flux.tensor or {}).items():
            tensor[row, column] = at(entry)
            velocity[row] -= derivative(entry, column) if flux.is_ito else 0
        velocity -= force if flux.is_ito else np.einsum("abp,bp->ap", tensor, force)
        tensor *= at(flux.annealing) if flux.annealing else flux.noise_scale
        rows = [at(flux.potential), force[order], velocity[order], tensor[order][:, order].reshape(-1, count)]
        return np.where(inside, np.vstack(rows), np.nan)

    return sample
