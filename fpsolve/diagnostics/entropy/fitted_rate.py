"""The rate at which KL falls at long times, as far as a run's frames show it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fpsolve.diagnostics.entropy.kl_history import KLHistory, unit_masses
from fpsolve.generators.domain import Domain
from fpsolve.generators.symmetrised import gradient_generator
from fpsolve.integrators.exponential.action import exponential_action
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

_OSCILLATION = 0.02  # of the rate; a rate that turns by less is not oscillating
_KNOWN, _FEWEST_KNOWN = 0.3, 8  # a relative error of KL, and frames
_SETTLED_KL, _UNSETTLED_L1 = 1e-19, 1e-8  # a KL, and an L1 distance well above the one that goes with it


class RateEstimate(NamedTuple):
    value: float
    error: float


def fitted_rate(history: KLHistory) -> RateEstimate | None:
    """The slope of −log KL over the last quarter of the frames that stand above the noise.

    Where the decay oscillates, it is that over the last three quarters, which holds more periods. The error counts the
    grid, and how far the slope may yet move.
    """
    count = _frames_above_noise(history)
    if count < 2:
        return None
    time, logs = history.time[:count], np.log(history.kl[:count])
    quarter = max(2, count // 4)
    local = -np.diff(logs) / np.diff(time)
    if _oscillates(local[-2 * quarter :], np.diff(time)[-2 * quarter :], (history.kl_noise / history.kl)[count - 1]):
        late = slice(-3 * quarter, None)
        rate, residual = _fit_line(time[late], logs[late])
        drift = 2 * residual / np.ptp(time[late])
    else:
        late, earlier = slice(-quarter, None), slice(max(count - 2 * quarter + 1, 0), count - quarter + 1)
        rate = _fit_line(time[late], logs[late])[0]
        change = abs(rate - _fit_line(time[earlier], logs[earlier])[0]) if count > 2 else math.inf
        # The slope nears its limit about as fast as the density nears its own, at half the rate of KL.
        drift = change * max(1, 4 / max(abs(rate) * np.ptp(time[late]), 1e-300))
    relative = (history.kl_estimate[:count] / history.kl[:count])[late]
    of_grid = max(np.ptp(relative) / np.ptp(time[late]), relative[-1] / time[-1])
    return RateEstimate(rate, float(drift + of_grid) if np.isfinite(drift + of_grid) else math.inf)


def against_gap(fitted: RateEstimate, gap: RateEstimate, has_slow_mode: Callable[[], bool]) -> RateEstimate:
    """KL ends at twice the gap, unless the start leaves the slowest mode out. Only then is a higher rate believed."""
    excess = fitted.value - 2 * gap.value
    if excess > 4 * (fitted.error + 2 * gap.error) and not has_slow_mode():
        return fitted
    return fitted._replace(error=max(fitted.error, abs(excess) + gap.error))


def without_gap(fitted: RateEstimate, history: KLHistory) -> RateEstimate:
    """While KL has fallen only a little, nothing tells a plateau or a first plunge from its rate at long times."""
    last = _frames_above_noise(history) - 1
    left = math.sqrt(min(history.kl[last] / history.kl[int(last > 1 and np.isinf(history.kl_estimate[0]))], 1))
    scale = 2 / (history.time[last] - history.time[0]) + abs(fitted.value)
    return fitted._replace(error=max(fitted.error, left * scale))


def has_slower_mode(result: Result, domain: Domain, history: KLHistory, rate: float) -> bool:
    """Whether some of the last frame above the noise is still unsettled when, at this rate, none should be."""
    frame = _frames_above_noise(history) - 1
    masses = unit_masses(result, result.read_frame(frame))
    limit, span = domain.equilibrium(masses).masses, math.log(history.kl[frame] / _SETTLED_KL) / rate
    later = next(exponential_action(gradient_generator(domain), masses, limit, np.array([span]), block=1))
    return bool(np.abs(later - limit).sum() > _UNSETTLED_L1)


def _frames_above_noise(history: KLHistory) -> int:
    """How many stand above the solver's noise, less any last ones that are mostly the grid's error."""
    count = int(np.logical_and.accumulate(history.kl > history.kl_noise / 10 + 10 * history.noisy_kl).sum())
    known = np.flatnonzero(history.kl_estimate[:count] < _KNOWN * history.kl[:count])
    return int(known[-1]) + 1 if len(known) >= _FEWEST_KNOWN else count


def _oscillates(rates: Array, steps: Array, noise: float) -> bool:
    """Whether the rates between frames both rise and fall, by more than the solver's noise can make them."""
    changes, least = np.diff(rates), _OSCILLATION * abs(rates.mean()) + noise / steps.min() / 100
    return bool(min(changes[changes > 0].sum(), -changes[changes < 0].sum()) > least)


def _fit_line(time: Array, logs: Array) -> tuple[float, float]:
    """Minus the slope of the least-squares line, and the greatest distance from that line."""
    span = time[-1] - time[0]
    line = np.polyfit(scaled := (time - time[0]) / span, logs, 1)
    return float(-line[0] / span), float(np.abs(logs - np.polyval(line, scaled)).max())
