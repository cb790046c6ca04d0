"""SSPRK steps of masses that stay on the devices. They take every loss explicitly, and go on until the last frame."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fpsolve.devices.evolution import Masses, require_non_negative
from fpsolve.devices.generator import State
from fpsolve.devices.layout import Layout, compiled, fetch
from fpsolve.devices.scheme import DeviceScheme
from fpsolve.devices.stages import Operator, advected, fluxes, slowed, stages
from fpsolve.fields.breakpoints import Breakpoints
from fpsolve.integrators.controller import ControllerState, Step
from fpsolve.integrators.mass_scaling import MOST_LEVELS, Cap, CapChoice, Histogram, slowing
from fpsolve.integrators.ssprk_control import SSPRKControl
from fpsolve.runtime.arrays import Array


class DeviceRates(NamedTuple):
    """The devices' `StageRates`, with the `frequencies` of the cells of each state."""

    operator: Operator
    frequencies: Sequence[Any]
    frequency: float
    volume_loss: float
    can_empty: bool
    stiff: None = None

    def equals(self, other: "DeviceRates") -> bool:
        own, theirs = self.operator, other.operator
        return jax.tree.structure(own) == jax.tree.structure(theirs) and bool(fetch(_equal(own.generator, own, theirs)))


class DeviceSSPRK(SSPRKControl[DeviceRates]):
    def __init__(
        self, scheme: DeviceScheme, start: Masses, breakpoints: Breakpoints, since: ControllerState | None
    ) -> None:
        super().__init__(scheme.model.value.terms, max(scheme.cells.lattice.shape), breakpoints, since)
        self._scheme, self._layout = scheme, scheme.cells.layout
        self._state = State(start.parts, self._layout.copied(start.sinks))

    @property
    def masses(self) -> Masses:
        return Masses(self._state.cells, fetch(self._state.sinks))

    @property
    def solution(self) -> Masses:
        """What the slowed cells hold back has rejoined the rest."""
        factors = self._slowing_now()
        return (
            self.masses._replace(parts=_rejoined(self._layout, self._state.cells, factors)) if factors else self.masses
        )

    def outflow(self) -> Array:
        if not self._terms.sinks:
            return np.zeros(0)
        rates = self._rates(self.now, math.inf)
        step = 1 / (6 * rates.frequency or 1)
        layout, factors = self._layout, self._slowing_now()
        moving = slowed(layout, self._state.cells, factors) if factors else self._state.cells
        return fetch(_outflow(layout, rates.operator, moving, fluxes(layout, rates.operator, moving), step))

    def accept(self, step: Step) -> None:
        super().accept(step)
        self._state = self._trial
        del self._trial

    def _try(self, step: Step, *, is_capped: bool) -> Cap | None:
        layout, rates = self._layout, self._stage_rates
        frequencies = list({id(each): each.frequencies for each in rates}.values())
        factors = _slowing(layout, frequencies, self._cap) if is_capped else None
        self._trial = stages(layout, lambda sixths: rates[sixths].operator, self._state, factors, step.length / 6)[0]
        if any(each.can_empty for each in rates):
            require_non_negative(self._scheme.cells, self._trial.cells, self.now)
        if not factors:
            return None
        both = self._state.cells, self._trial.cells
        held, total = fetch(_held_back(layout, factors, both))
        return None if held <= self._tolerance * total else self._choice(frequencies, both, 0.0)

    def _find_rates(self, time: float) -> DeviceRates:
        operator, frequencies = self._scheme.operator_at(time)
        top, losses, least_source = fetch(_extremes(self._layout, operator, frequencies))
        volume_loss = max((losses[sink] for sink in self._volume_sinks), default=0.0)
        return DeviceRates(operator, frequencies, float(top), float(volume_loss), bool(least_source < 0))

    def _best_cap(self, rates: DeviceRates) -> Cap:
        return Cap(math.inf) if rates.can_empty else self._choice([rates.frequencies], [self._state.cells], self._cap)

    def _choice(self, frequencies: Sequence[Any], masses: Sequence[Any], current: float) -> Cap:
        return CapChoice(fetch(_histogram(self._layout, frequencies, masses, current))).best(self._extent)

    def _held_back(self) -> float:
        return float(fetch(_held_back(self._layout, self._slowing_now(), [self._state.cells]))[0])

    def _slowing_now(self) -> Any:
        is_capped = 0 < self._cap < math.inf
        return _slowing(self._layout, [self._rates(self.now, 0.0).frequencies], self._cap) if is_capped else None


def _greatest(every: Sequence[Sequence[Any]]) -> list[Any]:
    """For each state, over some times."""
    return [reduce(jnp.maximum, own) for own in zip(*every, strict=True)]


@compiled
def _equal(generator: Any, own: Operator, other: Operator) -> Any:
    return reduce(jnp.logical_and, jax.tree.leaves(jax.tree.map(jnp.array_equal, own, other)))


@compiled
def _extremes(layout: Layout, operator: Operator, frequencies: Sequence[Any]) -> tuple[Any, Any, Any]:
    """The greatest frequency, each sink's greatest rate, and the least source."""
    losses = jnp.zeros(operator.generator.sinks)
    for (sink, _), rates in (each for part in operator.generator.parts for each in part.losses.items()):
        losses = losses.at[sink].max(rates.max())
    sources = map(jnp.min, operator.source.cells if operator.source else ())
    return reduce(jnp.maximum, map(jnp.max, frequencies)), list(losses), reduce(jnp.minimum, sources, 0.0)


@compiled
def _slowing(layout: Layout, frequencies: Sequence[Any], cap: Any) -> list[Any]:
    return [slowing(own, cap) for own in _greatest(frequencies)]


@compiled
def _held_back(layout: Layout, factors: Sequence[Any], masses: Sequence[Any]) -> tuple[Any, Any]:
    """With the whole mass."""
    pairs = list(zip(factors, _greatest(masses), strict=True))
    return sum(((1 - own) * each).sum() for own, each in pairs), sum(each.sum() for _, each in pairs)


@compiled
def _histogram(layout: Layout, frequencies: Sequence[Any], masses: Sequence[Any], current: Any) -> Histogram:
    def stacked(every: Sequence[Any]) -> Any:
        return jnp.stack([jnp.broadcast_to(own, layout.shape) for own in _greatest(every)])

    def add_up(levels: Any, weights: Any) -> Any:
        return jnp.zeros(MOST_LEVELS).at[levels].add(weights)

    return Histogram.of(stacked(frequencies), stacked(masses), current, add_up)


@compiled
def _rejoined(layout: Layout, masses: Sequence[Any], factors: Sequence[Any]) -> tuple[Any, ...]:
    moving = [each * own for each, own in zip(masses, factors, strict=True)]
    total, kept = (sum(map(jnp.sum, each)) for each in (masses, moving))
    return tuple(each * total / jnp.where(kept > 0, kept, 1) for each in moving)


@compiled
def _outflow(layout: Layout, operator: Operator, moving: tuple[Any, ...], fluxes: Any, step: Any) -> Any:
    carried = advected(operator, fluxes, step, State(moving, jnp.zeros(operator.generator.sinks))).sinks / step
    return carried + operator.generator.lost(moving) + (operator.source.sinks if operator.source else 0)
