"""An equation's terms, checked against a grid."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fpsolve.arrays import Array
from fpsolve.errors import InputError, located
from fpsolve.formula import Formula
from fpsolve.geometry.lattice import Lattice, Line
from fpsolve.geometry.mesh import Mesh
from fpsolve.geometry.space import Space
from fpsolve.geometry.table import Table
from fpsolve.model.equation import Equation
from fpsolve.model.nonlinear import Law, Nonlinear
from fpsolve.model.options import SpatialValue, to_formula

ZERO = Formula("0")


class Function:
    """A user's function of the axes and perhaps of `t`; or the part `index` of what it returns."""

    def __init__(
        self, function: Callable[..., Any], names: Sequence[str], index: tuple[Any, ...] = (), *, may_jump: bool = True
    ) -> None:
        self.may_jump = may_jump
        self.function, self._names, self._index = function, names, index
        try:
            parameters = inspect.signature(function).parameters
        except (TypeError, ValueError):
            parameters = {}  # type: ignore[assignment]
        required = [name for name, p in parameters.items() if p.default is p.empty or name == "t" or name in names]
        self.takes_time = "t" in parameters
        spatial = [name for name in required if name != "t"]
        # The axes go in order, unless the function's arguments are their very names in another.
        self._order = [names.index(name) for name in (spatial if sorted(spatial) == sorted(names) else names)]
        by_place = self.takes_time and parameters["t"].kind is not inspect.Parameter.KEYWORD_ONLY
        self._time_place = list(parameters).index("t") if by_place else None

    def __call__(self, points: Sequence[Array], time: float = 0.0) -> Any:
        arguments: list[Any] = [points[axis] for axis in self._order]
        if self._time_place is not None and self._time_place <= len(arguments):
            values = self.function(*arguments[: self._time_place], time, *arguments[self._time_place :])
        else:
            values = self.function(*arguments, **({"t": time} if self.takes_time else {}))
        for part in self._index:
            values = values[part]
        return values

    def part(self, index: Any) -> "Function":
        return Function(self.function, self._names, (*self._index, index))


Placed = Formula | Table | Function


def interpolant(space: Space, values: Array) -> Function:
    def at(points: Array) -> Array:
        found = space.interpolate(values, points)
        return np.where(np.isnan(found) & np.isinf(values).any(), np.inf, found)

    return _of_points(at, space)


def _of_points(function: Callable[[Array], Array], space: Space) -> Function:
    def at(*coordinates: Array) -> Array:
        return function(np.stack(coordinates, axis=-1).reshape(-1, space.ndim)).reshape(coordinates[0].shape)

    return Function(at, space.names, may_jump=False)


def place(value: SpatialValue | Function, space: Space, *, has_cells: bool = True, timed: bool = False) -> Placed:
    """A value checked against the cells. An array becomes a table on a grid, and a function on a mesh."""
    placed: Placed
    if isinstance(value, Formula):
        if "p" in value.variables.difference(space.names):
            raise InputError("the density p can stand only in internal_energy, or in a mobility that is one formula")
        value.require_variables([*space.names, "t"])
        placed = value
    elif isinstance(value, Table) and value.source and value.source.mesh:
        placed = _from_mesh(value.source.mesh, value, space)
    elif isinstance(value, np.ndarray):
        placed = _from_array(space.on_cells(value), space, has_cells)
    elif isinstance(value, Table):
        placed = value.covering(space) if isinstance(space, Lattice) else _onto_mesh(value, space)
    else:
        placed = value if isinstance(value, Function) else Function(value, space.names)
    if depends_on_time(placed) and not timed:
        raise InputError("cannot depend on the time t")
    return placed


def _from_array(values: Array, space: Space, has_cells: bool) -> Placed:
    if values.shape != space.shape or not has_cells:
        cells = space.describe() if has_cells else "no fixed number of cells"
        raise InputError(f"the array's shape is {values.shape}, but the {space.kind} has {cells}")
    return Table(space, values) if isinstance(space, Lattice) else interpolant(space, values)


def _onto_mesh(table: Table, mesh: Space) -> Placed:
    """A bare list has a value for each vertex. Any other table must cover the box round the mesh."""
    if table.is_bare and table.values.ndim == 1:
        return place(table.values, mesh)
    box = Lattice(tuple(Line(*side) for side in zip(mesh.names, mesh.bounds, strict=True)))
    return _of_points(table.covering(box).at, mesh)


def _from_mesh(mesh: Mesh, table: Table, space: Space) -> Function:
    """An earlier result's values, on its own mesh or on any cells that lie within that."""
    if mesh.ndim != space.ndim:
        raise InputError(f"the result's axes are {', '.join(mesh.names)}; the case's are {', '.join(space.names)}")
    if not np.array_equal(mesh.points, space.points):
        distances = mesh.find(space.flat_points)[2]
        if distances.max() > mesh.cell_size / 2:
            raise InputError(f"the cell at {space.describe_cell(int(distances.argmax()))} lies past the result's mesh")
    return interpolant(mesh, table.values)


def depends_on_time(value: Placed) -> bool:
    return "t" in value.variables if isinstance(value, Formula) else isinstance(value, Function) and value.takes_time


def constant_value(value: Placed) -> float | None:
    return float(value({})) if isinstance(value, Formula) and not value.variables else None


@dataclass(frozen=True, eq=False)
class Coefficients:
    """∂tP = −∇·J, where J = bP − M (P∇φ + β²∇P); or if `is_ito`, J = (b − ∇φ) P − ∇·(DP).

    `tensor` holds the entries of M or D by (row, column), without those that are plainly 0. None is the identity.
    `nonlinear` holds the terms that depend on P.
    """

    potential: Placed = ZERO
    temperature: float = 1.0
    drift: tuple[Placed, ...] = ()
    tensor: dict[tuple[int, int], Placed] | None = None
    is_ito: bool = False
    nonlinear: Nonlinear | None = None
    sampled_mobility: Function | None = None  # at one density, if it depends on both that and t

    @classmethod
    def of(cls, equation: Equation, space: Space, *, has_cells: bool) -> "Coefficients":
        def placed(value: Any) -> Placed:
            return place(value, space, has_cells=has_cells, timed=True)

        with located("potential"):
            terms = cls(placed(equation.potential), equation.noise)
        terms = replace(terms, nonlinear=Nonlinear.of(equation, space.names))
        if terms.nonlinear and (law := terms.nonlinear.mobility) and "t" in law.variables:
            terms = replace(terms, sampled_mobility=_at_low_density(law, space))
        if equation.drift is not None:
            with located("drift"):
                parts = _parts(equation.drift, space)
                parts = [equation.drift] if parts is None else parts
                drift = tuple(map(placed, _one_per_axis(parts, space, "formula")))
            terms = replace(terms, drift=drift if any(constant_value(part) != 0 for part in drift) else ())
        given = equation.mobility if equation.diffusion is None else equation.diffusion
        if given is None or (terms.nonlinear and terms.nonlinear.mobility):
            return terms
        terms = replace(terms, is_ito=equation.diffusion is not None)
        with located(terms.tensor_key):
            if isinstance(space, Mesh) and _parts(given, space) is not None:
                raise InputError("must be a single formula on a mesh; a matrix, or one per axis, needs a grid")
            entries = {index: placed(value) for index, value in _entries(given, space).items()}
        tensor = {index: value for index, value in entries.items() if constant_value(value) != 0}
        level, *others = {constant_value(tensor.get((axis, axis), ZERO)) for axis in range(space.ndim)}
        is_uniform = level is not None and not others and all(row == column for row, column in tensor)
        if is_uniform and terms.is_ito and (level == 0 or 1e-150 < (level or 0) < 1e150):
            return replace(terms, temperature=level or 0.0, is_ito=False)
        return terms if is_uniform and level == 1 else replace(terms, tensor=tensor)

    @property
    def tensor_key(self) -> str:
        return "diffusion" if self.is_ito else "mobility"

    @property
    def noise_scale(self) -> float:
        """The diffusion is `tensor` times this."""
        return 1.0 if self.is_ito else self.temperature

    @cached_property
    def by_key(self) -> list[tuple[str, Placed]]:
        tensor = [(self.tensor_key, value) for value in (self.tensor or {}).values()]
        tensor += [("mobility", self.sampled_mobility)] if self.sampled_mobility else []
        return [("potential", self.potential), *(("drift", part) for part in self.drift), *tensor]

    @cached_property
    def is_driven(self) -> bool:
        return any(depends_on_time(value) for _, value in self.by_key)

    @property
    def is_thermal(self) -> bool:
        """Whether exp(−φ/β²) means something."""
        pushes = self.nonlinear and (self.nonlinear.internal_energy or self.nonlinear.interaction)
        return self.temperature > 0 and not depends_on_time(self.potential) and not pushes

    @property
    def is_descent(self) -> bool:
        """Whether there is a free energy that must fall in a closed domain."""
        return not (self.drift or self.is_driven or self.is_ito)

    @property
    def order(self) -> int:
        """Of the scheme in space, on smooth solutions."""
        return 2 if self.has_noise or self.nonlinear else 5

    @property
    def has_noise(self) -> bool:
        return self.is_ito or self.temperature > 0

    @property
    def is_coupled(self) -> bool:
        return any(row != column for row, column in self.tensor or ())


def _at_low_density(mobility: Law, space: Space) -> Function:
    density = 0.3 / space.volumes.sum()

    def at(*coordinates: Array, t: float) -> Array:
        return mobility(np.full(coordinates[0].shape, density), dict(zip(space.names, coordinates, strict=True), t=t))

    return Function(at, space.names, may_jump=False)


def _parts(value: Any, space: Space) -> list[Any] | None:
    """The items of a list, of an array's axis beyond the grid's, or of what a function returns. None for one field."""
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, np.ndarray) and (value := space.on_cells(value)).shape != space.shape:
        beyond = len(space.shape) if value.shape[: len(space.shape)] == space.shape else 0
        return [part if part.ndim else to_formula(part) for part in np.moveaxis(value, beyond, 0)]
    if callable(value) and not isinstance(value, Formula):
        function = value if isinstance(value, Function) else Function(value, space.names)
        try:
            with np.errstate(all="ignore"):
                returned = function([np.full(7, x.flat[0]) for x in space.centres])
        except (TypeError, ValueError):
            return None  # sampling it gives the message
        if isinstance(returned, list | tuple) or np.shape(returned) not in ((), (7,)):
            if isinstance(returned, np.ndarray) and len(returned) == 7:  # the parts come last
                return [
                    function.part((..., index, *[slice(None)] * (returned.ndim - 2)))
                    for index in range(returned.shape[1])
                ]
            return [function.part(index) for index in range(len(returned))]
    return None


def _one_per_axis(parts: list[Any], space: Space, what: str) -> list[Any]:
    if len(parts) != space.ndim:
        raise InputError(f"needs one {what} per axis ({', '.join(space.names)}), not {len(parts)}")
    if what == "formula" and any(_parts(part, space) is not None for part in parts):
        raise InputError("has a list where a formula belongs, or an array that is not of the cells' shape")
    return parts


def _entries(value: Any, space: Space) -> dict[tuple[int, int], Any]:
    if (parts := _parts(value, space)) is None:
        return {(axis, axis): value for axis in range(space.ndim)}
    rows = [_parts(part, space) for part in parts]
    if not any(rows):
        return {(axis, axis): part for axis, part in enumerate(_one_per_axis(parts, space, "formula"))}
    checked = [_one_per_axis(row or [ZERO], space, "formula") for row in _one_per_axis(rows, space, "row")]
    return {(i, j): entry for i, row in enumerate(checked) for j, entry in enumerate(row)}
