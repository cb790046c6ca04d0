"""Samples on cells, by linear or cloud-in-cell binning, which keeps the mean of each."""

from itertools import product
from typing import NamedTuple

import numpy as np

from fpsolve.config.samples import Samples
from fpsolve.generators.domain import Domain
from fpsolve.mesh.lattice import Lattice, Line
from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array, batches

_BATCH = 1 << 17  # points, or fewer if each has over 16 corners


class Binned(NamedTuple):
    """`distance` bounds W₂ between the samples and the masses, taken as even within their cells."""

    masses: Array
    distance: float


def binned(samples: Samples, domain: Domain) -> Binned:
    space, masses, squares = domain.space, np.zeros(domain.space.size), 0.0
    centres, is_outside = space.flat_points, np.zeros(len(samples.points), bool)
    for rows in batches(np.arange(len(samples.points)), min(_BATCH, 16 * _BATCH >> space.ndim)):
        points = space.wrap(samples.points[rows])
        cells, shares, is_off = _on_mesh(space, points) if isinstance(space, Mesh) else _on_grid(domain.lattice, points)
        shares = shares * domain.inside[cells]
        if domain.between_centres:
            is_off |= domain.between_centres(list(points.T)) == np.inf
        is_outside[rows] = (is_off | ~shares.any(axis=1)) & (samples.weights[rows] > 0)
        if len(domain.closed):
            _keep_from_thin_walls(domain, points, cells, shares)
        shares *= (samples.weights[rows] / np.maximum(shares.sum(axis=1), 1e-300))[:, None]
        masses += np.bincount(cells.ravel(), shares.ravel(), space.size)
        squares += float(np.vdot(shares, np.sum(space.nearest_image(centres[cells] - points[:, None]) ** 2, axis=-1)))
    samples.refuse(is_outside, "the point lies outside the domain")
    return Binned(masses, float(np.sqrt(squares + np.sum(space.widest_cells**2) / 12)))


def cost_change(cost: float, distance: float) -> float:
    """By the triangle inequality, the most that a squared distance can change if its ends move so far in all."""
    return distance * (2 * max(cost, 0) ** 0.5 + distance)


def _keep_from_thin_walls(domain: Domain, points: Array, cells: Array, shares: Array) -> None:
    """Take away each share that would go through one, unless that leaves its point none."""
    is_beside = np.zeros(domain.space.size, bool)
    is_beside[np.array([side[domain.closed] for side in domain.space.faces])] = True
    for rows in batches(np.flatnonzero(is_beside[cells].any(axis=1)), _BATCH // 100):
        kept = shares[rows] * np.transpose([~domain.is_hidden(points[rows], corner) for corner in cells[rows].T])
        shares[rows] = np.where(kept.any(axis=1, keepdims=True), kept, shares[rows])


def _on_mesh(mesh: Mesh, points: Array) -> tuple[Array, Array, Array]:
    """(point, corner): the cells and their shares; and which points lie outside."""
    corners, shares, distances = mesh.find(points)
    return corners, shares, mesh.is_far(corners, distances)


def _on_grid(lattice: Lattice, points: Array) -> tuple[Array, Array, Array]:
    corners = list(product(*(_on_line(line, x) for line, x in zip(lattice.lines, points.T, strict=True))))
    cells = [np.ravel_multi_index([index for index, _ in corner], lattice.shape) for corner in corners]
    shares = [np.prod([share for _, share in corner], axis=0) for corner in corners]
    return np.transpose(cells), np.transpose(shares), ~lattice.contains(points)


def _on_line(line: Line, x: Array) -> list[tuple[Array, Array]]:
    """The centre below each x and that above, with their shares. Beyond the last centre, all goes to it."""
    turns, cells = np.divmod(np.arange(-line.periodic, line.cells + line.periodic), line.cells)
    places = np.interp(x, line.centres[cells] + turns * line.length, np.arange(len(cells)))
    below = np.minimum(places.astype(int), max(len(cells) - 2, 0))
    return [(cells[below], 1 - (places - below)), (cells[np.minimum(below + 1, len(cells) - 1)], places - below)]
