"""Divergences and their dissipation, against closed forms."""

import json
import math

import numpy as np
import psutil
import pytest
from fpsolve.cases import shapes
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pytest import approx
from scipy.special import erf, ndtr, rel_entr

import fpsolve as fp
from tests.terms.test_own_terms import Flip

NAMES = ("kl", "reverse_kl", "chi2", "hellinger", "total_variation", "jensen_shannon")
FORMULAS = (
    "x*log(x)",
    "-log(x)",
    "(x - 1)^2",
    "(sqrt(x) - 1)^2",
    "abs(x - 1)/2",
    "(x*log(x) - (x + 1)*log((x + 1)/2))/2",
)
HEAT = fp.Equation(beta=1)
FOUR = fp.Grid(x=fp.Axis(0, 4, cells=4))


def line(cells=400, low=-10, high=10, **options):
    return fp.Grid(x=fp.Axis(low, high, cells=cells, **options))


def flow(start, equation=HEAT, grid=None, std=1, **options):
    start = start if isinstance(start, str | fp.Density) else fp.Gaussian(mean=start, std=std)
    return fp.evolve(grid or line(), equation, start, **({"end": 1, "frames": 3} | options))


def shifted(square):
    """The divergences of two Gaussians of one covariance, whose squared Mahalanobis distance is given."""
    return {
        "kl": square / 2,
        "reverse_kl": square / 2,
        "chi2": np.expm1(square),
        "hellinger": -2 * np.expm1(-square / 8),
        "total_variation": erf(np.sqrt(square / 8)),
    }


def assert_shifted(found, square, rel):
    for name, values in shifted(square(found.time)).items():
        assert found.divergence[name] == approx(values, rel=rel), name
        slope = (shifted(square(found.time - 1e-6))[name] - shifted(square(found.time + 1e-6))[name]) / 2e-6
        assert found.dissipation[name] == approx(slope, rel=3 * rel), name


def gaussian_kl(shift, first, second):
    return (first / second + shift**2 / second - 1 - np.log(first / second)) / 2


@pytest.fixture(scope="module")
def heat():
    return flow(0.5), flow(-0.5)


def test_two_heat_flows(heat):
    assert_shifted(fp.compare(*heat), lambda t: 1 / (1 + 2 * t), 1e-3)


@pytest.mark.parametrize(("name", "formula"), list(zip(NAMES, FORMULAS, strict=True)))
def test_a_formula_gives_what_its_name_does(heat, name, formula):
    box, wider = flow("abs(x) < 1", end=0.2), flow("-2 < x < 0.5", end=0.2)
    for pair in (heat, (box, wider), (box, heat[0]), (heat[0], box)):
        found = fp.compare(*pair, f=formula)
        assert found.divergence["f"] == approx(found.divergence[name], rel=1e-6)
        if pair is heat or name != "total_variation":  # which has no slope where the two are equal
            assert found.dissipation["f"] == approx(found.dissipation[name], rel=1e-4)


def test_zeros_follow_the_mathematics():
    half, whole = np.array([1.0, 1, 0, 0]), np.ones(4)
    expected = math.log(2), math.inf, 1, 2 - math.sqrt(2), 0.5, 0.75 * math.log(4 / 3)
    assert [fp.divergence(FOUR, half, whole, name) for name in NAMES] == approx(expected)
    assert [fp.divergence(FOUR, half, half[::-1], name) for name in NAMES[3:]] == approx([2, 1, math.log(2)])
    assert fp.divergence(FOUR, whole, half, lambda x: np.hypot(x, 1)) == approx(math.hypot(0.5, 1) + 0.5)
    assert fp.divergence(FOUR, whole, half, "-x^0.99") == approx(-(0.5**0.99))
    assert fp.divergence(FOUR, whole, half, "log(cosh(x - 1))") == approx(math.log(math.cosh(0.5)) + 0.5)
    assert fp.divergence(FOUR, whole, half, "x^1.01") == math.inf
    assert fp.divergence(FOUR, np.array([1, 1, 1e-9, 0]), half, "chi2") < 1e-9
    assert fp.divergence(FOUR, np.array([1, 1, 3e-9, 0]), half, "kl") == math.inf


def test_round_off_in_the_tails_does_not_count():
    p, q = np.array([1, 2, 1e-13, 1e-200]), np.array([2, 1, 1e-200, 1e-13])
    assert fp.divergence(FOUR, p, q, "chi2") == approx(0.5)


def test_round_off_stays_out_of_the_dissipation():
    found = fp.compare(*(flow(fp.Point(x), grid=line(600, -6, 6), end=0.2) for x in (0.3, -0.3)))
    times = found.time[1:]
    assert found.dissipation["chi2"][1:] == approx(0.18 / times**2 * np.exp(0.18 / times), rel=0.015)


def test_tails_below_round_off_are_found_again():
    grid = line(1000)
    found = fp.compare(flow(3, grid=grid, std=0.4, end=0.3), flow(-3, grid=grid, std=0.4, end=0.3))
    assert found.divergence["kl"] == approx(18 / (0.16 + 2 * found.time), rel=0.01)
    assert found.dissipation["kl"][1:] == approx(36 / (0.16 + 2 * found.time[1:]) ** 2, rel=0.03)
    assert not found.notes


def test_tails_that_cannot_be_found_again_are_owned_up_to():
    drifting = fp.Equation(drift=["0.1*t"], beta=1)
    found = fp.compare(*(flow(mean, drifting, std=0.2, end=0.1, frames=2) for mean in (4, -4)))
    assert "kl is only a lower bound" in found.notes[0]
    variances = 0.04 + 2 * found.time
    assert 20 < found.divergence["kl"][1] < 32 / variances[1]
    assert 0 <= found.dissipation["kl"][1] < 64 / variances[1] ** 2
    flags = found.as_dict()["lower_bound"]
    assert (flags["kl"], flags["hellinger"]) == ([False, True], [False, False])
    assert f"≥{found.divergence['kl'][1]:.5g}" in str(found)


def test_tails_are_found_again_from_a_start_that_is_no_frame():
    for name, mean in (("a.h5", 3), ("b.h5", -3)):
        fp.evolve(line(1000), HEAT, fp.Gaussian(mean=mean, std=0.4), at=[0.05, 0.1], output=name)
    found = fp.compare("a.h5", "b.h5")
    assert found.divergence["kl"] == approx(18 / (0.16 + 2 * found.time), rel=0.01)
    assert not found.lower_bound["kl"].any()
    without = fp.load("b.h5")
    del without.datasets["ends/initial"]
    bounded = fp.compare("a.h5", without)
    assert bounded.lower_bound["kl"].all()
    assert (bounded.divergence["kl"] < found.divergence["kl"]).all()


@given(*[arrays(float, 4, elements=st.just(0.0) | st.floats(1e-3, 1)).filter(np.any)] * 2)
def test_symmetry_and_bounds(p, q):
    kl, reverse, chi2, hellinger, variation, shannon = (fp.divergence(FOUR, p, q, name) for name in NAMES)
    assert kl == approx(rel_entr(p / p.sum(), q / q.sum()).sum())
    assert (reverse, shannon) == approx([fp.divergence(FOUR, q, p, name) for name in ("kl", "jensen_shannon")])
    assert max(2 * variation**2, hellinger) - 1e-12 <= kl <= math.log1p(chi2) + 1e-12


@pytest.mark.parametrize("f", [*NAMES, "x^1.5"])
def test_an_invertible_map_changes_nothing(f):
    def before(mean):
        return lambda x: np.exp(-((x - mean) ** 2) / 2)

    def after(mean):  # under y = sinh x
        return lambda x: before(mean)(np.arcsinh(x)) / np.hypot(1, x)

    image = fp.Grid(x=fp.Axis(edges=np.sinh(np.linspace(-8, 8, 901))))
    expected = fp.divergence(line(1000), before(0.7), before(0), f)
    assert fp.divergence(image, after(0.7), after(0), f) == approx(expected, rel=2e-4)


def test_a_flow_without_noise_changes_nothing():
    found = fp.compare(*(flow(mean, fp.Equation(drift=["-x/2"])) for mean in (0.5, -0.5)))
    for name, value in shifted(1).items():
        assert found.divergence[name] == approx(value, rel=2e-3)
        assert not found.dissipation[name].any()


@pytest.mark.parametrize(
    ("f", "complaint"),
    [
        ("sqrt(x)", "not convex"),
        ("min((x - 1)^2, 1e4)", "not convex"),
        ("(x - 1)^2 + 0.01*sin(20*x)", "not convex"),
        ("x + 1e-6*log(x)", "not convex"),
        ("x > 2", "not convex"),
        ("-log(x - 1)", "must be a number"),
        ("y^2", "unknown name 'y'"),
        ("helinger", "did you mean 'hellinger'"),
        (math.log, "must take an array"),
    ],
)
def test_a_wrong_f_is_refused(f, complaint):
    with pytest.raises(fp.InputError, match=f"^f: .*{complaint}"):
        fp.divergence(FOUR, "1", "x", f)


def test_one_equation_however_it_is_typed():
    x = line().centres[0]
    first = flow(1, fp.Equation(potential="x^2/2", beta=1), title="first")
    for equation in (
        fp.Equation(potential=lambda x: x * x / 2 + 3, temperature=1),
        fp.Equation(potential=x**2 / 2, beta=1),
        fp.Equation(drift=["-x"], diffusion="1"),
        fp.Equation(potential="x^2/4", temperature=0.5, mobility=2),
    ):
        assert_shifted(fp.compare(flow(0, equation), first), lambda t: np.exp(-2 * t), 3e-3)
    for equation in (HEAT, fp.Equation(drift=["-1.001*x"], beta=1), fp.Equation(potential="x^2/2", beta=1, mobility=2)):
        found = fp.compare(first, flow(0, equation))
        assert (found.dissipation, found.reason) == (None, "they follow different equations")


def test_a_diffusion_that_changes_in_time_from_files():
    for name, mean, diffusion in (("a.h5", 0.5, lambda x, t: 1 + t + 0 * x), ("b.h5", -0.5, "t + 1")):
        flow(mean, fp.Equation(drift=["cos(t)"], diffusion=diffusion), line(300, -14, 14), output=name)
    assert_shifted(fp.compare("a.h5", "b.h5"), lambda t: 1 / (1 + 2 * t + t * t), 5e-3)


def test_only_what_is_no_formula_is_stored_as_values():
    described = flow(0.5, fp.Equation(drift=["-x"], diffusion="1 + x^2/100"))
    sampled = flow(-0.5, fp.Equation(drift=["-x"], diffusion=np.vectorize(lambda x: 1 + math.pow(x, 2) / 100)))
    assert not [name for name in described.datasets if name.startswith(("chain/probes", "chain/diffusion"))]
    assert "chain/probes" in sampled
    there, back = fp.compare(described, sampled), fp.compare(sampled, described)
    assert there.dissipation["kl"] == approx(back.dissipation["reverse_kl"])


def test_annealing_dissipates_at_the_temperature_of_each_frame():
    a, b, other = (
        flow(mean, fp.Equation(temperature=text))
        for mean, text in ((0.5, "1 - t/2"), (-0.5, "(2 - t)/2"), (0, "1 - t/3"))
    )
    assert_shifted(fp.compare(a, b), lambda t: 1 / (1 + 2 * t - t * t / 2), 2e-3)
    assert fp.compare(a, other).reason == "they follow different equations"


def test_the_same_equation_on_different_meshes_however_it_is_typed():
    mesh, options = fp.Mesh(*shapes.disc(6)), {"end": 0.01, "frames": 2}
    a = flow("2 + x", fp.Equation(potential="x", beta=1), mesh, **options)
    assert fp.compare(a, flow("1", fp.Equation(drift=[-1, 0], diffusion=1), mesh.refined, **options)).dissipation


def test_jumps_and_sources_leave_the_dissipation_out(heat):
    assert "term of its own (flip)" in fp.compare(heat[0], flow(0, fp.Equation(beta=1, terms=[Flip()]))).reason
    filling = fp.evolve(line(), fp.Equation(beta=1, source=1), end=1, frames=3)
    found = fp.compare(flow("1"), filling)
    assert "B is an open system" in found.reason and found.time.tolist() == [0.5, 1]
    assert found.divergence["total_variation"] == approx(0, abs=1e-9)


def test_a_full_matrix_and_axes_in_another_order():
    axis, matrix, shift = fp.Axis(-7, 7, cells=56), np.array([[1, 0.4], [0.4, 0.5]]), np.array([0.7, -0.3])
    a = flow(shift, fp.Equation(diffusion=matrix.tolist()), fp.Grid(x=axis, y=axis), end=0.4)
    b = flow((0, 0), fp.Equation(diffusion=matrix[::-1, ::-1].tolist()), fp.Grid(y=axis, x=axis), end=0.4)
    assert_shifted(
        fp.compare(a, b),
        lambda ts: np.array([shift @ np.linalg.solve(np.eye(2) + 2 * t * matrix, shift) for t in ts]),
        0.015,
    )


def test_the_identity_with_noise_that_varies_round_a_ring():
    ring, equation = line(200, 0, "2*pi", periodic=True), fp.Equation(drift=["1"], diffusion="1 + cos(x)/2")
    times = {"end": None, "frames": None, "at": [0.299, 0.3, 0.301]}
    found = fp.compare(*(flow(start, equation, ring, **times) for start in ("2 + sin(x)", "2 + cos(2*x)")), f="x^3")
    for name, values in found.divergence.items():
        assert found.dissipation[name][1] == approx((values[0] - values[2]) / 0.002, rel=3e-3)


def test_other_cells_and_times(heat):
    uneven = fp.Grid(x=fp.Axis(edges=10 * np.sinh(np.linspace(-1, 1, 334)) / math.sinh(1)))
    found = fp.compare(heat[0], flow(-0.5, grid=uneven, end=2, frames=9))
    assert found.time.tolist() == [0, 0.5, 1]
    assert_shifted(found, lambda t: 1 / (1 + 2 * t), 2e-3)


def test_a_ring_cut_in_another_place():
    a, b = (flow("2 + cos(x)", grid=line(n, low, low + 2 * np.pi, periodic=True)) for n, low in ((90, 0), (100, -3)))
    assert fp.compare(a, b).divergence["total_variation"].max() < 1e-4


def test_a_density_is_zero_beyond_its_domain():
    whole = flow("1", grid=line(30, 0, 2))
    walled = fp.Equation(potential="where(x < 1, 0, inf)", beta=1)
    for equation, grid in ((HEAT, line(7, 0, 1)), (HEAT, line(50, 0, 1)), (walled, line(30, 0, 2))):
        found = fp.compare(flow("1", equation, grid), whole)
        assert found.divergence["kl"] == approx(math.log(2))
        assert np.isinf(found.divergence["reverse_kl"]).all()
        assert "walls" in found.reason


def test_one_curved_wall_on_two_grids_and_on_meshes():
    def disc(cells):
        return fp.Grid(x=fp.Axis(-1, 1, cells=cells), y=fp.Axis(-1, 1, cells=cells), inside="x^2 + y^2 < 1")

    mesh = fp.Mesh(*shapes.disc(12))
    # For P ∝ 1 + εx on the unit disc, χ² = ε²/4, and it falls at the rate 2ε²D.
    equation, options = fp.Equation(diffusion="0.5 + 0*x"), {"end": 0.01, "frames": 2}
    for first, second in ((disc(40), disc(51)), (mesh, mesh), (mesh, disc(40)), (mesh.refined, mesh)):
        found = fp.compare(flow("1 + x/2", equation, first, **options), flow("1", equation, second, **options))
        assert found.divergence["chi2"][0] == approx(1 / 16, rel=0.03)
        assert found.dissipation["chi2"][0] == approx(1 / 4, rel=0.05)


def test_a_steady_state_stands_at_every_time():
    well = fp.Equation(potential="x^2/2", beta=1)
    steady, moving = fp.steady_state(line(), well), flow(fp.Density(gaussian=fp.Gaussian(mean=1, std=1), mass=3), well)
    found = fp.compare(moving, steady)
    assert_shifted(found, lambda t: np.exp(-2 * t), 3e-3)
    assert "scaled to mass 1" in found.notes[1]
    assert fp.compare(steady, steady).as_dict()["time"] == [None]


def test_where_the_identity_does_not_hold(heat):
    path = fp.geodesic(line(), fp.Gaussian(mean=0.5, std=1), fp.Gaussian(mean=1.5, std=1), frames=3)
    found = fp.compare(path, heat[0])
    assert found.divergence["kl"] == approx(gaussian_kl(found.time, 1, 1 + 2 * found.time), abs=2e-3)
    assert "A is a geodesic" in found.reason
    assert "B loses mass" in fp.compare(heat[0], flow(0, boundary={"x_low": "absorbing"})).reason


def test_an_interrupted_run(heat):
    cut = fp.Result(heat[1].datasets | {"frames_done": np.array(2)}, heat[1].attrs)
    found = fp.compare(heat[0], cut)
    assert found.divergence["kl"] == approx([0.5, 0.25], rel=1e-3)
    assert "B is not complete" in found.notes[0]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"grid": fp.Grid(v=fp.Axis(-10, 10, cells=20))}, "axes differ"),
        ({"grid": line(20, periodic=True)}, "periodic in only one"),
        ({"grid": line(20, 20, 30)}, "no part in common"),
        ({"end": None, "frames": None, "at": [0.3]}, "no two frames are at the same time"),
    ],
)
def test_what_cannot_be_compared_is_refused(heat, options, complaint):
    with pytest.raises(fp.InputError, match=complaint):
        fp.compare(heat[0], flow("1", **options))


def test_frames_are_streamed():
    axis, resident = fp.Axis(-7, 7, cells=140), []
    flow((0, 0), grid=fp.Grid(x=axis, y=axis), end=0.01, frames=200, output="a.h5")  # of 31 MB

    def f(x):
        resident.append(psutil.Process().memory_info().rss)
        return x * x

    assert fp.compare("a.h5", "a.h5", f).divergence["f"] == approx(1)
    assert max(resident) - resident[len(resident) // 4] < 15e6


def test_the_program(program, heat):
    heat[0].save("a.h5")
    flow("abs(x) < 1").save("b.h5")
    found = json.loads(program("compare", "a.h5", "b.h5", "--f", "-log(x)", "--json"), parse_constant=pytest.fail)
    assert found["divergence"]["kl"][0] is None
    assert found["divergence"]["f"] == approx(found["divergence"]["reverse_kl"])
    assert list(found["dissipation"]) == [*NAMES, "f"]
    assert " inf " in program("compare", "a.h5", "b.h5")
    assert "not convex" in program("compare", "a.h5", "b.h5", "--f", "log(x)", status=2)
    assert "c.h5" in program("compare", "a.h5", "c.h5", status=2)


@pytest.mark.parametrize(
    ("grids", "shift"),
    [
        ((line(180, -18, 18),) * 2, 2),
        ((line(100, -14, 14), line(230, -14, 14)), 1),
        ((fp.Grid(x=fp.Axis(-8, 8, cells=160), y=fp.Axis(-8, 8, cells=160)),) * 2, 1),
    ],
    ids=["far-tails", "two-grids", "sampled"],
)
def test_each_divergence_has_an_error(grids, shift):
    times = np.array([0, 0.3]) + (shift - 1)
    starts = (fp.Gaussian(mean=[x, 0][: len(grids[0].shape)], std=0.9) for x in (shift, -shift))
    runs = (fp.evolve(grid, HEAT, start, at=times) for grid, start in zip(grids, starts, strict=True))
    found, square = fp.compare(*runs, f="x^1.5 - 1"), 4 * shift**2 / (0.81 + 2 * times)
    for name, values in (shifted(square) | {"f": np.expm1(3 * square / 8)}).items():
        miss = np.abs(found.divergence[name] - values)
        assert np.all(miss < 2 * found.error[name] + 1e-7 * values), name
        assert found.error[name][-1] < (30 * miss[-1] if name in ("chi2", "kl") else 0.1 * values[-1]), name


def test_tails_that_are_steeper_than_the_bulk_shows():
    runs = [fp.evolve(line(50, -0.5, 0.5), HEAT, start, at=[0, 0.001]) for start in ("x < -0.18", "x > -0.3")]
    x = (np.arange(10_000) + 0.5) / 10_000 - 0.5
    p, q = ndtr((-0.18 - x) / 0.002**0.5) / 0.32, ndtr((x + 0.3) / 0.002**0.5) / 0.8
    found = fp.compare(*runs)
    miss = abs(found.divergence["kl"][1] - rel_entr(p, q).mean())
    assert miss / 2 < found.error["kl"][1] < 10 * miss
    assert found.error["kl"][0] == np.inf


def test_errors_in_json_and_text():
    found = fp.compare(*(fp.evolve(line(100), HEAT, fp.Point(x), at=[0, 1]) for x in (-0.5, 0.5)))
    assert json.loads(json.dumps(found.as_dict()))["error"]["kl"] == [None, found.error["kl"][1]]
    assert f"{found.divergence['kl'][1]:.5g}±{found.error['kl'][1]:.0e}" in str(found)


def test_the_frames_of_geodesics_are_compared_within_their_errors():
    ends = [fp.Gaussian(mean=mean, std=1) for mean in (0, 1, -1)]
    paths = (fp.geodesic(line(100, -8, 8), ends[0], end, frames=3) for end in ends[1:])
    found = fp.compare(*paths)
    assert np.all(np.abs(found.divergence["kl"] - [0, 0.5, 2]) <= found.error["kl"] + 1e-9)
    assert found.error["kl"].max() < 0.1
