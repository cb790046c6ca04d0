"""The keys that a sweep varies, and their values."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations, islice
from typing import Any

import tomli_w

from fpsolve.config.boundary import KIND_OF_VALUE
from fpsolve.config.case import Case
from fpsolve.config.options import brief
from fpsolve.errors import InputError, located
from fpsolve.io.cases.settings import is_boundary_option, parse_setting

MAX_MEMBERS = 10_000
_MAX_DEPTH = 8
_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_QUOTED = re.compile(r""""(\\.|[^"\\])*"|'[^']*'""")


@dataclass(frozen=True)
class VariedValue:
    """`typed` is what would follow `--set KEY=`. `shown` is a number if that is one, and otherwise text."""

    typed: str
    shown: int | float | str


@dataclass(frozen=True)
class VariedKey:
    key: str
    path: tuple[str, ...]
    values: tuple[VariedValue, ...]


def varied_keys(vary: Mapping[str, Any] | Iterable[str] | str) -> list[VariedKey]:
    """From a list of values for each key, or from texts of the form KEY=V1,V2,…"""
    if isinstance(vary, Mapping):
        keys = [_from_python(str(key), values) for key, values in vary.items()]
    else:
        keys = [_from_text(str(text)) for text in ([vary] if isinstance(vary, str) else vary)]
    if not keys:
        raise InputError("a sweep needs a key to vary")
    if (count := math.prod(len(varied.values) for varied in keys)) > MAX_MEMBERS:
        raise InputError(f"a sweep may have {MAX_MEMBERS:,} members, and this one has at least {count:,}; split it")
    for first, second in combinations(keys, 2):
        if first.path == second.path:
            raise InputError("it is varied twice; give all its values at once", first.key)
        shorter, longer = sorted((first.path, second.path), key=len)
        if (
            longer[: len(shorter)] == shorter
            or _excludes(first.path, second.path)
            or _excludes(second.path, first.path)
        ):
            raise InputError(f"it cannot vary beside {first.key}, since one would take the other's place", second.key)
    return keys


def _excludes(path: tuple[str, ...], other: tuple[str, ...]) -> bool:
    if is_boundary_option(path) and is_boundary_option(other):
        return path[:-1] == other[:-1] and {path[-1], other[-1]} <= {"kind", *KIND_OF_VALUE}
    return any(other[: len(path)] == (*path[:-1], key) for key in Case.excluded_keys(path))


def _from_text(text: str) -> VariedKey:
    key, equals, values = text.partition("=")
    if not equals:
        raise InputError(f"write what varies as KEY=V1,V2,…, such as equation.beta=0.5,1, not {brief(text)}")
    with located(key.strip()):
        typed = split_values(values)
    return _varied(key.strip(), typed)


def _from_python(key: str, values: Any) -> VariedKey:
    with located(key):
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise InputError(f"give a list of values, not {brief(values)}")
        typed = [_as_toml(value) for value in islice(values, MAX_MEMBERS + 1)]
    return _varied(key, typed)


def _varied(key: str, typed: list[str]) -> VariedKey:
    path = tuple(parse_setting(f"{key}=0")[0])
    if not typed or "" in typed:
        raise InputError("a value is missing", key)
    if (most := Counter(typed).most_common(1)[0])[1] > 1:
        raise InputError(f"the value {brief(most[0])} is given twice", key)
    return VariedKey(key, path, tuple(VariedValue(text, _shown(key, text)) for text in typed))


def _shown(key: str, typed: str) -> int | float | str:
    value = parse_setting(f"{key}={typed}")[1]
    if key != "title" and _DECIMAL.fullmatch(typed) and math.isfinite(float(typed)):
        return value if isinstance(value, int) else float(typed)
    return value if isinstance(value, str) else typed


def split_values(text: str) -> list[str]:
    """The parts between commas that stand outside all brackets and quotes."""
    parts, start, place, depth, last = [], 0, 0, 0, ","
    while place < len(text):
        letter = text[place]
        if letter in "'\"" and last in ",[{=":  # elsewhere it is an apostrophe
            if not (quoted := _QUOTED.match(text, place)):
                raise InputError(f"a quote is not closed in {brief(text[start:])}")
            place = quoted.end() - 1
        depth += (letter in "([{") - (letter in ")]}")
        if depth < 0:
            break
        place, last = place + 1, last if letter.isspace() else letter
        if letter == "," and not depth:
            parts.append(text[start : place - 1].strip())
            start = place
    if depth:
        raise InputError(f"the brackets do not match in {brief(text[start:])}; if it is text, put it in quotes")
    return [*parts, text[start:].strip()]


def _as_toml(value: Any, depth: int = 0) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if depth > _MAX_DEPTH:
        raise InputError(f"a value is nested more than {_MAX_DEPTH} deep")
    if isinstance(value, Mapping):
        pairs = (f"{_as_toml(str(key))} = {_as_toml(item, depth + 1)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple | range):
        return "[" + ", ".join(_as_toml(item, depth + 1) for item in value) + "]"
    if not isinstance(value, int | float | str | os.PathLike):
        raise InputError(f"a value must be a number, a formula, text, a list or a dictionary, not {brief(value)}")
    plain = os.fspath(value) if isinstance(value, os.PathLike) else value
    return tomli_w.dumps({"": plain}).partition(" = ")[2].removesuffix("\n")
