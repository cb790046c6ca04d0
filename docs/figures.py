"""The manual's figures. Each is drawn from the variables that its page's examples have made by then."""

from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace as Page

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from PIL import Image
from scipy import special, stats

import fpsolve as fp

COLOURS = "#0072B2", "#E69F00", "#009E73", "#CC79A7"
STYLE = {
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 9,
}


def draw(path: Path, page: Page) -> None:
    """Calls the function that has the file's name. Few colours keep the file small."""
    painter: Callable[[Page], Figure] = globals()[path.stem]
    with rc_context(STYLE):
        painter(page).savefig(path, dpi=130)
    with Image.open(path) as image:
        small = image.convert("RGB").quantize(96, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    small.save(path, optimize=True)


def _panels(*labels: tuple[str, str]) -> tuple[Figure, ...]:
    """A figure, and then one panel for each pair of axis labels."""
    figure = Figure(figsize=(7.2, 2.9), layout="constrained")
    figure.get_layout_engine().set(wspace=0.08)
    panels = figure.subplots(1, len(labels), squeeze=False)[0]
    for panel, (across, up) in zip(panels, labels, strict=True):
        panel.set(xlabel=across, ylabel=up)
    return figure, *panels


def _against(
    panel: Axes, x: ArrayLike, curves: dict[str, tuple[ArrayLike, ArrayLike]], every: int = 1, truth: str = "exact"
) -> None:
    """For each label, the computed values as dots on the exact ones as a line."""
    for colour, (label, (computed, exact)) in zip(COLOURS, curves.items(), strict=False):
        panel.plot(x[::every], computed[::every], "o", color=colour, markersize=4, label=label)
        (line,) = panel.plot(x, exact, color="black", linewidth=0.8)
    line.set_label(truth)
    panel.legend()


def _in_time(times: ArrayLike, computed: ArrayLike, exact: ArrayLike) -> dict[str, tuple[ArrayLike, ArrayLike]]:
    return {f"t = {t:g}": pair for t, *pair in zip(times, computed, exact, strict=True)}


def _map(panel: Axes, x: ArrayLike, y: ArrayLike, values: np.ndarray, label: str) -> None:
    panel.figure.colorbar(panel.contourf(x, y, values.T, 12, cmap="Blues"), label=label, ax=panel)


def double_well(page: Page) -> Figure:
    return fp.plot(fp.run("example.toml"))


def tutorial(page: Page) -> Figure:
    return fp.plot(fp.load("output/tilted.h5"))


def bounds(page: Page) -> Figure:
    result = fp.load("output/quartic.h5")
    return fp.plot(result, report=fp.check(result, claims="kl <= exp(-2.5*t)*kl0"))


def langevin(page: Page) -> Figure:
    figure, panel = _panels(("price S", "density"))
    result = page.result
    _against(panel, result.S, _in_time(result.time[1:], result.density[1:], page.exact / result.volume), every=3)
    panel.set_xlim(0, 300)
    return figure


def rates(page: Page) -> Figure:
    figure, left, right = _panels(("x", "committor"), ("x", "committor"))
    result, between = page.result, abs(page.result.x) < 0.9
    x = result.x[between]
    for panel in (left, right):
        _against(panel, x, {"fpsolve": (result.committor[between], np.interp(x, page.x, page.committor))}, every=4)
    right.set_yscale("log")
    return figure


def first_passage(page: Page) -> Figure:
    figure, panel = _panels(("t", "density of first-passage times"))
    _against(panel, page.result.time, {"fpsolve": (page.result.outflow_x_high, page.law.pdf(page.result.time))})
    return figure


def boundaries(page: Page) -> Figure:
    figure, panel = _panels(("x", "density"))
    result = page.result
    for frame, colour in zip((1, 3), COLOURS[1:], strict=False):
        panel.plot(result.x, result.density[frame], color=colour, label=f"t = {result.time[frame]:g}")
    _against(panel, result.x, {"steady state": (result.equilibrium, np.exp(-2 * result.x))}, every=2)
    panel.set_xlim(0, 2.5)
    return figure


def phase_space(page: Page) -> Figure:
    figure, left, right = _panels(("x", "v"), ("t", "mean of x"))
    result = page.result
    _map(left, result.x, result.v, result.equilibrium, "Gibbs density")
    left.plot(*result.mean.T, ".-", color=COLOURS[1], label="mean")
    left.set(xlim=(-3, 3), ylim=(-3, 3), aspect="equal")
    left.legend(loc="upper right")
    _against(right, result.time, {"fpsolve": (result.mean[:, 0], page.exact[:, 0])})
    return figure


def weak_noise(page: Page) -> Figure:
    figure, left, right = _panels(("x", "y"), ("x", "density near y = 0"))
    result, middle = page.result, len(page.result.y) // 2
    _map(left, result.x, result.y, result.equilibrium, "steady density")
    left.set_aspect("equal")
    _against(right, result.x, {"fpsolve": (result.equilibrium[:, middle], page.exact[:, middle])})
    return figure


def vanishing_noise(page: Page) -> Figure:
    figure, panel = _panels(("allele frequency x", "mass in the cell"))
    _against(panel, page.result.x, {"fpsolve": (page.result.equilibrium * page.result.volume, page.exact)})
    panel.set_yscale("log")
    return figure


def geometry(page: Page) -> Figure:
    figure, left, right = _panels(("x", "y"), ("x", "mode near y = 0"))
    result, middle = page.result, len(page.result.y) // 2
    mode = result.modes[0].real / result.modes[0].real[middle, middle]
    radius = np.hypot(result.x[:, None], result.y)
    _map(left, result.x, result.y, np.where(radius < 1, mode, np.nan), "slowest mode")
    left.plot(np.cos(angle := np.linspace(0, 2 * np.pi, 200)), np.sin(angle), color="black", linewidth=2)
    left.set_aspect("equal")
    inside = radius[:, middle] < 1
    exact = special.j0(np.sqrt(page.exact) * radius[inside, middle])
    _against(right, result.x[inside], {"fpsolve": (mode[inside, middle], exact)}, every=2)
    return figure


def meshes(page: Page) -> Figure:
    figure, panel = _panels(("height z", "density"))
    result, order = page.result, np.argsort(page.result.points[:, 2])
    curves = _in_time(result.time, result.density[:, order], page.exact[:, order])
    _against(panel, result.points[order, 2], curves, every=len(order) // 40)
    return figure


def states(page: Page) -> Figure:
    figure, left, right = _panels(("x", "steady density"), ("t", "bound share"))
    result = page.result
    for name, density, colour in zip(result.states, result.equilibrium, COLOURS, strict=False):
        left.plot(result.x, density, color=colour, label=name)
    left.legend()
    _against(right, result.time, {"fpsolve": (result.population[:, 0], page.exact)})
    return figure


def reactions(page: Page) -> Figure:
    figure, panel = _panels(("x", "density"))
    _against(panel, page.wave.x, _in_time(page.wave.time[::10], page.wave.density[::10], page.front[::10]), every=6)
    return figure


def flows(page: Page) -> Figure:
    figure, panel = _panels(("x", "density"))
    _against(panel, page.result.x, _in_time(page.result.time, page.result.density, page.exact), every=4)
    return figure


def measurements(page: Page) -> Figure:
    figure, left, right = _panels(("t", "lag"), ("t", "work"))
    result = page.result
    _against(left, result.time, {"fpsolve": (result.observed_lag, page.lag)})
    _against(right, result.time, {"fpsolve": (result.work, result.time - page.lag)})
    return figure


def divergences(page: Page) -> Figure:
    figure, panel = _panels(("t", "divergence"))
    found, squared = page.found.divergence, np.exp(-2 * page.found.time)
    _against(panel, page.found.time, {"KL": (found["kl"], squared / 2), "χ²": (found["chi2"], np.expm1(squared))})
    panel.set_yscale("log")
    return figure


def surfaces(page: Page) -> Figure:
    figure, left, right = _panels(("distance (nm)", "torsion (degrees)"), ("distance (nm)", "committor"))
    result, middle = page.result, len(page.result.y) // 2
    visited = result.volume > 0
    left.set_facecolor("0.8")
    _map(left, result.x, result.y, np.where(visited, result.potential, np.nan), "free energy (kJ/mol)")
    x = result.x[visited[:, middle]]
    committor = result.committor[visited[:, middle], middle]
    _against(right, x, {"fpsolve": (committor, np.interp(x, page.x, page.committor))}, every=3)
    return figure


def particles(page: Page) -> Figure:
    figure, left, right = _panels(("t", "x"), ("t", "surviving share"))
    result = page.result
    left.plot(result.time, result.particles[:, :12, 0], color=COLOURS[0], linewidth=0.7)
    left.axhline(0, color="black", label="absorbing side")
    left.set_ylim(top=0.8)
    left.legend(loc="upper left")
    _against(right, result.time[1:], {"particles": (page.survivors[1:], page.exact)})
    return figure


def transport(page: Page) -> Figure:
    figure, panel = _panels(("x", "y"))
    path, angle = page.path, np.linspace(0, 2 * np.pi, 200)
    _map(panel, path.x, path.y, path.density.max(axis=0), "density")
    for t in path.time:
        x, y = -2 + 3.5 * t, t - 0.5
        (line,) = panel.plot(x + (0.6 + 0.6 * t) * np.cos(angle), y + (1.2 - 0.6 * t) * np.sin(angle), "k", lw=0.8)
        panel.text(x, -2.1, f"t = {t:g}", ha="center")
    panel.set(xlim=(-3.5, 3.5), ylim=(-2.3, 2), aspect="equal")
    panel.legend([line], ["exact, at two standard deviations"], loc="upper left")
    return figure


def unbalanced(page: Page) -> Figure:
    figure, left, right = _panels(("x", "density"), ("x", "density"))
    faded, moved = page.faded, page.moved
    t = faded.time[::8, None]
    exact = (1 - t) ** 2 * stats.norm(0.4, 0.08).pdf(faded.x) + 4 * t**2 * stats.norm(1.6, 0.08).pdf(faded.x)
    _against(left, faded.x, _in_time(faded.time[::8], faded.density[::8], exact))
    for time, density, colour in zip(moved.time[::8], moved.density[::8], COLOURS, strict=False):
        right.plot(moved.x, density, color=colour, label=f"t = {time:g}")
    right.legend()
    left.set_title("κ = 0.2")
    right.set_title("κ = 2")
    return figure


def barycentres(page: Page) -> Figure:
    figure, panel = _panels(("x", "density"))
    x = page.result.x
    for mean, width in ((-3, 0.3), (1, 0.8), (3, 0.6)):
        shape = panel.fill_between(x, stats.norm(mean, width).pdf(x), color="0.5", alpha=0.3, linewidth=0)
    shape.set_label("the densities")
    _against(panel, x, {"barycentre": (page.result.barycentre, page.exact)}, every=3)
    return figure


def bridges(page: Page) -> Figure:
    figure, left, right = _panels(("t", "x"), ("t", "mean of x"))
    result = page.result
    _map(left, result.time, result.x, result.density, "density")
    mean = result.density @ (result.x * result.volume)
    _against(right, result.time, {"fpsolve": (mean, 1.5 * np.sinh(result.time - 1) / np.sinh(1))})
    return figure


def fits(page: Page) -> Figure:
    figure, left, right = _panels(("x", "density"), ("iteration", "loss"))
    result = page.result
    _against(left, result.x, {"fit": (result.density[-1], stats.norm(-0.3, 0.7).pdf(result.x))}, 8, truth="target")
    right.semilogy(result.fit_loss, "o-", color=COLOURS[0], markersize=4)
    return figure


def exit_times(page: Page) -> Figure:
    figure, panel = _panels(("response time", "density"))
    (gain, bound, lag), t = page.result.fit_parameters[-1], np.linspace(0, 4, 400)
    for signal, colour in zip(np.unique(page.signal), COLOURS, strict=False):
        times = page.times[page.signal == signal]
        shares, edges = np.histogram(times, np.linspace(0, 4, 33))
        panel.stairs(
            shares / len(times) / np.diff(edges), edges, color=colour, label=f"trials at the signal {signal:g}"
        )
        law = stats.invgauss(1 / (gain * signal * bound), loc=lag, scale=bound**2)
        (line,) = panel.plot(t, law.pdf(t), color="black", linewidth=0.8)
    line.set_label("fitted")
    panel.legend()
    return figure


def paths(page: Page) -> Figure:
    figure, *panels = _panels(("x", "v"), ("x", "v"))
    for panel, points, t in zip(panels, (page.cloud, page.paths.points), (0, 2), strict=True):
        panel.scatter(*points.T, s=4, c=np.hypot(*page.cloud.T), cmap="viridis")
        panel.set(title=f"t = {t}", xlim=(-4, 4), ylim=(-5, 5))
    figure.colorbar(panel.collections[0], label="distance from 0 at the start")
    return figure


def sweeps(page: Page) -> Figure:
    figure, panel = _panels(("1/temperature", "rate"))
    _against(panel, 1 / page.temperatures, {"members": (page.sweep["rate"], page.kramers)}, truth="Eyring–Kramers")
    panel.set_yscale("log")
    return figure


def many_axes(page: Page) -> Figure:
    figure, left, right = _panels(("x", "y"), ("x", "marginal of x at t = 1"))
    result = page.result
    _map(left, result.x, result.y, result.marginal_x_y[-1], "marginal of x and y")
    left.set_aspect("equal")
    _against(right, result.x, {"fpsolve": (result.marginal_x[-1], page.exact.pdf(result.x))})
    return figure
