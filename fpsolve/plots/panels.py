"""The pieces that figures and movies are made of."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import Colormap
from matplotlib.figure import Figure, SubFigure

from fpsolve.plots.paths import draw_cloud
from fpsolve.plots.pictures import picture
from fpsolve.plots.style import DENSITY_COLOURS, WALL_COLOUR, with_dark_walls
from fpsolve.results.formatting import printable
from fpsolve.results.marginals import marginal_of
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

_MOST_MARGINALS = 9


def new_figure(result: Result, width: float, height: float) -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    if title := printable(result.attrs["title"]):
        figure.suptitle(title[:150], parse_math=False, fontsize=min(11, 1250 / len(title[:150])))
    return figure


def plain(text: str) -> str:
    """A user's name, with nothing in it that Matplotlib would take for mathematics."""
    return printable(text).replace("$", r"\$")


def placeholder(result: Result) -> Figure:
    """For a run with nothing to draw yet."""
    figure = new_figure(result, 6, 2)
    status = printable(result.attrs["status"])
    figure.text(0.5, 0.45, f"No frame is finished; the run's status is {status}", ha="center")
    return figure


def views(result: Result) -> list[tuple[int, ...]]:
    """Which marginals to show, so that every axis is in one."""
    if result.on_mesh:
        return [(0, axis) for axis in range(1, len(result.axes))]
    if (ndim := len(result.axes)) == 1:
        return [(0,)]
    return [(axis, axis + 1) if axis + 1 < ndim else (0, axis) for axis in range(0, ndim, 2)]


def densities(result: Result) -> list[Result]:
    """What can be shown at every frame: the result itself; or if it lacks frames, its first few marginals."""
    if result.stores_frames and (result.frames_done or "equilibrium" in result):
        return [result]
    marginals = [marginal_of(result, name) for name in list(result.marginals)[:_MOST_MARGINALS]]
    return [each for each in marginals if each.frames_done or "equilibrium" in each]


def all_views(result: Result) -> list[tuple[Result, tuple[int, ...]]]:
    """Each view of each of those."""
    return [(each, view) for each in densities(result) for view in views(each)]


def density_label(result: Result) -> str:
    """Of what a view shows."""
    return "marginal density" if result.volume.ndim > 2 or result.attrs["kind"] == "marginal" else "density"


def marginal(result: Result, density: Array, view: Sequence[int]) -> Array:
    """The density over the axes in `view`, with NaN where all is wall. A mesh's is shown whole.

    States are summed. In curvilinear coordinates it is the mean density over the other axes.
    """
    density = density.sum(axis=0) if density.ndim > result.volume.ndim else density
    if result.on_mesh or len(view) == density.ndim:
        return np.where(result.volume > 0, density, np.nan)
    lattice = result.sampled_domain.lattice
    masses, volumes = lattice.marginal(np.stack([density * result.volume, result.volume]), view)
    if lattice.coordinates:
        return masses / np.where(volumes > 0, volumes, np.nan)
    widths = np.prod(np.meshgrid(*(lattice.lines[axis].widths for axis in view), indexing="ij"), axis=0)
    return np.where(volumes > 0, masses / widths, np.nan)


def peak(values: Array) -> float:
    """Of the finite values, since a damaged frame must still be shown beside the check that it fails."""
    return float(np.max(values, initial=0, where=np.isfinite(values)))


def over_peak(values: Array) -> Array:
    return values / (peak(values) or 1)


def titled_frames(result: Result, frames: Sequence[int]) -> list[tuple[str, Array]]:
    return [(f"$t$ = {result.time[frame]:.3g}", result.read_frame(frame)) for frame in frames]


def draw_map(panel: Axes, result: Result, density: Array, view: Sequence[int], *, faint: bool = False) -> QuadMesh:
    """A two-dimensional marginal as a share of its peak; `faint` as a ground for lines and arrows."""
    colours, top = (with_dark_walls("Blues"), 1.6) if faint else (DENSITY_COLOURS, 1)
    return draw_values(panel, result, over_peak(marginal(result, density, view)), view, colours, 0, top)


def draw_values(
    panel: Axes, result: Result, values: Array, view: Sequence[int], colours: Colormap, low: float, high: float
) -> QuadMesh:
    return picture(result.sampled_domain, tuple(view)).draw(panel, values, colours, low, high)


def draw_arrows(panel: Axes, result: Result, flux: Array, view: Sequence[int], density: Array | None = None) -> None:
    """The marginal of a flux (space, axis); or given its `density`, the mean velocity."""
    vectors = np.stack([marginal(result, part, view) for part in np.moveaxis(flux, -1, 0)], axis=-1)
    weight = np.linalg.norm(vectors, axis=-1) if density is None else marginal(result, density, view)
    if density is not None:
        vectors /= np.maximum(weight, 1e-300)[..., None]
    picture(result.sampled_domain, tuple(view)).arrows(panel, vectors, weight)


def patch_values(result: Result, values: Array, view: Sequence[int]) -> Array:
    """The value of each cell or polygon that `draw_values` draws, in its order."""
    return picture(result.sampled_domain, tuple(view)).values(values)


def draw_tiles(
    figure: SubFigure, result: Result, shown: list[tuple[str, Array]], rows: int, frames: Sequence[int] = ()
) -> None:
    """Every view of each labelled density. The first are these `frames`, and show their particles.

    An open system in a plane has one scale for all, so that its filling shows, unless one would dwarf the last.
    """
    peaks = [peak(marginal(result, density, range(result.volume.ndim))) for _, density in shown]
    shares_scale = result.is_open_system and len(result.axes) == 2 and max(peaks) < 10 * peaks[-1]
    tiles = [(view, *frame) for view in views(result) for frame in shown]
    columns = -(-len(tiles) // rows)
    grid = figure.subplots(rows, columns, squeeze=False).ravel()
    for place, (panel, (view, label, density)) in enumerate(zip(grid, tiles, strict=False)):
        if shares_scale:
            image = draw_values(panel, result, marginal(result, density, view), view, DENSITY_COLOURS, 0, max(peaks))
        else:
            image = draw_map(panel, result, density, view)
        if place % len(shown) < len(frames):
            draw_cloud(panel, result, frames[place % len(shown)], view)
        if len(result.axes) == 2 or place < columns:
            panel.set_title(label)
        if len(shown) > 1 and place % columns:
            panel.set_ylabel("")
            panel.tick_params(labelleft=False)
    for spare in grid[len(tiles) :]:
        spare.set_visible(False)
    scale = density_label(result) + ("" if shares_scale else " / its peak")
    figure.colorbar(image, ax=list(grid), label=scale, shrink=0.7, aspect=12 * rows, pad=0.02)


def draw_line_background(panel: Axes, result: Result) -> Array:
    """What stays the same behind one-dimensional densities: the walls, and where they are going, which is returned."""
    line = result.sampled_domain.lattice.lines[0]
    if (walls := result.volume == 0).any():
        panel.stairs(walls, line.edges, fill=True, color=WALL_COLOUR, transform=panel.get_xaxis_transform())
    what = "marginal density" if result.attrs["kind"] == "marginal" else "density $P$"
    panel.set(xlabel=line.name, ylabel=what, xlim=line.edges[[0, -1]])
    name, label = ("ends/target", "target") if "ends/target" in result else ("equilibrium", "steady state")
    if name not in result:
        return marginal(result, result.read_frame(-1), [0])
    goal = marginal(result, result[name], [0])
    panel.plot(line.centres, goal, "k--", linewidth=1, label=label, zorder=3)
    return goal


def draw_line_viewport(panel: Axes, result: Result, frames: Array) -> None:
    """The background, tall enough to show each of these frames in turn."""
    goal = draw_line_background(panel, result)
    _fit_height(panel, [peak(marginal(result, result.read_frame(frame), [0])) for frame in frames], goal)


def _fit_height(panel: Axes, peaks: list[float], goal: Array) -> None:
    later = max([*peaks[1:], peak(goal)]) or peaks[0] or 1  # a point start would dwarf everything after it
    panel.set_ylim(0, 1.05 * min(max([later, *peaks]), 4 * later))


def _last_or_steady(result: Result) -> tuple[str, Array]:
    return titled_frames(result, [-1])[0] if result.stored_frames else ("steady state", result.equilibrium)


def draw_last_frame(result: Result, view: Sequence[int], panel: Axes) -> None:
    shown = titled_frames(result, [-1])
    if len(view) == 1:
        draw_curves(panel, result, shown)
        return
    image = draw_map(panel, result, shown[0][1], view)
    draw_cloud(panel, result, result.frames_done - 1, view)
    panel.figure.colorbar(image, ax=panel, label=f"{density_label(result)} / its peak", shrink=0.8)
    panel.set_title(f"last frame, {shown[0][0]}")


def draw_states(result: Result, panel: Axes) -> None:
    """Along the first axis: each one's density in the last frame, or else in the steady state."""
    title, density = _last_or_steady(result)
    for name, own in zip(result.states, density, strict=True):
        panel.plot(result[result.axes[0]], marginal(result, own, [0]), label=f" {plain(name)}")
    panel.set(xlabel=result.axes[0], ylabel="density of each state", title=title, ylim=(0, None))
    legend_below(panel, ncols=3)


def draw_state(result: Result, state: int, panel: Axes) -> None:
    """The same as a map."""
    title, density = _last_or_steady(result)
    panel.figure.colorbar(draw_map(panel, result, density[state], views(result)[0]), ax=panel, shrink=0.8)
    panel.set_title(f"{plain(result.states[state])}, {title}")


def draw_curves(panel: Axes, result: Result, shown: list[tuple[str, Array]]) -> None:
    goal = draw_line_background(panel, result)
    curves = [marginal(result, density, [0]) for _, density in shown]
    dots = "o" if np.count_nonzero(result.volume) < 30 else ""  # a cell by itself makes no line
    colours = mpl.colormaps["viridis"](np.linspace(0, 0.85, len(shown)))
    for (label, _), curve, colour in zip(shown, curves, colours, strict=True):
        panel.plot(result[result.axes[0]], curve, color=colour, linewidth=1.4, marker=dots, markersize=3, label=label)
    _fit_height(panel, [peak(curve) for curve in curves], goal)
    legend_below(panel, ncols=3, columnspacing=1)


def legend_below(panel: Axes, **layout: Any) -> None:
    panel.legend(loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=4, **layout)
