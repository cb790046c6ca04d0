"""A case's equation on some cells: a Markov chain where there is noise, and a high-order flux where there is none."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Protocol

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.fields import Fields, Moment, instant
from fpsolve.discrete.landscape import Landscape
from fpsolve.discrete.operator import Operator
from fpsolve.geometry.space import Edge
from fpsolve.model.coefficients import Coefficients


class HighOrderFlux(Protocol):
    def turnover(self, speeds: Array) -> Array:
        """How often per unit time each cell's content is replaced."""

    def carry(self, speeds: Array, masses: Array, step: float, out: Array) -> None:
        """Add one Euler step of the flux of `masses` to `out`, and take from no cell more than `out` holds there."""


class Dynamics(ABC):
    """The drift along the `carried` axes goes by the high-order flux. Each of the `edges` absorbs, into a sink."""

    def __init__(self, terms: Coefficients, landscape: Landscape, edges: Sequence[Edge]) -> None:
        self.terms, self.landscape, self.space, self.edges = terms, landscape, landscape.space, edges
        self.carried: list[int] = []

    @cached_property
    def settles(self) -> bool:
        """Whether the density tends to a limit."""
        return self.terms.has_noise and not (self.terms.is_driven or self.edges) and self._noise_spreads()

    def _noise_spreads(self) -> bool:
        return True

    @property
    def keeps_gibbs(self) -> bool:
        """Whether that limit is exp(−φ/β²)."""
        return self.terms.is_thermal and not self.terms.drift and self.settles

    @cached_property
    def operator(self) -> Operator:
        if self.keeps_gibbs and self.terms.tensor is None:
            return self.landscape.operator
        return self.operator_at(instant(0))

    def operator_when(self, time: float) -> Operator:
        return self.operator_at(instant(time)) if self.terms.is_driven else self.operator

    @abstractmethod
    def operator_at(self, moment: Moment) -> Operator:
        """All but the drift along the `carried` axes."""

    @property
    @abstractmethod
    def carriage(self) -> HighOrderFlux: ...

    @abstractmethod
    def speeds(self, time: float) -> Array:
        """As the `carriage` takes them."""

    def linear(self, rough: Array) -> Operator:
        """The whole equation, unlimited, and of first order near the `rough` cells. Its rates can be negative."""
        return self.operator

    @abstractmethod
    def current(self, operator: Operator, flows: Array, traffic: Array) -> Array:
        """The flux (space, axis), from each link's net flow and the sum of its flows both ways."""

    @property
    def free(self) -> Array:
        """The cells that can hold mass."""
        return self.landscape.inside

    def begin(self, masses: Array) -> Array:
        """The masses of the cells and then the sinks, just after the start."""
        return np.append(masses, np.zeros(len(self.edges)))

    def fields(self, moment: Moment) -> Fields:
        return Fields(self.terms, self.landscape, moment)
