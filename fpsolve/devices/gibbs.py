"""The Gibbs state on the devices, and a frame against it: KL, L1, the Fisher information and the free energy."""

import math
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from fpsolve.devices.cells import Cells
from fpsolve.devices.coefficients import TracedCoefficients
from fpsolve.devices.generator import DeviceGenerator, moved, opposite
from fpsolve.devices.layout import Sharded, Static, compiled, fetch
from fpsolve.devices.masses import DeviceDomain, DeviceMasses
from fpsolve.devices.model import Model
from fpsolve.diagnostics.entropy.functionals import cell_divergence, face_dissipation
from fpsolve.generators.domain import Equilibrium
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.namespaces import on_arrays
from fpsolve.terms.drift_diffusion import DriftDiffusion
from fpsolve.terms.sampled import instant
from fpsolve.terms.terms import Terms


class Gibbs(NamedTuple):
    """Its density peaks at exp(`log_peak`), where the potential of the `model` has its `floor`."""

    model: Static[Model]
    floor: Any
    log_peak: Any

    def log_density(self, cells: Cells) -> Any:
        """Within a compiled function, and on any cells."""
        sampled = _gradient_flux(cells, self.model)
        heights = (sampled.at(sampled.terms.flux.potential, sampled.centres) - self.floor) / sampled.temperature
        return jnp.where(cells.inside, self.log_peak - heights, -jnp.inf)


def _gradient_flux(cells: Cells, model: Static[Model]) -> TracedCoefficients:
    return TracedCoefficients(model.value, model.value.terms, cells, instant(0))


def gradient_flow(model: Model) -> Static[Model]:
    """Of its potential, without any mobility."""
    terms = Terms(DriftDiffusion(model.terms.flux.potential, model.terms.flux.temperature))
    return replace(model, terms=terms, parts={"": terms}, advected=()).compiled_in()


def equilibrium_of(domain: DeviceDomain, model: Static[Model]) -> tuple[Equilibrium, Gibbs]:
    """The domain must be connected."""
    part, *numbers = _gibbs_masses(domain.cells, model)
    floor, log_peak = map(float, fetch(numbers))
    masses: Any = DeviceMasses(domain.cells, (part,))
    return Equilibrium(masses, domain, np.array([floor]), np.array([log_peak])), Gibbs(model, floor, log_peak)


def gibbs_state(sampled: TracedCoefficients) -> tuple[Any, Any, Any, Any]:
    """Within a compiled function: its masses, −log of its density, the potential's floor, and log of the peak."""
    cells = sampled.cells
    potential = jnp.where(cells.inside, sampled.potential, jnp.inf)
    heights = jnp.broadcast_to((potential - (floor := potential.min())) / sampled.temperature, cells.lattice.shape)
    weights = jnp.exp(-heights) * cells.volumes
    return (
        weights / (total := weights.sum()),
        jnp.where(cells.inside, heights + jnp.log(total), jnp.nan),
        floor,
        -jnp.log(total),
    )


@compiled
def _gibbs_masses(cells: Cells, model: Static[Model]) -> tuple[Any, Any, Any]:
    masses, _, floor, log_peak = gibbs_state(_gradient_flux(cells, model))
    return masses, floor, log_peak


def closed_equilibrium(cells: Cells, model: Static[Model]) -> DeviceMasses:
    """As that of a `Level`."""
    if not model.value.terms.is_thermal or len(model.value.parts) > 1:
        flat = Terms(DriftDiffusion())
        model = Model(flat, {"": flat}).compiled_in()
    return DeviceMasses(cells, (_gibbs_masses(cells, model)[0],))


class DeviceFunctionals:
    """As `EntropyFunctionals`. The `generator` is that of the `gradient_flow`."""

    def __init__(self, equilibrium: Equilibrium, gibbs: Gibbs, generator: DeviceGenerator) -> None:
        self._equilibrium, self._gibbs, self._generator = equilibrium, gibbs, generator

    def __call__(self, masses: Any, total: float = 1.0) -> dict[str, Array]:
        limit: Any = self._equilibrium.masses
        kl, l1, dissipation = fetch(_sums(masses.cells, self._gibbs, self._generator, masses.parts[0], limit.parts[0]))
        temperature, level = self._equilibrium.domain.temperature, self._equilibrium.mean_chemical_potential
        free_energy = total * temperature * (kl + level + math.log(total))
        found = {"kl": max(kl, 0), "l1": l1, "fisher": dissipation / temperature, "free_energy": free_energy}
        return {name: np.array([value]) for name, value in found.items()}

    def free_energy(self, masses: Any, total: float) -> tuple[float, float]:
        """With the sum of its parts' sizes."""
        sizes = float(fetch(_energy_sizes(masses.cells, self._gibbs.model, masses.parts[0], total)))
        return float(self(masses, total)["free_energy"][0]), sizes


@compiled
def _sums(cells: Cells, gibbs: Gibbs, generator: DeviceGenerator, masses: Any, limit: Any) -> tuple[Any, Any, Any]:
    ratios = jnp.where(masses > 0, jnp.log(masses / cells.volumes) - gibbs.log_density(cells), jnp.nan)
    faces = []
    for offset, (forward, backward) in generator.both_ways().items():
        above, beyond = (moved(x, opposite(offset), generator.periodic) for x in (masses, ratios))
        faces.append(on_arrays(face_dissipation, jnp)(forward, backward, masses, above, ratios - beyond))
    kl = on_arrays(cell_divergence, jnp)(masses, limit, ratios)
    return kl.sum(), abs(masses - limit).sum(), reduce(jnp.add, faces).sum()


@compiled
def _energy_sizes(cells: Cells, model: Static[Model], masses: Any, total: Any) -> Any:
    sampled, logs = _gradient_flux(cells, model), jnp.log(jnp.maximum(total * masses / cells.volumes, 1e-300))
    return total * (masses * (abs(sampled.potential) + sampled.temperature * (1 + abs(logs)))).sum()


@compiled
def mean_peclet(cells: Cells, model: Static[Model], masses: Sharded) -> Any:
    """As `Level.mean_peclet`."""
    sampled, lattice = _gradient_flux(cells, model), cells.lattice
    has_next = (lattice.along(axis, np.arange(n) < n - 1) for axis, n in enumerate(lattice.shape))
    steps = [(abs(sampled.potential_step(axis)) * each * masses).sum() for axis, each in enumerate(has_next)]
    return jnp.stack(steps) / sampled.temperature


class GibbsCurrent(NamedTuple):
    """That of a drift along the level sets, for each axis; and the mean and the greatest of its magnitude."""

    parts: list[Any]
    mean: Any
    strongest: Any
    sampling_error: Any  # of the last, as `peak_sampling_error`


@compiled
def current_of(cells: Cells, model: Static[Model], masses: Any) -> GibbsCurrent:
    sampled, lattice = _gradient_flux(cells, model), cells.lattice
    parts = [sampled.drift(axis) * masses / cells.volumes for axis in range(lattice.ndim)]
    sizes: Any = reduce(jnp.hypot, parts, 0.0)
    steepness = reduce(jnp.hypot, (lattice.partial_derivative(sizes, axis) for axis in range(lattice.ndim)), 0.0)
    errors = jnp.where(sizes == sizes.max(), steepness * cells.volumes ** (1 / lattice.ndim) / 2, 0)
    return GibbsCurrent(parts, (sizes * cells.volumes).sum() / lattice.lengths.prod(), sizes.max(), errors.max())
