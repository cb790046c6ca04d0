"""A generator that depends on t, by Chebyshev interpolation between a few times at which it is assembled."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from fpsolve.fields.breakpoints import Breakpoints
from fpsolve.generators.generator import Generator
from fpsolve.generators.tabulated import TabulatedGenerators
from fpsolve.linalg.tabulated_resolvent import TabulatedResolvent
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.caching import cached_method

MOST_CELLS = 5000  # on more, interpolating the rates takes as long as assembling them
_DEGREES = (4, 8, 16)
_STEEP = 3  # the ratio of the rates at the two ends of a span, from which halving it helps
_MOST_HALVINGS = 40


class Span:
    """The generators at the Chebyshev points of a stretch of time, both ends included."""

    def __init__(self, first: float, last: float, generators: list[Generator]) -> None:
        self.first, self.last, self.table = first, last, TabulatedGenerators(generators)
        self.degree, self.generators = len(generators) - 1, generators

    @staticmethod
    def nodes(first: float, last: float, degree: int) -> Array:
        return first + (last - first) * (1 - np.cos(np.pi * np.arange(degree + 1) / degree)) / 2

    @property
    def times(self) -> Array:
        return self.nodes(self.first, self.last, self.degree or 1)[: self.degree + 1]

    def weights(self, times: Array) -> Array:
        """(time, node)."""
        cosines = np.clip(1 - 2 * (times - self.first) / (self.last - self.first or 1), -1, 1)
        return np.cos(np.arccos(cosines)[:, None] * np.arange(self.degree + 1)) @ _to_coefficients(self.degree)

    def is_resolved(self, tolerance: float) -> bool:
        """Whether the last coefficients are small. The drift shows only in the difference of a face's two rates."""
        forward, backward, lost, source = self.table.parts(self.table.rows)
        last = np.array([[0.25], [1]]) * _to_coefficients(self.degree)[-2:]
        for values, floor in (
            (total := forward + backward, 0),
            (forward - backward, 1e-9 * np.abs(total[0])),
            (lost, 0),
            (source, 0),
        ):
            sizes = np.abs(values).max(axis=0)
            if (
                np.abs(last @ values).sum(axis=0) > tolerance * (sizes + sizes.sum() / (len(sizes) or 1)) + floor
            ).any():
                return False
        return True

    @property
    def steepness(self) -> float:
        """The ratio of the jumps' rates at its two ends, which grows without bound as two walls meet."""
        ends = np.abs(self.table.parts(self.table.rows[[0, -1]])[0]).sum(axis=1) + 1e-300
        return float(ends.max() / ends.min())

    @cached_property
    def resolvent(self) -> TabulatedResolvent:
        return TabulatedResolvent(self.table)


@cache
def _to_coefficients(degree: int) -> Array:
    """From the values at the nodes."""
    return np.linalg.inv(np.cos(np.pi * np.outer(np.arange(degree + 1), np.arange(degree + 1)) / (degree or 1)))


class GeneratorInTime:
    """`assemble` gives it at any time. The `tolerance` is relative."""

    def __init__(
        self, assemble: Callable[[float], Generator], breakpoints: Breakpoints, tolerance: float, cells: int
    ) -> None:
        self.assemble, self._breakpoints, self._tolerance = assemble, breakpoints, tolerance
        self.is_worthwhile, self._fitted = cells <= MOST_CELLS, cached_method(self.fit, 2 * _MOST_HALVINGS)

    def span_at(self, time: float) -> Span | None:
        """None where no polynomial fits, as round a kink."""
        first, last = self._breakpoints.piece_at(time)
        for _ in range(_MOST_HALVINGS if self.is_worthwhile else 0):
            span, is_steep = self._fitted(first, last)
            if not is_steep:
                return span
            first, last = (first, (first + last) / 2) if time < (first + last) / 2 else ((first + last) / 2, last)
        return None

    def __call__(self, time: float) -> Generator:
        span = self.span_at(time)
        return span.table.at(span.weights(np.array([time]))[0]) if span else self.assemble(time)

    def fit(self, first: float, last: float, *, insists: bool = False) -> tuple[Span | None, bool]:
        """And whether its halves are to be tried instead. If it `insists`, it takes the lowest degree as it is."""
        piece, known = self._breakpoints.piece_at((first + last) / 2), dict[int, Generator]()
        first, last = (self._breakpoints.clear_of_ends(time, *piece) for time in (first, last))
        for degree in _DEGREES:
            places = range(0, _DEGREES[-1] + 1, _DEGREES[-1] // degree)
            for place, time in zip(places, Span.nodes(first, last, degree).tolist(), strict=True):
                known[place] = known.get(place) or self.assemble(time)
            span = Span(first, last, [known[place] for place in places])
            if insists or span.is_resolved(self._tolerance):
                return span, False
            if span.steepness > _STEEP**2:
                break
        return None, span.steepness > _STEEP
