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
INFINITE, PHASE = combinations.INFINITE, combinations.PHASE
OVERDAMPED = ("mobility", "Itô", "matrix", "part-noise", "internal", "interaction", "crowding", "tabulated", "states")
SINKS = ("killing", "source", "reaction")
EXITS = ("absorbing", "robin", "patch", "moving")


def transport_rules(entry):
    geometry, equation, boundary, analysis = entry
    allowed = {"bridge": ("frames", "accuracy"), "barycentre": ("steady",)}.get(equation, ("frames", "steady"))
    return {
        "transport's answers": analysis not in allowed,
        "transport's walls": boundary != "reflecting",
        "transport's domain": geometry == "5D" or (geometry in ("4D", "cylinder") and equation != "bridge"),
        "transport's phase space": geometry in PHASE and equation != "bridge",
        "finite barycentre": geometry in INFINITE and equation == "barycentre",
    }


def evolution_rules(entry):
    geometry, equation, boundary, analysis = entry
    is_timeless, has_t = analysis in TIMELESS, equation in ("driven", "annealing") or boundary == "moving"
    has_exit = analysis in SETS or (boundary in (*EXITS, "reinjecting") and analysis == "steady")
    has_source = equation in ("source", "reaction") or boundary in ("reservoir", "inflow")
    is_drained = not has_source and (boundary in EXITS or equation == "killing")
    is_model = equation in ("reset", "states") or boundary in ("patch", "reinjecting", "moving")
    is_model |= geometry == "cylinder"
    is_line = geometry in ("1D", "infinite")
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
        "fipy": analysis == "fipy" and (is_model or geometry == "5D" or (equation == "matrix" and not is_line)),
        "at infinity": geometry == "infinite" and boundary != "reflecting",
        "finite": geometry in INFINITE
        and (equation in ("tabulated", "reaction", "states") or boundary == "moving" or analysis == "period"),
        "inertia": geometry in PHASE
        and (equation in OVERDAMPED or boundary in ("patch", "moving") or analysis == "fipy"),
        "jax": analysis == "jax" and entry.is_mesh,
    }


def reasons(entry):
    """The rules of the manual that the entry breaks."""
    rules = transport_rules(entry) if entry.equation in TRANSPORT else evolution_rules(entry)
    return tuple(name for name, is_broken in rules.items() if is_broken)


def named(entries):
    return pytest.mark.parametrize("entry", entries, ids=["-".join(entry) for entry in entries])


def is_worth_its_time(entry):
    """On a line a matrix is a number. JAX's compiling takes seconds, as do refining and particles beyond two axes.

    So do the pilot runs for a cut, in phase space or under coefficients with t; and the many solves of a nonlinear fit.
    """
    if entry.analysis == "jax" or (entry.boundary == "moving" and entry.geometry not in ("1D", "2D")):
        return False
    if entry.family in ("infinite", "phase") and entry.equation in ("driven", "annealing"):
        return entry.geometry in ("infinite", "phase") and (entry.boundary, entry.analysis) == ("reflecting", "frames")
    if entry.equation in NONLINEAR and (entry.analysis == "fit" or entry.boundary == "moving"):
        return entry.geometry == "1D" and (entry.analysis == "frames" or entry.boundary == "reflecting")
    if entry.equation in (*NONLINEAR, "no-noise") and entry.analysis == "accuracy":
        return entry.geometry == "1D"
    if entry.equation in NONLINEAR and entry.geometry in ("3D", "4D", "5D", "solid"):
        return entry.analysis == "frames"
    if entry.geometry == "half-phase" and entry.analysis not in TIMELESS:
        return False
    if entry.analysis == "last-frame" and entry.equation not in ("gradient", "internal", "states"):
        return False  # the other equations store their frames as these do
    if entry.equation == "bridge" and entry.geometry in PHASE:
        return False
    if entry.equation in ("matrix", "part-noise") and entry.geometry in ("1D", "infinite"):
        return entry.analysis in ("fipy", "accuracy")
    is_slow = (
        entry.analysis in ("accuracy", "langevin", "flow", "fipy", "fit", "thermodynamics", "period")
        or entry.equation in TRANSPORT
    )
    return not (is_slow and entry.geometry in ("3D", "4D", "5D", "solid"))


BROKEN = {entry: reasons(entry) for entry in combinations.ENTRIES}
ALLOWED = [entry for entry, broken in BROKEN.items() if not broken and is_worth_its_time(entry)]
PAIRS = [("equation", "analysis"), ("family", "equation"), ("family", "analysis"), ("geometry", "boundary")]
PAIRS += [("boundary", "equation"), ("boundary", "analysis")]
WORKING = combinations.covering(ALLOWED, *PAIRS)
READ_BACK = combinations.covering(WORKING, ("geometry",), ("equation",), ("analysis",))
ONCE_BROKEN = [(broken, entry) for entry, broken in reversed(BROKEN.items()) if len(broken) == 1]
FIRST_BROKEN = {(broken, choice): entry for broken, entry in ONCE_BROKEN for choice in (entry.family, *entry[1:])}
REFUSED = sorted({*FIRST_BROKEN.values()})


@named(WORKING)
def test_an_entry_passes_its_checks_and_agrees_with_a_fine_line(entry):
    combinations.write_inputs()
    is_line = entry.geometry == "1D"  # which other tests hold to closed forms
    assert combinations.run(entry, compares=not is_line) == ("works", "")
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
