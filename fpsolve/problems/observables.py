"""The series of an evolution, as observables: its mass, moments, exits, entropy and free energy."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from fpsolve.config.case import Case
from fpsolve.diagnostics.entropy.functionals import kl_change
from fpsolve.discretisation.nodes import moments_at
from fpsolve.error.observable import Observable, SharedError
from fpsolve.generators.domain import Equilibrium
from fpsolve.integrators.exponential.action import TIME_TOLERANCE
from fpsolve.levels.frames import Frames, Series
from fpsolve.mesh.space import Space
from fpsolve.results.remarks import NOTABLE
from fpsolve.runtime.arrays import Array
from fpsolve.terms.moving_wall import in_time
from fpsolve.terms.terms import Terms

_ROUND_OFF = 1e-13  # of a sum over the cells, relative
_ENTROPIES = ("kl", "l1", "fisher")
_DEEPEST = 1e-190  # a steady mass. Below it may be just what the solve's least shift leaves of the start


class Mass(Observable):
    """The mass balance: what is there, what each term has absorbed or produced so far, and the rates of these.

    `source` is the generator's. Its round-off remains where a net flow is a small difference of gains and losses.
    """

    reads_sinks = True

    def __init__(self, mass: float, terms: Terms, source: Array | None = None) -> None:
        self._mass, self._has_sources, self._supply = mass, bool(terms.has_sources or terms.reinjections), 0.0
        self._steady_supplies = np.zeros(len(terms.sinks))
        if source is not None:
            # Under a positive source each steady mass has its relative accuracy, and so has a flow that only leaves.
            cells, sinks = np.split(source, [-len(terms.sinks)])
            self._supply = float(np.abs(source).sum())
            self._steady_supplies += 2 * np.abs(sinks) if cells.min() >= 0 else self._supply
        # The names of a total and of its rate, and the weight of each sink in them.
        names = np.array(
            ["" if term.is_production or term in terms.reinjections else term.name for term in terms.sinks]
        )
        self._accounts = [
            (f"absorbed_{name}", f"outflow_{name}", mass * (names == name))
            for name in dict.fromkeys(names.tolist())
            if name
        ]
        self.bound_by_accuracy = tuple(total for total, _, _ in self._accounts)
        if any(producing := [term.is_production for term in terms.sinks]):
            self._accounts.append(("produced", "production", -mass * np.array(producing)))
        self.names = ("mass", *(name for account in self._accounts for name in account[:2]))

    def steady_values(self, frames: Frames) -> Series:
        """Running totals have none."""
        rates = {rate: frames.outflow @ weights + 0.0 for _, rate, weights in self._accounts}
        return {"mass": self._mass * frames.totals()} | rates

    def values(self, frames: Frames) -> Series:
        totals = {total: frames.absorbed @ weights + 0.0 for total, _, weights in self._accounts}
        return self.steady_values(frames) | totals

    def bounds(self, frames: Frames, values: Series, shared: SharedError) -> Series:
        """A relative error ε in a rate of loss moves the share m that is left by ε m log(1/m)."""
        if self._has_sources:
            return self._bounds_with_sources(values, shared)
        if not self._accounts:
            return {"mass": _ROUND_OFF * values["mass"]}
        left = np.clip(values["mass"] / self._mass, 1e-300, 1)
        found = {"mass": self._mass * (shared.in_space * _entropy(left) + shared.in_time * left)}
        for name in self.bound_by_accuracy:
            share = np.clip(values[name] / self._mass, 0, 1)
            found[name] = self._mass * (shared.of_walls * (_entropy(share) + _entropy(1 - share)) + shared.in_time / 2)
            found[name] += np.minimum(found["mass"], values[name] * shared.in_space)
        return found | {name: values[name] * shared.total * (1 - np.log(left)) for _, name, _ in self._accounts}

    def _bounds_with_sources(self, values: Series, shared: SharedError) -> Series:
        """The mass and the rates are in proportion to the density. A total outlasts it, and may be far greater.

        The error estimator adds what the steps in time have missed of each total.
        """
        found = {name: np.abs(values[name]) * (shared.total + _ROUND_OFF) for name in self.names if name in values}
        for total, rate, weights in self._accounts:
            if total not in found:  # the steady state
                found[rate] += _ROUND_OFF * np.abs(weights) @ self._steady_supplies
            else:
                found[rate] += _ROUND_OFF * self._mass * self._supply
                found[total] = found["mass"] + np.abs(values[total]) * (shared.of_walls + TIME_TOLERANCE)
        return found


class Waiting(Observable):
    """The mass that has left and is yet to be reinjected. In a steady state that is each outflow times its delay."""

    names = ("waiting",)
    reads_sinks = True

    def __init__(self, mass: float, terms: Terms) -> None:
        self._mass, (self._weights, self._delays) = mass, np.zeros((2, len(terms.sinks)))
        for term in terms.reinjections:
            self._weights[[terms.sink_of(term), terms.sink_of(term.outlet)]] = mass
            self._delays[terms.sink_of(term.outlet)] = mass * term.delay

    def values(self, frames: Frames) -> Series:
        return {"waiting": frames.absorbed @ self._weights}

    def steady_values(self, frames: Frames) -> Series:
        return {"waiting": frames.outflow @ self._delays}

    def bounds(self, frames: Frames, values: Series, shared: SharedError) -> Series:
        return {"waiting": np.abs(values["waiting"]) * shared.total + _ROUND_OFF * self._mass}


class Population(Observable):
    """The mass in each state."""

    names = ("population",)

    def __init__(self, mass: float, space: Space) -> None:
        self._mass, self._space = mass, space

    def values(self, frames: Frames) -> Series:
        return {"population": self._mass * self._space.populations(frames.masses)}

    def bounds(self, frames: Frames, values: Series, shared: SharedError) -> Series:
        """An error in space moves mass between the states only through the rates."""
        own, total = values["population"], values["population"].sum(axis=1, keepdims=True)
        moved = own * shared.in_space[:, None] * (1 - own / np.maximum(total, 1e-300) * (not frames.absorbed.size))
        return {"population": moved + total * (shared.in_time[:, None] + _ROUND_OFF)}


class Moments(Observable):
    """Of the mass that is left. `nodes` gives where it lies at a time, if that is not at the centres."""

    names = ("mean", "covariance")

    def __init__(self, case: Case, space: Space, nodes: Callable[[float], list[Array]] | None = None) -> None:
        self._case, self._space, self._bounds, self._nodes = case, space, case.space.bounds, nodes
        self.looks_within_cells = nodes is not None

    @cached_property
    def _lost(self) -> Array:
        return _lost_tails(self._case)

    def values(self, frames: Frames) -> Series:
        if frames.absorbed.size:
            totals = frames.totals()
            frames = frames.divided_by(np.where(totals > 0, totals, np.nan))
        masses = frames.masses
        if not self._nodes:
            summed = self._space.over_states(masses) if self._case.states else masses
            return dict(zip(self.names, self._stretched(*self._space.moments(summed), frames.time), strict=True))
        states = [len(self._case.states)] if self._case.states else []
        shaped = zip(frames.time.tolist(), masses.reshape(-1, *states, *self._space.shape), strict=True)
        found = zip(*(moments_at(self._nodes(time), each) for time, each in shaped), strict=True)
        return dict(zip(self.names, map(np.array, found), strict=True))

    def _stretched(self, mean: Array, covariance: Array, times: Array) -> tuple[Array, Array]:
        """From those on the cells of t = 0, to those between walls that have moved."""
        if not (terms := self._case.terms).is_moving:
            return mean, covariance
        first, now = self._space.bounds, np.tile(self._space.bounds, (len(times), 1, 1))
        for wall in terms.walls:
            now[:, wall.side.axis, wall.side.layer] = in_time(
                wall.position, len(first), np.minimum(times, terms.meeting)
            )
        scales = np.ptp(now, axis=2) / np.ptp(first, axis=1)
        return now[..., 0] + (mean - first[:, 0]) * scales, covariance * scales[:, None] * scales[..., None]

    def bounds(self, frames: Frames, values: Series, shared: SharedError) -> Series:
        """An error lies where the mass does. But a thin feature that holds much mass may lie anywhere."""
        mean, error = values["mean"], shared.total[:, None]
        farthest = np.maximum(mean - self._bounds[:, 0], self._bounds[:, 1] - mean)
        spread = np.sqrt(np.diagonal(values["covariance"], axis1=1, axis2=2))
        reach = np.minimum(1.5 * spread + shared.of_walls[:, None] * farthest, farthest)
        of_mean, of_variance = self._lost * np.isfinite(frames.time)[:, None]
        return {
            "mean": error * reach + _ROUND_OFF * np.abs(mean) + of_mean,
            "covariance": error[..., None] * reach[:, :, None] * reach[:, None, :]
            + of_variance[..., None] * np.eye(self._space.ndim),
        }


@np.errstate(over="ignore", invalid="ignore")
def _lost_tails(case: Case) -> Array:
    """(2, 1, axis): how far unstated sides move a Gaussian start's mean and variance, by cutting off a faint tail.

    The summary tells of a larger one.
    """
    lost = np.zeros((2, 1, case.space.ndim))
    if (
        not (case.mesh or case.grid.coordinates or case.starts_periodic)
        and case.initial
        and (gaussian := case.initial.gaussian)
    ):
        for side in (side for side in case.space.sides if side.name not in case.boundary):
            width = math.hypot(*gaussian.root()[side.axis])
            score = side.side * (case.lattice.lines[side.axis].edges[side.layer] - gaussian.mean[side.axis]) / width
            if math.erfc(score / 2**0.5) / 2 < NOTABLE:
                lost[:, 0, side.axis] += (
                    np.exp(-(score**2) / 2) / (2 * np.pi) ** 0.5 * width * np.array([1, score * width])
                )
    return np.nan_to_num(lost)


def lost_share(case: Case) -> float:
    """That of a Gaussian start in such tails, times the square of their distance in standard deviations."""
    if not (lost := _lost_tails(case)[1, 0]).any():
        return 0.0
    assert case.initial and case.initial.gaussian
    return float(np.sum(lost / np.sum(case.initial.gaussian.root() ** 2, axis=1)))


class RelativeEntropy(Observable):
    """KL, the L1 distance and the Fisher information against the steady state.

    Given that as a `gibbs` state, also the free energy, which is β² KL and a constant. Where the case states a
    reference, the plain names are those against that, and these begin with `equilibrium_`. `solved` are the steady
    masses, if they come from a solve.
    """

    def __init__(
        self,
        case: Case,
        functionals: Callable[[Array, float], Series],
        gibbs: Equilibrium | None = None,
        solved: Array | None = None,
    ) -> None:
        self._too_deep = None if solved is None else np.flatnonzero(solved < _DEEPEST)
        self._case, self._functionals, self._gibbs = case, functionals, gibbs
        prefix = "equilibrium_" if case.analysis.reference else ""
        self._names = {name: prefix + name for name in _ENTROPIES} | ({"free_energy": "free_energy"} if gibbs else {})
        self.names, self._lost = tuple(self._names.values()), lost_share(case)

    def values(self, frames: Frames) -> Series:
        seen = self._functionals(frames.masses, self._case.mass)
        return {stored: seen[name] for name, stored in self._names.items()}

    def steady_values(self, frames: Frames) -> Series:
        found = {self._names[name]: np.zeros(1) for name in _ENTROPIES}
        if self._gibbs:
            mass, level = self._case.mass, self._gibbs.mean_chemical_potential
            found["free_energy"] = np.array([mass * self._gibbs.domain.temperature * (level + np.log(mass))])
        return found

    def bounds(self, frames: Frames, values: Series, shared: SharedError) -> Series:
        values = {name: values[stored] for name, stored in self._names.items()}
        # All three are 0 in the steady state by definition. Their relative error grows as the density nears it.
        in_space = (shared.in_space + self._lost / 2) * np.minimum(values["l1"] * 3, 1)
        error = np.where(np.isinf(frames.time), 0, shared.in_time + in_space)
        found = divergence_bounds(values, error, shared, error_of_point(self._case, frames) + self._of_depth(frames))
        if self._gibbs:
            scale = self._case.mass * self._gibbs.domain.temperature
            found["free_energy"] = scale * (found["kl"] + shared.in_space) + _ROUND_OFF * np.abs(values["free_energy"])
        return {self._names[name]: bound for name, bound in found.items()}

    def _of_depth(self, frames: Frames) -> Array | float:
        """Where log q is out of the solve's reach, KL is only a lower bound. A faint tail is taken to end soon."""
        if self._too_deep is None:
            return 0.0
        share = frames.masses[:, self._too_deep].sum(axis=1)
        return np.where(share > NOTABLE, np.inf, -np.log(_DEEPEST) * share)


def divergence_bounds(values: Series, error: Array, shared: SharedError, unseen: Array) -> Series:
    """How far this `error` in L1 can move KL, the L1 distance and the Fisher information; `unseen` is added."""
    kl = kl_change(values["kl"], error) + 10 * np.minimum(shared.in_time, 1e-10) + unseen
    return {"kl": kl, "l1": error, "fisher": kl * values["fisher"] / np.maximum(values["kl"], 1e-300) + unseen}


class FreeEnergy(Observable):
    """`energy` gives it, and the sum of its parts' sizes, from masses and a time."""

    names = ("free_energy",)

    def __init__(self, case: Case, energy: Callable[[Array, float], tuple[float, float]]) -> None:
        self._case, self._energy = case, energy

    def values(self, frames: Frames) -> Series:
        times = np.nan_to_num(frames.time, posinf=0).tolist()
        totals, scales = np.array([self._energy(frames.masses[k], time) for k, time in enumerate(times)]).T
        return {"free_energy": totals, "energy_scale": scales}

    def bounds(self, frames: Frames, values: Series, shared: SharedError) -> Series:
        terms = self._case.terms
        of_point = error_of_point(self._case, frames) if terms.flux.has_noise or terms.nonlinear else 0
        return {"free_energy": (shared.total + _ROUND_OFF) * values["energy_scale"] + of_point}


def _entropy(share: Array) -> Array:
    return -share * np.log(np.maximum(share, 1e-300))


def error_of_point(case: Case, frames: Frames) -> Array:
    """A point's entropy is infinite, and any value on cells is as wrong as can be."""
    return np.where((frames.time == 0) & bool(case.start_point or (case.initial and case.initial.samples)), np.inf, 0)
