"""A case's equation on a grid."""

from collections.abc import Sequence
from functools import cached_property
from itertools import product

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.carriage import Carriage
from fpsolve.discrete.coupling import coupled_jumps, free_velocity
from fpsolve.discrete.dynamics import Dynamics
from fpsolve.discrete.fields import Moment, instant
from fpsolve.discrete.jumps import assemble, axis_jumps
from fpsolve.discrete.landscape import Landscape
from fpsolve.discrete.operator import Operator
from fpsolve.discrete.sampling import finite_jump
from fpsolve.discrete.silence import noise_spreads, silent_axes
from fpsolve.discrete.thin.narrows import find_narrows
from fpsolve.errors import InputError
from fpsolve.geometry.space import Edge
from fpsolve.model.coefficients import Coefficients


class GridDynamics(Dynamics):
    """`times` sample the run, where the coefficients change during it."""

    def __init__(
        self, terms: Coefficients, landscape: Landscape, edges: Sequence[Edge], times: Sequence[float]
    ) -> None:
        super().__init__(terms, landscape, edges)
        self.lattice, moments = landscape.lattice, [self.fields(instant(time)) for time in times[1:] or times]
        silent = sorted({axis for fields in moments for axis in silent_axes(fields)})
        self.carried = [axis for axis in silent if terms.is_driven or free_velocity(moments[0], axis).any()]
        self._refuse_jumps(times[:: max(1, len(times) // 4)])
        noisy = [axis for axis in range(self.lattice.ndim) if axis not in silent and not terms.is_coupled]
        narrows = {axis: find_narrows(moments[:: 1 + len(moments) // 6], axis) for axis in noisy}
        self.narrows = {axis: cells for axis, cells in narrows.items() if len(cells)}
        for edge in edges:
            if not landscape.inside[self.lattice.cells_at(edge)].any():
                raise InputError("lies wholly outside the domain, so it would absorb nothing", f"boundary.{edge.name}")

    def operator_at(self, moment: Moment) -> Operator:
        terms, fields = self.terms, self.fields(moment)
        if not terms.has_noise:
            return assemble(self.lattice, {}, [], len(self.edges))
        if terms.is_coupled:
            return assemble(self.lattice, *coupled_jumps(fields, self.carried, self.edges), len(self.edges))
        if terms.tensor is None and not (terms.drift or self.edges or self.narrows):
            potential = np.broadcast_to(fields.potential, self.lattice.shape).ravel()
            return self.landscape.operator_of(potential, terms.temperature)
        return assemble(self.lattice, *axis_jumps(fields, self.carried, self.edges, self.narrows), len(self.edges))

    @cached_property
    def carriage(self) -> Carriage:
        return Carriage(self.landscape, self.carried, self.edges)

    def speeds(self, time: float) -> Array:
        lattice, fields = self.lattice, self.fields(instant(time))
        speeds = np.empty((len(self.carried), *lattice.shape))
        for row, axis in zip(speeds, self.carried, strict=True):
            row[...] = free_velocity(fields, axis) / lattice.along(axis, lattice.lines[axis].widths)
        speeds = speeds.reshape(-1, lattice.size)
        return speeds * self.landscape.inside if self.landscape.has_walls else speeds

    def linear(self, rough: Array) -> Operator:
        return self.operator.with_rates(*self.carriage.links(self.speeds(0), rough)) if self.carried else self.operator

    def current(self, operator: Operator, flows: Array, traffic: Array) -> Array:
        """Each link gives half of what it moves to each of its two ends."""
        lattice, (below, above) = self.lattice, operator.faces
        names, used = lattice.face_names, traffic > 0
        if lattice.ndim == 1 and operator.links is None and used.any():
            # One flow goes all round a ring. Where the traffic is heavy, round-off swamps it.
            flows = used * flows[used][traffic[used].argmin()] * (used.sum() == lattice.size)
        fluxes = np.empty((*lattice.shape, lattice.ndim))
        for axis, line in enumerate(lattice.lines):
            moved = flows.copy()
            moved[: len(names)] *= names // lattice.size == axis
            if operator.links:
                steps = np.subtract(*(cells // lattice.strides[axis] % line.cells for cells in operator.links[::-1]))
                moved[len(names) :] *= steps - line.periodic * line.cells * np.round(steps / line.cells)
            halves = (np.bincount(below, moved, lattice.size) + np.bincount(above, moved, lattice.size)) / 2
            fluxes[..., axis] = (halves / lattice.volumes).reshape(lattice.shape) * lattice.along(axis, line.widths)
        return fluxes

    def _noise_spreads(self) -> bool:
        return self.terms.tensor is None or noise_spreads(self.fields(instant(0)), self.carried)

    def _refuse_jumps(self, times: Sequence[float]) -> None:
        """Where a velocity comes from a slope at the centres, a jump between them would go unseen."""
        terms, is_sloped = self.terms, self.terms.is_ito and self.terms.is_coupled
        values = [("diffusion", entry) for entry in (terms.tensor or {}).values()] * is_sloped
        values += [("potential", terms.potential)] * (
            is_sloped or not terms.has_noise or (terms.is_ito and bool(self.carried))
        )
        for (key, value), time in product(values, times):
            if place := finite_jump(value, self.lattice, time):
                need = "a diffusion without entries off the diagonal" if is_sloped else "noise along every axis"
                raise InputError(f"jumps near {place}, which needs {need}; smooth it", f"equation.{key}")
