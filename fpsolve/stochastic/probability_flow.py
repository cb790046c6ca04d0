"""The velocity J/P = a − ∇·D − D∇log P of the probability flow ODE, at and between the frames.

Paths that follow it, and are killed at the equation's rate, have the same density as the Langevin paths. The score
∇log P comes from the grid, so the velocity is of second order in space.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from fpsolve.levels.linear import LinearLevel
from fpsolve.mesh.space import Boundary
from fpsolve.runtime.arrays import Array
from fpsolve.stochastic.budget import require_affordable
from fpsolve.stochastic.coefficients import Tabulated
from fpsolve.stochastic.ghost_nodes import interpolant_on
from fpsolve.stochastic.ito_process import ItoProcess
from fpsolve.terms.sampled import instant

FAINTEST = 1e-14  # of the peak; below it a density is round-off
_TOLERANCE = 1e-3  # on a path's error from taking the velocity as linear in time, over the cloud's width
EXIT = 3.3  # at an absorbing edge the true speed is infinite; this many D/width empties the last cell as fast


class Snapshot(NamedTuple):
    time: float
    masses: Array
    velocities: list[Array]  # on the faces across each axis, the box's ends included; or at a mesh's vertices


class ProbabilityFlow(ABC):
    def __init__(self, level: LinearLevel, process: ItoProcess) -> None:
        self._level, self._process, self._finest = level, process, process.cells.finest

    def times(self, stops: Array, count: int) -> Array:
        """The stops, and enough times between them for the velocity to be linear from each to the next."""
        end, sampled = stops[-1], self._level.scheme.sample(instant(stops[-1] / 2))
        rates = [sampled.noise(axis).max() / width**2 for axis, width in enumerate(self._finest)]
        # The velocity may jump at a cut, so each piece has its own two ends, and a middle to show how it bends.
        breakpoints = self._level.breakpoints
        pieces = [] if sampled.terms.is_autonomous else list(pairwise(breakpoints.cuts))
        stops = np.union1d(stops, [[(a + b) / 2, breakpoints.clear_of_ends(b, a, b)] for a, b in pieces])
        first = 1e-3 * min(end, 1 / max(sampled.noise_scale * max(rates), 1e-300))
        early = np.geomspace(first, end, int(3 * np.log(end / first)))[:-1]
        times = np.unique(np.concatenate([[0], early, end * np.linspace(0, 1, 24)[1:-1] ** 1.1, stops]))
        for _ in range(4):
            errors = self._errors(times)
            if errors.sum() < 2 * _TOLERANCE:
                break
            parts = np.ceil(np.cbrt(errors) * np.sqrt(np.cbrt(errors).sum() / _TOLERANCE)).clip(1, 12).astype(int)
            require_affordable(10 * parts.sum(), parts.sum() * (4 * count + 10 * self._level.space.size))
            finer = (np.linspace(*each, endpoint=False) for each in zip(times, times[1:], parts, strict=False))
            times = np.unique(np.concatenate([*finer, stops]))
            if parts.max() < 12:
                break
        return times

    def _errors(self, times: Array) -> Array:
        errors, window, level = np.zeros(len(times) + 1), list[Snapshot](), self._level
        for place, snapshot in enumerate(self.snapshots(times)):
            if len(window := [*window[-2:], snapshot]) < 3 or not window[1].masses.sum() > 1e-9:
                continue
            before, middle, after = window
            if level.breakpoints.piece_at(before.time) != level.breakpoints.piece_at(after.time):
                continue
            back, ahead = middle.time - before.time, after.time - middle.time
            spreads = np.sqrt(level.space.moments(middle.masses[None] / middle.masses.sum())[1][0].diagonal())
            for axis, (low, centre, high) in enumerate(zip(*(each.velocities for each in window), strict=True)):
                bend = np.abs(centre - (low * ahead + high * back) / (back + ahead)) / (back * ahead)
                mean = self._by_cell(bend, axis) @ np.minimum(middle.masses, before.masses)
                errors[place - 1 : place + 1] += mean / max(spreads[axis], self._finest[axis]) / 12
        return errors[1:-1] * np.diff(times) ** 3

    def snapshots(self, times: Array) -> Iterator[Snapshot]:
        level = self._level
        blocks = level.follow(times, max(1, (1 << 20) // level.space.size), level.plan_steps(level, level, times))
        for time, masses in zip(times.tolist(), chain.from_iterable(block.masses for block in blocks), strict=True):
            within = level.breakpoints.clear_of_ends(time, *level.breakpoints.piece_at(time))
            yield Snapshot(time, masses, self._velocities(masses, within))

    @abstractmethod
    def interpolant(self, snapshot: Snapshot) -> Callable[[Array], Array]:
        """From points (axis, point) to their velocities."""

    @abstractmethod
    def log_density(self, density: Array, x: Array) -> Array:
        """A frame's, at these points."""

    @abstractmethod
    def _by_cell(self, values: Array, axis: int) -> Array:
        """Of values that lie as a snapshot's velocities along this axis do, one for each cell."""

    @abstractmethod
    def _velocities(self, masses: Array, time: float) -> list[Array]: ...


class GridFlow(ProbabilityFlow):
    """Its velocities lie on the cells' faces."""

    def __init__(self, level: LinearLevel, process: ItoProcess) -> None:
        super().__init__(level, process)
        self._lattice, self._inside = level.lattice, level.domain.inside.reshape(level.lattice.shape)

    def interpolant(self, snapshot: Snapshot) -> Callable[[Array], Array]:
        parts = [interpolant_on(self._lattice, v, staggered=a) for a, v in enumerate(snapshot.velocities)]
        return lambda x: np.array([part(x) for part in parts])

    def log_density(self, density: Array, x: Array) -> Array:
        return Tabulated(np.where(self._inside, np.log(np.maximum(density, 1e-300)), np.nan), self._lattice)(x, 0.0)

    def _by_cell(self, values: Array, axis: int) -> Array:
        return np.delete(values, 0, axis).ravel()

    def _velocities(self, masses: Array, time: float) -> list[Array]:
        lattice, sampled = self._lattice, self._level.scheme.sample(instant(time))
        terms, density = sampled.terms, (masses / lattice.volumes).reshape(lattice.shape)
        logs = np.log(np.maximum(density, FAINTEST * density.max() + 1e-300))
        potential, velocities = np.broadcast_to(sampled.potential, lattice.shape), []
        chemical = potential + sampled.temperature * logs

        def derivative(values: Array, axis: int) -> Array:
            return lattice.partial_derivative(np.where(self._inside, values, np.nan), axis)

        for axis, line in enumerate(lattice.lines):
            here, gaps = np.broadcast_to(sampled.noise(axis), lattice.shape), lattice.along(axis, line.gaps)
            there, cross = np.roll(here, -1, axis), np.zeros(lattice.shape)
            if terms.flux.is_ito:
                rise = np.roll(potential, -1, axis) - potential + there - here
                mean = np.where(np.abs(there - here) > 1e-5 * here, (there - here) / np.log(there / here), here)
                rise += mean * (np.roll(logs, -1, axis) - logs)
            else:
                rise = 2 / (1 / here + 1 / there) * (np.roll(chemical, -1, axis) - chemical)
            for other in (j for i, j in terms.flux.tensor or () if i == axis != j):
                entry = np.broadcast_to(sampled.matrix[..., axis, other], lattice.shape)
                if terms.flux.is_ito:
                    cross += derivative(entry, other) + entry * derivative(logs, other)
                else:
                    cross += entry * derivative(chemical, other)
            upper = sampled.drift_to_next(axis) - rise / gaps - (cross + np.roll(cross, -1, axis)) / 2
            upper = upper * self._level.domain.transmissibility[axis]
            for other in set(range(lattice.ndim)) - {axis} if not self._inside.all() else ():
                # Paths slip along a wall, so the faces within it take the speed of those beside them.
                upper = np.where(self._inside | np.roll(self._inside, -1, axis), upper, _beside(upper, other))
            velocities.append(np.concatenate([upper.take([-1], axis), upper], axis))
        for position, velocity in terms.flux.velocity_axes.items():  # also on the walls, which turn the paths back
            velocities[position] = lattice.centres[velocity] + np.zeros_like(velocities[position])
        for wall in [*self._process.sde.absorbing, *self._process.sde.reactivities]:
            if wall.axis not in terms.flux.velocity_axes:
                speed = wall.side * self._exit_speed(wall, time)
                np.moveaxis(velocities[wall.axis], wall.axis, 0)[wall.layer] = speed
        return velocities

    def _exit_speed(self, wall: Boundary, time: float) -> Array:
        """At a Robin wall it is κ, up to the speed that stands for an absorbing one."""
        lattice, process, axis = self._lattice, self._process, wall.axis
        evaluate = process.evaluator([process.drift[axis], process.diffusion[axis, axis]])
        drift, noise = evaluate(lattice.flat_points[lattice.cells_at(wall)].T, time)
        speed = np.maximum(wall.side * drift, 0) + EXIT * noise / lattice.lines[axis].widths[wall.layer]
        if reactivity := process.sde.reactivities.get(wall):
            speed = np.fmin(speed, reactivity.at_points(lattice.boundary_points(wall), time))
        return speed.reshape(np.delete(lattice.shape, axis))


def _beside(values: Array, axis: int) -> Array:
    """Where values are 0, those next to them along an axis."""
    return np.where(values == 0, np.roll(values, 1, axis) + np.roll(values, -1, axis), values)
