"""The ordinary differential equations for the masses of the cells and the sinks, and their Jacobian."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fpsolve.discretisation.reactions import Reactions, add_reaction
from fpsolve.discretisation.scheme import Scheme
from fpsolve.fields.breakpoints import Breakpoints
from fpsolve.generators.generator import Generator, combine
from fpsolve.generators.tabulated import TabulatedGenerators
from fpsolve.integrators.generator_in_time import GeneratorInTime
from fpsolve.integrators.lines.flow_in_time import FlowInTime
from fpsolve.integrators.lines.history import History
from fpsolve.integrators.nonlinear.blow_up import require_well_posed
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.caching import cached_method

_COURANT, _JUMP_COURANT = 0.4, 0.85  # of an Euler step that keeps P ≥ 0


class Stiffness(NamedTuple):
    """Of the equations at some state. Each is a rate."""

    radius: float  # a bound on the Jacobian's eigenvalues
    advection: float  # at which a drift that no diffusion damps crosses a cell
    flows: list[tuple[int, Generator]]  # the Jacobian of each nonlinear flow, with its state
    reactions: list[tuple[int, int, Array]]  # as `Reactions.derivatives`


class System:
    """Their sum never changes. `generators` are the scheme's."""

    def __init__(self, scheme: Scheme, generators: GeneratorInTime, breakpoints: Breakpoints) -> None:
        self.scheme, self.terms, self.cells = scheme, scheme.terms, scheme.space.size
        self._reactions, self._own = Reactions(scheme), scheme.parts[0].space.size
        self._flows = {k: FlowInTime(part, breakpoints) for k, part in enumerate(scheme.parts) if part.terms.nonlinear}
        self._is_constant = all(term.is_autonomous for term in self.terms if term.is_linear)
        self._generators = generators
        self._at, self._homes = (
            cached_method(self._linear_part, 4),
            cached_method(scheme.homes, 4 * len(self.terms.reinjections)),
        )
        self._has_fixed_cells = not all(np.array_equal(part.free, part.domain.inside) for part in scheme.parts)
        self._volumes = scheme.parts[0].space.volumes / scheme.unit
        self._pad = scheme.space.strides[0]
        self._padded = np.zeros(self.cells + 2 * self._pad)

    def _linear_part(self, time: float) -> tuple[Generator, Array, Array | None]:
        """The generator, the speeds, and the masses of the cells whose density is fixed."""
        generator = self.scheme.generator if self._is_constant else self._generators(time)
        speeds = self.scheme.speeds(time) if self.scheme.has_advection else np.zeros(0)
        return generator, speeds, self.scheme.fixed_masses(time)

    def linear_part(self, time: float) -> tuple[Generator, Array, Array | None]:
        return self._at(0.0 if self._is_constant else time)

    def homes(self, number: int, time: float) -> tuple[Array, Array]:
        """Of one reinjection."""
        return self._homes(self.terms.reinjections[number], time if self.terms.is_moving else 0.0)

    def change(self, state: Array, time: float, history: History | None, length: float) -> Array:
        """An advection is limited for an Euler step of this `length`. Without a `history` nothing returns."""
        (generator, speeds, fixed), cells, pad = self.linear_part(time), self.cells, self._pad
        self._padded[pad:-pad], out = state[:cells], np.empty(len(state) + pad)
        if engine := self.scheme.engine:
            out[pad : pad + cells] = engine.jumps(generator, state[:cells])
        else:
            combine(generator.stencil, cells, 1.0, self._padded, 0.0, self._padded, 0.0, out, 0, cells)
        (change := out[pad:])[cells:] = 0
        generator.add_losses(state, 1.0, change)
        if self.scheme.has_advection:
            after = np.maximum(state + length * change, 0)
            after[cells:], before = 0, after[:cells].copy()
            self.scheme.advection.advect(speeds, np.maximum(state, 0), length, after)
            after[:cells] -= before
            change += after / length
        if generator.source is not None:
            change += generator.source
        for k, in_time in self._flows.items():
            (flow, coefficients), places = in_time.at(time), self.scheme.places[k]
            change[places] += flow.change(state[places[: self._own]], time, coefficients)
        if self._reactions.terms:
            densities = self._reactions.densities(state if fixed is None else state + fixed, time)
            for (k, term), rates in zip(self._reactions.terms, self._reactions.rates(densities, time), strict=True):
                own = np.zeros(self._own) if self._has_fixed_cells else change[k * self._own : (k + 1) * self._own]
                change[cells + self.terms.sink_of(term)] -= add_reaction(rates, densities[k], self._volumes, own)
                if self._has_fixed_cells:  # what is made in one goes to its boundary
                    change[self.scheme.places[k]] += self.scheme.parts[k].initial_state(own)
        if history:
            self._add_returns(change, time, history)
        return change

    def _add_returns(self, change: Array, time: float, history: History) -> None:
        """Where a delay is shorter than the step, the outflow is interpolated between its start and this stage."""
        now = history.times[-1]
        for number, term in enumerate(self.terms.reinjections):
            outlet, then, (goals, shares) = self.terms.sink_of(term.outlet), time - term.delay, self.homes(number, time)
            flow = change[self.cells + outlet]
            if then <= now and term.delay:
                flow = history.at(outlet, then)[1]
            elif term.delay:
                flow += term.delay / (time - now) * (history.flows[-1, outlet] - flow)
            change[goals] += flow * shares
            change[self.cells + self.terms.sink_of(term)] -= flow

    def stiffness(self, state: Array, time: float) -> Stiffness:
        generator, _, fixed = self.linear_part(time)
        radius, advection, *_ = self.constant_stiffness if self._is_constant else _stiffness_of(generator)
        flows = []
        for k, in_time in self._flows.items():
            flow, coefficients = in_time.at(time)
            reached = flow.state_of(state[self.scheme.places[k][: self._own]], time, coefficients)
            require_well_posed(flow.flow, reached, self.scheme.parts[k])
            jacobian, rate = flow.jacobian(reached, coefficients)
            radius, advection = radius + 2.1 * float(jacobian.exit_rates.max()), advection + rate
            flows.append((k, jacobian))
        with np.errstate(all="ignore"):
            whole = state if fixed is None else state + fixed
            reactions = list(self._reactions.derivatives(whole, time)) if self._reactions.terms else []
        for _, _, rates in reactions:
            np.nan_to_num(rates, copy=False, posinf=0, neginf=0)
        radius += 1.2 * float(np.max(sum(np.abs(rates) for _, _, rates in reactions)))
        return Stiffness(radius + 1e-200, advection, flows, reactions)

    @cached_property
    def constant_stiffness(self) -> Stiffness:
        """Of the linear part at t = 0."""
        return _stiffness_of(self.scheme.generator)

    def is_mostly_constant(self, stiffness: Stiffness) -> bool:
        is_plain = self._is_constant and not (self._flows or self.scheme.has_advection)
        return is_plain and stiffness.radius < 1.25 * self.constant_stiffness.radius

    def courant_rate(self, time: float, stiffness: Stiffness) -> float:
        """The fewest Euler steps per unit time that keep P ≥ 0 under an advection."""
        rates = self.scheme.advection.courant_rates(self.linear_part(time)[1])
        return (
            float(rates.max()) / _COURANT
            + stiffness.radius / 2 / _JUMP_COURANT
            + stiffness.advection * bool(stiffness.flows)
        )

    def jacobian(self, stiffness: Stiffness, time: float, length: float) -> Generator:
        """For a step of this `length`. Its rates may be negative."""
        generator, cells, jumps = self.linear_part(time)[0], np.arange(self._own), []
        if stiffness.flows:
            parts: list[Generator | None] = [dict(stiffness.flows).get(k) for k in range(len(self.scheme.parts))]
            generator = TabulatedGenerators([generator, self.scheme.joined(parts)]).at(np.ones(2))
        for number, state, rates in stiffness.reactions:
            k, reaction = self._reactions.terms[number]
            jumps.append((cells + state * self._own, cells + k * self._own, rates))
            jumps.append(
                (cells + state * self._own, np.full(self._own, self.cells + self.terms.sink_of(reaction)), -rates)
            )
        for number, term in enumerate(self.terms.reinjections):
            if term.delay < length:
                (origins, rates), (goals, shares) = (
                    generator.losses[self.terms.sink_of(term.outlet)],
                    self.homes(number, time),
                )
                goals, shares = np.append(goals, self.cells + self.terms.sink_of(term)), np.append(shares, -1)
                rates = np.outer(rates, (1 - term.delay / length) * shares).ravel()
                jumps.append((np.repeat(origins, len(goals)), np.tile(goals, len(origins)), rates))
        return generator.with_jumps(*map(np.concatenate, zip(*jumps, strict=True))) if jumps else generator

    def roughness(self, state: Array) -> float:
        """The masses' second differences over their distance from uniform. That is about the grid's relative error."""
        laplacian, inverse_rates, shares = self._laplacian
        differences = spread = 0.0
        for masses in state[: self.cells].reshape(-1, self._own):
            differences += np.abs(laplacian @ masses) @ inverse_rates
            spread += np.abs(masses - masses.sum() * shares).sum() + 1e-9 * masses.sum()
        return float(differences / (spread + 1e-300))

    @cached_property
    def _laplacian(self) -> tuple[Generator, Array, Array]:
        domain = self.scheme.parts[0].domain
        laplacian = domain.generator_of(np.zeros(self._own), 1.0)
        return laplacian, 1 / (laplacian.exit_rates + 1e-300), domain.volumes / domain.volumes.sum()


def _stiffness_of(generator: Generator) -> Stiffness:
    volumes, (below, above) = generator.space.volumes, generator.faces
    there, back = generator.forward * volumes[below], generator.backward * volumes[above]
    speeds = np.abs(there - back)
    rates = (
        speeds
        * (speeds / (speeds + 8 * np.minimum(there, back) + 1e-300))
        / np.where(there > back, volumes[below], volumes[above])
    )
    return Stiffness(2.1 * float(generator.exit_rates.max()), generator.space.dimension * float(rates.max()), [], [])
