"""The coefficients of an open flow that depends on t, by Chebyshev interpolation between a few samples.

Between moving walls each sample needs a scheme of its own, which costs ten times as much as a stage of a step.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fpsolve.discretisation.nonlinear.open_scheme import OpenCoefficients, OpenFlowScheme
from fpsolve.discretisation.scheme import Scheme
from fpsolve.fields.breakpoints import Breakpoints
from fpsolve.integrators.chebyshev_points import chebyshev_points, interpolation_weights, to_coefficients
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.caching import cached_method

_DEGREE = 16
_TOLERANCE = 1e-9  # of each coefficient's greatest value
_MOST_CELLS = 50_000  # for the memory of the samples
_MOST_HALVINGS = 6
_FAR_OFF, _SMOOTH = 1e-2, 8  # a span that is far off, or so many times nearer than its parent, is worth halving


class FlowInTime:
    """`scheme` is an `OpenFlowScheme` at each time, and its coefficients may jump only at the `breakpoints`."""

    def __init__(self, scheme: Scheme, breakpoints: Breakpoints) -> None:
        self._scheme, self._breakpoints, terms = scheme, breakpoints, scheme.terms
        assert terms.nonlinear
        is_energy_fixed = not (terms.flux.annealing or (terms.is_moving and terms.nonlinear.interaction))
        self._is_worthwhile = is_energy_fixed and not terms.is_autonomous and scheme.space.size <= _MOST_CELLS
        self._spans, self._misses = cached_method(self._span, 2), cached_method(self._miss, 4 * _MOST_HALVINGS)
        self.at = cached_method(self._at, 2)

    def _at(self, time: float) -> tuple[OpenFlowScheme, OpenCoefficients]:
        """The coefficients, and a scheme that takes them. Its cells may stand where they do at another time."""
        (first, last), earlier = self._breakpoints.piece_at(time), math.inf
        for _ in range(1 + _MOST_HALVINGS if self._is_worthwhile and last < math.inf else 0):
            if (miss := self._misses(first, last)) < _TOLERANCE:
                return self._spans(first, last).at(time)
            if not (miss > _FAR_OFF or _SMOOTH * miss < earlier):  # as round a kink
                break
            middle, earlier = (first + last) / 2, miss
            first, last = (first, middle) if time < middle else (middle, last)
        return self._sample(time)

    def _sample(self, time: float) -> tuple[OpenFlowScheme, OpenCoefficients]:
        flow = self._scheme.at(time)
        assert isinstance(flow, OpenFlowScheme)
        return flow, flow.coefficients(time)

    def _span(self, first: float, last: float) -> "_Span":
        piece = self._breakpoints.piece_at((first + last) / 2)
        first, last = (self._breakpoints.clear_of_ends(time, *piece) for time in (first, last))
        flows, samples = zip(*map(self._sample, chebyshev_points(first, last, _DEGREE).tolist()), strict=True)
        return _Span(first, last, flows[0], samples)

    def _miss(self, first: float, last: float) -> float:
        return float(self._spans(first, last).miss)


class _Span:
    """The `miss` estimates the relative error. It is NaN if the samples differ in form, as when a patch grows."""

    def __init__(self, first: float, last: float, flow: OpenFlowScheme, samples: tuple[OpenCoefficients, ...]) -> None:
        self._ends, self._flow, self._form, self.miss = (first, last), flow, samples[0], math.nan
        parts = list(zip(*map(_arrays, samples), strict=True))
        if any(each.shape != part[0].shape for part in parts for each in part):
            return
        tables = [np.reshape(part, (len(part), -1)).astype(float) for part in parts]
        with np.errstate(invalid="ignore"):
            tails = [np.abs(to_coefficients(_DEGREE)[-2:] @ table).max(initial=0) for table in tables]
            self.miss = np.max(tails / np.array([np.abs(table).max(initial=1e-300) for table in tables]))
        self._rows, self._starts = np.hstack(tables), np.cumsum([0] + [part[0].size for part in parts]).tolist()

    def at(self, time: float) -> tuple[OpenFlowScheme, OpenCoefficients]:
        row = interpolation_weights(*self._ends, _DEGREE, np.array([time]))[0] @ self._rows
        values = (row[begin:end] for begin, end in zip(self._starts, self._starts[1:], strict=False))
        return self._flow, _filled(self._form, values)


def _arrays(tree: Any) -> list[Array]:
    """Those in nested tuples, lists and dictionaries."""
    if isinstance(tree, dict | tuple | list):
        return [each for branch in (tree.values() if isinstance(tree, dict) else tree) for each in _arrays(branch)]
    return [tree] if isinstance(tree, np.ndarray) else []


def _filled(tree: Any, values: Iterator[Array]) -> Any:
    """The same tree with other `values` in its arrays of floats. Those of indices stay."""
    if isinstance(tree, np.ndarray):
        own = next(values)
        return own.reshape(tree.shape) if tree.dtype == float else tree
    if isinstance(tree, tuple):
        return type(tree)(*[_filled(branch, values) for branch in tree])
    if isinstance(tree, list):
        return [_filled(branch, values) for branch in tree]
    return {name: _filled(branch, values) for name, branch in tree.items()} if isinstance(tree, dict) else tree
