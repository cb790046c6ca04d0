"""The figure of a bridge: a strip of frames, the control, and the cost as it is spent."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fpsolve.plots import curves
from fpsolve.plots.strips import draw_strip, draw_vectors
from fpsolve.results.formatting import shown
from fpsolve.results.result import Result


def draw(result: Result) -> Figure:
    return draw_strip(result, draw_control, draw_cost)


def draw_control(result: Result, panel: Axes) -> None:
    draw_vectors(result, panel, "control", "$u$")


def draw_cost(result: Result, panel: Axes) -> None:
    cost, error = result.running_cost, result.running_cost_error
    panel.plot(result.time, cost, **curves.frame_markers(result))
    panel.fill_between(result.time, cost - error, cost + error, alpha=0.2, linewidth=0)
    curves.label_time_series(panel, result, "relative entropy so far")
    panel.set_title(f"cost = {shown(result, 'cost')}")
