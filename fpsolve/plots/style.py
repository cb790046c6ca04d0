"""The fonts and colours of every figure."""

from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.colors import Colormap, ListedColormap

STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,
    "text.usetex": False,
}
# Of Okabe and Ito's set, which colour-blind readers can tell apart.
BLUE, SKY, GREEN, ORANGE, RED, PINK = "#0072B2", "#56B4E9", "#009E73", "#E69F00", "#D55E00", "#CC79A7"
WALL_COLOUR = "0.8"
DENSITY_COLOURS = mpl.colormaps["magma"].with_extremes(bad=WALL_COLOUR)
SURFACE_COLOURS = mpl.colormaps["YlOrRd"].with_extremes(bad=WALL_COLOUR)  # pale at 0, since black shows no shading
FAINT_COLOURS = ListedColormap(mpl.colormaps["Blues"](np.linspace(0, 0.62, 160))).with_extremes(bad="0.6")


def with_dark_walls(name: str) -> Colormap:
    """For a colour map that has pale colours of its own."""
    return mpl.colormaps[name].with_extremes(bad="0.6")
