"""From a claim's text and a result to its verdict."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from fpsolve.diagnostics.claims.judging import SAFETY, Claim, Sides, judge
from fpsolve.diagnostics.claims.quantities import NEEDS, Quantities, Quantity
from fpsolve.errors import InputError, located, suggestion
from fpsolve.expressions.formula import FUNCTIONS
from fpsolve.expressions.inequality import QUANTITIES, Inequality
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array


class ClaimTester:
    """Each quantity is worked out once, if a claim needs it."""

    def __init__(self, result: Result) -> None:
        self._result, self._parameters = result, result.stated("parameters") or {}
        self._quantities = quantities = Quantities(result)
        every = quantities.series | quantities.constants
        self._quantity = cache(lambda name: every[name]())

    def parsed(self, text: str) -> Inequality:
        """Raises InputError if it is malformed, or about something that the result lacks."""
        claim, series = Inequality(text, self._parameters), self._quantities.series
        known = [*series, *(f"{name}0" for name in series), *self._quantities.constants]
        known += ["t"] if "time" in self._result else []
        for name in sorted((claim.left.words | claim.right.words) & self._parameters.keys()):
            if name.removesuffix("0") in (*QUANTITIES, "gap") and name in known:
                raise InputError(f"'{name}' is both a parameter and a quantity of the result; rename the parameter")
        for name in sorted(claim.variables.difference(known)):
            if need := name.removesuffix("0") not in known and NEEDS.get(name.removesuffix("0")):
                is_w2 = name.startswith("w2") and "kl" in series
                raise InputError(
                    f"the result has no '{name}', which needs {'one state on Cartesian axes' if is_w2 else need}"
                )
            if name in FUNCTIONS:
                raise InputError(f"'{name}' is a function; write {name}(…)")
            raise InputError(
                f"'{name}' is no quantity, observable or parameter; {suggestion(name, [*known, *self._parameters])}"
            )
        for name in sorted(self._quantities.not_stored & {each.removesuffix("0") for each in claim.variables}):
            raise InputError(f"'{name}' is worked out from fields on the whole grid, but {self._result.why_not_stored}")
        return claim

    def __call__(self, text: str) -> Claim:
        claim, time = self.parsed(text), self._quantities.time
        if not len(time):
            return Claim(text, "undecided", reason="no frame is finished")
        every = self._quantities.series.keys() | self._quantities.constants.keys()
        used = {name: self._quantity(name if name in every else name[:-1]) for name in claim.variables - {"t"}}
        is_first = {name: name not in every for name in used}
        values = {name: each.values[0] if is_first[name] else each.values for name, each in used.items()}

        def sides(variables: Mapping[str, Array]) -> tuple[Array, Array]:
            left, right = (np.zeros(len(time)) + side({"t": time, **variables}) for side in (claim.left, claim.right))
            return left, right

        def change(name: str, quantity: Quantity, error: Array | float) -> Array:
            """Of the margin, if this one name is off by so much either way."""
            error = np.ravel(error)[0] if is_first[name] else error
            moved = (np.maximum(values[name] + sign * error, quantity.least) for sign in (-1, 1))
            return np.fmax(*(np.abs(np.subtract(*sides(values | {name: each})) - (left - right)) for each in moved))

        left, right = sides(values)
        estimate, noise = np.zeros(len(time)), 1e-14 * np.nan_to_num(np.abs(left) + np.abs(right), posinf=0)
        for name, each in used.items():
            estimate += change(name, each, SAFETY * each.errors) / SAFETY
            noise += np.nan_to_num(change(name, each, each.noise), posinf=np.inf)
        is_sound = np.all([np.isfinite(np.zeros(len(time)) + each) for each in (*values.values(), 0)], axis=0)
        is_void = np.isnan(left) | np.isnan(right)
        for frame in np.flatnonzero(is_void & is_sound)[int(is_void[0] and is_sound[0] and len(time) > 1) :]:
            raise InputError(f"a side is not a number at t = {time[frame]:.6g}")
        if is_void[0] and is_sound[0]:  # as 0/0, which says nothing
            left[0] = right[0] = 0
        return judge(
            text, Sides(time, left, right, estimate, noise, claim.is_at_most, (claim.left.text, claim.right.text))
        )


def stated_claims(result: Result) -> dict[str, str]:
    """Those of the case, by name."""
    return result.stated("check", "claims") or {}


def require_testable(result: Result) -> None:
    """Whether a run will have all that its claims are about shows before its first frame."""
    tester = ClaimTester(result)
    for name, text in stated_claims(result).items():
        with located(f"check.claims.{name}"):
            tester.parsed(text)


@np.errstate(all="ignore")
def judge_claims(result: Result, added: Mapping[str, str]) -> dict[str, Claim]:
    """Those of the case, and the `added` ones."""
    keyed = {name: (f"check.claims.{name}", text) for name, text in stated_claims(result).items()}
    keyed |= {name: (f"claim {name[:60]!r}", text) for name, text in added.items()}
    if keyed and result.attrs["kind"] != "evolution":
        raise InputError(f"a {result.attrs['kind']} has nothing that a claim can be about", "claim")
    tester, claims = ClaimTester(result) if keyed else None, {}
    for name, (key, text) in keyed.items():
        assert tester
        with located(key):
            claims[name] = tester(text)
    return claims


def with_cells(result: Result, claim: Claim) -> Claim:
    """With those that would decide it."""
    if claim.refinement == 1:
        return claim
    space = result.whole_cells
    factor = claim.refinement ** (space.dimension if result.on_mesh else 1)
    counts = (count * factor for count in space.shape)
    return replace(claim, cells=tuple(int(float(f"{math.ceil(1.05 * count):.2g}")) for count in counts))
