"""The work ∫∫ (P ∂tφ + f·J) dx dt, by quadrature in time beside any integrator.

The integrator gives the masses at the five Gauss–Lobatto nodes of each panel. The first part is a Stieltjes integral
∫ P dφ, so it needs no derivative of φ, and a sudden quench counts in full. A pilot run on few cells chooses the panels,
and every level then estimates its own error of quadrature.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fpsolve.discretisation.currents import Currents, has_work
from fpsolve.discretisation.scheme import Scheme
from fpsolve.discretisation.stacked import StackedScheme
from fpsolve.fields.breakpoints import Breakpoints
from fpsolve.integrators.state import SolverState
from fpsolve.levels.frames import Frames
from fpsolve.runtime.arrays import Array
from fpsolve.terms.sampled import instant

Follow = Callable[[Array, SolverState | None], Iterator[Frames]]  # one frame at a time, from the start or a state

_NODES = (1 + np.array([-1, -((3 / 7) ** 0.5), 0, (3 / 7) ** 0.5, 1])) / 2
_LOBATTO, _SIMPSON = np.array([9, 49, 64, 49, 9]) / 180, np.array([1, 0, 4, 0, 1]) / 6
_SLOPES = np.vander(_NODES, 5, True)[:, :4] * np.arange(1, 5) @ np.linalg.inv(np.vander(_NODES, 5, True))[1:]
_MOST_PASSES, _MOST_PANELS = 10, 200_000
_SHORTEST = 1e-9  # of a panel, over the time at which it ends
_SHARE = 1 / 30  # of the tolerance on the whole work so far, that any one panel may take
_CAUTION = 10  # by which the estimate of a quadrature's error is lengthened while panels are chosen
_ROUND_OFF = 1e-13


@dataclass(eq=False)
class WorkState(SolverState):
    """At a frame. `totals` are as a row of `Frames.work`."""

    now: float
    masses: Array
    totals: Array
    solver: SolverState | None = None


class _Panel(NamedTuple):
    work: float
    of_quadrature: float  # an error
    of_steps: float  # likewise
    gross: float  # the integral of the size of the power
    exposed: float  # the part of that which an error in the masses can change
    frames: Frames  # at its end


class Work:
    """`is_done` says whether the equation does any."""

    def __init__(self, scheme: Scheme, breakpoints: Breakpoints) -> None:
        self._scheme, self._breakpoints = scheme, breakpoints
        fluxes = [part.terms.flux for part in scheme.parts]
        self.is_defined = all(has_work(flux, scheme.parts[0].space.ndim) for flux in fluxes)
        self._is_forced = len(fluxes) > 1 or any(flux.drift and not flux.is_hamiltonian for flux in fluxes)
        self._is_driven = any(flux.potential.depends_on_time for flux in fluxes)
        self.is_done = self.is_defined and (self._is_forced or self._is_driven)
        self._fixed_potential = None if self._is_driven else self._sampled_potential(0.0)
        self._fixed_power: tuple[Array, float] | None = None

    def potential(self, time: float) -> Array:
        """In each cell of each state."""
        return self._sampled_potential(time) if self._fixed_potential is None else self._fixed_potential

    def _sampled_potential(self, time: float) -> Array:
        parts = self._scheme.parts
        return np.concatenate([np.broadcast_to(p.sample(instant(time)).potential, p.space.shape) for p in parts], None)

    def power(self, time: float) -> tuple[Array, float]:
        """As `Currents.power`. A switch between states does the work by which it raises the potential."""
        if self._fixed_power:
            return self._fixed_power
        scheme = self._scheme
        every = [Currents(part, time).power for part in scheme.parts]
        weights, supplied = np.array([own for own, _ in every]), sum(own for _, own in every)
        if isinstance(scheme, StackedScheme):
            heights = self.potential(time).reshape(weights.shape)
            for origin, goal, rates in scheme.switching(instant(time)):
                weights[origin] += rates * (heights[goal] - heights[origin])
        if scheme.terms.is_autonomous or not self._is_forced:
            self._fixed_power = weights.ravel(), supplied
        return weights.ravel(), supplied

    def follow(
        self, follow: Follow, start: Array, times: Array, edges: Array, since: WorkState | None
    ) -> Iterator[Frames]:
        """The frames at these `times`, one by one and with their `work`. The panels also end at the `edges`."""
        if since is None and times[0] == 0:
            yield next(follow(times[:1], None))._replace(work=np.zeros((1, 3)), state=None)
        since = since or WorkState(0.0, start, np.zeros(3))
        ends, totals = panel_ends(times, edges, since.now), since.totals
        for panel, is_frame in zip(self._panels(follow, ends, since), np.isin(ends[1:], times), strict=True):
            totals, frames = (
                totals + np.array([panel.work, panel.of_quadrature + panel.of_steps, panel.exposed]),
                panel.frames,
            )
            if is_frame:
                state = WorkState(float(frames.time[0]), frames.masses[0], totals, frames.state)
                yield frames._replace(work=totals[None], state=state)

    def edges(self, follow: Follow, start: Array, times: Array, tolerance: float) -> Array:
        """Of panels that meet a relative `tolerance`."""
        cuts = self._breakpoints.cuts
        ends = panel_ends(times, cuts, 0.0)
        for _ in range(_MOST_PASSES if len(ends) > 1 else 0):
            panels = self._panels(follow, ends, WorkState(0.0, start, np.zeros(3)), _CAUTION)
            errors, noise, gross = np.array([panel[1:4] for panel in panels]).T
            by_next_frame = np.cumsum(gross)[np.searchsorted(ends[1:], times[np.searchsorted(times, ends[1:])])]
            excess = errors / (tolerance * np.maximum(gross, _SHARE * by_next_frame) + noise + 1e-300)
            added = []
            for k in np.flatnonzero((excess > 1) & (np.diff(ends) > _SHORTEST * ends[1:])):
                shares = np.linspace(0, 1, 1 + int(np.clip(np.ceil(1.5 * excess[k] ** (1 / 6)), 2, 8)))[1:-1]
                if ends[k] in cuts and excess[k] > 100:  # a transient begins there, which may be very brief
                    shares = np.append(shares, shares[0] / 3.0 ** np.arange(1, 5))
                added.append(ends[k] + shares * (ends[k + 1] - ends[k]))
            if not added or len(ends) > _MOST_PANELS:
                break
            ends = np.union1d(ends, np.concatenate(added))
        return ends

    def _panels(self, follow: Follow, ends: Array, since: WorkState, caution: float = 1.0) -> Iterator[_Panel]:
        masses, before = since.masses, self.potential(since.now)
        coming = follow(nodes_of(ends), since.solver) if len(ends) > 1 else iter(())
        for begin, end in zip(ends[:-1].tolist(), ends[1:].tolist(), strict=True):
            frames, length = [next(coming) for _ in _NODES[1:]], end - begin
            states = np.vstack([masses, *(each.masses for each in frames)])
            piece = self._breakpoints.piece_at((begin + end) / 2)
            times = [self._breakpoints.clear_of_ends(time, *piece) for time in (begin + length * _NODES).tolist()]
            weights, supplied = (length * np.array(each) for each in zip(*map(self.power, times), strict=True))
            jumps, masses = np.zeros((2, len(masses))), states[-1]
            if self._is_driven:
                heights, after = np.array([self.potential(time) for time in times]), self.potential(end)
                weights += _SLOPES @ (heights - heights[0])
                jumps, before = np.array([heights[0] - before, after - heights[-1]]), after
            powers, sizes = np.vecdot(states, weights) + supplied, np.vecdot(states, np.abs(weights)) + np.abs(supplied)
            work, gap = _LOBATTO @ powers, abs((_LOBATTO - _SIMPSON) @ powers)
            # Simpson's rule is of half the order, so the error is about the square of theirs, as in QUADPACK.
            of_quadrature = gap * min(1, caution * gap / (_LOBATTO @ np.abs(powers - work) + 1e-300))
            at_once = np.vecdot(states[[0, -1]], jumps)
            gross = abs(_LOBATTO @ sizes) + np.abs(at_once).sum()
            exposed = _LOBATTO @ self._spreads(states, weights) + self._spreads(states[[0, -1]], jumps).sum()
            share = frames[-1].error[0] / max(np.abs(masses).sum(), frames[-1].error[0], 1e-300)
            of_steps = exposed * share + _ROUND_OFF * gross
            yield _Panel(work + at_once.sum(), of_quadrature, of_steps, gross, exposed, frames[-1])

    def _spreads(self, states: Array, weights: Array) -> Array:
        """The mean size of each row of weights. An error that keeps the mass meets only how they differ by place."""
        if self._scheme.terms.conserves_mass:
            weights = weights - np.vecdot(states, weights)[:, None] / states.sum(axis=1, keepdims=True)
        return np.vecdot(np.abs(states), np.abs(weights))


def panel_ends(times: Array, edges: Array, now: float) -> Array:
    """From `now` to the last of the `times`. An edge that all but meets one of those gives way."""
    edges = edges[(edges > now) & (edges < times[-1])]
    times = np.union1d(times[times > now], [now])
    later = np.searchsorted(times, edges)
    gaps = np.minimum(times[later] - edges, edges - times[later - 1])
    return np.union1d(times, edges[gaps > 1e-13 * edges])


def nodes_of(ends: Array) -> Array:
    """Of all the panels, but for the first one's beginning."""
    nodes = ends[:-1, None] + np.diff(ends)[:, None] * _NODES[1:]
    nodes[:, -1] = ends[1:]
    return np.minimum(nodes, ends[1:, None]).ravel()
