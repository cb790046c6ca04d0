"""Which engine solves a linear case, and with what kind of level."""

import os
import re
import sys
from functools import cached_property, partial
from typing import Any, NamedTuple

from fpsolve.config.case import Case
from fpsolve.discretisation.scheme import Scheme
from fpsolve.errors import InputError
from fpsolve.levels.linear import LinearLevel
from fpsolve.problems.linear.steady_cost import is_too_costly, is_too_costly_for_devices
from fpsolve.runtime.remote import has_gpu_plugin

FEWEST_FOR_GPU = 1_000_000  # cells; on fewer, compiling for it takes longer than the run
_MOST_JUMPS_BY_DEFAULT = 1e7  # Λt, past which the host's implicit steps cost less than a series on a GPU


class Placement(NamedTuple):
    """The `case` may have lost a steady state that nobody asked for. The `attributes` tell the result where it ran."""

    case: Case
    kind: Any  # of level
    attributes: dict[str, Any]


def place(case: Case, *, has_steady_state: bool = False) -> Placement:
    """`has_steady_state` keeps that of an earlier run."""
    if case.solver.engine == "jax":
        import_jax()
        regular = _wholly_on_devices(case, has_steady_state)
        if isinstance(regular, Placement):
            return regular
        return _offloaded(_on_host(case, has_steady_state), regular)
    if case.solver.engine is None and has_gpu_plugin() and (found := by_default(case, "gpu", has_steady_state)):
        return found
    return _on_host(case, has_steady_state)


def by_default(
    case: Case, platform: str, has_steady_state: bool = False, fewest_cells: int = FEWEST_FOR_GPU
) -> Placement | None:
    """On the devices, if JAX's are of this platform and the case gains from them."""
    if case.mesh or not case.time or case.space.size * (len(case.states) or 1) < fewest_cells:
        return None
    try:
        jax = import_jax()
        if jax.default_backend() != platform or jax.process_count() > 1:
            return None
        found = _wholly_on_devices(case, has_steady_state, _MOST_JUMPS_BY_DEFAULT)
    except (InputError, RuntimeError):  # the host may have the room, and says what else is wrong
        return None
    return found if isinstance(found, Placement) else None


def kind_of_level(case: Case) -> type[LinearLevel]:
    if case.period:
        from fpsolve.levels.periodic import PeriodicLevel, PeriodicReinjectionLevel

        return PeriodicReinjectionLevel if case.terms.reinjections else PeriodicLevel
    if case.terms.is_linear and not case.terms.reinjections:
        return LinearLevel
    from fpsolve.levels.lines import ReactionLevel, ReinjectionLevel

    return ReinjectionLevel if case.terms.is_linear else ReactionLevel


def import_jax() -> Any:
    """By itself it takes three quarters of a GPU at once, and never more. The user's own settings stand."""
    if "jax" not in sys.modules and not any(re.match("XLA_(PYTHON_)?CLIENT_", name) for name in os.environ):
        os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", XLA_CLIENT_MEM_FRACTION="0.95")
    try:
        import jax
    except ModuleNotFoundError:
        raise InputError("the JAX engine needs JAX: pip install 'fpsolve[jax]'", "solver.engine") from None
    return jax


def _on_host(case: Case, has_steady_state: bool) -> Placement:
    case.require_room_on_host()
    case = case.without_steady_state() if not has_steady_state and is_too_costly(case) else case
    return Placement(case, kind_of_level(case), {})


def _wholly_on_devices(case: Case, has_steady_state: bool, most_jumps: float | None = None) -> Placement | str:
    """Or else what it is that the host must do."""
    from fpsolve.devices.level import DeviceLevel
    from fpsolve.devices.memory import require_room
    from fpsolve.devices.model import Model
    from fpsolve.devices.series import MOST_JUMPS, require_not_stiff
    from fpsolve.devices.suitability import regular_pilot, top_rate

    case = case.without_steady_state() if not has_steady_state and is_too_costly_for_devices(case) else case
    if isinstance(pilot := regular_pilot(case), str):
        return pilot
    if (model := Model.of(case, pilot)).needs_host and case.terms.walls:
        return "a side that has `at` beside a table, a patch or a full matrix"
    require_not_stiff(top_rate(case, pilot), case.end, most_jumps or MOST_JUMPS)
    require_room(case, model)
    return Placement(case, partial(DeviceLevel, pilot=pilot), _attributes())


def _offloaded(on_host: Placement, cause: str) -> Placement:
    from fpsolve.devices.memory import require_room
    from fpsolve.devices.offloading import DeviceEngine
    from fpsolve.devices.series import require_not_stiff

    class Offloaded(kind_of_level(on_host.case)):  # type: ignore[misc]
        fewest_cells_for_thread = float("inf")  # several processes must take their products in one order

        @cached_property
        def scheme(self) -> Scheme:
            scheme = super().scheme
            scheme.engine = DeviceEngine()
            if self.leads and not scheme.has_advection:
                require_not_stiff(float(scheme.generator.exit_rates.max()), self._case.horizon)
            return scheme

    require_room(on_host.case)
    return Placement(on_host.case, Offloaded, _attributes() | {"on_host": cause})


def _attributes() -> dict[str, Any]:
    jax = import_jax()
    return {"engine": "jax", "device": jax.default_backend(), "devices": jax.device_count()}
