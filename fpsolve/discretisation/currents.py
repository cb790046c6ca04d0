"""The flux J of one state at one time, as far as thermodynamics needs it: ∫ J, ∫ f·J and ∫ J·D⁻¹J / P.

A jump moves mass by the displacement between two cells, so each of these integrals is a sum over the jumps.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fpsolve.discretisation.assembly import GeneratorAssembly
from fpsolve.discretisation.scheme import Scheme
from fpsolve.discretisation.vertex_centred import VertexCentredScheme
from fpsolve.errors import InputError
from fpsolve.fluxes.scharfetter_gummel import axis_jumps, generator_of
from fpsolve.generators.generator import Generator
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import INSIDE
from fpsolve.runtime.arrays import Array, kernel
from fpsolve.runtime.elementary import log_in_place
from fpsolve.runtime.passes import first_two_moments
from fpsolve.terms.absorbing import Absorbing
from fpsolve.terms.drift_diffusion import DriftDiffusion
from fpsolve.terms.kramers import Kramers
from fpsolve.terms.sampled import instant

_TRACE = 1e-6  # an empty cell beside less than this share of the mass is underflow or round-off, not an edge
_ROUND_OFF = 1e-12  # of the greatest mass in a cell


def has_inverse_noise(flux: DriftDiffusion, ndim: int) -> bool:
    """Whether D⁻¹ has a meaning. In Kramers' equation it need only act along the velocities."""
    is_whole = flux.tensor is None or all(
        (k, k) in flux.tensor and flux.tensor[k, k].constant != 0 for k in range(ndim)
    )
    return flux.has_noise and (is_whole or isinstance(flux, Kramers))


def has_work(flux: DriftDiffusion, ndim: int) -> bool:
    """That needs a temperature, and a force for any drift."""
    return not flux.is_ito and (has_inverse_noise(flux, ndim) or (flux.has_noise and not flux.drift))


class Currents:
    """Masses are (frame, cell), in the scheme's unit."""

    def __init__(self, scheme: Scheme, time: float) -> None:
        self._scheme, self._time, self._space = scheme, time, scheme.space
        self._flux, self._sampled = scheme.terms.flux, scheme.sample(instant(time))

    def mean_velocity(self, masses: Array) -> Array:
        """(2, frame, axis): ∫ J, and the mean square of the cells' velocities."""
        sums = first_two_moments(self.velocities, masses).transpose(1, 2, 0)
        sums[0] -= sum(supply @ steps.T for _, _, supply, steps in self._boundaries)
        return sums

    @cached_property
    def velocities(self) -> Array:
        """(axis, cell): the mean velocity of the mass in each cell."""
        if isinstance(self._scheme, VertexCentredScheme) and self._scheme.advected:
            return self._scheme.velocity(self._sampled).T
        return self._moved(np.zeros((0, 0)))

    @cached_property
    def power(self) -> tuple[Array, float]:
        """∫ f·J for the force f = M⁻¹b: the part of a unit mass in each cell, and that of the sources."""
        flux, sampled, space = self._flux, self._sampled, self._space
        if isinstance(flux, Kramers):
            pairs = zip(flux.force, flux.velocity_axes.values(), strict=False)
            return self._flat(sum(sampled.at_centres(f) * space.centres[velocity] for f, velocity in pairs)), 0.0
        if not flux.drift:
            return np.zeros(space.size), 0.0
        drift = np.array([self._flat(sampled.drift(axis)) for axis in range(space.ndim)])
        force = np.where(self._scheme.domain.inside & drift.any(axis=0), self._over_noise(drift[None])[0], 0)
        for cell in np.flatnonzero(~np.isfinite(force).all(axis=0)):
            cause = f"vanishes at {space.describe_cell(int(cell))}, where the drift then does infinite work"
            raise InputError(cause, sampled.tensor_key)
        supplied = sum(np.sum(supply * steps * force[:, cells]) for cells, _, supply, steps in self._boundaries)
        return self._moved(force)[0], -float(supplied)

    def entropy_production(self, masses: Array) -> Array:
        """It is infinite at an absorbing side, where a flux meets no density."""
        scheme, sampled = self._scheme, self._sampled
        if isinstance(self._flux, Kramers):  # only friction and noise are irreversible
            found = schnakenberg(
                generator_of(sampled.lattice, axis_jumps(sampled, range(self._space.ndim), {})), masses
            )
        elif isinstance(self._space, Lattice) and (scheme.has_advection or self._flux.is_coupled):
            found = self._from_currents(np.array([self._cell_currents(each) for each in masses]), masses)
        else:
            found = schnakenberg(self._generator, masses)
            for cells, rates, supply, steps in self._boundaries:  # each crosses half a cell
                currents = np.zeros((len(masses), *self.velocities.shape))
                currents[..., cells] = (rates * masses[:, cells] - supply)[:, None] * steps
                found += 2 * self._from_currents(currents, masses)
        drains = any(isinstance(term, Absorbing) for term in scheme.terms.dirichlet) and not self._flux.velocity_axes
        return np.where(masses.any(axis=1), np.inf, 0) if drains and not scheme.edges else found

    @cached_property
    def _assembly(self) -> GeneratorAssembly:
        assembly = self._scheme.new_assembly(instant(self._time))
        for term in (self._flux, *self._scheme.terms.boundaries):
            assembly.add(term)
        return assembly

    @cached_property
    def _generator(self) -> Generator:
        """Of the flux, between all the cells and to the boundaries. On a grid it has any high-order flux too."""
        scheme, generator = self._scheme, GeneratorAssembly.generator(self._assembly)
        if not (scheme.has_advection and isinstance(self._space, Lattice)):
            return generator
        return generator.with_jumps(
            *scheme.advection.links(scheme.speeds(self._time), np.zeros(self._space.size, bool))
        )

    @cached_property
    def _boundaries(self) -> list[tuple[Array, Array, Array, Array]]:
        return list(self._crossings()) if isinstance(self._space, Lattice) else []

    def _crossings(self) -> Iterator[tuple[Array, Array, Array, Array]]:
        """For each boundary: some cells, their rates of loss, what enters them, and their way (axis, cell) to it."""
        terms, size, (places, scales) = self._scheme.terms, self._space.size, self._geometry
        for term in terms.boundaries:
            sink, side, supply = terms.sink_of(term), term.boundary, np.zeros(size)
            for _, cells, masses in (each for each in self._assembly.sources if each[0] == sink):
                supply += np.bincount(cells, masses, size)
            rates, steps = np.bincount(*self._generator.losses[sink], size), np.zeros(places.shape)
            if side is not INSIDE:
                steps[side.axis] = (self._space.bounds[side.axis, side.layer] - places[side.axis]) * scales[side.axis]
            elif wall := self._scheme.domain.wall:
                steps[:, wall.cells] = wall.normals.T * wall.distances
            cells = np.flatnonzero((rates != 0) | (supply != 0))
            yield cells, rates[cells], supply[cells], steps[:, cells]

    @cached_property
    def _geometry(self) -> tuple[Array, Array]:
        """(axis, cell): where the masses lie, and the length of a unit step in each coordinate."""
        space, places = self._space, np.array([self._flat(x) for x in self._scheme.nodes(self._time)])
        is_curved = isinstance(space, Lattice) and space.coordinates
        if not (isinstance(space, Lattice) and is_curved):
            return places, np.broadcast_to(1.0, places.shape)
        return places, np.array([self._flat(space.scale(axis)) for axis in range(space.ndim)])

    def _flat(self, values: Array | float) -> Array:
        return np.broadcast_to(values, self._space.shape).astype(float).ravel()

    def _steps(self, axis: int) -> Array:
        """Along an axis, from the cell below each face to that above."""
        (below, above), (places, scales) = self._generator.faces, self._geometry
        steps = _differences(below, above, places[axis], self._space.lengths[axis] * self._space.periodic[axis])
        return steps * (scales[axis, below] + scales[axis, above]) / 2 if scales.strides[-1] else steps

    def _moved(self, force: Array) -> Array:
        """(axis, cell): Σ rate · displacement over the jumps from each cell. With a `force`, (1, cell): their work."""
        generator, axes = self._generator, range(self._space.ndim)
        (below, above), steps = generator.faces, [self._steps(axis) for axis in axes]
        if force.size:
            steps = [np.sum([steps[k] * (force[k, below] + force[k, above]) / 2 for k in axes], axis=0)]
        moved = np.zeros((len(steps), self._space.size))
        for row, each in zip(moved, steps, strict=True):
            _add_moves(below, above, generator.forward, generator.backward, each, row)
        for cells, rates, _, ways in self._boundaries:
            moved[:, cells] += rates * (np.sum(ways * force[:, cells], axis=0) if force.size else ways)
        return moved

    def _cell_currents(self, masses: Array) -> Array:
        """(axis, cell): ∫ J over each cell."""
        flows, size = self._generator.face_flows(masses)[0], self._space.size
        below, above = self._generator.faces
        moves = (flows * self._steps(axis) / 2 for axis in range(self._space.ndim))
        currents = np.array([np.bincount(below, each, size) + np.bincount(above, each, size) for each in moves])
        for cells, rates, supply, steps in self._boundaries:
            currents[:, cells] += (rates * masses[cells] - supply) * steps
        return currents

    def _from_currents(self, currents: Array, masses: Array) -> Array:
        is_clear = (masses > _ROUND_OFF * masses.max(axis=1, keepdims=True)) & currents.any(axis=1)
        squares = np.sum(currents * self._over_noise(currents), axis=1) / self._sampled.noise_scale
        return np.divide(squares, masses, out=np.zeros(masses.shape), where=is_clear).sum(axis=1)

    @np.errstate(divide="ignore", invalid="ignore")
    def _over_noise(self, vectors: Array) -> Array:
        """The inverse of the mobility or the diffusion, times vectors (frame, axis, cell)."""
        sampled, space = self._sampled, self._space
        if not self._flux.is_coupled:
            noise = np.array([self._flat(sampled.noise(axis)) for axis in range(space.ndim)])
            return np.where(vectors == 0, 0, vectors / noise)
        inverses = np.broadcast_to(np.linalg.pinv(sampled.matrix), (*space.shape, space.ndim, space.ndim))
        return np.einsum("cab,fbc->fac", inverses.reshape(-1, space.ndim, space.ndim), vectors)


def schnakenberg(generator: Generator, masses: Array) -> Array:
    """Schnakenberg's entropy production of a Markov chain, Σ (F − B) log(F/B) over the flows F and B of its links."""
    faces, found = generator.open_faces, []
    below, above, forward, backward = (
        each[faces] for each in (*generator.faces, generator.forward, generator.backward)
    )
    for own in masses:
        there, back = forward * own[below], backward * own[above]
        is_two_way = (there > 0) & (back > 0)
        if (~is_two_way & (there + back > _TRACE * own.sum() * (forward + backward))).any():
            found.append(np.inf)
        else:
            there, back = there[is_two_way], back[is_two_way]
            found.append(np.abs((there - back) * (log_in_place(there) - log_in_place(back))).sum())
    return np.array(found)


@kernel
def _differences(below: Array, above: Array, places: Array, period: float) -> Array:
    steps = np.empty(len(below))
    for face in range(len(below)):
        step = places[above[face]] - places[below[face]]
        steps[face] = step - period * np.round(step / period) if period else step
    return steps


@kernel
def _add_moves(below: Array, above: Array, forward: Array, backward: Array, steps: Array, out: Array) -> None:
    for face in range(len(below)):
        out[below[face]] += forward[face] * steps[face]
        out[above[face]] -= backward[face] * steps[face]
