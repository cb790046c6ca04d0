"""Tiles: boxes or simplices that cover a space, and can be halved again and again where a field has fine detail."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from fpsolve.mesh.quasi_random import scattered, symmetric_pattern
from fpsolve.mesh.simplices import MIDPOINTS, PIECES
from fpsolve.runtime.arrays import Array

Sides = list[tuple[Array, Array]]  # per axis, the low and high ends of some boxes

_MOST_PIECES = 4096  # that come of one halving in a search
_RULES = 7
_BATCH = 1 << 18  # points evaluated at once


class Pieces(NamedTuple):
    """Parts of tiles. A box has two `corners` (axis, corner, piece): its lowest and its highest."""

    corners: Array
    volumes: Array
    owners: Array  # the numbers of their tiles

    def take(self, chosen: Array) -> "Pieces":
        return Pieces(*(each[..., chosen] for each in self))

    @property
    def sides(self) -> Sides:
        return [(x.min(axis=0), x.max(axis=0)) for x in self.corners]

    def points(self, rule: Array) -> list[Array]:
        """Coordinates (point, piece). The `rule` (axis, point, corner) weighs the corners."""
        return list(rule @ self.corners)

    def sampled(self, most: int) -> "Pieces":
        """About so many, chosen at random. Each takes on the volume of others of its tile and of about its size."""
        strata = np.unique(4096 * self.owners + np.log2(self.volumes).round(), return_inverse=True)[1]
        counts, ranks = np.bincount(strata), np.random.default_rng(len(strata)).random(len(strata))
        quotas = np.maximum(counts * most // len(strata), 4)
        kept = first_of_each(strata, ranks, quotas)
        gains = np.bincount(strata, self.volumes) / np.bincount(strata[kept], self.volumes[kept])
        return self._replace(volumes=self.volumes * gains[strata]).take(kept)


class Tiles(ABC):
    """`nodes` are the coordinates of their corners, and `sides` those of the boxes round them.

    Values on the tiles broadcast to their `shape`. They are halved in `dimension` directions.
    """

    dimension: int
    shape: tuple[int, ...]
    nodes: list[Array]
    sides: Sides

    @abstractmethod
    def within(self, pick: np.ufunc, values: Array) -> Array:
        """The greatest, least or sum of values at the nodes, over the corners of each tile."""

    @abstractmethod
    def widen(self, pick: np.ufunc, values: Array) -> Array:
        """The greatest or least of values on the tiles, over each and its neighbours."""

    @abstractmethod
    def touching(self, cells: Array) -> Array:
        """Whether each overlaps one of the marked cells."""

    @abstractmethod
    def pieces(self, numbers: Array) -> Pieces:
        """Some of them, whole."""

    @abstractmethod
    def shares(self, numbers: Array, points: Array) -> tuple[Array, Array]:
        """For a point (axis, tile) in each of these: the cells (tile, cell) that share it, and their shares."""

    @abstractmethod
    def even_rule(self, count: int) -> Array:
        """About `count` points that fill a piece evenly, for `Pieces.points`."""

    @cached_property
    @abstractmethod
    def gauss_rule(self) -> Array:
        """The fewest points of equal weight that integrate a quadratic exactly."""

    @cached_property
    @abstractmethod
    def _halves(self) -> Array:
        """The corners of a piece's halves, as (axis, corner, half, corner of the whole)."""

    @cached_property
    def coarse_rule(self) -> Array:
        return self.even_rule(16)

    def around(self, pick: np.ufunc, values: Array) -> Array:
        """As `within`, over the corners of each tile and of its neighbours."""
        return self.widen(pick, self.within(pick, values))

    def halve(self, pieces: Pieces) -> Pieces:
        corners, count = self._halves @ pieces.corners[:, None], 2**self.dimension
        volumes, owners = np.concatenate([pieces.volumes / count] * count), np.concatenate([pieces.owners] * count)
        return Pieces(corners.reshape(*corners.shape[:2], -1), volumes, owners)

    def extremes(self, function: Callable[[list[Array]], Array], pieces: Pieces | None, count: int) -> Array:
        """The least and greatest of a function at about `count` points in each piece, or else in each tile.

        The tiles take turns with a few rules, so that a sheet which runs along an axis cannot slip through them all.
        """
        size = len(pieces.owners) if pieces else int(np.prod(self.shape))
        turns = 1 if pieces or self.dimension == 1 else _RULES
        rule, found = self.even_rule(count * turns), np.empty((2, size))
        own_turns = (np.arange(size) * np.sqrt(2) % 1 * turns).astype(int)
        for turn in np.flatnonzero(np.bincount(own_turns)):
            numbers = np.flatnonzero(own_turns == turn)
            for batch in np.array_split(numbers, 1 + len(numbers) * count // _BATCH):
                values = function((pieces.take(batch) if pieces else self.pieces(batch)).points(rule[:, turn::turns]))
                found[:, batch] = np.fmin.reduce(values), np.fmax.reduce(values)
        return found

    def search(self, suspects: Array, may_hold: Callable[[Pieces], Array], halvings: int = 13) -> Pieces:
        """Branch and bound: the small pieces of the `suspects` that may hold what is sought.

        Where there are too many, the first suspects and a few random pieces of each stand for them all.
        """
        most = _MOST_PIECES >> self.dimension
        pieces = self.pieces(suspects[:most])
        pieces.volumes[...] *= max(1, len(suspects) / most)
        for _ in range(halvings):
            pieces = self.halve(pieces)
            pieces = pieces.take(may_hold(pieces))
            if not len(pieces.owners):
                break
            if len(pieces.owners) > most:
                pieces = pieces.sampled(most)
        return pieces


class Boxes(Tiles):
    """Between the `ticks` along each axis. They are halved only along the `axes`."""

    def __init__(self, ticks: Sequence[Array], axes: Sequence[int], cells: Array | None = None) -> None:
        self._ticks, self._axes, self._cells = ticks, list(axes), cells
        self.dimension, self.shape = len(axes), tuple(len(x) - 1 for x in ticks)
        self.nodes = list(np.ix_(*ticks))
        self.sides = list(zip(np.ix_(*(x[:-1] for x in ticks)), np.ix_(*(x[1:] for x in ticks)), strict=True))

    def within(self, pick: np.ufunc, values: Array) -> Array:
        for axis in _long_axes(values):
            rows = values.swapaxes(0, axis)
            values = pick(rows[:-1], rows[1:]).swapaxes(0, axis)
        return values

    def widen(self, pick: np.ufunc, values: Array) -> Array:
        for axis in _long_axes(values):
            rows = values.swapaxes(0, axis)
            wide = rows.copy(order="K")
            pick(wide[1:], rows[:-1], out=wide[1:])
            pick(wide[:-1], rows[1:], out=wide[:-1])
            values = wide.swapaxes(0, axis)
        return values

    def touching(self, cells: Array) -> Array:
        return (cells if self._cells is None else cells[self._cells]).reshape(self.shape)

    def pieces(self, numbers: Array) -> Pieces:
        index = np.unravel_index(numbers, self.shape)
        corners = np.array([[x[i], x[i + 1]] for x, i in zip(self._ticks, index, strict=True)])
        widths = corners[:, 1] - corners[:, 0]
        return Pieces(corners, np.prod(widths, axis=0, where=widths > 0), numbers)  # a face has no width across itself

    def shares(self, numbers: Array, points: Array) -> tuple[Array, Array]:
        return (numbers if self._cells is None else self._cells[numbers])[:, None], np.ones((len(numbers), 1))

    def even_rule(self, count: int) -> Array:
        return self._rule(0.5 + symmetric_pattern(self.dimension, count, permuted=False))

    @cached_property
    def gauss_rule(self) -> Array:
        return self._rule(0.5 + np.array(list(product((-1, 1), repeat=self.dimension))) / np.sqrt(12))

    @cached_property
    def _halves(self) -> Array:
        lows = np.array(list(product((0, 0.5), repeat=self.dimension)))
        return np.stack([self._rule(lows, 0), self._rule(lows + 0.5, 1)], axis=1)

    def _rule(self, places: Array, elsewhere: float = 0.5) -> Array:
        """From places (point, halved axis) in the unit cube."""
        shares = np.full((len(self._ticks), len(places)), float(elsewhere))
        shares[self._axes] = places.T
        return np.stack([1 - shares, shares], axis=-1)


class DualBoxes(Boxes):
    """Their corners are a grid's centres and the ends of its axes."""

    def touching(self, cells: Array) -> Array:
        return self.within(np.logical_or, np.pad(cells.reshape([count - 1 for count in self.shape]), 1))


class Simplices(Tiles):
    """A mesh's, or the facets on a part of its boundary. A point is shared by its barycentric coordinates."""

    def __init__(self, nodes: list[Array], simplices: Array, volumes: Array) -> None:
        self._rows, self.nodes, self._volumes = np.ascontiguousarray(simplices.T), nodes, volumes
        self.dimension, self.shape = len(self._rows) - 1, (len(simplices),)
        self.sides = [(self.within(np.minimum, x), self.within(np.maximum, x)) for x in nodes]

    def within(self, pick: np.ufunc, values: Array) -> Array:
        return pick.reduce(np.broadcast_to(values, self.nodes[0].shape)[self._rows])

    def widen(self, pick: np.ufunc, values: Array) -> Array:
        at_nodes = np.zeros(self.nodes[0].shape, values.dtype)
        at_nodes[self._rows] = values
        for corners in self._rows:
            pick.at(at_nodes, corners, values)
        return self.within(pick, at_nodes)

    def touching(self, cells: Array) -> Array:
        return self.within(np.logical_or, cells)

    def pieces(self, numbers: Array) -> Pieces:
        return Pieces(np.array([x[self._rows[:, numbers]] for x in self.nodes]), self._volumes[numbers], numbers)

    def shares(self, numbers: Array, points: Array) -> tuple[Array, Array]:
        corners = self.pieces(numbers).corners.T
        shares = ((points.T[:, None] - corners[:, :1]) @ np.linalg.pinv(corners[:, 1:] - corners[:, :1]))[:, 0]
        return self._rows.T[numbers], np.column_stack([1 - shares.sum(axis=1), shares])

    def even_rule(self, count: int) -> Array:
        corners = self.dimension + 1
        weights = np.diff(np.sort(scattered(max(1, count // corners), self.dimension)), prepend=0, append=1)
        return np.vstack([np.roll(weights, turn, axis=1) for turn in range(corners)])[None]

    @cached_property
    def gauss_rule(self) -> Array:
        corners = self.dimension + 1
        return (1 / corners + (np.eye(corners) - 1 / corners) / np.sqrt(corners + 1))[None]

    @cached_property
    def _halves(self) -> Array:
        own = np.eye(count := self.dimension + 1)
        return np.vstack([own, own[np.array(MIDPOINTS[count])].mean(axis=1)])[np.array(PIECES[count]).T][None]


def _long_axes(values: Array) -> list[int]:
    return [axis for axis, length in enumerate(values.shape) if length > 1]


def first_of_each(owners: Array, ranks: Array, most: int | Array) -> Array:
    """The places of the items of lowest rank, up to `most` for each owner."""
    order = np.lexsort((ranks, owners))
    owners = owners[order]
    limits = most if isinstance(most, int) else most[owners]
    return order[np.arange(len(order)) - np.searchsorted(owners, owners) < limits]
