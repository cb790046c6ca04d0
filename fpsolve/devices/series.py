"""exp(tA) by the Chebyshev series on the devices. The host picks the substeps, and looks in every few terms."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fpsolve.devices.generator import DeviceGenerator, State
from fpsolve.devices.layout import compiled, compiled_in_place, fetch
from fpsolve.errors import InputError
from fpsolve.integrators.exponential.chebyshev import coefficients
from fpsolve.integrators.exponential.driver import SOLVER_PRECISION, within_reach
from fpsolve.integrators.exponential.series_control import LONGEST, MOST_LOST, SeriesControl
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.progress import OnTime, ignore

MOST_JUMPS = 1e9  # Λt, which is some ten million terms
_LARGE_BLOCK = 1 << 24  # cells on one device, from which memory counts for more than calls


class Reached(NamedTuple):
    """A state whose `cells` lie on the devices, with their L1 `norm` and their `total`."""

    cells: tuple[Any, ...]
    sinks: Array
    norm: float
    total: float


class Recurrence(NamedTuple):
    """The latest two terms, and the partial sum for each frame."""

    older: State
    newer: State
    sums: tuple[State, ...]


def frames_at_once(cells: int) -> int:
    """That one run of the recurrence serves. Each takes a vector."""
    return 4 if cells / jax.device_count() <= _LARGE_BLOCK else 2


def require_not_stiff(top_rate: float, end: float, most_jumps: float = MOST_JUMPS) -> None:
    if top_rate * end > most_jumps:
        cause = f"mass leaves a cell at the rate {top_rate:.1e}, which by t = {end:g} is too stiff for JAX's series"
        raise InputError(f"{cause}; the default engine has implicit steps for that", "solver.engine")


class DeviceChebyshev(SeriesControl):
    """For at most so many `frames` in a substep. With `is_subtracted`, states are deviations from a mass of 1.

    Attributes
    ----------
    supplies
        What the sources of each sink add per unit time.
    """

    def __init__(self, generator: DeviceGenerator, frames: int, *, is_subtracted: bool = False) -> None:
        self._generator, self._frames, self._is_subtracted = generator, frames, is_subtracted
        top_rate, self.supplies = fetch(_totals(generator))
        self.top_rate = float(top_rate) or 1.0
        self._stride = 8 if math.prod(generator.layout.shape) / jax.device_count() > _LARGE_BLOCK / 4 else 16
        super().__init__(self.top_rate, SOLVER_PRECISION, has_source=generator.has_source)

    def advance(self, start: Reached, spans: Array, on_span: OnTime = ignore) -> Iterator[tuple[float, Reached]]:
        """As `driver.Method`. The sinks hold only the losses of this substep."""
        require_not_stiff(self._rate, spans[-1])
        spans = within_reach(spans[: self._frames], min(self._stable_span, LONGEST / self._rate))
        generator, span = self._generator, float(spans[-1])
        weights, tails = coefficients(self._rate * spans)
        weights = np.pad(weights, ((0, self._frames - len(spans)), (0, 0)))
        size = start.norm + (float(fetch(_supplied(generator, spans[0]))) if self._has_source else 0) or 1
        recurrence, peak = _begin(generator, start.cells, weights[:, 0]), 2.0
        for first in range(1, weights.shape[1] - self._stride, self._stride):
            on_span(span * (last := first + self._stride) / weights.shape[1])
            recurrence, norm = _add_terms(generator, self._rate, first, weights[:, first:last], recurrence)
            growth = float(fetch(norm)) / size
            peak = max(peak, growth * tails[-1, last - 8] if math.isfinite(growth) else math.inf)
            if peak >= self._allowed_peak(span):
                break
            if all(self._has_converged(tails[k, last], growth, last, each) for k, each in enumerate(spans)):
                sums = recurrence.sums[: len(spans)]
                del recurrence
                frames = [(float(t), measured(generator, each)) for t, each in zip(spans, sums, strict=True)]
                if peak * last**1.5 > 1e5 and not self._keeps_mass(start, *frames[-1]):
                    peak = self._allowed_peak(span)
                    break
                self._lengthen(span, peak, last)
                return (frames.pop(0) for _ in spans)  # which frees each once it is handed over
        self._shorten(span, peak, last)
        return iter(())

    def _keeps_mass(self, start: Reached, span: float, end: Reached) -> bool:
        mass = (1.0 if self._is_subtracted else start.norm) + span * np.abs(self.supplies).sum()
        return bool(abs(end.total + end.sinks.sum() - start.total - span * self.supplies.sum()) <= MOST_LOST * mass)


def measured(generator: DeviceGenerator, state: State) -> Reached:
    sinks, (norm, total) = fetch((state.sinks, _sizes(generator.layout, state.cells)))
    return Reached(state.cells, sinks, float(norm), float(total))


def next_term(generator: DeviceGenerator, rate: Any, factor: Any, newer: State, older: State) -> State:
    """`factor` · M newer − older, with M = 1 + A/Λ. A source is a state of constant value 1."""
    return jax.tree.map(lambda x, change, y: factor * (x + change / rate) - y, newer, generator(newer.cells), older)


@compiled
def _totals(generator: DeviceGenerator) -> tuple[Any, Any]:
    return generator.top_rate(), generator.supplies()


@compiled
def _sizes(layout: Any, cells: Sequence[Any]) -> tuple[Any, Any]:
    return sum(abs(each).sum() for each in cells), sum(each.sum() for each in cells)


@compiled
def _supplied(generator: DeviceGenerator, span: Any) -> Any:
    """About the mass that the sources bring into the cells in this time."""
    spread = generator.on_all_cells
    held = (abs(spread(part.sources)) / jnp.maximum(spread(part.losses), 1 / span) for part in generator.parts)
    return sum(map(generator.layout.total, held))


@compiled
def _begin(generator: DeviceGenerator, cells: tuple[Any, ...], weights: Any) -> Recurrence:
    first = State(cells, jnp.zeros(generator.sinks))
    scaled = [jax.tree.map(lambda x, factor=factor: factor * x, first) for factor in (0.0, 1.0, *weights)]
    return Recurrence(scaled[0], scaled[1], tuple(scaled[2:]))


@compiled_in_place
def _add_terms(
    generator: DeviceGenerator, rate: Any, first: Any, weights: Any, recurrence: Recurrence
) -> tuple[Recurrence, Any]:
    """From the term `first` on, by `weights` (frame, term). Also the L1 size of the larger of the last two."""

    def add_pair(pair: Any, before: Recurrence) -> Recurrence:
        """Two in a turn, so that each overwrites the one before last, and no vectors change places."""
        older = next_term(generator, rate, jnp.where(first + pair == 1, 1.0, 2.0), before.newer, before.older)
        newer = next_term(generator, rate, 2.0, older, before.newer)
        sums = (
            jax.tree.map(lambda z, x, y, own=own: z + own[2 * pair] * x + own[2 * pair + 1] * y, each, older, newer)
            for each, own in zip(before.sums, weights, strict=True)
        )
        return Recurrence(older, newer, tuple(sums))

    after = lax.fori_loop(0, weights.shape[1] // 2, add_pair, recurrence)
    pairs = zip(after.older.cells, after.newer.cells, strict=True)
    return after, sum(jnp.maximum(abs(x), abs(y)).sum() for x, y in pairs)
