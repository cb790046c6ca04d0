"""The energy dissipation of a gradient flow: its free energy falls from frame to frame."""

from typing import TYPE_CHECKING

import numpy as np

from fpsolve.diagnostics.report import Verdict
from fpsolve.expressions.formula import Formula
from fpsolve.results.result import Result

if TYPE_CHECKING:
    from fpsolve.discretisation.nonlinear.free_energy import EnergyFunctional

_ROUND_OFF = 1e-13
_OF_SERIES = 1e-10  # the round-off of a stored free energy, whose parts may have cancelled


def check_energy(result: Result) -> Verdict:
    """Of a nonlinear flow, or of a descent without noise."""
    if not (result.attrs.get("descends") and ("free_energy" in result or "time" not in result)):
        return Verdict.skipped("it needs a gradient flow with no drift, no t, and no loss or gain of mass")
    if result.frames_done < 2:
        return Verdict.skipped("too few frames")
    # The flows' own steps never raise it. Any other frames hold it only as well as they hold the density.
    is_exact = result.attrs["equation"] == "nonlinear" and result.attrs["method"] == "stepped"
    if not result.stores_frames:
        errors = _OF_SERIES * np.abs(result.free_energy).max() + np.where(is_exact, 0, result.free_energy_error)
        return Verdict.at_most(np.diff(result.free_energy), errors[1:] + errors[:-1], result.time[1:]).from_series()
    energy, inside = _energy(result), result.volume.ravel() > 0
    potential, totals, slack = np.where(inside, result.potential.ravel(), 0), [], []
    for frame, error in zip(result.sliceable("density"), result.error, strict=True):
        value = energy(density := frame.ravel(), potential)
        totals.append(value.total)
        slack.append(_ROUND_OFF * value.scale)
        if not is_exact and (held := density > 1e-6 * density.max()).any():
            slack[-1] += error * np.ptp(energy.variation(density, potential)[held])
    if result.stated("equation", "internal_energy") is not None and energy.internal is None:  # an opaque function
        totals = result.free_energy
    return Verdict.at_most(np.diff(totals), np.add(slack[1:], slack[:-1]), result.time[1:])


def _energy(result: Result) -> "EnergyFunctional":
    """The interaction is the kernel that the run stored."""
    from fpsolve.discretisation.nonlinear.free_energy import EnergyFunctional
    from fpsolve.discretisation.nonlinear.interaction import Interaction
    from fpsolve.terms.nonlinear import Law

    internal = interaction = None
    if text := _internal_energy(result):
        internal = Law(Formula(text, result.stated("parameters")), "p")
    if "grid/kernel" in result:
        interaction = Interaction(result.sampled_domain.lattice, np.asarray(result["grid/kernel"]))
    mass, temperature = result.attrs["initial_mass"], result.attrs["temperature"]
    return EnergyFunctional(result.sampled_domain, mass, temperature, internal, interaction)


def _internal_energy(result: Result) -> str | None:
    """The case's formula, or the one that its function was traced into."""
    if (stated := result.stated("equation", "internal_energy")) != "<function>":
        return stated
    laws = [term["internal_energy"] for term in result.described_terms if term["term"] == "Nonlinear"]
    return laws[0].get("formula") if laws else None
