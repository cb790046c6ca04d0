"""Figures, movies and reports of a result."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from fpsolve.api.checking import check
from fpsolve.diagnostics.report import Report
from fpsolve.errors import InputError
from fpsolve.io.files.outputs import refuse_input
from fpsolve.plots.choices import checked_choices, choosing
from fpsolve.plots.saving import FIGURES, MOVIES, PAGES, render
from fpsolve.plots.selection import draw_into, select
from fpsolve.problems.loading import opened
from fpsolve.problems.registry import problem_of
from fpsolve.results.result import Result
from fpsolve.runtime.threads import serial_blas

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot(
    result: Result | str | PathLike[str],
    path: str | PathLike[str] | None = None,
    *,
    report: Report | None = None,
    times: float | Sequence[float] | None = None,
    panels: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    view: tuple[float, float] | None = None,
    ax: "Axes | None" = None,
) -> "Figure | None":
    """Draw a result as a figure, a movie or an HTML report.

    An evolution shows its density beside KL and the bounds on it, or beside its mass budget. Below these come any
    steady current, modes, committor or passage times. A geodesic shows its frames, its velocity and its map.

    Parameters
    ----------
    result : Result or path
        It need not be complete.
    path : path, optional
        Its suffix chooses a figure (``.png``, ``.pdf``, ``.svg``), a movie (``.gif``, ``.mp4``) or a report
        (``.html``). Without it nothing is written.
    report : Report, optional
        That of `check`, which spares working out the bounds again.
    times : float or sequence of float, optional
        The density is shown in the frames nearest to these.
    panels : str or sequence of str, optional
        The names of those to draw, such as ``"density"`` and ``"kl"``. An unknown name gets the result's own list.
    labels : dict, optional
        Plain text for the labels of axes, by the name of an axis or a time series, ``"t"`` or ``"density"``.
    view : (float, float), optional
        The elevation and the azimuth from which a surface is seen, in degrees as in Matplotlib.
    ax : matplotlib.axes.Axes, optional
        Your own, to draw one panel into. That is the density unless `panels` names another.

    Returns
    -------
    matplotlib.figure.Figure or None
        None for a movie or a report. With `ax`, it is the figure of that.

    Raises
    ------
    InputError
        If the suffix is unknown, the path is one of the case's inputs, a movie has no frames or no ffmpeg, or the
        result has no such time, panel, axis or surface.

    Examples
    --------
    >>> grid = fp.Grid(x=fp.Axis(0, 1, cells=20))
    >>> figure = fp.plot(fp.evolve(grid, fp.Equation(beta=1, killing=1), "x", end=1))
    >>> [panel.get_ylabel() for panel in figure.axes]
    ['density $P$', 'density of exit times']
    >>> result = fp.evolve(grid, fp.Equation(beta=1), "x", end=1)
    >>> figure = fp.plot(result, panels="density", times=[0, 1], labels={"x": "depth (mm)"})
    >>> [panel.get_xlabel() for panel in figure.axes]
    ['depth (mm)']
    """
    file, suffixes = None if path is None else Path(path), FIGURES + MOVIES + PAGES
    if file and (suffix := file.suffix.lower()) not in suffixes:
        raise InputError(f"cannot plot to '{suffix}'; choose from {', '.join(suffixes)}", file=str(path))
    if file and ax is not None:
        raise InputError("give a path or ax, not both; save your own figure with its savefig", "ax")
    result = opened(result)
    choices = checked_choices(result, times, labels, view)
    names = None if panels is None else [panels] if isinstance(panels, str) else list(panels)
    if file:
        refuse_input(file, result.input_files)
    if report is None and ((file and suffix in PAGES) or result.stated("check", "claims")):
        report = check(result)
    with serial_blas():
        drawings = problem_of(result).drawings(result, report)
    with choosing(choices):
        if ax is not None:
            return draw_into(ax, result, drawings, names)
        return render(result, select(result, drawings, names), report, file)
