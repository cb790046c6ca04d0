"""The MP5 flux on the devices, with its blend for weak noise and its balance of a Gibbs state.

The formulas for a face are the default engine's. Here they act on shifted arrays, in which masks put the ghost cells.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_static

from fpsolve.devices.generator import shifted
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

_WITHIN = 0  # stands for the faces between cells, where a side, −1 or 1, stands for its walls and outlets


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
    """The flux along one axis. `inside` is None without an obstacle, and a mask says which upper faces it `passes`."""

    axis: Axis
    speeds: Any
    passes: Any
    inside: Any
    face_rates: Sequence[Any] = ()
    defects: dict[int, tuple[Any, Any]] | None = None  # per unit of P/q, and whether q flows onward


class Advection(NamedTuple):
    """Of one state."""

    streams: Sequence[Stream]
    inverse_gibbs: Any = None


def advection_of(
    advected: Advected, lattice: Lattice, rows: Sequence[Any], passes: Sequence[Any], inside: Any, gibbs: Any
) -> tuple[Advection, Any]:
    """With each cell's Courant number per unit time. The `rows` are those of the scheme's speeds.

    Under a circulation, `gibbs` has the cells' volumes, and the masses and −log of the density of the Gibbs state.
    """
    first, count = len(advected.axes), len(advected.axes) + len(advected.blended)
    streams = [
        Stream(axis, speeds, passes[axis.number], inside)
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
        exact, faces = {_WITHIN: upper[row], 1: upper[row], -1: -lower[row]}, _Faces(stream, masses.shape)
        own = {place: flux for place, flux in faces.fluxes(masses).items() if place not in dict(stream.axis.outlets)}
        exact = {place: faces.at(place, exact[place]) for place in own}
        streams[row] = stream._replace(defects={at: (exact[at] - own[at], exact[at] >= 0) for at in own})
    inverse = inverse_masses(masses)
    return Advection(streams, inverse), courant * haste(lower, upper, inverse, courant)


def advect(advection: Advection, masses: Any, step: Any, out: Any, sinks: Any) -> tuple[Any, Any]:
    """`out` and the `sinks` after one Euler step of the flux of `masses`. No cell gives more than `out` holds."""
    ratios = None if advection.inverse_gibbs is None else jnp.minimum(masses * advection.inverse_gibbs, MOST_RATIO)
    every = [_Faces(stream, masses.shape) for stream in advection.streams]
    moved = [faces.moved(masses, ratios, step) for faces in every]
    outgoing = reduce(jnp.add, (faces.outgoing(own) for faces, own in zip(every, moved, strict=True)))
    held = KEPT_SHARE * jnp.maximum(out, 0)
    limiters = jnp.where(outgoing > held, held / outgoing, 1.0)
    for faces, own in zip(every, moved, strict=True):
        for place, flux in own.items():
            flux = flux * jnp.where(flux > 0, faces.at(place, limiters), faces.beyond(place, limiters))
            out = out - faces.on_cells(place, flux)
            if place == _WITHIN:
                out = out + faces.shifted(flux, 1)
            elif (sink := dict(faces.axis.outlets).get(place)) is not None:
                sinks = sinks.at[sink].add(jnp.where(faces.is_outlet(place), flux, 0).sum())
    return jnp.maximum(out, 0), sinks


class _Faces:
    """Those across one axis. A place is `_WITHIN`, for each cell's upper face, or a side, for its walls and outlet.

    A flux counts away from its cell. At a side it has only the outermost layer, unless an obstacle has walls anywhere.
    """

    def __init__(self, stream: Stream, shape: tuple[int, ...]) -> None:
        self._stream, self.axis, self._shape = stream, stream.axis, shape
        number = self.axis.number
        self._layers = np.arange(shape[number]).reshape([-1 if a == number else 1 for a in range(len(shape))])
        passes = self._whole(stream.passes)
        self._passes = {1: passes, -1: jnp.roll(passes, 1, number)}

    def shifted(self, values: Any, step: int) -> Any:
        return shifted(self._whole(values), self.axis.number, step, is_ring=self.axis.is_ring)

    def at(self, place: int, values: Any) -> Any:
        """Of the cells that own these faces."""
        is_layer = place != _WITHIN and self._stream.inside is None
        return Boundary("", self.axis.number, place).outermost(values) if is_layer else values

    def beyond(self, place: int, values: Any) -> Any:
        """Of the cells on their other side."""
        return self.shifted(values, -1) if place == _WITHIN else self._mirrored(self.at(place, values))

    def on_cells(self, place: int, values: Any) -> Any:
        return values if place == _WITHIN else jnp.where(self._passes[place], 0.0, values)

    def is_outlet(self, side: int) -> Any:
        return self.at(side, self._is_at(side)) & (side in dict(self.axis.outlets))

    def fluxes(self, masses: Any) -> dict[int, Any]:
        """MP5's own, as if every face were open."""
        speeds, found = self._stream.speeds, {}
        near_speeds, near = self._with_ghosts(speeds, 1), self._with_ghosts(speeds * masses, 3)
        has_mirrors = self.axis.velocity is not None and not (self.axis.is_ring and self._stream.inside is None)
        for place in (_WITHIN, *(side for side in (-1, 1) if has_mirrors or side in dict(self.axis.outlets))):
            way = place or 1
            stencil = *near_speeds[way], *near[-way][2:0:-1], *near[way]
            found[place] = on_arrays(face_flux, jnp)(*(way * self.at(place, each) for each in stencil))
        return found

    def moved(self, masses: Any, ratios: Any, step: Any) -> dict[int, Any]:
        """What one step moves across the faces. A mirror gives its image all that a cell sends towards it."""
        found = self.fluxes(masses)
        if self._stream.face_rates:  # an outlet keeps the Scharfetter–Gummel flux
            share, difference = self._blend(masses)
            found = {_WITHIN: share * (found[_WITHIN] + difference)}
        for place, (defect, is_onward) in (self._stream.defects or {}).items():
            found[place] += defect * jnp.where(is_onward, self.at(place, ratios), self.beyond(place, ratios))
        for side in found.keys() - {_WITHIN}:
            leaving = jnp.where(self.is_outlet(side), jnp.maximum(found[side], 0), 0)
            if (velocity := self.axis.velocity) is not None:
                middle = (self._shape[velocity] - 1) / 2
                offsets = np.arange(-middle, middle + 1).reshape(
                    [-1 if a == velocity else 1 for a in range(masses.ndim)]
                )
                sent = jnp.where(self._is_mirror(side) & (side * offsets > 0), found[side], 0)
                leaving += sent - self._mirrored(sent)
            found[side] = leaving
        found[_WITHIN] = jnp.where(self._passes[1], found[_WITHIN], 0)
        return {place: step * flux for place, flux in found.items()}

    def outgoing(self, moved: dict[int, Any]) -> Any:
        away = (self.on_cells(place, jnp.maximum(flux, 0)) for place, flux in moved.items())
        return sum(away, -jnp.minimum(self.shifted(moved[_WITHIN], 1), 0))

    def _blend(self, masses: Any) -> tuple[Any, Any]:
        """The cells round each face go by the numbers −1 to 2."""
        behind, on = self._passes[-1], jnp.roll(self._passes[1], -1, self.axis.number)
        rates: dict[tuple[int, int], Any] = {}
        for row, own in enumerate(self._stream.face_rates):
            rates |= {
                (row, -1): jnp.where(behind, self.shifted(own, 1), own),
                (row, 0): own,
                (row, 1): self.shifted(own, -1),
            }
        near = {k: self.shifted(masses, -k) for k in range(-1, 3)}
        return on_arrays(blend_at, jnp)(rates, near, *near, 1.0 * behind, 1.0 * on)

    def _with_ghosts(self, values: Any, count: int) -> dict[int, list[Any]]:
        """For each way, a speed or a flux in the cell itself and so many further on. In a mirror it changes sign."""
        near = {way: [self._whole(values)] for way in (-1, 1)}
        for k in range(count):
            for way in (-1, 1):
                on, back = self.at(way, near[way][k]), self.at(way, near[-way][k])
                ghost = (
                    -back
                    if self.axis.velocity is None
                    else -jnp.where(self._is_mirror(way), self._mirrored(back), back)
                )
                ghost = jnp.where(self.at(way, self._is_at(way)) & (way in self.axis.open_sides), on, ghost)
                near[way].append(jnp.where(self._passes[way], self.shifted(near[way][k], -way), ghost))
        return near

    def _is_mirror(self, side: int) -> Any:
        is_plain = self._is_at(side) & (side in self.axis.open_sides | self.axis.sticky)
        is_mirror = self.at(side, ~(self._passes[side] | is_plain))
        return is_mirror if (inside := self._stream.inside) is None else is_mirror & inside & self._mirrored(inside)

    def _mirrored(self, values: Any) -> Any:
        return values if self.axis.velocity is None else jnp.flip(values, self.axis.velocity)

    def _is_at(self, side: int) -> Any:
        return self._layers == (self._layers.size - 1 if side > 0 else 0)

    def _whole(self, values: Any) -> Any:
        """With every layer."""
        return jnp.broadcast_to(values, np.broadcast_shapes(values.shape, self._layers.shape))
