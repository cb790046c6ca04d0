"""How far the last frame is from its target, and the derivatives of that in both."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fpsolve.config.case import Case
from fpsolve.config.densities import Gaussian
from fpsolve.discretisation.scheme import Scheme
from fpsolve.errors import InputError, located
from fpsolve.generators.domain import Domain
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array

_NOISE = 1e-15  # of the mass: in a cell with less, KL goes on along its tangent
_STRAY = 1e-9  # of the mass, which may lie where the target is 0
_BACKGROUND = 1e-8  # of the mass, spread evenly, so that round-off does not decide a far sample's likelihood
_SMALLEST = 1e-290
_LOG_ZERO = -700.0


class LossValue(NamedTuple):
    value: float
    by_masses: Array
    by_target: Array  # as `target_of` gives it
    unit: float  # what a poor match loses, roughly


def target_of(case: Case, scheme: Scheme) -> Array:
    """The target's masses; for KL their logarithms, which a Gaussian has even where the masses underflow."""
    assert case.fit
    domain = scheme.domain
    if case.target is None:
        return np.zeros(domain.space.size)
    with located("target"):
        masses = case.target.mass * scheme.masses_of(case.target, case.target_density)
    if case.fit.loss != "kl":
        return masses
    is_known = masses > _SMALLEST * case.target.mass
    logs = np.log(masses, out=np.full(len(masses), _LOG_ZERO), where=is_known)
    if case.target.gaussian and not is_known[domain.inside].all():
        exponents, peak = _exponents(case.target.gaussian, domain), masses.argmax()
        return np.where(is_known, logs, np.minimum(exponents - exponents[peak] + logs[peak], _LOG_ZERO / 2))
    return logs


def _exponents(gaussian: Gaussian, domain: Domain) -> Array:
    space = domain.space
    offsets = space.nearest_image(space.flat_points - gaussian.mean)
    return np.log(space.volumes) - 0.5 * np.sum((offsets @ np.linalg.inv(gaussian.root()).T) ** 2, axis=1)


def evaluate_loss(loss: str | Callable[[Array], Any], masses: Array, target: Array, domain: Domain) -> LossValue:
    if callable(loss):
        return _custom(loss, masses, domain)
    return {"kl": _kl, "l2": _l2, "likelihood": _likelihood, "w2": _w2}[loss](masses, target, domain)


def _kl(masses: Array, logs: Array, domain: Domain) -> LossValue:
    """∫ P log(P/q) − P + q, which is least at P = q whatever the two masses."""
    wanted = np.exp(logs) * domain.inside
    if (stray := masses[logs == _LOG_ZERO].sum()) > _STRAY * np.abs(masses).sum():
        place = domain.space.describe_cell(int(np.argmax(masses * (logs == _LOG_ZERO))))
        cause = f"KL is infinite, since a mass of {stray:.2g} ends where the target is 0, as at {place}"
        raise InputError(f'{cause}; use loss = "l2", or a target that is positive everywhere', "fit.loss")
    floored = np.maximum(masses, _NOISE * wanted.sum())
    ratios = (np.log(floored) - logs) * domain.inside
    value = np.sum(masses * ratios + (wanted - floored) * domain.inside)
    return LossValue(float(value), ratios, wanted - masses, float(wanted.sum()))


def _l2(masses: Array, target: Array, domain: Domain) -> LossValue:
    residuals, volumes = masses - target, domain.space.volumes
    derivatives = 2 * residuals / volumes
    return LossValue(float(residuals @ derivatives / 2), derivatives, -derivatives, float(target @ (target / volumes)))


def _likelihood(masses: Array, target: Array, domain: Domain) -> LossValue:
    """−∫ q log P, with both scaled to mass 1."""
    shares, volumes, total = target / target.sum(), domain.space.volumes, masses.sum()
    background = _BACKGROUND * volumes / volumes.sum()
    if not total > 0 or shares[masses < total * background].sum() > 0.99:
        cause = "the likelihood is 0, since next to no mass ends where the target is"
        raise InputError(f"{cause}; start nearer, or with more noise", "fit.loss")
    probabilities = np.maximum(masses / total, 0) + background
    logs, weights = np.log(probabilities / volumes), shares / probabilities * (masses > 0)
    value = -float(shares @ logs)
    return LossValue(value, (weights @ masses / total - weights) / total, -(logs + value) / target.sum(), 1.0)


def _w2(masses: Array, target: Array, domain: Domain) -> LossValue:
    """W₂², with both scaled to mass 1. It is the Kantorovich dual, whose derivatives are just its two potentials."""
    from fpsolve.transport.solution import StoppingRule
    from fpsolve.transport.static.solver import solve_static

    if (
        not (isinstance(lattice := domain.space, Lattice) and lattice.ndim <= 3)
        or lattice.coordinates
        or domain.has_walls
    ):
        raise InputError('"w2" needs a Cartesian grid of up to three axes, with no obstacles', "fit.loss")
    ends = np.maximum(masses, 0), target
    if not ends[0].any():
        raise InputError("no mass is left in the last frame, so it has no distance from the target", "fit.loss")
    solution = solve_static(
        lattice, ends[0] / ends[0].sum(), target / target.sum(), StoppingRule(static_tolerance=1e-6)
    )
    potentials = solution.kantorovich_potential(), solution.target_potential()
    by_masses, by_target = ((u - u @ each / each.sum()) / each.sum() for u, each in zip(potentials, ends, strict=True))
    # The dual is the cost to the target's centres, which is more by the spread within a cell.
    within = sum(
        lattice.marginal(solution.ends[1], [k])[0] @ line.widths**2 / 12 for k, line in enumerate(lattice.lines)
    )
    spread = float(np.trace(lattice.moments(solution.ends[1][None])[1][0])) + lattice.cell_size**2
    return LossValue(float(solution.dual.value - within), by_masses, by_target, spread)


def _custom(loss: Callable[[Array], Any], masses: Array, domain: Domain) -> LossValue:
    space = domain.space
    returned = loss((masses / space.volumes).reshape(space.shape))
    if not isinstance(returned, tuple) or [np.shape(part) for part in returned] != [(), space.shape]:
        cause = f"must return the loss and its derivative in each cell's density, of shape {space.shape}"
        raise InputError(cause, "fit.loss")
    value, derivatives = float(returned[0]), np.where(domain.inside, np.ravel(returned[1]), 0) / space.volumes
    if not (np.isfinite(value) and np.isfinite(derivatives).all()):
        raise InputError("the loss or its derivative is not finite", "fit.loss")
    unit = abs(value) + float(np.abs(derivatives) @ np.abs(masses)) or 1.0
    return LossValue(value, derivatives, np.zeros(space.size), unit)
