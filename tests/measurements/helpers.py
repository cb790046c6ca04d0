"""Short cases as text, beside those of the models' tests."""

import tomllib

import fpsolve as fp

THERMODYNAMICS, BEST_RATE = "analysis.thermodynamics = true", "analysis.best_rate = true"
AT_REST = 'initial.gaussian = { mean = [0], std = "sqrt(0.5)" }'  # in the well x²/2 at the usual temperature
RING = 'grid.x = { range = [0, "2*pi"], cells = 60, periodic = true }'


def run(*lines):
    """With no checks."""
    return fp.run(tomllib.loads("\n".join(lines)))


def well(potential="x^2/2", temperature=0.5, **others):
    """Texts become formulas."""
    keys = {"potential": potential, "temperature": temperature} | others
    return "\n".join(f"equation.{key} = {value!r}" for key, value in keys.items())
