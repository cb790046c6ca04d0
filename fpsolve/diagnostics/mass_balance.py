"""The mass balance, mass + Σ absorbed − produced = the start's mass; and the maximum principle, P ≥ 0.

A finite-volume scheme keeps the balance to round-off, whatever its cells.
"""

from dataclasses import replace

import numpy as np

from fpsolve.diagnostics.report import Verdict
from fpsolve.results.marginals import marginal_of
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

MASS_TOLERANCE = 1e-11  # of the largest part of the balance
_RECYCLED = 1e-3  # `waiting` is a difference of such totals, and has their round-off
_BACKFLOW = 1e-10  # of the mass; the integrators' tolerance can lower a running total by this


def check_mass_balance(result: Result, measured: tuple[Array, Array] | None = None) -> dict[str, Verdict]:
    """`measured` has each frame's mass and least density, if the caller has already read them all."""
    imbalances, non_negative = list[Array](), list[Array]()
    if result.frames_done:
        masses, least = measured if measured and result.stores_frames else _measured(result)
        imbalances.append(_imbalances(result, masses))
        non_negative += [least, *_one_way_flows(result)]
    for name in result.marginals:
        imbalances += _marginal_imbalances(result, name)
        non_negative += [result[each] for each in (name, f"steady_{name}") if each in result]
    if "equilibrium" in result:
        mass = result.equilibrium_mass
        imbalances.append(np.abs([np.sum(result.equilibrium * result.volume) - mass]) / (mass or 1))
        non_negative.append(result.equilibrium)
    non_negative += [result[name][..., result.volume > 0] for name in ("passage_time", "committor") if name in result]
    if "committor" in result:
        non_negative.append(1 - result.committor[..., result.volume > 0])

    checks = dict.fromkeys(("mass", "positivity"), Verdict.skipped("no frames"))
    if imbalances:
        worst = float(np.concatenate(imbalances).max())
        checks["mass"] = Verdict(worst <= MASS_TOLERANCE, worst, MASS_TOLERANCE)
    if non_negative:
        lowest = float(np.min([values.min(initial=np.inf) for values in non_negative]))
        checks["positivity"] = Verdict.at_least(lowest, 0.0)
    if result.is_open_system and result.has_steady_state:
        checks["steady_balance"] = _steady_balance(result)
    is_thinned = not result.stores_frames if "time" in result else not result.has_fields
    return checks | _without_frames(result, checks) if is_thinned else checks


def _measured(result: Result) -> tuple[Array, Array]:
    """The mass of each frame, which is the run's own where its density is not stored; and the least densities."""
    masses, least = np.array(result.mass), []
    for frame in result.stored_frames:
        density = result.read_frame(frame)
        masses[frame] = np.sum(density * result.volume)
        least.append(density.min())
    return masses, np.array(least)


def _marginal_imbalances(result: Result, name: str) -> list[Array]:
    """A marginal holds all the mass."""
    if not (result.frames_done and name in result):
        return []
    masses = result[name] * marginal_of(result, name).volume
    return [_imbalances(result, masses.reshape(len(masses), -1).sum(axis=1))]


def _without_frames(result: Result, checks: dict[str, Verdict]) -> dict[str, Verdict]:
    """What is stored can show a negative density. But only a frame can show that it has none."""
    mass, positivity = checks["mass"], checks["positivity"]
    if "time" not in result:
        mass = Verdict.untested("the steady state", result.why_not_stored)
    elif not result.marginals:
        mass = mass.from_series()
    if positivity.passed is not False and result.stored_frames:
        positivity = replace(positivity, details={"quantity": "the least value of the last frame or a flow"})
    elif positivity.passed is not False:
        positivity = Verdict.untested("the density", result.why_not_stored)
    return {"mass": mass, "positivity": positivity}


def _imbalances(result: Result, masses: Array) -> Array:
    """For each frame, over the largest that any part of the balance has been so far."""
    parts = [masses, np.full(len(masses), -result.attrs["initial_mass"])]
    parts += [result[f"absorbed_{name}"] for name in result.absorbing if name not in result.reinjected]
    if result.reinjected:
        parts.append(result.waiting)
    if result.has_quantity("produced"):
        parts.append(-result.produced)
    recycled = [_RECYCLED * result[f"absorbed_{name}"] for name in result.reinjected]
    scales = np.maximum.accumulate(np.abs([*parts, *recycled]).max(axis=0))
    return np.abs(np.sum(parts, axis=0)) / np.maximum(scales, 1e-300)


def _one_way_flows(result: Result) -> list[Array]:
    """The outflow of each term that cannot give mass back, and the rise of its total from frame to frame."""
    may_give = [term["name"] for term in result.described_terms if "is_homogeneous" not in term["declares"]]
    flows = []
    for name in set(result.absorbing).difference(may_give):
        total = result[f"absorbed_{name}"]
        flows += [result[f"outflow_{name}"], np.diff(total) + _BACKFLOW * np.maximum(result.mass_scales, total)[1:]]
    return flows


def _steady_balance(result: Result) -> Verdict:
    """Σ outflow = production. A net flow may be the small difference of large ones, so the least error is allowed."""
    signs = {f"steady_outflow_{name}": 1 for name in result.absorbing if name not in result.reinjected} | {
        "steady_production": -1
    }
    flows = {name: sign * float(result[name]) for name, sign in signs.items() if result.has_quantity(name)}
    least_error = min(float(result[f"{name}_error"]) for name in flows)
    imbalance, limit = abs(sum(flows.values())), 1e-9 * sum(map(abs, flows.values())) + least_error
    return Verdict(imbalance <= limit, imbalance, limit)
