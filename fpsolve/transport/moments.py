"""The errors of a geodesic's mean and covariance between its ends.

Both are kept in one array of moments (1 + axis, axis), whose first row is the mean. Along a geodesic they are the chord
between those of the ends, plus t(1 − t) times a second-order coefficient. On straight paths that is known: it is 0 for
the mean, and minus the covariance of the displacement for the covariance. On others, two discretisations are compared.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array


def moments_of(space: Space, masses: Array) -> Array:
    """(frame, 1 + axis, axis), of masses (frame, cell) that each sum to 1."""
    mean, covariance = space.moments(masses)
    return np.concatenate([mean[:, None], covariance], axis=1)


def moment_distance(space: Space, source: Array, target: Array, growth: float = 0) -> float:
    """A lower bound on W₂² from the means and the widths. With `growth` = 4/κ², a low guess at the unbalanced cost."""
    totals = np.array([source.sum(), target.sum()])
    means, covariances = space.moments(np.array([source, target]) / totals[:, None])
    counted = ~np.array(space.periodic)
    widths = np.sqrt(np.maximum(np.einsum("eaa->ea", covariances) @ counted, 0))
    moving = float(np.diff(means, axis=0)[0] ** 2 @ counted + np.diff(widths)[0] ** 2)
    if not growth:
        return moving
    in_place = 4 / growth * float(np.sum((np.sqrt(source) - np.sqrt(target)) ** 2))
    return 4 / growth * float(np.diff(np.sqrt(totals))[0] ** 2) + min(moving * totals.min(), in_place) / 4


def chord(ends: Array, time: Array | float) -> Array:
    return ends[0] + np.multiply.outer(time, ends[-1] - ends[0])


@dataclass(frozen=True, eq=False)
class MomentCurvature:
    """The `values` of the coefficient of t(1 − t), and their `errors`, at some `times`."""

    times: Array
    values: Array
    errors: Array

    @classmethod
    def of_straight_paths(cls, masses: Array, moves: Array, ends: Array, cost: float, cost_error: float) -> Self:
        """The cost is the mean square of the displacement, which checks the `moves` (cell, axis) of the `masses`."""
        shift = ends[1, 0] - ends[0, 0]
        offsets = moves - shift
        spread = (offsets.T * masses) @ offsets
        values, errors = np.zeros((2, 1, *ends.shape[1:]))
        values[0, 1:], errors[0, 1:] = -spread, abs(np.trace(spread) + shift @ shift - cost) + cost_error
        return cls(np.array([0.5]), values, errors)

    @classmethod
    def of_steps(cls, moments: Array, others: list[Array], spread_error: float, mean_error: float = 0) -> Self:
        """From the moments after each even time step, and those of `others` on other cells or steps.

        The two errors are of the coefficient, and are added for what that comparison cannot show.
        """
        times, values = _coefficients(moments)
        errors = np.zeros_like(values)
        for their_times, theirs in map(_coefficients, others):
            weights = (their_times * (1 - their_times))[:, None, None]
            gaps = np.abs(_interpolated(their_times, times, values) - theirs) * weights
            errors += _interpolated(times, their_times, gaps)
        errors = np.maximum(errors, errors.max(axis=0) / 2)  # two paths may cross at any one time
        errors /= (times * (1 - times))[:, None, None]
        errors[:, 0] += mean_error
        errors[:, 1:] += spread_error
        return cls(times, values, errors)

    def error(self, time: float, excess: Array) -> Array:
        """Of a frame whose moments lie this far above the chord."""
        values, errors = (_interpolated(np.array([time]), self.times, each)[0] for each in (self.values, self.errors))
        return np.abs(excess - time * (1 - time) * values) + time * (1 - time) * errors


def _coefficients(moments: Array) -> tuple[Array, Array]:
    """At the times between the steps. A single step is a linear interpolation, whose moments lie on the chord."""
    if len(moments) == 2:
        return np.array([0.5]), np.zeros_like(moments[:1])
    times = np.linspace(0, 1, len(moments))[1:-1]
    return times, (moments[1:-1] - chord(moments, times)) / (times * (1 - times))[:, None, None]


def _interpolated(wanted: Array, times: Array, values: Array) -> Array:
    columns = [np.interp(wanted, times, column) for column in values.reshape(len(times), -1).T]
    return np.transpose(columns).reshape(len(wanted), *values.shape[1:])
