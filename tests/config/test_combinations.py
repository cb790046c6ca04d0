"""A quick part of benchmarks/combinations.py, and the refusals that docs/combinations.md lists."""

import sys
from importlib import import_module
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
combinations = import_module("combinations")

NONLINEAR, TRANSPORT = combinations.NONLINEAR, tuple(combinations.TRANSPORT)
SETS, PARTICLES, RATES = ("passage", "committor"), ("langevin", "flow"), ("correlation", "best-rate")
TIMELESS = ("steady", "eigenvalues", *SETS, *RATES)
SINKS = ("killing", "source", "reaction")
EXITS = ("absorbing", "robin", "patch", "moving")


def transport_rules(entry):
    geometry, equation, boundary, analysis = entry
    allowed = {"bridge": ("frames", "accuracy"), "barycentre": ("steady",)}.get(equation, ("frames", "steady"))
    return {
        "transport's answers": analysis not in allowed,
        "transport's walls": boundary != "reflecting",
        "transport's domain": geometry == "5D" or (geometry in ("4D", "cylinder") and equation != "bridge"),
    }


def evolution_rules(entry):
    geometry, equation, boundary, analysis = entry
    is_timeless, has_t = analysis in TIMELESS, equation in ("driven", "annealing") or boundary == "moving"
    has_exit = analysis in SETS or (boundary in (*EXITS, "reinjecting") and analysis == "steady")
    has_source = equation in ("source", "reaction") or boundary in ("reservoir", "inflow")
    is_drained = not has_source and (boundary in EXITS or equation == "killing")
    is_model = equation in ("reset", "states") or boundary in ("patch", "reinjecting", "moving")
    is_model |= geometry == "cylinder"
    suits_a_flow = analysis in ("frames", "steady", "accuracy", "observables", "last-frame", "fit")
    return {
        "nonlinear": equation in NONLINEAR and not suits_a_flow,
        "drained": is_drained and (analysis == "period" or (analysis == "steady" and equation in NONLINEAR)),
        "only on grids": entry.is_mesh and (equation in ("part-noise", "interaction") or boundary == "moving"),
        "Cartesian": geometry == "cylinder" and equation in ("matrix", "interaction"),
        "particles": analysis in PARTICLES and (has_source or is_model),
        "particles on a surface": geometry == "surface"
        and ((analysis in PARTICLES and equation == "matrix") or (analysis, equation) == ("flow", "no-noise")),
        "with t": has_t and is_timeless,
        "period": analysis == "period" and (not has_t or equation == "no-noise"),
        "no way out": boundary == "inflow" and analysis in ("steady", "period") and equation not in SINKS,
        "keeps its mass": analysis in RATES and (has_source or is_drained),
        "reinjection": boundary == "reinjecting" and analysis == "best-rate",
        "no noise": equation == "no-noise" and (analysis == "fipy" or (is_timeless and not has_exit)),
        "no noise on a mesh": equation == "no-noise" and entry.is_mesh and is_timeless,
        "moving": boundary == "moving" and (geometry == "obstacle" or analysis == "thermodynamics"),
        "fit": analysis == "fit" and (equation == "states" or boundary == "moving"),
        "fipy": analysis == "fipy" and (is_model or geometry == "5D" or (equation == "matrix" and geometry != "1D")),
        "jax": analysis == "jax" and entry.is_mesh,
    }


def reasons(entry):
    """The rules of the manual that the entry breaks."""
    rules = transport_rules(entry) if entry.equation in TRANSPORT else evolution_rules(entry)
    return tuple(name for name, is_broken in rules.items() if is_broken)


def named(entries):
    return pytest.mark.parametrize("entry", entries, ids=["-".join(entry) for entry in entries])


def is_worth_its_time(entry):
    """On a line a matrix is a number. JAX's compiling takes seconds, as do refining and particles beyond two axes."""
    if entry.analysis == "jax" or (entry.boundary == "moving" and entry.geometry not in ("1D", "2D")):
        return False
    if entry.equation in ("matrix", "part-noise") and entry.geometry == "1D":
        return entry.analysis in ("fipy", "accuracy")
    is_slow = entry.analysis in ("accuracy", "langevin", "flow", "fipy", "fit") or entry.equation in TRANSPORT
    return not (is_slow and entry.geometry in ("3D", "4D", "5D", "solid"))


BROKEN = {entry: reasons(entry) for entry in combinations.ENTRIES}
ALLOWED = [entry for entry, broken in BROKEN.items() if not broken and is_worth_its_time(entry)]
PAIRS = [("equation", "analysis"), ("is_mesh", "equation"), ("is_mesh", "analysis"), ("geometry", "boundary")]
PAIRS += [("boundary", "equation"), ("boundary", "analysis")]
WORKING = combinations.covering(ALLOWED, *PAIRS)
READ_BACK = combinations.covering(WORKING, ("geometry",), ("equation",), ("analysis",))
ONCE_BROKEN = [(broken, entry) for entry, broken in BROKEN.items() if len(broken) == 1]
REFUSED = sorted({*{(broken, choice): entry for broken, entry in ONCE_BROKEN for choice in entry[1:]}.values()})


@named(WORKING)
def test_an_entry_passes_its_checks_and_agrees_with_a_fine_line(entry):
    combinations.write_inputs()
    assert combinations.run(entry) == ("works", "")
    for word, (verdict, message) in combinations.read_back(draws=False).items() if entry in READ_BACK else ():
        lacks_frames = entry.analysis in (*TIMELESS, "last-frame") and word in ("compare", "export .csv")
        lacks_frames |= entry.equation == "states" and word == "compare"
        has_too_many_axes = entry.geometry in ("4D", "5D") and word in ("export .vtkhdf", "export .xdmf")
        assert verdict == "works" or (verdict == "refused" and (lacks_frames or has_too_many_axes)), (word, message)


def test_every_other_kind_is_refused_with_its_key_and_leaves_no_file():
    combinations.write_inputs()
    for entry in REFUSED:
        verdict, message = combinations.run(entry)
        assert verdict == "refused", entry
        assert message.partition(": ")[0].split(".")[0] in (*entry.case(), "time"), message
        assert not Path("case.h5").exists(), (entry, message)
