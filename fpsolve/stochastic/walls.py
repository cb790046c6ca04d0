"""The obstacles that a path may meet: the box's ends, walls, and interfaces.

An interface is a face that a path may pass: a thin barrier, or a jump in the potential or the noise.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from fpsolve.mesh.lattice import Line
from fpsolve.runtime.arrays import Array
from fpsolve.stochastic.brownian_bridge import (
    ABSORBS,
    END,
    JOINS,
    MIRRORED,
    REACTS,
    REFLECTS,
    RESISTANCE,
    STICKS,
    Axes,
    WallArrays,
    displace,
)
from fpsolve.stochastic.cell_lookup import CellLookup
from fpsolve.stochastic.ito_process import ItoProcess


class Displaced(NamedTuple):
    """Where steps end, what they have met, and their local times (Robin wall, particle).

    On a surface, `frames` (axis, axis, particle) has the tangential part of each axis, carried along the step.
    """

    ends: Array
    events: Array
    local_times: Array
    frames: Array | None = None

    def pulled_back(self, later: Array, earlier: Array) -> Array:
        """Rates at the ends, whose drift is carried back to where the steps began with the `earlier` ones."""
        if self.frames is None:
            return later
        change = later[:3] - np.einsum("rap,rp->ap", self.frames, earlier[:3])
        return np.vstack([earlier[:3] + np.einsum("rap,ap->rp", self.frames, change), later[3:]])


class Walls(ABC):
    """Of a grid or a mesh."""

    axes: Axes
    has_interfaces = False

    @abstractmethod
    def displace(
        self, x: Array, shift: Array, increment: Array, diffusion: Array, steps: Array, seeds: Array, *, absorb: bool
    ) -> Displaced:
        """For steps with a drift's `shift` and a random `increment`. A path that is absorbed ends at NaN."""

    def slide(self, x: Array, shift: Array, *, absorb: bool = True) -> Displaced:
        """The same without noise."""
        (ndim, count), (x, shift) = x.shape, map(np.ascontiguousarray, (x, shift))
        no_noise = np.zeros(x.shape), np.zeros((ndim, ndim, 1)), np.zeros(count), np.zeros(count, np.int64)
        return self.displace(x, shift, *no_noise, absorb=absorb)

    def sample_points(self, x: Array) -> Array:
        """Where to take the coefficients."""
        return x

    def contact_points(self, x: Array) -> Array:
        """Where to take the `reactions`. On a grid those are confined to their walls already."""
        return x


class GridWalls(Walls):
    """With a `time`, the interfaces at that time count as well. Like walls, they stand on the nearest faces.

    Attributes
    ----------
    obstacles, interfaces
        (axis, space): whether each cell's upper face is one.
    rooms
        For each axis, the distance between the obstacles on both sides of each cell.
    """

    def __init__(self, process: ItoProcess, time: float | None = None) -> None:
        assert isinstance(process.cells, CellLookup)
        lattice, self._cells = process.lattice, process.cells
        rules = np.array([[JOINS if joined else REFLECTS] * 2 for joined in lattice.periodic])
        velocities = np.full(lattice.ndim, -1)
        for position, velocity in process.terms.flux.velocity_axes.items():
            velocities[position] = velocity if lattice.lines[velocity].is_symmetric else -1
        for wall in (side for side in lattice.sides if side.name in process.terms.sticky):
            rules[wall.axis, wall.layer] = STICKS
        for wall in process.sde.absorbing:
            rules[wall.axis, wall.layer] = ABSORBS
        for number, wall in enumerate(process.sde.reactivities):
            rules[wall.axis, wall.layer] = ABSORBS if wall in process.edges else REACTS + number
        faces = np.stack([_faces(process, axis, time) for axis in range(lattice.ndim)])
        self.obstacles, self.interfaces = ~np.isnan(faces[:, RESISTANCE]), np.isfinite(faces[:, RESISTANCE])
        places, obstacles = zip(*map(_next_obstacles, self.obstacles, lattice.lines, range(lattice.ndim)), strict=True)
        self.rooms = [above - below for below, above in places]
        periods = np.where(lattice.periodic, lattice.lengths, np.inf)
        self.axes = Axes(lattice.shape / lattice.lengths, periods, velocities)
        self.has_interfaces = bool(self.interfaces.any())
        self.layout = WallArrays(
            axes=self.axes,
            edges=self._cells.edges,
            counts=self._cells.counts,
            rules=rules,
            reflecting_rules=np.where(rules >= ABSORBS, STICKS, rules),
            places=np.reshape(places, (lattice.ndim, 2, -1)),
            obstacles=np.reshape(obstacles, (lattice.ndim, 2, -1)),
            faces=faces.reshape(lattice.ndim, 3, -1) if self.obstacles.any() else np.zeros((lattice.ndim, 3, 0)),
        )
        beside = [interfaces | np.roll(interfaces, 1, axis) for axis, interfaces in enumerate(self.interfaces)]
        self._beside_interface = np.any(beside, axis=0).ravel() if self.has_interfaces else None

    def sample_points(self, x: Array) -> Array:
        """Beside a jump that is the cell's centre, which is on the right side of it."""
        if self._beside_interface is None:
            return x
        cells, sample_points = self._cells.of(x), x.copy()
        near = np.flatnonzero(self._beside_interface[cells])
        sample_points[:, near] = self._cells.centres(cells[near])
        return sample_points

    def displace(
        self, x: Array, shift: Array, increment: Array, diffusion: Array, steps: Array, seeds: Array, *, absorb: bool
    ) -> Displaced:
        rules = self.layout.rules if absorb else self.layout.reflecting_rules
        return Displaced(*displace(self.layout, rules, x, shift, increment, diffusion, steps, seeds))


def mirrored_axes(events: Array, rows: int) -> Array:
    """(row, point): whether a specular wall has reversed each axis. Rows beyond the axes have not been."""
    return events & (MIRRORED << np.arange(rows))[:, None] > 0


def _faces(process: ItoProcess, axis: int, time: float | None) -> Array:
    domain, lattice, line = process.domain, process.lattice, process.lattice.lines[axis]
    inside, gaps = domain.inside.reshape(lattice.shape), lattice.along(axis, line.gaps)
    transmissibility, faces = domain.transmissibility[axis], np.full((3, *lattice.shape), np.nan)

    def ahead(values: Array) -> Array:
        return np.roll(values, -1, axis)

    if time is not None and axis not in process.terms.flux.velocity_axes:
        jumps = process.potential.jumps(lattice, axis, time) | process.tensor[axis, axis].jumps(lattice, axis, time)
        if (jumps := (jumps | (transmissibility < 1)) & (transmissibility > 0)).any():
            noise = process.diffusion[axis, axis].on_cells(lattice, time)
            noise = np.maximum(noise, 1e-30 * np.nanmax(noise) + 1e-300)
            potential = process.potential.on_cells(lattice, time)
            slope = np.nan_to_num(process.potential.derivative(axis).on_cells(lattice, time))
            rise = ahead(potential) - potential - gaps * (slope + ahead(slope)) / 2  # what the force leaves out
            stretch = np.sqrt(ahead(noise) / noise)
            # The odds of the two sides are those of √D times the density at rest.
            if process.terms.flux.is_ito:
                mean = np.where(np.abs(stretch - 1) > 1e-6, (ahead(noise) - noise) / (2 * np.log(stretch)), noise)
                odds = -rise / mean - np.log(stretch)
            else:
                odds = -rise / np.maximum(process.temperature.on_cells(lattice, time), 1e-300) + np.log(stretch)
            faces[:, jumps] = np.array([gaps * (1 / transmissibility - 1), odds, stretch])[:, jumps]
    faces[RESISTANCE][(transmissibility == 0) & (inside | ahead(inside))] = np.inf
    if not line.periodic or line.cells == 1:
        faces[RESISTANCE].swapaxes(0, axis)[-1] = np.nan
    return faces


def _next_obstacles(obstacles: Array, line: Line, axis: int) -> tuple[Array, Array]:
    """(way, space): the place of the first obstacle below and above each cell, and its face. A ring may have none."""
    turns = np.arange(-1, 2) if line.periodic else np.zeros(1, int)
    marks = np.tile(np.moveaxis(obstacles, axis, -1), len(turns))
    count, own = marks.shape[-1], slice(line.cells * line.periodic, line.cells * (1 + line.periodic))
    below = np.maximum.accumulate(np.where(marks, np.arange(count), -1), axis=-1)
    below = np.insert(below, 0, -1, axis=-1)[..., own]
    above = np.minimum.accumulate(np.where(marks, np.arange(count), count)[..., ::-1], axis=-1)[..., ::-1][..., own]
    found = np.moveaxis(np.array([below, above]), -1, axis + 1)
    ends = (-np.inf, np.inf) if line.periodic else line.edges[[0, -1]]
    places = np.concatenate([[ends[0]], (line.edges[1:] + line.length * turns[:, None]).ravel(), [ends[1]]])
    rows = np.arange(obstacles.size).reshape(obstacles.shape).take([0], axis)
    faces = rows + found % line.cells * math.prod(obstacles.shape[axis + 1 :])
    return places[found + 1], np.where((found < 0) | (found == count), END, faces)
