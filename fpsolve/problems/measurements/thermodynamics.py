"""Stochastic thermodynamics: work, heat, entropy, its production, and the mean velocity (Seifert, 2012)."""

from functools import cached_property

import numpy as np

from fpsolve.config.case import Case
from fpsolve.discretisation.currents import Currents, has_inverse_noise, schnakenberg
from fpsolve.discretisation.stacked import StackedScheme
from fpsolve.error.observable import Observable, SharedError
from fpsolve.generators.generator import Generator
from fpsolve.levels.frames import Frames, Series
from fpsolve.levels.linear import LinearLevel
from fpsolve.problems.observables import RelativeEntropy, error_of_point
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.elementary import log_in_place
from fpsolve.runtime.passes import first_two_moments
from fpsolve.terms.sampled import instant

_ROUND_OFF = 1e-13


class Thermodynamics(Observable):
    """Given the `divergences` from a Gibbs state, it gives those too, since the entropy and its production follow."""

    looks_within_cells = True

    def __init__(self, case: Case, level: LinearLevel, divergences: RelativeEntropy | None = None) -> None:
        self._case, self._level, self._divergences, ndim = case, level, divergences, level.space.ndim
        self._has_production = all(has_inverse_noise(part.terms.flux, ndim) for part in level.scheme.parts)
        self.names = (
            *(divergences.names if divergences else ()),
            *(("work", "heat", "potential_energy") if level.work.is_defined else ()),
            *(("entropy", "entropy_production") if self._has_production else ("entropy",)),
            "mean_velocity",
        )

    def values(self, frames: Frames) -> Series:
        found, mass = self._of_states(frames), self._case.mass
        if self._level.work.is_defined:
            work, error, exposed = mass * (np.zeros((len(frames.time), 3)) if frames.work is None else frames.work).T
            heat = work - (found["potential_energy"] - self._first_energy)
            found |= {"work": work, "heat": heat, "work in time": error, "exposed work": exposed}
        return found

    def steady_values(self, frames: Frames) -> Series:
        return self._of_states(frames)

    @cached_property
    def _first_energy(self) -> float:
        return self._case.mass * float(self._level.start @ self._level.work.potential(0.0))

    @cached_property
    def _fixed_currents(self) -> list[Currents]:
        return [Currents(part, 0.0) for part in self._level.scheme.parts]

    def _of_states(self, frames: Frames) -> Series:
        """What each frame tells by itself. Any names with a space are only for the bounds."""
        times, masses, mass = np.nan_to_num(frames.time, posinf=0), frames.masses, self._case.mass
        if self._case.terms.is_autonomous:
            found = self._at(0.0, masses)
        else:
            every = [self._at(time, own[None]) for time, own in zip(times.tolist(), masses, strict=True)]
            found = {name: np.concatenate([each[name] for each in every]) for name in every[0]}
        if not self._divergences:
            logs = log_in_place(np.maximum(masses * (mass / self._level.volumes), 1e-300))
            return found | {"entropy": -mass * np.vecdot(masses, logs)}
        is_steady, temperature = np.isinf(frames.time[0]), self._case.terms.flux.temperature
        found |= self._divergences.steady_values(frames) if is_steady else self._divergences.values(frames)
        fisher = found["equilibrium_fisher" if self._case.analysis.reference else "fisher"]
        entropy = (found["potential_energy"] - found["free_energy"]) / temperature
        return found | {"entropy": entropy, "entropy_production": mass * temperature * fisher}

    def _at(self, time: float, masses: Array) -> Series:
        scheme, work = self._level.scheme, self._level.work
        is_fixed = self._case.terms.is_autonomous
        currents = self._fixed_currents if is_fixed else [Currents(part, time) for part in scheme.parts]
        parts = list(zip(currents, np.hsplit(masses, len(currents)), strict=True))
        velocity, squares = np.sum([each.mean_velocity(own) for each, own in parts], axis=0)
        found = {"mean_velocity": velocity, "velocity squared": squares}
        if work.is_defined:
            energies = first_two_moments(work.potential(time)[None], masses)[0]
            found |= dict(zip(("potential_energy", "energy squared"), energies, strict=True))
        if self._has_production and not self._divergences:
            found["entropy_production"] = np.sum([each.entropy_production(own) for each, own in parts], axis=0)
            if isinstance(scheme, StackedScheme):
                found["entropy_production"] += schnakenberg(_switches(scheme, time), masses)
        return {name: self._case.mass * values for name, values in found.items()}

    def bounds(self, frames: Frames, values: Series, shared: SharedError) -> Series:
        mass, error = self._case.mass * frames.masses.sum(axis=1), shared.total + _ROUND_OFF
        found = self._divergences.bounds(frames, values, shared) if self._divergences else {}
        of_point = error_of_point(self._case, frames)
        found["entropy"] = error * mass * np.sqrt(2.0 * self._level.space.ndim) + of_point
        found["entropy"] += (_ROUND_OFF + error * (not self._case.terms.conserves_mass)) * np.abs(values["entropy"])
        found["mean_velocity"] = error[:, None] * np.sqrt(mass[:, None] * np.abs(values["velocity squared"]))
        speeds = np.sum(values["velocity squared"], axis=1) / (self._case.terms.flux.noise_scale or 1)
        if self._has_production:
            production = values["entropy_production"]
            found["entropy_production"] = (
                3 * error * production + (3 * shared.in_time + _ROUND_OFF) ** 2 * speeds + of_point
            )
            found["entropy_production"] += 3 * shared.in_time * np.sqrt(np.abs(production * speeds))
        if "potential_energy" in values:
            size = np.sqrt(np.abs(mass * values["energy squared"]))
            spread = np.sqrt(np.maximum(size**2 - self._case.terms.conserves_mass * values["potential_energy"] ** 2, 0))
            found["potential_energy"] = 1.5 * shared.total * spread + _ROUND_OFF * size
        if "work" in values:
            found["work"] = values["work in time"] + shared.in_space * values["exposed work"]
            found["heat"] = found["work"] + found["potential_energy"] * (frames.time > 0)
        return found


def _switches(scheme: StackedScheme, time: float) -> Generator:
    """The jumps between the states."""
    cells = np.arange(scheme.parts[0].space.size)
    jumps = [(cells + a * len(cells), cells + b * len(cells), rates) for a, b, rates in scheme.switching(instant(time))]
    none = Generator.without_faces(scheme.space)
    return none.with_jumps(*map(np.concatenate, zip(*jumps, strict=True))) if jumps else none
