"""A frame against the steady state: the Kullback–Leibler divergence, L1, the Fisher information, the free energy."""

import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from fpsolve.generators.domain import Domain, Equilibrium
from fpsolve.generators.symmetrised import gradient_generator
from fpsolve.runtime.arrays import Array, inlined, kernel, unsigned
from fpsolve.runtime.elementary import log_in_place
from fpsolve.runtime.machine import LARGE
from fpsolve.runtime.namespaces import where

SMALLEST = 1e-290  # a computed steady mass below this has underflowed
NOISE_FLOOR = 3e-11  # a cell's mass below this may be the solver's noise
_TRACE = 1e-6  # an empty cell beside less than this mass is underflow or round-off, not an edge


class EntropyFunctionals:
    """Measures frames of masses that sum to 1, against one equilibrium."""

    def __init__(self, domain: Domain, equilibrium: Equilibrium) -> None:
        self._domain, self._equilibrium = domain, equilibrium.masses
        is_large = domain.space.size > LARGE

        def on_cells() -> tuple[Array, Array]:
            """The log of the equilibrium's masses, and the energy of a cell."""
            log_volumes = log_in_place(domain.space.volumes.copy())
            return equilibrium.log_density + log_volumes, domain.potential - domain.temperature * log_volumes

        def on_faces() -> tuple[tuple[Any, ...], Array]:
            return gradient_generator(domain).fastest_stencil()[:2]

        self._on_cells = on_cells if is_large else cache(on_cells)
        self._on_faces = on_faces if is_large else cache(on_faces)

    def log_ratio(self, masses: Array) -> Array:
        """log(P/q), which is NaN or infinite in empty cells."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return log_in_place(masses.copy()) - self._on_cells()[0]

    def __call__(self, masses: Array, total: float = 1.0) -> dict[str, Array]:
        """Only `free_energy` depends on the `total` mass."""
        temperature = self._domain.temperature
        sums = np.empty((5, len(masses)))
        logs = log_in_place(masses.copy())
        _sum_cells(masses, logs, self._equilibrium, *self._on_cells(), sums)
        _sum_faces(masses, logs, *self._on_faces(), sums[4])
        kl, l1, energy, entropy, dissipation = sums
        free_energy = total * (energy + temperature * (entropy + math.log(total)))
        return {"kl": kl, "l1": l1, "fisher": dissipation / temperature, "free_energy": free_energy}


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
def _sum_cells(masses: Array, logs: Array, gibbs: Array, log_gibbs: Array, cell_energy: Array, sums: Array) -> None:
    """KL, L1, energy and entropy. Turns `logs` into log(P/q), with NaN in empty cells."""
    for frame in range(len(masses)):
        kl = l1 = energy = entropy = 0.0
        for i in range(len(gibbs)):
            mass, log, q, site = masses[frame, i], logs[frame, i], gibbs[i], cell_energy[i]
            u = log - log_gibbs[i]
            kl += cell_divergence(mass, q, u)
            l1 += abs(mass - q)
            energy += mass * site if mass > 0 else 0.0
            entropy += mass * log if mass > 0 else 0.0
            logs[frame, i] = u if mass > 0 else math.nan
        sums[0, frame], sums[1, frame], sums[2, frame], sums[3, frame] = max(kl, 0), l1, energy, entropy


@kernel
def _sum_faces(masses: Array, ratios: Array, stencil: tuple[Any, ...], roots: Array, sums: Array) -> None:
    """Σ flux · Δ log(P/q), which is exactly −d/dt KL for the discrete generator. With `roots` it is symmetrised."""
    forward, backward, below, above, strides = stencil
    size = masses.shape[1]
    for frame in range(len(masses)):
        m, u, total = masses[frame], ratios[frame], 0.0
        for axis in range(len(strides)):
            slot, step = unsigned(strides[0] + axis * size), unsigned(strides[axis])
            if len(roots):
                for i in range(unsigned(size) - step):
                    rate, ratio = forward[slot + i], roots[i + step] / roots[i]
                    total += face_dissipation(rate * ratio, rate / ratio, m[i], m[i + step], u[i] - u[i + step])
            else:
                for i in range(unsigned(size) - step):
                    total += face_dissipation(
                        forward[slot + i], backward[slot + i], m[i], m[i + step], u[i] - u[i + step]
                    )
        for face in range(strides[0] + len(strides) * size - len(forward), 0):  # counted from the end
            low, high = below[face], above[face]
            there, back = forward[face], forward[face] if len(roots) else backward[face]
            ratio = roots[high] / roots[low] if len(roots) else 1.0
            total += face_dissipation(there * ratio, back / ratio, m[low], m[high], u[low] - u[high])
        sums[frame] = total


@inlined
def face_dissipation(forward: Any, backward: Any, low: Any, high: Any, drop: Any) -> Any:
    """From its two rates, the masses on its sides, and the `drop` of log(P/q), which is NaN beside an empty cell."""
    there, back = forward * low, backward * high
    beside_empty = where(there + back > _TRACE * (forward + backward), math.inf, 0.0)
    return where(math.isnan(drop), beside_empty, abs((there - back) * drop))
