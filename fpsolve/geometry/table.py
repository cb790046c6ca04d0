"""Values given at the cell centres of a lattice of their own: a file's table, or a user's array."""

from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Array
from fpsolve.errors import InputError
from fpsolve.geometry.interpolation import Interpolator, nearest
from fpsolve.geometry.lattice import Lattice


@dataclass(frozen=True, eq=False)
class Table:
    lattice: Lattice
    values: Array
    file: str | None = None

    def on(self, lattice: Lattice) -> Array:
        """The values at another lattice's centres: smooth between the points, with walls left in place."""
        if lattice.has_cells_of(self.lattice):
            return self.values.ravel().copy()
        finite = np.where(np.isfinite(self.values), self.values, np.nan).reshape(1, -1)
        stepped = nearest(self.values, self.lattice, lattice)
        steps = np.abs(np.diff(finite))
        usual = np.median(steps[steps > 0]) if (steps > 0).sum() > steps.size / 10 else 0.0
        smooth = Interpolator(self.lattice, lattice, allowance=0.05 * usual)(finite)[0]
        return np.where(np.isfinite(stepped), smooth, stepped)

    def covering(self, lattice: Lattice) -> "Table":
        """This table with its axes in the order of `lattice`, which must lie within it."""
        own = self.lattice
        if own.ndim != lattice.ndim:
            raise InputError(f"the table's axes are {', '.join(own.names)}; the grid's are {', '.join(lattice.names)}")
        by_name = {line.name: axis for axis, line in enumerate(own.lines) if line.name in lattice.names}
        unnamed = (axis for axis in range(own.ndim) if axis not in by_name.values())
        order = [by_name[name] if name in by_name else next(unnamed) for name in lattice.names]
        for axis, line in zip(order, lattice.lines, strict=True):
            mine = own.lines[axis]
            slack = 0.01 * mine.widths.min()  # for ends typed with few digits
            low, high = mine.edges[[0, -1]]
            if not mine.periodic and (line.edges[0] < low - slack or line.edges[-1] > high + slack):
                raise InputError(
                    f"the grid's axis {line.name} reaches past the table, which covers [{low:g}, {high:g}]"
                )
            whole_turn = abs(line.length - mine.length) <= slack
            if line.periodic and not whole_turn:
                raise InputError(f"the periodic axis {line.name} must be as long as the table's, {mine.length:g}")
            if mine.periodic and whole_turn and not line.periodic:
                raise InputError(f"the table is periodic in {mine.name}; add periodic = true to grid.{line.name}")
        return Table(Lattice(tuple(own.lines[axis] for axis in order)), self.values.transpose(order), self.file)
