"""Implicit Euler steps under any weighted sum of some generators, each in one compiled call.

On a small grid, making a generator and its factorisation from Python takes far longer than the arithmetic does.
"""

from functools import partial
from typing import Any

import numpy as np

from fpsolve.generators.tabulated import TabulatedGenerators
from fpsolve.linalg.dissection import dissect
from fpsolve.linalg.gth import factorise, prepare_for, substitute
from fpsolve.runtime.arrays import Array, kernel, unsigned


class TabulatedResolvent:
    def __init__(self, table: TabulatedGenerators) -> None:
        self.table, (forward, backward, *_) = table, table.parts(table.rows)
        faces = len(is_open := (forward != 0).any(axis=0) | (backward != 0).any(axis=0))
        self._exchange = table.loss_cells, table.loss_sinks, 2 * faces, table.space.size, table.rows
        (below, above), slots = table.pattern.faces, np.flatnonzero(is_open)
        if faces >= table.space.size and (below[slots] + 1 == slots).all() and (above[slots] == slots).all():
            self._step = partial(_along_line, *self._exchange)
            return
        # With its columns in place of its rates, the dissection tells where each rate goes.
        columns = (is_open * (1.0 + first + np.arange(faces)) for first in (0, faces))
        links, fronts = dissect(table.pattern.with_face_rates(*columns))
        prepare_for(fronts)
        outward, inward = (each.astype(np.int64) - 1 for each in links[2:])
        graph, sizes = (
            (links.starts, links.neighbours, outward, inward),
            (fronts.stack, fronts.widest**2, fronts.entries),
        )
        self._step = partial(_by_dissection, graph, fronts[:6], sizes, *self._exchange)

    def __call__(self, weights: Array, length: float, known: Array, *, transposed: bool = False) -> Array:
        """x = known + length (A x + s), over the cells and the sinks; or with Aᵀ and no source, over the cells."""
        return self._step(weights, length, known, transposed)


@kernel
def _system(
    loss_cells: Array,
    first_loss: int,
    cells: int,
    rows: Array,
    weights: Array,
    length: float,
    known: Array,
    transposed: bool,
) -> tuple[Array, Array, Array]:
    """The weighted row, each cell's rate of loss with the shift 1/length, and the right-hand side."""
    rates, first_source = np.zeros(rows.shape[1]), first_loss + len(loss_cells)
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
    return rates, loss_rates, given


@kernel
def _add_to_sinks(loss_cells: Array, sinks: Array, shares: Array, cells: int, state: Array) -> None:
    for k in range(len(loss_cells)):
        state[cells + sinks[k]] += shares[k] * state[loss_cells[k]]


@kernel
def _along_line(
    loss_cells: Array,
    sinks: Array,
    first_loss: int,
    cells: int,
    rows: Array,
    weights: Array,
    length: float,
    known: Array,
    transposed: bool,
) -> Array:
    """Thomas's algorithm, with pivots that are sums as in GTH elimination. Face i lies below cell i."""
    rates, losses, state = _system(loss_cells, first_loss, cells, rows, weights, length, known, transposed)
    forward, backward, inverses = rates[1:], rates[1 + first_loss // 2 :], np.empty(cells)
    onward, back = (backward, forward) if transposed else (forward, backward)
    lost, carried = losses[0], state[0] / length
    for i in range(cells - 1):
        inverses[i] = inverse = 1 / (lost + forward[i])
        state[i] = carried * inverse
        lost, carried = losses[i + 1] + backward[i] * lost * inverse, state[i + 1] / length + onward[i] * state[i]
    state[cells - 1] = later = carried / lost
    for i in range(cells - 2, -1, -1):
        state[i] = later = state[i] + back[i] * inverses[i] * later
    if not transposed:
        _add_to_sinks(loss_cells, sinks, length * rates[first_loss : first_loss + len(sinks)], cells, state)
    return state


@kernel
def _by_dissection(
    links: tuple[Array, ...],
    fronts: tuple[Array, ...],
    sizes: Any,
    loss_cells: Array,
    sinks: Array,
    first_loss: int,
    cells: int,
    rows: Array,
    weights: Array,
    length: float,
    known: Array,
    transposed: bool,
) -> Array:
    (starts, neighbours, outward, inward), (stack, room, entries) = links, sizes
    rates, loss_rates, given = _system(loss_cells, first_loss, cells, rows, weights, length, known, transposed)
    diagonal, onward, back, result = np.empty(cells), np.empty(entries), np.empty(entries), given.copy()
    graph = starts, neighbours, rates[outward], rates[inward]
    factorise(graph, fronts, loss_rates, False, np.empty(stack), np.empty(room), diagonal, onward, back)
    for i in range(cells if len(fronts[0]) < cells else 0):  # a cell with no links is no pivot
        result[i] /= length * loss_rates[i]
    if transposed:
        substitute(fronts, 1 / length, diagonal, back, onward, True, given, result)
        return result
    substitute(fronts, 1 / length, diagonal, onward, back, False, given, result)
    _add_to_sinks(loss_cells, sinks, length * rates[first_loss : first_loss + len(sinks)], cells, result)
    return result
