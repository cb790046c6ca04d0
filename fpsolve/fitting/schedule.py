"""The exponentials that lead to the last frame. They stay fixed during a descent, so that the loss is smooth."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.fields import Moment, instant
from fpsolve.discrete.timetable import STEADY, Timetable, survey
from fpsolve.errors import SolverError
from fpsolve.fitting.exponential import ROOM, Exponential
from fpsolve.fitting.trial import Trial
from fpsolve.model.case import Case
from fpsolve.solvers.stepping.driven import magnus_moments
from fpsolve.trail import Trail

_MOST_STEPS = 1 << 14


class Stage(NamedTuple):
    """One exponential, of the operator at this moment."""

    moment: Moment
    span: float


class Place(NamedTuple):
    now: int  # the stages done
    masses: Array


@dataclass(frozen=True, eq=False)
class Schedule:
    """Each piece of the timetable takes `splits` steps. With none there is one stage, as a steady case needs."""

    timetable: Timetable
    end: float
    splits: int = 0

    @classmethod
    def of(cls, case: Case) -> "Schedule":
        assert case.times is not None
        end = float(case.times[-1])
        return cls(survey(case.terms, case.space, end) if case.terms.is_driven else STEADY, end)

    @cached_property
    def stages(self) -> list[Stage]:
        if not self.splits:
            return [Stage(instant(0), self.end)]
        if self.splits * (len(self.timetable.cuts) - 1) > _MOST_STEPS:
            raise SolverError(f"the coefficients change too fast for {_MOST_STEPS:,} steps in time", "fit")
        pieces = (np.linspace(*piece, self.splits + 1).tolist() for piece in pairwise(self.timetable.cuts))
        steps = (step for piece in pieces for step in pairwise(piece))
        return [Stage(moment, (end - now) / 2) for now, end in steps for moment in magnus_moments(now, end - now)]

    def follow(self, trial: Trial) -> Trail[Place, Exponential]:
        def walk(place: Place, until: float) -> Iterator[tuple[Place, Exponential]]:
            for moment, span in self.stages[place.now : int(until)]:
                exponential = Exponential(trial.chain(moment), place.masses, span, trial.equilibrium)
                place = Place(place.now + 1, exponential.end)
                yield place, exponential

        return Trail(walk, Place(0, trial.start), len(self.stages), ROOM)

    def last_frame(self, trial: Trial) -> Array:
        return self.follow(trial).end.masses[: trial.space.size]

    def suited_to(self, trial: Trial) -> "Schedule":
        """This one, unless its steps are too long for the trial."""
        if not trial.case.terms.is_driven:
            return self
        tolerance = float(np.clip(max(trial.space.extent) ** -2.0, 1e-5, 3e-4)) * trial.case.mass
        if self.splits and self._error(trial) < 2 * tolerance:
            return self
        finer = Schedule(Schedule.of(trial.case).timetable, self.end, 1)
        while (error := finer._error(trial)) > tolerance:
            finer = finer._split(min(max(1.1 * (error / tolerance) ** 0.25, 1.5), 4))
        return finer

    def with_other_steps(self) -> "Schedule":
        """For an estimate of the error, which must see that of the steps too."""
        return self._split(0.7 if self.splits > 3 else 2)

    def _split(self, factor: float) -> "Schedule":
        return Schedule(self.timetable, self.end, math.ceil(self.splits * factor))

    def _error(self, trial: Trial) -> float:
        return float(np.abs(self.last_frame(trial) - self._split(2).last_frame(trial)).sum())
