"""exp(tA) m within any JAX transformation, with the discrete adjoint as its derivative.

Nothing can be retaken there, so the substeps follow from a bound on how much the terms can grow. The reverse pass
runs Clenshaw's recurrence in Mᵀ, beside Chebyshev's backwards from its last two terms. So it stores no terms.
"""

from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from fpsolve.devices.generator import DeviceGenerator, State
from fpsolve.devices.series import MOST_JUMPS, next_term

_LONGEST = 1500.0  # Λt of one substep
_MOST_GROWTH = 5.0  # the logarithm of that of the weighted terms
_TERMS = 464  # for the longest substep
_TIERS, _KEPT = 2, 24  # of checkpoints, from which the reverse pass solves again; and the states in each


class _Plan(NamedTuple):
    rate: Any  # Λ
    substeps: Any
    terms: Any
    weights: Any


def _plan(generator: DeviceGenerator, span: Any) -> _Plan:
    """Under rates f and b on a face, the weighted terms grow as exp(t (√f − √b)²) at most, summed over the axes."""
    rate = jnp.maximum(generator.top_rate(), 1e-100)
    skews = ((jnp.sqrt(forward) - jnp.sqrt(backward)) ** 2 for forward, backward in generator.both_ways().values())
    substeps = jnp.ceil(span * jnp.maximum(rate / _LONGEST, reduce(jnp.add, skews).max() / _MOST_GROWTH))
    is_feasible = rate * span <= MOST_JUMPS  # and no NaN
    z = jnp.where(is_feasible, rate * span / jnp.maximum(substeps, 1), jnp.nan)
    terms = jnp.where(is_feasible, jnp.sqrt(130 * z) + 20, 2)
    return _Plan(rate, jnp.where(is_feasible, substeps, 1).astype(int), terms.astype(int), _bessel_weights(z))


def _bessel_weights(z: Any) -> Any:
    """As `chebyshev.coefficients`, by Miller's recurrence."""
    _, ratios = lax.scan(lambda ratio, k: (z / (2 * k + z * ratio),) * 2, 0.0, jnp.arange(1, _TERMS), reverse=True)
    weights = jnp.append(1.0, 2 * jnp.cumprod(ratios))
    return weights / weights.sum()


def _term(generator: DeviceGenerator, rate: Any, factor: Any, newer: Any, older: Any) -> Any:
    none = jnp.zeros(generator.sinks)
    return next_term(generator, rate, factor, State((newer,), none), State((older,), none)).cells[0]


def _factor(k: Any) -> Any:
    return jnp.where(k == 1, 1.0, 2.0)


def _series(generator: DeviceGenerator, plan: _Plan, masses: Any) -> tuple[Any, Any, Any]:
    """The last two terms, and the sum."""

    def add_term(k: Any, before: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        older, newer, total = before
        term = _term(generator, plan.rate, _factor(k), newer, older)
        return newer, term, total + plan.weights[k] * term

    return lax.fori_loop(1, plan.terms + 1, add_term, (0 * masses, masses, plan.weights[0] * masses))


def _substeps(generator: DeviceGenerator, plan: _Plan, count: Any, masses: Any) -> Any:
    return lax.fori_loop(0, count, lambda _, each: _series(generator, plan, each)[2], masses)


@jax.custom_vjp
def exponential(generator: DeviceGenerator, span: Any, masses: Any) -> Any:
    """For a generator of one state. It is NaN if that is too stiff. `span` has no derivative."""
    plan = _plan(generator, span)
    return _substeps(generator, plan, plan.substeps, masses)


def _forward(generator: DeviceGenerator, span: Any, masses: Any) -> tuple[Any, Any]:
    return exponential(generator, span, masses), (generator, span, masses)


def _backward(saved: tuple[DeviceGenerator, Any, Any], adjoint: Any) -> tuple[Any, Any, Any]:
    generator, span, masses = saved
    plan, zero = _plan(generator, span), jax.tree.map(jnp.zeros_like, generator)
    adjoint, gradient = _reverse_substeps(generator, plan, masses, plan.substeps, (adjoint, zero), _TIERS)
    return gradient, 0 * span, adjoint


def _reverse_substeps(generator: DeviceGenerator, plan: _Plan, masses: Any, count: Any, after: Any, tiers: int) -> Any:
    """By recursive checkpointing: each tier cuts its substeps into stretches, and keeps the state that begins each."""
    if not tiers:

        def substep(done: Any, after: Any) -> Any:
            return _reverse_series(generator, plan, _substeps(generator, plan, count - 1 - done, masses), *after)

        return lax.fori_loop(0, count, substep, after)
    stride = jnp.maximum(-(-count // _KEPT), 1)
    stretches, kept = -(-count // stride), jnp.zeros((_KEPT, *masses.shape)).at[0].set(masses)
    kept = lax.fori_loop(
        1, stretches, lambda k, so_far: so_far.at[k].set(_substeps(generator, plan, stride, so_far[k - 1])), kept
    )

    def stretch(done: Any, after: Any) -> Any:
        k = stretches - 1 - done
        return _reverse_substeps(generator, plan, kept[k], jnp.minimum(stride, count - k * stride), after, tiers - 1)

    return lax.fori_loop(0, stretches, stretch, after)


def _reverse_series(
    generator: DeviceGenerator, plan: _Plan, masses: Any, adjoint: Any, gradient: DeviceGenerator
) -> tuple[Any, DeviceGenerator]:
    """The adjoint before one substep, and the `gradient` by the rates with that substep's share."""

    def step_back(done: Any, after: tuple[Any, ...]) -> tuple[Any, ...]:
        """`own` is the adjoint of the term k, and `later` that of the one after it."""
        older, newer, own, later, gradient = after
        k = plan.terms - done
        earlier, pull_back = jax.vjp(lambda rates, x: _term(rates, plan.rate, _factor(k), x, newer), generator, older)
        by_rates, by_term = pull_back(own)
        return (
            earlier,
            older,
            plan.weights[k - 1] * adjoint + by_term - later,
            own,
            jax.tree.map(jnp.add, gradient, by_rates),
        )

    older, newer, _ = _series(generator, plan, masses)
    last = older, newer, plan.weights[plan.terms] * adjoint, 0 * adjoint, gradient
    _, _, adjoint, _, gradient = lax.fori_loop(0, plan.terms, step_back, last)
    return adjoint, gradient


exponential.defvjp(_forward, _backward)
