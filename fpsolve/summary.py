"""A result in a few lines, for the terminal, the report and the notebook."""

from __future__ import annotations

import html
import math
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from fpsolve.result import Result


def summary_rows(result: Result) -> dict[str, str]:
    """By a short label. They hold users' names as given, so whoever shows them must escape them."""
    space, walls = result.landscape.space, int(np.count_nonzero(result.volume == 0))
    axes = ", ".join(name + " (periodic)" * joined for name, joined in zip(space.names, space.periodic, strict=True))
    rows = {space.kind: f"{space.describe()} in {axes}" + f"; {walls:,} are walls" * (walls > 0)}
    if not result.is_geodesic:
        rows["noise"] = _noise(result)
    else:
        rows["route"] = "the space-time solver" if result.attrs["method"] == "dynamic" else "the static map"
        rows["W₂"] = f"{result.w2:.6g}; W₂² = {result.w2_squared:.7g} ± {result.w2_squared_error:.1e}"
    if (walls or result.on_mesh) and (regions := result.landscape.regions.max() + 1) > 1:
        rows[space.kind] += f", {'which leave' if walls else 'in'} {regions} separate regions"
    if "time" not in result:
        rows["frames"] = "none"
    elif result.frames_done < len(planned := result.datasets["time"]):
        rows["frames"] = (
            f"{result.frames_done} of {len(planned)} are done; the run's status is {result.attrs['status']}"
        )
    else:
        rows["frames"] = f"{result.frames_done}, from t = {result.time[0]:.6g} to {result.time[-1]:.6g}"
    if result.frames_done and not result.is_geodesic:
        rows["error"] = _error(result)
        if "kl" in result:
            rows["KL"] = f"{result.kl[0]:.4g} at first, {result.kl[-1]:.4g} at last"
        elif "free_energy" in result:
            rows["energy"] = f"{result.free_energy[0]:.6g} at first, {result.free_energy[-1]:.6g} at last"
        if result.absorbing:
            lost = (f"{result[f'absorbed_{edge}'][-1]:.6g} through {edge}" for edge in result.absorbing)
            rows["lost"] = f"{', '.join(lost)}; {result.mass[-1]:.3g} is left"
    if result.has_particles:
        kind = "flow" if "particle_log_density" in result else "Langevin"
        rows["paths"] = f"{len(result.particle):,} {kind} paths from the seed {result.stated('particles', 'seed')}"
    return rows | _findings(result) | _fit(result)


def summary_html(result: Result) -> str:
    names = ", ".join(name for name in result.names() if result.dimensions(name) != (name,))
    rows = summary_rows(result) | {"status": result.attrs["status"], "datasets": names}
    cell = 'style="text-align: left; vertical-align: top"'
    body = "".join(f"<tr><th {cell}>{name}</th><td {cell}>{_markup(text)}</td></tr>" for name, text in rows.items())
    title = _markup(result.attrs["title"] or "fpsolve result")
    return f'<div class="tex2jax_ignore mathjax_ignore"><strong>{title}</strong><table>{body}</table></div>'


def printable(text: str) -> str:
    """Users' text with nothing in it that a terminal or a figure would obey."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _markup(text: str) -> str:
    """Each dollar stands in an element of its own, since notebooks take a pair in one text for mathematics."""
    return html.escape(printable(text)).replace("$", "<span>$</span>")


def _noise(result: Result) -> str:
    temperature = result.attrs["temperature"]
    return {
        "temperature": f"β = {math.sqrt(temperature):.6g}, temperature β² = {temperature:.6g} (β is not 1/temperature)",
        "diffusion": "Itô: dX = b dt + √(2D) dB",
    }.get(result.attrs["noise"], "none")


def _findings(result: Result) -> dict[str, str]:
    rows = {}
    if "equilibrium_error" in result:
        strongest = np.linalg.norm(result.current, axis=-1).max()
        flow = (
            "in detailed balance"
            if result.attrs["equation"] != "general"
            else f"a current of up to {strongest:.4g} ± {result.current_error:.1e}"
        )
        rows["steady"] = f"{flow}; the density's error is about {result.equilibrium_error:.1e} in L1"
    if "eigenvalues" in result:
        pairs = list(zip(result.eigenvalues, result.frequencies, strict=True))
        shown = [f"{rate:.5g}" + f"{turn:+.5g}i" * bool(turn) for rate, turn in pairs[:6]] + ["…"] * (len(pairs) > 6)
        decaying = result.eigenvalues > 0
        worst = np.max(result.eigenvalues_error[decaying] / result.eigenvalues[decaying], initial=0)
        rows["decay"] = f"{', '.join(shown)}; the rates' relative error is up to {worst:.1e}"
    if "passage_time" in result:
        longest = np.nanmax(result.passage_time)
        rows["passage"] = f"takes up to {longest:.6g} on average, ± {result.passage_time_error:.1e}"
    if "rate" in result:
        rows["rate"] = f"{result.rate:.6g} ± {result.rate_error:.1e} from source to target"
    return rows


def _fit(result: Result) -> dict[str, str]:
    if not (status := result.attrs.get("fit_status")):
        return {}
    losses, names = result.fit_loss, result.stated("fit", "parameters")
    course = f"{losses[0]:.6g} at first, {losses[-1]:.6g} after {len(losses)} iterations"
    if status == "evaluated":
        rows = {"fit": f"not tried, since iterations = 1; the loss is {losses[0]:.9g}"}
    else:
        rows = {"fit": f"{status if status == 'converged' else f'NOT converged ({status})'}; the loss is {course}"}
    if names:
        rows["values"] = ", ".join(f"{n} = {x:.7g}" for n, x in zip(names, result.fit_parameters[-1], strict=True))
    if names and status != "converged":
        rows["slopes"] = ", ".join(f"∂/∂{n} = {x:.7g}" for n, x in zip(names, result.fit_gradient[-1], strict=True))
    return rows


def _error(result: Result) -> str:
    first = int(result.frames_done > 1 and result.time[0] == 0)  # a point start has no density to be compared with
    worst = first + int(result.error[first:].argmax())
    text = f"about {result.error[worst]:.1e} in L1 at worst (t = {result.time[worst]:.4g})"
    coarse = result.error[worst] > 0.1 * result.attrs["initial_mass"]
    return text + "; the cells are too coarse: add more, or set solver.accuracy" * bool(coarse)
