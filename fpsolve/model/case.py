"""A whole case: everything that one case file says."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr, StrictStr, model_validator

from fpsolve.arrays import Array
from fpsolve.errors import InputError, located, suggestion
from fpsolve.geometry.lattice import Lattice
from fpsolve.geometry.space import Edge, Space
from fpsolve.geometry.table import Table
from fpsolve.machine import LARGE, require_memory
from fpsolve.model import combinations
from fpsolve.model.analysis import Analysis
from fpsolve.model.coefficients import Coefficients
from fpsolve.model.densities import Density
from fpsolve.model.equation import Equation
from fpsolve.model.fit import TUNED, Fit, check_fit
from fpsolve.model.grid import Grid, MeshFile
from fpsolve.model.options import (
    Count,
    Expression,
    Number,
    Numbers,
    Options,
    Positive,
    SpatialValue,
    to_number,
    using_parameters,
)
from fpsolve.model.parameters import bind, names_in, resolve
from fpsolve.model.particles import Particles
from fpsolve.model.placing import Placed, place

MAX_CELLS = 500_000_000  # so that 32 bits number the faces
MAX_TIME = 1e100
MAX_FRAMES = 1_000_000
DEFAULT_FRAMES = {"evolution": 51, "geodesic": 17}


def working_memory(shape: tuple[int, ...], *, is_plain: bool = False) -> float:
    """Bytes that a run on this many cells takes, without its frames. A plain one has only a potential and a noise."""
    cells, usual = math.prod(map(float, shape)), 300 + 60 * len(shape)
    return max(min(cells, LARGE) * usual, cells * (80 + 20 * len(shape))) if is_plain else cells * usual


def _tables_in(value: object) -> Iterator[Table]:
    if isinstance(value, Table):
        yield value
    elif isinstance(value, Options | tuple):
        for item in value:
            yield from _tables_in(item)


class Time(Options):
    """When frames are stored. They do not set the solver's steps."""

    alternatives = (("end", "frames"), ("at",))

    end: Positive | None = Field(default=None, description="The time of the last frame. A geodesic's is 1.")
    frames: Count | None = Field(
        default=None,
        description="Evenly spaced frames, t = 0 included: {evolution} if absent, or {geodesic} in a geodesic.".format(
            **DEFAULT_FRAMES
        ),
    )
    at: Numbers | None = Field(default=None, description="Rising times of the frames, in place of `end` and `frames`.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if max([self.end or 0, *(self.at or ())]) > MAX_TIME:
            raise InputError(f"times beyond {MAX_TIME:g} overflow; choose other units")
        if self.at is not None:
            if self.end is not None or self.frames is not None:
                raise InputError("lists the frames itself, so leave out end and frames", "at")
            if not 0 < len(self.at) <= MAX_FRAMES or self.at[0] < 0 or (np.diff(self.at) <= 0).any():
                raise InputError(f"must be 1 to {MAX_FRAMES:,} rising times, none below 0", "at")
        elif not 2 <= (self.frames or 2) <= MAX_FRAMES:
            raise InputError(f"must be from 2 to {MAX_FRAMES:,}, since t = 0 counts as one", "frames")
        return self


class Solver(Options):
    """What the answer must meet."""

    accuracy: Positive | None = Field(
        default=None,
        description="The error allowed in each frame, in L1, and in each absorbed mass. It picks the grid.",
    )
    engine: Literal["fipy"] | None = Field(
        default=None, description="Step through time with FiPy, for a second opinion."
    )
    method: Literal["dynamic"] | None = Field(
        default=None, description="For a geodesic: the space-time solver, even on a plain box."
    )


class Claims(Options):
    """Claims that `check` must pass or fail."""

    rate: Expression | None = Field(default=None, description="KL(t) ≤ exp(−rate·t) KL(0). The formula may use `beta`.")


class Case(Options):
    title: StrictStr = Field(default="", description="Shown in summaries and figures.")
    kind: Literal["evolution", "geodesic"] = Field(default="evolution", description="What to solve.")
    parameters: dict[str, Number] = Field(default={}, description="Names for use in any formula, and in one another.")
    grid: Grid = Field(default_factory=Grid, description="Optional where a table gives the points.")
    mesh: MeshFile | None = Field(
        default=None, description="In place of `grid`. Its axes are `x`, `y` and, unless it is flat, `z`."
    )
    equation: Equation | None = Field(default=None, description="Required, except in a geodesic, which has none.")
    boundary: dict[str, Literal["reflecting", "absorbing"]] = Field(
        default={},
        description='`x_low = "absorbing"`, and so on for each side, or name in a mesh. Others reflect.',
    )
    initial: Density | None = Field(default=None, description="The density at t = 0. Optional without `[time]`.")
    target: Density | None = Field(default=None, description="A geodesic's density at t = 1, or what a fit aims at.")
    time: Time | None = Field(default=None, description="Without it, only the steady state and `analysis` are found.")
    analysis: Analysis = Field(default_factory=Analysis, description="Rates and rare events.")
    particles: Particles | None = Field(default=None, description="Paths beside the density.")
    solver: Solver = Field(default_factory=Solver, description="The accuracy asked for.")
    check: Claims = Field(default_factory=Claims, description="Claims to test.")
    fit: Fit | None = Field(default=None, description="Tunes parameters so that the last frame meets `[target]`.")
    _stated: dict[str, Any] = PrivateAttr()

    def __init__(self, /, **options: Any) -> None:
        with located("parameters"):
            parameters = resolve(options.get("parameters", {}))
        tuned = [key for key in TUNED if key in options and options.get("fit") is not None]
        bound = {key: bind(options[key], parameters) for key in tuned}
        with using_parameters(parameters):
            super().__init__(**options | bound | {"parameters": parameters})
        self._stated = options
        if self.fit:
            check_fit(self)

    def at(self, values: Mapping[str, float], potential: Array | None = None) -> "Case":
        """The case with other values of some parameters, and perhaps an array for its potential."""
        stated = self._stated | {"parameters": {**self._stated.get("parameters", {}), **values}}
        if potential is not None:
            equation = bind(stated["equation"], resolve(stated["parameters"]))
            stated["equation"] = dict(equation) | {"potential": potential}
        return Case(**stated)

    def with_options(self, **changes: Any) -> "Case":
        """The case with other tables under these keys."""
        return Case(**self._stated | changes)

    def without_steady_state(self) -> "Case":
        return self.with_options(analysis=self.analysis.model_copy(update={"steady_state": False}))

    @property
    def asks_for_steady_state(self) -> bool:
        return bool(self.analysis.steady_state or self.analysis.asks_for_rates or self.check.rate or not self.time)

    def depends(self, key: str, parameter: str) -> bool:
        """Whether the table under this key uses the parameter, itself or through others."""
        names, stated = names_in(self._stated.get(key)), self._stated.get("parameters", {})
        fixed = self.fit.parameters if self.fit else ()
        while more := names_in([stated[name] for name in names if name in stated and name not in fixed]) - names:
            names |= more
        return parameter in names

    @model_validator(mode="after")
    def _check(self) -> Self:
        combinations.check_geodesic(self) if self.kind == "geodesic" else combinations.check_evolution(self)
        combinations.check_mesh(self) if self.mesh else self._check_cells()
        if self.infinite_axes:
            combinations.check_infinite(self)
        names = self.space.names
        for name in self.parameters.keys() & set(names):
            raise InputError("an axis has this name too", f"parameters.{name}")
        for name, end in (("initial", self.initial), ("target", self.target)):
            key, place = ("gaussian.mean", end.gaussian.mean) if end and end.gaussian else ("point", end and end.point)
            if isinstance(place, tuple) and len(place) != len(names):
                raise InputError(f"needs one number per axis ({', '.join(names)}), not {len(place)}", f"{name}.{key}")
        _ = (
            self.terms,
            self.absorbing,
            self.sets,
            self.inside,
            self.start_density,
            self.target_density,
            self.claimed_rate,
        )
        if self.terms.nonlinear:
            combinations.check_nonlinear(self)
        elif not self.terms.has_noise or self.terms.is_driven:
            combinations.check_unsettled(self)
        if self.solver.engine:
            combinations.check_engine(self)
        if self.particles:
            self.particles.check_against(self)
        return self

    def _check_cells(self) -> None:
        if not self.grid.axes and all(table.is_bare for table in self.tables):
            why = ", since the table has no coordinates on a grid" * bool(self.tables)
            raise InputError(f"give at least one axis, such as x = {{ range = [0, 1], cells = 100 }}{why}", "grid")
        for name in self.free_axes if self.solver.accuracy is None else ():
            raise InputError("this is required, unless solver.accuracy is given", f"grid.{name}.cells")
        shape = self.grid.shape or self.lattice.shape
        cells = " × ".join(f"{count:,}" for count in shape) + " cells"
        is_plain = self.equation is not None and self.equation.as_table().keys() <= {"potential", "beta", "temperature"}
        require_memory(working_memory(shape, is_plain=is_plain and not self.boundary), cells, "grid")
        if math.prod(shape) > MAX_CELLS:
            raise InputError(f"{cells} are more than the limit of {MAX_CELLS:,}", "grid")

    @property
    def free_axes(self) -> list[str]:
        """The axes whose number of cells is left to the solver."""
        return [name for name, axis in self.grid.axes.items() if axis.count is None]

    @property
    def infinite_axes(self) -> list[str]:
        return [name for name, axis in self.grid.axes.items() if axis.is_infinite]

    @property
    def mass(self) -> float:
        return self.initial.mass if self.initial else 1.0

    @cached_property
    def times(self) -> Array | None:
        """Of the frames; None if only the steady state is wanted."""
        time = self.time or (Time() if self.kind == "geodesic" else None)
        if time is None or time.at:
            return np.array(time.at) if time else None
        return np.linspace(0, time.end or 1, time.frames or DEFAULT_FRAMES[self.kind])

    @property
    def tables(self) -> list[Table]:
        """As they were given. Without a grid, the first that has coordinates gives the cells."""
        return list(_tables_in((self.equation, self.initial, self.target, self.grid, self.analysis)))

    @property
    def space(self) -> Space:
        return self.mesh.file if self.mesh else self.lattice

    @cached_property
    def lattice(self) -> Lattice:
        """On the `infinite_axes` it only stands in for the cells that a cut will give."""
        if not self.grid.axes:
            return next(table.cells for table in self.tables if not table.is_bare)
        with located("grid"):
            return Lattice(tuple(axis.stand_in().line(name) for name, axis in self.grid.axes.items()))

    @cached_property
    def terms(self) -> Coefficients:
        """A geodesic's domain is taken as a flat potential at the temperature 1."""
        if self.equation is None:
            return Coefficients()
        space = self.space
        with located("equation"):
            return Coefficients.of(self.equation, space, has_cells=not (self.free_axes or self.infinite_axes))

    @cached_property
    def absorbing(self) -> list[Edge]:
        sides = {edge.name: edge for edge in self.space.sides}
        for name in self.boundary:
            if name not in sides:
                raise InputError(f"unknown key; {suggestion(name, sides)}", f"boundary.{name}")
            if self.space.periodic[sides[name].axis]:
                raise InputError("a periodic axis has no ends", f"boundary.{name}")
        edges = {name: edge for name, edge in sides.items() if self.boundary.get(name) == "absorbing"}
        for name in edges.keys() & {f"{name}_error" for name in edges}:
            raise InputError("its datasets would be taken for another edge's errors; rename it", f"boundary.{name}")
        return list(edges.values())

    @cached_property
    def sets(self) -> dict[str, Placed]:
        """The target and the source, where they are given."""
        given = {"target": self.analysis.target, "source": self.analysis.source}
        return {name: value for name in given if (value := self._placed(given[name], f"analysis.{name}"))}

    @cached_property
    def inside(self) -> Placed | None:
        return self._placed(self.grid.inside, "grid.inside")

    @cached_property
    def start_density(self) -> Placed | None:
        return self._placed(
            self.initial.density if self.initial else None, "initial.density", timed=self.kind == "evolution"
        )

    @cached_property
    def target_density(self) -> Placed | None:
        return self._placed(self.target.density if self.target else None, "target.density")

    @property
    def stated_ends(self) -> list[tuple[str, Density, Placed | None]]:
        """The start and the target, where given: each with its key, and its formula, function or table."""
        ends = ("initial", self.initial, self.start_density), ("target", self.target, self.target_density)
        return [(key, end, placed) for key, end, placed in ends if end]

    @cached_property
    def claimed_rate(self) -> float | None:
        if self.check.rate is None:
            return None
        with located("check.rate"):
            return to_number(self.check.rate({} if self.terms.is_ito else {"beta": math.sqrt(self.terms.temperature)}))

    def _placed(self, value: SpatialValue | None, key: str, *, timed: bool = False) -> Placed | None:
        with located(key):
            return (
                None
                if value is None
                else place(value, self.space, has_cells=not (self.free_axes or self.infinite_axes), timed=timed)
            )
