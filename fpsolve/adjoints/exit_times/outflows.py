"""The outflows of one case at some times, and the adjoint that gives their derivatives in its parameters.

A first-passage density is as steep as exp(−1/t) at first, so the steps grow geometrically, and its logarithm is
interpolated in log t. The steps are SDIRK4's, and the reverse pass is their exact transpose.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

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

_MOST_FOLDS = 400  # a little further down, at 1e-200, the solves no longer let the mass fall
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


def step_ends(earliest: float, latest: float, breakpoints: Breakpoints, density: int) -> list[Array]:
    """For each piece between breakpoints, the ends of its steps. There are `density` in each e-fold of the time."""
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
        pieces.append(own[1:])
    return pieces


class _Stretch(NamedTuple):
    """Consecutive steps with one table. That has the generators of each model in turn, at the same few times."""

    span: Span
    resolvent: TabulatedResolvent
    times: Array  # at which the steps begin and end
    weights: Array  # (step, stage, time)

    @classmethod
    def of(cls, span: Span, resolvent: TabulatedResolvent, times: Array) -> Self:
        stages = times[:-1, None] + np.diff(times)[:, None] * NODES
        return cls(span, resolvent, times, span.weights(stages.ravel()).reshape(*stages.shape, -1))

    @property
    def lengths(self) -> Array:
        return np.diff(self.times)


class UnderflowError(Exception):
    """Before the last time, the mass falls below the range of double precision."""


class Outflows:
    """Of the first of the `models`. The others have one parameter moved each. `sinks` is (exit, sink)."""

    def __init__(self, models: Sequence[FitLevel], pieces: Sequence[Array], sinks: Array, most_folds: float) -> None:
        self._models, self._sinks, self._cells = models, sinks, models[0].scheme.space.size
        self._piece_ends = np.array([each[-1] for each in pieces])
        self._stretches = self._find_stretches(pieces)
        while True:
            self._ends = np.concatenate([each.times[1:] for each in self._stretches])
            require_memory(
                64.0 * len(NODES) * len(self._ends) * self._cells, "the steps of a fit to exit times", "grid"
            )
            self._stages, self.flows, losses = self._solve(0)
            if not self._shorten_steps(losses, most_folds):
                return

    def _shorten_steps(self, losses: Array, most_folds: float) -> bool:
        """Whether the mass fell by more than so many e-folds in any. Raises UnderflowError if none will be left."""
        masses = np.concatenate([[1.0], *(stages[:, -1].sum(axis=1) for stages in self._stages)])
        with np.errstate(all="ignore"):
            # A step that is far too long takes only about nine tenths of the mass, so its rate of loss counts too.
            by_rate = np.diff(self._ends, prepend=0) * losses / masses[1:]
            folds = np.nan_to_num(np.maximum(np.log(masses[:-1] / masses[1:]), by_rate), nan=np.inf).clip(-1e9, 1e9)
        parts = np.ceil(folds / most_folds).clip(1, 8)
        if folds[parts == 1].sum() + most_folds * np.sum(parts > 1) > _MOST_FOLDS:
            raise UnderflowError
        if parts.max() == 1:
            return False
        for k, (span, resolvent, times, _) in enumerate(self._stretches):
            own, parts = np.append(0, np.cumsum(parts[: len(times) - 1])), parts[len(times) - 1 :]
            self._stretches[k] = _Stretch.of(span, resolvent, np.interp(np.arange(own[-1] + 1), own, times))
        return True

    def _find_stretches(self, pieces: Sequence[Array]) -> list[_Stretch]:
        model = self._models[0]
        if model.scheme.terms.is_autonomous:
            return [self._stretch(Span(0, 0, [model.generator(0.0)]), np.concatenate([[0], *pieces]))]
        begins = [0, *self._piece_ends[:-1]]
        return [each for piece in map(np.append, begins, pieces) for each in self._halved_until_smooth(piece)]

    def _halved_until_smooth(self, times: Array) -> list[_Stretch]:
        model, whole = self._models[0], Breakpoints(times[[0, -1]])
        generators = GeneratorInTime(model.generator, model.scheme, whole, _TOLERANCE)
        if span := generators.fit(*whole.cuts, insists=len(times) == 2)[0]:
            return [self._stretch(span, times)]
        middle = int(np.clip(np.searchsorted(times, whole.cuts.mean()), 1, len(times) - 2))
        return self._halved_until_smooth(times[: middle + 1]) + self._halved_until_smooth(times[middle:])

    def _stretch(self, span: Span, times: Array) -> _Stretch:
        others = [model.generator(time) for model in self._models[1:] for time in span.times.tolist()]
        return _Stretch.of(span, TabulatedResolvent(TabulatedGenerators([*span.generators, *others])), times)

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

    def _solve(self, number: int) -> tuple[list[Array], Array, Array]:
        """For one model: the stages (step, stage, cell) of each stretch, the flows (step, exit), and all the loss."""
        state = np.append(self._models[number].free_start, np.zeros(self._sinks.shape[1]))
        every, flows, losses = list[Array](), [], []
        for stretch in self._stretches:
            table, found = stretch.resolvent.table, []
            weights = np.pad(stretch.weights, ((0, 0), (0, 0), (number * stretch.weights.shape[-1], 0)))
            for own, length in zip(weights, stretch.lengths.tolist(), strict=True):
                found.append(sdirk_stages(state, self._solver(stretch, own, length, transposed=False))[0])
                state = found[-1][-1]
            every.append(np.array(found)[..., : self._cells])
            rates = weights[:, -1] @ table.parts(table.rows[: weights.shape[-1]])[2]
            lost = rates * every[-1][:, -1, table.loss_cells]
            flows.append(lost @ self._sinks.T[table.loss_sinks])
            losses.append(lost.sum(axis=1))
        return every, np.vstack(flows), np.concatenate(losses)

    def flows_of(self, number: int) -> Array:
        return self._solve(number)[1]

    def changes(self, seeds: Array) -> Array:
        """For each of the other models, how much it changes Σ `seeds` · `flows`, to first order."""
        adjoint, changes, last = np.zeros(self._cells), np.zeros(len(self._models) - 1), len(seeds)
        for stretch, stages in zip(self._stretches[::-1], self._stages[::-1], strict=True):
            table, count = stretch.resolvent.table, stretch.weights.shape[-1]
            of_flows = (seeds[last - len(stages) : last] @ self._sinks)[:, table.loss_sinks]
            of_masses = of_flows * (stretch.weights[:, -1] @ table.parts(table.rows[:count])[2])
            given, last, lengths = np.empty_like(stages), last - len(stages), stretch.lengths
            for step in reversed(range(len(stages))):
                solver = self._solver(stretch, stretch.weights[step], float(lengths[step]), transposed=True)
                adjoint += np.bincount(table.loss_cells, of_masses[step], self._cells)
                adjoint, given[step] = reversed_stages(adjoint, solver)
            # The derivative in each rate, at each stage.
            given, (below, above) = given * (DIAGONAL * lengths[:, None, None]), table.pattern.faces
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
        lasts = np.searchsorted(self._ends, self._piece_ends) + 1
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
