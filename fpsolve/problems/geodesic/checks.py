"""What must hold of a stored geodesic: its ends, the continuity equation, and Benamou–Brenier's constant speed.

In unbalanced transport, growth counts in both of the last two.
"""

import math
from itertools import pairwise

import numpy as np

from fpsolve.diagnostics.endpoints import check_endpoints
from fpsolve.diagnostics.mass_balance import check_mass_balance
from fpsolve.diagnostics.report import Verdict
from fpsolve.diagnostics.resolution import relative_error, within
from fpsolve.mesh.space import Space
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

_STILL = 0.03  # cells; a shorter path is judged as if it were this long
_THIN = 0.05  # of the mass; a stream below this can pass through cells at rest, and hardly show in their velocity
_MIDDLE = 0.3  # how far from t = ½ the whole energy of growth shows in the frames
_NIL = 1e-12  # of the cost of moving one cell: the error with which a cost of 0 counts as known


def check_geodesic(result: Result) -> dict[str, Verdict]:
    return (check_mass_balance(result) if result.frames_done else {}) | check_path(result)


def check_path(result: Result) -> dict[str, Verdict]:
    if not result.frames_done:
        return {"endpoints": Verdict.skipped("no frame is finished"), "resolved": _resolved(result)}
    checks = {
        "endpoints": _endpoints,
        "continuity": _continuity,
        "constant_speed": _constant_speed,
        "resolved": _resolved,
    }
    return {name: check(result) for name, check in checks.items()}


def _cost(result: Result) -> tuple[float, float, float]:
    """The cost, its error, and the mass by which to judge them."""
    if "growth_length" not in result.attrs:
        return float(result.w2_squared), float(result.w2_squared_error), result.attrs["initial_mass"]
    mass = np.sum((result["ends/initial"] + result["ends/target"]) * result.volume) / 2
    return float(result.cost), float(result.cost_error), float(mass)


def _growth(result: Result, frame: int) -> Array:
    has_growth = "growth_length" in result.attrs
    return result.sliceable("growth")[frame].ravel() if has_growth else np.zeros(result.volume.size)


def _resolved(result: Result) -> Verdict:
    cost, error, mass = _cost(result)
    is_nil = error <= _NIL * result.sampled_domain.space.cell_size**2 * mass
    is_still = is_nil or np.array_equal(result["ends/initial"], result["ends/target"])
    name = "the cost" if "growth_length" in result.attrs else "W₂²"
    return within(0 if is_still else relative_error(error, cost), 0.5, f"the relative error of {name}")


def _endpoints(result: Result) -> Verdict:
    return check_endpoints(result, 1, _cost(result)[2])


def _constant_speed(result: Result) -> Verdict:
    """The kinetic energy of every frame is W₂². One velocity per cell misses the spread within it, which is allowed.

    Where a thin stream has the energy, any share of that can be missed, and only an excess counts.
    """
    domain, (cost, error, mass), length = result.sampled_domain, _cost(result), result.attrs.get("growth_length", 0)
    if (roughness := _roughness(result)) >= 1:
        return Verdict.skipped("the ends are rough from cell to cell, so one velocity per cell misses the energy")
    below, above = (cells[domain.generator.open_faces] for cells in domain.generator.faces)
    rows, is_thin = [], False
    for frame, masses in enumerate(result.masses()):
        if masses.max() < masses.sum() / 2**domain.space.ndim / 2 or not math.isfinite(masses.sum()):
            velocity = result.sliceable("velocity")[frame].reshape(len(masses), -1)
            velocity = np.column_stack([velocity, length / 2 * _growth(result, frame)])
            spread = np.minimum(masses[below], masses[above]) @ np.sum((velocity[below] - velocity[above]) ** 2, axis=1)
            squares = np.sum(velocity**2, axis=1)
            energy = masses @ squares
            is_thin |= energy**2 < _THIN * masses.sum() * (masses @ squares**2)
            if result.time[frame] in (0, 1) and result.attrs["method"] == "static":
                energy = np.maximum(energy, cost)  # there the map may tear within a cell, and hide any share of it
            if length and abs(result.time[frame] - 0.5) > _MIDDLE:
                energy = np.maximum(energy, cost)  # what grows from nothing has energy, but no mass yet to show it
            rows.append((energy - cost, min(spread / 3, cost / 2) if energy < cost else 0, result.time[frame]))
    if not rows:
        return Verdict.skipped("every frame lies within a few cells")
    excess, spreads, times = np.array(rows).T
    misses = np.maximum(excess, 0) if is_thin else np.abs(excess)
    scale = max(cost, _STILL**2 * mass * domain.space.cell_size**2)
    limits = 0.02 + roughness / 2 + (2 * error + spreads) / scale
    return Verdict.at_most(misses / scale, limits, times)


def _roughness(result: Result) -> float:
    """The share of the rougher end that lies in features as small as a cell."""
    ends, axes = [result["ends/initial"], result["ends/target"]], range(len(result.axes))
    if result.on_mesh:  # the mean over a cell's neighbours stands in for a second difference
        diffusion = result.sampled_domain.generator
        masses = [end * result.volume for end in ends]
        return max(float(np.abs(diffusion @ end / diffusion.exit_rates).sum() / end.sum()) for end in masses)
    shares = [np.abs(np.diff(end, 2, axis)).sum() / end.sum() / 2 for end in ends for axis in axes]
    return float(max(shares) + (2 in result.volume.shape))


def _continuity(result: Result) -> Verdict:
    """∂tP + ∇·(Pb) = 0, weakly: two frames, each carried halfway to the other by its velocity, must agree.

    The test functions are Fourier modes of slope 1, so the miss is a length. It is given over one frame's travel.
    """
    if result.frames_done < 2:
        return Verdict.skipped("too few frames")
    domain, space, (cost, error, mass) = result.sampled_domain, result.sampled_domain.space, _cost(result)
    points = space.flat_points - space.flat_points.mean(axis=0)
    waves, steps, misses = _wave_vectors(space), np.diff(result.time), []
    slopes = np.hypot(np.linalg.norm(waves, axis=1), 2 / result.attrs.get("growth_length", math.inf))

    def fourier_coefficients(frame: int, masses: Array, span: float) -> Array:
        cells = np.flatnonzero(~(np.abs(masses) < 1e-9 * mass / space.size))
        places = points[cells] + span * result.sliceable("velocity")[frame].reshape(points.shape)[cells]
        grown = masses[cells] * (1 + span * _growth(result, frame)[cells] / 2) ** 2
        return np.array([grown @ np.exp(1j * (places @ wave)) for wave in waves]) / mass

    for frame, (before, after) in enumerate(pairwise(result.masses())):
        half = steps[frame] / 2
        gaps = fourier_coefficients(frame, before, half) - fourier_coefficients(frame + 1, after, -half)
        misses.append(np.max(np.abs(gaps) / slopes))
    cell = space.cell_size
    distance = max(math.sqrt(cost / mass), _STILL * cell)
    # Paths bend at walls, and change speed as they grow.
    # Cells blur a frame, by a length that does not shrink with the step.
    bending = 0.05 + _roughness(result) ** 2 / 2 + 2 * error / mass / distance**2
    if domain.has_walls or result.on_mesh or "growth_length" in result.attrs:
        bending += 0.4
    travel = steps * distance
    blur = 0.15 * np.minimum(cell, 2 * travel)
    return Verdict.at_most(np.array(misses) / travel, bending + blur / travel, result.time[1:])


def _wave_vectors(space: Space) -> Array:
    """Wave vectors along each axis and the diagonal, from the longest to about eight cells."""
    lengths = space.lengths.clip(space.cell_size * space.is_surface)  # which may be flat along an axis
    lowest = np.pi * (1 + np.array(space.periodic)) / lengths
    directions = np.unique(np.vstack([np.eye(space.ndim), np.ones(space.ndim)]), axis=0) * lowest
    multiples = [count for count in (1, 3, 8) if count == 1 or 8 * count <= max(space.extent)]
    return np.vstack([count * directions for count in multiples])
