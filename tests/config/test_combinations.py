"""A quick part of benchmarks/combinations.py, and the refusals that docs/combinations.md lists."""

import sys
from importlib import import_module
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
combinations = import_module("combinations")

NONLINEAR = ("internal", "interaction", "crowding")
SETS = ("passage", "committor")


def reasons(entry):
    """The rules of the manual that the entry breaks."""
    geometry, equation, boundary, analysis = entry
    is_open, is_timeless = boundary != "reflecting", analysis in ("steady", "eigenvalues", *SETS)
    has_exit = analysis in SETS or (is_open and boundary != "inflow" and analysis == "steady")
    has_source = equation == "source" or boundary in ("reservoir", "inflow")
    rules = {
        "geodesic": equation == "geodesic" and (is_open or analysis not in ("frames", "steady")),
        "geodesic's domain": equation == "geodesic" and geometry == "4D",
        "nonlinear": equation in NONLINEAR and analysis not in ("frames", "steady", "accuracy"),
        "drained": equation in NONLINEAR and analysis == "steady" and boundary in ("absorbing", "robin"),
        "only on grids": entry.is_mesh and equation in ("part-noise", "interaction"),
        "particles": (entry.is_mesh or has_source) and analysis in ("langevin", "flow"),
        "with t": equation in ("driven", "annealing") and is_timeless,
        "no way out": boundary == "inflow" and analysis == "steady" and equation not in ("killing", "source"),
        "no noise": equation == "no-noise" and (analysis == "fipy" or (is_timeless and not has_exit)),
        "no noise on a mesh": equation == "no-noise" and entry.is_mesh and (is_timeless or analysis == "fit"),
        "fipy": equation == "matrix" and analysis == "fipy" and geometry != "1D",
    }
    return tuple(name for name, is_broken in rules.items() if is_broken)


def named(entries):
    return pytest.mark.parametrize("entry", entries, ids=["-".join(entry) for entry in entries])


def is_worth_its_time(entry):
    """On a line a matrix is a number; and beyond two axes, refining and particles take seconds."""
    if entry.equation in ("matrix", "part-noise") and entry.geometry == "1D":
        return entry.analysis in ("fipy", "accuracy")
    is_slow = entry.analysis in ("accuracy", "langevin", "flow", "fipy", "fit") or entry.equation == "geodesic"
    return not (is_slow and entry.geometry in ("3D", "4D", "solid"))


ALLOWED = [entry for entry in combinations.ENTRIES if not reasons(entry) and is_worth_its_time(entry)]
PAIRS = [("equation", "analysis"), ("is_mesh", "equation"), ("is_mesh", "analysis"), ("geometry", "boundary")]
PAIRS += [("boundary", "equation"), ("boundary", "analysis")]
WORKING = combinations.covering(ALLOWED, *PAIRS)
READ_BACK = combinations.covering(WORKING, ("geometry",), ("equation",), ("analysis",))
REFUSED = {(reasons(entry), entry.equation, entry.analysis, entry.boundary): entry for entry in combinations.ENTRIES}


@named(WORKING)
def test_an_entry_passes_its_checks_and_agrees_with_a_fine_line(entry):
    combinations.write_inputs()
    assert combinations.run(entry) == ("works", "")
    for word, (verdict, message) in combinations.read_back(draws=False).items() if entry in READ_BACK else ():
        is_timeless = entry.analysis in ("steady", "eigenvalues", *SETS)
        lacks_frames = is_timeless and word in ("compare", "export .csv")
        has_too_many_axes = entry.geometry == "4D" and word in ("export .vtkhdf", "export .xdmf")
        assert verdict == "works" or (verdict == "refused" and (lacks_frames or has_too_many_axes)), (word, message)


def test_every_other_kind_is_refused_with_its_key_and_leaves_no_file():
    combinations.write_inputs()
    for entry in (entry for (broken, *_), entry in REFUSED.items() if len(broken) == 1):
        verdict, message = combinations.run(entry)
        assert verdict == "refused", entry
        assert message.partition(": ")[0].split(".")[0] in (*entry.case(), "time"), message
        assert not Path("case.h5").exists(), (entry, message)
