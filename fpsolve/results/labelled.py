"""A result as an xarray dataset."""

from typing import Any

import xarray as xr
from xarray.core import indexing

from fpsolve.io.cases.sharing import shared_case
from fpsolve.io.results.disk_array import DiskArray
from fpsolve.results.record import Record

_LONG_NAMES = {
    "volume": "cell volume",
    "error": "estimated L1 error",
    "kl": "KL divergence from equilibrium",
    "l1": "L1 distance from equilibrium",
    "fisher": "relative Fisher information",
    "current": "steady current",
    "eigenvalues": "decay rate",
    "passage_time": "mean passage time",
    "rate": "transition rate",
    "produced": "mass added by the source so far",
    "production": "rate at which the source adds mass",
    "control": "drift that the bridge adds",
    "running_cost": "relative entropy of the paths so far",
    "w2": "Wasserstein distance",
}


class _OnDisk(xr.backends.BackendArray):
    """What xarray asks of a reader, so that it selects first and reads afterwards."""

    def __init__(self, values: DiskArray) -> None:
        self._values, self.shape, self.dtype = values, values.shape, values.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._read)

    def _read(self, key: tuple[Any, ...]) -> Any:
        is_on_disk = isinstance(self._values, DiskArray)  # a copy of it is in memory
        return (self._values.mapped() if is_on_disk else self._values)[key]


def as_dataset(result: Record) -> xr.Dataset:
    variables = {}
    for name in result.names():
        values = result.sliceable(name)
        lazy = indexing.LazilyIndexedArray(_OnDisk(values)) if isinstance(values, DiskArray) else values
        long_name = name if name in result.axes else _LONG_NAMES.get(name, name.replace("_", " "))
        variables[name] = xr.Variable(result.dimensions(name), lazy, {"long_name": long_name})
    labels: dict[str, Any] = {"axis": result.axes, "axis2": result.axes}
    if result.has_quantity("fit_parameters"):
        labels["parameter"] = result.stated("fit", "parameters")
    if result.on_mesh:
        labels |= {name: ("cell", places) for name, places in zip(result.axes, result.points.T, strict=True)}
    return xr.Dataset(variables, attrs=_attributes(result)).assign_coords(labels)


def _attributes(result: Record) -> dict[str, Any]:
    """With no folders in them, since a dataset is often saved and passed on."""
    attributes = result.attrs | {"axes": result.axes}
    attributes.pop("input_files", None)
    for name in attributes.keys() & {"case", "case_before_fit"}:
        attributes[name] = shared_case({"case": attributes[name]}).text
    return attributes
