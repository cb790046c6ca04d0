"""The density as a page's slider shows it.

Matplotlib draws each view once, for its axes and to learn which cell or polygon lies under each pixel. A frame is
then one byte for each of those that show, and the page's script paints it.
"""

import base64
import json
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import StepPatch

from fpsolve.plots import cards, panels, paths, scales
from fpsolve.plots.lettering import legend_below
from fpsolve.plots.style import BLUE
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

MOST_FRAMES = 201
_WALL = 255  # the byte after the shades
_WIDEST_LINE = 1000  # points


class View:
    """`card` is the background, which is transparent where the density shows. `fixed` is what all its frames share."""

    def __init__(self, result: Result, axes: tuple[int, ...], frames: Array) -> None:
        self.result, self._axes, self.fixed = result, axes, dict[str, Any]()
        self._panel = panel = cards.new_panel(4.8, 3.4 if len(axes) == 1 else 4)
        panel.figure.patch.set_visible(False)
        panel.patch.set_visible(False)
        description = self._set_line(frames) if len(axes) == 1 else self._set_map()
        self.card = cards.rasterise(panel, description, trim=True)
        self.size = [round(side) for side in panel.bbox.size]

    def _set_line(self, frames: Array) -> str:
        panels.draw_line_viewport(self._panel, self.result, frames)
        if len(frames):
            self._panel.plot([], [], color=BLUE, label="density")  # the script draws the curve
        legend_below(self._panel)
        return f"density over {self.result.axes[0]}"

    def _set_map(self) -> str:
        result, panel = self.result, self._panel
        image = panels.draw_map(panel, result, np.ones(result.volume.shape), self._axes)
        what = panels.density_label(result)
        bar = panel.inset_axes((1.04, 0, 0.04, 1))
        panel.figure.colorbar(image, cax=bar, label=panels.share_label(result), ticks=[0, 0.5, 1])
        panel.set_title(panels.state_name(result))
        image.set_visible(False)
        cards.pixels(panel)
        self._shown, places = np.unique(self._pieces_under_pixels(image), return_inverse=True)
        is_bare = self._shown[0] < 0
        self._shown = self._shown[int(is_bare) :]
        steps = np.diff(places.ravel() + (not is_bare), prepend=0).astype("<i4")  # 0 is no piece
        self.fixed = {"places": _packed(steps), "size": places.shape[::-1]}
        if not panel.axison:
            self.fixed["light"] = _packed_bytes(255 * image.light[self._shown])  # type: ignore[attr-defined]
            return "density on the surface"
        return f"{what} over {panel.get_xlabel()} and {panel.get_ylabel()}"

    def _pieces_under_pixels(self, image: Any) -> Array:
        """Each piece is drawn alone in the colour that spells its number. Where there is none, it is −1."""
        panel, numbers = self._panel, np.arange(image.get_array().size, dtype="<u4")
        colours = numbers.view(np.uint8).reshape(-1, 4) / 255
        colours[:, 3] = 1
        image.set_array(None)
        image.set(facecolor=colours, edgecolor="none", antialiased=False, visible=True)
        renderer = panel.figure.canvas.get_renderer()  # type: ignore[attr-defined]
        renderer.clear()
        image.draw(renderer)
        image.remove()
        left, top, right, bottom = cards.bounds(panel, int(renderer.height))
        drawn = np.asarray(renderer.buffer_rgba())[top:bottom, left:right].astype(np.int32)
        return np.where(drawn[..., 3] == 255, drawn[..., :3] @ [1, 1 << 8, 1 << 16], -1)

    def encode(self, density: Array, frame: int | None) -> dict[str, Any]:
        """Its peak; the factor that magnifies a curve; the shades of a map; and SVG paths, by their class."""
        values = panels.marginal(self.result, density, self._axes)
        factor = 1.0
        if len(self._axes) == 1 and frame is not None:
            factor = scales.magnification(self.result, frame, values, self._panel.get_ylim()[1])
        found: dict[str, Any] = {"peak": f"{scales.peak(values):.4g}", "factor": f"{factor:g}"}
        found["paths"] = {} if frame is None else self._cloud(frame, factor)
        if len(self._axes) == 1:
            found["paths"]["curve"] = self._path(self._curve(factor * values))
            return found
        shares = panels.patch_values(self.result, scales.over_height(self.result, values), self._axes)
        shares = shares.ravel()[self._shown]
        shades = np.asarray(scales.own_scale(self.result)(np.nan_to_num(shares).clip(0, 1))) * (_WALL - 1)
        return found | {"shades": _packed_bytes(np.where(np.isnan(shares), _WALL, shades))}

    def _curve(self, values: Array) -> Array:
        """Of cells that share a pixel, the least and the greatest, so that no peak is lost."""
        x = self.result.sampled_domain.lattice.lines[0].centres
        if len(x) <= _WIDEST_LINE:
            return np.column_stack([x, values])
        starts = np.unique(np.searchsorted(x, np.linspace(x[0], x[-1], _WIDEST_LINE // 2)))
        ranges = np.column_stack([np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)])
        falls = np.diff(values[starts], append=values[-1]) < 0
        ranges[falls] = ranges[falls, ::-1]
        return np.column_stack([x[starts].repeat(2), ranges.ravel()])

    def _cloud(self, frame: int, factor: float) -> dict[str, str]:
        found = dict.fromkeys(("histogram", "trails", "dots"), "")
        for artist in paths.draw_cloud(self._panel, self.result, frame, self._axes, factor):
            if isinstance(artist, StepPatch):
                found["histogram"] = self._path(np.asarray(artist.get_path().vertices))
            elif isinstance(artist, Line2D):
                is_dots = artist.get_linestyle() == "None"
                found["dots" if is_dots else "trails"] += self._path(np.asarray(artist.get_xydata()), is_dots)
            artist.remove()
        return {name: path for name, path in found.items() if path}

    def _path(self, points: Array, is_dots: bool = False) -> str:
        """In pixels of the panel, and broken at NaN. Each piece starts with a dot, so that a lone point shows."""
        places = (self._panel.transLimits.transform(points).clip(-1, 2) * [1, -1] + [0, 1]) * self.size
        known = np.isfinite(places).all(axis=1)
        starts = (is_dots | ~np.append(False, known[:-1]))[known]
        steps = zip(places[known].round(1).tolist(), starts.tolist(), strict=True)
        return "".join(f"M{x:g} {y:g}h0" if start else f"L{x:g} {y:g}" for (x, y), start in steps)


def _packed(values: Array) -> str:
    return base64.b64encode(zlib.compress(values.tobytes(), 4)).decode()


def _packed_bytes(values: Array) -> str:
    return _packed(np.diff(values.round().astype(np.uint8), prepend=np.uint8(0)))


def palette(result: Result) -> list[int]:
    """RGBA for each byte of a frame."""
    colours = panels.density_colours(result)
    return colours(np.append(np.linspace(0, 1, _WALL), np.nan), bytes=True).ravel().tolist()


def encoded_frames(views: list[View], frames: Array, room: float) -> dict[int, list[dict[str, Any]]]:
    """Each view of as many of `frames` as fit in `room` bytes, by their place there; and always of the two ends."""
    made: dict[int, list[dict[str, Any]]] = {}
    for place in _farthest_first(len(frames)):
        frame = int(frames[place])
        densities = {result: result.read_frame(frame) for result in {view.result for view in views}}
        shown = [view.encode(densities[view.result], frame) for view in views]
        if (room := room - len(json.dumps(shown))) < 0 and len(made) >= 2:
            break
        made[place] = shown
    return dict(sorted(made.items()))


def _farthest_first(count: int) -> Iterator[int]:
    """Each number below `count`, the farthest from those given so far first, so that any first few are spread out."""
    distances = np.full(count, count)
    for _ in range(count):
        yield (farthest := int(distances.argmax()))
        distances = np.minimum(distances, np.abs(np.arange(count) - farthest))
