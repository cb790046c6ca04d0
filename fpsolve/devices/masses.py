"""A frame that stays on the devices, and a grid and a domain that measure it there.

They stand in for NumPy's masses, a `Lattice` and a `Domain`, so that the observables and the error estimate are the
default engine's own.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from fpsolve.devices.cells import Cells
from fpsolve.devices.layout import Layout, Sharded, Static, compiled, fetch
from fpsolve.generators.domain import Domain
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.remote import RemoteArray, RemoteMasses


@dataclass(frozen=True, eq=False)
class DeviceMasses(RemoteMasses):
    """As an array (frame, cell) of one frame. It has a part for each state, which is to be multiplied by `scale`."""

    cells: Cells
    parts: tuple[Sharded, ...]
    scale: float = 1.0
    _marginals: dict[tuple[int, ...], Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return 1

    def __getitem__(self, frame: object) -> Self:
        return self

    def __mul__(self, factors: Array) -> Self:
        return replace(self, scale=self.scale * factors.item())

    def __truediv__(self, scales: Array) -> Self:
        return replace(self, scale=self.scale / scales.item())

    def sum(self, axis: int) -> Array:
        return self.marginal([]).sum(keepdims=True)

    def marginal(self, axes: Sequence[int]) -> Array:
        """(state, cells of these axes)."""
        known, kept = self._marginals, tuple(axes)
        if not known:
            along_axes = fetch(_along_each_axis(self.cells.layout, self.parts))
            known |= {(axis,): each for axis, each in enumerate(along_axes)} | {(): along_axes[0].sum(axis=1)}
        if kept not in known:
            known[kept] = fetch(_marginal(self.cells.layout, self.parts, Static(kept, kept)))
        return self.scale * known[kept]

    def distance(self, others: "DeviceMasses") -> Array:
        return fetch(_distance(self.cells.layout, self.parts, self.scale, others.parts, others.scale)).reshape(1)

    def densities(self, unit: float, leading: tuple[int, ...]) -> "DeviceField":
        return DeviceField(self.cells.layout, _densities(self.cells, self.parts, unit * self.scale), leading)


class DeviceField(RemoteArray):
    """Values on the grid, after some `leading` dimensions: one frame, or a part for each state."""

    def __init__(self, layout: Layout, parts: Sequence[Sharded], leading: tuple[int, ...] = ()) -> None:
        self._layout, self._parts, self._leading, self.shape = layout, parts, leading, (*leading, *layout.shape)

    def __getitem__(self, frame: int | slice) -> "DeviceField":
        return self if isinstance(frame, slice) else DeviceField(self._layout, self._parts, self._leading[1:])

    def pieces(self) -> Iterator[Array]:
        return (piece for part in self._parts for piece in self._layout.pieces(part))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        if len(self._parts) > 1 or self._layout.mesh.size > 1:
            return super().__array__()
        return np.array(fetch(self._parts[0]), copy=copy).reshape(self.shape)  # at one go, with no copy of ours

    def reduced(self, function: Callable[[Array], Array]) -> Array:
        return fetch(_reduced(self._layout, self._parts, Static(function, function)))


class DeviceVectors(RemoteArray):
    """(space, axis), from a part for each axis."""

    def __init__(self, layout: Layout, parts: Sequence[Sharded], scale: float = 1.0) -> None:
        self._layout, self._parts, self._scale, self.shape = layout, parts, scale, (*layout.shape, len(parts))

    def __rmul__(self, factor: float) -> "DeviceVectors":
        return DeviceVectors(self._layout, self._parts, factor * self._scale)

    def pieces(self) -> Iterator[Array]:
        every = zip(*map(self._layout.pieces, self._parts), strict=True)
        return (self._scale * np.stack(each, axis=-1) for each in every)

    def reduced(self, function: Callable[[Array], Array]) -> Array:
        raise NotImplementedError  # it is only stored


@dataclass(frozen=True, eq=False)
class DeviceLattice(Lattice):
    def marginal(self, masses: Any, axes: Sequence[int]) -> Array:
        return masses.marginal(axes)

    def populations(self, masses: Any) -> Array:
        return masses.marginal([])[None]

    def over_states(self, masses: Any) -> Any:
        return masses  # whose moments are over all of them

    def moments(self, masses: Any) -> tuple[Array, Array]:
        """The mean is found first, so that the covariance loses no digits."""
        mean = np.array([masses.marginal([axis]).sum(axis=0) @ line.centres for axis, line in enumerate(self.lines)])
        powers = [np.vander(line.centres - x, 3, increasing=True) for line, x in zip(self.lines, mean, strict=True)]
        sums = masses.scale * fetch(_contracted(masses.cells.layout, masses.parts, powers))
        orders = np.eye(self.ndim, dtype=int)
        return mean[None], sums[*np.moveaxis(orders[:, None] + orders, -1, 0)][None]


@dataclass(frozen=True, eq=False, kw_only=True)
class DeviceDomain(Domain):
    """It holds no `potential`."""

    cells: Cells

    @cached_property
    def has_walls(self) -> bool:
        return self.cells.shares is not None

    @cached_property
    def inside(self) -> Array:
        """Only for what a result stores, since with an obstacle the host then has it whole."""
        return fetch(self.cells.shares).ravel() > 0 if self.has_walls else np.broadcast_to(True, self.space.size)

    @cached_property
    def is_cut(self) -> bool:
        return self.cells.has_cut_cells()

    def stored_volumes(self) -> Any:
        lattice = self.lattice
        if self.has_walls or lattice.coordinates or not all(line.is_even for line in lattice.lines):
            return DeviceField(self.cells.layout, [_volumes(self.cells)])
        return np.broadcast_to(np.prod(lattice.lengths / lattice.shape), lattice.shape)

    def named_barriers(self) -> tuple[Array, Array]:
        return self.cells.narrowed_faces()


@compiled
def _along_each_axis(layout: Layout, parts: Sequence[Any]) -> list[Any]:
    """Only the first two sums pass over all the cells."""
    found = []
    for _ in layout.shape:
        found.append(jnp.stack([each.sum(axis=range(1, each.ndim)) for each in parts]))
        parts = [each.sum(axis=0) for each in parts]
    return found


@compiled
def _marginal(layout: Layout, parts: Sequence[Any], axes: Static[tuple[int, ...]]) -> Any:
    return jnp.stack([jnp.einsum(each, range(each.ndim), axes.value) for each in parts])


@compiled
def _contracted(layout: Layout, parts: Sequence[Any], matrices: Sequence[Any]) -> Any:
    return contracted(sum(parts[1:], parts[0]), matrices)


def contracted(values: Any, matrices: Sequence[Any]) -> Any:
    """With a matrix (cell, column) along each axis."""
    return reduce(lambda table, matrix: jnp.tensordot(table, matrix, (0, 0)), matrices, values)


@compiled
def _distance(layout: Layout, parts: Sequence[Any], scale: Any, others: Sequence[Any], their_scale: Any) -> Any:
    return sum(abs(scale * own - their_scale * other).sum() for own, other in zip(parts, others, strict=True))


@compiled
def _densities(cells: Cells, parts: Sequence[Any], unit: Any) -> list[Any]:
    return [each * (unit / cells.volumes) for each in parts]


@compiled
def _volumes(cells: Cells) -> Any:
    return jnp.broadcast_to(cells.volumes * cells.inside, cells.lattice.shape)


@compiled
def _reduced(layout: Layout, parts: Sequence[Any], function: Static[Callable[[Any], Any]]) -> Any:
    return function.value(sum(parts[1:], parts[0])[None])
