import os

import numpy as np
import pytest
from hypothesis import settings

from fpsolve.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
# Four devices cut a grid along two axes. Its compiler's optimisations would take longer than the small runs.
os.environ.update(JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4", XLA_FLAGS="--xla_backend_optimization_level=0")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def program(capsys):
    """Runs the command line, asserts its exit status, and returns what it printed: on standard error if it refused."""

    def run(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        printed = capsys.readouterr()
        return printed.err if status > 1 else printed.out

    return run


@pytest.fixture
def plumed_text():
    """cos(phi) + 2 d1.x² on 12 × 9 points as PLUMED lays it out, with an unvisited corner."""
    lines = ["#! FIELDS phi d1.x file.free der_phi der_d1.x"]
    for name, low, high, bins, periodic in (("phi", "-pi", "pi", 12, "true"), ("d1.x", "-1", "1", 8, "false")):
        settings = {"min": low, "max": high, "nbins": bins, "periodic": periodic}
        lines += [f"#! SET {key}_{name} {value}" for key, value in settings.items()]
    for d in np.linspace(-1, 1, 9):
        for phi in np.linspace(-np.pi, np.pi, 12, endpoint=False):
            value = np.inf if d > 0.7 and phi > 2 else np.cos(phi) + 2 * d**2
            lines.append(f" {phi:8.4f} {d:8.4f} {value:14.9f}     -nan   0.0000")
        lines.append("")
    return "\n".join(lines)
