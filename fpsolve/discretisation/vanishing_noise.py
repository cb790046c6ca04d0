"""The cell-centred scheme on a grid with edges at which an Itô diffusion vanishes.

The axes that end there take the flux of the speed measure. Its unknowns are the true masses of the cells, which lie at
nodes off the centres. So whatever acts on the mass is sampled at the nodes.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from fpsolve.discretisation.assembly import GeneratorAssembly
from fpsolve.discretisation.cell_centred import CellCentredAssembly, CellCentredScheme, Flux
from fpsolve.discretisation.scheme import Regime
from fpsolve.fields.field import Field
from fpsolve.fluxes.anisotropic import coupled_flux
from fpsolve.fluxes.joint_jumps import joint_jumps
from fpsolve.fluxes.scharfetter_gummel import axis_jumps, generator_of, unit_vector
from fpsolve.fluxes.speed_measure import AxisRates, EdgedAxis, axis_rates
from fpsolve.fluxes.weak_noise import full_velocity
from fpsolve.generators.domain import Domain
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Boundary
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.caching import cached_method
from fpsolve.terms.sampled import SampledCoefficients, TimeAverage, instant
from fpsolve.terms.term import BoundaryTerm
from fpsolve.terms.terms import Terms

_CERTAIN = 1e100  # a resistance beside which a wall's own counts for nothing
_THIN = 2  # layers in a cell, from which the grids of an estimate miss them alike
_TIME_STEP = 1e-4  # of the run, over which the nodes' motion is measured


class VanishingNoiseScheme(CellCentredScheme):
    """`point` is the start, if that is one."""

    def __init__(
        self,
        terms: Terms,
        domain: Domain,
        times: Sequence[float],
        unit: float,
        regime: Regime,
        edges: Sequence[Boundary],
        point: Sequence[float] | None,
    ) -> None:
        super().__init__(terms, domain, times, unit, regime)
        lattice, plain, numbers = self.lattice, self.sample(instant(times[-1])), sorted({edge.axis for edge in edges})
        if terms.flux.is_coupled and not regime.is_weak:  # joint jumps suit even a matrix that is nearly singular
            self.advected = [axis for axis in self.advected if axis not in numbers and not plain.noise(axis).all()]
        elif not terms.flux.is_coupled:
            self.advected = [axis for axis in self.advected if axis not in numbers]
        drains = [term.boundary for term in terms.boundaries if term.is_dirichlet or term.is_homogeneous]
        inlets = [term.boundary for term in terms.boundaries if not term.is_homogeneous]
        self._axes = {}
        for axis in numbers:
            ends, start = [edge for edge in edges if edge.axis == axis], point[axis] if point else None
            self._axes[axis] = EdgedAxis(lattice.lines[axis], ends, drains, inlets, start, axis in self.advected)
        self.edges, self._point, self._at_nodes = edges, point, cached_method(self._sample_at_nodes, 4)
        for axis, cells in self._upscaled.items():  # noise that dies at an edge is no thin feature
            is_near = self.near_edges([axis])
            self._upscaled[axis] = cells[~is_near[cells] & ~np.roll(is_near, -lattice.strides[axis])[cells]]

    def sample(self, average: TimeAverage) -> SampledCoefficients:
        return self.at_nodes(average) if self.edges else super().sample(average)

    def at_nodes(self, average: TimeAverage) -> "_AtNodes":
        if not self.terms.flux.is_autonomous:
            return self._at_nodes(average)
        constant = self._at_nodes(instant(0))
        return constant if self.terms.is_autonomous else _AtNodes(super().sample(average), constant.along)

    def nodes(self, time: float) -> list[Array]:
        return self.at_nodes(instant(time)).centres

    def _rates(self, average: TimeAverage) -> dict[int, AxisRates]:
        """Along the axes with edges, as if the nodes stood still."""
        plain, along = super().sample(average), dict[int, AxisRates]()
        for axis in [*self._axes] * 2:  # again if it depends on the nodes of a later axis
            if axis not in along or any(along[axis].up.shape[other] > 1 for other in self._axes if other > axis):
                along[axis] = axis_rates(plain, self._axes[axis], _nodes(self.lattice, along))
        return along

    def _sample_at_nodes(self, average: TimeAverage) -> "_AtNodes":
        """A node moves with the time and along the other axes, and takes the mass with it."""
        flux, plain, step = self.terms.flux, super().sample(average), _TIME_STEP * (max(self.times) or 1)
        still = _AtNodes(plain, self._rates(average))
        # Beside an edge that no path reaches, the motion in time is an error of second order.
        matters = not flux.is_autonomous and any(rates.is_accessible for rates in still.along.values())
        steps = [step, -step][: 1 + any(each.may_jump for each in flux.coefficients)] if matters else []
        later = [self._rates(tuple((time + step, weight) for time, weight in average)) for step in steps]
        along = {}
        for axis, rates in still.along.items():
            speeds = [(each[axis].nodes - rates.nodes) / step for each, step in zip(later, steps, strict=True)]
            velocity = np.median([0 * speeds[0], speeds[0], speeds[-1]], axis=0) if speeds else 0.0  # a jump is none
            velocity = velocity + sum(still.mean_change(rates.nodes, a) for a in range(self.lattice.ndim) if a != axis)
            line, edges = self._axes[axis].line, self._axes[axis].edges
            middle = line.edges.mean() if len(edges) == 2 else -edges[0].side * np.inf
            along[axis] = rates.on_moving_nodes(axis, velocity, middle) if np.any(velocity) else rates
        still.along = along
        return still

    @property
    def unresolved_rate(self) -> float:
        """Under the drift b + sx and the diffusion cx, mass leaves a layer of depth c/s at the rate sb/c.

        If paths end on the edge, the rate is s.
        """
        flux, rates = self.terms.flux, [np.inf]
        for edge in self.edges:
            axis, width = edge.axis, self.lattice.lines[edge.axis].widths[edge.layer]
            points = [np.array([x, x, x]) for x in np.broadcast_arrays(*self.lattice.boundary_points(edge))]
            points[axis] = (points[axis].T - edge.side * width * np.array([1e-6, 1e-3, 1e-1])).T
            force = -flux.potential.gradient(points, 0.0, step=1e-7 * width)[axis]
            velocity = -edge.side * (force + (flux.drift[axis].at_points(points) if flux.drift else 0))
            noise = self.sample(instant(0)).entry(axis, axis).at_points(points)
            with np.errstate(all="ignore"):
                slope, c = (velocity[2] - velocity[0]) / (0.1 * width), noise[2] / (0.1 * width)
                is_thin = (slope * width > _THIN * c) & (np.abs(100 * noise[1] / noise[2] - 1) < 0.2)
                shares = np.where(
                    (velocity[0] > 1e-5 * slope * width) & (edge not in self.dirichlet), velocity[0] / c, 1
                )
            rates.append(np.min(slope * shares, where=is_thin, initial=np.inf))
        return float(min(rates))

    def initial_state(self, masses: Array) -> Array:
        state = super().initial_state(masses)
        for sink, term in enumerate(self.terms.sinks if self._point else (), self.space.size):
            if (
                isinstance(term, BoundaryTerm)
                and term.is_dirichlet
                and not term.where
                and (edge := term.boundary) in self.edges
            ):
                sampled, cells = self.at_nodes(instant(0)), self.lattice.cells_at(edge)
                lost = state[cells] * sampled.beside(edge, sampled.along[edge.axis].at_once[edge])
                state[cells], state[sink] = state[cells] - lost, lost.sum()
        return state

    def speeds(self, time: float) -> Array:
        """Joint jumps have all of ∇·(DP), so the high-order flux takes just the drift."""
        if not self.terms.flux.is_coupled:
            return super().speeds(time)
        lattice, sampled = self.lattice, self.sample(instant(time))
        speeds = np.empty((len(self.advected), *lattice.shape))
        for row, axis in zip(speeds, self.advected, strict=True):
            row[...] = full_velocity(sampled, axis) / lattice.along(axis, lattice.lines[axis].widths)
            if axis in self._axes:
                row *= 1 - self._axes[axis].fitted_share(lattice.centres[axis])
        return speeds.reshape(-1, lattice.size) * self.domain.inside

    def new_assembly(self, average: TimeAverage) -> GeneratorAssembly:
        return _Assembly(self, self.sample(average))

    def _flux_at(self, sampled: SampledCoefficients) -> Flux:
        assert isinstance(sampled, _AtNodes)
        lattice, walls = self.lattice, [side for side in self._sides if side not in self.edges]
        if self.terms.flux.is_coupled:
            jumps = joint_jumps(sampled, sampled.along, self.edges, self.advected)
            links = coupled_flux(sampled.plain, self.advected, walls)[1] if walls else {}
        else:
            is_all = len(sampled.along) == lattice.ndim and not len(self.upscaled_cells)
            jumps = {} if is_all else axis_jumps(sampled, self.advected, self._upscaled)
            links = {side: [self._boundary_links(sampled, side)] for side in walls}
            for axis, rates in sampled.along.items():
                unit, share = unit_vector(lattice, axis), self.domain.transmissibility[axis]
                own = rates.up * share, np.roll(rates.down, -1, axis) * share
                kept = self._upscaled.get(axis, np.zeros(0, int))
                for values, upscaled in zip(own, jumps.get(unit, ()), strict=False):
                    values.flat[kept] = upscaled.flat[kept]
                jumps[unit] = own
        for edge in set(self._sides) - set(walls):  # what a reservoir gives, the drift alone brings in
            links[edge] = [self._boundary_links(sampled.plain, edge)._replace(rates=sampled.exit_rates(edge))]
        return generator_of(lattice, jumps), links


def _nodes(lattice: Lattice, along: dict[int, AxisRates]) -> list[Array]:
    return [along[axis].nodes if axis in along else x for axis, x in enumerate(lattice.centres)]


class _AtNodes(SampledCoefficients):
    """`plain` has the coefficients at the centres, where they are checked. `along` has each edge's axis."""

    def __init__(self, plain: SampledCoefficients, along: dict[int, AxisRates]) -> None:
        super().__init__(plain.terms, plain.domain, plain.average)
        self.plain, self.along, flux = plain, along, plain.terms.flux
        for value in (flux.potential, *flux.drift):
            plain.at_centres(value)
        _ = plain.matrix if flux.is_coupled else [plain.noise(axis) for axis in range(plain.space.ndim)]

    @property
    def centres(self) -> list[Array]:
        return _nodes(self.lattice, self.along)

    def at(self, value: Field, points: Sequence[Array]) -> Array:
        """A formula such as x log x has no value on the edge itself, but has one just beside it."""
        if np.isfinite(values := super().at(value, points)).all():
            return values
        margins = self.lattice.bounds + np.outer(self.lattice.lengths, [1e-12, -1e-12])
        beside = super().at(value, [x.clip(*ends) for x, ends in zip(points, margins, strict=True)])
        return np.where(np.isfinite(values), values, beside)

    def _refuse(self, wrong: Array, key: str, complaint: str, hint: str = "") -> None:
        pass

    def exit_rates(self, edge: Boundary) -> Array:
        """If the edge takes all the mass that reaches it."""
        return self.beside(edge, self.along[edge.axis].exits[edge])

    def beside(self, edge: Boundary, values: Array) -> Array:
        """One for each cell beside the edge, and 0 within walls."""
        return np.ravel(values * self.domain.inside.reshape(self.lattice.shape).take([edge.layer], edge.axis))

    def mean_change(self, values: Array, axis: int) -> Array:
        """The rate at which the motion along one axis changes these values, for a path from each node."""
        lattice, line = self.lattice, self.lattice.lines[axis]
        if values.shape[axis] == 1:
            return np.zeros(())
        if axis in self.along:
            up, down = self.along[axis].up, self.along[axis].down
        else:
            noise, drift = self.noise(axis) / lattice.along(axis, line.widths), full_velocity(self, axis) / 2
            up, down = ((noise + way * drift) / lattice.along(axis, line.widths) for way in (1, -1))
        mode: Literal["wrap", "clip"] = "wrap" if line.periodic else "clip"
        ahead, behind = (values.take(np.arange(line.cells) + way, axis, mode=mode) - values for way in (1, -1))
        return up * ahead + down * behind


class _Assembly(CellCentredAssembly):
    sampled: _AtNodes

    def _half_cells(self, boundary: Boundary, count: int) -> tuple[Array, Array]:
        """Mass that waits beside an edge has an infinite density there, so a wall that reacts at all absorbs."""
        rates = self.sampled.along.get(boundary.axis)
        if rates is None or boundary not in rates.exits:
            return super()._half_cells(boundary, count)
        width = self.sampled.lattice.lines[boundary.axis].widths[boundary.layer]
        return _CERTAIN * width * self.sampled.exit_rates(boundary), np.full(count, _CERTAIN)

    def on_cells(self, field: Field, time: float) -> Array:
        """A rate is taken where the mass lies, unless it has its mean for its finer detail."""
        values = super().on_cells(field, time)
        if field.table or not (self._term.is_homogeneous or self._term.conserves_mass):
            return values
        plain, moved = (field.at_points(x, time).ravel() for x in (self.space.centres, self.sampled.centres))
        return np.where(np.isclose(values, plain, 1e-12, 0) & np.isfinite(moved), moved, values)

    def nodes(self) -> list[Array]:
        return self.sampled.centres
