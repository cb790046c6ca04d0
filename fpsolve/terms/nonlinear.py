"""The terms of an equation that depend on the density."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fpsolve.errors import InputError, located
from fpsolve.expressions.derivatives import derivative
from fpsolve.expressions.formula import Formula
from fpsolve.expressions.tracing import trace
from fpsolve.fields.field import Field, FunctionField
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array
from fpsolve.terms.assembly import Assembly
from fpsolve.terms.term import Term

NEEDS_LINEAR = "needs a linear equation: no internal_energy, no interaction, and no density in the mobility or source"


class Law:
    """A formula or a function of the positive variable `name`, and perhaps of `others`, which go by their names.

    A function of `name` alone becomes a formula if it can be traced, and so has exact derivatives.
    """

    def __init__(self, given: Formula | Callable[..., Any], name: str, others: Sequence[str] = ()) -> None:
        if not (isinstance(given, Formula) or others):
            given = trace(given, [name], np.array([[1e-3, 10]])) or given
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
                    if others:
                        found = self.given(**{name: variables[name] for name in self.variables})
                    else:
                        found = self.given(values.copy())
                found = np.broadcast_to(found, values.shape).astype(float, casting="same_kind")
            except (TypeError, ValueError) as error:
                wanted = f"the function must take the array {self._name} and return a real array like it"
                raise InputError(f"{wanted}, but: {error}") from error
        return found if np.shape(found) == values.shape else np.full(values.shape, found)

    def at_each(self, values: Array) -> Array:
        """A function is given one number at a time."""
        if isinstance(self.given, Formula):
            return self(values)
        return np.array([self(np.array(value)) for value in values.tolist()])

    @cached_property
    def derivative(self) -> "Law":
        """Exact for a formula. For a function it is a central difference of fourth order, good to about 1e-12."""
        if isinstance(self.given, Formula):
            return Law(derivative(self.given, self._name), self._name)

        def differences(x: Array) -> Array:
            near, far = (self(x * (1 + step)) - self(x * (1 - step)) for step in (5e-4, 1e-3))
            return (8 * near - far) / (6e-3 * x)

        return Law(differences, self._name)

    @property
    def may_jump(self) -> bool:
        return not isinstance(self.given, Formula) or self.given.may_jump

    def describe(self) -> dict[str, Any]:
        """As `Field.describe`."""
        if isinstance(self.given, Formula):
            return {"formula": self.given.text, "parameters": self.given.parameters}
        return {"given_as": "function", "depends_on_time": "t" in self.variables}


@dataclass(frozen=True, eq=False)
class Nonlinear(Term):
    """u′(P) + W∗P added to the potential, and a mobility M(P): a porous medium, or an aggregation equation.

    It has no generator. A nonlinear scheme discretises it together with the flux.
    """

    internal_energy: Law | None
    interaction: Law | None
    mobility: Law | None  # only if it depends on p
    sampled_mobility: Field | None  # at one density, if it depends on t too
    tables: Mapping[str, Field]  # that the mobility uses

    conserves_mass = is_homogeneous = True

    @classmethod
    def of(
        cls, internal_energy: Any, interaction: Any, mobility: Any, space: Space, tables: Mapping[str, Field]
    ) -> "Nonlinear | None":
        with located("internal_energy"):
            energy = None if internal_energy is None else Law(internal_energy, "p")
        with located("interaction"):
            kernel = None if interaction is None else Law(interaction, "r")
        with located("mobility"):
            law = law_of_densities(mobility, ["p"], space, tables)
        used = {name: table for name, table in tables.items() if law and name in law.variables}
        sampled = at_low_density(law, ["p"], space, used, "equation.mobility") if law and "t" in law.variables else None
        return cls(energy, kernel, law, sampled, used, key="equation") if energy or kernel or law else None

    @property
    def is_autonomous(self) -> bool:
        return self.sampled_mobility is None

    @property
    def keeps_gibbs(self) -> bool:
        return not (self.internal_energy or self.interaction)

    def assemble(self, assembly: Assembly) -> None:
        raise InputError(f"a generator {NEEDS_LINEAR}")

    def describe(self) -> dict[str, Any]:
        laws = {"internal_energy": self.internal_energy, "interaction": self.interaction, "mobility": self.mobility}
        return super().describe() | {name: law.describe() for name, law in laws.items() if law}


def law_of_densities(given: Any, densities: Sequence[str], space: Space, tables: Collection[str]) -> Law | None:
    """None if it uses none of the densities. An axis that is called p hides the density of that name."""
    names, others = _variables(given) if callable(given) else set(), [*space.names, "t", *tables]
    # A function with other arguments takes the axes in order, whatever it calls them.
    is_understood = isinstance(given, Formula) or names <= {*others, *densities}
    if not (is_understood and names.intersection(densities).difference(space.names)):
        return None
    return Law(given, "" if "p" in space.names else "p", [*others, *densities])


def places_of(names: Sequence[str], points: Sequence[Array], tables: Mapping[str, Field], time: Any) -> dict[str, Any]:
    """The variables of a law beside the densities."""
    return dict(zip(names, points, strict=True)) | {name: table(points) for name, table in tables.items()} | {"t": time}


def at_low_density(law: Law, densities: Sequence[str], space: Space, tables: Mapping[str, Field], key: str) -> Field:
    density = 0.3 / space.volumes.sum()

    def at(*points: Array, t: float = 0.0) -> Array:
        values = np.full(points[0].shape, density)
        return law(values, dict.fromkeys(densities, values) | places_of(space.names, points, tables, t))

    field = FunctionField(at, space.names, may_jump=False)
    field.key, field.depends_on_time = key, "t" in law.variables
    return field


def _variables(given: Formula | Callable[..., Any]) -> set[str]:
    if isinstance(given, Formula):
        return given.variables
    try:
        return {name for name, each in inspect.signature(given).parameters.items() if each.default is each.empty}
    except (TypeError, ValueError):  # a built-in function
        return set()
