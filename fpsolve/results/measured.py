"""The summary's rows on observables, thermodynamics, fluctuations and the best rate."""

import numpy as np

from fpsolve.results.formatting import shown
from fpsolve.results.record import Record
from fpsolve.results.remarks import NOTABLE, cut_sides, side_shares

_MOST_OBSERVABLES, _MOST_POINTS = 12, 4  # that are shown
_AT_SIDE = 0.02  # of the worst start's peak
_ALONG_AXIS = 0.2  # of the mass that the worst start has moved


def measured_rows(result: Record) -> dict[str, str]:
    """By their labels."""
    names = list(result.stated("observables") or ())
    rows = {f"⟨{name}⟩": _last_and_steady(result, f"observed_{name}") for name in names[:_MOST_OBSERVABLES]}
    if len(names) > _MOST_OBSERVABLES:
        rows["…"] = f"{len(names) - _MOST_OBSERVABLES} more observables"
    if result.stated("analysis", "thermodynamics"):
        rows |= _thermodynamics(result)
    for name, points, label in (("correlation", "lag", "C(τ)"), ("spectrum", "omega", "S(ω)")):
        if result.has_quantity(name):
            chosen = np.unique(np.linspace(0, len(result[points]) - 1, _MOST_POINTS).round().astype(int)).tolist()
            rows[label] = ", ".join(f"{shown(result, name, k, 5)} at {result[points][k]:.4g}" for k in chosen)
    if result.has_quantity("score") and result.frames_done:
        rows["score"] = f"its error is about {result.score_error[-1]:.1e} in the last frame, on average under P"
    if result.has_quantity("best_rate"):
        rows["best"] = f"KL falls at least at the rate {shown(result, 'best_rate')}, from any start"
        if sides := _sides_that_set_the_rate(result):
            place = f"the worst start lies against {', '.join(sides)}"
            rows["box"] = f"{place}, so the box sets the best rate; a wider one may lower it"
    return rows


def worst_start(result: Record) -> str:
    """Where it lies, and how far from the steady state."""
    masses, steady = ((each * result.volume).ravel() for each in (result.worst_start, result.equilibrium))
    steady = steady / steady.sum()
    place = result.sampled_domain.space.describe_cell(int(np.argmax(masses - steady)) % result.volume.size)
    return f"in which {np.maximum(masses - steady, 0).sum():.2g} of the mass is out of place, most of all near {place}"


def _sides_that_set_the_rate(result: Record) -> list[str]:
    """Those that were not stated. A mesh's edge, or one at which the noise vanishes, is as a rule meant to be there."""
    from fpsolve.mesh.simplicial import Mesh

    if not result.best_rate:
        return []
    space, stated = result.sampled_domain.space, [*(result.stated("boundary") or ()), *cut_sides(result)]
    worst, steady = (each.reshape(-1, *space.shape).sum(axis=0) for each in (result.worst_start, result.equilibrium))
    if isinstance(space, Mesh):
        edge = np.unique(space.boundary_facets)
        is_far = steady[edge] < NOTABLE * steady.max()
        return ["the mesh's edge"] * bool((worst[edge][is_far] > _AT_SIDE * worst.max()).any())
    shares, steady_shares = (side_shares(each[None])[:, 0] for each in (worst, steady))
    is_meant = (steady_shares > NOTABLE) & ("vanishing noise" in result.attrs.get("flux", ""))
    masses = [each * result.volume / np.sum(each * result.volume) for each in (worst, steady)]

    def has_moved(axis: int) -> bool:
        """Across a channel the worst start reaches the walls, but only as the steady state does."""
        change = np.moveaxis(masses[0] - masses[1], axis, 0).reshape(space.shape[axis], -1)
        return bool(np.abs(change.sum(axis=1)).sum() > _ALONG_AXIS * np.abs(change).sum())

    return [
        side.name
        for side in space.sides
        if not (side.name in stated or space.periodic[side.axis] or is_meant[side.layer, side.axis])
        and space.boundary_faces(side)[1].any()
        and shares[side.layer, side.axis] > _AT_SIDE
        and has_moved(side.axis)
    ]


def _last_and_steady(result: Record, name: str, *index: int) -> str:
    parts = [f"{shown(result, name, (-1, *index))} at last"] if result.frames_done and result.has_quantity(name) else []
    if result.has_quantity(f"steady_{name}"):
        when = "over a period of the periodic state" if result.stated("time", "period") else "in the steady state"
        parts.append(f"{shown(result, f'steady_{name}', index)} {when}")
    return ", ".join(parts)


def _thermodynamics(result: Record) -> dict[str, str]:
    rows = {}
    if result.has_quantity("work") and result.frames_done:
        rows["work"] = (
            f"{shown(result, 'work', -1)} was done, and the heat {shown(result, 'heat', -1)} went to the bath"
        )
    elif result.frames_done:
        rows["work"] = "none is stored, since work and heat need a temperature and a mobility that has an inverse"
    rows["entropy"] = _last_and_steady(result, "entropy")
    production = _last_and_steady(result, "entropy_production")
    rows["σ"] = (
        f"the entropy production is {production}"
        if production
        else rows["entropy"] and "no entropy production is stored, since some axis has no noise"
    )
    return rows | {
        f"∫J_{name}": _last_and_steady(result, "mean_velocity", axis) for axis, name in enumerate(result.axes)
    }
