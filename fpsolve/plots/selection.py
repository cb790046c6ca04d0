"""The panels that a user asks for by name."""

from collections.abc import Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fpsolve.errors import InputError, suggestion
from fpsolve.plots import figure, findings, panels, parts
from fpsolve.plots.choices import chosen, frames_to_show
from fpsolve.plots.drawings import Drawing, Drawings
from fpsolve.plots.lettering import finish
from fpsolve.results.result import Result


def select(result: Result, drawings: Drawings, names: Sequence[str] | None) -> Drawings:
    """Only the panels of these `names`, in their order; or with none, the default ones."""
    densities, others = parts.named_densities(result), _others(result, drawings)
    in_space = ["x", "y", "z"] if "coordinates" in result.attrs else []
    known = list(dict.fromkeys([*result.axes, *in_space, "t", "density", *drawings.time_series]))
    for key in chosen().labels.keys() - known:
        raise InputError(f"there is no axis or time series '{key}'; {suggestion(key, known)}", "labels")
    if names is None:
        return drawings
    if not names:
        raise InputError(f"name at least one of {', '.join([*densities, *others])}", "panels")
    for name in names:
        if name not in densities and name not in others:
            raise InputError(f"this result has no panel '{name}'; it has {', '.join([*densities, *others])}", "panels")
    picked = {name: others[name] for name in names if name not in densities}
    shown = [densities[name] for name in dict.fromkeys(names) if name in densities]
    series = {name: each for name, each in picked.items() if name in drawings.time_series}
    found = {name: each for name, each in picked.items() if name not in series}
    return Drawings(partial(figure.compose, result, shown, list(picked.values())), series, len(series), found)


def draw_into(panel: Axes, result: Result, drawings: Drawings, names: Sequence[str] | None) -> Figure:
    """One panel, into the user's Axes and in the user's style. Unnamed, it is the first."""
    if not isinstance(panel, Axes):
        raise InputError(f"must be one Matplotlib Axes, not {type(panel).__name__}", "ax")
    densities = parts.named_densities(result)
    names = [*densities, *_others(result, drawings)][:1] if names is None else names
    if len(names) > 1:
        raise InputError(f"one Axes takes one panel, not {len(names)}; call plot for each", "panels")
    picked = select(result, drawings, names)
    root = panel.figure.figure
    before = set(root.axes)
    if names[0] in densities:
        _draw_density(densities[names[0]], panel)
    else:
        {**picked.time_series, **picked.findings}[names[0]](panel)
    if panel.get_legend():
        panel.legend(fontsize="small")  # within the Axes, since their layout may leave no room below
    finish(panel, *(set(root.axes) - before))
    return root


def _draw_density(result: Result, panel: Axes) -> None:
    if len(result.axes) == 1:
        panels.draw_curves(result, frames_to_show(result, 5), panel)
        return
    if len(frames := chosen().frames) > 1:
        raise InputError(f"one Axes takes a map at one time, not {len(frames)}; call plot for each", "times")
    panels.draw_frame(result, frames or range(result.frames_done)[-1:], panels.views(result)[0], panel)


def _others(result: Result, drawings: Drawings) -> dict[str, Drawing]:
    steady = {"steady_state": partial(findings.draw_steady_state, result)} if "equilibrium" in result else {}
    return {**(drawings.time_series if result.frames_done else {}), **steady, **drawings.findings}
