"""KL, the L1 distance and the Fisher information against a density that the case states."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fpsolve.config.case import Case
from fpsolve.diagnostics.entropy.functionals import SMALLEST, EntropyFunctionals
from fpsolve.discretisation.initial import sample_masses, shared_out
from fpsolve.error.observable import Observable, SharedError
from fpsolve.errors import located
from fpsolve.expressions.logarithm import logarithm
from fpsolve.fields.field import Field, FunctionField
from fpsolve.generators.domain import Domain, Equilibrium
from fpsolve.levels.frames import Frames, Series
from fpsolve.levels.level import Level
from fpsolve.problems.observables import divergence_bounds, error_of_point
from fpsolve.runtime.arrays import Array

_NAMES = ("kl", "l1", "fisher")
_TRACE = 1e-9  # of the mass; more where the reference is 0 makes KL infinite
_EMPTY = np.log(SMALLEST)


def reference_moves(case: Case) -> bool:
    return case.terms.is_moving or bool(case.reference_density and case.reference_density.depends_on_time)


def reference_masses(case: Case, level: Level, time: float) -> Array:
    """Those of every state. They sum to 1."""
    reference, field, domain = case.analysis.reference, case.reference_density, level.domain_at(time)
    assert reference
    if field and field.depends_on_time:
        field = FunctionField(partial(_frozen, field, time), domain.space.names, may_jump=field.may_jump)
    with located("analysis.reference"):
        masses = sample_masses(reference, field, domain, roughly=reference_moves(case))
    return shared_out([masses] * len(level.parts), case.reference_shares, domain.space) if case.states else masses


def _frozen(field: Field, time: float, /, *points: Array) -> Array:
    return field.at_points(points, time)


class _Part(NamedTuple):
    functionals: EntropyFunctionals
    empty: Array  # the cells in which the reference is 0


class FromReference(Observable):
    """The density is scaled to the mass 1."""

    names = _NAMES

    def __init__(self, case: Case, level: Level) -> None:
        self._case, self._level = case, level
        self._first = self._parts(0.0)

    def values(self, frames: Frames) -> Series:
        if not reference_moves(self._case):
            return self._against(self._first, frames.masses)
        if np.isinf(frames.time[0]):
            return {}
        each = zip(frames.time.tolist(), frames.masses, strict=True)
        every = [self._against(self._parts(time), masses[None]) for time, masses in each]
        return {name: np.concatenate([each[name] for each in every]) for name in _NAMES}

    def bounds(self, frames: Frames, values: Series, shared: SharedError) -> Series:
        return (
            divergence_bounds(values, shared.total, shared, error_of_point(self._case, frames))
            if "kl" in values
            else {}
        )

    def _against(self, parts: list[_Part], masses: Array) -> Series:
        totals = masses.sum(axis=1)
        found, scaled = (
            {name: np.where(totals > 0, 0, np.nan) for name in _NAMES},
            masses / np.maximum(totals, 1e-300)[:, None],
        )
        for part, own in zip(parts, np.hsplit(scaled, len(parts)), strict=True):
            seen, is_beyond = part.functionals(own.copy()), own[:, part.empty].sum(axis=1) > _TRACE
            for name in _NAMES:
                found[name] += np.where(is_beyond & (name != "l1"), np.inf, seen[name])
        return found

    def _parts(self, time: float) -> list[_Part]:
        """For each state, the reference as the Gibbs state of a potential."""
        domain, parts = self._level.domain_at(time), []
        for masses in reference_masses(self._case, self._level, time).reshape(-1, domain.space.size):
            logs = self._logs(domain, masses, time)
            potential = np.where(
                domain.inside, np.log(domain.space.volumes) - np.where(logs > -np.inf, logs, _EMPTY), np.inf
            )
            own = replace(domain, potential=potential, temperature=1.0, mobility_generator=None)
            functionals = EntropyFunctionals(own, Equilibrium(masses, own, np.zeros(1), np.zeros(1)))
            parts.append(_Part(functionals, np.flatnonzero(logs == -np.inf)))
        return parts

    @np.errstate(divide="ignore", invalid="ignore")
    def _logs(self, domain: Domain, masses: Array, time: float) -> Array:
        """Of the masses. Where those underflow, it comes from the formula."""
        logs, space, field = np.log(masses), domain.space, self._case.reference_density
        gaussian = self._case.analysis.reference and self._case.analysis.reference.gaussian
        if logs[domain.inside].min() > _EMPTY or not masses.any():
            return logs
        if gaussian:
            scores = space.nearest_image(space.flat_points - gaussian.mean) @ np.linalg.inv(gaussian.root()).T
            exact = -np.sum(scores**2, axis=1) / 2
        elif field and field.expression:
            variables = dict(zip(space.names, space.centres, strict=True)) | {"t": time}
            exact = np.broadcast_to(logarithm(field.expression, variables), space.shape).ravel()
        else:
            return logs
        exact, peak = exact + np.log(space.volumes), masses.argmax()
        return np.where(
            logs > _EMPTY, logs, np.nan_to_num(exact - exact[peak] + logs[peak], nan=-np.inf, neginf=-np.inf)
        )
