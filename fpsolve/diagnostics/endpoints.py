"""Whether a path between two densities starts at the one and ends at the other."""

import numpy as np

from fpsolve.diagnostics.report import Verdict
from fpsolve.results.result import Result


def check_endpoints(result: Result, end: float, mass: float) -> Verdict:
    """The target is due at the time `end`. A miss counts as a share of this `mass`."""
    if not result.frames_done:
        return Verdict.skipped("no frame is finished")
    ends = {k: name for k, time, name in ((0, 0, "initial"), (-1, end, "target")) if result.time[k] == time}
    if not ends:
        return Verdict.skipped(f"no frame is at t = 0 or {end:g}")
    misses = [np.sum(np.abs(result.read_frame(k) - result[f"ends/{name}"]) * result.volume) for k, name in ends.items()]
    return Verdict.at_most(np.array(misses) / mass, 1e-9, result.time[list(ends)])
