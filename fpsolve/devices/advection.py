"""The MP5 flux on the devices, with its blend for weak noise and its balance of a Gibbs state.

The formulas for a face are the default engine's. Here they act on slices of arrays that have three ghost cells at
each end of the axis, and give the flux across all its faces, from the low side to the high.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import register_static

from fpsolve.discretisation.cell_centred import CellCentredScheme
from fpsolve.discretisation.moving import MovingScheme
from fpsolve.discretisation.scheme import Scheme
from fpsolve.fluxes.mp5 import KEPT_SHARE, face_flux
from fpsolve.fluxes.stream_function import MOST_RATIO, gibbs_fluxes, haste, inverse_masses
from fpsolve.fluxes.weak_noise import FACE_RATES, UPWIND_SHARE, blend_at
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Boundary
from fpsolve.runtime.namespaces import on_arrays
from fpsolve.terms.terms import Terms

_GHOSTS = 3


@register_static
@dataclass(frozen=True)
class Axis:
    """The ends of one. `outlets` are sides with their sinks. Unless `sticky`, a wall reverses any `velocity`."""

    number: int
    is_ring: bool
    open_sides: frozenset[int]
    outlets: tuple[tuple[int, int], ...]
    velocity: int | None
    sticky: frozenset[int]
    is_shared: bool = False  # among several devices

    def is_mirror(self, side: int) -> bool:
        return self.velocity is not None and not self.is_ring and side not in self.open_sides | self.sticky


@register_static
@dataclass(frozen=True)
class Advected:
    """What a scheme has chosen for one state. The `circulation` is β²A, if the drift is A∇φ."""

    axes: tuple[Axis, ...]
    blended: tuple[Axis, ...]
    circulation: tuple[tuple[float, ...], ...] | None
    cut: frozenset[int]

    @classmethod
    def of(cls, scheme: CellCentredScheme, every: Terms) -> Self:
        """`every` has the terms of all the states."""
        open_sides, specular = [*scheme.outlets, *scheme.inlets], scheme.specular_walls()
        outlets = list(zip(scheme.outlets, map(every.sink_of, scheme.terms.dirichlet), strict=True))

        def axis_of(number: int) -> Axis:
            walls = specular.get(number)
            return Axis(
                number,
                scheme.lattice.periodic[number],
                frozenset(side.side for side in open_sides if side.axis == number),
                tuple((side.side, sink) for side, sink in outlets if side.axis == number),
                walls.velocity if walls else None,
                frozenset(walls.sticky if walls else ()),
            )

        matrix = scheme.circulation
        circulation = None if matrix is None else tuple(map(tuple, (scheme.domain.temperature * matrix).tolist()))
        cut = frozenset(scheme.terms.flux.velocity_axes.values()) - {side.axis for side in open_sides}
        return cls(tuple(map(axis_of, scheme.advected)), tuple(map(axis_of, scheme.blended)), circulation, cut)

    @property
    def numbers(self) -> tuple[list[int], list[int]]:
        """As the scheme's `advected` and `blended`."""
        return [axis.number for axis in self.axes], [axis.number for axis in self.blended]


def advected_in(scheme: Scheme) -> tuple[Advected, ...]:
    """For each state."""
    parts: Any = (part.first if isinstance(part, MovingScheme) else part for part in scheme.parts)
    return tuple(Advected.of(part, scheme.terms) for part in parts)


class Stream(NamedTuple):
    """The flux along one axis. A mask says which upper faces it `passes`; it is None if no obstacle closes any."""

    axis: Axis
    speeds: Any
    passes: Any
    face_rates: Sequence[Any] = ()
    defects: tuple[Any, Any] | None = None  # per unit of P/q, and whether q flows onward; each split as the fluxes are


class Advection(NamedTuple):
    """Of one state."""

    streams: Sequence[Stream]
    inverse_gibbs: Any = None


def advection_of(
    advected: Advected, lattice: Lattice, blocks: Sequence[int], rows: Sequence[Any], passes: Any, gibbs: Any
) -> tuple[Advection, Any]:
    """With each cell's Courant number per unit time. The `rows` are those of the scheme's speeds.

    Along each axis there are so many `blocks`, and with an obstacle there are `passes`. Under a circulation, `gibbs`
    has the cells' volumes, and the masses and −log of the density of the Gibbs state.
    """
    first, count = len(advected.axes), len(advected.axes) + len(advected.blended)
    streams = [
        Stream(replace(axis, is_shared=blocks[axis.number] > 1), speeds, passes and passes[axis.number])
        for axis, speeds in zip((*advected.axes, *advected.blended), rows, strict=False)
    ]
    for row, begin in enumerate(range(count, len(rows), FACE_RATES), first):
        streams[row] = streams[row]._replace(face_rates=rows[begin : begin + FACE_RATES])
    courant: Any = sum(abs(each.speeds) * (1 - UPWIND_SHARE if each.face_rates else 1) for each in streams)
    if not (advected.circulation and streams):
        return Advection(streams), courant
    volumes, masses, energy = gibbs
    fluxes = gibbs_fluxes(lattice, volumes, energy, np.array(advected.circulation), advected.cut)
    lower, upper = ([each[axis.number] for axis in advected.axes] for each in fluxes)
    for row, stream in enumerate(streams[:first]):
        streams[row] = stream._replace(defects=_Faces(stream, masses.shape).defects(masses, lower[row], upper[row]))
    inverse = inverse_masses(masses)
    return Advection(streams, inverse), courant * haste(lower, upper, inverse, courant)


def flux_of(stream: Stream, inverse_gibbs: Any, masses: Any) -> tuple[Any, Any]:
    """Across the low side, and across each cell's upper face. Both then lie in the grid's blocks."""
    faces = _Faces(stream, masses.shape)
    ratios = None if inverse_gibbs is None else jnp.minimum(masses * inverse_gibbs, MOST_RATIO)
    return faces.split(faces.flux(masses, ratios))


def advect(advection: Advection, fluxes: Sequence[Any], step: Any, out: Any, sinks: Any) -> tuple[Any, Any]:
    """`out` and the `sinks` after one Euler step of these fluxes. No cell gives more than `out` holds."""
    across = (_Faces(stream, out.shape) for stream in advection.streams)
    every = [(faces, step * faces.joined(flux)) for faces, flux in zip(across, fluxes, strict=True)]
    pairs = (faces.of_cells(flux) for faces, flux in every)
    outgoing = sum(jnp.maximum(upper, 0) - jnp.minimum(lower, 0) for lower, upper in pairs)
    held = KEPT_SHARE * jnp.maximum(out, 0)
    limiters = jnp.where(outgoing > held, held / outgoing, 1.0)
    for faces, flux in every:
        lower, upper = faces.of_cells(flux := flux * jnp.where(flux > 0, *faces.near(limiters)[2:4]))
        out = out + lower - upper
        for side, sink in faces.axis.outlets:
            sinks = sinks.at[sink].add(side * faces.layer(flux, side).sum())
    return jnp.maximum(out, 0), sinks


class _Faces:
    """Those across one axis, on both sides of the grid too. The face of a ring's seam is there twice."""

    def __init__(self, stream: Stream, shape: tuple[int, ...]) -> None:
        self._stream, self.axis, self._shape, self._cells = stream, stream.axis, shape, shape[stream.axis.number]

    def flux(self, masses: Any, ratios: Any) -> Any:
        stream, flux = self._stream, self._unmasked(masses)
        if stream.defects:
            defects, is_onward = map(self.joined, stream.defects)
            flux += defects * jnp.where(is_onward, *self.near(ratios)[2:4])
        if stream.face_rates:  # whose outlets keep the Scharfetter–Gummel flux
            share, difference = self._blend(masses)
            return jnp.where(self._is_open(0), share * (flux + difference), 0.0)
        is_open = self._is_open(0) | self._is_at(filter(self.axis.is_mirror, (-1, 1)))
        for side, _ in self.axis.outlets:
            is_open = is_open | (self._is_at([side]) & (side * flux > 0))
        return jnp.where(is_open, flux, 0.0)

    def defects(self, gibbs: Any, lower: Any, upper: Any) -> tuple[Any, Any]:
        """From the true flux of the Gibbs state across each cell's faces."""
        low, high = self.layer(upper, 1) if self.axis.is_ring else self.layer(lower, -1), self.layer(upper, 1)
        exact = self.joined(
            [self._reflected(low, -1), self._slice(upper, 0, self._cells - 1), self._reflected(high, 1)]
        )
        is_outlet = self._is_at(side for side, _ in self.axis.outlets)
        return self.split(jnp.where(is_outlet, 0.0, exact - self._unmasked(gibbs))), self.split(exact >= 0)

    def near(self, values: Any, sign: int = 1) -> list[Any]:
        """The values in the six cells round each face. Beyond a wall they are mirror images, of this `sign`."""
        values = jnp.broadcast_to(values, np.broadcast_shapes(values.shape, self._along(np.ones(self._cells)).shape))
        low, high = (list(self._ghosts(values, side, sign)) for side in (-1, 1))
        extended = self.joined([*low[::-1], values, *high])
        return [self._slice(extended, k, k + self._cells + 1) for k in range(2 * _GHOSTS)]

    def of_cells(self, values: Any) -> tuple[Any, Any]:
        """On the lower and the upper face of each."""
        return self._slice(values, 0, self._cells), self._slice(values, 1, self._cells + 1)

    def split(self, values: Any) -> tuple[Any, Any]:
        return self.layer(values, -1), self.of_cells(values)[1]

    def layer(self, values: Any, side: int) -> Any:
        return Boundary("", self.axis.number, side).outermost(values)

    def _unmasked(self, masses: Any) -> Any:
        """MP5's own flux. At the wall of an obstacle, its stencil folds back."""
        speeds = self._stream.speeds
        f = self.near(speeds * masses, -1)
        if self._stream.passes is not None:
            goes = {k: self._is_open(k) | self._is_beyond(k) for k in (-2, -1, 1, 2)}
            f[0], f[1] = jnp.where(goes[-1], jnp.where(goes[-2], f[0], -f[1]), -f[3]), jnp.where(goes[-1], f[1], -f[2])
            f[5], f[4] = jnp.where(goes[1], jnp.where(goes[2], f[5], -f[4]), -f[2]), jnp.where(goes[1], f[4], -f[3])
        return on_arrays(face_flux, jnp)(*self.near(speeds, -1)[2:4], *f)

    def _blend(self, masses: Any) -> tuple[Any, Any]:
        behind, on, rates = self._is_open(-1), self._is_open(1), dict[tuple[int, int], Any]()
        for row, near in enumerate(map(self.near, self._stream.face_rates)):
            rates |= {(row, 1): jnp.where(behind, near[1], near[2]), (row, 2): near[2], (row, 3): near[3]}
        return on_arrays(blend_at, jnp)(rates, self.near(masses), 1, 2, 3, 4, 1.0 * behind, 1.0 * on)

    def _ghosts(self, values: Any, side: int, sign: int) -> Iterator[Any]:
        """Outwards. Past an open side the last cell repeats."""
        axis, layer, way, factor, is_flipped = self.axis, 0 if side < 0 else self._cells - 1, side, 1, False
        for _ in range(_GHOSTS):
            if axis.is_ring or 0 <= layer + way < self._cells:
                layer = (layer + way) % self._cells
            elif way not in axis.open_sides:
                way, factor, is_flipped = -way, factor * sign, is_flipped != axis.is_mirror(way)
            ghost = factor * self._slice(values, layer, layer + 1)
            yield jnp.flip(ghost, axis.velocity) if is_flipped else ghost

    def _reflected(self, flux: Any, side: int) -> Any:
        """At a mirror, a cell's image gets just what that sends towards it."""
        if (velocity := self.axis.velocity) is None or not self.axis.is_mirror(side):
            return flux
        offsets = np.arange(count := self._shape[velocity]) - (count - 1) / 2
        sent = flux * (side * offsets > 0).reshape([-1 if a == velocity else 1 for a in range(flux.ndim)])
        return sent - jnp.flip(sent, velocity)

    def _is_open(self, offset: int) -> Any:
        """Whether the face so many further on joins two cells of the domain."""
        is_within = ~self._is_beyond(offset)
        return (
            is_within
            if self._stream.passes is None
            else is_within & (self.near(1.0 * self._stream.passes)[2 + offset] > 0)
        )

    def _is_beyond(self, offset: int) -> Any:
        """Whether that face is a side of the grid, or lies past one."""
        faces = np.arange(self._cells + 1) + offset
        return self._along(((faces <= 0) | (faces >= self._cells)) & (not self.axis.is_ring))

    def _is_at(self, sides: Iterable[int]) -> Any:
        return self._along(np.isin(np.arange(self._cells + 1), [self._cells * (side > 0) for side in sides]))

    def joined(self, parts: Sequence[Any]) -> Any:
        """XLA is far quicker with a concatenation, but would gather the blocks of a shared axis for one."""
        number = self.axis.number
        if not self.axis.is_shared:
            return jnp.concatenate(parts, number)
        ends = np.cumsum([0, *(each.shape[number] for each in parts)]).tolist()
        margins = (
            [(a, ends[-1] - b) if k == number else (0, 0) for k in range(parts[0].ndim)] for a, b in pairwise(ends)
        )
        return reduce(jnp.add, map(jnp.pad, parts, margins))

    def _slice(self, values: Any, begin: int, end: int) -> Any:
        return lax.slice_in_dim(values, begin, end, axis=self.axis.number)

    def _along(self, values: Any) -> Any:
        return values.reshape([-1 if axis == self.axis.number else 1 for axis in range(len(self._shape))])
