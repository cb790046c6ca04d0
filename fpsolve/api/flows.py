"""Free energies and their Wasserstein gradient flows, from Python."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fpsolve.api.cases import GridOrMesh, case_of
from fpsolve.api.fields import points_within
from fpsolve.config.case import Case
from fpsolve.config.equation import Equation
from fpsolve.config.options import to_count, to_positive
from fpsolve.discretisation.nonlinear.scheme import FlowState, NonlinearScheme
from fpsolve.error.tensor_hierarchy import TensorHierarchy
from fpsolve.errors import InputError, located
from fpsolve.integrators.nonlinear.blow_up import require_well_posed_start
from fpsolve.integrators.nonlinear.jko import jko_step
from fpsolve.levels.nonlinear import FlowLevel
from fpsolve.problems.flow_map import push_forward
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.threads import serial_blas
from fpsolve.subgrid import cells_cut_by_walls


def free_energy(grid: GridOrMesh, equation: Equation, density: Any) -> float:
    """The free energy of a density.

    F = ∫ φP + β² ∫ P log P + ∫ u(P) + ½ ∫∫ W(|x − y|) P(x) P(y).

    Parameters
    ----------
    grid : Grid or Mesh
        The cells.
    equation : Equation
        It states F by its `potential`, `beta`, `internal_energy` and `interaction`. A mobility or a drift is ignored.
    density : Density, Gaussian, str, callable or ndarray
        P, given and scaled as the start of `evolve` is.

    Returns
    -------
    float
        F, by the quadrature that the solver lowers at every step.

    Raises
    ------
    InputError
        If the equation depends on t, or has a term that is no part of a free energy, such as `killing`.

    Examples
    --------
    A uniform density on a length of 2 has ∫ P² = 1/2.

    >>> grid = fp.Grid(x=fp.Axis(0, 2, cells=10))
    >>> print(f"{fp.free_energy(grid, fp.Equation(internal_energy='p^2'), '1'):.3f}")
    0.500
    """
    return _state(_energy_case(grid, equation, density))[1].free_energy().total


def first_variation(grid: GridOrMesh, equation: Equation, density: Any) -> Array:
    """The first variation of the free energy, which is the chemical potential.

    δF/δP = φ + β² (log P + 1) + u′(P) + W∗P.

    Parameters
    ----------
    grid : Grid or Mesh
        The cells.
    equation : Equation
        It states F by its `potential`, `beta`, `internal_energy` and `interaction`. A mobility or a drift is ignored.
    density : Density, Gaussian, str, callable or ndarray
        P, given and scaled as the start of `evolve` is.

    Returns
    -------
    ndarray
        One value for each cell. It is NaN outside the domain, and with noise it is −inf where P = 0.

    Raises
    ------
    InputError
        If the equation depends on t, or has a term that is no part of a free energy, such as `killing`.

    Examples
    --------
    >>> grid = fp.Grid(x=fp.Axis(0, 2, cells=4))
    >>> print(fp.first_variation(grid, fp.Equation(potential="x", internal_energy="p^2"), "1"))  # x + 2P
    [1.25 1.75 2.25 2.75]
    """
    scheme, state = _state(_energy_case(grid, equation, density))
    return np.where(scheme.domain.inside, state.first_variation(), np.nan).reshape(scheme.space.shape)


def wasserstein_gradient(grid: GridOrMesh, equation: Equation, density: Any) -> Array:
    """The gradient of the free energy in the Wasserstein metric.

    It is −∇·(P ∇ δF/δP), by the solver's own flux. The gradient flow is ∂tP = −gradient.

    Parameters
    ----------
    grid : Grid or Mesh
        The cells.
    equation : Equation
        It states F by its `potential`, `beta`, `internal_energy` and `interaction`. A mobility or a drift is ignored.
    density : Density, Gaussian, str, callable or ndarray
        P, given and scaled as the start of `evolve` is.

    Returns
    -------
    ndarray
        One value for each cell. Its integral is 0.

    Raises
    ------
    InputError
        If the equation depends on t, or has a term that is no part of a free energy, such as `killing`.

    Examples
    --------
    It vanishes at the Gibbs density.

    >>> grid = fp.Grid(x=fp.Axis(-4, 4, cells=40))
    >>> gradient = fp.wasserstein_gradient(grid, fp.Equation(potential="x^2/2", beta=1), "exp(-x^2/2)")
    >>> print(np.abs(gradient).max() < 1e-10)
    True
    """
    scheme, state = _state(_energy_case(grid, equation, density))
    return (-scheme.mass * state.change / scheme.space.volumes).reshape(scheme.space.shape)


def jko(
    grid: GridOrMesh, equation: Equation, initial: Any, *, step: float, steps: int = 1, return_error: bool = False
) -> Array | tuple[Array, Array]:
    """Minimising movements of the free energy, by the scheme of Jordan, Kinderlehrer and Otto.

    Each density minimises F(P) + W₂²(P, the one before) / (2 step). They tend to the gradient flow at first order in
    the step, and F falls however long that is.

    Parameters
    ----------
    grid : Grid
        The cells, on at most 3 axes.
    equation : Equation
        It states F by its `potential`, `beta`, `internal_energy` and `interaction`. It has no mobility or drift.
    initial : Density, Gaussian, str, callable or ndarray
        The start, given and scaled as for `evolve`.
    step : float
        The step in time.
    steps : int
        How many to take.
    return_error : bool
        Whether to return the errors too, which takes the same steps on two more grids.

    Returns
    -------
    densities : ndarray, shape (steps + 1, space)
        They begin with the start.
    error : ndarray, shape (steps + 1)
        With `return_error`, the estimated L1 distance of each from the exact minimiser, and not from the flow.

    Raises
    ------
    InputError
        If the equation depends on t, or has a term that is no part of a free energy, such as `killing`.
    SolverError
        If the iteration for a step does not converge.

    Examples
    --------
    In the potential x²/2, a step divides the mean by 1 + step.

    >>> grid = fp.Grid(x=fp.Axis(-4, 5, cells=90))
    >>> path = fp.jko(grid, fp.Equation(potential="x^2/2", beta=0.5), fp.Gaussian(mean=1, std=0.5), step=0.25)
    >>> print(f"{np.average(grid.centres[0], weights=path[-1]):.2f}")
    0.80
    """
    with located("step"):
        step = to_positive(step)
    with located("steps"):
        steps = to_count(steps)
    if equation.mobility is not None or equation.drift is not None:
        raise InputError("JKO steps descend in W₂ itself, so leave out the mobility and the drift", "equation")
    case = _energy_case(grid, equation, initial)
    if case.mesh or case.space.ndim > 3:
        raise InputError("JKO steps need a grid of at most 3 axes", "grid")
    own = FlowLevel(case, case.space)
    hierarchy = TensorHierarchy(case, own)
    levels = hierarchy.levels if return_error else [own]
    with serial_blas():
        paths = [_jko_path(case, level, step, steps) for level in levels]
    masses, unconverged = paths[levels.index(own)]
    densities = (case.mass * masses / own.space.volumes).reshape(-1, *own.space.shape)
    if not return_error:
        return densities
    return densities, case.mass * (hierarchy.distances()([each for each, _ in paths]) + unconverged)


def _jko_path(case: Case, level: FlowLevel, step: float, steps: int) -> tuple[Array, Array]:
    """The masses (step, cell), and the L1 error that the iterations have left in each."""
    from fpsolve.transport.wasserstein import solve_transport

    path, cut = [(level.scheme.at(level.start, 0).masses, 0.0)], cells_cut_by_walls(case, level.lattice)

    def displacement(masses: Array) -> Array:
        return solve_transport(level.domain, masses, path[-1][0], cut)[0].displacement()

    for _ in range(steps):
        path.append(jko_step(level.scheme, path[-1][0], step, displacement))
    return np.array([masses for masses, _ in path]), np.cumsum([error for _, error in path])


def flow_map(
    grid: GridOrMesh,
    equation: Equation,
    initial: Any,
    points: Any = None,
    *,
    end: float | None = None,
    frames: int | None = None,
    at: Sequence[float] | Array | None = None,
) -> Array:
    """The map T_t by which a gradient flow carries points, so that P_t is the push-forward T_t#P₀.

    It solves dT/dt = b − M ∇δF/δP along with the flow, by the midpoint rule.

    Parameters
    ----------
    grid : Grid or Mesh
        The cells.
    equation : Equation
        It states F by its `potential`, `beta`, `internal_energy` and `interaction`. It may have a mobility and a drift.
    initial : Density, Gaussian, str, callable or ndarray
        The start, given and scaled as for `evolve`.
    points : array_like, optional
        Where the points start, as (…, axis). They are the cells' centres by default.
    end : float, optional
        The last time.
    frames : int, optional
        How many even times there are, from 0 to `end`.
    at : sequence of float, optional
        The times themselves, in place of those two.

    Returns
    -------
    ndarray
        The points as (time, …, axis).

    Raises
    ------
    InputError
        If a point lies outside the domain, or the equation has a term that a gradient flow cannot take.
    SolverError
        If the flow blows up, or its steps do not converge.

    Examples
    --------
    Under diffusion, each point keeps its place within a widening Gaussian. Here the width doubles.

    >>> grid = fp.Grid(x=fp.Axis(-8, 8, cells=160))
    >>> maps = fp.flow_map(grid, fp.Equation(beta=1), fp.Gaussian(mean=0, std=1), [1.0], at=[0, 1.5])
    >>> print(maps.ravel().round(1))
    [1. 2.]
    """
    case = case_of(grid, equation, initial, time={"end": end, "frames": frames, "at": at})
    level, space = FlowLevel(case, case.space, leads=True), case.space
    with located("points"):
        given = space.points if points is None else points_within(space, points)
    assert case.times is not None
    with serial_blas():
        places = list(push_forward(level, given.reshape(-1, space.ndim), case.times))
    return np.reshape(places, (len(places), *given.shape))


def _energy_case(grid: GridOrMesh, equation: Equation, density: Any) -> Case:
    """A mobility or a drift is no part of a free energy."""
    bare = equation.model_copy(update={"mobility": None, "drift": None})
    case = case_of(grid, bare, density, time={"end": 1})
    if not case.terms.is_autonomous:
        raise InputError("a free energy cannot depend on t", "equation")
    return case


def _state(case: Case) -> tuple[NonlinearScheme, FlowState]:
    level = FlowLevel(case, case.space)
    require_well_posed_start(level.scheme, state := level.scheme.at(level.start, 0))
    return level.scheme, state
