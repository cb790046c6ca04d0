"""What the figures show, and the choices that `plot` takes."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from fpsolve.cases import shapes
from matplotlib.figure import Figure
from pytest import approx

import fpsolve as fp
from fpsolve.plots.pictures import picture
from fpsolve.plots.routes import shortest_paths


def box(names, cells, **more):
    return fp.Grid(**{name: fp.Axis(-3, 3, cells=cells) for name in names}, **more)


def drawn(result, name=None, **choices):
    """One panel, in Axes of its own, which need no layout."""
    panel = Figure().subplots()
    assert fp.plot(result, panels=name, ax=panel, **choices) is panel.figure
    return panel


def legend(panel):
    return [text.get_text().strip() for text in panel.get_legend().get_texts()]


@pytest.fixture(scope="module")
def well():
    equation, start = fp.Equation(potential="x^2/2", beta=1), fp.Gaussian(mean=[-1], std=0.5)
    return fp.evolve(box("x", 30), equation, start, end=2, frames=5, observables={"m": "x"}, title="井戸 कुआँ 🙂 $" * 12)


@pytest.fixture(scope="module")
def ball():
    return fp.steady_state(fp.Mesh(*shapes.sphere(200)), fp.Equation(beta=1))


def test_the_command_takes_times_panels_and_labels(well, program):
    well.save("a.h5")
    choices = "--times", "0.45,2", "--panels", "density", "--label", "x=深さ <$a^$>"
    with warnings.catch_warnings(action="error"):
        program("plot", "a.h5", "-o", "a.svg", *choices)
    picture = Path("a.svg").read_text(encoding="utf-8")
    assert "$t$ = 0.5" in picture and "$t$ = 1" not in picture and "divergence" not in picture
    assert "&lt;$a^$&gt;" in picture
    assert "NAME=TEXT" in program("plot", "a.h5", "--label", "x", status=2)
    assert "surface" in program("plot", "a.h5", "--view", "-20,30", status=2)


def test_no_text_is_cut_off_and_no_letter_warns(well):
    figure = fp.plot(well, panels="kl", labels={"t": "時間", "kl": "entropy"})
    with warnings.catch_warnings(action="error"):
        figure.draw_without_rendering()
    inked = figure.get_tightbbox()
    assert min(inked.min) >= 0 and all(inked.max <= figure.get_size_inches())
    assert figure.axes[0].get_ylabel() == "entropy" and len(figure.axes[0].get_xlabel()) == 2


@pytest.mark.parametrize(("name", "series"), [("kl", "kl"), ("observables", "observed_m")])
def test_a_series_has_its_error_as_a_band_and_every_line_a_legend(well, name, series):
    panel = drawn(well, name)
    times, heights = panel.collections[0].get_paths()[0].vertices.T
    assert np.ptp(heights[times == 1]) == approx(2 * well[f"{series}_error"][2], rel=1e-6)
    assert {*legend(panel)} == {"estimated error", *(line.get_label() for line in panel.lines)}


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"times": [3]}, "from t = 0 to 2"),
        ({"times": "soon"}, "finite numbers"),
        ({"panels": ["map"]}, "it has density, kl, observables"),
        ({"panels": []}, "at least one"),
        ({"labels": {"y": "up"}}, "no axis or time series 'y'"),
        ({"labels": ["x"]}, "a text for each name"),
        ({"ax": "left"}, "one Matplotlib Axes"),
        ({"ax": Figure().subplots(), "panels": ["kl", "error"]}, "one panel"),
        ({"ax": Figure().subplots(), "path": "a.png"}, "not both"),
    ],
)
def test_a_bad_choice_is_named(well, choices, message):
    with pytest.raises(fp.InputError, match=message):
        fp.plot(well, **choices)


def test_a_surface_is_lit_and_upright_from_any_side(ball):
    (image,) = drawn(ball, view=(0, 90)).collections
    image.update_scalarmappable()
    middles = np.array([path.vertices[:3].mean(axis=0) for path in image.get_paths()])
    seen, brightness = slice(len(middles) // 2, None), image.get_facecolor()[:, 0]
    assert np.corrcoef(brightness[seen], middles[seen] @ [-1, 1])[0, 1] > 0.7  # the lamp is at the upper left
    nearest = ball.points[ball["mesh/simplices"]].mean(axis=1)
    assert middles[-1] == approx(nearest[nearest[:, 1].argmax()][[0, 2]] * [-1, 1])


def test_paths_are_the_shortest_round_a_wall_and_on_a_sphere(ball):
    grid = box("xy", 30, inside="abs(x) > 0.2 or y > 1")
    domain = fp.steady_state(grid, fp.Equation(beta=1)).sampled_domain
    (path,) = shortest_paths(domain, [np.ravel_multi_index((4, 4), (30, 30))], [np.array([2.1, -2.1])])
    assert np.linalg.norm(np.diff(path, axis=0), axis=1).sum() == approx(0.4 + 2 * np.hypot(1.9, 3.1), rel=0.03)
    (path,) = shortest_paths(ball.sampled_domain, [0], ball.points[[120]])
    angle = np.arccos(ball.points[0] @ ball.points[120])
    assert np.linalg.norm(np.diff(path, axis=0), axis=1).sum() == approx(angle, rel=0.02)


def test_a_strip_has_one_scale_and_leaves_out_an_empty_start():
    result = fp.evolve(box("xy", 8), fp.Equation(beta=1, source=2), end=1, frames=3)
    *tiles, bar = fp.plot(result, panels="density").axes
    assert [panel.get_title() for panel in tiles] == ["$t$ = 0.5", "$t$ = 1"] and bar.get_ylabel() == "density"
    assert [panel.collections[0].get_clim()[1] for panel in tiles] == approx([2, 2])


def test_a_current_is_drawn_though_its_peak_is_infinite_and_round_off_is_not():
    def title(equation, **options):
        return drawn(fp.steady_state(box("xy", 12), equation, **options), "steady_state").get_title()

    reservoir = {"x_low": {"kind": "reservoir", "density": 1}}
    assert title(fp.Equation(potential="y^2", beta=1, killing=1), boundary=reservoir) == "steady state and its current"
    assert title(fp.Equation(beta=1, source=1, killing=2)) == "steady state"


def test_states_stand_side_by_side_and_their_current_runs_round_a_ring():
    ring, states = fp.Grid(x=fp.Axis(0, 2, cells=16, periodic=True)), {"fast": {"drift": [-3]}, "slow": {}}
    switching = {"fast": {"slow": 2}, "slow": {"fast": 1}}
    result = fp.steady_state(ring, fp.Equation(beta=1), states=states, switching=switching)
    fast, slow = fp.plot(result, panels=["density_fast", "density_slow"]).axes
    assert (fast.get_title(), slow.get_title()) == ("fast", "slow") and fast.get_ylim() == slow.get_ylim()
    assert slow.lines[0].get_ydata() == approx(2 * fast.lines[0].get_ydata())
    assert drawn(result, "current").get_title().startswith("steady current -0.5")


def test_a_singular_edge_and_a_first_rush_set_no_scale():
    genes = fp.Equation(drift=["(0.1 - 0.3*x)/2"], diffusion="x*(1 - x)/2")
    result = fp.steady_state(fp.Grid(x=fp.Axis(0, 1, cells=200)), genes)
    assert drawn(result).get_ylim()[1] < 0.1 * result.equilibrium.max()
    sides = {"x_low": {"kind": "reservoir", "density": 1}, "x_high": "absorbing"}
    result = fp.evolve(box("x", 200), fp.Equation(beta=1), end=20, frames=101, boundary=sides)
    assert drawn(result, "flows").get_ylim()[1] < 6 * result.outflow_x_high[-1]


def test_a_sphere_is_drawn_with_its_true_areas():
    grid = fp.Grid(a=fp.Axis(0, "pi", cells=12), b=fp.Axis(0, "2*pi", cells=24, periodic=True), coordinates="sphere")
    result = fp.steady_state(grid, fp.Equation(beta=1, drift=[0, "sin(a)"]))
    cells, arrows = drawn(result, "steady_state").collections
    corners = cells.get_coordinates() @ [1, 1j]
    areas = np.abs(((corners[1:, 1:] - corners[:-1, :-1]) * (corners[1:, :-1] - corners[:-1, 1:]).conj()).imag) / 2
    assert approx(result.volume, rel=0.1) == np.asarray(areas).T and (arrows.U > 0).all()


def test_a_path_takes_the_short_way_round_a_periodic_axis():
    grid = fp.Grid(x=fp.Axis(0, 1, cells=10, periodic=True), y=fp.Axis(0, 1, cells=10), inside="y < 0.8")
    domain = fp.steady_state(grid, fp.Equation(beta=1)).sampled_domain
    (path,) = picture(domain, (0, 1)).trace(shortest_paths(domain, [12], [np.array([0.9, 0.25])]))
    assert np.nansum(np.abs(np.diff(path[:, 0]))) == approx(0.25, abs=0.01) and path[-1] == approx([0.9, 0.25])
