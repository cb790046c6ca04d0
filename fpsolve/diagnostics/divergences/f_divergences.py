"""Csiszár's f-divergences of two sets of masses, and how fast a Markov chain shrinks them.

Each cell adds F(p, q) = q f(p/q). The chain lowers the sum at the rate −Σ (∂F/∂p ṗ + ∂F/∂q q̇), which summed by parts
is the discrete form of ∫ f″ ∇(P/Q)·D ∇(P/Q) Q.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fpsolve.diagnostics.divergences.convex_function import ConvexFunction, Tangent
from fpsolve.diagnostics.entropy.functionals import NOISE_FLOOR, SMALLEST
from fpsolve.generators.generator import Generator
from fpsolve.runtime.arrays import Array, kernel
from fpsolve.runtime.elementary import log_in_place

_LOG2 = math.log(2)
# Each f is taken with f′(1) = 0, which changes nothing at equal masses. Its limits at P = 0, and at Q = 0:
_LIMITS = {
    "kl": (Tangent(1, -math.inf), Tangent(math.inf, -math.inf)),
    "reverse_kl": (Tangent(math.inf, -math.inf), Tangent(1, -math.inf)),
    "chi2": (Tangent(1, -2), Tangent(math.inf, -math.inf)),
    "hellinger": (Tangent(1, -math.inf),) * 2,
    "total_variation": (Tangent(0.5, -0.5),) * 2,
    "jensen_shannon": (Tangent(_LOG2 / 2, -math.inf),) * 2,
}
NAMES = tuple(_LIMITS)

NEGLIGIBLE = 1e-9  # of one mass may lie where the other is 0
ROUND_OFF = 1e-11  # spread evenly over the cells, this mass is the level below which a computed tail means nothing
_SLIGHT = 1e-3  # of a divergence may rest on such tails
_PIECE = 1 << 14  # cells that stay in cache
_MARGIN = 300  # round-off can still show this far above its usual level
# A cell's state: its mass was raised to the level of round-off, or is left as it is near that.
_RAISED, _NEAR_NOISE = 1, 2


class UnitMasses(NamedTuple):
    """They sum to 1. Unless they are `exact`, their tails are round-off, and so is any 0 in a `reached` cell."""

    values: Array
    exact: bool
    reached: Array


@dataclass(frozen=True, eq=False)
class JumpRates:
    """The pairs of cells between which a generator has jumps, and their rates."""

    below: Array
    above: Array
    forward: Array
    backward: Array

    @classmethod
    def of(cls, generator: Generator) -> "JumpRates":
        used = generator.open_faces
        below, above = (cells[used].astype(np.uint32) for cells in generator.faces)
        return cls(below, above, generator.forward[used], generator.backward[used])

    def avoiding(self, cells: Array) -> "JumpRates":
        kept = ~(cells[self.below] | cells[self.above])
        return JumpRates(self.below[kept], self.above[kept], self.forward[kept], self.backward[kept])


class Divergences(NamedTuple):
    """Each in the order of `NAMES`, and then for the user's f. A value that `is_uncertain` rests on round-off."""

    divergence: Array
    dissipation: Array
    is_uncertain: Array


def f_divergences(
    first: UnitMasses, second: UnitMasses, f: ConvexFunction | None = None, links: JumpRates | None = None
) -> Divergences:
    """The masses are overwritten.

    The cells where both have mass are summed. Those where one is truly 0 then add by f's limits.
    """
    p, q = pair = first.values, second.values
    level = 0.0 if first.exact and second.exact else ROUND_OFF / len(p)
    states, changes = np.zeros((2, len(p)), np.uint8), np.zeros((2, len(p)))  # the changes are ṗ and q̇
    # Side 0 is where P is missing, and side 1 where Q is.
    tails = [
        _raise_to_noise(own.values, other, level, own.exact, own.reached, state)
        for own, other, state in zip((first, second), (q, p), states, strict=True)
    ]
    if links:
        skipped = np.zeros(len(p), bool)
        for own, state, (on_zeros, _, near_noise) in zip(pair, states, tails, strict=True):
            # A tail that holds much of the other mass is no accident, as far up the side of a cold well.
            skipped |= state == _RAISED if near_noise > _SLIGHT else state > 0
            skipped |= (own == 0) & ((p == q) | (on_zeros <= NEGLIGIBLE))
        _add_changes(links.below, links.above, links.forward, links.backward, skipped, p, q, changes)
    divergence, dissipation = _sums(p, q, changes, f)
    is_uncertain = np.zeros(len(divergence), bool)
    limits = np.array([*_LIMITS.values(), *([(f.without_p, f.without_q)] if f else [])])
    for side, (on_zeros, on_noise, near_noise) in enumerate(tails):
        present, absent = limits[:, side].T
        unbounded = np.isinf(present)
        if on_noise + near_noise > NEGLIGIBLE:
            cells = np.flatnonzero(states[side])
            matters = unbounded & (np.abs(_sums(p[cells], q[cells], changes[:, cells], f)[0]) > _SLIGHT * divergence)
            is_uncertain |= matters
            divergence[matters & (on_noise > NEGLIGIBLE)] = math.inf
        divergence += on_zeros * (present if on_zeros > NEGLIGIBLE else np.where(unbounded, 0, present))
        if links and on_zeros > NEGLIGIBLE:
            # The true zeros gain `inflow` of the missing mass, and `growth` of the other.
            inflow, growth = (changes[[side, 1 - side]] @ (pair[side] == 0)).tolist()
            is_edge = inflow > NEGLIGIBLE * links.forward.mean() if inflow else False
            dissipation -= np.where(unbounded, 0, present) * growth
            dissipation -= np.where(np.isinf(absent) & (not is_edge), 0, absent) * inflow
    if links and len(links.forward):  # without noise, even an infinite divergence keeps its value
        dissipation[np.isinf(divergence) | np.isnan(dissipation)] = math.inf
    return Divergences(divergence, np.maximum(dissipation, 0), is_uncertain)


def lower_bounds(
    first: UnitMasses, second: UnitMasses, f: ConvexFunction | None = None, links: JumpRates | None = None
) -> Divergences:
    """Lower bounds, whatever the tails that round-off hides.

    A cell adds less the nearer its two masses are, so a hidden one is put as near to the other as it can be. No link
    adds a negative dissipation, so those of such cells are left out.
    """
    ceiling = _MARGIN * ROUND_OFF / len(first.values)
    hides_p, hides_q = (
        (own.values <= ceiling) & (own.reached | (own.values != 0)) & (not own.exact) for own in (first, second)
    )
    p = np.where(hides_p, np.clip(second.values, 0, ceiling), first.values)
    q = np.where(hides_q, np.clip(p, 0, ceiling), second.values)
    clear = links.avoiding(hides_p | hides_q) if links else None
    return f_divergences(UnitMasses(p, True, first.reached), UnitMasses(q, True, second.reached), f, clear)


def plain_sums(p: Array, q: Array, f: ConvexFunction | None) -> Array:
    """The divergences over the cells where neither mass is 0."""
    return _sums(p, q, np.zeros((2, len(p))), f)[0]


def _sums(p: Array, q: Array, changes: Array, f: ConvexFunction | None) -> Array:
    """The divergences and their dissipation, over the cells where neither mass is 0."""
    sums = np.zeros((2, len(NAMES) + bool(f)))
    with np.errstate(all="ignore"):
        for first in range(0, len(p), _PIECE):
            cells = slice(first, first + _PIECE)
            piece = p[cells], q[cells], changes[0, cells], changes[1, cells]
            ratios = _ratios(*piece[:2])
            _add_named(*piece, ratios, log_in_place(ratios.copy()), log_in_place((1 + ratios) / 2), sums)
            if f:
                slopes = f.derivative(ratios) if changes[:, cells].any() else ratios
                sums[:, -1] += _sum_given(*piece, ratios, np.array(f(ratios)), slopes)
    return sums


@kernel
def _raise_to_noise(
    own: Array, other: Array, level: float, exact: bool, reached: Array, states: Array
) -> tuple[float, float, float]:
    """Raise `own` to `level` where the ratio is one of round-off, and mark the cells.

    Returns the other's mass on true zeros (`on_zeros`), on zeros of round-off (`on_noise`), and on values that may be
    round-off (`near_noise`).
    """
    on_zeros = on_noise = near_noise = 0.0
    for i in range(len(own)):
        mass = other[i]
        if own[i] < SMALLEST:
            own[i] = 0
        if own[i] > _MARGIN * level or mass <= own[i] or mass < SMALLEST:
            continue
        if own[i] == 0 and (exact or not reached[i]):
            on_zeros += mass
        elif own[i] == 0 or (own[i] < level and mass < NOISE_FLOOR):
            on_noise += mass * (own[i] == 0)
            own[i], states[i] = min(level, mass), _RAISED
        elif not exact:
            near_noise += mass
            states[i] = _NEAR_NOISE
    return on_zeros, on_noise, near_noise


@kernel
def _add_changes(
    below: Array, above: Array, forward: Array, backward: Array, skipped: Array, p: Array, q: Array, changes: Array
) -> None:
    """Add ṗ and q̇ to `changes`, from the links that touch no `skipped` cell."""
    for link in range(len(below)):
        i, j = below[link], above[link]
        if not (skipped[i] or skipped[j]):
            of_p, of_q = forward[link] * p[i] - backward[link] * p[j], forward[link] * q[i] - backward[link] * q[j]
            changes[0, i] -= of_p
            changes[0, j] += of_p
            changes[1, i] -= of_q
            changes[1, j] += of_q


@kernel
def _ratios(p: Array, q: Array) -> Array:
    ratios = np.empty(len(p))
    for i in range(len(p)):
        ratios[i] = p[i] / q[i] if p[i] > 0 and q[i] > 0 else 1.0
    return ratios


@kernel
def _add_named(
    ps: Array, qs: Array, dps: Array, dqs: Array, ratios: Array, logs: Array, log_means: Array, sums: Array
) -> None:
    """Add to `sums`, in the order of `NAMES`. With r the ratio, `logs` are log r and `log_means` log((1 + r)/2)."""
    kl = reverse = chi2 = hellinger = variation = shannon = 0.0
    d_kl = d_reverse = d_chi2 = d_hellinger = d_variation = d_shannon = 0.0
    for i in range(len(ps)):
        r, u, w, dp, dq = ratios[i], logs[i], log_means[i], dps[i], dqs[i]
        q = qs[i] if ps[i] > 0 else 0.0
        p = ps[i] if q > 0 else 0.0
        excess, root, inverse, total = r - 1, math.sqrt(r), 1 / r, p + q
        # Near equality the logarithms cancel, and series in (p − q) / (p + q) take over.
        d = excess / (r + 1)
        square = d * d
        rest, close = d * square * (1 / 3 + square * (1 / 5 + square / 7)), square < 1e-4
        kl += total * (d * (d + rest) + rest) if close else p * u - (p - q)
        reverse += total * (d * (d + rest) - rest) if close else (p - q) - q * u
        shannon += total * square * (1 / 2 + square * (1 / 12 + square / 30)) if close else p * (u - w) - q * w
        chi2 += (p - q) * excess
        hellinger += q * (root - 1) ** 2
        variation += abs(p - q)
        d_kl += excess * dq - u * dp
        d_reverse += u * dq - excess * inverse * dp
        d_chi2 += excess * ((r + 1) * dq - 2 * dp) if dp != 0 or dq != 0 else 0.0
        d_hellinger += (root - 1) * (dq - root * inverse * dp)
        d_variation += dq - dp if excess > 0 else dp - dq if excess < 0 else 0.0
        d_shannon += w * dq - (u - w) * dp
    sums[0, :6] += np.array([kl, reverse, chi2, hellinger, variation / 2, shannon / 2])
    sums[1, :6] += np.array([d_kl, d_reverse, d_chi2, d_hellinger, d_variation / 2, d_shannon / 2])


@kernel
def _sum_given(
    p: Array, q: Array, dp: Array, dq: Array, ratios: Array, values: Array, slopes: Array
) -> tuple[float, float]:
    divergence = dissipation = 0.0
    for i in range(len(p)):
        if p[i] > 0 and q[i] > 0:
            divergence += q[i] * values[i]
            if dp[i] != 0 or dq[i] != 0:
                dissipation -= slopes[i] * (dp[i] - ratios[i] * dq[i]) + values[i] * dq[i]
    return divergence, dissipation
