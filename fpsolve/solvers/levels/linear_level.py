"""A linear case on one grid or mesh."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.balanced import Balanced
from fpsolve.discrete.dynamics import Dynamics
from fpsolve.discrete.grid_dynamics import GridDynamics
from fpsolve.discrete.landscape import Equilibrium
from fpsolve.discrete.mesh_dynamics import MeshDynamics
from fpsolve.discrete.operator import Operator
from fpsolve.geometry.lattice import Lattice
from fpsolve.machine import LARGE
from fpsolve.progress import UNLESS_AT_REST, OnTime, ignore
from fpsolve.solvers.checkpoint import Memory
from fpsolve.solvers.exponential.relaxation import TIME_TOLERANCE, relax
from fpsolve.solvers.levels.level import Frames, Level
from fpsolve.solvers.stationary.steady import net_flows, steady_masses
from fpsolve.solvers.stepping.coasting import march
from fpsolve.solvers.stepping.driven import Diary, Step, drive, plan_steps
from fpsolve.solvers.stepping.marching import Marcher

_SLOW = 0.3  # seconds by the cost model


class LinearLevel(Level):
    _steady: tuple[Array, Operator] | None = None

    @cached_property
    def dynamics(self) -> Dynamics:
        if isinstance(self.space, Lattice):
            return GridDynamics(self._case.terms, self.landscape, self._case.absorbing, self.timetable.samples)
        return MeshDynamics(self._case.terms, self.landscape, self._case.absorbing)

    @property
    def settles(self) -> bool:
        """A steady state that takes a solve is not sought where the case declines it."""
        return self.dynamics.settles and (self.dynamics.keeps_gibbs or self._case.analysis.steady_state is not False)

    @property
    def is_stepped(self) -> bool:
        return bool(self.dynamics.carried) or self._case.terms.is_driven

    @property
    def vanishes(self) -> bool:
        return bool(self.dynamics.edges or self.dynamics.carried)

    @property
    def narrows(self) -> Array:
        found = self.dynamics.narrows.values() if isinstance(self.dynamics, GridDynamics) else ()
        return np.concatenate([super().narrows, *found])

    def is_slow(self, end: float) -> bool:
        if self._case.terms.is_driven or not self.is_stepped:
            return self.is_stepped
        return Marcher(self.dynamics, self.dynamics.begin(self.start), self.timetable).seconds_for(end) > _SLOW

    def why_slow(self, step: float) -> str:
        if self.dynamics.carried:
            cause = Marcher(self.dynamics, self.dynamics.begin(self.start), self.timetable).why_slow()
            return cause if self._case.terms.is_driven else f"{cause}. {UNLESS_AT_REST}"
        if self._case.terms.is_driven:
            return f"the coefficients change with t, which takes steps of {step:.1e} on {self.space.describe()}"
        rates = self.dynamics.operator.exit_rates
        fastest = (
            f"mass leaves the cell at {self.space.describe_cell(int(rates.argmax()))} at the rate {rates.max():.1e}"
        )
        return f"{fastest}, and {self.space.describe()} are too many for implicit steps to be quicker"

    def gibbs_of(self, masses: Array | None) -> Equilibrium | None:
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

    def _limit(self) -> Array:
        return self.steady()[0]

    @property
    def start(self) -> Array:
        """Where only the steady state is wanted, it is that."""
        return self._given if self._case.time or (equilibrium := self.equilibrium) is None else equilibrium

    def plan_steps(self, finest: Self, own: Self, times: Array, diary: Diary | None = None) -> Iterator[Step]:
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
        self,
        times: Array,
        block: int,
        steps: Iterable[Step] = (),
        since: Memory | None = None,
        on_time: OnTime = ignore,
    ) -> Iterator[Frames]:
        for count, frames in enumerate(self._blocks(times, block, steps, since or {}, on_time)):
            if count == 0 and times[0] == 0 and self.dynamics.edges:  # before any mass on the boundary has gone
                frames.masses[0], frames.absorbed[0] = self.start, 0
            yield frames

    def _blocks(
        self, times: Array, block: int, steps: Iterable[Step], since: Memory, on_time: OnTime
    ) -> Iterator[Frames]:
        dynamics, cells, start = self.dynamics, self.space.size, self.start
        if self.is_stepped or dynamics.edges:
            start = dynamics.begin(start)
        if dynamics.carried:
            steady = self.steady() if self.settles else None
            frames = march(dynamics, start, steady, times, self.timetable, since, on_time)
        elif dynamics.terms.is_driven:
            frames = drive(dynamics, start, times, self.timetable, steps, since, on_time)
        else:
            start, origin, done = since.get("masses", start), since.get("now", 0.0), 0
            is_plain = dynamics.keeps_gibbs and dynamics.terms.tensor is None
            chain = (Balanced.of(self.landscape) if is_plain else None) or dynamics.operator
            lean = max(cells, self._case.space.size) > LARGE
            plain = self.landscape if is_plain else None
            blocks = relax(
                chain,
                start,
                self.equilibrium,
                times - origin,
                block,
                lean=lean,
                landscape=plain,
                on_time=lambda span: on_time(origin + span),
            )
            for masses in blocks:
                outflow = dynamics.operator.outflow(masses) if dynamics.edges else np.zeros((len(masses), 0))
                when, done = times[done : done + len(masses)], done + len(masses)
                errors, memory = np.full(len(masses), TIME_TOLERANCE), {"masses": masses[-1], "now": when[-1]}
                yield Frames(when, masses[:, :cells], masses[:, cells:], outflow, errors, memory)
            return
        for first in range(0, len(times), block):
            *columns, memories = zip(*islice(frames, block), strict=True)
            when, (masses, outflow, errors) = times[first : first + block], map(np.array, columns)
            yield Frames(when, masses[:, :cells], masses[:, cells:], outflow, errors + TIME_TOLERANCE, memories[-1])
