"""Breakpoints in time: they cut a run into pieces, within each of which the coefficients are smooth and slow.

A piece is halved until a polynomial of degree 5 fits the coefficients at its Chebyshev points and at all events. A step
never spans two pieces, so it cannot miss a pulse or straddle a jump.

A thin shape that travels is a pulse at every place that it passes, but no pulse to the means over the cells. Where only
those count, the pieces follow its height, and otherwise only keep a step from carrying it far.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from fpsolve.errors import FpsolveError, located
from fpsolve.expressions.events import find_events, may_pulse, too_fast
from fpsolve.expressions.formula import Formula
from fpsolve.expressions.intervals import Interval
from fpsolve.expressions.separation import separate
from fpsolve.expressions.translation import only_travels
from fpsolve.fields.field import Field, FormulaField
from fpsolve.mesh.quasi_random import scattered
from fpsolve.mesh.space import Space
from fpsolve.mesh.tiles import Boxes, Pieces, first_of_each
from fpsolve.runtime.arrays import Array, batches
from fpsolve.runtime.progress import LONG, listener

_SHORTEST = 1e-12  # as a share of the run; a jump is placed this finely
_SAMPLES = 2048  # over the whole run, so that two fall within a thousandth of it
_ROUGH_SAMPLES = 256
_FEWEST = 17  # in a piece
_PLACES = 128
_DEGREE = 5
_MISFIT = 1e-3  # of a coefficient's range at that place, within the piece
_NEGLIGIBLE = 1e-5  # of its greatest range; a piece's counts as no less
_CUTS_PER_PULSE, _FEW_CUTS = 8, 64
_MOST_FITS = 300_000
_FORECAST_AFTER = 1000  # pieces, from which their pace is believed
_SECONDS_PER_PIECE, _SECONDS_PER_CELL = 0.02, 1.6e-6  # of the steps through one


@dataclass(frozen=True, eq=False)
class Breakpoints:
    cuts: Array  # the ends of the pieces, from 0 on

    @property
    def samples(self) -> list[float]:
        """A few times that show what the coefficients do."""
        if self.cuts[-1] in (0, np.inf):
            return [0.0]
        places = np.linspace(0, len(self.cuts) - 1, min(3 * len(self.cuts), 24), endpoint=False) + 0.15
        return [0.0, *np.interp(places, np.arange(len(self.cuts)), self.cuts).tolist()]

    def piece_at(self, time: float) -> tuple[float, float]:
        place = min(int(self.cuts.searchsorted(time, "right")), len(self.cuts) - 1)
        return float(self.cuts[place - 1]), float(self.cuts[place])

    def clear_of_ends(self, time: float, first: float, last: float) -> float:
        """Moved just into a piece, since at its very end a coefficient may have jumped."""
        margin = min(3 * _SHORTEST * self.cuts[-1], (last - first) / 2) if last < np.inf else 0.0
        return float(min(max(time, first + margin), last - margin))


STEADY = Breakpoints(np.array([0, np.inf]))


@lru_cache(maxsize=1)  # every level of a run asks
def find_breakpoints(
    coefficients: tuple[Field, ...], space: Space, end: float, averaged: tuple[Field, ...] = ()
) -> Breakpoints:
    """Of the `averaged` coefficients, only the means over the cells count."""
    if not (values := [value for value in coefficients if value.depends_on_time]):
        return Breakpoints(np.array([0, end]))
    places = list(space.scatter(scattered(_PLACES, space.ndim))[0].T)
    places = list(np.hstack([places, *(_hidden_peaks(value, space, places, end) for value in values)]))

    def forecast(pieces: int, reached: float) -> None:
        """Each piece takes a few steps, so their number alone shows that a run will be long."""
        total = pieces * end / reached
        seconds = total * (_SECONDS_PER_PIECE + _SECONDS_PER_CELL * space.size)
        if pieces == _FORECAST_AFTER and seconds > LONG:
            cause = f"the coefficients turn some {total:.0e} times by t = {end:g}, and the steps must follow each turn"
            listener().forecast_seconds(seconds, cause)

    named = dict(zip(space.names, places, strict=True))
    try:
        cuts = find_cuts(values, named, 0.0, end, on_cut=forecast)
        ranges = [_Range.of(value, space) if value in averaged else value for value in values]
        if len(cuts) > _FEW_CUTS and ranges != values:
            cuts = min(cuts, np.union1d(cuts[::_CUTS_PER_PULSE], find_cuts(ranges, named, 0.0, end)), key=len)
    except FpsolveError as error:
        error.key = error.key or values[0].key
        raise
    return Breakpoints(cuts)


class _Range(FormulaField):
    """A formula's least and greatest value in a whole space, as two columns in place of its values at any points."""

    def __init__(self, formula: Formula, space: Space) -> None:
        super().__init__(formula, space.names)
        self._box = [(low, high) for low, high in space.bounds]

    @classmethod
    def of(cls, field: Field, space: Space) -> Field:
        """The field itself, unless it travels and its range shows all else that it does."""
        formula = field.expression
        return cls(formula, space) if formula and only_travels(formula) and not separate(formula, "t") else field

    def __call__(self, points: Sequence[Array], time: Any = 0.0) -> Array:
        return np.hstack(np.broadcast_arrays(*self.bounds(self._box, Interval(time, time)), time)[:2])


def _hidden_peaks(field: Field, space: Space, places: list[Array], end: float) -> Array:
    """(axis, place): where a formula at some time lies far outside all that it shows at these places.

    A pulse that is thin in space too would be missed at all of them.
    """
    formula, names = field.expression, [*space.names, "t"]
    if not (formula and len(formula.variables) > 1 and may_pulse(formula)):
        return np.zeros((space.ndim, 0))
    seen = np.nan_to_num(field([x[:, None] for x in places], end * scattered(16, 1)[:, 0]), posinf=0, neginf=0)
    # Quantiles, so that one lucky hit hides no other peak.
    lowest, highest = np.quantile(seen, [0.01, 0.99], method="nearest")

    def excess(pieces: Pieces) -> Array:
        *sides, times = pieces.sides
        low, high = field.bounds(sides, Interval(*times))
        beyond = np.maximum(high - highest, lowest - low) - 2 * (highest - lowest)
        return np.broadcast_to(np.where(beyond < np.inf, beyond, 0), pieces.owners.shape)

    axes = [axis for axis, name in enumerate(names) if name in formula.variables]
    parts = int(512 ** (1 / len(axes)))
    ranges = enumerate([*space.bounds, (0, end)])
    boxes = Boxes([np.linspace(low, high, 1 + (parts if axis in axes else 1)) for axis, (low, high) in ranges], axes)
    found = boxes.search(np.arange(parts ** len(axes)), lambda pieces: excess(pieces) > 0, halvings=24)
    chosen = first_of_each(found.owners, -excess(found), 1)[: _PLACES // 2]
    return np.unique(found.corners[:-1, :, chosen].mean(axis=1), axis=1)


def find_cuts(
    values: Sequence[Field],
    places: Mapping[str, Array],
    begin: float,
    end: float,
    *,
    rough: bool = False,
    on_cut: Callable[[int, float], None] = lambda pieces, reached: None,
) -> Array:
    """The ends of the pieces within which these values are smooth and slow at these places.

    A `rough` search is quick, and cuts no finer than it takes to land within each pulse that it sees.
    """
    signals = _Signals(values, places, np.linspace(begin, end, (_ROUGH_SAMPLES if rough else _SAMPLES) + 1))
    shortest = max(_SHORTEST * max(abs(begin), abs(end)), (end - begin) / (4 * _ROUGH_SAMPLES) if rough else 0)
    cuts, pending = [begin], np.union1d(signals.beside_jumps, [begin, end])[:0:-1].tolist()
    while pending:
        if pending[-1] - cuts[-1] > shortest and not signals.are_smooth(cuts[-1], pending[-1]):
            pending.append((cuts[-1] + pending[-1]) / 2)
            continue
        cut = pending.pop()
        if len(cuts) > 1 and signals.are_smooth(cuts[-2], cut):
            cuts.pop()
        cuts.append(cut)
        on_cut(len(cuts) - 1, cut)
    ends = np.array(cuts)
    return ends if rough else np.concatenate([[begin], ends[1:-1][np.diff(ends)[1:] > 2 * shortest], [end]])


class _Signals:
    """The values in time at each place; and any part of a formula that has only `t` in it."""

    def __init__(self, values: Sequence[Field], places: Mapping[str, Array], times: Array) -> None:
        self._values, self._places, self._times, self._fits = values, places, times, 0
        events = [find_events(each.expression, places, times[0], times[-1]) for each in values if each.expression]
        self._event_times = np.unique(np.concatenate([[], *(each.times for each in events)]))
        parts = self._parts(self._times)
        self._evenly_sampled, sizes = np.hstack(parts), [part.shape[1] for part in parts]
        low, high = self._evenly_sampled.min(axis=0), self._evenly_sampled.max(axis=0)
        for seen in map(self._at, batches(self._event_times, _SAMPLES)):
            low, high = np.minimum(low, seen.min(axis=0)), np.maximum(high, seen.max(axis=0))
        ranges = [each.max() for each in np.split(high - low, np.cumsum(sizes)[:-1])]
        self._negligible = _NEGLIGIBLE * np.repeat(ranges, sizes) + 1e-300
        brackets = batches(np.vstack([np.zeros((0, 2)), *(each.brackets for each in events)]), _SAMPLES)
        self.beside_jumps = np.concatenate([[], *(each[self._jump_within(each)] for each in brackets)], axis=None)

    def _jump_within(self, brackets: Array) -> Array:
        return (np.abs(self._at(brackets[:, 1]) - self._at(brackets[:, 0])) > self._negligible).any(axis=1)

    def are_smooth(self, begin: float, end: float) -> bool:
        self._fits += 1
        if self._fits > _MOST_FITS:
            raise too_fast(begin)
        fresh = begin + (end - begin) * _NODES
        fresh[-1] = end
        values = self._at(fresh)
        allowed = _MISFIT * np.maximum(np.ptp(values, axis=0), 1e-3 * np.abs(values[0]) + self._negligible)
        polynomial = _FIT @ values

        def fits(times: Array, values: Array) -> bool:
            return bool((np.abs(values - _basis((times - begin) / (end - begin)) @ polynomial) < allowed).all())

        even, at_events = (slice(*np.searchsorted(each, [begin, end])) for each in (self._times, self._event_times))
        return (
            bool((np.abs(values - _AT_NODES @ polynomial) < allowed).all())
            and fits(self._times[even], self._evenly_sampled[even])
            and all(fits(times, self._at(times)) for times in batches(self._event_times[at_events], _SAMPLES))
        )

    def _at(self, times: Array) -> Array:
        return np.hstack(self._parts(times))

    def _parts(self, times: Array) -> list[Array]:
        columns, places = [], list(self._places.values())
        for value in self._values:
            with located(value.key):
                if value.expression:
                    columns += [part[:, None] for part in value.expression.parts_in("t", times)]
                    columns.append(value([x[None] for x in places], times[:, None]))
                else:
                    columns.append(np.vstack([value(places, t) for t in times]))
        return [np.fmax(np.fmin(part, 1e150), -1e150) for part in columns]


def _basis(shares: Array) -> Array:
    return np.vander(2 * shares - 1, _DEGREE + 1)


_NODES = (1 - np.cos(np.linspace(0, np.pi, _FEWEST))) / 2  # unevenly spaced, so that no oscillation looks slow to them
_AT_NODES = _basis(_NODES)
_FIT = np.linalg.pinv(_AT_NODES)
