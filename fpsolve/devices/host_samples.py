"""What only the host can work out of a coefficient: a table's values, and its means where it has finer detail.

Each process samples its own blocks, a part at a time. A coefficient that leaves out an axis is sampled whole.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fpsolve.config.case import Case
from fpsolve.devices.cells import Cells, part_of
from fpsolve.devices.layout import Box
from fpsolve.discretisation.curved_walls import CurvedWall
from fpsolve.errors import located
from fpsolve.fields.field import Field
from fpsolve.fluxes.anisotropic import lattice_weights
from fpsolve.fluxes.lattice_decomposition import Offset
from fpsolve.generators.domain import Domain
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Boundary
from fpsolve.runtime.arrays import Array
from fpsolve.subgrid import CellMeans, potential_between_centres
from fpsolve.terms.sampled import SampledCoefficients, TimeAverage
from fpsolve.terms.terms import Terms


class Request(NamedTuple):
    """`sample` gives an array that broadcasts to the cells, or a tree of them."""

    sample: Callable[[Cells, TimeAverage], Any]
    depends_on_time: bool


def values_at(points: Sequence[Array], field: Field, cells: Cells, average: TimeAverage) -> Any:
    """The points are the centres, moved along an axis."""

    def in_box(box: Box, time: float) -> Array:
        if field.table:
            part = part_of(cells.lattice, box)
            return field.at_centres(part).reshape(part.shape)
        return field.at_points([x[(slice(None),) * axis + (box[axis],)] for axis, x in enumerate(points)], time)

    return _sampled(in_box, field, cells, _used_box(field, cells.lattice), average)


def cell_means(
    case: Case, times: Sequence[float], side: Boundary | None, field: Field, cells: Cells, average: TimeAverage
) -> Any:
    """As `CellMeans`: over the cells, or over their faces on a side."""

    def in_box(box: Box, time: float) -> Array:
        domain = flat_domain(case, cells, part_of(cells.lattice, box))
        means, part = CellMeans(domain, times), domain.lattice
        if side:
            return means.on_faces(field, time, side, part.boundary_points(side), part.cells_at(side)).reshape(
                part.shape
            )
        return means.on_cells(field, time).reshape(part.shape)

    shape = cells.lattice.shape
    box = [slice(0, n) for n in shape] if case.inside else list(_used_box(field, cells.lattice))
    if side:
        box[side.axis] = slice(layer := side.layer % shape[side.axis], layer + 1)
    return _sampled(in_box, field, cells, tuple(box), average)


def matrix_weights(terms: Terms, cells: Cells, average: TimeAverage) -> dict[Offset, Any]:
    lattice = cells.lattice
    weights = lattice_weights(
        SampledCoefficients(terms, Domain(lattice, np.broadcast_to(0.0, lattice.size), 1), average)
    )
    return {e: cells.layout.put(each) if each.shape == lattice.shape else each for e, each in weights.items()}


def domain_of(
    case: Case, part: Lattice, *, is_cut: bool, terms: Terms | None = None
) -> tuple[Domain, CurvedWall | None]:
    """Of any part of the grid. It has the potential of the `terms`, as far as that weighs the cells."""
    wall = case.inside and CurvedWall(case.inside, part, case.inside.at_centres(part) != 0, is_cut=is_cut)
    lattice, potential, temperature = wall.lattice if wall else part, np.zeros(part.size), 1.0
    if terms and terms.is_thermal:
        potential, temperature = terms.flux.potential.at_centres(lattice), terms.flux.temperature
    if not wall:
        return Domain(lattice, potential, temperature), None
    between = potential_between_centres(case, part)
    return Domain(lattice, np.where(wall.inside, potential, np.inf), temperature, between_centres=between), wall


def flat_domain(case: Case, cells: Cells, part: Lattice) -> Domain:
    return domain_of(case, part, is_cut=bool(cells.apertures))[0]


def _used_box(field: Field, lattice: Lattice) -> Box:
    """With one layer of each axis that the field does not use."""
    used = field.expression.variables if field.expression else lattice.names
    return tuple(slice(0, line.cells if line.name in used else 1) for line in lattice.lines)


def _sampled(in_box: Callable[[Box, float], Array], field: Field, cells: Cells, box: Box, average: TimeAverage) -> Any:
    def averaged(box: Box) -> list[Any]:
        with located(field.key), np.errstate(invalid="ignore"):
            return [sum(w * in_box(box, time) for time, w in (average if field.depends_on_time else [(0.0, 1.0)]))]

    is_whole = tuple(part.stop - part.start for part in box) == cells.lattice.shape
    return (cells.layout.from_boxes(averaged) if is_whole else averaged(box))[0]
