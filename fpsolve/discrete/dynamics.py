"""A case's equation on one lattice: a Markov chain for the axes with noise, and a high-order flux for the others."""

from collections.abc import Sequence
from functools import cached_property
from itertools import product

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.carriage import Carriage
from fpsolve.discrete.coupling import coupled_jumps, free_velocity
from fpsolve.discrete.fields import Fields, Moment, correlations, instant
from fpsolve.discrete.jumps import assemble, axis_jumps
from fpsolve.discrete.landscape import Landscape
from fpsolve.discrete.operator import Operator
from fpsolve.discrete.sampling import finite_jump
from fpsolve.errors import InputError
from fpsolve.geometry.lattice import Edge
from fpsolve.model.coefficients import Coefficients

_NEARLY_SINGULAR = (
    0.15  # the least eigenvalue of the correlations; below it, noisy jumps would smear a drift across them
)
_SILENT_SHARE = 0.1  # of the cells; with so many silent along an axis, it counts as one without noise


class Dynamics:
    """`times` sample the run, where the coefficients change during it."""

    def __init__(
        self, terms: Coefficients, landscape: Landscape, edges: Sequence[Edge], times: Sequence[float]
    ) -> None:
        self.terms, self.landscape, self.lattice, self.edges = terms, landscape, landscape.lattice, edges
        self.carried = sorted({axis for time in times[1:] or times for axis in self._silent_axes(instant(time))})
        moving = (a for a in self.carried if any(free_velocity(self._fields(instant(t)), a).any() for t in times))
        self.carried = self.carried if terms.is_driven else list(moving)
        self._refuse_jumps(times[:: max(1, len(times) // 4)])

    @property
    def keeps_gibbs(self) -> bool:
        """Whether exp(−φ/β²) is the steady state."""
        return self.terms.is_thermal and not (self.terms.drift or self.terms.is_driven or self.edges)

    @cached_property
    def operator(self) -> Operator:
        if self.keeps_gibbs and self.terms.tensor is None:
            return self.landscape.operator
        return self.operator_at(instant(0))

    def operator_at(self, moment: Moment) -> Operator:
        """All but the drift along the `carried` axes."""
        terms, fields = self.terms, self._fields(moment)
        if not terms.has_noise:
            return assemble(self.lattice, {}, [], len(self.edges))
        if terms.tensor is None and not (terms.drift or self.edges):
            return self.landscape.operator_of(
                np.broadcast_to(fields.potential, self.lattice.shape).ravel(), terms.temperature
            )
        jumps = (coupled_jumps if terms.is_coupled else axis_jumps)(fields, self.carried, self.edges)
        return assemble(self.lattice, *jumps, len(self.edges))

    @cached_property
    def carriage(self) -> Carriage:
        return Carriage(self.landscape, self.carried, self.edges)

    def speeds(self, time: float) -> Array:
        """Along the carried axes, as `Carriage` takes them."""
        lattice, fields = self.lattice, self._fields(instant(time))
        speeds = np.empty((len(self.carried), *lattice.shape))
        for row, axis in zip(speeds, self.carried, strict=True):
            row[...] = free_velocity(fields, axis) / lattice.along(axis, lattice.lines[axis].widths)
        speeds = speeds.reshape(-1, lattice.size)
        return speeds * self.landscape.inside if self.landscape.has_walls else speeds

    def linear(self, rough: Array) -> Operator:
        """The whole equation, unlimited, and of first order near the `rough` cells. Its rates can be negative."""
        return self.operator.with_rates(*self.carriage.links(self.speeds(0), rough)) if self.carried else self.operator

    @cached_property
    def settles(self) -> bool:
        """Whether the density tends to a limit. Noise reaches a carried axis if it changes the speed along that."""
        if self.terms.is_driven or self.edges or not self.terms.has_noise:
            return False
        fields, waiting = self._fields(instant(0)), set(self.carried)
        reached = {axis for axis in range(self.lattice.ndim) if fields.noise(axis).any()}
        while found := {a for a in waiting - reached if any(_varies(free_velocity(fields, a), b) for b in reached)}:
            reached |= found
        return waiting <= reached

    def _fields(self, moment: Moment) -> Fields:
        return Fields(self.terms, self.landscape, moment)

    def _refuse_jumps(self, times: Sequence[float]) -> None:
        """Where a velocity comes from a slope at the centres, a jump between them would go unseen."""
        terms, is_sloped = self.terms, self.terms.is_ito and self.terms.is_coupled
        values = [("diffusion", entry) for entry in (terms.tensor or {}).values()] * is_sloped
        values += [("potential", terms.potential)] * (is_sloped or not terms.has_noise)
        for (key, value), time in product(values, times):
            if place := finite_jump(value, self.lattice, time):
                need = "noise" if not terms.has_noise else "a diffusion without entries off the diagonal"
                raise InputError(f"jumps near {place}, which needs {need}; smooth it", f"equation.{key}")

    def _silent_axes(self, moment: Moment) -> list[int]:
        axes, fields = list(range(self.lattice.ndim)), self._fields(moment)
        if not self.terms.has_noise or self.terms.tensor is None:
            return [] if self.terms.has_noise else axes
        silent = [axis for axis in axes if self._is_common(fields.noise(axis) == 0)]
        if self.terms.is_coupled and (noisy := [axis for axis in axes if axis not in silent]):
            lowest = np.linalg.eigvalsh(correlations(fields.matrix)[..., noisy, :][..., noisy])[..., 0]
            return axes if self._is_common(lowest < _NEARLY_SINGULAR) else silent
        return silent

    def _is_common(self, holds: Array) -> bool:
        return bool(np.broadcast_to(holds, self.lattice.shape).ravel()[self.landscape.inside].mean() > _SILENT_SHARE)


def _varies(values: Array, axis: int) -> bool:
    return bool(np.ptp(values, axis=axis).max() > 1e-9 * np.abs(values).max())
