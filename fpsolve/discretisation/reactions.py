"""The reactions of a scheme's states: their rates, and the derivatives of those in the densities."""

from collections.abc import Iterator

import numpy as np

from fpsolve.discretisation.scheme import Scheme
from fpsolve.errors import located
from fpsolve.runtime.arrays import Array, kernel, unsigned
from fpsolve.runtime.caching import cached_method
from fpsolve.terms.nonlinear import places_of
from fpsolve.terms.reaction import Reaction
from fpsolve.terms.sampled import instant

_LEAST_DENSITY = 1e-100  # so that p log p has its limit, and no product is subnormal
_LEAST_RATE = 1e-40  # what a root of that density would give
_STEP = 1e-6  # relative, of a difference


class Reactions:
    """`terms` has each reaction with the number of its state."""

    def __init__(self, scheme: Scheme) -> None:
        self._scheme, self._cells = scheme, scheme.parts[0].space.size
        self.terms = [(k, term) for k, part in enumerate(scheme.parts) for term in part.terms.reactions]
        self._is_constant = not scheme.terms.is_moving and all(term.is_autonomous for _, term in self.terms)
        self._geometry = cached_method(self._find_geometry, 4)

    def _find_geometry(self, time: float) -> tuple[Array, list[list[Array]], list[Array]]:
        """What turns masses into densities. For each reaction, its factors f, and what turns its rate into a mass's."""
        factors, weights = [], []
        for k, term in self.terms:
            part = self._scheme.parts[k].at(time)
            assembly, own = part.new_assembly(instant(time)).serving(term), np.zeros((len(term.products), self._cells))
            for row, (_, field) in zip(own, term.products, strict=True):
                row[assembly.cells] = assembly.at_centres(field)
            weights.append(part.space.volumes * part.domain.inside / part.unit)
            factors.append(list(own * weights[-1]))
        return part.unit / part.space.volumes, factors, weights

    def densities(self, masses: Array, time: float) -> Array:
        """(state, cell)."""
        scales = self._geometry(0.0 if self._is_constant else time)[0]
        return _densities(masses[: self._scheme.space.size].reshape(-1, self._cells), scales)

    def rates(self, densities: Array, time: float) -> Iterator[Array]:
        """Of each reaction, as a mass per unit time in each cell."""
        _, factors, weights = self._geometry(0.0 if self._is_constant else time)
        for (k, term), own, weight in zip(self.terms, factors, weights, strict=True):
            named = dict(zip(term.states, densities, strict=False))
            with located(term.key):
                parts = [law(densities[k], named) * factor for (law, _), factor in zip(term.products, own, strict=True)]
                yield sum(parts[1:], parts[0]) if parts else self._pointwise(k, term, densities, time, weight)

    def _pointwise(self, k: int, term: Reaction, densities: Array, time: float, weights: Array) -> Array:
        space = self._scheme.parts[k].at(time).space
        shaped = densities.reshape(-1, *space.shape)
        others = dict(zip(term.states, shaped, strict=False)) | places_of(space.names, space.centres, term.tables, time)
        return np.where(weights > 0, term.law(shaped[k], others).ravel(), 0) * weights

    def derivatives(self, masses: Array, time: float) -> Iterator[tuple[int, int, Array]]:
        """The number of a reaction, a state, and in each cell the derivative of its rate in that state's mass."""
        densities, scales = self.densities(masses, time), self._geometry(0.0 if self._is_constant else time)[0]
        rates, parts = list(self.rates(densities, time)), self._scheme.parts
        for state, own in enumerate(densities):
            kept, steps = own.copy(), _STEP * (own + _STEP * (densities.max() + 1e-30))
            own += steps
            for number, (before, after) in enumerate(zip(rates, self.rates(densities, time), strict=True)):
                change = (after - before) * (parts[state].free & parts[self.terms[number][0]].free)
                if change.any():
                    yield number, state, change * scales / steps
            own[:] = kept


@kernel
def _densities(masses: Array, scales: Array) -> Array:
    densities = np.empty_like(masses)
    for state in range(len(masses)):
        for i in range(unsigned(len(scales))):
            density = masses[state, i] * scales[i]
            densities[state, i] = _LEAST_DENSITY if density < _LEAST_DENSITY else density
    return densities


@kernel
def add_reaction(rates: Array, densities: Array, volumes: Array, change: Array) -> float:
    """And return the sum. The trace that stands for an empty cell must not seed any growth."""
    for i in range(unsigned(len(rates))):
        is_trace = (densities[i] <= _LEAST_DENSITY) & (abs(rates[i]) < _LEAST_RATE * volumes[i])
        rates[i] = 0.0 if is_trace else rates[i]
        change[i] += rates[i]
    return rates.sum()
