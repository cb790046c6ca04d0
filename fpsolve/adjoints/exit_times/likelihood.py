"""The loss of a fit to exit times: the mean over the trials of −log outflow(time − delay), and its gradient."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from fpsolve.adjoints.exit_times.outflows import FitLevel, Outflows, UnderflowError, step_ends
from fpsolve.adjoints.objective import Evaluation
from fpsolve.config.case import Case
from fpsolve.config.fit import TUNED
from fpsolve.config.options import to_number, using_parameters
from fpsolve.errors import InputError, SolverError, located
from fpsolve.fields.breakpoints import Breakpoints
from fpsolve.levels.level import breakpoints_of
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array

FIRST_DENSITY, MOST_DENSITY = 6, 96  # steps per e-fold of the time
_FOLDS = 14  # by which the mass may fall in as many steps as an e-fold of the time has
_DIFFERENCE = 1e-6  # of a parameter's size. Only formulas are differenced, never a solve


@dataclass(frozen=True, eq=False)
class Scored(Evaluation):
    """`scores` (trial, parameter) are the gradients of the trials' own terms, if they were asked for."""

    scores: Array | None = None


@dataclass(frozen=True, eq=False)
class Likelihood:
    """On the cells of this `space`, with so many steps per e-fold of the time."""

    case: Case
    space: Space
    density: int = FIRST_DENSITY

    @property
    def names(self) -> tuple[str, ...]:
        assert self.case.fit
        return self.case.fit.parameters

    @property
    def start(self) -> Array:
        return np.array([self.case.parameters[name] for name in self.names])

    def delay(self, values: Mapping[str, float]) -> float:
        assert self.case.fit
        if not self.case.fit.delay:
            return 0.0
        with located("fit.delay"), using_parameters(self.case.parameters_at(values)):
            return to_number(self.case.fit.delay.text)

    def __call__(self, values: Array, *, with_scores: bool = False) -> Scored:
        assert self.case.fit and self.case.fit.data
        trials = self.case.fit.data
        loss, gradient, scores = 0.0, np.zeros(len(values)), np.zeros((trials.count, len(values)))
        sizes = np.maximum(np.abs(values), np.abs(self.start))
        for rows, own in self._conditions(values):
            part = self._of_trials(rows, own, _DIFFERENCE * np.where(sizes, sizes, 1), with_scores)
            loss, gradient = loss + part.loss, gradient + part.gradient
            scores[rows] = part.scores if with_scores else 0
        return Scored(values.copy(), loss / trials.count, gradient / trials.count, scores if with_scores else None)

    def _conditions(self, values: Array) -> Iterator[tuple[Array, dict[str, float]]]:
        """The trials of each, and its parameters."""
        assert self.case.fit and self.case.fit.data
        trials, named = self.case.fit.data, dict(zip(self.names, values.tolist(), strict=True))
        conditions, numbers = trials.groups
        for number, condition in enumerate(conditions.tolist()):
            yield np.flatnonzero(numbers == number), named | dict(zip(trials.conditions, condition, strict=True))

    def require_valid(self, values: Array) -> None:
        """As far as that shows without a solve."""
        for rows, own in self._conditions(values):
            self._model(rows, own)

    def _model(self, rows: Array, values: dict[str, float]) -> tuple[Case, Array]:
        """And the times of these trials, less the delay."""
        assert self.case.fit and self.case.fit.data
        trials, case, delay = self.case.fit.data, self.case.model_at(values), self.delay(values)
        times = trials.time.values[rows] - delay
        if times.min() <= 0:
            row = int(rows[times.argmin()])
            cause = f"the trial ends at {trials.time.values[row]:g}, which is not after the delay of {delay:g}"
            raise InputError(f"{trials.time.place(row)}: {cause}", "fit.data.time")
        if times.max() >= case.terms.meeting:
            cause = f"the trial ends after the walls have met, at t = {case.terms.meeting:.3g}"
            raise InputError(f"{trials.time.place(int(rows[times.argmax()]))}: {cause}", "fit.data.time")
        return case, times

    def _of_trials(self, rows: Array, values: dict[str, float], steps: Array, with_scores: bool) -> Scored:
        """The sums over some trials of one condition."""
        assert self.case.fit and self.case.fit.data
        trials, (case, times), delay = self.case.fit.data, self._model(rows, values), self.delay(values)
        exits, numbers = trials.exits
        breakpoints, moving = breakpoints_of(case), self._in_model
        models = [self._level(case, breakpoints)]
        for k in moving:
            model, steps[k] = self._beside(values, self.names[k], float(steps[k]), breakpoints)
            models.append(model)
        delays = [
            self.delay(values | {name: values[name] + step}) for name, step in zip(self.names, steps, strict=True)
        ]
        sinks = np.array([[name in ("", term.name) for term in case.terms.sinks] for name in exits], float)
        sides, density = numbers[rows, None], self.density
        while True:
            try:
                pieces = step_ends(times.min(), times.max(), breakpoints, density)
                outflows = Outflows(models, pieces, sinks, _FOLDS / density)
            except UnderflowError:
                cause = "the trial is so late that its likelihood is beyond double precision; check the unit of time"
                raise InputError(f"{trials.time.place(int(rows[times.argmax()]))}: {cause}", "fit.data.time") from None
            ends, weights, slopes = outflows.interpolation(times)
            if (flows := outflows.flows[ends, sides]).min() > 0:
                break
            if (density := 2 * density) > MOST_DENSITY:
                place = trials.time.place(int(rows[flows.min(axis=1).argmin()]))
                raise SolverError(
                    f"{place}: the trial is too unlikely to resolve at these values; start from others", "fit.data"
                )
        logs, seeds = np.log(flows), np.zeros(outflows.flows.shape)
        np.add.at(seeds, (ends, sides), -weights / flows)
        scores = np.outer(np.vecdot(slopes, logs), (np.array(delays) - delay) / steps)
        gradient = scores.sum(axis=0)
        gradient[moving] += outflows.changes(seeds) / steps[moving]
        for number, k in enumerate(moving if with_scores else (), 1):
            scores[:, k] -= np.vecdot(weights, outflows.flows_of(number)[ends, sides] / flows - 1) / steps[k]
        return Scored(steps, -float(np.sum(weights * logs)), gradient, scores)

    @property
    def _in_model(self) -> list[int]:
        """The parameters that do more than set the delay."""
        return [k for k, name in enumerate(self.names) if any(self.case.depends(key, name) for key in TUNED)]

    def _level(self, case: Case, breakpoints: Breakpoints) -> FitLevel:
        level = FitLevel(case, self.space, smooth_point=True, breakpoints=breakpoints)
        if not level.scheme.has_linear_form:
            raise InputError("needs noise on a mesh, whose flux has no linear form without it", "fit")
        return level

    def _beside(
        self, values: dict[str, float], name: str, step: float, breakpoints: Breakpoints
    ) -> tuple[FitLevel, float]:
        """The model with one parameter moved, whichever way is valid, and how far."""
        try:
            return self._level(self.case.model_at(values | {name: values[name] + step}), breakpoints), step
        except InputError:
            return self._level(self.case.model_at(values | {name: values[name] - step}), breakpoints), -step

    def require_differentiable(self) -> None:
        """Differences of the rates show nothing of a jump that a parameter moves, in time or between the centres."""
        values, first = dict(zip(self.names, self.start.tolist(), strict=True)), self.case.model_at({})
        if not any(field.may_jump for field in first.all_fields):
            return
        at_start = self(self.start)
        for k, name in enumerate(self.names):
            step = 0.02 * (abs(values[name]) or 0.1) * -np.sign(at_start.gradient[k] or 1)
            try:
                moved = self(self.start + step * (np.arange(len(values)) == k))
            except (InputError, SolverError):
                continue
            mean, change = (at_start.gradient[k] + moved.gradient[k]) / 2 * step, moved.loss - at_start.loss
            if abs(change - mean) > 0.3 * (abs(change) + abs((moved.gradient[k] - at_start.gradient[k]) * step)) + 1e-6:
                raise InputError(
                    f"'{name}' moves a jump, so the loss has no derivative in it; smooth that", "fit.parameters"
                )

    def with_density(self, density: int) -> "Likelihood":
        return replace(self, density=density)
