"""A table of records: titled columns of numbers or words, as a spreadsheet or a data frame writes them."""

from pathlib import Path
from typing import Any

import numpy as np

from fpsolve.config.column import Column
from fpsolve.config.options import brief
from fpsolve.errors import InputError, located, suggestion
from fpsolve.io.files.reading import read_text
from fpsolve.io.tables.rows import Rows, read_rows, split

MAX_BYTES = 200_000_000


def read_records(path: Path, decimal: Any) -> Rows:
    if decimal not in (None, ".", ","):
        raise InputError(f'decimal must be "." or ",", not {brief(decimal)}')
    text = read_text(path, MAX_BYTES)
    with located(file=path):
        return read_rows(text, decimal)


class TitledColumns:
    """The row of titles is the one that has the `expected` title, or else the last. Each later row is one `thing`."""

    def __init__(self, rows: Rows, expected: Any, thing: str) -> None:
        self._rows, self._places, self._thing = rows, rows.places(), thing
        self._lines = len(rows.heading) + 1 + np.array(self._places) if rows.body else None
        every = enumerate((split(line.lstrip("#% "), rows.separator) for line in rows.heading), 1)
        # R writes no title above the names of its rows.
        headings = {line: cells for line, cells in every if any(cells) and rows.width - 1 <= len(cells)}
        own = max(headings, key=lambda line: (expected in headings[line], line), default=0)
        for line in (line for line in headings if line > own and not rows.heading[line - 1].startswith(("#", "%"))):
            raise InputError(
                f"line {line}: the column {expected} holds no number; leave out such a {thing}, or a row of units"
            )
        titles = headings.get(own, [])
        self.titles = ([""] * (rows.width - len(titles)) + titles)[: rows.width]

    def numbers(self, title: Any) -> Column:
        index = self.index(title)
        if index in self._rows.bad_cells:
            row, cell = self._rows.bad_cells[index]
            found = f"holds {brief(cell)}, not a number" if cell else "is empty"
            self._rows.refuse(row, f"the column {title} {found}; leave such a {self._thing} out")
        return Column(self._rows.numbers[:, index], title, self._lines)

    def words(self, title: Any) -> Column:
        index, rows = self.index(title), self._rows
        cells = (split(rows.body[place], rows.separator) for place in self._places)
        return Column(np.array([row[index] if index < len(row) else "" for row in cells]), title, self._lines)

    def index(self, title: Any) -> int:
        if isinstance(title, int) and not isinstance(title, bool) and 1 <= title <= self._rows.width:
            return title - 1
        if not isinstance(title, str):
            raise InputError(f"a column is a title, or a number from 1 to {self._rows.width}, not {brief(title)}")
        fold = str if title.strip() in self.titles else str.casefold
        titles, wanted = [fold(each) for each in self.titles], fold(title.strip())
        if titles.count(wanted) > 1:
            raise InputError(f"two columns have the title {brief(title)}; give the number of one")
        if wanted not in titles:
            advice = suggestion(title, self.titles) if any(titles) else "the file has no titles, so give its number"
            raise InputError(f"no column has the title {brief(title)}; {advice}")
        return titles.index(wanted)
