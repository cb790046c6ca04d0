"""A case on one grid or mesh, and what every way of solving it delivers."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.balanced import Balanced
from fpsolve.discrete.dynamics import Dynamics
from fpsolve.discrete.grid_dynamics import GridDynamics
from fpsolve.discrete.landscape import Equilibrium
from fpsolve.discrete.mesh_dynamics import MeshDynamics
from fpsolve.discrete.operator import Operator
from fpsolve.discrete.start import sample_masses
from fpsolve.discrete.terrain import sample_landscape
from fpsolve.discrete.timetable import STEADY, survey
from fpsolve.errors import InputError, located
from fpsolve.geometry.lattice import Lattice
from fpsolve.geometry.space import Space
from fpsolve.machine import CORES, LARGE, Shared, ahead
from fpsolve.model.case import Case
from fpsolve.solvers.checkpoint import AFRESH, Checkpoint, Memory
from fpsolve.solvers.coasting import march
from fpsolve.solvers.driven import Diary, Step, drive, plan_steps
from fpsolve.solvers.marching import Marcher
from fpsolve.solvers.relaxation import TIME_TOLERANCE, relax
from fpsolve.solvers.steady import net_flows, steady_masses
from fpsolve.solvers.transfer import Transfer

_BLOCK = 1 << 17  # numbers in a block of frames
_AHEAD = 1 << 20  # numbers that a level may get ahead of its reader
_SLOW = 0.3  # seconds by the cost model
_FEWEST_SLOW_BLOCKS = 64  # in a run, so that an interruption loses little


class Frames(NamedTuple):
    """For a start of mass 1. Each has the frame as its first axis."""

    masses: Array
    absorbed: Array  # per absorbing edge
    outflow: Array
    error: Array  # in L1; of a single level, only that in time
    memory: Memory  # with which to go on from the last of them; empty if there is no way


class Level:
    """The level that `leads` gives the answer; the others only tell its error."""

    worth_a_thread = 4000  # cells

    def __init__(self, case: Case, space: Space, *, leads: bool = False, smooth_point: bool = False) -> None:
        self._leads = leads
        self._case, self.space, end = case, space, 0.0 if case.times is None else float(case.times[-1])
        self.timetable = survey(case.terms, case.space, end) if case.terms.is_driven and end else STEADY
        self.landscape = sample_landscape(case, space, self.timetable.samples)
        self._given = self.landscape.volumes / self.landscape.volumes.sum()
        if case.initial:
            with located("initial"):
                self._given = sample_masses(case.initial, case.start_density, self.landscape, smooth_point=smooth_point)
        self._steady: tuple[Array, Operator] | None = None
        self.gibbs = self.gibbs_of(self._given if case.initial else None)

    @cached_property
    def dynamics(self) -> Dynamics:
        if isinstance(self.space, Lattice):
            return GridDynamics(self._case.terms, self.landscape, self._case.absorbing, self.timetable.samples)
        return MeshDynamics(self._case.terms, self.landscape, self._case.absorbing)

    @property
    def settles(self) -> bool:
        """Whether there is an `equilibrium`."""
        return self.dynamics.settles

    @property
    def is_stepped(self) -> bool:
        return bool(self.dynamics.carried) or self._case.terms.is_driven

    @property
    def vanishes(self) -> bool:
        """Whether P can reach 0 with a slope."""
        return bool(self.dynamics.edges or self.dynamics.carried)

    @property
    def lattice(self) -> Lattice:
        return self.landscape.lattice

    def is_slow(self, end: float) -> bool:
        """Whether a frame may take much longer than it does to hand it over."""
        if self._case.terms.is_driven or self._case.terms.nonlinear or not self.is_stepped:
            return self.is_stepped
        return Marcher(self.dynamics, self.dynamics.begin(self.start), self.timetable).seconds_for(end) > _SLOW

    def gibbs_of(self, masses: Array | None) -> Equilibrium | None:
        """The limit of these masses, where that is a Gibbs density."""
        if not self.dynamics.keeps_gibbs:
            return None
        mobile = None if self._case.terms.tensor is None else self.dynamics.operator
        return (replace(self.landscape, mobile=mobile) if mobile else self.landscape).equilibrium(masses)

    def steady(self) -> tuple[Array, Operator]:
        """The limit of an equation that settles, and its chain."""
        if self.gibbs:
            return self.gibbs.masses, self.dynamics.operator
        self._steady = self._steady or steady_masses(self.dynamics, self._given)
        return self._steady

    @property
    def equilibrium(self) -> Array | None:
        return self.gibbs.masses if self.gibbs else self._limit() if self.settles else None

    def _limit(self) -> Array:
        return self.steady()[0]

    @property
    def start(self) -> Array:
        """Where only the steady state is wanted, it is that."""
        return self._given if self._case.time or (equilibrium := self.equilibrium) is None else equilibrium

    def plan_steps(self, finest: "Level", own: "Level", times: Array, diary: Diary | None = None) -> Iterator[Step]:
        """With an error well under that which a grid like `own` usually has, and less still where that is cheap."""
        tolerance = min((1 if own.space.size < 20_000 else 8) / max(own.space.extent) ** 2, 3e-4)
        if accuracy := self._case.solver.accuracy:
            tolerance = accuracy / self._case.mass / 8
        yield from plan_steps(
            self.dynamics, self.dynamics.begin(self.start), finest.dynamics, times, self.timetable, tolerance, diary
        )

    def current(self) -> Array:
        masses, chain = self.steady()
        return self.dynamics.current(chain, *net_flows(chain, masses))

    def follow(
        self, times: Array, block: int, steps: Iterable[Step] = (), since: Memory | None = None
    ) -> Iterator[Frames]:
        """From the start, or else `since` an earlier frame that left this memory."""
        for count, frames in enumerate(self._blocks(times, block, steps, since or {})):
            if count == 0 and times[0] == 0 and self.dynamics.edges:  # before any mass on the boundary has gone
                frames.masses[0], frames.absorbed[0] = self.start, 0
            yield frames

    def _blocks(self, times: Array, block: int, steps: Iterable[Step], since: Memory) -> Iterator[Frames]:
        dynamics, cells, start = self.dynamics, self.space.size, self.start
        if self.is_stepped or dynamics.edges:
            start = dynamics.begin(start)
        if dynamics.carried:
            frames = march(dynamics, start, self.steady() if dynamics.settles else None, times, self.timetable, since)
        elif dynamics.terms.is_driven:
            frames = drive(dynamics, start, times, self.timetable, steps, since)
        else:
            start, spans, done = since.get("masses", start), times - since.get("now", 0.0), 0
            is_plain = dynamics.keeps_gibbs and dynamics.terms.tensor is None
            chain = (Balanced.of(self.landscape) if is_plain else None) or dynamics.operator
            lean = max(cells, self._case.space.size) > LARGE
            for masses in relax(chain, start, self.equilibrium, spans, block, lean=lean):
                outflow = dynamics.operator.outflow(masses) if dynamics.edges else np.zeros((len(masses), 0))
                done += len(masses)
                errors, memory = np.full(len(masses), TIME_TOLERANCE), {"masses": masses[-1], "now": times[done - 1]}
                yield Frames(masses[:, :cells], masses[:, cells:], outflow, errors, memory)
            return
        while rows := list(islice(frames, block)):
            *columns, memories = zip(*rows, strict=True)
            masses, outflow, errors = map(np.array, columns)
            yield Frames(masses[:, :cells], masses[:, cells:], outflow, errors + TIME_TOLERANCE, memories[-1])

    def transfer_to(self, other: "Level") -> Transfer:
        return Transfer(self.landscape, self.gibbs, other.landscape, vanishes=self.vanishes)

    def sharpness(self, masses: Array) -> Array:
        """Per axis, about a cell's width over that of the density's peaks."""
        lattice = self.lattice
        marginals = (lattice.marginal(masses, [axis])[0] / line.widths for axis, line in enumerate(lattice.lines))
        return np.sqrt([np.abs(np.diff(density, 2)).sum() / density.sum() for density in marginals])

    def peclet(self) -> Array:
        """Per axis, the mean step of φ/β² from cell to cell under the start. The domain must have no walls."""
        start, potential = (values.reshape(self.lattice.shape) for values in (self.start, self.landscape.potential))
        steps = (np.abs(np.diff(potential, axis=axis)) * np.delete(start, -1, axis) for axis in range(start.ndim))
        return np.array([step.sum() for step in steps]) / self.landscape.temperature


@dataclass(frozen=True, eq=False)
class Solution:
    """On the cells of `level`. `blocks` yields the frames after a checkpoint, with their whole estimated error."""

    method: str
    level: Level
    equilibrium: Array | None
    blocks: Callable[[Checkpoint], Generator[Frames, None, None]]
    current: Callable[[], tuple[Array, float]]  # of a steady state that is no Gibbs density, and its mean error
    plan: Memory = field(default_factory=dict)  # the cells that a search for an accuracy has found


class Relaxations(ExitStack):
    """Levels of at most `cells` cells, cut into the same blocks of frames. They run side by side, if neither
    too small to repay a thread nor so large that memory matters more.

    `steps` are planned only if a level asks for them.
    """

    def __init__(
        self,
        times: Array,
        cells: int,
        steps: Callable[[Array, Diary], Iterator[Step]],
        since: Checkpoint = AFRESH,
        *,
        is_slow: bool,
    ) -> None:
        super().__init__()
        most = len(times) // _FEWEST_SLOW_BLOCKS if is_slow else len(times)
        self._times, self._cells, self._block = times[since.frames :], cells, max(1, min(_BLOCK // cells, most))
        self._since, self._diary = since.memory, Diary(since.memory.get("steps", {}), {})
        self._steps = Shared(steps(self._times, self._diary))
        self._streams: dict[Level, Iterator[Frames]] = {}

    def start(self, level: Level) -> Iterator[Frames]:
        if level not in self._streams:
            if self._since and _name(level) not in self._since:
                raise InputError("the error is now estimated on cells that the checkpoint lacks; delete the checkpoint")
            blocks = level.follow(self._times, self._block, self._steps, self._since.get(_name(level)))
            if CORES > 1 and self._cells >= level.worth_a_thread and (self._cells <= LARGE or level.is_stepped):
                blocks = self.enter_context(closing(ahead(blocks, max(1, _AHEAD // (self._block * self._cells)))))
            self._streams[level] = blocks
        return self._streams[level]

    def together(self, levels: Sequence[Level]) -> Iterator[tuple[Sequence[Frames], Memory]]:
        """Each block on every level, and the memory of them all."""
        done = 0
        for blocks in zip(*map(self.start, levels), strict=True):
            times, done = self._times[done : done + len(blocks[0].error)].tolist(), done + len(blocks[0].error)
            planned = [self._diary.reached.pop(time, {}) for time in times][-1]
            memory = {_name(level): block.memory for level, block in zip(levels, blocks, strict=True)}
            yield blocks, memory | {"steps": planned} if times[-1] > 0 else {}


def _name(level: Level) -> str:
    return " by ".join(map(str, level.space.shape))
