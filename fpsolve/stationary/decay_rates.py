"""The slowest eigenvalues of any generator: decay rates, with their frequencies, modes and errors.

Shift-invert Arnoldi on the resolvent σ(σ − A)⁻¹ finds the rates nearest 0. Those far below σ are lost in its round-off,
so σ is lowered until each one shows, and keeps its relative accuracy.

It works on m/√q, in which a reversible chain is symmetric and most others are near enough to normal. Where that leaves
the rates ill-conditioned, it starts again under a similarity that is balanced for them.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from scipy.sparse.linalg import ArpackError

from fpsolve.discretisation.scheme import Scheme
from fpsolve.errors import InputError, SolverError
from fpsolve.linalg.arnoldi import NotConvergedError
from fpsolve.linalg.gth import GTHFactors
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.stationary.eigenpairs import RitzPairs, Spectrum, unscaled
from fpsolve.stationary.similarity import ScaledGenerator, balanced, entropy_production
from fpsolve.stationary.slow_subspace import UNRESOLVED, SlowSubspace

_KEY = "analysis.eigenvalues"
_ACCURATE = 1e-7  # a relative error that is not worth a better scale


def slowest_modes(scheme: Scheme, count: int) -> Spectrum:
    """The vectors are masses of L1 norm 1. Of a conjugate pair, they are the real and then the imaginary part."""
    if count > (cells := int(scheme.free.sum())):
        raise InputError(f"is more than the {cells} cells of the domain can have", _KEY)
    scaled, (rates, vectors, errors, on_free_cells) = _Eigensolver(scheme, count).run()
    masses, sensitivities = np.zeros((2, count, scheme.space.size))
    sensitivities[:, scheme.free] = on_free_cells
    for row, rate, vector in zip(masses, rates, vectors, strict=True):
        mode = unscaled(scaled, rate, vector)
        mode = mode / mode[np.abs(mode).argmax()]
        row[scheme.free] = mode.imag if rate.imag < 0 else mode.real
    rates.imag[np.abs(rates.imag) < np.maximum(1e-9 * np.abs(rates), errors)] = 0
    return Spectrum(rates, masses / np.abs(masses).sum(axis=1, keepdims=True), errors, sensitivities)


class _Eigensolver:
    def __init__(self, scheme: Scheme, count: int) -> None:
        self._count, free, volumes = count, scheme.free, scheme.domain.volumes
        self._chain = chain = scheme.recycling(scheme.linear(np.zeros(scheme.space.size, bool)))
        self._gth = gth = GTHSolver(chain)
        gth.require_memory("decay rates need", _KEY, vectors=12 * count)
        if scaled := ScaledGenerator.symmetrised(gth, free):
            steady, self._dissipation = free * np.exp(2 * scaled.log_scale), 0.0
            steady /= steady.sum()
        else:
            closed = GTHFactors.of(*gth.dissection, gth.least_shift)
            steady = np.abs(closed.solve(free * volumes / volumes.sum(), gth.least_shift))
            least = 1e-300 if scheme.is_markov else 1e-6 * steady.max()
            scaled = ScaledGenerator(gth, free, np.log(np.maximum(steady, least)) / 2)
            self._dissipation = entropy_production(*chain.face_flows(steady))
        self._scaled, self._cells_across = scaled, max(scheme.space.extent)
        rates = np.abs(scaled.diagonal)
        self._first_shift = float(rates @ steady or rates.max() or 1) / self._cells_across**2
        parts = chain.components()
        self._zeros = len(np.setdiff1d(parts[free], parts[chain.loss_rates() > 0]))  # at least

    def run(self) -> tuple[ScaledGenerator, Spectrum]:
        found = []
        for scaled, shift, well_scaled in self._attempts():
            with suppress(NotConvergedError, ArpackError, np.linalg.LinAlgError):
                found.append((scaled, spectrum := self._spectrum(scaled, shift, well_scaled=well_scaled)))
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
        yield self._scaled, self._first_shift, self._scaled.is_symmetric
        if not self._scaled.is_symmetric:
            scaled, rate = balanced(self._scaled, self._count, self._first_shift * self._cells_across)
            yield scaled, 1e-3 * rate, True

    def _spectrum(self, scaled: ScaledGenerator, shift: float, *, well_scaled: bool) -> Spectrum:
        """From the fastest rates down, each by the shift that resolves it."""
        count, dissipation, pieces = self._count, self._dissipation, list[Spectrum]()
        while count:
            resolvent = scaled.by_gth(-shift)
            subspace = SlowSubspace(scaled, resolvent, count, dissipation, well_scaled=well_scaled)
            if (last := subspace.resolvent).shift.real > 0:
                ritz = RitzPairs(scaled, last, subspace.basis, count)
                is_near = ritz.rates.real > last.shift.real / 2
                pieces.insert(0, ritz.spectrum(np.flatnonzero(is_near)))
                if not (count := int(np.sum(~is_near))):
                    break
            else:
                resolvent, shift = last, -last.shift.real
            ritz = RitzPairs(scaled, resolvent, subspace.basis, count)
            hidden = np.abs(ritz.rates) < UNRESOLVED * shift
            pieces.insert(0, ritz.spectrum(np.flatnonzero(~hidden)))
            shift, count = shift * UNRESOLVED, int(hidden.sum())
            if count > self._zeros and shift < self._gth.least_shift and self._chain.is_two_way:
                raise SolverError("a barrier is so high that a rate is beyond double precision", _KEY)
            if count <= self._zeros or shift < self._gth.least_shift:
                vectors = ritz.vectors[hidden]
                pieces.insert(0, Spectrum(np.zeros(count, complex), vectors, np.zeros(count), np.zeros(vectors.shape)))
                break
            dissipation = 0  # every rate that is left is near 0, so none can hide by oscillating
        return Spectrum(*map(np.concatenate, zip(*pieces, strict=True)))
