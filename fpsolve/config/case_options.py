"""Everything that one case file says, and what follows from it."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field as option
from pydantic import PrivateAttr, StrictStr, model_validator

from fpsolve.config.analysis import Analysis
from fpsolve.config.boundary import Conditions, patches_of
from fpsolve.config.densities import Density, WeightedDensity
from fpsolve.config.equation import Equation
from fpsolve.config.fit import Fit
from fpsolve.config.grid import Grid, MeshFile
from fpsolve.config.introspection import Kind
from fpsolve.config.options import (
    Count,
    Expression,
    Number,
    Numbers,
    Options,
    Positive,
    Spatial,
    to_number,
    using_parameters,
)
from fpsolve.config.output import MANY_CELLS, Output
from fpsolve.config.parameters import names_in
from fpsolve.config.particles import Particles
from fpsolve.config.states import StateOptions
from fpsolve.config.terms import TermBuilder
from fpsolve.errors import InputError, located
from fpsolve.expressions.formula import Formula
from fpsolve.fields.field import Field
from fpsolve.fields.stated import SpatialValue, as_field, named_table
from fpsolve.fields.table import Table
from fpsolve.mesh.lattice import Lattice
from fpsolve.mesh.space import Boundary, Space
from fpsolve.runtime.arrays import Array
from fpsolve.terms.drift_diffusion import DriftDiffusion
from fpsolve.terms.states import StateFluxes, Switching
from fpsolve.terms.terms import Terms

Engine = Literal["numba", "jax", "fipy"]

MIN_TIME, MAX_TIME = 1e-100, 1e100
MAX_FRAMES = 1_000_000
DEFAULT_FRAMES = {"evolution": 51, "geodesic": 17, "bridge": 17}


def _tables_in(value: object) -> Iterator[Table]:
    if isinstance(value, Table):
        yield value
    elif isinstance(value, Options | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tables_in(item)


class Time(Options):
    """When frames are stored. They do not set the solver's steps."""

    alternatives = (("end", "frames"), ("at",))

    end: Positive | None = option(default=None, description="The time of the last frame. A geodesic's is 1.")
    frames: Count | None = option(
        default=None,
        description="Evenly spaced frames, t = 0 included: {evolution} if absent, or {geodesic} in transport.".format(
            **DEFAULT_FRAMES
        ),
    )
    at: Numbers | None = option(default=None, description="Rising times of the frames, in place of `end` and `frames`.")
    period: Positive | None = option(
        default=None,
        description="That of a [driven equation](../guides/measurements.md#periodic-driving). With no `end` or "
        "`at`, the frames "
        "cover one period of the periodic state.",
    )

    @property
    def is_one_period(self) -> bool:
        return self.period is not None and self.end is None and self.at is None

    @model_validator(mode="after")
    def _check(self) -> Self:
        times = [time for time in (self.end, self.period, *(self.at or ())) if time and time > 0]
        if max(times, default=1) > MAX_TIME:
            raise InputError(f"times beyond {MAX_TIME:g} overflow; choose other units")
        if min(times, default=1) < MIN_TIME:
            raise InputError(f"times between 0 and {MIN_TIME:g} underflow; choose other units")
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

    accuracy: Positive | None = option(
        default=None,
        description="The error allowed in each frame, in L1, and in each absorbed mass. It picks the grid.",
    )
    engine: Engine | None = option(
        default=None,
        description="`jax` runs on [GPUs and clusters](../guides/large-runs.md), `numba` never does, and `fipy` "
        "steps through "
        "time with FiPy, for a second opinion.",
    )
    method: Literal["dynamic"] | None = option(
        default=None, description="For a geodesic: the space-time solver, even on a plain box."
    )


class Transport(Options):
    """The metric of a geodesic."""

    growth_length: Positive | None = option(
        default=None,
        description="κ, for [unbalanced transport](../guides/unbalanced.md): no mass moves farther than πκ/2, and "
        "the ends' "
        "masses may differ.",
    )


class Claims(Options):
    """Claims that `check` must pass or fail."""

    rate: Expression | None = option(
        default=None, description="KL(t) ≤ exp(−rate·t) KL(0). The formula may use `beta`."
    )
    claims: Annotated[dict[str, StrictStr], Kind("table of inequalities")] = option(
        default={}, description='[Inequalities](../guides/bounds.md#claims) by name, such as `"kl <= 3*exp(-t)*kl0"`.'
    )


class CaseOptions(Options):
    """Each is valid by itself. `Case` also checks that they go together."""

    title: StrictStr = option(default="", description="Shown in summaries and figures.")
    kind: Literal["evolution", "geodesic", "barycentre", "bridge"] = option(
        default="evolution", description="What to solve."
    )
    parameters: dict[str, Number] = option(default={}, description="Names for use in any formula, and in one another.")
    grid: Grid = option(default_factory=Grid, description="Optional where a table gives the points.")
    mesh: MeshFile | None = option(
        default=None, description="In place of `grid`. Its axes are `x`, `y` and, unless it is flat, `z`."
    )
    equation: Equation | None = option(default=None, description="Required, except in a geodesic, which has none.")
    boundary: dict[str, Conditions] = option(
        default={},
        description="A key for each side, such as `x_low` or `inside`, or for each name in a mesh. Others reflect.",
    )
    states: Annotated[dict[str, StateOptions], Kind("table of states")] = option(
        default={},
        description="Each [state](../guides/states.md) overrides keys of `[equation]`, and sides as `boundary`.",
    )
    switching: Annotated[dict[str, dict[str, Spatial]], Kind("table of formulas")] = option(
        default={}, description="`from.to` is the rate at which mass goes from one state to another."
    )
    tables: Annotated[dict[str, Table], Kind("table of files")] = option(
        default={},
        description="Names for [tables](../guides/surfaces.md#tables-in-formulas), which can stand in any formula.",
    )
    initial: Density | None = option(
        default=None, description="The density at t = 0. Optional without `[time]`, or with a source."
    )
    target: Density | None = option(
        default=None, description="Where a geodesic or a bridge ends, or what a fit aims at."
    )
    densities: Annotated[tuple[WeightedDensity, ...], Kind("list of tables")] = option(
        default=(),
        description="Those of a [barycentre](../guides/barycentres.md), each with the keys of `initial` and a "
        "`weight`.",
    )
    time: Time | None = option(default=None, description="Without it, only the steady state and `analysis` are found.")
    observables: Annotated[dict[str, Spatial], Kind("table of formulas")] = option(
        default={}, description="Functions f by name, whose integrals ∫ f P are [measured](../guides/measurements.md)."
    )
    analysis: Analysis = option(default_factory=Analysis, description="Rates, rare events and other measurements.")
    particles: Particles | None = option(default=None, description="Paths beside the density.")
    solver: Solver = option(default_factory=Solver, description="The accuracy asked for.")
    output: Output = option(default_factory=Output, description="What is stored of the density.")
    transport: Transport = option(default_factory=Transport, description="Lets the mass of a geodesic grow.")
    check: Claims = option(default_factory=Claims, description="Claims to test.")
    fit: Fit | None = option(default=None, description="Tunes parameters so that the last frame meets `[target]`.")
    _stated: dict[str, Any] = PrivateAttr()
    _state_names: tuple[str, ...] = PrivateAttr(default=())  # in the case of one state, those of all

    @property
    def asks_for_steady_state(self) -> bool:
        is_checked = self.check.rate or self.check.claims
        return bool(self.analysis.steady_state or self.analysis.asks_for_rates or is_checked or not self.time)

    @property
    def is_plain(self) -> bool:
        """Whether its equation has only a potential and a noise, which takes the least memory."""
        keys = self.equation.as_table().keys() if self.equation else {"none"}
        return keys <= {"potential", "beta", "temperature"} and not (self.boundary or self.states)

    @property
    def has_adjoint(self) -> bool:
        """Whether one generator states its equation, which a flux without noise on a mesh does not."""
        terms = self.terms
        return terms.is_linear and not terms.reinjections and (terms.flux.has_noise or not self.mesh)

    @property
    def other_engine(self) -> str | None:
        """The one that is asked for, unless that is the one which solves every case."""
        return None if self.solver.engine == "numba" else self.solver.engine

    @property
    def period(self) -> float | None:
        return self.time.period if self.time else None

    @property
    def starts_periodic(self) -> bool:
        """Whether the first frame is on the periodic state, and not from `initial`."""
        if not (self.time and self.period):
            return False
        return self.time.is_one_period or not (self.initial or self.terms.has_sources)

    @property
    def marginal_axes(self) -> dict[str, list[int]]:
        """Of each of `output.marginals`, by its dataset's name."""
        names = self.space.names
        return {name: list(map(names.index, axes)) for name, axes in self.output.named_marginals.items()}

    def stores_fields_on(self, space: Space) -> bool:
        """Whether a result on these cells has the `CONSTANT_FIELDS`. Rates, passage times and fits need them."""
        if self.output.density != "none" or space.size <= MANY_CELLS or self.mesh:
            return True
        only_drains = not self.time and self.terms.sinks and not self.terms.has_sources
        return bool(self.analysis.asks_for_rates or only_drains or self.fit)

    def depends(self, key: str, parameter: str) -> bool:
        """Whether the table under this key uses the parameter, itself or through others."""
        given = self.fit.delay if self.fit and key == "fit.delay" else self._stated.get(key)
        names, stated = names_in(given), self._stated.get("parameters", {})
        fixed = self.fit.parameters if self.fit else ()
        while more := names_in([stated[name] for name in names if name in stated and name not in fixed]) - names:
            names |= more
        return parameter in names

    @property
    def free_axes(self) -> list[str]:
        """The axes whose number of cells is left to the solver."""
        return [name for name, axis in self.grid.axes.items() if axis.count is None]

    @property
    def infinite_axes(self) -> list[str]:
        return [name for name, axis in self.grid.axes.items() if axis.is_infinite]

    @property
    def mass(self) -> float:
        """The unit in which the solvers count masses."""
        return next((each.mass for each in (self.initial, *self.densities) if each), 1.0)

    @property
    def initial_mass(self) -> float:
        """With a source and no `[initial]`, a run starts empty."""
        return self.mass if self.initial or not self.terms.has_sources else 0.0

    @cached_property
    def times(self) -> Array | None:
        """Of the frames; None if only the steady state is wanted."""
        time = self.time or (Time() if self.kind == "geodesic" else None)
        if time is None or time.at:
            return np.array(time.at) if time else None
        return np.linspace(0, time.end or time.period or 1, time.frames or DEFAULT_FRAMES[self.kind])

    @property
    def given_tables(self) -> list[Table]:
        """As they were given. Without a grid, the first that has coordinates gives the cells."""
        options = self.equation, self.initial, self.target, self.densities, self.grid, self.analysis, self.boundary
        return list(_tables_in((*options, self.states, self.switching, self.tables, self.observables)))

    @cached_property
    def named_tables(self) -> dict[str, Field]:
        return {name: named_table(table, self.space, f"tables.{name}") for name, table in self.tables.items()}

    def kinds_at(self, side: Boundary) -> set[str]:
        """Of the conditions that are stated for it."""
        return {patch.kind for patch in patches_of(self.boundary, side.name).values()}

    @property
    def space(self) -> Space:
        return self.mesh.file if self.mesh else self.lattice

    @cached_property
    def lattice(self) -> Lattice:
        """On the `infinite_axes` it only stands in for the cells that a cut will give."""
        if not (self.grid.axes or self.grid.coordinates):
            return next(table.cells for table in self.given_tables if not table.is_bare)
        with located("grid"):
            return Lattice(tuple(axis.stand_in().line(name) for name, axis in self.grid.axes.items()), self.grid.metric)

    @cached_property
    def terms(self) -> Terms:
        """A geodesic's domain is taken as a flat potential at the temperature 1."""
        if self.equation is None:
            return Terms(DriftDiffusion())
        if self.states:
            return self._terms_of_states()
        builder = TermBuilder(
            self.space, has_cells=self._has_cells, end=self.horizon, tables=self.named_tables, states=self._state_names
        )
        with using_parameters(self.parameters):
            return builder.terms(self.equation, self.boundary)

    @property
    def end(self) -> float:
        """Of the run."""
        return 0.0 if self.times is None else float(self.times[-1])

    @property
    def horizon(self) -> float:
        """The time up to which the coefficients are needed."""
        return self.period or self.end

    @cached_property
    def parts(self) -> dict[str, Self]:
        """For each state, the case as it would be with that state alone."""
        parts, plain = {}, dict[str, Any](states={}, switching={})
        for name, state in self.states.items():
            with state.located(name), using_parameters(self.parameters):
                with located("equation"):
                    own = {"equation": state.equation(self.equation), "boundary": self.boundary | state.boundary}
                parts[name] = part = self.model_construct(None, **dict(self) | plain | own)
                part._state_names, vars(part)["named_tables"] = tuple(self.states), self.named_tables
                for each in (*part.terms, *part.terms.coefficients):
                    vars(each)["key"] = state.key_of(name, each.key)
        return parts

    def _terms_of_states(self) -> Terms:
        """Those of every state, and the switching between them."""
        every = {name: part.terms for name, part in self.parts.items()}
        temperature = max(terms.flux.temperature for terms in every.values())
        flux = StateFluxes(
            temperature=temperature, parts={name: terms.flux for name, terms in every.items()}, key="states"
        )
        switching = []
        for origin, goals in self.switching.items():
            for goal, rate in goals.items():
                field = self._field(rate, key := f"switching.{origin}.{goal}", timed=True)
                assert field
                switching.append(Switching(field, origin, goal, key=key))
        return Terms(flux, *(term for terms in every.values() for term in terms.others), *switching)

    @cached_property
    def start_shares(self) -> list[Field | None]:
        """Of each state; None for one that starts empty."""
        return self._shares(self.initial, "initial")

    @cached_property
    def target_shares(self) -> list[Field | None]:
        return self._shares(self.target, "target")

    @cached_property
    def reference_shares(self) -> list[Field | None]:
        return self._shares(self.analysis.reference, "analysis.reference")

    def _shares(self, density: Density | None, key: str) -> list[Field | None]:
        shares = density.shares if density and density.shares else dict.fromkeys(self.states, Formula("1"))
        return [self._field(shares.get(name), f"{key}.shares.{name}") for name in self.states]

    @cached_property
    def reference_density(self) -> Field | None:
        density = self.analysis.reference.density if self.analysis.reference else None
        return self._field(density, "analysis.reference.density", timed=bool(self.time))

    @cached_property
    def observed(self) -> dict[str, Field]:
        """The `observables`."""
        fields = {
            name: self._field(f, f"observables.{name}", timed=bool(self.time)) for name, f in self.observables.items()
        }
        return {name: field for name, field in fields.items() if field}

    @cached_property
    def fluctuating(self) -> dict[str, Field]:
        """The function of the `correlation` and that of the `spectrum`, where they are given."""
        given = {"correlation": self.analysis.correlation, "spectrum": self.analysis.spectrum}
        return {name: f for name, each in given.items() if each and (f := self._field(each.of, f"analysis.{name}.of"))}

    @property
    def _has_cells(self) -> bool:
        return not (self.free_axes or self.infinite_axes)

    @cached_property
    def sets(self) -> dict[str, Field]:
        """The target and the source, where they are given."""
        given = {"target": self.analysis.target, "source": self.analysis.source}
        return {name: value for name in given if (value := self._field(given[name], f"analysis.{name}"))}

    @cached_property
    def inside(self) -> Field | None:
        return self._field(self.grid.inside, "grid.inside")

    @cached_property
    def start_density(self) -> Field | None:
        density = self.initial.density if self.initial else None
        return self._field(density, "initial.density", timed=self.kind == "evolution")

    @property
    def start_point(self) -> tuple[float, ...] | None:
        """That of a run in time which starts at a point."""
        return self.initial.point if self.initial and self.time and not self.starts_periodic else None

    @cached_property
    def target_density(self) -> Field | None:
        return self._field(self.target.density if self.target else None, "target.density")

    @property
    def all_fields(self) -> list[Field]:
        """The terms' coefficients, the domain, the start, the target, the sets and what is measured."""
        given = (*self.terms.coefficients, *self.sets.values(), self.inside, self.start_density, self.target_density)
        measured = *self.observed.values(), *self.fluctuating.values(), self.reference_density, *self.reference_shares
        return [
            field
            for field in (*given, *self.start_shares, *measured, *(each[2] for each in self._listed_ends))
            if field
        ]

    @property
    def stated_ends(self) -> list[tuple[str, Density, Field | None]]:
        """The start, the target and any `densities`: each with its key, and its formula, function or table."""
        ends = ("initial", self.initial, self.start_density), ("target", self.target, self.target_density)
        return [(key, end, placed) for key, end, placed in (*ends, *self._listed_ends) if end]

    @cached_property
    def _listed_ends(self) -> list[tuple[str, Density, Field | None]]:
        keys = (f"densities[{k}]" for k in range(len(self.densities)))
        return [
            (key, each, self._field(each.density, f"{key}.density"))
            for key, each in zip(keys, self.densities, strict=True)
        ]

    @cached_property
    def claimed_rate(self) -> float | None:
        if self.check.rate is None:
            return None
        flux = self.terms.flux
        with located("check.rate"):
            return to_number(self.check.rate({} if flux.is_ito else {"beta": math.sqrt(flux.temperature)}))

    def _field(self, value: SpatialValue | None, key: str, *, timed: bool = False) -> Field | None:
        if value is None:
            return None
        end = float(self.times[-1]) if timed and self.times is not None else None
        return as_field(
            value, self.space, key, has_cells=self._has_cells, timed=timed, end=end, tables=self.named_tables
        )
