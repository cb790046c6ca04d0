"""The ways in which a nonlinear flow ceases to have a solution."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fpsolve.discretisation.nonlinear.scheme import FlowState, NonlinearScheme
from fpsolve.discretisation.scheme import Scheme
from fpsolve.errors import BlowUpError, InputError, SolverError
from fpsolve.integrators.state import SolverState
from fpsolve.mesh.lattice import Line
from fpsolve.runtime.arrays import Array

_GROWTH, _GATHERED = 10, 0.4  # of the peak; or of the mass, in its cell and those that touch it


def require_well_posed(scheme: NonlinearScheme, state: FlowState, whole: Scheme | None = None) -> None:
    """A fault at the start is the input's. The scheme of the `whole` equation knows where moving cells stand."""
    density, law, faults = state.density, scheme.energy.internal, {}
    if law:
        floored = scheme.energy.floored(density)
        stiffness = floored * scheme.energy.internal_curvature(density)
        faults["internal_energy", "or its slope is not a finite number"] = ~np.isfinite(
            state.potential + stiffness + law(floored)
        )
        backwards = state.coefficients.energy.temperature + stiffness < -1e-6 * np.abs(stiffness).max()
        faults["internal_energy", "makes diffusion run backwards, since β² + p u″(p) < 0,"] = backwards
    if (mobility := state.mobility) is not None:
        faults["mobility", "is not a finite number"] = ~np.isfinite(mobility)
        faults["mobility", "is negative"] = mobility < -(0.05 if state.time else 1e-12) * np.abs(mobility).max()
    for (key, fault), wrong in faults.items():
        if (wrong := wrong & scheme.domain.inside).any():
            cell, space = int(wrong.argmax()), (whole.at(state.time) if whole else scheme).space
            place = f"at {space.describe_cell(cell)}, t = {state.time:.6g}, where p = {density[cell]:.6g}"
            raise (SolverError if state.time else InputError)(f"{fault} {place}", f"equation.{key}")


def require_well_posed_start(scheme: NonlinearScheme, state: FlowState) -> None:
    require_well_posed(scheme, state)
    if (law := scheme.energy.internal) and law.may_jump:
        p = state.density.max() * np.geomspace(1e-6, 10, 4000)
        values, derivatives = law(p), law.derivative(p)
        room = 2 * np.maximum(np.abs(derivatives[1:]), np.abs(derivatives[:-1])) * np.diff(p) + 1e-9 * np.abs(
            values[1:]
        )
        if (jumps := np.abs(np.diff(values)) > room).any():
            raise InputError(
                f"jumps near p = {p[jumps.argmax()]:.3g}; it must be continuous", "equation.internal_energy"
            )


@dataclass(eq=False)
class Peaks(SolverState):
    """Of the density: the lowest so far, and the last."""

    lowest: float
    last: float


class BlowUpDetector:
    """On cells, a blow-up ends as a collapse into a few of them.

    Its sign is a peak that is too narrow, has grown or holds much of the mass, and is held by its own attraction.
    """

    def __init__(self, scheme: NonlinearScheme, start: FlowState, since: Peaks | None, *, is_on: bool) -> None:
        self._is_on = is_on and scheme.energy.interaction is not None
        self._can_collapse = lru_cache(1)(partial(_can_collapse, scheme))
        self.peaks = since or Peaks(float(start.density.max()), float(start.density.max()))

    def inspect(self, scheme: NonlinearScheme, state: FlowState) -> None:
        """Raises BlowUpError if the state after a step has collapsed."""
        temperature = state.coefficients.energy.temperature
        if not (self._is_on and self._can_collapse(temperature)):
            return
        cell, lattice = int(state.density.argmax()), scheme.domain.lattice
        peak, last = float(state.density[cell]), self.peaks.last
        self.peaks = Peaks(min(peak, self.peaks.lowest), peak)
        index = np.unravel_index(cell, lattice.shape)

        def block(reach: int) -> Any:
            return np.ix_(
                *(_near(line, i, range(-reach, reach + 1)) for line, i in zip(lattice.lines, index, strict=True))
            )

        masses, potential = state.masses.reshape(lattice.shape), state.coefficients.potential
        if not (peak > _GROWTH * self.peaks.lowest or masses[block(1)].sum() > _GATHERED):
            return
        sides = [
            cell + (_near(line, i, (-2, 2)) - i) * step
            for line, i, step in zip(lattice.lines, index, lattice.strides, strict=True)
        ]
        if not any(len(cells) and state.density[cells].max() < peak / 2 for cells in sides):
            return
        width = 2 * max(line.widths[i] for line, i in zip(lattice.lines, index, strict=True))
        attraction = masses[block(4)].sum() * _virial(scheme, width)
        confinement = 0 if potential is None else sum((potential[cells] - potential[cell]).sum() for cells in sides)
        pressure = lattice.ndim * _pressure(scheme, temperature, peak)
        if attraction > max(confinement / (2 * lattice.ndim), pressure * (0.3 if peak >= last * (1 - 1e-6) else 1)):
            error = BlowUpError(
                f"the density blows up at about t = {state.time:.4g}, or soon after: its peak at "
                f"{lattice.describe_cell(cell)} has reached {peak:.3g}, and halves within two cells"
            )
            error.time = state.time
            raise error


def _near(line: Line, cell: Any, steps: Sequence[int]) -> Array:
    cells = cell + np.array(steps)
    return np.unique(cells % line.cells) if line.periodic else cells[(cells >= 0) & (cells < line.cells)]


def _virial(scheme: NonlinearScheme, radius: float) -> float:
    """The virial of the whole mass's attraction, were it gathered within this radius."""
    assert scheme.terms.nonlinear and scheme.terms.nonlinear.interaction
    return scheme.mass * radius * float(scheme.terms.nonlinear.interaction.derivative(np.array([radius]))[0]) / 2


def _pressure(scheme: NonlinearScheme, temperature: float, density: float) -> float:
    """Per unit mass."""
    p, law = np.array([density]), scheme.energy.internal
    return temperature + (float((law.derivative(p) - law(p) / p)[0]) if law else 0)


def _can_collapse(scheme: NonlinearScheme, temperature: float) -> bool:
    """Whether, with all the mass in a tiny ball, an attraction that is not smooth outdoes the pressure.

    For W = χ log r this is the critical mass of Keller and Segel, 2dβ²/χ.
    """
    ndim, radius = scheme.space.ndim, 1e-3 * scheme.space.cell_size
    density, virial = scheme.mass / radius**ndim, _virial(scheme, radius)
    mobility = scheme.mobility(np.full(scheme.space.size, density), 0)
    is_capped = mobility is not None and not (mobility > 0).any()
    is_singular = 0 < _virial(scheme, 2 * radius) < 3.9 * virial
    return is_singular and virial > 0.999 * ndim * _pressure(scheme, temperature, density) and not is_capped
