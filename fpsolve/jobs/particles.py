"""Particles beside an evolution's frames."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import numpy as np

from fpsolve.arrays import Array
from fpsolve.jobs.job import Job, Series
from fpsolve.model.case import Case
from fpsolve.particles.clouds import Cloud, cloud_of
from fpsolve.solvers.level import Level


def with_particles(job: Job, case: Case, level: Level) -> Job:
    assert case.particles and case.times is not None
    cloud = cloud_of(case, level)
    return replace(
        job,
        datasets=job.datasets | {"particle": np.arange(float(cloud.count))},
        series=[*job.series, "particles", *["particle_log_density"] * cloud.carries_density],
        frames=_frames(job.frames, cloud, case.times, level.space.ndim),
    )


def _frames(
    blocks: Generator[Series, None, None], cloud: Cloud, times: Array, ndim: int
) -> Generator[Series, None, None]:
    """One frame at a time, so that only one cloud is in memory."""
    state, now = cloud.begin(), 0.0
    with closing(blocks):
        rows = (
            {name: values[k : k + 1] for name, values in each.items()}
            for each in blocks
            for k in range(len(each["density"]))
        )
        for time, series in zip(times.tolist(), rows, strict=True):
            if time > now:
                with np.errstate(all="ignore"):
                    cloud.advance(state, now, time, series["density"][0])
            now, series["particles"] = time, state[:ndim].T[None]
            yield series | ({"particle_log_density": state[ndim:]} if cloud.carries_density else {})
