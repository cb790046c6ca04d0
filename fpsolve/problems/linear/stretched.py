"""The steady fields of a case in which a side has `at`, on the stated cells."""

from collections.abc import Sequence

import numpy as np

from fpsolve.levels.remapping import remapped
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array
from fpsolve.terms.moving_wall import MovingWall


def on_stated_cells(
    datasets: dict[str, Array], own: Lattice, stated: Lattice, walls: Sequence[MovingWall]
) -> dict[str, Array]:
    """From the `own` cells between the walls. Beyond those every field is 0."""
    points, found = stated.flat_points, dict(datasets)
    is_within = own.contains(points)

    def interpolated(values: Array) -> Array:
        """(…, cell). It makes no new extremes."""
        with np.errstate(invalid="ignore"):
            rows = own.interpolate(values.reshape(-1, own.size).T.reshape(*own.shape, -1), points).T
        rows = np.clip(np.where(np.isnan(rows), np.inf, rows), min(values.min(), 0), values.max())
        return np.where(is_within, rows, 0).reshape(values.shape)

    for name, values in datasets.items():
        if name in ("modes", "worst_start"):
            masses = (values.reshape(-1, own.size) * own.volumes).reshape(len(values) if name == "modes" else 1, -1)
            masses = remapped(stated, walls, np.zeros(len(masses)), masses)
            found[name] = (masses.reshape(-1, own.size) / stated.volumes).reshape(values.shape)
        elif name == "current":
            found[name] = np.stack([interpolated(each) for each in np.moveaxis(values, -1, 0)], axis=-1)
        elif name in ("passage_time", "committor"):
            found[name] = interpolated(values)
        elif name.startswith("sets/"):
            found[name] = np.round(interpolated(values))
    return found
