"""Points that stand for a density."""

from __future__ import annotations  # so that help() shows ArrayLike by its name

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fpsolve.errors import InputError
from fpsolve.runtime.arrays import Array


class Samples:
    """Points in place of a density: P = Σ wᵢ δ(x − xᵢ) / Σ wᵢ.

    Each is shared among the cells round it, so that it keeps its mean. The errors of a transport problem are from the
    answer for the points themselves, and so count that binning.

    Parameters
    ----------
    points : array_like, shape (point, axis)
        On a line, plain numbers do as well.
    weights : array_like, shape (point), optional
        Their scale is free. They are equal if absent.

    Attributes
    ----------
    points : ndarray, shape (point, axis)
    weights : ndarray, shape (point)
        They sum to 1.

    Raises
    ------
    InputError
        If a coordinate is not a finite number, a weight is negative, or all weights are 0.

    Examples
    --------
    >>> grid = fp.Grid(x=fp.Axis(0, 1, cells=200))
    >>> print(f"{fp.wasserstein(grid, fp.Samples([0.1, 0.3]), fp.Samples([0.5, 0.9])).w2_squared:.3f}")
    0.260
    """

    def __init__(self, points: ArrayLike, weights: ArrayLike | None = None) -> None:
        self._lines: Array | None = None
        self.stated: dict[str, Any] = {"file": "<array>"}
        self._take(points, weights)

    @classmethod
    def from_rows(cls, points: Array, weights: Array | None, lines: Array | None, stated: dict[str, Any]) -> Samples:
        """Those of a file.

        Parameters
        ----------
        points, weights
            As for the class.
        lines : ndarray or None
            Each point's line, for messages.
        stated : dict
            The keys by which a case names the file.

        Returns
        -------
        Samples
        """
        samples = cls.__new__(cls)
        samples._lines, samples.stated = lines, stated
        samples._take(points, weights)
        return samples

    def _take(self, points: ArrayLike, weights: ArrayLike | None) -> None:
        try:
            self.points = np.array(points, float)
            shares = np.ones(len(self.points)) if weights is None else np.array(weights, float)
        except (TypeError, ValueError):
            raise InputError("must be an array of numbers, with a point in each row") from None
        self.points = self.points[:, None] if self.points.ndim == 1 else self.points
        if self.points.ndim != 2 or not self.points.size:
            raise InputError(f"must have the shape (point, axis), with a point or more, not {self.points.shape}")
        if shares.shape != (len(self.points),):
            raise InputError(f"needs one for each of the {len(self.points):,} points, not {shares.shape}", "weights")
        self.refuse(~np.isfinite(self.points).all(axis=1), "a coordinate is not a finite number")
        self.refuse(~(np.isfinite(shares) & (shares >= 0)), "the weight is negative, or not a finite number", "weights")
        if not shares.any():
            raise InputError("are all 0", "weights")
        self.weights = shares / shares.max() / np.sum(shares / shares.max())

    def refuse(self, is_wrong: Array, cause: str, key: str = "") -> None:
        """Raise InputError for the first point that is wrong, if any is.

        Parameters
        ----------
        is_wrong : ndarray of bool, shape (point)
        cause, key : str
            For the message, which also names the point's row or line.
        """
        if is_wrong.any():
            row = int(is_wrong.argmax())
            raise InputError(f"{f'row {row + 1}' if self._lines is None else f'line {self._lines[row]}'}: {cause}", key)

    def __repr__(self) -> str:
        return f"<Samples: {len(self.points):,} points on {self.points.shape[1]} axes>"
