"""The flux under a full matrix of diffusion or mobility: a monotone wide-stencil scheme.

Lengths count in cells here. The flux is v P − D∇P, with D = Σ λ e eᵀ over lattice vectors e, all λ ≥ 0. The velocity
is split over the same vectors, as v = Σ λ e (e · D⁻¹v), and each takes the Scharfetter–Gummel flux. So all rates are
positive, and the scheme is of second order away from walls.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from fpsolve.fluxes.lattice_decomposition import Offset, decompose
from fpsolve.fluxes.scharfetter_gummel import BoundaryLinks, Jumps, scharfetter_gummel_weights, shifted, unit_vector
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Boundary
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.namespaces import namespace_of
from fpsolve.terms.sampled import SampledCoefficients

_REGULARISATION = 1e-6  # of the trace: it makes D invertible, so that a drift across the noise goes along the axes


def free_velocity(sampled: SampledCoefficients, axis: int) -> Array:
    """The velocity along an axis, without any force that the flux takes from differences of the potential."""
    flux, axes, velocity = sampled.terms.flux, range(sampled.space.ndim), sampled.drift(axis)
    if flux.is_ito:
        velocity = velocity - sampled.partial_derivative(flux.potential, axis)
        if flux.is_coupled:
            velocity = velocity - sum(sampled.partial_derivative(sampled.entry(axis, other), other) for other in axes)
    elif not flux.has_noise:
        for other in axes if flux.is_coupled else [axis]:
            mobility = sampled.matrix[..., axis, other] if flux.is_coupled else sampled.noise(axis)
            velocity = velocity - mobility * sampled.partial_derivative(flux.potential, other)
    return velocity


class Crossing(NamedTuple):
    """The jumps by one `offset` that would cross a Dirichlet `side`. They end there, after a `length` under 1.

    `shares` are 0 for the cells whose jump does not; a jump through a corner is shared between its sides.
    """

    side: Boundary
    offset: Offset
    shares: Array
    length: Array
    weight: Array
    speed: Array

    def rates(self) -> tuple[Array, Array]:
        """Outwards and inwards, with the Shortley–Weller weight of that length."""
        outward, inward = scharfetter_gummel_weights(self.weight / self.length, self.speed)
        return outward * self.shares, inward * self.shares

    def ends(self, lattice: Lattice, layers: Sequence[Array]) -> list[Array]:
        """For the cells with these indices."""
        moves = zip(lattice.lines, layers, self.offset, strict=True)
        return [
            line.wrap(line.centres[i] + n * self.length * line.widths[i]) if n else line.centres[i]
            for line, i, n in moves
        ]

    def links(self, sampled: SampledCoefficients) -> BoundaryLinks:
        lattice, hit = sampled.lattice, (self.shares > 0) & sampled.inside
        own = Crossing(self.side, self.offset, *(np.broadcast_to(each, hit.shape)[hit] for each in self[2:]))
        cells, (outward, inward) = np.flatnonzero(hit), own.rates()
        return BoundaryLinks(cells, own.ends(lattice, np.nonzero(hit)), outward, inward * lattice.volumes[cells])


def lattice_weights(sampled: SampledCoefficients) -> dict[Offset, Array]:
    """λ for each axis, and each other vector in use. They vary only along the axes that D or the cells do."""
    lattice = sampled.lattice
    widths = np.stack(np.broadcast_arrays(*map(sampled.widths, range(lattice.ndim))), axis=-1)
    matrix = sampled.matrix / widths[..., None] / widths[..., None, :] * sampled.noise_scale
    flat = decompose(matrix.reshape(-1, lattice.ndim, lattice.ndim), lattice.shape)
    weights = {unit_vector(lattice, axis): np.zeros([1] * lattice.ndim) for axis in range(lattice.ndim)}
    return weights | {offset: values.reshape(matrix.shape[:-2]) for offset, values in flat.items()}


def coupled_flux(
    sampled: SampledCoefficients, advected: Collection[int], dirichlet: Sequence[Boundary]
) -> tuple[Jumps, dict[Boundary, list[BoundaryLinks]]]:
    """The jumps between cells, and those that end on each of the `dirichlet` boundaries."""
    jumps, crossings = coupled_jumps(sampled, lattice_weights(sampled), advected, dirichlet)
    return jumps, {side: [each.links(sampled) for each in crossings if each.side == side] for side in dirichlet}


def coupled_jumps(
    sampled: SampledCoefficients,
    weights: Mapping[Offset, Array],
    advected: Collection[int],
    dirichlet: Sequence[Boundary],
) -> tuple[Jumps, list[Crossing]]:
    """The same for either engine, given the `lattice_weights`."""
    flux, xp, axes = sampled.terms.flux, sampled.xp, range(sampled.space.ndim)
    widths = list(map(sampled.widths, axes))

    def per_cell_width(components: Sequence[Array]) -> Array:
        return xp.stack(xp.broadcast_arrays(*(each / widths[a] for a, each in enumerate(components))), axis=-1)

    trace = sum(sampled.noise(axis) / widths[axis] ** 2 for axis in axes) * sampled.noise_scale
    floor = _REGULARISATION * trace + 1e-150
    drift_weights = {e: values + floor if np.abs(e).sum() == 1 else values for e, values in weights.items()}
    regularised = reduce(xp.add, (values[..., None, None] * np.outer(e, e) for e, values in drift_weights.items()))
    velocity = per_cell_width([free_velocity(sampled, axis) * (axis not in advected) for axis in axes])
    peclet = (xp.linalg.inv(regularised) @ velocity[..., None])[..., 0]
    extra = _wall_corrections(sampled, weights, regularised, dirichlet)

    volumes, energy = sampled.volumes, None if flux.is_ito else sampled.potential / sampled.temperature
    jumps, crossings, open_shares = {}, list[Crossing](), [sampled.transmissibility(axis) for axis in axes]
    if dirichlet and not flux.is_ito:
        potential_steps = [sampled.partial_derivative(flux.potential, axis) * widths[axis] for axis in axes]
    for offset in weights:
        weight = weights[offset] + extra.get(offset, 0)
        speed = (drift_weights[offset] + extra.get(offset, 0)) * (peclet @ np.array(offset, float))
        ahead = shifted(volumes, offset)
        conductance = (weight * volumes**2 + shifted(weight, offset) * ahead**2) / (volumes + ahead)
        flow = (speed * volumes + shifted(speed, offset) * ahead) / 2
        if energy is not None:
            conductance = conductance * _harmonic_correction(sampled, offset)
            flow = flow - conductance * (shifted(energy, offset) - energy)
        forward, backward = scharfetter_gummel_weights(conductance, flow)
        share = transmissibility(open_shares, offset)
        jumps[offset] = forward * share / volumes, backward * share / ahead
        if dirichlet and not flux.is_ito:
            rise = sum(n * step for n, step in zip(offset, potential_steps, strict=True) if n)
            speed = speed - weight * rise / sampled.temperature
        crossings += _crossings(sampled, offset, weight, speed, dirichlet)
    return jumps, crossings


def _harmonic_correction(sampled: SampledCoefficients, offset: Offset) -> Array:
    """The harmonic mean of the mobility along a jump over the arithmetic one, so that a poor conductor limits it."""
    direction = sampled.lattice.lengths / sampled.lattice.shape * offset
    here = sampled.xp.maximum(sampled.matrix @ direction @ direction / (direction @ direction), 1e-300)
    there = shifted(here, offset)
    return 4 * (here / (here + there)) * (there / (here + there))


def transmissibility(per_axis: Array | Sequence[Array], offset: Offset) -> Array:
    """That of a long jump: the greater product along the two staircases of faces that follow it most closely."""
    steps = sorted(((k + 0.5) / abs(n), axis, n // abs(n)) for axis, n in enumerate(offset) for k in range(abs(n)))
    shares = []
    for path in [steps, steps[::-1]] if len(steps) > 1 else [steps]:
        place, share = np.zeros(len(offset), int), np.ones(())
        for _, axis, sense in path:
            place[axis] += min(sense, 0)
            share = share * shifted(per_axis[axis], place)
            place[axis] += max(sense, 0)
        shares.append(share)
    return reduce(namespace_of(*shares).maximum, shares)


def _wall_corrections(
    sampled: SampledCoefficients, weights: Mapping[Offset, Array], matrix: Array, dirichlet: Sequence[Boundary]
) -> dict[Offset, Array]:
    """Extra weights along walls, for the tangential flux of the jumps that a wall cuts.

    With no flux through the wall, the normal derivative follows from the tangential one.
    """
    lattice, extra = sampled.lattice, {}
    closed = [_walls_beside(sampled, axis, dirichlet) for axis in range(lattice.ndim)]
    for along in range(lattice.ndim):
        lost = np.zeros([1] * lattice.ndim)
        for across in set(range(lattice.ndim)) - {along}:
            obliquity = matrix[..., across, along] / matrix[..., across, across]
            cut = sum(abs(e[across]) / 2 * w * (e[along] - e[across] * obliquity) ** 2 for e, w in weights.items())
            lost = lost + closed[across] * cut
        extra[unit_vector(lattice, along)] = lost
    return extra


def _walls_beside(sampled: SampledCoefficients, axis: int, dirichlet: Sequence[Boundary]) -> Array:
    above, open_ends = 1.0 * (sampled.transmissibility(axis) == 0), np.zeros(sampled.lattice.shape[axis])
    for side in (side for side in dirichlet if side.axis == axis):
        open_ends[side.layer] += 1
    return above + sampled.xp.roll(above, 1, axis) - sampled.by_layer(axis, open_ends)


def _crossings(
    sampled: SampledCoefficients, offset: Offset, weight: Array, speed: Array, dirichlet: Sequence[Boundary]
) -> Iterator[Crossing]:
    for sense in (1, -1) if dirichlet else ():
        reaches, own = {}, tuple(sense * steps for steps in offset)
        for axis, (line, steps) in enumerate(zip(sampled.lattice.lines, own, strict=True)):
            if steps and not line.periodic:
                distance = (np.arange(line.cells) + 0.5)[:: -1 if steps > 0 else 1] / abs(steps)
                reaches[axis, int(np.sign(steps))] = sampled.by_layer(axis, distance)
        length = reduce(sampled.xp.minimum, reaches.values(), np.ones(()))
        sides = [side for side in dirichlet if (side.axis, side.side) in reaches]
        hits = [1.0 * ((reaches[side.axis, side.side] == length) & (length < 1)) for side in sides]
        for side, hit in zip(sides, hits, strict=True):
            yield Crossing(side, own, hit / sampled.xp.maximum(sum(hits), 1), length, weight, sense * speed)
