"""An equation's coefficients within a compiled function, for the same flux that the default engine uses."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from hashlib import sha1
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from fpsolve.devices.cells import NOWHERE, Cells
from fpsolve.devices.formulas import can_trace, summands
from fpsolve.devices.host_samples import Request, values_at
from fpsolve.devices.model import Model
from fpsolve.discretisation.moving import RelativeDrift
from fpsolve.expressions.separation import separate
from fpsolve.fields.field import Field, FormulaField
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Boundary
from fpsolve.terms.sampled import SampledCoefficients, TimeAverage
from fpsolve.terms.terms import Terms

Faults = dict[tuple[str, str], Any]  # by key and complaint, the first cell that earns it, or `NOWHERE`


class Findings(NamedTuple):
    """Of one trace. Nothing can be raised there, and nothing sampled on the host."""

    faults: Faults
    requests: dict[str, Request]


class TracedCoefficients(SampledCoefficients):
    """Those of some `terms` of the `model`."""

    xp = jnp

    def __init__(
        self, model: Model, terms: Terms, cells: Cells, average: TimeAverage, findings: Findings | None = None
    ) -> None:
        self.model, self.terms, self.cells, self.space, self.average = model, terms, cells, cells.lattice, average
        self.faults, self._requests = findings or Findings({}, {})
        self._sampled: dict[Field, list[Any]] = {}  # each once, since what is traced twice is compiled twice

    @property
    def inside(self) -> Any:
        return self.cells.inside

    @property
    def volumes(self) -> Any:
        return self.cells.volumes

    def by_layer(self, axis: int, values: Any) -> Any:
        return self.cells.layout.spread(super().by_layer(axis, values))

    def can_trace(self, field: Field) -> bool:
        return not self.model.case or bool(field.expression and can_trace(field.expression))

    def from_host(self, name: str, request: Request, stand_in: Any) -> Any:
        self._requests[name] = request
        return stand_in if self.cells.samples is None else self.cells.samples[name]

    def sampled_on_host(self, field: Field, place: str, sample: Callable[[Field, Cells, TimeAverage], Any]) -> Any:
        """One of the form Σ g(t) f(x) is sampled only once."""
        name, zero = f"{self.model.fields.index(field)} {place}", jnp.zeros([1] * self.lattice.ndim)
        products = separate(field.expression, "t") if field.expression and field.depends_on_time else []
        if not (products and all(can_trace(g) for g, _ in products)):
            return self.from_host(name, Request(partial(sample, field), field.depends_on_time), zero)
        total = zero
        for number, pair in enumerate(products):
            g, f = (FormulaField(each, self.lattice.names) for each in pair)
            values = self.from_host(f"{name} {number}", Request(partial(sample, f), False), zero)
            total = total + self.at(g, self.centres) * values
        return total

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
        if isinstance(value, RelativeDrift):
            return [*self.summands(value.drift, points), -value.cell_velocity(points, self.average[0][0])]
        if not self.can_trace(value):
            place = "" if value.table else sha1(np.concatenate(points, axis=None).tobytes()).hexdigest()
            return [self.sampled_on_host(value, place, partial(values_at, points))]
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

    def _require_semi_definite(self, matrix: Any) -> None:
        """The host does, when it splits the matrix into jumps."""

    def _refuse(self, wrong: Any, key: str, complaint: str, hint: str = "") -> None:
        self.note(wrong, key, complaint)
