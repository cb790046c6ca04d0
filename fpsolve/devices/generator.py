"""A generator on the devices, and its fused stencil."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import register_dataclass

from fpsolve.devices.layout import Layout, launching, static
from fpsolve.fluxes.lattice_decomposition import Offset
from fpsolve.generators.generator import Generator
from fpsolve.mesh.space import Boundary
from fpsolve.runtime.arrays import Array

VOLUME = Boundary("")  # stands for all the cells, where a side stands for those beside it
_DENSE = 16  # a diagonal is kept whole if it has an entry for one cell in so many


class State(NamedTuple):
    """The masses in the cells, as one array for each of the case's states; and what each sink has taken."""

    cells: tuple[Any, ...]
    sinks: Any


class Rates(NamedTuple):
    """Of one of the case's states. Each array broadcasts to the cells that it is about."""

    jumps: dict[Offset, Any]  # from each cell to the one so much further on
    losses: dict[tuple[int, Boundary], Any]  # by sink and place
    sources: dict[tuple[int, Boundary], Any]  # likewise, as mass per time
    resets: list[tuple[Any, Any]]  # the rates, and the share that each cell gets of what they move
    returns: dict[tuple[int, int], Any]  # those shares for a reinjection with no delay, by its outlet's sink and own


class Links(NamedTuple):
    """Jumps between any cells of a flat vector."""

    origins: Any
    goals: Any
    rates: Any


@register_dataclass
@dataclass(frozen=True)
class DeviceGenerator:
    """As `Generator`, but the sinks do not count the sources. `switching` is by (origin, goal) among the `parts`."""

    layout: Layout
    parts: Sequence[Rates]
    switching: dict[tuple[int, int], Any]
    links: Links | None
    periodic: tuple[bool, ...] = static()
    sinks: int = static()

    @classmethod
    def from_host(cls, generator: Generator) -> Self:
        """Its cells become one flat vector, and its matrix a few diagonals with a list of the other entries."""
        space, size = generator.space, generator.space.size
        layout, diagonals = Layout.of([size]), dict[int, Array]()
        slots = slice(space.strides[0], space.strides[0] + len(space.shape) * size)
        stencil = (each[slots].reshape(-1, size) for each in (generator.forward, generator.backward))
        for stride, forward, backward in zip(space.strides, *stencil, strict=True):
            for step, rates in ((stride, forward), (-stride, np.roll(backward, stride))):
                if rates.any():
                    diagonals[int(step)] = diagonals.get(step, 0) + rates
        below, above = (cells[slots.stop :].astype(np.int64) for cells in generator.faces)
        origins, goals = np.append(below, above), np.append(above, below)
        rates = np.append(generator.forward[slots.stop :], generator.backward[slots.stop :])
        steps, counts = np.unique((goals - origins)[rates != 0], return_counts=True)
        for step in (dense := steps[counts * _DENSE > size]).tolist():
            own = goals - origins == step
            diagonals[step] = diagonals.get(step, 0) + np.bincount(origins[own], rates[own], size)
        listed = np.flatnonzero((rates != 0) & ~np.isin(goals - origins, dense))
        # With room to spare, so that a generator whose links change in time is seldom compiled anew.
        spare = (0, (1 << len(listed).bit_length()) - len(listed))
        links = Links(*(np.pad(each[listed], spare) for each in (origins, goals, rates))) if len(listed) else None
        part = Rates(
            {(step,): layout.put(rates) for step, rates in diagonals.items()},
            {(sink, VOLUME): layout.put(1.0 * np.bincount(*loss, size)) for sink, loss in enumerate(generator.losses)},
            {} if generator.source is None else {(0, VOLUME): layout.put(generator.cell_source)},
            [],
            {},
        )
        with launching():
            links = jax.tree.map(lambda each: jax.device_put(each, layout.sharding()), links)
        return cls(layout, [part], {}, links, (False,), generator.sinks)

    @property
    def has_source(self) -> bool:
        return any(part.sources for part in self.parts)

    @property
    def sink_signs(self) -> Array:
        """−1 for each sink that counts what is reinjected."""
        signs = np.ones(self.sinks)
        signs[[own for part in self.parts for _, own in part.returns]] = -1
        return signs

    def __call__(self, masses: Sequence[Any]) -> State:
        """The fused stencil: A m + s."""
        changes, lost = [], self.lost(masses)
        for number, (part, own) in enumerate(zip(self.parts, masses, strict=True)):
            change = self.on_all_cells(part.sources) - self.exit_rates(number) * own
            for offset, rates in part.jumps.items():
                change += moved(rates * own, offset, self.periodic)
            for rates, shares in part.resets:
                change += shares * (rates * own).sum()
            for (outlet, _), shares in part.returns.items():
                change += shares * lost[outlet]
            changes.append(change)
        for (origin, goal), rates in self.switching.items():
            changes[goal] += rates * masses[origin]
        if links := self.links:
            flows = links.rates * masses[0][links.origins]
            changes[0] = changes[0].at[links.origins].add(-flows).at[links.goals].add(flows)
        return State(tuple(changes), lost)

    def lost(self, masses: Sequence[Any]) -> Any:
        """What each sink takes per unit time."""
        taken = jnp.zeros(self.sinks)
        for part, own in zip(self.parts, masses, strict=True):
            for (sink, place), rates in part.losses.items():
                taken = taken.at[sink].add((rates * (place.outermost(own) if place.side else own)).sum())
        for outlet, own in (sinks for part in self.parts for sinks in part.returns):
            taken = taken.at[own].set(-taken[outlet])
        return taken

    def supplies(self) -> Any:
        """What the sources of each sink add per unit time."""
        added = jnp.zeros(self.sinks)
        for (sink, place), masses in (each for part in self.parts for each in part.sources.items()):
            added = added.at[sink].add(self.layout.total(masses, place))
        return added

    def top_rate(self) -> Any:
        """The fastest at which mass leaves any cell."""
        rates = [self.exit_rates(number) for number in range(len(self.parts))]
        if self.links:
            rates[0] = jnp.broadcast_to(rates[0], self.layout.shape).at[self.links.origins].add(self.links.rates)
        return reduce(jnp.maximum, map(jnp.max, rates))

    def both_ways(self, state: int = 0) -> dict[Offset, tuple[Any, Any]]:
        """As `Jumps`."""
        part = self.parts[state]
        return {
            offset: (rates, jnp.roll(part.jumps[opposite(offset)], opposite(offset), range(len(offset))))
            for offset, rates in part.jumps.items()
            if offset > opposite(offset)
        }

    def on_all_cells(self, placed: dict[tuple[int, Boundary], Any]) -> Any:
        """The sum of some losses or sources."""
        total = jnp.zeros([1] * len(shape := self.layout.shape))
        for (_, place), values in placed.items():
            if place.side:
                layers = jnp.arange(shape[place.axis]).reshape(
                    [-1 if a == place.axis else 1 for a in range(len(shape))]
                )
                values = jnp.where(layers == place.layer % shape[place.axis], values, 0)
            total = total + values
        return total

    def exit_rates(self, number: int) -> Any:
        part, away = self.parts[number], (rates for (origin, _), rates in self.switching.items() if origin == number)
        resets = (rates for rates, _ in part.resets)
        return sum((*part.jumps.values(), *resets, *away), self.on_all_cells(part.losses))


def opposite(offset: Offset) -> Offset:
    return tuple(-step for step in offset)


def moved(values: Any, offset: Sequence[int], periodic: Sequence[bool]) -> Any:
    """Each value so many cells on. Unless an axis is a ring, zeros move in."""
    for axis, step in enumerate(offset):
        values = jnp.roll(values, step, axis) if step and periodic[axis] else values
    steps = [0 if is_ring else step for step, is_ring in zip(offset, periodic, strict=True)]
    return lax.pad(values, 0.0, [(step, -step, 0) for step in steps]) if any(steps) else values


def shifted(values: Any, axis: int, step: int, *, is_ring: bool = False) -> Any:
    """The same along one axis."""
    return moved(values, [step * (other == axis) for other in range(values.ndim)], [is_ring] * values.ndim)
