"""Which axes are positions and which are their velocities: as `velocities` states it, or as the drift shows it."""

from collections.abc import Mapping

import numpy as np

from fpsolve.errors import InputError, suggestion
from fpsolve.fields.field import ZERO, Field
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array
from fpsolve.terms.drift_diffusion import DriftDiffusion

_SAMPLES = 5  # times at which a coefficient is looked at


def stated_pairs(velocities: Mapping[str, str], space: Space) -> dict[int, int]:
    """The velocity axis of each position axis, in the order of the positions on the grid."""
    if space.kind == "mesh":
        raise InputError("needs a grid, on which a wall can reverse the velocity; it cannot run on a mesh")
    named = [*velocities, *velocities.values()]
    for name in named:
        if name not in space.names:
            raise InputError(f"'{name}' is not an axis; {suggestion(name, space.names)}")
        if named.count(name) > 1:
            raise InputError(f"names the axis {name} twice, but each is one position or one velocity")
    for name in (name for name in space.names if name not in named):
        raise InputError(
            f"leaves out the axis {name}, but each must be a position or a velocity; state any other model by its "
            "drift and diffusion"
        )
    for name in (name for name in velocities.values() if space.periodic[space.names.index(name)]):
        raise InputError(f"the velocity {name} cannot be periodic; the pairs are written position = velocity")
    return {axis: space.names.index(velocities[name]) for axis, name in enumerate(space.names) if name in velocities}


def implied_pairs(flux: DriftDiffusion, space: Space, end: float) -> dict[int, int]:
    """An axis with no noise is a position if its drift is exactly another axis, and that one has noise."""
    if not (flux.drift and flux.tensor and flux.has_noise) or not (isinstance(space, Lattice) and space.is_plain):
        return {}
    noisy = [axis for axis in range(space.ndim) if has_noise_along(flux, axis, space, end)]
    return {
        position: velocity
        for position in range(space.ndim)
        if position not in noisy and not (flux.is_ito and varies_along(flux.potential, position, space, end))
        for velocity in noisy
        if not space.periodic[velocity]
        and all(_agree(values, space.centres[velocity]) for values in _sampled(flux.drift[position], space, end))
    }


def has_noise_along(flux: DriftDiffusion, axis: int, space: Space, end: float) -> bool:
    if not flux.has_noise or flux.tensor is None:
        return flux.has_noise
    return any(np.nan_to_num(values).any() for values in _sampled(flux.tensor.get((axis, axis), ZERO), space, end))


def varies_along(field: Field, axis: int, space: Space, end: float) -> bool:
    """Walls apart."""
    if field.expression and space.names[axis] not in field.expression.variables:
        return False
    finite = (np.ma.masked_invalid(values) for values in _sampled(field, space, end))
    return any(np.any(values.ptp(axis).filled(0) > 1e-12 * np.abs(values).max()) for values in finite)


def _sampled(field: Field, space: Space, end: float) -> list[Array]:
    if field.table:
        return [field.at_centres(space).reshape(space.shape)]
    times = end * np.linspace(0, 1, _SAMPLES) ** 0.7 if field.depends_on_time else [0.0]  # so no period hides
    return [field(space.centres, time) for time in times]


def _agree(values: Array, others: Array) -> bool:
    return bool(np.abs(values - others).max() <= 1e-12 * np.abs(others).max())
