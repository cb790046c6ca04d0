"""Testing a result against what must hold."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike

import numpy as np

from fpsolve.diagnostics.claims.testing import judge_claims, with_cells
from fpsolve.diagnostics.report import Report, Verdict
from fpsolve.errors import InputError, located
from fpsolve.problems.loading import opened
from fpsolve.problems.registry import problem_of
from fpsolve.results.result import Result
from fpsolve.runtime.threads import serial_blas


def check(
    result: Result | str | PathLike[str],
    *,
    rate: float | str | None = None,
    claims: str | Sequence[str] | Mapping[str, str] = (),
) -> Report:
    """Test a result against the identities and bounds that must hold, recomputing everything from its densities.

    Every result is tested for its mass balance, its positivity and its resolution. A relaxation to a steady state q
    gets the KL check too::

        ½‖P − q‖₁² ≤ KL(P‖q)              Pinsker
        d KL/dt = −β² I(P‖q) ≤ 0          the H-theorem, with the Fisher information I
        KL(t) ≤ exp(−2λt) KL(0)           Bakry–Émery, if ∇²φ ⪰ λ > 0; also Holley–Stroock and the spectral bound
        W₂² ≤ (2β²/λ) KL                  Talagrand
        KL ≤ W₂ √I − λW₂² / (2β²)         HWI

    A theorem whose conditions do not hold is not applied, and its verdict says why.

    Parameters
    ----------
    result : Result or path
        It need not be complete.
    rate : float or str, optional
        Claims KL(t) ≤ exp(−rate·t) KL(0), as ``[check] rate`` does. A formula may use `beta`.
    claims : str, sequence or mapping, optional
        Inequalities such as ``"kl <= 3*exp(-t)*kl0"``, beside those of the case. Unless a mapping names them, each
        has its text for its name.

    Returns
    -------
    Report
        A verdict for each check, and the decay rates with their errors.

    Raises
    ------
    InputError
        If the file is no result, or if a claim is malformed, or is about something that the result lacks.

    Examples
    --------
    A shifted Gaussian in a harmonic well makes Bakry–Émery an equality.

    >>> grid, well = fp.Grid(x=fp.Axis(-7, 7, cells=200)), fp.Equation(potential="x^2/2", beta=1)
    >>> result = fp.evolve(grid, well, fp.Gaussian(mean=1, std=1), end=2, frames=11)
    >>> decay = fp.check(result).checks["kl_decay"]
    >>> print(decay.passed, decay.theorem, f"{decay.rate:.2f}")
    True Bakry–Émery 2.00
    >>> fp.check(result, rate=2.1).passed
    False
    >>> fp.check(result, claims={"Talagrand": "w2^2 <= 2*kl"}).claims["Talagrand"].verdict
    'tight'
    """
    result = opened(result)
    claim = result.attrs.get("claimed_rate") if rate is None else _as_number(rate, result)
    with serial_blas(), np.errstate(invalid="ignore", over="ignore"):
        judged = judge_claims(result, _named(claims))
        report = problem_of(result).check(result, claim)
    claimed = report.checks.get("claimed_rate", Verdict.skipped(f"a {result.attrs['kind']} has no steady state"))
    if claim is not None and claimed.value is None:
        if rate is not None:
            raise InputError(f"cannot be tested: {claimed.reason}", "rate")
        report.checks["claimed_rate"] = Verdict(False, reason=f"it cannot be tested: {claimed.reason}")
    status, frames = str(result.attrs["status"]), int(result.frames_done)
    judged = {name: with_cells(result, each) for name, each in (report.claims | judged).items()}
    return replace(report, status=status, frames=frames, is_cut="cut_sides" in result.attrs, claims=judged)


def _named(claims: str | Sequence[str] | Mapping[str, str]) -> dict[str, str]:
    texts = [claims] if isinstance(claims, str) else list(claims.values() if isinstance(claims, Mapping) else claims)
    if not all(isinstance(text, str) for text in texts):
        raise InputError('each must be text, such as "kl <= kl0"', "claims")
    return dict(zip(map(str, claims if isinstance(claims, Mapping) else texts), texts, strict=True))


def _as_number(rate: float | str, result: Result) -> float:
    from fpsolve.config.options import to_number, using_parameters  # the case's models load slowly

    beta = math.sqrt(result.attrs.get("temperature", 0))
    with located("rate"), using_parameters({"beta": beta} if beta else {}):
        return to_number(rate)
