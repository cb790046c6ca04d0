"""What a run gives: named arrays, the same in memory and in an HDF5 file."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fpsolve.errors import InputError
from fpsolve.io.files.outputs import refuse_input
from fpsolve.io.files.reading import RESULTS
from fpsolve.io.files.writing import sole_writer
from fpsolve.io.results import hdf5
from fpsolve.results.record import Record
from fpsolve.results.summary import summary_html
from fpsolve.runtime.arrays import distinct
from fpsolve.runtime.passes import is_large
from fpsolve.runtime.remote import RemoteArray

if TYPE_CHECKING:
    import xarray


class Result(Record):
    """The datasets of a run, each with its estimated error.

    Every dataset is an attribute of the same name, and also ``result["name"]``. Only finished frames show. A number or
    series X has its absolute error in ``X_error``, and its value in the steady state in ``steady_X``. The mass of a
    frame is Σ density · volume. In a notebook a result shows its summary.

    Attributes
    ----------
    time : ndarray, shape (time)
        The times of the frames.
    density : ndarray, shape (time, space)
        P in each cell. With an `Output`, there may be only `last_density`, or marginals such as `marginal_x`.
    error : ndarray, shape (time)
        The estimated L1 distance of each frame from the true solution.
    equilibrium : ndarray, shape (space)
        The steady state, if there is one.
    volume : ndarray, shape (space)
        That of each cell, and 0 outside the domain.
    datasets : dict
        All the datasets by name, with any unfinished frames. The manual's page on the result format lists them.
    attrs : dict
        The file's attributes, such as ``case``, ``terms`` and ``status``.

    Raises
    ------
    AttributeError
        For a dataset that it lacks, with the nearest name that it has.

    Examples
    --------
    >>> grid = fp.Grid(x=fp.Axis(0, 1, cells=20))
    >>> result = fp.evolve(grid, fp.Equation(beta=1, killing=2), "1", end=1, frames=3, title="Decay")
    >>> result
    <Result 'Decay': 20 cells, 3 frames, complete>
    >>> result.mass.round(4), result.dimensions("density"), "kl" in result
    (array([1.    , 0.3679, 0.1353]), ('time', 'x'), False)
    """

    def __repr__(self) -> str:
        cells = " × ".join(map(str, self.volume.shape))
        return f"<Result {self.attrs['title']!r}: {cells} cells, {self.frames_done} frames, {self.attrs['status']}>"

    def _repr_html_(self) -> str:
        return summary_html(self)

    def to_xarray(self) -> "xarray.Dataset":
        """Label the dimensions. It needs ``fpsolve[xarray]``.

        Returns
        -------
        xarray.Dataset
            The finished frames, and all else at the file's root. Frames on disk stay there until they are used.
        """
        try:
            from fpsolve.results.labelled import as_dataset
        except ModuleNotFoundError as error:
            raise InputError(f"to_xarray needs {error.name}: pip install 'fpsolve[xarray]'") from None
        return as_dataset(self)

    def save(self, path: str | os.PathLike[str]) -> Path | None:
        """Write the HDF5 file.

        Parameters
        ----------
        path : path
            It ends in ``.h5``, ``.hdf5``, ``.hdf`` or ``.nc``.

        Returns
        -------
        Path or None
            Where a different file that had this name was moved to.
        """
        check_result_path(Path(path))
        refuse_input(Path(path), self.input_files)
        with sole_writer(Path(path)):
            writer = self.open_writer(Path(path), self.attrs["status"])
            writer.close(self.attrs["status"])
        return writer.moved

    def open_writer(self, path: Path, status: str) -> hdf5.Writer:
        """Create the file with all that the result holds so far. A run then adds its frames.

        Parameters
        ----------
        path : Path
        status : str
            What the file says of the run until the writer closes.

        Returns
        -------
        Writer
        """
        remote = {name: each for name, each in self.datasets.items() if isinstance(each, RemoteArray)}
        arrays: dict[str, Any] = {name: remote.get(name) or np.asarray(each) for name, each in self.datasets.items()}
        entries = {name: hdf5.Entry(each, self.dimensions(name)) for name, each in arrays.items()}
        for name in entries.keys() & {"volume", "current"} - remote.keys():
            if is_large((values := entries[name].values).size) and distinct(values).size == 1:
                entries[name] = hdf5.Entry(values, self.dimensions(name), is_uniform=True)
        is_thinned = not (self.has_fields or "volume" in remote)
        if is_thinned and np.ptp(volumes := distinct(self.volume)) <= 1e-12 * volumes.flat[0]:
            uniform = np.broadcast_to(volumes.flat[0], self.volume.shape)
            entries["volume"] = hdf5.Entry(uniform, self.dimensions("volume"), is_uniform=True)
        return hdf5.Writer.create(path, entries, {**self.attrs, "axes": np.array(self.axes, object), "status": status})


def check_result_path(path: Path) -> None:
    """A name that other files have is a slip, and a later figure or export would overwrite the result."""
    if path.suffix.lower() not in RESULTS:
        raise InputError("a result's name must end in .h5, .hdf5, .hdf or .nc", file=str(path))
