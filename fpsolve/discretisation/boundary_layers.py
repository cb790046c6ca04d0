"""The error from boundary layers that are thinner than a cell, at the open sides of a grid.

Where a drift v crosses a side, the density goes over to its value there within the depth D/|v|. The flux is exact for
such a layer, but the centres miss its mass. At a high cell Péclet number all the grids of an estimate miss it alike.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fpsolve.discretisation.scheme import Scheme
from fpsolve.runtime.arrays import Array
from fpsolve.terms.assembly import Assembly, BoundaryFaces
from fpsolve.terms.reservoir import Reservoir
from fpsolve.terms.robin import Robin
from fpsolve.terms.sampled import instant
from fpsolve.terms.term import BoundaryTerm
from fpsolve.terms.terms import Terms


class _Layer(NamedTuple):
    sink: int
    cells: Array
    behind: Array  # the next cells inwards
    shares: Array  # of the cells' masses, which are missed
    rates: Array  # at which the drift passes through a cell
    fixed: float  # the mass that is missed beside a reservoir


class BoundaryLayers:
    """Each side counts as it is when its layer holds the most."""

    def __init__(self, scheme: Scheme) -> None:
        self._sinks, self._layers = scheme.sinks, []
        for state, part in enumerate(scheme.parts):
            for term in layered_terms(part.terms):
                place, times = (scheme.terms.sink_of(term), state * part.space.size), layer_times(scheme.times)
                found = [layer for time in times if (layer := _layer(part.at(time), *place, term, time))]
                self._layers += sorted(found, key=lambda layer: layer.fixed + layer.shares.mean())[-1:]

    def __bool__(self) -> bool:
        return bool(self._layers)

    def mass_error(self, masses: Array) -> Array:
        """In L1 over the cells and the sinks, for masses (frame, cell)."""
        return 2 * np.sum([each.fixed + np.abs(masses[:, each.cells]) @ each.shares for each in self._layers], axis=0)

    def outflow_errors(self, masses: Array) -> Array:
        """(frame, sink): how fast the missed mass changes."""
        errors = np.zeros((len(masses), self._sinks))
        for sink, cells, behind, shares, rates, _ in self._layers:
            errors[:, sink] += np.abs(masses[:, cells] - masses[:, behind]) @ (shares * rates)
        return errors


def layered_terms(terms: Terms) -> list[BoundaryTerm]:
    on_sides = (term for term in terms.boundaries if term.boundary.side and not terms.nonlinear)
    return [term for term in on_sides if term.is_dirichlet or isinstance(term, Robin)]


def layer_times(times: Sequence[float]) -> Sequence[float]:
    """Those among the samples of a run at which the layers are measured."""
    return times[:: 1 + len(times) // 8]


def missed_layer(assembly: Assembly, term: BoundaryTerm, faces: BoundaryFaces, widths: Any) -> tuple[Array, Array, Any]:
    """The `shares`, the `rates` and the `fixed` mass of each face, for cells of these `widths`."""
    shares, fixed = faces.layer_shares, 0 * faces.areas
    if isinstance(term, Reservoir):
        fixed = assembly.at_faces(term.density, faces) * faces.areas * shares * widths
    elif isinstance(term, Robin):
        reactivity = assembly.at_faces(term.reactivity, faces)
        shares = shares * abs(faces.density_ratios(reactivity) - 1) * (reactivity > 0)
        shares = shares / (1 + shares)
    return shares * (faces.areas > 0), abs(faces.ratios - 1) / faces.resistances / widths, fixed


def _layer(scheme: Scheme, sink: int, first: int, term: BoundaryTerm, time: float) -> _Layer | None:
    """`first` is the number of the scheme's first cell among those of all states."""
    side, assembly = term.boundary, scheme.new_assembly(instant(time)).serving(term)
    if not (faces := assembly.faces(side)).layer_shares.any():
        return None
    lattice = scheme.domain.lattice
    shares, rates, fixed = missed_layer(assembly, term, faces, lattice.widths_at(side))
    behind = faces.cells - side.side * lattice.strides[side.axis] * (lattice.shape[side.axis] > 1)
    return _Layer(sink, first + faces.cells, first + behind, shares, rates, float(fixed.sum() / scheme.unit))
