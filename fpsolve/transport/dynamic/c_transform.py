"""The Kantorovich potential where the start has no mass. The solver leaves it free there, short of the c-transform.

The c-transform is taken over landmarks spread across the target. Distances within the domain come from Varadhan's
formula: the Green's function of 1 − ε²Δ falls as exp(−d/ε), and the GTH factorisation keeps its tiny values accurate.
"""

import math
from collections.abc import Iterator

import numpy as np

from fpsolve.runtime.arrays import Array
from fpsolve.transport.dynamic.graph import TransportGraph

_LANDMARKS = 32  # points of the target over which the c-transform is taken
_TAILS = 1e-4  # of an end's mass, which the solver does not resolve
_STEEPEST = 1e3  # for 1 − potential/κ², which is infinite where the target grows from nothing


def with_c_transform(graph: TransportGraph, ends: Array, potential: Array, cell: float) -> Array:
    """The `potential`, with its double c-transform where the first of the `ends` (vertex, 2) is empty.

    In unbalanced transport it is −log(1 − potential/κ²) that is transformed, with the cost −log cos²(d/κ).
    """
    in_source, in_target = (~graph.is_in_tails(end / graph.volumes, _TAILS * end.sum()) for end in ends.T)
    if in_source.all():
        return potential
    own, limit = potential[in_source], math.inf
    if graph.growth:
        own, limit = -np.log(np.maximum(1 - own * graph.growth / 4, 1 / _STEEPEST)), math.log(_STEEPEST)
    least = np.full(len(potential), np.inf)
    for distances in _landmark_distances(graph, in_target, cell):
        costs = distances**2
        if graph.growth:
            costs = -2 * np.log(np.cos(np.minimum(distances * math.sqrt(graph.growth) / 2, np.pi / 2)))
        if math.isfinite(partner := min(np.min(costs[in_source] - own), limit)):
            least = np.minimum(least, costs - partner)
    if graph.growth:
        least = -4 / graph.growth * np.expm1(-least)
    return np.where(in_source | np.isinf(least), potential, least)


def _landmark_distances(graph: TransportGraph, is_allowed: Array, cell: float) -> Iterator[Array]:
    """From each landmark, which is the allowed vertex farthest from those before it."""
    conductances, width = graph.conductances(np.ones(len(is_allowed))), max(2 * cell, graph.diameter / 100)
    # The ratio for two values of ε cancels the power of d in front of the exponential.
    wide, narrow = (graph.laplacians.factor(conductances, graph.volumes / each**2) for each in (2 * width, width))
    nearest = np.where(is_allowed, np.inf, -1)
    for _ in range(min(_LANDMARKS, int(is_allowed.sum()))):
        source = np.zeros(len(is_allowed))
        source[landmark := int(nearest.argmax())] = 1
        slow, fast = wide.solve(source), narrow.solve(source)
        distances, is_reached = np.full(len(source), np.inf), (slow > 0) & (fast > 0)
        distances[is_reached] = 2 * width * (np.log(slow[is_reached]) - np.log(fast[is_reached]))
        distances = np.maximum(distances - distances[landmark], 0)
        nearest = np.minimum(nearest, distances)
        yield distances
