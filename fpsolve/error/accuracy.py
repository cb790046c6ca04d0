"""The solution to a requested accuracy: grids are refined, and extrapolated where that is sound, until it is met."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic

import numpy as np

from fpsolve.config.case import Case, working_memory
from fpsolve.error.allocation import growths, mean_growth
from fpsolve.error.estimate import solve_on
from fpsolve.error.hierarchy import GridHierarchy
from fpsolve.error.mesh_hierarchy import can_refine
from fpsolve.error.observable import Observables, binding_error
from fpsolve.error.richardson import ROUGH, SMOOTH, Combined, Extrapolation, ExtrapolationPlan
from fpsolve.error.solution import Observed, Solution
from fpsolve.error.tensor_hierarchy import TensorHierarchy, sharpness
from fpsolve.errors import BlowUpError, InputError, SolverError
from fpsolve.fields.cell_values import cells_cut_by_jumps
from fpsolve.fields.validation import PROBE_CELLS
from fpsolve.integrators.state import AFRESH, Checkpoint, SolverState
from fpsolve.levels.level import AnyLevel, Level
from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.machine import fits_in_memory
from fpsolve.runtime.threads import Stream
from fpsolve.subgrid import cells_cut_by_walls
from fpsolve.terms.reset import Reset

BEST_ACCURACY = 1e-9
MOST_CELLS = (2_000_000, 10_000_000, 20_000_000, 20_000_000, 100_000_000, 100_000_000)  # by dimension
_MOST_REFINEMENTS = 20
_MOST_KEPT = 1 << 23  # numbers in the frames of a search's last try, which then need not be solved again


@dataclass(eq=False)
class PlainPlan(SolverState):
    """The accuracy is met without extrapolation: on the case's own cells, or on its mesh refined so many times."""

    refinements: int = 0


def solve(
    kind: type[AnyLevel], case: Case, times: Array, plan: SolverState | None, observables: Observables[AnyLevel]
) -> tuple[Solution[AnyLevel], GridHierarchy[AnyLevel]]:
    """On the case's cells, or on those that meet its accuracy. With an earlier run's `plan` there is no search."""
    if not case.solver.accuracy:
        return solve_on(kind, case, case.space, times, observables)
    if isinstance(plan, PlainPlan):
        space = case.space
        for _ in range(plan.refinements):
            space = space.subdivide(space.volumes, 2)[0]
        solution, hierarchy = solve_on(kind, case, space, times, observables)
        return replace(solution, plan=plan), hierarchy
    if case.mesh:
        return _refine_mesh(kind, case, case.mesh.file, times, observables)
    if isinstance(plan, ExtrapolationPlan):
        solution = Extrapolation(kind, case, times, plan, observables).solution()
        return solution, TensorHierarchy(case, solution.level)
    search = _GridSearch(kind, case, times, observables)
    try:
        solution = search.run()
    except SolverError as error:
        if case.free_axes or isinstance(error, BlowUpError):
            raise
        solution, hierarchy = solve_on(kind, case, case.space, times, observables)
        solution, worst = _solved_in_advance(solution, case, times, observables, skips_start=search.skips_start)
        if worst > case.solver.accuracy / case.mass:
            raise
        return replace(solution, plan=PlainPlan()), hierarchy
    return solution, TensorHierarchy(case, solution.level)


def _refine_mesh(
    kind: type[AnyLevel], case: Case, mesh: Mesh, times: Array, observables: Observables[AnyLevel]
) -> tuple[Solution[AnyLevel], GridHierarchy[AnyLevel]]:
    goal = 0.8 * (case.solver.accuracy or 0) / case.mass  # since the estimate is itself uncertain
    is_rough = bool(case.initial and case.initial.is_atomic) or len(cells_cut_by_jumps(case.start_density, mesh)) > 0
    refinements = 0
    while True:
        solution, hierarchy = solve_on(kind, case, mesh, times, observables)
        solution, error = _solved_in_advance(solution, case, times, observables, skips_start=is_rough)
        if error <= goal:
            return replace(solution, plan=PlainPlan(refinements)), hierarchy
        # With no finer level the error is unknown. If a new vertex is to blame, the next solve says where.
        needed = np.ceil(np.log2(error / goal) / 2.2) + 1 if len(hierarchy.levels) > 1 else 1
        if not can_refine(mesh, times=needed):
            cause = f"cannot be met in the free memory; {mesh.size:,} vertices gave {error * case.mass:.1e}"
            raise SolverError(cause, "solver.accuracy")
        mesh, refinements = mesh.refined, refinements + 1


def _solved_in_advance(
    solution: Solution[AnyLevel], case: Case, times: Array, observables: Observables[AnyLevel], *, skips_start: bool
) -> tuple[Solution[AnyLevel], float]:
    """With the worst of the errors that an accuracy bounds, at mass 1."""
    mine, errors, kept = observables(solution.level, solution.equilibrium), [], []
    for block in solution.blocks(AFRESH):
        errors.append(np.maximum(block.frames.error, binding_error(mine, block.series) / case.mass))
        if len(times) * solution.level.space.size <= _MOST_KEPT:
            kept.append(_without_state(block))
    binds = (times > 0) | (not (skips_start and case.time))
    return _replaying(solution, kept), np.concatenate(errors)[binds].max(initial=0)


def _without_state(block: Observed) -> Observed:
    return block._replace(frames=block.frames._replace(state=None))


def _replaying(solution: Solution[AnyLevel], kept: list[Observed]) -> Solution[AnyLevel]:
    """Kept frames have no solver state, so a run that insists on checkpoints solves them again."""

    def blocks(since: Checkpoint) -> Stream[Observed]:
        yield from kept if kept and not since.interval else solution.blocks(since)

    return replace(solution, blocks=blocks)


class _GridSearch(Generic[AnyLevel]):
    def __init__(self, kind: type[AnyLevel], case: Case, times: Array, observables: Observables[AnyLevel]) -> None:
        self._kind, self._case, self._times, self._observables = kind, case, times, observables
        self._accuracy = (case.solver.accuracy or 0) / case.mass
        self._scale = 0.0 if case.terms.has_sources else 1.0  # the greatest mass so far, in the same unit
        self._require_attainable()
        self._free = np.array([name in case.free_axes for name in case.lattice.names])
        probe = self._probe()
        rough = _is_rough(case, probe)
        self._multiples: tuple[int, ...] = ROUGH if rough else SMOOTH
        self._order = 2.0 if rough and case.terms.order == 2 else 4.0
        self._trust = 0.5 if rough else 0.75  # the estimate is itself uncertain
        self.skips_start = probe.has_rough_start
        blur_time = times[times > 0].min(initial=math.inf) if self.skips_start else 0
        self._first_cells = _first_cells(probe, case.terms.flux.temperature, blur_time)

    def _probe(self) -> Level:
        lattice = self._case.lattice
        count = PROBE_CELLS[lattice.ndim - 1]
        try:
            return self._kind(self._case, lattice.with_shape([count] * lattice.ndim))
        except InputError:  # a centre on a singularity, or none under a narrow start
            finer = 4 * count + 2 if lattice.ndim <= 4 else 2 * count
            return self._kind(self._case, lattice.with_shape([finer] * lattice.ndim))

    def run(self) -> Solution[AnyLevel]:
        """On the first grids that meet the goal."""
        cells = stored = self._first_cells
        history: list[tuple[float, float]] = []  # each try's resolution, as if all axes had grown alike, and its error
        resolution, tried, of_solving = 1.0, cells, np.ones(len(cells))
        for attempt in range(_MOST_REFINEMENTS):
            base = self._base(cells)
            cells = base * self._multiples[0]
            stored = np.where(self._free, np.maximum(stored, cells), self._case.lattice.shape).astype(int)
            self._require_feasible(np.maximum(cells, stored), history)
            try:
                plan = ExtrapolationPlan(base, stored, is_smooth=self._multiples == SMOOTH)
                candidate = Extrapolation(self._kind, self._case, self._times, plan, self._observables)
            except InputError:  # a centre on a singularity, or none under a narrow start
                if attempt >= 3:
                    raise
                cells = 2 * cells
                continue
            kept, errors = [], np.zeros(3)
            for block in candidate.blocks():
                if self._case.terms.has_sources:
                    self._scale = max(self._scale, block.frames.masses.sum(axis=1).max())
                    self._require_attainable()
                errors = np.maximum(errors, self._errors(candidate, block))
                if len(self._times) * stored.prod() <= _MOST_KEPT and self._is_met(*errors):
                    kept.append(_without_state(candidate.observed(block)))
            if self._is_met(*errors):
                return _replaying(candidate.solution(), kept)
            solving, sampling = errors[0] + errors[2], errors[1]
            resolution, tried = resolution * mean_growth(of_solving, cells / tried, self._order), cells
            history.append((resolution, solving))
            of_solving, of_sampling = self._errors_by_axis(plan, history)
            room = self._accuracy - min(sampling, self._accuracy / 2)
            if sampling > max(self._accuracy / 2, 5 * solving):  # then the stored grid itself is too coarse
                if self._free.any():
                    growth = growths(of_sampling * self._free, math.sqrt(3 * sampling / self._accuracy), 2)
                    stored = self._grown(stored, np.where(self._free, growth, 1), history)
                elif (room := self._accuracy - sampling) < 0.02 * self._accuracy:
                    raise SolverError(
                        "cannot be met on the cells given: holding the mass on them costs "
                        f"{sampling * self._case.mass:.1e} by itself; give more cells, or omit cells",
                        "solver.accuracy",
                    )
                if solving < self._trust * room / 2:
                    continue
            growth = growths(of_solving, self._growth(history, self._trust * room), self._order)
            cells = self._grown(cells, growth, history)
        raise SolverError(f"was not met in {_MOST_REFINEMENTS} refinements", "solver.accuracy")

    def _errors(self, candidate: Extrapolation[AnyLevel], block: Combined, in_time: Array | float = 0.0) -> Array:
        """The worst in these frames, as `_is_met` takes them, less any error `in_time`."""
        solving = np.maximum(block.frames.error, candidate.binding_error(block) / self._case.mass) - in_time
        binds = (block.frames.time > 0) | (not self.skips_start)
        return np.array([solving, block.sampling, block.unresolved])[:, binds].max(1, initial=0)

    def _errors_by_axis(self, plan: ExtrapolationPlan, history: list[tuple[float, float]]) -> Array:
        """(2, axis): those of solving and of sampling, in proportion to one another.

        Grids can share an error, as at a wall, and then show it on no axis. So if the last refinement did little good,
        all axes count alike.
        """
        (before, earlier), (now, error) = history[-2:] if len(history) > 1 else history * 2
        if len(plan.base) > 1 and error <= earlier * math.sqrt(before / now):
            with suppress(InputError, SolverError):  # as where no centre lies under a narrow start
                return np.transpose([self._errors_along(axis, plan) for axis in range(len(plan.base))])
        return np.ones((2, len(plan.base)))

    def _errors_along(self, axis: int, plan: ExtrapolationPlan) -> tuple[float, float]:
        levels = Extrapolation(self._kind, self._case, self._times, plan, self._observables, along=axis)
        every = [self._errors(levels, block, block.on_levels[0].error) for block in levels.blocks()]
        solving, sampling, unresolved = np.max(every, axis=0)
        return solving + unresolved, sampling

    def _require_attainable(self) -> None:
        if self._accuracy < BEST_ACCURACY * self._scale:
            raise SolverError(f"cannot be met: {BEST_ACCURACY:g} of the mass is the best possible", "solver.accuracy")

    def _is_met(self, solving: float, sampling: float, unresolved: float) -> bool:
        return (solving + unresolved) / self._trust + sampling <= self._accuracy

    def _growth(self, history: list[tuple[float, float]], goal: float) -> float:
        """The factor on the cells of all axes that should bring the error to `goal`."""
        order, (cells, error) = self._order, history[-1]
        if len(history) > 1 and history[-2][1] < 0.1 * self._scale and cells > history[-2][0]:
            observed = math.log(history[-2][1] / max(error, 1e-300)) / math.log(cells / history[-2][0])
            order = float(np.clip(observed, 1, order))
        return max(1.1, 1.05 * (error / goal) ** (1 / order))

    def _grown(self, cells: Array, growth: Array | float, history: list[tuple[float, float]]) -> Array:
        """A bounded step towards the forecast. One made from near enough can also show that there is no hope."""
        if history[-1][1] < 0.02 * self._scale:
            self._require_feasible(cells * np.maximum(growth / 1.5, 1), history)
        return cells * np.minimum(growth, 16 if len(cells) == 1 else 3)

    def _require_feasible(self, cells: Array, history: list[tuple[float, float]]) -> None:
        allowed = np.prod(cells, dtype=float) <= MOST_CELLS[len(cells) - 1]
        is_lean = self._case.is_plain and len(cells) > 4  # where the coarser levels are next to nothing
        if not (allowed and fits_in_memory(3 * working_memory(tuple(cells), is_plain=is_lean))):
            shape = " × ".join(f"{count:,.0f}" for count in cells)
            cause = f"cannot be met: it needs {shape} cells or more, which is past the limit or the free memory"
            if history:
                cause += f"; the last grid tried gave {min(history[-1][1], 2 * self._scale) * self._case.mass:.1e}"
            raise SolverError(cause, "solver.accuracy")

    def _base(self, cells: Array) -> Array:
        """Cells of the unit grid. For a rough case, counts that are likely to put its jumps on faces."""
        base = np.ceil(cells / self._multiples[0] - 1e-9)
        if self._multiples == ROUGH:
            step = np.select([base >= 50, base >= 15], [60, 20], 4)
            given = np.array(self._case.lattice.shape)
            step = np.where(self._free, step, given // np.gcd(given, 4))
            if table := self._case.terms.flux.potential.table:
                step = np.array(table.lattice.shape)
            base = step * np.ceil(base / step)
        return base.astype(int)


def _is_rough(case: Case, probe: Level) -> bool:
    """Whether the error may lack the expansion in even powers of the cell size that extrapolation needs."""
    domain, terms, lattice = probe.domain, case.terms, probe.lattice
    if any(not part.terms.flux.has_noise or part.terms.flux.is_coupled for part, _ in probe.parts) or probe.has_atoms:
        return True
    if not terms.is_linear or terms.reinjections or terms.walls or any(isinstance(term, Reset) for term in terms):
        return True
    if (
        domain.has_walls
        or len(domain.barrier_faces)
        or len(probe.upscaled_cells)
        or (case.initial and case.initial.samples)
    ):
        return True
    start, (potential, *others) = case.start_density, terms.coefficients
    return (
        len(cells_cut_by_walls(case, lattice)) > 0
        or any(value and value.may_kink for value in (start, potential, *others))
        or any(len(cells_cut_by_jumps(value, lattice)) for value in (start, *others))
    )


def _first_cells(probe: Level, temperature: float, blur_time: float) -> Array:
    """A few cells per axis across the narrower of the equilibrium and the start, once diffusion has blurred that."""
    lattice = probe.lattice
    start, steady = (
        sharpness(lattice, masses) * lattice.shape
        for masses in (probe.outline, probe.gibbs.masses if probe.gibbs else probe.outline)
    )
    if blur_time:
        steady = steady if probe.gibbs else 0 * steady
        blur = math.sqrt(2 * temperature * blur_time)
        start = np.minimum(start, lattice.lengths / blur) if blur else 0 * start
    cells = np.maximum(2.5 * np.maximum(start, steady), 256 if lattice.ndim == 1 else 24)
    return cells * min(1, (3e5 / cells.prod()) ** (1 / lattice.ndim))
