"""The verdicts of `check`, as objects, JSON and text."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fpsolve.diagnostics.claims.judging import SAFETY, Claim
from fpsolve.results.formatting import printable, with_error
from fpsolve.runtime.arrays import Array

# Each theorem's key in JSON, and its name in print.
THEOREMS = {"bakry_emery": "Bakry–Émery", "holley_stroock": "Holley–Stroock", "spectral": "spectral bound"}
TRANSPORT_INEQUALITIES = ("talagrand", "hwi", "w2_contraction")
_KL_CHECKS = ("kl_monotone", "pinsker", "dissipation", "kl_decay", "claimed_rate", "energy_monotone")


@dataclass(frozen=True)
class Verdict:
    """`value` against `limit`, at the frame where they come closest. `passed` is None, with a `reason`, where the
    check does not apply. The limit is a ceiling unless the `details`, which are attributes too, have `is_floor`."""

    passed: bool | None
    value: float | None = None
    limit: float | None = None
    reason: str | None = None
    details: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def skipped(cls, reason: str, **details: Any) -> "Verdict":
        return cls(None, reason=reason, details=details)

    @classmethod
    def untested(cls, needs: str, why_not_stored: str, **details: Any) -> "Verdict":
        """Of a check that applies, but `needs` what the result does not store."""
        return cls.skipped(f"it needs {needs}, but {why_not_stored}", not_stored=True, **details)

    def from_series(self) -> "Verdict":
        """The same, marked as resting on numbers that the run measured, and that could not be recomputed."""
        return self if self.value is None else replace(self, details=self.details | {"recomputed": False})

    @classmethod
    def at_most(cls, values: Array, limits: Array | float, times: Array, **details: Any) -> "Verdict":
        """Passes if every value is within its limit. NaN is not."""
        limits = np.broadcast_to(limits, values.shape)
        with np.errstate(all="ignore"):
            held = values <= limits
            worst = int(np.lexsort((np.nan_to_num(values / np.maximum(limits, 1e-300)), ~held))[-1])
        details = {"time": float(times[worst]), **details}
        return cls(bool(held.all()), float(values[worst]), float(limits[worst]), details=details)

    @classmethod
    def at_least(cls, value: float, limit: float, **details: Any) -> "Verdict":
        """Passes if the value is on or above this floor. NaN is not."""
        return cls(bool(value >= limit), float(value), limit, details={"is_floor": True, **details})

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["details"][name]
        except KeyError:
            raise AttributeError(name) from None

    def describe(self) -> str:
        unknown = "n/a" if self.value is None else "open"
        return f"{unknown if self.passed is None else 'ok' if self.passed else 'FAIL':<6}{self.measured()}"

    def measured(self) -> str:
        if self.value is None:
            return str(self.reason)
        when = f" at t = {self.details['time']:.4g}" if "time" in self.details else ""
        subject = f"{self.details['quantity']} is " if "quantity" in self.details else ""
        if "rate" in self.details:
            subject = f"{self.bound()}: "
        side = "floor" if self.details.get("is_floor") else "ceiling"
        why = f"; {self.reason}" if self.reason else ""
        return f"{subject}{self.value:.4g}{when}, against a {side} of {self.limit:.4g}{why}"

    def bound(self) -> str:
        """The bound on KL that this verdict is about, whole. Its prefactor is rounded up, so that it stays true."""
        prefactor = self.details.get("prefactor", 1)
        factor = "" if prefactor == 1 else f"{prefactor * 1.0005:.4g} "
        return f"KL(t) ≤ {factor}exp(−{self.details['rate']:.4g} t) KL(0)"


def without_kl(reason: str) -> dict[str, Verdict]:
    """Every part of the KL check, as one that does not apply."""
    checks = dict.fromkeys(_KL_CHECKS + TRANSPORT_INEQUALITIES, Verdict.skipped(reason))
    return checks | {"kl_decay": Verdict.skipped(reason, rate=None, prefactor=None, theorem=None)}


@dataclass(frozen=True)
class Report:
    """What `check` found. It prints as text, and is true if no check failed and every claim was borne out.

    Attributes
    ----------
    checks : dict
        A verdict by each check's name. It has `passed`, which is None with a `reason` where the check does not apply,
        and the `value` and `limit` of the frame that came closest to failing.
    claims : dict
        By each claim's name, its `verdict`: ``"holds"``, ``"tight"``, ``"undecided"`` or ``"fails"``. It also has the
        `time`, `value`, `limit` and `error` of the frame that decides, and the `cells` that an undecided one needs.
    best_rate, best_rate_error : float or None
        The log-Sobolev constant, if the run found it, and its error.
    rate_beta_always_holds : bool or None
        Whether KL(t) ≤ exp(−βt) KL(0) holds from every start. It is None if the best rate does not tell.
    worst_start : str
        Where the start lies that shows the best rate.
    fitted_rate, fitted_rate_error : float or None
        The slope of −log KL at late times, and its distance from the rate at long times.
    spectral_gap, spectral_gap_error : float or None
        The least decay rate γ > 0 of the generator, and its error. KL ends up decaying as exp(−2γt).
    rate_beta_holds : bool or None
        Whether ½‖P − q‖₁² ≤ KL(t) ≤ exp(−βt) KL(0) held. That is no theorem, and fails nothing.
    beta : float or None
        The noise amplitude in that claim.
    curves : dict
        KL, Pinsker's lower bound and the upper bounds at each frame, for figures.
    status : str
        That of the run.
    frames : int
        How many finished frames were checked.
    is_cut : bool
        Whether the theorems were applied to a cut of an infinite range.

    Examples
    --------
    >>> grid = fp.Grid(x=fp.Axis(0, 1, cells=20))
    >>> report = fp.check(fp.evolve(grid, fp.Equation(beta=1, source=1, killing=2), end=1))
    >>> bool(report), report.checks["mass"].passed, report.checks["pinsker"].reason
    (True, True, 'it is an open system, which may gain mass, so there is no KL')
    """

    checks: dict[str, Verdict]
    fitted_rate: float | None = None
    spectral_gap: float | None = None
    rate_beta_holds: bool | None = None
    beta: float | None = None
    curves: dict[str, Array] = field(default_factory=dict, repr=False)
    status: str = "complete"
    frames: int = 0
    fitted_rate_error: float | None = None
    spectral_gap_error: float | None = None
    is_cut: bool = False
    claims: dict[str, Claim] = field(default_factory=dict)
    best_rate: float | None = None
    best_rate_error: float | None = None
    worst_start: str = ""

    def __bool__(self) -> bool:
        return self.passed

    @property
    def passed(self) -> bool:
        """Whether no check failed, and no claim failed or is undecided. A check that does not apply fails nothing."""
        return not (self.failed or self.undecided)

    @property
    def failed(self) -> list[str]:
        """The names of the checks and the claims that failed."""
        claims = {name: claim for name, claim in self.claims.items() if name != "rate" or not self._has_rate}
        checks = [name for name, verdict in self.checks.items() if verdict.passed is False]
        return checks + [name for name, claim in claims.items() if claim.passed is False]

    @property
    def undecided(self) -> list[str]:
        """The names of such claims."""
        return [name for name, claim in self.claims.items() if claim.passed is None]

    @property
    def untested(self) -> list[str]:
        """The names of the checks and the bounds that need what the result does not store."""
        bounds = self.checks["kl_decay"].details.get("bounds", {}) if "kl_decay" in self.checks else {}
        return [name for name, verdict in (self.checks | bounds).items() if verdict.details.get("not_stored")]

    @property
    def not_recomputed(self) -> list[str]:
        """The names of the checks that rest on the run's own series, since the frames were not stored."""
        return [name for name, verdict in self.checks.items() if verdict.details.get("recomputed") is False]

    @property
    def caveats(self) -> list[str]:
        """Those two lists as sentences. There are none if the result stores every frame."""
        named = {
            "Taken from the run's own series, and not recomputed from frames": self.not_recomputed,
            "Not tested, since the result does not store enough": self.untested,
        }
        return [f"{words}: {', '.join(names)}." for words, names in named.items() if names]

    @property
    def exit_status(self) -> int:
        """That of the command: 1 if anything failed, or else 3 if a claim is undecided."""
        return 1 if self.failed else 3 if self.undecided else 0

    @property
    def rate_beta_always_holds(self) -> bool | None:
        if (
            self.best_rate is None
            or not self.beta
            or abs(self.best_rate - self.beta) <= SAFETY * (self.best_rate_error or 0)
        ):
            return None
        return self.best_rate > self.beta

    @property
    def _has_rate(self) -> bool:
        """Whether the claim `rate` is the check `claimed_rate`."""
        return "claimed_rate" in self.checks and "verdict" in self.checks["claimed_rate"].details

    def as_dict(self) -> dict[str, Any]:
        """Convert it to what ``check --json`` prints.

        Returns
        -------
        dict
            JSON has no inf or NaN, so those are None.
        """
        rates = ("fitted_rate", "fitted_rate_error", "spectral_gap", "spectral_gap_error")
        best = ("best_rate", "best_rate_error", "rate_beta_always_holds") if self.best_rate is not None else ()
        names = ("passed", *rates, *best, "rate_beta_holds", "status", "frames", "checks", "claims")
        names += ("not_recomputed", "untested") if self.caveats else ()
        return {name: json_ready(getattr(self, name)) for name in names}

    def __str__(self) -> str:
        unfinished = f"This run is not complete: its status is {self.status}, with {self.frames} finished frames.\n"
        lines = [] if self.status == "complete" else [unfinished]
        for name, verdict in self.checks.items():
            lines.append(f"{name:<18}{verdict.describe()}")
            lines += [f"  {THEOREMS[key]:<16}{v.describe()}" for key, v in verdict.details.get("bounds", {}).items()]
        lines += ["", "Claims"] if self.claims else []
        for name, claim in self.claims.items():
            title = claim.text if name == claim.text else f"{name}: {claim.text}"
            lines += [f"  {claim.verdict:<11}{printable(title)}", f"{'':<13}{claim.measured()}"]
        named = {"FAILED": self.failed, "UNDECIDED": self.undecided}
        outcome = [printable(f"{word}: {', '.join(names)}") for word, names in named.items() if names]
        success = "All checks passed that could be tested." if self.untested else "All checks passed."
        return "\n".join([*lines, "", *self.rates(), *self.caveats, *(outcome or [success])])

    def rates(self) -> list[str]:
        """State the fitted and the proved rates of KL's decay.

        Returns
        -------
        list of str
            Lines of text, which are none where there is no KL.
        """
        if "kl_decay" not in self.checks or not (self.curves or self.spectral_gap or self.beta):
            return self._best_rate_lines()
        decay = self.checks["kl_decay"]
        proved = f"{decay.bound()} ({decay.theorem})" if decay.details.get("theorem") else "no rate"
        unknown = "undecided on these cells" if "rate_beta" in self.curves else "not tested"
        held = {True: "held", False: "did not hold (it is not a theorem)", None: unknown}[self.rate_beta_holds]
        fitted = _rate_text(self.fitted_rate, self.fitted_rate_error)
        lines = [
            f"KL decay rate: fitted {fitted}; spectral gap {_rate_text(self.spectral_gap, self.spectral_gap_error)}",
            f"Proved{' within the cut, though perhaps not beyond' if self.is_cut else ''}: {proved}",
        ]
        if self.beta:
            lines.append(f"½‖P − q‖₁² ≤ KL(t) ≤ exp(−βt) KL(0) with β = {self.beta:.4g}: {held}")
        return lines + self._best_rate_lines()

    def _best_rate_lines(self) -> list[str]:
        if self.best_rate is None:
            return []
        rate = _rate_text(self.best_rate, self.best_rate_error)
        answers = {
            True: "holds from every start",
            False: f"does not hold from every start: it fails from worst_start, {self.worst_start}",
            None: "may or may not hold from every start, since α is within its error of β",
        }
        lines = [f"Computed: KL(t) ≤ exp(−αt) KL(0) from every start, at best with α = {rate}"]
        return [*lines, f"KL(t) ≤ exp(−βt) KL(0) {answers[self.rate_beta_always_holds]}"] if self.beta else lines


def _rate_text(rate: float | None, error: float | None) -> str:
    return "unknown" if rate is None else with_error(rate, error, digits=4)


def json_ready(value: Any) -> Any:
    """JSON has no inf or NaN, so those become None."""
    if isinstance(value, np.ndarray):
        return [json_ready(item) for item in value.tolist()]
    if isinstance(value, Claim):
        value = value.as_dict()
    if isinstance(value, Verdict):
        reason = {"reason": value.reason} if value.reason else {}
        value = {"passed": value.passed, "value": value.value, "limit": value.limit, **reason, **value.details}
    if isinstance(value, dict):
        return {key: json_ready(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
