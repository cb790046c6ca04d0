"""Figures, movies and reports, chosen by a file's suffix."""

import io
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from fpsolve.diagnostics.report import Report
from fpsolve.io.files.outputs import SIGNATURE
from fpsolve.io.files.writing import replacing
from fpsolve.plots.drawings import Drawings
from fpsolve.plots.lettering import find_fonts, finish
from fpsolve.plots.style import STYLE
from fpsolve.results.result import Result

FIGURES, MOVIES, PAGES = (".png", ".pdf", ".svg"), (".gif", ".mp4"), (".html",)


@mpl.rc_context(STYLE)
def render(result: Result, drawings: Drawings, report: Report | None, path: Path | None) -> Figure | None:
    """Only a figure is returned, and only a page needs the `report`."""
    if path is None:
        return _finished(drawings.figure())
    if path.suffix.lower() in PAGES:
        from fpsolve.plots.page import write_page

        assert report is not None
        write_page(result, drawings, report, path)
        return None
    with replacing(path) as scratch:
        if path.suffix.lower() in FIGURES:
            figure = drawings.figure()
            figure.set_dpi(mpl.rcParams["savefig.dpi"])  # so that the layout and the file typeset each label once
            save_figure(_finished(figure), scratch)
            figure.set_dpi(mpl.rcParams["figure.dpi"])
            return figure
        from fpsolve.plots.movie import write_movie

        write_movie(result, list(drawings.time_series.values())[: drawings.leading], scratch)
    return None


def _finished(figure: Figure) -> Figure:
    finish(figure)
    for title in figure.texts:  # whose letters may be wider than those that it was wrapped for
        if (excess := title.get_window_extent().width / (0.98 * figure.bbox.width)) > 1:
            title.set_fontsize(0.95 * title.get_fontproperties().get_size() / excess)
    if (engine := figure.get_layout_engine()) and any(panel.get_aspect() == 1 for panel in figure.axes):
        engine.execute(figure)  # square tiles change their ticks as they shrink, so one layout can cut labels off
    return figure


def save_figure(drawn: Figure, path: Path) -> None:
    suffix, content = path.suffix.lower(), io.BytesIO()  # in memory first, since each backend fails in its own way
    find_fonts(drawn)
    # The box grows round any label that has found no room. bbox_inches="tight" would draw the figure twice.
    if engine := drawn.get_layout_engine():
        engine.execute(drawn)
    box = Bbox.union([drawn.get_tightbbox().padded(0.03), drawn.bbox_inches])
    drawn.set_layout_engine(None)
    drawn.savefig(content, format=suffix[1:], metadata=SIGNATURE if suffix == ".png" else None, bbox_inches=box)
    drawn.set_layout_engine(engine)
    path.write_bytes(content.getbuffer())
