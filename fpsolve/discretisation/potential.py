"""A case's potential and domain, sampled on its cells."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fpsolve.config.case import Case
from fpsolve.config.grid import NEEDS_FINITE
from fpsolve.discretisation.curved_walls import CurvedWall
from fpsolve.errors import InputError, located
from fpsolve.fields.field import Field
from fpsolve.fields.validation import refuse_where
from fpsolve.fluxes.feller import vanishing_edges
from fpsolve.generators.domain import Domain
from fpsolve.mesh.cut_lattice import CutLattice
from fpsolve.mesh.interpolation import nearest
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import INSIDE, Space
from fpsolve.runtime.arrays import Array
from fpsolve.subgrid import potential_between_centres, with_barriers
from fpsolve.terms.moving_wall import stretched
from fpsolve.terms.terms import Terms

_STRAIT = 3  # half the cells that may lie between an islet and the next open cell


def sample_domain(case: Case, space: Space, times: Sequence[float] = (0.0,), *, cut: bool = False) -> Domain:
    """Where exp(−φ/β²) means nothing, the potential is flat but for its walls. `times` sample the run.

    Its cells are not the given ones if a side has `at`, or if they are to be `cut` by the edge of `grid.inside`.
    """
    for name in case.infinite_axes:
        raise InputError(NEEDS_FINITE, f"grid.{name}.range")
    terms, given, inside = case.terms, case.terms.flux.potential, np.ones(space.size, bool)
    if isinstance(space, Lattice) and (terms.walls or isinstance(space, CutLattice)):
        space = stretched(space, terms.walls, 0.0)
    wall = None
    if case.inside is not None:
        with located("grid.inside"):
            inside = sample_set(case.inside, space)
            if terms.flux.is_coupled and not case.mesh and vanishing_edges(terms.flux, case.lattice, times):
                inside |= _on_closure(case.inside, space)
        assert isinstance(space, Lattice)
        wall = CurvedWall(case.inside, space, inside, is_cut=cut)
        space, inside = wall.lattice, wall.inside
    with located(given.key):
        potential = given.at_centres(space)
        unbounded = "inf" in given.expression.words if given.expression else np.isinf(potential).any()
        if unbounded and given.depends_on_time:
            for time in times:
                has_moved = np.isinf(given.at_points(space.centres, time).ravel()) != np.isinf(potential)
                refuse_where(inside & has_moved, space, "walls cannot move, but one does")
        if wall:
            potential[~inside] = np.inf
        domain = Domain(space, potential, terms.flux.temperature)
        if not np.isfinite(domain.floor):
            refuse_where(np.isnan(potential), space, "is not a number")
            refuse_where(potential == -np.inf, space, "is -inf")
            raise InputError("is inf everywhere, which leaves no domain")
        if any(space.periodic) and not given.table:
            for time in times if given.depends_on_time else times[:1]:
                _check_seams(terms, domain.lattice, domain.inside, time)
    has_tabled_walls = (case.inside and case.inside.table) or (given.table and unbounded)
    if isinstance(space, Lattice) and not has_tabled_walls:
        domain = _without_islets(domain, wall)
    domain = domain if terms.is_thermal else domain.flat()
    between = potential_between_centres(case, space, has_walls=bool(unbounded))
    domain = with_barriers(case, domain, between)
    domain = wall.with_apertures(domain) if wall else domain
    if wall and any(term.boundary is INSIDE for term in terms.boundaries):
        domain = replace(domain, wall=wall.pieces(domain))
    if terms.walls and domain.has_walls:
        cause = (
            "cannot stand beside grid.inside or walls in the potential, since it stretches the cells; narrow the range"
        )
        raise InputError(cause, terms.walls[0].key)
    knows_its_walls = len(domain.closed) or (domain.has_walls and not has_tabled_walls)
    return replace(domain, between_centres=between) if knows_its_walls else domain


def _without_islets(domain: Domain, wall: CurvedWall | None) -> Domain:
    """A tip that narrows to less than a cell leaves specks, each of which would count as a region with a rate of 0."""
    if domain.space.ndim == 1 or not domain.has_walls:
        return domain
    warm = replace(domain, temperature=domain.temperature or 1.0)
    if not (regions := (wall.with_apertures(warm) if wall else warm).regions).any():
        return domain
    from scipy.ndimage import binary_dilation, binary_erosion, binary_propagation

    inside, regions = (each.reshape(domain.space.shape) for each in (domain.inside, regions))
    is_tiny = np.bincount(regions[inside]) <= min(max(12, 1e-3 * inside.sum()), 0.03 * inside.sum())
    is_tiny[regions[binary_erosion(inside, border_value=1)]] = False  # the cells resolve it
    specks, around = inside & is_tiny[regions], np.ones((3,) * inside.ndim, bool)
    islets = specks & binary_propagation(inside & ~specks, mask=binary_dilation(inside, around, _STRAIT))
    return replace(domain, potential=np.where(islets.ravel(), np.inf, domain.potential))


def sample_set(given: Field, space: Space) -> Array:
    """The cells at whose centre a value is not 0."""
    values = nearest(given.table.values, given.table.lattice, space) if given.table else given.at_centres(space)
    refuse_where(np.isnan(values), space, "is not a number")
    if not values.any():
        raise InputError("holds at no cell's centre")
    return values != 0


def _on_closure(given: Field, space: Space) -> Array:
    """With the centres on the set's edge, such as x + y = 1. Mass collects there if the noise dies there."""
    found = np.zeros(space.size, bool)
    for step in np.vstack([np.diag(space.lengths), -np.diag(space.lengths)]) * 1e-12 if not given.table else ():
        found |= given.at_points([x + each for x, each in zip(space.centres, step, strict=True)]).ravel() != 0
    return found


def _check_seams(terms: Terms, lattice: Lattice, inside: Array, time: float) -> None:
    for axis, line in enumerate(lattice.lines):
        if not line.periodic:
            continue
        points = lattice.centres
        points[axis] = lattice.along(axis, np.append(line.edges[[0, -1]], line.centres))
        low, high, *values = np.moveaxis(terms.flux.potential.at_points(points, time), axis, 0)
        joined = np.take(inside.reshape(lattice.shape), [0, -1], axis).all(axis=axis)
        with np.errstate(invalid="ignore"):
            # The allowance is for ends typed with few digits, such as 3.1416.
            scale = terms.flux.temperature or np.ptp(values, axis=0) / 10
            allowed = 1e-3 * scale + 0.02 * (np.abs(values[0] - low) + np.abs(values[-1] - high))
            jumps = np.abs(high - low)[(np.abs(high - low) > allowed) & joined]
        if jumps.size:
            raise InputError(
                f"differs by {jumps.max():.3g} between the two ends of the periodic axis {line.name}; "
                "a steady force round a ring is not a potential, so give it as equation.drift"
            )
