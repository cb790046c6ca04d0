"""One function per command. Each imports what it needs, and returns its exit status if that is not 0."""

import itertools
import json as json_format
import os
import sys
import time
import tomllib
from importlib import resources
from pathlib import Path
from typing import Any

import fpsolve as fp
from fpsolve.errors import FitError, InputError, located, suggestion


def run(
    case: Path,
    output: Path | None,
    settings: list[str],
    engine: str | None,
    resume: bool,
    check: bool,
    plot: bool,
    **launch: Any,
) -> int:
    from fpsolve.cli.display import moved_notice, progress_bar, resume_notice, summary
    from fpsolve.io.cases.reading import read_case
    from fpsolve.runs.running import assist, run_to_file

    output = output or Path("output", case.stem + ".h5")
    found: list[fp.Result] = []

    def on_move(to: Path) -> None:
        print(moved_notice(output, to))

    def on_resume(earlier: fp.Result, first: int) -> None:
        found.append(earlier)
        print(resume_notice(output, earlier, first), flush=True)

    if any(value is not None for value in launch.values()):
        if engine not in (None, "jax"):
            raise InputError("only jax can share a grid among processes", "--engine")
        engine = "jax"
    with located(file=case):
        stated = read_case(case, [*settings, f"solver.engine={engine}"] if engine else settings)
    if stated.solver.engine == "jax" and _join(**launch):
        with located(file=case):
            assist(stated, output)
        return 0
    with located(file=case):
        began = time.perf_counter()
        try:
            with progress_bar(stated.times) as (advance, on_fit):
                result = run_to_file(
                    stated, output, on_move, advance, resume=resume, on_resume=on_resume, on_fit=on_fit
                )
        except FitError:
            print(summary(fp.load(output)), f"Wrote {output}", sep="\n")
            raise
    _part()
    print(summary(result))
    if not any(earlier.attrs["status"] == "complete" for earlier in found):
        print(f"Wrote {output} in {time.perf_counter() - began:.2f} s")
    report = fp.check(result) if check else None
    if plot:
        _draw(result, output, None, report)
    if report is not None:
        print(f"\n{report}")
    return 0 if report is None else report.exit_status


def _join(coordinator: str | None, processes: int | None, process_id: int | None) -> int:
    """Meet any other processes of this run. Returns the number of this one."""
    from fpsolve.devices.launchers import find_launch
    from fpsolve.problems.linear.engines import import_jax

    if not (launch := find_launch(coordinator, processes, process_id, os.environ)):
        return 0
    import_jax()
    from fpsolve.devices.processes import join

    join(launch)
    return launch.process_id


def _part() -> None:
    """Any other processes wait for this one before they end, and give up if its checks or plots take minutes."""
    if jax := sys.modules.get("jax"):
        jax.distributed.shutdown()


def check(result: Path, json: bool, claims: list[str]) -> int:
    report = fp.check(result, claims=claims)
    print(json_format.dumps(report.as_dict(), indent=2) if json else report)
    return report.exit_status


def compare(a: Path, b: Path, f: str | None, json: bool) -> None:
    comparison = fp.compare(a, b, f)
    print(json_format.dumps(comparison.as_dict(), indent=2) if json else comparison)


def info(result: Path) -> None:
    from fpsolve.cli.display import contents, summary

    loaded = fp.load(result)
    print(summary(loaded), contents(loaded), sep="\n\n")


def plot(result: Path, output: Path | None, claims: list[str], labels: list[str], **choices: Any) -> None:
    for label in labels:
        if "=" not in label:
            raise InputError(f"--label takes NAME=TEXT, as in x=position, not '{label}'")
    loaded = fp.load(result)
    texts = {name.strip(): text.strip() for name, _, text in (label.partition("=") for label in labels)}
    _draw(loaded, result, output, fp.check(loaded, claims=claims) if claims else None, labels=texts, **choices)


def _draw(result: "fp.Result", stored: Path, output: Path | None, report: "fp.Report | None", **choices: Any) -> None:
    from fpsolve.io.files.outputs import figure_name

    output = output or figure_name(stored.with_suffix(".png"), result.input_files)
    fp.plot(result, output, report=report, **choices)
    print(f"Wrote {output}")


def export(result: Path, output: Path) -> None:
    fp.export(result, output)
    print(f"Wrote {output}")


def sweep(
    case: Path, vary: list[str], output: Path | None, scheduler: str | None, workers: int | None, wait: float
) -> int:
    from fpsolve.results.formatting import printable
    from fpsolve.sweeps.outcome import Member

    output, began, ended = output or Path("output", case.stem), time.perf_counter(), itertools.count(1)

    def show(whole: fp.Sweep, member: Member) -> None:
        total, outcome = str(len(whole.members)), member.outcome
        place = f"{next(ended):>{len(total)}}/{total}"
        values = ", ".join(f"{key} = {value}" for key, value in member.values.items())
        if member.exit_status:
            print(printable(f"{place}  {outcome.status:<9} {case}, {values}: {outcome.message}"), file=sys.stderr)
        elif not member.skipped:
            print(printable(f"{place}  {outcome.status:<9} {values}"), flush=True)
        if member.moved:
            print(f"The earlier {member.path} is now {member.moved}")

    try:
        whole = fp.sweep(case, vary, output, scheduler=scheduler, workers=workers, wait=wait, on_member=show)
    except KeyboardInterrupt:
        print(f"fpsolve: interrupted; finished members are in {output}, and the same command goes on", file=sys.stderr)
        return 130
    print(whole.tally())
    print(f"Wrote {output / 'summary.csv'} and {whole.figure_path} in {time.perf_counter() - began:.1f} s")
    return whole.exit_status


def examples(name: str | None) -> None:
    files = (file for file in resources.files("fpsolve.cases").iterdir() if file.name.endswith(".toml"))
    cases = dict(sorted((file.name.removesuffix(".toml"), file.read_bytes()) for file in files))
    if name is None:
        width = max(map(len, cases))
        for key, content in cases.items():
            print(f"{key:<{width}}  {tomllib.loads(content.decode())['title']}")
        return
    if (name := name.removesuffix(".toml")) not in cases:
        raise InputError(f"no example is called '{name}'; {suggestion(name, cases)}")
    from fpsolve.io.files.writing import replacing

    contents = {f"{name}.toml": cases[name]}
    case = tomllib.loads(cases[name].decode())
    for table in filter(None, (case.get("mesh"), case.get("fit", {}).get("data"))):
        contents[table["file"]] = resources.files("fpsolve.cases").joinpath(table["file"]).read_bytes()
    for file, content in contents.items():
        if Path(file).is_file() and Path(file).read_bytes() != content:
            raise InputError("exists and differs from the example; move it away first", file=file)
    for file, content in contents.items():
        with replacing(Path(file)) as scratch:
            scratch.write_bytes(content)
    print(f"Wrote {' and '.join(contents)}. Run it with: fpsolve run {name}.toml --check --plot")
