"""States as one scheme: their cells one after another, with jumps between them where mass switches."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from fpsolve.discretisation.assembly import GeneratorAssembly
from fpsolve.discretisation.scheme import PLAIN, Scheme, Sources
from fpsolve.errors import InputError
from fpsolve.fields.algebra import extended
from fpsolve.fields.field import Field
from fpsolve.generators.domain import Domain
from fpsolve.generators.generator import Generator, Loss
from fpsolve.mesh.stacking import stacked
from fpsolve.runtime.arrays import Array
from fpsolve.terms.reinjection import Reinjection
from fpsolve.terms.sampled import TimeAverage
from fpsolve.terms.states import Switching
from fpsolve.terms.terms import Terms

Jumps = tuple[Array, Array, Array]


class StackedScheme(Scheme):
    """From the `terms` of the whole case, and the scheme of each state by its name."""

    def __init__(self, terms: Terms, parts: Mapping[str, Scheme]) -> None:
        self._names, self._parts = list(parts), list(parts.values())
        first, count = self._parts[0], len(parts)
        for name, part in parts.items():
            if not np.array_equal(part.domain.inside, first.domain.inside):
                raise InputError("has other walls than the first state, but all share one domain", f"states.{name}")
        domain = Domain(stacked(first.space, self._names), np.tile(first.domain.flat().potential, count), 1.0)
        super().__init__(terms, domain, first.times, first.unit, PLAIN)
        self._cells = first.space.size
        self.advected = sorted({axis for part in self._parts for axis in part.advected})
        self.blended = sorted({axis for part in self._parts for axis in part.blended})

    @property
    def parts(self) -> Sequence[Scheme]:
        return self._parts

    def _split(self, values: Array) -> Iterator[tuple[Scheme, Array]]:
        return zip(self._parts, values[: self.space.size].reshape(len(self._parts), -1), strict=True)

    def _joined(self, states: Sequence[Array | None]) -> Array | None:
        if all(each is None for each in states):
            return None
        whole = np.zeros(self.space.size + self.sinks)
        for places, each in zip(self.places, states, strict=True):
            whole[places] = 0 if each is None else each
        return whole

    def joined(self, generators: Sequence[Generator | None]) -> Generator:
        space, own, cells = self.space, self._parts[0].space, self._cells
        rates, links, losses = np.zeros((2, len(space.faces[0]))), [], [Loss()] * self.sinks
        slots = slice(own.strides[0], own.strides[0] + len(own.shape) * cells)
        stencils = [
            each[len(each) - len(own.shape) * space.size :].reshape(len(own.shape), -1, cells) for each in rates
        ]
        for k, (generator, places) in enumerate(zip(generators, self.places, strict=True)):
            if generator is None:
                continue
            for stencil, each in zip(stencils, (generator.forward, generator.backward), strict=True):
                stencil[:, k] = each[slots].reshape(-1, cells)
            below, above = (ends[slots.stop :] + k * cells for ends in generator.faces)
            links.append((below, above, generator.forward[slots.stop :], generator.backward[slots.stop :]))
            for sink, loss in zip(places[cells:] - space.size, generator.losses, strict=True):
                losses[sink] = Loss(loss.cells + k * cells, loss.rates)
        source = self._joined([each.source if each else None for each in generators])
        whole = Generator(space, rates[0], rates[1], None, losses, source)
        return whole.with_links(links) if any(len(each[0]) for each in links) else whole

    def generator_at(self, average: TimeAverage) -> Generator:
        whole = self.joined(
            [part.generator if part.terms.is_autonomous else part.generator_at(average) for part in self._parts]
        )
        links = []
        for origin, goal, rates in self.switching(average):
            low, high = (np.arange(self._cells) + k * self._cells for k in sorted([origin, goal]))
            if abs(origin - goal) == 1 and len(self.space.shape) > 1:  # so the stencil has these faces
                (whole.forward if origin < goal else whole.backward)[self.space.strides[0] + low] = rates
            else:
                links.append((low, high, rates * (origin < goal), rates * (origin > goal)))
        return whole.with_links(links) if links else whole

    def switching(self, average: TimeAverage) -> Iterator[tuple[int, int, Array]]:
        """Each origin and goal, with the rate in each cell."""
        for term in (term for term in self.terms if isinstance(term, Switching)):
            origin, goal = self._names.index(term.origin), self._names.index(term.goal)
            assembly, rates = self._parts[origin].new_assembly(average).serving(term), np.zeros(self._cells)
            rates[assembly.cells] = assembly.at_centres(term.rate, non_negative=True)
            yield origin, goal, rates * (self._parts[origin].free & self._parts[goal].free)

    def new_assembly(self, average: TimeAverage) -> GeneratorAssembly:
        raise NotImplementedError  # each state has its own

    def sources(self, time: float) -> Sources:
        return [
            (int(places[self._cells + sink]) - self.space.size, places[cells], masses)
            for part, places in zip(self._parts, self.places, strict=True)
            for sink, cells, masses in part.sources(time)
        ]

    def homes(self, term: Reinjection, time: float) -> tuple[Array, Array]:
        """Mass comes back in the state in which it left."""
        k = next(k for k, part in enumerate(self._parts) if term in part.terms.reinjections)
        cells, shares = self._parts[k].homes(term, time)
        return self.places[k][cells], shares

    @cached_property
    def advection(self) -> "_StackedAdvection":
        return _StackedAdvection(self)

    def speeds(self, time: float) -> Array:
        return np.concatenate(
            [part.speeds(time) for part in self._parts if part.has_advection] or [np.zeros(0)], axis=None
        )

    def advection_links(self, rough: Array, time: float) -> Jumps | None:
        every = (part.advection_links(own, time) for part, own in self._split(rough))
        found = [
            (places[each[0]], places[each[1]], each[2]) for places, each in zip(self.places, every, strict=True) if each
        ]
        return _concatenated(found) if found else None

    @property
    def is_markov(self) -> bool:
        return all(part.is_markov for part in self._parts)

    @property
    def has_linear_form(self) -> bool:
        return all(part.has_linear_form for part in self._parts)

    @property
    def flux_faces(self) -> Array:
        """Those of the stencil, seams and meshes that stay within one state."""
        below, above = self.generator.faces
        has_jumps = any(not term.is_local and not isinstance(term, Switching) for term in self.terms.others)
        is_stencil = np.arange(len(below)) < len(self.space.faces[0])
        return (below // self._cells == above // self._cells) & (is_stencil | (not has_jumps))

    def without_own_jumps(self, generator: Generator) -> Generator:
        return generator

    def current(self, generator: Generator, masses: Array) -> Array:
        smooth = np.zeros(self._cells, bool)
        return np.array(
            [part.current(part.without_own_jumps(part.linear(smooth)), own) for part, own in self._split(masses)]
        )

    def on_space(self, field: Field) -> Field:
        names = self.space.names
        return field if names == self._parts[0].space.names else extended(field, range(1, len(names)), names)

    @cached_property
    def free(self) -> Array:
        return np.concatenate([part.free for part in self._parts])

    def initial_state(self, masses: Array) -> Array:
        state = self._joined([part.initial_state(own) for part, own in self._split(masses)])
        assert state is not None
        return state

    def fixed_masses(self, time: float) -> Array | None:
        return self._joined([part.fixed_masses(time) for part in self._parts])

    def nodes(self, time: float) -> list[Array]:
        """They have the state for their first axis."""
        return [
            np.array(np.broadcast_arrays(*each))
            for each in zip(*(part.nodes(time) for part in self._parts), strict=True)
        ]


class _StackedAdvection:
    """Its speeds are those of the states, end to end."""

    def __init__(self, scheme: StackedScheme) -> None:
        self._parts, self._cells = scheme.parts, scheme.parts[0].space.size
        self._sinks = [places[self._cells :] for places in scheme.places]
        self._places = scheme.places
        self._shapes = {k: part.speeds(0.0).shape for k, part in enumerate(scheme.parts) if part.has_advection}

    def _each(self, speeds: Array) -> Iterator[tuple[int, Array, slice]]:
        first = 0
        for k, shape in self._shapes.items():
            own = speeds[first : (first := first + int(np.prod(shape)))]
            yield k, own.reshape(shape), slice(k * self._cells, (k + 1) * self._cells)

    def courant_rates(self, speeds: Array) -> Array:
        rates = np.zeros(len(self._parts) * self._cells)
        for k, own, cells in self._each(speeds):
            rates[cells] = self._parts[k].advection.courant_rates(own)
        return rates

    def advect(self, speeds: Array, masses: Array, step: float, out: Array) -> None:
        for k, own, cells in self._each(speeds):
            before, after = (np.append(each[cells], each[self._sinks[k]]) for each in (masses, out))
            self._parts[k].advection.advect(own, before, step, after)
            out[cells], out[self._sinks[k]] = after[: self._cells], after[self._cells :]

    def links(self, speeds: Array, rough: Array, layers: Array | None = None, *, smooth: bool = False) -> Jumps:
        found = []
        for k, own, cells in self._each(speeds):
            origins, goals, rates = self._parts[k].advection.links(own, rough[cells], smooth=smooth)
            found.append((self._places[k][origins], self._places[k][goals], rates))
        return _concatenated(found)


def _concatenated(every: Sequence[Jumps]) -> Jumps:
    origins, goals, rates = map(np.concatenate, zip(*every, strict=True))
    return origins, goals, rates
