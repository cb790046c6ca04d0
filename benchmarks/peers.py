"""FiPy and py-pde on the same problems. Each function sets up, and returns the run that is timed."""

from collections.abc import Callable
from typing import Any

import numpy as np
from problems import Problem

from fpsolve.arrays import Array


def fipy(problem: Problem, steps_per_frame: int) -> Callable[[], Array]:
    """Exponential fitting, with Crank–Nicolson after two damped steps."""
    import fipy as fp

    ndim, shape = len(problem.box), problem.start().shape
    sizes = {f"n{axis}": problem.cells for axis in "xyz"[:ndim]}
    widths = {f"d{axis}": width for axis, width in zip("xyz", problem.widths, strict=False)}
    mesh = [fp.Grid1D, fp.Grid2D, fp.Grid3D][ndim - 1](**sizes, **widths)
    phi = fp.CellVariable(mesh=mesh, value=problem.phi()(*problem.centres()).ravel(order="F"))
    density = fp.CellVariable(mesh=mesh, value=0.0)
    flow = fp.DiffusionTerm(problem.temperature) + fp.ExponentialConvectionTerm(phi.faceGrad)
    equation = fp.TransientTerm() == flow
    solver = fp.LinearLUSolver(tolerance=1e-12) if ndim < 3 else fp.LinearGMRESSolver(tolerance=1e-9)
    half = problem.times[1] / steps_per_frame / 2

    def run() -> Array:
        density.value, frames = problem.start().ravel(order="F"), [problem.start()]
        for step in range(1, steps_per_frame * (problem.frames - 1) + 1):
            before = density.value.copy()
            equation.solve(density, solver, dt=half)
            if step == 1:
                equation.solve(density, solver, dt=half)
            else:  # a half step of implicit Euler, doubled, is Crank–Nicolson
                density.value = 2 * density.value - before
            if step % steps_per_frame == 0:
                frames.append(density.value.reshape(shape, order="F").copy())
        return np.array(frames)

    return run


def py_pde(problem: Problem, refinement: int) -> Callable[[], Array]:
    """Compiled Euler steps at the stability limit over `refinement`. Compiling is left out of the timing."""
    import pde

    grid = pde.CartesianGrid(problem.box, problem.cells)
    phi = pde.ScalarField(grid, problem.phi()(*problem.centres()))
    force = phi.gradient({"curvature": 0})
    components = {f"f{axis}": force[axis] for axis in "xyz"[: grid.dim]}
    drift = " + ".join(f"d_d{axis}(f{axis} * p)" for axis in "xyz"[: grid.dim])
    equation = pde.PDE({"p": f"{problem.temperature} * laplace(p) + {drift}"}, consts=components)
    diffusion = 2 * problem.temperature * sum(width**-2 for width in problem.widths)
    limit = 0.95 * min(1 / diffusion, 2 * problem.temperature / np.sum(force.data**2, axis=0).max())
    step = problem.times[1] / (refinement * np.ceil(problem.times[1] / limit))
    field = pde.ScalarField(grid, problem.start())
    stepper: Any = pde.solvers.EulerSolver(equation, backend="numba").make_stepper(field, step)
    stepper(field, 0, step)

    def run() -> Array:
        field.data, frames = problem.start(), [problem.start()]
        for begin, end in zip(problem.times, problem.times[1:], strict=False):
            stepper(field, begin, end)
            frames.append(field.data.copy())
        return np.array(frames)

    return run
