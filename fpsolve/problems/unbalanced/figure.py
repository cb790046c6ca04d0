"""The figure of unbalanced transport: a strip of frames, the velocity, the growth and the total mass."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from fpsolve.plots import curves, panels, scales
from fpsolve.plots.choices import middle_frame
from fpsolve.plots.drawings import Drawings, labelled, panels_of
from fpsolve.plots.strips import draw_on_a_line, draw_strip, plane_of_motion
from fpsolve.plots.style import with_dark_walls
from fpsolve.problems.geodesic.figure import draw_velocity
from fpsolve.results.result import Result


def drawings_of(result: Result) -> Drawings:
    series = labelled(panels_of(result, mass=draw_mass, moments=curves.draw_moments))
    findings = panels_of(result, velocity=draw_velocity, growth=draw_growth) if result.frames_done else {}
    return Drawings(partial(draw_strip, result, [*findings.values(), series["mass"]]), series, 1, findings)


def draw_growth(result: Result, panel: Axes) -> None:
    """In the middle frame: the rate g on a line, and otherwise the mass gained, gP."""
    frame = middle_frame(result)
    density, growth = result.read_frame(frame), result.sliceable("growth")[frame]
    if len(result.axes) == 1:
        draw_on_a_line(panel, result, growth[:, None], density, "growth rate $g$")
        panel.axhline(0, color="0.8", linewidth=0.8)
    else:
        view = plane_of_motion(result, frame, "velocity")
        gain = panels.marginal(result, density * growth, view)
        top = scales.peak(np.abs(gain)) or 1
        image = panels.draw_values(panel, result, gain, view, with_dark_walls("RdBu_r"), -top, top)
        panels.add_colour_bar(panel, image, "$gP$")
    panel.set_title(f"growth at $t$ = {result.time[frame]:.3g}")


def draw_mass(result: Result, panel: Axes) -> None:
    curves.draw_series(panel, result, "mass", color="k", label="mass")
    curves.label_time_series(panel, result, "mass")
    panel.set_title(f"cost = {result.cost:.4g} ± {result.cost_error:.2g}")
