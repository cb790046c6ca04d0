"""A whole case, whose options have been checked against one another."""

import math
from collections.abc import Mapping
from typing import Any, Self

from pydantic import model_validator

from fpsolve.config import barycentre_rules, bridge_rules, combinations, measurement_rules, model_rules
from fpsolve.config.case_options import CaseOptions, Time
from fpsolve.config.fit import TUNED, Fit
from fpsolve.config.options import Options, using_parameters
from fpsolve.config.parameters import bind, resolve
from fpsolve.config.states import shared_equation
from fpsolve.errors import InputError, located
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.machine import require_memory
from fpsolve.runtime.remote import has_gpu_plugin

MAX_CELLS = 500_000_000  # so that 32 bits number the faces
MAX_CELLS_ON_DEVICES, _LONGEST_AXIS = 10**12, 10**7


def working_memory(shape: tuple[int, ...], *, is_plain: bool = False) -> float:
    """The fewest bytes with which a run on this many cells can go, without its frames. It takes more if they are free.

    A plain one has only a potential and a noise.
    """
    return math.prod(map(float, shape)) * (120 + 10 * len(shape) if is_plain else 300 + 60 * len(shape))


def _until_last_trial(options: Mapping[str, Any]) -> Time | None:
    """A fit to exit times needs no `[time]`. Its frames then last as long as the trials."""
    fit = options.get("fit")
    if options.get("time") is not None or not (isinstance(fit, Mapping) and fit.get("loss") == "exit_times"):
        return None
    with located("fit"):
        trials = Fit(**{str(key): value for key, value in fit.items() if key != "delay"}).data
    assert trials
    return Time(end=max(float(trials.time.values.max()), 1e-100))


class Case(CaseOptions):
    def __init__(self, /, **options: Any) -> None:
        with located("parameters"):
            parameters = resolve(options.get("parameters", {}))
        tuned = [key for key in TUNED if key in options and options.get("fit") is not None]
        bound = {key: bind(options[key], parameters) for key in tuned}
        if (times := _until_last_trial(options)) is not None:
            bound["time"] = times
        with using_parameters(parameters):
            if options.get("states"):
                with located("equation"):
                    bound["equation"] = shared_equation((options | bound).get("equation"))
            Options.__init__(self, **options | bound | {"parameters": parameters})
        self._stated = options
        if self.fit:
            combinations.check_fit(self)

    def at(self, values: Mapping[str, float], potential: Array | None = None) -> "Case":
        """The case with other values of some parameters, and perhaps an array for its potential."""
        stated = self._stated | {"parameters": {**self._stated.get("parameters", {}), **values}}
        if potential is not None:
            equation = bind(stated["equation"], resolve(stated["parameters"]))
            stated["equation"] = dict(equation) | {"potential": potential}
        return Case(**stated)

    def parameters_at(self, values: Mapping[str, float]) -> dict[str, float]:
        """All of them, since some may be formulas of others."""
        return resolve({**self._stated.get("parameters", {}), **values})

    def model_at(self, values: Mapping[str, float]) -> "Case":
        """As `at`, but only what moves the density."""
        parameters = self.parameters_at(values)
        bound = {key: bind(self._stated[key], parameters) for key in TUNED if key in self._stated}
        kept = {key: getattr(self, key) for key in ("grid", "mesh", "tables", "time")}
        return Case(**bound | kept | {"parameters": parameters, "analysis": {"steady_state": False}})

    def with_options(self, **changes: Any) -> "Case":
        """The case with other tables under these keys."""
        return Case(**self._stated | changes)

    def without_steady_state(self) -> "Case":
        return self.with_options(analysis=self.analysis.model_copy(update={"steady_state": False}))

    @model_validator(mode="after")
    def _check(self) -> Self:
        barycentre_rules.check_densities(self)
        if self.solver.engine == "jax":
            combinations.check_jax(self)
        if self.kind == "barycentre":
            barycentre_rules.check_barycentre(self)
        elif self.kind == "bridge":
            bridge_rules.check_bridge(self)
        elif self.kind == "geodesic":
            combinations.check_geodesic(self)
        else:
            combinations.check_evolution(self)
        if self.mesh:
            combinations.check_mesh(self)
        else:
            self._check_cells()
        if self.infinite_axes:
            combinations.check_infinite(self)
        names = self.space.names
        for name in self.parameters.keys() & set(names):
            raise InputError("an axis has this name too", f"parameters.{name}")
        ends = [(name, end) for name, end, _ in self.stated_ends]
        for name, end in (*ends, ("analysis.reference", self.analysis.reference)):
            if end and end.samples and (count := end.samples.points.shape[1]) != len(names):
                raise InputError(f"needs one column per axis ({', '.join(names)}), not {count}", f"{name}.samples")
            key, place = ("gaussian.mean", end.gaussian.mean) if end and end.gaussian else ("point", end and end.point)
            if isinstance(place, tuple) and len(place) != len(names):
                raise InputError(f"needs one number per axis ({', '.join(names)}), not {len(place)}", f"{name}.{key}")
        model_rules.check_names(self)
        _ = self.all_fields, self.claimed_rate  # which raise if they are invalid
        if self.kind == "bridge":
            bridge_rules.check_bridge_terms(self)
        combinations.check_start(self)
        model_rules.check_model(self)
        measurement_rules.check_measurements(self)
        if not self.terms.is_linear:
            combinations.check_nonlinear(self)
        elif not self.terms.is_autonomous or not (self.terms.flux.has_noise if self.mesh else self.terms.is_random):
            combinations.check_without_steady_state(self)
        if self.terms.flux.inertia:
            combinations.check_kramers(self)
        if self.solver.engine == "fipy":
            combinations.check_fipy(self)
        if self._may_use_devices and not self.terms.is_linear:
            self.require_room_on_host()
        if self.particles:
            combinations.check_particles(self)
        return self

    def _check_cells(self) -> None:
        if not self.grid.axes and all(table.is_bare for table in self.given_tables):
            why = ", since the table has no coordinates on a grid" if self.given_tables else ""
            raise InputError(f"give at least one axis, such as x = {{ range = [0, 1], cells = 100 }}{why}", "grid")
        for name in self.free_axes if self.solver.accuracy is None else ():
            raise InputError("this is required, unless solver.accuracy is given", f"grid.{name}.cells")
        shape = self.grid.shape or self.lattice.shape
        if not self._may_use_devices or max(shape) > _LONGEST_AXIS:
            self.require_room_on_host()
        elif math.prod(shape) > MAX_CELLS_ON_DEVICES:
            raise InputError(f"{math.prod(shape):,} cells are more than the limit of {MAX_CELLS_ON_DEVICES:,}", "grid")

    @property
    def _may_use_devices(self) -> bool:
        """It is then known only later where the cells will lie."""
        is_possible = self.solver.engine == "jax" or (self.solver.engine is None and has_gpu_plugin())
        return is_possible and self.kind == "evolution" and self.time is not None and not self.fit

    def require_room_on_host(self) -> None:
        if self.mesh:
            return
        shape = self.grid.shape or self.lattice.shape
        cells = " × ".join(f"{count:,}" for count in shape) + " cells"
        if self.states:
            shape, cells = (len(self.states), *shape), f"{len(self.states)} states on {cells}"
        require_memory(working_memory(shape, is_plain=self.is_plain), cells, "grid")
        if math.prod(shape) > MAX_CELLS:
            raise InputError(f"{cells} are more than the limit of {MAX_CELLS:,}", "grid")
