"""What shows that a result file is damaged."""

from collections.abc import Iterable

import numpy as np

from fpsolve.config.schema import CONSTANT_FIELDS, MESH, dimensions_of
from fpsolve.results.record import Record
from fpsolve.runtime.arrays import Array, distinct
from fpsolve.runtime.passes import in_slabs

ATTRIBUTES = ("kind", "axes", "periodic", "title", "initial_mass", "method", "status", "case", "fpsolve_version")


def missing_attribute(result: Record, names: Iterable[str]) -> str | None:
    return next((f"the attribute '{name}' is missing" for name in names if name not in result.attrs), None)


def wrong_dataset(result: Record, required: Iterable[str]) -> str | None:
    """`required` are those of its kind of problem."""
    names = ["frames_done", "axis", "axis2", *result.space_dimensions, "volume"]
    names += [name for name in required if result.has_fields or name not in CONSTANT_FIELDS]
    if "time" in result and result.attrs["kind"] == "evolution":
        names += {"all": ["density"], "last": ["last_density"]}.get(result.stored_density, [])
        names += result.marginals
    names += MESH if result.on_mesh else [f"grid/edges_{axis}" for axis in result.axes]
    names += ["state"] if result.states else []
    if "fit_status" in result.attrs:
        names += ["fit_loss"] if "fit_standard_error" in result else ["fit_loss", "fit/target"]
    for name in names + [name for name in result.names() if dimensions_of(name)]:
        if missing := [part for part in (name, *result.dimensions(name)) if part not in result]:
            return f"the dataset '{missing[0]}' is missing"
        shape = tuple(len(result.datasets[dimension]) for dimension in result.dimensions(name))
        if "/" not in name and result.datasets[name].shape != shape:
            return f"'{name}' has the shape {result.datasets[name].shape}, not {shape}"
    return None


def wrong_value(result: Record) -> str | None:
    """The first fault found."""
    frames = result.datasets.get("time", ())
    if not 0 <= result.frames_done <= len(frames):
        return "frames_done is out of range"
    if not (np.diff(frames) > 0).all():
        return "its times do not rise"
    # An open system may start empty, and only a gradient needs a temperature.
    mass = result.attrs["initial_mass"] or int(result.is_open_system)
    temperature = result.attrs.get("temperature") or int(result.attrs.get("equation") != "gradient")
    if not all(0 < number < np.inf for number in (mass, temperature, distinct(result.volume).max())):
        return "its mass, temperature or volumes are not positive"
    for name in ("chain/cells", *MESH[:2]):
        if name in result and not ((result[name] >= 0) & (result[name] < result.volume.size)).all():
            return "it names cells that it does not have"
    if "chain/rates" in result and not (result["chain/rates"] >= 0).all():
        return "its generator's rates are not rates"
    if "current" in result and not np.isfinite(distinct(result.current)).all():
        return "its current is not finite"
    if "potential" in result and not all(in_slabs(_is_finite_inside, result.potential, result.volume)):
        return "its potential is not finite"
    return None


def _is_finite_inside(values: Array, volumes: Array) -> bool:
    return bool((np.isfinite(values) | ~(volumes > 0)).all())
