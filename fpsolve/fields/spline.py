"""A table as a cubic spline, for where its derivative is needed between its points."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fpsolve.fields.field import Field
from fpsolve.fields.table import Table
from fpsolve.mesh.interpolation import fill_walls
from fpsolve.runtime.arrays import Array


class SplineField(Field):
    """It passes through the table's values, with an error of fourth order between them. Walls stay in place."""

    is_opaque = False

    def __init__(self, table: Table, key: str) -> None:
        from scipy.interpolate import NdBSpline, make_interp_spline

        self._table, self.key, walls = table, key, ~np.isfinite(table.values)
        self.may_jump = bool(walls.any())
        values = np.zeros(walls.shape) if walls.all() else fill_walls(table.values, walls)
        self._filled, knots, degrees = values, [], []
        for axis, line in enumerate(table.lattice.lines):
            x, ends = line.centres, None
            if line.periodic:
                x, ends = np.append(x, x[0] + line.length), "periodic"
                values = np.concatenate([values, values.take([0], axis)], axis)
            spline = make_interp_spline(x, values, min(3, len(x) - 1), bc_type=ends, axis=axis)
            values = np.moveaxis(spline.c, 0, axis)
            knots.append(spline.t)
            degrees.append(spline.k)
        self._spline = NdBSpline(tuple(knots), np.ascontiguousarray(values), tuple(degrees))

    def _limited(self, values: Array, points: Array) -> Array:
        return values

    def __call__(self, points: Sequence[Array], time: Any = 0.0) -> Array:
        lattice = self._table.lattice
        wrapped = [
            line.centres[0] + (x - line.centres[0]) % line.length if line.periodic else x
            for line, x in zip(lattice.lines, points, strict=True)
        ]
        stacked = np.stack(np.broadcast_arrays(*wrapped), axis=-1)
        values = self._limited(self._spline(stacked), stacked)
        if not self.may_jump:
            return values
        nearest = self._table.values[lattice.index_of(stacked.reshape(-1, len(points)))].reshape(values.shape)
        return np.where(np.isfinite(nearest), values, nearest)


class LimitedSplineField(SplineField):
    """It does not ring beside a step in the table, and stays positive if the table is."""

    def __init__(self, table: Table, key: str) -> None:
        super().__init__(table, key)
        from scipy.ndimage import minimum_filter1d

        values = self._filled
        self.probes, self._allowance = max(self.probes, 4 * values.size), np.zeros(values.shape)
        for axis in (axis for axis, count in enumerate(values.shape) if count > 2):
            ends = [(int(other == axis),) * 2 for other in range(values.ndim)]
            curvatures = np.pad(np.abs(np.diff(values, 2, axis)), ends, "edge")
            self._allowance += minimum_filter1d(curvatures, 3, axis) / 2

    def _limited(self, values: Array, points: Array) -> Array:
        both = self._table.lattice.interpolate(np.stack([self._filled, self._allowance], axis=-1), points)
        linear, allowance = both[..., 0], np.abs(both[..., 1])
        values = np.clip(values, linear - allowance, linear + allowance)
        return np.maximum(values, self._filled.min() / 2) if self._filled.min() >= 0 else values
