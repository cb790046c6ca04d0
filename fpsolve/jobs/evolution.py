"""A relaxation under the Fokker–Planck equation, or its steady state alone."""

from collections.abc import Generator
from contextlib import closing

import numpy as np

from fpsolve.analysis.observables import Observer
from fpsolve.jobs.job import Job, Series
from fpsolve.model.case import Case
from fpsolve.solvers.accurate import solve_to_accuracy
from fpsolve.solvers.estimated import solve_on_grid
from fpsolve.solvers.level import Solution


def prepare(case: Case) -> Job:
    times = np.zeros(1) if case.times is None else case.times
    solution = (solve_to_accuracy if case.solver.accuracy else solve_on_grid)(case, times)
    landscape, lattice = solution.landscape, solution.landscape.lattice
    datasets = {
        "potential": landscape.potential.reshape(lattice.shape),
        "equilibrium": (case.mass * solution.equilibrium.masses / lattice.volumes).reshape(lattice.shape),
        "current": np.zeros((*lattice.shape, lattice.ndim)),  # detailed balance
    }
    attributes = {"method": solution.method, "temperature": case.temperature}
    if case.claimed_rate is not None:
        attributes["claimed_rate"] = case.claimed_rate
    return Job(landscape, datasets, attributes, [solution.start], _frames(solution, case.mass))


def _frames(solution: Solution, mass: float) -> Generator[Series, None, None]:
    lattice = solution.landscape.lattice
    to_density = mass / lattice.volumes
    observe = Observer(solution.landscape, solution.equilibrium)
    with closing(solution.blocks()) as blocks:
        for masses, error in blocks:
            density = (masses * to_density).reshape(-1, *lattice.shape)
            yield observe(masses, mass) | {"density": density, "mass": mass * masses.sum(axis=1), "error": mass * error}
