"""The names that a result's datasets may have, and their dimensions. Each kind of problem says which it stores."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

SPACE = "space"  # stands for a grid's axes, or a mesh's cell
KEPT = "kept"  # stands for the axes that a marginal keeps
SIDES = ("grid/low_sides", "grid/high_sides")
# A group of datasets has no dimensions, like a number.
DIMENSIONS = {
    **dict.fromkeys(SIDES, ("time", "axis")),
    "time": ("time",),
    "axis": ("axis",),
    "axis2": ("axis2",),
    "cell": ("cell",),
    "points": (SPACE, "axis"),
    "volume": (SPACE,),
    "potential": (SPACE,),
    "equilibrium": (SPACE,),
    "current": (SPACE, "axis"),
    "density": ("time", SPACE),
    **dict.fromkeys(("error", "mass", "kl", "l1", "fisher", "free_energy"), ("time",)),
    **dict.fromkeys(("frames_done", "rate", "w2", "w2_squared", "longest_passage_time", "strongest_current"), ()),
    **dict.fromkeys(("grid", "mesh", "chain", "sets", "ends"), ()),
    **dict.fromkeys(("mode", "eigenvalues", "frequencies"), ("mode",)),
    "modes": ("mode", SPACE),
    "passage_time": (SPACE,),
    "committor": (SPACE,),
    "velocity": ("time", SPACE, "axis"),
    "map": (SPACE, "axis"),
    "brenier_potential": (SPACE,),
    "mean": ("time", "axis"),
    "covariance": ("time", "axis", "axis2"),
}
# An axis may have one of these names, unless its case has the feature.
OF_FIT = {
    **dict.fromkeys(("iteration", "fit_loss"), ("iteration",)),
    **dict.fromkeys(("fit_parameters", "fit_gradient"), ("iteration", "parameter")),
    **dict.fromkeys(("parameter", "fit_standard_error"), ("parameter",)),
    "fit": (),
}
OF_PARTICLES = {
    "particle": ("particle",),
    "particles": ("time", "particle", "axis"),
    "particle_log_density": ("time", "particle"),
}
OF_SOURCE = dict.fromkeys(("produced", "production"), ("time",))
OF_STATES = {"state": ("state",), "population": ("time", "state")}
OF_REINJECTION = {"waiting": ("time",)}
OF_TRANSPORT = {"kantorovich_potential": (SPACE,)}
OF_BARYCENTRE = {"barycentre": (SPACE,), "cost": ()}
OF_GROWTH = {"growth": ("time", SPACE)}
OF_BRIDGE = {"cost": (), "control": ("time", SPACE, "axis"), "control_error": ("time",), "running_cost": ("time",)}
OF_PERIOD = {"steady_density": (SPACE,)}
OF_OUTPUT = {"last_density": (SPACE,)}
OF_ANALYSIS: dict[str, dict[str, tuple[str, ...]]] = {  # by the key that asks for them
    "thermodynamics": {
        **dict.fromkeys(("work", "heat", "potential_energy", "entropy", "entropy_production"), ("time",)),
        "mean_velocity": ("time", "axis"),
    },
    "correlation": dict.fromkeys(("lag", "correlation"), ("lag",)),
    "spectrum": dict.fromkeys(("omega", "spectrum"), ("omega",)),
    "reference": {
        "reference": (SPACE,),
        "moving_reference": ("time", SPACE),
        **dict.fromkeys(("equilibrium_kl", "equilibrium_l1", "equilibrium_fisher"), ("time",)),
    },
    "score": {"score": ("time", SPACE, "axis"), "score_error": ("time",)},
    "best_rate": {"best_rate": (), "worst_start": (SPACE,)},
}
_OF_FEATURES = reduce(
    or_,
    OF_ANALYSIS.values(),
    OF_FIT
    | OF_PARTICLES
    | OF_SOURCE
    | OF_STATES
    | OF_REINJECTION
    | OF_TRANSPORT
    | OF_GROWTH
    | OF_BARYCENTRE
    | OF_BRIDGE
    | OF_OUTPUT,
)
_BY_SINK = ("absorbed_", "outflow_")  # each followed by the name of a term that takes mass
_STEADY = ("mass", "mean", "covariance", "free_energy", "kl", "l1", "fisher")
# These have a field for each frame, so they may be larger than memory.
BULKY = (
    "density",
    "velocity",
    "growth",
    "control",
    "score",
    "moving_reference",
    "particles",
    "particle_log_density",
    "chain/diffusion",
    "chain/probes",
)
# Fields on the whole grid that a result has without being asked.
CONSTANT_FIELDS = (
    *("potential", "equilibrium", "steady_density", "current", "reference", "ends/initial", "grid/kernel"),
    *("chain/cells", "chain/rates", "chain/probes", "chain/diffusion"),
)
MESH = ("mesh/simplices", "mesh/links", "mesh/weights")


def marginal_name(axes: Sequence[str]) -> str:
    return "_".join(["marginal", *axes])


def dimensions_of(name: str) -> tuple[str, ...]:
    """An error has those of its number, and none if that is a field. `steady_X` has those of X at one time."""
    if name.startswith((*_BY_SINK, "observed_")):
        return ("time",)
    if name.startswith("marginal_"):
        return ("time",) if name.endswith("_error") else ("time", KEPT)
    if name.endswith("_error") and name not in _OF_FEATURES:
        dimensions = dimensions_of(name.removesuffix("_error"))
        return () if SPACE in dimensions or KEPT in dimensions else dimensions
    if name.startswith("steady_"):
        return dimensions_of(name.removeprefix("steady_"))[1:]
    return DIMENSIONS.get(name) or _OF_FEATURES.get(name, ())


def is_dataset_name(name: str) -> bool:
    """Whether a result of any case may need this name."""
    is_steady_value = name.startswith("steady_") and name.removeprefix("steady_") in _STEADY
    return name in DIMENSIONS or name.startswith(_BY_SINK) or name.endswith("_error") or is_steady_value
