"""The terms of an equation that depend on the density."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fpsolve.arrays import Array
from fpsolve.derivatives import derivative
from fpsolve.errors import InputError, located
from fpsolve.formula import Formula
from fpsolve.model.equation import Equation


class Law:
    """A formula or a function of the positive variable `name`, and perhaps of `others`, which go by their names."""

    def __init__(self, given: Formula | Callable[..., Any], name: str, others: Sequence[str] = ()) -> None:
        self.given, self._name = given, name
        if isinstance(given, Formula):
            given.require_variables([name, *others])
        self.variables = _variables(given) if others else {name}

    def __call__(self, values: Array, others: Mapping[str, Any] | None = None) -> Array:
        variables = {**(others or {}), self._name: values}
        if isinstance(self.given, Formula):
            found = self.given(variables)
        else:
            try:
                with np.errstate(all="ignore"):
                    found = (
                        self.given(**{name: variables[name] for name in self.variables})
                        if others
                        else self.given(values.copy())
                    )
                found = np.broadcast_to(found, values.shape).astype(float, casting="same_kind")
            except (TypeError, ValueError) as error:
                wanted = f"the function must take the array {self._name} and return a real array like it"
                raise InputError(f"{wanted}, but: {error}") from error
        return found if np.shape(found) == values.shape else np.broadcast_to(found, values.shape).copy()

    @cached_property
    def slope(self) -> "Law":
        """Exact for a formula, and to about 1e-12 for a function."""
        if isinstance(self.given, Formula):
            return Law(derivative(self.given, self._name), self._name)

        def differences(x: Array) -> Array:
            near, far = (self(x * (1 + step)) - self(x * (1 - step)) for step in (5e-4, 1e-3))
            return (8 * near - far) / (6e-3 * x)

        return Law(differences, self._name)

    @property
    def may_jump(self) -> bool:
        return not isinstance(self.given, Formula) or self.given.may_jump


@dataclass(frozen=True, eq=False)
class Nonlinear:
    internal_energy: Law | None
    interaction: Law | None
    mobility: Law | None  # only if it depends on p

    @classmethod
    def of(cls, equation: Equation, axes: Sequence[str]) -> "Nonlinear | None":
        laws: list[Law | None] = []
        for key, name in (("internal_energy", "p"), ("interaction", "r")):
            with located(key):
                laws.append(None if (given := getattr(equation, key)) is None else Law(given, name))
        with located("mobility"):
            mobility = equation.mobility
            names = _variables(mobility) if callable(mobility) else set()
            # A function with other arguments takes the axes in order, whatever it calls them.
            uses_density = "p" in names - {*axes} and (isinstance(mobility, Formula) or names <= {*axes, "t", "p"})
            laws.append(Law(mobility, "p", [*axes, "t"]) if uses_density else None)  # type: ignore[arg-type]
        return cls(*laws) if any(laws) else None


def _variables(given: Formula | Callable[..., Any]) -> set[str]:
    if isinstance(given, Formula):
        return given.variables
    try:
        return {name for name, each in inspect.signature(given).parameters.items() if each.default is each.empty}
    except (TypeError, ValueError):  # a built-in function
        return set()
