"""The rates of jumps under a full matrix of diffusion or mobility, which reach past the nearest cells.

Lengths count in cells here. The flux is v P − D∇P, with D = Σ λ e eᵀ. The drift is shared out over the same vectors
e, and each takes the same flux as an axis does.
"""

from collections.abc import Collection, Sequence

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.decomposition import Offset, decompose
from fpsolve.discrete.fields import Fields
from fpsolve.discrete.jumps import Exit, Jumps, fitted, shifted, unit
from fpsolve.geometry.lattice import Lattice
from fpsolve.geometry.space import Edge

_LEAST_SHARE = 1e-6  # of the trace, with which an axis bids for the drift that no noisy direction can carry


def free_velocity(fields: Fields, axis: int) -> Array:
    """The velocity along an axis, apart from any force that noise balances."""
    terms, velocity = fields.terms, fields.drift(axis)
    if terms.is_ito:
        velocity = velocity - fields.slope(terms.potential, "potential", axis)
        for other in range(fields.lattice.ndim) if terms.is_coupled else ():
            velocity = velocity - fields.slope(fields.entry(axis, other), "diffusion", other)
    elif not terms.has_noise:
        for other in range(fields.lattice.ndim) if terms.is_coupled else (axis,):
            mobility = fields.matrix[..., axis, other] if terms.is_coupled else fields.noise(axis)
            velocity = velocity - mobility * fields.slope(terms.potential, "potential", other)
    return velocity


def coupled_jumps(fields: Fields, carried: Collection[int], edges: Sequence[Edge]) -> tuple[Jumps, list[Exit]]:
    lattice, terms, landscape = fields.lattice, fields.terms, fields.landscape
    sides = [line.widths[:1] if line.is_even else line.widths for line in lattice.lines]
    widths = np.stack(np.broadcast_arrays(*(lattice.along(a, side) for a, side in enumerate(sides))), axis=-1)
    matrix = fields.matrix / widths[..., None] / widths[..., None, :] * terms.noise_scale
    flat = decompose(matrix.reshape(-1, lattice.ndim, lattice.ndim), lattice.shape)
    weights = {unit(lattice, axis): np.zeros(()) for axis in range(lattice.ndim)}
    weights |= {offset: values.reshape(matrix.shape[:-2]) for offset, values in flat.items()}
    spare = _LEAST_SHARE * np.trace(matrix, axis1=-1, axis2=-2) + 1e-150
    bids = {e: values + spare * (np.abs(e).sum() == 1) for e, values in weights.items()}
    total = np.asarray(sum(values[..., None, None] * np.outer(e, e) for e, values in bids.items()))
    velocity = [free_velocity(fields, axis) * (axis not in carried) for axis in range(lattice.ndim)]
    tilt = (np.linalg.inv(total) @ (np.stack(np.broadcast_arrays(*velocity), axis=-1) / widths)[..., None])[..., 0]
    for offset, extra in _along_walls(fields, weights, total, edges).items():
        weights[offset], bids[offset] = weights[offset] + extra, bids[offset] + extra

    volumes = lattice.volumes.reshape(lattice.shape)
    energy = np.broadcast_to(0.0 if terms.is_ito else fields.potential / terms.temperature, lattice.shape)
    jumps, exits = {}, []
    for offset, weight in weights.items():
        weight, push = (np.broadcast_to(values, lattice.shape) for values in (weight, bids[offset] * (tilt @ offset)))
        onward = shifted(volumes, offset)
        conductance = (weight * volumes**2 + shifted(weight, offset) * onward**2) / (volumes + onward)
        if not terms.is_ito:
            conductance *= _in_series(fields, offset)
        flow = (push * volumes + shifted(push, offset) * onward) / 2 - conductance * (shifted(energy, offset) - energy)
        there, back = fitted(conductance, flow)
        share = _openness(landscape.openness, offset)
        jumps[offset] = there * share / volumes, back * share / onward
        if edges:
            slopes = (fields.slope(terms.potential, "potential", a) * widths[..., a] * n for a, n in enumerate(offset))
            push = push if terms.is_ito else push - weight * sum(slopes) / terms.temperature
            exits += _exits(lattice, offset, weight * landscape.inside.reshape(lattice.shape), push, edges)
    return jumps, [out._replace(rates=out.rates * landscape.inside[out.cells]) for out in exits]


def _in_series(fields: Fields, offset: Offset) -> Array:
    """The harmonic mean of the mobility along a jump over the arithmetic one, so that a poor conductor holds."""
    way = np.array([steps * line.widths.mean() for steps, line in zip(offset, fields.lattice.lines, strict=True)])
    here = np.maximum(fields.matrix @ way @ way / (way @ way), 1e-300)
    there = shifted(here, offset)
    return 4 * (here / (here + there)) * (there / (here + there))


def _openness(per_axis: Array, offset: Offset) -> Array:
    """A long jump is as open as the better of the two staircases of faces that follow it most closely."""
    steps = sorted(((k + 0.5) / abs(n), axis, n // abs(n)) for axis, n in enumerate(offset) for k in range(abs(n)))
    best = np.zeros(per_axis.shape[1:])
    for path in (steps, steps[::-1])[: len(steps)]:
        place, share = np.zeros(len(offset), int), np.ones(())
        for _, axis, side in path:
            place[axis] += min(side, 0)
            share = share * shifted(per_axis[axis], place)
            place[axis] += max(side, 0)
        best = np.maximum(best, share)
    return best


def _along_walls(
    fields: Fields, weights: dict[Offset, Array], total: Array, edges: Sequence[Edge]
) -> dict[Offset, Array]:
    """Jumps that a wall cuts would have carried some flux along it. The cells beside it make that up.

    With no flux through the wall, the slope across it follows from that along it.
    """
    lattice, extra = fields.lattice, {}
    closed = [_walls_beside(fields, axis, edges) for axis in range(lattice.ndim)]
    for along in range(lattice.ndim):
        lost = np.zeros(lattice.shape)
        for across in set(range(lattice.ndim)) - {along}:
            lean = total[..., across, along] / total[..., across, across]
            cut = sum(abs(e[across]) / 2 * w * (e[along] - e[across] * lean) ** 2 for e, w in weights.items())
            lost += closed[across] * cut
        extra[unit(lattice, along)] = lost
    return extra


def _walls_beside(fields: Fields, axis: int, edges: Sequence[Edge]) -> Array:
    above = fields.landscape.openness[axis] == 0
    count = 1.0 * above + np.roll(above, 1, axis)
    for edge in edges:
        count.swapaxes(0, axis)[edge.layer] -= edge.axis == axis
    return count


def _exits(lattice: Lattice, offset: Offset, weight: Array, push: Array, edges: Sequence[Edge]) -> list[Exit]:
    """A jump that would cross an absorbing edge is cut short there, and so is the faster."""
    exits = []
    for sense in (1, -1):
        crossings = {}
        for axis, (line, steps) in enumerate(zip(lattice.lines, offset, strict=True)):
            if steps and not line.periodic:
                room = (np.arange(line.cells) + 0.5)[:: -1 if sense * steps > 0 else 1] / abs(steps)
                crossings[axis, int(np.sign(sense * steps))] = np.broadcast_to(lattice.along(axis, room), lattice.shape)
        first = np.minimum.reduce([np.ones(lattice.shape), *crossings.values()])
        hits = [(crossings.get((edge.axis, edge.side), np.inf) == first) & (first < 1) for edge in edges]
        for sink, hit in enumerate(hits):
            rates = fitted(weight[hit] / first[hit], sense * push[hit])[0] / np.sum(hits, axis=0)[hit]
            exits.append(Exit(sink, np.flatnonzero(hit), rates))
    return exits
