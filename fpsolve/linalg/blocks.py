"""The product of two blocks of a matrix, added to a third in place by BLAS.

A kernel's `np.dot` takes only whole arrays. Copying blocks in and out of those would take as long as the product.
"""

from typing import Any

import numpy as np
from numba import types

from fpsolve.runtime.arrays import Array, kernel

Ends = tuple[int | np.intp, int]

_REAL, _COMPLEX, _AS_IS = map(ord, "dzn")
_ONE = np.array([1.0, 0.0])  # real or complex
# What `np.dot` calls. After the three letters come m, n, k, and α, A, lda, B, ldb, β, C, ldc, by size or by address.
_gemm: Any = types.ExternalFunction("numba_xxgemm", types.intc(*[types.char] * 3, *[types.intp] * 11))


def load_blas() -> None:
    """Call this before `add_product`. Its own import of SciPy could deadlock with that of another thread."""
    import scipy.linalg  # noqa: F401


@kernel
def add_product(matrix: Array, rows: Ends, inner: Ends, columns: Ends) -> None:
    """`matrix[rows, columns] += matrix[rows, inner] @ matrix[inner, columns]`, for ranges given by their ends.

    The matrix is square and contiguous, of doubles or of their complex pairs. `inner` overlaps neither of the others.
    """
    (top, bottom), (first, last), (left, right) = rows, inner, columns
    width, size, origin, one = len(matrix), matrix.itemsize, np.intp(matrix.ctypes.data), np.intp(_ONE.ctypes.data)
    a, b = origin + (top * width + first) * size, origin + (first * width + left) * size
    c, kind = origin + (top * width + left) * size, _REAL if size == 8 else _COMPLEX
    # BLAS goes by columns, so it sees the transposes.
    _gemm(kind, _AS_IS, _AS_IS, right - left, bottom - top, last - first, one, b, width, a, width, one, c, width)
