"""The Scharfetter–Gummel flux between two cells, also known as exponential fitting or the Chang–Cooper scheme.

It is the exact steady flux for a constant drift and diffusion between the two centres:

    J = (D / h) (B(−Pe) P_here − B(Pe) P_there),    Pe = v h / D,    B(x) = x / (eˣ − 1).

It is of second order at a fixed diffusion, and becomes upwinding of first order as the cell Péclet number Pe grows.
Both weights are positive, so the cells form a Markov chain: P ≥ 0 and mass are kept for any cells and any time.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fpsolve.fluxes.lattice_decomposition import Offset
from fpsolve.generators.bernoulli import bernoulli_weights
from fpsolve.generators.generator import Generator
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Boundary
from fpsolve.runtime.arrays import Array, batches
from fpsolve.runtime.namespaces import namespace_of
from fpsolve.subgrid import upscaled_flux
from fpsolve.terms.sampled import SampledCoefficients

# For each lattice vector e: the rate from each cell to the one e further on, and the rate back.
Jumps = dict[Offset, tuple[Array, Array]]


class BoundaryLinks(NamedTuple):
    """Jumps at `rates` from cells to `points` on a boundary. `inward` times the density there is the inflow."""

    cells: Array
    points: list[Array]
    rates: Array
    inward: Array


def scharfetter_gummel_weights(conductance: Any, velocity: Any) -> tuple[Array, Array]:
    """The factors on the densities behind and ahead, for the conductance D / h. At D = 0 they are upwinding."""
    conductance = namespace_of(conductance, velocity).maximum(conductance, 1e-100 * abs(velocity))
    with np.errstate(invalid="ignore"):
        return bernoulli_weights(-velocity / conductance, conductance)


def two_point_flux(
    sampled: SampledCoefficients, here: Array, there: Array, potential_step: Any, drift: Any, distance: Any
) -> tuple[Array, Array]:
    """The flux between two points is the first times the density here, less the second times that there.

    `here` and `there` are the mobility or the diffusion at the points, and `potential_step` is φ there less φ here.
    A mobility takes its harmonic mean, as conductors in series do. An Itô diffusion takes its logarithmic mean, with
    which D P is constant where nothing drifts, across jumps too.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        if sampled.terms.flux.is_ito:
            xp, differ = sampled.xp, abs(there - here) > 1e-5 * here
            ratio = xp.where(differ, there / here, 2.0)  # no 0/0, which would spoil a derivative
            mean = xp.where(differ, (there - here) / xp.log(ratio), (here + there) / 2)
            return scharfetter_gummel_weights(mean / distance, drift - (potential_step + (there - here)) / distance)
        conductance = 2 / (1 / here + 1 / there) / distance
    return scharfetter_gummel_weights(sampled.temperature * conductance, drift - conductance * potential_step)


def axis_jumps(sampled: SampledCoefficients, advected: Collection[int], upscaled_cells: Mapping[int, Array]) -> Jumps:
    """For noise that couples no axes. The drift along `advected` axes is left to the high-order flux."""
    lattice, xp, jumps = sampled.lattice, sampled.xp, {}
    for axis in range(lattice.ndim):
        noise, distances, potential_step = sampled.noise(axis), lattice.distances(axis), sampled.potential_step(axis)
        if axis in advected and sampled.terms.flux.is_ito:  # whose force is then part of the advection
            potential_step = xp.zeros_like(potential_step)
        drift = 0.0 if axis in advected else sampled.drift_to_next(axis)
        forward, backward = two_point_flux(sampled, noise, xp.roll(noise, -1, axis), potential_step, drift, distances)
        share = sampled.transmissibility(axis)
        forward, backward = forward * share, backward * share
        for cells in batches(upscaled_cells.get(axis, np.zeros(0, int)), 512):
            forward.flat[cells], backward.flat[cells] = upscaled_flux(sampled, axis, cells)
        below, above = lattice.depths(axis)
        jumps[unit_vector(lattice, axis)] = forward / below, backward / above
    return jumps


def half_cell_flux(
    sampled: SampledCoefficients, boundary: Boundary, *, is_advected: bool = False
) -> tuple[Array, Array]:
    """The `half_cell_weights` of each cell at the side, which are 0 outside the domain."""
    inside = boundary.outermost(sampled.domain.inside.reshape(sampled.lattice.shape))
    outward, inward = half_cell_weights(sampled, boundary, is_advected=is_advected)
    return np.ravel(outward * inside), np.ravel(inward * inside)


def half_cell_weights(
    sampled: SampledCoefficients, boundary: Boundary, *, is_advected: bool = False
) -> tuple[Array, Array]:
    """The `two_point_flux` from each centre beside a grid's side to the side itself. They broadcast to that layer."""
    flux, axis, lattice, xp = sampled.terms.flux, boundary.axis, sampled.lattice, sampled.xp
    offsets = boundary.side * lattice.lines[axis].widths / 2
    outermost = boundary.outermost
    here = there = outermost(sampled.noise(axis))
    if flux.is_ito:
        there = xp.maximum(outermost(sampled.near(sampled.entry(axis, axis), axis, offsets)), 0)
    step = outermost(sampled.near(flux.potential, axis, offsets) - sampled.potential)
    if is_advected and flux.is_ito:
        step = xp.zeros_like(step)
    drift = outermost(sampled.near(flux.drift[axis], axis, offsets / 2)) if flux.drift and not is_advected else 0.0
    distance = outermost(abs(lattice.along(axis, offsets)) * lattice.scale(axis))
    return two_point_flux(sampled, here, there, step, boundary.side * drift, distance)


def half_cell_resistances(outward: Array, inward: Array) -> tuple[Array, Array]:
    """From the `half_cell_weights` to the `ratios` and `resistances` of `BoundaryFaces`."""
    inward = namespace_of(inward).maximum(inward, 1e-100 * outward + 1e-200)  # with no noise, nothing comes back
    return outward / inward, 1 / inward


def layer_shares(carried: Array, noise: Array) -> Array:
    """How deep, in cells, is the layer that a drift makes beyond the last centres at a side.

    `carried` is its speed times the cells' width. The depth is 1/Pe, of which the centres miss the share
    1 − (Pe/2)/sinh(Pe/2). Up to Pe = 4 that is an ordinary error, which a comparison of grids shows, so it is left out.
    """
    xp = namespace_of(carried, noise)
    has_noise = noise > 1e-100 * carried
    peclet = xp.where(has_noise, carried / xp.where(has_noise, noise, 1.0), 0.0) + 1e-100
    seen = peclet * xp.exp(-peclet / 2) / -xp.expm1(-peclet)
    return xp.maximum(1 - seen / (2 / np.sinh(2)), 0) / peclet


def unit_vector(lattice: Lattice, axis: int) -> Offset:
    return tuple(int(other == axis) for other in range(lattice.ndim))


def shifted(values: Array, offset: Sequence[int] | Array) -> Array:
    """For each cell, the value `offset` further on, round the ends."""
    return namespace_of(values).roll(values, [-int(step) for step in offset], tuple(range(len(offset))))


def generator_of(lattice: Lattice, jumps: Mapping[Offset, tuple[Array, Array]]) -> Generator:
    """Jumps along the axes go into the stencil, and longer ones become links."""
    units, nothing = [unit_vector(lattice, axis) for axis in range(lattice.ndim)], (np.zeros(()),) * 2
    forward, backward = (lattice.on_faces([jumps.get(e, nothing)[sense] for e in units]) for sense in (0, 1))
    generator = Generator(lattice, forward, backward)
    cells, links = np.arange(lattice.size).reshape(lattice.shape), []
    for offset in sorted(jumps.keys() - set(units)):
        forward, backward = jumps[offset]
        used = forward + backward > 0
        links.append((cells[used], shifted(cells, offset)[used], forward[used], backward[used]))
    return generator.with_links(links) if links else generator
