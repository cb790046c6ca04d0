"""The transport inequalities along a relaxation, where ∇²φ ⪰ λ on a convex domain.

Talagrand's inequality is W₂² ≤ (2β²/λ) KL for λ > 0. Otto and Villani's HWI inequality is KL ≤ W₂ √I − λW₂² / (2β²).
The contraction is W₂(t) ≤ exp(−λt) W₂(0). Each W₂ is the distance from the steady state.
"""

import math

import numpy as np

from fpsolve.diagnostics.entropy.kl_history import CoarseFisher, KLHistory
from fpsolve.diagnostics.report import Verdict
from fpsolve.integrators.exponential.action import TIME_TOLERANCE
from fpsolve.mesh.simplicial import Mesh
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array
from fpsolve.transport.wasserstein import quick_distance, quick_distance_on_mesh

_FRAMES = (64, 6, 4)  # at most, on a line, on other grids and on meshes, since each is a transport problem


def check_transport_inequalities(result: Result, history: KLHistory, curvature: float) -> dict[str, Verdict]:
    """On a convex domain with ∇²φ ⪰ `curvature`. Each side takes the value within its error that favours it."""
    temperature, frames = result.sampled_domain.temperature, _frames_to_test(history, curvature, result)
    time, kl = history.time[frames], history.kl[frames]
    kl_error = (history.kl_error + history.kl_noise)[frames]
    least, most, fisher = np.array([_w2_and_fisher(result, history, frame) for frame in frames]).T
    # The right side of HWI is a parabola in W₂, so its greatest value is at an end of the range or at its top.
    top = np.clip(np.sqrt(fisher) * temperature / curvature if curvature > 0 else most, least, most)
    hwi = top * np.sqrt(fisher) - curvature * top**2 / (2 * temperature)
    checks = {"hwi": Verdict.at_most(kl, hwi + kl_error, time, curvature=curvature)}
    if curvature > 0:
        checks["talagrand"] = Verdict.at_most(least**2, 2 * temperature / curvature * (kl + kl_error), time)
    else:
        checks["talagrand"] = Verdict.skipped(f"the potential is not uniformly convex: λ = {curvature:.3g}")
    limit = np.exp(np.minimum(-curvature * (time[1:] - time[0]), 300)) * most[0]
    checks["w2_contraction"] = Verdict.at_most(least[1:], limit, time[1:], curvature=curvature)
    return checks


def _frames_to_test(history: KLHistory, curvature: float, result: Result) -> Array:
    """Frames spread over the run, and the one whose distance looks largest beside the contraction."""
    even = (
        np.linspace(0, len(history.time) - 1, _FRAMES[(len(result.axes) > 1) + result.on_mesh] - 1).round().astype(int)
    )
    growth = np.log(history.l1 + 1e-300) + np.clip(curvature * history.time, 0, 15)
    return np.union1d(even, [np.argmax(growth)])


def _w2_and_fisher(result: Result, history: KLHistory, frame: int) -> tuple[float, float, float]:
    """The least and the most that W₂(P, q) can be, and the most for the Fisher information."""
    domain, space = result.sampled_domain, result.sampled_domain.space
    pair = np.array([(density * result.volume).ravel() for density in (result.read_frame(frame), result.equilibrium)])
    if not (np.isfinite(pair).all() and pair.max(axis=1).all()):
        return math.nan, math.nan, math.nan
    pair = np.maximum(pair, 0)
    pair /= pair.sum(axis=1, keepdims=True)
    distance = (
        quick_distance_on_mesh(space, *pair) if isinstance(space, Mesh) else quick_distance(domain.lattice, *pair)
    )
    # An L1 error ε in a frame is as a shift by about ε times its width. The solver's own noise may lie anywhere.
    width = math.sqrt(np.trace(space.moments(pair)[1], axis1=1, axis2=2).max() + space.cell_size**2)
    shift = 3 * history.error[frame] * width
    square_error = 2 * distance.w2_squared_error + TIME_TOLERANCE * float(space.lengths @ space.lengths)
    least, most = (math.sqrt(max(distance.w2_squared + sign * square_error, 0)) + sign * shift for sign in (-1, 1))
    fisher = history.dissipation[frame] / domain.temperature
    if result.on_mesh:  # the run compared it with the refined mesh's
        error_bound = 2 * result.fisher_error[frame] if "fisher_error" in result else math.inf
    else:
        error_bound = abs(CoarseFisher(domain, domain.equilibrium(pair[1]))(pair[0]) - fisher)
    # In a well narrower than a cell the error is of first order, so it is about as large as that difference.
    fisher += 2 * error_bound + history.dissipation_error[frame] / domain.temperature
    return max(least, 0), most, math.inf if math.isnan(fisher) else float(fisher)
