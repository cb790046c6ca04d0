"""The ways in which a nonlinear flow ceases to have a solution."""

import math

import numpy as np

from fpsolve.arrays import Array
from fpsolve.discrete.flow import Flow, State
from fpsolve.errors import BlowUpError, InputError, SolverError

_GROWTH, _GATHERED = 10, 0.3  # of the peak; or of the mass, in one cell


def require_sound(flow: Flow, state: State) -> None:
    """A fault at the start is the input's."""
    density, law, faults = state.density, flow.energy.internal, {}
    if law:
        floored = flow.energy.floored(density)
        stiffness = floored * flow.bends(density)
        faults["internal_energy", "or its slope is not a finite number"] = ~np.isfinite(
            state.potential + stiffness + law(floored)
        )
        backwards = flow.terms.temperature + stiffness < -1e-6 * np.abs(stiffness).max()
        faults["internal_energy", "makes diffusion run backwards, since β² + p u″(p) < 0,"] = backwards
    if (mobility := state.mobility) is not None:
        faults["mobility", "is not a finite number"] = ~np.isfinite(mobility)
        faults["mobility", "is negative"] = mobility < -(0.05 if state.time else 1e-12) * np.abs(mobility).max()
    for (key, fault), wrong in faults.items():
        if (wrong := wrong & flow.landscape.inside).any():
            cell = int(wrong.argmax())
            place = f"at {flow.space.describe_cell(cell)}, t = {state.time:.6g}, where p = {density[cell]:.6g}"
            raise (SolverError if state.time else InputError)(f"{fault} {place}", f"equation.{key}")


class Lookout:
    """On cells, a blow-up ends as a collapse into one of them. Its sign is a peak that has grown, and is too narrow."""

    def __init__(self, flow: Flow, start: State) -> None:
        self._flow, self._is_possible = flow, _can_collapse(flow)
        self._lowest = self._last = float(start.density.max())

    def __call__(self, state: State) -> None:
        if not self._is_possible:
            return
        cell = int(state.density.argmax())
        peak, last = float(state.density[cell]), self._last
        self._last, self._lowest = peak, min(peak, self._lowest)
        has_grown = peak > _GROWTH * self._lowest or state.masses[cell] > _GATHERED
        if has_grown and peak >= last * (1 - 1e-6) and self._around(state.density, cell) < peak / 2:
            error = BlowUpError(
                f"the density blows up at about t = {state.time:.4g}, or soon after: its peak at "
                f"{self._flow.space.describe_cell(cell)} has risen to {peak:.3g}, and halves within two cells"
            )
            error.time = state.time
            raise error

    def _around(self, density: Array, cell: int) -> float:
        """The greater value two cells either way, along the axis where that is least."""
        lattice, values = self._flow.landscape.lattice, []
        for line, step in zip(lattice.lines, lattice.strides, strict=True):
            place = cell // step % line.cells
            near = [(place + way) % line.cells for way in (-2, 2) if line.periodic or 0 <= place + way < line.cells]
            values.append(max((density[cell + (other - place) * step] for other in near), default=math.inf))
        return min(values)


def _can_collapse(flow: Flow) -> bool:
    """Whether, with all the mass in a tiny ball, an attraction that is not smooth outdoes the pressure.

    For W = χ log r this is the critical mass of Keller and Segel, 2dβ²/χ.
    """
    if not (law := flow.terms.nonlinear and flow.terms.nonlinear.interaction):
        return False
    ndim, radii = flow.space.ndim, flow.space.cell_size * np.array([1e-3, 2e-3])
    pull, further = radii * law.slope(radii)
    pressure = flow.terms.temperature
    if internal := flow.energy.internal:
        density = flow.mass / radii[:1] ** ndim
        pressure += float((internal.slope(density) - internal(density) / density)[0])
    return bool(0 < further < 3.9 * pull and flow.mass * pull / 2 > 0.999 * ndim * pressure)
