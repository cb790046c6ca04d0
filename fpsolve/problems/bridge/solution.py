"""A bridge on the stored cells, with its errors from the gaps between its levels."""

from collections.abc import Callable, Sequence

import numpy as np

from fpsolve.config.case import Case
from fpsolve.error.convergence import GREATEST_L1
from fpsolve.error.observable import Observable, grid_errors, measure, shared_error, with_errors
from fpsolve.fields.cell_values import cells_cut_by_jumps
from fpsolve.integrators.state import SolverState
from fpsolve.levels.frames import Frames, Series
from fpsolve.mesh.interpolation import Interpolator
from fpsolve.mesh.simplicial import Mesh
from fpsolve.problems.bridge.bounds import SAFETY
from fpsolve.problems.bridge.level import BridgeLevel, Frame
from fpsolve.problems.bridge.refinement import solve_levels
from fpsolve.problems.job import Block
from fpsolve.problems.observables import Mass, Moments, Population
from fpsolve.problems.solving import measurements
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.machine import require_memory
from fpsolve.runtime.threads import Stream

_ROUND_OFF = 1e-9  # of the cost, or of 1 if it is less
_QUADRATURE = 3e-7  # in L1, of the heat kernel, which every level may share
_ERROR_PER_RESIDUAL = 3.0  # in a frame
_COST_PER_WALL = 2.0  # a passage that is narrower by some share raises the cost by about twice that


def observables_of(case: Case, level: BridgeLevel) -> list[Observable]:
    found: list[Observable] = [
        Mass(case.mass, case.terms),
        Moments(case, level.space, level.nodes if level.edges else None),
    ]
    found += [Population(case.mass, level.space)] if case.states else []
    return found + measurements(case, level)


class BridgeSolution:
    """The answer of the finest level, on the `stored` cells."""

    def __init__(self, case: Case, stored: BridgeLevel, factor: int = 1) -> None:
        self._bounds, self.factor = solve_levels(case, stored, factor)
        hierarchy = self._bounds.hierarchy
        self._case, self.stored, self._hierarchy, self._levels = case, stored, hierarchy, hierarchy.levels
        self.finest = hierarchy.levels[0]
        self._has_jumps = any(len(cells_cut_by_jumps(field, stored.space)) for field in case.terms.flux.coefficients)
        self.cost = max(self.finest.cost, 0.0)
        of_residual = self.finest.potentials.cost_residual + (self.finest.residual + _ROUND_OFF) * (1 + self.cost)
        self._shared = of_residual + self._wall_error()  # of the cost, which no comparison of levels shows
        self.cost_error = self._bounds.of_cost + self._shared

    def density(self, masses: Array) -> Array:
        return (self._case.mass * masses / self.stored.volumes).reshape(self.stored.shape)

    def _wall_error(self) -> float:
        """What the shape of the domain, which the levels may share, can do to the cost."""
        own, of_geometry = self._hierarchy.own, self._hierarchy.geometry_error
        uneven = np.linspace(1, 2, len(own.start))[None] * own.volumes
        if own.is_exact or not np.any(of_geometry(uneven)):
            return 0.0
        return _COST_PER_WALL * float(np.max(of_geometry(np.array(list(own.survey()))))) * (1 + self.cost)

    def blocks(self, times: Array, first: int) -> Stream[Block]:
        """Those before the `first` are passed over, so that a resumed run takes the very same steps."""
        size = 8.0 * len(times) * sum(len(level.start) for level in self._levels)
        require_memory(size, "the backward solution at every frame", "time")
        to_stored = self._to_stored()
        observables = [observables_of(self._case, level) for level in (self.stored, *self._levels)]
        every = zip(times.tolist(), *(level.frames(times) for level in self._levels), strict=True)
        for number, (time, *frames) in enumerate(every):
            if number >= first:
                series = self._masses(time, frames, to_stored, observables) | self._control(frames)
                series["running_cost"] = np.array([self._case.mass * max(frames[0].cost, 0)])
                # The gaps may pass through 0 at any one time, so the whole cost's error is the least.
                error = max(
                    float(self._bounds.of_numbers([each.cost for each in frames])) + self._shared, self.cost_error
                )
                series["running_cost_error"] = np.array([self._case.mass * error if time else 0.0])
                yield Block(series, SolverState())

    def _to_stored(self) -> Callable[[Array], Array]:
        """For the finest level's masses (frame, cell)."""
        finest, stored = self.finest, self.stored
        if finest.space.shape == stored.space.shape:
            return lambda masses: masses
        if isinstance(stored.space, Mesh):
            return lambda masses: self._resampled(masses / finest.volumes, finest) * stored.volumes
        return finest.transfer_to(stored)

    def _resampled(self, values: Array, level: BridgeLevel) -> Array:
        """From (row, state · cell) on a level to the stored centres. A mesh's vertices come first in a finer one."""
        stored = self.stored
        if level.space.shape == stored.space.shape:
            return values
        if isinstance(stored.space, Mesh):
            return values.reshape(len(values), len(level.parts), -1)[..., : stored.space.size].reshape(len(values), -1)
        values = np.where(np.tile(level.domain.inside, len(level.parts)), values, np.nan)
        return np.nan_to_num(Interpolator(level.lattice, stored.lattice)(values))

    def _masses(
        self,
        time: float,
        frames: Sequence[Frame],
        to_stored: Callable[[Array], Array],
        observables: Sequence[Sequence[Observable]],
    ) -> Series:
        case, stored, bounds = self._case, self.stored, self._bounds
        moved = to_stored(frames[0].masses[None]) * np.tile(stored.domain.inside, len(stored.parts))
        # A bridge that is narrower than the stored cells may leave nothing at their centres.
        masses = moved / moved.sum() if moved.any() else stored.start[None]
        masses = {0: stored.start[None], case.end: stored.target[None]}.get(time, masses)
        of_cells, of_walls = bounds.of_frame(frames)
        of_cells *= 1 if 0 < time < case.end else SAFETY / bounds.safety  # the ends are only sampled
        l1 = np.array([of_cells + SAFETY * of_walls])
        residual, none = np.array([_ERROR_PER_RESIDUAL * self.finest.residual + _QUADRATURE]), np.zeros((1, 0))
        each = [Frames(np.array([time]), m, none, none, residual) for m in (masses, *(f.masses[None] for f in frames))]
        values, *on_levels = (measure(*pair) for pair in zip(observables, each, strict=True))

        def error(numbers: list[Array]) -> Array:
            return np.abs(numbers[0] - numbers[1]) + bounds.of_numbers(numbers[1:])

        shared = shared_error(self._hierarchy.own, each[1 + bounds.own], lambda _: of_walls, bounds.safety * l1)
        series = with_errors(observables[0], each[0], values, grid_errors(values, [values, *on_levels], error), shared)
        whole = np.minimum(l1 + residual + np.abs(masses - moved).sum(), GREATEST_L1)
        return series | {"density": self.density(masses[0])[None], "error": case.mass * whole}

    def _control(self, frames: Sequence[Frame]) -> Series:
        """Its error is a root mean square under the density."""
        stored = self.stored
        controls = [self._resampled(frame.control.T, level) for frame, level in zip(frames, self._levels, strict=True)]
        weights = self._resampled(frames[0].masses[None] / self.finest.volumes, self.finest)[0].clip(0) * stored.volumes
        weights /= weights.sum() or 1

        def norm(vectors: Array) -> Array:
            return np.sqrt(np.sum(vectors**2, axis=0) @ weights)

        error = self._bounds.safety * self._hierarchy.error(lambda a, b: norm(controls[a] - controls[b]), erratic=True)
        error += norm(controls[0]) * self._shared / (self.cost or 1)
        if self._has_jumps:  # at which the control jumps too, somewhere within a cell
            parts = controls[0].reshape(-1, *stored.space.shape)
            slopes = np.array([np.linalg.norm(stored.space.gradient(part), axis=-1) for part in parts])
            error += 2 * stored.space.cell_size * norm(slopes.reshape(controls[0].shape))
        control = (controls[0] * np.tile(stored.domain.inside, len(stored.parts))).T
        return {"control": control.reshape(1, *stored.shape, -1), "control_error": np.reshape(error, 1)}
