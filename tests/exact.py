"""Answers that owe nothing to fpsolve's code."""

import numpy as np
import scipy.integrate
import scipy.linalg
import scipy.special


def points(result):
    return np.stack(np.meshgrid(*(result[axis] for axis in result.axes), indexing="ij"), axis=-1)


def distances(result, exact):
    """The L1 distance of each frame from exact(t)."""
    frames = zip(result.time, result.density, strict=True)
    return np.array([np.sum(np.abs(density - exact(t)) * result.volume) for t, density in frames])


def normal(x, mean, covariance):
    covariance = np.atleast_2d(covariance)
    square = np.sum((x - mean) @ np.linalg.inv(covariance) * (x - mean), axis=-1)
    return np.exp(-square / 2) / np.sqrt(np.linalg.det(2 * np.pi * covariance))


def ornstein_uhlenbeck(hessian, temperature, mean, variance, t):
    """Mean and covariance in a quadratic well."""
    hessian = np.atleast_2d(hessian)
    flow, late = scipy.linalg.expm(-t * hessian), temperature * np.linalg.inv(hessian)
    return flow @ np.atleast_1d(mean), late + flow @ (variance * np.eye(len(flow)) - late) @ flow.T


def heat_between_walls(x, t, low, high, start_low, start_high):
    """A uniform block spreading between two walls, by its cosine series."""
    k = np.arange(1, 200)[:, None] * np.pi / (high - low)
    weights = (np.sin(k * (start_high - low)) - np.sin(k * (start_low - low))) / k / (start_high - start_low)
    return (1 + 2 * np.sum(weights * np.exp(-(k**2) * t) * np.cos(k * (x - low)), axis=0)) / (high - low)


def chain(edges, periodic, potential, temperature):
    """The Scharfetter–Gummel rates from row to column, one face at a time."""
    rates = np.zeros((potential.size,) * 2)
    for cell in np.ndindex(potential.shape):
        for axis, widths in enumerate(map(np.diff, edges)):
            for place in (cell[axis] - 1, cell[axis] + 1):
                other = (*cell[:axis], place % len(widths), *cell[axis + 1 :])
                joined = (periodic[axis] or 0 <= place < len(widths)) and other != cell
                if joined and np.isfinite(potential[cell]) and np.isfinite(potential[other]):
                    gap = (widths[cell[axis]] + widths[other[axis]]) / 2
                    tilt = scipy.special.exprel((potential[other] - potential[cell]) / temperature)
                    pair = tuple(np.ravel_multi_index(c, potential.shape) for c in (cell, other))
                    rates[pair] += temperature / gap / widths[cell[axis]] / tilt
    return rates


def transitions(rates, t):
    """exp(tA) by squaring a non-negative matrix, which holds for any t and any barrier."""
    top = max(rates.sum(axis=1).max(), 1e-300)
    squarings = max(0, int(np.log2(max(top * t, 1e-300))) + 2)
    jump = rates / top + np.diag(1 - rates.sum(axis=1) / top)
    term = total = np.eye(len(rates))
    for k in range(1, 18):
        term = term @ jump * (top * t / 2.0**squarings / k)
        total = total + term
    for count in range(squarings + 1):
        total = total @ total if count else total
        total /= total.sum(axis=1, keepdims=True)
    return total


def linear_sde(matrix, diffusion, mean, variance, t):
    """Mean and covariance of dX = A X dt + √(2D) dB, by Van Loan's block exponential."""
    matrix, size = np.atleast_2d(matrix), len(mean)
    blocks = scipy.linalg.expm(t * np.block([[-matrix, 2 * np.atleast_2d(diffusion)], [0 * matrix, matrix.T]]))
    flow = blocks[size:, size:].T
    return flow @ mean, variance * flow @ flow.T + flow @ blocks[:size, size:]


def passage_time(potential, temperature, wall, start, goal):
    """On a line, from `start` to `goal` with a wall behind, by quadrature."""
    x = np.linspace(wall, goal, 200_001)
    behind = scipy.integrate.cumulative_trapezoid(np.exp(-potential(x) / temperature), x, initial=0)
    ahead = scipy.integrate.cumulative_trapezoid(
        (behind * np.exp(potential(x) / temperature))[::-1], -x[::-1], initial=0
    )
    return np.interp(start, x, ahead[::-1]) / temperature


def exit_density(t, drift, diffusion, length, start):
    """Of leaving [0, length] through 0, by the method of images."""
    images = start + 2 * length * np.arange(-30, 31)[:, None]
    free = images / np.sqrt(4 * np.pi * diffusion * t**3) * np.exp(-(images**2) / (4 * diffusion * t))
    return free.sum(axis=0) * np.exp(-drift * (2 * start + drift * t) / (4 * diffusion))
