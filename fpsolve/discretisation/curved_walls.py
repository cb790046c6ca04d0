"""The edge of `grid.inside` on a grid: as cut cells or as a staircase, and as pieces on which a condition can hold."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from fpsolve.config.case import Case
from fpsolve.fields.field import Field
from fpsolve.generators.domain import Domain, WallPieces
from fpsolve.mesh.cut_lattice import CutLattice
from fpsolve.mesh.cutting import Cuts, bisect_edge, find_cuts
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import INSIDE
from fpsolve.runtime.arrays import Array

_MOST_AXES = 4  # for cut cells. On more, most cells are cut, and each has hundreds of edges
_SLIGHT = 1e-5  # of a face
_NEAREST = 0.25  # of a cell's width, from a centre to a step of a staircase
_FLATTEST = 0.05  # the cosine between such a step and the true wall


def can_cut(case: Case) -> bool:
    """Cut cells need a formula or a function, and a flux that joins only neighbours. Paths keep to whole cells."""
    if case.inside is None or case.inside.table or case.particles or case.solver.engine == "fipy":
        return False
    if case.space.ndim > _MOST_AXES:
        return False
    for terms in (part.terms for part in case.parts.values() or [case]):
        has_open_wall = any(term.boundary is INSIDE for term in terms.boundaries)
        if terms.flux.is_coupled or terms.flux.velocity_axes or (terms.nonlinear and has_open_wall):
            return False
    return True


class CurvedWall:
    """`at_centres` says which centres of the lattice lie in the domain. Unless `is_cut`, those are its cells."""

    def __init__(self, given: Field, lattice: Lattice, at_centres: Array, *, is_cut: bool) -> None:
        self._given, self._whole, self.inside = given, lattice, at_centres.copy()
        self._is_cut = is_cut and len(self._cuts.cells) > 0
        if self._is_cut:
            cells = self._cuts.cells
            self.inside[cells] = self._cuts.shares > 0
            openings = self.apertures + [np.roll(each, 1, axis) for axis, each in enumerate(self.apertures)]
            self.inside[cells] &= openings.sum(axis=0).flat[cells] > 0

    def _contains(self, points: Sequence[Array]) -> Array:
        values = self._given.at_points(points)
        return (values != 0) & ~np.isnan(values)

    @cached_property
    def _cuts(self) -> Cuts:
        return find_cuts(self._whole, self._contains)

    @property
    def face_shares(self) -> Array:
        """(2, axis, space): of each cell's low and high faces, as that cell alone has them."""
        shares = np.tile(1.0 * self.inside, (2, self._whole.ndim, 1))
        if self._is_cut:
            shares[..., self._cuts.cells] = self._cuts.face_shares.T * self.inside[self._cuts.cells]
        return shares.reshape(2, -1, *self._whole.shape)

    @cached_property
    def apertures(self) -> Array:
        """(axis, space): the open share of each cell's upper face."""
        low, high = self.face_shares
        apertures = np.minimum(high, [np.roll(each, -1, axis) for axis, each in enumerate(low)])
        return apertures * self._whole.open_shares(np.ones(self._whole.size, bool), np.zeros(0, int), np.zeros(0))

    @cached_property
    def lattice(self) -> Lattice:
        return CutLattice.of(self._whole, self._cuts, self.apertures) if self._is_cut else self._whole

    def with_apertures(self, domain: Domain) -> Domain:
        """They scale the transmissibilities, as any barriers that the domain has do."""
        if not self._is_cut:
            return domain
        lattice, (below, above) = self.lattice, self.lattice.faces
        multipliers = lattice.on_faces(list(self.apertures))
        is_narrowed = (multipliers < 1) & (below != above) & domain.inside[below] & domain.inside[above]
        places = np.full(len(below), np.nan)
        found = multipliers[domain.barrier_faces] > 0  # a face that is closed anyway hides no thin wall
        multipliers[domain.barrier_faces] *= domain.multipliers
        places[domain.barrier_faces[found]], is_narrowed[domain.barrier_faces] = domain.places[found], True
        faces = np.flatnonzero(is_narrowed)
        places = np.where(np.isnan(places[faces]), lattice.diamonds(faces).crossings, places[faces])
        return replace(domain, barrier_faces=faces, multipliers=multipliers[faces], places=places)

    def pieces(self, domain: Domain) -> WallPieces:
        """Of the wall round this domain, which has its apertures and its thin walls."""
        parts = [*self._on_faces(domain), *([self._within_cells()] if self._is_cut else [])]
        pieces = WallPieces(*map(np.concatenate, zip(*parts, strict=True)))
        return WallPieces(*(each[domain.inside[pieces.cells] & (pieces.areas > 0)] for each in pieces))

    def _vector_areas(self) -> Array:
        cells = self._cuts.cells
        return self._cuts.normals * self._whole.volumes[cells, None] / self._whole.true_widths(cells)

    def _within_cells(self) -> WallPieces:
        cells, vectors = self._cuts.cells, self._vector_areas()
        areas = np.linalg.norm(vectors, axis=1)
        normals = vectors / np.maximum(areas, 1e-300)[:, None]
        distances = np.vecdot(normals, self._cuts.on_edge * self._whole.true_widths(cells))
        return WallPieces(cells, areas, normals, distances, np.ones(len(cells), bool))

    def _on_faces(self, domain: Domain) -> Iterator[WallPieces]:
        """Where a cell has more of a face than is open. A step of a staircase stands for a slanted piece."""
        lattice, has_neighbour = (
            self._whole,
            self._whole.open_shares(domain.inside | True, np.zeros(0, int), np.zeros(0)),
        )
        apertures = self.apertures.copy()
        is_thin = (domain.multipliers == 0) & ~self._contains(
            lattice.between(*lattice.diamonds(domain.barrier_faces)[:2], domain.places)
        )
        apertures.flat[lattice.face_names[domain.barrier_faces[is_thin]]] = 0
        for way, own in zip((-1, 1), self.face_shares, strict=True):
            for axis in range(lattice.ndim):
                turn = int(way < 0)
                closed = (own[axis] - np.roll(apertures[axis], turn, axis)) * np.roll(has_neighbour[axis], turn, axis)
                cells = np.flatnonzero(closed > _SLIGHT)
                others, widths = lattice.neighbours(cells, axis, way), lattice.true_widths(cells)[:, axis]
                normals = self._slants(cells, others, way * np.eye(lattice.ndim)[axis])
                cosines = np.maximum(np.abs(normals[:, axis]), _FLATTEST)
                areas = closed.flat[cells] * lattice.volumes[cells] / widths * cosines
                yield WallPieces(cells, areas, normals, self._reach(cells, others) * widths * cosines, cells < 0)

    def _slants(self, cells: Array, others: Array, step: Array) -> Array:
        """The true wall's normals between some cells and their neighbours, as far as they are known."""
        if self._is_cut or self._given.table:
            return np.tile(step, (len(cells), 1))
        vectors = np.zeros((self._whole.size, self._whole.ndim))
        vectors[self._cuts.cells] = self._vector_areas()
        normals = vectors[cells] + vectors[others]
        normals = np.where((normals @ step > 0)[:, None], normals, step)
        return normals / np.linalg.norm(normals, axis=1, keepdims=True)

    def _reach(self, cells: Array, others: Array) -> Array:
        """The share of the way from some centres to their neighbours' at which the wall stands."""
        if self._given.table:
            return np.full(len(cells), 0.5)
        shares = bisect_edge(lambda shares: self._contains(self._whole.between(cells, others, shares)), len(cells))
        is_found = self._contains(self._whole.between(cells, cells, 0.0)) & (shares < 1 - _SLIGHT)
        return np.where(is_found, np.maximum(shares, _NEAREST), 0.5)
