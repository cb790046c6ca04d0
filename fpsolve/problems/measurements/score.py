"""The score ∇ log P of a stored density, with its error."""

import numpy as np

from fpsolve.mesh.simplicial import Mesh
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array

ROUND_OFF = 1e-9  # of the peak density; below it a frame holds the noise of the solver in time
_PER_L1 = 3  # an error of second order is a Hermite polynomial of degree 4 times P, and its slope is about so much more


@np.errstate(invalid="ignore", divide="ignore")
def score_of(
    space: Space, volumes: Array, density: Array, error: float, floor: float = ROUND_OFF
) -> tuple[Array, float]:
    """(…, space, axis), for any states; and the mean size of its error under P. `error` is the density's, in L1."""
    scores, misses, sizes = [], [], []
    for own in density.reshape(-1, *space.shape):
        logs = np.where(own > floor * density.max(), np.log(own), np.nan)
        score = np.where(np.isnan(logs)[..., None], np.nan, space.gradient(logs))
        second = [space.gradient(score[..., k]) for k in range(space.ndim)]
        third = np.stack([space.gradient(each[..., k])[..., k] for k, each in enumerate(second)], axis=-1)
        truncation = np.linalg.norm(third * space.widest_cells**2 / 3, axis=-1)  # twice the leading term
        if isinstance(space, Mesh):
            truncation += np.linalg.norm(_of_skew(space, second), axis=-1)
        scores.append(score)
        misses.append(np.nansum((own * truncation).ravel() * volumes))
        sizes.append(np.nansum((own * np.linalg.norm(score, axis=-1)).ravel() * volumes))
    mass = float(np.sum(density.reshape(-1, space.size) @ volumes)) or np.nan
    steepness = np.sum(sizes) / mass + 1 / space.lengths.max()
    return np.reshape(scores, (*density.shape, space.ndim)), (np.sum(misses) + _PER_L1 * error * steepness) / mass


def _of_skew(mesh: Mesh, hessian: list[Array]) -> Array:
    """(vertex, axis): what the gradient misses of a quadratic, where the neighbours do not lie in opposite pairs."""
    places = (mesh.points - mesh.points.mean(axis=0)).T
    slopes = [mesh.gradient(x) for x in places]
    misses = np.zeros(mesh.points.shape)
    for i, j in np.ndindex(mesh.ndim, mesh.ndim):
        product_rule = places[i, :, None] * slopes[j] + places[j, :, None] * slopes[i]
        misses += hessian[i][:, j, None] / 2 * (mesh.gradient(places[i] * places[j]) - product_rule)
    is_at_seam = np.linalg.norm(slopes, axis=-1).max(axis=0) > 1.001  # of a periodic mesh
    return np.where(is_at_seam[:, None], 0, misses)
