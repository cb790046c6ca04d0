"""Grid transfer: a solution on one lattice, interpolated to the centres of another."""

import math

import numpy as np

from fpsolve.generators.domain import Domain, Equilibrium
from fpsolve.mesh.interpolation import Interpolator
from fpsolve.runtime.arrays import Array, kernel, unsigned
from fpsolve.runtime.elementary import exp, exp_in_place, log_in_place
from fpsolve.runtime.passes import elementwise, in_ranges

FLOOR = 1e-12  # of the mean density
NEAR_EQUILIBRIUM = 5  # in log P
ALLOWANCES = {False: 0.02, True: 0.003}  # of the interpolation, by whether P vanishes


class Transfer:
    """Interpolates log(P + floor), which keeps P positive and is exact for Gaussians; or P itself, if it `vanishes`.

    Wherever P is not far above a `gibbs` equilibrium, the error that this makes on that is taken out. So an
    equilibrium carries over exactly, even where the potential is rough.
    """

    def __init__(self, source: Domain, gibbs: Equilibrium | None, target: Domain, *, vanishes: bool = False) -> None:
        self._interpolate = Interpolator(source.lattice, target.lattice, ALLOWANCES[vanishes])
        self._source, self._target, self._vanishes = source, target, vanishes
        self._defect = self._near_equilibrium = np.zeros(0)
        self.floor = FLOOR / target.space.lengths.prod()
        if gibbs is None:
            return
        chemical = gibbs.chemical_potential
        if len(chemical) > 1:  # it differs from region to region
            chemical = self._interpolate(np.where(source.inside & np.isfinite(chemical), chemical, np.nan)[None])
        log_floor, interpolated = math.log(self.floor), self._interpolated(gibbs.masses[None])[0]

        @np.errstate(invalid="ignore", over="ignore")
        def defect(chemical: Array, potential: Array, interpolated: Array) -> Array:
            log_gibbs = np.fmax(chemical - potential / target.temperature, -np.inf)
            floored = np.maximum(log_gibbs, log_floor) + log_in_place(1 + exp_in_place(-np.abs(log_gibbs - log_floor)))
            return np.clip(floored - np.fmax(interpolated, log_floor), -50, 50)

        self._defect = elementwise(defect, chemical.ravel(), target.potential, interpolated)
        self._near_equilibrium = elementwise(lambda logs: np.fmax(logs, log_floor) + NEAR_EQUILIBRIUM, interpolated)

    def _interpolated(self, masses: Array) -> Array:
        """It may be below the floor, or NaN."""
        source = self._source
        masses = masses.reshape(-1, source.space.size)
        volumes, inside = (each.reshape(source.space.shape[0], -1) for each in (source.lattice.volumes, source.inside))

        def density(given: Array, cells: slice) -> Array:
            values = given / volumes[:, cells]
            if source.has_walls:
                values[:, ~inside[:, cells]] = np.nan
            values += self.floor
            return values

        if not self._vanishes:
            return self._interpolate(masses, lambda given, cells: log_in_place(density(given, cells)))
        layers = masses.reshape(-1, *volumes.shape)
        highest = in_ranges(lambda at: np.fmax.reduce(density(layers[..., at], at), (1, 2)), *volumes.shape[::-1])
        peaks = np.fmax.reduce(highest)[:, None]
        shares = self._interpolate(masses, lambda given, cells: density(given, cells) / peaks[..., None])
        return elementwise(lambda share, peak: log_in_place(np.fmax(share * peak, self.floor)), shares, peaks)

    def log_density(self, masses: Array) -> Array:
        logs = np.ascontiguousarray(self._interpolated(masses))
        correction = math.log(self.floor), self._defect, self._near_equilibrium
        in_ranges(lambda cells: _correct(logs, *correction, cells.start, cells.stop), logs.shape[1])
        return logs.reshape(len(masses), -1)

    def masses_of(self, log_density: Array) -> Array:
        """It overwrites its argument."""
        logs, volumes = log_density.reshape(-1, self._target.space.size), self._target.volumes
        in_ranges(lambda at: _to_masses(logs, self.floor, np.ascontiguousarray(volumes[at]), at.start), len(volumes))
        return log_density

    def __call__(self, masses: Array) -> Array:
        return self.masses_of(self.log_density(masses))


@kernel
def _correct(logs: Array, log_floor: float, defect: Array, near_equilibrium: Array, begin: int, end: int) -> None:
    for frame in range(len(logs)):
        row = logs[frame]
        for i in range(unsigned(begin), unsigned(end)):
            row[i] = row[i] if row[i] > log_floor else log_floor
        for i in range(unsigned(begin), unsigned(min(end, len(defect)))):
            row[i] += defect[i] if row[i] < near_equilibrium[i] else 0.0


@kernel
def _to_masses(logs: Array, floor: float, volumes: Array, begin: int) -> None:
    """The `volumes` are those of the cells from `begin` on."""
    for frame in range(len(logs)):
        row = logs[frame, begin:]
        for i in range(len(volumes)):
            row[i] = max(exp(row[i]) - floor, 0.0) * volumes[i]
