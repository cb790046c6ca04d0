"""A mesh's error, from the same case on the mesh refined once."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from fpsolve.config.case import Case
from fpsolve.error.convergence import corrected_for_saturation, l1_distance
from fpsolve.error.hierarchy import GridHierarchy
from fpsolve.errors import InputError
from fpsolve.fields.cell_values import cells_cut_by_jumps
from fpsolve.fields.field import Field
from fpsolve.levels.level import AnyLevel
from fpsolve.mesh.simplicial import BYTES_PER_SIMPLEX, Mesh
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.machine import fits_in_memory

_ERROR_PER_GAP, _ERROR_PER_ROUGH_GAP = 1.4, 2.0  # 4/3 at second order; and as at first order


def can_refine(mesh: Mesh, times: float = 1) -> bool:
    return fits_in_memory(2 * len(mesh.simplices) * 2.0 ** (times * mesh.dimension) * BYTES_PER_SIMPLEX[mesh.dimension])


class MeshHierarchy(GridHierarchy[AnyLevel]):
    def __init__(self, case: Case, own: AnyLevel) -> None:
        super().__init__(case, own)
        assert isinstance(own.space, Mesh)
        self._mesh = own.space

    @cached_property
    def levels(self) -> list[AnyLevel]:
        with suppress(InputError):  # a new vertex on a singularity
            if can_refine(self._mesh):
                return [self.own.on(self._mesh.refined), self.own]
        return [self.own]

    @property
    def most_cells(self) -> int:
        return len(self.own.parts) * self._mesh.size * 2**self._mesh.dimension

    @cached_property
    def _is_rough(self) -> bool:
        values: list[Field | None] = [*self._case.terms.coefficients]
        values += [] if self._case.terms.flux.has_noise else [self._case.start_density]
        return self.own.domain.has_walls or any(len(cells_cut_by_jumps(value, self._mesh)) > 0 for value in values)

    def error(self, gap: Callable[[int, int], Array], *, erratic: bool = False) -> Array:
        if len(self.levels) == 1:
            return np.array(np.inf)
        return (_ERROR_PER_ROUGH_GAP if self._is_rough else _ERROR_PER_GAP) * gap(0, 1)

    @cached_property
    def geometry_error(self) -> Callable[[Array], Array | float]:
        """No refinement rounds the shape, so a requested accuracy is that on the flat pieces."""
        shares = np.zeros(self._mesh.size) if self._case.solver.accuracy else self._mesh.missing_shares
        own = self.own  # not self, which would close a cycle
        return lambda masses: own.summed(masses) @ shares + own.subgrid_error(own.summed(masses))

    def interpolated(self, values: Array, source: int, target: int) -> Array:
        return values.reshape(len(self.own.parts), -1)[:, : self._mesh.size].ravel()

    def distances(self) -> Callable[[Sequence[Array]], Array]:
        shares = self._mesh.volumes / self.levels[0].space.volumes[: self._mesh.size]

        def measure(masses: Sequence[Array]) -> Array:
            restricted = masses[0].reshape(len(masses[0]), len(self.own.parts), -1)[..., : len(shares)] * shares
            error = self.error(lambda a, b: l1_distance(restricted.reshape(len(restricted), -1), masses[b]))
            return corrected_for_saturation(np.hypot(error, self.geometry_error(masses[-1])))

        return measure
