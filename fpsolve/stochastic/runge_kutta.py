"""Deterministic paths by an embedded Runge–Kutta pair, each path with steps of its own.

The pair is Dormand–Prince 5(4) at tight tolerances, and otherwise Bogacki–Shampine 3(2). Both are explicit. The steps
follow the elementary controller, as in `integrators.controller`, but here as an array: under one step for all, each
path that meets a wall or a trap would hold up every other.
"""

from dataclasses import dataclass

import numpy as np

from fpsolve.runtime.arrays import Array
from fpsolve.stochastic.budget import require_affordable
from fpsolve.stochastic.ito_process import Evaluator, ItoProcess
from fpsolve.stochastic.walls import Walls, mirrored_axes

_STEPS_TO_FORECAST = 5000  # steps before the cost is extrapolated
_ZIGZAG = 3e-4  # of the box
_FARTHEST = 1 / 16  # of the box in one step, so that no narrow feature is leapt over


@dataclass(frozen=True, eq=False)
class PathIntegrator:
    """The rows of a state are the axes, perhaps log P, and under killing the clock. `rates` gives their change.

    `tolerance` bounds a step's error, in units of the box and of log P. A path ends when its clock runs out, or on
    a wall that absorbs or whose `reactions` are not 0 there.
    """

    rates: Evaluator
    reactions: Evaluator
    process: ItoProcess
    walls: Walls
    tolerance: float

    def advance(self, state: Array, begin: float, end: float, count: int) -> None:
        """In place. `count` is the size of the whole cloud."""
        from scipy.integrate import RK23, RK45

        process, space, shares_time = self.process, self.process.space, self.process.shares_time
        ndim, pair = space.ndim, RK45 if self.tolerance < 1e-8 else RK23
        scale = np.c_[np.append(space.lengths, [10.0] * (len(state) - ndim))]
        has_traps = not all(rate.is_uniform for rate in (process.killing, *process.reactions))
        farthest = min(_FARTHEST, 2 / max(space.extent)) if has_traps else _FARTHEST
        has_mirrors = bool(process.terms.flux.velocity_axes)
        logs = slice(ndim, -1 if process.sde.killing else None)
        ids = np.flatnonzero(~np.isnan(state[0]))
        now, time, span = state[:, ids], np.full(len(ids), begin), end - begin
        steps, taken = np.full(len(ids), span), 0

        def at(evaluate: Evaluator, x: Array, times: Array) -> Array:
            times = times.clip(begin + 1e-11 * span, end - 1e-11 * span)  # a coefficient may jump at either end
            return evaluate(x, float(times[0]) if shares_time else times)

        first, held = at(self.rates, now[:ndim], time) if len(ids) else now, np.zeros((ndim, len(ids)), bool)
        while len(ids):
            speeds = np.abs(np.where(held, 0, first[:ndim]) / scale[:ndim]).max(axis=0)
            steps = np.minimum(np.minimum(steps, end - time), np.maximum(farthest / speeds, 1e-6 * span))
            steps = np.full(len(ids), steps.min()) if shares_time else steps
            stages = np.empty((pair.n_stages + 1, *now.shape))
            stages[0] = first
            for stage, (row, share) in enumerate(zip([*pair.A[1:], pair.B], [*pair.C[1:], 1], strict=True), 1):
                change = np.tensordot(row[:stage], stages[:stage], 1) * steps
                probe = self.walls.slide(now[:ndim], change[:ndim], absorb=False)
                last = at(self.rates, probe.ends, time + share * steps)
                stages[stage] = probe.pulled_back(last, first)
                if has_mirrors:  # the step goes straight on, into the mirror image of the domain
                    stages[stage] = np.where(mirrored_axes(probe.events, len(last)), -last, last)
            places, touched, local_times, _ = self.walls.slide(now[:ndim], change[:ndim])
            stopped = (touched > 0) & (np.abs(now[:ndim] + change[:ndim] - places) > 1e-9 * scale[:ndim])  # by axis
            mirrored = mirrored_axes(touched, ndim)
            stopped &= ~mirrored
            misses = np.abs(np.tensordot(pair.E, stages, 1))
            misses[ndim:, steps < 1e-12 * span] = 0  # no step resolves the edge of a strong trap
            # A wall takes up the push towards it, which therefore must not cancel a later pull away.
            turn = np.minimum(stages[:, :ndim].max(axis=0), -stages[:, :ndim].min(axis=0)).clip(0)
            misses[:ndim] += turn * (stopped | held)
            errors = (misses * steps / scale).max(axis=0) / self.tolerance
            # Where a velocity jumps and points at the jump from both sides, a path can only zigzag along it.
            trapped = (turn * ~(stopped | held | mirrored)).any(axis=0) & (errors > 1e3)
            errors[trapped & (speeds * steps < _ZIGZAG)] = 0.3
            errors = np.full(len(ids), errors.max()) if shares_time else errors
            good = errors <= 1
            after, has_ended = np.vstack([places, now[ndim:] + change[ndim:]]), np.isnan(places[0])
            after[logs, stopped.any(axis=0)] = np.inf  # mass that runs into a wall piles up there
            if local_times.any():
                has_ended |= (local_times * at(self.reactions, probe.ends, time + steps) > 0).any(axis=0)
            if process.sde.killing:
                has_ended |= after[-1] < 0
            after[:, has_ended] = np.nan
            now, first = np.where(good, after, now), np.where(good, last, first)
            held = np.where(good, stopped, held)
            done = good & ((steps >= end - time) | np.isnan(now[0]))
            time = time + steps * good
            steps = steps * np.nan_to_num(0.85 * errors ** (-1 / pair.order), nan=0.2).clip(0.2, 5)
            if done.any():
                state[:, ids[done]] = now[:, done]
                ids, now, first, held, time, steps = (a[..., ~done] for a in (ids, now, first, held, time, steps))
            if (taken := taken + pair.n_stages) > _STEPS_TO_FORECAST * pair.n_stages and len(ids):
                needed = taken * span / max(time.min() - begin, 1e-30 * span)
                require_affordable(needed, needed * count * len(ids) / state.shape[1])
