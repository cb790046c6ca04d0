"""The solution on given cells, with its error estimated from others."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.mesh_start import beside_jumps
from fpsolve.errors import SolverError
from fpsolve.geometry.mesh import Mesh
from fpsolve.geometry.space import Space
from fpsolve.model.case import Case
from fpsolve.solvers.checkpoint import AFRESH, Checkpoint, Memory
from fpsolve.solvers.estimates.grid_ladder import GridLadder
from fpsolve.solvers.estimates.ladder import Ladder
from fpsolve.solvers.estimates.mesh_ladder import MeshLadder, can_refine
from fpsolve.solvers.estimates.observable import (
    Observables,
    binding_error,
    grid_errors,
    measure,
    shared_error,
    with_errors,
)
from fpsolve.solvers.levels.level import AnyLevel, Frames, Observed, Solution
from fpsolve.solvers.levels.lockstep import Lockstep
from fpsolve.solvers.levels.transfer import FARTHEST
from fpsolve.solvers.stepping.driven import Diary, Step

MOST_KEPT = 1 << 23  # numbers of a trial


def solve_on(
    kind: type[AnyLevel], case: Case, space: Space, times: Array, observables: Observables[AnyLevel]
) -> tuple[Solution[AnyLevel], Ladder[AnyLevel]]:
    own = kind(case, space, leads=True)
    ladder = MeshLadder(case, own) if case.mesh else GridLadder(case, own)
    on_level = cache(lambda level: observables(level, level.equilibrium))

    def steps(coming: Array, diary: Diary) -> Iterator[Step]:
        yield from ladder.levels[:3][-1].plan_steps(ladder.levels[0], own, coming, diary)

    def observed(each: Sequence[Frames], l1: Array) -> Observed:
        """From every level's frames, and the error of the own level's in space."""
        place = ladder.levels.index(own)
        every = [measure(on_level(level), frames) for level, frames in zip(ladder.levels, each, strict=True)]
        errors = grid_errors(every[place], every, ladder.error_of_numbers)
        mine, shared = each[place], shared_error(own, each[place], ladder.misplaced, l1)
        series = with_errors(on_level(own), mine, every[place], errors, shared)
        return Observed(mine._replace(error=np.minimum(l1 + mine.error, FARTHEST)), series)

    def blocks(since: Checkpoint) -> Generator[Observed, None, None]:
        is_slow = own.is_slow(times[-1]) or bool(case.solver.engine)
        with Lockstep(times, ladder.most_cells, steps, since, is_slow=is_slow) as lockstep:
            lockstep.start(own)  # while the others are made
            for level in ladder.levels:
                lockstep.start(level)
            distance = ladder.distances()
            for each, memory in lockstep.together(ladder.levels):
                frames, series = observed(each, distance([block.masses for block in each]))
                yield Observed(frames._replace(memory=memory), series)
                del each, frames  # before the next are made

    def steady() -> Observed:
        each = [Frames.at_rest(level.start if (rest := level.equilibrium) is None else rest) for level in ladder.levels]
        return observed(each, ladder.steady_error([frames.masses for frames in each]))

    method = "stepped" if own.is_stepped else "exponential"
    return Solution(method, own, ladder.equilibrium(), blocks, steady, ladder.current), ladder


def rehearsed(
    solution: Solution[AnyLevel], case: Case, times: Array, observables: Observables[AnyLevel]
) -> tuple[Solution[AnyLevel], Array]:
    """With the error of each frame that an accuracy bounds, at mass 1.

    The frames are kept if they are few enough, which spares solving them again.
    """
    mine, errors = observables(solution.level, solution.equilibrium), []
    kept: list[Observed] | None = [] if len(times) * solution.level.space.size <= MOST_KEPT else None
    for frames, series in solution.blocks(AFRESH):
        errors.append(np.maximum(frames.error, binding_error(mine, series) / case.mass))
        if kept is not None:
            kept.append(Observed(frames._replace(memory={}), series))
    if kept:
        solution = replace(solution, blocks=lambda since: (block for block in kept))
    return solution, np.concatenate(errors)


def refine_to_accuracy(
    kind: type[AnyLevel], case: Case, mesh: Mesh, times: Array, plan: Memory, observables: Observables[AnyLevel]
) -> tuple[Solution[AnyLevel], Ladder[AnyLevel]]:
    """On the first refinement of the mesh that meets the figure, or on the one that an earlier run has found."""
    if "vertices" in plan:
        while mesh.size < plan["vertices"]:
            mesh = mesh.refined
        solution, ladder = solve_on(kind, case, mesh, times, observables)
        return replace(solution, plan={"vertices": mesh.size}), ladder
    goal = 0.8 * (case.solver.accuracy or 0) / case.mass  # since the estimate is itself uncertain
    is_rough = bool(case.initial and case.initial.point) or beside_jumps(case.start_density, mesh).any()
    while True:
        solution, ladder = solve_on(kind, case, mesh, times, observables)
        solution, errors = rehearsed(solution, case, times, observables)
        if (error := errors[(times > 0) | (not (is_rough and case.time))].max(initial=0)) <= goal:
            return replace(solution, plan={"vertices": mesh.size}), ladder
        if not can_refine(mesh, times=int(np.ceil(np.log2(error / goal) / 2.2)) + 1):
            cause = f"cannot be met in the free memory; {mesh.size:,} vertices gave {error * case.mass:.1e}"
            raise SolverError(cause, "solver.accuracy")
        mesh = mesh.refined
