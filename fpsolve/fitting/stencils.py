"""The compiled loops of the adjoint. Vectors have a layer of zeros before and after, as `combine` takes them."""

from typing import Any

from fpsolve.arrays import Array, kernel, unsigned
from fpsolve.discrete.operator import Operator, combine
from fpsolve.solvers.chebyshev import aligned_rows

GROUP = 4  # terms whose slopes are added at once
_TILE = 512  # cells whose sums stay in the first cache


def padded(operator: Operator, count: int) -> Array:
    pad = operator.space.strides[0]
    return aligned_rows(count, operator.size + 2 * pad, pad)


def within(operator: Operator) -> slice:
    return slice(operator.space.strides[0], operator.space.strides[0] + operator.size)


@kernel
def _sweep_width(stencil: tuple[Any, ...], cells: int) -> int:
    """With no links, a term needs only the layers next door. The terms then sweep the cells together, in cache."""
    layer = stencil[-1][0]
    return 1 << 40 if len(stencil[0]) > layer + len(stencil[-1]) * cells else max(layer, 4 * _TILE)


@kernel
def rise(stencil: tuple[Any, ...], cells: int, size: int, rate: float, terms: Array) -> None:
    """Tₖ = 2M Tₖ₋₁ − Tₖ₋₂ from the first two rows on, with M = 1 + A/rate."""
    layer = stencil[-1][0]
    width = _sweep_width(stencil, cells)
    for front in range(0, size + len(terms) * layer, width):
        for k in range(2, len(terms)):
            begin, end = max(front - k * layer, 0), min(front - k * layer + width, size)
            if begin < end:
                combine(stencil, cells, 2 / rate, terms[k - 1], 2.0, terms[k - 2], -1.0, terms[k], begin, end)


@kernel
def fall(stencil: tuple[Any, ...], cells: int, rate: float, weights: Array, adjoint: Array, terms: Array) -> None:
    """Clenshaw's bₖ = cₖλ + 2Mᵀbₖ₊₁ − bₖ₊₂ from the last two rows back. λ is 0 in the sinks, and so is b."""
    forward, backward, below, above, strides = stencil
    pad, scale = strides[0], 2 / rate
    width = _sweep_width(stencil, cells)
    for front in range(0, cells + len(terms) * pad, width):
        for k in range(len(terms) - 3, -1, -1):
            out, x, y, weight = terms[k], terms[k + 1], terms[k + 2], weights[k]
            begin = front - (len(terms) - k) * pad
            for i in range(unsigned(pad + max(begin, 0)), unsigned(pad + max(min(begin + width, cells), 0))):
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
def add_slopes(
    stencil: tuple[Any, ...], cells: int, scale: float, m: Array, y: Array, out: Array, part: int, parts: int
) -> None:
    """Add scale · Σₖ mₖ(from) (yₖ(to) − yₖ(from)), which is ∂(yᵀAm)/∂rate, for both jumps of a part of the faces.

    The terms come in whole groups.
    """
    _, _, below, above, strides = stencil
    pad, onward, back = strides[0], out[0], out[1]
    begin, end = pad + cells * part // parts, pad + cells * (part + 1) // parts
    for first in range(begin, end, _TILE):
        for k in range(0, len(m), GROUP):
            m0, m1, m2, m3, y0, y1, y2, y3 = m[k], m[k + 1], m[k + 2], m[k + 3], y[k], y[k + 1], y[k + 2], y[k + 3]
            for axis in range(len(strides)):
                step, offset = unsigned(strides[axis]), unsigned(axis * cells)
                for i in range(unsigned(first), unsigned(min(first + _TILE, end))):
                    j = i + step
                    a, b, c, d = y0[j] - y0[i], y1[j] - y1[i], y2[j] - y2[i], y3[j] - y3[i]
                    onward[offset + i] += scale * (m0[i] * a + m1[i] * b + m2[i] * c + m3[i] * d)
                    back[offset + i] -= scale * (m0[j] * a + m1[j] * b + m2[j] * c + m3[j] * d)
    first = pad + len(strides) * cells
    begin, end = first + (len(below) - first) * part // parts, first + (len(below) - first) * (part + 1) // parts
    for group in range(0, len(m), GROUP):
        for face in range(unsigned(begin), unsigned(end)):
            low, high, there, here = unsigned(below[face] + pad), unsigned(above[face] + pad), 0.0, 0.0
            for k in range(group, group + GROUP):
                gain = y[k, high] - y[k, low]
                there, here = there + m[k, low] * gain, here + m[k, high] * gain
            onward[face] += scale * there
            back[face] -= scale * here


@kernel
def total_size(terms: Array) -> float:
    total = 0.0
    for k in range(len(terms)):
        for i in range(unsigned(terms.shape[1])):
            total += abs(terms[k, i])
    return total
