"""The solution to a requested accuracy: grids are refined, and extrapolated where that is sound, until it is met."""

import math
from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Generic

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.sampling import PROBE_CELLS
from fpsolve.discrete.start import cells_cut_by_jumps
from fpsolve.discrete.terrain import cells_cut_by_walls
from fpsolve.errors import BlowUpError, InputError, SolverError
from fpsolve.formula import Formula
from fpsolve.geometry.interpolation import Interpolator
from fpsolve.geometry.table import Table
from fpsolve.machine import fits_in_memory
from fpsolve.model.case import Case, working_memory
from fpsolve.solvers.checkpoint import AFRESH, Checkpoint, Memory
from fpsolve.solvers.estimates.estimated import MOST_KEPT, rehearsed, solve_on
from fpsolve.solvers.estimates.grid_ladder import GridLadder, has_rough_start, misplaced_on
from fpsolve.solvers.estimates.ladder import Ladder
from fpsolve.solvers.levels.level import AnyLevel, Frames, Level, Solution
from fpsolve.solvers.levels.lockstep import Lockstep
from fpsolve.solvers.levels.transfer import FARTHEST, distance, remaining_error

BEST_ACCURACY = 1e-9
MOST_CELLS = (2_000_000, 10_000_000, 20_000_000, 20_000_000)  # by dimension
_MOST_TRIALS = 20
# Cells per axis, as multiples of a base. The extrapolants of neighbouring smooth levels have errors in the ratio
# 1:4:16, as the rough levels do themselves.
_SMOOTH, _ROUGH = (8, 6, 4, 3), (4, 2, 1)


@dataclass(frozen=True)
class _Block:
    frames: Frames  # with the error of the levels
    storing: Array  # the error of holding the mass in point values on the stored grid
    doubt: Array  # how much of that may be the levels' doing after all

    @property
    def whole(self) -> Frames:
        return self.frames._replace(error=np.minimum(self.frames.error + self.storing, FARTHEST))


class _Trial(Generic[AnyLevel]):
    """Levels on multiples of `base` cells, combined on the stored grid."""

    def __init__(
        self, kind: type[AnyLevel], case: Case, base: Array, multiples: tuple[int, ...], stored_shape: Array
    ) -> None:
        self._extrapolates = multiples == _SMOOTH
        self.plan = {"base": base, "multiples": np.array(multiples), "stored": stored_shape}
        self._multiples, self._best_order = multiples, case.terms.order
        self.stored, self._follows = kind(case, case.lattice.with_shape(stored_shape)), case.time is not None
        lattices = [case.lattice.with_shape(multiple * base) for multiple in multiples]
        self._levels = [
            kind(case, each, leads=each is lattices[0], smooth_point=self._extrapolates) for each in lattices
        ]
        self._transfers = [level.transfer_to(self.stored) for level in self._levels]
        self._misplaced = misplaced_on(case, self._levels[0])

    def blocks(self, times: Array, since: Checkpoint = AFRESH) -> Generator[_Block, None, None]:
        steps = partial(self._levels[-1].plan_steps, self._levels[0], self.stored)
        cells = max(self._levels[0].lattice.size, self.stored.lattice.size)
        with Lockstep(times, cells, steps, since, is_slow=self._levels[0].is_slow(times[-1])) as lockstep:
            for count, (frames, memory) in enumerate(lockstep.together(self._levels)):
                absorbed, outflow = (
                    self._best(*(getattr(f, name) for f in frames[:2])) for name in ("absorbed", "outflow")
                )
                absorbed /= np.maximum(absorbed.sum(axis=1, keepdims=True), 1)
                left = 1 - absorbed.sum(axis=1)
                approximations = self._approximations(tuple(each.masses for each in frames))
                totals = [np.maximum(each.sum(axis=1), 1e-300) for each in approximations]
                # Scaling hides the error in a mass that is the same on every level, but not in one that drains.
                wanted = [left, *(total / totals[0] * left if absorbed.size else left for total in totals[1:])]
                best, second, third = (
                    each * (mass / total)[:, None]
                    for each, mass, total in zip(approximations, wanted, totals, strict=True)
                )
                gaps = distance(best, second), distance(second, third)
                if self._extrapolates:
                    solving = remaining_error(*gaps, (2**0.5, 2**0.5), (1, 4), erratic=True)
                else:
                    solving = remaining_error(*gaps, (2, 2), (0.5, self._best_order), erratic=True)
                solving += self._misplaced(frames[0].masses) + frames[0].error
                # Extrapolated, the totals are what the true density's values at these centres sum to.
                drift = (totals[0] - totals[1]) / 3
                if count == 0 and times[since.frames] == 0 and self._follows:
                    best[0] = self.stored.start
                combined = Frames(best, absorbed, outflow, solving, memory)
                yield _Block(combined, np.abs(totals[0] + drift - left), np.abs(drift))

    def limit(self) -> Array | None:
        """That of the late frames."""
        limits = [limit[None] for level in self._levels if (limit := level.equilibrium) is not None]
        if not limits:
            return None
        masses = self._approximations(tuple(limits))[0][0]
        return masses / masses.sum()

    def current(self) -> tuple[Array, float]:
        lattice, volumes, seen = self.stored.lattice, self.stored.landscape.volumes, []
        for level in self._levels[:3]:
            parts = np.where(level.landscape.inside, level.current().reshape(-1, lattice.ndim).T, np.nan)
            seen.append(np.nan_to_num(Interpolator(level.lattice, lattice, 0.003 * np.nanmax(np.abs(parts)))(parts)))
        best, second = self._extrapolated(seen[0], seen[1], 0), self._extrapolated(seen[1], seen[2], 1)
        error = np.linalg.norm(best - second, axis=0) @ volumes / volumes.sum() / 2
        return (best * (volumes > 0)).T.reshape(*lattice.shape, -1), float(error)

    def _extrapolated(self, fine: Array, coarse: Array, place: int) -> Array:
        ratio = self._multiples[place] / self._multiples[place + 1]
        return fine + self._extrapolates * (fine - coarse) / (ratio**2 - 1)

    def _best(self, fine: Array, coarse: Array) -> Array:
        return np.maximum(self._extrapolated(fine, coarse, 0), 0)

    def _approximations(self, masses: tuple[Array, ...]) -> list[Array]:
        logs = [move.log_density(frames) for move, frames in zip(self._transfers, masses, strict=True)]
        if self._extrapolates:  # Richardson's rule in the logarithm; the bound acts only on noise in the far tails
            pairs = zip(pairwise(logs), pairwise(self._multiples), strict=True)
            logs = [a + np.clip((a - b) / ((m / n) ** 2 - 1), -1, 1) for (a, b), (m, n) in pairs]
        return [self._transfers[0].masses_of(log) for log in logs]


def solve_to_accuracy(
    kind: type[AnyLevel], case: Case, times: Array, plan: Memory
) -> tuple[Solution[AnyLevel], Ladder[AnyLevel]]:
    """There is no search if the `plan` has an earlier run's grids."""
    assert case.solver.accuracy
    if "given" in plan:
        solution, ladder = solve_on(kind, case, case.space, times)
        return replace(solution, plan=plan), ladder
    if "base" in plan:
        trial, kept = (
            _Trial(kind, case, plan["base"], tuple(plan["multiples"].tolist()), plan["stored"]),
            list[_Block](),
        )
    else:
        search = _Search(kind, case, case.solver.accuracy / case.mass, times[times > 0].min(initial=math.inf))
        try:
            trial, kept = search.run(times)
        except SolverError as error:
            if case.free_axes or isinstance(error, BlowUpError) or not (plain := search.on_given_cells(times)):
                raise
            return plain

    def blocks(since: Checkpoint) -> Generator[Frames, None, None]:
        yield from (block.whole for block in kept or trial.blocks(times, since))

    equilibrium = trial.limit()
    if gibbs := trial.stored.gibbs_of(equilibrium if case.initial else None):
        equilibrium = gibbs.masses
    solution = Solution("refined", trial.stored, equilibrium, blocks, trial.current, trial.plan)
    return solution, GridLadder(case, trial.stored)


class _Search(Generic[AnyLevel]):
    def __init__(self, kind: type[AnyLevel], case: Case, accuracy: float, first_time: float) -> None:
        self._kind, self._case, self._mass = kind, case, case.mass
        if accuracy < BEST_ACCURACY:
            raise SolverError(f"cannot be met: {BEST_ACCURACY:g} of the mass is the best possible", "solver.accuracy")
        lattice = case.lattice
        self._free = np.array([name in case.free_axes for name in lattice.names])
        probe = self._probe()
        walled = (
            len(probe.landscape.hindered) > 0
            or len(probe.narrows) > 0
            or probe.landscape.has_walls
            or len(cells_cut_by_walls(case, probe.lattice)) > 0
        )
        values = [case.start_density, *(value for _, value in case.terms.by_key)]
        kinked = any(isinstance(value, Formula) and value.may_kink for value in values)
        kinked |= any(len(cells_cut_by_jumps(value, probe.lattice)) > 0 for value in values[2:])
        rough = (
            walled
            or kinked
            or not case.terms.has_noise
            or case.terms.is_coupled
            or case.terms.nonlinear is not None
            or len(cells_cut_by_jumps(case.start_density, probe.lattice)) > 0
        )
        self._multiples: tuple[int, ...] = _ROUGH if rough else _SMOOTH
        self._order = 2.0 if rough and case.terms.order == 2 else 4.0
        self._accuracy, self._trust = accuracy, 0.5 if rough else 0.75  # the estimate is itself uncertain
        self._skips_start = has_rough_start(case, probe)
        self._first_cells = _first_cells(probe, case.terms.temperature, first_time if self._skips_start else 0)

    def _probe(self) -> Level:
        lattice = self._case.lattice
        count = PROBE_CELLS[lattice.ndim - 1]
        try:
            return self._kind(self._case, lattice.with_shape([count] * lattice.ndim))
        except InputError:  # a centre on a singularity, or none under a narrow start
            return self._kind(self._case, lattice.with_shape([4 * count + 2] * lattice.ndim))

    def run(self, times: Array) -> tuple[_Trial[AnyLevel], list[_Block]]:
        """The first trial that meets the goal, and its frames if they were few enough to keep."""
        cells = stored = self._first_cells
        binding = (times > 0) | (not self._skips_start)
        history: list[tuple[float, float]] = []
        for attempt in range(_MOST_TRIALS):
            base = self._base(cells)
            cells = base * self._multiples[0]
            stored = np.where(self._free, np.maximum(stored, cells), self._case.lattice.shape).astype(int)
            self._require_feasible(np.maximum(cells, stored), history)
            try:
                trial = _Trial(self._kind, self._case, base, self._multiples, stored)
            except InputError:  # a centre on a singularity, or none under a narrow start
                if attempt >= 3:
                    raise
                cells = 2 * cells
                continue
            kept, errors = [], []
            for block in trial.blocks(times):
                errors.append([block.frames.error, block.storing, block.doubt])
                if len(times) * stored.prod() <= MOST_KEPT:
                    kept.append(replace(block, frames=block.frames._replace(memory={})))
            solving, storing, doubt = np.hstack(errors)[:, binding].max(axis=1, initial=0)
            solving += doubt
            if solving / self._trust + storing <= self._accuracy:
                return trial, kept
            history.append((cells[0], solving))
            room = self._accuracy - min(storing, self._accuracy / 2)
            if storing > max(self._accuracy / 2, 5 * solving):  # then the stored grid itself is too coarse
                if self._free.any():
                    growth = np.where(self._free, math.sqrt(3 * storing / self._accuracy), 1)
                    stored = self._grown(stored, growth, history)
                elif (room := self._accuracy - storing) < 0.02 * self._accuracy:
                    raise SolverError(
                        f"cannot be met on the cells given: holding the mass on them costs {storing * self._mass:.1e} "
                        "by itself; give more cells, or a grid that leaves them out",
                        "solver.accuracy",
                    )
                if solving < self._trust * room / 2:
                    continue
            cells = self._grown(cells, self._growth(history, self._trust * room), history)
        raise SolverError(f"was not met in {_MOST_TRIALS} refinements", "solver.accuracy")

    def on_given_cells(self, times: Array) -> tuple[Solution[AnyLevel], Ladder[AnyLevel]] | None:
        """The plain solution, if that meets the figure."""
        solution, ladder = solve_on(self._kind, self._case, self._case.space, times)
        solution, errors = rehearsed(solution, times)
        if errors[(times > 0) | (not (self._skips_start and self._case.time))].max(initial=0) > self._accuracy:
            return None
        return replace(solution, plan={"given": 1}), ladder

    def _growth(self, history: list[tuple[float, float]], goal: float) -> float:
        """The factor on the cells per axis that should bring the error to `goal`."""
        order, (cells, error) = self._order, history[-1]
        if len(history) > 1 and history[-2][1] < 0.1 and cells > history[-2][0]:
            observed = math.log(history[-2][1] / max(error, 1e-300)) / math.log(cells / history[-2][0])
            order = float(np.clip(observed, 1, order))
        return max(1.1, 1.05 * (error / goal) ** (1 / order))

    def _grown(self, cells: Array, growth: Array | float, history: list[tuple[float, float]]) -> Array:
        """A bounded step towards the forecast. One made from near enough can also show that there is no hope."""
        if history[-1][1] < 0.02:
            self._require_feasible(cells * np.maximum(growth / 1.5, 1), history)
        return cells * np.minimum(growth, 16 if len(cells) == 1 else 3)

    def _require_feasible(self, cells: Array, history: list[tuple[float, float]]) -> None:
        allowed = np.prod(cells, dtype=float) <= MOST_CELLS[len(cells) - 1]
        if not (allowed and fits_in_memory(3 * working_memory(tuple(cells)))):
            shape = " × ".join(f"{count:,.0f}" for count in cells)
            cause = f"cannot be met: it needs {shape} cells or more, which is past the limit or the free memory"
            reached = f"; the last grid tried gave {min(history[-1][1], 2) * self._mass:.1e}" if history else ""
            raise SolverError(cause + reached, "solver.accuracy")

    def _base(self, cells: Array) -> Array:
        """Cells of the unit grid. For a rough case, counts that are likely to put its jumps on faces."""
        base = np.ceil(cells / self._multiples[0] - 1e-9)
        if self._multiples == _ROUGH:
            step = np.select([base >= 50, base >= 15], [60, 20], 4)
            given = np.array(self._case.lattice.shape)
            step = np.where(self._free, step, given // np.gcd(given, 4))
            if isinstance(table := self._case.terms.potential, Table):
                step = np.array(table.lattice.shape)
            base = step * np.ceil(base / step)
        return base.astype(int)


def _first_cells(probe: Level, temperature: float, blur_time: float) -> Array:
    """A few cells per axis across the narrower of the equilibrium and the start, once diffusion has blurred that."""
    lattice = probe.lattice
    lengths = np.array([line.length for line in lattice.lines])
    start, steady = (
        probe.sharpness(masses) * lattice.shape
        for masses in (probe.start, probe.gibbs.masses if probe.gibbs else probe.start)
    )
    if blur_time:
        steady = steady if probe.gibbs else 0 * steady
        blur = math.sqrt(2 * temperature * blur_time)
        start = np.minimum(start, lengths / blur) if blur else 0 * start
    cells = np.maximum(2.5 * np.maximum(start, steady), 256 if lattice.ndim == 1 else 24)
    return cells * min(1, (3e5 / cells.prod()) ** (1 / lattice.ndim))
