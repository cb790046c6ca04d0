"""An evolution that `jax.grad` and `jax.jit` accept, so that a network can be trained through the equation."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from fpsolve.config.case_options import Time
from fpsolve.config.grid import Grid
from fpsolve.config.options import to_count
from fpsolve.errors import InputError, located, suggestion
from fpsolve.mesh.lattice import Lattice
from fpsolve.terms.absorbing import Absorbing
from fpsolve.terms.drift_diffusion import DriftDiffusion
from fpsolve.terms.killing import Killing
from fpsolve.terms.source import Source
from fpsolve.terms.term import Term
from fpsolve.terms.terms import Terms

try:
    import jax
except ModuleNotFoundError:
    raise ModuleNotFoundError("fpsolve.jax needs JAX: pip install 'fpsolve[jax]'", name="jax") from None

from fpsolve.devices.differentiable import JaxField, densities, estimated_error

__all__ = ["Evolution", "evolve"]

Coefficient = ArrayLike | Callable[..., Any]


class Evolution(NamedTuple):
    """What `evolve` returns.

    Attributes
    ----------
    density : jax.Array, shape (time, space)
        P in each cell.
    error : jax.Array, shape (time)
        The estimated L1 distance of each frame from the true solution. It has no gradient. Under `jax.jit` it costs
        nothing unless it is used.

    Examples
    --------
    >>> from fpsolve.jax import Evolution
    >>> Evolution._fields
    ('density', 'error')
    """

    density: Any
    error: Any


def evolve(
    grid: Grid,
    initial: Coefficient,
    times: ArrayLike,
    *,
    potential: Coefficient = 0.0,
    drift: Sequence[Coefficient] | Callable[..., Any] | None = None,
    diffusion: Coefficient = 1.0,
    killing: Coefficient | None = None,
    source: Coefficient | None = None,
    absorbing: Collection[str] = (),
    steps: int = 4,
) -> Evolution:
    """Solve ∂tP = ∇·((∇φ − b) P) + Δ(DP) − kP + s, as a function that JAX can differentiate and compile.

    Each coefficient is a number, an array of values at the cells' centres, or a JAX function of the axes in order,
    and perhaps of ``t``. It gets arrays of one shape, and returns another like them. The gradient is that of the
    discrete solution, by its adjoint, and reaches all that the coefficients and the start depend on.

    Parameters
    ----------
    grid : Grid
        Cartesian, with a number of cells for each axis, and no obstacle.
    initial : array_like or callable
        The density at t = 0. It is not scaled, so the result is linear in it.
    times : array_like
        Rising times of the frames. They are plain numbers, and not traced.
    potential : array_like or callable, default 0
        φ.
    drift : sequence or callable, optional
        b: a coefficient for each axis, or one function that returns a sequence of them.
    diffusion : array_like or callable, default 1
        D > 0, in Itô's sense. A constant one is the temperature β².
    killing, source : array_like or callable, optional
        k ≥ 0 and s.
    absorbing : collection of str
        Sides, such as ``"x_high"``, on which P = 0. The others reflect.
    steps : int, default 4
        Of the fourth-order Magnus method from each frame to the next, if a coefficient takes ``t``. The error counts
        them. Without ``t`` the solution is exact in time.

    Returns
    -------
    Evolution
        Its values are NaN if a coefficient is not finite or has the wrong sign, or if the equation is too stiff.

    Raises
    ------
    InputError
        If JAX is not set to float64, or an argument has the wrong form.

    Examples
    --------
    The mean relaxes as exp(−kt), so its derivative by k is −t exp(−kt).

    >>> import jax, jax.numpy as jnp
    >>> from fpsolve.jax import evolve
    >>> grid = fp.Grid(x=fp.Axis(-6, 6, cells=240))
    >>> x = np.linspace(-6, 6, 481)[1::2]
    >>> def mean(k):
    ...     start = jnp.exp(-2 * (x - 1) ** 2)
    ...     last = evolve(grid, start, [1], potential=lambda x: k * x**2 / 2).density[-1]
    ...     return last @ x / last.sum()
    >>> with jax.enable_x64(True):
    ...     print(f"{jax.jit(jax.grad(mean))(1.0):.2f}")
    -0.37
    """
    if not jax.config.jax_enable_x64:
        raise InputError('fpsolve.jax needs float64: call jax.config.update("jax_enable_x64", True) first')
    lattice = _lattice(grid)
    with located("steps"):
        steps = to_count(steps)
    try:
        frames = np.array(Time(at=cast(Any, times)).at)
    except InputError as error:
        raise InputError(error.cause, "times") from None

    def field(value: Coefficient, key: str) -> JaxField:
        return JaxField(value, lattice, key)

    noise = field(diffusion, "diffusion")
    tensor: Any = {(axis, axis): noise for axis in range(lattice.ndim)}
    flux = DriftDiffusion(field(potential, "potential"), 0.0, None, _drift(drift, lattice), tensor, is_ito=True)
    sides = {side.name: side for side in lattice.sides if not lattice.periodic[side.axis]}
    absorbing = [absorbing] if isinstance(absorbing, str) else absorbing
    for name in (name for name in absorbing if name not in sides):
        raise InputError(f"the grid has no side '{name}'; {suggestion(name, sides)}", "absorbing")
    others: list[Term] = [Absorbing(side) for name, side in sides.items() if name in absorbing]
    others += [] if killing is None else [Killing(field(killing, "killing"))]
    others += [] if source is None else [Source(field(source, "source"))]
    problem = Terms(flux, *others), field(initial, "initial"), frames
    found = densities(lattice, *problem, steps)
    return Evolution(found, jax.lax.stop_gradient(estimated_error(lattice, *problem, steps, found)))


def _lattice(grid: Grid) -> Lattice:
    if not isinstance(grid, Grid) or not grid.axes:
        raise InputError("must be a Grid with at least one axis", "grid")
    if grid.inside is not None or grid.coordinates:
        raise InputError("must be Cartesian and have no obstacle here; fpsolve.fit differentiates any grid", "grid")
    for name, axis in grid.axes.items():
        if axis.count is None or axis.is_infinite:
            raise InputError("needs a finite range and a number of cells", f"grid.{name}")
    return Lattice(tuple(axis.line(name) for name, axis in grid.axes.items()))


def _drift(drift: Sequence[Coefficient] | Callable[..., Any] | None, lattice: Lattice) -> tuple[JaxField, ...]:
    if drift is None:
        return ()
    if callable(drift):
        return tuple(JaxField(drift, lattice, "drift", component=axis) for axis in range(lattice.ndim))
    if not isinstance(drift, list | tuple) or len(drift) != lattice.ndim:
        raise InputError(f"must be a function, or a list with one entry per axis ({', '.join(lattice.names)})", "drift")
    return tuple(JaxField(each, lattice, "drift") for each in drift)
