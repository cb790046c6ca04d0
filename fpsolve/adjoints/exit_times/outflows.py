"""The outflows of one case at some times, and the adjoint that gives their derivatives in its parameters.

A first-passage density is as steep as exp(−1/t) at first, so the steps grow geometrically, and its logarithm is
interpolated in log t. The steps are SDIRK4's, and the reverse pass is their exact transpose.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fpsolve.discretisation.scheme import PLAIN, Scheme
from fpsolve.fields.breakpoints import Breakpoints
from fpsolve.generators.generator import Generator
from fpsolve.generators.tabulated import TabulatedGenerators
from fpsolve.integrators.generator_in_time import GeneratorInTime, Span
from fpsolve.integrators.sdirk import DIAGONAL, NODES, reversed_stages, sdirk_stages
from fpsolve.levels.linear import LinearLevel
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.linalg.tabulated_resolvent import TabulatedResolvent
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.machine import require_memory

LEAST_FLOW = 1e-250
_POINTS = 6  # of the interpolation
_TOLERANCE = 1e-4  # of the generator's interpolation, whose error is some ten times less
_WORTH_KEEPING_FACTORS = 1500  # cells


class FitLevel(LinearLevel):
    """With the plain flux, which is a smooth function of the parameters."""

    @cached_property
    def scheme(self) -> Scheme:
        return self.scheme_for(*[PLAIN] * len(self.parts))

    def generator(self, time: float) -> Generator:
        """With the unlimited high-order flux along any axis that has no noise."""
        scheme, generator = self.scheme, self.scheme.generator_when(time)
        if not scheme.has_advection:
            return generator
        return generator.with_jumps(
            *scheme.advection.links(scheme.speeds(time), np.zeros(scheme.space.size, bool), smooth=True)
        )

    @property
    def free_start(self) -> Array:
        return self.scheme.initial_state(self.start)[: self.scheme.space.size]


def step_ends(earliest: float, latest: float, breakpoints: Breakpoints, density: int, longest: float) -> list[Array]:
    """For each piece between breakpoints, the ends of its steps. There are `density` in each e-fold of the time.

    None is longer than `longest`, which a density that decays exponentially needs.
    """
    count = max(math.ceil(density * math.log(3 * latest / earliest)), _POINTS)
    ends = np.append(earliest / 3 * np.geomspace(1e-2, 1, density)[:-1], np.geomspace(earliest / 3, latest, count + 1))
    cuts = [0.0, *breakpoints.cuts[1:-1][breakpoints.cuts[1:-1] < latest * (1 - 1e-9)].tolist(), latest]
    pieces = []
    for first, last in pairwise(cuts):
        greatest = np.diff(own := np.concatenate([[first], ends[(first < ends) & (ends < last)], [last]])).max()
        if len(cuts) > 2:  # the outflow may be as steep after a breakpoint as it is at the start
            steps = max(math.ceil(2 * (last - first) / greatest), density)
            own = (
                first + (last - first) * np.linspace(0, 1, steps + 1) ** 2
                if first
                else np.append(own[own < 0.95 * last], last)
            )
        parts = np.append(0, np.cumsum(np.ceil(np.diff(own) / longest)))
        pieces.append(np.interp(np.arange(1, parts[-1] + 1), parts, own))
    return pieces


class _Stretch(NamedTuple):
    """Consecutive steps with one table. That has the generators of each model in turn, at the same few times."""

    resolvent: TabulatedResolvent
    weights: Array  # (step, stage, time)
    lengths: Array


class Outflows:
    """Of the first of the `models`. The others have one parameter moved each. `sinks` is (exit, sink)."""

    def __init__(self, models: Sequence[FitLevel], pieces: Sequence[Array], sinks: Array) -> None:
        self._models, self._pieces, self._sinks, self._ends = models, pieces, sinks, np.concatenate(pieces)
        self._cells = models[0].scheme.space.size
        require_memory(8.0 * 8 * len(NODES) * len(self._ends) * self._cells, "the steps of a fit to exit times", "grid")
        self._stretches = list(self._find_stretches())
        self._stages, self.flows = self._solve(0)

    def _find_stretches(self) -> list[_Stretch]:
        model, begins = self._models[0], np.append(0, self._ends[:-1])
        times = begins[:, None] + (self._ends - begins)[:, None] * NODES
        if model.scheme.terms.is_autonomous:
            return [self._stretch(Span(0, 0, [model.generator(0.0)]), times, self._ends - begins)]
        stretches, first = [], 0
        for last in np.cumsum([len(each) for each in self._pieces]).tolist():
            stretches += self._halved_until_smooth(begins[first:last], self._ends[first:last], times[first:last])
            first = last
        return stretches

    def _halved_until_smooth(self, begins: Array, ends: Array, times: Array) -> list[_Stretch]:
        model, whole = self._models[0], Breakpoints(np.array([begins[0], ends[-1]]))
        span = GeneratorInTime(model.generator, model.scheme, whole, _TOLERANCE).fit(
            *whole.cuts, insists=len(ends) == 1
        )[0]
        if span:
            return [self._stretch(span, times, ends - begins)]
        middle = int(np.clip(np.searchsorted(ends, whole.cuts.mean()), 1, len(ends) - 1))
        return [
            each
            for rows in (slice(middle), slice(middle, None))
            for each in self._halved_until_smooth(begins[rows], ends[rows], times[rows])
        ]

    def _stretch(self, span: Span, times: Array, lengths: Array) -> _Stretch:
        others = [model.generator(time) for model in self._models[1:] for time in span.times.tolist()]
        resolvent = TabulatedResolvent(TabulatedGenerators([*span.generators, *others]))
        return _Stretch(resolvent, span.weights(times.ravel()).reshape(*times.shape, -1), lengths)

    def _solver(
        self, stretch: _Stretch, weights: Array, length: float, *, transposed: bool
    ) -> Callable[[int, Array], Array]:
        """The implicit Euler steps of one step's stages, under these weights of the table's rows."""
        if stretch.weights.shape[-1] > 1 or self._cells < _WORTH_KEEPING_FACTORS:
            return lambda stage, known: stretch.resolvent(
                weights[stage], DIAGONAL * length, known, transposed=transposed
            )
        generator = stretch.resolvent.table.at(weights[0], is_clipped=False)
        self._gth: GTHSolver = GTHSolver(generator, like=vars(self).get("_gth"))
        factors, sinks = (
            self._gth.factors(shift := 1 / (DIAGONAL * length)),
            np.zeros(0 if transposed else generator.sinks),
        )
        return lambda _, known: np.append(factors.solve(known[: self._cells], shift, transposed=transposed), sinks)

    def _solve(self, number: int) -> tuple[list[Array], Array]:
        """For one model: the stages (step, stage, cell) of each stretch, and the flows (step, exit)."""
        state, every, flows = (
            np.append(self._models[number].free_start, np.zeros(self._sinks.shape[1])),
            list[Array](),
            [],
        )
        for stretch in self._stretches:
            table, found = stretch.resolvent.table, []
            weights = np.pad(stretch.weights, ((0, 0), (0, 0), (number * stretch.weights.shape[-1], 0)))
            for own, length in zip(weights, stretch.lengths.tolist(), strict=True):
                found.append(sdirk_stages(state, self._solver(stretch, own, length, transposed=False))[0])
                state = found[-1][-1]
            every.append(np.array(found)[..., : self._cells])
            rates = weights[:, -1] @ table.parts(table.rows[: weights.shape[-1]])[2]
            flows.append((rates * every[-1][:, -1, table.loss_cells]) @ self._sinks.T[table.loss_sinks])
        return every, np.vstack(flows)

    def longest_step(self, most_folds: float) -> float | None:
        """Half the first step in which the mass falls by more than so many e-folds, if it does in any."""
        masses = np.concatenate([[1.0], *(stages[:, -1].sum(axis=1) for stages in self._stages)])
        is_long = ~(masses[1:] >= masses[:-1] * math.exp(-most_folds)) & (masses[:-1] > LEAST_FLOW)
        return float(np.diff(self._ends, prepend=0)[is_long.argmax()]) / 2 if is_long.any() else None

    def flows_of(self, number: int) -> Array:
        return self._solve(number)[1]

    def changes(self, seeds: Array) -> Array:
        """For each of the other models, how much it changes Σ `seeds` · `flows`, to first order."""
        adjoint, changes, last = np.zeros(self._cells), np.zeros(len(self._models) - 1), len(seeds)
        for stretch, stages in zip(self._stretches[::-1], self._stages[::-1], strict=True):
            table, count = stretch.resolvent.table, stretch.weights.shape[-1]
            of_flows = (seeds[last - len(stages) : last] @ self._sinks)[:, table.loss_sinks]
            of_masses = of_flows * (stretch.weights[:, -1] @ table.parts(table.rows[:count])[2])
            given, last = np.empty_like(stages), last - len(stages)
            for step in reversed(range(len(stages))):
                solver = self._solver(stretch, stretch.weights[step], float(stretch.lengths[step]), transposed=True)
                adjoint += np.bincount(table.loss_cells, of_masses[step], self._cells)
                adjoint, given[step] = reversed_stages(adjoint, solver)
            # The derivative in each rate, at each stage.
            given, (below, above) = given * (DIAGONAL * stretch.lengths[:, None, None]), table.pattern.faces
            rises, of_losses = given[..., above] - given[..., below], -given[..., table.loss_cells]
            of_losses[:, -1] += of_flows
            parts = rises * stages[..., below], -rises * stages[..., above], of_losses * stages[..., table.loss_cells]
            weights = stretch.weights.reshape(-1, count).T
            gradient = np.hstack([weights @ part.reshape(weights.shape[1], -1) for part in parts])
            rows = table.rows.reshape(len(self._models), count, -1)
            changes += np.sum((rows[1:] - rows[0]) * gradient, axis=(1, 2))
        starts = np.array([model.free_start for model in self._models])
        return changes + (starts[1:] - starts[0]) @ adjoint

    def interpolation(self, times: Array) -> tuple[Array, Array, Array]:
        """(time, point): steps' ends, their Lagrange weights in log t, and the derivatives of those in t."""
        lasts = np.cumsum([len(each) for each in self._pieces])
        piece = np.minimum(np.searchsorted(self._ends[lasts - 1], times), len(lasts) - 1)
        first = np.clip(
            np.searchsorted(self._ends, times) - _POINTS // 2, np.append(0, lasts)[piece], lasts[piece] - _POINTS
        )
        windows = np.lib.stride_tricks.sliding_window_view(np.log(self._ends), _POINTS)
        middles, spans = windows.mean(axis=1), np.ptp(windows, axis=1)
        powers = np.arange(_POINTS)
        inverses = np.linalg.inv(((windows - middles[:, None]) / spans[:, None])[..., None] ** powers)[first]
        values = np.vander((np.log(times) - middles[first]) / spans[first], _POINTS, increasing=True)
        slopes = np.roll(values, 1, axis=1) * powers / (spans[first] * times)[:, None]
        return first[:, None] + powers, (values[:, None] @ inverses)[:, 0], (slopes[:, None] @ inverses)[:, 0]
