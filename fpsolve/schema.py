"""Which datasets a result has, their dimensions, and what shows that a file is damaged."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from fpsolve.result import Result

SPACE = "space"  # stands for a grid's axes, or a mesh's cell
DIMENSIONS = {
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
    **dict.fromkeys(("w2", "w2_squared", "w2_squared_error"), ()),
    **dict.fromkeys(("mode", "eigenvalues", "frequencies", "eigenvalues_error"), ("mode",)),
    "modes": ("mode", SPACE),
    "passage_time": (SPACE,),
    "committor": (SPACE,),
    "velocity": ("time", SPACE, "axis"),
    "map": (SPACE, "axis"),
    "brenier_potential": (SPACE,),
    **dict.fromkeys(("iteration", "fit_loss"), ("iteration",)),
    **dict.fromkeys(("fit_parameters", "fit_gradient"), ("iteration", "parameter")),
    "parameter": ("parameter",),
    "mean": ("time", "axis"),
    "covariance": ("time", "axis", "axis2"),
    "particle": ("particle",),
    "particles": ("time", "particle", "axis"),
    "particle_log_density": ("time", "particle"),
}
# For each kind of case, the datasets that it always has: those that run in time, and the others.
SERIES = {
    "evolution": ("density", "error", "mass", "mean", "covariance"),
    "geodesic": ("density", "velocity", "mass", "mean", "covariance"),
}
_FIXED = {
    "evolution": (),
    "geodesic": ("time", "w2", "w2_squared", "w2_squared_error", "map", "ends/initial", "ends/target"),
}
ABOUT_EQUILIBRIUM = ("kl", "l1", "fisher")
# What an evolution has in addition, by its attribute `equation`.
_BY_EQUATION = {
    "gradient": ("potential", "equilibrium", "current"),
    "reversible": ("equilibrium", "current", "chain/cells", "chain/rates"),
    "general": ("equilibrium", "current"),
    **dict.fromkeys(("nonlinear", "absorbing", "driven", "unsettled"), ()),
}
# These have a field for each frame, so they may be larger than memory.
BULKY = ("density", "velocity", "particles", "particle_log_density", "chain/diffusion", "chain/probes")
MESH = ("mesh/simplices", "mesh/links", "mesh/weights")
_ATTRIBUTES = ("kind", "axes", "periodic", "title", "initial_mass", "method", "status", "case", "fpsolve_version")


def dimensions_of(name: str) -> tuple[str, ...]:
    return ("time",) if name.startswith(("absorbed_", "outflow_")) else DIMENSIONS.get(name, ())


def damage_in(result: "Result") -> str | None:
    kind = result.attrs.get("kind")
    for name in _ATTRIBUTES + ("temperature", "equation", "noise", "gibbs") * (kind == "evolution"):
        if name not in result.attrs:
            return f"the attribute '{name}' is missing"
    if result.attrs.get("equation") == "nonlinear" and "descends" not in result.attrs:
        return "the attribute 'descends' is missing"
    if kind not in SERIES:
        return f"its kind, {kind!r}, is unknown"
    names = ["frames_done", "axis", "axis2", *result.space_dimensions, "volume"]
    names += MESH if result.on_mesh else [f"grid/edges_{axis}" for axis in result.axes]
    if (equation := result.attrs.get("equation", "unsettled")) not in _BY_EQUATION:
        return f"its equation, {equation!r}, is unknown"
    names += _FIXED[kind] + _BY_EQUATION[equation] + ("mode",) * ("eigenvalues" in result)
    names += ("fit_loss", "fit/target") * ("fit_status" in result.attrs)
    series = SERIES[kind] + ABOUT_EQUILIBRIUM * ("equilibrium" in names) + ("free_energy",) * (equation == "nonlinear")
    names += series * ("time" in result)
    for name in names + [name for name in result.names() if dimensions_of(name)]:
        if missing := [part for part in (name, *result.dimensions(name)) if part not in result]:
            return f"the dataset '{missing[0]}' is missing"
        shape = tuple(len(result.datasets[dimension]) for dimension in result.dimensions(name))
        if "/" not in name and result.datasets[name].shape != shape:
            return f"'{name}' has the shape {result.datasets[name].shape}, not {shape}"
    numbers = [
        result.attrs["initial_mass"],
        result.attrs.get("temperature") or int(equation != "gradient"),
        result.volume.max(),
    ]
    problems = {
        "frames_done is out of range": not 0 <= result.frames_done <= len(result.datasets.get("time", ())),
        "its times do not rise": not (np.diff(result.datasets.get("time", ())) > 0).all(),
        "its mass, temperature or volumes are not positive": not all(0 < number < np.inf for number in numbers),
        "it names cells that it does not have": any(
            not ((result[name] >= 0) & (result[name] < result.volume.size)).all()
            for name in ("chain/cells", *MESH[:2])
            if name in result
        ),
        "its chain's rates are not rates": "chain/rates" in result and not (result["chain/rates"] >= 0).all(),
        "its current is not finite": "current" in result and not np.isfinite(result.current).all(),
        "its potential is not finite": "potential" in result
        and not np.isfinite(result.potential[result.volume > 0]).all(),
    }
    return next((problem for problem, found in problems.items() if found), None)
