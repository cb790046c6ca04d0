"""A solution on one lattice, seen at the centres of another; and what the gaps between such solutions imply."""

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.landscape import Equilibrium, Landscape
from fpsolve.elementary import exp_in_place, log_in_place
from fpsolve.geometry.interpolation import Interpolator

FARTHEST = 2.0  # the L1 distance of densities with no overlap


class Transfer:
    """Interpolates log(P + floor), which keeps P positive and is exact for Gaussians; or P itself, if it `vanishes`.

    Wherever P is not far above a `gibbs` equilibrium, the error that this makes on that is taken out. So an
    equilibrium carries over exactly, even where the potential is rough.
    """

    def __init__(
        self, source: Landscape, gibbs: Equilibrium | None, target: Landscape, *, vanishes: bool = False
    ) -> None:
        self._interpolate = Interpolator(source.lattice, target.lattice, allowance=0.003 if vanishes else 0.02)
        self._source = source
        self._target, self._vanishes, self._defect = target, vanishes, None
        self.floor = 1e-12 / np.prod([line.length for line in target.lattice.lines])
        if gibbs is None:
            return
        level = np.where(source.inside & np.isfinite(gibbs.level), gibbs.level, np.nan)
        level = self._interpolate(level[None]) if len(level) == len(gibbs.level) > 1 else gibbs.level
        with np.errstate(invalid="ignore", over="ignore"):
            log_gibbs = np.fmax(level - target.potential / target.temperature, -np.inf)
        interpolated = self._plain(gibbs.masses[None])
        self._near_equilibrium = interpolated + 5
        self._defect = np.clip(np.logaddexp(log_gibbs, np.log(self.floor)) - interpolated, -50, 50)

    def _plain(self, masses: Array) -> Array:
        density = masses / self._source.lattice.volumes
        if self._source.has_walls:
            density[:, ~self._source.inside] = np.nan
        density += self.floor
        if self._vanishes:
            peaks = np.nanmax(density, axis=1, keepdims=True)
            return log_in_place(np.fmax(self._interpolate(density / peaks) * peaks, self.floor))
        logs = self._interpolate(log_in_place(density))
        return np.fmax(logs, np.log(self.floor), out=logs)

    def log_density(self, masses: Array) -> Array:
        logs = self._plain(masses)
        if self._defect is not None:
            logs += self._defect * (logs < self._near_equilibrium)
        return logs

    def masses_of(self, log_density: Array) -> Array:
        masses = exp_in_place(log_density.copy())
        masses -= self.floor
        return np.multiply(np.maximum(masses, 0, out=masses), self._target.volumes, out=masses)

    def __call__(self, masses: Array) -> Array:
        return self.masses_of(self.log_density(masses))


def distance(a: Array, b: Array) -> Array:
    """The L1 distance of masses (frame, cell)."""
    difference = a - b
    return np.abs(difference, out=difference).sum(axis=1)


def unsaturated(error: Array) -> Array:
    """Densities that hardly overlap have gaps that stop growing, so a large L1 estimate understates."""
    return np.minimum(error * (1 + 4 * error**2), FARTHEST)


def remaining_error(
    gap: Array, coarser_gap: Array, ratios: tuple[float, float], orders: tuple[float, float], *, erratic: bool
) -> Array:
    """The error of the finest of three approximations, from the gaps between them and their `ratios` of cell size.

    Errors are taken to keep falling at the observed order, held between the two `orders`.
    Where they are `erratic` the finer gap may be small by luck, and the coarser one bounds it from below.
    """
    fine, coarse = np.power.outer(ratios, np.linspace(*orders, 16))
    expected = fine * (coarse - 1) / (fine - 1)  # coarser_gap / gap, which rises with the order
    shrink = np.interp(coarser_gap / np.maximum(gap, 1e-300 + 1e-100 * coarser_gap), expected, fine)
    return np.maximum(gap, erratic * coarser_gap / expected[-1]) / (shrink - 1)
