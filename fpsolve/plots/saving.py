"""Figures and movies, chosen by a file's suffix."""

import os
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from fpsolve.analysis.report import Report
from fpsolve.errors import InputError
from fpsolve.io.files import replacing
from fpsolve.plots import figure, movie, panels, transport
from fpsolve.result import Result, opened

FIGURES, MOVIES = (".png", ".pdf", ".svg"), (".gif", ".mp4")


def plot(
    result: Result | str | os.PathLike[str], path: str | os.PathLike[str] | None = None, *, report: Report | None = None
) -> Figure | None:
    """The default figure, saved too if `path` is given; or a movie, which returns None.

    A `report` from `check` spares the figure working out the bounds again.
    """
    suffix = Path(path).suffix.lower() if path is not None else ".png"
    if suffix not in FIGURES + MOVIES:
        raise InputError(f"cannot plot to '{suffix}'; choose from {', '.join(FIGURES + MOVIES)}", file=str(path))
    result = opened(result)
    with mpl.rc_context(panels.STYLE):
        drawn = None
        if suffix in FIGURES:
            drawn = transport.draw(result) if result.is_geodesic else figure.draw(result, report)
        if path is not None:
            with replacing(Path(path)) as scratch:
                drawn.savefig(scratch) if drawn else movie.write_movie(result, scratch)
    return drawn
