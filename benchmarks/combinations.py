"""Every geometry × equation × boundary × analysis, through each command. Run it to print the tables of the manual.

Each case is one problem along x, and uniform across it. So whatever the geometry, its answers must be those of a fine
line, which the tests hold to closed forms. That line is longer for an infinite range, and in phase space has a
velocity. Words after the script's name keep only the entries that have them all.
"""

import io
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import cache
from itertools import product
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import tomli_w
from fpsolve.cases import shapes
from timing import header, row

import fpsolve as fp
from fpsolve.cli.main import main

Table = dict[str, Any]

ALONG, ACROSS = {"range": [-2, 2], "cells": 24}, {"range": [0, 1], "cells": 4}
HALF_LINE, WHOLE_LINE = {"range": [-np.inf, 2], "cells": 32}, {"range": [-np.inf, np.inf], "cells": 40}
VELOCITY = {"range": [-4, 4], "cells": 16}
NONLINEAR = ("internal", "interaction", "crowding", "reaction")
RESUMED = {"density", "particles", "error"}
WELL, START = "k*x^2/2", "exp(-2*(x + 0.5)^2)"

# The part of the case, and its number of axes. Every cross-section has the measure 1.
GEOMETRIES: dict[str, tuple[Table, int]] = {
    "1D": ({"grid": {"x": ALONG}}, 1),
    "2D": ({"grid": {"x": ALONG, "y": ACROSS}}, 2),
    "3D": ({"grid": {"x": ALONG, "y": ACROSS, "z": ACROSS | {"cells": 2}}}, 3),
    "4D": ({"grid": {"x": ALONG} | dict.fromkeys("yzw", ACROSS | {"cells": 2})}, 4),
    "5D": ({"grid": {"x": ALONG} | dict.fromkeys("yzuw", ACROSS | {"cells": 2})}, 5),
    "cylinder": ({"grid": {"r": {"range": [0, np.pi**-0.5], "cells": 4}, "x": ALONG, "coordinates": "cylindrical"}}, 2),
    "uneven": ({"grid": {"x": {"edges": (np.arange(-12, 13) / 6 * (1 + np.arange(-12, 13) ** 2 / 576) / 1.25).tolist()},
                         "y": {"edges": [0, 0.2, 0.45, 0.7, 1]}}}, 2),
    "periodic": ({"grid": {"x": ALONG, "y": ACROSS | {"periodic": True}}}, 2),
    "obstacle": ({"grid": {"x": ALONG, "y": {"range": [0, 1.5], "cells": 6}, "inside": "y < 1"}}, 2),
    "table": ({}, 2),
    "flat": ({"mesh": {"file": "flat.msh"}}, 2),
    "surface": ({"mesh": {"file": "surface.msh"}}, 3),
    "solid": ({"mesh": {"file": "solid.msh"}}, 3),
    "infinite": ({"grid": {"x": WHOLE_LINE}}, 1),
    "half-strip": ({"grid": {"x": HALF_LINE, "y": ACROSS}}, 2),
    "phase": ({"grid": {"x": ALONG, "v": VELOCITY}}, 2),
    "half-phase": ({"grid": {"x": HALF_LINE, "v": WHOLE_LINE | {"cells": 16}}}, 2),
}  # fmt: skip
INFINITE, PHASE = ("infinite", "half-strip", "half-phase"), ("phase", "half-phase")
# The finite grids that stand for the exact answer.
FINE = {
    "1D": {"x": ALONG | {"cells": 64}},
    "infinite": {"x": {"range": [-8, 8], "cells": 192}},
    "half-strip": {"x": {"range": [-8, 2], "cells": 160}},
    "phase": {"x": ALONG | {"cells": 36}, "v": {"range": [-5, 5], "cells": 30}},
    "half-phase": {"x": {"range": [-5, 2], "cells": 49}, "v": {"range": [-5, 5], "cells": 30}},
}
FRAMES = {"time": {"end": 0.5, "frames": 4}}
ANALYSES: dict[str, Table] = {
    "frames": FRAMES,
    "steady": {},
    "eigenvalues": {"analysis": {"eigenvalues": 2}},
    "passage": {"analysis": {"target": "x > 1"}},
    "committor": {"analysis": {"source": "x < -1", "target": "x > 1"}},
    "accuracy": FRAMES | {"solver": {"accuracy": 0.02}},
    "langevin": FRAMES | {"particles": {"count": 200, "seed": 1}},
    "flow": {"time": {"end": 0.1, "frames": 4}, "particles": {"count": 50, "seed": 1, "dynamics": "flow"}},
    "fit": FRAMES | {"target": {"density": "exp(-1.5*(x + 0.3)^2)"}, "fit": {"parameters": ["k"], "loss": "l2"}},
    "fipy": {"time": {"end": 0.03, "frames": 4}, "solver": {"engine": "fipy"}},
    "jax": FRAMES | {"solver": {"engine": "jax"}},
    "observables": FRAMES | {"observables": {"square": "x^2 + t"},
                             "analysis": {"score": True, "reference": {"density": "exp(-x^2)"}},
                             "check": {"claims": {"bounded": "square <= 6*mass + 1"}}},
    "thermodynamics": FRAMES | {"analysis": {"thermodynamics": True}},
    "correlation": {"analysis": {"correlation": {"of": "x", "lags": [0, 0.5]}, "spectrum": {"of": "x", "omegas": [1]}}},
    "best-rate": {"analysis": {"best_rate": True}},
    "period": {"time": {"period": np.pi, "frames": 4}},
    "last-frame": FRAMES | {"output": {"density": "last"}},
}  # fmt: skip
TARGET = {"density": "exp(-3*(x - 0.5)^2)"}
TRANSPORT: dict[str, Table] = {
    "geodesic": {"kind": "geodesic", "target": TARGET},
    "unbalanced": {"kind": "geodesic", "target": TARGET | {"mass": 1.5}, "transport": {"growth_length": 1}},
    "bridge": {"kind": "bridge", "target": TARGET, "equation": {"potential": WELL, "beta": 0.8}},
    "barycentre": {"kind": "barycentre"},
}
COMPARED = ("eigenvalues", "rate", "w2_squared", "cost", "observed_square", "population", "absorbed_x_high", "work")
COMPARED += ("heat", "correlation", "spectrum", "best_rate")


def vector(geometry: str, along: object, across: object = 0) -> list[Any]:
    rest = [across] * (GEOMETRIES[geometry][1] - 1)
    return [*rest, along] if geometry == "cylinder" else [along, *rest]


def point(geometry: str) -> list[float]:
    return [-0.5, 0.4, 0] if geometry == "surface" else vector(geometry, -0.5, 0.5)


def boundaries(geometry: str) -> dict[str, object]:
    """At the high end of x."""
    return {
        "reflecting": None,
        "absorbing": "absorbing",
        "robin": {"kind": "robin", "reactivity": "2*k"},
        "reservoir": {"kind": "reservoir", "density": 0.2},
        "inflow": {"kind": "inflow", "flux": 0.1},
        "patch": {"kind": "absorbing", "where": "x > 0"},
        "reinjecting": {"kind": "absorbing", "reinject": point(geometry)},
        "moving": {"kind": "absorbing", "at": "2 - sin(t)^2/2"},
    }


def equations(geometry: str) -> dict[str, Table]:
    """Each as its part of the case."""
    well, identity = {"potential": WELL, "beta": 0.8}, np.eye(GEOMETRIES[geometry][1])
    forces = slice(1 if geometry in PHASE else None)
    matrix = 0.64 * identity + 0.1 * (1 - identity)
    alone = {
        "gradient": well,
        "mobility": well | {"mobility": "1 + x^2/8"},
        "drift": {"drift": vector(geometry, "0.3 - k*x")[forces], "beta": 0.8},
        "Itô": {"drift": vector(geometry, "-k*x"), "diffusion": "0.5 + x^2/8"},
        "matrix": {"potential": WELL, "diffusion": matrix.tolist()},
        "part-noise": {"potential": WELL, "diffusion": vector(geometry, 0.64)},
        "no-noise": {"potential": WELL, "beta": 0},
        "driven": well | {"potential": "k*(x - sin(2*t))^2/2"},
        "annealing": {"potential": WELL, "temperature": "0.3 + cos(t)^2/2"},
        "killing": well | {"killing": "k*x^2/4"},
        "source": well | {"killing": 1, "source": "exp(-k*x^2)"},
        "internal": {"potential": WELL, "internal_energy": "p^2"},
        "interaction": well | {"interaction": "r^2/4"},
        "crowding": well | {"mobility": "1/(1 + p)"},
        "reset": well | {"reset": {"rate": "k", "to": point(geometry)}},
        "reaction": well | {"source": "k*p*(1 - p)"},
    }
    states = {"near": {}, "far": {"potential": "k*(x - 1)^2/2"}}
    profile = {"D": {"file": "profile.csv", "along": ["x"]}}
    return {name: {"equation": terms} for name, terms in alone.items()} | {
        "states": {"equation": well, "states": states, "switching": {"near": {"far": 2}, "far": {"near": "k"}}},
        "tabulated": {"equation": well | {"mobility": "D"}, "tables": profile},
        **TRANSPORT,
    }


def with_maxwellians(table: Table) -> Table:
    """Whatever puts mass into phase space, or stands for a density there, gets a velocity of the usual spread."""

    def changed(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return value if key == "output" else with_maxwellians(value)
        return f"({value})*exp(-v^2)" if key in ("density", "flux", "source") and "<" not in str(value) else value

    return {key: changed(key, value) for key, value in table.items()}


class Entry(NamedTuple):
    geometry: str
    equation: str
    boundary: str
    analysis: str

    @property
    def is_mesh(self) -> bool:
        return "mesh" in GEOMETRIES[self.geometry][0]

    @property
    def family(self) -> str:
        """Of geometries that share their solver."""
        if self.geometry in (*PHASE, *INFINITE):
            return "phase" if self.geometry in PHASE else "infinite"
        return "mesh" if self.is_mesh else "grid"

    def case(self) -> Table:
        start = {"density": {"file": "start.csv"} if self.geometry == "table" else START}
        case = GEOMETRIES[self.geometry][0] | {"parameters": {"k": 1.0}}
        case |= {"densities": [start, TARGET]} if self.equation == "barycentre" else {"initial": start}
        case |= ANALYSES[self.analysis] | equations(self.geometry)[self.equation]
        if condition := boundaries(self.geometry)[self.boundary]:
            case["boundary"] = {"x_high": condition}
        if (self.equation, self.boundary) == ("interaction", "reservoir"):  # an attraction would draw in ever more
            case["equation"] |= {"interaction": "-r^2/100"}
        if (self.equation, self.analysis) == ("part-noise", "eigenvalues"):  # each row of cells repeats the first rate
            case["analysis"] = {"eigenvalues": 1}
        if self.geometry in PHASE:
            case["equation"] = case.get("equation", {}) | {"velocities": {"x": "v"}, "friction": 2}
            case = with_maxwellians(case)
            if self.equation == "bridge" and "time" in case:  # with inertia, a quick move is all but impossible
                case["time"] = case["time"] | {"end": 3}
        if case.get("kind") == "geodesic" and "end" in case.get("time", ()):
            case["time"] = {"frames": 5}
        return case


class Outcome(NamedTuple):
    verdict: str  # "works", "refused" or "fault"; no entry is hard enough to excuse exit status 3
    message: str = ""


ENTRIES = [Entry(*values) for values in product(GEOMETRIES, equations("1D"), boundaries("1D"), ANALYSES)]
# What comes back at a point would never spread across x, and so would have no density.
ENTRIES = [entry for entry in ENTRIES if (entry.equation, entry.boundary) != ("part-noise", "reinjecting")]
# In phase space a reset, or a friction with no noise, gathers the mass onto a curve, which these cells cannot resolve.
ENTRIES = [entry for entry in ENTRIES if not (entry.geometry in PHASE and entry.equation in ("reset", "no-noise"))]
# A diffusion that grows as x² leaves heavy tails, whose log-Sobolev constant is 0. Any cut would decide it.
ENTRIES = [
    entry
    for entry in ENTRIES
    if not (entry.family == "infinite" and (entry.equation, entry.analysis) == ("Itô", "best-rate"))
]


def covering(entries: Sequence[Entry], *groups: Sequence[str]) -> list[Entry]:
    """A few of the entries, in which each group of attributes takes all the values that it takes in them all."""
    getters = [attrgetter(*group) for group in groups]
    shown = {entry: set(enumerate(getter(entry) for getter in getters)) for entry in entries}
    missing, chosen = set().union(*shown.values()), []
    for least, entry in product(range(len(groups), 0, -1), entries):
        if len(shown[entry] & missing) >= least:
            chosen.append(entry)
            missing -= shown[entry]
    return chosen


def write_inputs() -> None:
    """The tables and the meshes, in the current folder. The surface is the flat mesh, folded along x."""
    x, y = (part.ravel() for part in np.meshgrid(np.arange(-11.5, 12) / 6, np.arange(0.5, 4) / 4))
    np.savetxt("start.csv", np.column_stack([x, y, np.exp(-2 * (x + 0.5) ** 2)]), delimiter=",")
    x = np.linspace(-2, 2, 41)
    np.savetxt("profile.csv", np.column_stack([x, 1 + np.sin(x) / 2]), delimiter=",")
    for name, counts in (("flat", (24, 4)), ("surface", (24, 4)), ("solid", (24, 2, 2))):
        points, cells = shapes.block(*counts)
        points[:, 0] = 4 * points[:, 0] - 2
        if name == "surface":
            points = np.column_stack([points[:, 0], 0.8 * points[:, 1], 0.6 * abs(points[:, 1] - 0.5)])
        at_end = points[cells, 0] == 2
        has_facet = at_end.sum(axis=1) == len(counts)
        facets = cells[has_facet][at_end[has_facet]].reshape(-1, len(counts))
        shapes.write_gmsh(Path(f"{name}.msh"), points, cells, {"x_high": facets})


def command(*words: str) -> Outcome:
    """A warning counts as a fault, since the user would see it."""
    printed, complaints = io.StringIO(), io.StringIO()
    with redirect_stdout(printed), redirect_stderr(complaints), warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("error", UserWarning)
        try:
            status = main(words)
        except Exception:
            return Outcome("fault", f"{words[0]}: {traceback.format_exc(-3)}")
    if status > 3:
        raise KeyboardInterrupt
    message = complaints.getvalue().strip().removeprefix("fpsolve: case.toml: ")
    return Outcome(("works", "fault", "refused", "fault")[status], printed.getvalue() if status == 1 else message)


def answers(result: fp.Result) -> dict[str, tuple[float, float]]:
    """Figures that owe nothing to the cross-section, each with the error that the result states for it."""
    found = {}
    if "points" in result:
        points = result.points[:, 0]
    else:
        points = result.x.reshape([-1 if name == "x" else 1 for name in result.dimensions("volume")])
    densities = {}
    if "error" in result:
        last = result.density[-1] if "density" in result else result.last_density
        densities["last frame"] = last, result.error[-1]
    for name in filter(result.__contains__, ("equilibrium", "barycentre")):
        densities[name] = result.datasets[name], result.datasets.get(f"{name}_error", 0.0)
    for (name, (density, error)), phase in product(densities.items(), (0, 1.5)):
        found[f"{name} × cos(x − {phase})"] = np.sum(density * result.volume * np.cos(points - phase)), error
    for name in filter(result.__contains__, COMPARED):
        found[name] = np.max(result.datasets[name]), np.max(result.datasets[f"{name}_error"])
    for name in filter(result.__contains__, ("passage_time", "committor")):
        weights = result.volume * np.exp(-3 * points**2)  # so that the place of a cut does not matter
        weights = weights * np.exp(-(result.v**2)) if "v" in result.axes else weights
        mean = np.average(result.datasets[name][..., weights > 0], axis=-1, weights=weights[weights > 0]).mean()
        found[name] = mean, result.datasets[f"{name}_error"]
    if "fit_parameters" in result:
        return {"fit_loss": (result.fit_loss[-1], 0.01)}
    return found


@cache
def on_a_fine_line(entry: Entry) -> dict[str, tuple[float, float]]:
    stated = entry._replace(geometry="1D") if entry.family == "infinite" else entry
    case = {key: value for key, value in stated.case().items() if key not in ("solver", "particles")}
    return answers(fp.run(case | {"grid": FINE[entry.geometry]}))


def disagreements(entry: Entry) -> Iterator[str]:
    if entry.equation == "matrix" and entry.geometry not in ("1D", "infinite", "periodic"):
        return  # the side walls turn a mixed flux into one along x
    has_point = entry.geometry not in ("1D", "infinite") and (
        entry.equation == "reset" or entry.boundary == "reinjecting"
    )
    if has_point and (entry.equation in NONLINEAR or entry.analysis == "best-rate"):
        return  # what comes back at a point is not uniform across x
    expected = on_a_fine_line(entry if entry.geometry in FINE else entry._replace(geometry="1D"))
    for name, (value, error) in answers(fp.load("case.h5")).items():
        if name in expected and not (entry.equation == "part-noise" and name == "best_rate"):
            true, own_error = expected[name]
            if value != true and not abs(value - true) <= 4 * (error + own_error) + 2e-3 * max(1, abs(true)):
                yield f"{name} is {value:.5g} ± {error:.2g}, but {true:.5g} on a fine line"


def cut_short() -> None:
    """Leaves cut.h5 as a kill after two frames would leave case.h5."""
    Path("cut.h5").write_bytes(Path("case.h5").read_bytes())
    with h5py.File("cut.h5", "r+") as file:
        file.attrs["status"], file["frames_done"][()] = "running", 2
        for name in RESUMED & set(file):
            file[name][2:] = np.nan


def run(entry: Entry, *, compares: bool = True) -> Outcome:
    """Solves and checks it, in a folder that `write_inputs` has filled. The result is case.h5."""
    Path("case.h5").unlink(missing_ok=True)
    Path("case.toml").write_text(tomli_w.dumps(entry.case()), encoding="utf-8")
    outcome = command("run", "case.toml", "-o", "case.h5", "--check")
    wrong = compares and outcome.verdict == "works" and "; ".join(disagreements(entry))
    return Outcome("fault", wrong) if wrong else outcome


def read_back(*, draws: bool) -> dict[str, Outcome]:
    """What the other commands make of case.h5."""
    outcomes = {"info": command("info", "case.h5"), "compare": command("compare", "case.h5", "case.h5")}
    for suffix in ("csv", "npz", "vtkhdf", "xdmf", *("png", "html") * draws):
        word = "plot" if suffix in ("png", "html") else "export"
        outcomes[f"{word} .{suffix}"] = command(word, "case.h5", "-o", f"out.{suffix}")
    if "density" in (whole := fp.load("case.h5")):
        cut_short()
        outcomes |= {f"{word} unfinished": command(word, "cut.h5") for word in ("info", "check")}
        outcomes["resume"] = command("run", "case.toml", "-o", "cut.h5", "--resume")
        resumed = fp.load("cut.h5").datasets
        for name in RESUMED & set(resumed):
            if not np.allclose(resumed[name], whole.datasets[name], 1e-6, 1e-8, equal_nan=True):
                outcomes["resume"] = Outcome("fault", f"{name} differs from an unbroken run's")
    return outcomes


def print_table(tried: Sequence[Entry], working: Collection[Entry], rows: str, *columns: str) -> None:
    """A tick where some entry with both choices works."""

    def choices(field: str) -> list[str]:
        return [each for each in dict.fromkeys(map(attrgetter(field), tried)) if each != "reflecting"]

    titles = [(field, choice) for field in columns for choice in choices(field)]
    header("", *(choice for _, choice in titles))
    for name in choices(rows):
        found = {pair for entry in working if getattr(entry, rows) == name for pair in entry._asdict().items()}
        row([name, *("✓" if title in found else "–" for title in titles)])


def survey(entries: Sequence[Entry]) -> int:
    """Prints the tables, each reason and each fault; and returns the number of faults."""
    working, reasons, faults, drawn = [], Counter[str](), 0, set[tuple[object, ...]]()
    for entry in entries:
        outcomes = {"run": run(entry)}
        if outcomes["run"].verdict == "works":
            working.append(entry)
            looks = (entry.geometry, *fp.load("case.h5").datasets)  # drawing is slow, and follows from these
            outcomes |= read_back(draws=looks not in drawn)
            drawn.add(looks)
        for word, (verdict, message) in outcomes.items():
            if verdict == "fault":
                print(f"FAULT in {' '.join(entry)}, {word}: {message}", flush=True)
                faults += 1
            elif verdict != "works":
                reasons[f"{word}: {message}"] += 1
    print_table(entries, working, "equation", "geometry")
    print_table(entries, working, "equation", "boundary", "analysis")
    print_table(entries, working, "analysis", "geometry")
    print("", *(f"{count:5}  {reason}" for reason, count in reasons.most_common()), sep="\n")
    print(f"\n{len(working)} of {len(entries)} entries work; {faults} faults")
    return faults


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write_inputs()
        sys.exit(survey([entry for entry in ENTRIES if set(sys.argv[1:]) <= set(entry)]) > 0)
