"""An equation as the Itô process dX = a dt + √(2D) dW, whose paths may be killed or react at a wall."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from fpsolve.errors import SolverError
from fpsolve.expressions.bytecode import Bytecode, to_bytecode
from fpsolve.expressions.program import Program
from fpsolve.fluxes.feller import vanishing_edges
from fpsolve.generators.domain import Domain
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array
from fpsolve.stochastic.cell_lookup import CellLookup
from fpsolve.stochastic.coefficients import ONE, ZERO, Coefficient, Lookup, coefficient_of, constant
from fpsolve.stochastic.simplex_lookup import SimplexLookup
from fpsolve.terms.terms import Terms

Evaluator = Callable[[Array, Any], Array]  # from points (axis, point) and their times to values (row, point)


class ItoProcess:
    """With `precise`, the drift can be differentiated even if it comes from an opaque function.

    Attributes
    ----------
    drift
        The effective drift a = b − M∇φ + ∇·(β²M), or b − ∇φ where the diffusion is given.
    tensor, diffusion
        The entries of M or D as the case gives them, and those of D, by (row, column).
    killing
        The rate per unit time at which a path ends.
    reactions
        For each Robin wall, the rate κ/Dₙₙ on it at which a path ends per unit of its local time there. The local
        time is the length by which the wall has pushed the path back, as in Skorokhod's problem. On a mesh it is κ
        alone, and the walls divide by Dₙₙ, which differs from facet to facet.
    edges
        The sides at which the noise vanishes.
    shares_time
        Whether all points must have the same time, as an opaque function expects.
    """

    def __init__(self, terms: Terms, domain: Domain, *, precise: bool = False) -> None:
        self.terms, self.sde, self.domain, self.space = terms, terms.sde(), domain, domain.space
        self.cells: Lookup = SimplexLookup(self.space) if isinstance(self.space, Mesh) else CellLookup(self.lattice)
        flux, axes, on_grid = terms.flux, range(self.space.ndim), self.space.kind == "grid"
        of = partial(coefficient_of, domain=domain, cells=self.cells, precise=precise)
        self.potential, self.temperature = of(flux.potential), constant(flux.temperature)
        if flux.annealing:
            self.temperature = of(flux.annealing).restricted(dict.fromkeys(axes, 0.0))
        self.tensor = {(i, j): ONE if i == j and flux.tensor is None else ZERO for i, j in product(axes, axes)}
        self.tensor |= {index: of(entry) for index, entry in (flux.tensor or {}).items()}
        scale = ONE if flux.is_ito else self.temperature
        self.diffusion = {index: scale * entry for index, entry in self.tensor.items()}
        self.drift = [of(part) for part in flux.drift] or [ZERO for _ in axes]
        force = [-self.potential.derivative(axis) for axis in axes]
        for (i, j), entry in self.tensor.items():
            if not flux.is_ito:
                self.drift[i] += entry * force[j] + self.diffusion[i, j].derivative(j)
            elif i == j:
                self.drift[i] += force[i]
        self.killing = sum(map(of, self.sde.killing), ZERO)
        self.reactions = [of(reactivity) for reactivity in self.sde.reactivities.values()]
        for number, wall in enumerate(self.sde.reactivities if on_grid else ()):
            rate = self.reactions[number].combined("a/max(b, 1e-100)", self.diffusion[wall.axis, wall.axis])
            self.reactions[number] = rate.restricted({wall.axis: float(self.space.bounds[wall.axis, wall.layer])})
        self.edges = vanishing_edges(flux, self.lattice, [0.0]) if on_grid else []
        self.is_additive = all(entry.is_uniform for entry in self.diffusion.values())
        self.shares_time = any(field.depends_on_time and not field.expression for field in terms.coefficients)

    @property
    def lattice(self) -> Lattice:
        """For what only a grid can do."""
        return self.domain.lattice

    def bytecode(self, coefficients: Sequence[Coefficient]) -> Bytecode | None:
        return to_bytecode(coefficients, [*range(self.space.ndim), "t"])

    def evaluator(self, coefficients: Sequence[Coefficient]) -> Evaluator:
        """Beside a wall, where a formula may fail, its value is that at the cell's centre, or just beside that."""
        program = Program(coefficients, [*range(self.space.ndim), "t"])

        def as_stated(x: Array, time: Any) -> Array:
            values = np.empty((len(coefficients), x.shape[1]))
            for row, found in zip(values, program(*x, time), strict=True):
                row[:] = found
            return values

        def in_cells(cells: Array, time: Any) -> Array:
            centres = self.cells.centres(cells)
            values = as_stated(centres, time)
            if np.isnan(values).any():
                nudge = 1e-3 * self.cells.finest[:, None]
                values = np.where(np.isnan(values), as_stated(centres + nudge, time), values)
            cells = self.cells.in_space(cells)
            for cell in cells[np.isnan(values).any(axis=0) & self.domain.inside[cells]][:1]:
                place = self.space.describe_cell(int(cell))
                raise SolverError(f"a coefficient or its derivative is not a number at {place}", "particles")
            return np.nan_to_num(values, posinf=0, neginf=0)

        def evaluate(x: Array, time: Any) -> Array:
            values = as_stated(x, time)
            if not np.isfinite(values.sum()):
                wrong = np.flatnonzero(~np.isfinite(values).all(axis=0))
                centred = in_cells(self.cells.of(x[:, wrong]), time[wrong] if np.ndim(time) else time)
                values[:, wrong] = np.where(np.isfinite(values[:, wrong]), values[:, wrong], centred)
            return values

        return evaluate
