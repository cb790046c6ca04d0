"""The assembly of a generator within a compiled function. The terms and the flux are those of the default engine."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NoReturn, Self

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from fpsolve.devices.advection import Advected
from fpsolve.devices.cells import Cells
from fpsolve.devices.coefficients import Findings, TracedCoefficients
from fpsolve.devices.generator import VOLUME, DeviceGenerator, Rates, opposite
from fpsolve.devices.gibbs import gibbs_state
from fpsolve.devices.host_samples import Request, cell_means, matrix_weights
from fpsolve.devices.model import Model
from fpsolve.devices.open_walls import Exchange, conditions_inside, wall_exchange
from fpsolve.discretisation.assembly import WHOLE_FACE
from fpsolve.fields.field import Field
from fpsolve.fluxes.anisotropic import Crossing, coupled_jumps, free_velocity
from fpsolve.fluxes.scharfetter_gummel import (
    Jumps,
    axis_jumps,
    half_cell_resistances,
    half_cell_weights,
    layer_shares,
    shifted,
    unit_vector,
)
from fpsolve.fluxes.stream_function import well_balanced_jumps
from fpsolve.mesh.space import INSIDE, Boundary
from fpsolve.terms.assembly import Assembly, BoundaryFaces
from fpsolve.terms.reinjection import Reinjection
from fpsolve.terms.sampled import TimeAverage
from fpsolve.terms.states import Switching
from fpsolve.terms.term import BoundaryTerm, Term


def assemble(cells: Cells, model: Model, average: TimeAverage) -> tuple[DeviceGenerator, Findings]:
    """All but the drift along the advected axes."""
    findings, names = Findings({}, {}), list(model.parts)
    assemblies = [
        DeviceAssembly(TracedCoefficients(model, terms, cells, average, findings), state)
        for state, terms in enumerate(model.parts.values())
    ]
    switching = {}
    for term in (term for term in model.terms if isinstance(term, Switching)):
        origin, goal = names.index(term.origin), names.index(term.goal)
        switching[origin, goal] = assemblies[origin].at_centres(term.rate, non_negative=True)
    parts = [assembly.rates for assembly in assemblies]
    return DeviceGenerator(
        cells.layout, parts, switching, None, cells.lattice.periodic, len(model.terms.sinks)
    ), findings


class DeviceAssembly(Assembly):
    """The `rates` of all the terms of one state.

    A set of cells is a side, or the `VOLUME`, and values on it only broadcast. So it serves no term of a user's.
    """

    def __init__(self, sampled: TracedCoefficients, state: int) -> None:
        self._sampled, self._cells, self._model, self.space = sampled, sampled.cells, sampled.model, sampled.lattice
        self._state, self._crossings = state, list[Crossing]()
        chosen = self._model.advected[state] if self._model.advected else Advected((), (), None, frozenset())
        self._advected, self._circulation = chosen.numbers[0], chosen.circulation
        self.cells: Any = VOLUME
        self.rates = Rates({}, {}, {}, [], {})
        self._term: Term
        for self._term in sampled.terms:
            if isinstance(self._term, BoundaryTerm) and self._term.boundary is INSIDE:
                self._open_wall(self._term)
            elif isinstance(self._term, Reinjection) and not self._term.delay:
                outlet, own = map(self._model.terms.sink_of, (self._term.outlet, self._term))
                self.rates.returns[outlet, own] = self._cells.around(self._term.point)
            else:
                self._term.assemble(self)

    def serving(self, term: Term) -> Self:
        """Itself, to be asked what that term would ask."""
        self._term = term
        return self

    @property
    def volumes(self) -> Any:
        return self._cells.volumes

    def at_centres(self, field: Field, *, non_negative: bool = False) -> Any:
        return self._checked(self._means(field, self._sampled.centres), field, None, non_negative)

    def at_faces(self, field: Field, faces: BoundaryFaces, *, non_negative: bool = False) -> Any:
        """It is 0 outside the patch. On a face that this only partly covers, the value may be one from beyond it."""
        values, shares = self._means(field, faces.points, faces.boundary), self._patch(faces.boundary, faces.points)
        is_valid = values >= 0 if non_negative else jnp.isfinite(values)
        values = jnp.where((shares > WHOLE_FACE) | ((shares > 0) & is_valid), values, 0)
        return self._checked(values, field, faces.boundary, non_negative)

    def _means(self, field: Field, points: Sequence[Any], side: Boundary | None = None) -> Any:
        model = self._model
        if not (model.case and (field in model.detailed or not self._sampled.can_trace(field))):
            return self._sampled.at(field, points)
        sample = partial(cell_means, model.case, model.times, side)
        return self._sampled.sampled_on_host(field, f"means {side and side.name}", sample)

    def _patch(self, side: Boundary, points: Sequence[Any]) -> Any:
        where = isinstance(self._term, BoundaryTerm) and self._term.where
        return self._means(where, points, side).clip(0, 1) if where else 1.0

    def _checked(self, values: Any, field: Field, side: Boundary | None, non_negative: bool) -> Any:
        values = self._sampled.checked(values, field.key, side)
        if non_negative and (len(self._sampled.average) == 1 or not field.depends_on_time):
            self._sampled.note(values < -1e-14 * values.max(initial=0), field.key, "is negative", side)
        return jnp.maximum(values, 0) if non_negative else values

    def faces(self, boundary: Boundary) -> BoundaryFaces:
        sampled, lattice, axis = self._sampled, self._cells.lattice, boundary.axis
        points, line = lattice.centres, lattice.lines[axis]
        points[axis] = lattice.along(axis, line.edges[boundary.layer])
        ratios, resistances = half_cell_resistances(*half_cell_weights(sampled, boundary))
        noise = sampled.noise_scale * boundary.outermost(sampled.noise(axis))
        layers = layer_shares(abs(ratios - 1) / resistances * self.widths_at(boundary), noise)
        place: Any = boundary
        areas = self._cells.areas(boundary) * self._patch(boundary, points)
        return BoundaryFaces(place, areas, points, ratios, resistances, boundary, layers)

    def widths_at(self, side: Boundary) -> Any:
        return side.outermost(self._sampled.widths(side.axis) * self._cells.lattice.scale(side.axis))

    def add_flux(self) -> None:
        filled = self._cells.filled
        for offset, (forward, backward) in self._jumps().items():
            back = opposite(offset)
            self.rates.jumps.update({offset: forward / filled, back: shifted(backward, back) / filled})

    def _jumps(self) -> Jumps:
        sampled, terms, lattice = self._sampled, self._sampled.terms, self._cells.lattice
        if not (terms.flux.is_coupled and terms.flux.has_noise):
            jumps = axis_jumps(sampled, self._advected, {}) if terms.flux.has_noise else {}
            if self._circulation and not self._advected:
                jumps = well_balanced_jumps(sampled, np.array(self._circulation), jumps, *gibbs_state(sampled)[:2])
            noisy = range(lattice.ndim) if terms.flux.tensor is None else [axis for axis, _ in terms.flux.tensor]
            return {e: pair for e, pair in jumps.items() if e.index(1) in noisy or e.index(1) not in self._advected}
        varies = bool(terms.flux.annealing) or any(each.depends_on_time for each in (terms.flux.tensor or {}).values())
        stand_in = {unit_vector(lattice, axis): jnp.ones([1] * lattice.ndim) for axis in range(lattice.ndim)}
        weights = sampled.from_host(f"matrix {self._state}", Request(partial(matrix_weights, terms), varies), stand_in)
        sides = list(dict.fromkeys(term.boundary for term in terms.dirichlet if term.boundary.side))
        jumps, self._crossings = coupled_jumps(sampled, weights, self._advected, sides)
        return jumps

    def add_loss(self, cells: Any, rates: Any) -> None:
        self._add(self.rates.losses, cells, rates)

    def add_source(self, cells: Any, masses: Any) -> None:
        self._add(self.rates.sources, cells, masses / self._model.unit)

    def _add(self, placed: dict[tuple[int, Boundary], Any], place: Boundary, values: Any) -> None:
        inside = place.outermost(self._cells.inside) if place.side else self._cells.inside
        key = self._model.terms.sink_of(self._term), place
        placed[key] = placed.get(key, 0) + jnp.where(inside, values, 0.0)

    def reset(self, rate: Field, point: ArrayLike) -> None:
        self.rates.resets.append(
            (self.at_centres(rate, non_negative=True), self._cells.around(np.ravel(point).tolist()))
        )

    def react(self, boundary: Boundary, reactivity: Field) -> None:
        faces = self.faces(boundary)
        self._lose_through(faces, faces.reaction_speeds(self.at_faces(reactivity, faces, non_negative=True)))

    def fix_density(self, boundary: Boundary, density: Field | None = None) -> None:
        flux, faces, is_advected = self._sampled.terms.flux, self.faces(boundary), boundary.axis in self._advected
        outward, inward = jnp.zeros((2, *[1] * self.space.ndim))
        if flux.is_coupled:
            self._end_long_jumps(boundary, density)
        elif flux.has_noise:
            outward, inward = half_cell_weights(self._sampled, boundary, is_advected=is_advected)
        if is_advected:  # a whole side is the advection's own outlet
            carried = boundary.side * boundary.outermost(free_velocity(self._sampled, boundary.axis))
            is_patch = isinstance(self._term, BoundaryTerm) and self._term.where is not None
            outward, inward = outward + is_patch * jnp.maximum(carried, 0), inward + jnp.maximum(-carried, 0)
        self._lose_through(faces, outward)
        if density:
            self.add_source(boundary, self.at_faces(density, faces, non_negative=True) * faces.areas * inward)

    def _end_long_jumps(self, side: Boundary, density: Field | None) -> None:
        lattice = self._cells.lattice
        layers = [lattice.along(axis, np.arange(n)) for axis, n in enumerate(lattice.shape)]
        for crossing in (each for each in self._crossings if each.side == side):
            outward, inward = crossing.rates()
            self.add_loss(VOLUME, outward)
            if density:
                values = jnp.where(crossing.shares > 0, self._sampled.at(density, crossing.ends(lattice, layers)), 0)
                self.add_source(VOLUME, self._checked(values, density, None, True) * inward * self.volumes)

    def _lose_through(self, faces: BoundaryFaces, speeds: Any) -> None:
        self.add_loss(faces.boundary, speeds * faces.areas / faces.boundary.outermost(self.volumes))

    def _open_wall(self, term: BoundaryTerm) -> None:
        place = [each is term for each in conditions_inside(self._sampled.terms)].index(True)
        self.add_loss(VOLUME, self._exchange.losses[place])
        if not term.is_homogeneous:
            self.add_source(VOLUME, self._exchange.sources[place])

    @cached_property
    def _exchange(self) -> Exchange:
        """It takes away the jumps of the drained cells."""
        terms, zero = self._sampled.terms, jnp.zeros([1] * self.space.ndim)
        conditions = conditions_inside(terms)
        varies = not all(term.is_autonomous for term in (terms.flux, *conditions))
        request, zeros = Request(partial(wall_exchange, self._model, terms), varies), [zero] * len(conditions)
        exchange = self._sampled.from_host(f"wall {self._state}", request, Exchange(zero, zeros, zeros))
        is_kept = 1 - exchange.is_drained
        self.rates.jumps.update({e: rates * is_kept * shifted(is_kept, e) for e, rates in self.rates.jumps.items()})
        return exchange

    def _needs_numbered_cells(self, *arguments: Any) -> NoReturn:
        raise NotImplementedError("such a term is assembled on the host")

    at_point = around = add_jumps = _needs_numbered_cells  # type: ignore[assignment]
