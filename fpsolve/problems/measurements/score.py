"""The score ∇ log P of a stored density, with its error."""

import numpy as np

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
        third = [space.gradient(space.gradient(score[..., k])[..., k])[..., k] for k in range(space.ndim)]
        truncation = np.linalg.norm(np.stack(third, axis=-1) * space.widest_cells**2 / 6, axis=-1)
        scores.append(score)
        misses.append(np.nansum((own * truncation).ravel() * volumes))
        sizes.append(np.nansum((own * np.linalg.norm(score, axis=-1)).ravel() * volumes))
    mass = float(np.sum(density.reshape(-1, space.size) @ volumes)) or np.nan
    steepness = np.sum(sizes) / mass + 1 / space.lengths.max()
    return np.reshape(scores, (*density.shape, space.ndim)), (np.sum(misses) + _PER_L1 * error * steepness) / mass
