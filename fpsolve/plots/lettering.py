"""The text of a figure: users' names and labels, fonts that have their letters, and legends."""

import re
import unicodedata
from contextlib import suppress
from functools import cache

import numpy as np
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.text import Text

from fpsolve.plots.choices import chosen
from fpsolve.results.formatting import printable

TIME = "time $t$"
_LEGEND_WIDTH, _HANDLE_WIDTH = 70, 6  # in letters
_LONGEST_NAME = 40


def plain(text: str) -> str:
    """A user's text, with nothing in it that Matplotlib would take for mathematics."""
    return printable(text).replace("$", r"\$")


def short(name: str) -> str:
    """The same, cut to fit a panel."""
    return plain(name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…")


def wrapped(text: str, width: float) -> list[str]:
    """Lines of about this many Latin letters, also in a script that has wide letters and no spaces."""
    lines, used = [""], 0
    for word in re.findall(r"[!-\u2e7f]{1,30} *|.", printable(text)):
        size = sum(2 if unicodedata.east_asian_width(letter) == "W" else 1 for letter in word)
        if used + size > width:
            lines, used = [*lines, ""], 0
        lines[-1] += word
        used += size
    return [line.strip() for line in lines]


def legend_below(panel: Axes) -> None:
    """In up to three columns, if they fit."""
    if labels := panel.get_legend_handles_labels()[1]:
        sizes = [len(re.sub(r"\\[a-zA-Z]+|[${}^_]", "", label)) + _HANDLE_WIDTH for label in labels]
        widths = {count: sum(map(max, np.array_split(sizes, count))) for count in range(1, min(len(sizes), 3) + 1)}
        columns = max((count for count, width in widths.items() if width <= _LEGEND_WIDTH), default=1)
        gap = 4 if panel.axison else 0.5
        panel.legend(loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=gap, ncols=columns, columnspacing=1)


def label_key(label: str) -> str:
    """The name by which a user replaces this label of an axis."""
    if label == TIME:
        return "t"
    if re.fullmatch(r"(marginal )?density( \$P\$)?", label):
        return "density"
    return label.partition(" = ")[0]


def finish(*drawn: Artist) -> None:
    """Put in the chosen labels, and then find fonts for all text. It must come before the layout."""
    labels = chosen().labels
    for artist in drawn:
        for panel in artist.findobj(Axes) if labels else ():
            for text in (panel.xaxis.label, panel.yaxis.label):
                quantity, over, scale = text.get_text().partition(" / ")
                if (key := label_key(quantity)) in labels:
                    text.set_text(plain(labels[key]) + over + scale)
        find_fonts(artist)


def find_fonts(drawn: Artist) -> None:
    """A letter that a text's font lacks comes from any font that is installed. One that all lack becomes �."""
    for text in drawn.findobj(Text):
        if (words := text.get_text()).isascii():
            continue
        own = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
        lacking = [letter for letter in dict.fromkeys(words) if letter != "\n" and not own.get_char_index(ord(letter))]
        for letter in lacking:
            if not _family_with(letter):
                words = words.replace(letter, "�")
        if lacking:
            families = [*text.get_fontfamily(), *filter(None, map(_family_with, lacking)), "DejaVu Sans"]
            text.set(text=words, fontfamily=list(dict.fromkeys(families)))


@cache
def _family_with(letter: str) -> str | None:
    for family in _families():
        with suppress(OSError, RuntimeError):  # such as a font of bitmaps
            path = font_manager.findfont(font_manager.FontProperties(family=[family]))
            if font_manager.get_font(path).get_char_index(ord(letter)):
                return family
    return None


@cache
def _families() -> list[str]:
    """Upright ones, and those without serifs first. Last Resort has every letter, but only as a box."""
    upright = (font for font in font_manager.fontManager.ttflist if font.style == "normal" and font.weight == 400)
    names = {font.name for font in upright if not font.name.startswith(("Last Resort", "cm"))}
    return sorted(names, key=lambda name: ("Sans" not in name, name))
