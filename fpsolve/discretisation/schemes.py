"""The scheme for each kind of cells and of equation."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from fpsolve.config.case import Case
from fpsolve.discretisation.cell_centred import CellCentredScheme
from fpsolve.discretisation.curved_walls import can_cut
from fpsolve.discretisation.moving import Build, MovingScheme
from fpsolve.discretisation.potential import sample_domain
from fpsolve.discretisation.scheme import PLAIN, Regime, Scheme
from fpsolve.discretisation.stacked import StackedScheme
from fpsolve.discretisation.vanishing_noise import VanishingNoiseScheme
from fpsolve.discretisation.vertex_centred import VertexCentredScheme
from fpsolve.errors import InputError
from fpsolve.fluxes.feller import vanishing_edges
from fpsolve.generators.domain import Domain
from fpsolve.mesh.space import Boundary, Space
from fpsolve.runtime.arrays import Array
from fpsolve.terms.sampled import instant
from fpsolve.terms.terms import Terms

_SCHEMES: dict[str, Build] = {"grid": CellCentredScheme, "mesh": VertexCentredScheme}
_OVERLAP = 1.05  # of a face; the shares of patches that only touch add up to less


def discretise(
    terms: Terms,
    domain: Domain,
    times: Sequence[float] = (0.0,),
    unit: float = 1.0,
    regime: Regime = PLAIN,
    point: Sequence[float] | None = None,
) -> Scheme:
    """For one state. `point` is the start, if that is one."""
    build = _SCHEMES[domain.space.kind]
    if terms.nonlinear:
        from fpsolve.discretisation.nonlinear.open_scheme import OpenFlowScheme

        build = partial(OpenFlowScheme, build=build)
    if terms.is_moving:
        build = partial(MovingScheme, build=build)
    elif domain.space.kind == "grid" and (edges := vanishing_edges(terms.flux, domain.lattice, times)):
        build = partial(VanishingNoiseScheme, edges=edges, point=point)
    _require_patches(scheme := build(terms, domain, times, unit, regime))
    return scheme


def discretise_case(
    case: Case, domains: Sequence[Domain], times: Sequence[float], regimes: Sequence[Regime], unit: float = 1.0
) -> Scheme:
    """Given the domain and the regime of each of its states."""
    every = zip(case.parts.values() or [case], domains, regimes, strict=True)
    parts = [discretise(part.terms, domain, times, unit, regime, case.start_point) for part, domain, regime in every]
    return StackedScheme(case.terms, dict(zip(case.states, parts, strict=True))) if case.states else parts[0]


def scheme_of(case: Case, space: Space, times: Sequence[float], regime: Regime = PLAIN) -> Scheme:
    """For a case with no states: on cut cells, if its flux can take those."""
    for cut in (can_cut(case), False):
        scheme = discretise_case(case, [sample_domain(case, space, times, cut=cut)], times, [regime])
        if scheme.suits_its_cells:
            break
    return scheme


def _require_patches(scheme: Scheme) -> None:
    """No two may overlap, and each that is constant in time must have some area."""
    patches = [term for term in scheme.terms.boundaries if term.where]
    for time in scheme.times[:: 1 + len(scheme.times) // 4] if patches else ():
        assembly, covered = scheme.new_assembly(instant(time)), dict[Boundary, Array]()
        for term in patches:
            assert term.where
            whole = assembly.serving(scheme.terms.flux).faces(term.boundary)
            shares = assembly.at_faces(term.where, whole)
            if not ((shares * whole.areas).any() or term.where.depends_on_time or scheme.terms.is_moving):
                raise InputError("holds nowhere on its side, as far as the cells show", term.where.key)
            covered[term.boundary] = covered.get(term.boundary, 0) + shares
            if np.max(covered[term.boundary]) > _OVERLAP:
                place = scheme.space.describe_cell(int(whole.cells[np.argmax(covered[term.boundary])]))
                raise InputError(f"overlaps an earlier patch of this side at {place}", term.where.key)
