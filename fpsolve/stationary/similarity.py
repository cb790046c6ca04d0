"""A generator under a diagonal similarity, which keeps its eigenvalues and can make them well conditioned.

Under a strong drift the right eigenvectors pile up downstream and the left ones upstream, so the condition numbers
grow exponentially with the Péclet number. The similarity evens that out. It is held in logarithms, since it may span
thousands of orders of magnitude.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fpsolve.linalg.dissection import Adjacency
from fpsolve.linalg.gth import GTHFactors
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.runtime.arrays import Array, kernel

_IMBALANCE = 1e-9  # in the logarithm of a link's two flows, below which they count as equal
_PROBES = 4
_MOST_BALANCINGS = 150
_BALANCED = 6  # the range of a correction to the logarithms that is not worth another


@dataclass(frozen=True, eq=False)
class ShiftInvert:
    """|shift| (L − shift)⁻¹ on the `free` cells. A rate λ becomes the eigenvalue |shift| / (λ − shift)."""

    factors: GTHFactors
    shift: complex
    free: Array

    def __call__(self, vector: Array, *, transposed: bool = False) -> Array:
        if len(vector) == len(self.free):
            return self.factors.solve(vector, abs(self.shift), transposed=transposed)
        return self.factors.solve(_on_all_cells(vector, self.free), abs(self.shift), transposed=transposed)[self.free]

    def rates(self, eigenvalues: Array) -> Array:
        return self.shift + abs(self.shift) / np.where(np.abs(eigenvalues) > 1e-15, eigenvalues, 1e-15).astype(complex)


@dataclass(frozen=True, eq=False)
class ScaledGenerator:
    """L = −A, acting on the masses of the `free` cells divided by exp(`log_scale`)."""

    gth: GTHSolver
    free: Array
    log_scale: Array  # for every cell
    is_symmetric: bool = False

    @classmethod
    def symmetrised(cls, gth: GTHSolver, free: Array) -> "ScaledGenerator | None":
        """For a chain in detailed balance, with or without losses. The scale is √q, found from the rates alone."""
        log_scale = np.zeros(len(free))
        if not _integrate_log_ratios(*gth.dissection[0], log_scale):
            return None
        return cls(gth, free, log_scale, is_symmetric=True)

    def rescaled(self, log_scale: Array) -> "ScaledGenerator":
        return replace(self, log_scale=log_scale, is_symmetric=False)

    @property
    def diagonal(self) -> Array:
        return self.gth.generator.exit_rates

    @cached_property
    def links(self) -> Adjacency:
        links = self.gth.dissection[0]
        differences = np.repeat(self.log_scale, np.diff(links.starts)) - self.log_scale[links.neighbours]
        ratios = np.exp(np.clip(differences, -700, 700))
        return links._replace(outward=links.outward * ratios, inward=links.inward / ratios)

    def __matmul__(self, vector: Array) -> Array:
        from scipy.sparse import csr_array  # which a run with no decay rates need not load

        whole = _on_all_cells(vector, self.free)
        inflow = csr_array((self.links.inward, self.links.neighbours, self.links.starts), (len(whole),) * 2) @ whole
        return (self.diagonal * whole - inflow)[self.free]

    def exit_rate_at(self, vector: Array) -> float:
        """The mean where a vector of length 1 lies. Times the machine's precision, it is the round-off of LU."""
        return float(np.abs(vector) ** 2 @ np.abs(self.diagonal[self.free]))

    def entropy_production(self, right: Array, left: Array) -> float:
        """Of the paths that are never absorbed, given the slowest mode's vectors with left · right = 1."""
        links, right, left = self.links, *(_on_all_cells(np.abs(vector), self.free) for vector in (right, left))
        cells = np.repeat(np.arange(len(self.free)), np.diff(links.starts))
        there = right[cells] * links.outward * left[links.neighbours]
        back = right[links.neighbours] * links.inward * left[cells]
        return entropy_production(there - back, np.abs(there) + np.abs(back)) / 2  # each link is met from both ends

    def sensitivities(self, rights: Array, lefts: Array) -> Array:
        """(mode, cell): the sum of a cell's shares in both integrals of a rate, ∫ flux · ∇left / ∫ left · right."""
        chain, found = self.gth.generator, np.abs(rights * lefts)
        found /= found.sum(axis=1, keepdims=True)
        faces = chain.open_faces
        below, above = (cells[faces] for cells in chain.faces)
        ratios = np.exp(np.clip(self.log_scale[above] - self.log_scale[below], -100, 100))
        forward, backward = chain.forward[faces], chain.backward[faces] * ratios
        for row, *vectors in zip(found, rights, lefts, strict=True):
            right, left = (_on_all_cells(vector, self.free) for vector in vectors)
            losses = np.abs((forward * right[below] - backward * right[above]) * (left[below] - left[above] / ratios))
            shares = np.bincount(below, losses, len(right)) + np.bincount(above, losses, len(right))
            row += shares[self.free] / (shares.sum() or 1)
        return found

    def by_gth(self, shift: complex) -> ShiftInvert:
        """Keeps the relative accuracy of tiny rates. The shift must be negative, or tiny too."""
        factors = self.gth.factors(-shift)
        factors.rescale(self.log_scale)
        return ShiftInvert(factors, shift, self.free)

    def by_lu(self, shift: complex) -> ShiftInvert:
        """For any shift, with the round-off of the fastest rates."""
        self.gth.require_memory("a further elimination needs", "analysis.eigenvalues")
        factors = GTHFactors.of(self.links, self.gth.dissection[1], self.diagonal - shift, subtracting=True)
        return ShiftInvert(factors, shift, self.free)


def _on_all_cells(vector: Array, free: Array) -> Array:
    whole = np.zeros(len(free), vector.dtype)
    whole[free] = vector
    return whole


def entropy_production(flows: Array, traffic: Array) -> float:
    """To leading order, from each link's net flow and the sum of its flows both ways."""
    return 2 * float(np.sum(flows / np.maximum(traffic, 1e-300) * flows))


def balanced(scaled: ScaledGenerator, count: int, step: float) -> tuple[ScaledGenerator, float]:
    """The scale in which the `count` slowest rates of any chain are about as well conditioned as they can be.

    The resolvent is balanced, at a shift that rises from 0 to just past those rates. The negative pivots tell when it
    is there: they count the real rates below the shift, exactly so in detailed balance, and no scale changes them.
    `step` is the first shift to try. The last one is returned too.
    """
    low, high, random = 0.0, 2 * float(np.abs(scaled.diagonal).max()), np.random.default_rng(0)
    count = min(count, int(scaled.free.sum()) - 1)
    narrowest = 1e-9  # of the bracket, as a share of the shift
    for _ in range(_MOST_BALANCINGS):
        step = min(step, (high - low) / 2)
        is_last = step <= narrowest * low
        with np.errstate(all="ignore"):
            resolvent = scaled.by_lu(low + step)
            below = np.count_nonzero(resolvent.factors.diagonal < 0)
            if np.isfinite(resolvent.factors.diagonal).all() and below > 3 * count + 6 and not is_last:
                high, step = low + step, step if low else step / 8
                continue
            correction = _imbalance(resolvent, random)
            is_stable = _is_stable(scaled, resolvent, random)
        if not np.isfinite(correction).all():  # too far for this scale to reach
            step /= 3
        elif not is_stable:  # well past the complex rates of a cycle, which the pivots do not count
            if is_last:
                break
            high, narrowest = low + step, 1e-2
        else:
            scaled = scaled.rescaled(scaled.log_scale + correction)
            is_balanced = np.ptp(correction) < _BALANCED
            if below <= count and not is_last:
                low, step = low + step, step * (8 if is_balanced else 2)
            elif is_balanced:
                break
    return scaled, low + step


def _is_stable(scaled: ScaledGenerator, resolvent: ShiftInvert, random: np.random.Generator) -> bool:
    """Whether LU without pivoting has a small backward error."""
    source = random.standard_normal(int(scaled.free.sum()))
    solution, shift = resolvent(source), resolvent.shift
    residual = scaled @ solution - shift * solution - abs(shift) * source
    return not np.abs(residual).max() > 1e-8 * np.abs((scaled.diagonal[scaled.free] + shift) * solution).max()


def _imbalance(resolvent: ShiftInvert, random: np.random.Generator) -> Array:
    """Half the logarithm of each row's norm over its column's, from products with random signs."""
    probes = random.choice([-1.0, 1.0], (_PROBES, int(resolvent.free.sum())))
    rows, columns = (
        np.sum([np.abs(resolvent(probe, transposed=way)) for probe in probes], axis=0) for way in (False, True)
    )
    correction = np.zeros(len(resolvent.free))
    correction[resolvent.free] = (np.log(rows) - np.log(columns)) / 2
    return correction


@kernel
def _integrate_log_ratios(starts: Array, neighbours: Array, outward: Array, inward: Array, logs: Array) -> bool:
    """Sum ½ log(rate out / rate back) along a spanning tree, to peak at 0 in each part. False if a cycle disagrees."""
    queue, seen = np.empty(len(logs), np.int64), np.zeros(len(logs), np.bool_)
    head = tail = 0
    for root in range(len(logs)):
        if seen[root]:
            continue
        first, top = tail, 0.0
        queue[tail], seen[root] = root, True
        tail += 1
        while head < tail:
            cell = queue[head]
            head += 1
            for link in range(starts[cell], starts[cell + 1]):
                if not (outward[link] > 0 and inward[link] > 0):
                    return False
                other, value = neighbours[link], logs[cell] + (np.log(outward[link]) - np.log(inward[link])) / 2
                if not seen[other]:
                    logs[other], seen[other], queue[tail], top = value, True, other, max(top, value)
                    tail += 1
                elif abs(value - logs[other]) > _IMBALANCE:
                    return False
        for place in range(first, tail):
            logs[queue[place]] -= top
    return True
