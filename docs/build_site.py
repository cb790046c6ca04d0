"""Builds the manual as a site, in which any warning is an error. The README's tables are its navigation."""

import argparse
import inspect
import re
import runpy
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from sphinx.cmd.build import build_main

import fpsolve as fp
from fpsolve.errors import BlowUpError

ROOT = Path(__file__).parent.parent
# The methods and properties that are meant for users. The others serve the solvers.
MEMBERS = {
    "Assembly": "volumes, at_centres, at_point, around, faces, at_faces, add_jumps, add_loss, add_source",
    "BrenierMap": "potential",
    "Comparison": "as_dict",
    "ConvexPotential": "potential",
    "Grid": "shape, centres",
    "Report": "passed, as_dict",
    "Result": "names, axes, read_frame, sliceable, save, to_xarray",
    "Term": "name, assemble, add_to_sde",
    "Sweep": "passed, figures, plot",
}


def build(site: Path, cases: Sequence[Path]) -> int:
    """Sphinx's exit status. Its sources keep the repository's layout, so the pages' links hold in both."""
    with tempfile.TemporaryDirectory() as folder:
        sources = Path(folder)
        shutil.copytree(ROOT / "docs", sources / "docs")
        shutil.copy(ROOT / "CHANGELOG.md", sources)
        pages = {
            "index": _front_page(),
            "docs/reference/api": _api_reference(),
            "docs/gallery": _gallery(cases, sources / "docs"),
        }
        for name, blocks in pages.items():
            (sources / f"{name}.md").write_text("\n\n".join(blocks), encoding="utf-8")
        strictly = ["--fail-on-warning", "--quiet", "--doctree-dir", str(sources / "doctrees")]
        return build_main([*strictly, "--conf-dir", str(ROOT / "docs"), folder, str(site)])


def _front_page() -> Iterator[str]:
    yield (readme := (ROOT / "README.md").read_text(encoding="utf-8"))
    tables = re.findall(r"^\| (.+?) \|.*\n\|[-|]+\n((?:\| \[.*\n)+)", readme, re.MULTILINE)
    for caption, rows in tables:
        entries = (f"{title} <{page}>" for title, page in re.findall(r"^\| \[(.+?)\]\((.+?)\.md\)", rows, re.MULTILINE))
        yield _fenced("{toctree}", ":hidden:", f":caption: {caption}", *entries)


def _api_reference() -> Iterator[str]:
    yield "# API reference"
    yield "Every public name of `fpsolve`. [Python](python.md) says how they fit together."
    public = {name: getattr(fp, name) for name in sorted(fp.__all__)}
    classes = {name: value for name, value in public.items() if inspect.isclass(value)}
    yield "## Functions"
    yield from (_fenced("{eval-rst}", f".. autofunction:: fpsolve.{name}") for name in public if name not in classes)
    yield _fenced("{eval-rst}", ".. autofunction:: fpsolve.jax.evolve", "", ".. autoclass:: fpsolve.jax.Evolution")
    yield "## Classes"
    for name in classes:
        members = [f"   :members: {MEMBERS[name]}"] if name in MEMBERS else []
        yield _fenced("{eval-rst}", f".. autoclass:: fpsolve.{name}", *members)


def _gallery(cases: Sequence[Path], folder: Path) -> Iterator[str]:
    """The repository's page, with a figure for each bundled case in place of their table."""
    parts_of = runpy.run_path(str(ROOT / "docs/generate.py"))["parts_of"]
    yield "".join((folder / "gallery.md").read_text(encoding="utf-8").partition("## Bundled cases")[:2])
    yield "Each has the figure that `--plot` draws of it."
    for case in cases:
        title, remarks, lines = parts_of(case)
        fp.plot(_solved(case), folder / f"{case.stem}.png")
        yield f"### {title}"
        yield remarks
        yield f"![{title}]({case.stem}.png)"
        yield _fenced("sh", f"fpsolve examples {case.stem}", f"fpsolve run {case.name} --check --plot")
        yield f"<details><summary>{case.name}</summary>"
        yield _fenced("toml", *lines)
        yield "</details>"


def _solved(case: Path) -> fp.Result:
    try:
        return fp.run(case)
    except BlowUpError as error:  # which is what such a case shows
        return error.result


def _fenced(language: str, *lines: str) -> str:
    return "\n".join([f"```{language}", *lines, "```"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("site", type=Path, help="the folder to write")
    parser.add_argument("cases", type=Path, nargs="*", default=sorted(ROOT.glob("cases/*.toml")), help="the gallery's")
    raise SystemExit(build(**vars(parser.parse_args())))
