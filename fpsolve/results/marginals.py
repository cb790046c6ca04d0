"""A stored marginal as a result of its own, so that what draws or compares densities serves it too."""

from functools import reduce

import numpy as np

from fpsolve.results.result import Result

_SHARED = ("frames_done", "time", "mass", "state", "steady_mass", "steady_waiting")
_OF_WHOLE_GRID = ("marginals", "stored_density", "fields_left_out", "coordinates", "cut_cells", "temperature")


def marginal_of(result: Result, name: str) -> Result:
    """Its `density` is the dataset of this name, and its `equilibrium` the steady one."""
    axes = result.marginals[name]
    renamed = {"density": name, "error": f"{name}_error"}
    if result.has_steady_state:
        renamed |= {"equilibrium": f"steady_{name}", "equilibrium_error": f"steady_{name}_error"}
    edges = [f"grid/edges_{axis}" for axis in axes]
    datasets = {key: result.datasets[key] for key in (*_SHARED, *axes, *edges) if key in result}
    datasets |= {key: result.datasets[own] for key, own in renamed.items() if own in result}
    datasets["volume"] = reduce(np.multiply.outer, (np.diff(result[each]) for each in edges))
    periodic = [result.attrs["periodic"][result.axes.index(axis)] for axis in axes]
    attributes = {key: value for key, value in result.attrs.items() if key not in _OF_WHOLE_GRID}
    return Result(datasets, attributes | {"kind": "marginal", "axes": axes, "periodic": periodic})
