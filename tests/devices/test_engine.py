"""The JAX engine on four devices that do not divide the grid, against closed forms and against the default engine."""

import re
from dataclasses import replace

import h5py
import jax
import numpy as np
import pytest
import tomli_w
from pytest import approx
from scipy.special import ndtr

import fpsolve as fp
from fpsolve.devices import series
from fpsolve.devices.cells import Cells
from fpsolve.devices.layout import Layout, block_counts, fetch
from fpsolve.devices.level import DeviceLevel
from fpsolve.devices.model import Model
from fpsolve.devices.sampling import start_masses
from fpsolve.devices.scheme import DeviceScheme
from fpsolve.devices.suitability import regular_pilot
from fpsolve.fluxes.scharfetter_gummel import scharfetter_gummel_weights
from fpsolve.io.cases.reading import read_case
from fpsolve.levels.linear import LinearLevel
from fpsolve.levels.lines import ReinjectionLevel
from fpsolve.problems.linear.engines import by_default
from fpsolve.runs.running import run_to_file
from tests.exact import distances, normal, ornstein_uhlenbeck, points

PLANE = {"x": {"range": [-4, 4], "cells": 41}, "y": {"range": [-4, 4], "cells": 63}}
WELL = {
    "grid": PLANE,
    "equation": {"potential": "x^2/2 + y^2 + x*y/2", "temperature": 0.5},
    "initial": {"gaussian": {"mean": [1, -0.5], "std": 0.5}, "mass": 2},
    "time": {"end": 1, "frames": 6},
    "observables": {"cross": "x*y", "right": "x > 0.13"},
    "output": {"marginals": [["y"]]},
}
LINE = {
    "grid": {"x": {"range": [-3, 3], "cells": 45}},
    "initial": {"gaussian": {"mean": -1, "std": 0.4}},
    "time": {"end": 0.5, "frames": 3},
}


def both(case, tolerance, *, on_host=None):
    """Its result on the devices, whose numbers and errors must be those of the default engine."""
    usual, found = fp.run(case), fp.run(case, engine="jax")
    assert (found.attrs["device"], found.attrs["devices"], found.attrs.get("on_host")) == ("cpu", 4, on_host)
    assert found.datasets.keys() == usual.datasets.keys()
    for name in usual.names():
        scale = np.abs(usual[name][np.isfinite(usual[name])]).max(initial=0)
        slack = 0.6 * scale + 100 * tolerance if "error" in name else tolerance * max(scale, 1)
        assert found[name] == approx(usual[name], abs=slack, nan_ok=True), name
    assert found.density.min() >= 0
    return found


def test_a_well_has_its_exact_solution_within_its_error():
    result = both(WELL, 1e-9)
    hessian = np.array([[1, 0.5], [0.5, 2]])
    misses = distances(
        result, lambda t: 2 * normal(points(result), *ornstein_uhlenbeck(hessian, 0.5, [1, -0.5], 0.25, t))
    )
    assert misses[1:] == approx(result.error[1:], rel=0.5)
    assert fp.check(result).passed


def test_a_run_resumes_from_the_blocks_of_its_checkpoint(tmp_path):
    def stop(frames):
        if frames == 3:
            raise KeyboardInterrupt

    case, path, firsts = read_case(WELL, ["solver.engine=jax"]), tmp_path / "well.h5", []
    with pytest.raises(KeyboardInterrupt):
        run_to_file(case, path, on_progress=stop)
    resumed = run_to_file(case, path, resume=True, on_resume=lambda _, first: firsts.append(first))
    assert firsts == [3]
    assert resumed.density == approx(fp.run(WELL).density, abs=1e-9)
    with h5py.File(path) as file:
        assert file["equilibrium"][()] == approx(fp.run(WELL).equilibrium, abs=1e-12)


def test_every_local_term_with_states_and_t():
    case = LINE | {
        "equation": {"diffusion": "0.4 + x/20"},
        "states": {
            "on": {"drift": ["1 - x + sin(3*t)"], "killing": "x^2/10*(t > 0.2)", "boundary": {"x_low": "absorbing"}},
            "off": {"source": "t^2*exp(-x^2)", "boundary": {"x_low": {"kind": "reservoir", "density": 0.1}}},
        },
        "switching": {"on": {"off": 2}, "off": {"on": "1 + x^2/4"}},
        "boundary": {"x_high": {"kind": "robin", "reactivity": 2}},
    }
    result = both(case | {"initial": {"density": "abs(x) < 0.9", "shares": {"on": 1, "off": "2 + sin(x)"}}}, 3e-4)
    taken = result.absorbed_x_low + result.absorbed_x_high + result.absorbed_killing
    assert result.mass + taken - result.produced == approx(1, abs=1e-10)


def test_an_obstacle_on_a_ring_with_uneven_cells_and_an_inflow():
    edges = np.sinh(np.linspace(-1.4, 1.4, 28)).tolist()
    case = WELL | {
        "grid": {
            "x": {"range": ["-pi", "pi"], "cells": 61, "periodic": True},
            "y": {"edges": edges},
            "inside": "(abs(x) - pi)^2 + (y + 1.7)^2 > 0.7",
        },
        "observables": {"cross": "x*y"},
        "equation": {"potential": "cos(x) + y^2/4", "temperature": 1},
        "boundary": {"y_low": {"kind": "inflow", "flux": 0.1}},
        "analysis": {"steady_state": False},
        "initial": {"point": [3, 0.2]},
    }
    result = both(case, 1e-8)
    gap = 2 * np.sqrt(0.7 - (edges[0] + 1.7) ** 2)
    assert result.mass == approx(1 + 0.1 * (2 * np.pi - gap) * result.time, rel=1e-5)


@pytest.mark.parametrize("density", ["4 - x^2 - y^2", "x^2 + y^2 < 4"])
def test_a_start_that_ends_with_the_domain_is_taken_within_it(density):
    case = read_case(WELL | {"grid": PLANE | {"inside": "x^2 + y^2 < 4"}, "initial": {"density": density}})
    (found,) = start_masses(case, Cells.of(Layout.of(case.lattice.shape), case.lattice, case.inside)).parts
    assert fetch(found).ravel() == approx(LinearLevel(case, case.space).start, abs=1e-12)


def test_a_mass_that_drains_keeps_its_digits():
    case = LINE | {"equation": {"diffusion": 1, "killing": 3}, "time": {"end": 20, "frames": 3}}
    assert fp.run(case, engine="jax").mass == approx(np.exp([0, -30, -60]), rel=1e-4, abs=0)


def test_phase_space_keeps_its_gibbs_state_between_mirrors():
    case = {
        "grid": {"x": {"range": [-1, 2], "cells": 15}, "v": {"range": [-3, 3], "cells": 17}},
        "equation": {"potential": "x^2/2", "temperature": 0.4, "velocities": {"x": "v"}, "friction": 0.5},
        "initial": {"density": "exp(-(x^2 + v^2)/0.8)"},
        "time": {"end": 0.1, "frames": 2},
    }
    result = fp.run(case, engine="jax")
    assert "on_host" not in result.attrs
    assert result.density[-1] == approx(result.density[0], abs=1e-12)
    assert result.current[..., 0] == approx(result.v * result.equilibrium, abs=1e-12)


def test_a_moving_wall_absorbs_as_the_method_of_images_says():
    case = LINE | {"equation": {"diffusion": 0.5}, "boundary": {"x_high": {"kind": "absorbing", "at": "1 - t"}}}
    result = both(case | {"initial": {"point": [0]}}, 3e-3)
    t = result.time[1:]
    exact = ndtr((t - 1) / np.sqrt(t)) + np.exp(2) * ndtr(-(t + 1) / np.sqrt(t))
    assert np.all(np.abs(result.absorbed_x_high[1:] - exact) < 2 * result.absorbed_x_high_error[1:])


def test_reinjection_after_a_delay_resumes_with_its_history():
    case = LINE | {"equation": {"diffusion": 1}, "analysis": {"steady_state": False}}
    case = read_case(case | {"boundary": {"x_low": {"kind": "absorbing", "reinject": [0], "delay": 0.125}}})
    times, level = 0.125 * np.arange(4), DeviceLevel(case, case.space, pilot=regular_pilot(case))
    frames = list(level.follow(times, 1))
    left, back = np.transpose([each.absorbed[0] for each in frames])
    assert -back[1:] == approx(left[:-1], abs=1e-10) and left[2] > 0.01
    expected = next(ReinjectionLevel(case, case.space).follow(times[-1:], 1)).masses[0]
    assert fetch(frames[-1].masses.parts[0]) == approx(expected, abs=2e-5)
    resumed = next(level.follow(times[-1:], 1, since=replace(saved := frames[-2].state, blocks=np.array(saved.blocks))))
    assert np.array_equal(resumed.absorbed, frames[-1].absorbed)


def test_a_negative_source_that_empties_a_cell_is_named():
    with pytest.raises(fp.SolverError, match=r"equation.source: takes more than there is: the cell at x = 2.9"):
        fp.run(LINE | {"equation": {"beta": 1, "source": -0.01}}, engine="jax")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"equation": {"diffusion": 1, "reset": {"rate": 2, "to": [0.3]}}}, "a steady state that is no Gibbs density"),
        (
            {"states": {"right": {"drift": [1]}, "left": {"drift": [-1]}}, "switching": {"right": {"left": 1}}}
            | {"equation": {"diffusion": 0}, "boundary": {"x_low": "absorbing"}, "analysis": {"score": True}},
            "[analysis]",
        ),
    ],
)
def test_the_host_assembles_what_the_devices_cannot(changes, cause):
    both(LINE | changes, 1e-7, on_host=cause)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"equation": {"potential": "20*exp(-(x - 0.011)^2/1e-6)", "beta": 1}}, "thinner than a cell"),
        ({"equation": {"potential": "where(abs(x - 1) < 0.2, inf, 0)", "beta": 1}}, "walls"),
        ({"equation": {"beta": 1, "drift": ["x > 0.1"]}}, "equation.drift"),
        ({"equation": {"beta": 1, "drift": ["-x"]}}, "no Gibbs density"),
        ({"equation": {"diffusion": "(x + 3)/2"}}, "vanishes"),
        (
            {"equation": {"beta": 1}, "grid": PLANE | {"inside": "abs(y) > 0.5"}, "initial": {"density": "1"}},
            "regions|thinner",
        ),
    ],
)
def test_what_needs_the_whole_grid_is_found_on_a_few_cells(changes, cause):
    assert any(words in regular_pilot(read_case(LINE | changes)) for words in cause.split("|"))


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"equation": {"internal_energy": "p^2"}}, "linear equation"),
        ({"time": None}, "without .time."),
        ({"kind": "geodesic", "equation": None, "target": {"density": "1"}}, "a geodesic"),
        ({"time": {"end": 1e9}}, "too stiff"),
        (
            {"grid": {name: {"range": [-4, 4], "cells": 10**5} for name in "xy"}, "time": {"end": 1e-3}},
            "GB of memory on each of 4",
        ),
        ({"grid": {name: {"range": [-4, 4], "cells": 2 * 10**6} for name in "xy"}}, "more than the limit"),
    ],
)
def test_refusals(changes, complaint):
    with pytest.raises(fp.InputError, match=complaint):
        fp.run({key: value for key, value in (WELL | {"output": None} | changes).items() if value}, engine="jax")


def test_a_coefficient_that_fails_only_on_the_own_cells_is_refused_with_its_place():
    case = LINE | {"grid": {"x": {"range": [0, 1], "cells": 4001}}, "time": {"end": 1e-4}}
    case |= {"equation": {"beta": 1, "killing": "(x - 0.5)^2 - 1e-8"}, "initial": {"density": "1"}}
    with pytest.raises(fp.InputError, match=r"equation.killing: is negative at x = 0.5$"):
        fp.run(case, engine="jax")


def square(axes="xy", cells=256, **inside):
    return {"grid": {name: {"range": [-3, 3], "cells": cells} for name in axes} | inside}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (square(inside="abs(x - 0.6) > 0.001 or abs(y) < 0.3"), "thinner than a cell"),  # on the pilot's faces
        (square(inside="abs(x - 0.6) > 0.2 or abs(y - 0.01) < 0.002 or y > 2.5"), "thinner than a cell"),  # a slit
        (square(inside="x^2 + y^2 < 4") | {"equation": {"beta": 1, "killing": "4 - x^2 - y^2"}}, "is negative beside"),
        (square("xyz") | {"equation": {"beta": 1, "potential": "-exp(-100*(x - t)^2)"}}, "plan the steps"),
    ],
)
def test_what_the_few_cells_could_miss_stays_on_the_host(changes, cause):
    assert cause in regular_pilot(read_case(LINE | {"initial": {"density": "1"}, "equation": {"beta": 1}} | changes))


def test_the_pilots_steps_give_the_outflow_of_a_changing_reservoir_on_fine_cells():
    """P = exp(4t − 2x) is exact, but for a far side that it hardly reaches."""
    case = {"grid": {"x": {"range": [0, 8], "cells": 2000}}, "equation": {"diffusion": 1}, "time": {"at": [0.25]}}
    case |= {"initial": {"density": "exp(-2*x)", "mass": 0.5}}
    case = read_case(case | {"boundary": {"x_low": {"kind": "reservoir", "density": "exp(4*t)"}}})
    own = LinearLevel(case, case.space)
    steps = own.on(case.lattice.with_shape([100])).plan_exponentials(case.times, 1e-4, 20, None)
    assert case.mass * next(own.follow(case.times, 1, steps)).outflow == approx(-2 * np.e, rel=2e-4)


def test_a_face_with_neither_noise_nor_drift_is_closed():
    with jax.enable_x64(True):
        assert np.array_equal(jax.jit(scharfetter_gummel_weights)(np.zeros(3), np.zeros(3)), np.zeros((2, 3)))


def test_only_a_large_case_that_suits_them_takes_the_devices_by_default():
    def choice(platform="cpu", cells=1000, **changes):
        return by_default(read_case(WELL | changes), platform, fewest_cells=cells)

    assert choice().attributes == {"engine": "jax", "device": "cpu", "devices": 4}
    assert not choice("gpu") and not choice(cells=10_000)
    assert not choice(time={"end": 1e6}) and not choice(equation={"drift": ["y - x", "-x - y"], "beta": 1})


def test_the_summary_says_where_it_ran(program, tmp_path):
    (tmp_path / "well.toml").write_text(tomli_w.dumps(WELL))
    assert "JAX on 4 CPU devices" in program("run", "well.toml", "--engine", "jax")
    assert "JAX" not in program("run", "well.toml", "--engine", "numba")
    assert not jax.config.jax_enable_x64  # which is the user's to set


def test_blocks_are_about_cubes():
    assert block_counts((24,) * 6, 64) == (4, 2, 2, 2, 2, 1)
    assert block_counts((1000, 10), 6) == (6, 1)


@pytest.mark.parametrize("shape", [(1,), (3,), (7, 1), (5, 9, 2)])
def test_an_array_comes_back_from_the_devices_in_order(shape):
    values, layout = np.random.default_rng(0).random(shape), Layout.of(shape)
    assert np.array_equal(np.concatenate(list(layout.pieces(layout.put(values)))), values)


def test_the_series_exchanges_only_layers_and_gathers_nothing():
    case = read_case(WELL)
    cells = Cells.of(Layout.of(case.lattice.shape), case.lattice)
    generator = DeviceScheme(cells, Model.of(case, regular_pilot(case)).compiled_in()).generator_at(((0.0, 1.0),))
    recurrence = series._begin(generator, start_masses(case, cells).parts, np.ones(4))
    with jax.enable_x64(True):
        code = series._add_terms.lower(generator, 1.0, 1, np.ones((4, 16)), recurrence).compile().as_text()
    assert "all-gather" not in code and "all-to-all" not in code
    assert set(re.findall(r"f64\[(\d+,\d+)\]\S* collective-permute", code)) == {"1,32", "21,1"}
