"""Case files, and dictionaries of the same shape."""

import os
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fpsolve.errors import InputError, located, suggestion
from fpsolve.formula import NAME
from fpsolve.geometry.mesh import Mesh
from fpsolve.geometry.table import Role
from fpsolve.io.files import read_text
from fpsolve.io.tables import load_table
from fpsolve.io.text_tables import Domain
from fpsolve.model.case import Case
from fpsolve.model.grid import Grid
from fpsolve.model.options import using_parameters
from fpsolve.model.parameters import resolve
from fpsolve.model.table_file import TableFile

MAX_BYTES = 20_000_000
MAX_KEY_PARTS = 100  # tomllib's time and memory grow with their square
_LONG_KEY = re.compile(
    rf"""(?:^|[{{,])[ \t\[]{{0,200}}+(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){{{MAX_KEY_PARTS}}}""",
    re.MULTILINE,
)
_TABLES: tuple[tuple[str, str, Role], ...] = (
    ("equation", "potential", "potential"),
    ("initial", "density", "density"),
    ("target", "density", "density"),
)


def read_case(source: str | os.PathLike[str] | Mapping[str, Any], settings: Iterable[str] = ()) -> Case:
    """The case, after `settings` of the form KEY=VALUE."""
    table, folder = stated_case(source, settings)
    if isinstance(mesh := table.get("mesh"), Mapping) and isinstance(mesh.get("file"), str | os.PathLike):
        from fpsolve.io.meshes import read_mesh

        table = _with(table, ["mesh", "file"], _read(read_mesh, mesh["file"], folder, "mesh.file"))
    return Case(**{str(key): value for key, value in _with_tables(table, folder).items()})


def stated_case(
    source: str | os.PathLike[str] | Mapping[str, Any], settings: Iterable[str] = ()
) -> tuple[dict[str, Any], Path]:
    """What the case says after `settings`, with its input files unread, and the folder that their paths start from."""
    if isinstance(source, Mapping):
        table, folder = dict(source), Path()
    else:
        table, folder = _parse(read_text(Path(source), MAX_BYTES)), Path(source).parent
    return _apply(table, [parse_setting(setting) for setting in settings]), folder


def _parse(text: str) -> dict[str, Any]:
    if found := _LONG_KEY.search(text):
        number = text.count("\n", 0, found.end()) + 1
        raise InputError(f"line {number}: a dotted key has more than the limit of {MAX_KEY_PARTS} parts")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError("its brackets are nested too deeply") from None
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        hint = ""
        if re.search("[\u00a0\u2018\u2019\u201c\u201d]", line):
            hint = "; it has curly quotes or a non-breaking space, so retype it"
        elif "\\" in line and re.search("Unescaped|Invalid hex|Escaped", str(error)):
            hint = "; write / between folders, or put the path in single quotes"
        elif re.search(r"=\s*[-+]?\d+,\d", line):
            hint = "; write decimals with a point"
        elif re.search(r"=\s*(?:True|False|TRUE|FALSE|yes|no)\b", line):
            hint = "; write true or false"
        elif re.search(r"[=,\[]\s*[-+]?(?:\.\d|\d+\.(?!\d))", line):
            hint = "; a decimal point needs a digit on each side"
        elif re.search("Invalid value|Expected newline|Unclosed", str(error)):
            hint = "; a formula needs quotes round it"
        raise InputError(f"not valid TOML: {error}: {line.strip()[:100]!r}{hint}") from None


def parse_setting(setting: str) -> tuple[list[str], Any]:
    key, equals, text = setting.partition("=")
    path: list[str] = []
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


def _apply(table: dict[str, Any], settings: list[tuple[list[str], Any]]) -> dict[str, Any]:
    """A setting takes the place of its rivals, as temperature does of beta."""
    known = table["parameters"] if isinstance(table.get("parameters"), Mapping) else {}
    used = set(re.findall(NAME, str([table, [value for _, value in settings]]))) if settings else set()
    for path, value in settings:
        if path[0] == "parameters" and path[1:] and path[1] not in used:
            raise InputError(f"no formula uses this parameter; {suggestion(path[1], known)}", ".".join(path))
        table = _with(table, path, value, Case.rivals(path))
    return table


def _with(table: Any, path: list[str], value: Any, rivals: Collection[str] = ()) -> Any:
    """A copy with one value set; the caller's dictionary stays as it is."""
    if not path:
        return value
    table = table if isinstance(table, Mapping) else {}
    kept = {key: item for key, item in table.items() if path[1:] or key not in rivals}
    return kept | {path[0]: _with(table.get(path[0]), path[1:], value, rivals)}


def _with_tables(case: dict[str, Any], folder: Path) -> dict[str, Any]:
    """With each `{ file = … }` read, in the light of the case's cells."""
    wanted = [
        (section, key, role, given)
        for section, key, role in _TABLES
        if isinstance(case.get(section), Mapping) and isinstance(given := case[section].get(key), Mapping)
    ]
    if not wanted:
        return case
    with located("parameters"):
        parameters = resolve(case.get("parameters", {}))
    with using_parameters(parameters):
        domain = _domain(case)
        for section, key, role, given in wanted:
            with located(f"{section}.{key}"):
                options = TableFile(**{str(name): value for name, value in given.items()})
            reader = partial(load_table, given=options, domain=domain, roles=[role])
            case = _with(case, [section, key], table := _read(reader, options.file, folder, f"{section}.{key}"))
            if not (domain.names or table.is_bare):
                periods = {line.name: line.length for line in table.lattice.lines if line.periodic}
                domain = Domain(table.lattice.names, table.lattice.shape, periods)
    return case


def _domain(case: dict[str, Any]) -> Domain:
    if isinstance(mesh := case.get("mesh"), Mapping) and isinstance(mesh.get("file"), Mesh):
        return Domain(mesh["file"].names)
    with located("grid"):
        grid = case.get("grid")
        grid = Grid(**{str(key): value for key, value in grid.items()}) if isinstance(grid, Mapping) else grid
    if not isinstance(grid, Grid):
        return Domain()
    periods = {name: float(np.ptp(axis.range or axis.edges or ())) for name, axis in grid.axes.items() if axis.periodic}
    return Domain(tuple(grid.axes), [axis.count for axis in grid.axes.values()], periods)


def _read(reader: Callable[[Path], Any], file: str | os.PathLike[str], folder: Path, key: str) -> Any:
    try:
        return reader(folder / os.path.expanduser(file))  # noqa: PTH111  (Path's raises on a stray ~)
    except InputError as error:
        raise InputError(str(error), key) from None
