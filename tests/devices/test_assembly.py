"""The devices' right-hand side against the default engine's, which the other tests hold to closed forms."""

import numpy as np
import pytest
from pytest import approx

from fpsolve.devices import unresolved
from fpsolve.devices.cells import Cells
from fpsolve.devices.generator import State
from fpsolve.devices.layout import Layout, compiled, fetch
from fpsolve.devices.masses import DeviceMasses
from fpsolve.devices.model import Model
from fpsolve.devices.open_walls import wall_exchange
from fpsolve.devices.scheme import DeviceScheme
from fpsolve.devices.stages import advected, fluxes
from fpsolve.devices.suitability import cuts_cells, regular_pilot
from fpsolve.discretisation.boundary_layers import BoundaryLayers
from fpsolve.io.cases.reading import read_case
from fpsolve.levels.linear import LinearLevel
from fpsolve.subgrid import staircase_error, sticking_error
from fpsolve.terms.sampled import instant

PLANE = {"x": {"range": [-3, 3], "cells": 25}, "y": {"range": [-2, 2], "cells": 19}}
RING = {"range": ["-pi", "pi"], "cells": 41, "periodic": True}
RUN = {"initial": {"density": "1"}, "time": {"end": 1}, "analysis": {"steady_state": False}}
TIME = 0.3


def prepared(case):
    """The host's level, the devices' scheme, and some masses."""
    case = read_case(RUN | case)
    pilot, host = regular_pilot(case), LinearLevel(case, case.space)
    cells = Cells.of(Layout.of(case.space.shape), case.lattice, case.inside, is_cut=cuts_cells(case, pilot))
    masses = np.random.default_rng(0).random(case.space.size) * host.domain.volumes
    return host, DeviceScheme(cells, Model.of(case, pilot).compiled_in()), masses


@compiled
def change(generator, masses):
    (cells,), lost = generator([masses])
    return cells, list(lost - generator.supplies())


@pytest.mark.parametrize(
    "case",
    [
        {
            "grid": PLANE,
            "equation": {"drift": ["-x", "y/2"], "diffusion": [["0.5 + x/20", "t/3"], ["t/3", 0.4]]},
            "boundary": {"x_low": "absorbing", "y_high": {"kind": "reservoir", "density": "1 + x^2"}},
        },
        {
            "grid": {"x": RING, "y": PLANE["y"], "inside": "(abs(x) - pi)^2 + (y - 0.13)^2 > 0.8"},
            "equation": {"drift": [0.5, 0], "diffusion": 1, "reset": {"rate": "2 + y", "to": [3.1, 1.2]}},
            "boundary": {"inside": [{"kind": "reservoir", "density": 2, "where": "y > 0"}]},
        },
        {
            "grid": {"coordinates": "polar", "r": {"range": [0, 2], "cells": 15}, "a": RING},
            "equation": {"diffusion": [0.5, 0.3], "killing": "(r > 0.9)*(1 + t)"},
            "boundary": {"r_high": {"kind": "robin", "reactivity": "sqrt(a)", "where": "a > 0.2"}},
        },
    ],
    ids=["a matrix", "a reset and a wall across a seam", "a patch and a jump in polar coordinates"],
)
def test_the_generator(case):
    host, scheme, masses = prepared(case)
    generator = host.scheme.generator_at(instant(TIME))
    expected = generator @ np.append(masses, np.zeros(generator.sinks)) + (
        0 if generator.source is None else generator.source
    )
    found = fetch(change(scheme.generator_at(instant(TIME)), scheme.cells.layout.put(masses.reshape(host.shape))))
    assert np.append(*found) == approx(expected, abs=1e-6 * np.abs(expected).max())


def test_tables_are_sampled_by_the_host(tmp_path):
    x, y = np.meshgrid(np.linspace(-3, 3, 13), np.linspace(-2, 2, 9), indexing="ij")
    path = tmp_path / "table.csv"
    np.savetxt(path, np.c_[x.ravel(), y.ravel(), (2 + np.sin(x) * y / 4).ravel()], delimiter=",", header="x,y,F")
    case = {"grid": PLANE, "tables": {"F": {"file": str(path)}}, "boundary": {"x_low": "absorbing"}}
    host, scheme, masses = prepared(case | {"equation": {"potential": {"file": str(path)}, "beta": 1, "mobility": "F"}})
    found = fetch(change(scheme.generator_at(instant(0)), scheme.cells.layout.put(masses.reshape(host.shape))))
    assert np.append(*found) == approx(host.scheme.generator @ np.append(masses, 0), abs=1e-10)


@compiled
def euler(layout, operator, masses, fluxes, step):
    (cells,), sinks = advected(operator, fluxes, step, State((masses,), 0 * step[None]))
    return cells, sinks[0]


def test_weak_noise_round_a_staircase_and_its_shared_errors():
    case = {"grid": PLANE | {"inside": "x^2 + y^2 > 0.6"}, "boundary": {"x_high": "absorbing"}}
    case |= {"equation": {"drift": ["1 + y/2", "-x/2"], "diffusion": [0.005, 0]}, "initial": {"density": "exp(x)"}}
    host, scheme, masses = prepared(case)
    assert host.scheme.advected and host.scheme.blended
    layout, expected, step = scheme.cells.layout, np.append(masses, 0), 0.15  # at which the limiter acts
    host.scheme.advection.advect(host.scheme.speeds(0), expected.copy(), step, expected)
    on_devices = layout.put(masses.reshape(host.shape))
    operator = scheme.operator_at(0.0)[0]
    found = fetch(euler(layout, operator, on_devices, fluxes(layout, operator, [on_devices]), step))
    assert np.append(*found) == approx(expected, abs=1e-12)

    case, layers = scheme.model.value.case, BoundaryLayers(host.scheme)
    missed, of_flows = unresolved.layer_errors(scheme, [on_devices])
    assert [missed, *of_flows] == approx([*layers.mass_error(masses[None]), *layers.outflow_errors(masses[None])[0]])
    of_steps = unresolved.staircase_error(case, scheme.cells)(DeviceMasses(scheme.cells, (on_devices,)))
    assert of_steps == approx(
        staircase_error(case, host.domain)(masses[None]), rel=0.5
    )  # whose blocks differ by a cell
    piled = masses * np.exp(-8 * np.hypot(*host.space.flat_points.T))
    found = unresolved.sticking_error(case, scheme.cells)(
        DeviceMasses(scheme.cells, (layout.put(piled.reshape(host.shape)),))
    )
    assert found == approx(sticking_error(case, host.domain)(piled[None])) and found > 0
    assert min(missed, *of_steps) > 1e-3


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"equation": {"potential": np.pad(np.zeros((24, 19)), [(0, 1), (0, 0)], constant_values=np.inf)}}, "walls"),
        ({"boundary": {"x_high": {"kind": "absorbing", "reinject": [0, 0]}}}, "outside"),
    ],
    ids=["walls in a table", "reinjection into the obstacle"],
)
def test_what_only_the_host_takes_beside_an_obstacle(more, cause):
    case = RUN | {"grid": PLANE | {"inside": "x^2 + y^2 > 0.6"}} | more
    assert cause in regular_pilot(read_case(case | {"equation": {"beta": 1} | more.get("equation", {})}))


def test_the_pilot_plans_steps_for_where_only_reinjected_mass_goes():
    case = RUN | {"grid": {"x": {"range": [-3, 3], "cells": 60}}, "initial": {"point": [2.8]}}
    case |= {"equation": {"drift": ["3 + 3*sin(20*t)*exp(-4*(x + 2)^2)"], "diffusion": 0.3}}
    pilot = regular_pilot(read_case(case | {"boundary": {"x_high": {"kind": "absorbing", "reinject": [-2.5]}}}))
    assert len(list(pilot.plan_exponentials(np.array([0.6]), 1e-3, 1.0, None))) > 10  # 5 for the mass that drains


def test_a_corner_that_no_mass_leaves_is_not_drained():
    case = RUN | {"grid": PLANE | {"inside": "x^2 + y^2 > 0.6"}, "boundary": {"inside": "absorbing"}}
    case = read_case(case | {"equation": {"drift": [1, 1], "diffusion": 1e-5}})
    cells = Cells.of(Layout.of(case.space.shape), case.lattice, case.inside, is_cut=False)
    exchange = wall_exchange(Model(case.terms, {"": case.terms}, case=case), case.terms, cells, instant(0))
    assert not (fetch(exchange.is_drained) * fetch(cells.shares)).any()
