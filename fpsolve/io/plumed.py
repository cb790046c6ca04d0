"""The header of a grid as PLUMED writes it, such as the fes.dat of sum_hills or DUMPGRID."""

import math
import re
from dataclasses import dataclass

import numpy as np

from fpsolve.arrays import Array
from fpsolve.errors import InputError, located
from fpsolve.io.rows import Rows
from fpsolve.model.grid import MAX_AXES
from fpsolve.model.options import to_number


@dataclass(frozen=True)
class Header:
    fields: list[str]
    settings: dict[str, str]

    @classmethod
    def of(cls, rows: Rows, text: str) -> "Header | None":
        heading = re.sub(r'[;"|\u00a0]|(?<!\d),|,(?!\d+\b[,;"\s]*$)', " ", "\n".join(rows.heading), flags=re.MULTILINE)
        if not (found := re.search(r"#![ \t]*FIELDS[ \t]+(.*)", heading)):
            return None
        if (count := len(re.findall(r"#!\W*FIELDS", text))) > 1:
            raise InputError(f"holds {count} grids, one after another; keep the one that you mean")
        fields = found[1].partition("#")[0].split()
        if len(fields) > rows.width or not all(map(rows.is_text, range(len(fields), rows.width))):
            rows.refuse(0, f"FIELDS names {len(fields)} columns, but there are {rows.width}")
        settings = re.findall(r"#![ \t]*SET[ \t]+([^\s,]+)[ \t,]+(\S+)", heading)
        return cls(fields + [""] * (rows.width - len(fields)), dict(settings))

    def bounds(self, field: str) -> bool:
        return f"min_{field}" in self.settings and f"max_{field}" in self.settings

    @property
    def axes(self) -> list[int]:
        axes = [index for index, field in enumerate(self.fields) if self.bounds(field)]
        if not 0 < len(axes) <= min(MAX_AXES, len(self.fields) - 1) or axes[-1] >= len(axes):
            raise InputError(
                f"not a grid: FIELDS must name 1 to {MAX_AXES} axes, each with SET min_ and max_, then a value"
            )
        return axes

    def exact(self, field: str, points: Array, index: Array, rows: Rows) -> tuple[Array, float | None]:
        """An axis's points, and its period if it has one. The rows' coordinates are rounded, so the header rules."""
        with located(f"the bounds of {field}"):
            texts = (self.settings[f"{end}_{field}"].lower().replace(",", ".") for end in ("min", "max"))
            low, high = (to_number(re.sub(r"(?<=\d)pi", "*pi", text)) for text in texts)
        periodic = self.settings.get(f"periodic_{field}", "false").lower() == "true"
        count, bins = len(points), self.settings.get(f"nbins_{field}", "")
        if not 0 < high - low < math.inf:
            raise InputError(f"{field} needs a max_ above its min_")
        if bins.isdecimal() and len(bins) < 20 and count - int(bins) not in (0, 1):
            raise InputError(f"the header gives {field} {bins} bins, but the rows have {count} different values of it")
        reaches_end = not periodic or high - points[-1] < 0.45 * (high - low) / count
        exact = np.linspace(low, high, count, endpoint=reaches_end)
        if (astray := np.abs(points - exact) > 0.45 * (exact[1] - exact[0])).any():
            row = int(astray[index].argmax())
            place = f"{field} = {points[index[row]]:g}"
            rows.refuse(row, f"{place} is not among {count} even points on the header's [{low:g}, {high:g}]")
        return exact, high - low if periodic else None
