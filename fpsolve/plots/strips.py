"""The figure of a path between two densities: a strip of its frames, and panels on what moves them."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fpsolve.plots import panels, parts
from fpsolve.plots.choices import middle_frame
from fpsolve.plots.drawings import Drawing
from fpsolve.plots.figure import compose
from fpsolve.plots.lettering import legend_below
from fpsolve.plots.style import BLUE
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array


def draw_strip(result: Result, drawings: Iterable[Drawing]) -> Figure:
    if not result.frames_done:
        return panels.placeholder(result)
    return compose(result, parts.densities(result), list(drawings))


def draw_vectors(result: Result, panel: Axes, name: str, symbol: str) -> None:
    """The dataset of this name, in the middle frame. Over states it is the mean."""
    frame = middle_frame(result)
    density, vectors = result.read_frame(frame), result.sliceable(name)[frame]
    if result.states:
        density, flux = density.sum(axis=0), np.sum(density[..., None] * vectors, axis=0)
        vectors = flux / np.maximum(density, 1e-300)[..., None]
    if len(result.axes) == 1:
        draw_on_a_line(panel, result, vectors, density, f"{name} {symbol}")
        panel.axhline(0, color="0.8", linewidth=0.8)
    else:
        view = plane_of_motion(result, frame, name)
        panels.draw_map(panel, result, density, view, faint=True)
        panels.draw_arrows(panel, result, density[..., None] * vectors, view, density)
    panel.set_title(f"{name} at $t$ = {result.time[frame]:.3g}")


def draw_on_a_line(panel: Axes, result: Result, values: Array, density: Array, label: str) -> None:
    (line,) = result.sampled_domain.lattice.lines
    held = np.where(density > 1e-6 * density.max(), values[:, 0], np.nan)
    panel.plot(line.centres, held, ".", markersize=2, color=BLUE, label=label)
    panel.set(xlabel=line.name, ylabel=label, xlim=line.edges[[0, -1]])
    legend_below(panel)


def plane_of_motion(result: Result, frame: int, name: str) -> list[int]:
    """The two axes along which the vectors of this name move the mass most."""
    if result.on_mesh:
        return [0, 1]
    masses = result.read_frame(frame) * result.volume
    energies = np.tensordot(masses, result.sliceable(name)[frame] ** 2, masses.ndim)
    return sorted(np.argsort(-energies, kind="stable")[:2].tolist())
