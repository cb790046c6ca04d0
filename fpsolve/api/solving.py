"""Running cases from Python."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, Literal

from fpsolve.api.cases import DensityLike, GridOrMesh, PathLike, case_of, geodesic_case, model_options
from fpsolve.config.analysis import Analysis
from fpsolve.config.case import Case
from fpsolve.config.equation import Equation
from fpsolve.config.output import Output
from fpsolve.config.particles import Particles
from fpsolve.errors import InputError, located
from fpsolve.io.cases.reading import read_case
from fpsolve.problems.progress import OnIteration, ignore_iteration
from fpsolve.results.result import Result
from fpsolve.runs.running import run_in_memory, run_to_file
from fpsolve.runtime.arrays import Array


def run(
    case: PathLike | Mapping[str, Any],
    *,
    output: PathLike | None = None,
    resume: bool = False,
    engine: Literal["numba", "jax", "fipy"] | None = None,
) -> Result:
    """Solve a case file, or a dictionary of the same shape.

    Parameters
    ----------
    case : path or mapping
        The TOML file, or its tables. It states the equation and what is asked of it.
    output : path, optional
        An HDF5 file to which the frames stream, so that they need not fit in memory. Without it nothing is written.
    resume : bool, default False
        Go on with an interrupted run of the same case in `output`.
    engine : {"numba", "jax", "fipy"}, optional
        JAX runs on all its devices, and FiPy gives a second opinion. By default a large case takes a GPU if JAX sees
        one, and any other takes Numba.

    Returns
    -------
    Result
        The datasets of its kind of problem, each with its estimated error.

    Raises
    ------
    InputError
        If the input is invalid or too large. Its `key` names the place.
    SolverError
        If the solver cannot deliver what is asked. Its `result` holds any frames that a run in memory had finished.

    Examples
    --------
    >>> case = {
    ...     "grid": {"x": {"range": [-6, 6], "cells": 120}},
    ...     "equation": {"potential": "x^2/2", "beta": 1},
    ...     "initial": {"point": [1]},
    ...     "time": {"end": 1},
    ... }
    >>> print(f"{fp.run(case).mean[-1, 0]:.3f}")  # exp(−1)
    0.368
    """
    with located(file="" if isinstance(case, Mapping) else case):
        return solve_case(read_case(case, [f"solver.engine={engine}"] if engine else []), output, resume)


def evolve(
    grid: GridOrMesh,
    equation: Equation | Mapping[str, Any] | None,
    initial: DensityLike | None = None,
    *,
    end: float | None = None,
    frames: int | None = None,
    at: Sequence[float] | Array | None = None,
    period: float | None = None,
    boundary: Mapping[str, Any] | None = None,
    states: Mapping[str, Any] | None = None,
    switching: Mapping[str, Mapping[str, Any]] | None = None,
    tables: Mapping[str, Any] | None = None,
    observables: Mapping[str, Any] | None = None,
    analysis: Analysis | None = None,
    claims: Mapping[str, str] | None = None,
    particles: Particles | int | None = None,
    accuracy: float | None = None,
    engine: Literal["numba", "jax", "fipy"] | None = None,
    store: Output | Mapping[str, Any] | None = None,
    title: str = "",
    output: PathLike | None = None,
    resume: bool = False,
) -> Result:
    """Solve the Fokker–Planck equation, or any other `Equation`, from an initial density.

    In its plainest form that is ∂tP = ∇·(P∇φ) + β²ΔP. Space is discretised by finite volumes with the
    Scharfetter–Gummel flux, which is of second order, keeps P ≥ 0 and conserves mass.

    Parameters
    ----------
    grid : Grid, Mesh or None
        The cells. It may be None where the potential is a table with coordinates.
    equation : Equation, mapping or None
        How the density moves. With `states`, it is what they share, which need not be a whole equation.
    initial : Gaussian, Density, str, callable, array or Table, optional
        The density at t = 0, scaled to the mass 1 unless it is a `Density` with another. With a source, an inflow or a
        reservoir it may be left out, and the run then starts empty.
    end : float, optional
        The time of the last frame.
    frames : int, default 51
        How many evenly spaced frames to store, t = 0 included. They do not set the solver's steps.
    at : sequence of float, optional
        The rising times of the frames, in place of even ones.
    period : float, optional
        That of a driven equation. With no `end` or `at`, the frames cover one period of the periodic state, and
        `initial` may be left out. With either, a run over many periods uses the map over one.
    boundary : mapping, optional
        The condition on each side, as in ``{"x_low": "absorbing", "x_high": {"kind": "robin", "reactivity": 2}}``.
        The other sides reflect.
    states : mapping, optional
        For each state, the keywords of `Equation` in which it differs, as in ``{"right": {"drift": [1]}}``.
    switching : mapping, optional
        The rates between the states, as in ``{"right": {"left": 2}}``.
    tables : mapping, optional
        Names for tables, which can then stand in any formula. Each is from `read_table`, or a mapping as in a case.
    observables : mapping, optional
        Formulas or functions f by name. Each gives `observed_NAME`, which is ∫ f P.
    analysis : Analysis, optional
        Decay rates, passage times, thermodynamics, spectra, the best rate and other measurements.
    claims : mapping, optional
        Inequalities by name, for `check` to test.
    particles : Particles or int, optional
        Sample paths beside the density, or just their count.
    accuracy : float, optional
        The L1 error allowed in each frame. The solver then picks the cells.
    engine : {"numba", "jax", "fipy"}, optional
        JAX runs on all its devices, and FiPy gives a second opinion. By default a large case takes a GPU if JAX sees
        one, and any other takes Numba.
    store : Output or mapping, optional
        Marginals to store, and whether to store all the frames, the last or none. In a case file it is ``[output]``.
    title : str, optional
        Shown in summaries and figures.
    output : path, optional
        An HDF5 file to which the frames stream, so that they need not fit in memory. Without it nothing is written.
    resume : bool, default False
        Go on with an interrupted run of the same case in `output`.

    Returns
    -------
    Result
        `density` (time, space) and its L1 `error`; `mass`, `mean` and `covariance`; and where there is a steady state,
        `equilibrium` and `kl`. Each number X has an `X_error`.

    Raises
    ------
    InputError
        If the input is invalid or too large. Its `key` names the place.
    SolverError
        If the solver cannot deliver what is asked. Its `result` holds any frames that a run in memory had finished.

    Examples
    --------
    A shifted Gaussian in a harmonic well has KL(t) = exp(−2t) KL(0).

    >>> grid, well = fp.Grid(x=fp.Axis(-7, 7, cells=280)), fp.Equation(potential="x^2/2", beta=1)
    >>> result = fp.evolve(grid, well, fp.Gaussian(mean=1, std=1), at=[0, 1])
    >>> result.kl.round(3)
    array([0.5  , 0.068])
    """
    time = {"end": end, "frames": frames, "at": at, "period": period}
    options = model_options(boundary=boundary, states=states, switching=switching, tables=tables) | {
        "observables": observables or {},
        "check": {"claims": claims or {}},
        "analysis": analysis or {},
        "particles": {"count": particles} if isinstance(particles, Real) else particles,
        "solver": {"accuracy": accuracy, "engine": engine},
        "output": store or {},
    }
    return solve_case(case_of(grid, equation, initial, time=time, title=title, **options), output, resume)


def steady_state(
    grid: GridOrMesh,
    equation: Equation | Mapping[str, Any] | None,
    initial: DensityLike | None = None,
    *,
    boundary: Mapping[str, Any] | None = None,
    states: Mapping[str, Any] | None = None,
    switching: Mapping[str, Mapping[str, Any]] | None = None,
    tables: Mapping[str, Any] | None = None,
    observables: Mapping[str, Any] | None = None,
    analysis: Analysis | None = None,
    claims: Mapping[str, str] | None = None,
    accuracy: float | None = None,
    store: Output | Mapping[str, Any] | None = None,
    title: str = "",
) -> Result:
    """Find the steady state, ∂tP = 0, without following the equation in time.

    For a potential alone it is the Gibbs density q ∝ exp(−φ/β²). With a drift, it is the null vector of the generator.
    With a source, it is the density at which the losses balance that.

    Parameters
    ----------
    grid : Grid, Mesh or None
        The cells. It may be None where the potential is a table with coordinates.
    equation : Equation, mapping or None
        How the density moves. With `states`, it is what they share, which need not be a whole equation.
    initial : Gaussian, Density, str, callable, array or Table, optional
        It matters only where it decides the limit, as in separate regions or under an interaction.
    boundary : mapping, optional
        The condition on each side, as in ``{"x_low": "absorbing", "x_high": {"kind": "robin", "reactivity": 2}}``.
        The other sides reflect.
    states : mapping, optional
        For each state, the keywords of `Equation` in which it differs, as in ``{"right": {"drift": [1]}}``.
    switching : mapping, optional
        The rates between the states, as in ``{"right": {"left": 2}}``.
    tables : mapping, optional
        Names for tables, which can then stand in any formula. Each is from `read_table`, or a mapping as in a case.
    observables : mapping, optional
        Formulas or functions f by name. Each gives `observed_NAME`, which is ∫ f P.
    analysis : Analysis, optional
        Decay rates, passage times, thermodynamics, spectra, the best rate and other measurements.
    claims : mapping, optional
        Inequalities by name, for `check` to test.
    accuracy : float, optional
        The L1 error allowed. The solver then picks the cells.
    store : Output or mapping, optional
        Marginals of the steady state to store. In a case file it is ``[output]``.
    title : str, optional
        Shown in summaries and figures.

    Returns
    -------
    Result
        `equilibrium` and its `current`, the value `steady_X` of each series X, and what `analysis` asks for, each with
        its error. Where all the mass drains away, it has the mean `passage_time` instead.

    Raises
    ------
    InputError
        If the input is invalid or too large. Its `key` names the place.
    SolverError
        If the solver cannot deliver what is asked. Its `result` holds any frames that a run in memory had finished.

    Examples
    --------
    A source s against a killing rate k leaves P = s/k.

    >>> result = fp.steady_state(fp.Grid(x=fp.Axis(0, 1, cells=4)), fp.Equation(beta=1, source=3, killing=2))
    >>> result.equilibrium.round(6)
    array([1.5, 1.5, 1.5, 1.5])
    """
    options = model_options(boundary=boundary, states=states, switching=switching, tables=tables)
    options |= {"observables": observables or {}, "check": {"claims": claims or {}}}
    options |= {"analysis": analysis or {}, "solver": {"accuracy": accuracy}, "output": store or {}}
    return solve_case(case_of(grid, equation, initial, title=title, **options), None)


def geodesic(
    grid: GridOrMesh,
    initial: DensityLike,
    target: DensityLike,
    *,
    frames: int | None = None,
    at: Sequence[float] | Array | None = None,
    method: Literal["dynamic"] | None = None,
    growth_length: float | None = None,
    title: str = "",
    output: PathLike | None = None,
    resume: bool = False,
) -> Result:
    """Solve the Benamou–Brenier problem: the Wasserstein geodesic from one density to another.

    It is the displacement interpolation that attains::

        W₂² = min ∫₀¹∫ P |b|² dx dt    over ∂tP + ∇·(Pb) = 0, P(0) = initial, P(1) = target

    Parameters
    ----------
    grid : Grid or Mesh
        The cells. Paths go round its walls.
    initial, target : Gaussian, Density, str, callable, array or Table
        The two ends, given as for `evolve`. They must have the same mass, unless there is a `growth_length`.
    frames : int, default 17
        How many evenly spaced frames to store, from t = 0 to 1.
    at : sequence of float, optional
        The rising times of the frames, in place of even ones.
    method : "dynamic", optional
        Solve in space and time, even on a plain box, where the static problem is faster.
    growth_length : float, optional
        κ, for unbalanced transport. Mass may then grow at a rate g, which adds P κ²g²/4 to the integrand.
    title : str, optional
        Shown in summaries and figures.
    output : path, optional
        An HDF5 file to which the frames stream, so that they need not fit in memory. Without it nothing is written.
    resume : bool, default False
        Go on with an interrupted run of the same case in `output`.

    Returns
    -------
    Result
        `w2` and `w2_squared` with their errors, the `map`, and the `density` and `velocity` of each frame. With a
        `growth_length`, there are `cost` and `growth` in place of W₂ and the map.

    Raises
    ------
    InputError
        If the input is invalid or too large. Its `key` names the place.
    SolverError
        If the solver cannot deliver what is asked. Its `result` holds any frames that a run in memory had finished.

    Examples
    --------
    >>> left, right = fp.Gaussian(mean=-1, std=0.3), fp.Gaussian(mean=1, std=0.3)
    >>> print(f"{fp.geodesic(fp.Grid(x=fp.Axis(-3, 3, cells=120)), left, right).w2:.3f}")
    2.000
    """
    time, transport = {"frames": frames, "at": at}, {"growth_length": growth_length}
    case = geodesic_case(grid, initial, target, method, time=time, transport=transport, title=title)
    return solve_case(case, output, resume)


def solve_case(
    case: Case, output: PathLike | None, resume: bool = False, on_fit: OnIteration = ignore_iteration
) -> Result:
    if output is None:
        if resume:
            raise InputError("needs `output`, the file of the run to go on with", "resume")
        return run_in_memory(case, on_fit)

    def warn(moved: Path) -> None:
        warnings.warn(f"the earlier {output} is now {moved}", stacklevel=5)

    return run_to_file(case, Path(output), warn, resume=resume, on_fit=on_fit)
