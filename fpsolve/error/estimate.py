"""The solution on given cells, with a Richardson estimate of its error from others."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np

from fpsolve.config.case import Case
from fpsolve.error.convergence import GREATEST_L1
from fpsolve.error.hierarchy import GridHierarchy
from fpsolve.error.marginals import marginal_error
from fpsolve.error.mesh_hierarchy import MeshHierarchy
from fpsolve.error.observable import Observables, grid_errors, measure, shared_error, with_errors
from fpsolve.error.solution import Observed, Solution
from fpsolve.error.tensor_hierarchy import TensorHierarchy
from fpsolve.integrators.non_autonomous import PlannedStep, PlannerState
from fpsolve.integrators.state import Checkpoint
from fpsolve.levels.concurrent import ConcurrentLevels
from fpsolve.levels.frames import Frames
from fpsolve.levels.level import NO_MASS, AnyLevel
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.threads import Stream


def solve_on(
    kind: type[AnyLevel],
    case: Case,
    space: Space,
    times: Array,
    observables: Observables[AnyLevel],
    *,
    alone: bool = False,
) -> tuple[Solution[AnyLevel], GridHierarchy[AnyLevel]]:
    """A pilot run is solved `alone`, with no other cells beside it, and so does not know its errors."""
    own = kind(case, space, leads=not alone)
    hierarchy = MeshHierarchy(case, own) if case.mesh else TensorHierarchy(case, own)
    if alone:
        hierarchy.levels = [own]
    on_level = cache(lambda level: observables(level, level.equilibrium))

    def steps(coming: Array, since: PlannerState | None) -> Iterator[PlannedStep]:
        yield from hierarchy.levels[:3][-1].plan_steps(hierarchy.levels[0], own, coming, since)

    def observed(each: Sequence[Frames], distance: Callable[[Sequence[Array]], Array]) -> Observed:
        """From every level's frames. `distance` gives the own level's error in space, for masses of about 1."""
        place, scales = hierarchy.levels.index(own), own.mass_scales(each)
        scaled = [frames.divided_by(scales) for frames in each]
        l1 = distance([frames.masses for frames in scaled])
        every = [measure(on_level(level), frames) for level, frames in zip(hierarchy.levels, each, strict=True)]
        errors = grid_errors(every[place], every, hierarchy.error_of_numbers)
        shared = shared_error(own, scaled[place], hierarchy.geometry_error, l1)
        series = with_errors(on_level(own), each[place], every[place], errors, shared)
        for name, axes in case.marginal_axes.items() if not case.terms.walls else ():
            of_grids = marginal_error(hierarchy, [frames.masses for frames in scaled], axes)
            series[f"{name}_error"] = (of_grids + shared.total) * (1 if scales is None else scales)
        error = np.minimum(l1 + scaled[place].error + own.storage_error(scaled[place].masses), GREATEST_L1)
        if scales is not None:
            error = np.where(scales > NO_MASS, error * scales, 0)
        return Observed(each[place]._replace(error=error), series)

    def blocks(since: Checkpoint) -> Stream[Observed]:
        is_slow = own.is_slow(times[-1]) or case.solver.engine == "fipy"
        with ConcurrentLevels(times, hierarchy.most_cells, steps, since, is_slow=is_slow) as concurrent:
            concurrent.start(own)  # while the others are made
            for level in hierarchy.levels:
                concurrent.start(level)
            distance = hierarchy.distances()
            for each, state in concurrent.together(hierarchy.levels):
                frames, series = observed(each, distance)
                yield Observed(frames._replace(state=state), series)
                del each, frames  # before the next are made

    def steady() -> Observed:
        return observed([level.at_rest() for level in hierarchy.levels], hierarchy.steady_error)

    method = "stepped" if own.is_stepped else "exponential"
    return Solution(method, own, hierarchy.equilibrium(), blocks, steady, hierarchy.current), hierarchy
