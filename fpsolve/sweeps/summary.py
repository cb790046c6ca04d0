"""A sweep's table, in Python and as summary.csv."""

import csv
import math
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fpsolve.errors import suggestion
from fpsolve.io.files.outputs import InputFiles, figure_name
from fpsolve.io.files.writing import replacing
from fpsolve.io.results.hdf5 import move_aside
from fpsolve.results.formatting import printable
from fpsolve.runtime.arrays import Array
from fpsolve.sweeps.outcome import EXIT_STATUSES, Member

# What a spreadsheet would take for a formula, or for a number, a date or a truth value.
_NOT_READ_AS_TEXT = re.compile(r"\s*([-=+@＝＋－＠'].*|[-+\d\s.,:/%$()e]*\d[\s%)]*|true|false)", re.IGNORECASE)


@dataclass(eq=False, repr=False)
class Summary:
    """The members and their columns. `Sweep` adds the plot."""

    title: str
    folder: Path
    values: dict[str, list[int | float | str]]
    members: list[Member]
    input_files: InputFiles = field(default_factory=dict)

    @property
    def figure_path(self) -> Path:
        """summary.png, unless a file that is not ours has that name."""
        return figure_name(self.folder / "summary.png", self.input_files)

    @property
    def passed(self) -> bool:
        """Whether every member is complete, and passed its checks."""
        return not self.exit_status

    @property
    def exit_status(self) -> int:
        """The highest of any run. If all are complete, a failed check outranks an undecided claim."""
        of_runs = max(EXIT_STATUSES[member.outcome.status] for member in self.members)
        return of_runs or min((member.exit_status for member in self.members if member.exit_status), default=0)

    @property
    def figures(self) -> list[str]:
        """The names of the main figures that any member has."""
        return list(dict.fromkeys(name for member in self.members for name in member.outcome.figures))

    def __getitem__(self, name: str) -> Array:
        """A column of summary.csv, with an axis for each key."""
        columns = dict(self._columns())
        if name not in columns:
            raise KeyError(f"the sweep has no column '{name}'; {suggestion(name, columns)}")
        cells = [math.nan if cell is None else cell for cell in columns[name]]
        kind = object if any(isinstance(cell, str) for cell in cells) else None
        return np.array(cells, kind).reshape([len(values) for values in self.values.values()])

    def __repr__(self) -> str:
        return f"<Sweep in {str(self.folder)!r}: {self.tally()}>"

    def tally(self) -> str:
        """How many members ended in each way, in words."""
        counts = Counter(member.outcome.status for member in self.members)
        counts["failed a check"] = sum(member.outcome.verdict == "failed" for member in self.members)
        counts["undecided"] = sum(member.outcome.verdict == "undecided" for member in self.members)
        counts["finished earlier"] = sum(member.skipped for member in self.members)
        parts = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
        return f"{len(self.members):,} {'members' if len(self.members) > 1 else 'member'}: {parts}"

    def write_summary(self) -> None:
        """A summary.csv that is not of a sweep over these keys is moved aside."""
        path, columns = self.folder / "summary.csv", self._columns()
        rows = zip(*([_cell(cell) for cell in (name, *cells)] for name, cells in columns), strict=True)
        with replacing(path) as scratch:
            with scratch.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
            if path.exists() and _heading(path) != _heading(scratch):
                move_aside(path)

    def _columns(self) -> list[tuple[str, list[Any]]]:
        members, outcomes = self.members, [member.outcome for member in self.members]
        claims = dict.fromkeys(name for outcome in outcomes for name in outcome.claims)
        return [
            *((key, [member.values[key] for member in members]) for key in self.values),
            ("status", [outcome.status for outcome in outcomes]),
            ("verdict", [outcome.verdict for outcome in outcomes]),
            *((f"claim_{name}", [outcome.claims.get(name, "") for outcome in outcomes]) for name in claims),
            *((name, [outcome.figures.get(name) for outcome in outcomes]) for name in self.figures),
            ("seconds", [outcome.seconds for outcome in outcomes]),
            ("file", [member.path.name if member.path else "" for member in members]),
            ("message", [outcome.message for outcome in outcomes]),
        ]


def _cell(value: Any) -> Any:
    if value is None or (not isinstance(value, str) and math.isfinite(value)):
        return value
    text = printable(str(value))
    return "'" + text if _NOT_READ_AS_TEXT.fullmatch(text) else text


def _heading(path: Path) -> bytes:
    """The columns before the figures."""
    with path.open("rb") as file:
        return file.readline(1 << 16).partition(b'"verdict"')[0]
