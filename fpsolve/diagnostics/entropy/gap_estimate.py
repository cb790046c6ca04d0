"""The spectral gap of a stored generator, with an error from the leading terms of the scheme's truncation error.

A result holds one grid, and perhaps no formula from which to make another. The gap is a Rayleigh quotient, so errors in
the conductances count by the slowest mode's dissipation, and errors in the masses by its weight.
"""

import math
from dataclasses import replace

import numpy as np

from fpsolve.diagnostics.entropy.fitted_rate import RateEstimate
from fpsolve.generators.domain import Domain
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.mesh.cut_lattice import CutLattice
from fpsolve.mesh.lattice import Lattice
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.machine import fits_in_memory
from fpsolve.runtime.threads import in_parallel
from fpsolve.stationary.spectral_gap import RELATIVE_ERROR, spectral_gap

_EDGE_WEIGHT = 30  # about the most by which the square of the slowest mode is above its mean, where there is mass
_LEAST_POWER = -0.999  # at −1 the mass has no limit


def estimate_gap(result: Result, domain: Domain, *, with_error: bool) -> RateEstimate | None:
    """The run's own decay rates give the error, where it has them."""
    decaying = np.flatnonzero(result.datasets.get("eigenvalues", np.zeros(0)) > 0)
    stored = None
    if len(decaying):
        stored = RateEstimate(float(result.eigenvalues[decaying[0]]), float(result.eigenvalues_error[decaying[0]]))
    if result.attrs["equation"] == "general":
        return stored
    if stored or not with_error:
        gap = spectral_gap(domain)
        return (
            None if gap is None else RateEstimate(gap, stored.error + abs(stored.value - gap) if stored else math.inf)
        )
    both = [domain, _with_conductance_errors(domain)]
    has_room = fits_in_memory(2 * GTHSolver(domain.generator).memory())
    gap, raised = in_parallel(spectral_gap, both) if has_room else map(spectral_gap, both)
    if gap is None:
        return None
    of_conductances = math.inf if raised is None else abs(raised - gap)
    error = of_conductances + gap * _error_of_masses(domain, gap) + result.attrs.get("gap_cut_error", 0)
    if result.attrs["gibbs"] and isinstance(domain.space, Lattice):  # so its masses are sampled at the centres
        factors = _edge_mass_factors(domain)
        if gap * _EDGE_WEIGHT * domain.equilibrium().masses @ np.abs(factors - 1) > error:
            moved = spectral_gap(_with_masses_times(domain, factors))
            error += math.inf if moved is None else abs(moved - gap)
    return RateEstimate(gap, error)


def _edge_mass_factors(domain: Domain) -> Array:
    """Each cell's true mass over its sampled one, where q goes as a power p of the distance from a side.

    That is 2^p / (1 + p) in the first cell. It comes from a fit of p log x and a parabola to log q in four cells.
    """
    lattice, factors = domain.lattice, np.ones(domain.space.size)
    energy = np.where(domain.inside, domain.potential / domain.temperature, np.nan).reshape(lattice.shape)
    for side in lattice.sides:
        if (line := lattice.lines[side.axis]).cells >= 4 and not line.periodic:
            layers = side.layer - side.side * np.arange(4)
            x = np.abs(line.centres[layers] - line.edges[side.layer]) / line.widths[side.layer]
            weights = np.linalg.inv(np.column_stack([np.log(x), np.vander(x, 3)]))[0]
            powers = np.nan_to_num(-np.tensordot(weights, energy.take(layers, side.axis), (0, side.axis)))
            powers = powers.ravel().clip(_LEAST_POWER, 4)
            factors[lattice.cells_at(side)] *= 2**powers / (1 + powers)
    return factors


def _with_masses_times(domain: Domain, factors: Array) -> Domain:
    """And with the same conductances."""
    generator = domain.generator
    below, above = generator.faces
    slowed = generator.with_face_rates(generator.forward / factors[below], generator.backward / factors[above])
    return replace(domain, potential=domain.potential - domain.temperature * np.log(factors), mobility_generator=slowed)


def _with_conductance_errors(domain: Domain) -> Domain:
    """Each face's conductance is raised by its error. That is of second order, and of the first beside a wall."""
    generator, beside_wall = domain.generator, _beside_walls(domain)
    below, above = generator.faces
    factors = (
        1
        + _squared_peclet(domain) / 12
        + _mobility_steps(domain) ** 2 / 4
        + (beside_wall[below] | beside_wall[above]) / 2
    )
    raised = generator.with_face_rates(generator.forward * factors, generator.backward * factors)
    return replace(domain, mobility_generator=raised)


def _error_of_masses(domain: Domain, gap: float) -> float:
    """Relative to the gap."""
    generator, space, masses = domain.generator, domain.space, domain.equilibrium().masses
    flows = masses[generator.faces[0]] * generator.forward
    of_peclet = flows @ _squared_peclet(domain) / (24 * flows.sum() or 1)
    of_shape = masses @ (space.missing_shares + _beside_walls(domain) / 2)
    waits = np.divide(masses, generator.exit_rates, out=np.zeros(len(masses)), where=generator.exit_rates > 0)
    # That is γh²/12D. A mobility also steepens the mode where it is low.
    dispersion = gap * space.dimension * waits.sum() / (3 if domain.mobility_generator else 6)
    return of_peclet + of_shape + dispersion + RELATIVE_ERROR


def _squared_peclet(domain: Domain) -> Array:
    """The square of each face's step in log q, up to where the error is as large as the conductance."""
    generator, volumes = domain.generator, domain.space.volumes
    below, above = generator.faces
    with np.errstate(all="ignore"):
        steps = np.log(generator.forward * volumes[below] / (generator.backward * volumes[above]))
    return np.minimum(np.nan_to_num(steps, posinf=4, neginf=4) ** 2, 12)


def _mobility_steps(domain: Domain) -> Array:
    """Each face's step in the logarithm of the mobility, which is large where that vanishes."""
    generator, size = domain.generator, domain.space.size
    if not domain.mobility_generator:
        return np.zeros(len(generator.forward))
    below, above = generator.faces
    own, unit = (
        np.bincount(np.concatenate(each.faces), np.tile(np.sqrt(each.forward) * np.sqrt(each.backward), 2), size)
        for each in (generator, domain.generator_of(domain.potential, domain.temperature))
    )
    with np.errstate(all="ignore"):
        logs = np.log(own / unit)
        return np.nan_to_num(logs[above] - logs[below]).clip(-1, 1)


def _beside_walls(domain: Domain) -> Array:
    cells = np.zeros(domain.space.size, bool)
    if domain.has_walls or len(domain.barrier_faces):
        below, above = domain.generator_of(np.zeros(len(cells)), 1).faces
        is_step = (domain.inside[below] != domain.inside[above]) & (not isinstance(domain.space, CutLattice))
        walls = np.append(np.flatnonzero(is_step), domain.thin_barriers)
        cells[below[walls]] = cells[above[walls]] = True
    return cells
