"""The generator of an equation as a SciPy matrix."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fpsolve.api.cases import GridOrMesh, case_of
from fpsolve.config.equation import Equation
from fpsolve.config.options import to_number
from fpsolve.discretisation.schemes import scheme_of
from fpsolve.errors import InputError, located
from fpsolve.terms.nonlinear import NEEDS_LINEAR


def generator(
    grid: GridOrMesh, equation: Equation, *, boundary: Mapping[str, Any] | None = None, t: float = 0.0
) -> csr_array:
    """Assemble the sparse matrix A of the semi-discrete equation dm/dt = A m + s.

    m holds the mass of each cell, which is ``(result.density[k] * result.volume).ravel()``. The transpose of A is the
    backward Kolmogorov operator. A source, an inflow or a reservoir's density adds only to s, which is left out.

    Parameters
    ----------
    grid : Grid or Mesh
        The cells.
    equation : Equation
        Any linear equation.
    boundary : mapping, optional
        The condition on each side, as for `evolve`.
    t : float, default 0
        The time at which coefficients that depend on it are taken.

    Returns
    -------
    scipy.sparse.csr_array
        A[i, j] is the rate from cell j to cell i, and each column sums to minus its cell's rate of loss. Cells
        outside the domain, and a mesh's vertices on an absorbing boundary or a reservoir, have no entries. Along an
        axis with no noise it holds the fifth-order upwind flux without its limiter, which has negative rates.
        Along the others it holds the Scharfetter–Gummel flux, even under weak noise, where a run would blend it.

    Raises
    ------
    InputError
        If the equation is nonlinear or invalid, or has no noise on a mesh.

    Examples
    --------
    The Ornstein–Uhlenbeck process has the decay rates 0, 1, 2, …

    >>> grid = fp.Grid(x=fp.Axis(-6, 6, cells=200))
    >>> matrix = fp.generator(grid, fp.Equation(potential="x^2/2", beta=1))
    >>> np.sort(abs(np.linalg.eigvals(matrix.toarray())))[:3].round(2)
    array([0., 1., 2.])
    """
    with located("t"):
        t = to_number(t)
    if t < 0:
        raise InputError(f"must be positive or 0, not {t:g}", "t")
    case = case_of(grid, equation, "1", boundary=boundary or {}, time={"at": [t]})
    if not case.terms.is_linear:
        raise InputError(f"a generator {NEEDS_LINEAR}", "equation")
    for term in (*case.terms.walls, *(term for term in case.terms.reinjections if term.delay)):
        raise InputError("leaves no matrix on the stated cells", term.key)
    scheme = scheme_of(case, case.space, [t])
    if not scheme.has_linear_form:
        raise InputError("needs noise on a mesh, whose flux has no linear form without it", "equation")
    found, size = scheme.recycling(scheme.linear(np.zeros(case.space.size, bool), t)), case.space.size
    (below, above), cells = found.faces, np.arange(size)
    rates = np.concatenate([found.forward, found.backward, -found.exit_rates])
    matrix = csr_array((rates, (np.r_[above, below, cells], np.r_[below, above, cells])), (size, size))
    matrix.eliminate_zeros()
    return matrix
