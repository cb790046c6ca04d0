"""The rates of jumps along the axes and through absorbing edges, and the operator that they make."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.decomposition import Offset
from fpsolve.discrete.fields import Fields
from fpsolve.discrete.operator import Operator, scharfetter_gummel
from fpsolve.discrete.thin.narrows import narrow_speeds
from fpsolve.geometry.lattice import Lattice
from fpsolve.geometry.space import Edge
from fpsolve.model.coefficients import Coefficients

# For each lattice vector e: the rate from each cell to the one e further on, and the rate back.
Jumps = dict[Offset, tuple[Array, Array]]


class Exit(NamedTuple):
    """Rates from some cells through the edge number `sink`."""

    sink: int
    cells: Array
    rates: Array


def fitted(conductance: Any, push: Any) -> tuple[Array, Array]:
    """The Scharfetter–Gummel factors on the densities behind and ahead. With no conductance they are upwinding."""
    forward = np.array(np.maximum(conductance, 1e-100 * np.abs(push)), order="C", copy=None)
    backward = forward.copy()
    with np.errstate(invalid="ignore"):
        scharfetter_gummel(np.ravel(-push / forward), forward.reshape(-1), backward.reshape(-1))
    return forward, backward


def axis_jumps(
    fields: Fields, carried: Collection[int], edges: Sequence[Edge], narrows: Mapping[int, Array]
) -> tuple[Jumps, list[Exit]]:
    """For noise that couples no axes. The drift along `carried` axes is left to the high-order flux."""
    lattice, terms, jumps, exits = fields.lattice, fields.terms, {}, []
    for axis, line in enumerate(lattice.lines):
        noise, potential = fields.noise(axis), fields.potential * (axis not in carried or not terms.is_ito)
        climb = np.roll(potential, -1, axis) - potential
        drift = 0.0 if axis in carried else fields.drift_to_next(axis)
        there, back = flux_factors(terms, noise, np.roll(noise, -1, axis), climb, drift, lattice.along(axis, line.gaps))
        share = fields.landscape.openness[axis]
        there, back = there * share, back * share
        for cells in np.array_split(narrows[axis], 1 + len(narrows[axis]) // 512) if axis in narrows else ():
            there.flat[cells], back.flat[cells] = narrow_speeds(fields, axis, cells)
        jumps[unit(lattice, axis)] = (
            there / lattice.along(axis, line.widths),
            back / lattice.along(axis, line.next_widths),
        )
    for sink, edge in enumerate(edges):
        cells = lattice.cells_at(edge)
        inside = fields.landscape.inside.reshape(lattice.shape).take(edge.layer, edge.axis)
        exits.append(Exit(sink, cells, np.ravel(_exit_rates(fields, edge, edge.axis in carried) * inside)))
    return jumps, exits


def flux_factors(
    terms: Coefficients, here: Array, there: Array, climb: Any, drift: Any, gap: Any
) -> tuple[Array, Array]:
    """The flux over a gap is the first times the density here, less the second times that there."""
    with np.errstate(divide="ignore", invalid="ignore"):
        if terms.is_ito:  # with the logarithmic mean, D P is constant wherever nothing drifts, across jumps too
            mean = np.where(
                np.abs(there - here) > 1e-5 * here, (there - here) / np.log(there / here), (here + there) / 2
            )
            return fitted(mean / gap, drift - (climb + (there - here)) / gap)
        mean = 2 / (1 / here + 1 / there)
    return fitted(terms.temperature * mean / gap, drift - mean / gap * climb)


def _exit_rates(fields: Fields, edge: Edge, is_carried: bool) -> Array:
    """P = 0 on the edge itself, half a cell from the last centre."""
    terms, axis, lattice = fields.terms, edge.axis, fields.lattice
    way = edge.side * lattice.lines[axis].widths / 2

    def last(values: Array) -> Array:
        return values.take(edge.layer, axis)

    here = there = last(fields.noise(axis))
    if terms.is_ito:
        there = np.maximum(last(fields.near(fields.entry(axis, axis), "diffusion", axis, way)), 0)
    climb = last(fields.near(terms.potential, "potential", axis, way) - fields.potential)
    drift = last(fields.near(terms.drift[axis], "drift", axis, way / 2)) if terms.drift and not is_carried else 0.0
    gap = abs(way[edge.layer])
    return flux_factors(terms, here, there, climb * (not (is_carried and terms.is_ito)), edge.side * drift, gap)[0] / (
        2 * gap
    )


def unit(lattice: Lattice, axis: int) -> Offset:
    return tuple(int(other == axis) for other in range(lattice.ndim))


def shifted(values: Array, offset: Sequence[int] | Array) -> Array:
    """For each cell, the value `offset` further on, round the ends."""
    return np.roll(values, [-step for step in offset], range(len(offset)))


def assemble(lattice: Lattice, jumps: Mapping[Offset, tuple[Array, Array]], exits: list[Exit], sinks: int) -> Operator:
    units, nothing = [unit(lattice, axis) for axis in range(lattice.ndim)], (np.zeros(()),) * 2
    forward, backward = (lattice.on_faces([jumps.get(e, nothing)[way] for e in units]) for way in (0, 1))
    operator = Operator(lattice, forward, backward)
    cells, links = np.arange(lattice.size).reshape(lattice.shape), []
    for offset in sorted(jumps.keys() - set(units)):
        forward, backward = jumps[offset]
        used = forward + backward > 0
        links.append((cells[used], shifted(cells, offset)[used], forward[used], backward[used]))
    links += [(e.cells, np.full(len(e.cells), lattice.size + e.sink), e.rates, 0 * e.rates) for e in exits]
    return operator.with_links(links, sinks) if links or sinks else operator
