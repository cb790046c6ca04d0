"""The generator: jumps between cells, losses to sinks, and sources."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fpsolve.generators.bernoulli import apply_bernoulli_weights
from fpsolve.mesh.graph import components, distinct_pairs
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array, kernel, unsigned
from fpsolve.runtime.passes import in_ranges

NO_RUNS = np.zeros((0, 2), np.int64)
_SHORTEST_RUN = 8


class Loss(NamedTuple):
    """The rates at which one sink takes mass from some cells. A cell may occur more than once."""

    cells: Array = np.zeros(0, np.int64)
    rates: Array = np.zeros(0)


class Stencil(NamedTuple):
    """The jumps as a fused kernel takes them. It acts on masses over `roots`; these are empty where they are all 1.

    `slowing` is each cell's factor under a cap on the rates, and is empty where there is none.
    """

    arrays: tuple[Any, ...]
    roots: Array
    slowing: Array


@dataclass(eq=False, repr=False)
class Generator:
    """A and s of the semi-discrete equation dm/dt = A m + s. A is the generator of a Markov chain.

    The state m holds the mass of each cell, and then the net mass that each sink has taken. Its sum never changes.

    Attributes
    ----------
    forward, backward
        The two jump rates across each of the `faces`.
    links
        The ends of the faces that follow the space's stencil. They may join any two cells.
    losses
        One for each sink.
    source
        s, or None if it is 0. What a term adds to the cells counts against its sink.
    """

    space: Space
    forward: Array
    backward: Array
    links: tuple[Array, Array] | None = None
    losses: Sequence[Loss] = ()
    source: Array | None = None

    @staticmethod
    def without_faces(space: Space) -> "Generator":
        return Generator(space, np.zeros(len(space.faces[0])), np.zeros(len(space.faces[0])))

    @staticmethod
    def of_potential(space: Space, potential: Array, temperature: float) -> "Generator":
        """By the Scharfetter–Gummel flux. Nothing crosses the faces of a cell whose potential is inf."""
        generator = Generator(space, *space.face_factors(temperature))
        (below, above), forward, backward = generator.faces, generator.forward, generator.backward
        field = np.where(np.isfinite(potential), potential, np.nan)

        @np.errstate(over="ignore")
        def weigh(faces: slice) -> None:
            peclet = (field.take(above[faces]) - field.take(below[faces])) / temperature
            apply_bernoulli_weights(peclet, forward[faces], backward[faces])

        in_ranges(weigh, len(forward), 4)  # in pieces whose temporary arrays stay in cache
        return generator

    def with_face_rates(self, forward: Array, backward: Array) -> "Generator":
        return Generator(self.space, forward, backward, self.links, self.losses, self.source)

    def with_exchange(self, losses: Sequence[Loss], source: Array | None = None) -> "Generator":
        """The same jumps, with these losses and this source."""
        return Generator(self.space, self.forward, self.backward, self.links, losses, source)

    def with_links(self, links: Sequence[Sequence[Array]]) -> "Generator":
        """With more of (below, above, forward, backward)."""
        below, above = self.links or (np.zeros(0, np.int32),) * 2
        below, above, forward, backward = map(
            np.concatenate, zip((below, above, self.forward, self.backward), *links, strict=True)
        )
        ends = below.astype(np.int32), above.astype(np.int32)
        return Generator(self.space, forward, backward, ends, self.losses, self.source)

    def with_jumps(self, origins: Array, goals: Array, rates: Array) -> "Generator":
        """With more one-way jumps to cells or sinks. Those between the same two cells are merged into one link."""
        cells = self.space.size
        moving = (origins != goals) & (rates != 0) & (goals < cells)
        below, above, link = distinct_pairs(origins[moving], goals[moving], cells)
        sums = (np.bincount(link, (rates * way)[moving], len(below)) for way in (origins < goals, origins > goals))
        losses = []
        for sink, loss in enumerate(self.losses, cells):
            lost = (goals == sink) & (rates != 0)
            losses.append(Loss(np.append(loss.cells, origins[lost]), np.append(loss.rates, rates[lost])))
        return self.with_links([(below, above, *sums)]).with_exchange(losses, self.source)

    @property
    def sinks(self) -> int:
        return len(self.losses)

    @property
    def size(self) -> int:
        """Of the state."""
        return self.space.size + self.sinks

    @property
    def cell_source(self) -> Array:
        """The part of s that is in the cells. It is empty if there is no source."""
        return np.zeros(0) if self.source is None else self.source[: self.space.size]

    @property
    def supplies_cells(self) -> bool:
        return self.source is not None and bool(self.cell_source.any())

    @property
    def can_empty(self) -> bool:
        """Whether the source is negative in some cell."""
        return self.source is not None and bool(self.cell_source.min() < 0)

    @cached_property
    def supply(self) -> float:
        """The net mass that the source adds to the cells per unit time."""
        return float(self.cell_source.sum())

    @cached_property
    def faces(self) -> tuple[Array, Array]:
        below, above = self.space.faces
        return (np.append(below, self.links[0]), np.append(above, self.links[1])) if self.links else (below, above)

    @cached_property
    def open_faces(self) -> Array:
        return np.flatnonzero((self.forward != 0) | (self.backward != 0))

    @cached_property
    def exit_rates(self) -> Array:
        """The total rate out of each cell, which is minus the diagonal."""
        rates = self.loss_rates()
        _add_exits(*self.faces, self.forward, self.backward, rates)
        return rates

    @property
    def active_cells(self) -> int:
        """How many have a way out."""
        return int(np.count_nonzero(self.exit_rates))

    def closed_axes(self) -> list[int]:
        """Those of the stencil along which nothing jumps, so that the chain falls into slices."""
        space = self.space
        if self.links and len(self.links[0]):
            return []
        faces = slice(space.strides[0], space.strides[0] + len(space.shape) * space.size)
        is_open = (self.forward[faces] != 0) | (self.backward[faces] != 0)
        return np.flatnonzero(~is_open.reshape(len(space.shape), -1).any(axis=1)).tolist()

    @property
    def is_two_way(self) -> bool:
        return bool(((self.forward > 0) == (self.backward > 0)).all())

    def has_rates_of(self, other: "Generator") -> bool:
        """As far as the exit rates and the sources show."""
        sources = [np.zeros(0) if each.source is None else each.source for each in (self, other)]
        lost = [each.lost(np.ones(self.space.size)) for each in (self, other)]
        return all(np.array_equal(*pair) for pair in ((self.exit_rates, other.exit_rates), sources, lost))

    def components(self) -> Array:
        """For each cell, the number of its connected component."""
        below, above = (ends[self.open_faces] for ends in self.faces)
        return components(below, above, self.space.size)

    def loss_rates(self) -> Array:
        """Each cell's rate into all the sinks, as a new array."""
        return sum((np.bincount(*loss, self.space.size) for loss in self.losses), np.zeros(self.space.size))

    def lost(self, masses: Array) -> Array:
        """What each sink takes per unit time from masses (…, cell), before any source."""
        taken = np.empty((*masses.shape[:-1], self.sinks))
        for sink, (cells, rates) in enumerate(self.losses):
            taken[..., sink] = masses.take(cells, -1).dot(rates)
        return taken

    def face_flows(self, masses: Array) -> tuple[Array, Array]:
        """Across each face: the net flow, and the sum of the flows both ways."""
        there, back = self.forward * masses[self.faces[0]], self.backward * masses[self.faces[1]]
        return there - back, np.abs(there) + np.abs(back)

    def add_losses(self, state: Array, step: float, out: Array) -> None:
        """Add one Euler step of the losses to `out`."""
        for sink, (cells, rates) in enumerate(self.losses, self.space.size):
            _add_loss(cells, rates, sink, state, step, out)

    def outflow(self, masses: Array) -> Array:
        """The net flow into each sink, from masses (…, cell)."""
        return self.lost(masses) if self.source is None else self.lost(masses) + self.source[self.space.size :]

    @cached_property
    def stencil(self) -> tuple[Any, ...]:
        """The jumps as `combine` takes them."""
        first = len(self.space.faces[0])
        runs = first + _runs(*self.links) if self.links else NO_RUNS
        return self.forward, self.backward, *self.faces, runs, self.space.strides

    def fastest_stencil(self, cap: float = np.inf) -> Stencil:
        """With the faces of any cell that is faster than `cap` slowed to that. The arrays must not be changed."""
        if cap == np.inf or cap >= self.exit_rates.max():
            return Stencil(self.stencil, np.zeros(0), np.zeros(0))
        slowing = cap / np.maximum(self.exit_rates, cap)
        factors = self.face_slowing(slowing)
        forward = self.forward * factors
        slowed = self.with_face_rates(forward, np.multiply(self.backward, factors, out=factors))
        return Stencil(slowed.stencil, np.zeros(0), slowing)

    def face_slowing(self, slowing: Array) -> Array:
        """From the factor of each cell to that of each face."""
        factors = slowing.take(self.faces[0])
        return np.minimum(factors, slowing.take(self.faces[1]), out=factors)

    def __matmul__(self, masses: Array) -> Array:
        """A m, without the source."""
        pad, cells = self.space.strides[0], self.space.size
        x, change = np.zeros((2, len(masses) + 2 * pad))
        x[pad : pad + cells] = masses[:cells]
        combine(self.stencil, cells, 1.0, x, 0.0, x, 0.0, change, 0, cells)
        if self.losses:
            change[pad : pad + cells] -= self.loss_rates() * masses[:cells]
            change[pad + cells : -pad] = self.lost(masses)[: len(masses) - cells]
        return change[pad:-pad]


def _runs(below: Array, above: Array) -> Array:
    """(run, 2): the ends of each stretch of links along which both cells go up by 1, as on a lattice's diagonals."""
    goes_on = np.zeros(len(below) + 1, bool)
    goes_on[1:-1] = (below[1:] - below[:-1] == 1) & (above[1:] - above[:-1] == 1)
    runs = np.flatnonzero(goes_on[1:] != goes_on[:-1]).reshape(-1, 2) + np.array([0, 1])
    return runs[runs[:, 1] - runs[:, 0] >= _SHORTEST_RUN]


@kernel
def _add_exits(below: Array, above: Array, forward: Array, backward: Array, rates: Array) -> None:
    for face in range(len(below)):
        rates[below[face]] += forward[face]
        rates[above[face]] += backward[face]


@kernel
def _add_loss(cells: Array, rates: Array, sink: int, state: Array, step: float, out: Array) -> None:
    total = 0.0
    for entry in range(len(cells)):
        flow = step * rates[entry] * state[cells[entry]]
        out[cells[entry]] -= flow
        total += flow
    out[sink] += total


@kernel
def combine(
    stencil: tuple[Any, ...],
    size: int,
    a: float,
    x: Array,
    b: float,
    y: Array,
    c: float,
    out: Array,
    begin: int,
    end: int,
) -> None:
    """The fused stencil: out = a·A x + b·x + c·y on the cells [begin, end) of `size`, with only the jumps of A.

    The vectors have a layer of zeros before and after.
    """
    forward, backward, below, above, runs, strides = stencil
    pad = strides[0]
    for i in range(unsigned(begin + pad), unsigned(end + pad)):
        here, flow = x[i], 0.0
        for axis in range(len(strides)):  # unrolled, since a tuple's length is part of its type
            step, upper = unsigned(strides[axis]), unsigned(axis * size) + i
            flow += forward[upper - step] * x[i - step] + backward[upper] * x[i + step]
            flow -= (forward[upper] + backward[upper - step]) * here
        out[i] = a * flow + b * here + c * y[i]
    done = pad + len(strides) * size
    for run in range(len(runs) + 1):
        first, last = (runs[run, 0], runs[run, 1]) if run < len(runs) else (len(below), len(below))
        for face in range(unsigned(done), unsigned(first)):
            low, high = unsigned(below[face] + pad), unsigned(above[face] + pad)
            flow = a * (forward[face] * x[low] - backward[face] * x[high])
            if begin <= below[face] < end:
                out[low] -= flow
            if begin <= above[face] < end:
                out[high] += flow
        for side in range(2 if first < last else 0):  # each by itself, so that it can be vectorised
            cell, sign = (above[first], a) if side else (below[first], -a)
            low, high, own = unsigned(below[first] + pad), unsigned(above[first] + pad), unsigned(cell + pad)
            for k in range(unsigned(max(begin - cell, 0)), unsigned(max(min(end - cell, last - first), 0))):
                face = unsigned(first) + k
                out[own + k] += sign * (forward[face] * x[low + k] - backward[face] * x[high + k])
        done = last
