"""What a kind of problem hands over to be drawn."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fpsolve.plots.choices import chosen
from fpsolve.plots.lettering import plain
from fpsolve.results.result import Result

Drawing = Callable[[Axes], None]
Panels = Mapping[str, Drawing]  # by the names that `plot` takes


class Drawings(NamedTuple):
    """Nothing is drawn until one of these is called."""

    figure: Callable[[], Figure]  # the default one
    time_series: Panels  # against time, the most telling first
    leading: int  # how many of those stand beside the density in a movie
    findings: Panels  # the other panels of the page


def panels_of(result: Result, **drawings: Callable[[Result, Axes], None]) -> dict[str, Drawing]:
    return {name: partial(draw, result) for name, draw in drawings.items()}


def labelled(time_series: Panels) -> dict[str, Drawing]:
    """The same, each with any label that the user has chosen for its quantity."""

    def draw(name: str, panel: Axes) -> None:
        time_series[name](panel)
        if name in chosen().labels:
            panel.set_ylabel(plain(chosen().labels[name]))

    return {name: partial(draw, name) for name in time_series}
