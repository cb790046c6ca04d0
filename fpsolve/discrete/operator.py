"""The flux between two cells, and the operator built from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fpsolve.arrays import Array, inlined, kernel, unsigned
from fpsolve.elementary import exp_in_place
from fpsolve.geometry.graph import components, distinct_pairs
from fpsolve.geometry.lattice import Lattice
from fpsolve.geometry.mesh import Mesh
from fpsolve.geometry.space import Space

_STEEPEST, _FASTEST = 1e150, 1e290  # so that sums of rates stay finite


def scharfetter_gummel(rise: Array, forward: Array, backward: Array) -> None:
    """Turn rates of plain diffusion, in place, into those across faces where φ/β² goes up by `rise`.

    The factors are B(rise) and B(−rise), with B(x) = x / (eˣ − 1). Their ratio is exp(−rise), which makes the sampled
    Gibbs density an exact steady state. A rise of NaN closes the face.
    """
    _tilt(rise, exp_in_place(-np.abs(rise)), forward, backward)


@inlined
def downhill(x: float, ratio: float) -> float:
    """B(−x) for x ≥ 0, given the ratio exp(−x)."""
    return x / (1 - ratio) if x > 0.01 else 1 + x / 2 + x * x * (1 / 12 - x * x * (1 / 720 - x * x / 30240))


@kernel
def _tilt(rise: Array, boltzmann: Array, forward: Array, backward: Array) -> None:
    for face in range(len(rise)):
        x, ratio = min(abs(rise[face]), _STEEPEST), boltzmann[face]
        down = downhill(x, ratio)
        there, back = (down * ratio, down) if rise[face] > 0 else (down, down * ratio)
        forward[face] = min(forward[face] * there, _FASTEST) if ratio >= 0 else 0.0
        backward[face] = min(backward[face] * back, _FASTEST) if ratio >= 0 else 0.0


@dataclass(frozen=True, eq=False)
class Operator:
    """The generator A of a Markov chain on cell masses, dm/dt = A m, as two jump rates per face.

    After a grid's own faces may come `links` between any two cells. The masses may go on past the cells, with
    `sinks` that links lead into and never out of.
    """

    space: Space
    forward: Array
    backward: Array
    links: tuple[Array, Array] | None = None
    sinks: int = 0

    @classmethod
    def without_faces(cls, space: Space) -> "Operator":
        return cls(space, np.zeros(len(space.faces[0])), np.zeros(len(space.faces[0])))

    @classmethod
    def of_diffusion(cls, space: Space, diffusion: float) -> "Operator":
        if isinstance(space, Mesh):
            below, above, weights = space.links
            rates = (diffusion * weights / space.volumes[ends] for ends in (below, above))
            return cls.without_faces(space).with_links([(below, above, *rates)], 0)
        assert isinstance(space, Lattice)
        lines = list(enumerate(space.lines))
        forward = space.on_faces([space.along(a, diffusion / line.gaps / line.widths) for a, line in lines])
        backward = space.on_faces([space.along(a, diffusion / line.gaps / line.next_widths) for a, line in lines])
        return cls(space, forward, backward)

    @classmethod
    def of_potential(cls, space: Space, potential: Array, temperature: float) -> "Operator":
        """Nothing crosses the faces of a cell whose potential is inf."""
        operator = cls.of_diffusion(space, temperature)
        (below, above), forward, backward = operator.faces, operator.forward, operator.backward
        field = np.where(np.isfinite(potential), potential, np.nan)
        for first in range(0, len(forward), 1 << 14):  # in pieces that stay in cache
            faces = slice(first, first + (1 << 14))
            with np.errstate(over="ignore"):
                rise = (field.take(above[faces]) - field.take(below[faces])) / temperature
            scharfetter_gummel(rise, forward[faces], backward[faces])
        return operator

    def with_links(self, links: Sequence[Sequence[Array]], sinks: int) -> "Operator":
        """With more of (below, above, forward, backward)."""
        below, above = self.links or (np.zeros(0, np.int32),) * 2
        below, above, forward, backward = map(
            np.concatenate, zip((below, above, self.forward, self.backward), *links, strict=True)
        )
        return Operator(self.space, forward, backward, (below.astype(np.int32), above.astype(np.int32)), sinks)

    def with_rates(self, origins: Array, goals: Array, rates: Array) -> "Operator":
        """With more one-way rates, which are merged into one link per pair of cells."""
        moving = (origins != goals) & (rates != 0)
        origins, goals, rates = origins[moving], goals[moving], rates[moving]
        below, above, link = distinct_pairs(origins, goals, self.size)
        sums = (np.bincount(link, rates * way, len(below)) for way in (origins < goals, origins > goals))
        return self.with_links([(below, above, *sums)], self.sinks)

    @property
    def size(self) -> int:
        return self.space.size + self.sinks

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
        rates = np.zeros(self.size)
        _add_exits(*self.faces, self.forward, self.backward, rates)
        return rates

    @cached_property
    def drains(self) -> tuple[Array, Array, Array]:
        """The links into sinks, as (cell, sink, rate)."""
        (below, above), cells = self.faces, self.space.size
        links = np.flatnonzero(above >= cells) if self.sinks else np.zeros(0, int)
        return below[links], above[links] - cells, self.forward[links]

    @property
    def is_two_way(self) -> bool:
        within = self.faces[1] < self.space.size
        return bool(((self.forward > 0) == (self.backward > 0))[within].all())

    def parts(self) -> Array:
        """For each cell, a number that it shares with those that links join it to."""
        size, (below, above) = self.space.size, (ends[self.open_faces] for ends in self.faces)
        return components(below[above < size], above[above < size], size)

    def leaks(self) -> Array:
        """Each cell's rate into the sinks."""
        cells, _, rates = self.drains
        return np.bincount(cells, rates, self.space.size)

    def outflow(self, masses: Array) -> Array:
        """Into each sink, from masses (…, cell)."""
        return masses.take(self.drains[0], -1) @ self._drain_rates

    @cached_property
    def _drain_rates(self) -> Array:
        _, sinks, rates = self.drains
        return rates[:, None] * (sinks[:, None] == np.arange(self.sinks))

    @cached_property
    def stencil(self) -> tuple[Any, ...]:
        """The operator as `combine` takes it."""
        return self.forward, self.backward, *self.faces, self.space.strides

    def __matmul__(self, masses: Array) -> Array:
        pad = self.space.strides[0]
        x, change = np.zeros((2, len(masses) + 2 * pad))
        x[pad:-pad] = masses
        combine(self.stencil, self.space.size, 1.0, x, 0.0, x, 0.0, change, 0, len(masses))
        return change[pad:-pad]


@kernel
def _add_exits(below: Array, above: Array, forward: Array, backward: Array, rates: Array) -> None:
    for face in range(len(below)):
        rates[below[face]] += forward[face]
        rates[above[face]] += backward[face]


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
    """out = a·A x + b·x + c·y on [begin, end), for `size` cells. The vectors have a layer of zeros before and after."""
    forward, backward, below, above, strides = stencil
    pad = strides[0]
    for i in range(unsigned(max(begin, size) + pad), unsigned(end + pad)):
        out[i] = b * x[i] + c * y[i]
    for i in range(unsigned(begin + pad), unsigned(min(end, size) + pad)):
        here, flow = x[i], 0.0
        for axis in range(len(strides)):  # unrolled, since a tuple's length is part of its type
            step, upper = unsigned(strides[axis]), unsigned(axis * size) + i
            flow += forward[upper - step] * x[i - step] + backward[upper] * x[i + step]
            flow -= (forward[upper] + backward[upper - step]) * here
        out[i] = a * flow + b * here + c * y[i]
    for face in range(pad + len(strides) * size, len(below)):
        low, high = below[face], above[face]
        flow = a * (forward[face] * x[low + pad] - backward[face] * x[high + pad])
        if begin <= low < end:
            out[low + pad] -= flow
        if begin <= high < end:
            out[high + pad] += flow
