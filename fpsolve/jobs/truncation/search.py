"""The box that holds a case's mass, from pilot runs on coarse cells.

A box is doubled on each side that the mass reaches, and then drawn in to where the tails end. A tail ends where
the mass beyond is less than the error that the cells are expected to make, so that neither of the two dominates.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.sampling import at_points
from fpsolve.discrete.start import sample_masses
from fpsolve.discrete.terrain import sample_landscape
from fpsolve.discrete.thin.barriers import between_centres
from fpsolve.errors import BlowUpError, InputError, SolverError, located
from fpsolve.geometry.lattice import Lattice
from fpsolve.jobs.steady_cost import is_too_costly
from fpsolve.jobs.truncation.boxes import (
    grown,
    hull,
    open_sides,
    pilot,
    pilot_shape,
    pilot_times,
    stated_box,
    truncated,
)
from fpsolve.jobs.truncation.scan import scan
from fpsolve.model.case import Case
from fpsolve.model.densities import Density
from fpsolve.model.placing import Placed
from fpsolve.solvers.levels.flow_level import FlowLevel
from fpsolve.solvers.levels.level import Level
from fpsolve.solvers.levels.linear_level import LinearLevel

_GRID_ERROR = 0.02  # in L1, times (cell / the density's width)²
_THINNEST, _THICKEST = 1e-10, 1e-3  # tails
_LOOSE = 0.02  # the accuracy by which a pilot picks its steps in time
_MARGIN = 0.25  # of the way from the median to the end of a tail
_MOST_ROUNDS, _MOST_SHRINKS = 100, 12
_MOST_STALLS = 6  # doublings in a row that do not put off the time at which the mass arrives
_MOST_STEADY_DOUBLINGS = 14  # of a steady state that takes a solve
_FAR = 7.5  # lengths, by which each side moves out to see whether a steady state is only metastable
_NO_STEADY_STATE = "no cut holds the steady state: there is none, or its tails are too heavy for even cells"

Pilot = Callable[[Array, list[int]], tuple[Lattice, Iterable[Array]]]  # on a box and a shape: the cells, and masses


class _RunawayError(SolverError):
    pass


def find_box(case: Case) -> tuple[Array, bool]:
    """The box; and whether the case's equation, which would settle within it, has no steady state beyond."""
    box = _around(case, anchors := _anchors(case))
    if case.target:
        box = _settle(case, partial(_ends, case), box, anchors)
    if case.kind == "evolution" and case.time:
        of_run = _settle(case, partial(_frames, case), box, anchors)
        box = hull(of_run, box.T) if case.target else of_run
    if case.kind == "geodesic" or not _may_settle(case, box):
        return box, False
    try:
        steady = _steady_box(case, box, anchors)
    except (InputError, SolverError) as error:  # the first, as where a coefficient overflows far out
        if not case.time or case.analysis.steady_state or case.check.rate or case.analysis.source is not None:
            raise SolverError(_NO_STEADY_STATE, error.key) if isinstance(error, _RunawayError) else error from None
        return box, True
    return hull(steady, box.T) if case.time else steady, False


def _anchors(case: Case) -> Array:
    """(point, axis): places that the box must hold."""
    found = [np.zeros((0, len(case.grid.axes)))]
    for key, end, placed in _stated_ends(case):
        if placed is None:
            found.append(np.array([end.gaussian.mean if end.gaussian else end.point]))
            continue
        with located(f"{key}.density"):
            seen = scan(partial(_log_density, placed, case.space.names), stated_box(case))
            if not seen.is_integrable:
                cause = "has no finite mass" if len(seen.summits) else "is 0 wherever it was sought"
                raise InputError(f"{cause} on the infinite range; give the range finite ends")
        found.append(seen.summits)
    return np.vstack(found)


def _stated_ends(case: Case) -> list[tuple[str, Density, Placed | None]]:
    ends = ("initial", case.initial, case.start_density), ("target", case.target, case.target_density)
    return [(key, end, placed) for key, end, placed in ends if end]


def _log_density(density: Placed, names: Sequence[str], points: Sequence[Array]) -> Array:
    return np.log(at_points(density, names, points))


def _around(case: Case, anchors: Array) -> Array:
    """A first box, which holds the anchors."""
    stated, is_open = stated_box(case), open_sides(case)
    points = np.vstack([anchors, np.where(is_open, np.nan, stated).T])
    points = np.where(np.isnan(points).all(axis=0), 0, points)
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    spreads = [
        6 * np.linalg.norm(end.gaussian.root(), axis=1) for end in (case.initial, case.target) if end and end.gaussian
    ]
    room = np.max([*spreads, (high - low) / 4], axis=0)
    room = np.where(room > 0, room, np.maximum(1, 1e-3 * np.abs(high)))
    return np.where(is_open, np.column_stack([low - room, high + room]), stated)


def _settle(case: Case, run: Pilot, box: Array, anchors: Array, most_doublings: int = _MOST_ROUNDS) -> Array:
    is_open, shrinks, doublings, stalls, latest = open_sides(case), 0, 0, 0, 1
    for _ in range(_MOST_ROUNDS):
        wanted, reached, frame = _observe(case, run, box)
        if reached.any():
            stalls = stalls + 1 if latest > 1 and frame <= latest else 0  # the first two frames cost nothing
            latest, doublings = max(latest, frame), doublings + 1
            if stalls >= _MOST_STALLS or doublings > most_doublings or np.abs(box).max() > 1e30:
                break
            box = grown(box, reached)
            continue
        wanted = hull(wanted, anchors)
        wanted = np.where(is_open, hull(wanted, grown(wanted, np.array(0.02)).T), box)
        is_tight = np.ptp(wanted, axis=1) > 0.7 * 0.9**shrinks * np.ptp(box, axis=1)
        is_tiny = np.ptp(wanted, axis=1) < 1e-5 * np.abs(wanted).max(axis=1)  # for double precision
        if (is_tight | is_tiny).all() or shrinks == _MOST_SHRINKS:
            return np.where(is_tiny[:, None], box, wanted)
        box, shrinks, latest = np.where(is_tiny[:, None], box, wanted), shrinks + 1, 1
    cause = "no cut holds the mass, which runs off to infinity; end sooner, or give finite ends"
    raise _RunawayError(cause, f"grid.{case.space.names[reached.any(axis=1).argmax()]}.range")


def _observe(case: Case, run: Pilot, box: Array) -> tuple[Array, Array, int]:
    """The box that the frames need, the open sides that they reach, and the first frame that reaches one."""
    try:
        lattice, frames = run(box, pilot_shape(case))
    except InputError:  # as where a narrow start or passage falls between the coarse centres
        lattice, frames = run(box, pilot_shape(case, coarse=False))
    rim = grown(box, -np.maximum(0.04, 0.5 / np.c_[list(lattice.shape)]))
    corners, reached = [], np.zeros(box.shape, bool)
    for masses in frames:
        if not (left := masses.sum()) > 1e-30:
            break
        ends, medians = _tails(case, lattice, masses / left)
        corners.append((ends + _MARGIN * (ends - medians)).T)
        if (reached := open_sides(case) & ((ends - rim) * [-1, 1] > 0)).any():
            break
    return hull(corners[0].T, np.vstack(corners)), reached, len(corners) - 1


def _tails(case: Case, lattice: Lattice, masses: Array) -> tuple[Array, Array]:
    """Where the tails end (axis, 2), and the medians (axis, 1)."""
    ends, medians = [], []
    for number, (line, axis) in enumerate(zip(lattice.lines, case.grid.axes.values(), strict=True)):
        marginal = lattice.marginal(masses, [number])[0]
        below, above = np.cumsum(marginal), np.cumsum(marginal[::-1])
        lower, median, upper = np.interp([0.25, 0.5, 0.75], np.append(0, below), line.edges)
        tail = _GRID_ERROR * (1.35 * line.length / (axis.count or 1) / (upper - lower)) ** 2
        tail = np.clip(min(tail, (case.solver.accuracy or np.inf) / case.mass / 100), _THINNEST, _THICKEST)
        ends.append([line.edges[np.argmax(below > tail)], line.edges[-1 - np.argmax(above > tail)]])
        medians.append([median])
    return np.array(ends), np.array(medians)


def _level(case: Case) -> Level:
    return (FlowLevel if case.terms.nonlinear else LinearLevel)(case, case.space, leads=True)


def _ends(case: Case, box: Array, shape: list[int]) -> tuple[Lattice, Iterable[Array]]:
    coarse = pilot(case, box, shape, **({"time": {"at": [0]}, "analysis": {}} if case.fit else {}))
    landscape, masses = sample_landscape(coarse, coarse.space), []
    for key, end, placed in _stated_ends(case):
        with located(key):
            masses.append(sample_masses(end, placed, landscape))
    return coarse.lattice, masses


def _frames(case: Case, box: Array, shape: list[int]) -> tuple[Lattice, Iterable[Array]]:
    times = pilot_times(case)
    options = {"analysis": {"steady_state": False}, "solver": {"accuracy": _LOOSE * case.mass}}
    level = _level(pilot(case, box, shape, time={"at": times}, **options))

    def masses() -> Iterator[Array]:
        with suppress(BlowUpError):  # which the run itself reports
            for frames in level.follow(times, 1, level.plan_steps(level, level, times)):
                yield frames.masses[0]

    return level.lattice, masses()


def _limit(case: Case, box: Array, shape: list[int]) -> tuple[Lattice, Iterable[Array]]:
    """With every edge closed, since passages and modes live where that steady state does."""
    start = {"time": case.time} if case.terms.nonlinear else {"time": {"end": 1}, "initial": {"density": "1"}}
    level = _level(pilot(case, box, shape, boundary={}, analysis={}, **start))
    if (limit := level.equilibrium) is None:
        raise _RunawayError(_NO_STEADY_STATE, f"grid.{case.infinite_axes[0]}.range")
    return level.lattice, [limit]


def _may_settle(case: Case, box: Array) -> bool:
    if not case.time:
        return True
    if case.analysis.steady_state is False or case.absorbing or case.terms.is_driven or not case.terms.has_noise:
        return False
    level = _level(pilot(case, box, pilot_shape(case, coarse=False), time=case.time, analysis={}))
    return level.settles and not (isinstance(level, LinearLevel) and is_too_costly(truncated(case, box)))


def _steady_box(case: Case, box: Array, anchors: Array) -> Array:
    terms, run = case.terms, partial(_limit, case)
    if terms.is_thermal and not (terms.drift or terms.is_ito):
        potential = between_centres(case, case.space)
        seen = scan(lambda points: -potential(points) / terms.temperature, stated_box(case))
        if not seen.is_integrable:
            raise _RunawayError(_NO_STEADY_STATE, f"grid.{case.infinite_axes[0]}.range")
        anchors = np.vstack([anchors, seen.summits])
        return _settle(case, run, _around(case, anchors), anchors)
    box = _settle(case, run, box, anchors, _MOST_STEADY_DOUBLINGS)
    if terms.nonlinear:  # whose limit is that of its start
        return box
    far = grown(box, _FAR * open_sides(case))
    try:
        wanted = _observe(case, run, far)[0]
    except (InputError, SolverError):  # a coefficient overflows out there
        return box
    slack = 4 * np.ptp(far, axis=1, keepdims=True) / np.c_[pilot_shape(case)]
    if (open_sides(case) & ((wanted - box) * [-1, 1] > slack)).any():
        return _settle(case, run, far, np.vstack([anchors, box.T]), _MOST_STEADY_DOUBLINGS // 2)
    return box
