"""How much finer each axis must be, where an error is a sum of one term per axis that falls at a known order."""

import numpy as np

from fpsolve.runtime.arrays import Array


def growths(errors: Array, growth: float, order: float) -> Array:
    """The factors on each axis's cells that do as much as this one `growth` on all, with the fewest cells.

    The axes that are refined are left with equal errors, and any that already has less stays as it is.
    """
    if not 0 < errors.sum() < np.inf:
        return np.full(len(errors), growth)
    rising, goal = np.sort(errors), errors.sum() / growth**order
    # If the k least stay as they are, the others share what is left. The right k leaves each of them the most.
    most = np.max((goal - np.cumsum(rising) + rising) / np.arange(len(errors), 0, -1))
    return np.maximum(errors / most, 1) ** (1 / order)


def mean_growth(errors: Array, factors: Array, order: float) -> float:
    """The one factor on all axes that does as much as these."""
    weights = errors if 0 < errors.sum() < np.inf else None
    return float(np.average(factors**-order, weights=weights) ** (-1 / order))
