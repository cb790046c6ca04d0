"""A file of trials, each with its time, and perhaps its side and its conditions."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fpsolve.errors import located
from fpsolve.io.tables.titled_columns import TitledColumns, read_records


def read_trials(path: Path, stated: Mapping[str, Any]) -> dict[str, Any]:
    """The `stated` keys, with each title replaced by its column."""
    rows = read_records(path, stated.get("decimal"))
    with located(file=path):
        table = TitledColumns(rows, stated.get("time"), "trial")
        found: dict[str, Any] = {"file": str(path.parent.resolve() / path.name)}
        found |= {
            key: read(stated[key]) for key, read in (("time", table.numbers), ("side", table.words)) if key in stated
        }
        if isinstance(conditions := stated.get("conditions"), Mapping):
            found["conditions"] = {name: table.numbers(title) for name, title in conditions.items()}
    return dict(stated) | found
