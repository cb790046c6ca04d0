"""The steady current round a periodic line, which is drawn as the ring that it is."""

import numpy as np
from matplotlib.axes import Axes

from fpsolve.plots import panels, scales
from fpsolve.plots.lettering import legend_below
from fpsolve.plots.style import BLUE, RED
from fpsolve.results.formatting import with_error
from fpsolve.results.result import Result

_TRACK, _REACH = 0.87, 0.7  # the radius of the arrows and the height of the peak, on a ring of radius 1


def is_ring(result: Result) -> bool:
    return len(result.axes) == 1 and bool(result.attrs["periodic"][0])


def draw_current(result: Result, panel: Axes) -> None:
    """The axis runs anticlockwise from the right, and the density stands outwards. States are summed."""
    line = result.sampled_domain.lattice.lines[0]
    current = float(np.nanmean(panels.marginal(result, result.current[..., 0], [0])))
    density = np.nan_to_num(scales.over_height(result, panels.marginal(result, result.equilibrium, [0])))
    places = np.linspace(line.edges[0], line.edges[-1], max(361, 2 * line.cells))
    ring = np.exp(2j * np.pi * (places - places[0]) / line.length)
    crest = ring * (1 + _REACH * np.interp(places, line.centres, density, period=line.length))
    outline = np.append(crest, ring[::-1])
    panel.fill(outline.real, outline.imag, color=BLUE, alpha=0.6, linewidth=0, label="steady density")
    panel.plot(ring.real, ring.imag, color="k", linewidth=0.8, label=f" {line.name}, anticlockwise")
    for quarter in range(4):
        place, tick = line.edges[0] + quarter * line.length / 4, 1j**quarter
        panel.plot([0.96 * tick.real, 1.04 * tick.real], [0.96 * tick.imag, 1.04 * tick.imag], "k", linewidth=0.8)
        value = 0 if abs(place) < 1e-9 * line.length else place
        panel.text(0.74 * tick.real, 0.8 * tick.imag, f"{value:.3g}", ha="center", va="center", size="small")
    error = result.datasets.get("current_error")
    arrow = {"arrowstyle": "-|>", "color": RED, "connectionstyle": f"arc3,rad={0.2 * np.sign(current)}"}
    for middle in np.pi * (np.arange(4) + 0.5) / 2 if abs(current) > (error or 0) else ():
        tail, head = _TRACK * np.exp(1j * (middle + np.sign(current) * np.array([-0.42, 0.42])))
        panel.annotate("", (head.real, head.imag), (tail.real, tail.imag), arrowprops=arrow)
    panel.plot([], [], color=RED, marker=">", markersize=4, linewidth=1, label="current")
    panel.set(title=f"steady current {with_error(current, error, 4)}", aspect="equal")
    panel.set_axis_off()
    legend_below(panel)
