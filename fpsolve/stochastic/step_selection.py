"""The Langevin steps of a run, chosen beforehand by pilot runs of a few particles.

The bias is estimated as by Talay and Tubaro, from halved steps along the same Brownian paths. A pilot's particles carry
their Feynman–Kac weights instead of being killed at random, which shows a far smaller bias in the survival.
"""

import math
from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array
from fpsolve.stochastic.brownian_tree import StepBlock
from fpsolve.stochastic.budget import require_affordable
from fpsolve.stochastic.coefficients import Lookup
from fpsolve.stochastic.heun import MOVES, ROUNDS, TOTAL_STIFFNESS, WHOLE_STEPS
from fpsolve.stochastic.langevin import BLOCK, Langevin
from fpsolve.stochastic.random_numbers import split_key

PILOT_SIZE = 1024  # the most particles in a run that tries a step
_BIAS = 0.4  # allowed, in standard errors of the whole cloud
_CHANCE = 3.0  # standard errors of a pilot's difference that may be luck
_FULL_CLOCK = 15.0  # a pilot's particle is dropped once its weight is below exp(−this)
_FEWEST = 16  # survivors from which anything is learnt
_STEPS_TO_FORECAST = 5000  # steps before a pilot's cost is extrapolated


class EqualSteps(NamedTuple):
    """A stretch of time in equal steps."""

    begin: float
    end: float
    steps: int

    def blocks(self, key: int, size: int) -> Iterator[StepBlock]:
        step = (self.end - self.begin) / self.steps
        for first in range(0, self.steps, size):
            steps = min(size, self.steps - first)
            yield StepBlock(self.begin + first * step, step, steps, split_key(key, self.begin, first))


def select_steps(langevin: Langevin, start: Array, stops: Array, count: int, key: int) -> list[EqualSteps]:
    """First each stretch gets steps that resolve the coefficients. Then all shrink until halving them shows no bias."""
    start = np.vstack([start, np.full(start.shape[1], _FULL_CLOCK)])
    pilot, x, plan, clouds = _PilotRun(langevin, count, float(stops[-1]), key), start, [], []
    for begin, end in zip([0.0, *stops[:-1].tolist()], stops.tolist(), strict=True):
        least = (end - begin) / langevin.usual_step(x[:-1, ~np.isnan(x[0])])
        if not langevin.process.terms.is_autonomous:
            least = max(least, (end - begin) / stops[-1] / langevin.tolerance, 2)
        steps = max(math.ceil(min(least, 1e18)), 1)
        while True:
            cloud, excess = pilot.run(x, EqualSteps(begin, end, steps), strict=True)
            if excess <= 1 and langevin.process.terms.flux.tensor:
                # Where noise arrives through the drift, as from a velocity to a position, n steps miss 1/(4n²) of the
                # variance that it adds. Halving cannot show that, since the paths then differ by far more, like 1/n.
                excess = math.sqrt(_growth(x[:-1], cloud[:-1], langevin.process.space)) / (langevin.tolerance * steps)
            if excess <= 1:
                break
            steps = math.ceil(steps * excess * 1.1)
        plan.append(EqualSteps(begin, end, steps))
        clouds.append(x := cloud)
    while True:
        x, excess, pilot.done = start, 0.0, np.zeros(4)
        for stretch, cloud in zip(plan, clouds, strict=True):
            x = pilot.run(x, stretch, halve=True)[0]
            excess = max(excess, _bias(cloud, x, langevin.process.cells) * math.sqrt(count) / _BIAS)
        if excess <= 1:
            return plan
        plan = [stretch._replace(steps=math.ceil(stretch.steps * min(1.2 * math.sqrt(excess), 8))) for stretch in plan]
        x, pilot.done = start, np.zeros(4)
        clouds = [x := pilot.run(x, stretch)[0] for stretch in plan]


class _PilotRun:
    def __init__(self, langevin: Langevin, count: int, end: float, key: int) -> None:
        self._langevin, self._count, self._end, self._key, self.done = langevin, count, end, key, np.zeros(4)

    def run(self, x: Array, stretch: EqualSteps, *, halve: bool = False, strict: bool = False) -> tuple[Array, float]:
        """The cloud at the stretch's end. If `strict` it may stop early, with the factor by which steps must shrink."""
        langevin, x, ids, counters, taken = self._langevin, x.copy(), np.arange(x.shape[1]), np.zeros(4), 0
        if langevin.process.terms.conserves_mass:  # otherwise the cloud may soon be gone
            require_affordable(stretch.steps, stretch.steps * self._count)
        for block in stretch.blocks(self._key, langevin.steps_per_block):
            counters, taken = counters + langevin.advance(x, ids, block, halve=halve), taken + block.steps
            if strict and (taken % BLOCK == 0 or taken == stretch.steps):
                stiffness = counters[TOTAL_STIFFNESS] / max(counters[WHOLE_STEPS], 1)
                stiffness *= min(1, 8 * taken / stretch.steps + 0.1)  # a brief one is left to the halving of steps
                if (excess := math.sqrt(stiffness) / langevin.tolerance) > 1:
                    return x, excess
            if not (alive := 1 - np.isnan(x[0]).mean()):
                break
            if (work := self.done + counters)[ROUNDS] > _STEPS_TO_FORECAST and not halve:
                work *= 1 + (self._end / (block.begin + block.steps * block.step) - 1) * alive
                require_affordable(work[ROUNDS], work[MOVES] * self._count / len(ids))
        self.done = self.done + counters
        return x, 0.0


def _growth(before: Array, after: Array, space: Space) -> float:
    """The largest share of a cloud's variance, in any direction, that is new."""
    if (alive := ~np.isnan(after[0])).sum() < _FEWEST:
        return 0.0
    covariances = []
    for x in (before[:, alive], after[:, alive]):
        offsets = (space.nearest_image(x.T - x[:, 0]) / space.lengths).T
        covariances.append(np.cov(offsets) + 1e-14 * np.eye(len(x)))
    return max(1 - float(eigh(*covariances, eigvals_only=True)[0]), 0.0)


def _bias(coarse: Array, fine: Array, cells: Lookup) -> float:
    """The largest difference in a statistic that luck does not explain, over that statistic's spread."""
    both = np.stack([coarse, fine], axis=1)
    alive = ~np.isnan(both[0])
    if alive[1].sum() < _FEWEST:
        return 0.0
    scores, space = [], cells.space
    offsets = space.nearest_image(both[:-1].T - fine[:-1, alive[1].argmax()]).T
    for x, periodic, length, finest in zip(offsets, space.periodic, space.lengths, cells.finest, strict=True):
        if periodic and np.nanmax(np.abs(x)) > length / 4:
            turn = 2 * np.pi * x / length
            scores += [np.cos(turn), np.sin(turn)]
        else:
            scores.append((x - np.nanmean(x[1])) / max(np.nanstd(x[1]), 1e-3 * finest))
    products = [a * b for a, b in combinations_with_replacement(scores, 2)]
    statistics = np.nan_to_num(np.array([alive, *scores, *products]))
    weighted = statistics * np.exp(both[-1] - _FULL_CLOCK)
    differences = weighted[:, 0] - weighted[:, 1]
    variances = (weighted * statistics)[:, 1].mean(axis=1) - weighted[:, 1].mean(axis=1) ** 2
    sure = np.abs(differences.mean(axis=1)) - _CHANCE * differences.std(axis=1) / math.sqrt(coarse.shape[1])
    return float((4 / 3 * sure / np.sqrt(np.maximum(variances, 0.01))).max())
