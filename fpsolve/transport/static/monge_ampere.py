"""The Brenier map between smooth densities, to second order, from the Monge–Ampère equation.

For T = x + ∇φ that is log ρ₁(T) + log det ∇T = log ρ₀. The Kantorovich dual gives T to a fraction of a cell, but not
∇T, on which the frames depend. From there a few quasi-Newton steps on the equation's central differences converge. The
linearised operator is ∇·(ρ₀ (∇T)⁻¹ ∇), and its diagonal part is the preconditioner.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates, spline_filter

from fpsolve.generators.generator import Generator
from fpsolve.linalg.anderson import Anderson
from fpsolve.linalg.geometric_multigrid import VCycle
from fpsolve.linalg.gth import GTHFactors
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.mesh.crop import Crop
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.passes import elementwise, in_ranges, is_large
from fpsolve.runtime.threads import in_parallel

_FAINT = 1e-7  # of the peak density; the equation is solved where there is more
_FLOOR = 1e-40  # likewise; below it a density counts as this
_ROUGH, _MOST_ROUGH = 1.5, 5e-3  # a second difference of log ρ, and the share of the mass that may have more
_LEAST_STRETCH = 0.02
_MOST_ITERATIONS, _PATIENCE = 60, 6
_MOST_TRACINGS, _SETTLED = 10, 0.02  # Newton steps back from a centre, and the last one in cells
_MOST_RESIDUAL = 5e-3
_MOST_SECONDS = 0.1  # of a factorisation, beyond which multigrid serves
_SPLINE_WIDTH = 8  # of `in_ranges`, for points at which a spline is evaluated
_PAD = 4  # cells by which a spline is extended past a wall


def is_smooth(lattice: Lattice, masses: Array) -> bool:
    """Whether the cells resolve the density's logarithm, where nearly all of the mass lies."""
    if min(lattice.shape) < 6:
        return False
    logs, is_rough = _logs(lattice, masses), np.zeros(lattice.shape, bool)
    for axis in range(lattice.ndim):
        is_rough.swapaxes(0, axis)[1:-1] |= np.abs(np.diff(logs.swapaxes(0, axis), 2, 0)) > _ROUGH
    return bool(masses[is_rough.ravel()].sum() < _MOST_ROUGH * masses.sum())


def _logs(lattice: Lattice, masses: Array) -> Array:
    density = masses / lattice.volumes
    return np.log(np.maximum(density, _FLOOR * density.max())).reshape(lattice.shape)


class _Spline:
    """The cubic spline through values at a grid's centres. Past a wall it goes on as a parabola."""

    def __init__(self, lattice: Lattice, values: Array) -> None:
        self._lattice = lattice
        for axis, line in enumerate(lattice.lines):
            rows = np.moveaxis(values, axis, 0)
            if line.periodic:
                rows = rows.take(np.arange(-2 * _PAD, line.cells + 2 * _PAD), 0, mode="wrap")
            for _ in range(0 if line.periodic else _PAD):
                ends = [[3 * (each[0] - each[1]) + each[2]] for each in (rows, rows[::-1])]
                rows = np.concatenate([ends[0], rows, ends[1]])
            values = np.moveaxis(rows, 0, axis)
        self._coefficients = spline_filter(values, mode="nearest")

    def __call__(self, places: Array) -> Array:
        """At `places_of` some points."""
        offsets = [[_PAD * (1 + line.periodic)] for line in self._lattice.lines]
        return map_coordinates(self._coefficients, places + offsets, mode="nearest", prefilter=False)


def _places_of(lattice: Lattice, points: Array) -> Array:
    """Points (axis, point), counted in cells from the first centre."""
    lines = zip(lattice.lines, points, strict=True)
    return np.array([np.interp(line.wrap(x), line.edges, np.arange(line.cells + 1) - 0.5) for line, x in lines])


def _derivatives(lattice: Lattice, potential: Array) -> tuple[Array, Array]:
    """∇φ (axis, space) and ∇T (axis, axis, space). Nothing moves through a wall."""
    moves, jacobian = np.empty((lattice.ndim, *lattice.shape)), np.empty((lattice.ndim, lattice.ndim, *lattice.shape))
    first = lattice.lines[0]
    if not is_large(lattice.size) or first.periodic:
        _differentiate(lattice, potential, moves, jacobian)
        return moves, jacobian

    def on_slab(layers: slice) -> None:
        """With one more layer on each side, in which the differences are wrong."""
        low, high = max(layers.start - 1, 0), min(layers.stop + 1, first.cells)
        slab = lattice.with_lines([replace(first, edges=first.edges[low : high + 1]), *lattice.lines[1:]])
        found = np.empty(moves[:, low:high].shape), np.empty(jacobian[:, :, low:high].shape)
        _differentiate(slab, potential[low:high], *found)
        own = slice(layers.start - low, layers.stop - low)
        moves[:, layers], jacobian[:, :, layers] = found[0][:, own], found[1][:, :, own]

    in_ranges(on_slab, first.cells, lattice.strides[0])
    return moves, jacobian


def _differentiate(lattice: Lattice, potential: Array, moves: Array, jacobian: Array) -> None:
    for axis, line in enumerate(lattice.lines):
        ahead = np.nan_to_num(lattice.forward_differences(potential, axis), copy=False)
        behind = np.roll(ahead, 1, axis)
        moves[axis], jacobian[axis, axis] = (
            (ahead + behind) / 2,
            1 + (ahead - behind) / lattice.along(axis, line.widths),
        )
        for other in range(axis):
            jacobian[axis, other] = jacobian[other, axis] = lattice.partial_derivative(moves[axis], other)


def _determinants(matrices: Array) -> Array:
    """Of symmetric ones (axis, axis, …), for up to three axes."""
    if len(matrices) == 1:
        return matrices[0, 0]
    if len(matrices) == 2:
        return matrices[0, 0] * matrices[1, 1] - matrices[0, 1] ** 2
    return np.sum(matrices[0] * np.cross(matrices[1], matrices[2], axis=0), axis=0)


@dataclass(frozen=True, eq=False)
class SmoothMap:
    """x + ∇φ on the `masses`. `error` is the L1 distance of their image from the one that was asked for."""

    lattice: Lattice
    masses: Array
    potential: Array
    error: float

    @cached_property
    def _derivatives(self) -> tuple[Array, Array]:
        return _derivatives(self.lattice, self.potential)

    @property
    def displacement(self) -> Array:
        """(cell, axis)."""
        return self._derivatives[0].reshape(self.lattice.ndim, -1).T

    @cached_property
    def _splines(self) -> tuple[_Spline, list[_Spline]]:
        fields = [_logs(self.lattice, self.masses), *self._derivatives[0]]
        spline = partial(_Spline, self.lattice)
        logs, *moves = in_parallel(spline, fields) if is_large(self.lattice.size) else map(spline, fields)
        return logs, moves

    def pushed(self, time: float, masses: Array, velocity: Array) -> tuple[Array, Array, float]:
        """The masses and the velocity after this share of the way, and their error, given those of a plain remap.

        Each centre is traced back by Newton's method. Where that fails, as in the faintest tails, the remap stands.
        """
        lattice, ndim = self.lattice, self.lattice.ndim
        density = masses / lattice.volumes
        cells = np.flatnonzero(density > _FAINT * density.max())
        identity = np.eye(ndim).reshape(ndim, ndim, *[1] * ndim)
        jacobian = (1 - time) * identity + time * self._derivatives[1]
        trace = partial(self._traced, time, self._splines, jacobian, np.log(np.maximum(_determinants(jacobian), 1e-9)))
        parts = in_ranges(lambda some: trace(cells[some], velocity[cells[some]].T.copy()), len(cells), _SPLINE_WIDTH)
        found, steps, misses = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
        is_sound = (misses <= _SETTLED) & (found < 30 * masses[cells])
        better, moving = masses.copy(), velocity.copy()
        better[cells[is_sound]], moving[cells[is_sound]] = found[is_sound], steps.T[is_sound]
        left, total = masses.sum() - masses[cells[is_sound]].sum(), better.sum()
        return better / total, moving, self.error + 2 * (left + abs(total - 1))

    def _traced(
        self,
        time: float,
        splines: tuple[_Spline, list[_Spline]],
        jacobian: Array,
        log_stretches: Array,
        cells: Array,
        steps: Array,
    ) -> tuple[Array, Array, Array]:
        """For these cells: their masses, the `steps` (axis, cell) that lead to them, and by how far those may miss."""
        lattice, (logs, moves), ndim = self.lattice, splines, self.lattice.ndim
        index = np.unravel_index(cells, lattice.shape)
        goals = np.array([line.centres[i] for line, i in zip(lattice.lines, index, strict=True)])
        widths, misses = lattice.true_widths(cells).T, np.zeros(len(cells))
        low, high = np.where(lattice.periodic, [[-np.inf], [np.inf]], lattice.bounds.T)[..., None]
        unsettled = np.arange(len(cells))
        for _ in range(_MOST_TRACINGS):
            own = steps[:, unsettled]
            places = _places_of(lattice, np.clip(goals[:, unsettled] - time * own, low, high))
            nearest = np.clip(np.round(places).astype(int), 0, np.array(lattice.shape)[:, None] - 1)
            local = np.moveaxis(jacobian[:, :, *nearest], -1, 0) + 1e-9 * np.eye(ndim)
            change = np.linalg.solve(local, (np.array([each(places) for each in moves]) - own).T[..., None])[..., 0].T
            steps[:, unsettled] += change
            misses[unsettled] = np.abs(time * change / widths[:, unsettled]).max(axis=0)
            if not len(unsettled := unsettled[misses[unsettled] > _SETTLED]):
                break
        places = _places_of(lattice, np.clip(goals - time * steps, low, high))
        stretches = map_coordinates(log_stretches, places, order=1, mode="nearest")
        return np.exp(np.minimum(logs(places) - stretches, 700)) * lattice.volumes[cells], steps, misses


def refined_map(lattice: Lattice, source: Array, target: Array, potential: Array) -> SmoothMap | None:
    """From a first φ. None unless both ends are smooth and the equation's residual becomes small."""
    if not (is_smooth(lattice, source) and is_smooth(lattice, target)):
        return None
    equation = _Equation(lattice, source, target)
    modes = ["wrap" if periodic else "reflect" for periodic in lattice.periodic]
    potential = gaussian_filter(potential.reshape(lattice.shape), 1.0, mode=modes)
    best, least, found_at, anderson = potential, np.inf, 0, Anderson(equation.box.lattice.size, 6)
    for iteration in range(_MOST_ITERATIONS):
        residual, size, jacobian = equation.residual(potential)
        if size < least:
            best, least, found_at = potential, size, iteration if size < 0.9 * least else found_at
        if size < equation.tolerance or iteration - found_at > _PATIENCE:
            break
        if iteration in (0, 3, 15):
            precondition = equation.preconditioner(jacobian)
            anderson.forget()
        step = 0.7 * precondition(residual)
        potential = equation.with_values(
            potential, anderson(equation.values(potential) + step, equation.scaled(residual))
        )
    return SmoothMap(lattice, source, best, equation.error(best)) if least < _MOST_RESIDUAL else None


class _Equation:
    """On the box that holds the source's mass. Its residual is weighted by that mass."""

    def __init__(self, lattice: Lattice, source: Array, target: Array) -> None:
        self._lattice, self._source, self._target = lattice, source, target
        logs = _logs(lattice, source)
        is_held = logs > logs.max() + np.log(_FAINT)
        ranges = [
            (0, line.cells) if line.periodic else (max(held.min() - 3, 0), min(held.max() + 4, line.cells))
            for line, held in zip(lattice.lines, np.nonzero(is_held), strict=True)
        ]
        self.box, self._within = Crop(lattice, np.array(ranges)), tuple(slice(*each) for each in ranges)
        self._is_held, self._logs = is_held[self._within], logs[self._within]
        self._masses = np.exp(self._logs) * self.box.lattice.volumes.reshape(self._logs.shape)
        self._points = np.moveaxis(self.box.lattice.points, -1, 0)[:, self._is_held]
        self._held, self._held_logs = np.flatnonzero(self._is_held), self._logs[self._is_held]
        self._target_logs = _Spline(lattice, _logs(lattice, target))
        self.tolerance = 1 / max(lattice.shape) ** 2

    def values(self, potential: Array) -> Array:
        return potential[self._within].ravel()

    def with_values(self, potential: Array, values: Array) -> Array:
        """Outside the box, φ changes as it does at the box's edge."""
        change = elementwise(np.subtract, values.reshape(self._logs.shape), potential[self._within])
        margins = [(part.start, count - part.stop) for part, count in zip(self._within, potential.shape, strict=True)]
        return elementwise(np.add, potential, np.pad(change, margins, mode="edge"))

    def scaled(self, residual: Array) -> Array:
        return elementwise(lambda own, masses: own / np.sqrt(masses + 1e-300), residual, self._masses).ravel()

    def residual(self, potential: Array) -> tuple[Array, float, Array]:
        """With its size in L1, and ∇T."""
        moves, jacobian = _derivatives(self.box.lattice, potential[self._within])
        mismatch, masses = self._mismatch(moves, jacobian), self._masses[self._is_held]
        limited, residual = np.clip(mismatch, -1, 1), np.zeros(self._logs.shape)
        residual[self._is_held] = masses * (limited - limited @ masses / masses.sum())
        return residual, float(np.abs(residual).sum()), jacobian

    def _mismatch(self, moves: Array, jacobian: Array) -> Array:
        """log of the target's density pulled back, over the source's."""
        moves, jacobian = moves.reshape(len(moves), -1), jacobian.reshape(len(moves), len(moves), -1)

        def of(some: slice) -> Array:
            own = jacobian.take(cells := self._held[some], 2)
            is_convex = (np.diagonal(own) > 0).all(axis=1) & ((volumes := _determinants(own)) > 0)
            there = self._target_logs(_places_of(self._lattice, self._points[:, some] + moves.take(cells, 1)))
            return np.where(is_convex, there + np.log(np.maximum(volumes, 1e-300)) - self._held_logs[some], -1)

        return np.concatenate(in_ranges(of, len(self._held), _SPLINE_WIDTH))

    def error(self, potential: Array) -> float:
        """The residual under differences of fourth order, which shows the truncation error too."""
        cells = self.box.lattice
        moves, jacobian = _derivatives(cells, potential[self._within])
        plain = self._mismatch(moves, jacobian)
        for a, b in np.ndindex(cells.ndim, cells.ndim):
            for axis in {a, b}:
                jacobian[a, b] -= _second_differences(cells, jacobian[a, b], axis) / (12 if a == b else 6)
        for axis in range(cells.ndim):
            moves[axis] -= _second_differences(cells, moves[axis], axis) / 6
        sizes = np.maximum(*(np.minimum(np.abs(each), 2) for each in (plain, self._mismatch(moves, jacobian))))
        held = self._masses[self._is_held]
        return float(sizes @ held + 2 * abs(1 - held.sum()))

    def preconditioner(self, jacobian: Array) -> Callable[[Array], Array]:
        cells, conductances = self.box.lattice, []
        weights = np.maximum(self._masses, 1e-2 * _FAINT * self._masses.max())
        for axis, line in enumerate(cells.lines):
            others = [k for k in range(cells.ndim) if k != axis]
            minor = _determinants(jacobian[others][:, others]) if others else 1.0
            inverse = np.clip(
                np.abs(minor) / np.maximum(_determinants(jacobian), 1e-12), _LEAST_STRETCH, 1 / _LEAST_STRETCH
            )
            own = np.log(weights * np.where(self._is_held, inverse, np.median(inverse[self._is_held])))
            conductances.append(np.exp((own + np.roll(own, -1, axis)) / 2) / cells.along(axis, line.gaps**2))
        rates = cells.on_faces(conductances)
        gth = GTHSolver(Generator(cells, rates, rates))
        if gth.seconds > _MOST_SECONDS or not gth.fits():
            cycle = VCycle(cells, conductances)
            return lambda residual: cycle(residual).ravel()
        grounded = np.zeros(cells.size)
        grounded[self._masses.argmax()] = rates.max()
        factors = GTHFactors.of(*gth.dissection, grounded)
        return lambda residual: factors.solve(residual.ravel())


def _second_differences(lattice: Lattice, values: Array, axis: int) -> Array:
    found = np.roll(values, 1, axis) - 2 * values + np.roll(values, -1, axis)
    if not lattice.periodic[axis]:
        found.swapaxes(0, axis)[[0, -1]] = 0
    return found
