"""An equation's terms, checked against a grid."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fpsolve.arrays import Array
from fpsolve.errors import InputError, located
from fpsolve.formula import Formula
from fpsolve.geometry.mesh import Mesh
from fpsolve.geometry.space import Space
from fpsolve.model.equation import Equation
from fpsolve.model.nonlinear import Law, Nonlinear
from fpsolve.model.options import to_formula
from fpsolve.model.placing import ZERO, Function, Placed, constant_value, depends_on_time, place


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
