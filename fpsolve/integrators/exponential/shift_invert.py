"""exp(tA) by shift-invert Arnoldi, the rational Krylov method of Moret and Novati, and van den Eshof and Hochbruck.

The basis is built with the resolvent B = σ(σ − A)⁻¹. The error falls geometrically with its size, at a rate that
does not depend on the stiffness or on t.
"""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise

import numpy as np

from fpsolve.errors import SolverError
from fpsolve.generators.generator import Generator
from fpsolve.integrators.exponential.driver import States, within_reach
from fpsolve.linalg.multigrid import Multigrid
from fpsolve.linalg.resolvent import GTHSolver, Resolvent
from fpsolve.runtime.arrays import Array, kernel
from fpsolve.runtime.progress import OnTime
from fpsolve.runtime.threads import stop_if_abandoned

_TOLERANCE = 1e-10
_MOST_VECTORS = 72
_WINDOW = 128  # one shift serves times within this ratio
_MOST_STEP_SIZES = 6  # in one substep, since each needs an exponential of its own
_SQUARINGS = 10
_MOST_SHORT_SUBSTEPS = 12
_BATCH = 1 << 18  # numbers per product with the basis

# The (2, 3) Padé approximant of exp(z), as Σ residue / (z − pole) over a conjugate pair and a real pole.
_DENOMINATOR = np.array([-1 / 60, 3 / 20, -3 / 5, 1])
_POLES = np.sort_complex(np.roots(_DENOMINATOR))[1:]
_RESIDUES = np.array([2, 1]) * np.polyval([1 / 20, 2 / 5, 1], _POLES) / np.polyval(np.polyder(_DENOMINATOR), _POLES)


class ShiftInvertArnoldi:
    """A `method_choice.ImplicitMethod`. `reach` is the longest substep that is expected to converge."""

    def __init__(self, generator: Generator, solver: GTHSolver | Multigrid) -> None:
        self._generator, self._solver, self._size = generator, solver, solver.size
        self._resolvent: Resolvent | None = None
        self.reach = math.inf

    @property
    def memory(self) -> float:
        return self._solver.memory(_MOST_VECTORS)

    @cached_property
    def fits(self) -> bool:
        return self._solver.fits(_MOST_VECTORS)

    def plan(self, spans: Array) -> tuple[Array, float]:
        """The factorisation is shared with the later substeps that have frames as close as these."""
        window = spans[:_WINDOW]
        window = window[
            (window <= (_WINDOW + 0.5) * window[0]) & (_new_step_sizes(window).cumsum() <= _MOST_STEP_SIZES)
        ]
        repeats = max(1, np.count_nonzero(np.diff(spans, prepend=0) < 8 * window[0]) / len(window))
        factoring = 0 if self._suits(window) else self._solver.seconds / repeats
        basis = basis_seconds(self._size, self._solver.solve_seconds)
        return window, factoring + basis * (1 + 2 * math.log2(max(1, window[-1] / self.reach)) ** 2)

    def advance(self, state: Array, times: Array) -> States:
        times = within_reach(times, self.reach)
        if not self._suits(times):
            self._resolvent = None  # free the old factors first
            self._resolvent = self._solver.resolvent(_best_shift(times))
        assert self._resolvent
        if self._generator.source is None:
            basis, weights = _arnoldi(self._resolvent, state, self._resolvent.shift * times)
        else:
            basis, weights = _arnoldi_with_source(self._generator, self._resolvent, state, times)
        if len(weights) < len(times):
            reached, missed = len(weights), times[len(weights)]
            self.reach = max(missed / 2, times[reached - 1]) if reached else missed / 4
        elif len(basis) < 0.7 * _MOST_VECTORS:
            self.reach = max(self.reach, 4 * times[-1])
        rows = max(4, _BATCH // self._size)
        for first in range(0, len(weights), rows):
            yield from zip(times[first:].tolist(), weights[first : first + rows] @ basis, strict=False)

    def _suits(self, times: Array) -> bool:
        return self._resolvent is not None and 0.3 < self._resolvent.shift / _best_shift(times) < 3


class ArnoldiAlone:
    """A `driver.Method` for a generator with negative rates, on which the Chebyshev series need not converge."""

    def __init__(self, generator: Generator, most_short_substeps: int = _MOST_SHORT_SUBSTEPS) -> None:
        self._arnoldi, self._left = ShiftInvertArnoldi(generator, GTHSolver(generator)), most_short_substeps

    def advance(self, state: Array, spans: Array, on_span: OnTime) -> States:
        self._left -= bool(self._arnoldi.reach < spans[0])
        if self._left < 0:
            raise SolverError("the density still turns too fast for long steps")
        return self._arnoldi.advance(state, self._arnoldi.plan(spans)[0])


def basis_seconds(size: int, solve_seconds: float) -> float:
    """Of a usual Krylov basis, by the cost model."""
    return 1e-3 + 35 * (solve_seconds + 1.5e-8 * size)


def _best_shift(times: Array) -> float:
    return 10 / (math.sqrt(times[0]) * math.sqrt(times[-1]))


def _arnoldi(resolvent: Callable[[Array], Array], state: Array, times: Array) -> tuple[Array, Array]:
    """A basis, and the weights (time, vector) of as many leading `times`, in units of 1/σ, as have converged in L1.

    The basis starts from B·state. So none of the start lingers in cells that empty at once, where it would swamp KL.
    """
    basis, hessenberg = np.empty((_MOST_VECTORS + 1, len(state))), np.zeros((_MOST_VECTORS + 1, _MOST_VECTORS))
    sizes = np.empty(_MOST_VECTORS + 1)
    mass = np.abs(state).sum() or 1.0
    first = resolvent(state / mass)  # so that no square overflows or underflows
    if not (length := np.linalg.norm(first)):
        return first[None], np.zeros((len(times), 1))
    basis[0] = first / length
    sizes[0] = np.abs(basis[0]).sum()
    weights = np.zeros((len(times), 0))
    # On a small grid a check costs as much as forty solves.
    next_check, stride = (6, 3) if len(state) > 5000 else (28, 8)
    for count in range(1, _MOST_VECTORS + 1):
        stop_if_abandoned()
        basis[count] = resolvent(basis[count - 1])
        sizes[count] = _orthogonalise(basis, count, hessenberg)
        exhausted = hessenberg[count, count - 1] < 1e-14
        if not (exhausted or count >= min(next_check, _MOST_VECTORS)):
            continue
        with np.errstate(all="ignore"):  # a stray Ritz value overflows, and then counts as not converged
            earlier, weights = weights, _propagate(hessenberg[:count, :count], times)
            change = weights.copy()
            change[:, : earlier.shape[1]] -= earlier
            error = np.abs(change) @ sizes[:count] * length
        if exhausted:
            return basis[:count], mass * length * weights
        if error.max() < _TOLERANCE:
            break
        next_check = count + stride
    return basis[:count], mass * length * weights[np.logical_and.accumulate(error < _TOLERANCE)]


def _arnoldi_with_source(generator: Generator, resolvent: Resolvent, state: Array, times: Array) -> tuple[Array, Array]:
    """The source is made linear by one more state, which is constant.

    Over a long time the sinks take far more than the cells ever hold. They are scaled down, to share one tolerance.
    """
    cells, shift = generator.space.size, resolvent.shift
    response = resolvent(np.append(generator.cell_source, np.zeros(generator.sinks)) / shift)
    size = (np.abs(response[:cells]).sum() + np.abs(state[:cells]).sum()) or 1.0
    scales = np.append(np.ones(cells), np.full(generator.sinks, size / max(np.abs(response[cells:]).sum(), size)))

    def augmented(x: Array) -> Array:
        return np.append((resolvent(x[:-1] / scales) + x[-1] / size * response) * scales, x[-1])

    basis, weights = _arnoldi(augmented, np.append(state * scales, size), shift * times)
    return basis[:, :-1] / scales, weights


def _new_step_sizes(times: Array) -> Array:
    steps = np.concatenate([times[:1], times[1:] - times[:-1]])
    return np.concatenate([[True], np.abs(steps[1:] - steps[:-1]) > 1e-11 * steps[1:]])


def _propagate(hessenberg: Array, times: Array) -> Array:
    """exp(t (1 − H⁻¹)) H⁻¹ e₁ for each time, in units of 1/σ."""
    weights = np.empty((len(times), len(hessenberg)))
    starts = [*np.flatnonzero(_new_step_sizes(times)).tolist(), len(times)]
    for first, last in pairwise(starts):  # a run of equal steps, filled by doubling
        propagator, column = _exponential(hessenberg, times[first] - (times[first - 1] if first else 0))
        run, done = weights[first:last], 1
        run[0] = propagator @ weights[first - 1] if first else column
        while done < len(run):
            run[done : 2 * done] = run[: min(done, len(run) - done)] @ propagator.T
            if (done := 2 * done) < len(run):
                propagator = propagator @ propagator
    return weights


def _exponential(hessenberg: Array, time: float) -> tuple[Array, Array]:
    """E = exp(t (1 − H⁻¹)) and E H⁻¹ e₁, without H⁻¹, since fast modes make H singular to round-off.

    The approximant tends to 0 in every direction, so the sign of that round-off does not matter.
    """
    identity = np.eye(len(hessenberg))
    top = time / 2**_SQUARINGS * (hessenberg - identity)
    pair, real = np.linalg.inv(top - _POLES[0] * hessenberg), np.linalg.inv(top - _POLES[1].real * hessenberg)
    column = (_RESIDUES[0] * pair[:, 0] + _RESIDUES[1] * real[:, 0]).real
    change = (_RESIDUES[0] / _POLES[0] * pair + _RESIDUES[1] / _POLES[1] * real).real @ top  # E − 1 keeps more digits
    for _ in range(_SQUARINGS):
        column = column + change @ column
        change = change @ change + 2 * change
    return change + identity, column


@kernel
def _orthogonalise(basis: Array, count: int, hessenberg: Array) -> float:
    """Modified Gram–Schmidt on the newest vector. Returns its L1 norm."""
    new = basis[count]
    for j in range(count + 1):
        overlap = 0.0
        for i in range(len(new)):
            overlap += basis[j, i] * new[i]
        if j < count:
            hessenberg[j, count - 1] = overlap
            for i in range(len(new)):
                new[i] -= overlap * basis[j, i]
    hessenberg[count, count - 1] = length = math.sqrt(overlap)
    size, scale = 0.0, 1 / length
    for i in range(len(new)):
        new[i] *= scale
        size += abs(new[i])
    return size
