"""A solve and its loss; and the way back through it, which gives the loss's slopes in everything at once."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.operator import Operator
from fpsolve.errors import InputError, SolverError
from fpsolve.fitting.exponential import Exponential
from fpsolve.fitting.heights import Nudged
from fpsolve.fitting.losses import Loss, measure
from fpsolve.fitting.neighbours import Neighbours
from fpsolve.fitting.schedule import Place, Schedule
from fpsolve.fitting.trial import Trial
from fpsolve.solvers.exponential.relaxation import DRAINED
from fpsolve.trail import Trail

_MOST_NEGATIVE = 0.02  # of the mass, which the unlimited flux may make


class Forward(NamedTuple):
    trial: Trial
    schedule: Schedule
    trail: Trail[Place, Exponential]
    masses: Array
    loss: Loss
    function: Callable[[Array], Any] | None  # that took the place of the case's loss

    @classmethod
    def of(cls, trial: Trial, schedule: Schedule, function: Callable[[Array], Any] | None = None) -> "Forward":
        assert trial.case.fit
        target, trail = trial.target, schedule.follow(trial)
        masses = trail.end.masses[: trial.space.size]
        if not -masses[masses < 0].sum() < _MOST_NEGATIVE * trial.case.mass:
            raise SolverError("along an axis with no noise, the density gets too sharp for the cells; add more", "fit")
        if trial.case.fit.loss == "likelihood" and masses.sum() < DRAINED * trial.case.mass:
            raise InputError("next to no mass is left in the last frame; start from values that keep more", "fit.loss")
        loss = measure(function or trial.case.fit.loss, masses, target, trial.landscape)
        return cls(trial, schedule, trail, masses, loss, function)

    def of_other(self, trial: Trial) -> "Forward":
        return Forward.of(trial, self.schedule, self.function)

    @property
    def jumps(self) -> float:
        """Roughly how many a mean path makes between cells."""
        rates = self.trial.operator(self.schedule.stages[-1].moment).exit_rates[: len(self.masses)]
        return float(rates @ self.masses) * self.schedule.end / self.trial.case.mass


def gradient(forward: Forward, sides: Iterable[Neighbours], nudged: Nudged | None) -> Array:
    """In the parameters that have these `sides`, and then in the potential at each cell inside, if that is `nudged`.

    The sides are read once for each stage.
    """
    trial, schedule, trail, masses, loss, _ = forward
    sinks, inside = len(trial.start) - len(masses), trial.landscape.inside
    # Where no mass leaves, a constant does nothing to the slopes but add round-off, which long times magnify.
    level = 0.0 if sinks else float(loss.by_masses @ masses / masses.sum())
    adjoint, total = np.append((loss.by_masses - level) * inside, np.zeros(sinks)), np.zeros(1)
    for stage, exponential in zip(reversed(schedule.stages), reversed(trail), strict=True):
        earlier, slopes = exponential.pull_back(adjoint, exponential.operator)
        named = []
        for below, above, step, *_ in sides:
            change = 0.0
            if "equation" in above.changed:
                low, high = below.operator(stage.moment), above.operator(stage.moment)
                change += _effect(exponential, adjoint, slopes, low, high)
            if stage is schedule.stages[0]:
                change += (earlier + level) @ (above.start - below.start)
                change += loss.by_target @ (above.target - below.target)
            named.append(change / (2 * step))
        adjoint, total = (
            earlier,
            total + np.append(named, nudged.by_cell(stage.moment, slopes)[inside] if nudged else []),
        )
    return total


def _effect(exponential: Exponential, adjoint: Array, slopes: Array, below: Operator, above: Operator) -> float:
    """Of going from one operator to the other, on the loss. One with links of its own needs slopes of its own."""
    if _have_same_links(exponential.operator, below) and _have_same_links(exponential.operator, above):
        return float(slopes[0] @ (above.forward - below.forward) + slopes[1] @ (above.backward - below.backward))
    low, high = (np.sum(exponential.pull_back(adjoint, each)[1] * each.stencil[:2]) for each in (below, above))
    return float(high - low)


def _have_same_links(one: Operator, other: Operator) -> bool:
    ours, theirs = one.links or (), other.links or ()
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))
