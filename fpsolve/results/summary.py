"""A result in a few lines, for the terminal, the report and the notebook."""

import html
import math
from typing import Any

import numpy as np

from fpsolve.expressions.formula import Formula
from fpsolve.results.fitted import fit_rows
from fpsolve.results.formatting import UNDERFLOW, error_of, printable, shown, with_error
from fpsolve.results.measured import measured_rows
from fpsolve.results.record import Record
from fpsolve.results.remarks import remarks
from fpsolve.runtime.arrays import distinct

_MOST_RATES = 6  # that are shown
_LONGEST_FORMULA = 40  # characters


def summary_rows(result: Record) -> dict[str, str]:
    """By a short label. They hold users' names as given, so whoever shows them must escape them.

    Each row follows from the datasets that it is about, whatever the kind of problem.
    """
    rows = {result.whole_cells.kind: _cells(result), "noise": _noise(result)}
    rows |= {"motion": _motion(result), "terms": _terms(result)}
    if "flux" in result.attrs:
        rows["flux"] = f"that for {result.attrs['flux']}"
    rows["engine"] = _engine(result)
    rows |= _transport(result)
    rows["frames"] = "" if "barycentre" in result else _frames(result)
    rows |= _stored(result)
    if result.frames_done and "error" in result:
        rows["error"] = _error(result)
        if "kl" in result:
            against = ", from the reference" if result.stated("analysis", "reference") else ""
            rows["KL"] = _first_and_last(result, "kl", digits=4) + against
        elif "free_energy" in result:
            rows["energy"] = _first_and_last(result, "free_energy")
        rows |= _mass_budget(result)
    rows["states"] = _populations(result)
    if result.has_particles:
        kind = "flow" if "particle_log_density" in result else "Langevin"
        rows["paths"] = f"{len(result.particle):,} {kind} paths from the seed {result.stated('particles', 'seed')}"
    rows |= _steady_state(result) | _rates(result) | measured_rows(result) | fit_rows(result) | remarks(result)
    return {label: text for label, text in rows.items() if text}


def _transport(result: Record) -> dict[str, str]:
    rows = {}
    if "w2" in result:
        rows["route"] = "the space-time solver" if result.attrs["method"] == "dynamic" else "the static map"
        rows["W₂"] = f"{shown(result, 'w2')}; W₂² = {shown(result, 'w2_squared', digits=7)}"
    if "growth_length" in result.attrs:
        rows["cost"] = f"{shown(result, 'cost')}, with the growth length {result.attrs['growth_length']:.6g}"
    if result.attrs["kind"] == "barycentre":
        rows["cost"] = f"Σ weight · W₂² = {shown(result, 'cost')}, over {len(result['ends/weights']):,} densities"
        rows["error"] = f"at most about {result.barycentre_error:.1e} in L1"
    if result.attrs["kind"] == "bridge":
        rows["cost"] = f"{shown(result, 'cost', digits=7)}, the relative entropy to the equation's own paths"
        rows["route"] = f"the {result.attrs['method']}, on {result.attrs['solved_on']}"
    return rows


def _engine(result: Record) -> str:
    if result.attrs.get("engine") != "jax":
        return ""
    count, kind = int(result.attrs["devices"]), str(result.attrs["device"]).upper()
    text = f"JAX on {count} {kind}" + " device" * (kind == "CPU") + "s" * (count > 1)
    if result.stated("solver", "engine") is None:
        return f'{text}, since the case is large; solver.engine = "numba" declines that'
    cause = result.attrs.get("on_host")
    return f"{text}; the host assembles and measures, because of {cause}" if cause else text


def has_rough_start(result: Record) -> bool:
    """Whether it is a point or has a jump, which no cells resolve. A table, an array or a function may have one."""
    if result.stated("initial", "gaussian") or result.starts_periodic:
        return False
    density = result.stated("initial", "density")
    is_formula = isinstance(density, str) and density not in ("<function>", "<array>")
    return not is_formula or Formula(density, result.stated("parameters")).may_jump


def why_no_steady_state(result: Record) -> str:
    """For a run whose equation would settle within its cells, is an open system, or depends on t."""
    if driven := [term for term in result.described_terms if "is_autonomous" not in term["declares"]]:
        if not all(term["key"].startswith("equation.terms") for term in driven):
            return "the equation depends on t"
        return f"the term {driven[0]['name']} does not declare is_autonomous, and so may depend on t"
    if result.attrs["equation"] == "driven":  # in a result that does not describe its terms
        return "the equation depends on t"
    if result.stated("analysis", "steady_state") is False:
        return "the case leaves the steady state out"
    if any("is_linear" not in term["declares"] for term in result.described_terms):
        return "a nonlinear equation may have many; analysis.steady_state = true follows the start to its own"
    if result.attrs.get("runs_away"):
        return "no cut of the infinite range holds a steady state"
    if result.is_open_system and not result.attrs.get("steady_state_left_out"):
        return "no density was found at which the gains and the losses balance"
    return "the steady state costs far more than the run; analysis.steady_state = true asks for it"


def strongest_current(result: Record) -> float:
    """In the steady state."""
    if "current" in result:
        return float(np.linalg.norm(result.current, axis=-1).max())
    return float(result.datasets.get("strongest_current", 0))


def _in_l1(error: float) -> str:
    return "0 in L1" if error < UNDERFLOW else f"about {error:.1e} in L1"


def _first_and_last(result: Record, name: str, digits: int = 6) -> str:
    is_point = result.time[0] == 0 and (result.stated("initial", "point") or result.stated("initial", "samples"))
    first = "infinite" if is_point and error_of(result, name, 0) == math.inf else shown(result, name, 0, digits)
    return f"{first} at first, {shown(result, name, -1, digits)} at last"


def summary_html(result: Record) -> str:
    names = ", ".join(name for name in result.names() if result.dimensions(name) != (name,))
    rows = summary_rows(result) | {"status": result.attrs["status"], "datasets": names}
    cell = 'style="text-align: left; vertical-align: top"'
    body = "".join(f"<tr><th {cell}>{name}</th><td {cell}>{_markup(text)}</td></tr>" for name, text in rows.items())
    title = _markup(result.attrs["title"] or "fpsolve result")
    return f'<div class="tex2jax_ignore mathjax_ignore"><strong>{title}</strong><table>{body}</table></div>'


def _markup(text: str) -> str:
    """Each dollar stands in an element of its own, since notebooks take a pair in one text for mathematics."""
    return html.escape(printable(text)).replace("$", "<span>$</span>")


def _cells(result: Record) -> str:
    space, walls = result.whole_cells, 0 if distinct(result.volume).all() else int(np.count_nonzero(result.volume == 0))
    axes = (f"{name} (periodic)" if joined else name for name, joined in zip(space.names, space.periodic, strict=True))
    text = f"{space.describe()} in {', '.join(axes)}" + (f"; {walls:,} are walls" if walls else "")
    text += f"; {result.attrs['coordinates']} coordinates" if "coordinates" in result.attrs else ""
    if (walls or result.on_mesh) and (regions := result.sampled_domain.regions.max() + 1) > 1:
        text += f", {'which leave' if walls else 'in'} {regions} separate regions"
    return text


def _frames(result: Record) -> str:
    if "time" not in result:
        return "none"
    if result.frames_done < len(planned := result.datasets["time"]):
        return f"{result.frames_done} of {len(planned)} are done; the run's status is {result.attrs['status']}"
    periodic = ", on the periodic state" if result.starts_periodic else ""
    return f"{result.frames_done}, from t = {result.time[0]:.6g} to {result.time[-1]:.6g}{periodic}"


def _stored(result: Record) -> dict[str, str]:
    """What `[output]` has kept, and what it has left out."""
    kept = [_marginal(result, name) for name in result.marginals if name in result or f"steady_{name}" in result]
    if result.stored_density == "last":
        kept.insert(0, "last_density" + ("" if result.stored_frames else ", which is NaN until the run is complete"))
    missing = []
    if "time" in result and not result.stores_frames:
        missing.append("the frames of the density" if result.stored_density == "none" else "the other frames")
    if not result.has_fields:
        missing.append("fields on the whole grid, such as the potential and the steady state")
    return {"stored": "; ".join(kept), "omitted": ", and all other ".join(missing)}


def _marginal(result: Record, name: str) -> str:
    if name not in result:
        return f"steady_{name}, to {_in_l1(result[f'steady_{name}_error'])}"
    errors = result[f"{name}_error"][_first_resolved(result) :]
    return f"{name}, to {_in_l1(errors.max())}" if len(errors) else name


def _noise(result: Record) -> str:
    if (noise := result.attrs.get("noise", "")) != "temperature":
        return "Itô: dX = b dt + √(2D) dB" if noise == "diffusion" else noise
    temperature = result.attrs["temperature"]
    if result.described_terms and (schedule := result.described_terms[0].get("annealing")):
        return f"annealed: the temperature β² is {_coefficient(schedule)}, and at most {temperature:.6g}"
    return f"β = {math.sqrt(temperature):.6g}, temperature β² = {temperature:.6g} (β is not 1/temperature)"


def _motion(result: Record) -> str:
    if not result.velocity_axes:
        return ""
    flux, pairs = result.described_terms[0], result.velocity_axes.items()
    text = "in phase space, with " + " and ".join(f"d{position}/dt = {velocity}" for position, velocity in pairs)
    if "inertia" in flux:
        text += f"; the friction is {_coefficient(flux['friction'])}, and the inertia {flux['inertia']:.6g}"
    sticky = [side for side, kind in (result.stated("boundary") or {}).items() if kind == "sticky"]
    return f"{text}; mass sticks to {', '.join(sticky)}" if sticky else text


def _terms(result: Record) -> str:
    """Those beside drift, diffusion and a free energy."""
    texts = []
    for term in result.described_terms[1:]:
        name = f"{term['term'].lower()} at {term['name']}" if _is_on_boundary(term) else term["name"]
        values = [f"{key} {_coefficient(value)}" for key, value in term.items() if isinstance(value, dict)]
        values += [f"to {term[key]}" for key in ("to", "point") if key in term]
        values += [f"after {term['delay']:g}"] if term.get("delay") else []
        if term["term"] == "MovingWall":
            texts.append(f"{term['key'].split('.')[1]} stands at {_coefficient(term['position'])}")
        elif term["term"] == "Switching":
            texts.append(f"{term['origin']} to {term['goal']} at the rate {_coefficient(term['rate'])}")
        elif "is_linear" in term["declares"] or term["term"] == "Reaction":
            texts.append(f"{name} ({', '.join(values)})" if values else name)
    return "; ".join(dict.fromkeys(texts))


def _is_on_boundary(term: dict[str, Any]) -> bool:
    return "boundary" in term["key"].split(".")[::2][:2]


def _coefficient(described: dict[str, Any]) -> str:
    if "formula" not in described:
        return "a function" if described["given_as"] == "function" else "a table"
    text = described["formula"].removesuffix(".0")
    return text if len(text) <= _LONGEST_FORMULA else text[: _LONGEST_FORMULA - 1] + "…"


def _populations(result: Record) -> str:
    """In the last frame, or else in the steady state."""
    name, row, when = ("population", (-1,), "at last") if result.frames_done else ("steady_population", (), "at rest")
    if not (result.states and name in result):
        return ", ".join(result.states)
    return (
        f"{', '.join(f'{shown(result, name, (*row, k))} in {state}' for k, state in enumerate(result.states))} {when}"
    )


def _mass_budget(result: Record) -> dict[str, str]:
    """Up to the last frame."""
    gained, lost = _gains_and_losses(result, "produced", "absorbed_", -1)
    if result.is_open_system:
        return {"mass": _first_and_last(result, "mass"), "gained": gained, "lost": lost}
    if "growth_length" in result.attrs:
        return {"mass": _first_and_last(result, "mass")}
    if result.reinjected:
        return {"exits": f"{lost}; {shown(result, 'waiting', -1, digits=3)} waits to come back"}
    return {"lost": lost and f"{lost}; {shown(result, 'mass', -1, digits=3)} is left"}


def _gains_and_losses(result: Record, source: str, prefix: str, index: int | tuple[()]) -> tuple[str, str]:
    """Of the dataset `source`, and of those of the sinks. Each is listed by the sign of its net effect on the mass."""
    in_volume = [term["name"] for term in result.described_terms if not _is_on_boundary(term)]
    names = [name for name in result.absorbing if index != () or name not in result.reinjected]
    parts = [(source, 1, "by the source")] if result.has_quantity(source) else []
    parts += [(prefix + name, -1, f"{'by' if name in in_volume else 'through'} {name}") for name in names]
    gains, losses = list[str](), list[str]()
    for name, sign, words in parts:
        gain = sign * result[name][index]
        is_gain = result.is_open_system and (gain > 0 or (gain == 0 and sign > 0))
        (gains if is_gain else losses).append(f"{with_error(abs(gain), error_of(result, name, index))} {words}")
    return ", ".join(gains), ", ".join(losses)


def _steady_state(result: Record) -> dict[str, str]:
    if result.attrs.get("equation") == "transient":
        return {"steady": f"left out, and KL with it: {why_no_steady_state(result)}"}
    if result.stated("time", "period"):
        return {}
    if "equilibrium_error" not in result:
        return {"steady": f"none is stored: {why_no_steady_state(result)}" if result.is_open_system else ""}
    facts = [f"the mass {shown(result, 'steady_mass')}"] if result.is_open_system else []
    if result.reinjected:
        rates = (
            f"{shown(result, f'steady_outflow_{name}')} per unit time through {name}"
            for name in dict.fromkeys(result.reinjected)
        )
        facts.append(f"{', '.join(rates)}, with {shown(result, 'steady_waiting', digits=3)} waiting")
    elif result.attrs["equation"] in ("general", "open", "at rest"):
        strongest = strongest_current(result)
        facts.append(f"a current of up to {with_error(strongest, result.datasets.get('strongest_current_error'), 4)}")
    error = f"the density's error is {_in_l1(result.equilibrium_error)}"
    gains, losses = _gains_and_losses(result, "steady_production", "steady_outflow_", ())
    balance = f"per unit time it gains {gains or 'nothing'}, and loses {losses or 'nothing'}" if gains or losses else ""
    return {"steady": f"{' and '.join(facts) or 'in detailed balance'}; {error}", "balance": balance}


def _rates(result: Record) -> dict[str, str]:
    rows = {}
    if "eigenvalues" in result:
        rates = [_decay_rate(result, mode) for mode in range(min(len(result.eigenvalues), _MOST_RATES))]
        rows["decay"] = ", ".join(rates) + (", …" if len(result.eigenvalues) > _MOST_RATES else "")
    if "passage_time" in result:
        longest = with_error(np.nanmax(result.passage_time), result.datasets.get("longest_passage_time_error"))
        rows["passage"] = f"takes {longest} on average from the slowest start"
        rows["passage"] += " within the cut" if "cut_sides" in result.attrs else ""
    if "rate" in result:
        rows["rate"] = f"{shown(result, 'rate')} from source to target"
    return rows


def _decay_rate(result: Record, mode: int) -> str:
    rate = shown(result, "eigenvalues", mode, digits=5)
    return f"{rate} at the frequency {shown(result, 'frequencies', mode, 5)}" if result.frequencies[mode] else rate


def _first_resolved(result: Record) -> int:
    return int(result.frames_done > 1 and result.time[0] == 0 and has_rough_start(result))


def _error(result: Record) -> str:
    first = _first_resolved(result)
    worst = first + int(result.error[first:].argmax())
    text = f"{_in_l1(result.error[worst])} at worst (t = {result.time[worst]:.4g})"
    if result.error[worst] > 0.1 * result.mass_scales[worst]:
        text += "; the cells are too coarse: add more"
        text += "" if result.attrs["kind"] == "geodesic" else ", or set solver.accuracy"
    return text
