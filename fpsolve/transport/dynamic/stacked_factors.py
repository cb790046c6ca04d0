"""Many Laplacians on one graph, one for each step or each mode in time, solved together.

They have the same sparsity, so their factors lie side by side and one sweep solves them all. The matrices are
symmetric, so only one triangle is kept, and single precision is enough for that.
"""

from collections.abc import Callable

import numpy as np

from fpsolve.linalg.laplacian import Laplacians
from fpsolve.runtime.arrays import Array, kernel, unsigned
from fpsolve.runtime.machine import CORES
from fpsolve.runtime.threads import in_parallel

_FEWEST_COLUMNS = 16  # for a thread, or its loops are too short to be vectorised
_NEGLIGIBLE = 1e-20  # entries under this would become denormal numbers, which are slow


class StackedFactors:
    """`system` gives the conductances and the loss rates of each of `count` columns, as `Laplacians.factor` takes."""

    def __init__(self, laplacians: Laplacians, system: Callable[[int], tuple[Array, Array | None]], count: int) -> None:
        fronts = self._fronts = laplacians.fronts

        def factor(columns: Array) -> tuple[slice, Array, Array]:
            lower = np.empty((fronts.entries, len(columns)), np.float32)
            diagonal = np.empty((len(fronts.order), len(columns)))
            for place, column in enumerate(columns):
                factors = laplacians.factor(*system(column))
                factors.probabilities[np.abs(factors.probabilities) < _NEGLIGIBLE] = 0
                lower[:, place], diagonal[:, place] = factors.probabilities, factors.diagonal
            return slice(columns[0], columns[-1] + 1), lower, diagonal

        threads = max(1, min(CORES, count // _FEWEST_COLUMNS, len(fronts.order) * count // 20_000))
        self._groups = in_parallel(factor, np.array_split(np.arange(count), threads))

    def solve(self, sources: Array) -> Array:
        """For `sources` (vertex, column), which are overwritten."""

        def solve_columns(group: tuple[slice, Array, Array]) -> None:
            columns, lower, diagonal = group
            _substitute(self._fronts[:6], lower, diagonal, own := np.ascontiguousarray(sources[:, columns]))
            if not np.may_share_memory(own, sources):
                sources[:, columns] = own

        in_parallel(solve_columns, self._groups)
        return sources


@kernel
def _substitute(fronts: tuple[Array, ...], lower: Array, diagonal: Array, x: Array) -> None:
    """Forward and back through LDLᵀ, in place. The last member of each front is the sink, where x is 0."""
    order, _, pivots, _, starts, members = fronts
    columns, entry = x.shape[1], 0
    own = np.empty(columns)
    for front in range(len(pivots)):
        for k in range(starts[front], starts[front] + pivots[front]):
            row = unsigned(order[members[k]])
            for c in range(columns):
                own[c] = x[row, c]
            for j in range(k + 1, starts[front + 1] - 1):
                other = unsigned(order[members[j]])
                for c in range(columns):
                    x[other, c] += lower[unsigned(entry), c] * own[c]
                entry += 1
            entry += 1
    for front in range(len(pivots) - 1, -1, -1):
        for k in range(starts[front] + pivots[front] - 1, starts[front] - 1, -1):
            row = unsigned(order[members[k]])
            for c in range(columns):
                own[c] = x[row, c] / diagonal[members[k], c]
            entry -= 1
            for j in range(starts[front + 1] - 2, k, -1):
                entry -= 1
                other = unsigned(order[members[j]])
                for c in range(columns):
                    own[c] += lower[unsigned(entry), c] * x[other, c]
            for c in range(columns):
                x[row, c] = own[c]
