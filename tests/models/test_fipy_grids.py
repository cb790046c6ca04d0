"""FiPy's periodic, cylindrical and spherical grids."""

import fipy
import numpy as np
import pytest
from scipy.special import jn_zeros

import fpsolve as fp
from tests.models.helpers import assert_near

RECTANGLE = {"nx": 20, "ny": 24, "dx": 1 / 20, "dy": 1.5 / 24}


@pytest.mark.parametrize(
    ("kind", "sizes", "wavenumber"),
    [
        ("PeriodicGrid1D", {"nx": 32, "dx": 1 / 32}, 2 * np.pi),
        ("PeriodicGrid2D", RECTANGLE, 2 * np.pi / 1.5),
        ("PeriodicGrid2DLeftRight", RECTANGLE, np.pi / 1.5),
        ("PeriodicGrid2DTopBottom", RECTANGLE, np.pi),
        ("CylindricalGrid1D", {"nr": 30, "dr": 1 / 30}, jn_zeros(1, 1)[0]),
        ("CylindricalGrid2D", {"nr": 20, "nz": 6, "dr": 0.05, "dz": 0.1}, jn_zeros(1, 1)[0]),
        ("SphericalGrid1D", {"nr": 30, "dr": 1 / 30}, 4.4934095),  # tan k = k
    ],
)
def test_the_slowest_mode(kind, sizes, wavenumber):
    result = fp.steady_state(getattr(fipy, kind)(**sizes), fp.Equation(beta=1), analysis=fp.Analysis(eigenvalues=2))
    assert_near(result, "eigenvalues", [0, wavenumber**2], 0.01 * wavenumber**2)


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("PeriodicGrid3DLeftRightFrontBack", {"nx": 6, "ny": 5, "nz": 4}),
        ("CylindricalGrid2D", {"dr": [0.1, 0.2, 0.3, 0.2], "dz": [0.2, 0.3, 0.4], "origin": ((1,), (2,))}),
    ],
)
def test_values_return_to_their_own_cells(kind, sizes):
    theirs = getattr(fipy, kind)(**sizes)
    result = fp.steady_state(theirs, fp.Equation(beta=1))
    centres = np.meshgrid(*(result[axis] for axis in result.axes), indexing="ij")
    np.testing.assert_allclose([fp.to_fipy(result, x, mesh=theirs).value for x in centres], theirs.cellCenters.value)
