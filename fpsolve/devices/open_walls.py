"""Conditions on the edge of `grid.inside`. The host fits them to the wall, on one part of the grid at a time."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fpsolve.devices.cells import Cells, with_margin
from fpsolve.devices.host_samples import domain_of
from fpsolve.devices.layout import Box
from fpsolve.devices.model import Model
from fpsolve.discretisation.cell_centred import CellCentredScheme
from fpsolve.discretisation.scheme import PLAIN
from fpsolve.mesh.space import INSIDE
from fpsolve.runtime.arrays import Array
from fpsolve.terms.sampled import TimeAverage
from fpsolve.terms.term import BoundaryTerm
from fpsolve.terms.terms import Terms


class Exchange(NamedTuple):
    """`is_drained` is 1 in the cells that have lost their jumps. The others have an array for each condition."""

    is_drained: Any
    losses: list[Any]
    sources: list[Any]


def conditions_inside(terms: Terms) -> list[BoundaryTerm]:
    return [term for term in terms.boundaries if term.boundary is INSIDE]


def wall_exchange(model: Model, terms: Terms, cells: Cells, average: TimeAverage) -> Exchange:
    """Of one state."""
    conditions = conditions_inside(terms)
    own, count = Terms(terms.flux, *conditions), len(conditions)
    supplying = [k for k, term in enumerate(conditions) if not term.is_homogeneous]

    def in_box(box: Box) -> list[Array]:
        assert model.case
        part, within = with_margin(cells.lattice, box)
        domain, wall = domain_of(model.case, part, is_cut=bool(cells.apertures), terms=terms)
        assert wall
        domain, found = wall.with_apertures(domain), np.zeros((3, count, part.size))
        if len((pieces := wall.pieces(domain)).cells):
            scheme = CellCentredScheme(own, replace(domain, wall=pieces), model.times, 1.0, PLAIN)
            assembly = scheme.assembled(average)
            # Not by the exit rates, which are also 0 where a strong drift piles the mass up.
            ends = np.concatenate([each[assembly.flux.open_faces] for each in assembly.flux.faces])
            found[0, 0] = np.bincount(ends, minlength=part.size) == 0
            losses, sinks = assembly.generator().losses, list(map(own.sink_of, conditions))
            found[1] = [np.bincount(*losses[sink], part.size) for sink in sinks]
            for sink, goals, masses in assembly.sources:
                found[2, sinks.index(sink)] += np.bincount(goals, masses, part.size)
        return [each.reshape(part.shape)[within] for each in (found[0, 0], *found[1], *found[2, supplying])]

    is_drained, *others = cells.layout.from_boxes(in_box, 1 + count + len(supplying))
    sources = dict(zip(supplying, others[count:], strict=True))
    return Exchange(is_drained, others[:count], list(map(sources.get, range(count))))
