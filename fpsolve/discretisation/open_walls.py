"""Absorbing, reactive and reservoir conditions on the edge of `grid.inside`.

Near a piece of the wall the density has the steady profile of a constant flux F along the normal. At the depth d,

    P(d) = (P_wall + F · resistance(d)) / ratio(d),    ratio = exp(vd/D),    resistance = (ratio − 1)/v,

which gives F from the density at a centre, also one that lies beyond the wall. A centre so near the wall that this
would be ill-conditioned is drained: it passes on all that reaches it, and its neighbours take its density from the
profile. So the scheme is exact for a flat wall at any angle, and all its rates stay positive and moderate.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fpsolve.fluxes.weak_noise import full_velocity
from fpsolve.generators.domain import WallPieces
from fpsolve.generators.generator import Generator
from fpsolve.runtime.arrays import Array
from fpsolve.terms.sampled import SampledCoefficients

_NEAREST = 0.25  # of a cell's width
_MOST_PECLET = 300


class WallExchange(NamedTuple):
    """What a condition makes of the `flux`; and for some `cells`, their rates of loss and what they are given."""

    flux: Generator
    cells: Array
    rates: Array
    supplies: Array


class WallProfile:
    """For each piece of a wall."""

    def __init__(self, sampled: SampledCoefficients, pieces: WallPieces) -> None:
        flux, lattice = sampled.terms.flux, sampled.lattice
        self._pieces, self._lattice, index = pieces, lattice, np.unravel_index(pieces.cells, lattice.shape)

        def on_pieces(per_axis: Callable[[int], Array]) -> Array:
            return np.column_stack([np.broadcast_to(per_axis(a), lattice.shape)[index] for a in range(lattice.ndim)])

        def velocity(axis: int) -> Array:
            spurious = sampled.partial_derivative(sampled.entry(axis, axis), axis) if flux.is_ito else 0
            return full_velocity(sampled, axis) - spurious

        self._speeds = np.vecdot(on_pieces(velocity), pieces.normals)
        noise = np.vecdot(on_pieces(sampled.noise), pieces.normals**2)
        if flux.is_coupled:
            matrices = np.broadcast_to(sampled.matrix, (*lattice.shape, lattice.ndim, lattice.ndim))[index]
            noise = np.einsum("pa,pab,pb->p", pieces.normals, matrices, pieces.normals)
        self._widths = np.linalg.norm(lattice.true_widths(pieces.cells) * pieces.normals, axis=1)
        self._noise = np.maximum(
            sampled.noise_scale * noise, np.abs(self._speeds) * self._widths / _MOST_PECLET + 1e-200
        )

    def at(self, depths: Array, rows: Array | slice = slice(None)) -> tuple[Array, Array]:
        """The ratios and the resistances."""
        peclet = np.clip(self._speeds[rows] * depths / self._noise[rows], -_MOST_PECLET, _MOST_PECLET)
        growth = np.divide(np.expm1(peclet), peclet, out=np.ones(len(peclet)), where=peclet != 0)
        return np.exp(peclet), growth * depths / self._noise[rows]

    def exchange(
        self, flux: Generator, areas: Array, resistances: Array, density: Callable[[WallPieces], Array]
    ) -> WallExchange:
        """For a wall with these `resistances` of its own, behind which there is this `density`."""
        pieces, volumes = self._pieces, self._lattice.volumes
        (ratios, to_wall), least = self.at(pieces.distances), self.at(_NEAREST * self._widths)[1]
        is_drained = pieces.is_within_cell & (areas > 0) & (resistances + to_wall < least)
        conductances, behind = areas / np.where(is_drained, np.inf, resistances + to_wall), density(pieces)
        # A drained cell empties about as fast as its neighbours exchange mass.
        emptying = is_drained * (4 * self._noise / self._widths + np.abs(self._speeds)) / self._widths
        rates = conductances * ratios / volumes[pieces.cells] + emptying
        own = WallExchange(flux, pieces.cells, rates, (conductances + emptying * volumes[pieces.cells]) * behind)
        if not is_drained.any():
            return own
        piece_of = np.full(self._lattice.size, -1)
        piece_of[pieces.cells[is_drained]] = np.flatnonzero(is_drained)
        parts, forward, backward = [own[1:]], flux.forward.copy(), flux.backward.copy()
        for (cells, drained), (there, back) in (
            (flux.faces, (flux.forward, flux.backward)),
            (flux.faces[::-1], (flux.backward, flux.forward)),
        ):
            touching = np.flatnonzero(piece_of[drained] >= 0)
            forward[touching] = backward[touching] = 0
            faces = touching[(piece_of[cells[touching]] < 0) & (there[touching] + back[touching] > 0)]
            cells, drained, rows = cells[faces], drained[faces], piece_of[drained[faces]]
            beside = self._seen_from(cells, rows)
            its_ratios, its_resistances = self.at(beside.distances, rows)
            # The drained cell's density, less the wall's, over the same for its neighbour.
            shares = (resistances + to_wall)[rows] / np.maximum(resistances[rows] + its_resistances, least[rows])
            returned = back[faces] * volumes[drained] / ratios[rows]
            rates = there[faces] - returned * shares * its_ratios / volumes[cells]
            parts.append(
                (cells, np.maximum(rates, 0), np.maximum(returned * (behind[rows] - shares * density(beside)), 0))
            )
        return WallExchange(flux.with_face_rates(forward, backward), *map(np.concatenate, zip(*parts, strict=True)))

    def _seen_from(self, cells: Array, rows: Array) -> WallPieces:
        """Some of the pieces, from the centres of other cells."""
        pieces, lattice = WallPieces(*(each[rows] for each in self._pieces)), self._lattice
        here, there = (np.column_stack(lattice.between(each, each, 0.0)) for each in (cells, pieces.cells))
        widths = np.column_stack(
            [a.widths[i] for a, i in zip(lattice.lines, np.unravel_index(cells, lattice.shape), strict=True)]
        )
        steps = lattice.nearest_image(there - here) / widths * lattice.true_widths(cells)
        return pieces._replace(cells=cells, distances=pieces.distances + np.vecdot(steps, pieces.normals))
