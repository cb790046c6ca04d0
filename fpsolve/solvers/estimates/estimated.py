"""The solution on given cells, with its error estimated from others."""

from collections.abc import Generator, Iterator
from dataclasses import replace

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
from fpsolve.solvers.levels.level import AnyLevel, Frames, Solution
from fpsolve.solvers.levels.lockstep import Lockstep
from fpsolve.solvers.levels.transfer import FARTHEST
from fpsolve.solvers.stepping.driven import Diary, Step

MOST_KEPT = 1 << 23  # numbers of a trial


def solve_on(
    kind: type[AnyLevel], case: Case, space: Space, times: Array
) -> tuple[Solution[AnyLevel], Ladder[AnyLevel]]:
    own = kind(case, space, leads=True)
    ladder = MeshLadder(case, own) if case.mesh else GridLadder(case, own)

    def steps(coming: Array, diary: Diary) -> Iterator[Step]:
        yield from ladder.levels[:3][-1].plan_steps(ladder.levels[0], own, coming, diary)

    def blocks(since: Checkpoint) -> Generator[Frames, None, None]:
        is_slow = own.is_slow(times[-1]) or bool(case.solver.engine)
        with Lockstep(times, ladder.most_cells, steps, since, is_slow=is_slow) as lockstep:
            lockstep.start(own)  # while the others are made
            for level in ladder.levels:
                lockstep.start(level)
            measure = ladder.distances()
            for each, memory in lockstep.together(ladder.levels):
                mine = each[ladder.levels.index(own)]
                error = measure([block.masses for block in each]) + mine.error
                yield mine._replace(error=np.minimum(error, FARTHEST), memory=memory)

    method = "stepped" if own.is_stepped else "exponential"
    return Solution(method, own, ladder.equilibrium(), blocks, ladder.current), ladder


def rehearsed(solution: Solution[AnyLevel], times: Array) -> tuple[Solution[AnyLevel], Array]:
    """With the error of each frame. The frames are kept if they are few enough, which spares solving them again."""
    blocks = solution.blocks(AFRESH)
    if len(times) * solution.level.space.size > MOST_KEPT:
        return solution, np.concatenate([frames.error for frames in blocks])
    kept = [frames._replace(memory={}) for frames in blocks]
    errors = np.concatenate([frames.error for frames in kept])
    return replace(solution, blocks=lambda since: (frames for frames in kept)), errors


def refine_to_accuracy(
    kind: type[AnyLevel], case: Case, mesh: Mesh, times: Array, plan: Memory
) -> tuple[Solution[AnyLevel], Ladder[AnyLevel]]:
    """On the first refinement of the mesh that meets the figure, or on the one that an earlier run has found."""
    if "vertices" in plan:
        while mesh.size < plan["vertices"]:
            mesh = mesh.refined
        solution, ladder = solve_on(kind, case, mesh, times)
        return replace(solution, plan={"vertices": mesh.size}), ladder
    goal = 0.8 * (case.solver.accuracy or 0) / case.mass  # since the estimate is itself uncertain
    is_rough = bool(case.initial and case.initial.point) or beside_jumps(case.start_density, mesh).any()
    while True:
        solution, ladder = solve_on(kind, case, mesh, times)
        solution, errors = rehearsed(solution, times)
        if (error := errors[(times > 0) | (not (is_rough and case.time))].max(initial=0)) <= goal:
            return replace(solution, plan={"vertices": mesh.size}), ladder
        if not can_refine(mesh, times=int(np.ceil(np.log2(error / goal) / 2.2)) + 1):
            cause = f"cannot be met in the free memory; {mesh.size:,} vertices gave {error * case.mass:.1e}"
            raise SolverError(cause, "solver.accuracy")
        mesh = mesh.refined
