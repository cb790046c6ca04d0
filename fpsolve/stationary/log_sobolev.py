"""The best rate in KL(t) ≤ exp(−αt) KL(0): the (modified) logarithmic Sobolev constant α of a Markov chain.

It is the infimum over all densities of the dissipation −d KL/dt over KL. That ratio is not convex, so Newton's method
descends from several starts. The unknown is u = log(P/q), and all that is summed over the cells is first taken per unit
of their mass, so that q may underflow. The dissipation's Hessian is a generator, which the GTH factorisation solves
with relative accuracy behind any barrier.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from fpsolve.discretisation.scheme import Scheme
from fpsolve.errors import SolverError
from fpsolve.generators.generator import Generator
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array

_MODES = 5
_FLAT = 1e-13  # a step in u below this share of it is round-off
_STEEPEST = 200  # step in u
_CLIFF = 600  # step in log q
_NEAR = 2e-3  # a size of u from which the ratio is that of the limit P → q
_TOLERANCE = 1e-7
_MOST_ITERATIONS, _MOST_INNER = 80, 12


class Trial(NamedTuple):
    """A density, as u with Σ q exp(u) = 1."""

    ratio: float
    u: Array
    masses: Array
    kl: float

    @property
    def is_near_equilibrium(self) -> bool:
        squares = self.masses * self.u**2
        return bool(squares @ np.abs(self.u) < _NEAR * squares.sum())


class LogSobolev:
    """On the connected `cells` of a scheme, with these logarithms of the steady masses.

    Diffusion dissipates by the same form whatever the drift, so each of its links counts with the Scharfetter–Gummel
    conductance of q. A jump of any other term counts with its own steady flows.
    """

    def __init__(self, scheme: Scheme, log_steady: Array, cells: Array) -> None:
        generator, self.cells = scheme.generator, cells
        self._generator, self.space = generator.with_exchange([]), scheme.space
        faces = generator.open_faces[np.isin(generator.faces[0][generator.open_faces], cells)]
        self._faces, logs = faces, log_steady - np.logaddexp.reduce(log_steady[cells])
        below, above = (ends[faces] for ends in generator.faces)
        volumes, is_flux = self.space.volumes, scheme.flux_faces[faces]
        there, back = generator.forward[faces], generator.backward[faces]
        with np.errstate(all="ignore"):
            step = logs[below] - logs[above] - np.log(volumes[below] / volumes[above])
            noise = _noise(there * volumes[below], back * volumes[above], step)
            of_flux = logs[below] + np.log(noise / volumes[below]) + _log_bernoulli(step)
            flows = [
                np.where(is_flux, of_flux, logs[ends] + np.log(rates))
                for ends, rates in ((below, there), (above, back))
            ]
            both = np.logaddexp(*flows)
        used = (both > -np.inf) & np.isin(above, cells)
        for face in np.flatnonzero(is_flux & (noise == 0) & np.isfinite(step)):
            place = scheme.parts[0].space.describe_cell(int(below[face]) % scheme.parts[0].space.size)
            cause = f"at {place} the noise is lost beside the drift; where it is absent the best rate is 0"
            raise SolverError(f"{cause}, and where it is only weak it needs more cells", "analysis.best_rate")
        self._faces, below, above, both = faces[used], below[used], above[used], both[used]
        self._log_steady, self._shares = logs[cells], np.where(is_flux[used], 0.5, np.exp(flows[0][used] - both))
        self._rates = np.exp(np.minimum(both - logs[below], 600)), np.exp(np.minimum(both - logs[above], 600))
        self._ends, self._steady = (np.searchsorted(cells, below), np.searchsorted(cells, above)), np.exp(logs[cells])
        self._gth: GTHSolver | None = None

    @cached_property
    def symmetrised(self) -> Generator:
        """The chain whose Dirichlet form is the dissipation's limit as P → q, over 2."""
        return self._chain(self._rates[0] / 2, self._rates[1] / 2)

    def _chain(self, there: Array, back: Array) -> Generator:
        rates = np.zeros((2, len(self._generator.forward)))
        rates[:, self._faces] = there, back
        return self._generator.with_face_rates(*rates)

    def trial(self, u: Array) -> Trial:
        logs = self._log_steady + u
        weights = np.exp(logs - logs.max())
        u, masses = u - (logs.max() + np.log(weights.sum())), weights / weights.sum()
        series = masses * u**2 * (1 / 2 - u * (1 / 6 - u * (1 / 24 - u / 120)))
        kl = float(np.where(np.abs(u) < 1e-2, series, masses * u - masses + self._steady).sum())
        steps, (low, high), shares = self._steps(u), self._ends, self._shares
        falls, size = steps > 0, np.abs(steps)
        top = np.where(falls, masses[low] * self._rates[0], masses[high] * self._rates[1])
        drop, down = -np.expm1(-size), np.where(falls, shares, 1 - shares)
        dissipation = top @ (down * (size - drop) + (1 - down) * (drop - size * (1 - drop)))
        return Trial(float(dissipation / kl) if kl > 0 else np.inf, u, masses, kl)

    def _steps(self, u: Array) -> Array:
        below, above = u[self._ends[0]], u[self._ends[1]]
        return np.where(np.abs(below - above) > _FLAT * np.abs(below), below - above, 0)

    def descend(self, u: Array, hopeless: float = np.inf) -> Trial:
        """To a local minimum, or next to q. It gives up early on a ratio that stays above the `hopeless` one."""
        trial, slow = self.trial(u), 0
        for iteration in range(_MOST_ITERATIONS):
            if trial.is_near_equilibrium or not 0 < trial.ratio < np.inf or (iteration > 5 and trial.ratio > hopeless):
                break
            before, trial = trial, self._line_search(trial, self._newton_step(trial))
            slow = slow + 1 if trial.ratio > before.ratio * (1 - _TOLERANCE * (1 + iteration / 4) ** 2) else 0
            if slow == 2 or trial is before:
                break
        return trial

    def _newton_step(self, trial: Trial) -> Array:
        """δP/P, by conjugate gradients that stop where the curvature turns negative (Steihaug)."""
        (low, high), shares, size = self._ends, self._shares, len(trial.u)
        ratio, masses, steps = trial.ratio, trial.masses, self._steps(trial.u).clip(-_STEEPEST, _STEEPEST)
        falls, rises = np.expm1(-steps), np.expm1(steps)
        residual = ratio * trial.u - np.bincount(low, self._rates[0] * (shares * steps - (1 - shares) * falls), size)
        residual += np.bincount(high, self._rates[1] * ((1 - shares) * steps + shares * rises), size)
        there, back = self._rates[0] * (1 + (1 - shares) * falls), self._rates[1] * (1 + shares * rises)
        self._gth = GTHSolver(self._chain(there, back), like=self._gth)
        factors, whole = self._gth.factors(shift := ratio / 10), np.zeros(self.space.size)

        def projected(x: Array) -> Array:
            return x - masses @ x

        def preconditioned(x: Array) -> Array:
            whole[self.cells] = x
            return projected(factors.solve(whole, transposed=True)[self.cells])

        # `pushed` is the shifted Hessian of the dissipation times the direction, which the recurrence gives for free.
        pushed = residual = projected(residual)
        direction, step = preconditioned(residual), np.zeros(size)
        first = product_before = masses @ (residual * direction)
        for inner in range(_MOST_INNER):
            curved = pushed - (shift + ratio) * direction
            if not (curvature := masses @ (direction * curved)) > 0:
                return step + direction if inner else direction
            step += product_before / curvature * direction
            residual = residual - product_before / curvature * curved
            turned = preconditioned(residual)
            if (overlap := masses @ (residual * turned)) < 1e-3 * first:
                break
            direction, pushed = (
                turned + overlap / product_before * direction,
                residual + overlap / product_before * pushed,
            )
            product_before = overlap
        return step

    def _line_search(self, trial: Trial, step: Array) -> Trial:
        """Along a line in u, which suits a shift through the tails; or in √P, which suits a flow over a barrier."""

        def in_root(length: float) -> Trial:
            half = length * step / 2
            return self.trial(
                trial.u
                + 2 * np.where(half > -0.5, np.log1p(np.maximum(half, -0.5)), -np.log(-4 * np.minimum(half, -0.5)))
            )

        def in_log(length: float) -> Trial:
            return self.trial(trial.u + length * step)

        if not np.isfinite(step).all():
            return trial
        length = min(1, 30 / np.sqrt(trial.masses @ step**2 + 1e-300))
        for _ in range(12):
            found, path = min(((path(length), path) for path in (in_root, in_log)), key=lambda each: each[0].ratio)
            if found.ratio < trial.ratio:
                break
            length /= 4
        else:
            return trial
        while length < 1e6 and (farther := path(length := 2 * length)).ratio < found.ratio:
            found = farther
        return found

    def slow_modes(self, count: int = _MODES) -> Array:
        """(mode, cell), as functions, by subspace iteration. The slowest is first, and is the most accurate."""
        gth, steady = GTHSolver(self.symmetrised), self._steady
        shift = 1e-3 * float(self.symmetrised.exit_rates[self.cells] @ steady) / max(self.space.extent) ** 2
        count, whole = min(count, len(steady) - 1), np.zeros(self.space.size)
        modes = np.random.default_rng(0).standard_normal((count, len(steady)))
        for shrink in (1, 1e-4, 1e-4, 1e-4):
            factors = gth.factors(shift := shift * shrink)
            for _ in range(8 if shrink == 1 else 2):
                for k in range(count if shrink == 1 else 1):
                    whole[self.cells] = modes[k]
                    mode = factors.solve(whole, shift, transposed=True)[self.cells]
                    for other in (np.ones(len(steady)), *modes[:k]) * 2:
                        mode -= (other * mode) @ steady * other
                    modes[k] = mode / (np.sqrt(mode**2 @ steady) or 1)
        return modes

    def starts(self, places: Space) -> Iterator[Trial]:
        """The local minima along some families: √(P/q) linear in a slow mode, and tilts of q in several directions."""
        for mode, sign in product(self.slow_modes(), (1, -1)):
            rising = sign * mode - np.min(sign * mode)
            floors = np.sqrt(rising**2 @ self._steady) * np.append(np.geomspace(30, 0.01, 8), [1e-4, 1e-8])
            yield from self._minima([2 * np.log(rising + floor + 1e-300) for floor in floors])
        points = np.tile(places.flat_points, (self.space.size // places.size, 1))[self.cells]
        shares = (points - places.bounds[:, 0]) / np.maximum(places.lengths, 1e-300)
        axes = [
            np.sin(2 * np.pi * x + np.array([[0], [np.pi / 2]])) if is_ring else x[None]
            for x, is_ring in zip(shares.T, places.periodic, strict=True)
        ]
        directions = np.vstack(axes)
        pairs = [a + sign * b for k, a in enumerate(directions) for b in directions[:k] for sign in (1, -1)]
        steepest = 2 * np.ptp(self._log_steady) + 30
        for direction, sign in product([*directions, *pairs], (1, -1)):
            yield from self._minima([sign * slope * direction for slope in np.geomspace(0.5, steepest, 14)])

    def _minima(self, family: list[Array]) -> Iterator[Trial]:
        trials = [self.trial(u) for u in family]
        ratios = np.array([np.inf, *(each.ratio for each in trials), np.inf])
        is_least = (ratios[1:-1] < ratios[:-2]) & (ratios[1:-1] <= ratios[2:]) & (ratios[1:-1] > 0)
        return (trials[k] for k in np.flatnonzero(is_least))

    def visible(self, trial: Trial) -> Trial:
        """For a density next to q: one of its shape that is as far away as a ratio within 0.4% of its own allows."""
        size = np.sqrt(trial.masses @ trial.u**2) or 1
        farther = (self.trial(trial.u * (amplitude / size)) for amplitude in 0.5 ** np.arange(10))
        return next((each for each in farther if each.ratio <= 1.004 * trial.ratio), trial)


def _noise(a: Array, b: Array, step: Array) -> Array:
    """The conductance D/h of the noise alone, which is the logarithmic mean of a link's Scharfetter–Gummel weights.

    On a steep slope one weight underflows, and the `step` in log q then stands for the logarithm of their ratio.
    """
    mean = np.where(np.abs(a - b) > 1e-6 * (a + b), (a - b) / (np.log(a) - np.log(b)), (a + b) / 2)
    return np.where(np.abs(step) > _CLIFF, (a + b) / np.abs(step), mean)


def _log_bernoulli(x: Array) -> Array:
    return np.log(np.where(np.abs(x) > 1e-12, np.abs(x) / -np.expm1(-np.abs(x)), 1)) - np.maximum(x, 0)
