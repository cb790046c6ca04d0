"""The command line: its grammar, and how failures become exit statuses. Nothing heavy is imported here."""

import argparse
import atexit
import gc
import io
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from fpsolve.cli.stopping import stop_signals
from fpsolve.errors import FpsolveError, InputError, SolverError
from fpsolve.version import VERSION


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fpsolve",
        description="Solve the Fokker-Planck equation or an optimal transport problem, and check the result.",
        epilog="Exit status: 0 success; 1 a check failed; 2 bad input; 3 the solver could not deliver what was asked, "
        "or a claim is undecided.",
    )
    parser.add_argument("--version", action="version", version=f"fpsolve {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str, reads: str | None = "result") -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=text, description=text[0].upper() + text[1:] + ".")
        if reads:
            added.add_argument(reads, type=Path, metavar=reads.upper())
        return added

    def output(to: argparse.ArgumentParser, text: str, required: bool = False) -> None:
        to.add_argument("-o", "--output", type=Path, metavar="FILE", help=text, required=required)

    run = command("run", "solve a case file and write its result", "case")
    output(run, "the result file (default: output/CASE.h5)")
    run.add_argument("--set", action="append", default=[], dest="settings", metavar="KEY=VALUE",
                     help="change one value, as in --set equation.beta=0.5")  # fmt: skip
    run.add_argument("--engine", choices=["numba", "jax", "fipy"],
                     help="jax runs on all of JAX's devices, numba on no GPU; fipy gives a second opinion")  # fmt: skip
    run.add_argument("--resume", action="store_true", help="go on with an interrupted run of this case, if any")
    run.add_argument("--check", action="store_true", help="then check the result")
    run.add_argument("--plot", action="store_true", help="then write a figure beside it")
    shared = run.add_argument_group(
        "one grid over several processes", "With --engine jax, Slurm and Open MPI give these."
    )
    shared.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens, with no authentication")
    shared.add_argument("--processes", type=int, metavar="N", help="how many there are")
    shared.add_argument(
        "--process-id", type=int, metavar="K", help="which this is, from 0; process 0 writes the result"
    )
    check = command("check", "test a result's frames against the analytic bounds")
    check.add_argument("--json", action="store_true", help="print JSON")
    compare = command("compare", "give the divergences of result A from result B, frame by frame", "a")
    compare.add_argument("b", type=Path, metavar="B")
    compare.add_argument("--f", metavar="FORMULA", help="add the divergence of this convex formula in x")
    compare.add_argument("--json", action="store_true", help="print JSON, with null for infinity")
    command("info", "say what a result holds")
    plot = command("plot", "draw a figure, a movie or a report")
    output(plot, ".png, .pdf, .svg, .gif, .mp4 or .html (default: RESULT.png)")
    plot.add_argument("--times", type=_items, metavar="T1,T2,...", help="show the frames nearest to these times")
    plot.add_argument("--panels", type=_items, metavar="NAME,...", help="draw only these, such as density,kl")
    plot.add_argument("--label", action="append", default=[], dest="labels", metavar="NAME=TEXT",
                      help='label an axis, as in --label "x=depth (mm)"; may be repeated')  # fmt: skip
    plot.add_argument("--view", type=_items, metavar="ELEVATION,AZIMUTH", help="of a surface, in degrees")
    for each, verb in ((check, "test"), (plot, "draw")):
        each.add_argument("--claim", action="append", default=[], dest="claims", metavar="TEXT",
                          help=f'{verb} an inequality, such as "kl <= 3*exp(-t)*kl0"; may be repeated')  # fmt: skip
    output(
        command("export", "write a result for other programs"),
        ".csv (the time series), .npz, or for ParaView .vtkhdf or .xdmf",
        required=True,
    )
    sweep = command("sweep", "solve a case for every combination of some values", "case")
    sweep.add_argument("--vary", action="append", required=True, metavar="KEY=V1,V2,...",
                       help="a key and its values, as in --vary equation.beta=0.5,1; may be repeated")  # fmt: skip
    sweep.add_argument("-o", "--output", type=Path, metavar="DIR", help="the results' folder (default: output/CASE)")
    sweep.add_argument("--scheduler", metavar="ADDRESS", help="use this Dask scheduler, not processes on this machine")
    sweep.add_argument("--workers", type=int, metavar="N", help="members at once on this machine (default: its cores)")
    sweep.add_argument("--wait", type=float, default=60, metavar="SECONDS",
                       help="give up once a Dask cluster has had no worker for so long (default: 60)")  # fmt: skip
    examples = command("examples", "list the bundled cases, or write one into this folder", None)
    examples.add_argument("name", nargs="?", metavar="NAME")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # the process is ours. Imports make many objects that last, which each collection visits
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # so `serial_blas` need not load SciPy to limit it
    status = _main(arguments)
    if status > 1 and (jax := sys.modules.get("jax")) and jax.distributed.is_initialized():
        sys.stdout.flush()
        os._exit(status)  # or JAX would wait for the other processes, which wait for this one
    return status


def _main(arguments: Sequence[str] | None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    for option in ("--f", "--claim", "--times", "--view"):  # or argparse would take -log(x) for an option
        while option in words[:-1]:
            place = words.index(option)
            words[place : place + 2] = [f"{option}={words[place + 1]}"]
    options = vars(_parser().parse_args(words))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal has β
    command = options.pop("command")
    try:
        with stop_signals() as received:
            from fpsolve.cli import commands

            status: int = getattr(commands, command)(**options) or 0
        sys.stdout.flush()
        return status
    except FpsolveError as error:
        return _fail(str(error), error.exit_status)
    except MemoryError:
        return _fail("out of memory; use fewer cells", SolverError.exit_status)
    except KeyboardInterrupt:
        if command != "run":
            return _fail("interrupted", 128 + received[-1])
        again = _command_line(["fpsolve", *words] if options["resume"] else ["fpsolve", "run", "--resume", *words[1:]])
        status = _fail(f"interrupted; every finished frame is kept. To go on: {again}", 128 + received[-1])
        if arguments is None:  # the files are closed, and threads deep in a solve must not keep the program waiting
            sys.stdout.flush()
            os._exit(status)
        return status
    except BrokenPipeError:  # the reader has gone, as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), InputError.exit_status)


def _command_line(words: list[str]) -> str:
    """Quoted for this system's shell."""
    from subprocess import list2cmdline

    return list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def _fail(message: str, status: int) -> int:
    print(f"fpsolve: {message}", file=sys.stderr)
    return status
