"""The figure of a bridge: a strip of frames, the control, and the cost as it is spent."""

from functools import partial

from matplotlib.axes import Axes

from fpsolve.plots import curves
from fpsolve.plots.drawings import Drawings, labelled, panels_of
from fpsolve.plots.strips import draw_strip, draw_vectors
from fpsolve.results.formatting import shown
from fpsolve.results.result import Result


def drawings_of(result: Result) -> Drawings:
    series = labelled(panels_of(result, cost=draw_cost, moments=curves.draw_moments, error=curves.draw_error))
    findings = panels_of(result, control=draw_control) if result.frames_done else {}
    return Drawings(partial(draw_strip, result, [*findings.values(), series["cost"]]), series, 1, findings)


def draw_control(result: Result, panel: Axes) -> None:
    draw_vectors(result, panel, "control", "$u$")


def draw_cost(result: Result, panel: Axes) -> None:
    curves.draw_series(panel, result, "running_cost", label="cost so far")
    curves.label_time_series(panel, result, "relative entropy so far")
    panel.set_title(f"cost = {shown(result, 'cost')}")
