"""A case that no generator states, on one grid or mesh: reactions, reinjection, or an open nonlinear flow."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Self

import numpy as np

from fpsolve.errors import FpsolveError, InputError
from fpsolve.generators.generator import Generator
from fpsolve.integrators.lines.integrator import LinesIntegrator, LinesState
from fpsolve.integrators.lines.system import System
from fpsolve.integrators.non_autonomous import PlannedStep, PlannerState
from fpsolve.integrators.state import Batch, SolverState
from fpsolve.levels.frames import Frames
from fpsolve.levels.linear import LinearLevel, in_blocks
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.progress import OnTime


class ReinjectionLevel(LinearLevel):
    """It goes through time by the method of lines. Its steady state and its rates are still those of a generator."""

    is_stepped = True
    fewest_cells_for_thread = 20_000  # below this its many short kernels mostly wait for the GIL

    def is_slow(self, end: float) -> bool:
        return self.scheme.space.size > 2000

    def step_limit_cause(self, step: float) -> str:
        return f"on {self.scheme.space.describe()} the equation allows steps of only {step:.1e}"

    def plan_steps(
        self, finest: Self, own: Self, times: Array, since: PlannerState | None = None
    ) -> Iterator[PlannedStep]:
        yield from ()

    def _integrator(
        self, start: Array, since: LinesState | None = None, *, seeks_limit: bool = False
    ) -> LinesIntegrator:
        system, state = System(self.scheme, self._generators, self.breakpoints), self.scheme.initial_state(start)
        return LinesIntegrator(system, state, self.breakpoints, since, seeks_limit=seeks_limit)

    def _blocks(
        self,
        start: Array,
        times: Array,
        block: int,
        steps: Iterable[PlannedStep],
        since: SolverState | None,
        on_time: OnTime,
    ) -> Iterator[Batch]:
        return in_blocks(self._integrator(start, LinesState.expect(since)).frames(times, on_time), block)


class ReactionLevel(ReinjectionLevel):
    """Of a nonlinear equation. Its steady state is where its start leads, and is sought only on request."""

    @cached_property
    def has_steady_state(self) -> bool:
        case = self._case
        if not (case.terms.is_autonomous and (case.analysis.steady_state or not case.time)):
            return False
        try:
            return self._at_rest is not None
        except FpsolveError:
            if self.leads or case.solver.accuracy:
                raise
            return False

    @cached_property
    def _at_rest(self) -> Frames:
        self._require_way_out()
        with self.naming_negative_source():
            masses, outflow = self._integrator(self._given, seeks_limit=True).limit()
        if not (masses.any() or self._case.initial):
            raise InputError("this is required, since the empty state stays empty", "initial")
        fixed = self.scheme.fixed_masses(0)
        frames = Frames.at_rest(masses if fixed is None else masses + fixed[: len(masses)], outflow)
        # The mass has not quite come to rest, so any flow may be off by what the flows leave unbalanced.
        errors = np.append(np.zeros(1 + len(outflow)), np.full(len(outflow), abs(outflow.sum())))
        return frames._replace(step_errors=errors[None])

    def _require_way_out(self) -> None:
        terms = self._case.terms
        if not terms.sinks or terms.reactions or terms.dirichlet or any(term.is_homogeneous for term in terms.sinks):
            return
        flows = self._integrator(self._given).outflow
        if abs(flows.sum()) > 1e-9 * np.abs(flows).sum():
            raise InputError(
                "this is required, since mass is added and has no way out, so that it never settles", "time"
            )

    def steady(self) -> tuple[Array, Generator]:
        return self._at_rest.masses[0], self.scheme.linear(np.zeros(self.scheme.space.size, bool))

    def at_rest(self) -> Frames:
        return self._at_rest if self.has_steady_state else Frames.at_rest(self.start, np.zeros(self.scheme.sinks))
