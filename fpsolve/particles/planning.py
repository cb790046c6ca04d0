"""The Langevin steps of a run, chosen beforehand by trial runs of a few particles."""

import math
from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from fpsolve.arrays import Array
from fpsolve.geometry.lattice import Lattice
from fpsolve.particles.budget import require_affordable
from fpsolve.particles.langevin import Langevin, Tally
from fpsolve.particles.streams import branch

TRIAL_SIZE = 1024
_BIAS = 0.4  # allowed, in standard errors of the whole cloud
_CHANCE = 3.0  # standard errors of a trial's difference that may be luck
_WINDOW = 32  # steps over which the strain is averaged
_PATIENCE = 5000  # steps before a trial's cost is extrapolated


class Leg(NamedTuple):
    """A stretch of time in equal steps."""

    begin: float
    end: float
    steps: int

    def each(self, key: int) -> Iterator[tuple[float, float, int]]:
        """Each step's start, length and key."""
        length = (self.end - self.begin) / self.steps
        return ((self.begin + k * length, length, branch(key, self.begin, k)) for k in range(self.steps))


def plan_legs(langevin: Langevin, start: Array, stops: Array, count: int, key: int) -> list[Leg]:
    """First each leg gets steps that resolve the coefficients. Then all shrink until halving them shows no bias."""
    trial, x, legs, clouds = _Trial(langevin, count, float(stops[-1]), key), start, [], []
    for begin, end in zip([0.0, *stops[:-1].tolist()], stops.tolist(), strict=True):
        least = (end - begin) / langevin.usual_step(x[:, ~np.isnan(x[0])])
        if langevin.motion.terms.is_driven:
            least = max(least, (end - begin) / stops[-1] / langevin.fineness, 2)
        steps = max(math.ceil(min(least, 1e18)), 1)
        while (tried := trial.run(x, Leg(begin, end, steps), strict=True))[1] > 1:
            steps = math.ceil(steps * tried[1] * 1.1)
        legs.append(Leg(begin, end, steps))
        clouds.append(x := tried[0])
    while True:
        x, excess, trial.done = start, 0.0, Tally()
        for leg, cloud in zip(legs, clouds, strict=True):
            x = trial.run(x, leg, halve=True)[0]
            excess = max(excess, _bias(cloud, x, langevin.motion.lattice) * math.sqrt(count) / _BIAS)
        if excess <= 1:
            return legs
        legs = [leg._replace(steps=math.ceil(leg.steps * min(1.2 * math.sqrt(excess), 8))) for leg in legs]
        x, trial.done = start, Tally()
        clouds = [x := trial.run(x, leg)[0] for leg in legs]


class _Trial:
    def __init__(self, langevin: Langevin, count: int, end: float, key: int) -> None:
        self._langevin, self._count, self._end, self._key, self.done = langevin, count, end, key, Tally()

    def run(self, x: Array, leg: Leg, *, halve: bool = False, strict: bool = False) -> tuple[Array, float]:
        """The cloud at the leg's end. If `strict` it may stop early, with the factor by which steps must shrink."""
        ids, size = np.flatnonzero(~np.isnan(x[0])), x.shape[1]
        ends, x, tally, done = np.full(x.shape, np.nan), x[:, ids], Tally(), self.done
        if len(ids) and not self._langevin.absorbs:  # otherwise the cloud may soon be gone
            require_affordable(leg.steps, leg.steps * self._count)
        for number, (time, step, key) in enumerate(leg.each(self._key), 1):
            if not len(ids):
                break
            x = self._langevin.advance(x, ids, time, step, key, tally, halve=halve)
            alive = ~np.isnan(x[0])
            x, ids = x[:, alive], ids[alive]
            if strict and (number % _WINDOW == 0 or number == leg.steps):
                # A brief strain is left to the halving of single steps.
                seen = tally.strain / max(tally.strained, 1) * min(1, 8 * number / leg.steps + 0.1)
                if (excess := math.sqrt(seen) / self._langevin.fineness) > 1:
                    return ends, excess
            if (steps := done.steps + tally.steps) > _PATIENCE and not halve:
                ahead = 1 + (self._end / (time + step) - 1) * len(ids) / size
                require_affordable(steps * ahead, (done.moves + tally.moves) * ahead * self._count / size)
        self.done = Tally(done.steps + tally.steps, done.moves + tally.moves)
        ends[:, ids] = x
        return ends, 0.0


def _bias(coarse: Array, fine: Array, lattice: Lattice) -> float:
    """The largest difference in a statistic that luck does not explain, over that statistic's spread."""
    both = np.stack([coarse, fine], axis=1)
    alive = ~np.isnan(both[0])
    if alive[1].sum() < 16:
        return 0.0
    scores = []
    for line, x in zip(lattice.lines, both, strict=True):
        x = line.nearest_image(x - x[1][alive[1]][0])
        if line.periodic and np.nanmax(np.abs(x)) > line.length / 4:
            turn = 2 * np.pi * x / line.length
            scores += [np.cos(turn), np.sin(turn)]
        else:
            scores.append((x - np.nanmean(x[1])) / max(np.nanstd(x[1]), 1e-3 * line.widths.min()))
    products = [a * b for a, b in combinations_with_replacement(scores, 2)]
    statistics = np.nan_to_num(np.array([alive, *scores, *products]))
    differences = statistics[:, 0] - statistics[:, 1]
    sure = np.abs(differences.mean(axis=1)) - _CHANCE * differences.std(axis=1) / math.sqrt(coarse.shape[1])
    return float((4 / 3 * sure / np.maximum(statistics[:, 1].std(axis=1), 0.1)).max())
