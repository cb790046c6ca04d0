"""Nested dissection, George's ordering for sparse elimination, and the dense fronts of the multifrontal method.

Separators are found from the cells' places. A plane of n cells then takes O(n^1.5) work, and a volume O(n²).
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from fpsolve.generators.generator import Generator
from fpsolve.runtime.arrays import Array, kernel, unsigned

_LEAF = 8
_CHAIN_PIVOTS = 2  # in each front, which gives the fastest solves
_HUB = 200  # links, from which a cell is a hub, such as the goal of a resetting


class Adjacency(NamedTuple):
    """A graph in compressed sparse rows: for each cell, its neighbours and the rates out to them and in from them."""

    starts: Array
    neighbours: Array
    outward: Array
    inward: Array


class Fronts(NamedTuple):
    """The elimination tree, children first. A front's members are its pivots, then later cells, then the sink."""

    order: Array  # the cell at each rank; cells with no open face have none
    rank: Array
    pivots: Array
    children: Array
    starts: Array
    members: Array  # as ranks; the sink comes after every cell
    entries: int  # in each of the two factors
    stack: int  # room for the updates that wait for their parent
    widest: int


class EliminationCost(NamedTuple):
    work: float  # multiplications
    storage: float  # numbers


def dissect(generator: Generator) -> tuple[Adjacency, Fronts]:
    places, shape = generator.space.places, np.array(generator.space.shape)
    apart = _unlinked_axes(generator)
    if 0 < len(apart) < len(places):  # the slices go end to end, so that a cut meets only one
        slices, places = np.ravel_multi_index(tuple(places[apart]), tuple(shape[apart])), np.delete(places, apart, 0)
        places[0] += slices * np.delete(shape, apart)[0]
    return dissect_graph(*generator.faces, generator.forward, generator.backward, places)


def adjacency(below: Array, above: Array, forward: Array, backward: Array, size: int) -> Adjacency:
    """Of the faces that have any rate."""
    return Adjacency(*_compressed_rows(below, above, forward, backward, size))


def dissect_graph(
    below: Array, above: Array, forward: Array, backward: Array, places: Array
) -> tuple[Adjacency, Fronts]:
    """`places` (axis, cell) guide the cuts: whole coordinates on a grid, and otherwise any."""
    links = adjacency(below, above, forward, backward, size := places.shape[1])
    degrees = np.diff(links.starts)
    order, hubs = np.flatnonzero((degrees > 0) & (degrees < _HUB)), np.flatnonzero(degrees >= _HUB)
    is_chain = len(places) == 1 and degrees.max() <= 2
    pivots, children = _chain(places[0], order) if is_chain else _nested(links, places, order)
    if len(hubs):  # they would draw all their neighbours into a separator, so they are the root
        order, pivots, children = np.append(order, hubs), np.append(pivots, len(hubs)), np.append(children, 1)
    rank = np.zeros(size, np.int64)
    rank[order] = np.arange(len(order))
    fronts = _gather_fronts(links.starts, links.neighbours, order, rank, pivots, children)
    return links, Fronts(order, rank, pivots, children, *fronts)


def _chain(places: Array, order: Array) -> tuple[Array, Array]:
    """The tree for cells in a row, which it sorts. Taken from end to end they cause no fill, and need no cuts."""
    order[:] = order[np.argsort(places[order], kind="stable")]
    firsts = np.arange(0, len(order), _CHAIN_PIVOTS)
    return np.minimum(len(order) - firsts, _CHAIN_PIVOTS), np.minimum(firsts, 1)


def _nested(links: Adjacency, places: Array, order: Array) -> tuple[Array, Array]:
    """The tree of a nested dissection, into whose order it puts the cells."""
    ndim, is_grid = len(places), places.dtype.kind == "i"
    # A cut along a diagonal parts a lattice with fewer cells than one along an axis.
    diagonals = [(1, *signs) for signs in product((1, -1), repeat=ndim - 1) if signs and is_grid]
    if not is_grid:
        places = (places - places.min(axis=1, keepdims=True)) * (2e9 / np.ptp(places, axis=1).max())
    heights = np.einsum(
        "da,ac->dc", np.array([*np.eye(ndim), *diagonals], np.int32), places.astype(np.int32), order="C"
    )
    return _bisect(links.starts, links.neighbours, heights, order, is_grid)


def elimination_cost(generator: Generator) -> EliminationCost:
    """A rough forecast, from the dissection of a plain box with as many cells."""
    space = generator.space
    share_inside = max(generator.active_cells, 1) / space.size
    thickness = 0.8 * _separator_thickness(generator)
    sides = [max(1.0, n * share_inside ** (1 / len(space.extent))) for n in space.extent]
    # How many of a box's two sides border other cells.
    cut_sides = [2.0 * joined for joined in space.periodic[: len(sides)]]
    work = storage = widest = 0.0
    boxes = 1.0
    for axis in _unlinked_axes(generator):
        boxes, sides[axis], cut_sides[axis] = boxes * sides[axis], 1.0, 0.0
    while (cells := math.prod(sides)) > _LEAF:
        axis = sides.index(max(sides))
        pivots = min(thickness / sides[axis], 1) * cells
        border = thickness * sum(count * cells / side for count, side in zip(cut_sides, sides, strict=True))
        work += boxes * ((pivots + border) ** 3 - border**3) / 3
        storage += boxes * pivots * (pivots + 2 * border)
        widest = max(widest, pivots + border)
        sides[axis] /= 2
        cut_sides[axis] = 1 + cut_sides[axis] / 2
        boxes *= 2
    return EliminationCost(work, storage + 16 * space.size * share_inside + 2 * widest**2)


def _unlinked_axes(generator: Generator) -> list[int]:
    return generator.closed_axes() if len(generator.space.shape) >= 3 else []


def _separator_thickness(generator: Generator) -> float:
    """How many layers of cells a cut must take. Long links thicken it."""
    space = generator.space
    if generator.links is None:
        return 1.0
    if space.places.dtype.kind == "f":  # whose links do not follow the axes
        return 0.7 * len(space.extent)
    is_hub = np.bincount(np.concatenate(generator.links), minlength=space.size) >= _HUB
    ends = np.compress(~(is_hub[generator.links[0]] | is_hub[generator.links[1]]), generator.links, axis=1)
    if ends.shape[1] < space.size / 4:
        return 1.0
    below, above = (np.unravel_index(cells[:: 1 + len(cells) // 1000], space.shape) for cells in ends)
    steps = np.abs(np.subtract(above, below))
    return 0.25 + float(np.quantile(np.minimum(steps, np.c_[list(space.shape)] - steps), 0.9, axis=1).clip(1).mean())


@kernel
def _compressed_rows(below: Array, above: Array, forward: Array, backward: Array, size: int) -> tuple[Array, ...]:
    starts = np.zeros(size + 1, np.int64)
    for face in range(len(below)):
        if forward[face] != 0 or backward[face] != 0:
            starts[below[face]] += 1
            starts[above[face]] += 1
    for cell in range(size):
        starts[cell + 1] += starts[cell]
    neighbours, outward, inward = np.empty(starts[size], np.int64), np.empty(starts[size]), np.empty(starts[size])
    for face in range(len(below)):
        if forward[face] != 0 or backward[face] != 0:
            i, j = below[face], above[face]
            starts[i] -= 1
            neighbours[starts[i]], outward[starts[i]], inward[starts[i]] = j, forward[face], backward[face]
            starts[j] -= 1
            neighbours[starts[j]], outward[starts[j]], inward[starts[j]] = i, backward[face], forward[face]
    return starts, neighbours, outward, inward


@kernel
def _best_cut(heights: Array, order: Array, begin: int, end: int) -> tuple[int, int]:
    """The direction whose level through the middle of the cells holds the fewest of them, and that level."""
    best, best_level, fewest = 0, 0, end + 1
    for direction in range(len(heights)):
        total = count = 0
        for k in range(unsigned(begin), unsigned(end)):
            total += heights[direction, unsigned(order[k])]
        level = (2 * total + end - begin) // (2 * (end - begin))
        for k in range(unsigned(begin), unsigned(end)):
            count += heights[direction, unsigned(order[k])] == level
        if count < fewest:
            best, best_level, fewest = direction, level, count
    return best, best_level


@kernel
def _widest_cut(heights: Array, order: Array, begin: int, end: int) -> tuple[int, int]:
    """The direction in which the cells spread most, and their mean along it."""
    best, best_level, widest = 0, 0, -1.0
    for direction in range(len(heights)):
        total, spread = 0, 0.0
        for k in range(begin, end):
            total += heights[direction, order[k]]
        for k in range(begin, end):
            spread += abs(heights[direction, order[k]] - total // (end - begin))
        if spread > widest:
            best, best_level, widest = direction, total // (end - begin), spread
    return best, best_level


@kernel
def _bisect(starts: Array, neighbours: Array, heights: Array, order: Array, is_grid: bool) -> tuple[Array, Array]:
    """Rearrange `order` into (one half, other half, separator), again and again. Returns the tree."""
    pivots, children = np.empty(2 * len(order) + 1, np.int64), np.zeros(2 * len(order) + 1, np.int64)
    far_in = np.full(len(starts), -1)  # the last node at which a cell lay beyond the cut
    scratch = np.empty_like(order)
    pending = [(0, len(order))]
    node = len(pivots)
    while len(pending):
        begin, end = pending.pop()
        node -= 1  # parents are met first, so fill from the back
        pivots[node] = end - begin
        if end - begin <= _LEAF:
            continue
        direction, level = _best_cut(heights, order, begin, end) if is_grid else _widest_cut(heights, order, begin, end)
        height = heights[direction]
        for k in range(begin, end):
            if height[order[k]] > level:
                far_in[order[k]] = node
        near, far, separator = begin, begin, end
        for k in range(begin, end):
            cell = order[k]
            touches = False
            for each in range(unsigned(starts[cell]), unsigned(starts[cell + 1])):
                touches |= far_in[unsigned(neighbours[each])] == node
            if far_in[cell] == node:
                scratch[far] = cell
                far += 1
            elif touches or height[cell] == level:
                separator -= 1
                scratch[separator] = cell
            else:
                order[near] = cell
                near += 1
        for k in range(near, end):
            order[k] = scratch[begin + k - near if k < separator else k]
        pivots[node] = end - separator
        for part in ((begin, near), (near, separator)):
            if part[1] > part[0]:
                pending.append(part)
                children[node] += 1
    return pivots[node:], children[node:]


@kernel
def _gather_fronts(
    link_starts: Array, neighbours: Array, order: Array, rank: Array, pivots: Array, children: Array
) -> tuple[Array, Array, int, int, int]:
    """A front holds its pivots, their later neighbours, and what its children's fronts leave."""
    sink = len(order)
    starts, waiting = np.zeros(len(pivots) + 1, np.int64), np.empty(len(pivots), np.int64)
    members, seen = np.empty(8 * sink + 8, np.uint32), np.full(sink + 1, -1)
    end = depth = used = entries = stack = peak = widest = 0
    for front in range(len(pivots)):
        if used + sink + 1 > len(members):
            members = np.concatenate((members, members))
        begin, end = end, end + pivots[front]
        seen[sink] = front
        for k in range(begin, end):
            members[used], seen[k] = k, front
            used += 1
        for _ in range(children[front]):
            depth -= 1
            child = waiting[depth]
            stack -= (starts[child + 1] - starts[child] - pivots[child]) ** 2
            for place in range(starts[child] + pivots[child], starts[child + 1]):
                if seen[members[place]] != front:
                    members[used], seen[members[place]] = members[place], front
                    used += 1
        for k in range(begin, end):
            for each in range(link_starts[order[k]], link_starts[order[k] + 1]):
                other = rank[neighbours[each]]
                if other >= end and seen[other] != front:
                    members[used], seen[other] = other, front
                    used += 1
        members[used] = sink
        used += 1
        starts[front + 1], waiting[depth] = used, front
        depth += 1
        width = used - starts[front]
        entries += pivots[front] * (2 * width - pivots[front] - 1) // 2
        stack += (width - pivots[front]) ** 2
        peak, widest = max(peak, stack), max(widest, width)
    return starts, members[:used], entries, peak, widest
