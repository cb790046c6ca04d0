"""A column of a file of trials."""

from dataclasses import dataclass

from fpsolve.runtime.arrays import Array


@dataclass(frozen=True, eq=False)
class Column:
    """`lines` has the line of the file for each of the `values`. An array from Python has neither them nor a title."""

    values: Array
    title: str | int = ""
    lines: Array | None = None

    def place(self, row: int) -> str:
        return f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"
