"""Runs of these models are resumed and reported like any other."""

import tomllib
from pathlib import Path

import pytest

import fpsolve as fp
from fpsolve.io.cases.reading import read_case
from fpsolve.runs.running import run_to_file
from tests.models.helpers import line, write
from tests.runs.test_long_runs import PATH, assert_same, interrupt

START = line(0, 1, 16) + '\nequation.diffusion = 1\ninitial.density = "1 - x^2"\ntime = { end = 0.4, frames = 5 }'
STATES = "states = { free = {}, bound.diffusion = 0.2 }\nswitching = { free.bound = 1, bound.free = 2 }"
MODELS = {
    "delay": 'boundary.x_high = { kind = "absorbing", reinject = [0.3], delay = 0.15 }',
    "moving wall": 'boundary.x_high = { kind = "absorbing", at = "1 - t^2" }',
    "states in a ball": f'grid.coordinates = "spherical"\n{STATES}',
    "reaction": 'equation.source = "p*(2 - p)"\nboundary.x_low = { kind = "robin", reactivity = 1 }',
}


@pytest.mark.parametrize("model", MODELS)
def test_a_resumed_run_equals_the_whole_one(model):
    table, solved = tomllib.loads(f"{START}\n{MODELS[model]}"), []
    interrupt(table, 3)
    assert_same(run_to_file(read_case(table), PATH, on_progress=solved.append, resume=True), fp.run(table))
    assert solved[0] == 3


def test_a_report_of_states_that_return_in_a_ball(program):
    printed = program("run", write(START, MODELS["delay"], MODELS["states in a ball"]), "-o", "a.h5", "--check")
    assert "All checks passed" in printed and "waits to come back" in printed
    program("plot", "a.h5", "-o", "a.html")
    assert "in bound" in Path("a.html").read_text(encoding="utf-8")
