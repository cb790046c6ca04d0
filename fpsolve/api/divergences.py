"""f-divergences between two results, or two densities."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fpsolve.api.cases import DensityLike, GridOrMesh, PathLike, case_of
from fpsolve.config.equation import Equation
from fpsolve.diagnostics.divergences.comparison import Comparison
from fpsolve.diagnostics.divergences.convex_function import ConvexFunction
from fpsolve.diagnostics.divergences.error_model import ErrorModel, FrameError
from fpsolve.diagnostics.divergences.f_divergences import NAMES, UnitMasses, f_divergences, lower_bounds
from fpsolve.diagnostics.divergences.pairing import Pair
from fpsolve.discretisation.initial import sample_masses
from fpsolve.discretisation.potential import sample_domain
from fpsolve.errors import InputError, located, suggestion
from fpsolve.problems.loading import opened
from fpsolve.results.marginals import marginal_of
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.machine import CORES
from fpsolve.runtime.threads import in_parallel

Source = Result | PathLike
Convex = str | Callable[..., Any]

_WORTH_A_THREAD = 20_000  # cells
_MOST_THREADS = 4  # since each holds a few frames
_BATCH = 1 << 22  # cells that a thread works through before an interrupt is noticed


def compare(a: Source, b: Source, f: Convex | None = None) -> Comparison:
    """Measure the f-divergences D_f(A‖B) = ∫ f(P/Q) Q between two results, at each time that they share.

    They are `kl`, `reverse_kl`, `chi2`, `hellinger`, `total_variation` and `jensen_shannon`. If both results follow one
    closed linear equation with the diffusion D, it also gives their dissipation::

        −d/dt D_f(P‖Q) = ∫ f″(P/Q) ∇(P/Q)·D ∇(P/Q) Q

    Parameters
    ----------
    a, b : Result or path
        Their cells may differ. Each frame is scaled to mass 1, and a result with no frames stands by its steady state.
    f : str or callable, optional
        One more divergence: a convex formula in `x`, or a function of an array.

    Returns
    -------
    Comparison
        Each divergence with its error, and its dissipation or the reason why there is none.

    Raises
    ------
    InputError
        If `f` is not convex, or the two share no axes, no part of their domains or no time.

    Examples
    --------
    Between two heat flows whose means are 1 apart, KL is 1 / (2 + 4t).

    >>> grid = fp.Grid(x=fp.Axis(-10, 10, cells=400))
    >>> a, b = (fp.evolve(grid, fp.Equation(beta=1), fp.Gaussian(mean=x, std=1), end=1, frames=3) for x in (0, 1))
    >>> found = fp.compare(a, b)
    >>> found.divergence["kl"].round(3), found.dissipation["kl"].round(2)
    (array([0.5  , 0.25 , 0.167]), array([1.  , 0.25, 0.11]))
    """
    with located("f"):
        given = None if f is None else ConvexFunction(f)
    results, of_marginals = _comparable(opened(a), opened(b))
    with located(file=" and ".join(str(each) for each in (a, b) if not isinstance(each, Result))):
        pair, names = Pair(*results), [*NAMES, "f"] if given else NAMES
        found, cells = np.empty((4, len(names), len(pair.times))), max(result.volume.size for result in results)
        errors_of = ErrorModel(pair.space, given)

        def measured(row: int, p: UnitMasses, q: UnitMasses, frame_errors: tuple[FrameError, FrameError]) -> Array:
            """The fields of `Divergences`, and then the errors."""
            values = f_divergences(p, q, given, pair.links(row))
            errors = errors_of(p.values, q.values, frame_errors, values.divergence)
            return np.array([*values, np.where(values.is_uncertain, np.inf, errors)])

        def fill(rows: range) -> None:
            for row in rows:
                masses = pair.masses(row)  # held until the next are made, or the heap shrinks and regrows each frame
                found[..., row] = measured(row, *masses)

        threads = min(CORES, _MOST_THREADS) if cells > _WORTH_A_THREAD else 1
        for first in range(0, len(pair.times), batch := threads * (1 + _BATCH // cells)):
            rows = range(first, min(first + batch, len(pair.times)))
            in_parallel(fill, [rows[thread::threads] for thread in range(threads)])
        for row in np.flatnonzero(found[2].any(axis=0)).tolist():
            unsure = found[2, :, row] > 0
            found[:, unsure, row] = measured(row, *pair.masses(row, with_tails=True))[:, unsure]
            if (unsure := found[2, :, row] > 0).any():
                bounds = np.array(lower_bounds(*pair.masses(row)[:2], given, pair.links(row)))
                found[:2, unsure, row] = bounds[:2, unsure]
    tables = (*found[:2], found[2] > 0, found[3])
    divergence, dissipation, bounded, error = (dict(zip(names, table, strict=True)) for table in tables)
    notes = [*of_marginals, *pair.notes] + [
        f"{name} is only a lower bound at {flags.sum()} of the times, first at t = {pair.times[flags.argmax()]:.6g}: "
        "it rests on a tail that is below the solver's round-off."
        for name, flags in bounded.items()
        if flags.any()
    ]
    return Comparison(pair.times, divergence, None if pair.reason else dissipation, bounded, pair.reason, notes, error)


def _comparable(a: Result, b: Result) -> tuple[tuple[Result, Result], list[str]]:
    """The two; or if one stores no density, their largest common marginal, with a note that says so."""
    shared = [name for name, axes in a.marginals.items() if b.marginals.get(name) == axes]
    if not shared or all(each.stored_frames if "time" in each else each.has_fields for each in (a, b)):
        return (a, b), []
    name = max(shared, key=lambda each: len(a.marginals[each]))
    note = f"Only {name} is compared, since a density is not stored. Its divergences bound theirs from below."
    return (marginal_of(a, name), marginal_of(b, name)), [note]


def divergence(grid: GridOrMesh, p: DensityLike, q: DensityLike, f: Convex = "kl") -> float:
    """Measure one f-divergence D_f(P‖Q) = ∫ f(P/Q) Q between two densities, by the midpoint rule.

    Parameters
    ----------
    grid : Grid or Mesh
        The cells.
    p, q : Gaussian, Density, str, callable, array or Table
        Each is given as the start of `evolve` is, and scaled to mass 1.
    f : str or callable, default "kl"
        One of the names that `compare` gives, a convex formula in `x`, or a function of an array.

    Returns
    -------
    float
        It is inf if f is unbounded where one density vanishes and the other does not.

    Raises
    ------
    InputError
        If `f` is unknown or not convex, or `p` or `q` is no density.

    Examples
    --------
    >>> grid = fp.Grid(x=fp.Axis(-8, 8, cells=200))
    >>> print(f"{fp.divergence(grid, 'exp(-(x - 1)^2/2)', 'exp(-x^2/2)', 'chi2'):.4f}")  # e − 1
    1.7183
    """
    with located("f"):
        if isinstance(f, str) and f.isidentifier() and f not in (*NAMES, "x"):
            raise InputError(f"no divergence is called '{f}'; {suggestion(f, NAMES)}")
        given = None if f in NAMES else ConvexFunction(f)
    pair, domain = [], None
    for key, density in (("p", p), ("q", q)):
        try:
            case = case_of(grid, Equation(beta=1), density)
            if case.initial is None:
                raise InputError("this is required", key)
            domain = domain or sample_domain(case, case.space)
            with located("initial"):
                masses = sample_masses(case.initial, case.start_density, domain)
        except InputError as error:
            error.key = error.key.replace("initial", key, 1)
            raise
        # An array may be a computed frame, with round-off in its tails.
        pair.append(UnitMasses(masses, not isinstance(case.initial.density, np.ndarray), np.zeros(len(masses), bool)))
    return float(f_divergences(pair[0], pair[1], given).divergence[-1 if given else NAMES.index(str(f))])
