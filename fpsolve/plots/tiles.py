"""A strip or a block of maps, with one colour bar."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from fpsolve.plots import panels, paths, scales
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

_MOST_COLUMNS = 6


def strip_shape(result: Result, count: int) -> tuple[int, float, float]:
    """For this many densities: the rows of tiles, and their width and height in inches."""
    views = len(panels.views(result))
    if count == 1:
        return 1, 1 + 3.6 * views, 3.4
    lines = math.ceil(count / _MOST_COLUMNS)
    side, shape = 2.0 if count > 3 else 2.6, 1.0  # a tile's width in inches, and its height over that
    if len(result.axes) == 2 and not {"x", "y"} - set(result.axes):
        shape = float(np.clip(result.whole_cells.lengths[1] / result.whole_cells.lengths[0], 0.4, 1))
    elif len(result.axes) == 2 and result.attrs.get("coordinates") == "sphere":
        shape = 0.5
    return lines * views, 1.4 + side * math.ceil(count / lines), (0.6 + 0.9 * side * shape) * lines * views


def draw_tiles(
    figure: SubFigure, result: Result, shown: list[panels.Titled], rows: int, frames: Sequence[int] = ()
) -> None:
    """Every view of each labelled density. The first are these `frames`, and show their particles.

    They share one scale if they can. If not, each has its own, and its title gives its peak.
    """
    views = panels.views(result)
    maps = [[panels.marginal(result, density, view) for _, density in shown] for view in views]
    heights = np.array([[scales.height(result, values) for values in row] for row in maps])
    shared = scales.shared_scale(result, frames, heights.max(axis=0).tolist())
    if (heights.max(axis=1) < 0.1 * heights.max()).any():  # marginals whose axes differ in their units
        shared = None
    rows_per_view = max(rows // len(views), 1)
    columns = math.ceil(len(shown) / rows_per_view)
    layout = (rows, columns) if len(shown) > 1 else (1, len(views))
    grid = figure.subplots(*layout, squeeze=False).ravel()
    for which, (view, own) in enumerate(zip(views, grid.reshape(len(views), -1), strict=True)):
        for place, (panel, values, (title, _)) in enumerate(zip(own, maps[which], shown, strict=False)):
            image = panels.draw_density(panel, result, values, view, shared)
            if place < len(frames):
                paths.draw_cloud(panel, result, frames[place], view)
            notes = [title] if which == 0 or rows_per_view > 1 or len(shown) == 1 else []
            if shared is None and (which == 0 or not result.on_mesh):
                notes.append(f"peak {scales.peak(values):.3g}")
            panel.set_title("\n".join(notes))
            if place % columns:
                panel.set_ylabel("")
                panel.tick_params(labelleft=False)
                for text in list(panel.texts):  # which say the same all along a row
                    text.remove()
        if scales.may_be_singular(result) and "coordinates" not in result.attrs:
            _zoom(own, result, view, maps[which])
        for spare in own[len(shown) :]:
            spare.remove()
    used = [panel for panel in grid if panel.figure is not None]
    label = panels.density_label(result) if shared else panels.share_label(result)
    extend = "max" if (shared and shared(heights.max()) > 1) or scales.may_be_singular(result) else "neither"
    figure.colorbar(
        image, ax=used, label=label, shrink=0.75 if rows > 1 else 0.9, aspect=12 * rows, pad=0.02, extend=extend
    )
    if name := panels.state_name(result):
        figure.supylabel(name, fontsize="large", fontweight="bold")
    if frames and result.has_particles:
        figure.legend(handles=paths.cloud_key(), loc="outside lower center", ncols=2)


def _zoom(row: Iterable[Axes], result: Result, view: Sequence[int], maps: Sequence[Array]) -> None:
    """To the cells that show, since the long tails of such a density leave most of its grid black."""
    is_seen = np.any([scales.over_height(result, values) > 0.002 for values in maps], axis=0)
    if not is_seen.any():
        return
    lines = [result.sampled_domain.lattice.lines[axis] for axis in view]
    across, up = (
        line.edges[[cells.min(), cells.max() + 1]] for line, cells in zip(lines, np.nonzero(is_seen), strict=True)
    )
    for panel in row:
        panel.set(xlim=across, ylim=up)
