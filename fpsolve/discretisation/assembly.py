"""The assembly of a generator from an equation's terms, as far as it is the same on grids and meshes."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fpsolve.config.densities import Density
from fpsolve.discretisation.initial import sample_masses
from fpsolve.errors import InputError, located
from fpsolve.fields.field import Field
from fpsolve.generators.bernoulli import MOST_RATE
from fpsolve.generators.generator import Generator, Loss
from fpsolve.mesh.space import Boundary
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.machine import require_memory
from fpsolve.subgrid import CellMeans
from fpsolve.terms.assembly import Assembly, BoundaryFaces
from fpsolve.terms.drift_diffusion import DriftDiffusion
from fpsolve.terms.moving_wall import MovingWall
from fpsolve.terms.sampled import SampledCoefficients
from fpsolve.terms.term import BoundaryTerm, Term

_BYTES_PER_JUMP = 150
WHOLE_FACE = 0.999  # On one that a patch only partly covers, the value may be one from beyond the patch


class GeneratorAssembly(Assembly):
    """A scheme's subclass adds the flux and the Dirichlet conditions.

    `means` puts fields on the cells and faces. Masses are counted in multiples of `unit`.

    Attributes
    ----------
    sources
        Each as (sink, cells, masses per unit time).
    exchanging
        The terms that have added a loss or a source.
    """

    flux: Generator

    def __init__(self, sampled: SampledCoefficients, means: CellMeans, unit: float) -> None:
        self.sampled, self.space, self.unit, self._means = sampled, sampled.space, unit, means
        self._read = set[Field]()
        self.sources: list[tuple[int, Array, Array]] = []
        self._losses = [Loss() for _ in sampled.terms.sinks]
        self._jumps: list[list[Array]] = []
        self.exchanging: list[Term] = []
        self._term: Term = sampled.terms.flux

    def serving(self, term: Term) -> Self:
        """Itself, to be asked what that term would ask."""
        self._term = term
        return self

    @cached_property
    def cells(self) -> Array:  # type: ignore[override]
        return np.flatnonzero(self.sampled.domain.inside)

    def add(self, term: Term) -> None:
        self._term, self._read = term, set[Field]()
        try:
            term.assemble(self)
            if not isinstance(term, DriftDiffusion | BoundaryTerm | MovingWall):
                self._require_current_values()
        except InputError as error:
            error.key = error.key or term.key
            raise

    def _require_current_values(self) -> None:
        """A field that is called directly gives its values at t = 0."""
        for field in self._term.coefficients:
            if field.depends_on_time and field not in self._read:
                raise InputError("depends on t, so read it by the assembly's at_centres or at_point", field.key)

    def generator(self) -> Generator:
        """Of all that has been added."""
        generator, source = self.flux.with_jumps(*self.jumps) if self._jumps else self.flux, None
        for sink, cells, masses in self.sources:
            source = np.zeros(self.space.size + len(self._losses)) if source is None else source
            source += np.bincount(cells, masses, len(source))
            source[self.space.size + sink] -= masses.sum()
        return generator.with_exchange(self._losses, source) if self._losses else generator

    @property
    def jumps(self) -> list[Array]:
        """The origins, goals and rates of all those that terms have added."""
        return [np.concatenate(each) for each in zip(*self._jumps, strict=True)]

    def at_centres(self, field: Field, *, non_negative: bool = False) -> Array:
        def at(time: float) -> Array:
            values = self.on_cells(field, time)
            return values if len(self.cells) == len(values) else values[self.cells]

        return self._averaged(field, at, self.cells, non_negative)

    def on_cells(self, field: Field, time: float) -> Array:
        return self._means.on_cells(field, time)

    def nodes(self) -> list[Array] | None:
        """Where the mass of each cell lies, if that is not its centre."""
        return None

    def at_point(self, field: Field, point: ArrayLike) -> float:
        coordinates = list(self._point(point)[:, None])
        nearest = np.linalg.norm(self.space.flat_points - self._point(point), axis=1).argmin(keepdims=True)
        return self._averaged(field, lambda time: field.at_points(coordinates, time), nearest, False).item()

    def around(self, point: ArrayLike) -> tuple[Array, Array]:
        try:
            density = Density(point=tuple(self._point(point)))
            shares = sample_masses(density, None, self.sampled.domain, nodes=self.nodes())
        except InputError as error:
            error.key = self._term.key
            raise
        return np.flatnonzero(shares), shares[shares > 0]

    def _point(self, point: ArrayLike) -> Array:
        if np.size(point) != self.space.ndim:
            raise InputError(f"a point needs one number per axis ({', '.join(self.space.names)}), not {np.size(point)}")
        return np.ravel(point).astype(float)

    def faces(self, boundary: Boundary) -> BoundaryFaces:
        cells, areas = self.space.boundary_faces(boundary)
        ratios, resistances = self._half_cells(boundary, len(cells))
        points, shares = self.space.boundary_points(boundary), self._layer_shares(boundary, ratios, resistances)
        areas = areas * self.sampled.domain.inside[cells] * self.patch(boundary, points, cells)
        return BoundaryFaces(cells, areas, points, ratios, resistances, boundary, shares)

    def patch(self, boundary: Boundary, points: list[Array], cells: Array) -> Array | float:
        """For points that stand for the faces of these cells, the share of each face to which the term is confined."""
        if not (where := isinstance(self._term, BoundaryTerm) and self._term.where):
            return 1.0
        shares = self._averaged(
            where, lambda time: self._means.on_faces(where, time, boundary, points, cells), cells, False
        )
        return np.clip(shares, 0, 1)

    def reset(self, rate: Field, point: ArrayLike) -> None:
        rates, (goals, shares) = self.at_centres(rate, non_negative=True), self.around(point)
        what = f"the jumps from every cell to each of the {len(goals)} around the goal"
        require_memory(_BYTES_PER_JUMP * len(rates) * len(goals), what, "")
        self.add_jumps(self.cells[:, None], goals, rates[:, None] * shares)

    def react(self, boundary: Boundary, reactivity: Field) -> None:
        faces = self.faces(boundary)
        speeds = faces.reaction_speeds(self.at_faces(reactivity, faces, non_negative=True))
        self.add_loss(faces.cells, speeds * faces.areas / self.space.volumes[faces.cells])

    def _layer_shares(self, boundary: Boundary, ratios: Array, resistances: Array) -> Array:
        return np.zeros(len(ratios))

    def _half_cells(self, boundary: Boundary, count: int) -> tuple[Array, Array]:
        """The `ratios` and `resistances` of `BoundaryFaces`."""
        return np.ones(count), np.zeros(count)

    def at_faces(self, field: Field, faces: BoundaryFaces, *, non_negative: bool = False) -> Array:
        return self.at_points(field, faces.boundary, faces.points, faces.cells, non_negative=non_negative)

    def at_points(
        self, field: Field, boundary: Boundary, points: list[Array], cells: Array, *, non_negative: bool = False
    ) -> Array:
        """At points on a boundary, which stand for the faces of these cells; 0 outside the domain and the patch."""
        shares = self.sampled.domain.inside[cells] * self.patch(boundary, points, cells)

        def at(time: float) -> Array:
            values = self._means.on_faces(field, time, boundary, points, cells)
            is_valid = values >= 0 if non_negative else np.isfinite(values)
            return np.where((shares > WHOLE_FACE) | ((shares > 0) & is_valid), values, 0)

        return self._averaged(field, at, cells, non_negative, " on a face of the cell")

    def _averaged(
        self, field: Field, at: Callable[[float], Array], cells: Array, non_negative: bool, where: str = ""
    ) -> Array:
        """Over the times of the assembly, whose weights may be negative. `where` is for messages."""
        if not isinstance(field, Field):
            raise InputError(
                f"a coefficient needs the annotation Field, but this one is a plain {type(field).__name__}"
            )
        self._read.add(field)
        total = np.zeros(())
        for time, weight in self.sampled.average if field.depends_on_time else ((0.0, 1.0),):
            with located(field.key):
                values, when = at(time), time if field.depends_on_time else None
                self._refuse(~np.isfinite(values), cells, f"is not a finite number{where}", when)
                if non_negative:
                    self._refuse(values < -1e-14 * values.max(initial=0), cells, f"is negative{where}", when)
            total = total + weight * values
        return np.maximum(total, 0) if non_negative else total

    def _refuse(self, wrong: Array, cells: Array, complaint: str, time: float | None = None) -> None:
        if wrong.any():
            place = self.space.describe_cell(int(cells[np.nonzero(wrong)[0][0]]))
            raise InputError(f"{complaint} at {place}" + ("" if time is None else f", t = {time:.6g}"))

    def add_jumps(self, origins: ArrayLike, goals: ArrayLike, rates: ArrayLike) -> None:
        if self._term.is_local:
            raise InputError("declares is_local, but adds jumps")
        origins, goals, rates = _flat(origins, goals, rates)
        origins, rates = self._checked(origins, rates, are_rates=True)
        goals = self._checked(goals, rates)[0]
        self._refuse(~self.sampled.domain.inside[goals] & (rates > 0), goals, "jumps out of the domain")
        if self._term.keeps_gibbs and self.sampled.terms.is_thermal:
            self._require_detailed_balance(Generator.without_faces(self.space).with_jumps(origins, goals, rates))
        self._jumps.append([origins, goals, rates])

    def _require_detailed_balance(self, jumps: Generator) -> None:
        net, gross = jumps.face_flows(self.sampled.domain.equilibrium().masses)
        if (np.abs(net) > 1e-9 * gross + 1e-290).any():
            raise InputError("declares keeps_gibbs, but its jumps are not in detailed balance; add both ways at once")

    def add_loss(self, cells: ArrayLike, rates: ArrayLike) -> None:
        added, earlier = Loss(*self._checked(cells, rates, are_rates=True)), self._losses[self.sink]
        self._losses[self.sink] = Loss(*map(np.append, earlier, added)) if len(earlier.cells) else added

    def add_source(self, cells: ArrayLike, masses: ArrayLike) -> None:
        if self._term.is_homogeneous:
            raise InputError("declares is_homogeneous, but adds a source")
        cells, masses = self._checked(cells, masses)
        is_vast = np.abs(masses) > 1e150 * min(self.unit, 1)
        self._refuse(is_vast, cells, "adds more mass than double precision can follow")
        self.sources.append((self.sink, cells, masses / self.unit))

    def _checked(self, cells: ArrayLike, values: ArrayLike, *, are_rates: bool = False) -> tuple[Array, Array]:
        cells, values = _flat(cells, np.asarray(values, float))
        if cells.dtype.kind not in "iu" or cells.min(initial=0) < 0 or cells.max(initial=0) >= self.space.size:
            raise InputError(f"cells must be given by their numbers, from 0 to {self.space.size - 1}")
        self._refuse(~np.isfinite(values), cells, "is not a finite number")
        if are_rates:
            self._refuse(values < 0, cells, "has a negative rate")
            values = np.minimum(values, MOST_RATE)
        domain = self.sampled.domain
        return cells.astype(np.int64, copy=False), values * domain.inside[cells] if domain.has_walls else values

    @property
    def sink(self) -> int:
        """That of the term which is being added."""
        if self._term.conserves_mass:
            raise InputError("declares conserves_mass, but adds or removes mass")
        self.exchanging.append(self._term)
        return self.sampled.terms.sink_of(self._term)

    def require_dirichlet(self) -> None:
        if not (isinstance(self._term, BoundaryTerm) and self._term.is_dirichlet):
            raise InputError("fixes the density, so it must be a boundary term that declares is_dirichlet")


def _flat(*arguments: ArrayLike) -> list[Array]:
    try:
        return [np.ravel(each) for each in np.broadcast_arrays(*arguments)]
    except ValueError:
        shapes = ", ".join(str(np.shape(each)) for each in arguments)
        raise InputError(f"the shapes {shapes} do not broadcast") from None
