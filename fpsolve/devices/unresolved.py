"""The errors that all the grids of an estimate share: those of walls, and of thin layers at open sides."""

from collections.abc import Callable, Sequence
from functools import cache, reduce
from itertools import product
from typing import Any

import jax.numpy as jnp
import numpy as np

from fpsolve.config.case import Case
from fpsolve.devices.assembly import DeviceAssembly
from fpsolve.devices.cells import Cells, with_margin
from fpsolve.devices.coefficients import TracedCoefficients
from fpsolve.devices.generator import shifted
from fpsolve.devices.host_samples import domain_of
from fpsolve.devices.layout import Box, Layout, Sharded, Static, compiled, fetch
from fpsolve.devices.masses import DeviceMasses, contracted
from fpsolve.devices.model import Model
from fpsolve.devices.moving import as_cells_see
from fpsolve.devices.scheme import DeviceScheme
from fpsolve.discretisation.boundary_layers import layer_times, layered_terms, missed_layer
from fpsolve.runtime.arrays import Array
from fpsolve.subgrid.slanted_walls import PILED, beside_slanted_walls
from fpsolve.subgrid.staircase import blocks_along, staircase_gains
from fpsolve.terms.sampled import TimeAverage, instant


def with_steps(case: Case, cells: Cells) -> list[Case]:
    """The states that have a staircase, or may have a jump in the potential."""
    is_staircase = bool(case.inside) and not cells.apertures
    return [part for part in case.parts.values() or [case] if is_staircase or part.terms.flux.potential.may_jump]


def staircase_error(case: Case, cells: Cells) -> Callable[[DeviceMasses], Array | float]:
    """As that of the default engine. The host finds the gains, on one part of the grid at a time."""
    parts = with_steps(case, cells)

    def in_box(box: Box) -> list[Array]:
        (lattice, within), found = with_margin(cells.lattice, box, 2), []
        for part in parts:
            domain = domain_of(part, lattice, is_cut=bool(cells.apertures), terms=part.terms)[0]
            found.append(np.bincount(*staircase_gains(part, domain)[1:], lattice.size).reshape(lattice.shape)[within])
        return found

    if not parts:
        return lambda masses: 0.0
    gains = cells.layout.from_boxes(in_box, len(parts))
    blocks = [np.eye(each[-1] + 1)[each] for each in blocks_along(cells.lattice.shape)]
    return lambda masses: masses.scale * fetch(_net_gains(cells.layout, gains, masses.parts, blocks)).reshape(1)


@compiled
def _net_gains(layout: Layout, gains: Sequence[Any], parts: Sequence[Any], blocks: Sequence[Any]) -> Any:
    masses = sum(parts[1:], parts[0])
    return reduce(jnp.maximum, (abs(contracted(each * masses, blocks)).sum() for each in gains))


def sticking_error(case: Case, cells: Cells) -> Callable[[DeviceMasses], Array | float]:
    """As that of the default engine. The host looks for slanted walls only once some mass has piled up."""
    if not case.inside or cells.lattice.ndim < 2:
        return lambda masses: 0.0

    def in_box(box: Box) -> list[Array]:
        lattice, within = with_margin(cells.lattice, box)
        domain, wall = domain_of(case, lattice, is_cut=bool(cells.apertures))
        assert wall
        slanted = beside_slanted_walls(case, wall.with_apertures(domain), range(lattice.ndim))
        return [np.bincount(slanted, minlength=lattice.size).reshape(lattice.shape)[within]]

    is_slanted = cache(lambda: cells.layout.from_boxes(in_box)[0])

    def measure(masses: DeviceMasses) -> Array | float:
        if not fetch(_piled(cells, masses.parts, 1.0)):
            return 0.0
        return 2 * masses.scale * fetch(_piled(cells, masses.parts, is_slanted())).reshape(1)

    return measure


@compiled
def _piled(cells: Cells, parts: Sequence[Any], counts: Any) -> Any:
    """The mass that a drift has piled up against the walls, in the cells that count."""
    lattice, inside, densities = cells.lattice, cells.inside, sum(parts[1:], parts[0]) / cells.volumes
    ways = list(product(range(lattice.ndim), (-1, 1)))
    closed = [
        (inside | jnp.roll(inside, -1, axis)) & (cells.transmissibility(axis) == 0) & cells.is_face(axis)
        for axis in range(lattice.ndim)
    ]
    is_beside = reduce(jnp.logical_or, (faces | jnp.roll(faces, 1, axis) for axis, faces in enumerate(closed)))
    clear = jnp.where(inside & ~is_beside, densities, -1.0)
    highest = reduce(jnp.maximum, (jnp.roll(clear, way, axis) for axis, way in ways))
    piled = jnp.maximum(densities - PILED * highest, 0) * cells.volumes
    return jnp.where(is_beside & inside & (highest >= 0), piled * counts, 0).sum()


def layer_errors(scheme: DeviceScheme, parts: Sequence[Sharded]) -> tuple[float, Array]:
    """The `mass_error` and the `outflow_errors` of `BoundaryLayers`."""
    model = scheme.model.value
    averages = map(instant, layer_times(model.times))
    masses, flows = np.max([fetch(_missed(scheme.cells_at(each), scheme.model, each, parts)) for each in averages], 0).T
    return 2 * float(masses.sum()), flows


@compiled
def _missed(cells: Cells, model: Static[Model], average: TimeAverage, parts: Sequence[Any]) -> list[tuple[Any, Any]]:
    """For each sink, the mass in its layer and how fast that changes."""
    cells, seen = as_cells_see(cells, model.value)
    whole = seen.terms
    found: list[tuple[Any, Any]] = [(0.0, 0.0)] * len(whole.sinks)
    for state, (terms, masses) in enumerate(zip(seen.parts.values(), parts, strict=True)):
        assembly = DeviceAssembly(TracedCoefficients(seen, terms, cells, average), state)
        for term in layered_terms(terms):
            side, faces = term.boundary, assembly.serving(term).faces(term.boundary)
            shares, rates, fixed = missed_layer(assembly, term, faces, assembly.widths_at(side))
            own, behind = (side.outermost(each) for each in (masses, shifted(masses, side.axis, side.side)))
            missed = (own * shares + fixed * side.outermost(cells.inside) / seen.unit).sum()
            found[whole.sink_of(term)] = missed, (abs(own - behind) * shares * rates).sum()
    return found
