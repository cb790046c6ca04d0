"""Decay rates and longest passages with exact answers. Each gives its name, its true error and the estimate."""

from typing import Any

import numpy as np
from exact_problems import HEAT, Domain, Errors, Problems, block, box, disc
from fpsolve.cases import shapes

import fpsolve as fp

LOW_END, BOTH_ENDS = {"x_low": "absorbing"}, {"x_low": "absorbing", "x_high": "absorbing"}


def longest_passages() -> Problems:
    def longest(domain: Domain, equation: fp.Equation, exact: float, **more: Any) -> Errors:
        run = fp.steady_state(domain, equation, **more)
        return abs(run.longest_passage_time - exact), run.longest_passage_time_error

    slope = fp.Equation(potential="x", beta=1)
    for cells in (20, 47, 6000):
        peak = np.log(np.expm1(5) / 5) / 5
        exact = (np.expm1(5 * peak) / -np.expm1(5) + peak) / 5
        run = longest(box(0, 1, cells), fp.Equation(drift=-5, diffusion=1), exact, boundary=BOTH_ENDS)
        yield f"The longest passage, between {cells} centres", *run
    for cells in (40, 400):
        yield f"From the top of a slope, on {cells} cells", *longest(box(0, 30, cells), slope, 29, boundary=LOW_END)
        walled = box(0, 40, cells, inside="x < 30.03")
        yield f"From a wall between {cells} faces", *longest(walled, slope, 29.03, boundary=LOW_END)
        carried = longest(box(0, 1, cells), fp.Equation(drift="-1 - x"), np.log(2), boundary=LOW_END)
        yield f"The longest passage without noise, on {cells} cells", *carried
    for cells in (30, 101):
        outside, core = fp.Analysis(target="x^2 + y^2 > 1"), fp.Analysis(target="x^2 + y^2 < 0.09")
        yield (
            f"From the middle of a circle, {cells}²",
            *longest(box(-1.1, 1.2, cells, cells), HEAT, 0.25, analysis=outside),
        )
        exact = -np.log(0.3) / 2 - 0.91 / 4
        yield f"From the rim of a staircase disc, {cells}²", *longest(disc(cells), HEAT, exact, analysis=core)
    yield "From the far side of a mesh", *longest(block(14, 14), HEAT, 0.5, boundary={"left": "absorbing"})
    yield (
        "From the middle of a meshed disc",
        *longest(fp.Mesh(*shapes.disc(9)), HEAT, 0.25, boundary={"all": "absorbing"}),
    )
