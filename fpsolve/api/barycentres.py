"""Transport among many densities: their barycentre, and all their distances."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fpsolve.api.cases import DensityLike, GridOrMesh, PathLike, case_of
from fpsolve.api.solving import solve_case
from fpsolve.config.case import Case
from fpsolve.config.densities import Density
from fpsolve.errors import InputError, located
from fpsolve.problems.geodesic.ends import End
from fpsolve.problems.geodesic.solver import sampled_ends, solve_between
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array, batches
from fpsolve.runtime.machine import CORES
from fpsolve.runtime.threads import in_parallel, serial_blas

_TRIAL = 4  # pairs, which show how long the rest will take
_THREADED = 10_000  # cells, from which the kernels outlast the GIL
_WORTH_PROCESSES = 4  # seconds


def barycentre(
    grid: GridOrMesh,
    densities: Sequence[DensityLike],
    weights: Sequence[float] | Array | None = None,
    *,
    title: str = "",
    output: PathLike | None = None,
) -> Result:
    """Find the Wasserstein barycentre: the density ρ with the least Σ wᵢ W₂²(ρ, ρᵢ).

    There is no regularisation, so sharp shapes stay sharp. On a box, between smooth densities, it is of second order.

    Parameters
    ----------
    grid : Grid or Mesh
        The cells.
    densities : sequence
        Each is a Gaussian, Density, Samples, formula, function, array or Table. They must have the same mass.
    weights : sequence of float, optional
        They are scaled to sum to 1, and are equal if absent.
    title : str, optional
        Shown in summaries and figures.
    output : path, optional
        An HDF5 file to write.

    Returns
    -------
    Result
        `barycentre` with its L1 `barycentre_error`, and the `cost` with its `cost_error`.

    Raises
    ------
    InputError
        If the input is invalid, a weight is negative, or all weights are 0.
    SolverError
        If the iteration does not converge.

    Examples
    --------
    On a line the means and the widths of Gaussians are averaged.

    >>> given = [fp.Gaussian(mean=m, std=s) for m, s in ((-2, 0.3), (0, 0.5), (2, 0.7))]
    >>> result = fp.barycentre(fp.Grid(x=fp.Axis(-6, 6, cells=400)), given)
    >>> print(f"{np.sqrt(result.barycentre * result.volume @ result.x**2):.3f}")
    0.500
    """
    return solve_case(_case(grid, densities, weights, title), output)


@dataclass(frozen=True, eq=False)
class DistanceMatrix:
    """W₂² between every two of some densities.

    Attributes
    ----------
    w2_squared, w2_squared_error : ndarray, shape (density, density)
        The costs and their absolute errors. Both are symmetric, and 0 on the diagonal.
    """

    w2_squared: Array
    w2_squared_error: Array


def distance_matrix(grid: GridOrMesh, densities: Sequence[DensityLike]) -> DistanceMatrix:
    """Find the squared Wasserstein distance between every two of some densities, on all the cores.

    Parameters
    ----------
    grid : Grid or Mesh
        The cells.
    densities : sequence
        Each is a Gaussian, Density, Samples, formula, function, array or Table. They must have the same mass.

    Returns
    -------
    DistanceMatrix
        With the symmetric arrays `w2_squared` and `w2_squared_error`.

    Raises
    ------
    InputError
        If the input is invalid. Its `key` names the density.
    SolverError
        If a duality gap does not close.

    Examples
    --------
    >>> given = [fp.Gaussian(mean=m, std=0.5) for m in (-1, 0, 2)]
    >>> fp.distance_matrix(fp.Grid(x=fp.Axis(-6, 6, cells=400)), given).w2_squared.round(2)
    array([[0., 1., 9.],
           [1., 0., 4.],
           [9., 4., 0.]])
    """
    case = _case(grid, densities, None, "")
    ends = sampled_ends(case)
    found, pairs = np.zeros((2, len(ends), len(ends))), np.transpose(np.triu_indices(len(ends), 1))
    solve, began = partial(_distances, case, ends), time.perf_counter()
    rows, rest = [solve(pairs[:_TRIAL])], pairs[_TRIAL:]
    if case.space.size >= _THREADED:
        rows += in_parallel(solve, batches(rest, 1))
    elif CORES > 1 and (time.perf_counter() - began) / _TRIAL * len(rest) > _WORTH_PROCESSES:
        from loky import get_reusable_executor

        rows += get_reusable_executor(CORES).map(solve, np.array_split(rest, 4 * CORES))
    else:
        rows.append(solve(rest))
    found[:, *pairs.T] = found[:, *pairs.T[::-1]] = np.vstack(rows).T
    return DistanceMatrix(*found)


def _distances(case: Case, ends: list[End], pairs: Array) -> Array:
    """(pair, 2): W₂² and its error."""
    with serial_blas():
        every = (solve_between(case, ends[first], ends[second]).distance for first, second in pairs.tolist())
        return np.reshape([(each.w2_squared, each.w2_squared_error) for each in every], (-1, 2))


def _case(grid: GridOrMesh, densities: Sequence[DensityLike], weights: Any, title: str) -> Case:
    is_list = densities.ndim > 0 if isinstance(densities, np.ndarray) else hasattr(densities, "__len__")
    if isinstance(densities, str) or not is_list:
        raise InputError("must be a list of densities", "densities")
    if not len(densities):
        raise InputError("needs at least one density", "densities")
    if weights is not None and np.array(weights, object).shape != (len(densities),):
        raise InputError(f"needs one number for each of the {len(densities)} densities", "weights")
    listed = []
    for k, (each, weight) in enumerate(
        zip(densities, np.ones(len(densities)) if weights is None else weights, strict=True)
    ):
        with located(f"densities[{k}]"):
            listed.append({name: value for name, value in Density.of(each) if value is not None} | {"weight": weight})
    return case_of(grid, None, None, kind="barycentre", densities=listed, title=title)
