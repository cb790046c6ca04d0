"""The equation that a result solves, in Unicode, from the case that it stores."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fpsolve.results.result import Result

_SYMBOLS = {
    "potential": "φ",
    "drift": "b",
    "beta": "β",
    "temperature": "β²",
    "mobility": "M",
    "diffusion": "D",
    "friction": "γ",
    "inertia": "m",
    "internal_energy": "u(p)",
    "interaction": "W(r)",
    "killing": "k",
    "source": "s",
}
_LONGEST, _MOST_STATES = 300, 6  # letters of a coefficient; and states that are written out


class Statement(NamedTuple):
    """Both hold users' text as it was given."""

    formula: str
    givens: list[str]  # what its symbols stand for


def statements(result: Result) -> list[Statement]:
    """One for each state, or else one; and then any conditions and parameters that they share."""
    case = result.stated()
    shared, kind = case.get("equation", {}), case.get("kind", "evolution")
    left = "∂ₜP" if "time" in result else "0"
    if kind in ("geodesic", "barycentre"):
        found = [_transport(case)]
    elif states := case.get("states"):
        switching = " + Σⱼ (kⱼᵢ Pⱼ − kᵢⱼ Pᵢ)" if case.get("switching") else ""
        found = [_of_state(name, left, shared, own, switching) for name, own in list(states.items())[:_MOST_STATES]]
        if len(states) > _MOST_STATES:
            found.append(Statement("", [f"and {len(states) - _MOST_STATES} more states"]))
    else:
        found = [Statement(f"{left} = {_right_side(shared)}", _givens(shared))]
    if kind == "bridge":
        cost = "min ∫∫ P u·D⁻¹u / 4 dx dt, from the initial density to the target"
        found.insert(0, Statement(cost, ["the control u is added to the drift of"]))
    rest = [*_conditions(case), *(f"{name} = {_text(value)}" for name, value in case.get("parameters", {}).items())]
    return [*found, Statement("", rest)] if rest else found


def _transport(case: Mapping[str, Any]) -> Statement:
    if case["kind"] == "barycentre":
        return Statement("min Σᵢ wᵢ W₂²(P, Pᵢ)", [f"over P, for {len(case['densities'])} densities Pᵢ"])
    ends = "P runs from the initial density to the target"
    if length := case.get("transport", {}).get("growth_length"):
        return Statement("min ∫₀¹∫ P (|b|² + κ²g²/4) dx dt, with ∂ₜP + ∇·(Pb) = gP", [f"κ = {_text(length)}", ends])
    return Statement("W₂² = min ∫₀¹∫ P |b|² dx dt, with ∂ₜP + ∇·(Pb) = 0", [ends])


def _of_state(name: str, left: str, shared: Mapping[str, Any], own: Mapping[str, Any], switching: str) -> Statement:
    """A state's noise displaces the shared one."""
    rivals = {"beta", "temperature", "diffusion"} if own.keys() & {"beta", "temperature", "diffusion"} else set()
    rivals |= {"mobility"} if "diffusion" in own else set()
    equation = {key: value for key, value in shared.items() if key not in rivals} | dict(own)
    formula = f"{left} = {_right_side(equation)}"
    formula = re.sub(r"P(?!ython)", "Pᵢ", formula) + switching
    return Statement(formula, [f"i = {name}", *_givens(equation), *_sides(own.get("boundary", {}))])


def _stated(equation: Mapping[str, Any]) -> list[str]:
    """The coefficients that are not plainly 0."""
    return [key for key in _SYMBOLS if key in equation and _text(equation[key]) != "0"]


def _right_side(equation: Mapping[str, Any]) -> str:
    has = _stated(equation)
    noise = ["β²∇P"] if {"beta", "temperature"} & set(has) else []
    energies = {"potential": "φ", "internal_energy": "u′(P)", "interaction": "W∗P"}
    energy = " + ".join(symbol for key, symbol in energies.items() if key in has)
    terms = []
    if "velocities" in equation:
        force = ["γv", *["∇φ"] * ("potential" in has)]
        push = f"({' + '.join(force)}{' − b' * ('drift' in has)})P"
        mass = "/m" * ("inertia" in has)
        terms += ["− v·∇ₓP", f"+ ∇ᵥ·({push}{f' + γβ²∇ᵥP{mass}' * bool(noise)}){mass}"]
    else:
        pull = [f"P∇({energy})" if energy != "φ" else "P∇φ"] if energy else []
        if flux := " + ".join(pull + noise):
            terms.append(f"+ ∇·(M({flux}))" if "mobility" in has else f"+ ∇·({flux})")
        spread = "+ Σ ∂ⱼ∂ₖ(DⱼₖP)" if isinstance(equation.get("diffusion"), list) else "+ ∇²(DP)"
        terms += ["− ∇·(bP)"] * ("drift" in has) + [spread] * ("diffusion" in has)
    terms += ["− kP"] * ("killing" in has) + ["+ s"] * ("source" in has)
    terms += ["− rP + δ(x − x₀) ∫ rP"] * ("reset" in equation) + ["+ terms given in Python"] * ("terms" in equation)
    text = " ".join(terms) or "0"
    return "−" + text[2:] if text.startswith("− ") else text.removeprefix("+ ")


def _givens(equation: Mapping[str, Any]) -> list[str]:
    givens = [f"{_SYMBOLS[key]} = {_text(equation[key])}" for key in _stated(equation)]
    givens += [f"d{position}/dt = {velocity}" for position, velocity in equation.get("velocities", {}).items()]
    if reset := equation.get("reset"):
        givens += [f"r = {_text(reset['rate'])}", f"x₀ = {_text(reset['to'])}"]
    return givens


def _conditions(case: Mapping[str, Any]) -> Iterator[str]:
    for origin, rates in list(case.get("switching", {}).items())[:_MOST_STATES]:
        yield from (f"k({origin} → {goal}) = {_text(rate)}" for goal, rate in list(rates.items())[:_MOST_STATES])
    if "inside" in case.get("grid", {}):
        yield f"where {_text(case['grid']['inside'])}"
    yield from _sides(case.get("boundary", {}))


def _sides(boundary: Mapping[str, Any]) -> Iterator[str]:
    for side, conditions in boundary.items():
        for condition in conditions if isinstance(conditions, list) else [conditions]:
            stated = {"kind": condition} if isinstance(condition, str) else condition
            details = ", ".join(f"{key} {_text(value)}" for key, value in stated.items() if key not in ("kind", "name"))
            yield f"{side}: {stated.get('kind', 'reflecting')}" + f" ({details})" * bool(details)


def _text(value: Any) -> str:
    """A file's name is left out, since its folders are the author's own."""
    if isinstance(value, dict):
        return "a table"
    if isinstance(value, list):
        return _text(value[0]) if len(value) == 1 else f"({', '.join(map(_text, value))})"
    if not isinstance(value, str):
        return f"{value:.10g}"
    text = {"<function>": "a Python function", "<array>": "an array"}.get(value, " ".join(value.split()))
    text = re.sub(r"^(-?\d+)\.0$", r"\1", text)
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"
