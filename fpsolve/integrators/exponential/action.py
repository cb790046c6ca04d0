"""The solution of dm/dt = A m + s at given times, exact in time to about 1e-10 and stable for any time."""

from collections.abc import Callable, Iterator

import numpy as np

from fpsolve.errors import EmptiedError, SolverError
from fpsolve.generators.domain import Domain
from fpsolve.generators.generator import Generator
from fpsolve.integrators.exponential.cropping import Cropping
from fpsolve.integrators.exponential.driver import DRAINED, Driver, Method, l1_norm
from fpsolve.integrators.exponential.method_choice import MethodChoice
from fpsolve.integrators.exponential.rate_capping import Stationary
from fpsolve.integrators.exponential.shift_invert import ArnoldiAlone
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array, kernel, unsigned
from fpsolve.runtime.passes import assign, elementwise, over_cells, reduced, scale
from fpsolve.runtime.progress import OnTime, ignore

TIME_TOLERANCE = 1e-10
MOST_NEGATIVE = 5e-10  # the total that may be zeroed
MOST_RIPPLES = 2e-3  # the share of negative mass past which a high-order flux is oscillating at a front
_MOST_SIGNED_SUBSTEPS = 10_000  # many, since a signed state has no explicit steps to fall back on
SETTLED = 1e-12  # the L1 distance to equilibrium never grows, so from here on every frame is the equilibrium


def exponential_action(
    generator: Generator,
    start: Array,
    equilibrium: Array | None,
    times: Array,
    block: int,
    *,
    is_markov: bool = True,
    rows: int | None = None,
    domain: Domain | None = None,
    method: Method | None = None,
    on_time: OnTime = ignore,
    on_ripples: Callable[[float], None] | None = None,
) -> Iterator[Array]:
    """Yields blocks of `block` states (frame, cell and sink), with no negative mass in a cell.

    `rows` are those of `Chebyshev`. If the jumps are just those of a `domain`, the run leaves out
    the cells that the mass cannot reach. A `method` takes the place of the choice by cost.

    A generator with negative rates may leave ripples below 0 in the tails. Given `on_ripples`, it is told how much of
    the mass each frame has there, and up to `MOST_RIPPLES` are zeroed.
    """

    def cheapest() -> Method:
        if not is_markov:
            return ArnoldiAlone(generator)
        stationary = None if equilibrium is None else Stationary(equilibrium, is_subtracted=True)
        if domain and generator.sinks and generator.source is None:
            stationary = Stationary(domain.equilibrium().masses, is_subtracted=False)
        if domain and stationary and Cropping.suits(domain):
            return Cropping(generator, domain, stationary, float(times[-1]), rows)
        return MethodChoice.of(generator, stationary, rows)

    cells, source, may_empty = generator.space.size, generator.source, generator.can_empty
    visited = with_times_between(times) if may_empty else times
    states = _states(generator, start, equilibrium, visited, lambda: Driver(generator, method or cheapest()), on_time)
    frames = zip(visited.tolist(), states, strict=True)
    total, gross_supply = float(reduced(np.add, start[:cells])), float(np.abs(generator.cell_source).sum())

    def restore(time: float, deviation: Array, base: Array, masses: Array) -> None:
        defect = _restore(deviation, base, masses, total + time * generator.supply)
        if may_empty:
            require_non_negative(generator, deviation, time)
        if on_ripples:
            on_ripples(defect)
        allowed = MOST_RIPPLES if on_ripples else MOST_NEGATIVE
        if not defect <= allowed * (total + time * gross_supply) + (0 if gross_supply else DRAINED):
            raise SolverError(f"at t = {time:g} the solver lost mass or positivity by {defect:.1e}")

    for first in range(0, len(times), block):
        block_times = times[first : first + block]
        masses = np.empty((len(block_times), len(start)))
        for row, wanted in zip(masses, block_times.tolist(), strict=True):
            for time, (deviation, base) in frames:
                if time == 0:
                    assign(row, start)[cells:] = 0
                else:
                    restore(time, deviation, base, row)
                if time == wanted:
                    break
        del deviation
        masses[:, cells:] += start[cells:]
        if source is not None:
            masses[:, cells:] += np.outer(block_times, source[cells:])
        yield masses
        del masses, row  # before the next are made


def signed_action(
    generator: Generator, start: Array, steady: Array | None, times: Array, *, is_markov: bool = True
) -> Iterator[Array]:
    """As `exponential_action`, one state at a time, from a start of either sign. Nothing is put right afterwards.

    If there are `steady` masses, the start must sum to 0.
    """

    def driver() -> Driver:
        stationary = None if steady is None else Stationary(steady, is_subtracted=True)
        if is_markov:
            return Driver(generator, MethodChoice.of(generator, stationary))
        return Driver(generator, ArnoldiAlone(generator, _MOST_SIGNED_SUBSTEPS))

    cells = generator.space.size
    for time, (deviation, base) in zip(times, _states(generator, start, None, times, driver, ignore), strict=True):
        state = deviation + base
        state[cells:] += start[cells:] + (0 if generator.source is None else time * generator.source[cells:])
        yield state


def require_non_negative(generator: Generator, state: Array, time: float) -> None:
    """Under a negative source, the equation itself can ask for more than a cell holds."""
    masses = state[: generator.space.size]
    if generator.source is not None and -masses[masses < 0].sum() > MOST_NEGATIVE * np.abs(masses).sum():
        raise emptied(generator.space, int(np.argmin(masses / generator.space.volumes)), time)


def emptied(space: Space, cell: int, time: float) -> EmptiedError:
    return EmptiedError(f"takes more than there is: the cell at {space.describe_cell(cell)} is empty by t = {time:.3g}")


def with_times_between(times: Array) -> Array:
    """A cell may run empty and fill again between two frames, most likely just after the start."""
    return np.union1d(times, times[-1] * np.append(np.linspace(0, 1, 17)[1:-1], 0.25 ** np.arange(3, 10)))


def _states(
    generator: Generator,
    start: Array,
    equilibrium: Array | None,
    times: Array,
    new_driver: Callable[[], Driver],
    on_time: OnTime,
) -> Iterator[tuple[Array, Array]]:
    """The state at each time, as a deviation and the base to which that is to be added.

    The base is the equilibrium, if there is one. The deviation then has no mass, so the methods' errors add none. In
    the sinks, the deviation holds the losses of the latest substep, and the base those of the earlier ones.
    """
    cells, driver, now, done = generator.space.size, None, 0.0, 0
    base = np.zeros(len(start)) if equilibrium is None else equilibrium
    state = start if equilibrium is None else elementwise(np.subtract, start, equilibrium)
    if generator.sinks:
        state, base = np.append(state[:cells], np.zeros(generator.sinks)), base.copy()
    at_rest = -1.0 if generator.supplies_cells else DRAINED if generator.sinks else SETTLED

    def on_span(span: float) -> None:
        on_time(origin + span)

    while done < len(times):
        if times[done] <= now or l1_norm(state, cells) < at_rest:
            yield state if times[done] <= now else np.append(np.zeros(cells), state[cells:]), base
            done += 1
            continue
        driver = driver or new_driver()
        origin, spans = now, times[done : done + 4096] - now
        if generator.sinks:
            base[cells:] += state[cells:]
            state[cells:] = 0
        substep = driver.advance(state, spans, on_span)
        for (span, state), wanted in zip(substep, spans, strict=False):
            if span == wanted:
                now, done = times[done], done + 1
                yield state, base
            else:
                now = origin + span
        on_time(now)


def _restore(deviation: Array, base: Array, masses: Array, known: float) -> float:
    """Add the base back, zero negative masses and scale to the `known` sum. Returns how much that changed."""
    negative, total = over_cells(_add_base, len(masses), deviation, base, masses).tolist()
    scale(masses, max(known, 0.0) / total if total else 1.0)
    return float(max(abs(total - known), negative))


@kernel
def _add_base(deviation: Array, base: Array, masses: Array, begin: int, end: int) -> Array:
    """Returns the negative mass that it has zeroed, and the total."""
    negative = total = 0.0
    for i in range(unsigned(begin), unsigned(end)):
        mass = deviation[i] + base[i]
        masses[i] = max(mass, 0.0)
        negative += masses[i] - mass
        total += masses[i]
    return np.array([negative, total])
