"""Fits, and the gradients behind them, from Python."""

from __future__ import annotations  # so that help() shows ArrayLike by its name

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, Literal, NamedTuple

from numpy.typing import ArrayLike

from fpsolve.adjoints.differentiability import require_differentiable
from fpsolve.adjoints.objective import Objective
from fpsolve.api.cases import DensityLike, GridOrMesh, PathLike, model_options, where_of
from fpsolve.api.fields import points_within
from fpsolve.api.solving import solve_case
from fpsolve.config.densities import Density, Gaussian
from fpsolve.config.equation import Equation
from fpsolve.config.parameters import names_in
from fpsolve.config.samples import Samples
from fpsolve.errors import InputError, located
from fpsolve.io.cases.reading import read_case
from fpsolve.mesh.space import Space
from fpsolve.problems.progress import OnIteration, ignore_iteration
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.threads import serial_blas

EquationLike = Equation | Mapping[str, Any] | Callable[..., Equation]
LossLike = Literal["kl", "l2", "likelihood"] | Callable[[Array], tuple[float, Array]]


class LossGradient(NamedTuple):
    """What `loss_gradient` returns."""

    loss: float
    gradient: dict[str, Any]


def fit(
    grid: GridOrMesh,
    equation: EquationLike,
    initial: DensityLike | None = None,
    target: DensityLike | None = None,
    *,
    end: float | None = None,
    parameters: Mapping[str, float] | None = None,
    potential: bool = False,
    samples: ArrayLike | None = None,
    loss: LossLike | None = None,
    boundary: Mapping[str, Any] | None = None,
    data: Mapping[str, Any] | None = None,
    delay: float | str | None = None,
    states: Mapping[str, Any] | None = None,
    switching: Mapping[str, Mapping[str, Any]] | None = None,
    tables: Mapping[str, Any] | None = None,
    iterations: int | None = None,
    frames: int | None = None,
    progress: OnIteration | None = None,
    title: str = "",
    output: PathLike | None = None,
    resume: bool = False,
) -> Result:
    """Fit parameters, so that the density at the time `end` meets a target, or the exits meet some trials.

    It finds a local minimum over θ of loss(P(end; θ), q), where P solves an `Equation`. The optimiser is
    L-BFGS-B, and its gradients are those of `loss_gradient`.

    Parameters
    ----------
    grid : Grid, Mesh or None
        The cells. It may be None where the potential is a table with coordinates.
    equation : Equation, mapping or callable
        Its formulas may use the parameters, and its functions may take them by name. It may also be a function of
        parameters alone, which returns an Equation.
    initial : Gaussian, Density, str, callable, array or Table, optional
        The density at t = 0, which may use the parameters in the same ways. With a source, an inflow or a reservoir it
        may be None, and the run then starts empty.
    target : Gaussian, Density, Samples, str, callable, array or Table, optional
        The density q to be met, with the mass 1 unless it is a `Density` with another. It may use the parameters.
    end : float, optional
        The time at which the density P is compared with the target. A fit to `data` needs none.
    parameters : mapping of str to float, optional
        The names of the parameters, with their first values.
    potential : bool, default False
        Vary the potential's value in every cell as well.
    samples : array (point, axis), optional
        Points whose histogram stands for the target.
    loss : {"kl", "l2", "likelihood", "exit_times"} or callable, optional
        ∫ P log(P/q) − P + q, which is the default; ∫ (P − q)²; or −∫ q log P with both masses scaled to 1, which is the
        default for samples. A function takes the density, and returns the loss and its derivative in each entry.
    boundary : mapping, optional
        The condition on each side, as for `evolve`. Its values may use the parameters.
    data : mapping, optional
        Trials, for the loss "exit_times": the keys of a case's ``fit.data``. With no ``file``, each column is an array.
        The result then has `fit_standard_error`.
    delay : float or str, optional
        The time that passes after each of those exits. It may use the parameters.
    states : mapping, optional
        For each state, the keywords of `Equation` in which it differs, as in ``{"right": {"drift": [1]}}``.
    switching : mapping, optional
        The rates between the states, as in ``{"right": {"left": 2}}``.
    tables : mapping, optional
        Names for tables, which can then stand in any formula. Each is from `read_table`, or a mapping as in a case.
    iterations : int, default 200
        The most rows of the history, the start included.
    frames : int, default 51
        How many evenly spaced frames of the fitted run to store.
    progress : callable, optional
        Called with the iterations done, the most allowed, and the loss.
    title : str, optional
        Shown in summaries and figures.
    output : path, optional
        An HDF5 file for the result. Without it nothing is written.
    resume : bool, default False
        Go on with an interrupted fit of the same case in `output`.

    Returns
    -------
    Result
        The run at the best values. `fit_loss`, `fit_parameters` and `fit_gradient` have a row for each iteration, the
        best last, and each has an `_error`.

    Raises
    ------
    InputError
        If the input is invalid, or the loss has no derivative in a parameter. Its `key` names the place.
    SolverError
        If the fit does not converge. Its `result` holds the best values so far.

    Examples
    --------
    A substance enters at x = 0, diffuses, and decays at the rate k. Its profile tends to exp(−√k x).

    >>> grid, equation = fp.Grid(x=fp.Axis(0, 8, cells=400)), fp.Equation(diffusion=1, killing="k")
    >>> profile, inlet = fp.Density(density="exp(-2*x)", mass=0.5), {"x_low": {"kind": "inflow", "flux": "f"}}
    >>> result = fp.fit(grid, equation, target=profile, end=50, boundary=inlet, parameters={"k": 1, "f": 1})
    >>> print(result.fit_parameters[-1].round(2))
    [4. 2.]
    """
    table = _table(grid, equation, initial, target, parameters or {}, potential, samples, loss, boundary)
    table["fit"] |= {} if iterations is None else {"iterations": iterations}
    table |= model_options(states=states, switching=switching, tables=tables) | {"title": title}
    table["fit"] |= model_options(data=data, delay=delay, loss="exit_times" if data and not loss else None)
    if isinstance(conditions := (data or {}).get("conditions"), Mapping):  # they are set, and not fitted
        table["fit"]["parameters"] = [name for name in table["fit"]["parameters"] if name not in conditions]
    if end is None and frames is not None:
        raise InputError("this is required beside frames", "end")
    case = read_case(table | ({} if end is None else {"time": {"end": end, "frames": frames}}))
    return solve_case(case, output, resume, progress or ignore_iteration)


def loss_gradient(
    grid: GridOrMesh,
    equation: EquationLike,
    initial: DensityLike | None = None,
    target: DensityLike | None = None,
    *,
    end: float,
    parameters: Mapping[str, float] | None = None,
    potential: bool = False,
    samples: ArrayLike | None = None,
    loss: LossLike | None = None,
    boundary: Mapping[str, Any] | None = None,
) -> LossGradient:
    """The loss that `fit` lowers, and its gradient, by the discrete adjoint method.

    For dm/dt = A m + s, the adjoint solves −dλ/dt = Aᵀλ backwards from λ = ∂loss/∂m at the time `end`. Then
    ∂loss/∂θ = ∫ λ·(∂A/∂θ m + ∂s/∂θ) dt + λ(0)·∂m(0)/∂θ. That costs a few solves, however many values are varied.
    A nonlinear equation has no adjoint here, and takes two more solves for each parameter.

    Parameters
    ----------
    grid : Grid, Mesh or None
        The cells. It may be None where the potential is a table with coordinates.
    equation : Equation, mapping or callable
        Its formulas may use the parameters, and its functions may take them by name. It may also be a function of
        parameters alone, which returns an Equation.
    initial : Gaussian, Density, str, callable, array or Table, optional
        The density at t = 0, which may use the parameters in the same ways. With a source, an inflow or a reservoir it
        may be None, and the run then starts empty.
    target : Gaussian, Density, Samples, str, callable, array or Table, optional
        The density q to be met, with the mass 1 unless it is a `Density` with another. It may use the parameters.
    end : float
        The time at which the density P is compared with the target.
    parameters : mapping of str to float, optional
        The names of the parameters, with their values.
    potential : bool, default False
        Vary the potential's value in every cell as well.
    samples : array (point, axis), optional
        Points whose histogram stands for the target.
    loss : {"kl", "l2", "likelihood"} or callable, optional
        ∫ P log(P/q) − P + q, which is the default; ∫ (P − q)²; or −∫ q log P with both masses scaled to 1, which is the
        default for samples. A function takes the density, and returns the loss and its derivative in each entry.
    boundary : mapping, optional
        The condition on each side, as for `evolve`. Its values may use the parameters.

    Returns
    -------
    loss : float
        That of the cells given.
    gradient : dict
        Its derivative in each parameter, and with `potential`, an array of the cells' shape under "potential".

    Raises
    ------
    InputError
        If the input is invalid, or the loss has no derivative in a parameter. Its `key` names the place.
    SolverError
        If the solve or its adjoint fails.

    Examples
    --------
    Under the killing rate k an even density falls to exp(−k), so this loss is (exp(−k) − 1)².

    >>> grid, equation = fp.Grid(x=fp.Axis(0, 1, cells=10)), fp.Equation(beta=1, killing="k")
    >>> loss, gradient = fp.loss_gradient(grid, equation, "1", "1", end=1, parameters={"k": np.log(2)}, loss="l2")
    >>> print(f"{loss:.6f} {gradient['k']:.6f}")
    0.250000 0.500000
    """
    table = _table(grid, equation, initial, target, parameters or {}, potential, samples, loss, boundary)
    with serial_blas():
        objective = Objective(read_case(table | {"time": {"end": end, "frames": 2}}))
        found = objective.evaluate(objective.start)
        require_differentiable(objective, found)
    gradient: dict[str, Any] = dict(zip(objective.names, found.gradient.tolist(), strict=False))
    if potential:
        gradient["potential"] = objective.on_cells(found.gradient, 0.0)
    return LossGradient(found.loss, gradient)


def _table(
    grid: GridOrMesh,
    equation: Any,
    initial: Any,
    target: Any,
    parameters: Mapping[str, float],
    potential: bool,
    samples: Any,
    loss: Any,
    boundary: Mapping[str, Any] | None,
) -> dict[str, Any]:
    if not isinstance(parameters, Mapping):
        raise InputError('must map names to their first values, as {"k": 1.0} does', "parameters")
    if potential and "potential" in parameters:
        raise InputError("this name stands for the array of values; choose another", "parameters.potential")
    where = where_of(grid)
    if samples is not None:
        if target is not None or loss == "kl":
            raise InputError('stand in place of a target, with the loss "likelihood" or "l2"', "samples")
        with located("samples"):
            target = _histogram(where["mesh"]["file"] if "mesh" in where else where["grid"].lattice(), samples)
    options = {"parameters": list(parameters), "potential": potential}
    options["loss"] = loss or ("kl" if samples is None else "likelihood")
    table = where | {"equation": equation, "parameters": parameters, "boundary": boundary or {}, "fit": options}
    return table | {"initial": _density(initial, parameters), "target": _density(target, parameters)}


def _histogram(space: Space, samples: Any) -> Array:
    """The density of the samples: by cell on a grid, and shared between the nearest vertices on a mesh."""
    if not space.ndim:
        raise InputError("need a grid or a mesh")
    if not len(points := points_within(space, samples).reshape(-1, space.ndim)):
        raise InputError("must be one or more points")
    return (space.histogram(points)[0] / space.volumes).reshape(space.shape)


def _density(value: Any, parameters: Mapping[str, float]) -> Any:
    if value is None or isinstance(value, Density | Mapping):
        return value
    if isinstance(value, Samples):
        return Density.of(value)
    if not (callable(value) and (names := names_in(value)) and names <= parameters.keys()):
        return {"gaussian" if isinstance(value, Gaussian) else "density": value}
    return wraps(value)(lambda **values: Density.of(value(**values)))
