"""The slowest decay rates of any chain, with their frequencies, modes and errors.

Shift-invert Arnoldi on the resolvent σ(σ − A)⁻¹ finds the rates nearest 0. Those far below σ are lost in its round-off,
so σ is lowered until each one shows, and keeps its relative accuracy. A strong drift packs the rates into a cluster far
from 0, and the shift then moves up to that. All this happens under a diagonal similarity that conditions them well.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import ArpackError

from fpsolve.arrays import Array
from fpsolve.discrete.direct.elimination import Factors
from fpsolve.discrete.direct.resolvent import Eliminator
from fpsolve.discrete.dynamics import Dynamics
from fpsolve.errors import InputError, SolverError
from fpsolve.solvers.stationary import arnoldi
from fpsolve.solvers.stationary.arnoldi import Linear, StalledError
from fpsolve.solvers.stationary.similarity import ScaledGenerator, ShiftInvert, balanced
from fpsolve.solvers.stationary.steady import net_flows

_KEY = "analysis.eigenvalues"
_EPSILON = np.finfo(float).eps
_UNRESOLVED = 1e-7  # a rate below this share of σ
_MOST_STEPS = 60
_MOST_SHIFTS = 16
_APPROACH = 0.95  # the share of its way to the next rate that the shift moves
_ACCURATE = 1e-7  # a relative error that is not worth a better scale
_MOST_CONDITION = 1e10  # past which an error of first order means nothing


class Spectrum(NamedTuple):
    """Complex rates by rising real part, their vectors (mode, cell), and what the eigensolver may have got wrong."""

    rates: Array
    vectors: Array
    errors: Array

    @property
    def relative_error(self) -> float:
        return float(np.max(self.errors / np.maximum(np.abs(self.rates), 1e-300)))


def slowest_modes(dynamics: Dynamics, count: int) -> Spectrum:
    """The vectors are masses of L1 norm 1. Of a conjugate pair, the first is the real part, the second the imaginary."""
    if count > (cells := int(dynamics.free.sum())):
        raise InputError(f"is more than the {cells} cells of the domain can have", _KEY)
    generator, (rates, vectors, errors) = _Search(dynamics, count).run()
    masses = np.zeros((count, dynamics.space.size))
    for row, rate, vector in zip(masses, rates, vectors, strict=True):
        mode = _as_masses(generator, rate, vector)
        mode = mode / mode[np.abs(mode).argmax()]
        row[dynamics.free] = mode.imag if rate.imag < 0 else mode.real
    rates.imag[np.abs(rates.imag) < 1e-9 * np.abs(rates)] = 0
    return Spectrum(rates, masses / np.abs(masses).sum(axis=1, keepdims=True), errors)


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
            flows, traffic = net_flows(chain, steady)
            # About the entropy production K. A mode that decays at the rate a turns no faster than √(Ka).
            self._turning = 2 * float(np.sum(flows / np.maximum(traffic, 1e-300) * flows))
        self._generator, self._cells_across = generator, max(dynamics.space.extent)
        rates = np.abs(generator.diagonal)
        self._first_shift = float(rates @ steady or rates.max() or 1) / self._cells_across**2
        # To move the shift costs an elimination, so the dearer that is, the longer Arnoldi's method may try without.
        self._restarts = 10 + min(int(eliminator.work / eliminator.storage / 30), 30)
        parts = chain.parts()
        self._zeros = len(np.setdiff1d(parts[free], parts[chain.leaks() > 0]))  # at least

    def run(self) -> tuple[ScaledGenerator, Spectrum]:
        """First on m/√q, in which a reversible chain is symmetric and most others are near enough to normal."""
        found = []
        for generator, shifts in self._scales():
            with suppress(StalledError, ArpackError, np.linalg.LinAlgError):
                found.append((generator, spectrum := self._spectrum(generator, shifts)))
                if spectrum.relative_error <= _ACCURATE:
                    break
        if not (found := [each for each in found if np.isfinite(each[1].errors).all()]):
            raise SolverError(
                "the decay rates did not converge, or are too ill-conditioned for double precision; "
                "ask for fewer, or add cells or noise",
                _KEY,
            )
        return min(found, key=lambda each: each[1].relative_error)

    def _scales(self) -> Iterator[tuple[ScaledGenerator, int]]:
        """Each with how often the shift may move. In a bad scale it would only chase the pseudospectrum."""
        if self._generator.is_symmetric:
            yield self._generator, _MOST_SHIFTS
        else:
            yield self._generator, 0
            yield balanced(self._generator, self._count, self._first_shift * self._cells_across), _MOST_SHIFTS

    def _spectrum(self, generator: ScaledGenerator, shifts: int) -> Spectrum:
        shift, count, pieces = self._first_shift, self._count, list[Spectrum]()
        resolvent = generator.by_gth(-shift)
        basis, last = self._subspace(generator, resolvent, shifts)
        if last is not resolvent:
            ritz = _Ritz(generator, last, basis, count)
            count = int(np.sum(ritz.rates.real < last.shift.real / 2))
            pieces.append(ritz.spectrum(np.arange(count, self._count)))
        while count:
            ritz = _Ritz(generator, resolvent, basis, count)
            hidden = np.abs(ritz.rates) < _UNRESOLVED * shift
            pieces.insert(0, ritz.spectrum(np.flatnonzero(~hidden)))
            shift, count = shift * _UNRESOLVED, int(hidden.sum())
            if count > self._zeros and shift < self._eliminator.least_shift and self._chain.is_two_way:
                raise SolverError("a barrier is so high that a rate is beyond double precision", _KEY)
            if count <= self._zeros or shift < self._eliminator.least_shift:
                pieces.insert(0, Spectrum(np.zeros(count, complex), ritz.vectors[hidden], np.zeros(count)))
                break
            resolvent = generator.by_gth(-shift)
            if len(basis) < basis.shape[1]:
                basis = arnoldi.dominant(resolvent, basis[:0], count)
        return Spectrum(*map(np.concatenate, zip(*pieces, strict=True)))

    def _subspace(self, generator: ScaledGenerator, resolvent: ShiftInvert, shifts: int) -> tuple[Array, ShiftInvert]:
        """An invariant subspace that holds the slowest modes, and the resolvent that told the last of them apart.

        Where Arnoldi's method stalls, what has converged is locked, and the shift moves up to the next rate.
        """
        size, wanted = int(generator.free.sum()), self._count
        if size <= 4 * wanted + 60:
            return np.eye(size), resolvent
        locked = np.zeros((0, size))
        for moves in range(shifts + 1):
            origin, rest = max(resolvent.shift.real, 0), arnoldi.deflated(resolvent, locked)
            try:
                basis = arnoldi.dominant(rest, locked[:0], wanted, restarts=self._restarts - 8 + moves * (moves - 1) // 2 if moves else self._restarts)
                if self._turning:
                    slowest = np.sort(resolvent.rates(arnoldi.eigenvalues_within(rest, basis)).real)[wanted - 1]
                    if self._turning > 0.1 * (reach := abs(slowest - origin)) > _UNRESOLVED * self._first_shift:
                        steps = min(self._steps(reach), _MOST_STEPS)
                        pole = steps * reach if origin else max(steps * reach, math.sqrt(self._turning * reach))
                        apply = _filter(generator, locked, origin, pole, steps)
                        basis = arnoldi.dominant(apply, basis, wanted, margin=0.75, restarts=5 if origin else arnoldi.MOST_RESTARTS)
                return np.vstack([locked, basis]), resolvent
            except StalledError as stalled:
                if moves == shifts:
                    break
                locked = np.vstack([locked, stalled.basis])
            nearest = resolvent.rates(arnoldi.largest_outside(resolvent, locked, 1, 1e-2, arnoldi.MOST_RESTARTS)[0])
            if (reach := float(nearest[0].real) - origin) <= 0:
                continue
            if self._turning > 0.1 * reach:  # modes that turn fast can be slower than the nearest
                steps = min(self._steps(reach), _MOST_STEPS if origin else 1000)
                apply = _filter(generator, locked, origin, steps * reach, steps)
                floor = 1.15 * ((steps - 1) / (steps + 1)) ** steps * (steps / (steps + 1)) ** 2
                locked = np.vstack([locked, arnoldi.dominant(apply, locked[:0], 1, floor=floor, restarts=10)])
            shift = origin + _APPROACH * reach
            wanted = self._count - int(np.sum(resolvent.rates(arnoldi.eigenvalues_within(resolvent, locked)).real < shift))
            if wanted <= 0:
                return locked, resolvent
            resolvent = generator.by_lu(shift)
        raise StalledError(locked)

    def _steps(self, reach: float) -> int:
        return math.ceil(3 + 2 * math.sqrt(self._turning / reach))


def _filter(generator: ScaledGenerator, locked: Array, origin: float, pole: float, steps: int) -> Linear:
    """About exp(2 steps (A + origin) / pole), by Crank–Nicolson steps. It ranks modes by decay, however fast they turn."""
    shift = origin - pole
    resolvent = arnoldi.deflated(generator.by_lu(shift) if shift > 0 else generator.by_gth(shift), locked)
    unit = pole / abs(shift)

    def apply(vector: Array) -> Array:
        vector = arnoldi.outside(locked, vector)
        for _ in range(steps):
            vector = 2 * unit * resolvent(vector) - vector
        return unit**2 * resolvent(resolvent(vector))

    return apply


class _Ritz:
    """The `count` slowest rates and their vectors within an invariant subspace."""

    def __init__(self, generator: ScaledGenerator, resolvent: ShiftInvert, basis: Array, count: int) -> None:
        self._generator, self._resolvent, self._basis = generator, resolvent, basis
        images = arnoldi.images(resolvent, basis)
        projected = basis @ images.T
        if generator.is_symmetric:
            values, self._mixtures = np.linalg.eigh((projected + projected.T) / 2)
        else:
            values, self._mixtures = np.linalg.eig(projected)
        rates = resolvent.rates(values)
        self._order = np.lexsort((-rates.imag, np.abs(rates.imag), rates.real))[:count]
        mixtures, self._values = self._mixtures.T[self._order], values[self._order]
        self.rates, self.vectors = rates[self._order], mixtures @ basis
        self._residuals = np.linalg.norm(mixtures @ images - self._values[:, None] * self.vectors, axis=1)
        self._residuals += _EPSILON * np.abs(values).max()

    def spectrum(self, chosen: Array) -> Spectrum:
        """To first order, an eigenvalue is off by its condition number times the residual and the round-off."""
        generator, resolvent = self._generator, self._resolvent
        rates, right = self.rates[chosen], self.vectors[chosen]
        left = right
        if len(chosen) and not generator.is_symmetric:
            parts = np.linalg.inv(self._mixtures)[self._order[chosen]] @ self._basis
            left = arnoldi.left_vectors(partial(resolvent, transposed=True), self._basis, self._values[chosen], parts)
        conditions = np.linalg.norm(np.abs(left), axis=1)  # since left · right = 1
        if not (conditions < _MOST_CONDITION).all():
            return Spectrum(rates, right, np.full(len(rates), np.inf))
        slopes = np.abs((rates - resolvent.shift) / resolvent.shift) * np.abs(rates - resolvent.shift)
        errors = conditions * self._residuals[chosen] * slopes
        if resolvent.shift.real > 0:  # LU subtracts, so its own error counts too
            diagonal = np.abs(generator.diagonal[generator.free])
            for mode, (rate, x, y) in enumerate(zip(rates, right, left, strict=True)):
                errors[mode] += abs(y @ (generator @ x - rate * x)) + 4 * _EPSILON * np.abs(x * y) @ diagonal
        return Spectrum(rates, right, errors)


def _as_masses(generator: ScaledGenerator, rate: complex, vector: Array) -> Array:
    """Undo the scale. Where it is far larger than at the mode's home, it magnifies the vector's round-off.

    Inverse iteration then carries the mode there from its home, in a scale that is cut off at the home's.
    """
    logs = generator.log_scale[generator.free]
    masses = vector * np.exp(logs - logs.max())
    if np.abs(masses).max() > 1e-7:
        return masses
    home = np.abs(vector) > 1e-3 * np.abs(vector).max()
    is_tiny = abs(rate) < 1e-6 * np.abs(vector) ** 2 @ np.abs(generator.diagonal[generator.free])
    shift = (1 - 1e-7) * (rate if rate.imag else rate.real) or -generator.eliminator.least_shift
    headroom, top = 0.0, logs[home].max()
    while top + headroom < logs.max():
        capped = generator.rescaled(np.minimum(generator.log_scale, top + headroom))
        with np.errstate(all="ignore"):
            resolvent = capped.by_gth(shift) if is_tiny else capped.by_lu(shift)
            mode = resolvent(resolvent(home * (vector if rate.imag else vector.real)))
        if np.isfinite(mode).all():
            return mode * np.exp(np.minimum(logs - top - headroom, 0))
        headroom += 400
    return vector * np.exp(logs - logs.max())
