"""Prints the table of docs/benchmarks.md on reading files: `read_table` against `numpy.loadtxt`, on a million rows."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from timing import duration, header, print_tables, row, side_by_side

import fpsolve as fp

SIDE = 1000


def files() -> Iterator[tuple[str, str, dict[str, Any]]]:
    """A name, the text, and the options with which NumPy reads it."""
    x, y = (each.ravel() for each in np.meshgrid(*[np.linspace(-2, 2, SIDE)] * 2))
    rows = [f"{a:.6f} {b:.6f} {c:.6f}\n" for a, b, c in zip(x, y, (x * x - 1) ** 2 + y * y, strict=True)]
    plain = "".join(rows)
    line = np.linspace(-2, 2, SIDE**2)
    yield "A profile", "".join(f"{a:.8f} {a * a:.6f}\n" for a in line), {}
    yield "A surface", plain, {}
    settings = "".join(f"#! SET min_{name} -2\n#! SET max_{name} 2\n" for name in "ab")
    blocks = ("".join(rows[first : first + SIDE]) for first in range(0, len(rows), SIDE))
    yield "A PLUMED grid", "#! FIELDS a b file.free\n" + settings + "\n".join(blocks), {}
    shuffled = "".join(rows[index] for index in np.random.default_rng(0).permutation(len(rows)))
    csv = ("x y F\n" + shuffled).replace(" ", ",").replace("\n", "\r\n")
    yield "CSV with CRLF, rows shuffled", csv, {"delimiter": ",", "skiprows": 1}
    numeric = {"delimiter": ",", "skiprows": 1, "usecols": (0, 1, 2)}
    for name, cells in (("a column of text", ("left", "right")), ("empty cells", ("0.25", ""))):
        ended = (f"{row[:-1]} {cells[index % 2]}\n" for index, row in enumerate(rows))
        yield f"CSV with {name}", ("x y F note\n" + "".join(ended)).replace(" ", ","), numeric


def loading() -> None:
    header("A million rows", "`read_table`", "`numpy.loadtxt`", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        for name, text, options in files():
            (path := Path(folder, "table.dat")).write_text(text, newline="")
            ours, theirs = side_by_side(partial(fp.read_table, path), partial(np.loadtxt, path, **options), seconds=4)
            row([name, duration(ours), duration(theirs), f"{ours / theirs:.2f}"])


if __name__ == "__main__":
    print_tables({"loading": loading})
