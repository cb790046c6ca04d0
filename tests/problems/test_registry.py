"""Each kind of problem knows its own results, and loads no more than it needs."""

import subprocess
import sys

import pytest

import fpsolve as fp
from fpsolve.problems.registry import problem_of

LINE, HEAT = fp.Grid(x=fp.Axis(0, 1, cells=20)), fp.Equation(beta=1)
KINDS = {
    "Evolution": (lambda: fp.evolve(LINE, HEAT, "1 + x", end=1, frames=3), "kl"),
    "SteadyState": (lambda: fp.steady_state(LINE, HEAT), "equilibrium"),
    "NonlinearFlow": (lambda: fp.evolve(LINE, fp.Equation(internal_energy="p^2"), "1", at=[0]), "free_energy"),
    "Geodesic": (lambda: fp.geodesic(LINE, "1 + x", "1", frames=3), "velocity"),
    "Bridge": (lambda: fp.bridge(LINE, HEAT, "1 + x", "1", end=1, frames=3), "control"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_result_without_a_dataset_of_its_kind_is_damaged(kind):
    solve, dataset = KINDS[kind]
    result = solve()
    assert type(problem_of(result)).__name__ == kind
    del result.datasets[dataset]
    result.save("result.h5")
    with pytest.raises(fp.InputError, match=f"damaged: the dataset '{dataset}' is missing"):
        fp.load("result.h5")


def test_a_check_loads_no_solver_of_a_problem_and_no_matplotlib():
    KINDS["Evolution"][0]().save("result.h5")
    script = "import sys, fpsolve; assert fpsolve.check('result.h5'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {"matplotlib", "fpsolve.problems.linear.solver", "fpsolve.levels.linear", "fpsolve.config.case"}.isdisjoint(
        loaded
    )
