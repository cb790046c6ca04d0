"""The solution on the grid that the case gives, with its error estimated from two other grids."""

from collections.abc import Generator
from itertools import pairwise

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.start import cells_cut_by_jumps
from fpsolve.discrete.terrain import misplacement
from fpsolve.errors import InputError
from fpsolve.geometry.table import Table
from fpsolve.model.case import Case
from fpsolve.solvers.level import Level, Solution, relaxing
from fpsolve.solvers.relaxation import TIME_TOLERANCE
from fpsolve.solvers.transfer import Transfer, distance, remaining_error

_CHEAP = 20_000  # cells, up to which a grid twice as fine is solved as well
_CHEAP_FOR_WALLED_TABLES = 300_000  # which lose their narrow passages when coarsened
_FARTHEST = 2.0  # the L1 distance of densities with no overlap


def solve_on_grid(case: Case, times: Array) -> Solution:
    own = Level.of(case, case.lattice)

    def blocks() -> Generator[tuple[Array, Array], None, None]:
        levels, ratio = _ladder(case, own)
        place = levels.index(own)
        with relaxing(levels, times) as frames:
            transfers = [Transfer(a.landscape, a.equilibrium, b.landscape) for a, b in pairwise(levels)]
            misplaced = misplacement(case, own.landscape)
            erratic = place == 0 and (own.landscape.has_walls or has_rough_start(case, own))
            for masses in frames:
                error = np.full(len(masses[0]), _FARTHEST)
                if transfers:
                    gap, coarser_gap = (distance(move(masses[i]), masses[i + 1]) for i, move in enumerate(transfers))
                    error = remaining_error(gap, coarser_gap, ratio**2, ratio ** (1 / 3), erratic=erratic)
                    error += place * gap + misplaced(masses[place]) + TIME_TOLERANCE
                yield masses[place], np.minimum(error, _FARTHEST)

    return Solution("exponential", own.landscape, own.start, own.equilibrium, blocks)


def has_rough_start(case: Case, level: Level) -> bool:
    is_point = case.initial is not None and case.initial.point is not None
    return is_point or len(cells_cut_by_jumps(case.start_density, level.lattice)) > 0


def _ladder(case: Case, own: Level) -> tuple[list[Level], float]:
    """Three levels from fine to coarse, `own` among them, and the ratio of their cell sizes.

    A finer grid tells most, but is affordable only for small cases. Halving keeps walls on faces; with few cells and
    no walls, smaller steps keep the coarsest grid meaningful. A start or a singularity can make a grid unusable.
    """
    lattice, walled = own.lattice, own.landscape.has_walls
    cheap = _CHEAP_FOR_WALLED_TABLES if walled and isinstance(case.potential, Table) else _CHEAP
    gentle = not walled and min(lattice.shape) < 96
    ladders = [(2, 1, 1 / 2)] * (lattice.size * 2**lattice.ndim <= cheap)
    ladders += [(1, 1 / 2, 1 / 4)] * (not gentle) + [(1, 0.7, 0.49), (1, 0.85, 0.72)]
    for scales in ladders:
        try:
            shapes = [[_scaled(n, scale, walled) for n in lattice.shape] for scale in scales]
            levels = [
                own if shape == list(lattice.shape) else Level.of(case, lattice.with_shape(shape)) for shape in shapes
            ]
        except InputError:
            continue
        ratios = [a / b for a, b in zip(shapes[0], shapes[1], strict=True) if a > b]
        return levels, float(np.exp(np.mean(np.log(ratios or [2]))))
    return [own], 1.0


def _scaled(cells: int, scale: float, walled: bool) -> int:
    if scale >= 1 or walled or cells % 2 or cells * scale < 8:
        return max(1, int(cells * scale))
    return 2 * round(cells * scale / 2)  # an even count keeps centres off the middle, where singularities sit
