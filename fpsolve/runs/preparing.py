"""From a case to its job: cut any infinite range, fit any parameters, and hand over to the solvers of its kind.

Each part is imported when it is needed, so that a run loads only its own solvers.
"""

from collections.abc import Callable, Collection
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from fpsolve.config.case import Case
from fpsolve.errors import SolverError
from fpsolve.integrators.state import AFRESH, Checkpoint, SolverState
from fpsolve.problems.job import Job
from fpsolve.problems.progress import OnIteration
from fpsolve.problems.registry import problem_of_case
from fpsolve.results.result import Result
from fpsolve.runs.provenance import with_provenance
from fpsolve.runs.thinning import thinned

if TYPE_CHECKING:
    from fpsolve.problems.fit import Fitted
    from fpsolve.problems.truncation.cut import Cut

# An earlier search's evaluations, what keeps this one's, and who watches it.
FitLog = tuple[SolverState | None, Callable[[SolverState], object], OnIteration]

_MOST_FITS = 4  # on ever wider cuts


def prepare_job(case: Case, since: Checkpoint, earlier: Result | None, fit_log: FitLog) -> tuple[Job, Case]:
    """With the case that it solves, which is finite and has the fitted values."""
    cut, tuned = _cut_and_tune(case, fit_log) if case.infinite_axes else (None, _tune(case, fit_log))
    case = tuned.case if tuned else cut.case if cut else case
    job = _of_its_kind(case, since, earlier)
    if case.terms.flux.velocity_axes and case.kind == "evolution":
        job = _in_phase_space(case, job, cut.sides if cut else [], since.frames)
    job = cut.applied_to(job, since.frames) if cut else job
    return thinned(with_provenance(tuned.added_to(job) if tuned else job, case), case), case


def _of_its_kind(case: Case, since: Checkpoint = AFRESH, earlier: Result | None = None) -> Job:
    return problem_of_case(case).prepare(case, since, earlier)


def _in_phase_space(case: Case, job: Job, cut_sides: list[str], first: int) -> Job:
    from fpsolve.problems.phase_space.velocity_cut import VelocityCut
    from fpsolve.problems.phase_space.walls import require_mirrors

    case = case.without_steady_state() if job.attributes["equation"] == "transient" else case
    require_mirrors(case, job, cut_sides)
    return VelocityCut(case, job, cut_sides).counted_in_job(first)


def _tune(case: Case, fit_log: FitLog, cut_sides: Collection[str] = ()) -> "Fitted | None":
    return import_module("fpsolve.problems.fit").tune(case, cut_sides, *fit_log) if case.fit else None


def _cut_and_tune(case: Case, fit_log: FitLog) -> tuple["Cut", "Fitted | None"]:
    """A fit may move the mass out of its first box. It then goes on in a wider one."""
    from fpsolve.problems.truncation.cut import find_cut

    cut = find_cut(case, _of_its_kind)
    if not case.fit:
        return cut, None
    for _ in range(_MOST_FITS):
        tuned = _tune(cut.case, fit_log, cut.sides)
        assert tuned
        moved = case.at({name: tuned.case.parameters[name] for name in case.fit.parameters})
        earlier, cut = cut, find_cut(moved, _of_its_kind, holding=cut)
        if np.array_equal(cut.box, earlier.box) and cut.runs_away == earlier.runs_away:
            return cut, tuned
    raise SolverError("the fit moves the mass out of every cut tried; give the range finite ends", "fit")
