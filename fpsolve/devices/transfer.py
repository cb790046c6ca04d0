"""Grid transfer on the devices. It is the `Transfer` of the default engine, on whole arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

from fpsolve.devices.cells import Cells
from fpsolve.devices.gibbs import Gibbs
from fpsolve.devices.layout import Static, compiled, compiled_in_place
from fpsolve.devices.masses import DeviceDomain, DeviceMasses
from fpsolve.levels.mass_transfer import MassTransfer
from fpsolve.levels.transfer import ALLOWANCES, FLOOR, NEAR_EQUILIBRIUM
from fpsolve.mesh.interpolation import interpolation_stencils, limited
from fpsolve.runtime.namespaces import on_arrays


class _Route(NamedTuple):
    source: Cells
    stencils: Sequence[tuple[Any, Any]]
    vanishes: Static[bool]


class DeviceTransfer:
    """`gibbs` is the source's Gibbs state, with its masses."""

    def __init__(
        self, source: Cells, gibbs: tuple[Gibbs, DeviceMasses] | None, target: Cells, *, vanishes: bool
    ) -> None:
        lines = zip(source.lattice.lines, target.lattice.lines, strict=True)
        stencils = [interpolation_stencils(own, other.centres) for own, other in lines]
        self._target, self._route = target, _Route(source, stencils, Static(vanishes, vanishes))
        self._gibbs = gibbs and (gibbs[0], _log_density(target, self._route, gibbs[1].parts[0], 1.0))

    def __call__(self, masses: DeviceMasses) -> DeviceMasses:
        logs = (_log_density(self._target, self._route, each, masses.scale) for each in masses.parts)
        return DeviceMasses(self._target, tuple(_masses(self._target, self._gibbs, each) for each in logs))


def mass_transfer(source: DeviceDomain, target: DeviceDomain) -> Callable[[DeviceMasses], DeviceMasses]:
    """By the default engine's own `MassTransfer`."""
    transfer = Static(source.cells.grid.key, MassTransfer(source, target))
    return lambda masses: DeviceMasses(target.cells, _moved(target.cells, transfer, masses.parts), masses.scale)


@compiled
def _moved(target: Cells, transfer: Static[MassTransfer], parts: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(transfer.value.moved(each[None])[0] * target.inside for each in parts)


def _floor(cells: Cells) -> float:
    return FLOOR / cells.lattice.lengths.prod()


@compiled
def _log_density(target: Cells, route: _Route, masses: Any, scale: Any) -> Any:
    source, floor, vanishes = route.source, _floor(target), route.vanishes.value
    density = jnp.where(source.inside, masses * (scale / source.volumes), jnp.nan) + floor
    peak = jnp.nanmax(density) if vanishes else 1.0
    values = density / peak if vanishes else jnp.log(density)
    # The axes that are cut among the devices come last, when the least is left to be exchanged.
    for axis in sorted(range(density.ndim), key=lambda axis: source.layout.counts[axis] > 1):
        values = interpolated(source.layout.spread(values, axis), axis, *route.stencils[axis], ALLOWANCES[vanishes])
    return jnp.log(jnp.fmax(values * peak, floor)) if vanishes else jnp.fmax(values, math.log(floor))


def interpolated(values: Any, axis: int, cells: Any, weights: Any, allowance: float) -> Any:
    """Along one axis, by its `interpolation_stencils`."""
    taken = [jnp.take(values, column, axis, mode="clip") for column in cells.astype(int).T]
    *factors, share = (each.reshape([-1 if a == axis else 1 for a in range(values.ndim)]) for each in weights.T)
    smooth = sum(factor * each for factor, each in zip(factors, taken, strict=False))
    return on_arrays(limited, jnp)(smooth, taken[6:10], *taken[10:], share, allowance)


@compiled_in_place
def _masses(target: Cells, gibbs: tuple[Gibbs, Any] | None, logs: Any) -> Any:
    floor = _floor(target)
    if gibbs:
        exact, seen = gibbs[0].log_density(target), gibbs[1]
        defect = jnp.clip(jnp.logaddexp(exact, math.log(floor)) - seen, -50, 50)
        logs += jnp.where(logs < seen + NEAR_EQUILIBRIUM, defect, 0)
    return jnp.maximum(jnp.exp(logs) - floor, 0) * target.volumes * target.inside
