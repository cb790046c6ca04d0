"""One panel as a picture that a page can hold."""

import base64
import io
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from fpsolve.plots.drawings import Drawing
from fpsolve.plots.lettering import finish
from fpsolve.runtime.arrays import Array


@dataclass(frozen=True)
class Card:
    """`box` is the panel's left, top, width and height, in per cent of the picture; `cursor`, each frame's place."""

    png: str
    size: tuple[int, int]
    description: str
    box: tuple[float, ...]
    cursor: list[float] = field(default_factory=list)


def new_panel(width: float, height: float, dpi: int = 200) -> Axes:
    return FigureCanvasAgg(Figure((width, height), dpi, layout="constrained")).figure.subplots()


def pixels(panel: Axes) -> Array:
    """The panel's figure as RGBA. The first call fixes its text and its layout."""
    canvas: Any = panel.figure.canvas
    if canvas.figure.get_constrained_layout():
        finish(canvas.figure)
    canvas.draw()
    canvas.figure.set_layout_engine("none")
    return np.asarray(canvas.buffer_rgba())


def bounds(panel: Axes, height: int) -> tuple[int, int, int, int]:
    """The panel's left, top, right and bottom, in pixels of a picture of this height."""
    left, bottom, right, top = (round(edge) for edge in panel.bbox.extents)
    return left, height - top, right, height - bottom


def rasterise(panel: Axes, description: str, *, trim: bool = False) -> Card:
    """`trim` cuts off the transparent margins."""
    image = Image.fromarray(pixels(panel))
    left, top, right, bottom = bounds(panel, image.height)
    if trim and (inked := image.getbbox()):
        x, y = min(inked[0], left), min(inked[1], top)
        image = image.crop((x, y, max(inked[2], right), max(inked[3], bottom)))
        left, top, right, bottom = left - x, top - y, right - x, bottom - y
    image.save(file := io.BytesIO(), "png", compress_level=4)
    box = (100 * np.array([left, top, right - left, bottom - top]) / (image.size * 2)).round(3)
    return Card(base64.b64encode(file.getvalue()).decode(), image.size, description, tuple(box.tolist()))


def card(drawing: Drawing, times: Array | None = None) -> Card:
    """With `times`, the panel is against time, and has a cursor."""
    drawing(panel := new_panel(4, 3.4))
    made = rasterise(panel, (panel.get_title() or panel.get_ylabel()).replace("$", ""))
    if times is not None:
        across = panel.get_xaxis_transform() + panel.transAxes.inverted()
        made.cursor.extend((100 * across.transform(np.column_stack([times, 0 * times]))[:, 0]).round(2).tolist())
    return made
