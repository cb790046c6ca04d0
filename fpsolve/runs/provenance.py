"""What a result records of its inputs and its walls, so that its summary can remark on them."""

import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fpsolve.config.case import Case
from fpsolve.config.densities import Density
from fpsolve.config.schema import SIDES
from fpsolve.fields.field import Field
from fpsolve.problems.job import Block, Job
from fpsolve.results.remarks import side_shares
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.remote import RemoteArray
from fpsolve.runtime.threads import Stream


def with_provenance(job: Job, case: Case) -> Job:
    attributes: dict[str, Any] = {}
    read = [
        (Path(table.file).name, table.columns_used) for table in case.given_tables if table.file and table.columns_used
    ]
    if read:
        attributes["columns_used"] = json.dumps(read)
    if opaque := sorted({field.key for field in case.all_fields if field.is_opaque}):
        attributes["opaque_functions"] = json.dumps(opaque)
    if case.kind in ("geodesic", "bridge") and case.initial and case.target:
        masses = [_given_mass(case, end, placed) for _, end, placed in case.stated_ends]
        if np.isfinite(masses).all():
            attributes["given_masses"] = np.array(masses)
    job = replace(job, attributes=job.attributes | attributes)
    return job if case.mesh else replace(job, series=[*job.series, *SIDES], frames=_with_sides(job.frames, case))


def _given_mass(case: Case, end: Density, placed: Field | None) -> float:
    """Before scaling. It is NaN for a formula, whose scale nobody means."""
    if placed and placed.table:
        return float(np.nansum(placed.table.values.ravel() * placed.table.lattice.volumes))
    if isinstance(end.density, np.ndarray):
        return float(np.nansum(case.space.on_cells(end.density) * case.space.volumes))
    return end.mass if placed is None else np.nan


def _with_sides(blocks: Stream[Block], case: Case) -> Stream[Block]:
    with closing(blocks):
        for block in blocks:
            if "density" in (series := block.series):  # or else the solver has taken them from marginals
                series = series | dict(zip(SIDES, _side_shares(series["density"], case), strict=True))
            yield block._replace(series=series)
            del block, series  # before the next frame is made


def _side_shares(density: Array, case: Case) -> Array:
    if isinstance(density, RemoteArray):
        return density.reduced(side_shares)
    return side_shares(density.sum(axis=1) if case.states else density)
