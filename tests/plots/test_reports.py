"""The HTML report in a real browser, and the summary in a notebook."""

import shutil
import tomllib
from functools import partial
from pathlib import Path
from urllib.request import urlopen

import matplotlib as mpl
import numpy as np
import pytest
import tomli_w
from bs4 import BeautifulSoup
from fpsolve.cases import shapes
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from pytest import approx

import fpsolve as fp
from fpsolve.diagnostics.statements import STATEMENTS
from fpsolve.plots import cards
from fpsolve.plots.equation import statements
from fpsolve.plots.page import write_page
from fpsolve.problems.registry import problem_of

LEAK = {"x_low": "absorbing"}
TITLE = '</title><script>alert(1)</script><b>$5 & "$x^" {{ 7*7 }}</b>'


def painted(canvas):
    """RGBA, by x and then y."""
    with urlopen(canvas.evaluate("canvas => canvas.toDataURL()")) as picture:  # a data: address
        return np.asarray(Image.open(picture))[::-1].swapaxes(0, 1)


def box(names, cells, **more):
    return fp.Grid(**{name: fp.Axis(-3, 3, cells=cells) for name in names}, **more)


@pytest.fixture(scope="module")
def watched_page():
    """A phone's, offline; and whatever it logs or asks for."""
    assert shutil.which("chromium"), "these tests need Chromium: apt-get install chromium"
    with sync_playwright() as driver:
        flags = ["--disable-quic", "--disable-gpu", "--disable-background-networking"]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page, noticed = browser.new_page(offline=True, viewport={"width": 360, "height": 740}), []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: noticed.append(str(what)))
        page.on("request", lambda request: request.url.endswith("/report.html") or noticed.append(request.url))
        yield page, noticed


@pytest.fixture
def opened(watched_page, monkeypatch):
    """Opens a result's report. It must ask for nothing, log nothing and fit the phone."""
    page, noticed = watched_page
    noticed.clear()
    monkeypatch.setattr(cards, "new_panel", partial(cards.new_panel, dpi=60))

    def open_report(result, panels="density", **options):
        fp.plot(result, "report.html", panels=panels, **options)
        page.goto(Path("report.html").resolve().as_uri())
        page.locator("body.ready").wait_for(timeout=10_000)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        return page

    yield open_report
    assert not noticed


def test_the_slider_follows_the_density(opened):
    well = fp.Equation(potential="(x^2 + y^2)/2", beta=0.5)
    start = fp.Gaussian(mean=(-2, 1), std=0.3)
    result = fp.evolve(box("xy", 48, inside="x < 2 or y < 2"), well, start, end=2, frames=5, title=TITLE)
    report = fp.check(result, claims={"<b>slow</b>": "kl >= 2*kl0"})
    page = opened(result, "kl", report=report)
    canvas, slider = page.locator("canvas"), page.get_by_role("slider")

    def shows(time):
        expect(page.locator("#time")).to_have_text(f"t = {time:g}")
        green = painted(canvas)[..., 1]
        assert 6 * np.argwhere(green == green.max()).mean(axis=0) / green.shape - 3 == approx(
            np.exp(-time) * np.array([-2, 1]), abs=0.09
        )
        assert page.locator(".cursor").first.evaluate("line => line.style.left") == f"{50 * time:g}%"

    shows(0)
    first = painted(canvas)
    page.keyboard.press("ArrowRight")
    shows(0.5)
    slider.press("End")
    shows(2)
    slider.click()  # in its middle
    shows(1)
    assert (painted(canvas) != first).any()
    page.get_by_role("button", name="Play").click()
    shows(2)
    variance = 0.25 + (0.09 - 0.25) * np.exp(-4)
    assert float(page.locator(".peak").inner_text()) == approx(1 / (2 * np.pi * variance), rel=0.03)
    assert list(painted(canvas)[-9, -9]) == [204, 204, 204, 255]  # a wall
    assert list(painted(canvas)[-9, 9]) == list(mpl.colormaps["magma"](0.0, bytes=True))

    assert page.title() == page.locator("h1").text_content() == TITLE
    rows = dict(page.locator("li[id]").evaluate_all("rows => rows.map(row => [row.id, row.textContent])"))
    for name, verdict in report.checks.items():
        row = " ".join(rows[f"check-{name}"].split())
        assert row.startswith({True: "passed", None: "n/a"}[verdict.passed]) and STATEMENTS[name][1] in row
    assert "against a floor of 0" in rows["check-positivity"] and "against a ceiling of" in rows["check-mass"]

    opening = page.locator(".opening")
    assert opening.evaluate("part => part.getBoundingClientRect().top + scrollY") < 400
    text = " ".join(opening.inner_text().split())
    assert "∂ₜP = ∇·(P∇φ + β²∇P) φ = (x^2 + y^2)/2 β = 0.5" in text and "in L1 at worst" in text
    assert "fails kl >= 2*kl0 the claim <b>slow</b>" in text and "held KL(t) ≤ exp(−βt) KL(0)" in text


def test_particles_and_a_density_that_drains_stay_in_sight(opened):
    grid, sinks = fp.Grid(x=fp.Axis(0, 1, cells=1200)), {"x_low": "absorbing", "x_high": "absorbing"}
    options = {"at": [0, 0.3], "boundary": sinks, "particles": fp.Particles(count=200, seed=1)}
    page = opened(fp.evolve(grid, fp.Equation(diffusion=1), "sin(pi*x)", **options))
    heights = "paths => paths.map(path => path.getBBox().height / path.ownerSVGElement.viewBox.baseVal.height)"
    assert min(page.locator(".curve, .histogram").evaluate_all(heights)) > 0.5
    assert page.locator(".magnified").is_hidden()
    page.get_by_role("slider").press("End")
    expect(page.locator(".magnified")).to_contain_text("10 times as high")
    assert page.locator(".curve").evaluate_all(heights) == approx([10 * np.exp(-0.3 * np.pi**2) / 1.05], rel=0.02)


def test_a_fit_is_copied_with_its_first_values(opened):
    case = {"parameters": {"c": 0.25}, "grid": {"x": {"range": [-3, 3], "cells": 20}}, "fit": {"parameters": ["c"]}}
    case |= {"equation": {"potential": "(x - c)^2", "beta": 1}, "time": {"end": 1, "frames": 2}}
    result = fp.run(case | {"initial": {"density": "exp(-x^2)"}, "target": {"density": "exp(-(x - 1)^2)"}})
    page = opened(result)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy").click()
    expect(page.locator("#copy")).to_have_text("Copied")
    copied = tomllib.loads(page.evaluate("navigator.clipboard.readText()"))
    assert copied == tomllib.loads(result.attrs["case_before_fit"]) and copied["parameters"]["c"] == 0.25
    assert "c = 1.1" in page.locator("#equation").inner_text()


def on_a_surface():
    return fp.evolve(fp.Mesh(*shapes.sphere(60)), fp.Equation(beta=1), "1 + x", end=1, frames=2)


def in_three_dimensions():
    return fp.evolve(box("xyz", 4), fp.Equation(beta=1), fp.Point(1, 0, 1), end=1, frames=2)


def two_states():
    states, start = {"a": {}, "b": {"drift": [1]}}, fp.Gaussian(mean=[-1], std=0.5)
    return fp.evolve(box("x", 20), fp.Equation(beta=1), start, end=1, frames=2, states=states)


@pytest.mark.parametrize("make", [on_a_surface, in_three_dimensions, two_states])
def test_every_view_moves(make, opened):
    page = opened(make())
    views = page.locator(".view .layers")
    drawn = "views => views.map(view => view.querySelector('canvas')?.toDataURL() ?? view.innerHTML)"
    before = views.evaluate_all(drawn)
    page.get_by_role("slider").press("End")
    expect(page.locator("#time")).not_to_have_text("t = 0")
    assert len(before) == 2 and not set(before) & set(views.evaluate_all(drawn))


def test_an_empty_start_is_not_what_shows_first(opened):
    result = fp.evolve(box("xy", 8), fp.Equation(beta=1, source=2), end=1, frames=3)
    page = opened(result)
    expect(page.locator("#time")).to_have_text("t = 1")
    assert float(page.locator(".peak").inner_text()) == approx(2)


def test_a_steady_state_has_no_slider(opened):
    page = opened(fp.steady_state(box("x", 301), fp.Equation(potential="x^2/2", beta=0.5)), None)
    assert float(page.locator(".peak").inner_text()) == approx(1 / np.sqrt(2 * np.pi * 0.25), rel=1e-3)
    assert page.locator(".curve").get_attribute("d") and not page.get_by_role("slider").count()


@pytest.mark.parametrize(("status", "done"), [("running", 0), ("failed", 1)])
def test_an_unfinished_run_says_so(status, done, opened):
    result = fp.evolve(box("x", 20), fp.Equation(beta=1), fp.Point(0), end=1, frames=4, boundary=LEAK)
    result.datasets["frames_done"], result.attrs["status"] = np.int64(done), status
    result.datasets["density"][done:] = np.nan
    assert f"It has {done} finished frame" in opened(result, None).locator(".notice").inner_text()


def test_a_failed_check_comes_first(opened):
    result = fp.evolve(box("x", 20), fp.Equation(beta=1), "1", end=0.1, frames=2, boundary=LEAK)
    result.datasets["density"][1] *= 2
    page = opened(result)
    expect(page.locator("nav .failed")).to_have_text("1 of 3 checks failed")
    expect(page.locator("#verdicts li").first).to_contain_text("Mass balance")
    assert page.locator(".checks li").first.get_attribute("id") == "check-mass"


def test_frames_give_way_to_the_size():
    result = fp.evolve(box("xy", 64), fp.Equation(beta=1), fp.Point(0, 0), end=0.1, frames=150, boundary=LEAK)
    result.datasets["density"][:] = np.random.default_rng(0).random(result.density.shape)
    drawings = problem_of(result).drawings(result, report := fp.check(result))
    write_page(result, drawings._replace(time_series={}, findings={}), report, Path("report.html"), room=5e5)
    page = Path("report.html").read_text(encoding="utf-8")
    assert 4.5e5 < Path("report.html").stat().st_size < 5.5e5
    assert "of the 150 frames" in page and '"times": ["0", ' in page and '"0.1"]' in page


@pytest.mark.parametrize(
    ("equation", "formula"),
    [
        ({"drift": ["-x"], "diffusion": 2, "killing": 1, "source": "x"}, "0 = −∇·(bP) + ∇²(DP) − kP + s"),
        ({"interaction": "r^2", "mobility": "p", "beta": 0}, "0 = ∇·(M(P∇(W∗P)))"),
        (
            {"velocities": {"x": "v"}, "potential": "x^2", "friction": 1, "inertia": 2, "temperature": 1},
            "0 = −v·∇ₓP + ∇ᵥ·((γv + ∇φ)P + γβ²∇ᵥP/m)/m",
        ),
    ],
)
def test_the_equation_has_the_terms_of_the_case(equation, formula):
    assert statements(fp.Result({}, {"case": tomli_w.dumps({"equation": equation})}))[0].formula == formula


def test_a_notebook_shows_the_summary_as_text():
    result = fp.steady_state(box("x", 30), fp.Equation(potential="x^2", beta=1), title=TITLE)
    shown = BeautifulSoup(result._repr_html_(), "html.parser")
    assert shown.strong.text == TITLE and not shown.select("script, b") and "30 cells in x" in shown.text
