"""How high a density is drawn, and with which colours, so that it stays in sight."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import Normalize, PowerNorm

from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

_EDGE = 0.03  # of an axis, within which a singular density sets no scale
_LINEAR_RANGE, _ROOT_RANGE = 3, 16  # the ratios of peaks that one scale of colours can show


def peak(values: Array) -> float:
    """Of the finite values, since a damaged frame must still be shown beside the check that it fails."""
    return float(np.max(values, initial=0, where=np.isfinite(values)))


def may_be_singular(result: Result) -> bool:
    """Whether the density can be infinite at an edge, as it can where the noise vanishes."""
    return "vanishing" in result.attrs.get("flux", "") and not result.on_mesh


def height(result: Result, values: Array) -> float:
    """The peak of a curve or a map; but that of a singular edge tells only how narrow the last cell is."""
    if not may_be_singular(result):
        return peak(values)
    margins = [int(np.ceil(_EDGE * cells)) for cells in values.shape]
    inside = peak(values[tuple(slice(margin, -margin) for margin in margins)])
    return min(peak(values), 1.5 * inside) or peak(values)


def over_height(result: Result, values: Array) -> Array:
    return values / (height(result, values) or 1)


def own_scale(result: Result) -> Normalize:
    """For a map that `over_height` has scaled."""
    return PowerNorm(0.5, 0, 1) if may_be_singular(result) else Normalize(0, 1)


def top_of(result: Result, frames: Sequence[int], heights: Sequence[float], most: float) -> float:
    """The greatest of the heights of these `frames`, which others may follow.

    A point start would dwarf the rest, so the start counts for at `most` so many times them, had they kept its mass.
    """
    later = max(heights[1:], default=0)
    if not (later and len(frames) and result.time[frames[0]] == 0):
        return max(heights) or 1
    first, second = result.mass[[frames[0], frames[min(1, len(frames) - 1)]]]
    return max(later, min(heights[0], most * later * (first / second if first > second > 0 else 1)))


def shared_scale(result: Result, frames: Sequence[int], heights: Sequence[float]) -> Normalize | None:
    """One for a strip of maps, unless it would leave some of them black. Maps that are still filling may be dark."""
    top = top_of(result, frames, heights, 2)
    fills = result.is_open_system or bool(result.states)
    least = min((each for each in heights[int(np.argmax(heights)) if fills else 0 :] if each), default=top)
    if top > _ROOT_RANGE * least:
        return None
    is_wide = top > _LINEAR_RANGE * least or may_be_singular(result)
    return PowerNorm(0.5, 0, top) if is_wide else Normalize(0, top)


def magnification(result: Result, frame: int, curve: Array, top: float, below: float = 0.15) -> float:
    """A round factor for the curve of a frame that has drained `below` this share of its panel's height `top`."""
    has_drained = result.mass[frame] < 0.5 * result.mass[: frame + 1].max()
    if not (has_drained and 1e-280 * top < (own := height(result, curve)) < below * top):
        return 1.0
    most = 4 * below * top / own
    decade = 10 ** np.floor(np.log10(most))
    return float(max(step * decade for step in (1, 2, 5) if step == 1 or step * decade <= most))


def magnified(factor: float) -> str:
    """What follows a frame's time in its label."""
    return f" (×{factor:g})" if factor > 1 else ""
