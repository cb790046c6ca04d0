"""The transition kernel of a scheme's Markov chain, tilted so that the lattice does not bias a bridge.

A walk on a lattice has heavier tails than a diffusion, so steering it costs less: by the share Pe²/12, for the cell
Péclet number Pe = uh/2D of the control. The cure is to write ψ = exp(g) φ for some g near log ψ. Then φ solves the
backward equation with the drift b + 2D∇g and the potential Lg + ∇g·D∇g, and that is discretised instead. It is a
consistent scheme for any g. Where g is log ψ, φ is flat, and so the chain's tails no longer matter.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fpsolve.discretisation.scheme import Scheme
from fpsolve.discretisation.stacked import StackedScheme
from fpsolve.errors import SolverError
from fpsolve.generators.bernoulli import apply_bernoulli_weights
from fpsolve.generators.generator import Generator
from fpsolve.mesh.graph import components
from fpsolve.runtime.arrays import Array
from fpsolve.terms.sampled import GAUSS, TimeAverage
from fpsolve.transport.bridge.sinkhorn import quotient
from fpsolve.transport.bridge.uniformisation import Links, Uniformisation

_STEEPEST = 2.5  # the greatest step of g along a link. A steeper one lies in a tail, or the cells are too coarse
_JUMP = 6.0  # the step of φ/β² along a link from which it is hardly tilted
_MOST_JUMPS = 1e14  # each of which loses a rounding error of the mass
_OUTLIER = 3  # times the usual exit rate, from which a cell is implicit
_LEAST_TERMS = 30  # of a series
_IMPLICIT_COST = 20  # of a step that is implicit everywhere, in explicit ones


class Peclet(NamedTuple):
    """Cell Péclet numbers vh/2D of a bridge, as root mean squares over its mass and its time."""

    of_control: float
    greatest: float  # of the control or the steered drift, whichever is faster


class ChainRates(NamedTuple):
    """The links of drift and diffusion, the `upwind` ones of any drift with no noise, and the other terms' `jumps`."""

    flux: Links
    upwind: Links
    jumps: Links
    volumes: Array

    @classmethod
    def of(cls, scheme: Scheme, average: TimeAverage) -> "ChainRates":
        space, middle = scheme.parts[0].space, sum(time * weight for time, weight in average)
        flux, upwind, jumps, nothing = [], [], [], Generator.without_faces(space)
        for first, part in zip(range(0, scheme.space.size, space.size), scheme.parts, strict=True):
            assembly = part.assembled(average)
            flux.append(_links(assembly.flux, first))
            upwind.append(_links(nothing.with_jumps(*_upwinding(part, middle)) if part.advected else nothing, first))
            jumps.append(_links(nothing.with_jumps(*assembly.jumps) if assembly.jumps else nothing, first))
        for origin, goal, rates in scheme.switching(average) if isinstance(scheme, StackedScheme) else ():
            low, high = (np.arange(space.size, dtype=np.int32) + k * space.size for k in sorted([origin, goal]))
            jumps.append(Links(low, high, rates * (origin < goal), rates * (origin > goal)).where(rates > 0))
        return cls(_joined(flux), _joined(upwind), _joined(jumps), np.tile(space.volumes, len(scheme.parts)))

    @property
    def links(self) -> Links:
        return _joined([self.flux, self.upwind, self.jumps])

    @property
    def _flows(self) -> tuple[Array, Array]:
        """Each way along the links of the flux, at a density of 1."""
        return self.flux.up * self.volumes[self.flux.below], self.flux.down * self.volumes[self.flux.above]

    def scharfetter_gummel(self) -> tuple[Array, Array]:
        """The conductance c and the Péclet number that give each link's flows as c B(∓Pe); 0 if it is one-way."""
        there, back = self._flows
        is_two_way = (there > 0) & (back > 0)
        peclet = np.log(np.where(is_two_way, there, 1)) - np.log(np.where(is_two_way, back, 1))
        conductance = np.divide(there - back, peclet, out=(there + back) / 2, where=np.abs(peclet) > 1e-6)
        return conductance * is_two_way, peclet

    def tilted(self, tilt: Array, masses: Array | None) -> tuple[Links, Array]:
        """The links and the exit rates that act on ψ itself, under the `tilt` g. `masses` are the bridge's, as logs."""
        (below, above, up, down), (conductance, peclet) = self.flux, self.scharfetter_gummel()
        # Where the potential jumps, log ψ has a layer that no cells resolve, and the plain rates are the better ones.
        steps = _steps(self.flux, tilt, _STEEPEST) * (conductance > 0) / (1 + (peclet / _JUMP) ** 6)
        plain = conductance / self.volumes[below], conductance / self.volumes[above]
        there, back = (each.copy() for each in plain)
        apply_bernoulli_weights(-peclet - 2 * steps, there, back)
        there, back = np.where(conductance > 0, there, up), np.where(conductance > 0, back, down)
        share = (1 + np.tanh(peclet / 2)) / 2  # of ∇g·D∇g for the cell below: that of its flow in the two
        leaving = (
            there - up * steps - share * plain[0] * steps**2,
            back + down * steps - (1 - share) * plain[1] * steps**2,
        )
        flux = Links(below, above, there * np.exp(-steps), back * np.exp(steps))
        exits = Links(below, above, *leaving).exit_rates(len(tilt)) + self.jumps.exit_rates(len(tilt))
        if masses is None:  # as there are no upwind links
            return _joined([flux, self.jumps]), exits
        upwind, leaving_upwind = self._centred(tilt, masses)
        return _joined([flux, upwind, self.jumps]), exits + leaving_upwind

    def _centred(self, tilt: Array, masses: Array) -> tuple[Links, Array]:
        """The same for the `upwind` links, with a deferred correction that makes them of second order.

        It carries the geometric mean of the bridge's densities across each face, in place of the one upwind.
        """
        links, steps = self.upwind, _steps(self.upwind, tilt, _STEEPEST)
        rises = _steps(links, masses - np.log(self.volumes), _STEEPEST) / 2
        centred, halves = links.scaled(np.exp(rises), np.exp(-rises)), (links.up - links.down) * steps / 2
        exits = centred.exit_rates(len(tilt)) - Links(links.below, links.above, halves, halves).exit_rates(len(tilt))
        return centred.scaled(np.exp(-steps), np.exp(steps)), exits

    def peclet_squared(self, logs: Array, masses: Array) -> Array:
        """The squares of a `Peclet` at one time, as means over the links. It holds before any tilt."""
        (conductance, peclet), (there, back) = self.scharfetter_gummel(), self._flows
        steps, densities = _steps(self.flux, logs, 30), masses / self.volumes
        weights = conductance * np.minimum(densities[self.flux.below], densities[self.flux.above])
        steered = (there * np.exp(steps) - back * np.exp(-steps)) / np.where(conductance > 0, 2 * conductance, np.inf)
        control = (steered - peclet / 2) ** 2
        squares = np.array([control, np.maximum(control, steered**2)]) @ weights / (weights.sum() or 1)
        # Along an axis with no noise, it is the step of log ψ that must be small.
        weights = self.upwind.up * masses[self.upwind.below] + self.upwind.down * masses[self.upwind.above]
        return np.maximum(squares, weights @ _steps(self.upwind, logs, 30) ** 2 / (weights.sum() or 1))


class ChainKernel:
    """`Transitions` by a chain whose rates are constant between the `cuts` in time.

    A run takes about `most_steps`, where explicit ones would be far more.
    """

    def __init__(self, scheme: Scheme, cuts: Array, most_steps: float) -> None:
        self.end, self._cuts, self._most_steps = float(cuts[-1]), cuts, most_steps
        self.is_upwinded = bool(scheme.advected)
        self._inside, self._dimension = scheme.domain.inside, scheme.parts[0].space.dimension
        means = [((a + GAUSS * (b - a), 0.5), (b - GAUSS * (b - a), 0.5)) for a, b in pairwise(cuts.tolist())]
        constant = ChainRates.of(scheme, means[0]) if scheme.terms.is_autonomous else None
        self._rates = [constant or ChainRates.of(scheme, average) for average in means]
        plain = [self._exponential(rates.links) for rates in self._rates[: 1 if constant else None]]
        self._slabs = plain * len(means) if constant else plain

    @property
    def middles(self) -> Array:
        return (self._cuts[1:] + self._cuts[:-1]) / 2

    def work(self, factor: float) -> float:
        """About the steps of a pass, times their cost, on cells that are this many times as fine.

        The rates of the noise grow as the square of that, and those of a drift only in proportion.
        """
        rates, slab = self._rates[0], self._slabs[0]
        noise = 2 * rates.scharfetter_gummel()[0].sum() / rates.volumes[self._inside].sum()
        steps = self.end * max(min(2 * noise, slab.rate) * factor**2, slab.rate * factor)
        return slab.cost * factor**self._dimension * (steps + _LEAST_TERMS * len(self._slabs))

    @cached_property
    def regions(self) -> Array:
        """For each cell, the number of its connected component, by the links of any time."""
        links = _joined([rates.links for rates in {id(each): each for each in self._rates}.values()])
        return components(links.below, links.above, len(self._inside))

    def tilt(self, start: Array, final: Array) -> None:
        """By the bridge from these masses that has this log ψ at the end."""
        *tilts, departure = self.backward(final, np.append(self.middles[::-1], 0))
        weights = list(self.forward(quotient(start, departure), self.middles)) if self.is_upwinded else None
        for slab, (rates, tilt) in enumerate(zip(self._rates, tilts[::-1], strict=True)):
            self._slabs[slab] = self._exponential(*rates.tilted(tilt, tilt + weights[slab] if weights else None))

    def peclet(self, initial: Array, final: Array) -> Peclet:
        """Of the bridge with these potentials, before any tilt."""
        values = list(self.backward(final, self.middles[::-1]))[::-1]
        every = zip(self._rates, values, self.forward(initial, self.middles), strict=True)
        squares = [rates.peclet_squared(a, np.exp(a + b)) for rates, a, b in every]
        return Peclet(*np.sqrt(self._dimension * np.average(squares, 0, np.diff(self._cuts))).tolist())

    def forward(self, masses: Array, times: Array) -> Iterator[Array]:
        return _follow(self._slabs, self._cuts, masses, times, transposed=False)

    def backward(self, values: Array, times: Array) -> Iterator[Array]:
        return _follow(self._slabs[::-1], -self._cuts[::-1], values, -times, transposed=True)

    def _exponential(self, links: Links, exits: Array | None = None) -> Uniformisation:
        rates = links.exit_rates(len(self._inside))
        usual = float(np.quantile(rates[rates > 0], 0.8)) if rates.any() else 0.0
        if usual * self.end > _MOST_JUMPS:
            cause = f"a path makes over {_MOST_JUMPS:g} jumps between cells in this time, so round-off hides the bridge"
            raise SolverError(f"{cause}; shorten it, or lower the noise", "time.end")
        cap = _OUTLIER * usual if rates.max() > 2 * _OUTLIER * usual else np.inf
        if usual * self.end > _IMPLICIT_COST * self._most_steps:
            cap = self._most_steps / self.end
        return Uniformisation(links, rates if exits is None else exits, self._inside, cap)


def _upwinding(scheme: Scheme, time: float) -> tuple[Array, Array, Array]:
    """The jumps along a grid's advected axes, each at the speed of the face that it crosses."""
    lattice, speeds, cells = scheme.domain.lattice, scheme.speeds(time).copy(), np.arange(scheme.space.size)
    widths = lattice.true_widths(cells)
    for own, axis in zip(speeds, scheme.advected, strict=False):
        ahead = np.where(own > 0, *(lattice.neighbours(cells, axis, way) for way in (1, -1)))
        mean = (own + own[ahead] * widths[ahead, axis] / widths[:, axis]) / 2
        own[:] = mean * (mean * own > 0)
    # A `smooth` flux has no correction for a Gibbs state, which the deferred one would count again.
    return scheme.advection.links(speeds, np.ones(len(cells), bool), smooth=True)


def _steps(links: Links, logs: Array, most: float) -> Array:
    """Along each link, up to a size; 0 where either end is infinite."""
    known = np.where(np.isfinite(logs), logs, np.nan)
    return np.clip(np.nan_to_num(known[links.above] - known[links.below]), -most, most)


def _follow(
    slabs: Sequence[Uniformisation], cuts: Array, logs: Array, times: Array, *, transposed: bool
) -> Iterator[Array]:
    slab, now = 0, cuts[0]
    for time in times.tolist():
        while now < time:
            stop = min(time, cuts[slab + 1])
            logs, now = slabs[slab](logs, stop - now, transposed=transposed), stop
            slab += now == cuts[slab + 1]
        yield logs


def _links(generator: Generator, first: int) -> Links:
    below, above = (np.asarray(cells + first, np.int32) for cells in generator.faces)
    rates = (np.maximum(each, 0) for each in (generator.forward, generator.backward))  # but for round-off they are
    return Links(below, above, *rates).where(generator.open_faces)


def _joined(every: Sequence[Links]) -> Links:
    return Links(*map(np.concatenate, zip(*every, strict=True)))
