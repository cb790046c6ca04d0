"""Changes to a case of the form KEY=VALUE, as `--set` and sweeps make them."""

import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from fpsolve.config.boundary import KIND_OF_VALUE, BoundaryCondition
from fpsolve.config.case import Case
from fpsolve.errors import InputError, located, suggestion
from fpsolve.expressions.formula import NAME


def parse_setting(setting: str) -> tuple[list[str], Any]:
    key, equals, text = setting.partition("=")
    path: list[str] = []
    key = re.sub(r"\[(\d+)\]", r".\1", key)  # a place in a list
    try:
        node = tomllib.loads(f"{key} = 0")
    except (ValueError, RecursionError):
        node = {}
    if not equals or len(node) != 1 or key.count(".") > 8:
        raise InputError(f"write a setting as KEY=VALUE, such as equation.beta=0.5, not {setting!r}")
    while isinstance(node, dict):
        name, node = next(iter(node.items()))
        path.append(name)
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return path, text  # a formula needs no quotes here
    return path, text if path == ["title"] and not text.startswith(("'", '"')) else value


def apply_settings(table: dict[str, Any], settings: list[tuple[list[str], Any]]) -> dict[str, Any]:
    """A setting takes the place of the keys that it excludes, as temperature does of beta."""
    known = table["parameters"] if isinstance(table.get("parameters"), Mapping) else {}
    used = set(re.findall(NAME, str([table, [value for _, value in settings]]))) if settings else set()
    for path, value in settings:
        if path[0] == "parameters" and path[1:] and path[1] not in used:
            raise InputError(f"no formula uses this parameter; {suggestion(path[1], known)}", ".".join(path))
        if path[0] in known and path[0] not in Case.model_fields:
            raise InputError(f"unknown key; did you mean 'parameters.{path[0]}'?", path[0])
        if is_boundary_option(path):
            path, value = path[:-1], _condition(value_at(table, path[:-1]), path, value)
        as_a_start = ["initial", *path[2:]] if path[0] == "densities" and path[2:] else path
        table = with_value(table, path, value, Case.excluded_keys(as_a_start))
    return table


def is_boundary_option(path: Sequence[str]) -> bool:
    """Of a side, or of one of its patches."""
    is_of_condition = len(path) == 3 or (len(path) == 4 and path[2].isdecimal())
    return is_of_condition and path[0] == "boundary" and path[-1] in BoundaryCondition.model_fields


def _condition(stated: Any, path: Sequence[str], value: Any) -> dict[str, Any]:
    """A value implies its kind, as `reactivity` does "robin". The values of any other kind give way."""
    side, key = f"boundary.{path[1]}", path[-1]
    if isinstance(stated, list):
        raise InputError(f"has several patches; choose one, as in {side}[0].{key}", side)
    if stated is None and len(path) == 4:
        raise InputError(f"has no patch {path[2]}; they count from 0", side)
    options = stated if isinstance(stated, Mapping) else {"kind": stated or "reflecting"}
    kind = value if key == "kind" else KIND_OF_VALUE.get(key, options.get("kind"))
    kept = {name: item for name, item in options.items() if KIND_OF_VALUE.get(name, kind) == kind}
    return kept | {"kind": kind, key: value}


def value_at(table: Any, path: Sequence[str]) -> Any:
    """None where there is none."""
    for key in path:
        table = _entries(table).get(key)
    return table


def with_value(table: Any, path: Sequence[str], value: Any, excluded_keys: Collection[str] = ()) -> Any:
    """A copy with one value set; the caller's dictionary stays as it is."""
    if not path:
        return value
    key, entries = path[0], _entries(table)
    is_place = isinstance(key, str) and key.isdecimal() and not isinstance(table, Mapping | None)
    if is_place and key not in entries:
        raise InputError(f"has no entry {key}; those of a list count from 0")
    with located(f"[{key}]" if is_place else str(key)):
        changed = with_value(entries.get(key), path[1:], value, excluded_keys)
    if is_place:
        return list((entries | {key: changed}).values())
    kept = entries if isinstance(table, Mapping) else {}
    return {name: item for name, item in kept.items() if path[1:] or name not in excluded_keys} | {key: changed}


def _entries(table: Any) -> dict[str, Any]:
    """Those of a list go by their places."""
    if isinstance(table, list | tuple):
        return {str(place): item for place, item in enumerate(table)}
    return dict(table) if isinstance(table, Mapping) else {}
