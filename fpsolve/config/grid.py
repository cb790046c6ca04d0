"""Where the density lives."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field as option
from pydantic import model_validator

from fpsolve.config.introspection import Kind
from fpsolve.config.options import Count, Ends, Flag, Numbers, Options, Spatial, is_free_name
from fpsolve.config.schema import is_dataset_name
from fpsolve.errors import InputError, located
from fpsolve.fields.stated import SpatialValue
from fpsolve.mesh.cleaning import Seams
from fpsolve.mesh.coordinates import Coordinates, System
from fpsolve.mesh.lattice import Lattice, Line
from fpsolve.mesh.simplicial import Mesh
from fpsolve.runtime.arrays import Array

MAX_AXES = 6
NEEDS_FINITE = "must be finite here, since only a run cuts an infinite range; its result has the cells"
# A result's datasets are its attributes, and each axis has one. So an axis cannot have these names.
_RESULT_ATTRIBUTES = {
    "absorbing",
    "attrs",
    "axes",
    "datasets",
    "dimensions",
    "sampled_domain",
    "masses",
    "names",
    "save",
    "space_dimensions",
}


class Axis(Options):
    """One axis of a grid, with even or uneven cells.

    Parameters
    ----------
    *ends : float | str
        The two ends, in place of `range`.
    {options}

    Raises
    ------
    InputError
        If a keyword is unknown or a value is invalid. Its `key` names the keyword.

    Examples
    --------
    >>> fp.Grid(x=fp.Axis(0, 1, cells=4)).centres[0]
    array([0.125, 0.375, 0.625, 0.875])
    >>> fp.Grid(x=fp.Axis(edges=[0, 0.1, 0.3])).centres[0]
    array([0.05, 0.2 ])
    """

    alternatives = (("range", "cells"), ("edges",))

    range: Ends | None = option(
        default=None,
        description='The two ends. Either may be [infinite](../guides/langevin.md#open-space): `[0, "inf"]`.',
    )
    cells: Count | None = option(default=None, description="How many equal cells. Optional with `solver.accuracy`.")
    edges: Numbers | None = option(default=None, description="Rising cell edges, in place of `range` and `cells`.")
    periodic: Flag = option(default=False, description="Join the two ends. Otherwise they are walls.")

    def __init__(self, /, *ends: float | str, **options: Any) -> None:
        super().__init__(**({"range": ends} if ends else {}), **options)

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.require_one_way()
        if self.range is not None and (len(self.range) != 2 or self.range[0] >= self.range[1]):
            raise InputError(f"must be [low, high] with low < high, not {list(self.range)}", "range")
        if self.periodic and self.is_infinite:
            raise InputError("a periodic axis needs finite ends", "range")
        if self.is_infinite and any(1e70 <= abs(end) < np.inf for end in self.ends):
            raise InputError("its finite end is beyond double precision; shift or scale the axis", "range")
        if self.edges is not None:
            if len(self.edges) < 2 or np.diff(self.edges).min() <= 0:
                raise InputError("must be two or more rising numbers", "edges")
            if self.cells not in (None, len(self.edges) - 1):
                raise InputError(f"the edges make {len(self.edges) - 1} cells, not {self.cells}", "cells")
        return self

    @property
    def count(self) -> int | None:
        return len(self.edges) - 1 if self.edges else self.cells

    @property
    def ends(self) -> tuple[float, float]:
        low, *_, high = self.range or self.edges or ()
        return low, high

    @property
    def is_infinite(self) -> bool:
        return bool(np.isinf(self.range or ()).any())

    def stand_in(self) -> "Axis":
        """With any finite ends in place of infinite ones, for checking a case before it is cut."""
        if not self.is_infinite:
            return self
        end = next((end for end in self.ends if np.isfinite(end)), 0.0)
        return Axis(*np.clip(self.ends, end - max(abs(end), 1), end + max(abs(end), 1)).tolist(), cells=self.cells)

    def line(self, name: str) -> Line:
        """The cells; a single one where their number is left to the solver."""
        if self.is_infinite:
            raise InputError(NEEDS_FINITE, f"{name}.range")
        low, high = self.ends
        width = float(np.diff(self.edges).min()) if self.edges else (high - low) / (self.count or 1)
        if not (width > 1e-70 and high - low < 1e70) or width < 1e-11 * max(-low, high):
            raise InputError(f"cells {width:.3g} wide are beyond double precision; shift or scale the axis", name)
        edges = np.array(self.edges) if self.edges else np.linspace(low, high, (self.cells or 1) + 1)
        return Line(name, edges, self.periodic)


class Grid(Options):
    """A tensor-product grid of one to six axes.

    Parameters
    ----------
    inside : str | Callable | ndarray | None
        The domain, which is where this is not 0. Its edge cuts the cells; that of an array follows them.
    coordinates : {"polar", "cylindrical", "spherical", "sphere"}, optional
        Curvilinear coordinates, whose axes are in order the radius, the polar angle, the azimuth and the height.
    **axes : Axis
        One keyword per axis, in order. The keyword is the axis's name in formulas and in the result.

    Raises
    ------
    InputError
        If there are too many axes, or a name is taken by a dataset or cannot stand in a formula.

    Examples
    --------
    >>> side = fp.Axis(-2, 2, cells=40)
    >>> fp.Grid(x=side, y=side, inside="x^2 + y^2 < 4").shape
    (40, 40)
    """

    inlined: ClassVar[tuple[str, ...]] = ("axes",)

    axes: dict[str, Axis] = option(description="One key per axis, in order. The key is its name in formulas.")
    inside: Spatial | None = option(
        default=None, description="The [domain](../guides/geometry.md#curved-walls): where this is not 0."
    )
    coordinates: System | None = option(default=None, description="Curvilinear [coordinates](../guides/geometry.md).")

    def __init__(
        self, /, inside: str | SpatialValue | None = None, coordinates: System | None = None, **axes: Axis
    ) -> None:
        if isinstance(coordinates, Axis | dict):
            raise InputError("this name cannot be an axis's: it says which coordinates the axes are", "coordinates")
        for name, axis in axes.items():
            if not isinstance(axis, Axis | dict):
                known = "'inside', 'coordinates', or an axis such as { range = [0, 1], cells = 100 }"
                raise InputError(f"a key here is {known}", name)
            if not is_axis_name(name):
                raise InputError("this name cannot be an axis's: it is taken, or cannot stand in a formula", name)
        if len(axes) > MAX_AXES:
            raise InputError(f"a grid has at most {MAX_AXES} axes, not {len(axes)}")
        super().__init__(axes=axes, inside=inside, coordinates=coordinates)
        for place, (name, axis) in enumerate(self.axes.items()):
            if metric := self.metric:
                with located(f"{name}.{'edges' if axis.edges else 'range'}"):
                    metric.require_range(place, *axis.ends, axis.periodic)

    @property
    def metric(self) -> Coordinates | None:
        if self.coordinates and not self.axes:
            raise InputError("needs its axes stated beside it", "coordinates")
        with located("coordinates"):
            return Coordinates.of(self.coordinates, len(self.axes)) if self.coordinates else None

    def with_axes(self, axes: Mapping[str, Axis]) -> "Grid":
        return Grid(self.inside, self.coordinates, **axes)

    def lattice(self) -> Lattice:
        return Lattice(tuple(axis.line(name) for name, axis in self.axes.items()), self.metric)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of cells along each axis."""
        return tuple(axis.count or 1 for axis in self.axes.values())

    @property
    def centres(self) -> tuple[Array, ...]:
        """One array of the grid's shape per axis, for building potentials and densities."""
        return np.meshgrid(*(line.centres for line in self.lattice().lines), indexing="ij")


class MeshFile(Options):
    """In place of a grid."""

    file: Annotated[Mesh, Kind("path")] = option(
        description="A mesh in [one of many formats](mesh-files.md#formats): Gmsh, VTK, OBJ, PLY, STL, Abaqus and "
        "others."
    )
    seams: Seams | None = option(
        None,
        description="Where cells touch but have points of their own: one domain, or a [slit](mesh-files.md#seams). "
        '`"wall"` also makes walls of periodic sides.',
    )


def is_axis_name(name: str) -> bool:
    return is_free_name(name) and not (name == "inside" or name in _RESULT_ATTRIBUTES or is_dataset_name(name))
