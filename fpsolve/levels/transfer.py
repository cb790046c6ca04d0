"""Grid transfer: a solution on one lattice, interpolated to the centres of another."""

import math

import numpy as np

from fpsolve.generators.domain import Domain, Equilibrium
from fpsolve.mesh.interpolation import Interpolator
from fpsolve.runtime.arrays import Array, kernel
from fpsolve.runtime.elementary import exp, log_in_place


class Transfer:
    """Interpolates log(P + floor), which keeps P positive and is exact for Gaussians; or P itself, if it `vanishes`.

    Wherever P is not far above a `gibbs` equilibrium, the error that this makes on that is taken out. So an
    equilibrium carries over exactly, even where the potential is rough.
    """

    def __init__(self, source: Domain, gibbs: Equilibrium | None, target: Domain, *, vanishes: bool = False) -> None:
        self._interpolate = Interpolator(source.lattice, target.lattice, allowance=0.003 if vanishes else 0.02)
        self._source, self._target, self._vanishes = source, target, vanishes
        self._defect = self._near_equilibrium = np.zeros(0)
        self.floor = 1e-12 / target.space.lengths.prod()
        if gibbs is None:
            return
        chemical = gibbs.chemical_potential
        if len(chemical) > 1:  # it differs from region to region
            chemical = self._interpolate(np.where(source.inside & np.isfinite(chemical), chemical, np.nan)[None])
        with np.errstate(invalid="ignore", over="ignore"):
            log_gibbs = np.fmax(chemical - target.potential / target.temperature, -np.inf)
        interpolated = np.fmax(self._interpolated(gibbs.masses[None])[0], np.log(self.floor))
        self._near_equilibrium = interpolated + 5
        self._defect = np.clip(np.logaddexp(log_gibbs.ravel(), math.log(self.floor)) - interpolated, -50, 50)

    def _interpolated(self, masses: Array) -> Array:
        """It may be below the floor, or NaN."""
        density = masses.reshape(-1, self._source.space.size) / self._source.lattice.volumes
        if self._source.has_walls:
            density[:, ~self._source.inside] = np.nan
        density += self.floor
        if not self._vanishes:
            return self._interpolate(log_in_place(density))
        peaks = np.nanmax(density, axis=1, keepdims=True)
        return log_in_place(np.fmax(self._interpolate(density / peaks) * peaks, self.floor))

    def log_density(self, masses: Array) -> Array:
        logs = np.ascontiguousarray(self._interpolated(masses))
        _correct(logs, math.log(self.floor), self._defect, self._near_equilibrium)
        return logs.reshape(len(masses), -1)

    def masses_of(self, log_density: Array) -> Array:
        """It overwrites its argument."""
        _to_masses(
            log_density.reshape(-1, self._target.space.size), self.floor, np.ascontiguousarray(self._target.volumes)
        )
        return log_density

    def __call__(self, masses: Array) -> Array:
        return self.masses_of(self.log_density(masses))


@kernel
def _correct(logs: Array, log_floor: float, defect: Array, near_equilibrium: Array) -> None:
    for frame in range(len(logs)):
        row = logs[frame]
        for i in range(len(row)):
            row[i] = row[i] if row[i] > log_floor else log_floor
        for i in range(len(defect)):
            row[i] += defect[i] if row[i] < near_equilibrium[i] else 0.0


@kernel
def _to_masses(logs: Array, floor: float, volumes: Array) -> None:
    for frame in range(len(logs)):
        row = logs[frame]
        for i in range(len(row)):
            row[i] = max(exp(row[i]) - floor, 0.0) * volumes[i]
