"""Particles drawn from the stated initial density by rejection sampling, and the logarithm of that density."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import product

import numpy as np

from fpsolve.config.case import Case
from fpsolve.discretisation.initial import gaussian_profile
from fpsolve.errors import SolverError
from fpsolve.levels.linear import LinearLevel
from fpsolve.mesh.lattice import Lattice, Line
from fpsolve.runtime.arrays import Array
from fpsolve.stochastic.cell_lookup import CellLookup
from fpsolve.stochastic.random_numbers import normals, split_key, uniforms

BOXES = 1 << 16  # about as many cover a density
WIDEST = 8.5  # standard deviations within which a Gaussian lies
TOO_NARROW = "is too narrow to draw particles from; add cells"
_MAX_TRIES = 20_000


class InitialSampler(ABC):
    """Whatever lies outside the domain is dropped."""

    def __init__(self, case: Case, level: LinearLevel) -> None:
        assert case.initial
        self._given, self._placed, self._mass, self._space = case.initial, case.start_density, case.mass, level.space

    def draw(self, key: int, ids: Array) -> Array:
        if self._given.point:
            return np.repeat(self._point(np.array(self._given.point))[:, None], len(ids), axis=1)
        x, wanting = np.empty((self._space.ndim, len(ids))), np.arange(len(ids))
        for attempt in range(_MAX_TRIES):
            x[:, wanting], kept = self._propose(split_key(key, attempt), ids[wanting])
            if not len(wanting := wanting[~kept]):
                return x
        raise SolverError(TOO_NARROW, "initial")

    def log_density(self, x: Array) -> Array:
        if self._given.point:
            return np.full(x.shape[1], np.inf)
        return np.log(self._density(x)) + math.log(self._mass / self._total)

    def _density(self, x: Array) -> Array:
        """Not yet scaled, and blind to walls."""
        if self._placed is not None:
            return np.nan_to_num(self._placed.at_points(list(x)), posinf=0).clip(0)
        gaussian = self._given.gaussian
        assert gaussian
        normaliser = np.prod(gaussian.root().diagonal()) * (2 * np.pi) ** (len(x) / 2)
        return gaussian_profile(gaussian, self._space, list(x)) / normaliser

    @abstractmethod
    def _point(self, stated: Array) -> Array:
        """Where the paths from a point begin."""

    @abstractmethod
    def _propose(self, key: int, ids: Array) -> tuple[Array, Array]:
        """A place for each particle, and whether it is kept."""

    @property
    @abstractmethod
    def _total(self) -> float:
        """The integral of `_density` over the domain."""


class GridSampler(InitialSampler):
    """A table is taken as constant in each cell."""

    def __init__(self, case: Case, level: LinearLevel) -> None:
        super().__init__(case, level)
        self._lattice, self._cells = level.lattice, CellLookup(level.lattice)
        self._inside, self._masses = level.domain.inside, level.start
        self._is_table = bool(self._placed and self._placed.table)
        self._is_direct = bool(self._given.gaussian and self._from_gaussian(0, np.arange(1000))[1].mean() > 0.05)

    def _point(self, stated: Array) -> Array:
        point = self._lattice.wrap(stated).clip(*self._lattice.bounds.T)[:, None]
        centre = self._cells.centres(self._masses.argmax(0, keepdims=True))
        places = (point, point + 1e-9 * (centre - point), centre)  # it may lie on a wall, or just within one
        return next(x for x in places if self._holds(x)[0])[:, 0]

    def _propose(self, key: int, ids: Array) -> tuple[Array, Array]:
        return self._from_gaussian(key, ids) if self._is_direct else self._from_boxes(key, ids)

    def _holds(self, x: Array) -> Array:
        low, high = self._lattice.bounds.T[:, :, None]
        return ((x >= low) & (x <= high)).all(axis=0) & self._inside[self._cells.of(x)]

    def _density(self, x: Array) -> Array:
        return (self._masses / self._lattice.volumes)[self._cells.of(x)] if self._is_table else super()._density(x)

    @property
    def _spreads(self) -> Array:
        assert self._given.gaussian
        return np.linalg.norm(self._given.gaussian.root(), axis=1)

    def _from_gaussian(self, key: int, ids: Array) -> tuple[Array, Array]:
        gaussian = self._given.gaussian
        assert gaussian
        x = np.c_[list(gaussian.mean)] + gaussian.root() @ normals(key, ids, self._lattice.ndim)
        x = np.array([line.wrap(row) for line, row in zip(self._lattice.lines, x, strict=True)])
        return x, self._holds(x)

    def _from_boxes(self, key: int, ids: Array) -> tuple[Array, Array]:
        """By rejection under an envelope that is constant in each box."""
        boxes, (envelope, cumulative) = self._boxes, self._envelope
        which, height, *shares = uniforms(key, ids, 2 + boxes.ndim)
        chosen = np.searchsorted(cumulative, which * cumulative[-1])
        index = zip(boxes.lines, np.unravel_index(chosen, boxes.shape), shares, strict=True)
        x = np.array([line.edges[i] + line.widths[i] * share for line, i, share in index])
        return x, height * envelope[chosen] < self._density(x)

    @cached_property
    def _boxes(self) -> Lattice:
        """Parts of the cells, over the range in which there is any mass."""
        if self._is_table:
            return self._lattice
        lines, gaussian = [], self._given.gaussian
        for axis, line in enumerate(self._lattice.lines):
            parts = max(1, round(BOXES ** (1 / self._lattice.ndim) / line.cells))
            edges = line.with_cells(parts * line.cells).edges
            if gaussian and not line.periodic:
                span = gaussian.mean[axis] + WIDEST * self._spreads[axis] * np.linspace(-1, 1, 13)
                edges = np.unique(np.append(edges, span).clip(*edges[[0, -1]]).clip(*span[[0, -1]]))
            lines.append(Line(line.name, edges if len(edges) > 1 else line.edges))
        return Lattice(tuple(lines))

    def _in_boxes(self, shares: tuple[float, ...]) -> Array:
        """The density at the same place in each box, and 0 outside the domain."""
        places = (line.edges[:-1] + share * line.widths for line, share in zip(self._boxes.lines, shares, strict=True))
        x = np.array(np.meshgrid(*places, indexing="ij")).reshape(len(shares), -1)
        return self._density(x) * self._holds(x)

    @cached_property
    def _envelope(self) -> tuple[Array, Array]:
        ndim = self._boxes.ndim
        envelope = self._in_boxes((0.5,) * ndim)
        if not self._is_table:
            envelope = 1.2 * reduce(np.maximum, map(self._in_boxes, product((1e-3, 1 - 1e-3), repeat=ndim)), envelope)
        if not envelope.any():
            raise SolverError(TOO_NARROW, "initial")
        return envelope, np.cumsum(envelope * self._boxes.volumes)

    @cached_property
    def _total(self) -> float:
        """By Gauss's rule."""
        lattice, gaussian = self._lattice, self._given.gaussian
        if self._is_table:
            return 1.0
        if gaussian and self._inside.all():
            scores = (lattice.bounds - np.c_[list(gaussian.mean)]) / self._spreads[:, None] / 2**0.5
            kept = [(math.erf(high) - math.erf(low)) / 2 for low, high in scores[~np.array(lattice.periodic)]]
            if gaussian.std or sum(share < 1 - 1e-8 for share in kept) < 2:
                return math.prod(kept)
        boxes = self._boxes
        nodes, weights = np.polynomial.legendre.leggauss(3 if boxes.ndim < 4 else 2)
        rule = product(zip((nodes + 1) / 2, weights / 2, strict=True), repeat=boxes.ndim)
        means = np.zeros(boxes.size)
        for shares, factors in (zip(*point, strict=True) for point in rule):
            means += math.prod(factors) * self._in_boxes(shares)

        def density(points: Sequence[Array], rows: object = None) -> Array:
            x = np.array(np.broadcast_arrays(*points))
            return (self._density(flat := x.reshape(len(x), -1)) * self._holds(flat)).reshape(x.shape[1:])

        if self._placed and self._placed.may_jump and len(cut := boxes.cut_cells(density)):
            for few in np.array_split(cut, min(len(cut), 8)):  # the fewer at once, the finer each is sampled
                means[few] = boxes.cell_means(density, few)
        return float(means @ boxes.volumes)
