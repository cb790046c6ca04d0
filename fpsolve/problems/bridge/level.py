"""A bridge on one grid or mesh."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fpsolve.discretisation.initial import shared_out
from fpsolve.discretisation.scheme import PLAIN, Scheme
from fpsolve.errors import InputError, located
from fpsolve.fields.cell_values import cells_cut_by_jumps
from fpsolve.levels.linear import LinearLevel
from fpsolve.mesh.lattice import Lattice
from fpsolve.problems.bridge.control import constant_diffusion, control_of
from fpsolve.runtime.arrays import Array
from fpsolve.subgrid import staircase_error
from fpsolve.transport.bridge.chain import ChainKernel, Peclet
from fpsolve.transport.bridge.heat_kernel import HeatKernel
from fpsolve.transport.bridge.sinkhorn import Potentials, SinkhornStalledError, quotient, sinkhorn

_TILTS = 8  # intervals of time, each with its own tilt
_ROUGHLY = 3e-3  # the residual at which potentials are good enough to tilt by, or to go on from
_GLANCE, _BEYOND = 30, 4.0  # after so many iterations, a cell Péclet number beyond this ends a probe
# Through their sampling, a region's ends may differ by this share of the mass; or on few cells, by (3 / cells)².
_UNEQUAL, _FEW_CELLS = 1e-3, 3
_ANNEALING = 3  # the ratio of one noise to the next


class Frame(NamedTuple):
    masses: Array
    control: Array  # (state · cell, axis)
    cost: float  # so far


class BridgeLevel(LinearLevel):
    """Its masses sum to 1. `solve` sets the `potentials`.

    `fineness` is 1 on the coarsest level of an estimate. It multiplies the steps in time, so that their error shows.
    """

    potentials: Potentials
    fineness = 1

    @cached_property
    def scheme(self) -> Scheme:
        """Always a Markov chain. The tilt does for weak noise what a high-order flux does in an evolution."""
        return self.scheme_for(*[PLAIN] * len(self.parts))

    @cached_property
    def target(self) -> Array:
        case, ends = self._case, []
        assert case.target
        for part in self.scheme.parts:
            with located("target"):
                ends.append(part.masses_of(case.target, case.target_density))
        return shared_out(ends, case.target_shares, self.space, "target") if case.states else ends[0]

    @cached_property
    def kernel(self) -> ChainKernel | HeatKernel:
        case = self._case
        if (diffusion := self._box_diffusion) is not None:
            return HeatKernel(self.lattice, diffusion, case.end)
        most_steps = max(max(self.space.extent) ** 2 / 8, 256 * self.fineness**2)
        return ChainKernel(self.scheme, self._cuts(), most_steps)

    @cached_property
    def _box_diffusion(self) -> Array | None:
        """Along each axis, if the exact heat kernel holds."""
        space = self.space
        if not (isinstance(space, Lattice) and space.is_plain and all(line.is_even for line in space.lines)):
            return None
        is_open = not (self.domain.has_walls or len(self.domain.barrier_faces))
        return constant_diffusion(self._case) if is_open else None

    @property
    def is_exact(self) -> bool:
        """Whether its kernel is the heat equation's own."""
        return self._box_diffusion is not None

    @property
    def coarseness(self) -> float:
        """If so, a cell's width over that of the kernel; or else 0."""
        return self.kernel.coarseness if self.is_exact and isinstance(self.kernel, HeatKernel) else 0.0

    def _cuts(self) -> Array:
        end = self._case.end
        if self._case.terms.is_autonomous:
            return np.linspace(0, end, 1 + _TILTS * (self.fineness if self.scheme.advected else 1))
        count = np.clip(max(self.space.extent) / self.fineness / 4, _TILTS, 256 // self.space.dimension**3)
        pieces = pairwise(np.union1d(self.breakpoints.cuts.clip(0, end), [0, end]))
        cuts = [np.linspace(a, b, 1 + self.fineness * math.ceil(count * (b - a) / end)) for a, b in pieces]
        return np.unique(np.concatenate(cuts))

    @cached_property
    def _balanced(self) -> tuple[Array, float]:
        """The target with the start's mass in each separate region, and how far that is from the target in L1."""
        if isinstance(self.kernel, HeatKernel):
            return self.target, 0.0
        regions = self.kernel.regions
        start, target = (np.bincount(regions, masses) for masses in (self.start, self.target))
        worst, excess = int(np.argmax(target - start)), float(np.abs(target - start).sum())
        if (is_unequal := excess > _UNEQUAL and excess > self._sampling_error()) or ((target == 0) & (start > 0)).any():
            worst = worst if is_unequal else int(np.argmax(start * (target == 0)))
            place = self.space.describe_cell(int(np.argmax(regions == worst)) % self.space.size)
            shares = f"{start[worst]:.3g} of the start and {target[worst]:.3g} of the target"
            raise InputError(f"no mass enters or leaves the region of {place}, which holds {shares}", "target")
        return self.target * (start / np.where(target > 0, target, 1))[regions], excess

    def _sampling_error(self) -> float:
        """Of the two ends' masses in the regions."""
        ends = self.summed(np.array([self.start, self.target]))
        of_walls = 0.0 if self._case.mesh else np.sum(staircase_error(*self.parts[0])(ends))
        return float((_FEW_CELLS / max(self.space.extent)) ** 2 + 2 * of_walls)

    @property
    def residual(self) -> float:
        """By how much the bridge that was found misses the target, in L1."""
        return self.potentials.residual + self._balanced[1]

    def check_ends(self) -> None:
        """Raises InputError if the equation cannot join them."""
        _ = self._balanced

    def probe(self) -> Peclet:
        """Solve roughly, from nothing. It gives up early if the cells are plainly too coarse."""
        arrival, kernel, ends = np.zeros(len(self.start)), self.kernel, (self.start, self._balanced[0])
        if isinstance(kernel, HeatKernel):
            # By way of bridges of ever less noise. Their log ψ̂ grows as the inverse of it.
            widths = np.sqrt(2 * kernel.diffusion * kernel.end) / self.lattice.lengths
            for power in range(int(-2 * math.log(10 * widths.min(), _ANNEALING)), 0, -1):
                noisier = HeatKernel(self.lattice, kernel.diffusion * _ANNEALING**power, kernel.end)
                arrival = _ANNEALING * sinkhorn(noisier, *ends, arrival, _ROUGHLY).arrival
            self.potentials = sinkhorn(kernel, *ends, arrival, _ROUGHLY)
            return Peclet(0, 0)
        try:
            self.potentials = sinkhorn(kernel, *ends, arrival, _ROUGHLY, _GLANCE)
        except SinkhornStalledError as error:
            if (peclet := kernel.peclet(error.best.initial, error.best.final)).greatest > _BEYOND:
                return peclet
            self.potentials = sinkhorn(kernel, *ends, error.best.arrival, _ROUGHLY)
        return kernel.peclet(self.potentials.initial, self.potentials.final)

    def solve(self, arrival: Array, tolerance: float, tilts: int) -> None:
        """From a guess of log ψ̂ at the end, by which the chain is tilted first."""
        kernel, ends = self.kernel, (self.start, self._balanced[0])
        for turn in range(tilts):
            assert isinstance(kernel, ChainKernel)
            arrival = sinkhorn(kernel, *ends, arrival, _ROUGHLY).arrival if turn else arrival
            kernel.tilt(self.start, quotient(ends[1], arrival))
        self.potentials = sinkhorn(kernel, *ends, arrival, tolerance)

    @property
    def cost(self) -> float:
        return self.potentials.cost + self._hidden_entropy

    @cached_property
    def _hidden_entropy(self) -> float:
        """The cost holds the target's ∫ P log P. Where P jumps in a cell, the mean hides some, at first order."""
        field, space = self._case.target_density, self.space
        if not (field and len(cells := cells_cut_by_jumps(field, space))):
            return 0.0
        means = space.cell_means(lambda points, _: field.at_points(points), cells)

        def entropy(points: Sequence[Array], rows: Array) -> Array:
            ratios = np.maximum(field.at_points(points) / means[rows, None], 1e-300)
            return ratios * np.log(ratios)

        with np.errstate(all="ignore"):
            gaps = np.nan_to_num(space.cell_means(entropy, cells), posinf=0)
        return float(self.summed(self.target[None])[0, cells] @ gaps)

    def survey(self) -> Iterator[Array]:
        """The masses at a few times, which show where they go."""
        return (frame.masses for frame in self.frames(np.linspace(0, self._case.end, _TILTS + 1)))

    def frames(self, times: Array) -> Iterator[Frame]:
        found = self.potentials
        values = list(self.kernel.backward(found.final, times[::-1]))
        for time, weights in zip(times.tolist(), self.kernel.forward(found.initial, times), strict=True):
            logs = values.pop()
            masses = np.exp(logs + weights - np.max(logs + weights))
            masses /= masses.sum()
            cost = self.cost if time == self._case.end else masses[masses > 0] @ logs[masses > 0] - found.offset
            yield Frame(masses, control_of(self.scheme, logs, time), float(cost) if time else 0.0)
