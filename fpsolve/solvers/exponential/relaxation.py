"""The masses at given times on one set of cells, exact in time to about 1e-10, by whichever method costs less."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Protocol

import numpy as np

from fpsolve.arrays import Array, kernel
from fpsolve.discrete.balanced import Balanced, Chain
from fpsolve.discrete.direct.resolvent import Eliminator
from fpsolve.discrete.landscape import Landscape
from fpsolve.errors import SolverError
from fpsolve.geometry.crop import Crop
from fpsolve.progress import OnTime, ignore
from fpsolve.solvers.exponential.calming import visited_box
from fpsolve.solvers.exponential.chebyshev import Chebyshev
from fpsolve.solvers.exponential.choice import MOST_SETBACKS, Choice
from fpsolve.solvers.exponential.krylov import Krylov
from fpsolve.solvers.iterative.multigrid import Multigrid, StalledError

TIME_TOLERANCE = 1e-10
MOST_NEGATIVE = 5e-10  # the total that may be zeroed
_SETTLED = 1e-12  # the L1 distance to equilibrium never grows, so from here on every frame is the equilibrium
_FAINT = 1e-7  # of the mass; a pass that keeps less has too few digits of it
DRAINED = 1e-40  # mass that counts as none
_MOST_SHORT_PASSES = 12
_FEWEST_TO_CROP, _MOST_LOOKS = 4000, 6  # cells; and passes before which a box is sought


class _Passes(Protocol):
    def advance(self, state: Array, spans: Array, on_span: OnTime) -> Iterator[tuple[float, Array]]:
        """The state at some first few `spans`, or at one before them, or nothing if the pass must be shorter."""


def relax(
    operator: Chain,
    start: Array,
    equilibrium: Array | None,
    times: Array,
    block: int,
    *,
    is_markov: bool = True,
    lean: bool = False,
    landscape: Landscape | None = None,
    on_time: OnTime = ignore,
) -> Iterator[Array]:
    """Blocks of `block` frames of masses (frame, cell and sink), each frame non-negative and of sum 1.

    A `lean` run spends a little time to save memory. If the operator is just that of a `landscape`, the run leaves
    out the heights that the mass cannot reach.
    """

    def methods() -> _Passes:
        if not is_markov:
            return _Implicit(operator)
        whole = _Methods(operator, equilibrium, lean)
        if landscape and equilibrium is not None and _can_crop(landscape):
            return _Cropping(whole, landscape, equilibrium, float(times[-1]))
        return whole

    frames = _frames(operator, start, equilibrium, times, methods, on_time)
    limit = np.zeros(len(start)) if equilibrium is None else equilibrium
    for first in range(0, len(times), block):
        masses = np.empty((min(block, len(times) - first), len(start)))
        for row, time, deviation in zip(masses, times[first:], frames, strict=False):
            if time == 0:
                row[:] = start
            elif not (defect := _restore(deviation, limit, row)) < MOST_NEGATIVE:
                raise SolverError(f"at t = {time:g} the solver lost mass or positivity by {defect:.1e}")
        del deviation
        yield masses


def _frames(
    operator: Chain,
    start: Array,
    equilibrium: Array | None,
    times: Array,
    new_methods: Callable[[], _Passes],
    on_time: OnTime,
) -> Iterator[Array]:
    """The deviation from equilibrium at each time. It has no mass, so the methods' errors add none.

    What sinks have taken is set aside before each pass, so that the tolerance is a share of the mass that is left.
    Where a pass has `overshot` and left too little, the next goes a quarter as far.
    """
    state, now, done = start if equilibrium is None else start - equilibrium, 0.0, 0
    methods, setbacks, cells, taken = None, 0, operator.space.size, np.zeros(len(start))
    overshot: float | None = None
    while done < len(times):
        if operator.sinks:
            taken[cells:] += state[cells:]
            state = np.append(state[:cells], np.zeros(operator.sinks))
        left = np.abs(state[:cells]).sum()
        if times[done] <= now or left < (DRAINED if operator.sinks else _SETTLED):
            yield taken + state * (times[done] <= now)
            done += 1
            continue
        methods = methods or new_methods()
        origin, spans, setbacks = now, times[done : done + 4096] - now, setbacks + 1
        tried, overshot = spans if overshot is None else np.array([overshot / 4]), None
        for count, (span, reached) in enumerate(methods.advance(state, tried, partial(_tell, on_time, origin))):
            kept = _total(reached, cells) / left if operator.sinks else 1.0
            if kept < _FAINT and tried is spans:
                overshot = span - (now - origin)
                break
            state, setbacks = reached, 0
            if kept < TIME_TOLERANCE:  # all of it is noise, and by the frame it would be drained
                state[:cells] = 0
            if span == spans[count]:
                now, done = times[done], done + 1
                yield state + taken if operator.sinks else state
            else:
                now = origin + span
            if kept < 1e-5:
                break
        on_time(now)
        if setbacks > MOST_SETBACKS:
            raise SolverError(f"the solver did not converge after t = {now:g}")


def _tell(on_time: OnTime, origin: float, span: float) -> None:
    on_time(origin + span)


class _Implicit:
    """For an operator with negative rates, on which the series need not converge."""

    def __init__(self, operator: Chain) -> None:
        self._krylov, self._passes = Krylov(Eliminator(operator)), 0

    def advance(self, state: Array, spans: Array, on_span: OnTime) -> Iterator[tuple[float, Array]]:
        window = self._krylov.window(spans)
        self._passes += bool(self._krylov.reach < window[0])
        if self._passes > _MOST_SHORT_PASSES:
            raise SolverError("the density still turns too fast for long steps")
        return self._krylov.advance(state, window)


class _Methods:
    """The series, or Krylov steps by elimination or multigrid, as each pass is cheapest."""

    def __init__(self, operator: Chain, equilibrium: Array | None, lean: bool) -> None:
        self.lean, self._choice = lean, Choice(Chebyshev(operator, equilibrium, lean=lean))
        self._krylov = self._direct = Krylov(Eliminator(operator))
        if equilibrium is not None and sum(count > 1 for count in operator.space.shape) >= 3:
            iterative, unit = Krylov(Multigrid(operator, equilibrium)), np.ones(1)
            if iterative.cost(unit, 1) < self._direct.cost(unit, 1) or not self._direct.fits:
                self._krylov = iterative

    @property
    def top_rate(self) -> float:
        return self._choice.series.top_rate

    def advance(self, state: Array, spans: Array, on_span: OnTime) -> Iterator[tuple[float, Array]]:
        try:
            yield from self._cheapest(state, spans, on_span)
        except StalledError:
            self._krylov = self._direct

    def _cheapest(self, state: Array, spans: Array, on_span: OnTime) -> Iterator[tuple[float, Array]]:
        krylov, window = self._krylov, self._krylov.window(spans)
        repeats = np.count_nonzero(np.diff(spans, prepend=0) < 8 * window[0]) / len(window)
        cost, stake = krylov.cost(window, max(1, repeats)), 1 / 4 if krylov is self._direct else 1 / 16
        times = self._choice.times_for_series(state, window, krylov, cost, stake)
        return krylov.advance(state, window) if times is None else self._choice.series.advance(state, times, on_span)


def _can_crop(landscape: Landscape) -> bool:
    return landscape.space.kind == "grid" and landscape.space.size >= _FEWEST_TO_CROP and not len(landscape.hindered)


class _Cropping:
    """Once the mass has slid down from the heights, passes on the box that it stays in until the `end`."""

    def __init__(self, whole: _Methods, landscape: Landscape, equilibrium: Array, end: float) -> None:
        self._methods, self._landscape, self._equilibrium = whole, landscape, equilibrium
        self._jumps, self._looks = whole.top_rate * end, 0
        self._crop: Crop | None = None

    def advance(self, state: Array, spans: Array, on_span: OnTime) -> Iterator[tuple[float, Array]]:
        if not self._crop and self._looks < _MOST_LOOKS:
            self._look(state)
        if not (crop := self._crop):
            return self._methods.advance(state, spans, on_span)
        within = crop.cut(state)
        within = within - within.sum() * self._equilibrium  # what lay outside goes to the equilibrium
        return ((span, crop.expand(reached)) for span, reached in self._methods.advance(within, spans, on_span))

    def _look(self, state: Array) -> None:
        whole, self._looks = self._landscape, self._looks + 1
        if crop := visited_box(whole.lattice, self._equilibrium, state, self._jumps):
            self._crop, self._equilibrium = crop, crop.cut(self._equilibrium)
            part = Landscape(crop.lattice, crop.cut(whole.potential), whole.temperature)
            self._methods = _Methods(Balanced.of(part) or part.operator, self._equilibrium, self._methods.lean)


@kernel
def _total(masses: Array, count: int) -> float:
    """Of the first few. On a small grid, NumPy's sum would be much of a frame's cost."""
    total = 0.0
    for i in range(count):
        total += masses[i]
    return total


@kernel
def _restore(deviation: Array, equilibrium: Array, masses: Array) -> float:
    """Add the equilibrium back, zero negative masses and scale to 1. Returns by how much that changed them."""
    negative = total = 0.0
    for i in range(len(masses)):
        mass = deviation[i] + equilibrium[i]
        masses[i] = max(mass, 0.0)
        negative += masses[i] - mass
        total += masses[i]
    scale = 1 / total
    for i in range(len(masses)):
        masses[i] *= scale
    return max(abs(total - 1), negative)
