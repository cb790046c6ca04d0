"""What the user has asked of a plot. Like Matplotlib's own settings, it holds within a `with` block."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from fpsolve.errors import InputError
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array


class Choices(NamedTuple):
    frames: Sequence[int] = ()  # rising; with none, each drawing picks its own
    labels: Mapping[str, str] = {}
    view: tuple[float, float] | None = None  # a surface's elevation and azimuth, in degrees


_CHOICES = ContextVar[Choices]("choices")


def chosen() -> Choices:
    return _CHOICES.get(Choices())


@contextmanager
def choosing(choices: Choices) -> Iterator[None]:
    token = _CHOICES.set(choices)
    try:
        yield
    finally:
        _CHOICES.reset(token)


def checked_choices(result: Result, times: Any, labels: Any, view: Any) -> Choices:
    """From the arguments of `plot`."""
    if labels is not None and not (
        isinstance(labels, Mapping) and all(isinstance(text, str) for pair in labels.items() for text in pair)
    ):
        raise InputError('must give a text for each name, as in {"x": "position"}', "labels")
    frames = () if times is None else _nearest_frames(result, _numbers(times, "times"))
    return Choices(frames, labels or {}, None if view is None else _angles(result, _numbers(view, "view")))


def _numbers(given: Any, key: str) -> Array:
    try:
        numbers = np.atleast_1d(np.asarray(given, float))
    except (TypeError, ValueError):
        numbers = np.array([math.nan])
    if numbers.ndim > 1 or not (len(numbers) and np.isfinite(numbers).all()):
        raise InputError(f"must be a list of finite numbers, not {given!r}", key)
    return numbers


def _nearest_frames(result: Result, times: Array) -> list[int]:
    if not result.frames_done:
        raise InputError("this result has no frames to choose from", "times")
    if not (result.stores_frames or result.marginals):
        raise InputError(f"there are no frames to choose from, since {result.why_not_stored}", "times")
    first, last = result.time[[0, -1]]
    slack = 1e-3 * last  # for a time that was typed with few digits
    for time in times[(times < first - slack) | (times > last + slack)]:
        raise InputError(f"{time:g} lies outside the frames, which run from t = {first:g} to {last:g}", "times")
    return sorted({int(np.abs(result.time - time).argmin()) for time in times})


def _angles(result: Result, view: Array) -> tuple[float, float]:
    if not is_surface(result):
        raise InputError("only a mesh of a surface can be turned, and this result has none", "view")
    if len(view) != 2 or abs(view[0]) > 90:
        raise InputError("must be an elevation from -90 to 90 and an azimuth, in degrees", "view")
    return float(view[0]), float(view[1])


def is_surface(result: Result) -> bool:
    return result.on_mesh and result.datasets["mesh/simplices"].shape[1] == len(result.axes)


def even_frames(frames: int, most: int) -> Array:
    """Every frame's number, or `most` of them from the first to the last."""
    return np.linspace(0, frames - 1, min(frames, most)).round().astype(int)


def frames_to_play(result: Result, most: int) -> Array:
    """The chosen frames, or else all, thinned evenly to `most`."""
    frames = np.array(chosen().frames or range(result.frames_done), int)
    return frames[even_frames(len(frames), most)]


def middle_frame(result: Result) -> int:
    frames = chosen().frames or range(result.frames_done)
    return frames[len(frames) // 2]


def frames_to_show(result: Result, count: int) -> list[int]:
    """The chosen ones. Or else the first with mass, the last, and others at even steps of the density's progress."""
    if chosen().frames:
        return list(chosen().frames)
    if "ends/target" in result:
        return even_frames(result.frames_done, count).tolist()
    first = int(np.argmax(result.mass != 0)) if result.frames_done else 0
    if result.frames_done - first <= count:
        return list(range(first, result.frames_done))
    if "kl" in result:
        measures = [result.l1, np.log1p(result.kl)]
    elif result.absorbing or result.is_open_system:
        measures = [result.mass]
    else:
        measures = [np.hstack([result.mean, np.sqrt(np.diagonal(result.covariance, axis1=1, axis2=2).clip(0))])]
    progress = np.linspace(0, 0.05, result.frames_done)
    for series in measures:
        steps = np.diff(np.nan_to_num(series).reshape(len(series), -1), axis=0)
        travelled = np.append(0, np.cumsum(np.linalg.norm(steps, axis=1)))
        progress += travelled / (travelled[-1] or 1)
    frames = [first]
    for left in range(count - 1, 1, -1):
        goal = progress[frames[-1]] + (progress[-1] - progress[frames[-1]]) / left
        frames.append(int(np.clip(np.abs(progress - goal).argmin(), frames[-1] + 1, len(progress) - left)))
    return [*frames, len(progress) - 1]
