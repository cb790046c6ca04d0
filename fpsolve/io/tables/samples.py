"""A file of points: a text table or a NumPy array, with a point in each row."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fpsolve.config.samples import Samples
from fpsolve.errors import InputError, located, suggestion
from fpsolve.io.files.reading import require_file
from fpsolve.io.tables.binary import read_array
from fpsolve.io.tables.rows import Rows
from fpsolve.io.tables.titled_columns import TitledColumns, read_records

_KEYS = ("file", "weights", "decimal")


def read_samples(path: Path, stated: Mapping[str, Any], axes: Sequence[str]) -> Samples:
    """The columns that are titled as the `axes` are the coordinates, or else the leading ones of numbers."""
    for key in stated.keys() - set(_KEYS):
        raise InputError(f"unknown key '{key}'; {suggestion(str(key), _KEYS)}")
    if not axes:
        raise InputError("needs a grid or a mesh, whose cells the points are shared among")
    rows = _array_rows(path) if path.suffix.lower() == ".npy" else read_records(path, stated.get("decimal"))
    with located(file=path):
        table = TitledColumns(rows, axes[0], "point")
        weights = table.numbers(stated["weights"]) if "weights" in stated else None
        taken = [table.index(stated["weights"])] if weights else []
        columns = [table.numbers(each) for each in _coordinates(table, rows, axes, taken)]
        points, options = np.column_stack([each.values for each in columns]), dict(stated)
        options["file"] = str(path.parent.resolve() / path.name)
        return Samples.from_rows(points, weights.values if weights else None, columns[0].lines, options)


def _coordinates(table: TitledColumns, rows: Rows, axes: Sequence[str], taken: list[int]) -> list[str | int]:
    for fold in (str, str.casefold):
        titles = {fold(title): title for title in table.titles}
        if all(fold(name) in titles for name in axes):
            return [titles[fold(name)] for name in axes]
    if known := [name for name in axes if name.casefold() in titles]:
        missing = next(name for name in axes if name not in known)
        raise InputError(
            f"a column has the title '{known[0]}', but none has '{missing}'; title one for each axis, or none"
        )
    # A data frame's index has no title, in a row of titles.
    is_index = [any(table.titles) and not title for title in table.titles]
    free = [k + 1 for k in range(rows.width) if k not in taken and not rows.is_text(k) and not is_index[k]]
    if len(free) < len(axes):
        raise InputError(f"has {len(free)} columns of coordinates, but the axes are {', '.join(axes)}")
    return list(free[: len(axes)])


def _array_rows(path: Path) -> Rows:
    require_file(path)
    with located(file=path):
        if (values := read_array(path)).ndim > 2:
            raise InputError(f"must have the shape (point, axis), not {values.shape}")
    return Rows(values.reshape(len(values), -1))
