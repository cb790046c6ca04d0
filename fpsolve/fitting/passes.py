"""One pass of exp(tA) as Σ cₖ Tₖ(X), and its exact adjoint, which is Clenshaw's recurrence in Xᵀ.

X is 1 + A/Λ in an explicit pass, and 2σ(σ − A)⁻¹ − 1 in an implicit one, whose cost does not grow with Λt. Where A
is far from normal the terms grow. The pass then has no `end`, and a shorter one must be tried.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.elimination import Factors
from fpsolve.discrete.operator import Operator
from fpsolve.fitting.stencils import GROUP, add_slopes, fall, padded, rise, total_size, within
from fpsolve.machine import CORES, in_parallel
from fpsolve.solvers.calming import capped, slowdown
from fpsolve.solvers.chebyshev import coefficients

SHIFT = 30.0  # σt, at which the implicit series is shortest
_TOLERANCE = 1e-13  # far below the solver's own, so that differences of the loss are smooth
_SLOPE_TOLERANCE = 1e-10
_MOST_GROWTH = 3e3  # of a weighted term, since round-off grows with it
_MOST_SOLVES = 72
WORTH_THREADS = 20_000  # cells


class Pass(ABC):
    end: Array | None = None
    peak = 1.0  # the largest weighted term
    nbytes = 0

    @abstractmethod
    def pull_back(self, adjoint: Array, links: Operator, slopes: Array, *, is_final: bool) -> Array:
        """∂loss/∂start from ∂loss/∂end. It adds ∂loss/∂rate to `slopes`, both ways over the faces of `links`.

        The final one, which is the run's first, may leave out its last terms, since no other can magnify that error.
        """

    def _is_sound(self, growth: float, tail: float) -> bool:
        self.peak = max(self.peak, growth * tail) if math.isfinite(growth) else math.inf
        return self.peak < _MOST_GROWTH


class ExplicitPass(Pass):
    """Only two terms of each block are kept. The adjoint makes the others again."""

    def __init__(self, operator: Operator, rate: float, start: Array, span: float) -> None:
        self._operator, self._rate, inner = operator, rate, within(operator)
        (self._weights,), (tails,) = coefficients(np.array([rate * span]))
        self._block = block = GROUP * max(2, round(0.7 * math.sqrt(len(tails)) / GROUP))
        terms, self._marks = padded(operator, block + 2), list[Array]()
        terms[0, inner], terms[1, inner] = start + operator @ start / rate, start  # T₋₁ = T₁
        total, size = np.zeros(terms.shape[1]), np.abs(start).sum() or 1
        self._needed = 1
        for first in range(0, len(tails) - block, block):
            self._marks.append(terms[:2].copy())
            self._rise(terms)
            total += self._weights[first : first + block] @ terms[1:-1]
            terms[:2] = terms[-2:]
            if not self._is_sound(growth := total_size(terms[:2]) / size, tails[first + block]):
                return
            if growth * tails[first + block] > _SLOPE_TOLERANCE:
                self._needed = len(self._marks) + 1
            if growth * tails[first + block] < _TOLERANCE:
                self.end, self.nbytes = total[inner], len(self._marks) * self._marks[0].nbytes
                return

    def _rise(self, terms: Array) -> None:
        rise(self._operator.stencil, self._operator.space.size, self._operator.size, self._rate, terms)

    def pull_back(self, adjoint: Array, links: Operator, slopes: Array, *, is_final: bool) -> Array:
        operator, block, cells = self._operator, self._block, self._operator.space.size
        terms, sums, (source,) = padded(operator, block + 1), padded(operator, block + 2), padded(operator, 1)
        source[within(operator)] = adjoint
        for number, mark in reversed(list(enumerate(self._marks[: self._needed if is_final else None]))):
            sums[-2:], terms[:2] = sums[:2], mark
            weights = self._weights[number * block :]
            back = partial(fall, operator.stencil, cells, self._rate, weights, source, sums)
            _together([back, partial(self._rise, terms)], cells)
            if number == 0:
                terms[1] /= 2  # since T₁ = X T₀ lacks the recurrence's 2
            _add_slopes(links, 2 / self._rate, terms[1:], sums[1:-1], slopes)
        return (sums[0] + self._weights[0] * source - sums[2])[within(operator)] / 2


class CalmPass(ExplicitPass):
    """With the cells that are faster than `cap` slowed to it. The mass must provably never reach them."""

    def __init__(self, operator: Operator, cap: float, start: Array, span: float) -> None:
        super().__init__(capped(operator, cap), cap, start, span)
        self._whole = operator
        self.nbytes += 2 * operator.forward.nbytes
        if self.end is not None:
            self.end[operator.exit_rates > cap] = 0  # only error is there

    def pull_back(self, adjoint: Array, links: Operator, slopes: Array, *, is_final: bool) -> Array:
        earlier = super().pull_back(adjoint, links, slowed := np.zeros(slopes.shape), is_final=is_final)
        slopes += slowed * slowdown(self._whole, self._rate)
        return earlier


class ImplicitPass(Pass):
    """With B = σ(σ − A)⁻¹, dB = B dA B / σ. So the slopes pair B Tₖ with Bᵀbₖ₊₁."""

    def __init__(self, operator: Operator, factors: Factors, start: Array, span: float) -> None:
        self._operator, self._factors, self._shift = operator, factors, SHIFT / span
        self._cells = slice(pad := operator.space.strides[0], pad + operator.space.size)
        (weights, tails), images = _implicit_coefficients(), padded(operator, _MOST_SOLVES)
        self._needed = GROUP
        older = term = start[: operator.space.size]
        total, size = weights[0] * term, np.abs(term).sum() or 1
        for k in range(1, _MOST_SOLVES):
            images[k - 1, self._cells] = image = factors.solve(term, self._shift)
            older, term = term, 4 * image - 2 * term - older if k > 1 else 2 * image - term
            total += weights[k] * term
            if k % GROUP:
                continue
            if not self._is_sound(growth := (np.abs(term).sum() + np.abs(older).sum()) / size, tails[k]):
                return
            if growth * tails[k + 1] > _SLOPE_TOLERANCE:
                self._needed = k + GROUP
            if growth * tails[k + 1] < _TOLERANCE:
                images[0] /= 2
                self.end, self._images = np.append(total, np.zeros(operator.sinks)), images[:k]
                self.nbytes = images.nbytes + 2 * factors.chances.nbytes
                return

    def pull_back(self, adjoint: Array, links: Operator, slopes: Array, *, is_final: bool) -> Array:
        weights, cells = _implicit_coefficients()[0], self._operator.space.size
        forward = self._images[: self._needed if is_final else None]
        images, source = padded(self._operator, len(forward)), adjoint[:cells]
        later, term = np.zeros(cells), weights[len(images)] * source
        for k in reversed(range(len(images))):
            images[k, self._cells] = image = self._factors.solve(term, self._shift, transposed=True)
            later, term = term, weights[k] * source + (2 * image - term) * (2 if k else 1) - later
        _add_slopes(links, 4 / self._shift, forward, images, slopes)
        return np.append(term, np.zeros(self._operator.sinks))


def _together(tasks: Sequence[Callable[[], None]], cells: int) -> None:
    if CORES > 1 and cells > WORTH_THREADS:
        in_parallel(lambda task: task(), tasks)
        return
    for task in tasks:
        task()


def _add_slopes(links: Operator, scale: float, masses: Array, adjoints: Array, slopes: Array) -> None:
    cells = links.space.size
    parts = min(CORES, 1 + cells // WORTH_THREADS)
    add = partial(add_slopes, links.stencil, cells, scale, masses, adjoints, slopes)
    _together([partial(add, part, parts) for part in range(parts)], cells)


@cache
def _implicit_coefficients() -> tuple[Array, Array]:
    """Of exp(σt (x − 1)/(x + 1)), and their sizes from each on. Extra digits keep the last clear of round-off."""
    angles = (np.arange(256, dtype=np.longdouble) + 0.5) * np.arccos(np.longdouble(-1)) / 256
    weights = np.cos(np.outer(np.arange(_MOST_SOLVES + 8), angles)) @ np.exp(-SHIFT * np.tan(angles / 2) ** 2) / 128
    weights[0] /= 2
    return weights.astype(float), np.cumsum(np.abs(weights[::-1]))[::-1].astype(float)
