"""What happens to the density at one part of the boundary."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any, Literal, Self

from pydantic import Field as option
from pydantic import PlainValidator, model_validator

from fpsolve.config.options import Name, NotNegative, Numbers, OfTime, Options, Spatial, brief
from fpsolve.errors import InputError, located
from fpsolve.terms.absorbing import Absorbing
from fpsolve.terms.inflow import Inflow
from fpsolve.terms.reservoir import Reservoir
from fpsolve.terms.robin import Robin
from fpsolve.terms.term import BoundaryTerm

MAX_PATCHES = 200
BOUNDARY_TERMS: dict[str, type[BoundaryTerm]] = {term.kind: term for term in (Absorbing, Robin, Reservoir, Inflow)}
# Each value belongs to one kind, as `reactivity` does to "robin".
KIND_OF_VALUE = {
    each.name: kind for kind, term in BOUNDARY_TERMS.items() for each in fields(term)[len(fields(BoundaryTerm)) :]
}
_ALIASES = {
    "dirichlet": '"absorbing" for P = 0, or { kind = "reservoir", density = 1 }',
    "neumann": '"reflecting" for no flux, or { kind = "inflow", flux = 1 }',
}


class BoundaryCondition(Options):
    """A `kind`, with the values that its term takes."""

    kind: Literal["reflecting", "sticky", "absorbing", "robin", "reservoir", "inflow"] = option(
        description="The [condition](../guides/boundaries.md#boundary-conditions). One that takes no value may be "
        "just this word."
    )
    reactivity: Spatial | None = option(default=None, description='For `"robin"`: the outward flux is this times P.')
    density: Spatial | None = option(default=None, description='For `"reservoir"`: the value of P there.')
    flux: Spatial | None = option(default=None, description='For `"inflow"`: the mass that enters per area and time.')
    where: Spatial | None = option(
        default=None,
        description="Only on the [patch](../guides/boundaries.md#patches) where this is not 0. A list gives several.",
    )
    name: Name | None = option(default=None, description="The NAME in its datasets, in place of the side's.")
    at: OfTime | None = option(
        default=None,
        description="Where the side stands, within its axis's range. It may "
        "[move](../guides/geometry.md#moving-walls).",
    )
    reinject: Numbers | None = option(
        default=None, description="What leaves [comes back](../guides/first-passage.md#reinjection) at this point."
    )
    delay: NotNegative | None = option(default=None, description="The time after which it does. It is 0 if absent.")

    @property
    def values(self) -> dict[str, Any]:
        return {name: value for name, value in self if name in KIND_OF_VALUE and value is not None}

    @model_validator(mode="after")
    def _check(self) -> Self:
        needed = {name for name, kind in KIND_OF_VALUE.items() if kind == self.kind}
        for name in self.values.keys() - needed:
            raise InputError(f'has no meaning where kind = "{self.kind}"', name)
        for name in needed - self.values.keys():
            raise InputError(f'this is required, as in {{ kind = "{self.kind}", {name} = 1 }}', name)
        if self.reinject is not None and self.kind not in ("absorbing", "robin"):
            raise InputError('needs kind = "absorbing" or "robin", by which mass leaves', "reinject")
        if self.delay is not None and self.reinject is None:
            raise InputError("this is required beside a delay: the point at which the mass comes back", "reinject")
        if self.where is not None and self.kind == "sticky":
            raise InputError('cannot confine "sticky", which holds for a whole side', "where")
        return self

    def as_table(self) -> Any:
        return table if len(table := super().as_table()) > 1 else self.kind


def _condition(value: Any) -> BoundaryCondition:
    kind = value.get("kind") if isinstance(value, Mapping) else value
    if isinstance(kind, str) and kind.lower() in _ALIASES:
        raise InputError(f"for a {kind.capitalize()} condition, write {_ALIASES[kind.lower()]}")
    if isinstance(value, Mapping):
        return BoundaryCondition(**{str(key): item for key, item in value.items()})
    if isinstance(value, BoundaryCondition):
        return value
    if value not in (kinds := ["reflecting", "sticky", *BOUNDARY_TERMS]):
        raise InputError(f"must be {', '.join(map(repr, kinds[:-1]))} or {kinds[-1]!r}, not {brief(value)}")
    return BoundaryCondition(kind=value)


def _conditions(value: Any) -> BoundaryCondition | tuple[BoundaryCondition, ...]:
    if not isinstance(value, list | tuple):
        return _condition(value)
    if not 0 < len(value) <= MAX_PATCHES:
        raise InputError(f"must list 1 to {MAX_PATCHES} patches, not {len(value)}")
    found = []
    for place, each in enumerate(value):
        with located(f"[{place}]"):
            found.append(_condition(each))
    return tuple(found)


Conditions = Annotated[BoundaryCondition | tuple[BoundaryCondition, ...], PlainValidator(_conditions)]


def patches_of(boundary: Mapping[str, Conditions], side: str) -> dict[str, BoundaryCondition]:
    """What a case states for one side, by the key of each."""
    if isinstance(stated := boundary.get(side, ()), BoundaryCondition):
        return {f"boundary.{side}": stated}
    return {f"boundary.{side}[{place}]": each for place, each in enumerate(stated)}
