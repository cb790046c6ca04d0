"""The box for a case: it holds the start and the target, the run, the steady state, and the paths of a passage."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from fpsolve.config.case import Case
from fpsolve.discretisation.initial import sample_masses
from fpsolve.discretisation.potential import sample_domain
from fpsolve.errors import BlowUpError, InputError, SolverError, located
from fpsolve.levels.level import Level
from fpsolve.levels.linear import LinearLevel
from fpsolve.levels.nonlinear import FlowLevel
from fpsolve.linalg.gth import GTHFactors
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.mesh.lattice import Lattice
from fpsolve.problems.linear.engines import kind_of_level
from fpsolve.problems.linear.steady_cost import is_too_costly
from fpsolve.problems.truncation.anchors import end_modes, source_modes, steady_density, wells
from fpsolve.problems.truncation.boxes import (
    full_shape,
    grown,
    hull,
    open_sides,
    pilot,
    pilot_shape,
    pilot_times,
    stated_box,
    truncated,
)
from fpsolve.problems.truncation.sizing import RunawayError, SizedBox, measure_extent, size_box
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.progress import Pace

_PILOT_ACCURACY = 0.02  # the accuracy by which a pilot picks its steps in time
_MOST_GROWTH = 2e4  # of a box, in search of a steady state that no formula gives
_ROUND_OFF = 1e-20  # in the place of a well that lies at 0, on the end of a range
_FAR = 7.5  # lengths by which each side moves out, to see whether a state is only metastable
_MUCH_FAR_OUT = 0.3  # the mass beside those sides that shows it


def find_box(case: Case) -> tuple[SizedBox, bool]:
    """With whether the case's equation, which would settle within that box, has no steady state beyond."""
    anchors = np.vstack([end_modes(case), *source_modes(case)])
    first, found, runs_away = _first_box(case, anchors), [], False
    if case.target:
        found.append(size_box(case, partial(_ends, case), first, anchors))
    if case.kind == "evolution" and case.time:
        found.append(size_box(case, partial(_frames, case), first, anchors))
    first = found[-1].box if found else first
    if case.kind == "evolution" and _may_settle(case, first):
        try:
            found.append(_steady_box(case, first, anchors))
        except (InputError, SolverError):  # the first, as where a coefficient overflows far out
            if case.analysis.steady_state or case.check.rate or not (case.time or case.sets):
                raise
            runs_away = True
    is_asked = case.analysis.asks_for_rates or not (case.time or case.terms.has_sources)
    if case.kind == "evolution" and is_asked and (case.terms.sinks or (case.sets and runs_away)):
        found.append(_passage_box(case, anchors))
    box = hull(found[0].box, np.hstack([each.box for each in found]).T)
    return SizedBox(box, np.max([each.shape for each in found], axis=0)), runs_away


def _first_box(case: Case, anchors: Array) -> Array:
    """A first box, which holds the anchors."""
    stated, is_open = stated_box(case), open_sides(case)
    points = np.vstack([anchors, np.where(is_open, np.nan, stated).T])
    points = np.where(np.isnan(points).all(axis=0), 0, points)
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    gaussians = [end.gaussian for _, end, _ in case.stated_ends if end.gaussian]
    room = np.max([*(6 * np.linalg.norm(each.root(), axis=1) for each in gaussians), (high - low) / 4], axis=0)
    room = np.where(room > 1e-4 * np.abs(high) + _ROUND_OFF, room, np.maximum(1, 1e-3 * np.abs(high)))
    return np.where(is_open, np.column_stack([low - room, high + room]), stated)


def _runaway(case: Case, what: str) -> RunawayError:
    return RunawayError(f"no cut holds {what}; give finite ends", f"grid.{case.infinite_axes[0]}.range")


def _may_settle(case: Case, box: Array) -> bool:
    is_drained = case.terms.sinks and not (case.terms.has_sources or case.terms.recycles)
    if case.analysis.steady_state is False or is_drained:
        return False
    if not (case.time or (case.terms.has_sources and case.analysis.asks_for_rates)):
        return True
    if not case.terms.is_autonomous or not case.terms.flux.has_noise:
        return False
    level = _level(pilot(case, box, full_shape(case), time=case.time or {"end": 1}, analysis={}))
    return level.has_steady_state and not (isinstance(level, LinearLevel) and is_too_costly(truncated(case, box)))


def _steady_box(case: Case, box: Array, anchors: Array) -> SizedBox:
    run, refusal = (
        partial(_steady_state, case),
        _runaway(case, "the steady state: there is none, or its tails are too heavy"),
    )
    try:
        if case.terms.conserves_mass and (scanned := steady_density(case)):
            if not scanned.is_integrable:
                raise refusal
            anchors = np.vstack([anchors, scanned.main_modes()])
            return size_box(case, run, _first_box(case, anchors), anchors)
        anchors = np.vstack([anchors, wells(case)])
        found = size_box(case, run, hull(box, _first_box(case, anchors).T), anchors, _MOST_GROWTH)
    except RunawayError:
        raise refusal from None
    is_metastable = False
    with suppress(InputError, SolverError):  # a coefficient may overflow out there
        if not case.terms.nonlinear:  # whose limit is that of its start
            far = grown(found.box, _FAR * open_sides(case))
            is_metastable = measure_extent(case, run, far, pilot_shape(case)).at_sides.max() > _MUCH_FAR_OUT
    if is_metastable:
        raise refusal
    return found


def _passage_box(case: Case, anchors: Array) -> SizedBox:
    """It holds every well, since any of them may be where the slowest mode or the longest passage lies."""
    anchors = np.vstack([anchors, wells(case)])
    first = _first_box(case, anchors)
    starts = anchors if len(anchors) else first.mean(axis=1)[None]
    try:
        return size_box(case, partial(_occupation, case, starts), first, starts, _MOST_GROWTH)
    except RunawayError:
        raise _runaway(case, "the paths, which may wander off for ever or take infinitely long on average") from None


def _level(case: Case) -> Level:
    return (FlowLevel if case.terms.is_closed_flow else kind_of_level(case))(case, case.space, leads=True)


def _ends(case: Case, box: Array, shape: Array) -> tuple[Lattice, Iterable[Array]]:
    coarse = pilot(case, box, shape, **({"time": {"at": [0]}, "analysis": {}} if case.fit else {}))
    domain, masses = sample_domain(coarse, coarse.space), []
    for key, end, placed in case.stated_ends:
        with located(key):
            masses.append(sample_masses(end, placed, domain))
    return coarse.lattice, masses


def _frames(case: Case, box: Array, shape: Array) -> tuple[Lattice, Iterable[Array]]:
    times = pilot_times(case)
    solver = {} if case.terms.has_sources else {"accuracy": _PILOT_ACCURACY * case.mass}  # which is absolute
    level = _level(pilot(case, box, shape, time={"at": times}, analysis={"steady_state": False}, solver=solver))

    def masses() -> Iterator[Array]:
        pace = Pace(float(times[-1]), level.step_limit_cause, leads=False)
        with suppress(BlowUpError):  # which the run itself reports
            for frames in level.follow(times, 1, level.plan_steps(level, level, times), on_time=pace):
                yield frames.masses[0]

    return level.lattice, masses()


def _steady_state(case: Case, box: Array, shape: Array) -> tuple[Lattice, Iterable[Array]]:
    says_why_not = case.terms.has_sources and not case.time  # as where the mass has no way out
    start: dict[str, Any] = {"time": case.time if case.terms.nonlinear or says_why_not else {"end": 1}}
    if not (case.terms.nonlinear or case.terms.has_sources):
        start["initial"] = {"density": "1"}
    level = _level(pilot(case, box, shape, analysis={}, **start))
    if (limit := level.equilibrium) is None or not limit.any():
        raise _runaway(case, "the steady state")
    return level.lattice, [limit]


def _occupation(case: Case, starts: Array, box: Array, shape: Array) -> tuple[Lattice, Iterable[Array]]:
    """Where paths from each start spend their time, until an edge absorbs them or they reach a set."""
    coarse = pilot(case, box, shape, time={"end": 1}, initial={"density": "1"}, analysis={})
    scheme, lattice = LinearLevel(coarse, coarse.space).scheme, coarse.lattice
    generator = scheme.linear(np.ones(lattice.size, bool))
    stops = sum(each.at_centres(lattice) != 0 for each in case.sets.values())
    gth = GTHSolver(generator)
    loss_rates = gth.least_shift + generator.loss_rates() + 1e3 * generator.exit_rates.max() * stops
    factors = GTHFactors.of(*gth.dissection, loss_rates)
    cells = np.ravel_multi_index(lattice.index_of(starts), lattice.shape)
    times = (factors.solve(1.0 * (np.arange(lattice.size) == cell), gth.least_shift) for cell in np.unique(cells))
    return lattice, (each / each.sum() for each in times)
