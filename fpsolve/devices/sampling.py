"""A start or any other field on the cells. The devices work out a smooth formula, and the host all else, by parts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np

from fpsolve.config.case import Case
from fpsolve.config.densities import Gaussian
from fpsolve.devices.cells import Cells, cells_key
from fpsolve.devices.formulas import can_trace, summands
from fpsolve.devices.host_samples import flat_domain
from fpsolve.devices.layout import Sharded, Static, compiled, fetch
from fpsolve.devices.masses import DeviceMasses
from fpsolve.discretisation.initial import NEXT_TO_NONE, gaussian_profile, require_mass, sample_masses
from fpsolve.errors import located
from fpsolve.fields.cell_values import cell_values
from fpsolve.fields.field import Field
from fpsolve.subgrid import CellMeans
from fpsolve.terms.moving_wall import stretched


def observed_values(case: Case, cells: Cells, field: Field, time: float, times: Sequence[float]) -> Sharded:
    """With its means over any cells in which it has finer detail. `times` sample the run."""
    if (terms := case.terms).is_moving:
        moved = stretched(cells.lattice, terms.walls, min(time, terms.meeting))
        cells = replace(cells, grid=Static(cells_key(moved), moved))
    elif _is_smooth(field, cells):
        return _at_centres(cells, _compiled_in(field), time)
    return cells.from_host(lambda part: CellMeans(flat_domain(case, cells, part), times).on_cells(field, time))


def _start_values(case: Case, cells: Cells, field: Field) -> Sharded:
    """The centre of a cut cell may lie outside, where even a smooth start may be negative."""
    if _is_smooth(field, cells) and not case.inside:
        return _at_centres(cells, _compiled_in(field), 0.0)
    return cells.from_host(lambda part: cell_values(field, flat_domain(case, cells, part).space))


def _is_smooth(field: Field, cells: Cells) -> bool:
    return bool(field.expression and can_trace(field.expression) and not field.is_sharp(cells.lattice))


def _compiled_in(field: Field) -> Static[Field]:
    return Static(field.expression and field.expression.program, field)


def start_masses(case: Case, cells: Cells) -> DeviceMasses:
    """As `sample_masses` and `shared_out`. With no `[initial]` the cells are empty."""
    lattice, density, placed = cells.lattice, case.initial, case.start_density
    if not density:
        return DeviceMasses(cells, _scaled(cells, [np.ones([1] * lattice.ndim)] * (len(case.states) or 1), 0.0))
    with located("initial." + next(key for (key,) in density.alternatives if getattr(density, key) is not None)):
        if density.samples or (placed and (placed.table or not (placed.expression or placed.is_opaque))):
            whole_grid = flat_domain(case, cells, lattice.with_lines(lattice.lines))
            masses = sample_masses(density, placed, whole_grid)
            values: Any = cells.layout.put((masses / whole_grid.space.volumes).reshape(lattice.shape))
        elif placed:
            values = _start_values(case, cells, placed)
        elif gaussian := density.gaussian:
            values = _gaussian(cells, Static((gaussian.mean, gaussian.root().tobytes()), gaussian))
            values = values if fetch(_survey(cells, values))[0] > NEXT_TO_NONE else _point(cells, gaussian.mean)
        else:
            values = _point(cells, density.point or ())
        peak, kept, whole, not_finite, negative = fetch(_survey(cells, values))
        cells.refuse_at(not_finite, "is not a finite number")
        cells.refuse_at(negative, "is negative")
        require_mass(kept, whole)
    parts = [values]
    if case.states:
        shares = [_start_values(case, cells, share) if share else 0.0 for share in case.start_shares]
        parts, wrong, empty = _shared_out(cells, values, shares)
        for share, cell in zip(case.start_shares, fetch(wrong), strict=True):
            cells.refuse_at(cell, "is negative, or not a finite number", share.key if share else "")
        cells.refuse_at(fetch(empty), "are all 0", "initial.shares")
    return DeviceMasses(cells, _scaled(cells, parts, 1 / kept / peak))


def _point(cells: Cells, point: Sequence[float]) -> Sharded:
    return _point_density(cells, Static(tuple(point), point))


@compiled
def _at_centres(cells: Cells, field: Static[Field], time: Any) -> Any:
    return reduce(jnp.add, summands(field.value, cells.lattice.names, cells.centres, time))


@compiled
def _gaussian(cells: Cells, gaussian: Static[Gaussian]) -> Any:
    return gaussian_profile(gaussian.value, cells.lattice, cells.centres)


@compiled
def _point_density(cells: Cells, point: Static[Sequence[float]]) -> Any:
    return cells.point_masses(point.value) / cells.volumes


def _finite(values: Any) -> Any:
    return jnp.where(jnp.isfinite(values), values, 0)


@compiled
def _survey(cells: Cells, values: Any) -> tuple[Any, ...]:
    """Its peak in the domain; over that, its mass there and in all; and the first cells with a fault."""
    peak = jnp.abs(_finite(values) * cells.inside).max()
    masses = jnp.maximum(_finite(values), 0) / jnp.where(peak > 0, peak, 1) * cells.volumes
    wrong = cells.first(~jnp.isfinite(values)), cells.first(values < -1e-13 * peak)
    return peak, cells.layout.total(masses * cells.inside), cells.layout.total(masses), *wrong


@compiled
def _shared_out(cells: Cells, values: Any, shares: Sequence[Any]) -> tuple[list[Any], list[Any], Any]:
    weights = [jnp.where((values > 0) & cells.inside, share, 0) for share in shares]
    total = sum(weights)
    wrong = [cells.first(~(jnp.isfinite(each) & (each >= 0))) for each in weights]
    return (
        [values * each / jnp.maximum(total, 1e-300) for each in weights],
        wrong,
        cells.first((total == 0) & (values > 0)),
    )


@compiled
def _scaled(cells: Cells, densities: Sequence[Any], scale: Any) -> tuple[Any, ...]:
    masses = (jnp.maximum(_finite(each), 0) * scale * cells.volumes * cells.inside for each in densities)
    return tuple(jnp.broadcast_to(each, cells.lattice.shape) for each in masses)
