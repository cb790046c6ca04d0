"""The generator of a gradient flow on a grid, symmetrised. That takes one number per face and no index arrays.

With s = √(Gibbs mass), detailed balance makes A symmetric on m/s. Its entry for a face, the coupling, is the geometric
mean of the two rates; the rate from cell i to j is then coupling · sⱼ/sᵢ. Scaling cell by cell costs no digits. Losses
lie on the diagonal, and so keep the symmetry.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fpsolve.generators.domain import Domain
from fpsolve.generators.generator import NO_RUNS, Generator, Loss, Stencil
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array, aligned_empty, inlined, kernel, unsigned
from fpsolve.runtime.elementary import exp_in_place
from fpsolve.runtime.machine import fits_in_memory
from fpsolve.runtime.passes import elementwise, over_cells, reduced, scale

_FEWEST_CELLS = 2000  # on fewer, making the couplings costs more than they save
_DEEPEST = 1300  # the range of φ/β² over which neither s nor a coupling underflows
_LOG_TOP = 200  # of s, which leaves m/s room on both sides
_MOST_RATE = 1e20

_UNCAPPED: WeakKeyDictionary[Domain, Stencil] = WeakKeyDictionary()  # which the series and the observables share


def gradient_generator(domain: Domain) -> Generator:
    """That of the domain's own potential: symmetrised, where that form exists and pays."""
    space = domain.space
    if not isinstance(space, Lattice) or domain.mobility_generator or space.size < _FEWEST_CELLS or space.ndim == 1:
        return domain.generator
    rates = np.concatenate([domain.temperature / line.widths**2 for line in space.lines])
    depth = (domain.ceiling - domain.floor) / domain.temperature
    depth -= 2 * math.log(domain.multipliers.min(where=domain.multipliers > 0, initial=1))
    is_in_range = depth < _DEEPEST and np.abs(np.log(rates)).max() < math.log(_MOST_RATE)
    return SymmetrisedGenerator(domain) if is_in_range else domain.generator


class SymmetrisedGenerator(Generator):
    """The two rates of each face are made only if someone asks for them."""

    def __init__(self, domain: Domain, losses: Sequence[Loss] = (), source: Array | None = None) -> None:
        self._domain, self.space, self.links, self.losses, self.source = domain, domain.space, None, losses, source

    @cached_property
    def forward(self) -> Array:  # type: ignore[override]
        return self._domain.generator.forward

    @cached_property
    def backward(self) -> Array:  # type: ignore[override]
        return self._domain.generator.backward

    def with_exchange(self, losses: Sequence[Loss], source: Array | None = None) -> Generator:
        return SymmetrisedGenerator(self._domain, losses, source)

    @property
    def exit_rates(self) -> Array:
        of_jumps = self.fastest_stencil().arrays[1]
        return of_jumps + self.loss_rates() if self.losses else of_jumps

    @property
    def active_cells(self) -> int:
        return int(np.count_nonzero(self._domain.inside))

    def closed_axes(self) -> list[int]:
        return []

    def fastest_stencil(self, cap: float = math.inf) -> Stencil:
        """Its arrays are (couplings, the jumps' exit rates, cells below and above the seams, no runs, strides)."""
        if (uncapped := _UNCAPPED.get(self._domain)) is None:
            uncapped = _UNCAPPED[self._domain] = self._new_stencil(math.inf)
        if cap == math.inf or cap >= reduced(np.maximum, self.exit_rates):
            return uncapped
        if not fits_in_memory(4 * uncapped.arrays[0].nbytes):  # the two then take turns
            _UNCAPPED.pop(self._domain, None)
        del uncapped
        return self._new_stencil(cap)

    def _new_stencil(self, cap: float) -> Stencil:
        domain, lattice = self._domain, self._domain.lattice
        lines, top = list(enumerate(lattice.lines)), domain.floor + 2 * _LOG_TOP * domain.temperature
        roots = elementwise(lambda values: exp_in_place((top - values) / (2 * domain.temperature)), domain.potential)
        if domain.has_walls:
            roots[~domain.inside] = 1
        depths = (np.sqrt(np.multiply(*lattice.depths(axis))) for axis, _ in lines)
        couplings = lattice.on_faces(
            [domain.temperature / lattice.distances(a) / each for a, each in enumerate(depths)]
        )
        stencil = couplings, aligned_empty(lattice.size), *lattice.seams, NO_RUNS, lattice.strides
        over_cells(_apply_weights, lattice.size, stencil, domain.potential, domain.temperature, roots)
        couplings[domain.barrier_faces] *= domain.multipliers
        if not lattice.is_plain:
            roots *= np.sqrt(lattice.volumes / lattice.volumes.max())
        for axis, line in lines if lattice.is_plain else ():
            if np.ptp(line.widths) > 1e-13 * line.widths[0]:
                scale(roots.reshape(lattice.shape), lattice.along(axis, np.sqrt(line.widths / line.widths.max())))
        over_cells(_sum_exits, lattice.size, stencil, roots)
        if cap == math.inf:
            return Stencil(stencil, roots, np.zeros(0))
        exits = stencil[1] + self.loss_rates() if self.losses else stencil[1]
        slowing = elementwise(lambda rates: cap / np.maximum(rates, cap), exits)
        over_cells(_slow, lattice.size, stencil, slowing)
        over_cells(_sum_exits, lattice.size, stencil, roots)
        return Stencil(stencil, roots, slowing)


@inlined
def _symmetric_weight(peclet: float, one: float, other: float) -> float:
    """√(B(x) B(−x)) = (x/2) / sinh(x/2) for the Bernoulli function B, from the roots at a face's ends. 0 at a wall."""
    x, xx, ratio = abs(peclet), peclet * peclet, min(one, other) / max(one, other)
    series = 1 - xx * (1 / 24 - xx * (7 / 5760 - xx * (31 / 967680 - xx * 127 / 154828800)))
    return series if x < 0.2 else x * ratio / (1 - ratio * ratio) if x < math.inf else 0.0


@kernel
def _apply_weights(
    stencil: tuple[Any, ...], potential: Array, temperature: float, roots: Array, begin: int, end: int
) -> None:
    """To the upper faces of the cells [begin, end)."""
    couplings, _, below, above, _, strides = stencil
    size, inverse_temperature = len(roots), 1 / temperature
    for axis in range(len(strides)):
        slot, step = unsigned(strides[0] + axis * size), unsigned(strides[axis])
        for i in range(unsigned(begin), unsigned(min(end, size - strides[axis]))):
            couplings[slot + i] *= _symmetric_weight(
                (potential[i + step] - potential[i]) * inverse_temperature, roots[i], roots[i + step]
            )
    for seam in range(len(below) * begin // size, len(below) * end // size):  # their share of the seams
        i, j = below[seam], above[seam]
        couplings[seam - len(below)] *= _symmetric_weight(
            (potential[j] - potential[i]) * inverse_temperature, roots[i], roots[j]
        )


@kernel
def _sum_exits(stencil: tuple[Any, ...], roots: Array, begin: int, end: int) -> None:
    """From the very couplings and roots that are used, so that mass is kept to round-off."""
    couplings, exits, below, above, _, strides = stencil
    size = len(roots)
    for i in range(unsigned(begin), unsigned(end)):
        exits[i] = 0
    for axis in range(len(strides)):
        slot, step = unsigned(strides[0] + axis * size), unsigned(strides[axis])
        for i in range(unsigned(begin), unsigned(min(end, size - strides[axis]))):
            exits[i] += couplings[slot + i] * roots[i + step]
        for i in range(unsigned(max(begin, strides[axis])), unsigned(end)):
            exits[i] += couplings[slot + i - step] * roots[i - step]
    for seam in range(len(below)):
        if begin <= below[seam] < end:
            exits[below[seam]] += couplings[seam - len(below)] * roots[above[seam]]
        if begin <= above[seam] < end:
            exits[above[seam]] += couplings[seam - len(below)] * roots[below[seam]]
    for i in range(unsigned(begin), unsigned(end)):
        exits[i] /= roots[i]


@kernel
def _slow(stencil: tuple[Any, ...], slowing: Array, begin: int, end: int) -> None:
    couplings, _, below, above, _, strides = stencil
    size = len(slowing)
    for axis in range(len(strides)):
        slot, step = unsigned(strides[0] + axis * size), unsigned(strides[axis])
        for i in range(unsigned(begin), unsigned(min(end, size - strides[axis]))):
            couplings[slot + i] *= min(slowing[i], slowing[i + step])
    for seam in range(len(below) * begin // size, len(below) * end // size):
        couplings[seam - len(below)] *= min(slowing[below[seam]], slowing[above[seam]])


@kernel
def combine_symmetric(
    stencil: tuple[Any, ...], a: float, x: Array, b: float, y: Array | None, out: Array, begin: int, end: int
) -> None:
    """out = a·A x + b·x − y, as `generator.combine`. With no `y`, `out` stands for it."""
    couplings, exits, below, above, _, strides = stencil
    pad, size = unsigned(strides[0]), len(exits)
    for cell in range(unsigned(begin), unsigned(end)):
        i = cell + pad
        flow = -exits[cell] * x[i]
        for axis in range(len(strides)):
            step, upper = unsigned(strides[axis]), unsigned(axis * size) + i
            flow += couplings[upper - step] * x[i - step] + couplings[upper] * x[i + step]
        out[i] = a * flow + b * x[i] - (out[i] if y is None else y[i])
    for seam in range(len(below)):
        low, high, coupling = below[seam], above[seam], a * couplings[seam - len(below)]
        if begin <= low < end:
            out[low + strides[0]] += coupling * x[high + strides[0]]
        if begin <= high < end:
            out[high + strides[0]] += coupling * x[low + strides[0]]
