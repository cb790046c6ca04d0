"""What a barycentre needs of a case, and what samples cannot stand beside."""

import math

from fpsolve.config.case_options import CaseOptions
from fpsolve.config.combinations import refuse_axes
from fpsolve.config.schema import OF_BARYCENTRE
from fpsolve.errors import InputError

MAX_DENSITIES = 10_000
_KEYS = ("title", "kind", "parameters", "grid", "mesh", "tables", "densities")


def check_densities(case: CaseOptions) -> None:
    if case.densities and case.kind != "barycentre":
        raise InputError('needs kind = "barycentre"', "densities")
    for key in (key for key in ("initial", "target") if (end := getattr(case, key)) and end.samples):
        if case.infinite_axes:
            raise InputError("needs finite ranges, which hold every point", f"{key}.samples")
        if case.particles and key == "initial":
            raise InputError("cannot start from samples; they draw their own from a density", "particles")


def check_barycentre(case: CaseOptions) -> None:
    for key in case.as_table().keys() - set(_KEYS):
        raise InputError("has no meaning for a barycentre", key)
    if not 0 < len(case.densities) <= MAX_DENSITIES:
        raise InputError(f"a barycentre needs 1 to {MAX_DENSITIES:,}, each under [[densities]]", "densities")
    if not any(each.weight for each in case.densities):
        raise InputError("the weights are all 0", "densities")
    for k, each in enumerate(case.densities):
        if not math.isclose(each.mass, case.mass, rel_tol=1e-12):
            cause = f"transport keeps mass, but this has {each.mass:.12g} and the first {case.mass:.12g}"
            raise InputError(cause, f"densities[{k}].mass")
    if case.grid.coordinates:
        raise InputError("a barycentre needs Cartesian axes", "grid.coordinates")
    if len(case.grid.axes) > 3:
        raise InputError("a barycentre has at most 3 axes", "grid")
    for name in case.free_axes:
        raise InputError("this is required", f"grid.{name}.cells")
    for name in case.infinite_axes:
        raise InputError("must be finite in a barycentre", f"grid.{name}.range")
    refuse_axes(case, OF_BARYCENTRE, "a barycentre")
