"""Conservative grid transfer: the masses of one lattice's cells, as the masses of another's."""

import numpy as np

from fpsolve.generators.domain import Domain
from fpsolve.mesh.lattice import Line
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.namespaces import namespace_of

_NO_MASS = 1e-200
_NEAR = 8  # faces from an end


class MassTransfer:
    """Along each axis, it interpolates the logarithm of the mass between a face and the nearer end, at fourth order.

    In the logarithm of the distance, a power law at that end is a straight line, and so is a mass on the end itself.
    Where the target's cells are unions of the source's, the transfer is exact.
    """

    def __init__(self, source: Domain, target: Domain) -> None:
        self._source, self._target = source, target
        pairs = zip(source.lattice.lines, target.lattice.lines, strict=True)
        self._axes = {axis: _halves(a, b) for axis, (a, b) in enumerate(pairs, 1) if a.cells != b.cells}

    def __call__(self, masses: Array) -> Array:
        moved = self.moved(masses.reshape(-1, *self._source.lattice.shape))
        return (moved.reshape(len(moved), -1) * self._target.inside).reshape(len(masses), -1)

    def moved(self, masses: Array) -> Array:
        """Masses (frame, space), whatever the walls."""
        xp = namespace_of(masses)
        for axis, (low, high) in self._axes.items():
            lines = masses.swapaxes(axis, -1)
            totals = lines.sum(axis=-1, keepdims=True)
            below = xp.concatenate([low(lines), totals - high(lines[..., ::-1])[..., ::-1], totals], axis=-1)
            masses = xp.diff(xp.maximum.accumulate(xp.minimum(below, totals), axis=-1), prepend=0).swapaxes(axis, -1)
        return masses


def _halves(source: Line, target: Line) -> tuple["_CumulativeMass", "_CumulativeMass"]:
    (low, high), faces = source.edges[[0, -1]], target.edges[1:-1]
    is_low = faces < (low + high) / 2
    from_high = _CumulativeMass(high - source.edges[-2::-1], high - faces[~is_low][::-1])
    return _CumulativeMass(source.edges[1:] - low, faces[is_low] - low), from_high


class _CumulativeMass:
    """From the masses of cells that end at the `known` distances, to the mass within each of the `wanted`."""

    def __init__(self, known: Array, wanted: Array) -> None:
        self._above, count = np.searchsorted(known, wanted), min(len(known), 4)
        self._faces = np.clip(self._above - 2, 0, len(known) - count) + np.arange(count)[:, None]
        ratios, self._weights = known[self._faces] / wanted, np.ones(self._faces.shape)
        logs = np.log(ratios)
        for row, other in np.argwhere(1 - np.eye(count)):  # Lagrange's
            self._weights[row] *= logs[other] / (logs[other] - logs[row])
        if count > 1:  # beside the end, a power law times a smooth function is fitted better by these
            basis = np.array([np.ones(logs.shape), logs, ratios - 1, (ratios - 1) ** 2][:count])
            is_near = self._above < _NEAR
            self._weights[:, is_near] = np.linalg.inv(np.moveaxis(basis[..., is_near], -1, 0))[..., 0].T
        self._shares = wanted / known if count == 1 else 1

    def __call__(self, masses: Array) -> Array:
        """Along the last axis."""
        xp = namespace_of(masses)
        logs = xp.log(xp.cumsum(xp.maximum(masses, _NO_MASS), axis=-1))
        found = sum(weights * logs[..., faces] for faces, weights in zip(self._faces, self._weights, strict=True))
        least = xp.where(self._above > 0, logs[..., self._above - 1], -xp.inf)
        return self._shares * xp.exp(xp.clip(found, least, logs[..., self._above]))
