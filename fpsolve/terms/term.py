"""A term of an equation: what it declares about itself, and how it adds itself to the generator."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar, Self

from fpsolve.errors import InputError
from fpsolve.fields.field import Field
from fpsolve.mesh.space import Boundary
from fpsolve.terms.assembly import Assembly
from fpsolve.terms.sde import SDE


@dataclass(frozen=True, eq=False)
class Term(ABC):
    """One term of the equation ∂tP = Σ terms.

    A term is a frozen dataclass. Give each coefficient the annotation `Field`; it may then be stated as a number, a
    formula, an array, a table or a function, and `assemble` finds it as a field on the case's cells.

    The solver takes a short cut only if every term declares that it holds. A term declares nothing by default.
    Set a declaration with no annotation, as in ``is_linear = True``, so that it is no field of the dataclass.

    Attributes
    ----------
    is_linear : bool
        It is affine in P, so that `assemble` states all of it. Any term but those of a free energy must be.
    is_autonomous : bool
        It does not depend on t. Then there can be a steady state, and a run is one matrix exponential.
    conserves_mass : bool
        It only moves mass between cells. Any other term has the datasets ``absorbed_NAME`` and ``outflow_NAME``.
    is_homogeneous : bool
        It has no source: it vanishes where P does.
    keeps_gibbs : bool
        It leaves exp(−φ/β²) steady and in detailed balance, so that the steady state needs no solve.
    is_local : bool
        It adds no jumps between cells. The flux then keeps its symmetric stencil, which is the fastest.

    Raises
    ------
    InputError
        From a run, if `assemble` does what the term has declared that it does not.

    Examples
    --------
    Decay at the rate k is ∂tP = −kP.

    >>> from dataclasses import dataclass
    >>> @dataclass(frozen=True)
    ... class Decay(fp.Term):
    ...     rate: fp.Field
    ...     is_linear = is_autonomous = is_homogeneous = is_local = True
    ...
    ...     def assemble(self, assembly):
    ...         assembly.add_loss(assembly.cells, assembly.at_centres(self.rate))
    >>> grid = fp.Grid(x=fp.Axis(0, 1, cells=20))
    >>> result = fp.evolve(grid, fp.Equation(beta=1, terms=[Decay(rate=2)]), "1", end=1)
    >>> print(f"{result.absorbed_decay[-1]:.4f}")  # 1 − exp(−2)
    0.8647
    """

    key: str = field(default="", kw_only=True, repr=False)  # where the case states it, for messages

    is_linear: ClassVar[bool] = False
    conserves_mass: ClassVar[bool] = False
    is_homogeneous: ClassVar[bool] = False
    is_local: ClassVar[bool] = False
    is_production: ClassVar[bool] = False  # whether its account is stored as `produced`, with the other sign
    takes_cell_means: ClassVar[bool] = False  # whether it reads its coefficients only by `Assembly.at_centres`

    @property
    def is_autonomous(self) -> bool:
        return False

    @property
    def keeps_gibbs(self) -> bool:
        return False

    @cached_property
    def name(self) -> str:
        """The NAME in its datasets. A second term of the same name becomes NAME_2, and so on."""
        return type(self).__name__.lower()

    @property
    def coefficients(self) -> list[Field]:
        return [value for each in fields(self) if isinstance(value := getattr(self, each.name), Field)]

    def with_values(self, **values: Any) -> Self:
        """A copy with these attributes. Unlike `dataclasses.replace`, it serves a subclass with its own `__init__`."""
        changed = copy(self)
        vars(changed).update(values)
        return changed

    @abstractmethod
    def assemble(self, assembly: Assembly) -> None:
        """Add its jumps, losses and sources to the generator, at the assembly's time."""

    def add_to_sde(self, sde: SDE) -> None:
        """Say what it does to single paths. A case with particles is refused unless every term does.

        Parameters
        ----------
        sde : SDE
            ``sde.add_killing(rate)`` ends each path at that rate, which is one of the term's coefficients.
        """
        raise InputError("does not say what it does to paths, so particles cannot follow it; give it add_to_sde")

    def describe(self) -> dict[str, Any]:
        """What a result records of it."""
        declarations = "is_linear", "is_autonomous", "conserves_mass", "is_homogeneous", "keeps_gibbs", "is_local"
        declared = [name for name in declarations if getattr(self, name)]
        stated = {each.name: getattr(self, each.name) for each in fields(self)}
        values: dict[str, Any] = {name: value for name, value in stated.items() if isinstance(value, str | int | float)}
        values |= {name: list(value) for name, value in stated.items() if name in ("to", "point")}
        values |= {name: value.describe() for name, value in stated.items() if isinstance(value, Field)}
        return {"term": type(self).__name__, "key": self.key, "name": self.name, "declares": declared} | values


class LocalTerm(Term):
    """A linear term that acts within each cell, and knows of t only through its coefficients."""

    is_linear = is_local = True

    @property
    def is_autonomous(self) -> bool:
        return not any(each.depends_on_time for each in self.coefficients)


@dataclass(frozen=True, eq=False)
class BoundaryTerm(LocalTerm):
    """A condition on one named part of the boundary. A part with none reflects: the Neumann condition J·n = 0.

    Attributes
    ----------
    where
        1 on the patch to which the condition is confined, and 0 on the rest of the part.
    label
        The NAME in its datasets, if that is not the part's. Terms of one NAME are summed.
    """

    boundary: Boundary
    where: Field | None = field(default=None, kw_only=True)
    label: str | None = field(default=None, kw_only=True)

    kind: ClassVar[str]  # as a case calls it
    is_dirichlet: ClassVar[bool] = False  # whether it calls `Assembly.fix_density`

    @cached_property
    def name(self) -> str:
        return self.label or self.boundary.name
