"""A generator that depends on t, by Chebyshev interpolation between a few times at which it is assembled.

Between moving walls the rates grow as powers of 1/L, for their distance L. Times L³ they are nearly polynomials.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from fpsolve.discretisation.scheme import Scheme
from fpsolve.fields.breakpoints import Breakpoints
from fpsolve.generators.generator import Generator
from fpsolve.generators.tabulated import TabulatedGenerators
from fpsolve.integrators.chebyshev_points import chebyshev_points, interpolation_weights, to_coefficients
from fpsolve.linalg.tabulated_resolvent import TabulatedResolvent
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.caching import cached_method
from fpsolve.terms.moving_wall import bounds_in_time
from fpsolve.terms.sampled import TimeAverage

MOST_CELLS = 5000  # on more, interpolating the rates takes as long as assembling them
_DEGREES = (4, 8, 16)
_STEEP = 3  # the ratio of the rates at the two ends of a span, from which halving it helps
_MOST_HALVINGS = 40
_MOST_SCALING = 1e3  # within a span, since it magnifies the error


class Span:
    """The generators at the Chebyshev points of a stretch of time, both ends included.

    `lengths` are the distances between moving walls at those points.
    """

    def __init__(self, first: float, last: float, generators: list[Generator], lengths: Array | None = None) -> None:
        self.first, self.last, self.table = first, last, TabulatedGenerators(generators)
        self.degree, self.generators = len(generators) - 1, generators
        self._lengths, self._scales = lengths, np.ones(len(generators)) if lengths is None else lengths**-3.0

    @property
    def times(self) -> Array:
        return chebyshev_points(self.first, self.last, self.degree or 1)[: self.degree + 1]

    def weights(self, times: Array) -> Array:
        """(time, node)."""
        weights = interpolation_weights(self.first, self.last, self.degree, times)
        return weights if self._lengths is None else weights * (self._lengths / (weights @ self._lengths)[:, None]) ** 3

    def is_resolved(self, tolerance: float) -> bool:
        """Whether the last coefficients are small. The drift shows only in the difference of a face's two rates."""
        if self._scales.max() > _MOST_SCALING * self._scales.min():
            return False
        forward, backward, lost, source = self.table.parts(self.table.rows / self._scales[:, None])
        last = np.array([[0.25], [1]]) * to_coefficients(self.degree)[-2:]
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


class GeneratorInTime:
    """`assemble` gives it at any time. The `tolerance` is relative."""

    def __init__(
        self, assemble: Callable[[float], Generator], scheme: Scheme, breakpoints: Breakpoints, tolerance: float
    ) -> None:
        self._scheme, cells = scheme, scheme.space.size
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

    def mean(self, average: TimeAverage) -> Generator:
        """As `Scheme.generator_at`, which between moving walls is a mean of the rates too."""
        times, weights = np.array(average).T
        span = self.span_at(times.min()) if self._scheme.terms.is_moving else None
        if span and times.max() <= span.last:
            return span.table.at(weights @ span.weights(times))
        return self._scheme.generator_at(average)

    def fit(self, first: float, last: float, *, insists: bool = False) -> tuple[Span | None, bool]:
        """And whether its halves are to be tried instead. If it `insists`, it takes the lowest degree as it is."""
        piece, known = self._breakpoints.piece_at((first + last) / 2), dict[int, Generator]()
        first, last = (self._breakpoints.clear_of_ends(time, *piece) for time in (first, last))
        for degree in _DEGREES:
            places = range(0, _DEGREES[-1] + 1, _DEGREES[-1] // degree)
            for place, time in zip(places, (times := chebyshev_points(first, last, degree)).tolist(), strict=True):
                known[place] = known.get(place) or self.assemble(time)
            span = Span(first, last, [known[place] for place in places], _lengths(self._scheme, times))
            if insists or span.is_resolved(self._tolerance):
                return span, False
            if span.steepness > _STEEP**2:
                break
        return None, span.steepness > _STEEP


def _lengths(scheme: Scheme, times: Array) -> Array | None:
    terms, found = scheme.terms, np.ones(len(times))
    for axis in {wall.side.axis for wall in terms.walls if not wall.is_autonomous}:
        places = bounds_in_time(scheme.domain.lattice, terms.walls, axis, np.minimum(times, terms.meeting))
        found *= places[:, 1] - places[:, 0]
    return found if terms.is_moving else None
