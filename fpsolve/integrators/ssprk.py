"""Explicit strong-stability-preserving Runge–Kutta steps, for equations with an advected or blended flux.

Ketcheson's SSPRK(10,4) has ten stages and is of fourth order. It is a mean of Euler steps of a sixth of its length, so
it is stable and keeps P ≥ 0 under their CFL condition. It has no estimate of its own error. Instead its steps shrink
with the cells, so that comparing grids measures that too.

A stiff loss is followed only if a frame falls within its transient. Otherwise the Euler steps take it implicitly, which
is of first order, keeps steady states, and is stable at any rate. Fast cells with next to no mass are slowed by
`mass_scaling`, under a cap on the frequency that follows the masses.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from fpsolve.discretisation.scheme import Scheme
from fpsolve.fields.breakpoints import Breakpoints
from fpsolve.fluxes.mp5 import STAGE_WIDTH
from fpsolve.generators.generator import Generator, Loss, combine
from fpsolve.integrators.controller import ControllerState, Step
from fpsolve.integrators.exponential.action import require_non_negative
from fpsolve.integrators.mass_scaling import Cap, CapChoice, Histogram, held_back, slowing
from fpsolve.integrators.ssprk_control import COURANT, TRANSIENT, SSPRKControl, stable_frequencies, ten_stages
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.caching import cached_method
from fpsolve.runtime.passes import assign, elementwise, in_slabs, over_cells

_STIFF = 20  # the least rate of a stiff loss, over the frequency of the steps that the transport needs


class Rates(NamedTuple):
    """The host's `StageRates`."""

    generator: Generator | None  # None if there is only the drift
    speeds: Array
    frequencies: Array  # of each cell
    frequency: float
    least_stiff: float = math.inf  # the rate from which a loss is worth taking implicitly; inf if there is none
    volume_loss: float = 0.0
    stiff: Generator | None = None  # whose losses `generator` lacks

    def equals(self, other: "Rates") -> bool:
        if not np.array_equal(self.speeds, other.speeds):
            return False
        if self.generator and other.generator:
            return self.generator.has_rates_of(other.generator)
        return self.generator is other.generator


class SSPRK104(SSPRKControl[Rates]):
    def __init__(
        self, scheme: Scheme, start: Array, breakpoints: Breakpoints, since: ControllerState | None = None
    ) -> None:
        super().__init__(scheme.terms, max(scheme.space.extent), breakpoints, since)
        self._scheme = scheme
        self._pad, self._size, self._cells = scheme.space.strides[0], len(start), scheme.space.size
        self._state, self._stage, self._spare, self._slowed = np.zeros((4, self._size + 2 * self._pad))
        self.masses[:] = start
        self._device_stages: Any = scheme.engine and scheme.engine.stages(scheme)
        self._has_jumps = scheme.terms.flux.has_noise or not all(term.is_local for term in scheme.terms.others)
        self._speeds_at, self._split_at = lru_cache(1)(scheme.speeds), cached_method(self._split_rates, 8)

    @property
    def masses(self) -> Array:
        return self._within(self._state)

    @property
    def solution(self) -> Array:
        """A copy of the masses, in which what the slowed cells hold back has rejoined the rest."""
        solution = self.masses.copy()
        if 0 < self._cap < math.inf:
            masses = solution[: self._cells]
            masses *= self._slowing_now()
            masses *= self.masses[: self._cells].sum() / (masses.sum() or 1)
        return solution

    def restart(self, masses: Array, time: float) -> None:
        """Go on from a solution that was found in another way."""
        self.masses[:], self.controller.now, self._cap, self._steps = masses, time, 0.0, 0

    def cost(self, span: float, *, at_most: bool = False) -> float:
        """The seconds that so long a time takes, by the cost model; or `at_most`, with no cell slowed."""
        rates = self._rates(self.now, TRANSIENT / (span or math.inf))
        cap = math.inf if at_most else self._cap or self._best_cap(rates).frequency
        frequency = self._frequency(rates, max(cap, self._pace(rates)) if cap < math.inf else cap)
        return span * frequency * (1e-4 + 3e-8 * self._size * self._scheme.space.ndim)

    def crossing_time(self) -> float:
        """About the time in which the fastest of the bulk of the mass crosses the grid."""
        return self._extent / max(self._pace(self._rates(self.now, 0.0)), 1e-300)

    def step_limit_cause(self) -> str:
        """What sets the length of the steps, and where."""
        rates, space = self._rates(self.now, 0.0), self._scheme.space
        frequency = min(rates.frequency, self._cap or self._best_cap(rates).frequency)
        if not frequency or self.controller.piece[1] - self.now < 3 / frequency:
            return f"the coefficients change with t, and explicit steps must follow them on {space.describe()}"
        cell = int(np.argmax(np.where(rates.frequencies >= frequency / 2**0.5, self.masses[: self._cells], -1)))
        is_drift = self._scheme.advection.courant_rates(rates.speeds)[cell] / COURANT > 3 * rates.frequencies[cell]
        cause = f"the {'drift' if is_drift else 'noise'} at {space.describe_cell(cell)}"
        return (
            f"an axis with little or no noise needs explicit steps, which {cause} keeps to {1 / frequency:.1e}; "
            "use wider cells or an earlier end"
        )

    def outflow(self) -> Array:
        """The net flow into each sink."""
        if not self._scheme.sinks:
            return np.zeros(0)
        rates, moving = self._rates(self.now, math.inf), self.masses.copy()
        moving[: self._cells] *= self._slowing_now()
        step, after = 1 / (6 * rates.frequency or 1), self._within(self._spare)
        after[: self._cells], after[self._cells :] = moving[: self._cells], 0
        self._scheme.advection.advect(rates.speeds, moving, step, after)
        return after[self._cells :] / step + (rates.generator.outflow(moving) if rates.generator else 0)

    def accept(self, step: Step) -> None:
        super().accept(step)
        self._state = self._trial

    def _try(self, step: Step, *, is_capped: bool) -> Cap | None:
        if not is_capped:
            self._trial = self._stages(step, None)
            return None
        frequencies = reduce(np.maximum, {id(each): each.frequencies for each in self._stage_rates}.values())
        factors = slowing(frequencies, self._cap)
        self._trial = self._stages(step, factors)
        masses = np.maximum(self.masses, self._within(self._trial))[: self._cells]
        if held_back(factors, masses) <= self._tolerance * masses.sum():
            return None
        return CapChoice(Histogram.of(frequencies, masses, 0.0)).best(self._extent)

    def _held_back(self) -> float:
        return held_back(self._slowing_now(), self.masses[: self._cells])

    def _stages(self, step: Step, factors: Array | None) -> Array:
        """The state after the step, with the cells slowed by these factors."""
        rates, sixth = self._stage_rates, step.length / 6
        result, stage = (self._on_devices if self._device_stages else self._on_host)(rates, factors, sixth)
        if stiff := rates[-1].stiff:
            # A stiff cell forgets the earlier stages, so it tends to the last. Its sinks take the difference.
            masses, taken = np.split(self._within(result), [self._cells])
            stiffness = sixth * stiff.exit_rates * (1 if factors is None else factors)
            excess = (masses - self._within(stage)[: self._cells]) * (stiffness / (1 + stiffness)) ** 2
            masses -= excess
            taken += stiff.lost(excess / np.maximum(stiff.exit_rates, 1e-300))
        return result

    def _on_host(self, rates: Sequence[Rates], factors: Array | None, sixth: float) -> tuple[Array, Array]:
        def euler(stage: Array, sixths: int) -> Array:
            return self._euler(
                stage, rates[sixths], factors, sixth, self._spare if stage is self._stage else self._stage
            )

        return ten_stages(self._state, euler, partial(elementwise, lambda a, x, b, y: a * x + b * y))

    def _on_devices(self, rates: Sequence[Rates], factors: Array | None, sixth: float) -> tuple[Array, Array]:
        result, stage = self._device_stages(self.masses, rates, factors, sixth)
        if rates[-1].generator:
            require_non_negative(rates[-1].generator, result, self.now)
        return np.pad(result, self._pad), np.pad(stage, self._pad)

    def _euler(self, state: Array, rates: Rates, factors: Array | None, step: float, out: Array) -> Array:
        generator, cells, moving = rates.generator, self._cells, state
        if factors is not None:
            in_slabs(np.multiply, self._within(state)[:cells], factors, self._within(moving := self._slowed)[:cells])
        before, after = self._within(moving), self._within(out)
        if generator and self._has_jumps:
            over_cells(combine, cells, generator.stencil, cells, step, moving, 0.0, state, 1.0, out, width=STAGE_WIDTH)
            after[cells:] = self._within(state)[cells:]
        else:
            assign(out, state)
        if generator:
            generator.add_losses(before, step, after)
        self._scheme.advection.advect(rates.speeds, before, step, after)
        if generator and generator.source is not None:
            after += step * generator.source
            if after[:cells].min() < 0:
                require_non_negative(generator, after, self.now)
        if rates.stiff:
            steps = step if factors is None else step * factors
            after[:cells] /= 1 + steps * rates.stiff.exit_rates
            after[cells:] += rates.stiff.lost(steps * after[:cells])
        return out

    def _best_cap(self, rates: Rates) -> Cap:
        if rates.generator and rates.generator.can_empty:  # mass that comes late would look like none
            return Cap(math.inf)
        return CapChoice(Histogram.of(rates.frequencies, self.masses[: self._cells], self._cap)).best(self._extent)

    def _slowing_now(self) -> Array:
        if not 0 < self._cap < math.inf:
            return np.ones(self._cells)
        return slowing(self._rates(self.now, 0.0).frequencies, self._cap)

    def _pace(self, rates: Rates) -> float:
        """The frequency that suits the bulk of the mass, even if that now rests at a stagnation point."""
        moving = rates.frequencies[rates.frequencies > 0]
        slow = 4 * float(np.quantile(moving, 0.05)) if len(moving) else 0.0
        pace = CapChoice(Histogram.of(rates.frequencies, self.masses[: self._cells], 0.0)).pace
        return min(rates.frequency, max(pace, slow))

    def _within(self, padded: Array) -> Array:
        return padded[self._pad : self._pad + self._size]

    def _rates(self, time: float, transient_rate: float) -> Rates:
        rates = self._rates_at(time := self._sampling_time(time))
        if (limit := max(rates.least_stiff, transient_rate)) > 1e290:
            return rates
        return self._split_at(time, 2.0 ** math.ceil(math.log2(limit + 1e-300)))  # rounded, so that it is cached

    def _find_rates(self, time: float) -> Rates:
        scheme = self._scheme
        speeds = self._speeds_at(0.0 if scheme.terms.flux.is_autonomous and not scheme.terms.is_moving else time)
        generator = scheme.generator_when(time) if self._has_jumps or scheme.sinks else None
        if not (generator and (self._has_jumps or generator.source is not None or generator.exit_rates.any())):
            return Rates(None, speeds, *self._stable_frequencies(speeds, 0.0))
        rates = Rates(generator, speeds, *self._stable_frequencies(speeds, generator.exit_rates))
        if not scheme.sinks:
            return rates
        losses = generator.loss_rates()
        least_stiff = _STIFF * self._stable_frequencies(speeds, np.maximum(generator.exit_rates - losses, 0))[1]
        least_stiff = least_stiff if losses.max() > least_stiff else math.inf
        return rates._replace(least_stiff=least_stiff, volume_loss=self._volume_loss(generator))

    def _split_rates(self, time: float, limit: float) -> Rates:
        """With the losses of each cell taken implicitly, if they add up to more than the limit."""
        rates = self._rates_at(time)
        whole = rates.generator
        assert whole
        if not (is_stiff := whole.loss_rates() > limit).any():
            return rates
        mild, stiff = ([Loss(at, each * part[at]) for at, each in whole.losses] for part in (~is_stiff, is_stiff))
        explicit, implicit = whole.with_exchange(mild, whole.source), Generator.without_faces(whole.space)
        stable = self._stable_frequencies(rates.speeds, explicit.exit_rates)
        return Rates(explicit, rates.speeds, *stable, limit, self._volume_loss(explicit), implicit.with_exchange(stiff))

    def _volume_loss(self, generator: Generator) -> float:
        return max((generator.losses[sink].rates.max(initial=0) for sink in self._volume_sinks), default=0.0)

    def _stable_frequencies(self, speeds: Array, exit_rates: Array | float) -> tuple[Array, float]:
        """Of each cell, and the greatest."""
        frequencies = stable_frequencies(self._scheme.advection.courant_rates(speeds), exit_rates)
        return frequencies, float(frequencies.max())
