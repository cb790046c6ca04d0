"""Decay rates, passage times, committors and transition rates, each with its error."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from fpsolve.config.case import Case
from fpsolve.error.hierarchy import GridHierarchy
from fpsolve.errors import FpsolveError, SolverError
from fpsolve.levels.linear import LinearLevel
from fpsolve.linalg.resolvent import GTHSolver
from fpsolve.runtime.arrays import Array
from fpsolve.stationary.passage import passages, sample_sets
from fpsolve.terms.absorbing import Absorbing

Answers = dict[str, Array]
Hierarchy = GridHierarchy[LinearLevel]

_FIELDS = ("modes", "passage_time", "committor")
_FOR_ERRORS = ("solver_error", "sensitivities", "occupation")  # these answers are not stored
_UNKNOWN = 1.5  # a relative error
_UNASKED_SECONDS = 1  # that passage times may take if nobody asked for them


def analyse(case: Case, hierarchy: Hierarchy) -> Answers:
    """What `[analysis]` asks for. Where mass can leave, passage times come unasked if they are cheap."""
    own, terms = hierarchy.own, case.terms
    if not terms.is_linear:
        return {}
    sets = sample_sets(own.scheme, case.sets)
    datasets = {f"sets/{name}": 1.0 * cells.reshape(own.shape) for name, cells in sets.items()}
    if count := case.analysis.eigenvalues:
        datasets |= _with_errors(hierarchy, lambda level: _spectrum(level, count), _spectrum_errors)
    if case.analysis.of_steady_state and hierarchy.own.has_steady_state:
        from fpsolve.problems.measurements.stationary import of_steady_state

        datasets |= of_steady_state(case, hierarchy)

    def solve_passages(level: LinearLevel) -> Answers:
        may_have_rate = terms.conserves_mass and case.analysis.steady_state is not False
        has_rate = may_have_rate and own.has_steady_state and level.has_steady_state
        return passages(level.scheme, case.sets, level.steady() if has_rate else None)

    if case.sets or (terms.sinks and not (case.time or terms.has_sources)):
        datasets |= _with_errors(hierarchy, solve_passages, _passage_errors)
    elif _offers_passages(case, own) and GTHSolver(own.scheme.generator).seconds < _UNASKED_SECONDS:
        with suppress(SolverError):  # what nobody asked for must not end the run
            datasets |= _with_errors(hierarchy, solve_passages, _passage_errors)
    return dict(sorted(datasets.items()))


def _offers_passages(case: Case, own: LinearLevel) -> bool:
    terms = case.terms
    if not case.stores_fields_on(own.space):
        return False
    if terms.has_sources:
        return not case.time and bool(own.scheme.first_order.loss_rates().any())
    only_absorbs = bool(terms.sinks) and all(isinstance(term, Absorbing) for term in terms.sinks)
    return only_absorbs and terms.is_autonomous and own.scheme.is_markov


def _with_errors(
    hierarchy: Hierarchy, solve: Callable[[LinearLevel], Answers], errors_of: Callable[..., Answers]
) -> Answers:
    """A small set can fall between the centres of another grid. That one then has no answers."""

    def attempt(level: LinearLevel) -> Answers:
        try:
            return solve(level)
        except FpsolveError:
            if level is hierarchy.own:
                raise
            return {}

    answers, shape = hierarchy.each(attempt), hierarchy.own.shape
    datasets = {
        name: values.reshape(*values.shape[:-1], *shape) if name in _FIELDS else values
        for name, values in _own(hierarchy, answers).items()
        if name not in _FOR_ERRORS
    }
    return datasets | {f"{name}_error": np.asarray(error) for name, error in errors_of(hierarchy, answers).items()}


def _own(hierarchy: Hierarchy, answers: list[Answers]) -> Answers:
    """Those on the case's own cells."""
    return answers[hierarchy.levels.index(hierarchy.own)]


def _spectrum(level: LinearLevel, count: int) -> Answers:
    from fpsolve.stationary.decay_rates import slowest_modes

    rates, modes, errors, sensitivities = slowest_modes(level.scheme, count)
    return {
        "mode": np.arange(float(count)),
        "eigenvalues": rates.real,
        "frequencies": rates.imag,
        "modes": modes / level.volumes,
        "solver_error": errors,
        "sensitivities": sensitivities,
    }


def _spectrum_errors(hierarchy: Hierarchy, answers: list[Answers]) -> Answers:
    """The sum of those from the cells, from the domain's shape and from the eigensolver."""
    mine = _own(hierarchy, answers)
    rates, frequencies = mine["eigenvalues"], mine["frequencies"]
    if not all(answers) or len(answers) == 1:
        return dict.fromkeys(("eigenvalues", "frequencies"), np.full(len(rates), np.inf))
    of_geometry, of_solver = _geometry_error("eigenvalues", hierarchy, mine), mine["solver_error"]
    # Modes that decay alike can change places from one level to the next, so frequencies are paired by their size.
    ranks = np.argsort(np.argsort(np.abs(frequencies), kind="stable"))
    paired = [np.sort(np.abs(each["frequencies"]))[ranks] for each in answers]
    of_cells = hierarchy.error(lambda a, b: np.abs(paired[a] - paired[b]), erratic=True)
    of_rates = _error("eigenvalues", hierarchy, answers) + of_geometry + of_solver
    of_rates = np.maximum(of_rates, rates - hierarchy.own.scheme.unresolved_rate)
    return {
        "eigenvalues": np.where(_is_numerical_diffusion(hierarchy, answers), np.inf, of_rates),
        "frequencies": of_cells + np.abs(frequencies) * (of_geometry / np.where(rates > 0, rates, 1)) + of_solver,
    }


def _is_numerical_diffusion(hierarchy: Hierarchy, answers: list[Answers]) -> Array:
    """Whether each rate grows as speed / width, as past a cell Péclet number of 5. That says nothing of its limit."""
    extents = np.log([level.space.extent for level in hierarchy.levels[:3]])
    with np.errstate(divide="ignore", invalid="ignore"):
        rates = np.log([each["eigenvalues"] for each in answers[:3]])
        powers = np.diff(rates, axis=0) / np.diff(extents, axis=0).min(axis=1, keepdims=True)
    return np.all(np.abs(powers - 1) < 0.2, axis=0)


def _passage_errors(hierarchy: Hierarchy, answers: list[Answers]) -> Answers:
    mine = _own(hierarchy, answers)
    errors = {
        name: _error(name, hierarchy, answers) + _geometry_error(name, hierarchy, mine)
        for name in mine.keys() - _FOR_ERRORS
    }
    errors["longest_passage_time"] += _peak_error(hierarchy.own, mine["passage_time"])
    return errors


def _error(name: str, hierarchy: Hierarchy, answers: list[Answers]) -> Array:
    """Of each number; of a field, the mean over the domain."""
    mine = _own(hierarchy, answers)[name]
    if not all(answers) or len(answers) == 1:
        return np.full(() if name in _FIELDS else mine.shape, np.inf)
    if name in _FIELDS:
        return np.array(hierarchy.mean_error([each[name] for each in answers]))
    if not np.isfinite([each[name] for each in answers]).all():  # an arrival that is not sure
        return np.array(0.0 if all(each[name] == mine for each in answers) else np.inf)
    # In logarithms, since it comes of an error in a barrier. Too few cells for a high-order flux can give a rate ≤ 0.
    values = (np.where(each[name] > 0, each[name], np.abs(mine) / 10) for each in answers)
    logs = [np.log(np.maximum(each, 1e-300)) for each in values]
    relative = np.expm1(np.minimum(hierarchy.error(lambda a, b: np.abs(logs[a] - logs[b]), erratic=True), 50))
    if name != "eigenvalues" and not hierarchy.own.scheme.is_markov:  # so far off, its errors follow no order
        relative = np.where(relative > _UNKNOWN, np.inf, relative)
    return np.where(
        mine == 0, np.max([each[name] for each in answers], axis=0), np.where(mine < 0, np.inf, mine * relative)
    )


def _peak_error(level: LinearLevel, times: Array) -> float:
    """How far the greatest time may lie above those at the centres, which all levels can miss alike.

    A parabola rises above its highest sample by at most an eighth of the larger drop to the next one.
    """
    generator, peak = level.scheme.generator, np.nanargmax(times)
    if np.isinf(times[peak]):
        return 0.0
    below, above = (cells[generator.open_faces] for cells in generator.faces)
    neighbours = np.append(above[below == peak], below[above == peak])
    return float(np.nanmax(times[peak] - times[neighbours[neighbours < len(times)]], initial=0)) / 8


def _geometry_error(name: str, hierarchy: Hierarchy, found: Answers) -> Array:
    """What misplaced walls cost. A rate is a Rayleigh quotient ∫ q|∇f|² / ∫ qf², and they change both parts."""
    domain, values = hierarchy.own.domain, np.nan_to_num(found[name], posinf=0)
    if not (len(domain.barrier_faces) or np.any(hierarchy.geometry_error(domain.volumes[None]))):
        return np.zeros(())
    if len(hierarchy.own.parts) > 1:  # the states have no Dirichlet form in common
        relative = 2 * np.sum(hierarchy.geometry_error(hierarchy.own.closed_equilibrium[None]))
        return relative * (np.nanmean(values) if name in _FIELDS else values)
    gibbs, generator = domain.equilibrium().masses, domain.generator
    below, above = (cells[generator.open_faces] for cells in generator.faces)
    flows = gibbs[below] * generator.forward[generator.open_faces]

    def share(weights: Array) -> float:
        return float(np.sum(hierarchy.geometry_error(weights[None] / (weights.sum() or 1))))

    def of_dirichlet_form(field: Array) -> float:
        field = field / (np.abs(field).max() or 1)
        losses = np.tile(flows * (field[below] - field[above]) ** 2, 2)
        return share(np.bincount(np.append(below, above), losses, len(field)))

    if name == "eigenvalues":
        return values * [2 * share(weights) for weights in found["sensitivities"]]
    if name == "rate":
        return values * (share(gibbs) + of_dirichlet_form(np.nan_to_num(found["committor"])))
    if name == "longest_passage_time":
        if not values:
            return np.zeros(())
        times, occupation = (np.nan_to_num(found[field]) for field in ("passage_time", "occupation"))
        return values * (of_dirichlet_form(times) + share(np.abs(occupation)))
    relative = of_dirichlet_form(values) + (share(gibbs * values) if name == "passage_time" else 0)
    sizes = values if name == "passage_time" else values * (1 - values)
    return np.array(relative * (sizes @ domain.volumes) / domain.volumes.sum())
