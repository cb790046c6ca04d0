"""The best rate, correlation functions and spectra on every level, and so with their errors."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fpsolve.config.case import Case
from fpsolve.error.hierarchy import GridHierarchy
from fpsolve.errors import InputError
from fpsolve.generators.generator import Generator
from fpsolve.levels.linear import LinearLevel
from fpsolve.problems.measurements.best_rate import best_rate
from fpsolve.runtime.arrays import Array
from fpsolve.stationary.fluctuations import correlation, spectrum

Hierarchy = GridHierarchy[LinearLevel]


def of_steady_state(case: Case, hierarchy: Hierarchy) -> dict[str, Array]:
    found = best_rate(hierarchy) if case.analysis.best_rate else {}
    if case.analysis.correlation:
        found["lag"] = lags = np.array(case.analysis.correlation.lags)
        solve = partial(correlation, lags=np.append(0, lags), is_markov=hierarchy.own.scheme.is_markov)
        values, errors, relative = _on_levels(case, hierarchy, "correlation", solve)
        found |= {
            "correlation": values[1:],
            "correlation_error": (errors + relative * np.sqrt(np.abs(values)) * np.sqrt(abs(values[0])))[1:],
        }
    if case.analysis.spectrum:
        found["omega"] = omegas = np.array(case.analysis.spectrum.omegas)
        values, errors, relative = _on_levels(case, hierarchy, "spectrum", partial(spectrum, omegas=omegas))
        found |= {"spectrum": values, "spectrum_error": np.fmin(errors + relative * np.abs(values), np.inf)}
    return found


@np.errstate(invalid="ignore")
def _on_levels(
    case: Case, hierarchy: Hierarchy, name: str, solve: Callable[[Generator, Array, Array], tuple[Array, Array]]
) -> tuple[Array, Array, float]:
    """The values, their errors from the cells and the solver, and a relative one that no comparison of levels shows."""

    def on(level: LinearLevel) -> tuple[Array, Array]:
        masses, generator = level.steady()
        chain = level.scheme.recycling(generator).with_exchange([])
        if np.abs(values := level.cell_values(case.fluctuating[name], 0.0)).max() > 1e150:
            raise InputError("its square is beyond double precision; choose other units", f"analysis.{name}.of")
        return solve(chain, masses, values)

    answers = hierarchy.each(on)
    values, of_solver = answers[hierarchy.levels.index(hierarchy.own)]
    limits = [level.steady()[0][None] for level in hierarchy.levels]
    relative = (
        2 * np.sum(hierarchy.geometry_error(hierarchy.own.steady()[0][None])) + 0.1 * hierarchy.steady_error(limits)[0]
    )
    return (
        values,
        np.fmin(hierarchy.error_of_numbers([each for each, _ in answers]) + of_solver, np.inf),
        float(relative),
    )
