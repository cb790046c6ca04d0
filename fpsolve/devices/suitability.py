"""Whether a case can lie wholly on the devices. A pilot on a few cells of the host tells that, without JAX.

A case is regular if its generator follows from formulas at the centres and faces alone. What the host finds by
searching between the centres, or by solving for a steady state, needs the whole grid in one memory.
"""

from contextlib import suppress

import numpy as np

from fpsolve.config.case import Case
from fpsolve.error.tensor_hierarchy import grid_geometry_error
from fpsolve.errors import InputError
from fpsolve.fields.smoothness import is_resolved_at
from fpsolve.levels.linear import LinearLevel
from fpsolve.mesh.space import INSIDE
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
    if cause := _stated_obstacle(case):
        return cause
    own = np.array(case.lattice.shape)
    most = _PILOT_CELLS[len(own) - 1]
    shape = own if own.prod(dtype=float) <= most ** len(own) else np.minimum(own, most)
    with suppress(InputError):  # as where a narrow start falls between so few centres. The host says what else is wrong
        pilot = LinearLevel(case, case.lattice.with_shape(shape))
        return _found_obstacle(case, pilot, own / shape) or pilot
    return "a case that is not valid on a few cells"


def top_rate(case: Case, pilot: LinearLevel) -> float:
    """About the fastest at which mass leaves one of the case's own cells. Noise gains more from those than drift."""
    scheme, finer = pilot.scheme, float(np.max(np.divide(case.space.shape, pilot.space.shape)))
    of_noise = 2 * np.minimum(scheme.generator.forward, scheme.generator.backward).max() * case.space.ndim
    return float(scheme.generator.exit_rates.max() * finer + of_noise * finer * (finer - 1))


def _stated_obstacle(case: Case) -> str:
    terms, analysis, fluxes = case.terms, case.analysis, [part.terms.flux for part in case.parts.values() or [case]]
    fields = [*terms.coefficients, *([case.inside] if case.inside else [])]
    obstacles = {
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
    }
    return next((cause for cause, holds in obstacles.items() if holds), "")


def _found_obstacle(case: Case, pilot: LinearLevel, finer: np.ndarray) -> str:
    terms, scheme, domain, times = case.terms, pilot.scheme, pilot.domain, pilot.breakpoints.samples
    for field in terms.coefficients:
        assert field.expression
        # A smooth flux needs no more than the pilot's search. Losses and sources would need their means over the cells.
        is_searched = field in terms.flux.coefficients and not (field.may_jump or case.inside)
        resolved = (is_resolved_at(field.expression, case.space, time) for time in times)
        if "inf" in field.expression.words or not (is_searched or all(resolved)):
            return f"{field.key}, which may have detail finer than a cell"
    if scheme.has_advection or any(part.regime.circulation is not None for part in scheme.parts):
        return "the flux for little or no noise"
    if pilot.edges:
        return "the flux for noise that vanishes at an edge"
    if len(domain.thin_barriers) or len(pilot.upscaled_cells):
        return "features thinner than a cell"
    even = np.tile(domain.volumes / domain.volumes.sum(), len(pilot.parts))[None]
    if np.max(grid_geometry_error(case, pilot)(even / len(pilot.parts))) > 1e-9:
        return "features thinner than a cell"
    if (pilot.gibbs.domain if pilot.gibbs else domain).regions.any():
        return "separate regions"
    if _has_thin_layers(pilot, finer):
        return "a boundary layer thinner than a cell"
    if terms.has_sources and any(masses.min() < 0 for time in times for _, _, masses in scheme.sources(time)):
        return "a negative source"
    if not pilot.gibbs and pilot.has_steady_state:
        return "a steady state that is no Gibbs density"
    if pilot.gibbs and not scheme.has_gradient_jumps and case.stores_fields_on(case.space):
        return "the rates of a mobility, which the result stores"
    return ""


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
