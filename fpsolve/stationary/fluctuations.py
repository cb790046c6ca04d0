"""Correlation functions and power spectra in the steady state q of a generator A.

For u = δg q they are C(τ) = δg · exp(τA) u and S(ω) = 2 Re δg · (iω − A)⁻¹ u. One Krylov space of the resolvent at a
real shift serves all the frequencies within a decade of that, so a spectrum takes only a few factorisations.
"""

import numpy as np

from fpsolve.errors import SolverError
from fpsolve.generators.generator import Generator
from fpsolve.integrators.exponential.action import TIME_TOLERANCE, signed_action
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.runtime.arrays import Array

_KEY = "analysis.spectrum"
_TOLERANCE, _ROUND_OFF = 1e-6, 2e-15
_MOST_VECTORS = 80
_BAND = 300  # the ratio of the frequencies that share a shift
_HIDDEN = 1e-6  # a rate below this share of the shift is lost in round-off
_BLURRED, _MOST_BLUR = 1e-2, 1e-5  # and below this share it may blur the real part, by which so much is allowed
_LEAST_WEIGHT = 1e-12  # of the greatest steady mass


def correlation(
    generator: Generator, steady: Array, values: Array, lags: Array, *, is_markov: bool
) -> tuple[Array, Array]:
    """At these lags, with the solver's error. The `steady` masses sum to 1."""
    deviations = values - values @ steady
    size = float(np.abs(deviations) @ steady) or 1.0
    times, places = np.unique(np.abs(lags), return_inverse=True)
    states = signed_action(generator, deviations * steady / size, steady, times, is_markov=is_markov)
    try:
        found = size * np.array([deviations @ state for state in states])[places]
    except SolverError as error:
        error.key = error.key or "analysis.correlation.lags"
        raise
    return found, np.full(len(lags), 10 * TIME_TOLERANCE * float(deviations**2 @ steady))


def spectrum(generator: Generator, steady: Array, values: Array, omegas: Array) -> tuple[Array, Array]:
    """At these angular frequencies, with the solver's error."""
    regions, gth = generator.components(), GTHSolver(generator)
    shape = steady / np.maximum(np.bincount(regions, steady), 1e-300)[regions]
    means = np.bincount(regions, values * shape)[regions]
    deviations, noise = values - means, (1e-14 * np.abs(values) @ steady) ** 2
    gth.require_memory("a spectrum needs", _KEY, vectors=2 * _MOST_VECTORS)
    wanted, places = np.unique(np.abs(omegas), return_inverse=True)
    found, errors, is_open = np.zeros(len(wanted)), np.zeros(len(wanted)), np.ones(len(wanted), bool)
    if wanted[0] == 0 and (means - means @ steady) ** 2 @ steady > noise:  # regions that no path joins never forget
        found[0], errors[0], is_open[0] = np.inf, np.inf, False
    if (variance := float(deviations**2 @ steady)) <= noise:
        return found[places], errors[places]
    # The rate at which C(τ) begins to fall. Frequencies far below it share a shift, unless there is a barrier.
    below, above = generator.faces
    typical = generator.face_flows(steady)[1] @ (values[below] - values[above]) ** 2 / (2 * variance)
    floor = float(typical / max(generator.space.extent) or np.abs(generator.exit_rates) @ steady or 1)
    krylov, is_stalled = _Resolvent(gth, steady, deviations, regions, shape), False
    while is_open.any():
        own = wanted[is_open]
        band = np.maximum(own[own >= own[-1] / _BAND], floor)
        shift = 1j * own[len(own) // 2] if is_stalled and own[len(own) // 2] else np.sqrt(band[[0, -1]]).prod()
        answers, misses, is_done, is_hidden = krylov.solve(
            shift, own, (own >= own[-1] / _BAND) | (own[-1] <= floor) | is_stalled
        )
        done = np.flatnonzero(is_open)[is_done]
        found[done], errors[done], is_open[done] = 2 * answers[is_done].clip(0), 2 * misses[is_done], False
        if is_hidden[-1] or (not is_done[-1] and own[-1] < floor):
            if (floor := floor * (_HIDDEN if is_hidden[-1] else 1 / 30)) < 1e-250:  # a rate that underflows
                found[is_open], errors[is_open], is_open[:] = np.inf, np.inf, False
        elif not is_done[-1]:
            if is_stalled and not is_done.any():
                raise SolverError(f"the solver did not converge at ω = {own[len(own) // 2]:.6g}", _KEY)
            is_stalled = True
    return found[places], errors[places]


class _Resolvent:
    """Arnoldi's method on R = σ(σ − A)⁻¹, in the inner product with the weight 1/q, in which R is a contraction.

    `shape` is q with the mass 1 in each of the `regions`.
    """

    def __init__(self, gth: GTHSolver, steady: Array, deviations: Array, regions: Array, shape: Array) -> None:
        self._gth, self._shape = gth, shape
        self._regions = regions if np.ptp(regions[steady != 0]) else None
        self._roots = np.sqrt(np.maximum(steady, _LEAST_WEIGHT * steady.max()))
        self._start, self._output = deviations * steady / self._roots, deviations * self._roots

    def _totals(self, masses: Array) -> Array:
        """Of each cell's region."""
        if self._regions is None:
            return masses.sum()
        totals = np.zeros(len(masses), masses.dtype)
        np.add.at(totals, self._regions, masses)
        return totals[self._regions]

    def solve(self, shift: complex, omegas: Array, is_sought: Array) -> tuple[Array, Array, Array, Array]:
        """Re δg · (iω − A)⁻¹ u, its error, whether it is done, and whether a mode is too slow for the shift.

        Behind a barrier the real part is far less than the imaginary one, so it must converge by itself.
        """
        factors, roots, size = self._gth.factors(shift), self._roots, float(np.linalg.norm(self._start))
        kind = complex if np.iscomplex(shift) else float
        vectors, hessenberg = np.zeros((_MOST_VECTORS + 1, len(roots)), kind), np.zeros((_MOST_VECTORS + 1,) * 2, kind)
        vectors[0], outputs, before = self._start / size, [], np.zeros(len(omegas))
        for k in range(_MOST_VECTORS):
            image = shift * factors.solve(vectors[k] * roots)
            image = (image - self._totals(image) * self._shape) / roots
            outputs.append(self._output @ vectors[k])
            for _ in range(2):
                hessenberg[: k + 1, k] += (parts := (vectors[: k + 1] @ image.conj()).conj())
                image -= parts @ vectors[: k + 1]
            hessenberg[k + 1, k] = np.linalg.norm(image)
            is_exact = abs(hessenberg[k + 1, k]) < 1e-14 * np.abs(hessenberg[: k + 1, k]).max()
            if k % 4 == 3 or is_exact:
                # (iω − A)⁻¹ = (σ + (iω − σ) R)⁻¹ R
                ritz, mixtures = np.linalg.eig(hessenberg[: k + 1, : k + 1])
                weights = size * (np.array(outputs) @ mixtures) * np.linalg.solve(mixtures, np.eye(k + 1)[0])
                with np.errstate(all="ignore"):
                    divisors = shift * (1 - ritz) + 1j * omegas[:, None] * ritz
                    terms, nearness = weights * ritz / divisors, np.abs(divisors / shift)
                    answers, blur = terms.real.sum(axis=1), _ROUND_OFF * np.sum(np.abs(terms) * (1 + 1 / nearness), 1)
                    misses, before = np.abs(answers - before) * (not is_exact), answers
                is_hidden = nearness.min(axis=1) < np.where(blur > _MOST_BLUR * answers, _BLURRED, _HIDDEN)
                is_done = (misses <= _TOLERANCE * np.abs(answers) + 10 * blur) & ~is_hidden
                if is_exact or (is_done | is_hidden)[is_sought].all():
                    break
            vectors[k + 1] = image / hessenberg[k + 1, k]
        return answers, misses + blur, is_done, is_hidden
