"""fpsolve: a fast finite-volume solver for how probability densities move."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fpsolve.errors import FpsolveError, InputError, SolverError
from fpsolve.version import VERSION as __version__

if TYPE_CHECKING:
    from fpsolve.analysis.checks import check
    from fpsolve.analysis.comparison import Comparison
    from fpsolve.analysis.report import Report
    from fpsolve.api import evolve, geodesic, run, steady_state
    from fpsolve.comparing import compare, divergence
    from fpsolve.exporting import export
    from fpsolve.fipy_variables import to_fipy
    from fpsolve.fit_api import fit, loss_gradient
    from fpsolve.flow_api import first_variation, flow_map, free_energy, jko, wasserstein_gradient
    from fpsolve.geometry.mesh import Mesh
    from fpsolve.io.meshes import read_mesh
    from fpsolve.io.tables import read_table
    from fpsolve.model.analysis import Analysis
    from fpsolve.model.densities import Density, Gaussian, Point
    from fpsolve.model.equation import Equation
    from fpsolve.model.grid import Axis, Grid
    from fpsolve.model.particles import Particles
    from fpsolve.paths_api import Gradient, Paths, Velocity, adjoint, follow
    from fpsolve.plots.saving import plot
    from fpsolve.result import Result, load
    from fpsolve.sweeps.api import sweep
    from fpsolve.sweeps.summary import Sweep
    from fpsolve.transport.ridges import ConvexPotential
    from fpsolve.transport_api import (
        BrenierMap,
        action,
        convex_potential,
        helmholtz,
        otto_inner,
        push_forward,
        wasserstein,
    )

__all__ = [
    "Analysis",
    "Axis",
    "BrenierMap",
    "Comparison",
    "ConvexPotential",
    "Density",
    "Equation",
    "FpsolveError",
    "Gaussian",
    "Gradient",
    "Grid",
    "InputError",
    "Mesh",
    "Particles",
    "Paths",
    "Point",
    "Report",
    "Result",
    "SolverError",
    "Sweep",
    "Velocity",
    "__version__",
    "action",
    "adjoint",
    "check",
    "compare",
    "convex_potential",
    "divergence",
    "evolve",
    "export",
    "first_variation",
    "fit",
    "flow_map",
    "follow",
    "free_energy",
    "geodesic",
    "helmholtz",
    "jko",
    "load",
    "loss_gradient",
    "otto_inner",
    "plot",
    "push_forward",
    "read_mesh",
    "read_table",
    "run",
    "steady_state",
    "sweep",
    "to_fipy",
    "wasserstein",
    "wasserstein_gradient",
]

# Each name loads its module on first use, so that the program starts at once.
_HOMES = {
    "analysis.checks": ("check",),
    "analysis.comparison": ("Comparison",),
    "analysis.report": ("Report",),
    "api": ("evolve", "geodesic", "run", "steady_state"),
    "comparing": ("compare", "divergence"),
    "exporting": ("export",),
    "fipy_variables": ("to_fipy",),
    "fit_api": ("fit", "loss_gradient"),
    "flow_api": ("first_variation", "flow_map", "free_energy", "jko", "wasserstein_gradient"),
    "geometry.mesh": ("Mesh",),
    "io.meshes": ("read_mesh",),
    "io.tables": ("read_table",),
    "model.analysis": ("Analysis",),
    "model.densities": ("Density", "Gaussian", "Point"),
    "model.equation": ("Equation",),
    "model.grid": ("Axis", "Grid"),
    "model.particles": ("Particles",),
    "plots.saving": ("plot",),
    "paths_api": ("Gradient", "Paths", "Velocity", "adjoint", "follow"),
    "sweeps.api": ("sweep",),
    "sweeps.summary": ("Sweep",),
    "transport.ridges": ("ConvexPotential",),
    "transport_api": (
        "BrenierMap",
        "action",
        "convex_potential",
        "helmholtz",
        "otto_inner",
        "push_forward",
        "wasserstein",
    ),
    "result": ("Result", "load"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"fpsolve.{module}"), name)
    raise AttributeError(f"module 'fpsolve' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
