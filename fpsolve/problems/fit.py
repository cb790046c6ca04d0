"""A fit: the case at its best values, whose frames are stored, and the history that led there."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from fpsolve.adjoints.optimiser import Minimisation, minimise
from fpsolve.adjoints.uncertainty import FitErrors, WiderCells, fit_errors
from fpsolve.config.case import Case
from fpsolve.errors import FitError
from fpsolve.integrators.state import SolverState
from fpsolve.problems.job import Block, Job
from fpsolve.problems.phase_space.velocity_cut import is_velocity_cut
from fpsolve.problems.progress import OnIteration
from fpsolve.problems.replay import LoggedObjective
from fpsolve.problems.truncation.boxes import widened
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.threads import Stream

_WIDENING = 0.5


@dataclass(frozen=True, eq=False)
class Fitted:
    case: Case
    outcome: Minimisation
    fields: dict[str, Array]  # further datasets
    errors: FitErrors

    def added_to(self, job: Job) -> Job:
        """`job` is that of the tuned case."""
        history = self.outcome.history
        datasets = {"iteration": np.arange(float(len(history))), "fit_loss": np.array([row.loss for row in history])}
        if count := len(history[0].values):
            datasets["parameter"] = np.arange(float(count))
            datasets["fit_parameters"] = np.array([row.values for row in history])
            datasets["fit_gradient"] = np.array([row.gradient for row in history])
        return replace(
            job,
            datasets=job.datasets | datasets | self._errors_of(datasets) | self.fields,
            attributes=job.attributes | {"fit_status": self.outcome.status},
            inputs=(*job.inputs, *self.fields.values(), *datasets.values()),
            frames=self._then_verdict(job.frames),
        )

    def _errors_of(self, history: dict[str, Array]) -> dict[str, Array]:
        """Earlier losses and values are measured against the exact optimum too. Their gradients have no estimate."""
        errors = {"fit_loss_error": np.abs(history["fit_loss"] - history["fit_loss"][-1]) + self.errors.loss}
        if "fit_parameters" in history:
            values = history["fit_parameters"]
            errors["fit_parameters_error"] = np.abs(values - values[-1]) + self.errors.parameters
            errors["fit_gradient_error"] = np.vstack([np.full_like(values[:-1], np.inf), self.errors.gradient])
        return errors

    def _then_verdict(self, frames: Stream[Block]) -> Stream[Block]:
        yield from frames
        outcome, kept = self.outcome, "the result holds the best values so far"
        state = f"after {len(outcome.history)} iterations, at a loss of {outcome.best.loss:.6g}"
        if outcome.status == "out of iterations":
            advice = "so allow more, or start elsewhere"
            raise FitError(f"the fit has not converged {state}; {kept}, {advice}", "fit.iterations")
        if outcome.status == "stalled" and outcome.plateau:
            raise FitError(f"the fit has not converged: the loss is flat {state}, since {outcome.plateau}", "fit")
        if outcome.status == "stalled":
            cause = f"a step further is invalid ({outcome.obstacle})" if outcome.obstacle else "the loss has a kink"
            raise FitError(f"the fit has not converged: it stalled {state}, perhaps since {cause}; {kept}", "fit")


def tune(
    case: Case,
    cut_sides: Collection[str],
    entries: SolverState | None,
    keep: Callable[[SolverState], object],
    on_fit: OnIteration,
) -> Fitted:
    """The `cut_sides` are those of infinite ranges."""
    wider = _beyond_cuts(case, cut_sides)
    if case.fit and case.fit.data:
        return _to_exit_times(case, wider, on_fit)
    objective = LoggedObjective(case, entries, keep)
    outcome = minimise(objective, lambda done, loss: on_fit(done, objective.fit.iterations, loss))
    best = objective.model(outcome.best.values)
    fields = {"fit/target": (best.target_masses / best.space.volumes).reshape(best.space.shape)}
    if objective.fit.potential:
        fields["fit/potential_gradient"] = objective.on_cells(outcome.best.gradient, 0.0)
    return Fitted(best.case, outcome, fields, fit_errors(objective, outcome, best, wider))


def _beyond_cuts(case: Case, cut_sides: Collection[str]) -> WiderCells | None:
    """Half as wide again, along each axis that is infinite or a velocity."""
    sides = [side for side in case.space.sides if side.name in cut_sides or is_velocity_cut(case, side)]
    if not sides:
        return None
    lattice, offsets = case.lattice, np.zeros(case.space.ndim, int)
    for axis in {side.axis for side in sides}:
        own = [side for side in sides if side.axis == axis]
        lattice, more = widened(lattice, own, _WIDENING / len(own))
        offsets += more
    return WiderCells(lattice, tuple(map(slice, offsets, offsets + case.lattice.shape)))


def _to_exit_times(case: Case, wider: WiderCells | None, on_fit: OnIteration) -> Fitted:
    from fpsolve.adjoints.exit_times.estimation import estimate

    fit = case.fit
    assert fit and fit.data
    outcome, errors, standard_errors = estimate(case, wider, lambda done, loss: on_fit(done, fit.iterations, loss))
    best = case.at(dict(zip(fit.parameters, outcome.best.values.tolist(), strict=True)))
    assert best.fit
    fields = {"fit_standard_error": standard_errors}
    if fit.data.side and not fit.data.conditions:  # so that a figure can set the trials beside the outflows
        names, numbers = fit.data.exits
        times = fit.data.time.values - (best.fit.delay({}) if best.fit.delay else 0)
        fields |= {f"fit/trials/{name}": times[np.array(names)[numbers] == name] for name in names}
    return Fitted(best, outcome, fields, errors)
