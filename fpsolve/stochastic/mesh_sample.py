"""Particles drawn from the stated initial density on a mesh."""

from functools import cached_property

import numpy as np

from fpsolve.config.case import Case
from fpsolve.errors import SolverError
from fpsolve.levels.linear import LinearLevel
from fpsolve.mesh.simplices import MIDPOINTS, PIECES, measures_of
from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array
from fpsolve.stochastic.initial_sample import BOXES, TOO_NARROW, WIDEST, InitialSampler
from fpsolve.stochastic.random_numbers import uniforms

_INSET = 1e-3  # of the way from a corner to the centroid
_MOST_SPLITS = 30


class MeshSampler(InitialSampler):
    """An array is taken as linear in each simplex."""

    def __init__(self, case: Case, level: LinearLevel) -> None:
        super().__init__(case, level)
        assert isinstance(level.space, Mesh)
        self._mesh = level.space

    def _point(self, stated: Array) -> Array:
        """On the mesh, and just within its simplex."""
        (corners,), (weights,), _ = self._mesh.find(stated[None])
        return (weights + 1e-9 * (weights.mean() - weights)) @ self._mesh.points[corners]

    def _propose(self, key: int, ids: Array) -> tuple[Array, Array]:
        """By rejection under an envelope that is constant in each piece."""
        envelope, cumulative = self._envelope
        which, height, *shares = uniforms(key, ids, 3 + self._mesh.dimension)
        chosen, weights = np.searchsorted(cumulative, which * cumulative[-1]), -np.log(shares)
        x = np.einsum("cp,pca->ap", weights / weights.sum(axis=0), self._pieces[chosen])
        return x, height * envelope[chosen] < self._density(x)

    @cached_property
    def _pieces(self) -> Array:
        """(piece, corner, axis): parts of the simplices, wherever there is any mass."""
        pieces, corners = self._mesh.points[self._mesh.simplices], self._mesh.dimension + 1
        for _ in range(_MOST_SPLITS):
            if gaussian := self._given.gaussian:
                scores = (pieces - gaussian.mean) @ np.linalg.inv(gaussian.root()).T
                radii = np.linalg.norm(scores - (middles := scores.mean(axis=1))[:, None], axis=2).max(axis=1)
                distances = np.linalg.norm(middles, axis=1)
                pieces = pieces[distances - radii < np.hypot(WIDEST, distances.min())]
            if len(pieces) * len(PIECES[corners]) > BOXES:
                break
            nodes = np.hstack([pieces, pieces[:, MIDPOINTS[corners]].mean(axis=2)])
            pieces = nodes[:, PIECES[corners]].reshape(-1, *pieces.shape[1:])
        return pieces

    @cached_property
    def _measures(self) -> Array:
        count, corners, ndim = self._pieces.shape
        return measures_of(self._pieces.reshape(-1, ndim), np.arange(count * corners).reshape(count, corners))

    def _towards_centroids(self, share: float) -> Array:
        """(piece, corner): the density so far along the way from each corner."""
        places = self._pieces + share * (self._pieces.mean(axis=1, keepdims=True) - self._pieces)
        return self._density(places.reshape(-1, self._mesh.ndim).T).reshape(places.shape[:2])

    @cached_property
    def _envelope(self) -> tuple[Array, Array]:
        envelope = 1.2 * np.maximum(self._towards_centroids(_INSET).max(axis=1), self._density(self._pieces.mean(1).T))
        if not envelope.any():
            raise SolverError(TOO_NARROW, "initial")
        return envelope, np.cumsum(envelope * self._measures)

    @cached_property
    def _total(self) -> float:
        """By the symmetric rule of degree 2."""
        return float(self._towards_centroids(1 - (self._mesh.dimension + 2) ** -0.5).mean(axis=1) @ self._measures)
