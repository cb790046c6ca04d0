"""Holes in walls, so narrow that no centre lies in them and no way between two open cells leads through."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.landscape import Landscape
from fpsolve.discrete.thin.barriers import between_centres
from fpsolve.discrete.thin.ways import Ways, ways_of
from fpsolve.formula import Formula
from fpsolve.geometry.graph import components
from fpsolve.geometry.lattice import Lattice
from fpsolve.model.case import Case

_WALL = 1e300


def has_hole(case: Case, landscape: Landscape) -> bool:
    """It is sought along the walls: between their cells, or within a straight wall that is thinner than those."""
    space, inside = landscape.space, landscape.inside
    if space.ndim == 1 or not landscape.has_walls:
        return False
    every, gaps = list(ways_of(space)), np.zeros(space.size, bool)
    for ways in every:
        for numbers, _ in _find(case, ways, ~(inside[ways.below] | inside[ways.above]), walls=False):
            gaps[ways.below.flat[numbers]] = gaps[ways.above.flat[numbers]] = True
    if gaps.any() and _joins_parts(every, gaps, inside):
        return True
    if not (isinstance(space, Lattice) and len(landscape.closed)):
        return False
    between = between_centres(case, space)
    for (axis, across), (_, along) in permutations(enumerate(every), 2):
        is_closed = (landscape.openness[axis] == 0) & inside[across.below] & inside[across.above]
        for numbers, shares in _find(case, across, is_closed, walls=True):
            ways = replace(along[numbers], starts=across[numbers].at(shares[:, None]))
            is_straight = (between(ways.at(np.array([[-1.0, 1.0, 2.0]]))) == np.inf).all(axis=1, keepdims=True)
            if any(_find(case, ways, is_straight, walls=False)):
                return True
    return False


def _find(case: Case, ways: Ways, wanted: Array, *, walls: bool) -> Iterator[tuple[Array, Array]]:
    """Some of the `wanted` ways that meet a wall, or else open ground, with shares at which they do."""
    for formula, limit, above in ((case.inside, 1 / _WALL, not walls), (case.terms.potential, _WALL, walls)):
        if isinstance(formula, Formula) and formula.may_jump and (formula is case.inside or "inf" in formula.words):
            numbers, shares = ways.search(formula, np.where(wanted, limit, np.inf if above else -np.inf), above=above)
            if len(numbers):
                heights = between_centres(case, ways.space)(ways[numbers].at(shares[:, None]))[:, 0]
                if (is_real := (heights == np.inf) == walls).any():
                    yield numbers[is_real], shares[is_real]


def _joins_parts(every: list[Ways], gaps: Array, inside: Array) -> bool:
    """Whether one stretch of the cells `gaps` touches open cells that are not joined within two steps of it.

    Where a curved wall only grazes the way between two of its cells, they are.
    """
    below, above = np.hstack([[ways.below.ravel(), ways.above.ravel()] for ways in every])
    near = gaps.copy()
    for _ in range(2):
        touched = near[below] | near[above]
        near[below[touched]] = near[above[touched]] = True
    below, above = below[touched], above[touched]
    stretches, parts = (
        components(below[joined], above[joined], len(gaps))
        for joined in (gaps[below] & gaps[above], inside[below] & inside[above])
    )
    first, second = np.append(below, above), np.append(above, below)
    mouths = gaps[first] & inside[second]
    pairs = np.unique([stretches[first[mouths]], parts[second[mouths]]], axis=1)
    return len(np.unique(pairs[0])) < pairs.shape[1]
