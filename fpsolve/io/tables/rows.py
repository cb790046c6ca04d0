"""Rows of numbers, from text as programs, spreadsheets and people write it. Every text table comes through here."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from typing import NoReturn

import numpy as np

from fpsolve.config.options import brief
from fpsolve.errors import InputError
from fpsolve.io.tables.numerals import is_number, parse_number
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.machine import require_memory

_SAMPLE = 60  # lines, from which the separator and the decimal mark are told
_SEPARATORS = (";", ",", None, "\t", "|")  # None is any white space
_NO_ROW = re.compile(r"""[\s,;|"\x1a]*(?:$|#(?![A-Z/0]+[!?]|N/A)|[@&%!]|//|```)""")
# A spreadsheet's #DIV/0! is a cell, and a # in quotes or in a word is text.
_BEFORE_COMMENT = re.compile(
    r"""(?>(?:[^"#]+|"[^"]*"?|(?<=[A-Za-z])#|#(?=[A-Z/0]+[!?]|N/A|(?:INF|IND|QNAN)(?![A-Z])))*)"""
)
_REMARKS = ("#", "@", "&", "%", "!", "//", "`")  # one is in any line that is no row, unless that has no cells
_QUOTED_SIGN = re.compile(r'"[ \t]*(?:[#@&%!]|//|```)')
_REMARK = re.compile(r"\s*(?:[@&%!]|//)")
# Quotes enclose whole cells. The groups are atomic, since Python before 3.11.5 mismatches possessive ones.
_WELL_QUOTED = re.compile(r"""(?>(?:[^"]++|(?<![^,;|\s])"(?>(?:[^"]++|"")*)"(?![^,;|\s]))*)""")
_GRACE_COMMAND = re.compile(r"\s*@\s*(?:type|target|title|[xy]axis|s\d+)\b", re.IGNORECASE)
_GRACE_TARGET = re.compile(r"""[\s"]*@\s*target\b""", re.IGNORECASE)
_STARTS_WITH_NUMBER = re.compile(r"""[\s"]*[-+]?[.,]?\d""")
_OPENING = 1_000_000  # characters, from which a table is told from other text
_BLOCK = 4096  # lines that are read at once
_MISSING = re.compile(r"|-+|\?|n/?a|null|none|#\S+", re.IGNORECASE)
_SECOND_SET = (
    "so a second set may begin; to read only the first set, put a line of & after its last row, "
    "and if all the rows are one set, remove the lines between them"
)


class LayoutError(InputError):
    """The text is not rows of equally many cells with numbers."""


@dataclass(frozen=True, eq=False)
class Rows:
    """`bad_cells` has each column's first cell that is no number, and its row. Only a column in use is refused."""

    numbers: Array
    heading: Sequence[str] = ()  # the lines above the first row
    body: Sequence[str] = ()
    separator: str | None = None
    bad_cells: dict[int, tuple[int, str]] = field(default_factory=dict)
    is_grace: bool = False

    @property
    def width(self) -> int:
        return self.numbers.shape[1]

    def column(self, index: int, *, is_coordinate: bool = False) -> Array:
        if index in self.bad_cells:
            row, cell = self.bad_cells[index]
            found = f"holds {brief(cell)}, not a number" if cell else "is empty"
            is_unvisited = _MISSING.fullmatch(cell) and not is_coordinate
            hint = "; for a bin that was never visited, write nan" if is_unvisited else ""
            self.refuse(row, f"column {index + 1} {found}{hint}")
        return self.numbers[:, index]

    def is_text(self, index: int) -> bool:
        return index in self.bad_cells and bool(np.isnan(self.numbers[:, index]).all())

    def places(self) -> Sequence[int]:
        """Of each row among the lines of the `body`."""
        return range(len(self.body)) if len(self.body) == len(self.numbers) else list(_places(self.body))

    def refuse(self, row: int, cause: str) -> NoReturn:
        if not self.body:
            raise InputError(f"row {row + 1}: {cause}")
        raise InputError(f"line {len(self.heading) + self.places()[row] + 1}: {cause}")


def read_rows(text: str, decimal: str | None = None, *, is_grace: bool = False) -> Rows:
    """`is_grace` says that the file is Grace's, as GROMACS' .xvg is. Its commands, after @, say so too."""
    require_memory(3 * len(text) + 150 * text.count("\n"), "its rows", "")
    lines = _lines(text, decimal)
    is_grace = is_grace or any(map(_GRACE_COMMAND.match, lines[:_SAMPLE]))
    if "&" in text or "@" in text:
        lines = _first_set(lines, is_grace=is_grace)
    separator, width, numeric = _layout(lines, decimal)
    first = _first_row(lines, separator, width, numeric)
    heading, body = lines[:first], lines[first:]
    rows = Rows(np.empty((0, width)), heading, body, separator, is_grace=is_grace)
    rows = _Reader(rows, decimal or _decimal_mark(rows), numeric).read()
    if is_grace and len(rows.numbers) < len(body):
        _refuse_restart(rows)
    return rows


def is_tabular(text: str, *, strictly: bool) -> bool:
    """Whether text that could not be read is a broken table, as against a file in some other format.

    Most lines of a table are sound rows. `strictly` allows hardly any others that hold numbers, even above the rows.
    """
    lines = _lines(text[:_OPENING], None)
    separator, width, numeric = _layout(lines, None)
    rows = [split(lines[place], separator) for place in islice(_places(lines), 10 * _SAMPLE)]
    is_sound = [len(row) == width and any(is_number(row[index]) for index in numeric) for row in rows]
    if True not in is_sound:
        return len(rows) < 2 and not strictly  # nothing, or titles alone
    first, sound = is_sound.index(True), is_sound.count(True)
    if strictly:
        strays = [row for row, fits in zip(rows, is_sound, strict=True) if not fits and re.search(r"\d", "".join(row))]
        return len(strays) < 3 <= sound and not any(all(map(is_number, row)) for row in rows[:first])
    below = is_sound[first:]
    is_prose = sound == 1 and not all(map(is_number, rows[first]))
    return below.count(False) < max(3, len(below) / 2) and not is_prose


def _lines(text: str, decimal: str | None) -> list[str]:
    lines = text.replace("−", "-").replace("\ufeff", "").split("\n")
    if '"' in text:
        _join_quoted_breaks(lines)
        if _QUOTED_SIGN.search(text):
            _keep_quoted_rows(lines, decimal)
    return _without_last_remarks(lines)


def _keep_quoted_rows(lines: list[str], decimal: str | None) -> None:
    """Mark a quoted "#1" as text where it stands in a column of text, in a line with a row's numbers.

    Other such lines are remarks, which a spreadsheet quotes too.
    """
    marked = {
        place: f"{line[: sign.start() + 1]}'{line[sign.start() + 1 :]}"
        for place, line in enumerate(lines)
        if (sign := _QUOTED_SIGN.search(line)) and (remark := _NO_ROW.match(line)) and remark.end() == sign.end()
    }
    separator, width, numeric = _layout(lines, decimal)
    if sum(len(split(line, separator)) == width for line in _sample(lines)) < 4:  # nearly every row may be such a line
        separator, width, numeric = _layout([marked.get(place, line) for place, line in enumerate(lines)], decimal)
    is_below = False
    for place, line in enumerate(lines):
        if place in marked or not (is_below or _NO_ROW.match(line)):
            cells = split(marked.get(place, line), separator)
            found = [is_number(cells[index]) for index in numeric] if len(cells) == width else []
            if any(found) and (all(found) or is_below) and not any(cells[index].startswith("'") for index in numeric):
                lines[place], is_below = marked.get(place, line), True


def _without_last_remarks(lines: list[str]) -> list[str]:
    while lines and _NO_ROW.match(lines[-1]):
        lines.pop()
    return lines


def _join_quoted_breaks(lines: list[str]) -> None:
    """Put a row with quoted line breaks on its first line. The rest become blank, so lines keep their numbers."""
    unbalanced = [place for place, line in enumerate(lines) if line.count('"') % 2]
    for first, last in pairwise(unbalanced):
        if _uncommented(lines[first].removeprefix("#,")).count('"') % 2 and not _REMARK.match(lines[first]):
            row = " ".join(lines[first : last + 1])
            if _WELL_QUOTED.fullmatch(row):
                lines[first : last + 1] = [row, *[""] * (last - first)]


def _first_set(lines: list[str], *, is_grace: bool) -> list[str]:
    """Grace ends each set of points with a line of &, or starts the next with @target."""
    start = next((place for place, line in enumerate(lines) if _STARTS_WITH_NUMBER.match(line)), len(lines))
    command = None  # the first of Grace's since the last row
    for place in range(start, len(lines)):
        line = lines[place]
        if command is not None and not _NO_ROW.match(line):
            raise InputError(f"line {command + 1}: more rows follow this command of Grace's, {_SECOND_SET}")
        if "&" not in line and "@" not in line:
            continue
        if _GRACE_TARGET.match(line) or (is_grace and line.lstrip('" \t').startswith("&")):
            return _without_last_remarks(lines[:place])
        if line.strip('",;| \t') == "&":
            raise InputError(
                f"line {place + 1}: more rows follow this &, which ends a set in Grace's format; "
                "to read only the first set, name the file .xvg, and to read on, remove the line"
            )
        if is_grace and command is None and _GRACE_COMMAND.match(line):
            command = place
    return lines


def _refuse_restart(rows: Rows) -> None:
    """In Grace's format, x that turns back after a blank line or a remark may belong to a second set."""
    x, places = rows.numbers[:, 0], np.fromiter(_places(rows.body), int)
    if len(x) < 3 or places[1] > places[0] + 1:
        return
    goes_on = x[1:] > x[:-1] if x[1] > x[0] else x[1:] < x[:-1]
    row = int(goes_on.argmin()) + 1
    if goes_on.all() or row == 1 or places[row] == places[row - 1] + 1:
        return
    is_surface = rows.width > 2 and x[row] == x[0] and (rows.numbers[:row, 1] == rows.numbers[0, 1]).all()
    if not is_surface:
        rows.refuse(row, f"x starts again here, {_SECOND_SET}")


def _layout(lines: Sequence[str], decimal: str | None) -> tuple[str | None, int, list[int]]:
    """The separator, the usual number of cells, and which of them usually hold numbers."""
    sample = _sample(lines)
    is_quoted = any('"' in line for line in sample)
    separators = [each for each in _SEPARATORS if each != "," or decimal != "," or is_quoted]
    separator = max(separators, key=lambda separator: _fitness(sample, separator))
    return separator, *_pattern([split(line, separator) for line in sample])


def split(line: str, separator: str | None) -> list[str]:
    if '"' not in (line := _uncommented(line)):
        return [cell.strip() for cell in line.split(separator)]
    with suppress(csv.Error):
        line = line if separator else " ".join(line.split())
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator or " ", skipinitialspace=True))]
    return [line]


def _uncommented(line: str) -> str:
    return found[0] if "#" in line and (found := _BEFORE_COMMENT.match(line)) else line


def _places(lines: Sequence[str]) -> Iterator[int]:
    return (place for place, line in enumerate(lines) if not _NO_ROW.match(line))


def _sample(lines: Sequence[str]) -> list[str]:
    """Lines from all over the file, with fewer of them where they are long."""
    count = _SAMPLE if len(lines[-1] if lines else "") < 1000 else 5
    spread = lines[:: -max(1, len(lines) // count)]
    return [line for line in dict.fromkeys([*spread, *lines[-count // 4 :]]) if not _NO_ROW.match(line)]


def _fitness(sample: list[str], separator: str | None) -> tuple[float, bool]:
    """How well a separator cuts the lines into equally many numbers. A single column is cut by white space."""
    rows = [split(line, separator) for line in sample]
    width = _pattern(rows)[0]
    shares = (sum(map(is_number, row)) / (sum(map(bool, row)) or 1) for row in rows if len(row) == width > 1)
    return round(sum(shares), 6), separator is None and width < 2


def _pattern(rows: list[list[str]]) -> tuple[int, list[int]]:
    """The usual number of cells, and which of them usually hold numbers."""
    rows = [row for row in rows if any(map(is_number, row))]
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else 0
    rows = [row for row in rows if len(row) == width]
    return width, [index for index in range(width) if 2 * sum(is_number(row[index]) for row in rows) > len(rows)]


def _first_row(lines: list[str], separator: str | None, width: int, numeric: list[int]) -> int:
    """Titles are passed over, but not broken rows directly above the first sound one."""
    suspect = None
    for place in _places(lines) if numeric else ():
        cells = split(lines[place], separator)
        if len(cells) == width and all(is_number(cells[index]) for index in numeric):
            return place if suspect is None else suspect
        suspect = (place if suspect is None else suspect) if _is_broken_row(cells, width) else None
    if suspect is None:
        raise LayoutError("has no rows of numbers")
    return suspect


def _is_broken_row(cells: list[str], width: int) -> bool:
    """As against a title, such as "Run 3"."""
    figures = [cell for cell in cells if is_number(cell) or re.fullmatch(r"\W*\d[\W\d]*", cell)]
    if 2 * len(figures) > len(cells) or not figures:
        return bool(figures)
    leads = re.search(r"\d", cells[0]) or _MISSING.fullmatch(cells[0])
    return len(cells) == width and bool(leads or re.search(r"[.,]\d", "".join(figures)))


def _decimal_mark(rows: Rows) -> str:
    """A number such as 1,234 could be either, so the others decide. Failing that, semicolons go with commas."""
    if rows.separator != ";" and not any("," in "".join(split(line, rows.separator)) for line in _sample(rows.body)):
        return "."
    votes, ambiguous = Counter[str](), None
    for place in _places(rows.body):
        line = rows.body[place]
        for cell in filter(is_number, split(line, rows.separator)) if "," in line or "." in line else ():
            marks = [mark for mark in ".," if parse_number(cell, mark) is not None]
            if len(marks) == 1:
                votes[marks[0]] += 1
            elif marks and re.search("[.,]", cell):
                ambiguous = ambiguous or (place, cell)
        if votes.total() > _SAMPLE:
            break
    if votes or not ambiguous:
        return votes.most_common(1)[0][0] if votes else "."
    place, cell = ambiguous
    mark, other = ",." if "," in cell else ".,"
    if (rows.separator, mark) == (";", ","):
        return ","
    raise InputError(
        f"line {len(rows.heading) + place + 1}: the '{mark}' in {cell} could mark decimals or thousands; "
        f'add decimal = "{mark}" for the first, or decimal = "{other}" for the second'
    )


def _differs_by_notes(cells: list[str], width: int, numeric: list[int]) -> bool:
    """Whether all that the row has more or less than the others is text at its end."""
    return len(cells) > numeric[-1] and not any(
        re.match(r"[-+.]?\d", cell) or is_number(cell) for cell in cells[width:]
    )


class _Reader:
    """NumPy's parser reads each block of lines that it can. Columns known to have bad cells pass through it as text."""

    def __init__(self, rows: Rows, mark: str, numeric: list[int]) -> None:
        self._rows, self._mark, self._numeric = rows, mark, numeric
        self._bad_cells, self._count = dict[int, tuple[int, str]](), 0

    def read(self) -> Rows:
        body, width = self._rows.body, self._rows.width
        require_memory(8.0 * len(body) * width, "its rows", "")
        numbers = np.empty((len(body), width))
        for first in range(0, len(body), _BLOCK):
            lines = body[first : first + _BLOCK]
            if (block := self._at_once(lines)) is None:
                block = self._by_cell(lines, first)
            numbers[self._count : self._count + len(block)] = block
            self._count += len(block)
        return replace(self._rows, numbers=numbers[: self._count], bad_cells=self._bad_cells)

    def _at_once(self, lines: Sequence[str]) -> Array | None:
        if self._mark == ",":
            if "." in (text := "\n".join(lines)) or self._rows.separator == ",":
                return None
            lines = text.replace(",", ".").split("\n")
        if not self._may_hide_remarks(lines):
            with suppress(ValueError):
                return self._by_numpy(lines, None)
        with suppress(ValueError):
            kept = [_uncommented(line) for line in lines if not _NO_ROW.match(line)]
            if len(block := self._by_numpy(kept, '"')) == len(kept):
                return block
        return None

    def _may_hide_remarks(self, lines: Sequence[str]) -> bool:
        """A line that is no row stops NumPy, unless it can pass for the text of a column that has bad cells."""
        text = "".join(lines) if self._bad_cells else ""
        return len(self._bad_cells) == self._rows.width or any(mark in text for mark in _REMARKS)

    def _by_numpy(self, lines: Sequence[str], quote: str | None) -> Array:
        """Raises ValueError if the lines are ragged, or have a bad cell in a new column."""
        width = self._rows.width
        if not any(map(str.strip, lines)):
            return np.empty((0, width))
        kinds = [(str(index), object if index in self._bad_cells else float) for index in range(width)]
        table = np.loadtxt(lines, kinds, delimiter=self._rows.separator, comments=None, quotechar=quote, ndmin=1)
        if not self._bad_cells:
            return table.view(float).reshape(-1, width)
        return np.column_stack([table[name] if kind is float else self._parsed(table[name]) for name, kind in kinds])

    def _parsed(self, column: Array) -> Array:
        cells = column.tolist()
        if '"' in "".join(distinct := set(cells)):
            raise ValueError("NumPy sees no quotes after a space")
        values = {cell: parse_number(cell.strip().replace(".", self._mark), self._mark) for cell in distinct}
        return np.array([values[cell] for cell in cells], float)

    def _by_cell(self, lines: Sequence[str], first: int) -> Array:
        rows, width, block = self._rows, self._rows.width, list[Array]()
        for place in _places(lines):
            cells = split(lines[place], rows.separator)
            if len(cells) != width and not (rows.separator and _differs_by_notes(cells, width, self._numeric)):
                raise LayoutError(
                    f"line {len(rows.heading) + first + place + 1}: expected {width} columns, "
                    f"but found {brief(lines[place].strip())}; if this is a remark, put # before it"
                )
            cells = [*cells, *[""] * (width - len(cells))][:width]
            values = [parse_number(cell, self._mark) for cell in cells]
            for index in (index for index, value in enumerate(values) if value is None):
                self._bad_cells.setdefault(index, (self._count + len(block), cells[index]))
            block.append(np.array(values, float))
        return np.reshape(block, (-1, width))
