"""From a case's `[equation]` and `[boundary]` to its list of terms."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from fpsolve.config.boundary import Conditions, patches_of
from fpsolve.config.boundary_terms import boundary_terms, require_point
from fpsolve.config.equation import Equation
from fpsolve.config.options import to_formula, to_spatial
from fpsolve.config.phase_space import has_noise_along, implied_pairs, stated_pairs, varies_along
from fpsolve.errors import InputError, located
from fpsolve.expressions.formula import Formula
from fpsolve.expressions.separation import separate
from fpsolve.fields.algebra import combined, extended
from fpsolve.fields.field import ZERO, Field, FormulaField, FunctionField
from fpsolve.fields.spline import SplineField
from fpsolve.fields.stated import as_field, components
from fpsolve.fields.table import Table
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import INSIDE, Space
from fpsolve.terms.drift_diffusion import DriftDiffusion
from fpsolve.terms.killing import Killing
from fpsolve.terms.kramers import Kramers
from fpsolve.terms.nonlinear import Law, Nonlinear, at_low_density, law_of_densities
from fpsolve.terms.reaction import Reaction
from fpsolve.terms.reset import Reset
from fpsolve.terms.source import Source
from fpsolve.terms.term import Term
from fpsolve.terms.terms import Terms

# The keys of `[equation]` that each state one term, whose one coefficient is the key's value.
EQUATION_TERMS = {"killing": Killing, "source": Source}
_SCHEDULE_SAMPLES = 1001


class TermBuilder:
    """For cells that may be only a stand-in, if not `has_cells`, and a run that lasts until `end`.

    Formulas may use the names of the `tables`, and a source those of the `states`.
    """

    def __init__(
        self, space: Space, *, has_cells: bool, end: float, tables: Mapping[str, Field], states: Sequence[str]
    ) -> None:
        self._space, self._has_cells, self._end, self._tables, self._states = space, has_cells, end, tables, states

    def terms(self, equation: Equation, boundary: Mapping[str, Conditions]) -> Terms:
        with located("equation"):
            laws = equation.internal_energy, equation.interaction, equation.mobility
            nonlinear = Nonlinear.of(*laws, self._space, self._tables)
        if equation.velocities:
            flux: DriftDiffusion = self._kramers(equation, equation.velocities)
        else:
            flux = self._flux(equation, has_linear_mobility=not (nonlinear and nonlinear.mobility))
            flux = flux if nonlinear else replace(flux, velocity_axes=implied_pairs(flux, self._space, self._end))
        on_boundary = list(boundary_terms(boundary, self._space, self._field, self._end))
        others = [*([nonlinear] if nonlinear else []), *on_boundary, *self._volume_terms(equation)]
        terms = Terms(flux, *others, sticky=list(self._sticky_sides(flux, boundary)), is_part=bool(self._states))
        names = [term.name for term in terms.sinks if not term.is_production]
        for term in terms.sinks:
            is_shared = names.count(term.name) > 1 and term not in on_boundary  # patches of one name are summed
            if is_shared or term.name in (f"{name}_error" for name in names):
                raise InputError("its datasets would be taken for another term's; rename it, or its class", term.key)
        outlets = [term.outlet for term in terms.reinjections]
        for term in (term for term in terms.boundaries if term not in outlets):
            if term.name in (each.name for each in outlets):
                raise InputError("shares its datasets with a patch that reinjects; give it a name of its own", term.key)
        return terms

    def _field(self, value: Any, key: str) -> Field:
        return as_field(
            value, self._space, key, has_cells=self._has_cells, timed=True, end=self._end, tables=self._tables
        )

    def _volume_terms(self, equation: Equation) -> Iterator[Term]:
        for name, kind in EQUATION_TERMS.items():
            if (value := getattr(equation, name)) is not None:
                reaction = self._reaction(value) if kind is Source else None
                yield reaction or kind(self._field(value, f"equation.{name}"), key=f"equation.{name}")
        if reset := equation.reset:
            require_point(reset.to, self._space, "equation.reset.to")
            yield Reset(self._field(reset.rate, "equation.reset.rate"), reset.to, key="equation.reset")
        namesakes = Counter[str]()
        for place, term in enumerate(equation.terms or ()):
            key, coefficients = f"equation.terms[{place}]", dict[str, Any]()
            if not term.is_linear:
                raise InputError("must declare is_linear; state a nonlinear flow by its free energy", key)
            for name in (each.name for each in fields(term) if _is_coefficient(each.type)):
                with located(f"{key}.{name}"):
                    value = to_spatial(getattr(term, name))
                coefficients[name] = self._field(value, f"{key}.{name}")
            namesakes[term.name] += 1
            name = term.name if namesakes[term.name] == 1 else f"{term.name}_{namesakes[term.name]}"
            term = term.with_values(**{"key": key, "name": name} | coefficients)
            if term.is_autonomous and any(each.depends_on_time for each in term.coefficients):
                raise InputError("declares is_autonomous, but has a coefficient that depends on t", key)
            yield term

    def _reaction(self, given: Any) -> Reaction | None:
        key, densities = "equation.source", ["p", *self._states]
        with located(key):
            law = law_of_densities(given, densities, self._space, self._tables)
        if law is None:
            return None
        densities = [name for name in densities if name not in self._space.names]
        tables = {name: table for name, table in self._tables.items() if name in law.variables}
        pairs = separate(given, *densities) if isinstance(given, Formula) else []
        products = [(Law(g, "p", densities), self._field(f, key)) for g, f in pairs]
        sampled = None if products else at_low_density(law, densities, self._space, tables, key)
        return Reaction(law, self._states, products, sampled, tables, key=key)

    def _sticky_sides(self, flux: DriftDiffusion, boundary: Mapping[str, Conditions]) -> Iterator[str]:
        """Outside phase space, a wall with no noise across it is sticky anyway."""
        for side in [*self._space.sides, INSIDE]:
            if any(patch.kind == "sticky" for patch in patches_of(boundary, side.name).values()):
                is_noisy = side is INSIDE or has_noise_along(flux, side.axis, self._space, self._end)
                if side.axis in flux.velocity_axes.values() or is_noisy:
                    cause = '"sticky" is for a position in phase space, or any axis with no noise; write "reflecting"'
                    raise InputError(cause, f"boundary.{side.name}")
                yield side.name

    def _kramers(self, equation: Equation, velocities: Mapping[str, str]) -> Kramers:
        space = self._space
        with located("equation.velocities"):
            pairs = stated_pairs(velocities, space)
        assert isinstance(space, Lattice)
        positions = Lattice(tuple(space.lines[axis] for axis in pairs))

        def cells_of(value: Any) -> Lattice:
            return positions if _is_of(value, positions, space) else space

        def field(value: Any, key: str) -> Field:
            cells = cells_of(value)
            found = as_field(
                value, cells, key, has_cells=self._has_cells, timed=True, end=self._end, tables=self._tables
            )
            found = SplineField(found.table, key) if found.table else found
            return found if cells is space else extended(found, list(pairs), space.names)

        potential = field(equation.potential, "equation.potential")
        for axis in (axis for axis in pairs.values() if varies_along(potential, axis, space, self._end)):
            cause = f"cannot depend on the velocity {space.names[axis]}; the kinetic energy is added to it"
            raise InputError(cause, potential.key)
        parts = [] if (given := equation.drift) is None else components(given, cells_of(given)) or [given]
        if parts and len(parts) != len(pairs):
            cause = f"is a force, with one formula per position ({', '.join(positions.names)}), not {len(parts)}"
            raise InputError(cause, "equation.drift")
        if any(isinstance(part, tuple) for part in parts):
            raise InputError("has a list where a formula belongs", "equation.drift")
        force = [field(part, "equation.drift") for part in parts]
        force = force if any(part.constant != 0 for part in force) else []
        friction = field(equation.friction, "equation.friction")
        if (friction.constant or 0) < 0:
            raise InputError(f"must be positive or 0, not {friction.constant:g}", friction.key)
        return Kramers.of(
            space, pairs, potential, force, friction, equation.inertia or 1.0, *self._temperature(equation)
        )

    def _flux(self, equation: Equation, *, has_linear_mobility: bool) -> DriftDiffusion:
        potential = self._field(equation.potential, "equation.potential")
        flux = DriftDiffusion(potential, *self._temperature(equation), self._drift(equation.drift), key="equation")
        given = equation.mobility if equation.diffusion is None else equation.diffusion
        if given is None or not has_linear_mobility:
            return flux
        flux = replace(flux, is_ito=equation.diffusion is not None)
        with located(key := f"equation.{flux.tensor_key}"):
            stated = self._entries(given)
        made = {id(value): self._field(value, key) for value in stated.values()}  # one serves a whole diagonal
        tensor = {index: made[id(value)] for index, value in stated.items() if made[id(value)].constant != 0}
        if self._space.kind == "mesh" and tensor:
            tensor = {(axis, axis): ZERO for axis in range(self._space.ndim)} | tensor
        level, *others = {tensor.get((axis, axis), ZERO).constant for axis in range(self._space.ndim)}
        is_uniform = level is not None and not others and all(row == column for row, column in tensor)
        if is_uniform and flux.is_ito and (level == 0 or 1e-150 < (level or 0) < 1e150):
            return replace(flux, temperature=level or 0.0, is_ito=False)
        flux = flux if is_uniform and level == 1 else replace(flux, tensor=tensor)
        return _with_curvature(flux, self._space) if flux.is_ito else flux

    def _temperature(self, equation: Equation) -> tuple[float, Field | None]:
        """Its greatest value, and its schedule if it has one."""
        name, power = ("temperature", 1) if equation.beta is None else ("beta", 2)
        if not callable(given := getattr(equation, name)):
            return (given or 0.0) ** power, None
        times = np.linspace(0, self._end, _SCHEDULE_SAMPLES)
        with located(key := f"equation.{name}"):
            values = Law(given, "t").at_each(times)
            is_valid = (values >= -1e-12 * np.abs(values[np.isfinite(values)]).max(initial=0)) & (values**power < 1e150)
            if not is_valid[first := is_valid.argmin()]:
                raise InputError(f"must be finite and not negative, but is {values[first]:g} at t = {times[first]:g}")
        if isinstance(given, Formula):
            schedule = self._field(to_formula(f"({given.text})^2") if power == 2 else given, key)
        else:
            schedule = self._field(lambda *_, t: given(t) ** power, key)
        return max(float(values.max()) ** power, 1e-150), schedule

    def _drift(self, given: Any) -> tuple[Field, ...]:
        if given is None:
            return ()
        with located("equation.drift"):
            parts = components(given, self._space)
            parts = self._one_per_axis([given] if parts is None else parts, "formula")
        drift = tuple(self._field(part, "equation.drift") for part in parts)
        return drift if any(part.constant != 0 for part in drift) else ()

    def _entries(self, value: Any) -> dict[tuple[int, int], Any]:
        if (parts := components(value, self._space)) is None:
            return {(axis, axis): value for axis in range(self._space.ndim)}
        rows = [components(part, self._space) for part in parts]
        if not any(rows):
            return {(axis, axis): part for axis, part in enumerate(self._one_per_axis(parts, "formula"))}
        checked = [self._one_per_axis(row or [Formula("0")], "formula") for row in self._one_per_axis(rows, "row")]
        return {(i, j): entry for i, row in enumerate(checked) for j, entry in enumerate(row)}

    def _one_per_axis(self, parts: list[Any], what: str) -> list[Any]:
        if len(parts) != self._space.ndim:
            raise InputError(f"needs one {what} per axis ({', '.join(self._space.names)}), not {len(parts)}")
        if what == "formula" and any(components(part, self._space) is not None for part in parts):
            raise InputError("has a list where a formula belongs, or an array that is not of the cells' shape")
        return parts


def _with_curvature(flux: DriftDiffusion, space: Space) -> DriftDiffusion:
    """In curvilinear coordinates ∇·(DP) holds a drift too, if D differs from axis to axis."""
    if not (isinstance(space, Lattice) and (metric := space.coordinates) and (tensor := flux.tensor)):
        return flux
    drift, key = list(flux.drift or [ZERO] * space.ndim), next(iter(tensor.values())).key
    for axis, other, curvature in metric.curvatures(space.names):
        if (own := tensor.get((axis, axis), ZERO)) is not (across := tensor.get((other, other), ZERO)):
            bend = FormulaField(Formula(curvature), space.names)
            drift[axis] = combined(
                "b - (own - across)*bend", space.names, key, b=drift[axis], own=own, across=across, bend=bend
            )
    return replace(flux, drift=tuple(drift)) if any(part is not ZERO for part in drift) else flux


def _is_of(value: Any, some: Lattice, whole: Lattice) -> bool:
    """Whether a table, an array or a function is stated on `some` axes only."""
    if isinstance(value, Table):
        return value.values.ndim == some.ndim
    if isinstance(value, np.ndarray):
        return value.ndim < whole.ndim or value.shape in ((some.ndim, *some.shape), (*some.shape, some.ndim))
    if isinstance(value, Formula) or not callable(value):
        return False
    return (value if isinstance(value, FunctionField) else FunctionField(value, whole.names)).arity == some.ndim


def _is_coefficient(annotation: Any) -> bool:
    """The annotation is a string under `from __future__ import annotations`."""
    return annotation is Field or (isinstance(annotation, str) and annotation.rpartition(".")[2] == "Field")
