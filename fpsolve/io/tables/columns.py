"""Which of a table's columns are its axes, and which holds its values."""

import math
import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fpsolve.config.grid import MAX_AXES
from fpsolve.errors import InputError, located, suggestion
from fpsolve.fields.table import Role
from fpsolve.io.tables import spacing
from fpsolve.io.tables.bin_columns import BinColumns
from fpsolve.io.tables.rows import Rows, split
from fpsolve.runtime.arrays import Array

AXIS_NAMES = ("x", "y", "z", "w", "u", "v")
_WORDS = {
    "potential": re.compile(r"free|pmf|(?<![a-z])fes|energ|potential", re.IGNORECASE),
    "density": re.compile(r"prob|^pro$|dens|pdf|^hist|^counts?$", re.IGNORECASE),
}
_SYMBOLS = {"potential": re.compile(r"[Δd]?[FGUVEAW]|f"), "density": re.compile(r"[Ppρ]0?|rho")}
_AUXILIARY = re.compile(r"err|std|^sd|dev|sigma|uncert|±|\+/?-|^der_|deriv|grad|^d[a-z.]+_", re.IGNORECASE)
_COORDINATE = re.compile(r"[xyzrqsd]\d?|xi|phi|psi|theta|angle|dist\w*|coor\w*|cv\d?|rc", re.IGNORECASE)
_COUNTER = re.compile(r"|#|i|id|idx|index|bin|no\.?|nr\.?|row|unnamed: 0", re.IGNORECASE)


class Columns:
    def __init__(self, rows: Rows, titles: Sequence[str] | None = None) -> None:
        self.rows, self._points = rows, dict[tuple[int, bool], tuple[Array, Array]]()
        self.titles, is_sure = (list(titles), True) if titles else _titles(rows)
        # Without units, and only if they are not just the words of a remark.
        self.labels = [re.sub(r"\s*[(\[].*", "", title) for title in self.titles] if is_sure else [""] * rows.width
        self._bins = self._new_bins()

    def find(self, column: int | str, key: str) -> int:
        """The index of a column that is given by its title, or its number from 1."""
        with located(key):
            if isinstance(column, int):
                if column > self.rows.width:
                    raise InputError(f"the table has only {self.rows.width} columns")
                return column - 1
            column = column.replace("\n", " ")  # as in a quoted title
            for names in (self.titles, [title.casefold() for title in self.titles], self.labels):
                if len(found := [i for i, name in enumerate(names) if name in (column, column.casefold())]) == 1:
                    return found[0]
                if found:
                    raise InputError(f"{len(found)} columns have the title '{column}'; give a number, from 1")
            known = suggestion(column, self.titles) if self.titles else "give a number, from 1"
            raise InputError(f"no column has the title '{column}'; {known}")

    def describe(self, index: int) -> str:
        """Such as "column 3 (Free energy)"."""
        if index in self._bins.edges:
            low, high = sorted(self._bins.edges[index])
            return f"the bin edges in columns {low + 1} and {high + 1}"
        if self.labels[index] or (self.rows.is_grace and index and self.titles and self.titles[index]):
            return f"column {index + 1} ({self.titles[index]})"
        return f"column {index + 1}"

    def points(self, index: int) -> tuple[Array, Array]:
        """The different values of a coordinate, and which of them each row has."""
        if (key := (index, index in self._bins.edges)) not in self._points:
            x = self._centres(index) if index in self._bins.edges else self._coordinate(index)
            points = x if (x[1:] > x[:-1]).all() else np.unique(x)
            points = points[np.append(True, np.diff(points) > 1e-12 * np.ptp(points))]  # 0.1 + 0.2 is 0.3
            self._points[key] = points, _place_among(points, x)
        return self._points[key]

    def _coordinate(self, index: int) -> Array:
        x = np.ascontiguousarray(self.rows.column(index, is_coordinate=True))
        if not np.isfinite(x).all():
            self.rows.refuse(int(np.isfinite(x).argmin()), f"the coordinate in column {index + 1} is not finite")
        if np.abs(x).max() > 1e70:
            self.rows.refuse(int(np.abs(x).argmax()), "this coordinate is beyond 1e70; scale the axis")
        return x

    def _centres(self, index: int) -> Array:
        edges = [self._coordinate(each) for each in self._bins.edges[index]]
        if (row := spacing.first_overlap(*edges)) is not None:
            self.rows.refuse(row, f"by {self.describe(index)}, this bin overlaps another")
        return spacing.centres_and_widths(*edges)[0]

    def axes(self, names: Sequence[str], taken: int | None = None) -> list[int]:
        """The fewest leading columns that tell the rows apart. Those that have the titles `names` lead."""
        order = [index for index in self._numeric if index != taken]
        spare = int(taken is None)  # columns that must be left for the values
        has_index = len(order) > 1 + spare and spacing.is_index(self.rows.numbers[:, order[0]])
        if has_index and not self._bins.leading(order[1 : len(order) - spare]):
            order = self._without_index(order, names, taken)
        return self._leading(self._bins.without_counters(self._bins.join_all(order, spare)), names, spare)

    def _without_index(self, order: list[int], names: Sequence[str], taken: int | None) -> list[int]:
        """The first of these columns has a whole number for each row, so it is an index, a coordinate or an edge."""
        (first, second), spare = order[:2], int(taken is None)
        x, y = self.rows.numbers[:, first], self.rows.numbers[:, second]
        if any(self.labels) and _COUNTER.fullmatch(self.labels[first]):
            is_plain = not self.labels[first] and x.min() in (0, 1) and np.ptp(x) == len(x) - 1  # as pandas writes it
            is_followed = self.looks_like_axis(second) or self._follows(second, first)
            is_followed = is_followed or bool(_COORDINATE.fullmatch(self.labels[second]))
            return order[1:] if is_plain or (is_followed and not self._role(second)) else order
        is_edge = bool(self._bins.leading(order[: len(order) - spare]))
        if is_edge and (x[0] < y[0] or not spacing.counts_rows(x)):
            return order
        if (taken is None or second < taken) and self._may_follow_an_index(order, names):
            others = [index + 1 for index in self._leading(self._bins.join_all(order[1:], spare), names, spare)]
            otherwise = f"is the coordinate, add axes = [{first + 1}]"
            if is_edge:
                otherwise = f"and the next are the edges of bins, add axes = [{first + 1}, {second + 1}]"
            self.rows.refuse(
                0, f"column {first + 1} may only number the rows; if so, add axes = {others}; if it {otherwise}"
            )
        return order

    def _may_follow_an_index(self, order: Sequence[int], names: Sequence[str]) -> bool:
        """Whether the second column could as well be the first axis, and nothing in the file says that it is not."""
        title = self.labels[order[0]]
        if self.rows.is_grace or _COORDINATE.fullmatch(title) or not self._follows(order[1], order[0]):
            return False
        is_named = any(label.lower() in map(str.lower, names) for label in self.labels)
        return not is_named and not self._role(order[1])

    def _follows(self, index: int, counter: int) -> bool:
        """Whether the column could be the first axis of the points that the counter numbers."""
        x = self.rows.numbers[:, index]
        if not self.looks_like_axis(index):
            return spacing.steps_evenly(x, self.rows.numbers[:, counter])
        counts = np.unique(x, return_counts=True)[1]
        return bool(counts.min() >= 0.6 * counts.max())  # each point of an axis has as many rows

    def with_bins(self, axes: Sequence[int], taken: int | None) -> list[int]:
        """These axes, of which an edge stands for its bin's centre. The bin's other columns are then no axes."""
        order, spare = [index for index in self._numeric if index != taken], int(taken is None)
        if (
            len(order) > 1
            and order[1] in axes
            and order[0] not in axes
            and spacing.counts_rows(self.rows.numbers[:, order[0]])
        ):
            order = order[1:]  # an index, even if it could be an edge
        self._bins.join_all(order, spare)
        for index in axes:  # which may stand anywhere
            if index in (free := list(filter(self._bins.is_free, order))):
                self._bins.join(free[free.index(index) :][: len(free) - spare])
        return list(dict.fromkeys(self._bins.parts.get(index, index) for index in axes))

    def start_with_bins(self) -> bool:
        """Whether the first columns are bins' edges, or an index and a coordinate, which a bare matrix's are not."""
        numbers, order = self.rows.numbers, self._numeric
        if len(order) < 3 or all(spacing.is_linear(numbers[:, index], numbers[:, order[0]]) for index in order):
            return False  # the columns of a ramp can pass for either
        if spacing.counts_rows(numbers[:, order[0]]) and self._follows(order[1], order[0]):
            return True
        bins = self._new_bins()
        return bins.without_counters(bins.join_all(order, 1))[0] in bins.edges

    def _new_bins(self) -> BinColumns:
        return BinColumns(self.rows.numbers, set(filter(self._role, range(self.rows.width))))

    def _leading(self, order: list[int], names: Sequence[str], spare: int) -> list[int]:
        named = [index for index in order if self.labels[index].lower() in map(str.lower, names)]
        if any(self.labels[index].lower() == names[0].lower() for index in named):
            if len(order) > 2 or self._role(order[0]):
                order = named + [index for index in order if index not in named]
        elif order and self._role(order[0]) and not self.looks_like_axis(order[0]):
            order.sort(key=lambda index: self._role(index) is not None)
        if not (order := order[: min(MAX_AXES, len(order) - spare)]):
            raise InputError("needs a column for each axis, and one of values")
        seen = 0
        for count in range(1, len(order) + 1):
            before, seen = seen, self.distinct(order[:count])
            if seen == before:
                return order[: count - 1]
            if 2 * seen > len(self.rows.numbers):
                return order[:count]
        return order

    def distinct(self, axes: Sequence[int]) -> int:
        """How many different points these columns give; all the rows, if they are far from filling a grid."""
        shape = [len(self.points(index)[0]) for index in axes]
        if len(axes) == 1 or math.prod(shape) > 4 * len(self.rows.numbers):
            return min(math.prod(shape), len(self.rows.numbers))
        seen = np.zeros(shape, bool)
        seen[tuple(self.points(index)[1] for index in axes)] = True
        return int(np.count_nonzero(seen))

    def fill_a_plane(self) -> bool:
        """Whether the first two columns could be the axes of a surface."""
        if self.rows.width < 3 or not np.isfinite(self.rows.numbers[:, :2]).all():
            return False
        shape, count = [len(self.points(index)[0]) for index in (0, 1)], len(self.rows.numbers)
        return min(shape) > 1 and math.prod(shape) < 1.5 * count and self.distinct((0, 1)) > 0.9 * count

    def value(self, axes: Sequence[int], role: Role, *, is_first: bool = False) -> int:
        """The column whose title says that it has this role; or else the first after the axes."""
        others = [index for index in range(self.rows.width) if index not in (*axes, *self._bins.parts)]
        others = [index for index in others if index not in self._bins.edges or self._role(index)]
        others = others[:1] if is_first else [i for i in others if not _AUXILIARY.search(self.labels[i])] or others
        worded = [index for index in others if _WORDS[role].search(self.labels[index]) and self._role(index) == role]
        if len(worded := [index for index in worded if not self.rows.is_text(index)] or worded) > 1:
            choices = " or ".join(f"column = {self._name(index)}" for index in worded[:4])
            self.rows.refuse(0, f"{len(worded)} columns could be the {role}; add {choices}")
        lettered = [index for index in others if _SYMBOLS[role].fullmatch(self.labels[index])]
        plain = [index for index in others if index > min(axes) and index in self._numeric] or others
        if not (found := worded or lettered or plain):
            raise InputError("needs a column for each axis, and one of values")
        index = found[0]
        if (
            not lettered
            and self._role(index) not in (None, role)
            and not _SYMBOLS["potential"].fullmatch(self.labels[index])
        ):
            self.rows.refuse(
                0, f"by its title, '{self.titles[index]}' is no {role}; if it is, add column = {index + 1}"
            )
        if role == "density" and self._has_uneven_bins(axes) and not re.search("dens|pdf", self.labels[index], re.I):
            cause = "the bins differ in width, so counts in them are no density; divide counts by the widths"
            self.rows.refuse(0, f"{cause}, and once the values are a density add column = {index + 1}")
        return index

    def _name(self, index: int) -> str:
        """The column as a case file can name it: by its title, unless that is shared or would need escapes."""
        title = self.titles[index]
        is_unique = sum(other.casefold() == title.casefold() for other in self.titles) == 1
        return f'"{title}"' if is_unique and title.isprintable() and not {'"', "\\"} & set(title) else str(index + 1)

    def _has_uneven_bins(self, axes: Sequence[int]) -> bool:
        edges = (map(self.rows.column, self._bins.edges[index]) for index in axes if index in self._bins.edges)
        widths = (spacing.centres_and_widths(*each)[1] for each in edges)
        return any(np.ptp(each) > 0.05 * each.min() for each in widths)

    @cached_property
    def _numeric(self) -> list[int]:
        return [index for index in range(self.rows.width) if not self.rows.is_text(index)]

    def _role(self, index: int) -> str | None:
        roles = (role for role in ("density", "potential") if _WORDS[role].search(self.labels[index]))
        return next(roles, "potential" if self.labels[index] in ("F", "G", "U") else None)

    def looks_like_axis(self, index: int) -> bool:
        steps = np.diff(np.unique(x)) if (np.abs(x := self.rows.numbers[:, index]) < 1e70).all() else np.zeros(0)
        return len(steps) > 1 and bool(np.ptp(steps) < 0.1 * steps.min())


def _place_among(points: Array, x: Array) -> Array:
    """By arithmetic where the points are near enough to even, since that is many times faster than a search."""
    if len(points) > 1:
        scale = (len(points) - 1) / (points[-1] - points[0])
        if np.abs((points - points[0]) * scale - np.arange(len(points))).max() < 0.4:
            return ((x - points[0]) * scale + 0.5).astype(np.intp)
    return np.searchsorted(points, x, side="right") - 1


def _titles(rows: Rows) -> tuple[list[str], bool]:
    """From the last line above the rows that has one for each column; and whether they are surely titles."""
    legends = dict(re.findall(r'^@\s*s(\d{1,6})\s+legend\s+"(.*)"', "\n".join(rows.heading), re.MULTILINE))
    if legends:
        if re.search(r"^@\s*type\s+xy\w", "\n".join(rows.heading), re.MULTILINE | re.IGNORECASE):
            legends = {"0": legends.get("0", "")}  # the further columns are the first set's error bars
        return ["x", *(legends.get(str(index), "") for index in range(rows.width - 1))], False
    for line in reversed(rows.heading[-50:]):
        text = re.sub(r"^\s*[#%]+(?![,;])", "", line)
        if text.lstrip().startswith(("@", "!", "(", "[")) or not re.search(r"[^\W\d]", text):
            continue
        if rows.separator:
            cells = split(text.replace("#", "no."), rows.separator)
            if len(cells) == rows.width and sum(map(bool, cells)) > 1:
                return cells, text == line or bool(_COORDINATE.match(cells[0]))
        if len(cells := re.split(r"\s*\t\s*|\s{2,}", text.strip())) == rows.width > 1:
            return [cell.strip('"') for cell in cells], True
        if len(cells := split(re.sub(r"\s+(?=[(\[])", "", text).replace(",", " "), None)) == rows.width:
            is_prose = {"and", "vs", "vs.", "versus", "against", "of", "in", "free"} & set(cells)
            is_titled = any(_COORDINATE.fullmatch(re.sub(r"[(\[].*", "", cell)) for cell in cells[: 1 + (text == line)])
            return cells, is_titled and not is_prose
    return [], False
