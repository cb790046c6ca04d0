"""Samples as the target of a fit."""

from typing import Any

import numpy as np

from fpsolve.arrays import Array
from fpsolve.errors import InputError
from fpsolve.geometry.lattice import Lattice
from fpsolve.geometry.mesh import Mesh
from fpsolve.geometry.space import Space


def histogram(space: Space, samples: Any) -> Array:
    """The density of the samples: by cell on a grid, and shared between the nearest vertices on a mesh."""
    if not space.ndim:
        raise InputError("need a grid or a mesh")
    try:
        numbers = np.asarray(samples, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"must be an array of points, but: {error}") from None
    points = space.as_points(numbers).reshape(-1, space.ndim)
    if not (len(points) and np.isfinite(points).all()):
        raise InputError("must be one or more finite points")
    if isinstance(space, Lattice):
        outside = ((points < space.bounds[:, 0]) | (points > space.bounds[:, 1])).any(axis=1)
        places = space.index_of(points)
        counts = np.bincount(np.ravel_multi_index(places, space.shape, mode="clip"), minlength=space.size)
    else:
        assert isinstance(space, Mesh)
        corners, weights, distances = space.find(points)
        outside = distances > 0.3 * np.ptp(space.points[corners], axis=1).max(axis=1)
        counts = np.bincount(corners.ravel(), np.maximum(weights, 0).ravel(), space.size)
    if outside.any():
        raise InputError(f"{outside.sum():,} lie outside the cells, such as {points[outside][0].tolist()}")
    return (counts / space.volumes).reshape(space.shape)
