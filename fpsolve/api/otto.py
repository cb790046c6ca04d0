"""Otto calculus from Python. Densities are given as for `evolve`, and scaled in the same way."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fpsolve.api.cases import DensityLike, GridOrMesh, PathLike
from fpsolve.api.fields import sampled_density, scalar_field, vector_field
from fpsolve.errors import InputError, SolverError, located
from fpsolve.problems.loading import opened
from fpsolve.problems.registry import problem_of
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array
from fpsolve.transport.otto_calculus import OttoMetric

ScalarLike = str | float | Callable[..., Any] | Array
VectorLike = ScalarLike | Sequence[ScalarLike]

_ACTION_TOLERANCE = 0.04


class HelmholtzDecomposition(NamedTuple):
    """field = gradient + remainder, with gradient = ∇potential and ∇·(P remainder) = 0."""

    potential: Array
    gradient: Array
    remainder: Array


def helmholtz(grid: GridOrMesh, density: DensityLike, field: VectorLike) -> HelmholtzDecomposition:
    """The Helmholtz decomposition of a vector field, weighted by a density: b = ∇ψ + d, with ∇·(Pd) = 0.

    The gradient moves the density as b does, with the least kinetic energy. The remainder moves no mass.

    Parameters
    ----------
    grid : Grid or Mesh
        The cells.
    density : Gaussian, Density, str, callable, array or Table
        P, scaled to the mass 1 unless it is a `Density` with another.
    field : array (space, axis), sequence or callable
        b. A sequence has one formula, function or array per axis, and a function returns one array per axis.

    Returns
    -------
    HelmholtzDecomposition
        The named tuple of `potential` ψ, `gradient` ∇ψ and `remainder` d. The last two are (space, axis).

    Raises
    ------
    InputError
        If the input is invalid or too large.

    Examples
    --------
    A rotation leaves a round Gaussian as it is, so the gradient part of this field is (1, 0).

    >>> grid = fp.Grid(x=fp.Axis(-5, 5, cells=51), y=fp.Axis(-5, 5, cells=51))
    >>> parts = fp.helmholtz(grid, fp.Gaussian(mean=(0, 0), std=1), ["1 - y", "x"])
    >>> print(f"{parts.gradient[25, 30, 0]:.2f}")
    1.00
    """
    domain, density = sampled_density(grid, density)
    shape = domain.space.shape
    with located("field"):
        field = vector_field(field, domain.space, domain.inside)
    potential, remainder = OttoMetric(domain).helmholtz(density, field)
    gradient = field - remainder
    return HelmholtzDecomposition(potential.reshape(shape), gradient.reshape(*shape, -1), remainder.reshape(*shape, -1))


def otto_inner(grid: GridOrMesh, density: DensityLike, first: ScalarLike, second: ScalarLike | None = None) -> float:
    """Otto's inner product of two rates of change of a density: ⟨h₁, h₂⟩ = ∫ ∇ψ₁·∇ψ₂ P, where −∇·(P∇ψ) = h.

    Parameters
    ----------
    grid : Grid or Mesh
        The cells.
    density : Gaussian, Density, str, callable, array or Table
        P, scaled to the mass 1 unless it is a `Density` with another.
    first : str, callable or array
        h₁, whose integral is 0 over each separate region.
    second : str, callable or array, optional
        h₂. Without it the answer is the squared norm of h₁.

    Returns
    -------
    float
        The inner product.

    Raises
    ------
    InputError
        If the input is invalid or too large, or a change does not keep the mass.

    Examples
    --------
    A Gaussian that moves at the speed 1 has h = xP, and the norm 1.

    >>> grid = fp.Grid(x=fp.Axis(-6, 6, cells=300))
    >>> print(f"{fp.otto_inner(grid, 'exp(-x^2/2)', 'x*exp(-x^2/2)/sqrt(2*pi)'):.2f}")
    1.00
    """
    domain, density = sampled_density(grid, density)
    given = [first] if second is None else [first, second]
    changes = [scalar_field(value, domain.space, domain.inside) * domain.volumes for value in given]
    return float(changes[0] @ OttoMetric(domain).potentials(density, *changes)[-1])


def action(result: Result | PathLike) -> float:
    """The Benamou–Brenier action ∫ ⟨∂tP, ∂tP⟩ dt in Otto's metric, from a result's first frame to its last.

    A geodesic moves at the constant speed W₂, and a plain gradient flow spends the free energy that it loses. Any other
    path is known only by its frames.

    Parameters
    ----------
    result : Result or path
        A geodesic or a run in time, or its file.

    Returns
    -------
    float
        The action, with no factor ½.

    Raises
    ------
    InputError
        If there is only one frame, if the mass changes, or if the frames are needed and lie on a mesh.
    SolverError
        If the frames are needed, and are too far apart to give the action to 4%.

    Examples
    --------
    >>> grid = fp.Grid(x=fp.Axis(-8, 8, cells=200))
    >>> path = fp.geodesic(grid, fp.Gaussian(mean=-1, std=1), fp.Gaussian(mean=1, std=1))
    >>> print(f"{fp.action(path):.2f}")
    4.00
    """
    result = opened(result)
    if result.frames_done < 2:
        raise InputError("an action needs two frames or more")
    if "w2_squared" in problem_of(result).datasets(result):  # its speed is constant
        return float(result.w2_squared * np.ptp(result.time))
    if "growth_length" in result.attrs:
        return float(result.cost * np.ptp(result.time))
    if result.attrs.get("descends") and "free_energy" in result and result.stated("equation", "mobility") is None:
        return max(float(result.free_energy[0] - result.free_energy[-1]), 0.0)
    if (result.absorbing or result.has_quantity("produced")) and np.ptp(result.mass) > 1e-9 * result.mass.max():
        raise InputError("this path gains or loses mass, and only one that keeps its mass has an action")
    if not result.stores_frames:
        raise InputError(f"the action of this path needs every frame, but {result.why_not_stored}")
    return _action_of_frames(result)


def _action_of_frames(result: Result) -> float:
    """The midpoint rule, less its error of c·step³ in each step. Two steps taken as one show c."""
    domain, steps = result.sampled_domain, np.diff(result.time)
    if len(steps) == 1:
        raise SolverError("two frames cannot show the action of this path; run it with more frames")
    metric, volumes = OttoMetric(domain), domain.space.volumes

    @cache
    def between(first: int, last: int) -> float:
        before, after = (result.read_frame(frame).ravel() * domain.inside for frame in (first, last))
        change = (after - before) * volumes
        return float(change @ metric.potentials((before + after) / 2, change)[0] / steps[first:last].sum())

    total, errors = sum(between(frame, frame + 1) for frame in range(len(steps))), []
    for frame, step in enumerate(steps):
        first = min(frame - frame % 2, len(steps) - 2)
        excess = between(first, first + 2) - between(first, first + 1) - between(first + 1, first + 2)
        pair = steps[first : first + 2]
        errors.append(excess * step**3 / (pair.sum() ** 3 - np.sum(pair**3)))
    # An error that lies in one step, as after a sharp start, falls far more slowly than step³.
    error_bound = np.abs(errors).sum() + 12 * np.abs(errors).max()
    at_rest = result.mass[0] * (1e-3 * domain.space.cell_size) ** 2 / steps.sum()
    if not error_bound <= _ACTION_TOLERANCE * total + at_rest:
        worst = result.time[np.abs(errors).argmax()]
        raise SolverError(
            f"the frames are too far apart to show the action, most of all after t = {worst:g}: it is {total:.3g} from "
            f"all of them, but about {total + 3 * sum(errors):.3g} from every second one; run it with more frames"
        )
    return max(float(total - sum(errors)), 0.0)
