"""What the terminal shows of a run."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from numba.core import event

from fpsolve.errors import InputError
from fpsolve.problems.loading import load
from fpsolve.problems.progress import OnIteration, ignore_iteration
from fpsolve.results.formatting import printable
from fpsolve.results.result import Result
from fpsolve.results.summary import summary_rows
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.progress import Listener, OnTime, ignore, listening


class _Terminal(Listener):
    def __init__(self, on_time: OnTime = ignore) -> None:
        self._on_time = on_time

    def reached(self, time: float) -> None:
        self._on_time(time)

    def show(self, forecast: str) -> None:
        print(f"fpsolve: {printable(forecast)}", file=sys.stderr, flush=True)


class _CompilingNotice(event.Listener):  # type: ignore[misc]
    """Says, once, why the first run of a kind is slow."""

    has_been_given = False

    def on_start(self, compilation: event.Event) -> None:
        if not self.has_been_given:
            self.has_been_given = True
            print("fpsolve: compiling the kernels that this case needs; later runs reuse them", file=sys.stderr)

    def on_end(self, compilation: event.Event) -> None:
        pass


@contextmanager
def progress_bar(times: Array | None, quiet_seconds: float = 1) -> Iterator[tuple[Callable[[int], None], OnIteration]]:
    """Yields what hears of the frames done, and of a fit. The bar shows on a terminal, after `quiet_seconds`."""
    if not sys.stderr.isatty():
        with listening(_Terminal()):
            yield lambda done: None, ignore_iteration
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn

    columns = (
        SpinnerColumn(),
        "{task.description}",
        BarColumn(),
        MofNCompleteColumn(),
        "{task.fields[unit]}",
        TimeElapsedColumn(),
    )
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty())
    frames = 0 if times is None else len(times)
    task = bar.add_task("Solving", total=frames or None, unit="frames")

    def show_frames(done: int) -> None:
        bar.update(task, completed=done, total=frames, unit="frames")

    def show_time(time: float) -> None:
        if times is not None and times[-1]:
            bar.update(task, description=f"Solving: t = {time:.4g} of {times[-1]:.4g}", total=frames, unit="frames")

    def show_fit(done: int, most: int, loss: float) -> None:
        bar.update(task, description=f"Fitting: loss {loss:.6g}", completed=done, total=most, unit="iterations at most")

    timer = threading.Timer(quiet_seconds, bar.start)
    timer.start()
    try:
        with listening(_Terminal(show_time)), event.install_listener("numba:compile", _CompilingNotice()):
            yield show_frames, show_fit
    finally:
        timer.cancel()
        timer.join()
        bar.stop()


def summary(result: Result) -> str:
    title = [printable(result.attrs["title"])] if result.attrs["title"] else []
    return "\n".join(title + [f"  {name:<7} {printable(text)}" for name, text in summary_rows(result).items()])


def contents(result: Result) -> str:
    attrs = result.attrs
    lines = ["Format {format_version}, by fpsolve {fpsolve_version}; {status}; method: {method}".format_map(attrs)]
    for name in result.names():
        sizes = zip(result.dimensions(name), np.shape(result.sliceable(name)), strict=False)
        lines.append(f"  {name:<30}{', '.join(f'{dimension}: {size}' for dimension, size in sizes) or 'scalar'}")
    case = [f"  {printable(line)}".rstrip() for line in attrs["case"].split("\n")]
    return "\n".join([*lines, "", "Case", *case]).rstrip()


def moved_notice(path: Path, moved: Path) -> str:
    with suppress(InputError):  # it need not be a result
        if (earlier := load(moved)).frames_done < len(earlier.datasets.get("time", ())):
            return (
                f"The earlier {path} is now {moved}. It has {_count(earlier)}; --resume -o {moved} would go on with it"
            )
    return f"The earlier {path} is now {moved}"


def resume_notice(path: Path, earlier: Result, first: int) -> str:
    """`first` is the first frame to be solved."""
    if earlier.attrs["status"] == "complete":
        return f"{path} is complete already"
    notice = f"Resuming {path}, which has {_count(earlier)}"
    if earlier.frames_done > 1 and not first:
        return notice + "; with no checkpoint beside it, they are solved again but not rewritten"
    return notice


def _count(result: Result) -> str:
    return f"{result.frames_done} of {len(result.datasets.get('time', ()))} frames"
