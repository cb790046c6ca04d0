"""Figures, movies and reports of a result."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from fpsolve.api.checking import check
from fpsolve.diagnostics.report import Report
from fpsolve.errors import InputError
from fpsolve.io.files.outputs import refuse_input
from fpsolve.plots.saving import FIGURES, MOVIES, PAGES, render
from fpsolve.problems.loading import opened
from fpsolve.problems.registry import problem_of
from fpsolve.results.result import Result
from fpsolve.runtime.threads import serial_blas

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot(
    result: Result | str | PathLike[str], path: str | PathLike[str] | None = None, *, report: Report | None = None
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

    Returns
    -------
    matplotlib.figure.Figure or None
        None for a movie or a report.

    Raises
    ------
    InputError
        If the suffix is unknown, the path is one of the case's inputs, or a movie has no frames or no ffmpeg.

    Examples
    --------
    >>> grid = fp.Grid(x=fp.Axis(0, 1, cells=20))
    >>> figure = fp.plot(fp.evolve(grid, fp.Equation(beta=1, killing=1), "x", end=1))
    >>> [panel.get_ylabel() for panel in figure.axes]
    ['density $P$', 'density of exit times']
    """
    file, suffixes = None if path is None else Path(path), FIGURES + MOVIES + PAGES
    if file and (suffix := file.suffix.lower()) not in suffixes:
        raise InputError(f"cannot plot to '{suffix}'; choose from {', '.join(suffixes)}", file=str(path))
    result = opened(result)
    if file:
        refuse_input(file, result.input_files)
        if report is None and (suffix in PAGES or result.stated("check", "claims")):
            report = check(result)
    with serial_blas():
        drawings = problem_of(result).drawings(result, report)
    return render(result, drawings, report, file)
