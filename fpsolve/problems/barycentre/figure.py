"""The figure of a barycentre: its densities, the heaviest few of them, and then itself."""

from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fpsolve.plots import panels, tiles
from fpsolve.plots.drawings import Drawings
from fpsolve.plots.lettering import legend_below
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array


def draw(result: Result) -> Figure:
    if len(result.axes) == 1:
        figure = panels.new_figure(result, 6, 3.9)
        _draw_curves(result, figure.subplots())
        return figure
    shown, views = _labelled(result), len(panels.views(result))
    rows = views if views > 1 else 1 + (len(shown) > 5)
    figure = panels.new_figure(result, 1.8 + 2.3 * -(-len(shown) * views // rows), 0.7 + 2.3 * rows)
    tiles.draw_tiles(figure.subfigures(squeeze=False)[0, 0], result, shown, rows)
    return figure


def drawings_of(result: Result) -> Drawings:
    if len(result.axes) == 1:
        return Drawings(partial(draw, result), {}, 0, {"barycentre": partial(_draw_curves, result)})
    *given, barycentre = (partial(_draw_map, result, *each) for each in _labelled(result))
    findings = {"barycentre": barycentre} | {f"given_{number}": each for number, each in enumerate(given, 1)}
    return Drawings(partial(draw, result), {}, 0, findings)


def _labelled(result: Result) -> list[tuple[str, Array]]:
    weights = result["ends/weights"][result["ends/numbers"]]
    given = [(f"weight {weight:.3g}", each) for weight, each in zip(weights, result["ends/densities"], strict=True)]
    return [*given, ("barycentre", result.barycentre)]


def _draw_curves(result: Result, panel: Axes) -> None:
    for label, density in _labelled(result):
        style = {"color": "k", "linewidth": 2} if label == "barycentre" else {"linewidth": 1}
        panel.plot(result[result.axes[0]], density, label=label, **style)
    panel.set(xlabel=result.axes[0], ylabel="density", ylim=(0, None), xmargin=0)
    legend_below(panel)


def _draw_map(result: Result, title: str, density: Array, panel: Axes) -> None:
    image = panels.draw_map(panel, result, density, panels.views(result)[0])
    panels.add_colour_bar(panel, image, panels.share_label(result))
    panel.set_title(title)
