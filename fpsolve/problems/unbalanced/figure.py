"""The figure of unbalanced transport: a strip of frames, the velocity, the growth and the total mass."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fpsolve.plots import curves, panels
from fpsolve.plots.strips import draw_on_a_line, draw_strip, plane_of_motion
from fpsolve.plots.style import with_dark_walls
from fpsolve.problems.geodesic.figure import draw_velocity
from fpsolve.results.result import Result


def draw(result: Result) -> Figure:
    return draw_strip(result, draw_velocity, draw_growth, draw_mass)


def draw_growth(result: Result, panel: Axes) -> None:
    """In the middle frame: the rate g on a line, and otherwise the mass gained, gP."""
    frame = result.frames_done // 2
    density, growth = result.read_frame(frame), result.sliceable("growth")[frame]
    if len(result.axes) == 1:
        draw_on_a_line(panel, result, growth[:, None], density, "$g$")
        panel.axhline(0, color="0.6", linewidth=0.6)
    else:
        view = plane_of_motion(result, frame, "velocity")
        gain = panels.marginal(result, density * growth, view)
        top = panels.peak(np.abs(gain)) or 1
        image = panels.draw_values(panel, result, gain, view, with_dark_walls("RdBu_r"), -top, top)
        panel.figure.colorbar(image, ax=panel, label="$gP$", shrink=0.7)
    panel.set_title(f"growth at $t$ = {result.time[frame]:.3g}")


def draw_mass(result: Result, panel: Axes) -> None:
    panel.plot(result.time, result.mass, color="k", **curves.frame_markers(result))
    curves.label_time_series(panel, result, "mass")
    panel.set_title(f"cost = {result.cost:.4g} ± {result.cost_error:.2g}")
