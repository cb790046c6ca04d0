"""Answers that owe nothing to fpsolve's code."""

import numpy as np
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
