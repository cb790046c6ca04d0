"""Where to draw a few arrows of a field."""

import numpy as np

from fpsolve.runtime.arrays import Array

ARROWS = 18  # along a side
FAINTEST = 0.03  # of the greatest weight, below which no arrow is drawn


def last_in_each_box(places: Array, spacing: float) -> Array:
    """The numbers of some points (point, 2): one in each square of this side."""
    boxes = ((places - places.min(axis=0)) / spacing).astype(int) @ [1, 4 * ARROWS]
    return len(boxes) - 1 - np.unique(boxes[::-1], return_index=True)[1]


def even_picks(visible: Array, count: int) -> tuple[list[Array], float]:
    """Per axis, about `count` of the rows that hold something visible; and their spacing, as a share of the panel."""
    rows = [np.unique(index) for index in np.nonzero(visible)]
    spacing = max(len(index) / cells for index, cells in zip(rows, visible.shape, strict=True)) / count
    steps = (max(1, round(spacing * cells)) for cells in visible.shape)
    picks = [index[(len(index) - 1) % step // 2 :: step] for index, step in zip(rows, steps, strict=True)]
    return picks, max(spacing, 1 / max(visible.shape))
