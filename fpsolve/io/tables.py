"""A file of values, in any of its formats, as a table."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fpsolve.arrays import Array
from fpsolve.errors import InputError, located
from fpsolve.geometry.lattice import Lattice, Line
from fpsolve.geometry.mesh import Mesh
from fpsolve.geometry.table import Role, Source, Table, flaw
from fpsolve.io.binary_tables import IMAGES, read_array, read_frame, read_image
from fpsolve.io.columns import AXIS_NAMES, Columns
from fpsolve.io.files import RESULTS, file_digest, read_text, require_file
from fpsolve.io.plumed import Header
from fpsolve.io.rows import Rows, read_rows
from fpsolve.io.text_tables import Domain, Readings, is_matrix, read_matrix, read_points
from fpsolve.model.table_file import TableFile

MAX_BYTES = 2_000_000_000
_PACKED = (".xlsx", ".xls", ".ods", ".npz", ".mat", ".gz", ".bz2", ".xz", ".zip", ".pkl", ".parquet")


def read_table(
    path: str | os.PathLike[str],
    *,
    periodic: Sequence[str] | Mapping[str, float] | None = None,
    column: int | str | None = None,
    axes: Sequence[int | str] | None = None,
    decimal: str | None = None,
    frame: int | None = None,
    time: float | None = None,
    invert: bool | None = None,
) -> Table:
    """A file's values, to stand for a potential or a density. The options are those of a case's `{ file = … }`."""
    options: dict[str, Any] = {"file": path, "periodic": periodic, "column": column, "axes": axes, "decimal": decimal}
    options |= {"frame": frame, "time": time, "invert": invert}
    given = TableFile(**{key: value for key, value in options.items() if value is not None})
    return load_table(Path(path), given, Domain(), ("potential", "density"))


def load_table(path: Path, given: TableFile, domain: Domain, roles: Sequence[Role]) -> Table:
    suffix = path.suffix.lower()
    require_file(path, math.inf if suffix in RESULTS else MAX_BYTES)
    # A result may be vast and still growing, so there the frame's values must tell whether it has changed.
    digest = b"" if suffix in RESULTS else file_digest(path)
    space: Lattice | Mesh | None = None
    used: dict[Role, str] = {}
    with located(file=path):
        if suffix in RESULTS:
            given.allow("a result", "column", "frame", "time")
            space, values, name = read_frame(path, given)
            readings = _only(values, "potential" if name == "potential" else "density", f"the result's {name}")
        elif suffix in IMAGES:
            given.allow("an image", "invert")
            readings = _only(read_image(path, invert=bool(given.invert)), "density", "an image")
        elif suffix == ".npy":
            given.allow("an array", "periodic", "column", "axes")
            values = read_array(path)
            if values.ndim == 2 and (given.axes or given.column or len(domain.names) == 1):
                space, readings, used = _from_rows(Rows(values), "", given, domain, roles)
            else:
                given.allow("a bare array, whose axes are the grid's", "axes")
                readings = {role: _checked(values, role) for role in roles}
        elif suffix in _PACKED:
            raise InputError(f"cannot read a table from '{suffix}'; save it as plain text, such as CSV, or as .npy")
        else:
            given.allow("a text table", "periodic", "column", "axes", "decimal")
            if "\0" in (text := read_text(path, MAX_BYTES)):
                raise InputError("it is not text; a table that is not must end in .npy, .png, .tif or .h5")
            space, readings, used = _from_rows(read_rows(text, given.decimal), text, given, domain, roles)
        role = next((role for role in roles if not isinstance(readings[role], str)), roles[0])
        if isinstance(found := readings[role], str):
            raise InputError(found)
    mesh = space if isinstance(space, Mesh) else None
    source = Source(given.as_table(), digest, readings, not isinstance(space, Lattice), mesh, used)
    if not isinstance(space, Lattice):
        space = Lattice(tuple(Line(name, np.arange(n + 1.0)) for name, n in zip(AXIS_NAMES, found.shape, strict=False)))
    return Table(space, found, str(path.resolve()), source).read_as(role)


def _from_rows(
    rows: Rows, text: str, given: TableFile, domain: Domain, roles: Sequence[Role]
) -> tuple[Lattice | None, Readings, dict[Role, str]]:
    header = Header.of(rows, text)
    columns = Columns(rows, header.fields if header else None)
    if (header is None or given.axes == ()) and is_matrix(columns, given, domain):
        given.allow("a bare matrix, whose axes are the grid's", "axes", "decimal")
        return None, read_matrix(rows, given, domain, roles), {}
    return read_points(columns, header, given, domain, roles)


def _only(values: Array, role: Role, what: str) -> Readings:
    if role == "potential":
        return {role: _checked(values, role), "density": f"{what} is no density"}
    hint = '; add column = "potential"' * what.startswith("the result")
    return {role: _checked(values, role), "potential": f"{what} is a density, not a potential{hint}"}


def _checked(values: Array, role: Role) -> Array | str:
    if found := flaw(values, role):
        return f"at the index {[int(i) for i in np.unravel_index(found[0], values.shape)]}: {found[1]}"
    return values
