"""A frame against the steady state: the Kullback–Leibler divergence, L1, the Fisher information, the free energy."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fpsolve.generators.domain import Domain, Equilibrium
from fpsolve.generators.generator import Generator
from fpsolve.generators.symmetrised import gradient_generator
from fpsolve.runtime.arrays import Array, inlined, kernel, unsigned
from fpsolve.runtime.elementary import log, log_in_place
from fpsolve.runtime.namespaces import where
from fpsolve.runtime.passes import over_cells

SMALLEST = 1e-290  # a computed steady mass below this has underflowed
NOISE_FLOOR = 3e-11  # a cell's mass below this may be the solver's noise
_TRACE = 1e-6  # an empty cell beside less than this mass is underflow or round-off, not an edge


class _Cells(NamedTuple):
    """The log of the equilibrium's mass is (floor − heights) / unit + log_peak, and the energy is energies + shift.

    Where one region has equal volumes, both arrays are the potential itself.
    """

    heights: Array
    energies: Array
    floor: float = 0.0
    unit: float = 1.0
    log_peak: float = 0.0
    shift: float = 0.0


class EntropyFunctionals:
    """Measures frames of masses that sum to 1, against one equilibrium."""

    def __init__(self, domain: Domain, equilibrium: Equilibrium) -> None:
        self._domain, self._equilibrium = domain, equilibrium

    @cached_property
    def _cells(self) -> _Cells:
        domain, gibbs, temperature = self._domain, self._equilibrium, float(self._domain.temperature)
        if domain.space.volumes.strides == (0,) and len(gibbs.log_peak) == 1:
            log_volume, heights = math.log(domain.space.volumes[0]), gibbs.domain.potential
            log_peak, unit = float(gibbs.log_peak[0]) + log_volume, float(gibbs.domain.temperature)
            return _Cells(heights, domain.potential, float(gibbs.floor[0]), unit, log_peak, -temperature * log_volume)
        log_volumes = log_in_place(domain.space.volumes.copy())
        return _Cells(-(gibbs.log_density + log_volumes), domain.potential - temperature * log_volumes)

    @cached_property
    def _generator(self) -> Generator:
        return gradient_generator(self._domain)

    def log_ratio(self, masses: Array) -> Array:
        """log(P/q), which is NaN or infinite in empty cells."""
        cells = self._cells
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return log_in_place(masses.copy()) - ((cells.floor - cells.heights) / cells.unit + cells.log_peak)

    def __call__(self, masses: Array, total: float = 1.0) -> dict[str, Array]:
        """Only `free_energy` depends on the `total` mass."""
        temperature, size, masses = self._domain.temperature, masses.shape[1], np.ascontiguousarray(masses)
        ratios, gibbs, cells = np.empty(masses.shape), self._equilibrium.masses, self._cells
        stencil, roots, _ = self._generator.fastest_stencil()
        kl, l1, energy, entropy = over_cells(_sum_cells, size, masses, gibbs, cells, ratios)
        dissipation = over_cells(_sum_faces, size, masses, ratios, stencil, roots)
        free_energy = total * (energy + temperature * (entropy + math.log(total)))
        return {"kl": np.maximum(kl, 0), "l1": l1, "fisher": dissipation / temperature, "free_energy": free_energy}


def kl_change(kl: Array, distance: Array) -> Array:
    """About how far KL moves when the density does by this L1 distance: that times the spread of log(P/q)."""
    return distance * np.sqrt(kl) * np.sqrt(2 + kl) + distance**2


def with_gibbs_state(domain: Domain, steady: Array) -> Domain:
    """The discrete potential whose Gibbs state at the temperature 1 has these masses."""
    potential = np.log(domain.space.volumes) - np.log(np.maximum(steady, SMALLEST))
    return replace(domain, potential=np.where(domain.inside, potential, np.inf), temperature=1.0)


class NonGibbsFunctionals(EntropyFunctionals):
    """Against a steady state that comes from no potential, and so has no free energy."""

    def __init__(self, domain: Domain, steady: Array) -> None:
        domain = with_gibbs_state(domain, steady)
        super().__init__(domain, domain.equilibrium(steady))
        self._unvisited = np.flatnonzero(steady < SMALLEST)

    def __call__(self, masses: Array, total: float = 1.0) -> dict[str, Array]:
        values = super().__call__(masses, total)
        values["kl"][masses[:, self._unvisited].sum(axis=1) > 1e-9] = math.inf
        return {name: values for name, values in values.items() if name != "free_energy"}


class StateFunctionals:
    """The sums over some states. Each cell's term in KL is positive, whatever the mass of its state."""

    def __init__(self, domain: Domain, steady: Array) -> None:
        self._parts = [NonGibbsFunctionals(domain, each + 1e-300) for each in steady.reshape(-1, domain.space.size)]

    def __call__(self, masses: Array, total: float = 1.0) -> dict[str, Array]:
        every = [part(own.copy()) for part, own in zip(self._parts, np.hsplit(masses, len(self._parts)), strict=True)]
        return {name: np.sum([each[name] for each in every], axis=0) for name in every[0]}


@inlined
def cell_divergence(mass: Any, q: Any, u: Any) -> Any:
    """A cell's share of KL is m u − m + q ≥ 0, with u = log(m/q). Near equilibrium that cancels, but not its series."""
    series = mass * u * u * (1 / 2 - u * (1 / 6 - u * (1 / 24 - u / 120)))
    return where(mass > 0, where(abs(u) < 1e-2, series, mass * u - (mass - q)), q)


@kernel
def _sum_cells(masses: Array, gibbs: Array, cells: _Cells, ratios: Array, begin: int, end: int) -> Array:
    """KL, L1, energy and entropy. `ratios` get log(P/q), with NaN in empty cells."""
    heights, energies, floor, unit, log_peak, shift = cells
    sums = np.empty((4, len(masses)))
    for frame in range(len(masses)):
        kl = l1 = energy = entropy = 0.0
        for i in range(unsigned(begin), unsigned(end)):
            ratios[frame, i] = log(masses[frame, i])
        for i in range(unsigned(begin), unsigned(end)):
            mass, log_mass, q, site = masses[frame, i], ratios[frame, i], gibbs[i], energies[i] + shift
            u = log_mass - ((floor - heights[i]) / unit + log_peak)
            kl += cell_divergence(mass, q, u)
            l1 += abs(mass - q)
            energy += mass * site if mass > 0 else 0.0
            entropy += mass * log_mass if mass > 0 else 0.0
            ratios[frame, i] = u if mass > 0 else math.nan
        sums[0, frame], sums[1, frame], sums[2, frame], sums[3, frame] = kl, l1, energy, entropy
    return sums


@kernel
def _sum_faces(masses: Array, ratios: Array, stencil: tuple[Any, ...], roots: Array, begin: int, end: int) -> Array:
    """Σ flux · Δ log(P/q), which is exactly −d/dt KL for the discrete generator. With `roots` it is symmetrised."""
    forward, backward, below, above, _, strides = stencil
    size, sums = masses.shape[1], np.empty(len(masses))
    listed = len(forward) - strides[0] - len(strides) * size
    for frame in range(len(masses)):
        m, u, total = masses[frame], ratios[frame], 0.0
        for axis in range(len(strides)):
            slot, step = unsigned(strides[0] + axis * size), unsigned(strides[axis])
            cells = range(unsigned(begin), unsigned(max(min(end, size - strides[axis]), 0)))
            if len(roots):
                for i in cells:
                    rate, ratio = forward[slot + i], roots[i + step] / roots[i]
                    total += face_dissipation(rate * ratio, rate / ratio, m[i], m[i + step], u[i] - u[i + step])
            else:
                for i in cells:
                    total += face_dissipation(
                        forward[slot + i], backward[slot + i], m[i], m[i + step], u[i] - u[i + step]
                    )
        for face in range(listed * begin // size - listed, listed * end // size - listed):  # their share, from the end
            low, high = below[face], above[face]
            there, back = forward[face], forward[face] if len(roots) else backward[face]
            ratio = roots[high] / roots[low] if len(roots) else 1.0
            total += face_dissipation(there * ratio, back / ratio, m[low], m[high], u[low] - u[high])
        sums[frame] = total
    return sums


@inlined
def face_dissipation(forward: Any, backward: Any, low: Any, high: Any, drop: Any) -> Any:
    """From its two rates, the masses on its sides, and the `drop` of log(P/q), which is NaN beside an empty cell."""
    there, back = forward * low, backward * high
    beside_empty = where(there + back > _TRACE * (forward + backward), math.inf, 0.0)
    return where(math.isnan(drop), beside_empty, abs((there - back) * drop))
