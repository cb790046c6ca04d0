"""Barriers that stand between two cell centres, and so show at neither."""

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.landscape import Landscape
from fpsolve.discrete.sampling import PointFunction
from fpsolve.geometry.lattice import Lattice

_MOST_PROBES = 64  # between two centres
_FEWEST_FOR_JUMPS = 8
_BUDGETS = {False: 1 << 13, True: 1 << 17}  # probes in all, by whether the potential may jump
_POINTS = 512  # across a barrier, once found


def affordable_probes(lattice: Lattice, may_jump: bool) -> int:
    """How many parts to cut the way between two centres into; 0 if too few to be worth it."""
    probes = min(_BUDGETS[may_jump] // (lattice.size * lattice.ndim), _MOST_PROBES) // 2 * 2
    return max(probes, _FEWEST_FOR_JUMPS) if may_jump else probes * (probes >= 4)


def hidden_barriers(landscape: Landscape, potential: PointFunction, may_jump: bool) -> tuple[Array, Array]:
    """The faces whose way rises more than β² above both its ends, and the share of their rates that is left.

    The flux takes the potential as linear between centres. A barrier adds to the resistance ∫ exp(φ/β²) instead.
    """
    lattice = landscape.lattice
    if not (probes := affordable_probes(lattice, may_jump)):
        return landscape.hindered, landscape.openings
    rises, walls, heights = [], [], landscape.potential.reshape(lattice.shape)
    for axis, line in enumerate(lattice.lines):
        points = [x[None] for x in lattice.centres]
        summit = np.full(lattice.shape, -np.inf)
        for shares in np.array_split(np.arange(1, probes) / probes, min(probes - 1, 1 + lattice.size // 4096)):
            places = line.wrap(line.centres + line.gaps * shares[:, None])
            points[axis] = places.reshape(len(shares), *lattice.along(axis, line.centres).shape)
            summit = np.fmax(summit, np.fmax.reduce(potential(points), axis=0))
        rises.append(summit > np.maximum(heights, np.roll(heights, -1, axis)) + landscape.temperature)
        walls.append(summit == np.inf)
    faces = np.flatnonzero(lattice.on_faces(rises))
    openings = np.zeros(len(faces))
    finite = np.flatnonzero(~lattice.on_faces(walls)[faces])
    for batch in np.array_split(finite, 1 + len(finite) // 512) if len(finite) else ():
        openings[batch] = _openings(landscape, potential, faces[batch])
    return faces, openings


def _openings(landscape: Landscape, potential: PointFunction, faces: Array) -> Array:
    lattice, shares = landscape.lattice, (np.arange(_POINTS) + 0.5) / _POINTS
    below, above = (cells[faces] for cells in lattice.faces)
    steps = zip(
        lattice.lines, np.unravel_index(below, lattice.shape), np.unravel_index(above, lattice.shape), strict=True
    )
    points = [line.wrap(line.centres[i, None] + (line.gaps[i] * (i != j))[:, None] * shares) for line, i, j in steps]
    low, high = landscape.potential[below, None], landscape.potential[above, None]
    linear = low + (high - low) * shares
    with np.errstate(over="ignore", invalid="ignore"):
        true = np.fmax(potential(points), -np.inf)
        assumed, found = (
            np.logaddexp.reduce((values - low) / landscape.temperature, axis=1) for values in (linear, true)
        )
        return np.exp(np.clip(assumed - found, -600, 0))  # never 0: only a wall parts regions
