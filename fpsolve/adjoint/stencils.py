"""The compiled loops of the adjoint. Vectors have a layer of zeros before and after, as `combine` takes them."""

from typing import Any

import numpy as np

from fpsolve.arrays import Array, kernel, unsigned
from fpsolve.discrete.operator import Operator, combine

_TILE = 512  # cells whose sums stay in the first cache


def padded(operator: Operator, count: int) -> Array:
    """So many vectors of zeros, of a length at which they do not compete for cache sets."""
    return np.zeros((count, (operator.size + 2 * operator.space.strides[0]) // 64 * 64 + 72))


def within(operator: Operator) -> slice:
    return slice(operator.space.strides[0], operator.space.strides[0] + operator.size)


@kernel
def rise(stencil: tuple[Any, ...], cells: int, size: int, rate: float, terms: Array) -> None:
    """Tₖ = 2M Tₖ₋₁ − Tₖ₋₂ from the first two rows on, with M = 1 + A/rate."""
    for k in range(2, len(terms)):
        combine(stencil, cells, 2 / rate, terms[k - 1], 2.0, terms[k - 2], -1.0, terms[k], 0, size)


@kernel
def fall(stencil: tuple[Any, ...], cells: int, rate: float, weights: Array, adjoint: Array, terms: Array) -> None:
    """Clenshaw's bₖ = cₖλ + 2Mᵀbₖ₊₁ − bₖ₊₂ from the last two rows back. λ is 0 in the sinks, and so is b."""
    forward, backward, below, above, strides = stencil
    pad, scale = strides[0], 2 / rate
    for k in range(len(terms) - 3, -1, -1):
        out, x, y, weight = terms[k], terms[k + 1], terms[k + 2], weights[k]
        for i in range(unsigned(pad), unsigned(pad + cells)):
            here, gain = x[i], 0.0
            for axis in range(len(strides)):
                step, upper = unsigned(strides[axis]), unsigned(axis * cells) + i
                gain += forward[upper] * (x[i + step] - here) + backward[upper - step] * (x[i - step] - here)
            out[i] = scale * gain + 2 * here - y[i] + weight * adjoint[i]
        for face in range(pad + len(strides) * cells, len(below)):
            low, high = unsigned(below[face] + pad), unsigned(above[face] + pad)
            gain = scale * (x[high] - x[low])
            out[low] += forward[face] * gain
            out[high] -= backward[face] * gain * (above[face] < cells)


@kernel
def add_slopes(stencil: tuple[Any, ...], cells: int, scale: float, masses: Array, adjoints: Array, out: Array) -> None:
    """Add scale · Σₖ mₖ(from) (λₖ(to) − λₖ(from)) for each face's two jumps, which is ∂(λᵀAm)/∂rate."""
    _, _, below, above, strides = stencil
    pad, onward, back = strides[0], out[0], out[1]
    for first in range(pad, pad + cells, _TILE):
        for k in range(len(masses)):
            m, y = masses[k], adjoints[k]
            for axis in range(len(strides)):
                step, offset = unsigned(strides[axis]), unsigned(axis * cells)
                for i in range(unsigned(first), unsigned(min(first + _TILE, pad + cells))):
                    gain = scale * (y[i + step] - y[i])
                    onward[offset + i] += m[i] * gain
                    back[offset + i] -= m[i + step] * gain
    for k in range(len(masses)):
        m, y = masses[k], adjoints[k]
        for face in range(unsigned(pad + len(strides) * cells), unsigned(len(below))):
            low, high = unsigned(below[face] + pad), unsigned(above[face] + pad)
            gain = scale * (y[high] - y[low])
            onward[face] += m[low] * gain
            back[face] -= m[high] * gain
