"""The pieces that figures and movies are made of."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import Colormap, Normalize
from matplotlib.figure import Figure

from fpsolve.plots import parts, scales
from fpsolve.plots.choices import is_surface
from fpsolve.plots.lettering import legend_below, short, wrapped
from fpsolve.plots.paths import draw_cloud
from fpsolve.plots.pictures import picture
from fpsolve.plots.style import DENSITY_COLOURS, FAINT_COLOURS, SURFACE_COLOURS, WALL_COLOUR
from fpsolve.results.formatting import printable
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

Titled = tuple[str, Array]  # a density
_LETTERS_PER_INCH, _TITLE_LINES = 11, 4


def new_figure(result: Result, width: float, height: float) -> Figure:
    lines = wrapped(result.attrs["title"][:2000], _LETTERS_PER_INCH * width)
    if len(lines) > _TITLE_LINES:
        lines[_TITLE_LINES - 1 :] = [lines[_TITLE_LINES - 1] + "…"]
    figure = Figure(figsize=(width, height + 0.2 * (len(lines) - 1)), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.08, h_pad=0.05)  # type: ignore[call-arg, union-attr]
    if any(lines):
        figure.suptitle("\n".join(lines), parse_math=False, fontsize=11)
    return figure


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


def all_views(result: Result) -> list[tuple[Result, tuple[int, ...]]]:
    """Each view of each density that can be shown at every frame."""
    return [(each, view) for each in parts.densities(result) for view in views(each)]


def density_label(result: Result) -> str:
    """Of what a view shows."""
    return "marginal density" if result.volume.ndim > 2 or result.attrs["kind"] == "marginal" else "density"


def share_label(result: Result) -> str:
    """Of a map that has a scale of its own."""
    return f"{density_label(result)} / its peak" + " inside" * scales.may_be_singular(result)


def state_name(result: Result) -> str:
    """Empty unless it is one state of several."""
    return short(result.attrs.get("state_shown", ""))


def density_colours(result: Result) -> Colormap:
    return SURFACE_COLOURS if is_surface(result) else DENSITY_COLOURS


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


def titled_frames(result: Result, frames: Sequence[int]) -> list[Titled]:
    return [(f"$t$ = {result.time[frame]:.3g}", result.read_frame(frame)) for frame in frames]


def titled_limit(result: Result) -> list[Titled]:
    return [("steady state", result.equilibrium)] if "equilibrium" in result else []


def draw_map(panel: Axes, result: Result, density: Array, view: Sequence[int], *, faint: bool = False) -> QuadMesh:
    """A two-dimensional marginal as a share of its peak; `faint` as a ground for lines and arrows."""
    image = draw_density(panel, result, marginal(result, density, view), view)
    if faint:
        image.set_cmap(FAINT_COLOURS)
    return image


def draw_density(
    panel: Axes, result: Result, values: Array, view: Sequence[int], scale: Normalize | None = None
) -> QuadMesh:
    """A marginal on this `scale`, or else as a share of its peak."""
    shown = values if scale else scales.over_height(result, values)
    image = draw_values(panel, result, shown, view, density_colours(result), 0, 1)
    image.set_norm(scale or scales.own_scale(result))
    return image


def add_colour_bar(panel: Axes, image: QuadMesh, label: str = "") -> None:
    panel.figure.colorbar(image, ax=panel, label=label, shrink=0.8, panchor=False)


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


def draw_line_background(panel: Axes, result: Result) -> Array:
    """What stays the same behind one-dimensional densities: the walls, and where they are going, which is returned."""
    line = result.sampled_domain.lattice.lines[0]
    if (walls := result.volume == 0).any():
        panel.stairs(
            walls, line.edges, fill=True, color=WALL_COLOUR, label="wall", transform=panel.get_xaxis_transform()
        )
    what = "marginal density" if result.attrs["kind"] == "marginal" else "density $P$"
    panel.set(xlabel=line.name, ylabel=what, xlim=line.edges[[0, -1]])
    panel.set_title(state_name(result))
    name, label = ("ends/target", "target") if "ends/target" in result else ("equilibrium", "steady state")
    if name not in result:
        return marginal(result, result.read_frame(-1), [0])
    goal = marginal(result, result[name], [0])
    panel.plot(line.centres, goal, "k--", linewidth=1, label=label, zorder=3)
    return goal


def draw_line_viewport(panel: Axes, result: Result, frames: Array) -> None:
    """The background, tall enough to show each of these frames in turn."""
    goal = draw_line_background(panel, result)
    _fit_height(panel, result, frames, (marginal(result, result.read_frame(frame), [0]) for frame in frames), goal)


def _fit_height(panel: Axes, result: Result, frames: Any, curves: Iterable[Array], goal: Array) -> None:
    heights = [scales.height(result, curve) for curve in chain(curves, [goal])]
    panel.set_ylim(0, 1.05 * scales.top_of(result, frames, heights, 4))


def draw_frame(result: Result, frames: Sequence[int], view: Sequence[int], panel: Axes) -> None:
    """One frame; or with none, the steady state."""
    if len(view) == 1:
        draw_curves(result, frames, panel)
        return
    ((title, density),) = titled_frames(result, frames) or titled_limit(result)
    values = marginal(result, density, view)
    image = draw_density(panel, result, values, view, scales.shared_scale(result, (), [scales.height(result, values)]))
    add_colour_bar(panel, image, density_label(result))
    for frame in frames:
        draw_cloud(panel, result, frame, view)
    panel.set_title(f"{state_name(result)}, {title.replace('$', '')}" if state_name(result) else title)
    legend_below(panel)


def draw_curves(result: Result, frames: Sequence[int], panel: Axes) -> None:
    """These frames on a line. One that has drained out of sight is magnified."""
    goal, shown = draw_line_background(panel, result), titled_frames(result, frames)
    curves = [marginal(result, density, [0]) for _, density in shown]
    _fit_height(panel, result, frames, curves, goal)
    style: Any = {"linewidth": 1.4, "markersize": 3}
    style["marker"] = "o" if np.count_nonzero(result.volume) < 30 else ""  # a cell by itself makes no line
    colours = mpl.colormaps["viridis"](np.linspace(0, 0.85, len(shown)))
    for frame, (label, _), curve, colour in zip(frames, shown, curves, colours, strict=True):
        factor = scales.magnification(result, frame, curve, panel.get_ylim()[1], below=0.03)
        panel.plot(
            result[result.axes[0]], factor * curve, color=colour, label=label + scales.magnified(factor), **style
        )
        for histogram in draw_cloud(panel, result, frame, [0], factor):
            histogram.set_label(histogram.get_label() if frame == frames[-1] else "")
    legend_below(panel)
