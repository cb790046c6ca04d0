"""A result in formats for other programs."""

import os
from pathlib import Path

from fpsolve.errors import InputError
from fpsolve.io.files.outputs import refuse_input
from fpsolve.problems.loading import opened
from fpsolve.results.exports import export_csv, export_npz, export_vtkhdf, export_xdmf
from fpsolve.results.result import Result


def export(result: Result | str | os.PathLike[str], path: str | os.PathLike[str]) -> None:
    """Write a result for other programs, in the format that the suffix names.

    Parameters
    ----------
    result : Result or path
        Of an unfinished run, the finished frames are written.
    path : path
        A ``.csv`` holds the time series, and an ``.npz`` every dataset. For ParaView, a ``.vtkhdf`` or an ``.xdmf``
        holds the fields. The numbers of an ``.xdmf`` go to NAME.xdmf.data beside it.

    Returns
    -------
    None

    Raises
    ------
    InputError
        If the suffix is unknown, the format cannot hold this result, or the file is an input of its case or cannot be
        written. An earlier file then stays as it was.

    Examples
    --------
    >>> result = fp.evolve(fp.Grid(x=fp.Axis(0, 1, cells=20)), fp.Equation(beta=1), "1 + x", end=1, frames=3)
    >>> fp.export(result, "line.npz")
    >>> with np.load("line.npz") as arrays:
    ...     print(arrays["density"].shape)
    (3, 20)
    """
    path = Path(path)
    writers = {".csv": export_csv, ".npz": export_npz, ".vtkhdf": export_vtkhdf, ".xdmf": export_xdmf}
    if path.suffix.lower() not in writers:
        raise InputError(f"cannot export to '{path.suffix}'; choose from {', '.join(writers)}", file=str(path))
    result = opened(result)
    refuse_input(path, result.input_files)
    writers[path.suffix.lower()](result, path)
