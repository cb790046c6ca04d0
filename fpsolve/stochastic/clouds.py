"""A case's particles, frame by frame. Each frame follows from the case and the frame before it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from itertools import pairwise, product

import numpy as np

from fpsolve.config.case import Case
from fpsolve.errors import InputError
from fpsolve.levels.linear import LinearLevel
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array
from fpsolve.stochastic.batches import in_batches
from fpsolve.stochastic.coefficients import Coefficient
from fpsolve.stochastic.initial_sample import GridSampler
from fpsolve.stochastic.ito_process import Evaluator, ItoProcess
from fpsolve.stochastic.langevin import Langevin
from fpsolve.stochastic.mesh_flow import MeshFlow
from fpsolve.stochastic.mesh_sample import MeshSampler
from fpsolve.stochastic.mesh_walls import MeshWalls
from fpsolve.stochastic.probability_flow import GridFlow
from fpsolve.stochastic.random_numbers import split_key, uniforms
from fpsolve.stochastic.runge_kutta import PathIntegrator
from fpsolve.stochastic.step_selection import PILOT_SIZE, select_steps
from fpsolve.stochastic.walls import GridWalls


class Cloud(ABC):
    """A state is (row, particle): the axes, and then log P if the cloud `carries_density`."""

    def __init__(self, case: Case, level: LinearLevel) -> None:
        assert case.particles and case.times is not None
        self.count, self.carries_density = case.particles.count, case.particles.dynamics == "flow"
        self._process = ItoProcess(case.terms, level.domain, precise=not case.terms.flux.has_noise)
        self._key, self._space = case.particles.seed, level.space
        self._sampler = GridSampler(case, level) if self._space.kind == "grid" else MeshSampler(case, level)
        stops = np.union1d(case.times, level.breakpoints.cuts)
        self._stops = stops[(stops > 0) & (stops <= case.times[-1])]

    def begin(self) -> Array:
        ndim, key = self._space.ndim, split_key(self._key, "start")
        state = np.empty((ndim + self.carries_density, self.count))

        def draw(batch: slice) -> None:
            state[:ndim, batch] = x = self._sampler.draw(key, np.arange(batch.start, batch.stop))
            if self.carries_density:
                state[ndim, batch] = self._sampler.log_density(x)

        in_batches(draw, self.count)
        return state

    def _with_clocks(self, state: Array, batch: slice, time: float) -> Array:
        """A copy of a batch, with a last row for the hazard that each path can survive.

        That is exponentially distributed, and so has no memory. Hence it is drawn afresh at each frame, and not stored.
        """
        clocks = np.zeros(batch.stop - batch.start)
        if self._process.sde.killing or self._process.reactions:
            key = split_key(self._key, "clocks", float(time))
            clocks = -np.log(uniforms(key, np.arange(batch.start, batch.stop), 1))
        return np.vstack([state[:, batch], clocks])

    @abstractmethod
    def advance(self, state: Array, begin: float, end: float, density: Array) -> None:
        """In place, from one frame's time to the next, at which the grid has this density."""


def cloud_of(case: Case, level: LinearLevel) -> Cloud:
    assert case.particles
    with np.errstate(all="ignore"):
        if not case.terms.flux.has_noise:
            return _NoiseFreeCloud(case, level)
        return _ProbabilityFlowCloud(case, level) if case.particles.dynamics == "flow" else _LangevinCloud(case, level)


class _LangevinCloud(Cloud):
    def __init__(self, case: Case, level: LinearLevel) -> None:
        super().__init__(case, level)
        self.plan = []
        if len(self._stops):
            self._langevin = Langevin(self._process, level.breakpoints.samples, self._stops[-1], self.count)
            key = split_key(self._key, "trial")
            start = self._sampler.draw(key, np.arange(np.clip(self.count // 8, 128, PILOT_SIZE)))
            self.plan = select_steps(self._langevin, start, self._stops, self.count, key)
        self._begins = np.array([stretch.begin for stretch in self.plan])

    def advance(self, state: Array, begin: float, end: float, density: Array) -> None:
        plan = self.plan[slice(*np.searchsorted(self._begins, [begin, end]))]
        key, size = split_key(self._key, "paths"), self._langevin.steps_per_block

        def walk(batch: slice) -> None:
            x, ids = self._with_clocks(state, batch, begin), np.arange(batch.start, batch.stop)
            for block in (block for stretch in plan for block in stretch.blocks(key, size)):
                if np.isnan(x[0]).all():
                    break
                self._langevin.advance(x, ids, block)
            state[:, batch] = x[:-1]

        in_batches(walk, self.count)


class _DeterministicCloud(Cloud):
    """Only the killing is random."""

    def __init__(self, case: Case, level: LinearLevel) -> None:
        super().__init__(case, level)
        self._walls = GridWalls(self._process) if self._space.kind == "grid" else MeshWalls(self._process)
        self._reactions = self._process.evaluator(self._process.reactions)
        self._clock_rate = [-self._process.killing] if self._process.sde.killing else []

    def _integrate(self, rates: Evaluator, tolerance: float, state: Array, times: list[float]) -> None:
        integrator = PathIntegrator(rates, self._reactions, self._process, self._walls, tolerance)

        def advance(batch: slice) -> None:
            x = self._with_clocks(state, batch, times[0]) if self._clock_rate else state[:, batch]
            for first, last in pairwise(times):
                integrator.advance(x, first, last, self.count)
            state[:, batch] = x[: len(state)]

        in_batches(advance, self.count)


class _NoiseFreeCloud(_DeterministicCloud):
    """The method of characteristics: d/dt log P = −∇·a − k along each path."""

    def __init__(self, case: Case, level: LinearLevel) -> None:
        super().__init__(case, level)
        process, rates = self._process, list(self._process.drift)
        if self.carries_density:
            rates.append(-sum((part.derivative(axis) for axis, part in enumerate(process.drift)), process.killing))
            for time, axis in product(level.breakpoints.samples[::4], range(self._space.ndim)):
                for cell in self._jumps(process.drift[axis], axis, time)[:1]:
                    place = self._space.describe_cell(int(cell))
                    cause = f'the velocity jumps near {place}, where log P has no rate; smooth it, or use "langevin"'
                    raise InputError(cause, "particles.dynamics")
        self._rates = process.evaluator([*rates, *self._clock_rate])

    def _jumps(self, velocity: Coefficient, axis: int, time: float) -> Array:
        """The cells beside which it jumps; on a grid, only along its own axis."""
        if not isinstance(space := self._space, Lattice):
            return space.cut_cells(lambda points: velocity(np.array(points), time))
        return np.flatnonzero(velocity.jumps(space, axis, time) & (self._process.domain.transmissibility[axis] > 0))

    def advance(self, state: Array, begin: float, end: float, density: Array) -> None:
        stops = self._stops[slice(*np.searchsorted(self._stops, [begin, end], "right"))]
        # A velocity along a surface jumps at every edge, where each further digit would cost several steps.
        self._integrate(self._rates, 1e-6 if self._space.is_surface else 1e-11, state, [begin, *stops])


class _ProbabilityFlowCloud(_DeterministicCloud):
    """It keeps the grid's density, so after the start log P is read from that."""

    def __init__(self, case: Case, level: LinearLevel) -> None:
        super().__init__(case, level)
        process, walls = self._process, self._walls
        self._flow = MeshFlow(level, process, walls) if isinstance(walls, MeshWalls) else GridFlow(level, process)
        self._other_rates = process.evaluator(self._clock_rate)
        if len(self._stops):
            self._snapshots = self._flow.snapshots(self._flow.times(self._stops, self.count))
            self._last = next(self._snapshots)

    def advance(self, state: Array, begin: float, end: float, density: Array) -> None:
        while self._last.time < begin:
            self._last = next(self._snapshots)
        earlier = self._flow.interpolant(self._last)
        while (time := self._last.time) < end:
            self._last = next(self._snapshots)
            later, times = self._flow.interpolant(self._last), [time, self._last.time]
            self._integrate(partial(self._rates, times, [earlier, later]), 1e-6, state[:-1], times)
            earlier = later
        state[-1] = np.where(np.isnan(state[0]), np.nan, self._flow.log_density(density, state[:-1]))

    def _rates(self, ends: list[float], velocities: list[Callable[[Array], Array]], x: Array, t: Array) -> Array:
        share, (early, late) = (t - ends[0]) / (ends[1] - ends[0]), velocities
        velocity = (1 - share) * early(x) + share * late(x)
        return np.vstack([velocity, self._other_rates(x, t)]) if self._clock_rate else velocity
