"""How a grid is cut into one block for each device, and the compiling of functions that act on the whole of it.

JAX keeps an array on several devices only in equal blocks. So between calls an array is padded, as a `Sharded`. Within
a `compiled` function it has its true shape, and XLA exchanges the layers that a shift needs.
"""

import math
import re
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from typing import Any, Generic, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.tree_util import register_dataclass, register_static

from fpsolve.errors import SolverError
from fpsolve.mesh.space import Boundary
from fpsolve.runtime.arrays import Array, Function
from fpsolve.runtime.threads import in_parallel

Value = TypeVar("Value")
Box = tuple[slice, ...]

LOST_PROCESS = "another process has stopped or cannot be reached; every finished frame is kept, and --resume goes on"
_PIECE = 1 << 21  # cells that pass through the host at once
_LAUNCH = threading.RLock()  # devices that wait for each other must be given their work in one order


@contextmanager
def launching() -> Iterator[None]:
    """For any work on the devices. It is in float64, whatever JAX's own setting."""
    try:
        with _LAUNCH, jax.enable_x64(True):
            yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            raise SolverError("a device is out of memory; use fewer cells or more devices") from error
        if jax.process_count() > 1 and re.search("gloo|nccl|UNAVAILABLE", str(error), re.IGNORECASE):
            raise SolverError(LOST_PROCESS) from error
        raise


def static() -> Any:
    """For a field of a registered dataclass that is no array, and so is compiled in."""
    return field(metadata={"static": True})


@register_static
@dataclass(frozen=True)
class Static(Generic[Value]):
    """An argument that is compiled in. A later one with the same `key` finds the code compiled."""

    key: Hashable
    value: Value = field(compare=False)


@register_dataclass
@dataclass(frozen=True)
class Sharded:
    """An array that broadcasts to a grid, with zeros after its true `shape`."""

    padded: Any
    shape: tuple[int, ...] = static()


def block_counts(shape: Sequence[int], devices: int) -> tuple[int, ...]:
    """Along each axis. The blocks are about cubes, but long in the last axis, which is contiguous."""
    counts, factor = [1] * len(shape), 2
    while devices > 1:
        while devices % factor:
            factor += 1
        lengths = np.array(shape) / counts
        lengths[-1] /= 2
        counts[int(lengths.argmax())] *= factor
        devices //= factor
    return tuple(counts)


@register_static
@dataclass(frozen=True)
class Layout:
    """The `mesh` of devices has an axis for each of the grid's."""

    shape: tuple[int, ...]
    mesh: Mesh

    @classmethod
    def of(cls, shape: Sequence[int], like: Sequence[int] | None = None) -> Self:
        """On all devices. Grids that are cut `like` the same shape have their blocks in the same places."""
        devices = np.array(jax.devices()).reshape(block_counts(like or shape, jax.device_count()))
        return cls(tuple(shape), Mesh(devices, tuple(f"axis{axis}" for axis in range(len(shape)))))

    @classmethod
    def unplaced(cls, shape: Sequence[int]) -> Self:
        """For a computation that the user's own `jax.jit` places."""
        return cls(tuple(shape), None)

    @property
    def layout(self) -> Self:
        return self

    @property
    def counts(self) -> tuple[int, ...]:
        return self.mesh.devices.shape

    def total(self, values: Any, side: Boundary | None = None) -> Any:
        """Over all the cells, or those at a side, of values that broadcast to them."""
        cells = math.prod(self.shape) // (self.shape[side.axis] if side and side.side else 1)
        return values.sum() * (cells // values.size)

    def sharding(self, shape: Sequence[int] = (), whole_axis: int | None = None) -> NamedSharding:
        axes = enumerate(zip(shape, self.mesh.axis_names, strict=False))
        names = (name if cells > 1 and axis != whole_axis else None for axis, (cells, name) in axes)
        return NamedSharding(self.mesh, PartitionSpec(*names))

    def padded_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(-(-n // count) * count if n > 1 else 1 for n, count in zip(shape, self.counts, strict=True))

    def sharded(self, values: Any, whole_axis: int | None = None) -> Sharded:
        """Within a compiled function. Each device gets the whole of a `whole_axis`."""
        margins = [(0, padded - n) for padded, n in zip(self.padded_shape(values.shape), values.shape, strict=True)]
        padded = lax.with_sharding_constraint(jnp.pad(values, margins), self.sharding(values.shape, whole_axis))
        return Sharded(padded, values.shape)

    def spread(self, values: Any, whole_axis: int | None = None) -> Any:
        """The same values. What is computed from them is then shared among the devices, and not at compile time."""
        return values if self.mesh is None else unpadded(lax.optimization_barrier(self.sharded(values, whole_axis)))

    def results(self, tree: Any) -> Any:
        """What broadcasts to the grid stays in blocks. Every device gets a copy of all else."""

        def placed(values: Any) -> Any:
            sizes = zip(jnp.shape(values), self.shape, strict=False)
            if jnp.ndim(values) == len(self.shape) and all(size in (1, cells) for size, cells in sizes):
                return self.sharded(jnp.asarray(values))
            return lax.with_sharding_constraint(values, self.sharding())

        return jax.tree.map(placed, tree)

    def local_blocks(self) -> dict[Any, Box]:
        """By each of this process's devices, within the padded shape."""
        padded = self.padded_shape(self.shape)
        boxes = self.sharding(self.shape).addressable_devices_indices_map(padded).items()
        return {
            device: tuple(slice(*part.indices(n)[:2]) for part, n in zip(box or (), padded, strict=True))
            for device, box in boxes
        }

    def from_blocks(self, blocks: Sequence[Array]) -> Sharded:
        """From one for each of the `local_blocks`."""
        with launching():
            parts = [jax.device_put(*each) for each in zip(blocks, self.local_blocks(), strict=True)]
            whole = jax.make_array_from_single_device_arrays(
                self.padded_shape(self.shape), self.sharding(self.shape), parts
            )
        return Sharded(whole, self.shape)

    def from_boxes(self, function: Callable[[Box], Iterable[Array]], count: int = 1) -> list[Sharded]:
        """So many arrays, of which the host gives the part in any box. A process asks only for its own."""
        every = []
        for block in self.local_blocks().values():
            values = np.zeros((count, *(part.stop - part.start for part in block)))
            first, *others = (slice(part.start, min(part.stop, n)) for part, n in zip(block, self.shape, strict=True))

            def fill(rows: slice, values: Array = values, first: slice = first, others: Any = others) -> None:
                within = slice(rows.start - first.start, rows.stop - first.start)
                for whole, part in zip(values, function((rows, *others)), strict=True):
                    whole[within, *(slice(each.stop - each.start) for each in others)] = part

            if all(part.start < part.stop for part in (first, *others)):
                step = max(_PIECE // values[0, 0].size, 1)
                in_parallel(fill, [slice(k, min(k + step, first.stop)) for k in range(first.start, first.stop, step)])
            every.append(values)
        return [self.from_blocks(blocks) for blocks in zip(*every, strict=True)]

    def put(self, values: Array) -> Sharded:
        """An array that the host has whole."""
        return self.from_boxes(lambda box: [values[box]])[0]

    def copied(self, values: Array) -> Any:
        """To every device, as a compiled function returns them. It is then not compiled again for its own results."""
        with launching():
            return jax.make_array_from_callback(values.shape, self.sharding(), values.__getitem__)

    def pieces(self, array: Sharded) -> Iterator[Array]:
        """Runs of whole layers, in order. Every process gets each."""
        layers = self.padded_shape(self.shape)[0] // self.counts[0] or 1
        step = min(max(_PIECE // math.prod(self.shape[1:]), 1), layers)
        for block, begin in enumerate(range(0, self.shape[0], layers)):
            for first in range(0, held := min(layers, self.shape[0] - begin), step):
                start = min(first, layers - step)  # every piece has one shape, so the last may overlap
                with launching():
                    piece = np.asarray(_layers(self, array, block, start, layers, step))
                yield piece[first - start : held - start, *map(slice, self.shape[1:])]


@partial(jax.jit, static_argnums=(4, 5))
def _layers(layout: Layout, array: Sharded, block: int, start: int, layers: int, count: int) -> Any:
    """Each block is sliced where it lies, since a slice across the blocks would gather them all."""
    blocks = array.padded.reshape(-1, layers, *array.padded.shape[1:])
    is_wanted = (jnp.arange(len(blocks)) == block).reshape(-1, *[1] * array.padded.ndim)
    piece = jnp.where(is_wanted, lax.dynamic_slice_in_dim(blocks, start, count, 1), 0).sum(axis=0)
    return lax.with_sharding_constraint(piece, layout.sharding())


def _is_sharded(node: Any) -> bool:
    return isinstance(node, Sharded)


def unpadded(tree: Any) -> Any:
    def values(node: Any) -> Any:
        return node.padded[*map(slice, node.shape)] if _is_sharded(node) else node

    return jax.tree.map(values, tree, is_leaf=_is_sharded)


def compiled(function: Function) -> Function:
    """The first argument has the `layout` of the results."""
    return _compiled(function, ())


def compiled_in_place(function: Function) -> Function:
    """The same, but the results take the memory of the last argument, which is then void."""
    return _compiled(function, (function.__code__.co_argcount - 1,))


def _compiled(function: Function, donated: tuple[int, ...]) -> Function:
    @partial(jax.jit, donate_argnums=donated)
    @wraps(function)
    def traced(*arguments: Any) -> Any:
        return arguments[0].layout.results(function(*unpadded(arguments)))

    @wraps(function)
    def launch(*arguments: Any) -> Any:
        with launching():
            return jax.block_until_ready(traced(*arguments))

    vars(launch)["lower"] = traced.lower
    return launch  # type: ignore[return-value]


def fetch(tree: Any) -> Any:
    """As NumPy's arrays."""

    def on_host(node: Any) -> Array:
        if not _is_sharded(node):
            return np.asarray(node)
        with launching():
            whole = node.padded if node.padded.is_fully_addressable else _copier(node.padded.sharding.mesh)(node.padded)
            return np.asarray(whole)[*map(slice, node.shape)]

    return jax.tree.map(on_host, tree, is_leaf=_is_sharded)


@cache
def _copier(mesh: Mesh) -> Callable[[Any], Any]:
    return jax.jit(lambda values: values, out_shardings=Layout((), mesh).sharding())


class LocalBlocks:
    """This process's blocks of some arrays. They come to the host, as (array, device, cells…), only when read."""

    def __init__(self, layout: Layout, arrays: Sequence[Sharded]) -> None:
        self._devices, self._arrays = list(layout.local_blocks()), arrays
        self.nbytes = sum(shard.data.nbytes for each in arrays for shard in each.padded.addressable_shards)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        shards = ({shard.device: shard.data for shard in each.padded.addressable_shards} for each in self._arrays)
        return np.array([[np.asarray(own[device]) for device in self._devices] for own in shards])
