"""The assembly of a generator within a compiled function. The terms and the flux are those of the default engine."""

import json
from typing import Any, NamedTuple, NoReturn, Self

import jax.numpy as jnp

from fpsolve.config.case import Case
from fpsolve.devices.cells import Cells
from fpsolve.devices.coefficients import Faults, TracedCoefficients
from fpsolve.devices.generator import VOLUME, DeviceGenerator, Rates
from fpsolve.devices.layout import Static
from fpsolve.fields.field import Field
from fpsolve.fluxes.scharfetter_gummel import axis_jumps, half_cell_resistances, half_cell_weights, layer_shares
from fpsolve.mesh.space import Boundary
from fpsolve.terms.assembly import Assembly, BoundaryFaces
from fpsolve.terms.sampled import TimeAverage
from fpsolve.terms.states import Switching
from fpsolve.terms.term import Term
from fpsolve.terms.terms import Terms


class Model(NamedTuple):
    """All the `terms`, and those of each state by its name. Masses are counted in multiples of `unit`."""

    terms: Terms
    parts: dict[str, Terms]
    unit: float = 1.0

    @classmethod
    def of(cls, case: Case) -> Self:
        return cls(case.terms, {name: part.terms for name, part in case.parts.items()} or {"": case.terms}, case.mass)

    def compiled_in(self) -> Static["Model"]:
        """Every coefficient must be a formula."""
        programs = tuple(field.expression and field.expression.program for field in self.terms.coefficients)
        return Static((json.dumps([term.describe() for term in self.terms]), programs, self.unit), self)


def assemble(cells: Cells, model: Model, average: TimeAverage) -> tuple[DeviceGenerator, Faults]:
    faults: Faults = {}
    assemblies, names = [], list(model.parts)
    for terms in model.parts.values():
        assemblies.append(assembly := DeviceAssembly(TracedCoefficients(terms, cells, average, faults), model))
        for term in terms:
            assembly.add(term)
    switching = {}
    for term in (term for term in model.terms if isinstance(term, Switching)):
        origin, goal = names.index(term.origin), names.index(term.goal)
        switching[origin, goal] = assemblies[origin].at_centres(term.rate, non_negative=True)
    parts = [assembly.rates for assembly in assemblies]
    return DeviceGenerator(cells.layout, parts, switching, None, cells.lattice.periodic, len(model.terms.sinks)), faults


class DeviceAssembly(Assembly):
    """A set of cells is a side, or the `VOLUME`, and values on it only broadcast. So it serves no term of a user's."""

    def __init__(self, sampled: TracedCoefficients, model: Model) -> None:
        self._sampled, self._cells, self._model, self.space = sampled, sampled.cells, model, sampled.lattice
        self.cells: Any = VOLUME
        self.rates = Rates({}, {}, {})

    def add(self, term: Term) -> None:
        self._term = term
        term.assemble(self)

    @property
    def volumes(self) -> Any:
        return self._cells.volumes

    def at_centres(self, field: Field, *, non_negative: bool = False) -> Any:
        return self._checked(self._sampled.at(field, self._sampled.centres), field, None, non_negative)

    def at_faces(self, field: Field, faces: BoundaryFaces, *, non_negative: bool = False) -> Any:
        return self._checked(self._sampled.at(field, faces.points), field, faces.boundary, non_negative)

    def _checked(self, values: Any, field: Field, side: Boundary | None, non_negative: bool) -> Any:
        values = self._sampled.checked(values, field.key, side)
        if non_negative and (len(self._sampled.average) == 1 or not field.depends_on_time):
            self._sampled.note(values < -1e-14 * values.max(initial=0), field.key, "is negative", side)
        return jnp.maximum(values, 0) if non_negative else values

    def faces(self, boundary: Boundary) -> BoundaryFaces:
        sampled, lattice, axis = self._sampled, self._cells.lattice, boundary.axis
        points, line = lattice.centres, lattice.lines[axis]
        points[axis] = lattice.along(axis, line.edges[[boundary.layer]])
        ratios, resistances = half_cell_resistances(*half_cell_weights(sampled, boundary))
        noise = sampled.noise_scale * boundary.outermost(sampled.noise(axis))
        layers = layer_shares(abs(ratios - 1) / resistances * line.widths[boundary.layer], noise)
        place: Any = boundary
        return BoundaryFaces(place, self._cells.areas(boundary), points, ratios, resistances, boundary, layers)

    def add_flux(self) -> None:
        for offset, (forward, backward) in axis_jumps(self._sampled, (), {}).items():
            axis = offset.index(1)
            self.rates.jumps[axis, 1] = forward / self._cells.filled
            self.rates.jumps[axis, -1] = jnp.roll(backward, 1, axis) / self._cells.filled

    def add_loss(self, cells: Any, rates: Any) -> None:
        self._add(self.rates.losses, cells, rates)

    def add_source(self, cells: Any, masses: Any) -> None:
        self._add(self.rates.sources, cells, masses / self._model.unit)

    def _add(self, placed: dict[tuple[int, Boundary], Any], place: Boundary, values: Any) -> None:
        inside = place.outermost(self._cells.inside) if place.side else self._cells.inside
        placed[self._model.terms.sink_of(self._term), place] = jnp.where(inside, values, 0.0)

    def react(self, boundary: Boundary, reactivity: Field) -> None:
        faces = self.faces(boundary)
        self._lose_through(faces, faces.reaction_speeds(self.at_faces(reactivity, faces, non_negative=True)))

    def fix_density(self, boundary: Boundary, density: Field | None = None) -> None:
        faces = self.faces(boundary)
        self._lose_through(faces, faces.ratios / faces.resistances)
        if density:
            self.add_source(
                boundary, self.at_faces(density, faces, non_negative=True) * faces.areas / faces.resistances
            )

    def _lose_through(self, faces: BoundaryFaces, speeds: Any) -> None:
        self.add_loss(faces.boundary, speeds * faces.areas / faces.boundary.outermost(self.volumes))

    def _needs_numbered_cells(self, *arguments: Any) -> NoReturn:
        raise NotImplementedError("such a term is assembled on the host")

    at_point = around = add_jumps = _needs_numbered_cells  # type: ignore[assignment]
