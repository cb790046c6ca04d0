"""A reaction: ∂tP = s(P, x, t), as in the Fisher–KPP equation. With states, s may use all their densities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fpsolve.errors import InputError
from fpsolve.fields.field import Field
from fpsolve.terms.assembly import Assembly
from fpsolve.terms.nonlinear import Law
from fpsolve.terms.sde import SDE
from fpsolve.terms.term import Term


@dataclass(frozen=True, eq=False)
class Reaction(Term):
    """The `law` is one of p, and of the densities of the `states`, the axes, t and tables.

    Attributes
    ----------
    products
        If it can be written as Σ g(densities) f(x, t), each g with its f. Then f enters by its means over the cells.
    sampled
        Otherwise its value at fixed densities, which shows what it does in place and time.
    """

    law: Law
    states: Sequence[str]
    products: Sequence[tuple[Law, Field]]
    sampled: Field | None
    tables: Mapping[str, Field]

    is_local = is_production = True

    @property
    def takes_cell_means(self) -> bool:  # type: ignore[override]
        return self.sampled is None

    @property
    def coefficients(self) -> list[Field]:
        return [self.sampled] if self.sampled else [field for _, field in self.products]

    @property
    def is_autonomous(self) -> bool:
        return "t" not in self.law.variables

    def assemble(self, assembly: Assembly) -> None:
        raise InputError("a generator needs a linear equation, with no density in its source")

    def add_to_sde(self, sde: SDE) -> None:
        raise InputError("adds mass, which particles cannot follow, since their number is fixed")

    def describe(self) -> dict[str, Any]:
        described = {name: value for name, value in super().describe().items() if name != "sampled"}
        return described | {"source": self.law.describe()}
