"""PyDDM, FiPy and py-pde on the problems of models.py. Each function sets up, and returns the run that is timed."""

import logging
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fpsolve.runtime.arrays import Array


def _pyddm() -> Any:
    """Its checks of arguments are off."""
    import paranoid.settings
    import pyddm

    paranoid.settings.Settings.set(enabled=False)
    pyddm.set_log_level(logging.ERROR)
    return pyddm


def bounds_pyddm(is_curved: bool, width: float, times: Array, steps_per_frame: int) -> Callable[[], Array]:
    """Its compiled implicit solver. Its Crank–Nicolson solver does not take moving bounds."""
    pyddm = _pyddm()
    bound = pyddm.BoundCollapsingExponential(B=1, tau=0.25) if is_curved else pyddm.BoundCollapsingLinear(B=1, t=0.25)
    parts = pyddm.DriftConstant(drift=0.8), pyddm.NoiseConstant(noise=1), bound
    model = pyddm.Model(*parts, dx=width, dt=times[1] / steps_per_frame, T_dur=times[-1])
    return lambda: model.solve_numerical_c().pdf("correct")[::steps_per_frame]


def fit_pyddm(upper: Array, lower: Array, is_curved: bool) -> Callable[[], Array]:
    """By its default, differential evolution, on its default grid. Nelder–Mead stalls where it rounds the delay."""
    pyddm = _pyddm()
    sample = pyddm.Sample(upper, lower, 0)

    def run() -> Array:
        ranges = (0, 2), (0.5, 1.5), (0.1, 0.5), (0, 0.5)
        drift, bound, delay, rate = (pyddm.Fittable(minval=low, maxval=high) for low, high in ranges)
        collapse = (
            pyddm.BoundCollapsingExponential(B=bound, tau=rate)
            if is_curved
            else pyddm.BoundCollapsingLinear(B=bound, t=rate)
        )
        parts = pyddm.DriftConstant(drift=drift), pyddm.NoiseConstant(noise=1), collapse
        end = np.ceil(10 * max(upper.max(), lower.max())) / 10
        model = pyddm.Model(*parts, overlay=pyddm.OverlayNonDecision(nondectime=delay), T_dur=end)
        pyddm.fit_adjust_model(
            sample, model, fitparams={"seed": 0}, lossfunction=pyddm.LossRobustLikelihood, verbose=False
        )
        found = model.parameters()
        values = found["drift"]["drift"], found["bound"]["B"], found["overlay"]["nondectime"]
        return np.array([*values, found["bound"]["tau" if is_curved else "t"]], float)

    return run


def robin_fipy(cells: int) -> Callable[[], Array]:
    """ΔP + 1 = 0 on the unit square, with P = 0 at y = 1 and the flux 2P through x = 1."""
    import fipy

    def run() -> Array:
        mesh = fipy.Grid2D(nx=cells, ny=cells, Lx=1, Ly=1)
        density = fipy.CellVariable(mesh=mesh, value=0.0)
        density.constrain(0, mesh.facesTop)
        loss = (mesh.facesRight * 2 / (1 + 1 / cells) * mesh.faceNormals).divergence
        (fipy.DiffusionTerm(1.0) - fipy.ImplicitSourceTerm(loss) + 1).solve(density, fipy.LinearLUSolver())
        return density.value.reshape(cells, cells).T

    return run


def reactions_py_pde(
    rates: dict[str, str], length: float, start: Array, times: Array, solver: str, steps_per_frame: int
) -> Callable[[], Array]:
    """Compiled steps of a fixed length on a periodic square. Compiling is left out of the timing."""
    import pde

    grid = pde.CartesianGrid([[0, length]] * 2, start.shape[1:], periodic=True)
    fields = pde.FieldCollection([pde.ScalarField(grid, each) for each in start])
    step = times[1] / steps_per_frame
    stepper: Any = getattr(pde.solvers, solver)(pde.PDE(rates), backend="numba").make_stepper(fields, step)
    stepper(fields, 0, step)

    def run() -> Array:
        fields.data, frames = start, [start]
        for begin, end in pairwise(times):
            stepper(fields, begin, end)
            frames.append(fields.data.copy())
        return np.array(frames)

    return run


def reactions_fipy(
    diffusions: Sequence[float],
    react: Callable[[Array], Array],
    length: float,
    start: Array,
    times: Array,
    steps_per_frame: int,
) -> Callable[[], Array]:
    """Crank–Nicolson, with the reactions extrapolated to the middle of each step."""
    import fipy

    cells, step = start.shape[1], times[1] / steps_per_frame
    mesh = fipy.PeriodicGrid2D(nx=cells, ny=cells, dx=length / cells, dy=length / cells)
    solver = fipy.LinearPCGSolver(tolerance=1e-7)
    density, source = (fipy.CellVariable(mesh=mesh, value=0.0) for _ in range(2))
    equations = [fipy.TransientTerm() == fipy.DiffusionTerm(each) + source for each in diffusions]

    def run() -> Array:
        frames, state, earlier = [start], start.copy(), None
        for number in range(1, steps_per_frame * (len(times) - 1) + 1):
            now = react(state)
            sources = react(state + step / 2 * now) if earlier is None else 1.5 * now - earlier / 2
            for equation, own, added in zip(equations, state, sources, strict=True):
                density.value, source.value = own.ravel(), added.ravel()
                equation.solve(density, solver, dt=step / 2)
                own[:] = 2 * density.value.reshape(own.shape) - own
            earlier = now
            if number % steps_per_frame == 0:
                frames.append(state.copy())
        return np.array(frames)

    return run
