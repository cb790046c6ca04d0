"""The slowest decay rates of any chain, with their frequencies and modes.

Arnoldi's method on the resolvent σ(σ − A)⁻¹ finds the rates nearest 0. Those far below σ are lost in its round-off, so
σ is lowered until each one shows, and keeps its relative accuracy.
"""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy.sparse.linalg import ArpackError, LinearOperator, eigs

from fpsolve.arrays import Array
from fpsolve.discrete.direct.elimination import Factors
from fpsolve.discrete.direct.resolvent import Eliminator
from fpsolve.discrete.dynamics import Dynamics
from fpsolve.errors import InputError, SolverError
from fpsolve.solvers.stationary.steady import net_flows

Linear = Callable[[Array], Array]

_KEY = "analysis.eigenvalues"
_UNRESOLVED = 1e-7  # a rate below this share of σ
_MOST_FILTERS = 60


def slowest_modes(dynamics: Dynamics, count: int) -> tuple[Array, Array]:
    """Complex rates by rising real part, and modes (mode, cell) as masses of L1 norm 1.

    Of a conjugate pair, the first mode is the real part and the second the imaginary.
    """
    if count > (cells := int(dynamics.free.sum())):
        raise InputError(f"is more than the {cells} cells of the domain can have", _KEY)
    search = _Search(dynamics, count)
    rates, vectors = search.run(search.scale)
    modes = vectors * search.scale
    if np.abs(modes).sum(axis=1).min() < 1e-6:  # a mode whose home is so rarely visited that the scaling hides the rest
        plain_rates, plain = search.run(np.ones(cells))
        modes = np.where((np.abs(plain_rates - rates) <= 1e-4 * np.abs(rates))[:, None], plain, modes)
    modes /= np.take_along_axis(modes, np.abs(modes).argmax(axis=1)[:, None], axis=1)
    masses = np.zeros((count, dynamics.space.size))
    masses[:, dynamics.free] = np.where(rates.imag[:, None] < 0, modes.imag, modes.real)
    rates.imag[np.abs(rates.imag) < 1e-9 * np.abs(rates)] = 0
    return rates, masses / np.abs(masses).sum(axis=1, keepdims=True)


class _Search:
    """It works on m/√q, in which a reversible chain is symmetric and any other about as normal as it gets."""

    def __init__(self, dynamics: Dynamics, count: int) -> None:
        landscape, self._count = dynamics.landscape, count
        self._chain = chain = dynamics.linear(np.zeros(dynamics.space.size, bool))
        self._inside, self._eliminator = dynamics.free, Eliminator(chain)
        self._eliminator.require_memory("decay rates need", _KEY, vectors=12 * count)
        closed = Factors.of(*self._eliminator.dissection, least := self._eliminator.least_shift)
        steady = np.abs(closed.solve(self._inside * landscape.volumes / landscape.volumes.sum(), least))
        self.scale = np.sqrt(np.maximum(steady[self._inside], 1e-6 * steady.max() if dynamics.carried else 1e-300))
        flows, traffic = net_flows(chain, steady)
        # About the entropy production K. A mode that decays at the rate a turns no faster than √(Ka).
        self._turning = 2 * float(np.sum(flows / np.maximum(traffic, 1e-300) * flows))
        rates = np.abs(chain.exit_rates[: len(steady)])
        self._first_shift = float(rates @ steady or rates.max() or 1) / max(dynamics.space.extent) ** 2
        parts = chain.parts()
        self._zeros = len(np.setdiff1d(parts[self._inside], parts[chain.leaks() > 0]))  # at least

    def run(self, scale: Array) -> tuple[Array, Array]:
        shift, count, rates, vectors = self._first_shift, self._count, list[Array](), list[Array]()
        while count:
            resolvent = self._resolvent(shift, scale)
            basis = _dominant(resolvent, np.zeros((0, len(scale))), count)
            found, modes = _ritz(resolvent, basis, shift, count)
            slowest = float(found.real.max())
            if not rates and self._turning > 0.1 * slowest > _UNRESOLVED * shift:
                basis = _dominant(self._filter(slowest, scale), basis, count, margin=0.75)
                found, modes = _ritz(resolvent, basis, shift, count)
            hidden = np.abs(found) < _UNRESOLVED * shift
            shift, count = shift * _UNRESOLVED, int(hidden.sum())
            if count > self._zeros and shift < self._eliminator.least_shift and self._chain.is_two_way:
                raise SolverError("a barrier is so high that a rate is beyond double precision", _KEY)
            if count <= self._zeros or shift < self._eliminator.least_shift:
                found[hidden], hidden[:], count = 0, False, 0
            rates.insert(0, found[~hidden])
            vectors.insert(0, modes[~hidden])
        return np.concatenate(rates), np.concatenate(vectors)

    def _resolvent(self, shift: float, scale: Array) -> Linear:
        factors, masses = self._eliminator.resolvent(shift).factors, np.zeros(len(self._inside))

        def apply(vector: Array) -> Array:
            masses[self._inside] = vector * scale
            return factors.solve(masses, shift)[self._inside] / scale

        return apply

    def _filter(self, rate: float, scale: Array) -> Linear:
        """About exp(2A / rate), by Crank–Nicolson steps. It ranks modes by decay alone, however fast they turn."""
        steps = min(math.ceil(3 + 2 * math.sqrt(self._turning / rate)), _MOST_FILTERS)
        resolvent = self._resolvent(max(steps * rate, math.sqrt(self._turning * rate)), scale)

        def apply(vector: Array) -> Array:
            for _ in range(steps):
                vector = 2 * resolvent(vector) - vector
            return resolvent(resolvent(vector))

        return apply


def _ritz(resolvent: Linear, basis: Array, shift: float, count: int) -> tuple[Array, Array]:
    """The slowest rates and their vectors within an invariant subspace."""
    values, mixtures = np.linalg.eig(_projected(resolvent, basis))
    rates = shift * (1 / np.where(np.abs(values) > 1e-15, values, 1e-15) - 1).astype(complex)
    order = np.lexsort((-rates.imag, np.abs(rates.imag), rates.real))[:count]
    return rates[order], mixtures.T[order] @ basis


def _projected(apply: Linear, basis: Array) -> Array:
    return np.column_stack([basis @ apply(vector) for vector in basis])


def _dominant(apply: Linear, basis: Array, count: int, margin: float = 1 + 1e-9) -> Array:
    """Extend the orthonormal rows of an invariant subspace, to hold the `count` largest eigenvalues.

    One run can miss a repeated eigenvalue. So the rest is searched until none is above `margin` times the least.
    """
    size, random = basis.shape[1], np.random.default_rng(0)
    if size <= 4 * count + 60:
        return np.eye(size)

    def outside(vectors: Array) -> Array:
        return vectors - vectors @ basis.T @ basis

    def largest(wanted: int, tolerance: float) -> tuple[Array, Array]:
        rest = LinearOperator((size, size), lambda vector: outside(apply(vector)), dtype=float)
        room = 2 * wanted + (10 if tolerance > 1e-6 else 20)
        return eigs(rest, wanted, v0=outside(random.standard_normal((size,))), ncv=room, tol=tolerance, maxiter=200)

    with suppress(ArpackError):
        for _ in range(count + 20):
            least, wanted = 0.0, count - len(basis)
            if wanted <= 0:
                least = margin * np.sort(np.abs(np.linalg.eigvals(_projected(apply, basis))))[-count]
                if not (wanted := int(np.sum(np.abs(largest(min(count, 6), 2e-2)[0]) > 0.95 * least))):
                    return basis
            values, vectors = largest(wanted, 1e-13)
            if np.abs(values).max() <= least:
                return basis
            _, sizes, rows = np.linalg.svd(outside(np.vstack([vectors.real.T, vectors.imag.T])), full_matrices=False)
            basis = np.vstack([basis, outside(rows[sizes > 1e-6])])
    raise SolverError("the decay rates did not converge", _KEY)
