"""The solution on the grid that the case gives, with its error estimated from two other grids."""

import math
from collections.abc import Generator, Iterator
from contextlib import suppress

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.start import cells_cut_by_jumps
from fpsolve.discrete.terrain import misplacement
from fpsolve.errors import InputError
from fpsolve.geometry.table import Table
from fpsolve.model.case import Case
from fpsolve.solvers.level import Level, Relaxations, Solution
from fpsolve.solvers.relaxation import TIME_TOLERANCE
from fpsolve.solvers.transfer import FARTHEST, Transfer, distance, remaining_error

_CHEAP = 20_000  # cells, up to which a grid twice as fine is solved as well
_CHEAP_FOR_WALLED_TABLES = 300_000  # which lose their narrow passages when coarsened
_FEW = 15  # cells on an axis, below which it is refined rather than coarsened


def solve_on_grid(case: Case, times: Array) -> Solution:
    own = Level.of(case, case.lattice)

    def blocks() -> Generator[tuple[Array, Array], None, None]:
        lattice = own.lattice
        with Relaxations(times, lattice.size * (2**lattice.ndim if _can_refine(case, own) else 1)) as relaxations:
            yield from _with_errors(case, own, relaxations.start(own), relaxations)

    return Solution("exponential", own.landscape, own.start, own.equilibrium, blocks)


def _with_errors(case: Case, own: Level, frames: Iterator[Array], others: Relaxations) -> Iterator[tuple[Array, Array]]:
    rough = own.landscape.has_walls or has_rough_start(case, own)
    ladder = _ladder(case, own, rough)
    if ladder is None:
        yield from ((masses, np.full(len(masses), FARTHEST)) for masses in frames)
        return
    place, ratios = ladder.index(own), (_ratio(*ladder[:2]), _ratio(*ladder[1:3]))
    pairs = [(0, 1), (1, 2), (3, 1)][: len(ladder) - 1]
    streams = [frames if level is own else others.start(level) for level in ladder]
    transfers = [Transfer(ladder[a].landscape, ladder[a].equilibrium, ladder[b].landscape) for a, b in pairs]
    misplaced = misplacement(case, own.landscape)
    for masses in zip(*streams, strict=True):
        gaps = [distance(move(masses[a]), masses[b]) for move, (a, b) in zip(transfers, pairs, strict=True)]
        error = remaining_error(gaps[0], gaps[1], ratios, 2, erratic=rough and place == 0)
        error += sum(gaps[:place]) + 1.5 * sum(gaps[2:]) + misplaced(masses[place]) + TIME_TOLERANCE
        yield masses[place], np.minimum(error, FARTHEST)


def _can_refine(case: Case, own: Level) -> bool:
    cheap = _CHEAP_FOR_WALLED_TABLES if own.landscape.has_walls and isinstance(case.potential, Table) else _CHEAP
    return own.lattice.size * (1 << own.lattice.ndim) <= cheap or max(own.lattice.shape) < _FEW


def has_rough_start(case: Case, level: Level) -> bool:
    is_point = case.initial is not None and case.initial.point is not None
    return is_point or len(cells_cut_by_jumps(case.start_density, level.lattice)) > 0


def _ladder(case: Case, own: Level, rough: bool) -> list[Level] | None:
    """Three levels from fine to coarse, `own` among them. A narrow start or a singularity can make a grid unusable.

    A finer grid tells most, but is affordable only for small cases. Axes with few cells cannot be coarsened either, so
    a fourth level doubles those on the second.
    """
    lattice, walled = own.lattice, own.landscape.has_walls
    ladders = []
    if _can_refine(case, own):
        ladders += [
            [[_scaled(n, scale, walled) for n in lattice.shape] for scale in (top, top / 2, top / 4)] for top in (2, 4)
        ]
    if max(lattice.shape) >= _FEW:
        for step in (_step(own, rough), 0.7, 0.85):
            shapes = [[n if n < _FEW else _scaled(n, step**k, walled) for n in lattice.shape] for k in range(3)]
            doubled = [2 * n if n < _FEW else coarse for n, coarse in zip(lattice.shape, shapes[1], strict=True)]
            ladders.append(shapes + [doubled] * (min(lattice.shape) < _FEW))
    for shapes in ladders:
        with suppress(InputError):
            first = shapes.index(list(lattice.shape))
            return [own if i == first else Level.of(case, lattice.with_shape(s)) for i, s in enumerate(shapes)]
    return None


def _step(own: Level, rough: bool) -> float:
    """Halving keeps walls and jumps on faces. A barely resolved smooth case needs smaller steps to stay meaningful."""
    if rough:
        return 1 / 2
    many = np.array(own.lattice.shape) >= _FEW
    strain = np.array([own.sharpness(own.start), own.sharpness(own.equilibrium.masses), own.peclet()])[:, many].max()
    return float(np.clip(math.sqrt(max(strain / 1.7, 10 / np.array(own.lattice.shape)[many].min())), 1 / 2, 3 / 4))


def _ratio(fine: Level, coarse: Level) -> float:
    """Of the cell sizes, over the axes that differ."""
    ratios = [a / b for a, b in zip(fine.lattice.shape, coarse.lattice.shape, strict=True) if a > b] or [2]
    return float(math.prod(ratios) ** (1 / len(ratios)))


def _scaled(cells: int, scale: float, walled: bool) -> int:
    if scale >= 1 or walled or cells % 2 or cells * scale < 8:
        return max(1, int(cells * scale))
    return 2 * round(cells * scale / 2)  # an even count keeps centres off the middle, where singularities sit
