"""The stages and the step sizes of SSPRK(10,4), whichever engine holds the masses. `ssprk` describes the method."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from fpsolve.fields.breakpoints import STEADY, Breakpoints
from fpsolve.integrators.controller import ControllerState, ErrorControl, Integrator, Step
from fpsolve.integrators.mass_scaling import Cap
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.caching import cached_method
from fpsolve.terms.terms import Terms

COURANT, _JUMP_COURANT = 0.4, 0.85  # of an Euler step
TRANSIENT = 40  # lifetimes from the last breakpoint to the next frame, from which a loss may count as stiff
_MARGIN = 1.15  # by which the rates may rise within a step
_RESOLVED = 200  # steps per lifetime and per piece between breakpoints, from which their error is below 1e-10
_STEPS_PER_CAP = 24


class StageRates(Protocol):
    """The coefficients at one time. A frequency is the fewest steps per unit time that are stable."""

    @property
    def frequency(self) -> float:
        """The greatest of any cell."""

    @property
    def volume_loss(self) -> float:
        """The greatest rate of an explicit loss that is not through the boundary."""

    @property
    def stiff(self) -> object:
        """Any losses that are taken implicitly."""

    def equals(self, other: Any) -> bool: ...


Vector = TypeVar("Vector")
AnyRates = TypeVar("AnyRates", bound=StageRates)


@dataclass(eq=False)
class SSPRKState(ControllerState):
    cap: float = 0.0  # on the frequency; inf if there is none, and 0 until the first step
    tolerance: float = 0.0  # of the cap
    steps: int = 0


def ten_stages(
    state: Vector, euler: Callable[[Vector, int], Vector], combined: Callable[[float, Vector, float, Vector], Vector]
) -> tuple[Vector, Vector]:
    """The state after a step, and its last stage. `euler` begins at so many sixths of it, and `combined` is ax + by."""
    stage = reduce(euler, (0, 1, 2, 3, 4), state)
    early = combined(0.04, state, 0.36, stage)
    stage = reduce(euler, (2, 3, 4, 5, 6), combined(0.6, state, 0.4, stage))
    return combined(1.0, early, 0.6, stage), stage


def stable_frequencies(courant_rates: Array, exit_rates: Array | float) -> Array:
    return (courant_rates / COURANT + exit_rates / _JUMP_COURANT) / 6


class SSPRKControl(Integrator, Generic[AnyRates]):
    """A step is rejected only if the rates rise past the CFL condition within it, or mass enters the slowed cells.

    `extent` is the most cells along an axis.
    """

    error_control = ErrorControl(order=1, greatest_ratio=1, greatest_growth=math.inf)

    def __init__(self, terms: Terms, extent: int, breakpoints: Breakpoints, since: ControllerState | None) -> None:
        super().__init__(breakpoints, since)
        self._terms, self._extent, self._breakpoints = terms, extent, breakpoints
        since = since if isinstance(since, SSPRKState) else SSPRKState()
        self._cap, self._tolerance, self._steps = since.cap, since.tolerance, since.steps
        self._volume_sinks = [i for i, term in enumerate(terms.sinks) if term not in terms.boundaries]
        self._rates_at, self._is_constant = cached_method(self._find_rates, 8), cached_method(self._find_constancy, 2)

    @property
    def state(self) -> SSPRKState:
        """With the masses, this gives another integrator the same future."""
        return SSPRKState(self.now, self.controller.next_step, self._cap, self._tolerance, self._steps)

    def scaling_errors(self) -> Array:
        """What the slowed cells cost: in L1, then in what each sink has taken, then in each outflow."""
        sinks = len(self._terms.sinks)
        if not 0 < self._cap < math.inf:
            return np.zeros(1 + 2 * sinks)
        return self._held_back() * np.repeat([2, 1, self._cap], [1, sinks, sinks])

    def propose(self, end: float) -> Step:
        first, last = self.controller.piece
        self._transient_rate = TRANSIENT / (min(end, last) - first)  # a faster loss has had its effect by then
        rates = self._rates(self._breakpoints.clear_of_ends(self.now, first, last), self._transient_rate)
        if not (self._steps % _STEPS_PER_CAP or self.controller.rejections):
            self._cap, self._tolerance = self._best_cap(rates)
        frequency, self._stage_rates = self._frequency(rates, self._cap), [rates] * 7
        if not self._terms.is_autonomous:  # so that the steps follow the coefficients, whatever the speeds
            frequency = max(frequency, max(3, self._extent / 32) / (last - first))
        if self._terms.has_sources or self._volume_sinks or rates.stiff:
            stretch = min(end, last) - max(end - self.interval, first)
            frequency += self._frequency_for_exchange(rates, stretch, last - first)
        return self.controller.propose(end, 1 / frequency if frequency else math.inf)

    def attempt(self, step: Step) -> float:
        if not self._terms.is_autonomous:
            times = [self.controller.time_within(step, sixths / 6) for sixths in range(7)]
            self._stage_rates = [self._rates(time, self._transient_rate) for time in times]
        fastest = max(each.frequency for each in self._stage_rates)
        if (ratio := min(fastest, self._cap) * step.length / _MARGIN) > 1:
            return ratio
        if not (needed := self._try(step, is_capped=fastest > self._cap)):
            return 0.0  # since `propose` knows better how long the next may be
        self._cap, self._tolerance = max(needed.frequency, self._cap), needed.tolerance
        return 1.01  # the new cap sets the next step

    def accept(self, step: Step) -> None:
        self._steps += 1

    @abstractmethod
    def _try(self, step: Step, *, is_capped: bool) -> Cap | None:
        """Take the stages. If the cap holds back more than its tolerance in them, return the one that they need."""

    @abstractmethod
    def _find_rates(self, time: float) -> AnyRates: ...

    @abstractmethod
    def _best_cap(self, rates: AnyRates) -> Cap: ...

    @abstractmethod
    def _held_back(self) -> float:
        """The mass that the cap now holds back."""

    def _rates(self, time: float, transient_rate: float) -> AnyRates:
        """Losses that are faster than `transient_rate` may be taken implicitly."""
        return self._rates_at(self._sampling_time(time))

    def _sampling_time(self, time: float) -> float:
        """One for all the times at which the rates are the same."""
        if self._breakpoints is STEADY:
            return 0.0
        return sum(piece) / 2 if self._is_constant(*(piece := self._breakpoints.piece_at(time))) else time

    def _find_constancy(self, first: float, last: float) -> bool:
        """Whether nothing changes within a piece, as between two switches."""
        middle, *others = (self._rates_at(first + share * (last - first)) for share in (0.5, 0.03, 0.31, 0.97))
        return all(middle.equals(other) for other in others)

    def _frequency(self, rates: AnyRates, cap: float) -> float:
        """A loss within the volume does not grow on finer cells, but the steps must shrink with them all the same."""
        return min(rates.frequency, cap) + rates.volume_loss * self._extent / 128

    def _frequency_for_exchange(self, rates: AnyRates, stretch: float, piece: float) -> float:
        """More steps under losses and sources, where the steps may be the only error.

        Richardson's estimate needs their number in each `stretch` between frames to be in proportion to the cells,
        however close the frames are. Once they are so short that their error is negligible, it is enough that no two
        grids take the same.
        """
        enough = _RESOLVED * (1 / piece + rates.volume_loss) * stretch
        count = max(min(self._extent / 4, enough), math.ceil(2 * math.log2(self._extent / 8)), 1)
        return count / stretch + self._extent / 8 / piece
