"""Leaving out of a result what `[output]` declines.

The solvers do not compute such a field for the result's sake. This drops any that something else has needed.
"""

import json
from contextlib import closing
from dataclasses import replace
from typing import Any

from fpsolve.config.case import Case
from fpsolve.config.schema import CONSTANT_FIELDS
from fpsolve.problems.job import Block, Job
from fpsolve.runtime.threads import Stream

_FRAMES = ("density", "moving_reference")


def thinned(job: Job, case: Case) -> Job:
    output, datasets = case.output, job.datasets
    attributes: dict[str, Any] = {"marginals": json.dumps(output.marginals)} if output.marginals else {}
    if output.keeps_frames:
        return replace(job, attributes=job.attributes | attributes)
    attributes["stored_density"] = output.density
    if not case.stores_fields_on(job.domain.space):
        attributes["fields_left_out"] = 1
        datasets = {name: values for name, values in datasets.items() if name not in CONSTANT_FIELDS}
    return replace(
        job,
        datasets=datasets,
        attributes=job.attributes | attributes,
        series=[name for name in job.series if name not in _FRAMES],
        frames=_without_frames(job.frames),
    )


def _without_frames(blocks: Stream[Block]) -> Stream[Block]:
    with closing(blocks):
        for block in blocks:
            for name in _FRAMES:
                block.series.pop(name, None)
            yield block
            del block  # before the next is made
