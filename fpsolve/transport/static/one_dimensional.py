"""Transport along lines, many at once and in linear time: the c-transform, Laguerre cells and monotone rearrangement.

Mass is uniform within each cell. A `period` is the length of a periodic axis, or 0 between walls. `preimages`
(line, face) are the places in the source that go to the target's faces; between two of them lies a Laguerre cell.
"""

import math

import numpy as np

from fpsolve.runtime.arrays import Array, kernel


@kernel
def c_transform(potential: Array, y: Array, x_edges: Array, period: float, transform: Array, preimages: Array) -> None:
    """The least (x − y)²/2 + potential over the centres y, averaged over each cell of x.

    The average is what makes the dual objective smooth. The potential may be inf.
    """
    count = len(y)
    places, values, begins = np.empty(3 * count), np.empty(3 * count), np.empty(3 * count + 1)
    numbers = np.empty(3 * count, np.int64)
    for line in range(len(potential)):
        kept = _lower_envelope(potential[line], y, period, places, values, begins, numbers)
        k = 0
        for face in range(count + 1):
            while k < kept and numbers[k] < face:
                k += 1
            preimages[line, face] = begins[k] if kept else x_edges[0]
        k, low = 0, x_edges[0]
        for i in range(len(x_edges) - 1):
            total = 0.0 if kept else math.inf
            while kept and low < x_edges[i + 1]:
                while begins[k + 1] <= low:
                    k += 1
                high = min(begins[k + 1], x_edges[i + 1])
                a, b = low - places[k], high - places[k]
                total += (high - low) * ((a * a + a * b + b * b) / 6 + values[k])
                low = high
            transform[line, i] = total / (x_edges[i + 1] - x_edges[i])


@kernel
def _lower_envelope(
    potential: Array, y: Array, period: float, places: Array, values: Array, begins: Array, numbers: Array
) -> int:
    """Lists the parabolas that are lowest somewhere: their vertex, the x from which they are, and their cell's number.

    On a ring each has an image a turn to either side, whose number goes on counting. Returns how many are kept.
    """
    kept, turns = 0, 1 if period else 0
    for turn in range(-turns, turns + 1):
        for j in range(len(y)):
            place, value, begin = y[j] + turn * period, potential[j], -math.inf
            if value < math.inf:
                while kept:
                    begin = (place + places[kept - 1]) / 2 + (value - values[kept - 1]) / (place - places[kept - 1])
                    if begin > begins[kept - 1]:
                        break
                    kept -= 1
                places[kept], values[kept], begins[kept], numbers[kept] = place, value, begin, j + turn * len(y)
                kept += 1
    begins[kept] = math.inf
    return kept


@kernel
def masses_between(
    masses: Array, edges: Array, period: float, preimages: Array, gathered: Array, before: Array, begin: int, end: int
) -> None:
    """The mass between each two preimages, and that `before` the first. Lines take the rows of `preimages` in turn."""
    count = len(edges) - 1
    totals, per_length = np.zeros(count + 1), 1 / (edges[1:] - edges[:-1])
    for line in range(begin, end):
        for i in range(count):
            totals[i + 1] = totals[i] + masses[line, i]
        row, i, previous = preimages[line % len(preimages)], 0, 0.0
        for face in range(len(row) if totals[count] else 0):
            turn = math.floor((row[face] - edges[0]) / period) if period else 0
            x = min(max(row[face] - turn * period, edges[0]), edges[count])
            if x < edges[i]:
                i = 0
            while x > edges[i + 1]:
                i += 1
            total = turn * totals[count] + totals[i] + masses[line, i] * (x - edges[i]) * per_length[i]
            if face:
                gathered[line, face - 1] = max(total - previous, 0.0)
            else:
                before[line] = total
            previous = total


@kernel
def monotone_rearrangement(
    source: Array,
    x_edges: Array,
    target: Array,
    y_edges: Array,
    period: float,
    before: Array,
    pieces: Array,
    begin: int,
    end: int,
) -> tuple[float, float, int]:
    """The monotone plan of each line, starting from the source's mass `before`.

    Returns the cost to the target's centres, the cost to its whole cells, and the number of pieces. If there is room,
    `pieces` gets their source cells, target cells, masses and displacements.
    """
    count, to_centres, to_cells, listed = source.shape[1], 0.0, 0.0, 0
    for line in range(begin, end):
        total = source[line].sum()
        if not total > 0:
            continue
        turn = math.floor(before[line] / total) if period else 0
        i, used = 0, before[line] - turn * total if period else 0.0
        while i < count - 1 and used >= source[line, i]:
            used -= source[line, i]
            i += 1
        for j in range(target.shape[1]):
            wanted, filled = target[line, j], 0.0
            while filled < wanted:
                have = source[line, i]
                mass = min(have - used, wanted - filled)
                if mass > 0:
                    dx, dy = x_edges[i + 1] - x_edges[i], y_edges[j + 1] - y_edges[j]
                    x = x_edges[i] + turn * period + dx * ((used + mass / 2) / have)
                    move = y_edges[j] + dy * ((filled + mass / 2) / wanted) - x
                    x_width, y_width = dx * (mass / have), dy * (mass / wanted)
                    to_centres += mass * ((y_edges[j] + dy / 2 - x) ** 2 + x_width**2 / 12)
                    to_cells += mass * (move**2 + (x_width - y_width) ** 2 / 12)
                    if listed < pieces.shape[1]:
                        pieces[0, listed], pieces[1, listed] = line * count + i, line * target.shape[1] + j
                        pieces[2, listed], pieces[3, listed] = mass, move
                        listed += 1
                if have - used > wanted - filled:
                    used += mass
                    break
                filled += max(mass, 0.0)
                if i == count - 1 and not (period and wanted - filled < 2 * total):
                    used = have  # only round-off is left
                    break
                turn += (i + 1) // count
                i, used = (i + 1) % count, 0.0
    return to_centres, to_cells, listed
