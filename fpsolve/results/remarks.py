"""What a case leaves unsaid, and yet shapes its answer: walls, cuts, scalings, opaque functions, tables."""

import json
import math
from typing import TYPE_CHECKING

import numpy as np

from fpsolve.config.schema import SIDES
from fpsolve.results.record import Record
from fpsolve.runtime.arrays import Array, distinct
from fpsolve.runtime.namespaces import namespace_of
from fpsolve.runtime.passes import reduced

if TYPE_CHECKING:
    from fpsolve.config.densities import Gaussian

NOTABLE = 1e-3  # of the peak density at a wall, and of a Gaussian's mass outside
_RADII, _ANGLES = {"r", "rho", "ρ", "radius"}, {"theta", "θ", "angle"}
_ENDS = {"initial": "start", "target": "target"}


def remarks(result: Record) -> dict[str, str]:
    """Rows of the summary, by their labels."""
    rows = {
        "cut": _cuts(result),
        "walls": _unstated_walls(result),
        "outside": _gaussians_cut_off(result),
        "axes": _polar_names(result),
        "scaled": _scaled_ends(result),
        "opaque": _opaque_functions(result),
        "read": "; ".join(f"{file}: {how}" for file, how in json.loads(result.attrs.get("columns_used", "[]"))),
    }
    return {label: text for label, text in rows.items() if text}


def side_shares(density: Array) -> Array:
    """(side, frame, axis): the greatest density on the low and the high side of a grid, over the frame's peak."""
    space, xp = tuple(range(1, density.ndim)), namespace_of(density)
    ends = [[density.swapaxes(1, axis)[:, layer].max(axis=space[:-1]) for axis in space] for layer in (0, -1)]
    peaks = reduced(np.maximum, density.reshape(len(density), -1)) if xp is np else density.max(axis=space)
    return xp.asarray(ends).swapaxes(1, 2) / xp.maximum(peaks, 1e-300)[:, None]


def cut_sides(result: Record) -> list[str]:
    return json.loads(result.attrs.get("cut_sides", "[]"))


def _cuts(result: Record) -> str:
    cuts = [
        f"{name} to {_interval(low, high)}"
        for name, (low, high) in zip(result.axes, result.whole_cells.bounds, strict=True)
        if {f"{name}_low", f"{name}_high"} & set(cut_sides(result))
    ]
    return f"{', '.join(cuts)}; the errors count the cut" if cuts else ""


def _interval(low: float, high: float) -> str:
    digits = 3 + max(math.ceil(math.log10(max(abs(low), abs(high)) / (high - low))), 1)
    return f"[{low:.{digits}g}, {high:.{digits}g}]"


def _unstated_walls(result: Record) -> str:
    if result.on_mesh:
        return ""
    shares = [np.array([result[name] for name in SIDES])] if SIDES[0] in result else []
    if "equilibrium" in result:
        shares.append(side_shares(result.equilibrium.reshape(-1, *result.volume.shape).sum(axis=0, keepdims=True)))
    space, stated = result.whole_cells, [*(result.stated("boundary") or ()), *cut_sides(result)]
    stated += [side for name in result.states for side in result.stated("states", name, "boundary") or ()]
    reached = [
        side.name
        for side in space.sides
        if not (side.name in stated or space.periodic[side.axis])
        and (space.in_coordinates is space or space.boundary_faces(side)[1].any())  # an origin or a pole is no wall
        and any((each[side.layer, :, side.axis] > NOTABLE).any() for each in shares)
    ]
    if not reached:
        return ""
    if "vanishing noise" in result.attrs.get("flux", ""):
        advice = 'state a true edge as "reflecting" or "absorbing", and end an open range in "inf"'
        return f"the mass reaches {', '.join(reached)}; {advice}"
    advice = 'for open space, end the range in "inf"'
    if result.stated("equation"):
        advice += '; for a wall, state it as "reflecting"'
    return f"the mass reaches {', '.join(reached)}, and is held back there; {advice}"


def _gaussians_cut_off(result: Record) -> str:
    from fpsolve.config.densities import Gaussian  # the case's models load slowly, and only summaries need them

    stated = {end: result.stated(key, "gaussian") for key, end in _ENDS.items()}
    shares = {end: _share_outside(result, Gaussian(**given)) for end, given in stated.items() if given}
    parts = [
        f"{float(f'{100 * share:.2g}'):g}% of the Gaussian {end}" for end, share in shares.items() if share >= NOTABLE
    ]
    return f"{' and '.join(parts)} lay outside the domain; the rest was scaled up" if parts else ""


def _share_outside(result: Record, gaussian: "Gaussian") -> float:
    """By a quasi-Monte Carlo sample, which is made large only if the share is worth telling."""
    space, root = result.whole_cells, gaussian.root()
    if "coordinates" in result.attrs:  # in which half of a Gaussian at the origin is all of it
        return 0.0
    if space.is_surface:  # on which a Gaussian of the space around is only a shape
        return 0.0
    is_box = not result.on_mesh and bool(distinct(result.volume).all())
    scores = np.abs(space.bounds.T - gaussian.mean) / np.linalg.norm(root, axis=1)
    is_within = (space.bounds[:, 0] < gaussian.mean).all() and (gaussian.mean < space.bounds[:, 1]).all()
    if is_box and is_within and sum(math.erfc(score / 2**0.5) / 2 for score in scores.flat) < NOTABLE / 2:
        return 0.0
    from scipy.special import ndtri

    from fpsolve.mesh.quasi_random import scattered

    for count in (1 << 13, 1 << 16 if result.on_mesh else 1 << 19):
        points = space.wrap(gaussian.mean + ndtri(scattered(count, space.ndim)) @ root.T)
        within = points[space.contains(points)]
        held = len(within) if is_box or not len(within) else space.histogram(within)[0] @ (result.volume.ravel() > 0)
        share = 1 - held / count
        if share < NOTABLE / 4:
            break
    return float(share)


def _opaque_functions(result: Record) -> str:
    if not (keys := json.loads(result.attrs.get("opaque_functions", "[]"))):
        return ""
    return (
        f"{', '.join(keys)} could not be traced from Python into a formula, and so {'are' if keys[1:] else 'is'} only "
        "sampled: a well, a barrier or a pulse between the samples is missed, and no error counts that. "
        "Use a formula, or only NumPy's ufuncs and np.where"
    )


def _polar_names(result: Record) -> str:
    """One angle on a ring is right as it stands."""
    names = [name for name in result.axes if name.lower() in _RADII | _ANGLES]
    is_ring = len(result.axes) == 1 and bool(result.attrs["periodic"][0])
    if not names or is_ring or "coordinates" in result.attrs or all(result.attrs["periodic"]):
        return ""
    verb = "are" if names[1:] else "is"
    return f"{' and '.join(names)} {verb} Cartesian: without grid.coordinates, volumes have no polar factors"


def _scaled_ends(result: Record) -> str:
    if "given_masses" not in result.attrs:
        return ""
    start, target = result.attrs["given_masses"]
    if "growth_length" in result.attrs:
        used = [np.sum(result[f"ends/{name}"] * result.volume) for name in ("initial", "target")]
        given = f"the start had the mass {start:.4g} and the target {target:.4g}"
        scaled = f"each was scaled to its `mass`, {used[0]:.4g} and {used[1]:.4g}"
        return "" if np.allclose(used, [start, target], rtol=1e-3, atol=0) else f"{given}; {scaled}"
    if math.isclose(start, target, rel_tol=1e-3):
        return ""
    mass = result.attrs["initial_mass"]
    return f"the start had the mass {start:.4g} and the target {target:.4g}; both were scaled to {mass:.4g}"
