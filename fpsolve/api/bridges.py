"""Schrödinger bridges from Python."""

from collections.abc import Mapping, Sequence
from typing import Any

from fpsolve.api.cases import DensityLike, GridOrMesh, PathLike, case_of, model_options
from fpsolve.api.solving import solve_case
from fpsolve.config.densities import Density
from fpsolve.config.equation import Equation
from fpsolve.errors import located
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array


def bridge(
    grid: GridOrMesh,
    equation: Equation | Mapping[str, Any],
    initial: DensityLike,
    target: DensityLike,
    *,
    end: float | None = None,
    frames: int | None = None,
    at: Sequence[float] | Array | None = None,
    boundary: Mapping[str, Any] | None = None,
    states: Mapping[str, Any] | None = None,
    switching: Mapping[str, Mapping[str, Any]] | None = None,
    tables: Mapping[str, Any] | None = None,
    observables: Mapping[str, Any] | None = None,
    accuracy: float | None = None,
    title: str = "",
    output: PathLike | None = None,
    resume: bool = False,
) -> Result:
    """Solve Schrödinger's problem: the likeliest way for an equation's paths to lead from one density to another.

    For an equation with the flux J and the diffusion D, it is the control u that attains::

        cost = min ∫∫ P u·D⁻¹u / 4 dx dt    over ∂tP = −∇·(J + Pu), P(0) = initial, P(end) = target

    The cost is the relative entropy of the steered paths to the equation's own. Under plain diffusion this is entropic
    transport, with the regularisation 4·D·end for |x − y|².

    Parameters
    ----------
    grid : Grid or Mesh
        The cells.
    equation : Equation or mapping
        It must be linear, keep its mass and have noise.
    initial, target : Gaussian, Density, str, callable, array or Table
        The two ends, given as for `evolve`. They must have the same mass, and the target cannot be a point.
    end : float
        The time at which the target is due.
    frames : int, default 17
        How many evenly spaced frames to store, t = 0 included.
    at : sequence of float, optional
        The rising times of the frames, in place of `end` and `frames`. The target is due at the last.
    boundary, states, switching, tables, observables : mapping, optional
        As for `evolve`.
    accuracy : float, optional
        The L1 error allowed in each frame between the ends. It picks the cells that the grid leaves open.
    title : str, optional
        Shown in summaries and figures.
    output : path, optional
        An HDF5 file to which the frames stream. Without it nothing is written.
    resume : bool, default False
        Go on with an interrupted run of the same case in `output`.

    Returns
    -------
    Result
        The `cost`, and the `density`, `control` and `running_cost` of each frame, each with a bound on its error.

    Raises
    ------
    InputError
        If the input is invalid or too large. Its `key` names the place.
    SolverError
        If the noise is too weak for the cells, or the iteration does not converge.

    Examples
    --------
    >>> grid, ends = fp.Grid(x=fp.Axis(-6, 6, cells=200)), [fp.Gaussian(mean=m, std=0.5) for m in (-1, 1)]
    >>> path = fp.bridge(grid, fp.Equation(diffusion=0.1), *ends, end=1)
    >>> print(f"{path.cost:.3f}", path.control.shape)
    10.099 (17, 200, 1)
    """
    with located("target"):
        options = model_options(boundary=boundary, states=states, switching=switching, tables=tables)
        options |= {"target": Density.of(target), "observables": observables or {}, "solver": {"accuracy": accuracy}}
    time = {"end": end, "frames": frames, "at": at}
    case = case_of(grid, equation, initial, kind="bridge", time=time, title=title, **options)
    return solve_case(case, output, resume)
