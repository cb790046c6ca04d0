"""The stochastic Heun method, a predictor and a corrector, for one round of moves; and a compiled loop of rounds.

The predictor is an Euler–Maruyama step. For additive noise the method has weak order 2 and strong order 1, and it is
stable where a step times the drift's rate of change is below 2. A path's hazard is integrated by the same trapezoidal
rule. So `rates` have a row for each axis of the drift, then one for each Robin wall, and then one for any killing.
"""

import math
from typing import NamedTuple

import numpy as np

from fpsolve.expressions.bytecode import Bytecode, evaluate, workspace
from fpsolve.runtime.arrays import Array, kernel, unsigned
from fpsolve.stochastic.brownian_bridge import MIRRORED, PASSED, Axes, WallArrays, displace
from fpsolve.stochastic.brownian_tree import Substeps, Walk, accept_or_halve, next_substeps, places_of
from fpsolve.stochastic.cell_lookup import cells_holding

# The entries of `counters`, of which the last sums over the steps that were not halved. A move's stiffness is the
# square of its step times the drift's rate of change over it.
ROUNDS, MOVES, WHOLE_STEPS, TOTAL_STIFFNESS = range(4)
_LANES = 520  # particles in a compiled round, whose arrays then stay in the cache
_BOUNCE_DEPTH = 5  # halvings of a step that meets a specular wall
_MAX_ROUNDS = 5000  # in one call, which nothing can interrupt


class StepLimits(NamedTuple):
    """When a step is halved: if it is longer than its cell allows, or its stiffness is too high."""

    longest: Array  # by cell
    shortest: float  # of those
    max_stiffness: float


@kernel
def _propose(walk: Walk, chosen: Array, walls: WallArrays, bounds: StepLimits) -> Substeps:
    x, longest = places_of(walk, chosen), np.full(len(chosen), np.inf)
    if walk.block.step > bounds.shortest:
        cells = cells_holding(x, walls.edges, walls.counts)
        for k in range(len(cells)):
            longest[k] = bounds.longest[unsigned(cells[k])]
    return next_substeps(walk, chosen, x, longest)


@kernel
def predict(moves: Substeps, drift: Array, root: Array) -> tuple[Array, Array]:
    """Euler's step: the drift's shift, and the noise's increment."""
    (ndim, count), steps, noise = moves.x.shape, moves.steps, moves.noise
    shift, increment = np.empty((ndim, count)), np.zeros((ndim, count))
    for axis in range(ndim):
        for other in range(axis + 1):
            if root.shape[2] > 1:
                for i in range(count):
                    increment[axis, i] += root[axis, other, i] * noise[other, i]
            else:
                entry = root[axis, other, 0]
                for i in range(count):
                    increment[axis, i] += entry * noise[other, i]
        for i in range(count):
            shift[axis, i], increment[axis, i] = drift[axis, i] * steps[i], increment[axis, i] * math.sqrt(steps[i])
    return shift, increment


@kernel
def correct(
    moves: Substeps, axes: Axes, shift: Array, later: Array, guess: Array, events: Array, diffusion: Array
) -> Array:
    """Makes `shift` the mean of both ends', and gives the stiffnesses. Lengths count in cells, as units may differ."""
    x, steps, varies = moves.x, moves.steps, diffusion.shape[2] > 1
    stiffness, travel = np.zeros(len(steps)), np.full(len(steps), 1e-4)
    for i in range(len(steps) if axes.velocities.max() >= 0 else 0):
        for axis in range(len(x) if events[i] >= MIRRORED else 0):
            if events[i] & (MIRRORED << axis):  # the step goes straight on, into the mirror image of the domain
                later[axis, i], stiffness[i] = -later[axis, i], _bounce_stiffness(moves.depths[i])
    for axis in range(len(x)):
        scale, period, usual = axes.per_cell[axis] ** 2, axes.periods[axis], diffusion[axis, axis, 0]
        for i in range(len(steps)):
            change = later[axis, i] * steps[i] - shift[axis, i]
            shift[axis, i] += change / 2
            stiffness[i] += scale * change * change * (events[i] < PASSED)
        for i in range(len(steps)):
            way, noise = abs(guess[axis, i] - x[axis, i]), diffusion[axis, axis, i] if varies else usual
            travel[i] += scale * max(min(way, period - way) ** 2, noise * steps[i])
    for i in range(len(steps)):
        stiffness[i] /= travel[i]
    return stiffness


@kernel
def finish(
    walk: Walk, chosen: Array, moves: Substeps, axes: Axes, bounds: StepLimits,
    ends: Array, met: Array, contacts: Array, rates: Array, later: Array, stiffness: Array, counters: Array,
) -> int:  # fmt: skip
    """Takes the corrected steps, as the walls have displaced them, and returns what `accept_or_halve` does."""
    for i in range(len(met) if axes.velocities.max() >= 0 else 0):
        if met[i] >= MIRRORED:
            stiffness[i] += _bounce_stiffness(moves.depths[i])
    hazards = np.zeros(len(chosen) if len(rates) > len(ends) else 0)
    for sink, row in enumerate(range(len(ends), len(rates))):
        exposure = contacts[sink] if sink < len(contacts) else moves.steps
        for i in range(len(hazards)):
            hazards[i] += (rates[row, i] + later[row, i]) / 2 * exposure[i]
    depths, whole, total = moves.depths, 0, 0.0
    for i in range(len(depths)):
        whole, total = whole + (depths[i] == 0), total + (depths[i] == 0) * min(stiffness[i], bounds.max_stiffness)
    for entry, amount in enumerate((1.0, float(len(chosen)), float(whole), total)):
        counters[entry] += amount
    return accept_or_halve(walk, chosen, moves.depths, ends, hazards, stiffness, bounds.max_stiffness)


@kernel
def compiled_rounds(
    walk: Walk, active: Array, walls: WallArrays, bounds: StepLimits,
    code: Bytecode, noise: Bytecode, diffusion: Array, counters: Array,
) -> None:  # fmt: skip
    """On a grid, for additive noise: a constant `diffusion`, or if that is empty, the values of `noise`.

    It stops short of a round in which a rate is not finite.
    """
    axes, ndim, left, lanes = walls.axes, len(walk.x), len(active), min(len(active), _LANES)
    values, noise_values = workspace(code, lanes), workspace(noise, lanes)
    is_constant, root = diffusion.size > 0, cholesky(diffusion)
    for _ in range(_MAX_ROUNDS):
        if not left:
            break
        first = max(left - _LANES, 0)
        chosen = active[first:left]
        moves = _propose(walk, chosen, walls, bounds)
        rates = evaluate(code, values, moves.x, moves.times[0])
        if not is_constant:
            middles = (moves.times[0] + moves.times[1]) / 2
            diffusion = evaluate(noise, noise_values, moves.x, middles).reshape(ndim, ndim, len(chosen))
            root = cholesky(diffusion)
        if not (_is_finite(rates) and _is_finite(diffusion)):
            break
        (shift, increment), x, steps, seeds = predict(moves, rates, root), moves.x, moves.steps, moves.seeds
        guess, events, _ = displace(walls, walls.reflecting_rules, x, shift, increment, diffusion, steps, seeds)
        later = evaluate(code, values, guess, moves.times[1])
        if not _is_finite(later):
            break
        stiffness = correct(moves, axes, shift, later, guess, events, diffusion)
        ends, met, contacts = displace(walls, walls.rules, x, shift, increment, diffusion, steps, seeds)
        left = first + finish(walk, chosen, moves, axes, bounds, ends, met, contacts, rates, later, stiffness, counters)


@kernel
def cholesky(diffusion: Array) -> Array:
    """The lower triangular B with B Bᵀ = 2D, as (axis, axis, point). D may be singular."""
    root, count = np.zeros(diffusion.shape), diffusion.shape[2]
    for j in range(len(root)):
        for i in range(j, len(root)):
            for n in range(count):
                rest = 2 * diffusion[i, j, n]
                for k in range(j):
                    rest -= root[i, k, n] * root[j, k, n]
                if i == j:
                    root[j, j, n] = math.sqrt(rest) if rest > 1e-12 * abs(diffusion[j, j, n]) else 0.0
                elif root[j, j, n] > 0:
                    root[i, j, n] = rest / root[j, j, n]
    return root


@kernel
def _bounce_stiffness(depth: int) -> float:
    """The force jumps at a mirror, which costs an order. So only a short step may cross one."""
    return math.inf if depth < _BOUNCE_DEPTH else 0.0


@kernel
def _is_finite(values: Array) -> bool:
    flat, total = values.ravel(), 0.0
    for i in range(len(flat)):
        total += flat[i]
    return math.isfinite(total)
