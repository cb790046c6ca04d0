"""exp(tA) as a Chebyshev series in the stencil, the propagator of Tal-Ezer and Kosloff.

With Λ the fastest exit rate, M = 1 + A/Λ is a Markov matrix, and exp(tA) = Σ cₖ(Λt) Tₖ(M) with Bessel coefficients. The
error falls as exp(−k²/2Λt), so about √(50 Λt) products reach the tolerance, and one run of the recurrence serves many
frames. Where drift dominates, A is far from normal and the terms grow; the series then takes shorter substeps.
"""

import math

import numpy as np

from fpsolve.generators.generator import Generator
from fpsolve.integrators.exponential.driver import SOLVER_PRECISION, Precision, States, l1_norm, within_reach
from fpsolve.integrators.exponential.rate_capping import Stationary
from fpsolve.integrators.exponential.recurrence import RING, Layout, Recurrence
from fpsolve.integrators.exponential.series_control import LONGEST, MOST_LOST, SeriesControl
from fpsolve.runtime import machine
from fpsolve.runtime.arrays import Array, aligned_rows, kernel
from fpsolve.runtime.passes import assign, reduced, scale
from fpsolve.runtime.progress import OnTime, ignore
from fpsolve.runtime.threads import stop_if_abandoned

_LEAN = 14  # rows, below which more frames save more time than a full ring does
_MOST_ROWS, _FEWEST_ROWS = RING + 24, 4
_SURELY_FREE, _ON_MANY_AXES = 5e7, 8.2e8  # bytes


def spare_rows(shape: tuple[int, ...]) -> int:
    """How many vectors of this shape a series may hold: those that fit into a third of the free memory.

    On five or six axes the stencil costs far more than the frames do, and it is memory that limits the grid.
    """
    row = 8 * math.prod(shape)
    most = machine.free_memory() / 3 / row if _MOST_ROWS * row > _SURELY_FREE else math.inf
    return max(int(min(most, _MOST_ROWS, _ON_MANY_AXES / row if len(shape) > 4 else math.inf)), _FEWEST_ROWS)


class Chebyshev(SeriesControl):
    """With a `stationary` distribution, the rates are capped in cells that the planned state cannot reach.

    It holds about so many `rows`, which are terms and frames; by default the `spare_rows`. With few it is lean: it has
    only the terms that the recurrence needs, and nothing between its substeps. `top_rate` stands for the fastest exit
    rate, where negative rates make that too small a Λ.

    Attributes
    ----------
    terms, growth
        Of the latest frame: how many it took, and the last one's size over that of the first.
    """

    def __init__(
        self,
        generator: Generator,
        stationary: Stationary | None,
        *,
        rows: int | None = None,
        precision: Precision = SOLVER_PRECISION,
        top_rate: float = 0.0,
        layout: Layout | None = None,
    ) -> None:
        rows = rows or spare_rows(generator.space.shape)
        self._generator, self._stationary, self._lean = generator, stationary, rows < _LEAN
        self._layout, self._size = layout or Layout.of(generator), generator.space.size
        self._kept: Recurrence | None = None
        self._kept_exits: Array | None = None
        self._frames = min(rows - 2, 6) if self._lean else (rows - RING) // 2 * 2
        links, axes = len(generator.links[0]) if generator.links else 0, len(generator.space.shape)
        self._term_cost = 3e-7 + 2e-9 * links + self._size * (0.6 + 0.3 * axes) * 1e-9 / self._layout.threads**0.7
        self.terms, self.growth = 0, 1.0
        # Λ: of the generator, for the coming substep, and at best, once the mass has left the steep slopes.
        self.top_rate = self._best_rate = top_rate or float(reduced(np.maximum, self._exit_rates())) or 1.0
        super().__init__(self.top_rate, precision, has_source=generator.source is not None)

    def plan(self, state: Array, spans: Array) -> None:
        """Fit Λ to the cells that this state can reach, where that can repay the search."""
        self._rate = self._best_rate = self.top_rate
        span = float(spans[-1])
        if self._stationary and self._size > 2000 and 200 < self.top_rate * span < math.inf:
            rates = self._exit_rates()
            self._rate = self._stationary.lowest_cap(rates, state, span)
            self._best_rate = min(self._rate, self._stationary.lowest_cap(rates, None, span))

    def _exit_rates(self) -> Array:
        rates = self._generator.exit_rates if self._kept_exits is None else self._kept_exits
        self._kept_exits = None if self._lean else rates
        return rates

    def recurrence(self) -> Recurrence:
        """With the Λ that was last planned."""
        if self._kept and self._kept.rate == self._rate:
            return self._kept
        self._kept = None  # free the old one first
        recurrence = Recurrence(self._generator, self._rate, self._layout, is_capped=self._rate < self.top_rate)
        self._kept = None if self._lean else recurrence
        return recurrence

    def reach(self, span: float) -> float:
        """How far the coming substep goes. While Λ may yet fall by much, that is a part of the span."""
        share = self._best_rate / self._rate
        until_replanned = span * share * 2.0 ** min(self._substeps - 2, 99) if share < 0.3 else math.inf
        return min(self._stable_span, LONGEST / self._rate, until_replanned)

    def cost(self, spans: Array, *, at_best: bool = False) -> float:
        """Rough seconds to deliver these frames; `at_best`, with no mass left on steep slopes."""
        span, rate = float(spans[-1]), self._best_rate if at_best else self._rate
        reach = min(LONGEST / rate, math.inf if at_best else self._stable_span)
        substeps = max(len(spans) / self._frames, span / reach, 1)
        return substeps * (5e-4 + self._term_cost * (10 + math.sqrt(50 * rate * min(span / substeps, reach))))

    def span_for(self, cost: float) -> float:
        """How far one substep gets in about that many seconds."""
        return min(self.reach(math.inf), max(cost / self._term_cost, 100) ** 2 / (50 * self._rate))

    def advance(self, state: Array, spans: Array, on_span: OnTime = ignore) -> States:
        """See `driver.Method`."""
        spans = spans[: self._frames]
        frames = self._sum(state, within_reach(spans, self.reach(spans[-1])), on_span)
        if not self._lean:
            return frames
        # The substep frees its terms before anyone works on a frame. The last frame outlives the others.
        return _with_last_copied(list(frames))

    def _sum(self, state: Array, spans: Array, on_span: OnTime) -> States:
        recurrence, cells, sinks = self.recurrence(), self._size, self._generator.sinks
        size = (l1_norm(state, cells) + self._supplied(spans[0])) or 1
        is_odd = len(spans) % 2 and not self._lean  # a full ring is added to two frames at a time
        paired = np.append(spans, spans[-1]) if is_odd else spans
        weights, tails = coefficients(self._rate * paired)
        ring, frames = recurrence.begin(state[:cells], lean=self._lean), aligned_rows(len(weights), len(state), 0)
        done, peak, lost = 0, 2.0, [np.zeros((1, sinks))]
        allowed = self._allowed_peak(spans[-1])
        stride = RING * min(1 + weights.shape[1] // 200, 4)  # terms between looks at the growth
        for last in range(stride, weights.shape[1], stride):
            stop_if_abandoned()
            on_span(spans[-1] * last / weights.shape[1])  # as far as the work has come
            pairs = slice(done if self._lean else done - done % 2, None)
            norm, losses = recurrence.add_terms(ring, max(1, last - stride), last, weights[pairs], frames[pairs])
            growth = norm / size
            lost.append(losses)
            peak = max(peak, growth * tails[-1, last - RING] if math.isfinite(growth) else math.inf)
            while (
                done < len(spans)
                and peak < allowed
                and self._has_converged(tails[done, last], growth, last, spans[done])
            ):
                frame = frames[done, : len(state)]
                scale(frame[:cells], recurrence.roots)
                if sinks:
                    frame[cells:] = state[cells:] + weights[done, :last] @ _sink_terms(lost, self._rate)
                if peak * last**1.5 > 1e5 and not self._keeps_mass(state, frame, spans[done]):
                    peak = allowed
                    break
                frame[recurrence.slowed] = 0  # only error is there, and at such energies it would swamp KL
                self.terms, self.growth = last, growth
                yield float(spans[done]), frame
                weights[done] = 0  # its partner may still take terms
                done += 1
            if peak >= allowed:
                break
            if done == len(spans):
                self._lengthen(spans[-1], peak, last)
                return
        self._shorten(spans[-1], peak, last)

    def _supplied(self, span: float) -> float:
        """About the mass that the source brings into the cells in this time."""
        if not len(source := self._generator.cell_source):
            return 0.0
        return float(np.sum(np.abs(source) / np.maximum(self._generator.loss_rates(), 1 / span)))

    def _keeps_mass(self, state: Array, frame: Array, span: float) -> bool:
        """Round-off builds up most in the slowest modes, and the mass is a sample of it."""
        mass = 1.0 if self._stationary and self._stationary.is_subtracted else l1_norm(state, self._size)
        mass += span * np.abs(self._generator.cell_source).sum()
        return bool(
            abs(reduced(np.add, frame) - reduced(np.add, state) - span * self._generator.supply) <= MOST_LOST * mass
        )


def _with_last_copied(waiting: list[tuple[float, Array]]) -> States:
    """The frames share one array, which must be gone when the next substep starts from the last of them."""
    while len(waiting) > 1:
        yield waiting.pop(0)
    if waiting:
        yield waiting[0][0], assign(np.empty(len(waiting[0][1])), waiting.pop()[1])


def _sink_terms(lost: list[Array], rate: float) -> Array:
    """(term, sink): the recurrence in the sinks, whose second differences are the losses from the term before."""
    differences = np.vstack(lost) * (2 / rate)
    differences[1] /= 2
    return differences.cumsum(axis=0).cumsum(axis=0)


def coefficients(spans: Array) -> tuple[Array, Array]:
    """cₖ = (2 − δₖ₀) exp(−z) Iₖ(z) for each z, and the sums from each k on."""
    weights, tails = np.zeros((2, len(spans), int(math.sqrt(120 * spans[-1])) + 80))
    _bessel(spans, weights, tails)
    return weights, tails


@kernel
def _bessel(spans: Array, weights: Array, tails: Array) -> None:
    """Miller's recurrence for the ratios Iₖ/Iₖ₋₁, scaled so that the series keeps mass."""
    for row, z in enumerate(spans):
        count, ratio, tail = int(math.sqrt(120 * z)) + 80, 0.0, 0.0
        for k in range(count - 1, 0, -1):
            weights[row, k] = ratio = z / (2 * k + z * ratio)
        weights[row, 0] = total = 1.0
        for k in range(1, count):
            weights[row, k] *= weights[row, k - 1] * (2 if k == 1 else 1)
            total += weights[row, k]
        for k in range(count - 1, -1, -1):
            weights[row, k] /= total
            tails[row, k] = tail = tail + weights[row, k]
        # The series is cut here, but its tail is not 0, and terms that have grown enough would still count.
        for k in range(count, tails.shape[1]):
            tails[row, k] = tails[row, count - 1]
