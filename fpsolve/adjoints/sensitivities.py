"""Sensitivities: the loss's derivative in every entry of a generator, from pairs of forward and adjoint vectors."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fpsolve.generators.generator import Generator
from fpsolve.runtime.arrays import Array, kernel, unsigned
from fpsolve.runtime.machine import CORES
from fpsolve.runtime.threads import in_parallel

GROUP = 4  # pairs whose products are added at once
_TILE = 512  # cells whose sums stay in the first cache
_CELLS_PER_THREAD = 20_000


class Entries(NamedTuple):
    """Two for each face and two for each cell. The latter are empty where the mass is conserved."""

    forward: Array
    backward: Array
    losses: Array
    source: Array


def exchange(generator: Generator) -> tuple[Array, Array]:
    """The loss rate and the source of each cell."""
    size = generator.space.size
    return generator.loss_rates(), np.zeros(size) if generator.source is None else generator.source[:size]


def entries(generator: Generator) -> Array:
    """Its `Entries` as one vector."""
    return np.concatenate([generator.forward, generator.backward, *(exchange(generator) if generator.sinks else ())])


def split_entries(vector: Array, generator: Generator) -> Entries:
    faces = len(generator.forward)
    return Entries(*np.split(vector, [faces, 2 * faces, 2 * faces + generator.space.size]))


def sensitivities(pattern: Generator, scale: float, masses: Array, constants: Array, adjoints: Array) -> Array:
    """Of scale · Σₖ adjointsₖᵀ (A massesₖ + s constantsₖ), to the `entries` of a generator like `pattern`.

    The vectors are padded rows, and come in whole groups.
    """
    cells, pad, of_faces = pattern.space.size, pattern.space.strides[0], np.zeros((2, len(pattern.forward)))
    parts = min(CORES, 1 + cells // _CELLS_PER_THREAD)
    in_parallel(partial(_add_faces, pattern.stencil, cells, scale, masses, adjoints, of_faces, parts), range(parts))
    if not pattern.sinks:
        return of_faces.ravel()
    masses, adjoints = masses[:, pad : pad + cells], adjoints[:, pad : pad + cells]
    of_losses, of_source = -scale * np.einsum("kc,kc->c", masses, adjoints), scale * constants @ adjoints
    return np.concatenate([of_faces.ravel(), of_losses, of_source])


@kernel
def _add_faces(
    stencil: tuple[Any, ...], cells: int, scale: float, m: Array, y: Array, out: Array, parts: int, part: int
) -> None:
    """Add scale · Σₖ mₖ(from) (yₖ(to) − yₖ(from)) for both jumps of one part of the faces."""
    _, _, below, above, _, strides = stencil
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
