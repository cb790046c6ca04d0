"""The report: one HTML file that needs nothing else. Its template, style and script lie beside this module."""

import re
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from fpsolve.diagnostics.report import Report
from fpsolve.diagnostics.statements import STATEMENTS
from fpsolve.io.cases.sharing import shared_case
from fpsolve.io.files.writing import replacing
from fpsolve.plots import panels, viewer
from fpsolve.plots.bounds import verdict_lines
from fpsolve.plots.cards import card
from fpsolve.plots.choices import frames_to_play
from fpsolve.plots.drawings import Drawings
from fpsolve.plots.equation import statements
from fpsolve.results.formatting import printable
from fpsolve.results.result import Result
from fpsolve.results.summary import summary_rows

_ANSWERS = ("W₂", "cost", "fit", "values", "error")  # the rows of the summary that open the page


def write_page(result: Result, drawings: Drawings, report: Report, path: Path, *, room: float = 9e6) -> None:
    """The frames get as many of the `room`'s bytes as the rest leaves."""
    with replacing(path) as scratch:
        scratch.write_text(_page(result, drawings, report, room), encoding="utf-8")


def _page(result: Result, drawings: Drawings, report: Report, room: float) -> str:
    frames = frames_to_play(result, viewer.MOST_FRAMES)
    times = result.time[frames] if len(frames) else np.zeros(0)
    views = [viewer.View(shown, axes, frames) for shown, axes in panels.all_views(result)]
    time_series = [card(drawing, times) for drawing in drawings.time_series.values()] if result.frames_done > 1 else []
    others = [card(drawing) for drawing in drawings.findings.values()]
    shared = shared_case({"case": result.attrs.get("case_before_fit", result.attrs["case"])})
    case = _compact(shared.text)
    taken = sum(len(each.png) for each in [*time_series, *others, *(view.card for view in views)])
    taken += sum(len(str(view.fixed)) for view in views) + len(case.encode())
    pictures = viewer.encoded_frames(views, frames, room - taken)
    places = list(pictures)
    data: dict[str, Any] = {
        "palette": viewer.palette(result),
        "views": [view.fixed for view in views],
        "frames": list(pictures.values()) or [[view.encode(view.result.equilibrium, None) for view in views]],
        "times": _distinct(times[places].tolist()),
        "opening": len(places) - 1 if places and not result.mass[frames[0]] else 0,  # an empty start is blank
        "cursors": [[each.cursor[place] for place in places] for each in time_series],
    }
    rows = summary_rows(result)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("fpsolve.plots", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "printable": printable,
        "unbroken": _unbroken,
        "split_at_numbers": re.compile(r"(\S+ ± [^\s,;]+)").split,
    }
    return templates.get_template("page.html").render(
        attrs=result.attrs,
        frames_done=int(result.frames_done),
        has_particles=result.has_particles and result.stores_frames,
        equations=statements(result),
        answers={name: rows.pop(name) for name in _ANSWERS if name in rows} | _steady_error(result),
        verdicts=verdict_lines(report),
        rows=rows,
        report=report,
        statements=STATEMENTS,
        views=views,
        time_series=time_series,
        findings=others,
        case=case,
        shared=shared,
        data=data,
    )


def _steady_error(result: Result) -> dict[str, str]:
    """With no frames, the summary has no row for the error alone."""
    for name in ("equilibrium_error", "barycentre_error"):
        if name in result and not result.frames_done:
            return {"error": f"about {result[name]:.1e} in L1"}
    return {}


def _compact(case: str) -> str:
    """The same TOML, with each array on one line."""
    lines = "\n".join(map(printable, case.split("\n")))
    return re.sub(r"\n +", " ", re.sub(r"(?<=\[)\n +|,\n *(?=\])", "", lines))


def _unbroken(text: str) -> str:
    """No line ends beside an operator."""
    return re.sub(" ([≤⪰>=/+−·]) ", "\N{NO-BREAK SPACE}\\1\N{NO-BREAK SPACE}", text)


def _distinct(times: list[float]) -> list[str]:
    """With the digits that tell them apart."""
    texts = ([f"{time:.{digits}g}" for time in times] for digits in range(4, 18))
    return next(each for each in texts if len(set(each)) == len(times))
