"""The coupled wells, on which large runs are timed: quadratic potentials with cross terms, on 2, 3, 4 or 6 axes."""

from typing import Any

_FOUR_AXES = "x^2 + y^2/2 + z^2 + w^2/2 + y*z/2 + x*w/4"
# By the number of axes: the potential, the temperature, half the side of the box, the end, and the frames.
_WELLS = {
    2: ("1.2*x^2 - 0.8*x*y + 0.9*y^2", 0.6, 5, 2, 21),
    3: ("x^2 + y^2/2 + 1.5*z^2 + y*z/2", 0.5, 4, 1, 11),
    4: (_FOUR_AXES, 0.5, 4, 1, 11),
    6: (f"{_FOUR_AXES} + u^2/2 + v^2/2 + u*v/4", 0.5, 4, 1, 11),
}
_MEAN = (0.5, -1, 0.5, 0.3, 0.2, -0.4)
MARGINALS_ONLY = {"density": "none", "marginals": [["x"], ["x", "y"]]}


def coupled_wells(axes: int, cells: int, **tables: Any) -> dict[str, Any]:
    """The case for `fp.run`, with so many `cells` along each axis. It gets any more `tables`, such as `output`."""
    potential, temperature, half, end, frames = _WELLS[axes]
    return {
        "grid": {name: {"range": [-half, half], "cells": cells} for name in "xyzwuv"[:axes]},
        "equation": {"potential": potential, "temperature": temperature},
        "initial": {"gaussian": {"mean": list(_MEAN[:axes]), "std": 0.5}},
        "time": {"end": end, "frames": frames},
        **tables,
    }
