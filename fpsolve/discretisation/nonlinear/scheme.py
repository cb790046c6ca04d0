"""A nonlinear flow on some cells, ∂tP = ∇·(M P ∇ δF/δP) − ∇·(bP): its right-hand side and the Jacobian of that."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from fpsolve.discretisation.nonlinear.free_energy import EnergyFunctional, EnergyValue
from fpsolve.errors import InputError, located
from fpsolve.fluxes import nonlinear_upwind as upwind
from fpsolve.generators.domain import Domain
from fpsolve.generators.generator import Generator
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.upwind_stencil import StencilRows
from fpsolve.runtime.arrays import Array, kernel, unsigned
from fpsolve.runtime.caching import cached_method
from fpsolve.runtime.passes import elementwise, in_ranges, in_slabs, scale
from fpsolve.runtime.threads import in_parallel
from fpsolve.terms.nonlinear import places_of
from fpsolve.terms.sampled import SampledCoefficients, instant
from fpsolve.terms.terms import Terms


class FlowCoefficients(NamedTuple):
    """What does not depend on the density, at one time. `conductance` and `drift` are per face."""

    energy: EnergyFunctional  # at the temperature of that time
    potential: Array | None
    conductance: Array
    drift: Array | None
    to_density: Array  # from the masses
    places: dict[str, Any]  # for the mobility's law


class FlowState(NamedTuple):
    """`masses` sum to 1, and `change` is their time derivative. `density` has the true mass."""

    time: float
    masses: Array
    change: Array
    density: Array
    coefficients: FlowCoefficients
    potential: Array  # φ + u′(P) + W∗P
    convolution: Array | None  # W∗P
    mobility: Array | None

    def free_energy(self) -> EnergyValue:
        return self.coefficients.energy(self.density, self.coefficients.potential, self.convolution)

    def first_variation(self) -> Array:
        return self.coefficients.energy.variation(self.density, self.coefficients.potential)


@dataclass(frozen=True, eq=False)
class Jacobian:
    """Its `local` part is a Markov generator. The part of W∗P is dense, and acts through the faces' `weights`."""

    local: Generator
    weights: Array
    round_off: Array  # in each flux, which comes of that in the potential
    advection_rate: float  # how often per unit time a drift that no diffusion damps crosses a cell


class NonlinearScheme:
    """It takes the flux and the nonlinear term, and refuses any other. The density has this `mass`.

    If it `is_open`, any part of the internal energy that goes as P log P counts as noise. Differences of log P would be
    of first order beside an absorbing wall.
    """

    def __init__(
        self,
        terms: Terms,
        domain: Domain,
        mass: float,
        energy: EnergyFunctional | None = None,
        *,
        is_open: bool = False,
    ) -> None:
        for term in terms.others:
            if term is not terms.nonlinear:
                raise InputError("is no part of a free energy, and a gradient flow cannot take it", term.key)
        if terms.flux.is_ito or terms.flux.is_coupled:
            raise InputError("must be one constant, or a mobility with no entries off its diagonal", "equation")
        self.terms, self.domain, self.space, self.mass = terms, domain, domain.space, mass
        self.energy = energy or EnergyFunctional.of(terms, domain, mass)
        self._dilute = self.energy.dilute_diffusivity if is_open else 0.0
        self.laplacian = domain.generator_of(np.zeros(self.space.size), 1.0)
        self._below, self._above = self.laplacian.faces
        self._rounds = self.space.upwind_stencil(self.laplacian.forward > 0).rounds()
        self._to_density, self._boltzmann = mass / self.space.volumes, np.zeros(len(self._below))
        self._conductance = self.laplacian.forward * self.space.volumes[self._below] / mass
        self._flux, self._coefficients = np.zeros(len(self._below)), cached_method(self._find_coefficients, 4)

    def at(
        self, masses: Array, time: float, coefficients: FlowCoefficients | None = None, convolution: Array | None = None
    ) -> FlowState:
        """A negative mass counts as none. A `convolution` that is given stands for W∗P."""
        coefficients = coefficients or self.coefficients(time)
        density, potential, change = np.empty((3, len(masses)))  # as one block, which malloc then keeps
        fields = [each for each in (convolution, coefficients.potential) if each is not None]
        with located("equation.internal_energy"):
            in_ranges(partial(self._on_cells, masses, coefficients.to_density, fields, density, potential), len(masses))
        if convolution is None and (convolution := self.energy.convolution(density)) is not None:
            in_slabs(np.add, potential, convolution, potential)
        mobility = self.mobility(density, time, coefficients)
        state = FlowState(time, masses, change, density, coefficients, potential, convolution, mobility)
        self._on_faces(upwind.fluxes, state, self._flux)
        upwind.net_inflows(self._flux, self._below, self._above, self.space.strides, change)
        return state

    def _on_cells(
        self, masses: Array, scales: Array, fields: list[Array], density: Array, potential: Array, cells: slice
    ) -> None:
        """Fills in the `density`, and the `potential` as u′(P) and these `fields`."""
        own, total, parts = density[cells], potential[cells], [each[cells] for each in fields]
        _densities(masses[cells], scales[cells], 1e-120 * self.energy.floor, own)
        if self.energy.internal:
            enthalpy = self.energy.internal_derivative(own)
            parts.append(enthalpy - self._dilute * np.log(self.energy.floored(own)) if self._dilute else enthalpy)
        if len(parts) < 2:
            total[:] = parts[0] if parts else 0
        for number, each in enumerate(parts[1:]):
            np.add(total if number else parts[0], each, out=total)

    def coefficients(self, time: float) -> FlowCoefficients:
        return self._coefficients(0.0 if self.terms.is_autonomous else time)

    def mobility(self, density: Array, time: float, coefficients: FlowCoefficients | None = None) -> Array | None:
        if not (law := self.terms.nonlinear and self.terms.nonlinear.mobility):
            return None
        places = (coefficients.places if coefficients else self._places) | {"t": time}
        with located("equation.mobility"):
            values = law(self.energy.floored(density).reshape(self.space.shape), places).ravel()
        return np.where(self.domain.inside, values, 0) if self.domain.has_walls else values

    @cached_property
    def _places(self) -> dict[str, Any]:
        laws = self.terms.nonlinear
        return places_of(self.space.names, self.space.centres, laws.tables, 0.0) if laws and laws.mobility else {}

    def jacobian(self, state: FlowState) -> Jacobian:
        found, curvatures = np.zeros((4, len(self._below))), elementwise(self.energy.internal_curvature, state.density)
        if self._dilute:
            curvatures = curvatures - self._dilute / self.energy.floored(state.density)
        mobility_derivatives = curvatures  # unread without a mobility
        less = self.energy.floored(state.density) * (1 - 1e-6)
        if (nearby := self.mobility(less, state.time, state.coefficients)) is not None:
            mobility_derivatives = (state.mobility - nearby) / (1e-6 * less)
        self._on_faces(upwind.flux_derivatives, state, curvatures, mobility_derivatives, found)
        forward, backward, weights, speeds = found
        to_density = state.coefficients.to_density
        on_faces = self._to_face_densities if to_density is self._to_density else self._at_ends(to_density)
        scale(found[:2], on_faces)
        rates = in_slabs(lambda *factors: np.multiply(*factors).max(), speeds, on_faces)
        advection_rate = self.space.ndim * float(np.max(rates))
        sizes = np.abs(state.potential) + (0 if state.convolution is None else np.abs(state.convolution).max())
        local = Generator(self.space, forward, backward, self.laplacian.links)
        round_off = elementwise(lambda own, below: 2e-15 * own * sizes[below], weights, self._below)
        return Jacobian(local, weights, round_off, advection_rate)

    def nonlocal_product(self, jacobian: Jacobian, shift: Array) -> Array:
        """The Jacobian's part of W∗P, applied to a shift of the masses."""
        assert self.energy.interaction
        potential, change = self.energy.interaction(self.mass * shift), np.empty(len(shift))
        faces = jacobian.weights, self._below, self._above
        flux = elementwise(lambda weights, below, above: weights * (potential[below] - potential[above]), *faces)
        upwind.net_inflows(flux, self._below, self._above, self.space.strides, change)
        return change

    def flux(self, state: FlowState) -> Array:
        """Through each face."""
        self._on_faces(upwind.fluxes, state, flux := np.zeros(len(self._below)))
        return flux

    def drift_through_faces(self, velocity: list[Any]) -> Array:
        """From the velocity across each cell's upper faces."""
        lattice = self.domain.lattice
        works = [part * lattice.distances(axis) for axis, part in enumerate(velocity)]
        return lattice.on_faces(works) * self._conductance

    @cached_property
    def _to_face_densities(self) -> Array:
        return self._at_ends(self._to_density)

    def _at_ends(self, values: Array) -> Array:
        """Below and above each face."""
        return values.take([self._below, self._above])

    def _on_faces(self, compute: Callable[..., None], state: FlowState, *more: Array) -> None:
        """Call a kernel of the flux, which takes `more` after the arguments that they share."""
        energy, _, conductance, drift, *_ = state.coefficients
        temperature = energy.temperature + self._dilute
        noise = (temperature, self._boltzmann) if temperature else None

        def on_piece(rows: StencilRows) -> None:
            if noise:
                upwind.boltzmann_factors(rows, state.potential, 1 / temperature, self._boltzmann)
            compute(rows, state.density, state.potential, conductance, noise, state.mobility, drift, *more)

        for pieces in self._rounds:
            in_parallel(on_piece, pieces)

    def _find_coefficients(self, time: float) -> FlowCoefficients:
        flux, space, sampled = self.terms.flux, self.space, SampledCoefficients(self.terms, self.domain, instant(time))
        energy = replace(self.energy, temperature=sampled.temperature) if flux.annealing else self.energy
        potential, conductance, drift = None, self._conductance, None
        if flux.potential.constant != 0:
            potential = np.broadcast_to(sampled.potential, space.shape).flatten()
        if flux.tensor is not None:  # the harmonic mean on each face
            values = np.array([np.broadcast_to(sampled.noise(axis), space.shape).ravel() for axis in range(space.ndim)])
            axes = space.face_axes
            with np.errstate(divide="ignore"):
                conductance = conductance * 2 / (1 / values[axes, self._below] + 1 / values[axes, self._above])
        if flux.drift and isinstance(space, Lattice):
            drift = self.drift_through_faces([sampled.drift_to_next(axis) for axis in range(space.ndim)])
        elif flux.drift:
            drift = sampled.work(self._below, self._above) * self._conductance
        return FlowCoefficients(energy, potential, conductance, drift, self._to_density, self._places)


@kernel
def _densities(masses: Array, scales: Array, least: float, out: Array) -> None:
    """Products of values below `least` would be subnormal, and slow."""
    for i in range(unsigned(len(out))):
        density = masses[i] * scales[i]
        out[i] = 0.0 if density < least else density
