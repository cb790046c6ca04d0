import numpy as np
from pytest import approx

import fpsolve as fp
from fpsolve.api.cases import case_of
from fpsolve.generators.generator import Generator, combine


def test_links_in_runs_and_apart_give_the_same_product_on_any_ranges_of_cells():
    rng = np.random.default_rng(0)
    space = case_of(fp.Grid(x=fp.Axis(0, 1, cells=60)), fp.Equation(beta=1), "1").space
    below = np.r_[np.arange(3, 30), 50, 7, np.arange(20, 60), 4, 5, 6, np.arange(9)]
    above = np.r_[np.arange(8, 35), 2, 40, np.arange(40), 9, 10, 11, np.arange(2, 11)]
    forward, backward = rng.random((2, len(below)))
    generator = Generator.without_faces(space).with_links([(below, above, forward, backward)])
    masses, found = np.pad(rng.random(60), 1), np.zeros(62)
    for begin, end in ((0, 11), (11, 37), (37, 60)):
        combine(generator.stencil, 60, 1.0, masses, 0.0, masses, 0.0, found, begin, end)
    flows = forward * masses[below + 1] - backward * masses[above + 1]
    assert found[1:-1] == approx(np.bincount(above, flows, 60) - np.bincount(below, flows, 60), abs=1e-14)
