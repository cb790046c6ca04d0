"""The masses of one result on the cells of another."""

import math
from abc import ABC, abstractmethod

import numpy as np

from fpsolve.errors import InputError
from fpsolve.generators.domain import Domain
from fpsolve.mesh.interpolation import Interpolator
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.rebinning import Rebinning
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array


def regridding(source: Domain, target: Domain) -> "Regridding":
    """Both have the same axes in the same order. The target is a grid only if the source is."""
    _require_same_periods(source.space, target.space)
    if source.space.has_cells_of(target.space):
        return Regridding(source, target)
    return BetweenGrids(source, target) if isinstance(target.space, Lattice) else OntoMesh(source, target)


class Regridding:
    """Gives the target's cells and then one more, for the mass that lies beyond them. Here the cells are the same."""

    keeps_cells = True

    def __init__(self, source: Domain, target: Domain) -> None:
        self._source, self._target = source, target

    @property
    def keeps_domain(self) -> bool:
        source, target = self._source, self._target
        has_thin_walls = len(source.closed) or len(target.closed)
        if has_thin_walls and not np.array_equal(source.transmissibility == 0, target.transmissibility == 0):
            return False
        return np.array_equal(source.inside, target.inside)

    def past_cuts(self, of_source: list[str], of_target: list[str]) -> Array | None:
        """The cells that reach past these cut sides of an infinite range. None if both fill one domain."""
        return None

    def covered(self, cells: Array) -> Array:
        """Where these cells of the source lie."""
        return np.append(cells, False)

    def __call__(self, masses: Array, floor: float) -> tuple[Array, float]:
        """The masses sum to 1, and any below `floor` is round-off. Also returns the L1 error that this step adds."""
        return np.append(masses, 0.0), 0.0


class _Resampling(Regridding, ABC):
    """By interpolation where that keeps the mass, as it does for smooth frames; else by conservative remapping."""

    keeps_cells = False
    _beyond: Array | float = 0.0  # the share of each source cell
    _tolerance: float

    @abstractmethod
    def _conservative(self, masses: Array) -> Array: ...

    @abstractmethod
    def _interpolated(self, masses: Array, floor: float) -> Array: ...

    @abstractmethod
    def _interpolation_error(self, masses: Array, gap: float) -> float:
        """In L1. `gap` is the distance between the interpolated masses and the conservative ones."""

    def __call__(self, masses: Array, floor: float) -> tuple[Array, float]:
        beyond, moved = float(np.sum(masses * self._beyond)), self._conservative(masses)
        smooth = self._interpolated(masses, floor)
        lost, error = abs(smooth.sum() - moved.sum()), float(np.abs(smooth - moved).sum())
        if lost < self._tolerance * moved.sum():
            moved, error = np.where(smooth > 0, smooth, moved), lost + self._interpolation_error(masses, error)
        return np.append(moved * (max(1 - beyond, 0) / (moved.sum() or 1)), beyond), error


class BetweenGrids(_Resampling):
    """Two grids draw one curved wall differently, so walls within a cell of each other count as the same."""

    _tolerance = 1e-3

    def __init__(self, source: Domain, target: Domain) -> None:
        super().__init__(source, target)
        self._rebin = Rebinning(source.lattice, target.lattice)
        self._interpolate = Interpolator(source.lattice, target.lattice, allowance=0.02)
        self._covered = self._rebin(source.volumes)
        overlaps = self._rebin(source.space.in_coordinates.volumes) / target.space.in_coordinates.volumes
        self._volumes = overlaps * target.volumes * (self._covered > 0)
        if not self._volumes.any():
            raise InputError("their domains have no part in common")
        near = target.inside.reshape(target.space.shape)
        for axis in range(near.ndim):
            padded = np.concatenate([near.take([0], axis), near, near.take([-1], axis)], axis)
            near = np.asarray(np.lib.stride_tricks.sliding_window_view(padded, 3, axis).any(axis=-1))
        beyond = 1 - self._rebin.backwards(1.0 * near)
        self._beyond = np.where(beyond > 1e-9, beyond, 0) * source.inside

    @property
    def keeps_domain(self) -> bool:
        source, target = self._source, self._target
        same_box = np.allclose(self._volumes, target.volumes, rtol=1e-6, atol=0) and not np.any(self._beyond)
        return same_box and bool(len(source.closed)) == bool(len(target.closed))

    def past_cuts(self, of_source: list[str], of_target: list[str]) -> Array | None:
        if not (of_source or of_target):
            return None
        lattice = self._target.lattice
        beyond = np.zeros(lattice.shape, bool)
        for side in lattice.sides:
            if side.name in of_source:
                edges, end = lattice.lines[side.axis].edges, self._source.space.bounds[side.axis, side.layer]
                beyond |= lattice.along(side.axis, edges[:-1] < end if side.side < 0 else edges[1:] > end)
        return np.append(beyond, bool(of_target))

    def covered(self, cells: Array) -> Array:
        return np.append(self._rebin(1.0 * cells) * self._volumes > 0, False)

    def _conservative(self, masses: Array) -> Array:
        return self._rebin(masses) * (self._volumes / np.maximum(self._covered, 1e-300))

    def _interpolated(self, masses: Array, floor: float) -> Array:
        source = self._source
        least = max(floor * source.space.size / source.space.volumes.sum(), 1e-300)
        logs = np.log(np.where(source.inside, masses / source.space.volumes + least, np.nan))
        logs = np.minimum(self._interpolate(logs[None])[0], np.nanmax(logs) + 1)
        return np.fmax(np.exp(logs) - (1 + 1e-9) * least, 0) * self._volumes

    def _interpolation_error(self, masses: Array, gap: float) -> float:
        """The gap is of second order, and the interpolation of more than fourth, except beside a wall."""
        return gap if self._source.has_walls or self._target.has_walls else gap**2


class OntoMesh(_Resampling):
    """Only where both fill one domain, since a mesh has no cheap way to tell how much mass lies off it."""

    _tolerance = 0.05
    keeps_domain = True

    def __init__(self, source: Domain, target: Domain) -> None:
        from scipy.spatial import KDTree

        super().__init__(source, target)
        space, mesh = source.space, target.space
        self._cells, self._vertices = np.flatnonzero(source.inside), np.flatnonzero(target.inside)
        ours, theirs = space.flat_points[self._cells], mesh.points[self._vertices]
        (out, nearest), (back, hosts) = KDTree(theirs).query(ours), KDTree(ours).query(theirs)
        self._nearest, self._hosts = self._vertices[nearest], self._cells[hosts]
        own, other = (each.volumes ** (1 / each.dimension) for each in (space, mesh))
        apart = (out > 2 * (own[self._cells] + other[self._nearest])).any()
        apart |= (back > 2 * (own[self._hosts] + other[self._vertices])).any()
        if apart or not math.isclose(source.volumes.sum(), target.volumes.sum(), rel_tol=0.03):
            raise InputError("a mesh is compared with other cells only if both fill the same domain, and these do not")
        self._at_vertices = space.interpolator(theirs)

    def covered(self, cells: Array) -> Array:
        return np.bincount(self._vertices, cells[self._hosts], self._target.space.size + 1) > 0

    def _conservative(self, masses: Array) -> Array:
        return np.bincount(self._nearest, masses[self._cells], self._target.space.size)

    def _interpolated(self, masses: Array, floor: float) -> Array:
        density = np.where(self._source.inside, masses / self._source.space.volumes, np.nan)
        found = self._at_vertices(density.reshape(self._source.space.shape))
        found = np.where(found > 0, found, density[self._hosts])  # beside a wall, or past the last centre
        return np.bincount(self._vertices, found, self._target.space.size) * self._target.volumes

    def _interpolation_error(self, masses: Array, gap: float) -> float:
        """h²/12σ² per axis, for a Gaussian with this fullest cell. The gap alone is too noisy to tell."""
        dimension = self._source.space.dimension
        return min(gap, dimension * math.pi / 6 * float(masses.max()) ** (2 / dimension))


def _require_same_periods(first: Space, second: Space) -> None:
    for axis, name in enumerate(first.names):
        if first.periodic[axis] != second.periodic[axis]:
            raise InputError(f"the axis {name} is periodic in only one of them")
        lengths = [space.lengths[axis] for space in (first, second)]
        if first.periodic[axis] and not math.isclose(*lengths, rel_tol=1e-9):
            raise InputError(f"the axis {name} has two periods, {min(lengths):.10g} and {max(lengths):.10g}")
