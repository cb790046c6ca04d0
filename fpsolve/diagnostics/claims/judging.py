"""The verdict on an inequality between two series, from their errors."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fpsolve.runtime.arrays import Array

SAFETY = 3  # times the estimated error
_TIGHT = 0.05  # an error, over the larger side, beyond which an equality is not known
_IN_NOISE = 2 / _TIGHT  # times the noise, below which no cells could show an equality
_MARGIN = 1.2  # on the cells that should decide


@dataclass(frozen=True, eq=False)
class Sides:
    """Of an inequality, in each frame. `estimate` and `noise` are errors of their difference."""

    time: Array  # inf stands for the steady state
    left: Array
    right: Array
    estimate: Array
    noise: Array
    is_at_most: bool = True
    texts: tuple[str, str] = ("", "")


@dataclass(frozen=True)
class Claim:
    """The verdict on one inequality.

    Attributes
    ----------
    text : str
        The inequality.
    verdict : str
        ``"holds"``, ``"tight"``, ``"undecided"`` or ``"fails"``.
    time, value, limit, error : float
        In the frame that decides: its time, the left side, the right side, and the error allowed between them.
    cells : tuple of int
        If it is undecided, about how many cells along each axis, or vertices in all, would decide it.
    reason : str
        If it is undecided and no cells would help, why.
    """

    text: str
    verdict: str
    time: float = math.nan
    value: float = math.nan
    limit: float = math.nan
    error: float = math.nan
    cells: tuple[int, ...] = ()
    reason: str = ""
    refinement: float = field(default=1.0, repr=False)  # the factor on the cells along each axis that would decide it
    sides: Sides | None = field(default=None, repr=False, compare=False)

    @property
    def passed(self) -> bool | None:
        """None if it is undecided."""
        return {"fails": False, "undecided": None}.get(self.verdict, True)

    def as_dict(self) -> dict[str, Any]:
        """Convert it to its entry in ``check --json``.

        Returns
        -------
        dict
        """
        found = {name: getattr(self, name) for name in ("verdict", "time", "value", "limit", "error", "text")}
        return (
            found
            | ({"cells": list(self.cells)} if self.cells else {})
            | ({"reason": self.reason} if self.reason else {})
        )

    def measured(self) -> str:
        """Say where it came closest, and what would decide it.

        Returns
        -------
        str
        """
        parts = [self.reason] if self.reason else []
        if math.isfinite(self.time) or self.time == math.inf:
            when = "in the steady state" if self.time == math.inf else f"at t = {self.time:.4g}"
            parts.insert(0, f"{self.value:.5g} against {self.limit:.5g}, to within {self.error:.1e}, {when}")
        if self.cells:
            parts.append(f"about {' × '.join(f'{count:,}' for count in self.cells)} cells would decide it")
        return "; ".join(parts)


@np.errstate(all="ignore")
def judge(text: str, sides: Sides) -> Claim:
    """A side that is not a number fails."""
    left, right = sides.left, sides.right
    margin = np.where(left == right, 0, right - left if sides.is_at_most else left - right)
    error, sizes = SAFETY * sides.estimate + sides.noise, np.maximum(np.abs(left), np.abs(right))
    error = np.where(np.isinf(margin), 0, np.nan_to_num(error, nan=np.inf, posinf=np.inf))
    counts = np.ones(len(left), bool)
    counts[0] = len(left) == 1 or not np.isclose(left[0], right[0], 1e-12, 0)
    fails = counts & ~(margin >= -error)
    if any((side < -error).any() and (side > error).any() for side in (left, right)):
        sizes = np.full(len(left), sizes[np.isfinite(sizes)].max(initial=0))
    counts &= fails | (sizes > _IN_NOISE * sides.noise) | ((margin > error) & (sizes > sides.noise))
    if not counts.any():
        return Claim(text, "undecided", reason="no frame is clear of the solver's noise; add others", sides=sides)
    is_within = counts & (margin <= error)
    is_open = is_within & ~(error <= _TIGHT * sizes) | (is_within & np.isinf(sizes))
    every = {"fails": fails, "undecided": is_open, "tight": is_within, "holds": counts}
    verdict, frames = next((name, np.flatnonzero(each)) for name, each in every.items() if each.any())
    frame = frames[np.argmin(np.nan_to_num(margin / np.maximum(error, 1e-300), nan=-np.inf)[frames])]
    time, value, limit, allowed = (float(each[frame]) for each in (sides.time, left, right, error))
    claim = Claim(text, verdict, time, value, limit, allowed, sides=sides)
    if verdict != "undecided":
        return claim
    # The error falls as the square of the cells' width, until it is under the margin or shows an equality.
    # Part of the margin and of the sizes is that error itself, and goes with it.
    goal = np.maximum(np.abs(margin) - 2 * sides.estimate, _TIGHT * np.maximum(sizes - sides.estimate, sizes / 3))
    if 1 < (refinement := _MARGIN * np.sqrt(error / goal)[frames].max()) < np.inf:
        return replace(claim, refinement=float(refinement))
    reason = (
        "its error has no bound, as KL's has none at a point start; begin the frames at some s > 0, and write t - s"
    )
    reason = "both sides are infinite" if np.isinf([value, limit]).all() else reason
    return replace(claim, reason=reason)
