"""A field: a formula, a table, an array or a Python function, as a value at any place and time."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fpsolve.errors import InputError
from fpsolve.expressions import intervals
from fpsolve.expressions.derivatives import derivative
from fpsolve.expressions.formula import Formula
from fpsolve.expressions.intervals import Interval
from fpsolve.expressions.tracing import trace
from fpsolve.fields.smoothness import is_resolved
from fpsolve.fields.table import Table
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.passes import assign, elementwise, is_large

_CHECKED_CELLS = 4096  # at whose centres a trace is compared with its function
_FINER = 1.2  # points of a table per cell, from which on it has more to tell than the cells


class Field(ABC):
    """A scalar function f(x, t) of place, and perhaps of time.

    Every coefficient of a case becomes one, whether it is stated as a number, a formula, an array, a table or a
    Python function. A function is traced into a formula where it allows that. Annotate a coefficient of a `Term` as a
    `Field`, and its `assemble` finds it as one.

    Attributes
    ----------
    key : str
        Where the case states it, for messages.
    expression : Formula or None
        Its closed form, if it has one. That allows exact derivatives, interval bounds and compilation.
    table : Table or None
        Its values on a grid, if they are all that is known of it.
    depends_on_time : bool
        Whether it uses t.
    is_opaque : bool
        Whether it is a user's function of which nothing is known but its values.
    may_jump : bool
        Whether looking between the cell centres can reveal a discontinuity.
    may_kink : bool
        Whether its closed form has an ``abs``, a ``min`` or a ``max``.

    Examples
    --------
    A term that only looks at its coefficient:

    >>> from dataclasses import dataclass
    >>> seen = []
    >>> @dataclass(frozen=True)
    ... class Look(fp.Term):
    ...     f: fp.Field
    ...     is_linear = is_autonomous = conserves_mass = True
    ...
    ...     def assemble(self, assembly):
    ...         seen.append(self.f)
    >>> look = Look(f=lambda x: (x**2 - 1) ** 2)
    >>> _ = fp.generator(fp.Grid(x=fp.Axis(-2, 2, cells=20)), fp.Equation(beta=1, terms=[look]))
    >>> f, x = seen[0], np.array([1.0, 2.0])
    >>> f.describe()["formula"]
    '(x^2 - 1)^2'
    >>> f.at_points([x]), f.gradient([x])[0]
    (array([0., 9.]), array([ 0., 24.]))
    >>> [float(end) for end in f.bounds([(0.5, 2.0)])]
    [0.0, 9.0]
    """

    key = ""
    expression: Formula | None = None
    table: Table | None = None
    depends_on_time = False
    is_opaque = True
    may_jump = True
    may_kink = False
    probes = 1 << 15  # points in all, at which it is searched for thin features if it has no expression

    @abstractmethod
    def __call__(self, points: Sequence[Array], time: Any = 0.0) -> Array:
        """As `at_points`, but the values only broadcast to the shape of the points."""

    def at_points(self, points: Sequence[Array], time: float = 0.0) -> Array:
        """Its values at any points.

        Parameters
        ----------
        points : sequence of ndarray
            One array of coordinates per axis. They broadcast together.
        time : float, default 0

        Returns
        -------
        ndarray
            It has the shape of the points, and is read-only.
        """
        return np.broadcast_to(self(points, time), np.broadcast_shapes(*(x.shape for x in points)))

    def at_centres(self, space: Space) -> Array:
        """Its values at the centres of the cells, at t = 0.

        Parameters
        ----------
        space : Space
            The cells, as in `Assembly.space`.

        Returns
        -------
        ndarray
            A new flat array.
        """
        values = space.taken_inside(self.at_points(space.centres), self.at_points)
        return assign(np.empty(values.shape, values.dtype), values).ravel()

    def gradient(self, points: Sequence[Array], time: float = 0.0, *, step: float = 1e-6) -> list[Array]:
        """Its gradient ∇f.

        Parameters
        ----------
        points : sequence of ndarray
            One array of coordinates per axis.
        time : float, default 0
        step : float, default 1e-6
            That of the central differences, which only a field without an `expression` needs.

        Returns
        -------
        list of ndarray
            One array per axis, which broadcasts to the shape of the points.
        """

        def moved(axis: int, offset: float) -> Array:
            return self([x + offset if other == axis else x for other, x in enumerate(points)], time)

        return [(moved(axis, step) - moved(axis, -step)) / (2 * step) for axis in range(len(points))]

    def bounds(self, box: Sequence[tuple[Any, Any]], time: Any = 0.0) -> Interval:
        """Bounds on its values within boxes, by interval arithmetic.

        Parameters
        ----------
        box : sequence of (low, high)
            The two ends along each axis, as numbers or as arrays with one for each box.
        time : float or Interval, default 0

        Returns
        -------
        (low, high)
            No value lies outside. They are infinite for a field without an `expression`.
        """
        return Interval(-np.inf, np.inf)

    def is_sharp(self, space: Space) -> bool:
        """Whether it may do something between the centres of some cells that they do not show.

        Parameters
        ----------
        space : Space

        Returns
        -------
        bool
        """
        return self.may_jump

    @property
    def constant(self) -> float | None:
        """The value, if it is plainly the same everywhere and always."""
        return None

    def describe(self) -> dict[str, Any]:
        """What a result records of it.

        Returns
        -------
        dict
            The ``formula`` and its ``parameters``; or else what it was ``given_as``, and if it ``depends_on_time``.
        """
        return {"given_as": "function" if self.is_opaque else "values", "depends_on_time": self.depends_on_time}


class FormulaField(Field):
    """Its values stay small along the axes that it does not use."""

    expression: Formula
    is_opaque = False

    def __init__(self, formula: Formula, names: Sequence[str] = ()) -> None:
        self.expression, self._names = formula, names
        self.depends_on_time = "t" in formula.variables
        self.may_jump, self.may_kink = formula.may_jump, formula.may_kink

    def __call__(self, points: Sequence[Array], time: Any = 0.0) -> Array:
        given = {"t": time, **dict(zip(self._names, points, strict=False))}
        used = {name: given[name] for name in self.expression.variables if name in given}
        if used and is_large(np.broadcast(*used.values()).size):
            return elementwise(lambda *slabs: self.expression(dict(zip(used, slabs, strict=True))), *used.values())
        values = self.expression(given)
        return values if np.ndim(values) else np.full((1,) * points[0].ndim, values, float)

    def gradient(self, points: Sequence[Array], time: float = 0.0, *, step: float = 1e-6) -> list[Array]:
        return [each(points, time) for each in self._derivatives or [ZERO] * len(points)]

    @cached_property
    def _derivatives(self) -> list["FormulaField"]:
        return [FormulaField(derivative(self.expression, name), self._names) for name in self._names]

    def bounds(self, box: Sequence[tuple[Any, Any]], time: Any = 0.0) -> Interval:
        sides = {name: Interval(*ends) for name, ends in zip(self._names, box, strict=False)}
        return intervals.bounds(self.expression, {"t": time, **sides})

    def is_sharp(self, space: Space) -> bool:
        return not is_resolved(self.expression, space)

    @property
    def constant(self) -> float | None:
        return self.expression.constant

    def describe(self) -> dict[str, Any]:
        return {"formula": self.expression.text, "parameters": self.expression.parameters}


class TableField(Field):
    """Values at the centres of a grid of their own."""

    table: Table
    is_opaque = may_jump = False

    def __init__(self, table: Table) -> None:
        self.table, self.probes = table, max(self.probes, 4 * table.values.size)

    def __call__(self, points: Sequence[Array], time: Any = 0.0) -> Array:
        return _on_rows(self.table.at, points)

    def at_centres(self, space: Space) -> Array:
        assert isinstance(space, Lattice)
        return self.table.on(space)

    def is_sharp(self, space: Space) -> bool:
        return bool(np.any(np.array(self.table.lattice.shape) > _FINER * np.array(space.shape)))


class InterpolatedField(Field):
    """Values on a mesh, or a table that is read on one. `interpolate` takes points (point, axis).

    `spacing` is that of a table's points, of which it has `count`.
    """

    is_opaque = may_jump = False

    def __init__(self, interpolate: Callable[[Array], Array], spacing: float = np.inf, count: int = 0) -> None:
        self._interpolate, self._spacing, self.probes = interpolate, spacing, max(self.probes, 4 * count)

    def is_sharp(self, space: Space) -> bool:
        return _FINER * self._spacing < space.cell_size

    def __call__(self, points: Sequence[Array], time: Any = 0.0) -> Array:
        return _on_rows(self._interpolate, points)


def _on_rows(function: Callable[[Array], Array], points: Sequence[Array]) -> Array:
    stacked = np.stack(np.broadcast_arrays(*points), axis=-1)
    with np.errstate(all="ignore"):
        return function(stacked.reshape(-1, len(points))).reshape(stacked.shape[:-1])


class FunctionField(Field):
    """A Python function of the axes and perhaps of `t`; or the part `index` of what it returns.

    One that the package makes for itself says that it cannot jump, and then does not count as opaque.
    """

    def __init__(
        self, function: Callable[..., Any], names: Sequence[str], index: tuple[Any, ...] = (), *, may_jump: bool = True
    ) -> None:
        self.may_jump = self.is_opaque = may_jump
        self.function, self._names, self._index = function, names, index
        parameters: Mapping[str, inspect.Parameter]
        try:
            parameters = inspect.signature(function).parameters
        except (TypeError, ValueError):
            parameters = {}
        required = [name for name, p in parameters.items() if p.default is p.empty or name == "t" or name in names]
        self.depends_on_time = "t" in parameters
        spatial = [name for name in required if name != "t"]
        self.arity = len(spatial)
        # The axes go in order, unless the function's arguments are their very names in another.
        self._order = [names.index(name) for name in (spatial if sorted(spatial) == sorted(names) else names)]
        by_place = self.depends_on_time and parameters["t"].kind is not inspect.Parameter.KEYWORD_ONLY
        self._time_place = list(parameters).index("t") if by_place else None

    def __call__(self, points: Sequence[Array], time: Any = 0.0) -> Array:
        shape = np.broadcast_shapes(*(x.shape for x in points))
        try:
            with np.errstate(all="ignore"):
                values = np.asarray(self.returned([np.broadcast_to(x, shape).copy() for x in points], time))
            return np.broadcast_to(values.astype(float, casting="same_kind"), shape)
        except (TypeError, ValueError) as error:
            wanted = f"the function must take the arrays ({', '.join(self._names)}) and return a real array like them"
            raise InputError(f"{wanted}, but: {error}") from error

    def returned(self, points: Sequence[Array], time: float = 0.0) -> Any:
        """What the function returns, unchecked."""
        arguments: list[Any] = [points[axis] for axis in self._order]
        if self._time_place is not None and self._time_place <= len(arguments):
            values = self.function(*arguments[: self._time_place], time, *arguments[self._time_place :])
        else:
            values = self.function(*arguments, **({"t": time} if self.depends_on_time else {}))
        for part in self._index:
            values = values[part]
        return values

    def part(self, index: Any) -> "FunctionField":
        return FunctionField(self.function, self._names, (*self._index, index))

    def traced(self, space: Space, end: float | None = None) -> Field:
        """As a formula that agrees with it on these cells, until the time `end`; or itself, if it has no trace."""
        count, names = len(self._names), [*self._names, "t"] if self.depends_on_time else self._names
        cells = np.arange(min(space.size, _CHECKED_CELLS))
        if space.size > _CHECKED_CELLS:  # steps of the golden ratio keep to no row or column
            cells = (cells * 0.6180339887498949 % 1 * space.size).astype(int)
        index = np.unravel_index(cells, space.shape)
        formula = trace(
            lambda *values: self.returned(values[:count], *values[count:]),
            names,
            space.bounds,
            points=np.array([np.broadcast_to(x, space.shape)[index] for x in space.centres]),
            span=(0, end) if end else None,
        )
        return FormulaField(formula, self._names) if formula else self


ZERO = FormulaField(Formula("0"))
