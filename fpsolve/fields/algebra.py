"""Fields made of other fields: formulas in them, their derivatives, and their extension to more axes.

What is made of closed forms has a closed form.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fpsolve.expressions.derivatives import derivative
from fpsolve.expressions.formula import Formula
from fpsolve.expressions.substitution import substitute
from fpsolve.fields.field import Field, FormulaField, FunctionField
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array

_STEP = 1e-6  # of an axis's length, in a central difference


def combined(text: str, names: Sequence[str], key: str, **parts: Field) -> Field:
    """The formula `text` in these parts, on axes of these `names`."""
    formulas = {name: part.expression for name, part in parts.items() if part.expression}
    template = Formula(text)
    field = FormulaField(substitute(template, formulas), names) if len(formulas) == len(parts) else None
    whole = field or _Combination(template, parts)
    whole.key = key
    return whole


def with_tables(formula: Formula, names: Sequence[str], tables: Mapping[str, Field]) -> Field:
    """A formula of the axes with these `names`, of t and of some of the tables."""
    plain = {name: FormulaField(Formula(name), names) for name in formula.variables - tables.keys()}
    return _Combination(formula, {name: tables[name] for name in formula.variables & tables.keys()} | plain)


def time_derivative(field: Field, names: Sequence[str], span: float) -> Field:
    """`span` is the length of the run. A difference reaches no time before 0."""
    if field.expression:
        return FormulaField(derivative(field.expression, "t"), names)

    def difference(*points: Array, t: float) -> Array:
        early = max(t - _STEP * span, 0)
        return (field(points, early + 2 * _STEP * span) - field(points, early)) / (2 * _STEP * span)

    return FunctionField(difference, names, may_jump=False)


def partial_derivative(field: Field, axis: int, space: Space) -> Field:
    if field.expression:
        return FormulaField(derivative(field.expression, space.names[axis]), space.names)
    return _PartialDerivative(field, axis, _STEP * float(np.ptp(space.bounds[axis])))


def extended(field: Field, axes: Sequence[int], names: Sequence[str]) -> Field:
    """A field of some of the `axes`, as one of all the `names`."""
    whole = FormulaField(field.expression, names) if field.expression else _Extension(field, axes)
    whole.key = field.key
    return whole


class _Derived(Field):
    def __init__(self, *parts: Field) -> None:
        self._parts, self.probes = parts, max(part.probes for part in parts)
        for name in ("depends_on_time", "is_opaque", "may_jump", "may_kink"):
            setattr(self, name, any(getattr(part, name) for part in parts))


class _Combination(_Derived):
    def __init__(self, template: Formula, parts: dict[str, Field]) -> None:
        super().__init__(*parts.values())
        self._template, self._names = template, list(parts)
        self.may_jump, self.may_kink = self.may_jump or template.may_jump, self.may_kink or template.may_kink

    def is_sharp(self, space: Space) -> bool:
        """Only a closed form can be shown to be smooth."""
        return True

    def __call__(self, points: Sequence[Array], time: Any = 0.0) -> Array:
        return self._template({name: part(points, time) for name, part in zip(self._names, self._parts, strict=True)})


class _PartialDerivative(_Derived):
    """By a central difference, or a one-sided one beside a wall."""

    def __init__(self, field: Field, axis: int, step: float) -> None:
        super().__init__(field)
        self._axis, self._step = axis, step

    def __call__(self, points: Sequence[Array], time: Any = 0.0) -> Array:
        def moved(steps: int) -> Array:
            offset = steps * self._step
            return self._parts[0]([x + offset if axis == self._axis else x for axis, x in enumerate(points)], time)

        with np.errstate(invalid="ignore"):
            behind, ahead = moved(-1), moved(1)
            if np.isfinite(central := (ahead - behind) / (2 * self._step)).all():
                return central
            one_sided = np.where(np.isfinite(ahead), ahead - moved(0), moved(0) - behind) / self._step
        return np.where(np.isfinite(central), central, np.where(np.isfinite(one_sided), one_sided, 0.0))


class _Extension(_Derived):
    def __init__(self, field: Field, axes: Sequence[int]) -> None:
        super().__init__(field)
        self._axes = axes

    def __call__(self, points: Sequence[Array], time: Any = 0.0) -> Array:
        return self._parts[0]([points[axis] for axis in self._axes], time)
