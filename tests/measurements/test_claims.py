"""The text of a claim, its verdict, and where it is shown."""

import csv
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fpsolve as fp
from fpsolve.diagnostics.claims.quantities import Quantities
from fpsolve.diagnostics.claims.testing import ClaimTester
from fpsolve.expressions.inequality import Inequality
from tests.measurements.helpers import BEST_RATE, THERMODYNAMICS, run, well
from tests.models.helpers import assert_honest, line, write

SIDES = st.sampled_from(["kl", "kl0*exp(-t)", "l1^2/2", "(t >= 1)*mass", "-fisher", "where(t <= 1, 0.1, w2)", "0.3"])
WORDS = ["kl", "kl0", "t", "1", "0", "inf", "log(", "(", ")", "<=", ">=", "<", "=", "-", "/", "^", ",", " ", "not "]


def relaxing(cells, start="gaussian = { mean = [1], std = 1 }"):
    """KL falls at the rate 2."""
    return line(-7, 7, cells), well(temperature=1), f"initial.{start}", "time = { end = 2, frames = 5 }"


def judged(result, text):
    return fp.check(result, claims=text).claims[text]


@pytest.fixture(scope="module")
def tester():
    return ClaimTester(run(*relaxing(60)))


@given(SIDES, SIDES)
def test_a_claim_may_be_read_from_either_side(tester, left, right):
    claim = Inequality(f"{left} <= {right}")
    assert (claim.left.text, claim.right.text, claim.is_at_most) == (left, right, True)
    with np.errstate(all="ignore"):
        one, other, opposite = map(tester, (claim.text, f"{right} ≥ {left}", f"{left} >= {right}"))
    assert (one.verdict, one.value, one.limit) == pytest.approx((other.verdict, other.limit, other.value), nan_ok=True)
    assert one.verdict != "holds" or opposite.verdict == "fails"


@given(*2 * [st.lists(st.sampled_from(WORDS), min_size=1, max_size=4).map("".join)])
def test_any_text_is_refused_or_has_a_verdict(tester, left, right):
    with suppress(fp.InputError), np.errstate(all="ignore"):
        claim = tester(f"{left} <= {right}")
        assert claim.verdict != "undecided" or claim.reason or claim.refinement > 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0 <= kl <= 1", "chain"),
        ("kl =< 1", "between them$"),
        ("kl <= 1)", "brackets"),
        ("gap0 <= 1", "did you mean 'gap'"),
        ("work >= 0", "analysis.thermodynamics"),
        ("kl <= sqrt(t - 1)", "not a number at t = 0.5"),
    ],
)
def test_a_bad_claim_is_told_why(tester, text, words):
    with pytest.raises(fp.InputError, match=words), np.errstate(all="ignore"):
        tester(text)


@pytest.mark.parametrize("cells", [12, 32])
@pytest.mark.parametrize(("rate", "passes"), [(1.99, True), (2.05, False)])
def test_a_coarse_grid_is_undecided_and_the_cells_that_it_asks_for_decide(cells, rate, passes):
    text = f"kl <= exp(-{rate}*t)*kl0"
    coarse = fp.check(run(*relaxing(cells)), rate=rate, claims=text).claims
    assert [claim.verdict for claim in coarse.values()] == ["undecided"] * 2
    assert coarse[text].cells[0] < 300
    assert judged(run(*relaxing(*coarse[text].cells)), text).passed is passes


def test_the_errors_of_chi2_and_w2():
    result = run(*relaxing(60, "gaussian = { mean = [1], std = 0.5 }"))
    mean, variance = np.exp(-result.time), 1 - 0.75 * np.exp(-2 * result.time)
    chi2 = np.exp(mean**2 / (2 - variance)) / np.sqrt(variance * (2 - variance)) - 1
    for name, exact in (("chi2", chi2), ("w2", np.hypot(mean, np.sqrt(variance) - 1))):
        found = Quantities(result).series[name]()
        assert_honest(np.abs(found.values - exact), found.errors, 0.03)


def test_a_point_has_a_distance_but_no_kl():
    result = run(*relaxing(100, "point = [1]"))
    assert judged(result, "kl <= w20^2/(4*t)").verdict == "holds"
    assert "point start" in judged(result, "kl <= kl0").reason


def test_a_result_of_the_first_format_takes_claims():
    result = fp.load(Path(__file__).parents[1] / "format_1" / "well.h5")
    claims = fp.check(result, claims=["kl <= kl0", "free_energy >= free_energy0"]).claims
    assert [claim.verdict for claim in claims.values()] == ["holds", "fails"]


def test_every_measurement_and_any_name_reach_the_page_and_the_table(program):
    case = write(
        *relaxing(30),
        THERMODYNAMICS,
        BEST_RATE,
        'analysis.spectrum = { of = "x", omegas = [0, 1] }\nobservables._place = "x"',
        "check.claims = { '$\\frac{<script>' = '_place >= 0', huge = 'kl <= 1e300*exp(t)' }",
    )
    assert "⟨_place⟩" in program("run", case, "-o", "a.h5")
    program("plot", "a.h5", "-o", "a.html")
    assert "frac{&lt;script&gt;" in Path("a.html").read_text(encoding="utf-8")
    program("export", "a.h5", "-o", "a.csv")
    first = next(csv.DictReader(Path("a.csv").read_text(encoding="utf-8").splitlines()))
    assert float(first["observed__place"]) == pytest.approx(-float(first["mean_velocity_x"]), rel=0.05)
