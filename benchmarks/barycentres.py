"""Prints the table on barycentres, clouds of points and many distances in docs/benchmarks.md."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
import ot
from ot.bregman import convolutional_barycenter2d_debiased as debiased
from timing import duration, header, once, print_tables, row, side_by_side, transform_pairs

import fpsolve as fp

CENTRES = np.array([[0.3, 0.3], [0.7, 0.35], [0.5, 0.7]])


def square(cells: int) -> fp.Grid:
    return fp.Grid(x=fp.Axis(0, 1, cells=cells), y=fp.Axis(0, 1, cells=cells))


def compare(name: str, ours: Callable, theirs: Callable, error: Callable) -> None:
    found = ours()
    seconds, unit = side_by_side(ours, transform_pairs)
    peer, peer_seconds = once(theirs)
    own = [f"{error(found):.1e}", duration(seconds), f"{20 * seconds / unit:.0f}"]
    row([name, *own, f"{error(peer):.1e}", duration(peer_seconds), f"{peer_seconds / seconds:.0f}×"])


def scaled_copies(name: str, profile: Callable, sizes: list[float], regularisation: float) -> None:
    """The barycentre of one radial shape at several places and sizes is that shape at their means."""

    def masses(centre: np.ndarray, size: float) -> np.ndarray:
        x, y = square(4 * 256).centres
        fine = profile(np.hypot(x - centre[0], y - centre[1]) / size).reshape(256, 4, 256, 4).sum(axis=(1, 3))
        return fine / fine.sum()

    given, exact = np.array([*map(masses, CENTRES, sizes)]), masses(CENTRES.mean(axis=0), float(np.mean(sizes)))
    compare(
        name,
        lambda: fp.barycentre(square(256), list(given)).barycentre / 256**2,
        lambda: debiased(given, regularisation, stabThr=1e-300, numItermax=500, warn=False),
        lambda found: np.abs(found - exact).sum(),
    )


def gaussians() -> None:
    scaled_copies("Three Gaussians, 256²", lambda r: np.exp(-(r**2) / 2), [0.04, 0.06, 0.05], 2e-3)


def rings() -> None:
    scaled_copies("Three rings, 256²", lambda r: 1.0 * ((r > 0.6) & (r < 1)), [0.15, 0.25, 0.2], 2e-3)


def clouds() -> None:
    random = np.random.default_rng(0)
    first, second = random.normal(0.35, 0.07, (10_000, 2)), random.uniform(0.4, 0.9, (10_000, 2))
    exact = []

    def simplex() -> float:
        exact.append(ot.emd2([], [], ot.dist(first, second), numItermax=10**9))
        return exact[0]

    compare(
        "Two clouds of 10,000 points, on 128²",
        lambda: fp.wasserstein(square(128), fp.Samples(first), fp.Samples(second)).w2_squared,
        simplex,
        lambda found: abs(found / exact[0] - 1),
    )


def images() -> None:
    """Each is a product of two waves, so that its distances are sums of those on a line."""
    random, x = np.random.default_rng(0), (np.arange(32) + 0.5) / 32
    sides = 1.2 + np.cos(random.uniform(2, 9, (20, 2, 1)) * x + random.uniform(0, 6.3, (20, 2, 1)))
    sides /= sides.sum(axis=-1, keepdims=True)
    levels, edges = (np.arange(20_000) + 0.5) / 20_000, np.linspace(0, 1, 33)
    quantiles = np.apply_along_axis(lambda side: np.interp(levels, np.append(0, side.cumsum()), edges), -1, sides)
    given, pairs = [np.outer(*each) for each in sides], list(combinations(range(20), 2))
    exact = np.array([np.sum((quantiles[a] - quantiles[b]) ** 2) / 20_000 for a, b in pairs])
    costs = ot.dist(np.stack(square(32).centres, -1).reshape(-1, 2))
    compare(
        "All distances of twenty 32² images",
        lambda: fp.distance_matrix(square(32), given).w2_squared[np.triu_indices(20, 1)],
        lambda: np.array([ot.emd2(given[a].ravel(), given[b].ravel(), costs, numItermax=10**8) for a, b in pairs]),
        lambda found: np.median(np.abs(found / exact - 1)),
    )


if __name__ == "__main__":
    header("Problem", "Error", "Time", "Pairs", "POT's error", "POT's time", "Ratio")
    print_tables({each.__name__: each for each in (gaussians, rings, clouds, images)})
