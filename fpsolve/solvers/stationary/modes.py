"""The slowest decay rates of any chain, with their frequencies, modes and errors.

Shift-invert Arnoldi on the resolvent σ(σ − A)⁻¹ finds the rates nearest 0. Those far below σ are lost in its round-off,
so σ is lowered until each one shows, and keeps its relative accuracy.

It works on m/√q, in which a reversible chain is symmetric and most others are near enough to normal. Where that leaves
the rates ill-conditioned, it starts again under a similarity that is balanced for them.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from scipy.sparse.linalg import ArpackError

from fpsolve.discrete.direct.elimination import Factors
from fpsolve.discrete.direct.resolvent import Eliminator
from fpsolve.discrete.dynamics import Dynamics
from fpsolve.errors import InputError, SolverError
from fpsolve.solvers.stationary.arnoldi import NotConvergedError
from fpsolve.solvers.stationary.eigenpairs import Ritz, Spectrum, unscaled
from fpsolve.solvers.stationary.similarity import ScaledGenerator, balanced, entropy_production
from fpsolve.solvers.stationary.slow_subspace import UNRESOLVED, SlowSubspace
from fpsolve.solvers.stationary.steady import net_flows

_KEY = "analysis.eigenvalues"
_ACCURATE = 1e-7  # a relative error that is not worth a better scale


def slowest_modes(dynamics: Dynamics, count: int) -> Spectrum:
    """The vectors are masses of L1 norm 1. Of a conjugate pair, they are the real and then the imaginary part."""
    if count > (cells := int(dynamics.free.sum())):
        raise InputError(f"is more than the {cells} cells of the domain can have", _KEY)
    generator, (rates, vectors, errors, on_free_cells) = _Search(dynamics, count).run()
    masses, sensitivities = np.zeros((2, count, dynamics.space.size))
    sensitivities[:, dynamics.free] = on_free_cells
    for row, rate, vector in zip(masses, rates, vectors, strict=True):
        mode = unscaled(generator, rate, vector)
        mode = mode / mode[np.abs(mode).argmax()]
        row[dynamics.free] = mode.imag if rate.imag < 0 else mode.real
    rates.imag[np.abs(rates.imag) < np.maximum(1e-9 * np.abs(rates), errors)] = 0
    return Spectrum(rates, masses / np.abs(masses).sum(axis=1, keepdims=True), errors, sensitivities)


class _Search:
    def __init__(self, dynamics: Dynamics, count: int) -> None:
        self._count, free, volumes = count, dynamics.free, dynamics.landscape.volumes
        self._chain = chain = dynamics.linear(np.zeros(dynamics.space.size, bool))
        self._eliminator = eliminator = Eliminator(chain)
        eliminator.require_memory("decay rates need", _KEY, vectors=12 * count)
        if generator := ScaledGenerator.symmetrised(eliminator, free):
            steady, self._turning = free * np.exp(2 * generator.log_scale), 0.0
            steady /= steady.sum()
        else:
            closed = Factors.of(*eliminator.dissection, eliminator.least_shift)
            steady = np.abs(closed.solve(free * volumes / volumes.sum(), eliminator.least_shift))
            least = 1e-6 * steady.max() if dynamics.carried else 1e-300
            generator = ScaledGenerator(eliminator, free, np.log(np.maximum(steady, least)) / 2)
            self._turning = entropy_production(*net_flows(chain, steady))
        self._generator, self._cells_across = generator, max(dynamics.space.extent)
        rates = np.abs(generator.diagonal)
        self._first_shift = float(rates @ steady or rates.max() or 1) / self._cells_across**2
        parts = chain.parts()
        self._zeros = len(np.setdiff1d(parts[free], parts[chain.leaks() > 0]))  # at least

    def run(self) -> tuple[ScaledGenerator, Spectrum]:
        found = []
        for generator, shift, may_rise in self._attempts():
            with suppress(NotConvergedError, ArpackError, np.linalg.LinAlgError):
                found.append((generator, spectrum := self._spectrum(generator, shift, may_rise=may_rise)))
                if spectrum.relative_error <= _ACCURATE:
                    break
        if not found:
            raise SolverError(
                "the decay rates did not converge, or are too ill-conditioned for double precision; "
                "ask for fewer, or add cells or noise",
                _KEY,
            )
        return min(found, key=lambda each: each[1].relative_error)

    def _attempts(self) -> Iterator[tuple[ScaledGenerator, float, bool]]:
        """Each scale with its first σ, and whether it is the best that there is."""
        yield self._generator, self._first_shift, self._generator.is_symmetric
        if not self._generator.is_symmetric:
            generator, rate = balanced(self._generator, self._count, self._first_shift * self._cells_across)
            yield generator, 1e-3 * rate, True

    def _spectrum(self, generator: ScaledGenerator, shift: float, *, may_rise: bool) -> Spectrum:
        """From the fastest rates down, each by the shift that resolves it."""
        count, turning, pieces = self._count, self._turning, list[Spectrum]()
        while count:
            resolvent = generator.by_gth(-shift)
            subspace = SlowSubspace(generator, resolvent, count, turning, may_rise=may_rise)
            if (last := subspace.resolvent).shift.real > 0:
                ritz = Ritz(generator, last, subspace.basis, count)
                is_near = ritz.rates.real > last.shift.real / 2
                pieces.insert(0, ritz.spectrum(np.flatnonzero(is_near)))
                if not (count := int(np.sum(~is_near))):
                    break
            else:
                resolvent, shift = last, -last.shift.real
            ritz = Ritz(generator, resolvent, subspace.basis, count)
            hidden = np.abs(ritz.rates) < UNRESOLVED * shift
            pieces.insert(0, ritz.spectrum(np.flatnonzero(~hidden)))
            shift, count = shift * UNRESOLVED, int(hidden.sum())
            if count > self._zeros and shift < self._eliminator.least_shift and self._chain.is_two_way:
                raise SolverError("a barrier is so high that a rate is beyond double precision", _KEY)
            if count <= self._zeros or shift < self._eliminator.least_shift:
                vectors = ritz.vectors[hidden]
                pieces.insert(0, Spectrum(np.zeros(count, complex), vectors, np.zeros(count), np.zeros(vectors.shape)))
                break
            turning = 0  # every rate that is left is near 0, so none can hide by turning
        return Spectrum(*map(np.concatenate, zip(*pieces, strict=True)))
