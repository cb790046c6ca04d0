"""The best rate of KL's decay on every level, and the start that shows it.

The coarsest level tries every start. Each finer one goes on from the few best minima of the one before.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fpsolve.diagnostics.entropy.functionals import SMALLEST
from fpsolve.error.hierarchy import GridHierarchy
from fpsolve.errors import InputError, SolverError
from fpsolve.generators.domain import Domain
from fpsolve.levels.linear import LinearLevel
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.runtime.arrays import Array
from fpsolve.stationary.log_sobolev import LogSobolev, Trial
from fpsolve.stationary.markov_limit import markov_limit
from fpsolve.stationary.spectral_gap import spectral_gap

_KEY = "analysis.best_rate"
_RIVAL = 1.5  # the ratio to the least, up to which a minimum may win on finer cells
_MOST_RIVALS, _MOST_STARTS, _MOST_REGIONS = 3, 24, 1000
_OF_SOLVER = 3e-6  # relative


class _Found(NamedTuple):
    rate: float
    masses: Array  # of the worst start
    rivals: list[Array]  # log(P/q) of the best minima, NaN outside their regions


def best_rate(hierarchy: GridHierarchy[LinearLevel]) -> dict[str, Array]:
    levels, own, answers = hierarchy.levels, hierarchy.own, dict[LinearLevel, _Found]()
    GTHSolver(own.scheme.generator).require_memory("the best rate needs", _KEY, vectors=60)
    coarser: LinearLevel | None = None
    for level in sorted(levels, key=lambda each: each.space.size):
        rivals = [_moved(coarser, level, u) for u in answers[coarser].rivals] if coarser else []
        answers[level], coarser = _solve(level, rivals), level
    rate, masses, _ = answers[own]
    logs = [np.log(np.array(max(answers[level].rate, 1e-300))) for level in levels]
    of_cells = np.expm1(np.minimum(hierarchy.error(lambda a, b: np.abs(logs[a] - logs[b]), erratic=True), 50))
    of_walls = sum(np.sum(hierarchy.geometry_error(each[None])) for each in (masses, own.steady()[0]))
    error = rate * (of_cells + of_walls + _OF_SOLVER) if rate else max(each.rate for each in answers.values())
    density = (masses / own.volumes).reshape(own.shape)
    return {"best_rate": np.array(rate), "best_rate_error": np.asarray(error, float), "worst_start": density}


def _log_steady(level: LinearLevel) -> Array:
    """Of the masses. The tails of a high-order flux have no relative accuracy, so there the first order serves."""
    scheme, volumes = level.scheme, level.volumes
    if level.gibbs:
        return level.domain.equilibrium().log_density + np.log(volumes)
    masses = scheme.free * volumes / volumes.sum()
    for _ in range(2):  # the first pass leaves a trace of the even start in the farthest tails
        masses = markov_limit(scheme.first_order, masses)
    return np.where(masses > SMALLEST, np.log(np.maximum(masses, SMALLEST)), -np.inf)


def _solve(level: LinearLevel, rivals: Sequence[Array]) -> _Found:
    """Each separate region keeps its mass, so the least of their rates counts."""
    scheme, logs = level.scheme, _log_steady(level)
    labels = np.where(np.isfinite(logs), scheme.first_order.components(), -1)
    regions, sizes = np.unique(labels[labels >= 0], return_counts=True)
    if not 0 < len(regions := regions[sizes > 1]) <= _MOST_REGIONS:
        raise InputError(f"needs 1 to {_MOST_REGIONS} connected regions of cells, not {len(regions)}", _KEY)
    every = [_in_region(level, logs, np.flatnonzero(labels == region), rivals) for region in regions]
    best = min(every, key=lambda each: each.rate)
    return best._replace(rivals=[u for each in every for u in each.rivals])


def _in_region(level: LinearLevel, logs: Array, cells: Array, rivals: Sequence[Array]) -> _Found:
    problem = LogSobolev(level.scheme, logs, cells)

    def on_all(values: Array, elsewhere: float) -> Array:
        whole = np.full(len(logs), elsewhere, float)
        whole[cells] = values
        return whole

    if len(np.unique(slices := problem.symmetrised.components()[cells])) > 1:
        return _Found(0.0, on_all(_undamped(level, problem, slices).masses, 0), [])
    starts = [problem.trial(np.nan_to_num(u[cells])) for u in rivals if np.isfinite(u[cells]).mean() > 0.5]
    minima: list[Trial] = []
    for start in sorted(starts or problem.starts(level.space), key=lambda each: each.ratio)[:_MOST_STARTS]:
        minima.append(problem.descend(start.u, 2 * _RIVAL * min((each.ratio for each in minima), default=np.inf)))
    if not minima:
        raise SolverError("the steady state lies in so few cells that no start can be tried; add cells", _KEY)
    best, limit = min(minima, key=lambda each: each.ratio), 2 * _gap(level, problem, logs)
    if limit < best.ratio:  # the infimum is only approached, as P → q
        mode = problem.slow_modes(1)[0]
        near = [
            problem.trial(size * mode / np.abs(mode**3 @ np.exp(logs[cells])).clip(1, None)) for size in (1e-3, -1e-3)
        ]
        best = min([best, *near], key=lambda each: each.ratio)
    shown = problem.visible(best) if best.kl < 1e-2 else best
    kept = [on_all(each.u, np.nan) for each in _distinct(minima)]
    return _Found(min(best.ratio, limit), on_all(shown.masses, 0), kept)


def _gap(level: LinearLevel, problem: LogSobolev, logs: Array) -> float:
    potential = np.full(len(logs), np.inf)
    potential[problem.cells] = (np.log(level.volumes) - logs)[problem.cells]
    gap = spectral_gap(Domain(problem.space, potential, 1.0, mobility_generator=problem.symmetrised))
    return np.inf if gap is None else gap


def _distinct(minima: list[Trial]) -> list[Trial]:
    kept: list[Trial] = []
    for trial in sorted(minima, key=lambda each: each.ratio):
        is_new = all(abs(trial.ratio - each.ratio) > 1e-4 * trial.ratio for each in kept)
        if is_new and len(kept) < _MOST_RIVALS and (not kept or trial.ratio <= _RIVAL * kept[0].ratio):
            kept.append(trial)
    return kept


def _undamped(level: LinearLevel, problem: LogSobolev, slices: Array) -> Trial:
    """The noise does not join the `slices`, as in phase space. A P/q that is constant in each dissipates nothing."""
    masses, counts = problem.trial(np.zeros(len(slices))).masses, np.maximum(np.bincount(slices), 1)
    points = np.tile(level.space.flat_points, (len(level.parts), 1))[problem.cells]
    options = [(np.bincount(slices, x) / counts)[slices] for x in (*points.T, problem.cells // level.space.size)]
    spreads = [np.sqrt(masses @ (x - masses @ x) ** 2) for x in options]
    axis = int(
        np.argmax(
            [
                spread / (np.ptp(x) + 1e-9 * level.space.cell_size) * (np.ptp(x) > 1e-6 * level.space.cell_size)
                for spread, x in zip(spreads, options, strict=True)
            ]
        )
    )
    return problem.trial(np.tanh((options[axis] - masses @ options[axis]) / (spreads[axis] or 1)))


def _moved(source: LinearLevel, target: LinearLevel, u: Array) -> Array:
    """To the cells of another level. Beside a wall, a cell takes the value of the nearest that has one."""
    from scipy.spatial import KDTree

    moved, points = [], target.space.flat_points
    for own in u.reshape(-1, source.space.size):
        values, known = source.space.interpolate(own.reshape(source.space.shape), points), np.isfinite(own)
        if known.any() and len(missing := np.flatnonzero(~np.isfinite(values) & target.domain.inside)):
            distances, nearest = KDTree(source.space.flat_points[known]).query(points[missing])
            is_near = distances < 3 * np.linalg.norm(source.space.widest_cells)
            values[missing] = np.where(is_near, own[known][nearest], np.nan)
        moved.append(values)
    return np.concatenate(moved)
