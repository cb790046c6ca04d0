"""The flux between two cells, and the operator built from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fpsolve.arrays import Array, kernel, unsigned
from fpsolve.geometry.lattice import Lattice

_FASTEST_RATE = 1e290


def scharfetter_gummel(rise: Array) -> tuple[Array, Array]:
    """Factors on the rates forward and backward across a face where φ/β² goes up by `rise`.

    Their ratio is exp(−rise), which makes the sampled Gibbs density an exact steady state.
    """
    height = np.clip(np.abs(rise), 1e-300, 1e150)
    down = height / -np.expm1(-height)
    up = down * np.exp(-height)
    return np.where(rise > 0, up, down), np.where(rise > 0, down, up)


@dataclass(frozen=True, eq=False)
class Operator:
    """The generator A of a Markov chain on cell masses, dm/dt = A m, as two jump rates per face."""

    lattice: Lattice
    forward: Array
    backward: Array

    @classmethod
    def of_potential(cls, lattice: Lattice, potential: Array, temperature: float, closed: Array) -> "Operator":
        """Nothing crosses the `closed` faces, or those of a cell whose potential is inf."""
        field = potential.reshape(lattice.shape)
        forward, backward = [], []
        for axis, line in enumerate(lattice.lines):
            with np.errstate(all="ignore"):
                rise = np.roll(field, -1, axis) - field
                blocked = ~np.isfinite(rise)
                up, down = scharfetter_gummel(rise / temperature)
                for rates, factor, widths in ((forward, up, line.widths), (backward, down, line.next_widths)):
                    factor *= lattice.along(axis, temperature / line.gaps / widths)
                    factor[blocked] = 0
                    rates.append(np.minimum(factor, _FASTEST_RATE, out=factor))
        operator = cls(lattice, lattice.on_faces(forward), lattice.on_faces(backward))
        operator.forward[closed] = operator.backward[closed] = 0
        return operator

    @cached_property
    def open_faces(self) -> Array:
        return np.flatnonzero(self.forward + self.backward)

    @cached_property
    def exit_rates(self) -> Array:
        """The total rate out of each cell, which is minus the diagonal."""
        rates = np.zeros(self.lattice.size)
        _add_exits(*self.lattice.faces, self.forward, self.backward, rates)
        return rates

    @cached_property
    def stencil(self) -> tuple[Array, ...]:
        """The operator as `add_regular_flow` and `add_irregular_flow` take it."""
        return self.forward, self.backward, self.lattice.strides, *self.lattice.faces

    def __matmul__(self, masses: Array) -> Array:
        change = np.zeros_like(masses)
        add_regular_flow(self.stencil, masses, 1.0, change, 0, len(masses))
        add_irregular_flow(self.stencil, masses, 1.0, change, 0, len(masses))
        return change


@kernel
def _add_exits(below: Array, above: Array, forward: Array, backward: Array, rates: Array) -> None:
    for face in range(len(below)):
        rates[below[face]] += forward[face]
        rates[above[face]] += backward[face]


@kernel
def add_regular_flow(stencil: tuple[Array, ...], x: Array, scale: float, out: Array, begin: int, end: int) -> None:
    """out += scale · A x on the cells [begin, end), through the faces that lie at a fixed stride."""
    forward, backward, strides, _, _ = stencil
    for axis in range(len(strides)):
        stride, slot = unsigned(strides[axis]), unsigned(axis * len(x))
        for i in range(unsigned(begin), unsigned(min(end, len(x) - strides[axis]))):
            out[i] -= scale * (forward[slot + i] * x[i] - backward[slot + i] * x[i + stride])
        for i in range(unsigned(max(begin - strides[axis], 0)), unsigned(max(end - strides[axis], 0))):
            out[i + stride] += scale * (forward[slot + i] * x[i] - backward[slot + i] * x[i + stride])


@kernel
def add_irregular_flow(stencil: tuple[Array, ...], x: Array, scale: float, out: Array, begin: int, end: int) -> None:
    """The same through the remaining faces."""
    forward, backward, strides, below, above = stencil
    for face in range(len(strides) * len(x), len(below)):
        i, j = below[face], above[face]
        flow = scale * (forward[face] * x[i] - backward[face] * x[j])
        if begin <= i < end:
            out[i] -= flow
        if begin <= j < end:
            out[j] += flow
