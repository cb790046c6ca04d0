"""The solution on the grid that the case gives, with its error estimated from two other grids."""

import math
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import pairwise

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.start import cells_cut_by_jumps
from fpsolve.discrete.terrain import misplacement
from fpsolve.errors import InputError
from fpsolve.geometry.table import Table
from fpsolve.model.case import Case
from fpsolve.solvers.level import Level, Relaxations, Solution
from fpsolve.solvers.relaxation import TIME_TOLERANCE
from fpsolve.solvers.transfer import Transfer, distance, remaining_error

_CHEAP = 20_000  # cells, up to which a grid twice as fine is solved as well
_CHEAP_FOR_WALLED_TABLES = 300_000  # which lose their narrow passages when coarsened
_FARTHEST = 2.0  # the L1 distance of densities with no overlap


def solve_on_grid(case: Case, times: Array) -> Solution:
    own = Level.of(case, case.lattice)

    def blocks() -> Generator[tuple[Array, Array], None, None]:
        lattice = own.lattice
        with Relaxations(times, lattice.size * (2**lattice.ndim if _can_refine(case, own) else 1)) as relaxations:
            yield from _with_errors(case, own, relaxations.start(own), relaxations)

    return Solution("exponential", own.landscape, own.start, own.equilibrium, blocks)


def _with_errors(case: Case, own: Level, frames: Iterator[Array], others: Relaxations) -> Iterator[tuple[Array, Array]]:
    rough = own.landscape.has_walls or has_rough_start(case, own)
    levels = _ladder(case, own, rough)
    streams = [frames if level is own else others.start(level) for level in levels]
    place = levels.index(own)
    transfers = [Transfer(a.landscape, a.equilibrium, b.landscape) for a, b in pairwise(levels)]
    misplaced = misplacement(case, own.landscape)
    for masses in zip(*streams, strict=True):
        error = np.full(len(masses[0]), _FARTHEST)
        if transfers:
            gap, coarser_gap = (distance(move(masses[i]), masses[i + 1]) for i, move in enumerate(transfers))
            ratios = _ratio(*levels[:2]), _ratio(*levels[1:])
            error = remaining_error(gap, coarser_gap, ratios, 2, erratic=rough and place == 0)
            error += place * gap + misplaced(masses[place]) + TIME_TOLERANCE
        yield masses[place], np.minimum(error, _FARTHEST)


def _can_refine(case: Case, own: Level) -> bool:
    cheap = _CHEAP_FOR_WALLED_TABLES if own.landscape.has_walls and isinstance(case.potential, Table) else _CHEAP
    return bool(own.lattice.size * 2**own.lattice.ndim <= cheap)


def has_rough_start(case: Case, level: Level) -> bool:
    is_point = case.initial is not None and case.initial.point is not None
    return is_point or len(cells_cut_by_jumps(case.start_density, level.lattice)) > 0


def _ladder(case: Case, own: Level, rough: bool) -> list[Level]:
    """Three levels from fine to coarse, `own` among them; or just `own` if no others can be made.

    A finer grid tells most, but is affordable only for small cases. Halving keeps walls and jumps on faces. Where a
    smooth case is barely resolved, smaller steps keep the coarsest grid meaningful. A narrow start or a singularity can
    make a grid unusable, and then the next ladder is tried.
    """
    lattice, walled = own.lattice, own.landscape.has_walls
    step = 1 / 2
    if not rough:
        strain = np.max([own.sharpness(own.start), own.sharpness(own.equilibrium.masses), own.peclet()])
        step = float(np.clip(math.sqrt(max(strain / 1.7, 10 / min(lattice.shape))), 1 / 2, 3 / 4))
    ladders = [(2.0, 1.0, 1 / 2)] * _can_refine(case, own)
    ladders += [(1, scale, scale**2) for scale in (step, 0.7, 0.85)]
    for scales in ladders:
        shapes = [tuple(_scaled(count, scale, walled) for count in lattice.shape) for scale in scales]
        with suppress(InputError):
            return [
                own if scale == 1 else Level.of(case, lattice.with_shape(s))
                for scale, s in zip(scales, shapes, strict=True)
            ]
    return [own]


def _ratio(fine: Level, coarse: Level) -> float:
    """Of the cell sizes, over the axes that differ."""
    ratios = [a / b for a, b in zip(fine.lattice.shape, coarse.lattice.shape, strict=True) if a > b] or [2]
    return float(math.prod(ratios) ** (1 / len(ratios)))


def _scaled(cells: int, scale: float, walled: bool) -> int:
    if scale >= 1 or walled or cells % 2 or cells * scale < 8:
        return max(1, int(cells * scale))
    return 2 * round(cells * scale / 2)  # an even count keeps centres off the middle, where singularities sit
