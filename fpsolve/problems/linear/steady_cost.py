"""Whether a run in time can afford the steady state that its KL needs.

Costs are modelled, not clocked, so that a case gives the same datasets on any machine.
"""

from fpsolve.config.case import Case
from fpsolve.error.mesh_hierarchy import MeshHierarchy
from fpsolve.error.tensor_hierarchy import TensorHierarchy
from fpsolve.integrators.exponential.chebyshev import Chebyshev
from fpsolve.integrators.ssprk import SSPRK104
from fpsolve.levels.linear import LinearLevel
from fpsolve.mesh.space import Space
from fpsolve.runtime.progress import LONG, listener

_SECONDS_PER_CELL = {False: 1.3e-5, True: 2e-4}  # of a steady state from 3D on, by whether an axis has no noise
_UNNOTICED = 3  # seconds
_MOST_RUNS = 2  # that a steady state may cost
_USUAL_CELLS = (48, 48, 48, 48, 16, 10)  # along an axis that `solver.accuracy` refines, by dimension


def is_too_costly(case: Case) -> bool:
    """Only on three or more axes, and only if nobody asked for it. A search that will take very long says so."""
    terms = case.terms
    if not _may_be_left_out(case):
        return False
    if case.asks_for_steady_state and case.space.size * _SECONDS_PER_CELL[True] < LONG:
        return False
    level = LinearLevel(case, _cells(case))
    if not (terms.has_sources or level.scheme.has_steady_state):
        return False
    cells = (MeshHierarchy(case, level) if case.mesh else TensorHierarchy(case, level)).most_cells
    search = cells * _SECONDS_PER_CELL[not level.scheme.is_markov]
    if not case.asks_for_steady_state and search > max(_UNNOTICED, _MOST_RUNS * _run_seconds(case, level, cells)):
        return True
    if search > LONG:
        listener().forecast_seconds(search, f"it must find the steady state first, on {level.space.describe()}")
    return False


def is_too_costly_for_devices(case: Case) -> bool:
    """The host would have to hold the whole grid for it, and take far longer than they do for the run."""
    is_noticed = case.space.size * _SECONDS_PER_CELL[False] > _UNNOTICED
    return is_noticed and _may_be_left_out(case) and not case.asks_for_steady_state


def _may_be_left_out(case: Case) -> bool:
    terms = case.terms
    may_settle = terms.has_sources or ((terms.conserves_mass or terms.recycles) and terms.is_random)
    has_none = not (terms.is_autonomous and terms.is_linear and may_settle) or case.analysis.steady_state is False
    return not (case.space.dimension < 3 or terms.has_gibbs_limit or has_none)


def _cells(case: Case) -> Space:
    if not case.free_axes:
        return case.space
    usual = _USUAL_CELLS[case.space.ndim - 1]
    return case.lattice.with_shape([axis.count or usual for axis in case.grid.axes.values()])


def _run_seconds(case: Case, level: LinearLevel, cells: int) -> float:
    assert case.times is not None
    scheme = level.scheme
    if scheme.has_advection:
        seconds = SSPRK104(scheme, scheme.initial_state(level.start), level.breakpoints).cost(case.times[-1])
    else:
        seconds = Chebyshev(scheme.generator, None).cost(case.times) if case.times[-1] else 0
    return seconds * cells / level.space.size
