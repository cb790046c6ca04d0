"""Steady states, decay rates, passage times and committors, against closed forms and quadrature."""

import numpy as np
import pytest
import scipy.integrate
from pytest import approx

import fpsolve as fp
from fpsolve.stationary.spectral_gap import spectral_gap
from fpsolve.stationary.steady_state import steady_masses
from tests import exact
from tests.fluxes.test_drift import BOTH_ENDS, box
from tests.stationary.test_open_system import scheme_of


def ring(cells):
    return fp.Grid(x=fp.Axis(0, "2*pi", cells=cells, periodic=True))


def double_well(x):
    return (x**2 - 1) ** 2


def miss(result, density):
    return np.sum(np.abs(result.equilibrium - density / np.sum(density * result.volume)) * result.volume)


@pytest.mark.parametrize("temperature", [0.3, 0.02])
def test_the_current_round_a_tilted_ring(temperature):
    x, way = np.linspace(0, 2 * np.pi, 600, endpoint=False)[:, None], np.linspace(0, 2 * np.pi, 2001)
    resistance = scipy.integrate.simpson(np.exp((np.cos(x) - np.cos(x + way) - 0.3 * way) / temperature), x=way).mean()
    current = -temperature * np.expm1(-0.6 * np.pi / temperature) / (2 * np.pi * resistance)
    result = fp.steady_state(ring(800), fp.Equation(potential="-cos(x)", drift=0.3, temperature=temperature))
    assert result.current[:, 0] / current == approx(1, rel=1e-3)


@pytest.mark.parametrize(("axes", "cells"), [("xy", 64), ("xyz", 40)])
def test_a_steady_state_that_turns(axes, cells):
    result = fp.steady_state(box(cells, 5.5, axes), fp.Equation(drift=["y - x", "-x - y", "-z"][: len(axes)], beta=1))
    points = exact.points(result)
    gaussian = exact.normal(points, 0, np.eye(len(axes)))
    assert result.equilibrium_error == approx(miss(result, gaussian), rel=0.2)
    assert result.current[..., 0] == approx(points[..., 1] * gaussian, abs=0.02 * gaussian.max())


def test_aggregation_keeps_populations_behind_a_barrier_and_in_separate_regions():
    grid = fp.Grid(**box(40, 1.6, "xyz").axes, inside="abs(y) > 0.17")
    equation = fp.Equation(drift=["-4*x*(x^2 - 1) - 0.02", "-y", "-z"], diffusion=0.02)
    result = fp.steady_state(grid, equation, "1 + 2*(y > 0)")
    x, y, z = grid.centres
    assert miss(result, np.exp(-(double_well(x) + 0.02 * x + y**2 / 2 + z**2 / 2) / 0.02) * (1 + 2 * (y > 0))) < 1e-8


def test_a_steady_state_too_large_to_factorise_is_stepped_to():
    scheme = scheme_of(box(48, 6), fp.Equation(drift=["y", "-x - y"], diffusion=[0, 1]))
    masses, _ = steady_masses(scheme, np.full(48**2, 48.0**-2), "iterative")
    assert np.abs(masses - exact.normal(scheme.space.flat_points, 0, np.eye(2)) * scheme.space.volumes).sum() < 0.01


def test_rates_near_overflow_still_give_a_steady_state():
    assert fp.steady_state(ring(100), fp.Equation(drift=[1e300], beta=1)).equilibrium == approx(1 / (2 * np.pi))


def test_an_ito_diffusion_gathers_mass_where_it_is_weak():
    assert fp.steady_state(box(20, 1, "x"), fp.Equation(diffusion="1 + 3*(x > 0)")).equilibrium[[0, -1]] == approx(
        [0.8, 0.2]
    )
    scale = "(2 + sin(x + y))"
    result = fp.steady_state(box(48, 1), fp.Equation(diffusion=[[scale, f"{scale}/2"], [f"{scale}/2", scale]]))
    assert miss(result, 1 / (2 + np.sin(exact.points(result).sum(axis=-1)))) < 3e-4


@pytest.mark.parametrize(
    ("equation", "rates"),
    [
        ({"potential": "(x^2 + y^2)/2", "beta": 1}, [0, 1, 1, 2, 2, 2]),
        ({"drift": ["4*y - x", "-4*x - y"], "beta": 1}, [0, 1 + 4j, 1 - 4j]),  # although 2 and 4 are nearer to 0
        ({"drift": ["y", "-x - y"], "diffusion": [0, 1]}, [0, 0.5 + 0.866j, 0.5 - 0.866j]),
    ],
)
def test_the_slowest_rates(equation, rates):
    result = fp.steady_state(box(72, 5.5), fp.Equation(**equation), analysis=fp.Analysis(eigenvalues=len(rates)))
    assert result.eigenvalues + 1j * result.frequencies == approx(rates, rel=0.01)
    assert (np.abs(result.eigenvalues - np.real(rates)) <= 2 * result.eigenvalues_error).all()
    assert result.modes[0] == approx(result.equilibrium, abs=1e-8)


def test_a_cluster_of_rates_behind_barriers():
    result = fp.steady_state(
        ring(1200), fp.Equation(potential="cos(6*x)", temperature=0.04), analysis=fp.Analysis(eigenvalues=7)
    )
    hop = 1 / (2 * exact.passage_time(lambda x: np.cos(6 * x), 0.04, 0, np.pi / 6, np.pi / 3))
    assert result.eigenvalues[:6] / hop == approx([0, 1, 1, 3, 3, 4], rel=5e-3)
    assert result.eigenvalues[6] > 30


def test_the_mode_of_a_well_that_is_almost_never_visited():
    equation = fp.Equation(potential="(x^2 - 1)^2 + 0.3*x", temperature=0.005)
    result = fp.steady_state(box(800, 1.5, "x"), equation, analysis=fp.Analysis(eigenvalues=2))
    assert result.eigenvalues[1] * exact.passage_time(lambda x: double_well(x) - 0.3 * x, 0.005, -1.5, -1, 1) == approx(
        1, rel=5e-3
    )
    assert np.abs((result.modes[1] * result.volume).reshape(2, -1).sum(axis=1)) == approx(0.5)


def test_rates_under_a_drift_so_strong_that_the_operator_is_far_from_normal():
    grid, equation = fp.Grid(x=fp.Axis(0, 1, cells=2000)), fp.Equation(drift=100, diffusion=1)
    result = fp.steady_state(grid, equation, boundary=BOTH_ENDS, analysis=fp.Analysis(eigenvalues=3))
    assert result.eigenvalues == approx(2500 + np.pi**2 * np.array([1, 4, 9]), rel=1e-4)


@pytest.mark.parametrize("temperature", [0.25, 0.02])
def test_a_rate_and_its_error(temperature):
    equation, sets = (
        fp.Equation(drift="-4*x*(x^2 - 1)", diffusion=temperature),
        fp.Analysis(source="x < -0.9", target="x > 0.9"),
    )
    result = fp.steady_state(box(333, 1.8, "x"), equation, analysis=sets)
    rate = 1 / exact.passage_time(double_well, temperature, -1.8, -0.9, 0.9)
    assert result.rate / rate == approx(1, rel=3e-3)
    assert result.rate_error / abs(result.rate - rate) == approx(1, rel=0.2)


def test_a_rate_out_of_equilibrium():
    """With so little noise, all the flow passes from source to target, and takes a time of 3 from one to the other."""
    sets = fp.Analysis(source="0.5 < x < 1", target="3.5 < x < 4")
    assert fp.steady_state(ring(400), fp.Equation(drift=1, diffusion=0.02), analysis=sets).rate == approx(
        1 / 3, rel=2e-3
    )


def test_kramers_rate_with_inertia():
    grid = fp.Grid(x=fp.Axis(-1.7, 1.7, cells=150), v=fp.Axis(-2.2, 2.2, cells=150))
    equation = fp.Equation(drift=["v", "-4*x*(x^2 - 1) - 2*v"], diffusion=[0, 0.2])
    result = fp.steady_state(grid, equation, analysis=fp.Analysis(source="x < -0.8", target="x > 0.8"))
    assert result.rate == approx((5**0.5 - 1) / 2**0.5 / np.pi * np.exp(-10), rel=0.05)
    assert result.committor == approx(1 - result.committor[::-1, ::-1], abs=1e-6)


def test_round_sets_are_met_at_second_order():
    errors = []
    for cells in (50, 100):
        sets = fp.Analysis(source="x^2 + y^2 < 0.25", target="x^2 + y^2 > 4")
        result = fp.steady_state(box(cells, 2.1), fp.Equation(beta=1), analysis=sets)
        radius = np.linalg.norm(exact.points(result), axis=-1)
        assert result.passage_time == approx(np.maximum(1 - radius**2 / 4, 0), abs=2 / cells**2)
        errors.append(np.abs(result.committor - np.clip(np.log(2 * radius) / np.log(4), 0, 1)).mean())
        assert 1 < result.committor_error / errors[-1] < 4
    assert np.log2(errors[0] / errors[1]) == approx(2, abs=0.15)


def test_a_full_matrix_is_of_second_order_at_absorbing_edges():
    for cells in (16, 32):
        grid = fp.Grid(x=fp.Axis(0, 1, cells=cells), y=fp.Axis(0, 1, cells=cells, periodic=True))
        result = fp.steady_state(
            grid, fp.Equation(drift=[1, 0.3], diffusion=[[0.5, 0.4], [0.4, 0.5]]), boundary=BOTH_ENDS
        )
        assert result.passage_time[:, 0] == approx(
            np.expm1(-2 * result.x) / np.expm1(-2) - result.x, abs=0.26 / cells**2
        )


def test_fixation_where_the_noise_dies_at_the_edge():
    result = fp.steady_state(
        fp.Grid(x=fp.Axis(0, 1, cells=200)), fp.Equation(diffusion="x*(1 - x)/2"), boundary=BOTH_ENDS
    )
    x = result.x[10:-10]
    assert result.passage_time[10:-10] == approx(-2 * (x * np.log(x) + (1 - x) * np.log1p(-x)), rel=2e-3)


@pytest.mark.parametrize("cells", [200, 201, 77])
def test_nothing_crosses_a_point_where_the_noise_dies(cells):
    grid = fp.Grid(x=fp.Axis(-2, 2 + (cells == 77), cells=cells))
    for equation in ({"drift": "x - x^3", "diffusion": "x^2/4"}, {"potential": "x^2/2", "mobility": "x^2", "beta": 1}):
        result = fp.steady_state(grid, fp.Equation(**equation), "abs(x - 1) < 0.5")
        assert not result.equilibrium[result.x < -0.05].any()


@pytest.mark.parametrize(
    "equation",
    [
        {"drift": ["-x - y", "-x - y"], "diffusion": [[1, 1], [1, 1]]},
        {"potential": "(x^2 + y^2)/2", "beta": 1, "mobility": [[1, 0.7], [0.7, 0.49]]},
    ],
)
def test_a_conserved_quantity_off_the_axes_leaves_no_equilibrium(equation):
    assert "equilibrium" not in fp.evolve(
        box(24, 5), fp.Equation(**equation), fp.Gaussian(mean=(1, -1), std=0.7), end=0.1
    )


@pytest.mark.parametrize(
    "equation",
    [
        {"mobility": "where(abs(x) < 5e-4, 1e-4, 1)", "beta": 1},
        {"potential": "log(1e4)*(abs(x) < 5e-4)", "diffusion": "1 + 1e-9*x"},
    ],
)
def test_a_membrane_thinner_than_a_cell_adds_its_resistance(equation):
    result = fp.steady_state(box(64, 1, "x"), fp.Equation(**equation), boundary={"x_high": "absorbing"})
    assert result.passage_time[0] == approx(2 + 10, rel=0.03)


def test_a_requested_accuracy_refines_the_current_too():
    equation = fp.Equation(potential="cos(3*x)", drift=1, temperature=0.2)
    plain, refined, true = (
        fp.steady_state(ring(n), equation, accuracy=a) for n, a in ((32, None), (32, 1e-6), (8000, None))
    )
    assert refined.current == approx(true.current[0, 0], rel=1e-5)
    assert 0.5 < plain.current_error / abs(plain.current[0, 0] - true.current[0, 0]) < 2


def test_a_strongly_correlated_ito_matrix_keeps_a_rare_rate():
    grid, sets = (
        fp.Grid(x=fp.Axis(-1.5, 1.5, cells=128), y=fp.Axis(-1, 1, cells=80)),
        fp.Analysis(source="x < -0.8", target="x > 0.8"),
    )
    equation = fp.Equation(
        drift=["-4*x*(x^2 - 1) - 1.8*y", "-3.6*x*(x^2 - 1) - 2*y"], diffusion=[[0.02, 0.018], [0.018, 0.02]]
    )
    unstable = -np.linalg.eigvals(np.array([[1, 0.9], [0.9, 1]]) @ np.diag([-4, 2])).min()
    assert fp.steady_state(grid, equation, analysis=sets).rate / (
        unstable * 2**0.5 / (2 * np.pi) * np.exp(-50)
    ) == approx(1, rel=0.1)


def test_long_jumps_do_not_hop_over_a_thin_target():
    grid = fp.Grid(x=fp.Axis(-1, 1, cells=40), y=fp.Axis(0, 8, cells=40, periodic=True))
    result = fp.steady_state(
        grid, fp.Equation(diffusion=[[1, 0.95], [0.95, 1]]), analysis=fp.Analysis(target="abs(x - 0.025) < 0.02")
    )
    assert result.passage_time[0] == approx((1.005**2 - 0.025**2) / 2, rel=0.02)


def test_passage_times_without_noise_and_past_double_precision():
    result = fp.steady_state(
        fp.Grid(x=fp.Axis(0, 1, cells=200)), fp.Equation(drift="1 + x"), boundary={"x_high": "absorbing"}
    )
    assert result.passage_time == approx(np.log(2 / (1 + result.x)), abs=4e-3)
    with pytest.raises(fp.SolverError, match="beyond double precision"):
        fp.steady_state(box(2000, 1, "x"), fp.Equation(potential="x^2", temperature=0.001), boundary=BOTH_ENDS)


@pytest.mark.parametrize(
    ("axis", "inside", "equation", "edges", "longest"),
    [
        ((0, 1, 20), None, {"beta": 1}, BOTH_ENDS, 1 / 8),
        ((0, 40, 400), "x < 30.03", {"potential": "x", "beta": 1}, {"x_low": "absorbing"}, 29.03),
        ((0, 1, 40), None, {"drift": "-1 - x"}, {"x_low": "absorbing"}, np.log(2)),
        ((0, 1, 50), None, {"drift": -5, "diffusion": 1}, BOTH_ENDS, 0.0967088),
    ],
    ids=["on-a-face", "at-a-misplaced-wall", "at-an-inflow", "between-centres"],
)
def test_the_longest_passage_has_its_own_error(axis, inside, equation, edges, longest):
    grid = fp.Grid(x=fp.Axis(*axis[:2], cells=axis[2]), inside=inside)
    result = fp.steady_state(grid, fp.Equation(**equation), boundary=edges)
    assert result.longest_passage_time == np.nanmax(result.passage_time)
    assert abs(result.longest_passage_time - longest) <= 1.5 * result.longest_passage_time_error < 0.03 * longest


def test_a_target_that_cannot_be_reached(program):
    grid = fp.Grid(x=fp.Axis(-3, 3, cells=60), inside="abs(x) > 1")
    result = fp.steady_state(
        grid, fp.Equation(drift=1, beta=1), "1 + (x > 0)", analysis=fp.Analysis(eigenvalues=3, target="x > 2.5")
    )
    assert np.isinf(result.passage_time[:20]).all()
    assert np.isfinite(result.passage_time[40:]).all()
    assert (result.longest_passage_time, result.longest_passage_time_error) == (np.inf, 0)
    assert np.sum((result.equilibrium * result.volume)[40:]) == approx(2 / 3)
    assert result.eigenvalues == approx([0, 0, 0.25 + np.pi**2 / 4], rel=3e-3)
    result.save("parted.h5")
    assert "modes mode: 3, x: 60" in " ".join(program("info", "parted.h5").split())
    program("plot", "parted.h5")


@pytest.mark.parametrize("end", [3, 8])
def test_the_surviving_mass_keeps_its_digits_over_one_long_leap(end):
    edges = {"x_low": "absorbing", "x_high": "absorbing"}
    result = fp.evolve(fp.Grid(x=fp.Axis(0, 1, cells=400)), fp.Equation(beta=1), "sin(pi*x)", at=[end], boundary=edges)
    assert np.log(result.mass[-1]) == pytest.approx(-(np.pi**2) * end, abs=2e-3)
    assert result.mean[-1, 0] == pytest.approx(0.5, abs=1e-3)


def test_the_tips_of_a_crescent_add_no_rates_of_zero():
    def rates(cells, inside="x^2 + y^2 < 1 and (x - 0.35)^2 + y^2 > 0.6"):
        grid = fp.Grid(**dict.fromkeys("xy", fp.Axis(-1.1, 1.1, cells=cells)), inside=inside)
        return fp.steady_state(grid, fp.Equation(beta=1), analysis=fp.Analysis(eigenvalues=2))

    coarse, fine = rates(100), rates(230)
    assert 0.3 < fine.eigenvalues[1] == pytest.approx(coarse.eigenvalues[1], abs=2 * coarse.eigenvalues_error[1])
    assert coarse.eigenvalues_error[1] < 0.2 * coarse.eigenvalues[1]
    assert rates(100, "x < 0 or hypot(x - 0.8, y) < 0.02").eigenvalues[1] == 0


@pytest.mark.parametrize("slope", [800, 2000, 1e5])
def test_the_gap_of_a_slope_so_steep_that_one_cell_holds_the_mass(slope):
    """Every other cell is left at the rate slope / width, and never entered from below."""
    result = fp.steady_state(fp.Grid(x=fp.Axis(-2, 2, cells=16)), fp.Equation(potential=f"{slope}*x", beta=1))
    assert spectral_gap(result.sampled_domain) == approx(4 * slope, rel=1e-9)
