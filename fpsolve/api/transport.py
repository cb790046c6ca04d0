"""Distances and maps from Python. Densities are given as for `evolve`, and scaled in the same way."""

from __future__ import annotations  # so that help() shows ArrayLike by its name

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fpsolve.api.cases import DensityLike, GridOrMesh, geodesic_case
from fpsolve.api.fields import sampled_density, vector_field
from fpsolve.api.otto import VectorLike
from fpsolve.errors import InputError, located, suggestion
from fpsolve.generators.domain import Domain
from fpsolve.mesh.interpolation import fill_walls
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.simplicial import Mesh
from fpsolve.mesh.space import Space
from fpsolve.problems.geodesic import solver as geodesic
from fpsolve.problems.registry import problem_of
from fpsolve.results.result import Result
from fpsolve.runs.running import run_in_memory
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.machine import require_memory
from fpsolve.runtime.threads import serial_blas
from fpsolve.transport.brenier_map import BoxMap, ObstacleMap, vertex_map
from fpsolve.transport.convex_potential import (
    ACTIVATIONS,
    MAX_RIDGES,
    MIN_RIDGES,
    SAMPLE,
    ConvexPotential,
    fit_ridges,
    sample_map,
)
from fpsolve.transport.mesh_push_forward import push_onto_mesh
from fpsolve.transport.push_forward import push_masses
from fpsolve.transport.wasserstein import Distance


def wasserstein(
    grid: GridOrMesh, initial: DensityLike, target: DensityLike, *, method: Literal["dynamic"] | None = None
) -> Distance:
    """The Wasserstein distance W₂ between two densities, without the path that `geodesic` gives.

    W₂² is the least ∫ |T(x) − x|² P₀ dx over the maps T that push P₀ forward to P₁. There is no factor ½.

    Parameters
    ----------
    grid : Grid or Mesh
        The cells. A grid has up to three axes, and may be periodic or hold obstacles.
    initial, target : Gaussian, Density, str, callable, array or Table
        P₀ and P₁, each scaled to the mass 1 unless it is a `Density` with another.
    method : "dynamic", optional
        Use the Benamou–Brenier solver even on a plain box, where ascent on the Kantorovich dual is faster.

    Returns
    -------
    Distance
        With `w2` and `w2_squared`, and their absolute errors `w2_error` and `w2_squared_error`.

    Raises
    ------
    InputError
        If the input is invalid, or the two masses differ in any separate region.
    SolverError
        If the duality gap does not close.

    Examples
    --------
    Between Gaussians on a line, W₂² = (Δmean)² + (Δstd)².

    >>> grid = fp.Grid(x=fp.Axis(-8, 8, cells=400))
    >>> print(f"{fp.wasserstein(grid, fp.Gaussian(mean=-1, std=1), fp.Gaussian(mean=1, std=0.5)).w2_squared:.2f}")
    4.25
    """
    case = geodesic_case(grid, initial, target, method)
    if case.infinite_axes:
        result = run_in_memory(case)
        return Distance(float(result.w2_squared), float(result.w2_squared_error))
    with serial_blas():
        return geodesic.solve(case).distance


class BrenierMap:
    """The Brenier map T of a geodesic, which is the optimal transport map, at any points. On a box, T = ∇ψ.

    T always lies in the domain. A point outside the domain goes where the nearest point inside it does.

    Parameters
    ----------
    result : Result
        A geodesic, on a grid or a mesh.

    Raises
    ------
    InputError
        If the result is not a geodesic.

    Examples
    --------
    Between these Gaussians, T(x) = 1 + x/2.

    >>> grid = fp.Grid(x=fp.Axis(-8, 8, cells=400))
    >>> path = fp.geodesic(grid, fp.Gaussian(mean=0, std=1), fp.Gaussian(mean=1, std=0.5), frames=2)
    >>> print(fp.BrenierMap(path)([-1, 0, 1]).round(2))
    [0.5 1.  1.5]
    """

    def __init__(self, result: Result) -> None:
        if not (isinstance(result, Result) and "map" in problem_of(result).datasets(result)):
            raise InputError("a Brenier map comes from the result of a geodesic, and this is none")
        domain, potential = result.sampled_domain, result.datasets.get("brenier_potential")
        self._space, self._has_potential = domain.space, potential is not None
        self._map: Callable[[Array], Array]
        if domain.space.is_vertex_centred:  # so the map is known right up to the boundary
            self._map = partial(vertex_map, domain.space, result.map)
        elif domain.has_walls:
            self._map = ObstacleMap(domain, result.map)
        else:
            self._map = BoxMap(domain.lattice, result.map, result["ends/target"], potential)

    def __call__(self, points: ArrayLike) -> Array:
        """The map T.

        Parameters
        ----------
        points : array_like (…, axis)
            On a line, plain numbers do as well.

        Returns
        -------
        ndarray
            The images, in the shape of `points`.
        """
        return self._map(self._space.as_points(points).reshape(-1, self._space.ndim)).reshape(np.shape(points))

    def potential(self, points: ArrayLike) -> Array:
        """The convex Brenier potential ψ.

        Parameters
        ----------
        points : array_like (…, axis)
            On a line, plain numbers do as well.

        Returns
        -------
        ndarray (…)
            Its value at each point.

        Raises
        ------
        InputError
            Unless the geodesic is on a plain box, by the static solver.
        """
        if not (self._has_potential and isinstance(self._map, BoxMap)):
            raise InputError("there is a convex potential only on a plain box, by the static solver")
        x = self._space.as_points(points)
        return self._map.potential(x.reshape(-1, self._space.ndim)).reshape(x.shape[:-1])


def convex_potential(
    result: Result, *, ridges: int = 400, activation: Literal["softplus", "relu"] = "softplus"
) -> ConvexPotential:
    """Fit a Brenier potential that needs no grid: ψ(x) = Σ wᵢ G(uᵢ·x + cᵢ), with wᵢ ≥ 0.

    It is convex everywhere. The weights bring ∇ψ nearest to a geodesic's map, in mean square under the initial density.

    Parameters
    ----------
    result : Result
        A geodesic on a plain box.
    ridges : int, default 400
        The most terms in the sum, from 8 to 2,000.
    activation : {"softplus", "relu"}, default "softplus"
        The convex function G.

    Returns
    -------
    ConvexPotential
        To call for ∇ψ. Its `relative_error` says how well it fits.

    Raises
    ------
    InputError
        If an argument is invalid, or the geodesic has walls, a periodic axis or a mesh.
    SolverError
        If the non-negative least squares do not converge.

    Examples
    --------
    Between these Gaussians, ∇ψ = 1 + x/2.

    >>> grid = fp.Grid(x=fp.Axis(-8, 8, cells=400))
    >>> path = fp.geodesic(grid, fp.Gaussian(mean=0, std=1), fp.Gaussian(mean=1, std=0.5), frames=2)
    >>> print(fp.convex_potential(path, ridges=40)([-1, 0, 1]).round(2))
    [0.5 1.  1.5]
    """
    if activation not in ACTIVATIONS:
        raise InputError(f"'{activation}' is unknown; {suggestion(str(activation), ACTIVATIONS)}", "activation")
    if not isinstance(ridges, Integral) or not MIN_RIDGES <= ridges <= MAX_RIDGES:
        raise InputError(f"must be a whole number from {MIN_RIDGES} to {MAX_RIDGES}", "ridges")
    transport = BrenierMap(result)
    if reason := _why_not_convex(result):
        raise InputError(f"there is no convex potential to fit: {reason}")
    require_memory(32 * ridges * (ridges + SAMPLE), "that many ridges", "ridges")
    masses = (result["ends/initial"] * result.volume).ravel()
    sample, held_out = (sample_map(result.sampled_domain.lattice, masses, transport, seed) for seed in (0, 1))
    with serial_blas():
        return fit_ridges(sample, held_out, ridges, activation)


def _why_not_convex(result: Result) -> str:
    if result.on_mesh:
        return "on a mesh, paths follow the surface and bend round its edges; solve on a grid"
    if any(result.sampled_domain.space.periodic):
        return "on a periodic axis the map wraps round, which no gradient of a convex function does"
    if (result.volume == 0).any():
        return "paths bend round walls and obstacles; solve on a plain box"
    return ""


def push_forward(grid: GridOrMesh, density: DensityLike, transport: VectorLike, *, onto: GridOrMesh = None) -> Array:
    """The push-forward T♯P, which is the density of T(X) where X has the density P. It conserves mass.

    Parameters
    ----------
    grid : Grid or Mesh
        The cells of P.
    density : Gaussian, Density, str, callable, array or Table
        P, scaled to the mass 1 unless it is a `Density` with another.
    transport : BrenierMap, ConvexPotential, array (space, axis), sequence or callable
        T. A sequence has one formula, function or array per axis, and a function returns one array per axis.
    onto : Grid or Mesh, optional
        The cells of the answer, if they are not those of `grid`. They must be of the same kind.

    Returns
    -------
    ndarray
        The density in each cell.

    Raises
    ------
    InputError
        If the input is invalid, or T takes mass out of the domain.

    Examples
    --------
    >>> fp.push_forward(fp.Grid(x=fp.Axis(0, 1, cells=4)), "1", "x/2").round(2)
    array([2., 2., 0., 0.])
    """
    domain, density = sampled_density(grid, density, cut=True)
    space, goal = domain.space, sampled_density(onto, 1, cut=True)[0] if onto else domain
    if goal.space.kind != space.kind or goal.space.ndim != space.ndim:
        raise InputError(f"must be a {space.kind} with as many axes as the first", "onto")
    masses = density * space.volumes
    with located("transport"):  # a map on a mesh is linear between the vertices, so it is needed beside the mass too
        places = _images(transport, space, (masses > 0) | space.is_vertex_centred)
    if isinstance(space, Mesh) and isinstance(goal.space, Mesh):
        pushed, lost = push_onto_mesh(space, masses, places, goal.space)
    else:
        pushed, lost = _push_onto_grid(domain.lattice, masses, places, goal)
    if (share := lost / masses.sum()) > 1e-6:
        cause = f"it takes {share:.2g} of the mass out of the domain; give a larger {space.kind} as `onto`"
        raise InputError(cause, "transport")
    return (pushed * goal.inside / goal.space.volumes).reshape(goal.space.shape)


def _push_onto_grid(lattice: Lattice, masses: Array, places: Array, goal: Domain) -> tuple[Array, float]:
    moves = goal.lattice.nearest_image(places - lattice.flat_points)
    pushed = push_masses(lattice, masses, moves, 1, goal.lattice)[0]
    beyond = np.abs(goal.lattice.wrap(places) - goal.lattice.bounds.mean(axis=1)) > goal.lattice.lengths * (0.5 + 1e-9)
    if not goal.has_walls:
        return pushed, masses[beyond.any(axis=1)].sum()
    # The image of a cell beside a wall may reach into it. That part goes to the nearest open cell.
    cells = np.arange(goal.space.size).reshape(goal.space.shape)
    is_lost = beyond.any(axis=1) | ~goal.inside[cells[goal.lattice.index_of(goal.lattice.wrap(places))]]
    nearest = fill_walls(cells, ~goal.inside.reshape(cells.shape)).ravel()
    return np.bincount(nearest, pushed, cells.size), masses[is_lost].sum()


def _images(transport: VectorLike, space: Space, needed: Array) -> Array:
    """Of the centres, as (cell, axis)."""
    if not isinstance(transport, BrenierMap | ConvexPotential):
        return vector_field(transport, space, needed)
    axes = transport._space.ndim if isinstance(transport, BrenierMap) else transport.directions.shape[1]
    if axes != space.ndim:  # a map on a line would take each coordinate for a point
        raise InputError(f"must have as many axes as the {space.kind}, and not {axes}")
    return transport(space.flat_points)
