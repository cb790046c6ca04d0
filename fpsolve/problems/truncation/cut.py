"""A case with infinite ranges as a finite one, whose errors count the cut."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fpsolve.config.case import Case
from fpsolve.errors import InputError, SolverError
from fpsolve.problems.job import Job
from fpsolve.problems.truncation.boxes import full_shape, grown, hull, open_sides, truncated
from fpsolve.problems.truncation.errors import CutErrors, cut_errors
from fpsolve.problems.truncation.search import find_box
from fpsolve.runtime.arrays import Array

_MOST_WIDENINGS = 8
_SHARE_OF_ACCURACY = 0.1
_MOST_L1, _MOST_RELATIVE = 0.1, 0.5  # that a cut may cost
_PASSAGES = ("passage_time", "passage_time_error", "longest_passage_time", "longest_passage_time_error")


@dataclass(frozen=True, eq=False)
class Cut:
    case: Case  # finite
    box: Array
    sides: list[str]
    runs_away: bool  # whether the box has a steady state, and the infinite range none
    errors: CutErrors

    def applied_to(self, job: Job, first: int) -> Job:
        """`job` is that of the finite case, and its frames begin at `first`."""
        job = self.errors.added_to(job, first)
        is_unbounded = _relative(self.errors, "passage_time") > _MOST_RELATIVE  # and so was not asked for
        datasets = {name: each for name, each in job.datasets.items() if not (is_unbounded and name in _PASSAGES)}
        attributes = {
            "cut_sides": json.dumps(self.sides),
            "runs_away": int(self.runs_away),
            "gap_cut_error": self.errors.of_gap,
        }
        return replace(job, datasets=datasets, attributes=job.attributes | attributes)


def find_cut(case: Case, prepare: Callable[[Case], Job], holding: Cut | None = None) -> Cut:
    """The mass gives a first box. That is widened while the cut costs any answer more than the cells do.

    The box of an earlier cut is kept if it still holds the mass, and is otherwise grown.
    """
    (box, shape), runs_away = find_box(case)
    if holding:
        is_held = np.array_equal(hull(widened := grown(holding.box, np.array(0.05)), box.T), widened)
        box = holding.box if is_held else hull(box, holding.box.T)
    case = case.without_steady_state() if runs_away else case
    is_open = open_sides(case)
    for widenings in range(_MOST_WIDENINGS + 1):
        try:
            errors, shape = _measure(case, box, shape, prepare)
        except InputError as error:  # a set or a way round an obstacle may lie farther out
            if widenings == _MOST_WIDENINGS or not error.key.startswith(("analysis", "grid.inside")):
                raise
            box = grown(box, is_open / 2)
            continue
        if widenings == _MOST_WIDENINGS or not _dominates(case, errors, shape):
            break
        box = grown(box, is_open / 6)
    sides = [side.name for side, is_cut in zip(case.space.sides, is_open.flat, strict=True) if is_cut]
    _require_small(case, errors, f"grid.{sides[0].rpartition('_')[0]}.range")
    finite = truncated(case, box)
    if accuracy := case.solver.accuracy:
        solver = case.solver.model_copy(update={"accuracy": accuracy * (1 - _SHARE_OF_ACCURACY)})
        finite = finite.with_options(solver=solver)
    return Cut(finite, box, sides, runs_away, errors)


def _measure(case: Case, box: Array, shape: Array, prepare: Callable[[Case], Job]) -> tuple[CutErrors, Array]:
    try:
        return cut_errors(case, box, shape, prepare), shape
    except InputError:  # as where a small set falls between the coarse centres
        return cut_errors(case, box, full_shape(case), prepare), full_shape(case)


def _in_mass(errors: CutErrors) -> float:
    """The greatest of those that an accuracy bounds."""
    bound = [each for name, each in errors.series.items() if name == "error" or name.startswith("absorbed_")]
    return float(max(np.max(each) for each in [*bound, errors.datasets.get("equilibrium_error", 0)]))


def _dominates(case: Case, errors: CutErrors, shape: Array) -> bool:
    """Whether the cut costs more than the case's own cells will, by the pilot's error and at second order."""
    shrink = (shape / full_shape(case)).min() ** 2
    if case.solver.accuracy and _in_mass(errors) > _SHARE_OF_ACCURACY * case.solver.accuracy:
        return True
    if case.analysis.reference:  # which is scaled to the mass 1 within the box, and may be far wider than the density
        of_kl = np.append(errors.series.get("kl_error", 0), errors.datasets.get("steady_kl_error", 0))
        of_cells = errors.of_pilot["error" if case.time else "equilibrium_error"] / errors.mass
        if of_kl[np.isfinite(of_kl)].max(initial=0) > shrink * of_cells + 1e-6:
            return True
    found = errors.datasets | {"error": errors.series.get("error", np.zeros(1)).max()}
    floors = {"error": 1e-6 * errors.mass} | {
        f"{name}_error": 1e-6 * np.abs(errors.of_pilot[name]).max()
        for name in ("eigenvalues", "rate", "best_rate", "w2_squared", "cost")
        if name in errors.of_pilot
    }
    return any((found[name] > shrink * errors.of_pilot[name] + floor).any() for name, floor in floors.items())


def _relative(errors: CutErrors, name: str) -> float:
    """The cut's share of a number; or of a field, on average."""
    if f"{name}_error" not in errors.datasets:
        return 0.0
    values, error = errors.of_pilot[name], errors.datasets[f"{name}_error"]
    if np.shape(error) != np.shape(values):
        values = np.array(np.mean(values, where=np.isfinite(values)) if np.isfinite(values).any() else np.inf)
    return float(np.max(error / np.where(values > 0, values, np.inf)))


def _require_small(case: Case, errors: CutErrors, key: str) -> None:
    most = min(_MOST_L1 * errors.mass, _SHARE_OF_ACCURACY * (case.solver.accuracy or np.inf))
    if not _in_mass(errors) <= most:
        raise SolverError(f"no cut will do: the widest tried still costs {_in_mass(errors):.1e} in L1", key)
    asked = {"eigenvalues": "decay rates", "rate": "transition rate", "best_rate": "best rate", "w2_squared": "cost"}
    if _asks_only_for_passages(case):
        asked["passage_time"] = "passage times"
    for name, words in asked.items():
        if _relative(errors, name) > _MOST_RELATIVE:
            raise SolverError(f"no cut will do, since its place decides the {words}; give finite ends", key)


def _asks_only_for_passages(case: Case) -> bool:
    """Beside a committor or decay rates, passage times that the cut decides are left out instead."""
    asks_for_more = case.time or case.analysis.eigenvalues or case.analysis.of_steady_state or case.terms.has_sources
    return case.analysis.source is None and bool(case.sets or not asks_for_more)
