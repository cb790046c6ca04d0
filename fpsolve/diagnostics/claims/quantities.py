"""What the names in a claim stand for in a result, each with its error and the solver's noise."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from fpsolve.diagnostics.entropy.functionals import NOISE_FLOOR, kl_change
from fpsolve.diagnostics.entropy.gap_estimate import estimate_gap
from fpsolve.diagnostics.entropy.kl_history import KL_NOISE, gibbs_domain
from fpsolve.errors import InputError, SolverError
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

_NOISE = 1e-10  # of a series, over its greatest size
_NOISES = {"kl": KL_NOISE, "l1": 1e-9}
_OF_ANALYSIS = ("work", "heat", "potential_energy", "entropy", "entropy_production")
_IN_TAILS = 3  # times the relative error of KL, for χ², which weighs the tails more

NEEDS = dict.fromkeys(
    ("kl", "l1", "fisher", "chi2", "w2"), "a steady state of an equation that keeps its mass, or analysis.reference"
)
NEEDS |= dict.fromkeys(_OF_ANALYSIS, "analysis.thermodynamics") | {"best_rate": "analysis.best_rate"}
NEEDS |= {"beta": "a temperature", "gap": "detailed balance, or analysis.eigenvalues", "t": "[time]"}
NEEDS |= {"free_energy": "a gradient flow", "mass": "frames or a steady state"}


class Quantity(NamedTuple):
    """In each frame, or one number. `least` is the lowest that it can be."""

    values: Array
    errors: Array
    noise: Array | float = 0.0
    least: float = -math.inf


class Quantities:
    """Of the finished frames; or of the steady state, if the result has no frames.

    Attributes
    ----------
    series, constants
        By name, what works each one out.
    not_stored
        Those among them that need fields which the result has left out.
    """

    def __init__(self, result: Result) -> None:
        self._result, self._prefix = result, "" if "time" in result else "steady_"
        self.time = result.time if "time" in result else np.array([np.inf])
        observed = {name: f"observed_{name}" for name in result.stated("observables") or ()}
        stored = {name: name for name in (*_OF_ANALYSIS, "kl", "l1", "fisher", "mass", "free_energy")} | observed
        self.series: dict[str, Callable[[], Quantity]] = {
            name: partial(self._stored, dataset)
            for name, dataset in stored.items()
            if result.has_quantity(self._prefix + dataset)
        }
        if "kl" in self.series and result.attrs["kind"] == "evolution":
            self.series |= {"chi2": self._chi2} | (
                {} if result.states or "coordinates" in result.attrs else {"w2": self._w2}
            )
        self.constants: dict[str, Callable[[], Quantity]] = {}
        if (temperature := result.attrs.get("temperature", 0)) and not result.states:
            self.constants["beta"] = lambda: Quantity(np.sqrt(temperature), np.zeros(()))
        if result.attrs.get("equation") in ("gradient", "reversible") or np.any(
            result.datasets.get("eigenvalues", 0) > 0
        ):
            self.constants["gap"] = self._gap
        if result.has_quantity("best_rate"):
            self.constants["best_rate"] = lambda: Quantity(result.best_rate, result.best_rate_error, least=0)
        needs_more = [] if result.has_fields else ["gap"]
        needs_more += [] if (result.has_fields if self._prefix else result.stores_frames) else ["chi2", "w2"]
        self.not_stored = {name for name in needs_more if name in self.series | self.constants}

    def _stored(self, dataset: str) -> Quantity:
        result = self._result
        values = np.atleast_1d(result[name := self._prefix + dataset])
        errors = np.atleast_1d(result[f"{name}_error"]) if f"{name}_error" in result else self._implied(dataset, values)
        largest = np.abs(values[np.isfinite(values)]).max(initial=0)
        if dataset == "fisher":  # whose noise is that of KL at the rate at which KL falls
            return Quantity(values, errors, KL_NOISE * self._fisher_per_kl(), 0)
        least = 0 if dataset in ("kl", "l1", "mass", "entropy_production") else -math.inf
        return Quantity(values, errors, _NOISES.get(dataset, _NOISE * largest), least)

    def _fisher_per_kl(self) -> float:
        kl, fisher = (np.atleast_1d(self._result[self._prefix + name]) for name in ("kl", "fisher"))
        known = (kl > KL_NOISE) & np.isfinite(fisher + kl)
        return float((fisher[known] / kl[known]).min()) if known.any() else 1.0

    @property
    def _l1_errors(self) -> Array:
        """Per unit mass."""
        result = self._result
        if self._prefix:
            return np.atleast_1d(result.equilibrium_error / result.equilibrium_mass)
        return result.error / np.maximum(result.mass, 1e-300)

    def _implied(self, dataset: str, values: Array) -> Array:
        """An error that a result of 0.2.0 lacks, bounded from that of its density."""
        result, l1 = self._result, self._l1_errors
        of_kl = kl_change(result.kl, l1) if "kl" in result else l1
        if dataset == "fisher":
            return of_kl * values / np.maximum(result.kl, 1e-300)
        if dataset == "free_energy":
            return (of_kl + l1) * np.maximum(np.abs(values), result.attrs["temperature"] * result.attrs["initial_mass"])
        return {"kl": of_kl, "l1": l1}.get(dataset, l1 * np.abs(values) * bool(result.absorbing))

    def _gap(self) -> Quantity:
        result = self._result
        if result.attrs["equation"] not in ("gradient", "reversible"):
            first = np.argmax(result.eigenvalues > 0)
            return Quantity(result.eigenvalues[first], result.eigenvalues_error[first], least=0)
        if (gap := estimate_gap(result, gibbs_domain(result), with_error=True)) is None:
            raise InputError("'gap' was not found: no cells connect, or memory does not reach")
        return Quantity(np.array(gap.value), np.array(gap.error), least=0)

    def _pairs(self) -> Iterator[tuple[Array, Array]]:
        """For each frame, its masses and those that it is compared with. Each sums to 1."""
        result = self._result
        frames = [result.equilibrium] if self._prefix else result.sliceable("density")
        name = next(name for name in ("moving_reference", "reference", "equilibrium") if result.has_quantity(name))
        others = result.sliceable(name) if name == "moving_reference" else [result[name]] * len(self.time)
        for pair in zip(frames, others, strict=True):
            own, other = ((each * result.volume).ravel() for each in pair)
            yield own / own.sum(), other / other.sum()

    def _chi2(self) -> Quantity:
        """Cells below the solver's noise are left out, since their noise over a tiny q would swamp it."""
        rows, kl = [], self._stored("kl")
        for own, other in self._pairs():
            parts = np.where(
                (own >= NOISE_FLOOR) | (own < 2 * other), (own - other) ** 2 / np.maximum(other, 1e-300), 0
            )
            rows.append((parts.sum(), parts[(own < 100 * NOISE_FLOOR) & (own >= 2 * other)].sum()))
        values, of_tails = np.array(rows).T
        slopes = np.where(kl.values > 0, (1 + values) * np.log1p(values) / np.maximum(kl.values, 1e-300), 2)
        factors = 1 + (_IN_TAILS - 1) * np.minimum(values, 1)
        values[np.isinf(kl.values)] = np.inf
        return Quantity(values, factors * slopes * kl.errors + of_tails, 2 * KL_NOISE, 0)

    def _w2(self) -> Quantity:
        """An L1 error ε in a frame is as a shift by about ε times its width."""
        rows, result, l1 = [], self._result, self._stored("l1")
        space, l1_errors = result.sampled_domain.space, l1.errors + self._l1_errors * np.minimum(3 * l1.values, 1)
        has_point = bool(result.stated("initial", "point")) and not result.starts_periodic
        for time, pair, error in zip(self.time, self._pairs(), l1_errors, strict=True):
            width = math.sqrt(np.trace(space.moments(np.array(pair))[1], axis1=1, axis2=2).max())
            shift = min(error, 2) * width
            if has_point and time == 0:  # which is wholly wrong in L1, but lies within a cell of its place
                shift = float(np.linalg.norm(space.widest_cells)) / 2
            rows.append(np.add(_distance(result, *pair), [0, shift]))
        values, errors = np.array(rows).T
        return Quantity(values, errors, 1e-7 * float(np.linalg.norm(space.lengths)), 0)


def _distance(result: Result, source: Array, target: Array) -> tuple[float, float]:
    """W₂ within the domain, and its error."""
    from fpsolve.mesh.simplicial import Mesh
    from fpsolve.transport.wasserstein import quick_distance, solve_transport, solve_transport_on_mesh

    if not (np.isfinite(source).all() and source.min() >= 0):
        return math.nan, math.nan
    domain = result.sampled_domain.flat()
    try:
        if isinstance(domain.space, Mesh):
            found = solve_transport_on_mesh(domain, domain.space, source, target, 2)[1]
        elif domain.has_walls:
            found = solve_transport(domain, source, target, np.zeros(0, int))[1]
        else:
            found = quick_distance(domain.lattice, source, target)
    except SolverError:
        return 0.0, math.inf
    return found.w2, found.w2_error
