"""Prints the table of docs/benchmarks.md: the time and the peak memory of `compare`, against the number of frames."""

import tempfile
from pathlib import Path

import numpy as np
from scipy.special import rel_entr
from timing import duration, header, in_own_process, once, peak_memory, print_tables, row

import fpsolve as fp

CELLS = 512


def write(path: Path, mean: float, frames: int) -> None:
    axis = fp.Axis(-7, 7, cells=CELLS)
    start = fp.Gaussian(mean=(mean, 0), std=1)
    fp.evolve(fp.Grid(x=axis, y=axis), fp.Equation(beta=1), start, end=0.1, frames=frames, output=path)


def streamed(a: Path, b: Path) -> tuple[float, float]:
    fp.compare(a, b)  # loads the kernels
    return once(lambda: fp.compare(a, b))[1], peak_memory()


def loaded(a: Path, b: Path) -> tuple[float, float]:
    """KL alone, as one would write it."""
    first, second = fp.load(a), fp.load(b)
    return once(lambda: np.sum(rel_entr(first.density, second.density) * first.volume, axis=(1, 2)))[1], peak_memory()


def compare() -> None:
    header("Frames", "Both files", "`compare`", "Peak memory", "KL alone by SciPy", "Peak memory")
    for frames in (11, 51, 201):
        with tempfile.TemporaryDirectory() as folder:
            paths = Path(folder, "a.h5"), Path(folder, "b.h5")
            for path, mean in zip(paths, (0.3, -0.3), strict=True):
                write(path, mean, frames)
            cells = [str(frames), f"{sum(path.stat().st_size for path in paths) / 1e6:.0f} MB"]
            for way in (streamed, loaded):
                seconds, memory = in_own_process(way, *paths)
                cells += [duration(seconds), f"{memory / 1e6:.0f} MB"]
            row(cells)


if __name__ == "__main__":
    print_tables({"compare": compare})
