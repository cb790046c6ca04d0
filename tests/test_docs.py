"""Every bundled case and every example in the docs runs."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest
from bs4 import BeautifulSoup
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from pytest import approx

import fpsolve as fp
from fpsolve.cli.main import main
from fpsolve.plots.style import STYLE

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", *sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md"))]
# Each case's first dataset among HEADLINES, or its last value, which pins the examples against drift.
HEADLINES = ("w2_squared", "rate", "absorbed_x_low", "outflow_outlet", "kl", "eigenvalues", "covariance")
OWN_HEADLINES = {
    "dragged_trap": "work",
    "rocking_ratchet": "steady_mean_velocity",
    "stochastic_resonance": "steady_observed_in_phase",
    "best_rate": "best_rate",
    "barycentre": "cost",
    "growing_colonies": "cost",
    "bridge": "cost",
}
PINNED = {
    "barycentre": 0.08509,
    "dragged_trap": 2.50124,  # t - (1 - exp(-kt))/k
    "rocking_ratchet": 0.01041198,  # by a spectral method
    "stochastic_resonance": 0.10454223,  # by Fourier collocation in x, and 17 harmonics in t
    "hypocoercive": 0.0244609,  # half the square of the mean, since the covariance stays that of the Gibbs state
    "best_rate": 0.08231672,  # by a spectral method
    "bridge": 5.20462,  # by Fourier collocation in x, and the exact kernel in y
    "neurons": 15.896,  # the steady variance, by quadrature
    "decision_fit": 0.15706,  # by images, at the exact likelihood's maximum
    "reactive_sphere": 0.45098,  # the variance of r under 4/3 - 1/r
    "neel_relaxation": 0.067966,  # in 51 Legendre polynomials
    "motor": 0.033636,  # by Fourier collocation
    "travelling_wave": 67.340,  # the variance under the exact front
    "six_wells": 0.4978,  # on these cells; the exact KL is 0.412
    "annealing": 0.8183,
    "heston": 3.220e-3,  # on these cells; the exact variance of v is 3.229e-3
    "wright_fisher": 0.01006,
    "morphogen": -8,
    "channel": 1.715e-5,
    "fit_splitter": 0.5109,
    "fit_well": 0.04125,
    "hopping_paths": 0.1488,
    "probability_flow": 3.325e-3,
    "heat_narrow": 1.274,
    "heat_wide": 1.210,
    "barenblatt": 2.1806,
    "keller_segel": 0.45,
    "keller_segel_collapse": 0.1101,
    "kuramoto": 0.3795,
    "map_descent": 4.5215e-3,
    "swarm": 0.25,
    "disc": 9.32e-5,
    "sphere": 1.865,
    "decision": 0.204,
    "kramers": 0.1637,
    "kramers_turnover": 1.790e-3,
    "van_der_pol": 4.333e-3,
    "moving_trap": 0.5,
    "mueller_brown_committor": 5.043e-3,
    "rotating_blob": 0.09,
    "tilted_ring": 1.667,
    "four_squares": 0.09291,
    "maze": 0.02413,
    "over_a_wall": 1.06,
    "growing_colonies": 0.8008,
    "two_gaussians": 0.21885,
    "double_well": 6.715e-5,
    "mueller_brown": 2.852e-4,
    "ornstein_uhlenbeck": 3.762e-5,
    "ring": 3.143e-6,
    "shallow_well": 1.24e-3,
}


@pytest.fixture
def _no_layout(monkeypatch):
    """Every artist is still drawn. Placing them takes longer than most runs, and tests/plots covers that."""
    monkeypatch.setattr(ConstrainedLayoutEngine, "execute", lambda engine, figure: None)
    monkeypatch.setattr(Figure, "get_tightbbox", lambda figure: figure.bbox_inches)
    monkeypatch.setitem(STYLE, "savefig.dpi", 30)


@pytest.mark.usefixtures("_no_layout")
@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("cases/*.toml")))
def test_bundled_case(name, program):
    program("examples", name)
    if name == "keller_segel_collapse":
        assert "blows up at about t = 0.0" in program("run", f"{name}.toml", status=3)
        program("plot", f"output/{name}.h5")
    else:
        assert "All checks passed" in program("run", f"{name}.toml", "--check", "--plot")
    assert Path(f"output/{name}.png").exists()
    result = fp.load(f"output/{name}.h5")
    headline = OWN_HEADLINES.get(name) or next(key for key in HEADLINES if key in result)
    assert np.ravel(result[headline])[-1] == approx(PINNED[name], rel=2e-3)


@pytest.mark.usefixtures("_no_layout")
@pytest.mark.parametrize("page", PAGES)
def test_page(page, program, capsys):
    """A case is run and checked here, unless a script of the page runs it."""
    text, names, printed = (ROOT / page).read_text(encoding="utf-8"), {}, ""
    parts = re.split(r"```(\w+)\n(.*?)```", text, flags=re.DOTALL)
    for before, language, block in zip(parts[:-1:3], parts[1::3], parts[2::3], strict=True):
        if language == "toml":
            path = Path([*re.findall(r"`(\w+\.toml)`", before), "example.toml"][0])
            path.write_text(block, encoding="utf-8")
            if f'fp.run("{path}")' not in text and not re.search(rf"^fpsolve \w+ {path}", text, re.MULTILINE):
                printed = program("run", path, "-o", "example.h5", "--check")
        elif language == "python":
            exec(block, names)
            printed += capsys.readouterr().out
        elif language == "text":
            assert block in printed
        for line in re.findall(r"^fpsolve (.*)", block, re.MULTILINE) if language == "sh" else ():  # bash: a cluster's
            assert main(shlex.split(line, comments=True)) == int(line.partition("# exits ")[2] or 0)
            printed += capsys.readouterr().out


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    """Those of the headings, as GitHub and the site both make them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_has_its_file_and_its_heading():
    """The links in the options' descriptions stand in the case reference."""
    broken = []
    for page in (ROOT / name for name in [*PAGES, "CHANGELOG.md"]):
        for path, anchor in re.findall(r"\]\(([^)#:\s]*)#?([^):\s]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    for script in [*ROOT.glob("fpsolve/**/*.py"), *ROOT.glob("benchmarks/*.py")]:
        named = re.findall(r"docs/[\w/-]+\.md", script.read_text(encoding="utf-8"))
        broken += [f"{script.name}: {path}" for path in named if not (ROOT / path).exists()]
    assert not broken


def test_the_generated_pages_are_up_to_date():
    for page, written in runpy.run_path(str(ROOT / "docs/generate.py"))["generated_pages"]().items():
        assert written == page.read_text(encoding="utf-8"), "run `make docs`"


def test_the_tutorial_and_the_guides_stay_short():
    pages = [ROOT / "docs/tutorial.md", *ROOT.glob("docs/guides/*.md")]
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in pages) <= 26_000


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:myst_parser")
def test_the_site_builds_strictly_and_needs_no_network():
    assert runpy.run_path(str(ROOT / "docs/build_site.py"))["build"](Path("site"), [ROOT / "cases/ring.toml"]) == 0
    paths = (Path("site", f"{name}.html") for name in ("index", "docs/gallery", "docs/reference/api"))
    pages = {path: BeautifulSoup(path.read_bytes(), "html.parser") for path in paths}
    for path, page in pages.items():
        for part in page.select("script[src], img, link[rel=stylesheet]"):
            assert (path.parent / (part.get("src") or part["href"]).partition("?")[0]).is_file()
    index, gallery, reference = pages.values()
    formulas = re.findall(r"<math.*?</math>", "".join(path.read_text("utf-8") for path in Path("site").rglob("*.html")))
    assert formulas and not [formula for formula in formulas if "\\" in formula]  # a command that was not understood
    listed = {link["href"] for link in index.select(".sidebar-tree a")}
    assert listed >= {page.removesuffix("md") + "html" for page in PAGES[1:]}
    assert gallery.select("article img")[-1]["alt"] == "Three wells on a ring"
    for name in fp.__all__:
        assert reference.find(id=f"fpsolve.{name}").find_next_sibling("dd").text.strip(), name


def test_the_python_page_has_every_public_name():
    assert set(fp.__all__) <= set(
        re.findall(r"`(\w+)", (ROOT / "docs/reference/python.md").read_text(encoding="utf-8"))
    )


def test_the_architecture_names_only_what_exists():
    text = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    for name, file in re.findall(r"(?:`(\w+)` of\s+)?`([\w/]+\.pyi?)`", text):
        assert name in (ROOT / ("" if file.startswith("tests") else "fpsolve") / file).read_text(encoding="utf-8")


def test_the_wheel_holds_every_module_and_case():
    for name in ("fpsolve", "cases"):
        shutil.copytree(ROOT / name, name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, name)
    wanted = {str(path) for path in Path("fpsolve").rglob("*.*")} | {
        f"fpsolve/{path}" for path in Path("cases").iterdir()
    }
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], check=True, capture_output=True)
    with zipfile.ZipFile(next(Path("dist").iterdir())) as wheel:
        assert wanted <= set(wheel.namelist())


def test_the_extra_all_holds_every_optional_part():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert extras["all"] == [
        f"fpsolve[{','.join(name for name in extras if name not in ('all', 'site', 'dev', 'benchmarks'))}]"
    ]
