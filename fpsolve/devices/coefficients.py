"""An equation's coefficients within a compiled function, for the same flux that the default engine uses."""

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any

import jax.numpy as jnp

from fpsolve.devices.cells import NOWHERE, Cells
from fpsolve.devices.formulas import summands
from fpsolve.fields.field import Field
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Boundary
from fpsolve.terms.sampled import SampledCoefficients, TimeAverage
from fpsolve.terms.terms import Terms

Faults = dict[tuple[str, str], Any]  # by key and complaint, the first cell that earns it, or `NOWHERE`


class TracedCoefficients(SampledCoefficients):
    """Nothing can be raised there, so what is wrong is collected in `faults`."""

    xp = jnp

    def __init__(self, terms: Terms, cells: Cells, average: TimeAverage, faults: Faults | None = None) -> None:
        self.terms, self.cells, self.space, self.average = terms, cells, cells.lattice, average
        self.faults = {} if faults is None else faults
        self._sampled: dict[Field, list[Any]] = {}  # each once, since what is traced twice is compiled twice

    @property
    def lattice(self) -> Lattice:
        return self.cells.lattice

    @cached_property
    def temperature(self) -> Any:
        flux = self.terms.flux
        if not flux.annealing:
            return flux.temperature
        return jnp.maximum(self.at(flux.annealing, self.centres).ravel()[0], 1e-60 * flux.temperature)

    def summands(self, value: Field, points: Sequence[Any]) -> list[Any]:
        points = [self.cells.layout.spread(x) for x in points]
        if not value.depends_on_time:
            return summands(value, self.lattice.names, points, 0.0)
        every = (
            [weight * part for part in summands(value, self.lattice.names, points, t)] for t, weight in self.average
        )
        return [reduce(jnp.add, parts) for parts in zip(*every, strict=True)]

    def at(self, value: Field, points: Sequence[Any]) -> Any:
        return reduce(jnp.add, self.summands(value, points))

    def at_centres(self, value: Field) -> Any:
        return reduce(jnp.add, self._summands_at_centres(value))

    def _summands_at_centres(self, value: Field) -> list[Any]:
        if (constant := value.constant) is not None and math.isfinite(constant):
            return [jnp.full([1] * self.lattice.ndim, constant)]
        if value not in self._sampled:
            self._sampled[value] = [self.checked(part, value.key) for part in self.summands(value, self.centres)]
        return self._sampled[value]

    def checked(self, values: Any, key: str, side: Boundary | None = None) -> Any:
        self.note(~(is_finite := jnp.isfinite(values)), key, "is not a finite number", side)
        return jnp.where(is_finite, values, 0)

    def potential_step(self, axis: int) -> Any:
        parts = self._summands_at_centres(self.terms.flux.potential)
        steps = (jnp.roll(part, -1, axis) - part for part in parts if part.shape[axis] > 1)
        return sum(steps, jnp.zeros([1] * self.lattice.ndim))

    def transmissibility(self, axis: int) -> Any:
        return self.cells.transmissibility(axis)

    def note(self, wrong: Any, key: str, complaint: str, side: Boundary | None = None) -> None:
        self.faults[key, complaint] = jnp.minimum(
            self.faults.get((key, complaint), NOWHERE), self.cells.first(wrong, side)
        )

    def _or_at_centres(self, values: Any, value: Field) -> Any:
        return jnp.where(jnp.isfinite(values), values, self.at_centres(value))

    def _refuse(self, wrong: Any, key: str, complaint: str, hint: str = "") -> None:
        self.note(wrong, key, complaint)
