"""Which of a table's columns are its axes, and which holds its values."""

import math
import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fpsolve.arrays import Array
from fpsolve.errors import InputError, located, suggestion
from fpsolve.geometry.table import Role
from fpsolve.io.rows import Rows, split
from fpsolve.model.grid import MAX_AXES

AXIS_NAMES = ("x", "y", "z", "w")
_WORDS = {
    "potential": re.compile(r"free|pmf|(?<![a-z])fes|energ|potential", re.IGNORECASE),
    "density": re.compile(r"prob|^pro$|dens|pdf|^hist|^counts?$", re.IGNORECASE),
}
_SYMBOLS = {"potential": re.compile(r"[Δd]?[FGUVEAW]|f"), "density": re.compile(r"[Ppρ]0?|rho")}
_ASIDE = re.compile(r"err|std|^sd|dev|sigma|uncert|±|\+/?-|^der_|deriv|grad|^d[a-z.]+_", re.IGNORECASE)
_COORDINATE = re.compile(r"[xyzrqsd]\d?|xi|phi|psi|theta|angle|dist\w*|coor\w*|cv\d?|rc", re.IGNORECASE)
_COUNTER = re.compile(r"|#|i|id|idx|index|bin|no\.?|nr\.?|row|unnamed: 0", re.IGNORECASE)


class Columns:
    def __init__(self, rows: Rows, titles: Sequence[str] | None = None) -> None:
        self.rows, self._points = rows, dict[int, tuple[Array, Array]]()
        self._edges = dict[int, tuple[int, int]]()  # the columns of bin edges, by the one that stands for the centres
        self._bin_parts = set[int]()  # the bins' other columns
        self.titles, is_sure = (list(titles), True) if titles else _titles(rows)
        # Without units, and only if they are not just the words of a remark.
        self.labels = [re.sub(r"\s*[(\[].*", "", title) for title in self.titles] if is_sure else [""] * rows.width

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
        if index in self._edges:
            low, high = self._edges[index]
            return f"the bin edges in columns {low + 1} and {high + 1}"
        if self.labels[index] or (self.rows.is_grace and index and self.titles and self.titles[index]):
            return f"column {index + 1} ({self.titles[index]})"
        return f"column {index + 1}"

    def points(self, index: int) -> tuple[Array, Array]:
        """The different values of a coordinate, and which of them each row has."""
        if index not in self._points:
            x = np.ascontiguousarray(self.rows.column(index, is_coordinate=True))
            if index in self._edges:
                low, high = map(self.rows.column, self._edges[index])
                x = low / 2 + high / 2
            if not np.isfinite(x).all():
                self.rows.refuse(int(np.isfinite(x).argmin()), f"the coordinate in column {index + 1} is not finite")
            if np.abs(x).max() > 1e70:
                self.rows.refuse(int(np.abs(x).argmax()), "this coordinate is beyond 1e70; scale the axis")
            points = x if (x[1:] > x[:-1]).all() else np.unique(x)
            points = points[np.append(True, np.diff(points) > 1e-12 * np.ptp(points))]  # 0.1 + 0.2 is 0.3
            self._points[index] = points, _place_among(points, x)
        return self._points[index]

    def axes(self, names: Sequence[str], taken: int | None = None) -> list[int]:
        """The fewest leading columns that tell the rows apart. Those that have the titles `names` lead."""
        order = [index for index in self._numeric if index != taken]
        spare = int(taken is None)  # columns that must be left for the values
        if len(order) > 1 + spare and self._counts_rows(order[0]):
            if self._bin_columns(order[1 : len(order) - spare]):
                order = order[1:]
            elif any(self.labels) and _COUNTER.fullmatch(self.labels[order[0]]):
                is_followed = self.looks_like_axis(order[1]) or _COORDINATE.fullmatch(self.labels[order[1]])
                order = order[1:] if is_followed or not self.labels[order[0]] else order
            elif (taken is None or order[1] < taken) and self._may_follow_an_index(order, names):
                others = [index + 1 for index in self._leading(order[1:], names, spare)]
                self.rows.refuse(
                    0,
                    f"column {order[0] + 1} may only number the rows; if so, add axes = {others}; "
                    f"if it is the coordinate, add axes = [{order[0] + 1}]",
                )
        return self._leading(order, names, spare)

    def _may_follow_an_index(self, order: Sequence[int], names: Sequence[str]) -> bool:
        """Whether the second column could as well be the first axis, and nothing in the file says that it is not."""
        title = self.labels[order[0]]
        if self.rows.is_grace or _COORDINATE.fullmatch(title) or not self.looks_like_axis(order[1]):
            return False
        is_named = any(label.lower() in map(str.lower, names) for label in self.labels)
        return not is_named and not self._role(order[1])

    def with_bins(self, axes: Sequence[int], taken: int | None) -> list[int]:
        """These axes, of which a lower bin edge stands for the bin's centre. Its upper edge is then no axis."""
        for index in axes:
            free = [each for each in self._numeric if each != taken and each not in self._bin_parts]
            if index not in free:
                continue
            place, most = free.index(index), len(free) - (taken is None)  # one column is left for the values
            self._join_bins(free[place:][:most])
            if place and index not in self._edges:  # a centre between its edges
                self._join_bins([index, free[place - 1], *free[place + 1 :]][:most])
        return [index for index in axes if index not in self._bin_parts]

    def _leading(self, order: list[int], names: Sequence[str], spare: int) -> list[int]:
        for place in range(MAX_AXES):
            self._join_bins(order[place : len(order) - spare])
            order = [index for index in order if index not in self._bin_parts]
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

    def _join_bins(self, order: Sequence[int]) -> None:
        """If these columns start with those of a histogram's bins, the first of them stands for the centres."""
        if found := self._bin_columns(order):
            self._edges[order[0]] = found[0], found[1]
            self._bin_parts |= {*found} - {order[0]}
            self._points.pop(order[0], None)

    def _bin_columns(self, order: Sequence[int]) -> list[int]:
        """The lower edge, the upper edge and perhaps the centre, where they are the first columns of `order`."""
        numbers = self.rows.numbers
        for places in ((0, 1, 2), (0, 2, 1), (1, 2, 0), (0, 1)):
            if len(order) < len(places) or any(map(self._role, order[1 : len(places)])):
                continue
            found = [order[place] for place in places]
            low, high, *centre = (numbers[:, index] for index in found)
            if _bound_bins(low, high) and all(
                (np.abs(x - (low + high) / 2) < 0.1 * (high - low)).all() for x in centre
            ):
                return found
        return []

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
        others = [index for index in range(self.rows.width) if index not in (*axes, *self._bin_parts)]
        others = others[:1] if is_first else [i for i in others if not _ASIDE.search(self.labels[i])] or others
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
        if role == "density" and self._has_uneven_bins() and not re.search("dens|pdf", self.labels[index], re.I):
            cause = "the bins differ in width, so counts in them are no density; divide counts by the widths"
            self.rows.refuse(0, f"{cause}, and once the values are a density add column = {index + 1}")
        return index

    def _name(self, index: int) -> str:
        """The column as a case file can name it: by its title, unless that is shared or would need escapes."""
        title = self.titles[index]
        is_unique = sum(other.casefold() == title.casefold() for other in self.titles) == 1
        return f'"{title}"' if is_unique and title.isprintable() and not {'"', "\\"} & set(title) else str(index + 1)

    def _has_uneven_bins(self) -> bool:
        widths = (self.rows.column(high) - self.rows.column(low) for low, high in self._edges.values())
        return any(np.ptp(each) > 0.05 * each.min() for each in widths)

    @cached_property
    def _numeric(self) -> list[int]:
        return [index for index in range(self.rows.width) if not self.rows.is_text(index)]

    def _role(self, index: int) -> str | None:
        roles = (role for role in ("density", "potential") if _WORDS[role].search(self.labels[index]))
        return next(roles, "potential" if self.labels[index] in ("F", "G", "U") else None)

    def _counts_rows(self, index: int) -> bool:
        x = self.rows.numbers[:, index]
        return x.min() in (0, 1) and np.array_equal(np.sort(x), x.min() + np.arange(len(x)))

    def looks_like_axis(self, index: int) -> bool:
        steps = np.diff(np.unique(x)) if np.isfinite(x := self.rows.numbers[:, index]).all() else np.zeros(0)
        return len(steps) > 1 and bool(np.ptp(steps) < 0.1 * steps.min())


def _bound_bins(low: Array, high: Array) -> bool:
    """Whether each row's `high` is the next larger value of `low`."""
    if not (low[0] < high[0] and (low < high).all() and np.isfinite(low).all() and np.isfinite(high).all()):
        return False
    if np.abs(low - high[low.argmin()]).min() > 1e-6 * (high - low).min():  # spares most tables the sorting
        return False
    edges = np.append(np.unique(low), high.max())
    return bool(np.abs(edges[1:][np.searchsorted(edges, low)] - high).max() <= 1e-6 * (high - low).min())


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
