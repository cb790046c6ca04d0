"""The GTH factorisation: solves (losses − A) x = b for a Markov generator A, by an elimination that never subtracts.

Ordinary elimination forms a pivot as a difference, and behind a high barrier nothing is left of it. Here, after
Grassmann, Taksar and Heyman, a loss is a rate into a sink; removing a cell reroutes the jumps through it; and a pivot
is the sum of the rates out of its cell. Every number keeps its relative accuracy, whatever the losses and the barriers.
It is a multifrontal LU factorisation, in the order of a nested dissection.
"""

from dataclasses import dataclass

import numpy as np

from fpsolve.errors import SolverError
from fpsolve.linalg.blocks import add_product, load_blas
from fpsolve.linalg.dissection import Adjacency, Fronts
from fpsolve.runtime.arrays import Array, kernel, unsigned
from fpsolve.runtime.machine import fits_in_memory

_PANEL = 4  # a power of 2
_WIDE = 16  # from this width a front's updates go through BLAS


@dataclass(frozen=True, eq=False)
class GTHFactors:
    fronts: Fronts
    loss_rates: Array
    diagonal: Array  # per pivot: the total rate out, which is the diagonal of U
    probabilities: Array  # per pivot and later member of its front: the probability of jumping there
    arrivals: Array  # the same for the rate of arriving from there

    @classmethod
    def of(
        cls, links: Adjacency, fronts: Fronts, loss_rates: Array | complex, *, subtracting: bool = False
    ) -> "GTHFactors":
        """With `subtracting`, the `loss_rates` are the whole diagonal, and this is plain LU without pivoting.

        That serves a matrix which is no generator, since a diagonal similarity does not change its round-off.
        """
        loss_rates = np.zeros(len(fronts.rank)) + loss_rates
        sizes = fronts.stack, fronts.widest**2, len(fronts.order), fronts.entries, fronts.entries
        needed = sum(sizes) * loss_rates.itemsize  # which long jumps can put far above a forecast
        if not fits_in_memory(needed):
            raise SolverError(
                f"a factorisation needs {needed / 1e9:.3g} GB of memory, which is not free; use fewer cells"
            )
        stack, room, *factors = (np.empty(size, loss_rates.dtype) for size in sizes)
        prepare_for(fronts)
        factorise(tuple(links), fronts[:6], loss_rates, subtracting, stack, room, *factors)
        return cls(fronts, loss_rates, *factors)

    def solve(self, sources: Array, scale: float = 1.0, *, transposed: bool = False) -> Array:
        """x for b = scale · sources. A cell with neither links nor a loss keeps its source.

        With the loss σ everywhere and as the scale, this is the resolvent σ(σ − A)⁻¹: where the masses are after a
        random time of mean 1/σ.
        """
        result = sources.copy()
        if len(self.fronts.order) < len(result):
            result *= np.divide(scale, self.loss_rates, out=np.ones_like(self.loss_rates), where=self.loss_rates != 0)
        onward, back = (self.arrivals, self.probabilities) if transposed else (self.probabilities, self.arrivals)
        substitute(self.fronts[:6], scale, self.diagonal, onward, back, transposed, sources, result)
        return result

    def symmetrise(self) -> None:
        """For a reversible chain: become the same operator on m/√q, found without q, which may underflow."""
        _symmetrise(self.fronts.pivots, self.fronts.starts, self.diagonal, self.probabilities, self.arrivals)

    def rescale(self, log_scale: Array) -> None:
        """Become the same operator on m / exp(`log_scale`), which may span more than double precision does."""
        _rescale(self.fronts[:6], np.append(log_scale[self.fronts.order], 0), self.probabilities, self.arrivals)


def prepare_for(fronts: Fronts) -> None:
    """Call this before `factorise`."""
    if fronts.widest >= _WIDE:
        load_blas()


@kernel
def _rescale(fronts: tuple[Array, ...], logs: Array, probabilities: Array, arrivals: Array) -> None:
    _, _, pivots, _, starts, members = fronts
    entry, scales = 0, np.empty(len(logs))
    for front in range(len(pivots)):
        first, cells = starts[front], starts[front + 1] - starts[front] - 1  # the last member is the sink
        is_narrow = True
        for j in range(cells):
            step = logs[members[first + j]] - logs[members[first]]
            scales[j], is_narrow = np.exp(step), is_narrow and abs(step) < 300
        for k in range(pivots[front]):
            for j in range(k + 1, cells):
                if is_narrow:
                    ratio = scales[k] / scales[j]
                else:
                    ratio = np.exp(min(max(logs[members[first + k]] - logs[members[first + j]], -700), 700))
                probabilities[entry] *= ratio
                arrivals[entry] /= ratio
                entry += 1
            entry += 1


@kernel
def _symmetrise(pivots: Array, starts: Array, diagonal: Array, probabilities: Array, arrivals: Array) -> None:
    pivot = end = 0
    for front in range(len(pivots)):
        for k in range(pivots[front]):
            begin, end = end, end + starts[front + 1] - starts[front] - k - 1
            for entry in range(unsigned(begin), unsigned(end)):
                arrivals[entry] = np.sqrt(probabilities[entry] * diagonal[pivot]) * np.sqrt(arrivals[entry])
                probabilities[entry] = arrivals[entry] / diagonal[pivot]
            pivot += 1


@kernel
def factorise(
    links: tuple[Array, ...],
    fronts: tuple[Array, ...],
    loss_rates: Array,
    subtracting: bool,
    stack: Array,
    room: Array,
    diagonal: Array,
    probabilities: Array,
    arrivals: Array,
) -> None:
    link_starts, neighbours, outward, inward = links
    order, rank, pivots, children, starts, members = fronts
    place, waiting = np.empty(len(order) + 1, np.uintp), np.empty(len(pivots), np.int64)
    begin = depth = top = entry = 0
    for front in range(len(pivots)):
        count, width = pivots[front], starts[front + 1] - starts[front]
        room[: width * width] = 0
        rates = room[: width * width].reshape(width, width)  # from row to column
        for k in range(width):
            place[members[starts[front] + k]] = k
        for k in range(count):
            if subtracting:
                rates[k, k] = -loss_rates[order[begin + k]]
            else:
                rates[k, width - 1] = loss_rates[order[begin + k]]
            for link in range(link_starts[order[begin + k]], link_starts[order[begin + k] + 1]):
                other = rank[neighbours[link]]
                if other > begin + k:
                    rates[k, place[other]] += outward[link]
                    rates[place[other], k] += inward[link]
        for _ in range(children[front]):
            depth -= 1
            child = waiting[depth]
            first, last = unsigned(starts[child] + pivots[child]), unsigned(starts[child + 1])
            top -= (starts[child + 1] - starts[child] - pivots[child]) ** 2
            update = unsigned(top) - first
            for i in range(first, last):
                row = place[members[i]]
                for j in range(first, last):
                    rates[row, place[members[j]]] += stack[update + j]
                update += last - first
        _eliminate(rates, count, subtracting, diagonal[begin:])
        for k in range(count):
            for j in range(unsigned(k + 1), unsigned(width)):
                probabilities[unsigned(entry)], arrivals[unsigned(entry)] = rates[k, j], rates[j, k]
                entry += 1
        for i in range(unsigned(count), unsigned(width)):
            for j in range(unsigned(count), unsigned(width)):
                stack[unsigned(top)] = rates[i, j]
                top += 1
        waiting[depth] = front
        depth += 1
        begin += count


@kernel
def _eliminate(rates: Array, count: int, subtracting: bool, diagonal: Array) -> None:
    """Remove the first `count` cells of a dense chain. Their rows become probabilities."""
    width, one, is_wide = len(rates), unsigned(1), len(rates) >= _WIDE
    for begin in range(0, count, _PANEL):
        end = min(begin + _PANEL, count)
        rows = unsigned(end if is_wide else width - 1)  # those below are updated only within the panel
        for k in range(unsigned(begin), unsigned(end)):
            total = 0.0
            for j in range(k + one, unsigned(width)):
                total += rates[k, j]
            diagonal[k] = total = -rates[k, k] if subtracting else total
            for j in range(k + one, unsigned(width)):
                rates[k, j] /= total
            for i in range(k + one, rows):
                rate = rates[i, k]
                if rate != 0:
                    for j in range(k + one, unsigned(width)):
                        rates[i, j] += rate * rates[k, j]
            for j in range(k + one, unsigned(end)):
                probability = rates[k, j]
                for i in range(rows, unsigned(width - 1)):
                    rates[i, j] += rates[i, k] * probability
        if is_wide and end < count:
            size = end & -end  # as in a recursion by halves, these last pivots go to as many later ones
            later = min(end + size, count)
            add_product(rates, (end, later), (end - size, end), (end, width))
            add_product(rates, (later, width), (end - size, end), (end, later))
    if is_wide:
        add_product(rates, (count, width), (np.intp(0), count), (count, width))  # a literal 0 would compile it twice


@kernel
def substitute(
    fronts: tuple[Array, ...],
    scale: float,
    diagonal: Array,
    onward: Array,
    back: Array,
    transposed: bool,
    b: Array,
    x: Array,
) -> None:
    order, _, pivots, _, starts, members = fronts
    ranked, local = np.zeros(len(order) + 1, x.dtype), np.empty(len(order) + 1, x.dtype)
    for k in range(len(order)):
        ranked[k] = scale * b[unsigned(order[k])]
    one, entry = unsigned(1), unsigned(0)
    for front in range(len(pivots)):
        first, width = unsigned(starts[front]), unsigned(starts[front + 1] - starts[front])
        for j in range(width):
            local[j] = ranked[members[first + j]]
        for k in range(unsigned(pivots[front])):
            if transposed:
                local[k] /= diagonal[members[first + k]]
            source = local[k]
            for j in range(width - k - one):
                local[k + one + j] += source * onward[entry + j]
            entry += width - k - one
        for j in range(width):
            ranked[members[first + j]] = local[j]
    ranked[-1] = 0
    for front in range(len(pivots) - 1, -1, -1):
        first, width = unsigned(starts[front]), unsigned(starts[front + 1] - starts[front])
        for j in range(width):
            local[j] = ranked[members[first + j]]
        for pivot in range(pivots[front] - 1, -1, -1):
            k = unsigned(pivot)
            entry -= width - k - one
            total = local[k]
            for j in range(width - k - one):
                total += back[entry + j] * local[k + one + j]
            ranked[members[first + k]] = local[k] = total if transposed else total / diagonal[members[first + k]]
    for k in range(len(order)):
        x[unsigned(order[k])] = ranked[k]
