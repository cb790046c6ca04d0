"""Whether a run in time can afford the steady state that its KL needs.

Costs are modelled, not clocked, so that a case gives the same datasets on any machine.
"""

from fpsolve.geometry.space import Space
from fpsolve.model.case import Case
from fpsolve.progress import LONG, listener
from fpsolve.solvers.estimates.grid_ladder import GridLadder
from fpsolve.solvers.estimates.mesh_ladder import MeshLadder
from fpsolve.solvers.exponential.chebyshev import Chebyshev
from fpsolve.solvers.levels.linear_level import LinearLevel
from fpsolve.solvers.stepping.marching import Marcher

_SECONDS_PER_CELL = {False: 1.3e-5, True: 2e-4}  # of a steady state in 3D and 4D, by whether an axis has no noise
_UNNOTICED = 3  # seconds
_MOST_RUNS = 2  # that a steady state may cost
_USUAL_CELLS = 48  # along an axis that `solver.accuracy` refines


def is_too_costly(case: Case) -> bool:
    """Only on three or more axes, and only if nobody asked for it. A search that will take very long says so."""
    terms = case.terms
    needs_no_search = terms.is_thermal and not terms.drift
    has_none = terms.is_driven or case.absorbing or not terms.has_noise or case.analysis.steady_state is False
    if case.space.dimension < 3 or needs_no_search or has_none:
        return False
    if case.asks_for_steady_state and case.space.size * _SECONDS_PER_CELL[True] < LONG:
        return False
    level = LinearLevel(case, _cells(case))
    if not level.dynamics.settles:
        return False
    cells = (MeshLadder(case, level) if case.mesh else GridLadder(case, level)).most_cells
    search = cells * _SECONDS_PER_CELL[bool(level.dynamics.carried)]
    if not case.asks_for_steady_state and search > max(_UNNOTICED, _MOST_RUNS * _run_seconds(case, level, cells)):
        return True
    if search > LONG:
        listener().foresee(search, f"it must find the steady state first, on {level.space.describe()}")
    return False


def _cells(case: Case) -> Space:
    if not case.free_axes:
        return case.space
    return case.lattice.with_shape([axis.count or _USUAL_CELLS for axis in case.grid.axes.values()])


def _run_seconds(case: Case, level: LinearLevel, cells: int) -> float:
    assert case.times is not None
    dynamics = level.dynamics
    if dynamics.carried:
        seconds = Marcher(dynamics, dynamics.begin(level.start), level.timetable).seconds_for(case.times[-1])
    else:
        seconds = Chebyshev(dynamics.operator, None).cost(case.times) if case.times[-1] else 0
    return seconds * cells / level.space.size
