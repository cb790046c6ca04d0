"""The first and the second law, from a result's work and heat and its stored densities."""

from collections.abc import Iterator

import numpy as np

from fpsolve.diagnostics.report import Verdict
from fpsolve.expressions.formula import Formula
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

_ROUND_OFF = 1e-9


def check_laws(result: Result) -> dict[str, Verdict]:
    if not result.stated("analysis", "thermodynamics"):
        return {}
    second = _second_law(result)
    return {"first_law": _first_law(result), "second_law": second if result.stores_frames else second.from_series()}


def _first_law(result: Result) -> Verdict:
    """work − heat is the change in ∫ φP. On the solver's own cells that holds to round-off."""
    if not result.has_quantity("work") or result.frames_done < 2:
        return Verdict.skipped("it needs a temperature, and two frames")
    if not result.stores_frames:  # the run's own energy is the one from which it took the heat
        return Verdict.untested("every frame", result.why_not_stored)
    energy, gained = np.array(list(_energies(result))), result.work - result.heat
    allowed = np.full(len(energy), _ROUND_OFF * np.abs([energy, result.work, result.heat]).max())
    if result.attrs["method"] == "refined" or any(term["term"] == "MovingWall" for term in result.described_terms):
        errors = result.potential_energy_error + result.error * np.abs(energy) / np.maximum(result.mass, 1e-300)
        allowed += 4 * (errors + errors[0])
    misses = np.abs(gained - gained[0] - (energy - energy[0]))
    misses[0] = abs(result.work[0]) + abs(result.heat[0]) if result.time[0] == 0 else 0
    return Verdict.at_most(misses, allowed, result.time, quantity="the imbalance")


def _energies(result: Result) -> Iterator[float]:
    """From the densities, where the result tells the potential; otherwise as the run measured them."""
    described, space = result.described_terms[0].get("potential", {}), result.sampled_domain.space
    formula = Formula(described["formula"], described["parameters"]) if "formula" in described else None
    is_plain = not (result.velocity_axes or "cut_cells" in result.attrs or "flux" in result.attrs)
    is_plain &= not any(term["term"] == "MovingWall" for term in result.described_terms)
    for time, masses, stored in zip(result.time, result.masses(), result.potential_energy, strict=True):
        potential = result.potential if "potential" in result and "flux" not in result.attrs else None
        if potential is None and formula and is_plain and formula.variables <= {*space.names, "t"}:
            potential = np.broadcast_to(
                formula(dict(zip(space.names, space.centres, strict=True)) | {"t": time}), space.shape
            )
        yield float(stored if potential is None else masses @ np.where(masses == 0, 0, potential.ravel()))


def _second_law(result: Result) -> Verdict:
    """Entropy production is never negative. In a closed system at one temperature, nor is Δ entropy + Δ heat/β²."""
    names = [name for name in ("entropy_production", "steady_entropy_production") if result.has_quantity(name)]
    rates = np.concatenate([[], *(np.ravel(result[name]) for name in names)])
    if not len(rates):
        return Verdict.skipped("it needs noise along every axis, or Kramers' equation")
    least = Verdict.at_least(rates.min(), 0.0, quantity="the least production")
    flux, *others = result.described_terms
    is_closed = not (result.absorbing or result.is_open_system or result.states or flux.get("annealing"))
    is_closed &= all(term["term"] == "MovingWall" for term in others)
    if not (least.passed and is_closed and result.has_quantity("heat") and result.frames_done > 1):
        return least
    temperature = result.attrs["temperature"]
    falls = [-np.diff(each + result.heat / temperature) for each in (result.entropy, _entropies(result))]
    errors = result.entropy_error + result.heat_error / temperature
    errors += _ROUND_OFF * (np.abs(result.entropy) + np.abs(result.heat) / temperature) + result.error * bool(
        others or result.attrs["method"] == "refined"
    )
    return Verdict.at_most(
        np.maximum(*falls), 3 * (errors[1:] + errors[:-1]), result.time[1:], quantity="the fall in the whole entropy"
    )


def _entropies(result: Result) -> Array:
    if not result.stores_frames:
        return result.entropy
    frames = result.sliceable("density")
    return np.array([-np.sum(each * np.log(np.maximum(each, 1e-300)) * result.volume) for each in frames])
