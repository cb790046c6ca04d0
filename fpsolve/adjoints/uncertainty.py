"""How far a fit's values, loss and gradient are from those of the exact equation.

The gradient on other cells gives the exact gradient by Richardson extrapolation. One Newton step along that leads to
the exact optimum, so it counts both the grid's error and what the optimiser has left. The gradient in a wider
box shows in the same way what the cut of an infinite range or of a velocity does.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fpsolve.adjoints.forward_model import ForwardModel
from fpsolve.adjoints.hessian import inverse_hessian
from fpsolve.adjoints.losses import evaluate_loss
from fpsolve.adjoints.objective import Evaluation, Objective
from fpsolve.adjoints.optimiser import Minimisation
from fpsolve.adjoints.reverse_pass import ForwardSolve
from fpsolve.adjoints.scaling import UNIT_CHANGE
from fpsolve.discretisation.binning import binned, cost_change
from fpsolve.error.mesh_hierarchy import can_refine
from fpsolve.errors import FpsolveError, InputError, SolverError
from fpsolve.mesh.interpolation import Interpolator
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.rebinning import Rebinning
from fpsolve.mesh.simplicial import Mesh
from fpsolve.mesh.space import Space
from fpsolve.runtime.arrays import Array
from fpsolve.subgrid import barrier_shift_error, staircase_error

_FEW_CELLS, _FEW_BINS = 24, 10  # along an axis, which are too few to halve
_FARTHEST = 2  # units; the curvature says nothing of an optimum beyond
_ERRATIC = 0.3  # of the largest shift, below which another's may lie by luck
PER_WIDENING = 3  # an error that falls only as 1/length shows a third of itself in a box half as wide again


class FitErrors(NamedTuple):
    """Of the best row. They are inf where nothing can be said."""

    parameters: Array
    loss: float
    gradient: Array


class WiderCells(NamedTuple):
    """A case's own cells, with more beyond each cut."""

    lattice: Lattice
    own: tuple[slice, ...]


class _Correction(NamedTuple):
    """The exact loss and gradient less the cells' own; and the share of the last frame that their shape misplaces."""

    loss: float
    gradient: Array
    factor: float  # by which the change to the other cells was multiplied
    geometry_error: float
    geometry_loss: float


class _OtherCells(NamedTuple):
    space: Space
    factor: float  # from the change that they make to the correction: 1.5 times that of second order
    interpolate: Callable[[Array], Array]  # from a density on them to one on the own cells
    distribute: Callable[[Array], Array]  # from masses on the own cells to masses on them
    geometry_error: Callable[[Array], Array | float]  # from masses to the L1 error of walls and shapes


def fit_errors(objective: Objective, outcome: Minimisation, best: ForwardModel, wider: WiderCells | None) -> FitErrors:
    count, scaling = len(objective.names), outcome.scaling
    unknown, corrections = np.full(count, np.inf), _corrections(objective, outcome, best)
    if _has_fronts(best):  # whose error depends on where in a cell they stand, so one grid may agree by luck
        units = scaling.scales[:count] if scaling else 1
        found = max(corrections, key=lambda each: float(np.linalg.norm(each.gradient * units)), default=None)
    else:
        found = next(corrections, None)
    if found is None or (cut := _of_cut(objective, outcome, best, wider)) is None:
        return FitErrors(unknown, np.inf, unknown)
    shared_loss = found.geometry_loss + abs(cut.loss)
    errors = FitErrors(unknown, abs(found.loss) + shared_loss, np.abs(found.gradient) + np.abs(cut.gradient))
    if scaling is None:  # no fit was tried
        return errors
    if objective.fit.potential:  # which can stand in for any other parameter, and converges slowly
        return errors._replace(loss=errors.loss + outcome.history[len(outcome.history) // 2].loss - outcome.best.loss)
    inverse, is_known = inverse_hessian(objective, outcome, scaling)
    left, of_grid, of_cut = (each.gradient * scaling.scales / scaling.loss for each in (outcome.best, found, cut))
    remaining, shifts = np.abs(inverse @ left), np.abs(inverse @ of_grid)
    if outcome.plateau or (outcome.status != "converged" and (remaining.max() > _FARTHEST or not is_known.all())):
        return errors._replace(loss=np.inf)
    if _is_first_order(objective, best):
        shifts = np.maximum(shifts, _ERRATIC * shifts.max())
    shifts += remaining + np.abs(inverse @ of_cut) + found.geometry_error / UNIT_CHANGE
    # The other cells have their optimum elsewhere. That part of their loss is of fourth order, and counts on its own.
    moved, unspent, freed = (scaling.loss * float(each @ inverse @ each) / 2 for each in (of_grid, left, of_cut))
    loss = abs(found.loss - moved / found.factor) + moved + 2 * unspent + freed + shared_loss
    return FitErrors(np.where(is_known, shifts * scaling.scales, np.inf), loss, errors.gradient)


def _is_first_order(objective: Objective, best: ForwardModel) -> bool:
    """Whether the errors are of first order, or depend on where the faces happen to fall."""
    case = best.case
    has_point = any(end and end.is_atomic for end in (case.initial, case.target))
    return objective.moves_jump or has_point or best.domain.has_walls or _has_fronts(best)


def _has_fronts(model: ForwardModel) -> bool:
    """Whether the diffusion may vanish with the density, as in a porous medium."""
    terms = model.case.terms
    return terms.nonlinear is not None and not (terms.flux.has_noise and terms.nonlinear.mobility is None)


def _corrections(objective: Objective, outcome: Minimisation, best: ForwardModel) -> Iterator[_Correction]:
    """From each of the other cells that can hold the case."""
    own, own_loss, count = outcome.best, objective.fit.loss, len(objective.names)
    # Only wider bins show what the binning of a histogram does.
    is_binned = own_loss == "likelihood" and bool(best.case.target_density and best.case.target_density.table)
    for cells in _other_cells(best, _FEW_BINS if is_binned else _FEW_CELLS):
        with suppress(FpsolveError):
            other = ForwardModel(best.case, cells.space, best.breakpoints, best.regime)
            if is_binned and other.space.size < best.space.size:
                other.target = cells.distribute(best.target)
            loss = partial(_custom_loss, own_loss, cells, other, best) if callable(own_loss) else None
            forward = ForwardSolve.of(other, objective.time_grid.with_other_steps(), loss)
            change = objective.named_gradient(forward, own.values) - own.gradient[:count]
            both = forward.masses, forward.loss.by_masses * forward.masses
            masses, losses = (np.abs(_on_own_cells(np.abs(each), cells, other, best))[None] for each in both)
            thin = barrier_shift_error(best.domain)
            share, of_loss = (float(np.sum(cells.geometry_error(each) + thin(each))) for each in (masses, losses))
            share, factor = share / (masses.sum() or 1), cells.factor
            of_loss += share * abs(own.loss) + _binning_error(best, own.loss)
            yield _Correction(factor * (forward.loss.value - own.loss), factor * change, factor, share, of_loss)


def _of_cut(
    objective: Objective, outcome: Minimisation, best: ForwardModel, wider: WiderCells | None
) -> Evaluation | None:
    """The loss and gradient with no cut, less those with it. It is None if they cannot be found."""
    own, count = outcome.best, len(objective.names)
    nothing = Evaluation(own.values, 0.0, np.zeros(count))
    if wider is None:
        return nothing
    other, loss, target = (
        ForwardModel(best.case, wider.lattice, best.breakpoints, best.regime),
        None,
        best.case.target_density,
    )
    if callable(objective.fit.loss) or (target and target.table):
        other.target, loss = np.zeros(wider.lattice.size), partial(_loss_on_own_cells, objective.fit.loss, wider, best)
    try:
        forward = ForwardSolve.of(other, objective.time_grid, loss)
        change = objective.named_gradient(forward, own.values) - own.gradient[:count]
    except InputError:  # a coefficient ends with the range, which is then no cut
        return nothing
    except SolverError:
        return None
    return Evaluation(own.values, PER_WIDENING * (forward.loss.value - own.loss), PER_WIDENING * change)


def _loss_on_own_cells(
    loss: str | Callable[[Array], Any], wider: WiderCells, own: ForwardModel, density: Array
) -> tuple[float, Array]:
    """Of a density on the wider cells, for a loss or a target that is known only on the own ones."""
    volumes, derivatives = own.space.volumes, np.zeros_like(density)
    found = evaluate_loss(loss, density[wider.own].ravel() * volumes, own.target, own.domain)
    derivatives[wider.own] = (found.by_masses * volumes).reshape(own.space.shape)
    return found.value, derivatives


def _binning_error(best: ForwardModel, loss: float) -> float:
    """How far W₂² from a target's samples themselves can be from this `loss`, by the triangle inequality."""
    case = best.case
    if not (case.fit and case.fit.loss == "w2" and case.target and case.target.samples):
        return 0.0
    return cost_change(loss, binned(case.target.samples, best.domain).distance)


def _other_cells(own: ForwardModel, fewest: int) -> Iterator[_OtherCells]:
    """The best first. A grid is coarsened if it can be, and a mesh is refined."""
    if isinstance(mesh := own.space, Mesh):
        if can_refine(mesh):
            yield _OtherCells(
                mesh.refined,
                2.0,
                lambda density: density[: mesh.size],
                lambda masses: mesh.on_refined(masses / mesh.volumes) * mesh.refined.volumes,
                lambda masses: masses @ mesh.missing_shares,
            )
        return
    lattice, ratio = own.domain.lattice, 2 if own.space.ndim < 3 else 4 / 3

    def regridded(shape: list[int], factor: float) -> _OtherCells:
        other, walls = lattice.with_shape(shape), staircase_error(own.case, own.domain)
        interpolate, distribute = Interpolator(other, lattice), Rebinning(lattice, other)
        return _OtherCells(other, factor, lambda density: interpolate(density[None])[0], distribute, walls)

    if all(cells == 1 or cells >= fewest for cells in lattice.shape):
        yield regridded([(cells + 1) // 2 for cells in lattice.shape], -0.5)
    yield regridded([round(ratio * cells) for cells in lattice.shape], 1.5 / (1 - ratio**-2))


def _on_own_cells(masses: Array, cells: _OtherCells, other: ForwardModel, own: ForwardModel) -> Array:
    density = np.where(other.domain.inside, masses / other.space.volumes, np.nan)
    return np.nan_to_num(cells.interpolate(density)) * own.domain.volumes


def _custom_loss(
    loss: Callable[[Array], Any], cells: _OtherCells, other: ForwardModel, own: ForwardModel, density: Array
) -> tuple[float, Array]:
    """It takes a density on the own cells, so that on the other cells is interpolated."""
    masses = _on_own_cells(density.ravel() * other.space.volumes, cells, other, own)
    value, derivatives = loss((masses / own.space.volumes).reshape(own.space.shape))
    return value, cells.distribute(np.where(own.domain.inside, np.ravel(derivatives), 0)).reshape(other.space.shape)
