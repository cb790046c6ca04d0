"""Whether a case can lie wholly on the devices. A pilot on a few cells of the host tells that, without JAX.

A case is regular if its generator follows from formulas at the centres and faces alone. What the host finds by
searching between the centres, or by solving for a steady state, needs the whole grid in one memory.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import product

import numpy as np

from fpsolve.config.case import Case
from fpsolve.devices.pilot import Pilot
from fpsolve.discretisation.boundary_layers import layer_times, layered_terms
from fpsolve.discretisation.curved_walls import can_cut
from fpsolve.errors import InputError
from fpsolve.expressions.separation import separate
from fpsolve.fields.field import Field
from fpsolve.fields.smoothness import is_resolved_at
from fpsolve.integrators.ssprk_control import stable_frequencies
from fpsolve.levels.linear import LinearLevel
from fpsolve.mesh.space import Space
from fpsolve.terms.absorbing import Absorbing
from fpsolve.terms.inflow import Inflow
from fpsolve.terms.killing import Killing
from fpsolve.terms.moving_wall import MovingWall
from fpsolve.terms.reinjection import Reinjection
from fpsolve.terms.reservoir import Reservoir
from fpsolve.terms.reset import Reset
from fpsolve.terms.robin import Robin
from fpsolve.terms.sampled import instant
from fpsolve.terms.source import Source
from fpsolve.terms.states import Switching

_TERMS = (Absorbing, Inflow, Killing, MovingWall, Reinjection, Reservoir, Reset, Robin, Source, Switching)
_PILOT_CELLS = (2000, 100, 24, 12, 8, 6)  # along an axis, by dimension
_MOST_STEPS = 50_000
_THIN_LAYER = 3.5  # the cell Péclet number at an open side, from which the error counts its layer


def regular_pilot(case: Case) -> LinearLevel | str:
    """The pilot of a regular case; or else what it is that the host must do."""
    if cause := _stated_cause(case):
        return cause
    own = np.array(case.lattice.shape)
    most = _PILOT_CELLS[len(own) - 1]
    shape = own if own.prod(dtype=float) <= most ** len(own) else np.minimum(own, most)
    with suppress(InputError):  # as where a narrow start falls between so few centres. The host says what else is wrong
        pilot = Pilot(case, case.lattice.with_shape(shape))
        cause = _found_cause(case, pilot)
        if case.inside and not cause:  # a thin wall that lies on the pilot's faces shows only on other cells
            cause = _found_cause(case, pilot.on(case.lattice.with_shape(shape + 1)))
        return cause or pilot
    return "a case that is not valid on a few cells"


def is_smooth(field: Field, space: Space, times: Sequence[float]) -> bool:
    """Whether it is a formula that these cells resolve, at each of these times."""
    formula = field.expression
    return bool(formula and all(is_resolved_at(formula, space, time) for time in times))


def cuts_cells(case: Case, pilot: LinearLevel) -> bool:
    """Whether the edge of any obstacle does, or else is a staircase."""
    return can_cut(case) and not pilot.scheme.has_advection


def has_thin_layers(pilot: LinearLevel, space: Space) -> bool:
    """Whether the layer at any open side may be thinner than these cells."""
    finer = np.divide(space.shape, pilot.space.shape)
    for part in pilot.scheme.parts:
        for time, term in product(layer_times(part.times), layered_terms(part.terms)):
            faces = part.new_assembly(instant(time)).serving(term).faces(term.boundary)
            peclet = 2 * np.abs(np.log(np.maximum(faces.ratios[faces.areas > 0], 1e-300)))
            if peclet.max(initial=0) / finer[term.boundary.axis] > _THIN_LAYER:
                return True
    return False


def top_rate(case: Case, pilot: LinearLevel) -> float:
    """About the fastest at which mass leaves one of the case's own cells. Noise gains more from those than drift."""
    scheme, finer = pilot.scheme, float(np.max(np.divide(case.space.shape, pilot.space.shape)))
    of_noise = 2 * np.minimum(scheme.generator.forward, scheme.generator.backward).max() * case.space.ndim
    return float(scheme.generator.exit_rates.max() * finer + of_noise * finer * (finer - 1))


def _stated_cause(case: Case) -> str:
    terms, analysis, fluxes = case.terms, case.analysis, [part.terms.flux for part in case.parts.values() or [case]]
    fields = [*terms.coefficients, *([case.inside] if case.inside else [])]
    velocities = [axis for flux in fluxes for axis in flux.velocity_axes.values()]
    goals = [term.point for term in terms.reinjections] + [term.to for term in terms if isinstance(term, Reset)]
    causes = {
        "solver.accuracy": case.solver.accuracy,
        "time.period": case.period,
        "particles": case.particles,
        "[analysis]": analysis.as_table().keys() - {"steady_state"},
        "velocities that are not symmetric about 0": not all(case.lattice.lines[a].is_symmetric for a in velocities),
        "a moving side beside jumps to a point": terms.is_moving
        and any(type(t) in (Reset, Reinjection) for t in terms),
        "a delay that is far shorter than the run": any(
            0 < t.delay < case.end / _MOST_STEPS for t in terms.reinjections
        ),
        **{term.key: True for term in terms.others if type(term) not in _TERMS},
        **{f"{field.key}, which is an opaque function": True for field in fields if field.is_opaque},
        "grid.inside as a table": case.inside and case.inside.table,
        "jumps to a point outside grid.inside": case.inside and not all(_holds_at(case.inside, x) for x in goals),
        "an obstacle in phase space": case.inside and velocities,
    }
    return next((cause for cause, holds in causes.items() if holds), "")


def _holds_at(inside: Field, point: Sequence[float]) -> bool:
    return bool(np.nan_to_num(inside.at_points(list(np.reshape(point, (-1, 1))))).all())


def _found_cause(case: Case, pilot: LinearLevel) -> str:
    terms, scheme = case.terms, pilot.scheme
    for field in terms.coefficients:
        if flaw := _flaw_of(field, case, pilot):
            return f"{field.key}, which {flaw}"
    if scheme.has_advection and terms.reinjections:
        return "reinjection beside an axis with little or no noise"
    if scheme.has_advection and _steps(case, pilot) > _MOST_STEPS:
        return "so many explicit steps that the host's other methods may take over"
    if pilot.edges:
        return "the flux for noise that vanishes at an edge"
    if _has_thin_features(pilot):
        return "features thinner than a cell"
    if (pilot.gibbs.domain if pilot.gibbs else pilot.domain).regions.any():
        return "separate regions"
    if not pilot.gibbs and pilot.has_steady_state:
        return "a steady state that is no Gibbs density"
    return ""


def _steps(case: Case, pilot: LinearLevel) -> float:
    """About how many SSPRK steps the case's own cells take, if none is slowed."""
    scheme, finer = pilot.scheme, np.max(np.divide(case.space.shape, pilot.space.shape))
    courant_rate = scheme.advection.courant_rates(scheme.speeds(0.0)).max() * finer
    return float(case.end * stable_frequencies(courant_rate, top_rate(case, pilot)))


def _flaw_of(field: Field, case: Case, pilot: LinearLevel) -> str:
    formula, times, parts = field.expression, pilot.breakpoints.samples, [part.terms for part, _ in pilot.parts]
    is_of_flux = any(field in terms.flux.coefficients for terms in parts)
    is_potential = any(field is terms.flux.potential and terms.is_thermal for terms in parts)
    is_resolved = is_smooth(field, case.space, times)
    has_detail = not is_resolved if formula else field.is_sharp(case.space)
    # A smooth flux needs no more than the pilot's search. Losses and sources take their means over the cells.
    if is_of_flux and has_detail and (case.inside or (field.may_jump and not is_potential)):
        return "may have detail finer than a cell"
    has_inf = "inf" in formula.words if formula else field.table and np.isinf(field.table.values).any()
    if is_of_flux and (has_inf or (pilot.domain.has_walls and not case.inside)):
        return "may have walls"
    for terms in (terms for terms in parts if terms.flux.is_coupled):
        if any(field in term.coefficients for term in terms.dirichlet) and not is_resolved:
            return "has detail where the long jumps of a full matrix end"
    is_planned = pilot.space.size == case.space.size or is_smooth(field, pilot.space, times)
    if field.depends_on_time and not (is_planned or (formula and not is_of_flux and separate(formula, "t"))):
        return "changes with t, and has detail that the few cells which plan the steps would miss"
    on_sides = (each for term in case.terms.boundaries for each in term.coefficients)
    fluxes = [terms.flux for terms in parts]
    if case.inside and field not in (*on_sides, *(each for own in fluxes for each in (own.potential, *own.drift))):
        values = (field.at_points(pilot.space.centres, time).ravel()[pilot.domain.inside] for time in times)
        if any(each.min() < 0 for each in values):  # at the centre of a cut cell, which may lie outside
            return "is negative beside the edge of grid.inside"
    return ""


def _has_thin_features(pilot: LinearLevel) -> bool:
    if len(pilot.domain.thin_barriers) or len(pilot.upscaled_cells):
        return True
    even = pilot.domain.volumes[None] / pilot.domain.volumes.sum()
    if np.max(pilot.subgrid_error(even)) > 1e-9:
        return True
    # A hole moves mass only where the density is uneven. A sharp corner may pass for one that moves a cell's.
    return bool(np.max(pilot.subgrid_error(even * np.random.default_rng(0).random(even.size))) > even.max())
