"""A landscape's operator in symmetric form, which takes one number per face and no index arrays.

With s = √(Gibbs mass), detailed balance makes A symmetric on m/s. Its entry for a face is the geometric mean of the two
rates, which we call a bond; the rate from cell i to j is then bond · sⱼ/sᵢ. Scaling cell by cell costs no digits.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from fpsolve.arrays import Array, inlined, kernel, unsigned
from fpsolve.discrete.landscape import Landscape
from fpsolve.discrete.operator import Operator
from fpsolve.elementary import exp_in_place
from fpsolve.geometry.lattice import Lattice
from fpsolve.machine import LARGE

_FEWEST_CELLS = 2000  # on fewer, making the bonds costs more than they save
_DEEPEST = 1300  # the range of φ/β² over which neither s nor a bond underflows
_LOG_TOP = 200  # of s, which leaves m/s room on both sides
_MOST_RATE = 1e20


class Bonds(NamedTuple):
    """`stencil` is (bonds, exit rates, cells below the seams, cells above them, strides)."""

    stencil: tuple[Any, ...]
    roots: Array
    slowed: Array  # whether each cell was faster than the cap


_UNCAPPED: WeakKeyDictionary[Landscape, Bonds] = WeakKeyDictionary()  # which the series and the observer share


@dataclass(frozen=True, eq=False)
class Balanced:
    """On a large grid it keeps no arrays, since they take only as long to make as a few products with them."""

    landscape: Landscape
    links = None
    sinks = 0

    @classmethod
    def of(cls, landscape: Landscape) -> "Balanced | None":
        """None where the form does not exist or does not pay."""
        space = landscape.space
        if not isinstance(space, Lattice) or landscape.mobile or space.size < _FEWEST_CELLS or space.ndim == 1:
            return None
        rates = np.concatenate([landscape.temperature / line.widths**2 for line in space.lines])
        top = landscape.potential.max(where=landscape.inside, initial=-np.inf)
        depth = (top - landscape.potential.min()) / landscape.temperature
        depth -= 2 * math.log(landscape.openings.min(where=landscape.openings > 0, initial=1))
        return cls(landscape) if depth < _DEEPEST and np.abs(np.log(rates)).max() < math.log(_MOST_RATE) else None

    @property
    def space(self) -> Lattice:
        return self.landscape.lattice

    @property
    def size(self) -> int:
        return self.space.size

    @property
    def operator(self) -> Operator:
        return self.landscape.operator

    @property
    def exit_rates(self) -> Array:
        return self.bonds().stencil[1]

    @cached_property
    def _floor(self) -> float:
        return float(self.landscape.potential.min())

    def bonds(self, cap: float = math.inf) -> Bonds:
        """With the faces of cells faster than `cap` slowed, as by `calming.capped`. They must not be changed."""
        if self.size > LARGE:
            return self._make_bonds(cap)
        if self.landscape not in _UNCAPPED:
            _UNCAPPED[self.landscape] = self._make_bonds(math.inf)
        bonds = _UNCAPPED[self.landscape]
        return bonds if cap == math.inf or cap >= bonds.stencil[1].max() else self._make_bonds(cap)

    def _make_bonds(self, cap: float) -> Bonds:
        landscape, lattice, lines = self.landscape, self.space, list(enumerate(self.space.lines))
        roots = np.subtract(self._floor + 2 * _LOG_TOP * landscape.temperature, landscape.potential)
        roots /= 2 * landscape.temperature
        exp_in_place(roots)
        if landscape.has_walls:
            roots[~landscape.inside] = 1
        plain = (landscape.temperature / line.gaps / np.sqrt(line.widths * line.next_widths) for _, line in lines)
        bonds = lattice.on_faces([lattice.along(axis, rates) for axis, rates in enumerate(plain)])
        stencil = bonds, np.empty(self.size), *lattice.seams, lattice.strides
        _tilt(stencil, landscape.potential, landscape.temperature, roots)
        bonds[landscape.hindered] *= landscape.openings
        for axis, line in lines:
            if np.ptp(line.widths) > 1e-13 * line.widths[0]:
                roots.reshape(lattice.shape)[...] *= lattice.along(axis, np.sqrt(line.widths / line.widths.max()))
        _sum_exits(stencil, roots)
        if (slowed := stencil[1] > cap).any():
            _slow(stencil, cap)
            _sum_exits(stencil, roots)
        return Bonds(stencil, roots, slowed)


Chain = Operator | Balanced


def as_operator(chain: Chain) -> Operator:
    return chain.operator if isinstance(chain, Balanced) else chain


@inlined
def _tilted(rise: float, one: float, other: float) -> float:
    """√(B(x) B(−x)) = (x/2) / sinh(x/2), from the roots at a face's two ends. It is 0 at a wall."""
    x, xx, ratio = abs(rise), rise * rise, min(one, other) / max(one, other)
    series = 1 - xx * (1 / 24 - xx * (7 / 5760 - xx * (31 / 967680 - xx * 127 / 154828800)))
    return series if x < 0.2 else x * ratio / (1 - ratio * ratio) if x < math.inf else 0.0


@kernel
def _tilt(stencil: tuple[Any, ...], potential: Array, temperature: float, roots: Array) -> None:
    bonds, _, below, above, strides = stencil
    size, coldness = len(roots), 1 / temperature
    for axis in range(len(strides)):
        slot, step = unsigned(strides[0] + axis * size), unsigned(strides[axis])
        for i in range(unsigned(size) - step):
            bonds[slot + i] *= _tilted((potential[i + step] - potential[i]) * coldness, roots[i], roots[i + step])
    for seam in range(len(below)):
        i, j = below[seam], above[seam]
        bonds[seam - len(below)] *= _tilted((potential[j] - potential[i]) * coldness, roots[i], roots[j])


@kernel
def _sum_exits(stencil: tuple[Any, ...], roots: Array) -> None:
    """From the very bonds and roots that are used, so that mass is kept to round-off."""
    bonds, exits, below, above, strides = stencil
    size = len(roots)
    exits[:] = 0
    for axis in range(len(strides)):
        slot, step = unsigned(strides[0] + axis * size), unsigned(strides[axis])
        for i in range(unsigned(size) - step):
            exits[i] += bonds[slot + i] * roots[i + step]
        for i in range(unsigned(size) - step):
            exits[i + step] += bonds[slot + i] * roots[i]
    for seam in range(len(below)):
        exits[below[seam]] += bonds[seam - len(below)] * roots[above[seam]]
        exits[above[seam]] += bonds[seam - len(below)] * roots[below[seam]]
    for i in range(size):
        exits[i] /= roots[i]


@kernel
def _slow(stencil: tuple[Any, ...], cap: float) -> None:
    bonds, exits, below, above, strides = stencil
    size = len(exits)
    for axis in range(len(strides)):
        slot, step = unsigned(strides[0] + axis * size), unsigned(strides[axis])
        for i in range(unsigned(size) - step):
            bonds[slot + i] *= cap / max(exits[i], exits[i + step], cap)
    for seam in range(len(below)):
        bonds[seam - len(below)] *= cap / max(exits[below[seam]], exits[above[seam]], cap)


@kernel
def combine_bonds(
    stencil: tuple[Any, ...], a: float, x: Array, b: float, y: Array | None, out: Array, begin: int, end: int
) -> None:
    """out = a·A x + b·x − y, as `operator.combine`. With no `y`, `out` stands for it."""
    bonds, exits, below, above, strides = stencil
    pad, size = unsigned(strides[0]), len(exits)
    for cell in range(unsigned(begin), unsigned(end)):
        i = cell + pad
        flow = -exits[cell] * x[i]
        for axis in range(len(strides)):
            step, upper = unsigned(strides[axis]), unsigned(axis * size) + i
            flow += bonds[upper - step] * x[i - step] + bonds[upper] * x[i + step]
        out[i] = a * flow + b * x[i] - (out[i] if y is None else y[i])
    for seam in range(len(below)):
        low, high, bond = below[seam], above[seam], a * bonds[seam - len(below)]
        if begin <= low < end:
            out[low + strides[0]] += bond * x[high + strides[0]]
        if begin <= high < end:
            out[high + strides[0]] += bond * x[low + strides[0]]
