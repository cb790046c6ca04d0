"""Langevin steps by Platen's explicit scheme of weak order 2, which for additive noise is the stochastic Heun method.

Its strong order is 1 for additive or commutative noise, as on a line. Otherwise it is ½, since random signs stand in
for Lévy's areas. The steps are explicit, so one that is too long for a particle is halved.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fpsolve.runtime.arrays import Array
from fpsolve.stochastic import heun
from fpsolve.stochastic.bessel_steps import take_bessel_steps
from fpsolve.stochastic.brownian_tree import StepBlock, Substeps, Walk, next_substeps, places_of
from fpsolve.stochastic.coefficients import ZERO
from fpsolve.stochastic.ito_process import ItoProcess
from fpsolve.stochastic.mesh_step_limits import longest_mesh_steps
from fpsolve.stochastic.mesh_walls import MeshWalls
from fpsolve.stochastic.random_numbers import normals
from fpsolve.stochastic.step_limits import longest_steps
from fpsolve.stochastic.walls import GridWalls, Walls

BLOCK = 32  # steps


class Langevin:
    """Steps until `end`, with a bias below the sampling error of `count` particles. `times` sample the coefficients.

    Attributes
    ----------
    tolerance
        The step that is wanted, times the rate at which the drift changes.
    """

    def __init__(self, process: ItoProcess, times: list[float], end: float, count: int) -> None:
        # The scheme's error in a well's variance is a quarter of this squared, and the sampling error √(2/count).
        self.process, self.tolerance = process, min(1.2 * count**-0.25, 0.15)
        entries = list(process.diffusion.values())
        noise_changes = any(entry.depends_on_time for entry in entries)
        jumps_change = noise_changes or process.potential.depends_on_time
        self._walls_at: Callable[[float], Walls]
        if process.space.kind == "mesh":
            walls = MeshWalls(process)
            self._walls_at, has_interfaces = lambda time: walls, False
            longest = longest_mesh_steps(process, walls, times, self.tolerance)
        else:
            self._walls_at = walls_at = lru_cache(4)(partial(GridWalls, process))
            moments = [(time, walls_at(time if jumps_change else 0.0)) for time in times]
            has_interfaces = any(walls.has_interfaces for _, walls in moments)
            longest = longest_steps(process, moments, end, self.tolerance)
        self._walls_change = jumps_change and has_interfaces
        self.steps_per_block = 1 if self._walls_change else BLOCK
        self._bounds = heun.StepLimits(longest, float(longest.min()), (5 * self.tolerance) ** 2)
        rates = [*process.drift, *process.reactions, *([] if process.killing is ZERO else [process.killing])]
        self._rates, self._diffusion = process.evaluator(rates), process.evaluator(entries)
        self._codes = process.bytecode(rates), process.bytecode(entries)
        self._is_compiled = process.is_additive and not has_interfaces and all(self._codes)
        self._is_constant = process.is_additive and not noise_changes
        self._constant_noise = self._noise(process.space.flat_points[:1].T, 0.0)

    def usual_step(self, x: Array) -> float:
        """The longest that suits most of these particles."""
        longest = self._bounds.longest[self.process.cells.of(x)]
        return float(np.quantile(longest, 0.5, method="lower")) if x.size else math.inf

    def advance(self, state: Array, ids: Array, block: StepBlock, *, halve: bool = False) -> Array:
        """In place; NaN where a path has ended. With `halve`, none takes a step whole. Returns the work's counters."""
        walls = self._walls_at(block.begin + block.step / 2 if self._walls_change else 0.0)
        walk, counters = Walk.through(block, state, ids, int(halve)), np.zeros(4)
        (code, noise), diffusion = self._codes, self._constant_noise[0] if self._is_constant else np.zeros((0, 0, 0))
        while len(active := walk.unfinished()):
            if code and noise and self._is_compiled and isinstance(walls, GridWalls):
                heun.compiled_rounds(walk, active, walls.layout, self._bounds, code, noise, diffusion, counters)
                active = walk.unfinished()
            if len(active):
                self._round(walk, active, walls, counters)
        return counters

    def _round(self, walk: Walk, chosen: Array, walls: Walls, counters: Array) -> None:
        """One move each, for any coefficients."""
        process, bounds, x = self.process, self._bounds, places_of(walk, chosen)
        moves = next_substeps(walk, chosen, x, bounds.longest[process.cells.of(x)])
        if process.shares_time:  # the earliest go first, and of those the longest, which may yet be halved
            first = np.flatnonzero(walk.ticks[chosen] == walk.ticks[chosen].min())
            first = first[moves.depths[first] == moves.depths[first].min()]
            chosen, moves = chosen[first], Substeps(*(each.take(first, -1) for each in moves))
        soon, late = moves.times[:, 0] if process.shares_time or process.terms.is_autonomous else moves.times
        here = walls.sample_points(moves.x)
        diffusion, root = self._constant_noise if self._is_constant else self._noise(here, (soon + late) / 2)
        rates = self._rates_at(walls, here, soon)
        shift, increment = heun.predict(moves, rates, root)
        guess = walls.displace(moves.x, shift, increment, diffusion, moves.steps, moves.seeds, absorb=False)
        later = guess.pulled_back(self._rates_at(walls, walls.sample_points(guess.ends), late), rates)
        stiffness = heun.correct(moves, walls.axes, shift, later, guess.ends, guess.events, diffusion)
        if not process.is_additive:
            increment += self._platen_terms(walls, here, moves, root, shift, (soon + late) / 2)
        if process.edges:
            middles = np.broadcast_to((soon + late) / 2, len(chosen))

            def coefficients(x: Array, paths: Array) -> tuple[Array, Array]:
                time = float(middles[0]) if process.shares_time else middles[paths]
                return self._rates(x, time), self._noise(x, time)[0]

            take_bessel_steps(process, moves, shift, increment, diffusion, coefficients)
        found = walls.displace(moves.x, shift, increment, diffusion, moves.steps, moves.seeds, absorb=True)
        heun.finish(walk, chosen, moves, walls.axes, bounds, *found[:3], rates, later, stiffness, counters)

    def _rates_at(self, walls: Walls, x: Array, time: Any) -> Array:
        rates, reactions = self._rates(x, time), self.process.reactions
        if not all(each.is_uniform for each in reactions) and (contacts := walls.contact_points(x)) is not x:
            rows = slice(len(x), len(x) + len(reactions))
            rates[rows] = self._rates(contacts, time)[rows]
        return rates

    def _noise(self, x: Array, time: Any) -> tuple[Array, Array]:
        """D and √(2D) as (axis, axis, point), with one point if the noise is additive and all share their time."""
        points = x[:, : np.size(time)] if self.process.is_additive else x
        diffusion = self._diffusion(points, time).reshape(len(x), len(x), -1)
        return diffusion, heun.cholesky(diffusion)

    def _platen_terms(self, walls: Walls, x: Array, moves: Substeps, root: Array, shift: Array, time: Any) -> Array:
        """What the noise's change along the step adds to the increment."""
        ndim, noise, scale = len(x), moves.noise, np.sqrt(moves.steps)
        signs = np.sign(normals(0, moves.seeds, ndim * (ndim - 1) // 2))  # these stand in for Lévy's areas
        total, smooth = np.zeros(x.shape), np.ones(x.shape[1], bool)
        for r in range(ndim):
            sides = []
            for way in (1, -1):
                probe, events, *_ = walls.slide(x, shift / ndim + way * scale * root[:, r], absorb=False)
                sides.append(self._noise(walls.sample_points(probe), time)[1])
                smooth &= events == 0
            pairs = noise * noise[r]
            for j in range(ndim):
                pairs[j] += -1 if j == r else np.sign(j - r) * signs[max(j, r) * (max(j, r) - 1) // 2 + min(j, r)]
            total += np.einsum("ijn,jn->in", sides[0] + sides[1] - 2 * root, noise)
            total += np.einsum("ijn,jn->in", sides[0] - sides[1], pairs)
        return total * (smooth * scale / 4)
