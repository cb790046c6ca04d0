"""Case files, and dictionaries of the same shape."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fpsolve.config.case import Case
from fpsolve.config.grid import Grid
from fpsolve.config.options import using_parameters
from fpsolve.config.parameters import resolve
from fpsolve.config.table_file import NamedTableFile, TableFile
from fpsolve.errors import InputError, located, suggestion
from fpsolve.fields.table import Role, Table
from fpsolve.io.cases.settings import apply_settings, parse_setting, value_at, with_value
from fpsolve.io.cases.toml_text import parse_toml
from fpsolve.io.files.reading import named_file, read_text
from fpsolve.io.tables.reading import load_table
from fpsolve.io.tables.text import StatedCells
from fpsolve.mesh.simplicial import Mesh

MAX_BYTES = 20_000_000


def read_case(source: str | os.PathLike[str] | Mapping[str, Any], settings: Iterable[str] = ()) -> Case:
    """The case, after `settings` of the form KEY=VALUE."""
    table, folder = stated_case(source, settings)
    if isinstance(mesh := table.get("mesh"), Mapping) and isinstance(mesh.get("file"), str | os.PathLike):
        from fpsolve.io.meshes.reading import read_mesh

        reader = partial(read_mesh, seams=mesh.get("seams"))
        table = with_value(table, ["mesh", "file"], _read(reader, mesh["file"], folder, "mesh.file"))
    elif isinstance(mesh, Mapping) and isinstance(mesh.get("file"), Mesh) and "seams" in mesh:
        raise InputError("this mesh is made already; give it to Mesh or read_mesh", "mesh.seams")
    return Case(**{str(key): value for key, value in with_files_read(table, folder).items()})


def stated_case(
    source: str | os.PathLike[str] | Mapping[str, Any], settings: Iterable[str] = ()
) -> tuple[dict[str, Any], Path]:
    """What the case says after `settings`, with its input files unread, and the folder that their paths start from."""
    if isinstance(source, Mapping):
        table, folder = dict(source), Path()
    else:
        table, folder = parse_toml(read_text(Path(source), MAX_BYTES)), Path(source).parent
    return apply_settings(table, [parse_setting(setting) for setting in settings]), folder


def with_files_read(case: dict[str, Any], folder: Path) -> dict[str, Any]:
    """With each `{ file = … }` of a table or of trials read, in the light of the case's cells."""
    if isinstance(data := value_at(case, ("fit", "data")), Mapping) and isinstance(data.get("file"), str | os.PathLike):
        from fpsolve.io.tables.trials import read_trials

        trials = _read(partial(read_trials, stated=data), data["file"], folder, "fit.data")
        case = with_value(case, ["fit", "data"], trials)
    if isinstance(listed := case.get("densities"), list | tuple):
        case = case | {"densities": [_listed_density(case, each, k, folder) for k, each in enumerate(listed)]}
    for end in ("initial", "target"):
        if isinstance(given := value_at(case, (end, "samples")), Mapping):
            case = with_value(case, [end, "samples"], _samples(case, given, f"{end}.samples", folder))
    places: list[tuple[tuple[str, ...], Role]] = [(("equation", "potential"), "potential")]
    places += [(("states", name, "potential"), "potential") for name in _keys(case, "states")]
    places += [((end, "density"), "density") for end in ("initial", "target")]
    places += [(("analysis", "reference", "density"), "density")]
    places += [(("tables", name), "potential") for name in _keys(case, "tables")]
    if not (wanted := [(path, role) for path, role in places if isinstance(value_at(case, path), Mapping)]):
        return case
    with located("parameters"):
        parameters = resolve(case.get("parameters", {}))
    with using_parameters(parameters):
        domain = _domain(case)
        for path, role in wanted:
            table = _table(value_at(case, path), ".".join(map(str, path)), role, domain, folder)
            case = with_value(case, path, table)
            if not (domain.names or table.is_bare):
                periods = {line.name: line.length for line in table.lattice.lines if line.periodic}
                domain = StatedCells(table.lattice.names, table.lattice.shape, periods)
    return case


def _listed_density(case: dict[str, Any], given: Any, number: int, folder: Path) -> Any:
    """It is read as a start would be."""
    cells = {key: case[key] for key in ("parameters", "grid", "mesh") if key in case}
    try:
        return with_files_read(cells | {"initial": given}, folder)["initial"]
    except InputError as error:
        error.key = error.key.replace("initial", f"densities[{number}]", 1)
        raise


def _samples(case: dict[str, Any], given: Mapping[str, Any], key: str, folder: Path) -> Any:
    from fpsolve.io.tables.samples import read_samples

    if not isinstance(given.get("file"), str | os.PathLike):
        raise InputError('this is required, as in { file = "points.csv" }', f"{key}.file")
    with located("parameters"):
        parameters = resolve(case.get("parameters", {}))
    with using_parameters(parameters):
        return _read(partial(read_samples, stated=given, axes=_domain(case).names), given["file"], folder, key)


def _table(given: Mapping[str, Any], key: str, role: Role, domain: StatedCells, folder: Path) -> Table:
    stated, along = {str(name): value for name, value in given.items()}, ()
    with located(key):
        if key.startswith("tables.") and (along := NamedTableFile(**stated).along or ()):
            del stated["along"]
            for name in (name for name in along if name not in domain.names):
                raise InputError(f"'{name}' is not an axis; {suggestion(name, domain.names)}", "along")
            counts = [domain.shape[domain.names.index(name)] for name in along] if domain.shape else ()
            domain = StatedCells(along, counts, {name: each for name, each in domain.periods.items() if name in along})
        options = TableFile(**stated)
    reader = partial(load_table, given=options, domain=domain, roles=[role])
    return replace(_read(reader, options.file, folder, key), along=along)


def _keys(case: dict[str, Any], key: str) -> list[str]:
    return list(table) if isinstance(table := case.get(key), Mapping) else []


def _domain(case: dict[str, Any]) -> StatedCells:
    if isinstance(mesh := case.get("mesh"), Mapping) and isinstance(mesh.get("file"), Mesh):
        return StatedCells(mesh["file"].names)
    with located("grid"):
        grid = case.get("grid")
        grid = Grid(**{str(key): value for key, value in grid.items()}) if isinstance(grid, Mapping) else grid
    if not isinstance(grid, Grid):
        return StatedCells()
    periods = {name: float(np.ptp(axis.range or axis.edges or ())) for name, axis in grid.axes.items() if axis.periodic}
    return StatedCells(tuple(grid.axes), [axis.count for axis in grid.axes.values()], periods)


def _read(reader: Callable[[Path], Any], file: str | os.PathLike[str], folder: Path, key: str) -> Any:
    try:
        return reader(named_file(folder, file))
    except InputError as error:
        raise InputError(str(error), key) from None
