"""Timing side by side, and tables in Markdown."""

import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import scipy.fft

Answer = TypeVar("Answer")

_IMAGE = np.random.default_rng(0).random((512, 512))


def side_by_side(*runs: Callable[[], object], seconds: float = 6) -> list[float]:
    """The median time of each run. They take turns, so that a busy spell on the machine falls on all."""
    samples: list[list[float]] = [[] for _ in runs]
    deadline = time.perf_counter() + seconds
    while len(samples[0]) < 4 or time.perf_counter() < deadline:
        for run, times in zip(runs, samples, strict=True):
            began = time.perf_counter()
            run()
            times.append(time.perf_counter() - began)
            time.sleep(0.12)  # for BLAS's idle threads to stop spinning
    return [statistics.median(times[1:]) for times in samples]


def once(run: Callable[[], Answer]) -> tuple[Answer, float]:
    began = time.perf_counter()
    return run(), time.perf_counter() - began


def in_own_process(run: Callable[..., Answer], *arguments: Any) -> Answer:
    """So that it has a peak memory of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(run, *arguments).result()


def peak_memory() -> float:
    """Linux's high-water mark. That of getrusage is inherited from the parent process."""
    return 1024 * float(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def transform_pairs() -> None:
    """Twenty of the unit in which transport is timed."""
    for _ in range(20):
        scipy.fft.idctn(scipy.fft.dctn(_IMAGE))


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def header(*titles: str) -> None:
    print()
    row(titles)
    row(["---"] * len(titles))


def print_tables(tables: Mapping[str, Callable[[], object]]) -> None:
    """Those named on the command line, or else all."""
    for wanted in sys.argv[1:] or tables:
        tables[wanted]()


def row(cells: Sequence[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)
