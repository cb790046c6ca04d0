"""Adjoint gradients against differences and closed forms, and the fits that use them."""

from pathlib import Path

import numpy as np
import pytest
import tomli_w
import xarray
from pytest import approx

import fpsolve as fp
from fpsolve.adjoints.objective import Objective
from fpsolve.io.cases.reading import read_case

DISC = {"grid": {}, "mesh": {"file": str(Path(__file__).parents[2] / "cases/disc.msh")}}
LINE = {"x": {"range": [-4, 4], "cells": 80}}
PLANE = {"x": {"range": [-3, 3], "cells": 24}, "y": {"range": [-3, 3], "cells": 21}}
WELL = {
    "parameters": {"k": 1.2, "c": 0.3},
    "grid": LINE,
    "equation": {"potential": "k*(x - c)^2/2", "beta": 1},
    "initial": {"gaussian": {"mean": [1], "std": 0.5}},
    "target": {"gaussian": {"mean": [-0.2], "std": 0.7}},
    "time": {"end": 1, "frames": 2},
    "fit": {"parameters": ["k", "c"]},
}
FLAT = {
    "grid": PLANE,
    "initial": {"gaussian": {"mean": [0.3, 0], "std": 0.6}},
    "target": {"gaussian": {"mean": [0, 0.2], "std": 0.8}},
}
L2 = {"fit": {"parameters": ["k", "c"], "loss": "l2"}}
EMPTY, RESERVOIR = {"initial": None}, {"kind": "reservoir", "density": "k*exp(c*y)"}
RIM = fp.read_mesh(DISC["mesh"]["file"]).sides[0].name
KINDS = {
    "well": {},
    "likelihood": {"fit": {"parameters": ["k", "c"], "loss": "likelihood"}, "target": {"density": "exp(-k*x^2)"}},
    "noise": {"equation": {"potential": "x^4/4", "beta": "k", "mobility": "1 + c*sin(x)"}},
    "ito": {"equation": {"drift": ["-k*x"], "diffusion": "1 + c*tanh(x)"}},
    "start": {"initial": {"gaussian": {"mean": ["c"], "std": "k/3"}, "mass": "k"}},
    "point": {"initial": {"point": ["c + 0.02"]}},
    "chained": {"parameters": {"k": 1.2, "c": 0.3, "w": "k*c"}, "target": {"gaussian": {"mean": ["w"], "std": "k"}}},
    "narrow target": {"target": {"gaussian": {"mean": ["c"], "std": 0.06}}},
    "absorbing": {
        "boundary": {"x_high": "absorbing"},
        "grid": {"x": {"edges": (2 - 5 * np.linspace(1, 0, 40) ** 2).tolist()}},
    },
    "ring": {
        "grid": {"x": {"range": ["-pi", "pi"], "cells": 41, "periodic": True}},
        "equation": {"potential": "k*cos(x)", "drift": ["10*c"], "beta": 0.7},
    },
    "long": {"time": {"end": 1e8}},
    "ages": {"equation": {"potential": "k*(x^2 - 1)^2 + c*x/10", "temperature": 0.025}, "time": {"end": 1e18}},
    "barrier": {"equation": {"potential": "k*(x^2 - 1)^2 + c*x/10", "temperature": 0.08}, "time": {"end": 1e6}},
    "steep": FLAT | {"equation": {"potential": "k*(x^2 - 1)^2 + (y - c)^4", "temperature": 0.02}},
    "calmed": FLAT
    | {
        "grid": {axis: {"range": [-4, 4], "cells": 150} for axis in "xy"},
        "equation": {"potential": "k*(x^2 - 1)^2 + (y - c)^2", "beta": 0.5},
        "time": {"end": 0.2},
    },
    "driven": {"equation": {"potential": "k*(x - c*sin(3*t))^2/2", "beta": "1"}},
    "many turns": FLAT | {"equation": {"drift": ["-k*y", "k*x"], "temperature": "c/10"}, "time": {"end": 150}},
    "swept": FLAT
    | {
        "grid": {axis: {"range": [-4, 4], "cells": 64} for axis in "xy"},
        "equation": {"drift": ["-k*y", "k*x"], "temperature": "c/10"},
        "time": {"end": 12},
    },
    "obstacle": FLAT | {"grid": PLANE | {"inside": "hypot(x - 1, y) > 0.5"}},
    "matrix": FLAT | {"equation": {"drift": ["-k*x", "-y"], "diffusion": [[1, "c"], ["c", 0.8]]}},
    "mobility matrix": FLAT | {"equation": {"potential": "k*x^2", "beta": 1, "mobility": [[1, "c"], ["c", 0.8]]}},
    "kramers": FLAT | L2 | {"equation": {"drift": ["y", "-k*x - y"], "diffusion": [0, "c"]}},
    "no noise": L2 | {"equation": {"drift": ["c - k*x/3"]}},
    "driven without noise": L2 | {"equation": {"drift": ["c*cos(t) - k*x/3"]}},
    "killing": {"equation": {"potential": "x^2/2", "beta": 1, "killing": "k*(x - c)^2"}},
    "capped killing": FLAT
    | {
        "grid": {axis: {"range": [-4, 4], "cells": 80} for axis in "xy"},
        "equation": {"potential": "(x^2 - 1)^2 + y^2", "beta": 0.7, "killing": "k*(x - c)^2"},
    },
    "source": {"equation": {"potential": "k*x^2/2", "beta": 1, "source": "exp(-(x - c)^2)"}},
    "empty start": EMPTY | {"equation": {"diffusion": 1, "killing": "k", "source": "exp(-(x - c)^2)"}},
    "open for long": EMPTY | {"equation": {"diffusion": 1, "killing": "k", "source": "exp(c*x)"}, "time": {"end": 1e4}},
    "tiny source": EMPTY
    | {"equation": {"diffusion": "k", "source": "1e-20*exp(c*x)"}, "target": {"density": "1", "mass": 1e-19}},
    "open ends": {
        "grid": {"x": {"range": [-1, 2], "cells": 40}},
        "boundary": {"x_low": {"kind": "inflow", "flux": "k*c"}, "x_high": {"kind": "robin", "reactivity": "k"}},
    },
    "reservoir": FLAT | {"boundary": {"x_low": RESERVOIR, "y_high": RESERVOIR | {"density": "k"}}},
    "driven reservoir": EMPTY | {"boundary": {"x_high": {"kind": "reservoir", "density": "k*(1 + c*t)"}}},
    "pulse": EMPTY | {"equation": {"diffusion": 1, "killing": "k*t", "source": "exp(-x^2 - 20*(t - c)^2)"}},
    "annealing": {"equation": {"potential": "x^2/2", "temperature": "c + exp(-k*t)"}},
    "carried in": EMPTY
    | L2
    | {"equation": {"drift": ["k"], "killing": "c"}, "boundary": {"x_low": {"kind": "inflow", "flux": "c"}}},
    "mesh with a reservoir": FLAT | DISC | {"boundary": {RIM: RESERVOIR}, "time": {"end": 0.1}},
    "mesh with a robin wall": FLAT
    | DISC
    | EMPTY
    | {
        "equation": {"potential": "k*x^2", "beta": 1, "source": "exp(c*y)"},
        "boundary": {RIM: {"kind": "robin", "reactivity": "k + c*x"}},
        "time": {"end": 0.1},
    },
    "closed mesh": FLAT | DISC | {"time": {"end": 0.3}},
    "mesh": FLAT | DISC | {"time": {"end": 0.1}},
}


def difference(objective, way, step=2e-4):
    losses = [objective.forward(objective.model(objective.start + n * step * way)).loss.value for n in (-2, -1, 1, 2)]
    return np.dot([1, -8, 8, -1], losses) / (12 * step)


@pytest.mark.parametrize("kind", KINDS)
def test_the_gradient_is_that_of_the_discrete_loss(kind):
    objective = Objective(read_case(WELL | KINDS[kind]))
    assert objective.evaluate(objective.start).gradient == approx(
        [difference(objective, way) for way in np.eye(2)], rel=1e-6
    )


@pytest.mark.parametrize(
    "kind",
    [
        "well",
        "ito",
        "absorbing",
        "ring",
        "obstacle",
        "mobility matrix",
        "calmed",
        "mesh",
        "closed mesh",
        "source",
        "open ends",
        "reservoir",
        "driven reservoir",
        "mesh with a reservoir",
    ],
)
def test_the_gradient_in_every_value_of_the_potential(kind):
    case = WELL | KINDS[kind] | {"fit": {"potential": True}}
    if kind == "mesh":
        case["boundary"] = {read_case(case).space.sides[0].name: "absorbing"}
    objective = Objective(read_case(case))
    way = np.random.default_rng(0).normal(size=len(objective.start))
    assert objective.evaluate(objective.start).gradient @ way == approx(difference(objective, way), rel=1e-6)


@pytest.mark.parametrize(
    "kind",
    [
        "absorbing",
        "barrier",
        "steep",
        "calmed",
        "driven",
        "matrix",
        "mesh",
        "source",
        "empty start",
        "open ends",
        "reservoir",
        "mesh with a reservoir",
    ],
)
def test_the_loss_is_that_of_the_stored_frame(kind):
    """But for the steps in time, and for the limiter under weak noise."""
    result = fp.run(WELL | KINDS[kind] | {"fit": {"parameters": ["k"], "loss": "l2", "iterations": 1}})
    stored = np.sum((result.density[-1] - result["fit/target"]) ** 2 * result.volume)
    assert result.fit_loss == approx([stored], rel=2e-3 if kind in ("driven", "steep", "reservoir") else 1e-8)


def test_a_likelihood_whose_target_is_mostly_out_of_reach():
    """Its slopes span eight orders, so the series' last terms matter."""
    case = FLAT | {"grid": {axis: {"range": [-3, 3], "cells": 60} for axis in "xy"}, "time": {"end": 0.17}}
    case |= {"equation": {"potential": "k*((x - c)^2 + y^2)/2", "temperature": 0.2}, "initial": {"point": [1.1, -0.7]}}
    objective = Objective(read_case(WELL | case | {"fit": KINDS["likelihood"]["fit"]}))
    assert objective.evaluate(objective.start).gradient == approx(
        [difference(objective, way) for way in np.eye(2)], rel=1e-5
    )


def test_progress_hears_of_every_iteration():
    heard, equation = [], fp.Equation(**WELL["equation"])
    options = {
        "end": 1,
        "parameters": WELL["parameters"],
        "iterations": 50,
        "progress": lambda *news: heard.append(news),
    }
    result = fp.fit(fp.Grid(**LINE), equation, "exp(-x^2)", "exp(-(x - 1)^2)", **options)
    assert heard == [(done, 50, loss) for done, loss in enumerate(result.fit_loss, 1)]


def test_a_matrix_that_starts_diagonal_gains_links():
    objective = Objective(
        read_case(
            WELL | KINDS["matrix"] | {"parameters": {"k": 1.2, "c": 0}, "target": {"density": "exp(x*y/2 - x^2 - y^2)"}}
        )
    )
    assert objective.evaluate(objective.start).gradient[1] == approx(
        difference(objective, np.array([0, 1]), 1e-5), rel=1e-3
    )


def test_functions_and_a_loss_of_ones_own_give_the_slopes_of_the_mean():
    grid = fp.Grid(x=fp.Axis(-6, 6, cells=600))
    weights = grid.centres[0] * 0.02
    loss, slopes = fp.loss_gradient(
        grid,
        fp.Equation(potential=lambda k, x: k * x**2 / 2, beta=1),
        lambda m: fp.Gaussian(mean=[m], std=0.5),
        end=1,
        parameters={"k": 0.8, "m": 1.5},
        loss=lambda density: (weights @ density, weights),
    )
    assert loss == approx(1.5 * np.exp(-0.8), rel=1e-3)
    assert slopes == approx({"k": -loss, "m": np.exp(-0.8)}, rel=1e-3)


@pytest.mark.parametrize(("k", "c"), [(1, 1), (1e-7, 1e6)])
def test_a_fit_finds_a_well_in_any_units(k, c):
    mean, variance = -0.5 + 1.5 * np.exp(-2), 0.5 - 0.25 * np.exp(-4)
    case = {
        "parameters": {"k": 0.2 * k, "c": 0},
        "grid": {"x": {"range": [-5, 5], "cells": 400}},
        "equation": {"potential": f"k/{k}*(x - c/{c})^2/2", "beta": 1},
        "target": {"gaussian": {"mean": [mean], "std": variance**0.5}},
    }
    result = fp.run(WELL | case)
    assert result.fit_parameters[-1] == approx([2 * k, -0.5 * c], rel=2e-3)
    assert result.mean[-1] == approx([mean], abs=1e-4)
    assert (np.diff(result.fit_loss) < 0).all()


@pytest.mark.parametrize(("k", "c"), [(200, 0), (1e-12, 1e-15)])
def test_a_fit_finds_the_same_well_from_afar(k, c):
    best = fp.run(WELL | {"parameters": {"k": k, "c": c}}).fit_parameters[-1]
    assert best == approx(fp.run(WELL).fit_parameters[-1], rel=1e-4)


def test_a_failed_line_search_keeps_its_best_trial():
    case = WELL | {"fit": WELL["fit"] | {"loss": "l2"}, "grid": {"x": {"range": [-5, 5], "cells": 300}}}
    best = fp.run(case | {"parameters": {"k": 300, "c": -1}}).fit_parameters[-1]
    assert best == approx(fp.run(case).fit_parameters[-1], rel=1e-4)


@pytest.mark.parametrize(
    ("equation", "options"),
    [
        ({"diffusion": "50*a^2"}, {"boundary": {"x_low": "absorbing", "x_high": "absorbing"}}),
        ({"drift": ["a"], "diffusion": 0.01}, {"loss": "l2"}),
        ({"potential": "30*x^2", "beta": 1}, {}),
    ],
)
def test_a_plateau_is_not_convergence(equation, options):
    grid, target = fp.Grid(**LINE), fp.Gaussian(mean=[3], std=0.2)
    with pytest.raises(fp.SolverError, match="has not converged") as caught:
        fp.fit(grid, fp.Equation(**equation), "exp(-20*(x - a)^2)", target, end=1, parameters={"a": -2}, **options)
    assert caught.value.result.attrs["fit_status"] == "stalled"


def test_the_likelihood_keeps_its_gradient_as_the_mass_drains():
    """Only the slowest mode is left, which is cos(πx/2) exp(ax/2) under a drift a."""
    grid, edges = fp.Grid(x=fp.Axis(-1, 1, cells=100)), {"x_low": "absorbing", "x_high": "absorbing"}
    problem = grid, fp.Equation(drift=["a"], diffusion=1), "1", fp.Gaussian(mean=[0], std=0.2)
    options = {"parameters": {"a": 1}, "loss": "likelihood", "boundary": edges}
    (x,) = grid.centres
    slope = np.average(x / 2, weights=np.cos(np.pi * x / 2) * np.exp(x / 2))
    assert fp.loss_gradient(*problem, end=25, **options).gradient["a"] == approx(slope, rel=1e-3)
    with pytest.raises(fp.InputError, match="next to no mass is left"):
        fp.loss_gradient(*problem, end=1e6, **options)


def test_a_table_with_no_grid_is_tuned(tmp_path):
    x = np.linspace(-2, 2, 41)
    header = "FIELDS x fes\nSET min_x -2\nSET max_x 2\nSET nbins_x 41\nSET periodic_x false"
    np.savetxt(table := tmp_path / "fes.dat", np.column_stack([x, x**2]), header=header, comments="#! ")
    case = {
        "equation": {"potential": {"file": str(table)}, "beta": 1},
        "initial": {"density": "1"},
        "target": {"density": "exp(-(x^2 - 1)^2)"},
        "time": {"end": 50, "frames": 2},
        "fit": {"potential": True},
    }
    assert np.ptp((fp.run(case).potential - (x**2 - 1) ** 2)[8:-8]) < 0.02


def test_a_fit_survives_invalid_trials():
    case = {"equation": {"temperature": "k"}, "initial": {"gaussian": {"mean": ["c"], "std": 0.3}}}
    result = fp.run(
        WELL | case | {"parameters": {"k": 3, "c": 1}, "target": {"gaussian": {"mean": [0], "std": 0.1**0.5}}}
    )
    assert result.fit_parameters[-1] == approx([0.005, 0], abs=1e-4)


def test_a_fit_moves_a_jump_in_the_start():
    case = {"equation": {"temperature": 0.1}, "initial": {"density": "abs(x - c) < k"}}
    target = {"density": "erf((x + 1.37)/sqrt(0.4)) - erf((x - 0.33)/sqrt(0.4))"}
    assert fp.run(WELL | case | L2 | {"target": target}).fit_parameters[-1] == approx([0.85, -0.52], abs=5e-3)


def test_a_fit_of_a_driven_trap():
    case = WELL | KINDS["driven"]
    target = fp.run({key: case[key] for key in case.keys() - {"fit", "target"}} | {"parameters": {"k": 2, "c": 1}})
    assert fp.run(case | {"target": {"density": target.density[-1]}}).fit_parameters[-1] == approx([2, 1], rel=0.01)


def test_the_gradient_of_an_open_system_in_closed_form():
    """An even density obeys P′ = s − kP, whatever the temperature does."""
    grid, (k, s, end) = fp.Grid(x=fp.Axis(0, 1, cells=10)), (2, 3, 0.7)
    equation = fp.Equation(temperature=lambda t, k: 1 + k * t, killing="k", source="s")
    weights = np.full(10, 0.1)
    mass, gradient = fp.loss_gradient(
        grid, equation, end=end, parameters={"k": k, "s": s}, loss=lambda density: (weights @ density, weights)
    )
    assert mass == approx(-s / k * np.expm1(-k * end), rel=1e-11)
    assert gradient == approx({"k": (s * end * np.exp(-k * end) - mass) / k, "s": mass / s}, rel=1e-8)


@pytest.mark.parametrize("unit", [1, 6e23])
def test_a_fit_finds_a_reactive_wall_and_a_reservoir(unit):
    """The steady density g (1 − κx/(1 + κ)) is linear."""
    boundary = {"x_low": {"kind": "reservoir", "density": "g"}, "x_high": {"kind": "robin", "reactivity": "kappa"}}
    grid, target = fp.Grid(x=fp.Axis(0, 1, cells=30)), fp.Density(density="1 - 0.75*x", mass=2 * unit * 0.625)
    options = {"end": 100, "frames": 2, "boundary": boundary, "parameters": {"g": unit, "kappa": 1}}
    assert fp.fit(grid, fp.Equation(beta=1), target=target, **options).fit_parameters[-1] == approx(
        [2 * unit, 3], rel=1e-4
    )


def test_a_rate_whose_best_value_is_its_bound():
    """The target has more mass than the start, so nothing should be killed."""
    equation = {"potential": "(x - c)^2/2", "beta": 1, "killing": "k"}
    target = {"gaussian": {"mean": [0.5], "std": 1}, "mass": 2}
    case = WELL | {"equation": equation, "target": target, "initial": {"density": "exp(-x^2/2)"}}
    assert fp.run(case).fit_parameters[-1] == approx([0, 0.5 / (1 - np.exp(-1))], abs=2e-3)


def test_a_fit_moves_a_jump_in_a_source():
    case = WELL | EMPTY | L2 | {"equation": {"temperature": 1e-6, "source": "k*(x < c)"}}
    found = fp.run(case | {"target": {"density": "x < 1.23", "mass": 2 * 5.23}})
    assert found.fit_parameters[-1] == approx([2, 1.23], abs=3e-3)


def test_a_start_that_empties_a_cell_exits_3(program):
    assert "equation.source: takes more" in program("run", write(equation={"beta": "c", "source": "-k"}), status=3)


def test_samples_give_their_own_moments():
    samples, grid = np.random.default_rng(1).normal(0.4, 0.6, 5000), fp.Grid(x=fp.Axis(-4, 4, cells=400))
    equation = fp.Equation(potential="k*(x - c)^2/2", beta=1)
    result = fp.fit(grid, equation, fp.Point(0), end=50, samples=samples, parameters={"k": 1, "c": 0}, frames=2)
    assert result.fit_parameters[-1] == approx([1 / samples.var(), samples.mean()], rel=2e-3)
    with pytest.raises(fp.InputError, match="samples: 1 lie outside"):
        fp.fit(grid, equation, fp.Point(0), end=1, samples=[0, 9], parameters={"k": 1, "c": 0})


def test_a_whole_potential_is_learnt_from_its_equilibrium():
    grid = fp.Grid(x=fp.Axis(-2, 2, cells=50))
    result = fp.fit(grid, fp.Equation(beta=1), "1", "exp(-(x^2 - 1)^2)", end=100, potential=True, output="fit.h5")
    gaps = (result.potential - (result.x**2 - 1) ** 2)[np.abs(result.x) < 1.5]
    assert np.ptp(gaps) < 0.02
    assert np.abs(result["fit/potential_gradient"]).max() < 1e-4


def write(**changes):
    Path("fit.toml").write_text(tomli_w.dumps({key: value for key, value in (WELL | changes).items() if value}))
    return "fit.toml"


def test_the_program_says_whether_it_converged(program):
    assert "converged; the loss" in program("run", write(), "--check")
    with xarray.open_dataset("output/fit.h5") as stored:
        assert stored.fit_gradient.dims == ("iteration", "parameter")
    assert "∂/∂k = " in program("run", "fit.toml", "--set", "fit.iterations=1")
    assert "has not converged" in program("run", "fit.toml", "--set", "fit.iterations=3", status=3)
    result = fp.load("output/fit.h5")
    assert (len(result.fit_loss), result.frames_done, result.attrs["status"]) == (3, 2, "failed")
    assert result.stated("parameters", "k") == result.fit_parameters[-1, 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fit": {"parameters": ["kk"]}}, "did you mean 'k'"),
        ({"fit": {"parameters": ["k", "k"]}}, "twice"),
        ({"fit": {"parameters": ["k"], "loss": "l1"}}, "no loss is called"),
        ({"target": None}, "target: a fit needs"),
        ({"fit": None}, "or a [fit]"),
        ({"time": None}, "a last frame"),
        ({"target": {"density": "x > 0"}}, "KL is infinite"),
        ({"equation": {"potential": "k*x^2", "beta": 1}}, "depends on 'c'"),
        ({"equation": {"potential": "k*(x > c)", "beta": 1}}, "'c' has no effect"),
        ({"equation": {"potential": "k*x*(t > c) + c*x^2", "beta": 1}}, "jump in time"),
        ({"equation": {"potential": "k*x^2/9", "beta": "c - 0.3"}}, "both ways"),
        ({"grid": {"x": {"range": [-4, "4*k"], "cells": 20}}}, "moves the grid"),
    ],
)
def test_bad_fits_are_refused(changes, message, program):
    assert message in program("run", write(**changes), status=2)
    assert not Path("output/fit.h5").exists()


@pytest.mark.parametrize("name", ["iteration", "parameter", "fit", "fit_loss", "fit_gradient"])
def test_axes_may_have_a_fits_names_in_other_cases(name, program):
    program("run", write(fit=None, target=None, grid={name: LINE["x"]}, equation={"beta": 1}), "--check")
    assert fp.load("output/fit.h5").dimensions("density") == ("time", name)


def test_a_fit_tells_weak_noise_from_numerical_diffusion():
    variance = 0.04 * np.exp(-1) + 0.01 * (1 - np.exp(-1))
    case = {
        "parameters": {"k": 0.8, "D": 0.03},
        "grid": {"x": {"range": [-3, 3], "cells": 120}},
        "equation": {"drift": ["-k*x"], "diffusion": "D"},
        "initial": {"gaussian": {"mean": [2], "std": 0.2}},
        "target": {"gaussian": {"mean": [2 * np.exp(-0.5)], "std": variance**0.5}},
        "time": {"end": 0.5, "frames": 2},
        "fit": {"parameters": ["k", "D"], "loss": "l2"},
    }
    result = fp.run(case)
    misses = np.abs(result.fit_parameters[-1] - [1, 0.01])
    assert (misses < np.minimum(2 * result.fit_parameters_error[-1], 2e-4)).all()
