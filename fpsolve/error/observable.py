"""Numbers that are measured on a frame, and how each gets its error.

An observable is measured on every grid of an estimate, and the gaps between those values give its error, by
Richardson's rule. To that comes a bound on what the mistakes that all grids share can do to it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fpsolve.integrators.exponential.action import TIME_TOLERANCE
from fpsolve.levels.frames import Frames, Series
from fpsolve.levels.level import AnyLevel, Level
from fpsolve.runtime.arrays import Array

# Of the density's L1 error. It covers an observable whose gaps between grids cancel by luck.
_LEAST_SHARE = 0.05
_OF_SURVIVORS = 1e-5  # the most that an exponential misses of the mass that is left, however little that is


class SharedError(NamedTuple):
    """What no comparison of grids shows, for each frame, as an L1 error per unit of the mass that is left."""

    in_time: Array
    of_walls: Array  # and of features thinner than a cell
    of_cancellation: Array

    @property
    def in_space(self) -> Array:
        return self.of_walls + self.of_cancellation

    @property
    def total(self) -> Array:
        return self.in_time + self.in_space


class Observable(ABC):
    """Some series that one pass over a level's frames gives. Each has the frame as its first axis."""

    names: tuple[str, ...]
    bound_by_accuracy: tuple[str, ...] = ()  # those whose errors, as masses, must meet `solver.accuracy`
    reads_sinks = False  # what was absorbed, or the outflows
    looks_within_cells = False  # so that masses which are moved to other cells have lost what it needs

    @abstractmethod
    def values(self, frames: Frames) -> Series:
        """By name. Any beyond `names` are only for `bounds`."""

    def steady_values(self, frames: Frames) -> Series:
        """For the one frame that is the steady state, or those of a periodic state. Running totals have none."""
        return self.values(frames)

    @abstractmethod
    def bounds(self, frames: Frames, values: Series, shared: SharedError) -> Series:
        """How far the shared error can move each of these values."""


# Makes the observables of a level, given its steady masses if it has any.
Observables = Callable[[AnyLevel, Array | None], Sequence[Observable]]


def measure(observables: Sequence[Observable], frames: Frames) -> Series:
    """The steady state stands as one frame at an infinite time. For a periodic state, the values are means."""
    found: Series = {}
    for part, weights in frames.cycle() if frames.cycle else ():
        for name, values in (item for each in observables for item in each.steady_values(part).items()):
            found[name] = found.get(name, 0) + np.tensordot(weights, values, 1)[None]
    for each in () if frames.cycle else observables:
        found |= each.steady_values(frames) if np.isinf(frames.time[0]) else each.values(frames)
    return found


def shared_error(
    level: Level, frames: Frames, geometry_error: Callable[[Array], Array | float], l1: Array
) -> SharedError:
    """From a level's own frames, the error of its walls and thin features, and the frames' whole error `l1`."""
    if not frames.absorbed.size:
        return SharedError(frames.error, geometry_error(frames.masses) + np.zeros(len(l1)), _LEAST_SHARE * l1)
    left = np.maximum(frames.masses.sum(axis=1), 1e-300)
    # A wall has had its effect on what was absorbed, also where no mass lies beside it by the time of the frame.
    of_walls = np.maximum(geometry_error(frames.masses) / left, geometry_error(level.closed_equilibrium[None]))
    # Errors in time weigh more on what is left. With a source the frames come in units of that already.
    of_steps = 0 if frames.step_errors is None else np.minimum(frames.step_errors[:, 0], 2 * left)
    of_survivors = (of_steps + np.minimum(TIME_TOLERANCE, _OF_SURVIVORS * left)) * np.maximum(1 - left, 0) / left
    return SharedError(
        frames.error, np.minimum(of_walls, 2), _LEAST_SHARE * np.minimum(l1, 2 * left) / left + of_survivors
    )


def grid_errors(own: Series, every: Sequence[Series], error: Callable[[list[Array]], Array]) -> Series:
    """The errors of the `own` values. `error` gets all the numbers of `every` level, each as one flat array."""
    if any(own.keys() - each.keys() for each in every):  # as where only some levels have a steady state
        every = [{name: np.full_like(values, np.nan) for name, values in own.items()} | each for each in every]
    with np.errstate(all="ignore"):
        flat = [np.concatenate([each[name] for name in own], axis=None) for each in every]
        found = error(flat) + np.zeros(len(flat[0]))
    found[np.isnan(found)] = np.inf
    errors, first = {}, 0
    for name, values in own.items():
        errors[name], first = found[first : first + values.size].reshape(values.shape), first + values.size
    return errors


def with_errors(
    observables: Sequence[Observable], frames: Frames, values: Series, errors: Series, shared: SharedError
) -> Series:
    """The values, each with its whole error as `NAME_error`. That is NaN where the value is."""
    series = {name: values[name] for each in observables for name in each.names if name in values}
    with np.errstate(all="ignore"):
        if frames.step_errors is not None and frames.step_errors[:, 1:].any():
            affected = [each for each in observables if each.reads_sinks]
            moved, unmoved = (measure(affected, each) for each in (frames.with_step_errors(), frames))
            errors = errors | {name: errors[name] + np.abs(moved[name] - unmoved[name]) for name in moved}
        for each in observables:
            for name, bound in each.bounds(frames, values, shared).items():
                whole = np.fmin(errors[name] + bound, np.inf)
                series[f"{name}_error"] = np.where(np.isnan(values[name]), np.nan, whole)
    return series


def binding_error(observables: Sequence[Observable], series: Series) -> Array | float:
    """For each frame, the largest of the errors that `solver.accuracy` bounds beside the density's."""
    errors = [series[f"{name}_error"] for each in observables for name in each.bound_by_accuracy]
    return np.max(errors, axis=0) if errors else 0.0
