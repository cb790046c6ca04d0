"""The solution on the grid that the case gives, with its error estimated from two other grids."""

from collections.abc import Generator, Iterator

import numpy as np

from fpsolve.arrays import Array
from fpsolve.model.case import Case
from fpsolve.solvers.driven import Step
from fpsolve.solvers.ladder import Ladder, can_refine
from fpsolve.solvers.level import Frames, Level, Relaxations, Solution
from fpsolve.solvers.transfer import FARTHEST


def solve_on_grid(case: Case, times: Array) -> tuple[Solution, Ladder]:
    own = Level(case, case.lattice)
    ladder = Ladder(case, own)

    def steps() -> Iterator[Step]:
        yield from ladder.levels[:3][-1].plan_steps(ladder.levels[0], own, times)

    def blocks() -> Generator[Frames, None, None]:
        cells = own.lattice.size * (2**own.lattice.ndim if can_refine(case, own) else 1)
        with Relaxations(times, cells, steps()) as relaxations:
            frames = relaxations.start(own)
            streams = [frames if level is own else relaxations.start(level) for level in ladder.levels]
            measure = ladder.distances()
            for each in zip(*streams, strict=True):
                mine = each[ladder.levels.index(own)]
                error = measure([block.masses for block in each]) + mine.error
                yield mine._replace(error=np.minimum(error, FARTHEST))

    method = "stepped" if own.dynamics.carried or case.terms.is_driven else "exponential"
    return Solution(method, own, ladder.equilibrium(), blocks, ladder.current), ladder
