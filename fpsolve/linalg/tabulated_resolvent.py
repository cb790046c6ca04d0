"""Implicit Euler steps under any weighted sum of some generators, each in one compiled call.

On a small grid, making a generator and its factorisation from Python takes far longer than the arithmetic does.
"""

from typing import Any

import numpy as np

from fpsolve.generators.tabulated import TabulatedGenerators
from fpsolve.linalg.dissection import dissect
from fpsolve.linalg.gth import factorise, substitute
from fpsolve.runtime.arrays import Array, kernel, unsigned


class TabulatedResolvent:
    def __init__(self, table: TabulatedGenerators) -> None:
        self.table, (forward, backward, *_) = table, table.parts(table.rows)
        faces = len(is_open := (forward != 0).any(axis=0) | (backward != 0).any(axis=0))
        # With its columns in place of its rates, the dissection tells where each rate goes.
        columns = (is_open * (1.0 + first + np.arange(faces)) for first in (0, faces))
        links, fronts = dissect(table.pattern.with_face_rates(*columns))
        outward, inward = (each.astype(np.int64) - 1 for each in links[2:])
        self._links = links.starts, links.neighbours, outward, inward
        self._fronts, self._sizes = fronts[:6], (fronts.stack, fronts.widest**2, fronts.entries, 2 * faces)
        self._losses = table.loss_cells, table.loss_sinks

    def __call__(self, weights: Array, length: float, known: Array, *, transposed: bool = False) -> Array:
        """x = known + length (A x + s), over the cells and the sinks; or with Aᵀ and no source, over the cells."""
        return _implicit_euler(
            self._links, self._fronts, self._sizes, self._losses, self.table.rows, weights, length, known, transposed
        )


@kernel
def _implicit_euler(
    links: tuple[Array, ...],
    fronts: tuple[Array, ...],
    sizes: Any,
    losses: tuple[Array, Array],
    rows: Array,
    weights: Array,
    length: float,
    known: Array,
    transposed: bool,
) -> Array:
    starts, neighbours, outward, inward = links
    stack, room, entries, first_loss = sizes
    loss_cells, sinks = losses
    cells, rates, first_source = len(starts) - 1, np.zeros(rows.shape[1]), first_loss + len(loss_cells)
    for k in range(len(weights)):
        weight = weights[k]
        if weight != 0:
            for i in range(unsigned(len(rates))):
                rates[i] += weight * rows[k, i]
    loss_rates, given = np.full(cells, 1 / length), known.copy()
    for k in range(len(loss_cells)):
        loss_rates[loss_cells[k]] += rates[first_loss + k]
    for i in range(0 if transposed else len(rates) - first_source):
        given[i] += length * rates[first_source + i]
    diagonal, onward, back, result = np.empty(cells), np.empty(entries), np.empty(entries), given.copy()
    graph = starts, neighbours, rates[outward], rates[inward]
    factorise(graph, fronts, loss_rates, False, np.empty(stack), np.empty(room), diagonal, onward, back)
    for i in range(cells if len(fronts[0]) < cells else 0):  # a cell with no links is no pivot
        result[i] /= length * loss_rates[i]
    if transposed:
        substitute(fronts, 1 / length, diagonal, back, onward, True, given, result)
        return result
    substitute(fronts, 1 / length, diagonal, onward, back, False, given, result)
    for k in range(len(loss_cells)):
        result[cells + sinks[k]] += length * rates[first_loss + k] * result[loss_cells[k]]
    return result
