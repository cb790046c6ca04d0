"""Whether a case can lie wholly on the devices. A pilot on a few cells of the host tells that, without JAX.

A case is regular if its generator follows from formulas at the centres and faces alone. What the host finds by
searching between the centres, or by solving for a steady state, needs the whole grid in one memory.
"""

from contextlib import suppress

import numpy as np

from fpsolve.config.case import Case
from fpsolve.discretisation.curved_walls import can_cut
from fpsolve.error.tensor_hierarchy import grid_geometry_error
from fpsolve.errors import InputError
from fpsolve.fields.field import Field
from fpsolve.fields.smoothness import is_resolved_at
from fpsolve.levels.linear import LinearLevel
from fpsolve.mesh.space import INSIDE, Space
from fpsolve.terms.absorbing import Absorbing
from fpsolve.terms.inflow import Inflow
from fpsolve.terms.killing import Killing
from fpsolve.terms.reservoir import Reservoir
from fpsolve.terms.robin import Robin
from fpsolve.terms.sampled import instant
from fpsolve.terms.source import Source
from fpsolve.terms.states import Switching

_LOCAL_TERMS = (Absorbing, Inflow, Killing, Reservoir, Robin, Source, Switching)
_PILOT_CELLS = (2000, 100, 24, 12, 8, 6)  # along an axis, by dimension
_THIN_LAYER = 3.5  # the cell Péclet number at an open side, from which the error counts its layer


def regular_pilot(case: Case) -> LinearLevel | str:
    """The pilot of a regular case; or else what it is that the host must do."""
    if cause := _stated_cause(case):
        return cause
    own = np.array(case.lattice.shape)
    most = _PILOT_CELLS[len(own) - 1]
    shape = own if own.prod(dtype=float) <= most ** len(own) else np.minimum(own, most)
    with suppress(InputError):  # as where a narrow start falls between so few centres. The host says what else is wrong
        pilot = LinearLevel(case, case.lattice.with_shape(shape))
        cause = _found_cause(case, pilot)
        if case.inside and not cause:  # a thin wall that lies on the pilot's faces shows only on other cells
            cause = _found_cause(case, pilot.on(case.lattice.with_shape(shape + 1)))
        return cause or pilot
    return "a case that is not valid on a few cells"


def top_rate(case: Case, pilot: LinearLevel) -> float:
    """About the fastest at which mass leaves one of the case's own cells. Noise gains more from those than drift."""
    scheme, finer = pilot.scheme, float(np.max(np.divide(case.space.shape, pilot.space.shape)))
    of_noise = 2 * np.minimum(scheme.generator.forward, scheme.generator.backward).max() * case.space.ndim
    return float(scheme.generator.exit_rates.max() * finer + of_noise * finer * (finer - 1))


def _stated_cause(case: Case) -> str:
    terms, analysis, fluxes = case.terms, case.analysis, [part.terms.flux for part in case.parts.values() or [case]]
    fields = [*terms.coefficients, *([case.inside] if case.inside else [])]
    causes = {
        "solver.accuracy": case.solver.accuracy,
        "time.period": case.period,
        "particles": case.particles,
        "[analysis]": analysis.as_table().keys() - {"steady_state"},
        "curvilinear coordinates": case.grid.coordinates,
        "phase space": any(flux.velocity_axes for flux in fluxes),
        "a matrix with entries off its diagonal": any(flux.is_coupled for flux in fluxes),
        "a side that has `at`": terms.walls,
        "patches": any(term.where for term in terms.boundaries),
        "a condition on the edge of grid.inside": any(term.boundary is INSIDE for term in terms.boundaries),
        **{term.key: True for term in terms.others if type(term) not in _LOCAL_TERMS},
        **{f"{field.key}, which is no formula": True for field in fields if not field.expression},
        "grid.inside on more than four axes": case.inside and not can_cut(case),
    }
    return next((cause for cause, holds in causes.items() if holds), "")


def _found_cause(case: Case, pilot: LinearLevel) -> str:
    terms, scheme, times = case.terms, pilot.scheme, pilot.breakpoints.samples
    for field in terms.coefficients:
        if flaw := _flaw_of(field, case, pilot):
            return f"{field.key}, which {flaw}"
    if scheme.has_advection or any(part.regime.circulation is not None for part in scheme.parts):
        return "the flux for little or no noise"
    if pilot.edges:
        return "the flux for noise that vanishes at an edge"
    if _has_thin_features(case, pilot):
        return "features thinner than a cell"
    if (pilot.gibbs.domain if pilot.gibbs else pilot.domain).regions.any():
        return "separate regions"
    if _has_thin_layers(pilot, np.divide(case.space.shape, pilot.space.shape)):
        return "a boundary layer thinner than a cell"
    if terms.has_sources and any(masses.min() < 0 for time in times for _, _, masses in scheme.sources(time)):
        return "a negative source"
    if not pilot.gibbs and pilot.has_steady_state:
        return "a steady state that is no Gibbs density"
    if pilot.gibbs and not scheme.has_gradient_jumps and case.stores_fields_on(case.space):
        return "the rates of a mobility, which the result stores"
    return ""


def _flaw_of(field: Field, case: Case, pilot: LinearLevel) -> str:
    formula, flux, times = field.expression, case.terms.flux, pilot.breakpoints.samples
    assert formula

    def is_resolved_on(space: Space) -> bool:
        return all(is_resolved_at(formula, space, time) for time in times)

    # A smooth flux needs no more than the pilot's search. Losses and sources would need their means over the cells.
    is_searched = field in flux.coefficients and not (field.may_jump or case.inside)
    if "inf" in formula.words or not (is_searched or is_resolved_on(case.space)):
        return "may have detail finer than a cell"
    if field.depends_on_time and pilot.space.size < case.space.size and not is_resolved_on(pilot.space):
        return "changes with t, and has detail that the few cells which plan the steps would miss"
    on_sides = (each for term in case.terms.boundaries for each in term.coefficients)
    fluxes = [part.terms.flux for part, _ in pilot.parts]
    if case.inside and field not in (*on_sides, *(each for own in fluxes for each in (own.potential, *own.drift))):
        values = (field.at_points(pilot.space.centres, time).ravel()[pilot.domain.inside] for time in times)
        if any(each.min() < 0 for each in values):  # at the centre of a cut cell, which may lie outside
            return "is negative beside the edge of grid.inside"
    return ""


def _has_thin_features(case: Case, pilot: LinearLevel) -> bool:
    if len(pilot.domain.thin_barriers) or len(pilot.upscaled_cells):
        return True
    even, states = pilot.domain.volumes[None] / pilot.domain.volumes.sum(), len(pilot.parts)
    if np.max(grid_geometry_error(case, pilot)(np.tile(even, states) / states)) > 1e-9:
        return True
    # A hole moves mass only where the density is uneven. A sharp corner may pass for one that moves a cell's.
    return bool(np.max(pilot.subgrid_error(even * np.random.default_rng(0).random(even.size))) > even.max())


def _has_thin_layers(pilot: LinearLevel, finer: np.ndarray) -> bool:
    for part in pilot.scheme.parts:
        for time in part.times[:: 1 + len(part.times) // 8] if part.terms.boundaries else ():
            assembly = part.new_assembly(instant(time))
            for term in (term for term in part.terms.boundaries if not isinstance(term, Inflow)):
                faces = assembly.serving(term).faces(term.boundary)
                peclet = 2 * np.abs(np.log(np.maximum(faces.ratios[faces.areas > 0], 1e-300)))
                if peclet.max(initial=0) / finer[term.boundary.axis] > _THIN_LAYER:
                    return True
    return False
