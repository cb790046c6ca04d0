"""The coefficients of an SDE at scattered points. They can be added, multiplied and differentiated."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from fpsolve.errors import located
from fpsolve.expressions.derivatives import derivative
from fpsolve.expressions.formula import Formula
from fpsolve.expressions.program import Apply
from fpsolve.fields.field import Field, InterpolatedField
from fpsolve.generators.domain import Domain
from fpsolve.mesh.bisection import bisect_jumps
from fpsolve.mesh.interpolant import interpolate
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array
from fpsolve.stochastic.cell_lookup import CellLookup
from fpsolve.stochastic.ghost_nodes import interpolant_on
from fpsolve.stochastic.simplex_lookup import SimplexLookup

Lookup = CellLookup | SimplexLookup

_PARTS = 4  # of the way between two centres, in the search for a jump
# The shifts and the weights of central differences.
_SECOND_ORDER = np.array([-1, 1]), np.array([-1, 1]) / 2
_FOURTH_ORDER = np.array([-2, -1, 1, 2]), np.array([1, -8, 8, -1]) / 12


class Coefficient:
    """An expression whose `variables` are among "t" and the numbers of the axes.

    `fold` is that of a `Formula`. A table or an opaque function is one more operation in it, so a `Program` evaluates
    any mixture. `derivative` gives the partial derivative along an axis, and is 0 where none is given.
    """

    def __init__(
        self,
        fold: Callable[[Mapping[Any, Any], Apply], Any],
        variables: Collection[Any] = (),
        derivative: Callable[[int], "Coefficient"] = lambda axis: ZERO,
        *,
        may_jump: bool = True,
    ) -> None:
        self.fold, self.variables, self.derivative, self._may_jump = fold, set(variables), derivative, may_jump
        self.is_uniform, self.depends_on_time = self.variables <= {"t"}, "t" in variables

    def __call__(self, x: Array, time: Any) -> Array:
        values = self.fold({"t": time, **dict(enumerate(x))}, lambda operation, arguments: operation(*arguments))
        return np.broadcast_to(values, x.shape[1])

    def __add__(self, other: "Coefficient") -> "Coefficient":
        if self is ZERO or other is ZERO:
            return other if self is ZERO else self
        return self.combined("a + b", other, lambda axis: self.derivative(axis) + other.derivative(axis))

    def __mul__(self, other: "Coefficient") -> "Coefficient":
        if self is ZERO or other is ONE:
            return self
        if self is ONE or other is ZERO:
            return other
        return self.combined("a*b", other, lambda axis: self.derivative(axis) * other + self * other.derivative(axis))

    def __neg__(self) -> "Coefficient":
        return self * constant(-1)

    def combined(self, text: str, other: "Coefficient", *derivative: Callable[[int], "Coefficient"]) -> "Coefficient":
        """By a formula in which this one is `a`, and the other `b`."""
        formula = Formula(text)

        def fold(variables: Mapping[Any, Any], apply: Apply) -> Any:
            return formula.fold({"a": self.fold(variables, apply), "b": other.fold(variables, apply)}, apply)

        return Coefficient(fold, self.variables | other.variables, *derivative)

    def restricted(self, places: dict[int, float]) -> "Coefficient":
        """With some of the coordinates fixed."""
        return Coefficient(lambda given, apply: self.fold({**given, **places}, apply), self.variables - places.keys())

    def on_cells(self, lattice: Lattice, time: float) -> Array:
        return self(lattice.flat_points.T, time).reshape(lattice.shape)

    def jumps(self, lattice: Lattice, axis: int, time: float) -> Array:
        """Whether it jumps between each centre and the next."""
        line, found = lattice.lines[axis], np.zeros(lattice.size, bool)
        if self.is_uniform or not self._may_jump:
            return found.reshape(lattice.shape)
        centres = lattice.flat_points.T
        gaps = np.broadcast_to(lattice.along(axis, line.gaps), lattice.shape).ravel()

        def at(cells: Array, shares: Any) -> Array:
            x = centres[:, cells]
            x[axis] = line.wrap(x[axis] + shares * gaps[cells])
            return self(x, time)

        cells = np.arange(lattice.size)
        values = np.array([at(cells, part / _PARTS) for part in range(_PARTS + 1)])
        trend = np.median(rises := np.diff(values, axis=0), axis=0)
        part = np.abs(rises - trend).argmax(axis=0)

        def detrended(cells: Array, shares: Array) -> Array:
            return at(cells, (part[cells] + shares) / _PARTS) - trend[cells] * shares

        least = 1e-7 * np.abs(values[np.isfinite(values)]).mean()
        found[bisect_jumps(detrended, values[part, cells], values[part + 1, cells] - trend, least).segments] = True
        return found.reshape(lattice.shape)


def constant(value: float) -> Coefficient:
    return Coefficient(lambda variables, apply: float(value)) if value else ZERO


ZERO: Coefficient = Coefficient(lambda variables, apply: 0.0)
ONE: Coefficient = constant(1)


def coefficient_of(field: Field, domain: Domain, cells: Lookup, *, precise: bool = False) -> Coefficient:
    """Any finite differences are of second order; or if `precise`, of fourth, so that they can be differenced again."""
    if field.expression:
        return _of_formula(field.expression, domain.space.names)
    if isinstance(field, InterpolatedField) and isinstance(cells, SimplexLookup):
        return _on_vertices(field.at_centres(cells.space), cells)
    if field.table:
        lattice = domain.lattice
        return Tabulated(np.where(domain.inside, field.at_centres(lattice), np.nan).reshape(lattice.shape), lattice)

    def at(x: Array, time: float) -> Array:
        with located(field.key):
            return field(list(x), time)

    return _of_function(at, cells, field.depends_on_time, precise)


def _on_vertices(values: Array, cells: SimplexLookup) -> Coefficient:
    """Its gradient too is linear in each simplex, so that the force has no jumps."""
    linear = _of_function(lambda x, time: cells.interpolate(values, x), cells, is_timed=False, precise=False)
    return Coefficient(
        linear.fold, linear.variables, lambda axis: _on_vertices(cells.space.gradient(values)[:, axis], cells)
    )


def _of_formula(formula: Formula, names: Sequence[str]) -> Coefficient:
    if formula.constant is not None:
        return constant(formula.constant)
    keys = {name: "t" if name == "t" else names.index(name) for name in formula.variables}
    return Coefficient(
        lambda variables, apply: formula.fold({name: variables[key] for name, key in keys.items()}, apply),
        keys.values(),
        lambda axis: _of_formula(derivative(formula, names[axis]), names),
        may_jump=formula.may_jump,
    )


def _of_function(at: Callable[[Array, Any], Array], cells: Lookup, is_timed: bool, precise: bool) -> Coefficient:
    def operation(time: Any, *place: Any) -> Array:
        if float not in map(type, place):  # no coordinate is fixed; with few particles, broadcasting would dominate
            return at(np.array(place), time)
        x = np.array(np.broadcast_arrays(*place))
        return at(x.reshape(len(x), -1), time).reshape(x.shape[1:])

    def fold(variables: Mapping[Any, Any], apply: Apply) -> Any:
        return apply(operation, [variables["t"] if is_timed else 0.0, *(variables[axis] for axis in axes)])

    def difference(axis: int) -> Coefficient:
        finest = cells.finest[axis]
        step = min(2e-4 * cells.space.lengths[axis], finest / 10) if precise else 1e-4 * finest
        shifts, weights = _FOURTH_ORDER if precise else _SECOND_ORDER
        ways = np.multiply.outer(step * np.eye(len(axes))[axis], shifts)[:, :, None]

        def differenced(x: Array, time: Any) -> Array:
            return weights @ at((x[:, None] + ways).reshape(len(x), -1), time).reshape(len(shifts), -1) / step

        return _of_function(differenced, cells, is_timed, precise)

    axes = range(cells.space.ndim)
    return Coefficient(fold, [*axes, "t"] if is_timed else axes, difference)


class Tabulated(Coefficient):
    """Cubic between the centres. Where that would reach over a wall or a jump, it is linear in each cell."""

    def __init__(self, values: Array, lattice: Lattice) -> None:
        def reader(axis: int) -> Coefficient:
            return _of_function(partial(self._read, axis), self._cells, is_timed=False, precise=True)

        self._values, self._lattice, self._cells, smooth = values, lattice, CellLookup(lattice), values.copy()
        super().__init__(reader(-1).fold, range(lattice.ndim), reader)
        for axis in range(lattice.ndim):
            jumps = self.jumps(lattice, axis, 0)
            smooth[jumps | np.roll(jumps, 1, axis)] = np.nan
        self._interpolant, self._is_smooth = interpolant_on(lattice, smooth, cubic=True), np.isfinite(smooth).all()

    def jumps(self, lattice: Lattice, axis: int, time: float) -> Array:
        """A rise that dwarfs those on both its sides."""
        rises = np.abs(lattice.forward_differences(self._values, axis))
        beside = np.fmax(np.roll(rises, 1, axis), np.roll(rises, -1, axis))
        return rises > 8 * beside + 1e-9 * np.nanmax(np.abs(self._values)) / lattice.lines[axis].length

    @cached_property
    def _gradient(self) -> Array:
        lattice, axes = self._lattice, range(self._lattice.ndim)
        return np.array([lattice.partial_derivative(self._values, a, self.jumps(lattice, a, 0)).ravel() for a in axes])

    def _read(self, along: int, x: Array, time: float) -> Array:
        """The derivative `along` an axis, or with −1 the value."""
        cubic = self._interpolant  # its kernel is called directly, since `x` is always a fresh array of floats
        found = interpolate(x, cubic.nodes, cubic.counts, cubic.values, cubic.width, along)
        if not self._is_smooth and (rough := np.isnan(found)).any():
            cells = self._cells.of(x[:, rough])
            gradient = self._gradient[:, cells]
            linear = self._values.ravel()[cells] + (gradient * (x[:, rough] - self._cells.centres(cells))).sum(axis=0)
            found[rough] = linear if along < 0 else gradient[along]
        return found
