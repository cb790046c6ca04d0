"""A geodesic's two ends as masses on cells, and what that sampling does to their moments."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fpsolve.config.case import Case
from fpsolve.config.densities import Density
from fpsolve.discretisation.binning import binned, cost_change
from fpsolve.discretisation.initial import sample_masses
from fpsolve.discretisation.potential import sample_domain
from fpsolve.errors import InputError
from fpsolve.fields.field import Field
from fpsolve.generators.domain import Domain
from fpsolve.mesh.cut_lattice import CutLattice
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array
from fpsolve.subgrid import barrier_shift_error, staircase_error
from fpsolve.transport.moments import moments_of
from fpsolve.transport.wasserstein import rescaled

_FINE_CELLS = 4000  # a grid with fewer has each cell sampled in more than two parts along an axis
_FEW_CELLS = 16  # along an axis, which are too few to halve
_ROUND_OFF = 1e-14
_PER_CHANGE = 3  # a region's error over its change on finer cells
_BY_LUCK = 0.1  # the share of those changes that may cancel


@dataclass(frozen=True, eq=False)
class End:
    """The `masses` sum to 1. Moments are arrays (1 + axis, axis), whose first row is the mean.

    `added` is what each cell has gained, if its region was scaled to another end's mass.
    """

    density: Density
    placed: Field | None
    domain: Domain
    masses: Array
    case: Case
    added: Array | float = 0.0

    def matched_to(self, other: "End") -> "End":
        """With the other's mass in each separate region, if they differ by no more than their sampling can explain."""
        domain = self.domain
        if not domain.regions.any():
            return self
        excess = np.abs(domain.region_totals(self.masses - other.masses))
        if excess.max() < _ROUND_OFF or (excess > self._region_errors + other._region_errors + _ROUND_OFF).any():
            return self
        masses = rescaled(domain, other.masses, self.masses)
        return replace(self, masses=masses, added=masses - self.masses)

    @cached_property
    def _region_errors(self) -> Array | float:
        """For each cell, the error of its region's mass."""
        domain, space, masses = self.domain, self.domain.space, self.masses
        if self.density.is_atomic or not self._finer:
            return 0.0
        finer, of_walls = self._finer[0], np.sum(barrier_shift_error(domain)(masses[None]))
        if isinstance(space, Mesh):  # whose vertices come first in the finer one
            changes = finer.region_totals(self._finer[1] - np.pad(masses, (0, finer.space.size - space.size)))
            return _PER_CHANGE * (np.abs(changes[: space.size]) + of_walls + masses @ space.missing_shares)
        changes = self._gathered() - masses
        of_walls += np.sum(staircase_error(self.case, domain)(masses[None]))
        of_cells = _PER_CHANGE * np.abs(domain.region_totals(changes)) + _BY_LUCK * np.abs(changes).sum()
        return of_cells + _PER_CHANGE * of_walls

    def matching_error(self, cost: float) -> float:
        """What the `added` masses can do to this cost. Each region's part of it is in proportion to its mass."""
        if not np.any(self.added):
            return 0.0
        added, held = (np.bincount(self.domain.regions, each) for each in (np.abs(self.added), self.masses))
        return float(added @ np.minimum(cost / np.maximum(held, 1e-300), np.sum(self.domain.space.lengths**2)))

    @cached_property
    def moments(self) -> Array:
        return moments_of(self.domain.space, self.masses[None])[0]

    @cached_property
    def _finer(self) -> tuple[Domain, Array] | None:
        """Sampled again on cells cut into parts, between the same walls."""
        space = self.domain.space
        parts = int(np.clip((_FINE_CELLS / space.size) ** (1 / space.ndim), 2, 8))
        finer, potential = space.subdivide(self.domain.flat().potential, parts)
        if isinstance(space, CutLattice):
            cut = sample_domain(self.case, finer, cut=True)
            finer, potential = cut.space, cut.potential
        return self._sampled_on(Domain(finer, potential, 1.0))

    def _sampled_on(self, domain: Domain) -> tuple[Domain, Array] | None:
        with suppress(InputError):  # it need be a density only at the centres of its own cells
            return domain, sample_masses(self.density, self.placed, domain, roughly=True)
        return None

    def finely_sampled(self) -> Array:
        """On the same grid, but with a formula or a function taken at several points in each cell."""
        return self._gathered() if self.placed and not self.placed.table and self._finer else self.masses

    def _gathered(self) -> Array:
        """The finer cells' masses, in the grid's own."""
        assert self._finer
        masses = self._finer[1].reshape(self._finer[0].space.shape)
        for axis, cells in enumerate(self.domain.space.shape):
            masses = np.add.reduceat(masses, np.arange(0, masses.shape[axis], masses.shape[axis] // cells), axis)
        masses = masses.ravel() * self.domain.inside
        return masses / masses.sum()

    @cached_property
    def is_narrow(self) -> bool:
        """On a grid: whether its standard deviation in some direction is under two cells."""
        lattice = self.domain.lattice
        peak = np.unravel_index(int(self.masses.argmax()), lattice.shape)
        widths = [line.widths[i] for line, i in zip(lattice.lines, peak, strict=True)]
        return bool(np.linalg.eigvalsh(self.moments[1:] / np.outer(widths, widths))[0] < 4)

    @cached_property
    def correction(self) -> Array | None:
        """The true moments less the sampled ones, where another sampling can tell at little cost."""
        space = self.domain.space
        if samples := self.density.samples:
            points = space.wrap(samples.points)
            offsets = points - (mean := samples.weights @ points)
            return np.vstack([mean, offsets.T * samples.weights @ offsets]) - self.moments
        if self.density.point is not None:
            place = space.wrap(np.array(self.density.point, float))
            return np.vstack([place, np.zeros((space.ndim, space.ndim))]) - self.moments
        if self.placed and self.placed.table and self.placed.table.lies_on(self.domain.lattice):
            return None
        is_cheap = space.size < _FINE_CELLS or min(space.shape) < _FEW_CELLS
        if isinstance(space, Mesh) or self.domain.has_walls or is_cheap or self.is_narrow:
            other, factor = self._finer, 1.5
        elif self.placed and (self.placed.may_jump or self.placed.table):
            return None
        else:
            coarse = self.domain.lattice.with_shape([(cells + 1) // 2 for cells in space.shape])
            other, factor = self._sampled_on(Domain(coarse, np.zeros(coarse.size), 1.0)), -0.5
        return factor * (moments_of(other[0].space, other[1][None])[0] - self.moments) if other else None

    @cached_property
    def binning_distance(self) -> float:
        """A bound on W₂ between any samples and the masses."""
        return binned(self.density.samples, self.domain).distance if self.density.samples else 0.0

    @cached_property
    def l1_error(self) -> float:
        """Of the masses."""
        return self._sampling_error() + float(np.abs(self.added).sum())

    def _sampling_error(self) -> float:
        """Values at the centres are exact but for their scale, and a jump has its means."""
        space = self.domain.space
        if self.density.is_atomic or (
            not isinstance(space, Mesh) and self.moments[1:].trace() < space.cell_size**2 / 4
        ):
            return 2.0
        if isinstance(space, Mesh) and self._finer:
            finer = self._finer[1] / self._finer[0].space.volumes
            return 2 * float(np.abs(finer[: space.size] * space.volumes - self.masses).sum())
        if isinstance(space, Mesh) or (self.placed and self.placed.table):
            return _ROUND_OFF
        # The midpoint rule's error in the scale comes of the slopes at the sides.
        lattice, slopes = self.domain.lattice, 0.0
        for axis in (axis for axis, line in enumerate(lattice.lines) if line.cells > 1 and not line.periodic):
            slopes += np.abs(np.diff(lattice.marginal(self.masses, [axis])[0])[[0, -1]]).sum()
        return slopes / 12 + _ROUND_OFF

    def moments_error(self, *, has_staircase: bool) -> Array:
        space = self.domain.space
        error = _ROUND_OFF * np.abs(self.moments)
        error[0] += _ROUND_OFF * space.lengths
        if np.any(self.added):
            error += self._influence() @ np.abs(self.added)
        if self.correction is not None:
            error += np.abs(self.correction)
        if isinstance(space, Mesh):
            if self.correction is None:
                return np.full_like(error, np.inf)
            return error + self._influence() @ (self.masses * space.missing_shares)
        if self.correction is None or (self.placed and self.placed.table):
            error += _midpoint_rule_error(self.domain.lattice, self.masses, self.moments[0])
        if has_staircase:
            weighted = (self._influence() * self.masses).reshape(error.size, -1)
            error += np.reshape(staircase_error(self.case, self.domain)(weighted) + np.zeros(error.size), error.shape)
        return error

    def _influence(self) -> Array:
        """(1 + axis, axis, cell): the influence function, or what more mass in a cell does to each moment."""
        offsets = (self.domain.space.flat_points - self.moments[0]).T
        return np.abs(np.concatenate([offsets[None], offsets[:, None] * offsets - self.moments[1:, :, None]]))


def _midpoint_rule_error(lattice: Lattice, masses: Array, mean: Array) -> Array:
    """The error of taking each cell's mass at its centre. A step Δ in the density moves the mean by up to Δh²/8."""
    means, variances = np.zeros((2, lattice.ndim))
    for axis, line in enumerate(lattice.lines):
        marginal = lattice.marginal(masses, [axis])[0]
        density = marginal / line.widths
        shifts = np.abs(np.diff(density)) * line.gaps[:-1] ** 2 / 12
        means[axis] = shifts.sum()
        variances[axis] = max(shifts @ np.abs(line.edges[1:-1] - mean[axis]), marginal @ line.widths**2 / 12)
    return np.vstack([means, np.sqrt(np.outer(variances, variances))])


def cost_error(first: End, second: End) -> float:
    """What the errors of the ends' means and widths can do to W₂², which holds their squared differences."""
    if first.correction is None or second.correction is None:
        return 0.0
    space = first.domain.space
    counted = ~np.array(space.periodic)
    if not counted.all() and all(np.sqrt(end.moments[1:].trace()) < space.cell_size for end in (first, second)):
        counted[:] = True  # only for ends this small do the moments round a ring tell of the distance

    def squared_distance(start: Array, end: Array) -> float:
        widths = [np.sqrt(np.maximum(moments[1:].diagonal(), 0)) for moments in (start, end)]
        return float(np.sum(space.nearest_image(end[0] - start[0]) ** 2 + (widths[1] - widths[0]) ** 2, where=counted))

    corrected = squared_distance(first.moments + first.correction, second.moments + second.correction)
    return abs(corrected - squared_distance(first.moments, second.moments))


def binning_error(first: End, second: End, cost: float) -> float:
    """How far W₂² of any samples themselves can be from this `cost`, by the triangle inequality.

    On a convex domain the means' part of the cost is known, and only the rest can change.
    """
    domain = first.domain
    if domain.space.is_convex and not domain.has_walls:
        cost -= float(np.sum((first.moments[0] - second.moments[0]) ** 2))
    return cost_change(cost, first.binning_distance + second.binning_distance)
