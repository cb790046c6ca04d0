"""Sources, killing rates and boundary values on cells: at the centres, but by their means where they have finer detail.

So a feature thinner than a cell keeps its whole strength. On a grid it moves to the centre of its cell, which is an
error of first order that differs from grid to grid. On a mesh the vertices round it share it by their hat functions.
"""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from fpsolve.expressions.formula import Formula
from fpsolve.expressions.separation import separate
from fpsolve.fields.cubature import Cubature, abrupt_tiles, cubature
from fpsolve.fields.field import Field, FormulaField
from fpsolve.fields.smoothness import is_resolved
from fpsolve.generators.domain import Domain
from fpsolve.mesh.space import INSIDE, Boundary, Space
from fpsolve.mesh.tiles import Tiles
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.caching import cached_method

_NONE = np.zeros(0, int), np.zeros(0)
_TIMES_KEPT, _MANY_CELLS = 32, 100_000


class CellMeans:
    """Of any fields on one domain. `times` sample the run. What does not change in time is worked out once."""

    def __init__(self, domain: Domain, times: Sequence[float] = (0.0,)) -> None:
        self._domain, self._times = domain, times
        self._sampled: dict[Field, Array] = {}
        self._products: dict[Field, list[tuple[Formula, Field]]] = {}
        self._averagers: dict[tuple[Field, Boundary | None], Averager] = {}

    def on_cells(self, field: Field, time: float) -> Array:
        if field in self._sampled:
            return self._sampled[field]
        if products := self._separated(field):
            return sum(factor({"t": time}) * self.on_cells(part, 0.0) for factor, part in products)  # type: ignore[return-value]
        space = self._domain.space
        at = partial(field.at_points, time=time)
        values = (
            space.taken_inside(at(space.centres), at).flatten() if field.depends_on_time else field.at_centres(space)
        )
        cells, means = self._means(field, None, time)
        values[cells] = means
        if not field.depends_on_time:
            self._sampled[field] = values
        return values

    def on_faces(self, field: Field, time: float, boundary: Boundary, points: list[Array], cells: Array) -> Array:
        """At points on a part of the boundary, each of which stands for the faces of one of the `cells`."""
        if products := self._separated(field):
            return np.sum([g({"t": time}) * self.on_faces(f, 0.0, boundary, points, cells) for g, f in products], 0)
        values, (averaged, means) = field.at_points(points, time), self._means(field, boundary, time)
        if not len(averaged):
            return values
        places = np.searchsorted(averaged, cells) % len(averaged)
        return np.where(averaged[places] == cells, means[places], values)

    def _separated(self, field: Field) -> list[tuple[Formula, Field]]:
        """If it is written as Σ g(t) f(x), each g with its f, whose means then serve at all times."""
        if field.expression and field.depends_on_time and field not in self._products:
            products = separate(field.expression, "t")
            self._products[field] = [(g, FormulaField(f, self._domain.space.names)) for g, f in products]
        return self._products.get(field, [])

    def _means(self, field: Field, boundary: Boundary | None, time: float) -> tuple[Array, Array]:
        if (field, boundary) not in self._averagers:
            self._averagers[field, boundary] = Averager(field, self._domain, boundary, self._times)
        return self._averagers[field, boundary].means(time)


class Averager:
    """Of one field, over the cells or over their faces on a part of the boundary."""

    def __init__(self, field: Field, domain: Domain, boundary: Boundary | None, times: Sequence[float]) -> None:
        self._field, self._domain, self._boundary = field, domain, boundary
        # A step is planned and then taken, at the same times.
        self.means = cached_method(self._means, _TIMES_KEPT if domain.space.size < _MANY_CELLS else 1)
        self._is_sharp = field.is_sharp(domain.space)
        if boundary and (domain.space.dimension == 1 or boundary is INSIDE):
            self._is_sharp = False
        elif field.depends_on_time and field.expression:  # it may sharpen at any time, and its bounds cost little
            self._is_sharp = not field.expression.variables.isdisjoint(domain.space.names)
        elif field.depends_on_time and self._is_sharp:
            self._is_sharp = any(abrupt_tiles(field, self.tiles, time).any() for time in times)

    @cached_property
    def tiles(self) -> Tiles:
        space, formula = self._domain.space, self._field.expression
        is_extruded = formula and space.in_coordinates is space  # the same along the axes that it does not use
        return space.tiles_of_cells(formula.variables if formula and is_extruded else space.names, self._boundary)

    def cubature(self, time: float) -> Cubature | None:
        """Its values are 0 outside the domain."""
        field, potential = self._field, self._domain.between_centres
        if field.depends_on_time and field.expression and is_resolved(field.expression, self._domain.space, time):
            return None
        found = cubature(field, self.tiles, time, roughly=field.depends_on_time) if self._is_sharp else None
        if not (found and potential):
            return found
        return found._replace(values=np.where(potential(list(found.points)) < np.inf, found.values, 0))

    def _means(self, time: float) -> tuple[Array, Array]:
        """The cells in which the field has detail, in rising order, and its mean in each."""
        found = self.cubature(time)
        return self._shared_out(found) if found else _NONE

    def _sizes(self, space: Space) -> Array:
        return np.bincount(*space.boundary_faces(self._boundary), space.size) if self._boundary else space.volumes

    @np.errstate(over="ignore", invalid="ignore")
    def _shared_out(self, found: Cubature) -> tuple[Array, Array]:
        space, inside = self._domain.space, self._domain.inside
        numbers, rows = found.tiles, found.rows
        corners, volumes, _ = self.tiles.pieces(numbers)
        cells, shares = self.tiles.shares(numbers, corners.mean(axis=1))
        covered = np.bincount(cells.ravel(), (shares * volumes[:, None]).ravel(), space.size)
        whole, is_covered = self._sizes(space), covered > (1 - 1e-6) * self._sizes(space.in_coordinates)
        averaged, totals = np.flatnonzero(is_covered & inside & (whole > 0)), np.zeros(space.size)
        if not len(averaged):
            return _NONE
        is_walled = np.asarray(~inside[cells].all(axis=1)) & (self._domain.between_centres is not None)
        is_finite = np.isfinite(found.values)
        signed = (
            np.where(is_finite, found.values, 0) * found.volumes * space.element(list(found.points), self._boundary)
        )
        for sign in (1, -1):  # apart, so that each has a centroid within its tile
            weights = np.maximum(sign * signed, 0)
            integrals = np.bincount(rows, weights)
            if not (held := integrals > 0).any():
                continue
            centroids = np.array([np.bincount(rows, weights * x)[held] / integrals[held] for x in found.points])
            goals, shares = self.tiles.shares(numbers[held], centroids)
            if (moved := is_walled[held]).any():  # what lies in the domain goes to a cell in the domain
                goals[moved] = averaged[_nearest(space.flat_points[averaged], centroids.T[moved])][:, None]
            totals += sign * np.bincount(goals.ravel(), (shares * integrals[held, None]).ravel(), space.size)
        if not is_finite.all():
            totals[cells[rows[np.isinf(found.values)]]] = np.inf  # for the assembly to refuse
            averaged = np.setdiff1d(averaged, cells[rows[np.isnan(found.values)]])
        return averaged, totals[averaged] / whole[averaged]


def _nearest(points: Array, others: Array) -> Array:
    from scipy.spatial import KDTree

    return KDTree(points).query(others)[1]
