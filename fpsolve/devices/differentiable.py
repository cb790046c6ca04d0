"""A whole evolution as one traced computation: its coefficients, its frames, and their error."""

import inspect
from collections.abc import Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fpsolve.devices.adjoint import exponential
from fpsolve.devices.assembly import assemble
from fpsolve.devices.cells import NOWHERE, Cells
from fpsolve.devices.layout import Layout
from fpsolve.devices.model import Model
from fpsolve.devices.transfer import interpolated
from fpsolve.error.convergence import richardson_error
from fpsolve.errors import InputError
from fpsolve.fields.field import Field
from fpsolve.integrators.magnus import magnus_averages
from fpsolve.mesh.interpolation import interpolation_stencils
from fpsolve.mesh.lattice import Lattice
from fpsolve.runtime.arrays import Array
from fpsolve.terms.sampled import TimeAverage, instant
from fpsolve.terms.terms import Terms

_COARSER = 0.7  # cells along an axis, from one grid of the estimate to the next
_ERROR_PER_GAP = 2.0  # between some steps and twice as many, at the first order or any higher


class JaxField(Field):
    """A number, an array on the `lattice`, or a function of the axes; or one `component` of what that returns."""

    def __init__(self, value: Any, lattice: Lattice, key: str, component: int | None = None) -> None:
        self._value, self._lattice, self.key, self._component = value, lattice, key, component
        if callable(value):
            self.depends_on_time = "t" in inspect.signature(value).parameters
        elif isinstance(value, str) or np.shape(value) not in ((), lattice.shape):
            raise InputError(f"must be a number, a function, or an array of the shape {lattice.shape}", key)

    def __call__(self, points: Sequence[Array], time: Any = 0.0) -> Array:
        if not callable(self._value):
            values = jnp.asarray(self._value, float)
            return self._interpolated(values, points) if values.ndim else values
        points = jnp.broadcast_arrays(*lax.optimization_barrier(list(points)))  # or XLA would fold them all
        found = self._value(*points, **({"t": time} if self.depends_on_time else {}))
        if self._component is not None:
            if len(found) != len(points):
                raise InputError(f"must return one array per axis ({', '.join(self._lattice.names)})", self.key)
            found = found[self._component]
        if jnp.shape(found) not in ((), points[0].shape):
            raise InputError(
                f"returns the shape {jnp.shape(found)} for points of the shape {points[0].shape}", self.key
            )
        return found

    def _interpolated(self, values: Any, points: Sequence[Array]) -> Any:
        for axis, (line, x) in enumerate(zip(self._lattice.lines, points, strict=True)):
            if not np.array_equal(x.ravel(), line.centres):
                values = interpolated(values, axis, *interpolation_stencils(line, x.ravel()), 0.0)
        return values


def densities(lattice: Lattice, terms: Terms, start: Field, times: Array, steps: int) -> Any:
    """(time, space). They are NaN from the first time at which a coefficient is invalid."""
    cells, model = Cells.of(Layout.unplaced(lattice.shape), lattice), Model(terms, {"": terms})

    def generator_at(average: TimeAverage) -> tuple[Any, Any]:
        generator, (faults, _) = assemble(cells, model, average)
        return generator, reduce(jnp.logical_and, (cell == NOWHERE for cell in faults.values()))

    def magnus_step(masses: Any, step: tuple[Any, Any]) -> tuple[Any, None]:
        now, length = step
        for average in magnus_averages(now, length):
            masses = exponential(generator_at(average)[0], length / 2, masses)
        return jnp.where(generator_at(instant(now + length / 2))[1], masses, jnp.nan), None

    def to_next_frame(masses: Any, stretch: tuple[Any, Any]) -> tuple[Any, Any]:
        now, span = stretch
        if constant:
            masses = jnp.where(constant[1], exponential(constant[0], span, masses), jnp.nan)
        else:
            every = now + span * jnp.arange(steps) / steps, jnp.full(steps, span / steps)
            masses = lax.scan(jax.checkpoint(magnus_step), masses, every)[0]
        return masses, masses

    constant = generator_at(instant(0.0)) if terms.is_autonomous else None
    first = jnp.broadcast_to(start(lattice.centres) * cells.volumes, lattice.shape).astype(float)
    stretches = np.append(0, times[:-1]), np.diff(times, prepend=0.0)
    return lax.scan(to_next_frame, first, stretches)[1] / cells.volumes


def estimated_error(lattice: Lattice, terms: Terms, start: Field, times: Array, steps: int, found: Any) -> Any:
    """In L1, by Richardson's rule from two coarser grids; and for the steps, from twice as many on the coarsest."""
    grids = [lattice, *(lattice.with_shape(np.ceil(np.multiply(lattice.shape, _COARSER**k))) for k in (1, 2))]
    if min(grids[2].shape) < 3:
        return jnp.full(len(times), jnp.inf)
    every = [found, *(densities(each, terms, start, times, steps) for each in grids[1:])]

    def distance(fine: int, others: Any, coarse: int) -> Any:
        values, lines = every[fine], zip(grids[fine].lines, grids[coarse].lines, strict=True)
        for axis, (own, other) in enumerate(lines if fine != coarse else (), 1):
            values = interpolated(values, axis, *interpolation_stencils(own, other.centres), 0.003 * abs(values).max())
        return abs(values - others).reshape(len(times), -1) @ grids[coarse].volumes

    first, second = (float(np.min(np.divide(grids[k].shape, grids[k + 1].shape))) for k in (0, 1))
    error = richardson_error(
        distance(0, every[1], 1), distance(1, every[2], 2), (first, second), (0.5, 2), erratic=True
    )
    if terms.is_autonomous:
        return error
    return error + _ERROR_PER_GAP * distance(2, densities(grids[2], terms, start, times, 2 * steps), 2)
