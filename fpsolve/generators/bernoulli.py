"""The Bernoulli function B(x) = x / (eˣ − 1), which weights the two cells of a Scharfetter–Gummel flux."""

import math
from typing import Any

import numpy as np

from fpsolve.runtime.arrays import Array, inlined, kernel
from fpsolve.runtime.elementary import exp_in_place
from fpsolve.runtime.namespaces import namespace_of, on_arrays, where

_MOST_PECLET, MOST_RATE = 1e150, 1e290  # so that sums of rates stay finite


def apply_bernoulli_weights(peclet: Array, forward: Array, backward: Array) -> None:
    """Multiply rates of plain diffusion, in place, by B(peclet) and B(−peclet).

    `peclet` is the cell Péclet number against the forward direction, such as the difference of φ/β² across a face.
    The two weights have the ratio exp(−peclet), which makes the sampled Gibbs density an exact steady state. NaN closes
    a face.
    """
    _apply_weights(peclet, exp_in_place(-np.abs(peclet)), forward, backward)


def bernoulli_weights(peclet: Array, rates: Array) -> tuple[Array, Array]:
    """As `apply_bernoulli_weights` on the same `rates` both ways, for the arrays of either engine."""
    if (xp := namespace_of(peclet, rates)) is not np:
        return on_arrays(_weighted, xp)(peclet, xp.exp(-abs(peclet)), rates, rates)
    forward, backward = np.array(rates, order="C"), np.array(rates, order="C")
    apply_bernoulli_weights(np.ravel(peclet), forward.reshape(-1), backward.reshape(-1))
    return forward, backward


@inlined
def bernoulli(x: float, ratio: float) -> float:
    """B(−x) for x ≥ 0, given the `ratio` exp(−x). A series avoids cancellation near 0."""
    series = 1 + x / 2 + x * x * (1 / 12 - x * x * (1 / 720 - x * x / 30240))
    return where(x > 0.01, x / where(x > 0.01, 1 - ratio, 1.0), series)  # no 0/0, which would spoil a derivative


@inlined
def _weighted(peclet: Any, ratio: Any, forward: Any, backward: Any) -> tuple[Any, Any]:
    larger = bernoulli(min(abs(peclet), _MOST_PECLET), ratio)
    there, back = larger * where(peclet >= 0, ratio, 1.0), larger * where(peclet >= 0, 1.0, ratio)
    there, back = min(forward * there, MOST_RATE), min(backward * back, MOST_RATE)
    is_closed = math.isnan(peclet)  # XLA would take `ratio >= 0` for true of any exponential
    return where(is_closed, 0.0, there), where(is_closed, 0.0, back)


@kernel
def _apply_weights(peclet: Array, boltzmann: Array, forward: Array, backward: Array) -> None:
    for face in range(len(peclet)):
        forward[face], backward[face] = _weighted(peclet[face], boltzmann[face], forward[face], backward[face])
