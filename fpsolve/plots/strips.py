"""The figure of a path between two densities: a strip of its frames, and panels on what moves them."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fpsolve.plots import panels
from fpsolve.plots.paths import even_frames
from fpsolve.plots.style import BLUE
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

_STRIP = 5  # frames


def draw_strip(result: Result, *findings: Callable[[Result, Axes], None]) -> Figure:
    if not result.frames_done:
        return panels.placeholder(result)
    shown, views = panels.titled_frames(result, even_frames(result.frames_done, _STRIP).tolist()), panels.views(result)
    height = 8.4 / len(findings)
    figure = panels.new_figure(result, 10, 3.6 if len(result.axes) == 1 else 0.4 + height + 2.1 * len(views))
    if len(result.axes) == 1:
        strip, *others = figure.subplots(1, 1 + len(findings))
        panels.draw_curves(strip, result, shown)
    else:
        rows = figure.add_gridspec(2, 1, height_ratios=[2.1 * len(views), height])
        panels.draw_tiles(figure.add_subfigure(rows[0]), result, shown, len(views))
        others = list(figure.add_subfigure(rows[1]).subplots(1, len(findings)))
    for draw, panel in zip(findings, others, strict=True):
        draw(result, panel)
    return figure


def draw_vectors(result: Result, panel: Axes, name: str, symbol: str) -> None:
    """The dataset of this name, in the middle frame. Over states it is the mean."""
    frame = result.frames_done // 2
    density, vectors = result.read_frame(frame), result.sliceable(name)[frame]
    if result.states:
        density, flux = density.sum(axis=0), np.sum(density[..., None] * vectors, axis=0)
        vectors = flux / np.maximum(density, 1e-300)[..., None]
    if len(result.axes) == 1:
        draw_on_a_line(panel, result, vectors, density, symbol)
        panel.axhline(0, color="0.6", linewidth=0.6)
    else:
        view = plane_of_motion(result, frame, name)
        panels.draw_map(panel, result, density, view, faint=True)
        panels.draw_arrows(panel, result, density[..., None] * vectors, view, density)
    panel.set_title(f"{name} at $t$ = {result.time[frame]:.3g}")


def draw_on_a_line(panel: Axes, result: Result, values: Array, density: Array, label: str) -> None:
    (line,) = result.sampled_domain.lattice.lines
    held = np.where(density > 1e-6 * density.max(), values[:, 0], np.nan)
    panel.plot(line.centres, held, ".", markersize=2, color=BLUE)
    panel.set(xlabel=line.name, ylabel=label, xlim=line.edges[[0, -1]])


def plane_of_motion(result: Result, frame: int, name: str) -> list[int]:
    """The two axes along which the vectors of this name move the mass most."""
    if result.on_mesh:
        return [0, 1]
    masses = result.read_frame(frame) * result.volume
    energies = np.tensordot(masses, result.sliceable(name)[frame] ** 2, masses.ndim)
    return sorted(np.argsort(-energies, kind="stable")[:2].tolist())
