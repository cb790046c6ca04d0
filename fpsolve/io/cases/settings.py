"""Changes to a case of the form KEY=VALUE, as `--set` and sweeps make them."""

import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from fpsolve.config.boundary import KIND_OF_VALUE, BoundaryCondition
from fpsolve.config.case import Case
from fpsolve.errors import InputError, suggestion
from fpsolve.expressions.formula import NAME


def parse_setting(setting: str) -> tuple[list[str], Any]:
    key, equals, text = setting.partition("=")
    path: list[str] = []
    key = re.sub(r"\[(\d+)\]", r".\1", key)  # a patch in a list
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
            path, value = path[:2], _condition(table.get("boundary"), path[1], path[2], value)
        elif len(path) > 2 and path[0] == "densities":
            path, value = path[:1], _densities(table.get("densities"), path, value)
        elif len(path) == 4 and path[0] == "boundary" and path[2].isdecimal():
            path, value = path[:2], _patches(table.get("boundary"), path, value)
        table = with_value(table, path, value, Case.excluded_keys(path))
    return table


def is_boundary_option(path: Sequence[str]) -> bool:
    return len(path) == 3 and path[0] == "boundary" and path[2] in BoundaryCondition.model_fields


def _condition(boundaries: Any, side: str, key: str, value: Any) -> dict[str, Any]:
    """A value implies its kind, as `reactivity` does "robin". The values of any other kind give way."""
    stated = boundaries.get(side, "reflecting") if isinstance(boundaries, Mapping) else "reflecting"
    if isinstance(stated, list):
        raise InputError(f"has several patches; choose one, as in boundary.{side}[0].{key}", f"boundary.{side}")
    options = stated if isinstance(stated, Mapping) else {"kind": stated}
    kind = value if key == "kind" else KIND_OF_VALUE.get(key, options.get("kind"))
    kept = {name: item for name, item in options.items() if KIND_OF_VALUE.get(name, kind) == kind}
    return kept | {"kind": kind, key: value}


def _patches(boundaries: Any, path: list[str], value: Any) -> list[Any]:
    (_, side, _, key), number = path, int(path[2])
    stated = boundaries.get(side) if isinstance(boundaries, Mapping) else None
    if not (isinstance(stated, list) and number < len(stated)):
        raise InputError(f"has no patch {number}; they count from 0", f"boundary.{side}")
    return [*stated[:number], _condition({side: stated[number]}, side, key, value), *stated[number + 1 :]]


def _densities(stated: Any, path: list[str], value: Any) -> list[Any]:
    if not (isinstance(stated, list) and path[1].isdecimal() and (number := int(path[1])) < len(stated)):
        raise InputError(f"has no entry {path[1]}; they count from 0, as in densities[0].weight", "densities")
    changed = with_value(stated[number], path[2:], value, Case.excluded_keys(["initial", *path[2:]]))
    return [*stated[:number], changed, *stated[number + 1 :]]


def with_value(table: Any, path: list[str], value: Any, excluded_keys: Collection[str] = ()) -> Any:
    """A copy with one value set; the caller's dictionary stays as it is."""
    if not path:
        return value
    table = table if isinstance(table, Mapping) else {}
    kept = {key: item for key, item in table.items() if path[1:] or key not in excluded_keys}
    return kept | {path[0]: with_value(table.get(path[0]), path[1:], value, excluded_keys)}
