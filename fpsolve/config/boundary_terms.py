"""From a case's `[boundary]` to terms: conditions on sides and patches, reinjection, and walls that move."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fpsolve.config.boundary import BOUNDARY_TERMS, BoundaryCondition, Conditions, patches_of
from fpsolve.config.options import to_formula
from fpsolve.errors import InputError, suggestion
from fpsolve.expressions.formula import Formula
from fpsolve.fields.algebra import combined, time_derivative
from fpsolve.fields.field import Field
from fpsolve.mesh.bisection import bisect_jumps
from fpsolve.mesh.coordinates import AZIMUTH, POLAR
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import INSIDE, Boundary, Space
from fpsolve.runtime.arrays import Array
from fpsolve.terms.moving_wall import MovingWall, in_time
from fpsolve.terms.reinjection import Reinjection
from fpsolve.terms.term import Term

FieldOf = Callable[[Any, str], Field]  # from a stated value and its key

_SAMPLES = 1025  # times at which a wall is looked at
_NARROWEST = 1e-3  # of their greatest distance; walls that are closer have met


def boundary_terms(boundary: Mapping[str, Conditions], space: Space, field_of: FieldOf, end: float) -> Iterator[Term]:
    """For a run that lasts until `end`."""
    sides = {side.name: side for side in [*space.sides, *([INSIDE] if isinstance(space, Lattice) else [])]}
    for name in boundary:
        if name not in sides:
            raise InputError(f"unknown key; {suggestion(name, sides)}", f"boundary.{name}")
        if sides[name].side and space.periodic[sides[name].axis]:
            raise InputError("a periodic axis has no ends", f"boundary.{name}")
    walls = []
    for name, side in sides.items():
        patches = patches_of(boundary, name)
        yield from _conditions(side, patches, space, field_of)
        places = [(f"{key}.at", patch.at) for key, patch in patches.items() if patch.at is not None]
        if len(places) > 1:
            raise InputError("moves the whole side, so give it in just one of its patches", places[1][0])
        walls += [_wall(side, place, key, space, field_of, end) for key, place in places]
    for axis in {wall.side.axis for wall in walls}:
        yield from _checked([wall for wall in walls if wall.side.axis == axis], boundary, space, end)


def _indicator(where: Field, space: Space, key: str) -> Field:
    """1 where it is not 0. Unlike `!= 0`, the sign keeps a NaN, which is then refused."""
    is_condition = where.expression and where.expression.is_condition
    return combined("patch" if is_condition else "abs(sign(patch))", space.names, key, patch=where)


def _conditions(
    side: Boundary, patches: Mapping[str, BoundaryCondition], space: Space, field_of: FieldOf
) -> Iterator[Term]:
    indicators = {
        key: _indicator(field_of(patch.where, f"{key}.where"), space, f"{key}.where")
        for key, patch in patches.items()
        if patch.where is not None
    }
    if len(rest := [key for key in patches if key not in indicators]) > 1:
        raise InputError("this is required, since only one patch can take the rest of a side", f"{rest[1]}.where")
    if indicators and rest:
        others = {f"patch{place}": each for place, each in enumerate(indicators.values())}
        indicators[rest[0]] = combined(f"{' + '.join(others)} == 0", space.names, f"{rest[0]}.where", **others)
    for key, patch in patches.items():
        if patch.kind in BOUNDARY_TERMS:
            values = {name: field_of(value, f"{key}.{name}") for name, value in patch.values.items()}
            yield (
                term := BOUNDARY_TERMS[patch.kind](side, key=key, where=indicators.get(key), label=patch.name, **values)
            )
            if patch.reinject is not None:
                require_point(patch.reinject, space, f"{key}.reinject")
                yield Reinjection(term, patch.reinject, patch.delay or 0.0, key=f"{key}.reinject")


def require_point(point: Sequence[float], space: Space, key: str) -> None:
    if len(point) != space.ndim:
        raise InputError(f"needs one number per axis ({', '.join(space.names)}), not {len(point)}", key)


def _wall(side: Boundary, place: Any, key: str, space: Space, field_of: FieldOf, end: float) -> MovingWall:
    if not (isinstance(space, Lattice) and side.side):
        raise InputError("needs a side of a grid, which can move along its axis", key)
    is_function = callable(place) and not isinstance(place, Formula)
    position = field_of((lambda *_, t: place(t)) if is_function else to_formula(place), key)
    if position.depends_on_time and space.coordinates and space.coordinates.roles[side.axis] in (POLAR, AZIMUTH):
        raise InputError("cannot move along an angle, since its speed would differ from place to place", key)
    velocity = time_derivative(position, space.names, end or 1.0)
    velocity.key = key
    return MovingWall(side, position, velocity, key=key)


def _checked(
    walls: Sequence[MovingWall], boundary: Mapping[str, Conditions], space: Space, end: float
) -> list[MovingWall]:
    """The walls of one axis, with the time at which they meet."""
    axis, times = walls[0].side.axis, np.linspace(0, end, _SAMPLES if end else 1)
    (low, high), name = space.bounds[axis], space.names[axis]

    def gaps_at(times: Array) -> Array:
        ends = [np.full(len(times), low), np.full(len(times), high)]
        for wall in walls:
            ends[wall.side.layer] = in_time(wall.position, space.ndim, times)
        return ends[1] - ends[0]

    gaps, meeting = gaps_at(times), None
    if gaps[0] <= 0:
        raise InputError(f"leaves no room between the two sides of {name} at t = 0", walls[-1].key)
    if (has_met := gaps <= _NARROWEST * np.maximum.accumulate(gaps)).any():
        times, least = times[: has_met.argmax() + 1], _NARROWEST * gaps[: has_met.argmax()].max()
        for _ in range(4):  # each time on a finer scale
            between = np.linspace(times[-2], times[-1], _SAMPLES)
            times = np.append(times[:-2], between[: (gaps_at(between) <= least).argmax() + 1][-2:])
        times = np.append(np.linspace(0, times[-2], _SAMPLES)[:-1], meeting := float(times[-2]))
        sides = (patches_of(boundary, f"{name}_{end}").values() for end in ("low", "high"))
        if not any(
            [(each.kind, each.where, each.reinject) for each in side] == [("absorbing", None, None)] for side in sides
        ):
            cause = f"meets the other side at t = {meeting:.3g}, and neither takes all the mass; end earlier"
            raise InputError(cause, walls[-1].key)
    for wall in walls:
        _require_path(wall, times, space)
    return [wall.with_values(meeting=meeting) for wall in walls]


def _require_path(wall: MovingWall, times: Array, space: Space) -> None:
    """It must stay within its axis's range, and not jump."""
    (low, high), places = space.bounds[wall.side.axis], in_time(wall.position, space.ndim, times)
    slack = 1e-9 * (high - low)
    for first in np.flatnonzero(~((places >= low - slack) & (places <= high + slack))):
        when = f" at t = {times[first]:.3g}" if wall.position.depends_on_time else ""
        raise InputError(
            f"is {places[first]:.6g}{when}, which is outside its axis's range [{low:g}, {high:g}]", wall.key
        )

    def at(spans: Array, shares: Array) -> Array:
        return in_time(wall.position, space.ndim, times[spans] + shares * np.diff(times)[spans]).copy()

    if wall.position.may_jump and len(times) > 1:
        for span in bisect_jumps(at, places[:-1].copy(), places[1:].copy(), slack, kept=0.95).segments:
            raise InputError(
                f"jumps near t = {times[span]:.3g}, which leaves open where the mass goes; smooth it", wall.key
            )
