"""What the KL check needs of each frame, measured afresh from the stored densities."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fpsolve.diagnostics.entropy.functionals import NOISE_FLOOR, EntropyFunctionals, kl_change, with_gibbs_state
from fpsolve.fields.table import Table
from fpsolve.generators.domain import Domain, Equilibrium
from fpsolve.levels.transfer import Transfer
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

KL_NOISE = 1e-8


@dataclass(frozen=True, eq=False)
class KLHistory:
    """One entry per finished frame. All but `mass` and `min_density` are for the frame scaled to mass 1."""

    time: Array
    error: Array
    kl_estimate: Array  # the run's own error of KL; or for a result that has none, what its L1 error implies
    mass: Array
    min_density: Array
    kl: Array
    l1: Array  # against the stored equilibrium, where kl takes it from the potential
    dissipation: Array  # β² I
    dissipation_error: Array
    dissipation_trend: Array  # d/dt log I
    log_chi2: Array  # without the cells below the noise floor, since their noise over a tiny q would swamp it
    noisy_kl: Array  # the most that those can add to KL

    @cached_property
    def kl_noise(self) -> Array:
        """What the solver's tolerance in time can add to KL, which is more where the potential is high."""
        return KL_NOISE + self.noisy_kl

    @cached_property
    def kl_error(self) -> Array:
        """The most that the L1 error can move KL by. A theorem is allowed this, so that no grid makes one fail."""
        error = self.error.copy()
        # A point or a jump is far from its cell averages, but the theorems hold from those just as well.
        error[0] = error[:2].min()
        return 3 * kl_change(self.kl, error) - 2 * error**2

    @classmethod
    def of(cls, result: Result, domain: Domain) -> "KLHistory":
        """`domain` is one whose Gibbs state is the result's equilibrium."""
        columns, error = np.array(_measured(result, domain)).T, result.error / result.attrs["initial_mass"]
        estimate = result[name] if (name := f"{_prefix(result)}kl_error") in result else kl_change(columns[2], error)
        return cls(result.time, error, estimate, *columns)

    @classmethod
    def stored(cls, result: Result) -> "KLHistory":
        """From the run's own series, with nothing on dissipation or χ²."""
        unknown, error = np.full(len(result.time), np.nan), result.error / result.attrs["initial_mass"]
        estimate, kl, l1 = (result[_prefix(result) + name] for name in ("kl_error", "kl", "l1"))
        return cls(
            result.time, error, estimate, result.mass, unknown, kl, l1, unknown, unknown, unknown, unknown, 0 * error
        )


def _prefix(result: Result) -> str:
    """Of the series that are taken against the steady state."""
    return "equilibrium_" if result.stated("analysis", "reference") else ""


def gibbs_domain(result: Result) -> Domain:
    """One whose Gibbs state is the result's equilibrium; and whose generator is the result's, if that is reversible."""
    domain = result.sampled_domain
    if not result.attrs["gibbs"]:
        domain = with_gibbs_state(domain, np.nan_to_num(result.equilibrium * result.volume).ravel())
    if result.attrs["equation"] == "reversible":
        domain = replace(domain, mobility_generator=result.reversible_generator)
    return domain


def unit_masses(result: Result, density: Array) -> Array:
    """The mass in each cell, scaled to a total of 1."""
    masses = (density * result.volume).ravel()
    return masses / masses.sum()


def _measured(result: Result, domain: Domain) -> list[tuple[float, ...]]:
    """For each frame, the fields of `KLHistory` from `mass` on."""
    stored = unit_masses(result, result.equilibrium)
    equilibrium = domain.equilibrium(stored)
    functionals = EntropyFunctionals(domain, equilibrium)
    coarse = CoarseFisher(domain, equilibrium) if is_refined(result) and result.attrs["gibbs"] else None
    rows: list[tuple[float, ...]] = []
    with np.errstate(all="ignore"):
        for density in result.sliceable("density"):
            masses = (density * result.volume).ravel()
            mass, min_density = masses.sum(), density.ravel()[domain.inside].min()
            masses /= mass
            values = functionals(masses[None])
            u = functionals.log_ratio(masses)
            noisy = (masses < NOISE_FLOOR) & ~(np.abs(u) < 1)
            dissipation, trend = _dissipation_above_noise(domain, masses, u, noisy)
            error_bound = abs(domain.temperature * values["fisher"][0] - dissipation)
            if coarse:
                error_bound += abs(domain.temperature * coarse(masses) - dissipation)
            kl = values["kl"][0] if math.isfinite(mass) else math.nan
            l1 = np.abs(masses - stored).sum()
            rows.append(
                (mass, min_density, kl, l1, dissipation, error_bound, trend, *_chi2(masses, equilibrium.masses, u))
            )
    return rows


def is_refined(result: Result) -> bool:
    """Such frames are nearer the true solution than the stored grid's own generator is."""
    return bool(result.attrs["method"] == "refined")


def coarsened(domain: Domain) -> Domain:
    lattice = domain.lattice.with_shape([(count + 1) // 2 for count in domain.lattice.shape])
    potential = Table(domain.lattice, domain.potential).on(lattice)
    return Domain(lattice, potential, domain.temperature) if np.isfinite(potential).any() else domain


class CoarseFisher:
    """The Fisher information on a grid half as fine, which shows how far the stored grid's can be trusted."""

    def __init__(self, domain: Domain, equilibrium: Equilibrium) -> None:
        coarse = coarsened(domain)
        self._transfer = Transfer(domain, equilibrium, coarse)
        self._functionals = EntropyFunctionals(coarse, coarse.equilibrium())

    def __call__(self, masses: Array) -> float:
        return float(self._functionals(self._transfer(masses[None]))["fisher"][0])


def _dissipation_above_noise(domain: Domain, masses: Array, u: Array, noisy: Array) -> tuple[float, float]:
    """Σ flux · Δu over faces between cells above the noise floor, and its relative rate of change."""
    generator, (below, above) = domain.generator, domain.generator.faces
    faces = np.flatnonzero(~(noisy[below] | noisy[above]))
    i, j, forward, backward = below[faces], above[faces], generator.forward[faces], generator.backward[faces]
    change = generator @ masses
    flux, drop, growth = forward * masses[i] - backward * masses[j], u[i] - u[j], change / masses
    total = flux @ drop
    return total, ((forward * change[i] - backward * change[j]) @ drop + flux @ (growth[i] - growth[j])) / total


def _chi2(masses: Array, gibbs: Array, u: Array) -> tuple[float, float]:
    """log χ² of all but the excess below the noise floor, since q underflows; and a bound on that excess's KL."""
    above = u > 0
    noisy = above & (masses < NOISE_FLOOR)
    clear = above & ~noisy
    logs = np.log(masses[clear]) + u[clear] + 2 * np.log(-np.expm1(-u[clear]))
    below = ~above & (gibbs > 0)
    logs = np.append(logs, np.log(np.sum((masses[below] - gibbs[below]) ** 2 / gibbs[below])))
    top = max(logs.max(), -1e3)
    return top + np.log(np.exp(logs - top).sum()), float((masses[noisy] - gibbs[noisy]) @ (u[noisy] + 1))
