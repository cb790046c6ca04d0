"""Values given at the cell centres of a lattice of their own: a file's table, or a user's array."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fpsolve.errors import InputError
from fpsolve.mesh.interpolation import Interpolator, fill_walls, nearest
from fpsolve.mesh.lattice import Lattice, Line
from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array

Role = Literal["potential", "density"]


@dataclass(frozen=True, eq=False)
class Knots(Line):
    """A table's axis whose uneven `points` need not lie in the middles of their cells."""

    points: Array = field(default_factory=lambda: np.zeros(0))

    @cached_property
    def centres(self) -> Array:
        return self.points

    def as_cells(self) -> Line:
        """Cells with these points as their centres; or, if those would be ragged, cells that meet half way."""
        signs = (-1.0) ** np.arange(self.cells + 1)
        edges = -signs * np.append(0, np.cumsum(2 * signs[:-1] * self.points))  # each mirrors the last in a point
        edges += signs * np.mean(signs * (self.edges - edges))
        fits = (np.abs(np.diff(edges) / self.widths - 1) < 0.5).all() and not self.periodic
        return Line(self.name, edges if fits else self.edges, self.periodic)


@dataclass(frozen=True, eq=False)
class TableOrigin:
    """What a table keeps of its file. `readings` holds the values in each role, or why they cannot have it."""

    options: dict[str, Any]
    digest: bytes
    readings: dict[Role, Array | str]
    is_bare: bool  # with no coordinates, so that it spans whatever it is put on
    mesh: Mesh | None  # on whose vertices an earlier result's values lie
    columns_used: dict[Role, str]


def first_invalid(values: Array, role: Role) -> tuple[int, str] | None:
    """The first value that cannot have this role, and why."""
    if role == "potential":
        wrong = values == -np.inf
        cause = "a potential cannot be -inf; if this is minus the free energy, change its sign"
    else:
        wrong = values < -1e-13 * values.max(where=np.isfinite(values), initial=0)
        cause = "a density cannot be negative"
    return (int(wrong.argmax()), cause) if wrong.any() else None


@dataclass(frozen=True, eq=False)
class Table:
    lattice: Lattice
    values: Array
    file: str | None = None
    source: TableOrigin | None = None
    columns_used: str = ""  # such as "x from column 1, the values from column 3 (Free)"; empty with no columns
    along: tuple[str, ...] = ()  # the axes of a case that are its own, where it has fewer

    def __repr__(self) -> str:
        origin = f" from {self.file}" if self.file else ""
        return f"<Table of {' × '.join(map(str, self.lattice.shape))} points{origin}>"

    @property
    def is_bare(self) -> bool:
        return bool(self.source and self.source.is_bare)

    @cached_property
    def cells(self) -> Lattice:
        """The grid of a case that has no other."""
        return Lattice(tuple(line.as_cells() if isinstance(line, Knots) else line for line in self.lattice.lines))

    def read_as(self, role: Role) -> "Table":
        """A bin that was never visited is a wall in a potential, and empty in a density."""
        if not self.source:
            return self
        if isinstance(values := self.source.readings.get(role, f"was not read as a {role}"), str):
            raise InputError(f"{self.file}: {values}")
        values = np.where(np.isfinite(values), values, np.inf if role == "potential" else 0.0)
        return replace(self, values=values, columns_used=self.source.columns_used.get(role, ""))

    def lies_on(self, lattice: Lattice) -> bool:
        """Whether its points are the lattice's centres."""
        return lattice.shape == self.lattice.shape and all(
            np.abs(mine.centres - theirs.centres).max() <= 1e-9 * mine.widths.min()
            for mine, theirs in zip(self.lattice.lines, lattice.lines, strict=True)
        )

    def on(self, lattice: Lattice) -> Array:
        """The values at another lattice's centres: smooth between the points, with walls left in place."""
        if self.lies_on(lattice):
            return self.values.ravel().copy()
        finite = np.where(np.isfinite(self.values), self.values, np.nan).reshape(1, -1)
        stepped = nearest(self.values, self.lattice, lattice)
        steps = np.abs(np.diff(finite))
        usual = np.median(steps[steps > 0]) if (steps > 0).sum() > steps.size / 10 else 0.0
        smooth = Interpolator(self.lattice, lattice, allowance=0.05 * usual)(finite)[0]
        return np.where(np.isfinite(stepped), smooth, stepped)

    def at(self, points: Array) -> Array:
        """The values at points (point, axis): linear between the table's, with walls left in place."""
        found = self.lattice.interpolate(self._without_walls, points)
        if self._without_walls.min() >= 0:  # a density stays one past its end points
            found = np.maximum(found, 0)
        if self._without_walls is self.values:
            return found
        stepped = self.values[self.lattice.index_of(points)]
        return np.where(np.isfinite(stepped), found, stepped)

    @cached_property
    def _without_walls(self) -> Array:
        walls = ~np.isfinite(self.values)
        return np.zeros(walls.shape) if walls.all() else fill_walls(self.values, walls)

    def covering(self, lattice: Lattice) -> "Table":
        """This table with its axes in the order of `lattice`, which must lie within it."""
        own = self.lattice
        if self.is_bare:
            return self._spanning(lattice)
        if own.ndim != lattice.ndim:
            hint = ""
            if self.columns_used.startswith(f"{own.names[0]} from"):
                hint = f". It took {self.columns_used}; name the columns of coordinates with axes"
                hint += ", or if the file is a bare matrix, add axes = []" if lattice.ndim == 2 else ""
            raise InputError(
                f"the table's axes are {', '.join(own.names)}; the grid's are {', '.join(lattice.names)}{hint}"
            )
        by_name = {line.name: axis for axis, line in enumerate(own.lines) if line.name in lattice.names}
        unnamed = (axis for axis in range(own.ndim) if axis not in by_name.values())
        order = [by_name[name] if name in by_name else next(unnamed) for name in lattice.names]
        for axis, line in zip(order, lattice.lines, strict=True):
            mine = own.lines[axis]
            slack = 0.01 * mine.widths.min()  # for ends typed with few digits
            low, high = mine.edges[[0, -1]]
            if isinstance(mine, Knots):
                ends = self.cells.lines[axis].edges
                low, high = min(low, ends[0]), max(high, ends[-1])
            if not mine.periodic and (line.edges[0] < low - slack or line.edges[-1] > high + slack):
                raise InputError(
                    f"the grid's axis {line.name} reaches past the table, which covers [{low:g}, {high:g}]"
                )
            whole_turn = abs(line.length - mine.length) <= slack
            if line.periodic and not whole_turn:
                raise InputError(f"the periodic axis {line.name} must be as long as the table's, {mine.length:g}")
            if mine.periodic and whole_turn and not line.periodic:
                raise InputError(f"the table is periodic in {mine.name}; add periodic = true to grid.{line.name}")
        lines = tuple(own.lines[axis] for axis in order)
        return replace(self, lattice=Lattice(lines), values=self.values.transpose(order), source=None)

    def _spanning(self, lattice: Lattice) -> "Table":
        """On the lattice's own cells along each axis where they are as many, and otherwise on even ones."""
        shape = " × ".join(map(str, self.values.shape))
        if self.values.ndim != lattice.ndim:
            raise InputError(
                f"the table is a bare array of {shape} values, but the axes are {', '.join(lattice.names)}"
            )
        if self.values.shape == lattice.shape[::-1] != lattice.shape:
            raise InputError(f"the table has {shape} values, and the grid the reverse; rows go along its first axis")
        lines = (
            line if line.cells == count else replace(line, edges=np.linspace(line.edges[0], line.edges[-1], count + 1))
            for line, count in zip(lattice.lines, self.values.shape, strict=True)
        )
        return Table(Lattice(tuple(lines)), self.values, self.file)
