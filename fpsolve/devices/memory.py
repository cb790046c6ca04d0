"""Whether a case fits on the devices, before any of it is put there."""

import math

import jax

from fpsolve.config.case import Case
from fpsolve.devices.assembly import assemble
from fpsolve.devices.cells import Cells
from fpsolve.devices.layout import Layout
from fpsolve.devices.model import Model
from fpsolve.devices.processes import Processes
from fpsolve.devices.series import frames_at_once
from fpsolve.errors import InputError
from fpsolve.runtime.machine import free_memory
from fpsolve.terms.sampled import instant

_VECTORS = 8  # beside a substep's frames: two terms, its start, the steady state, the last frame, and room to work
_STAGES, _PER_AXIS = 5, 10  # vectors, for explicit steps
_COARSER = (0.75, 0.56)  # the most cells along an axis of the error's other grids, as shares


def bytes_needed(case: Case, model: Model | None) -> float:
    """On each device. Only a regular case has a `model`."""
    shape, states = case.lattice.shape, len(case.states) or 1
    size, layout = math.prod(shape), Layout.of(shape)
    is_coupled = any(part.terms.flux.is_coupled for part in case.parts.values() or [case])
    directions = len(shape) * (len(shape) + 1 if is_coupled else 1)  # twice as many as a constant matrix takes
    rates: float = states * size * (2 * directions + len(case.terms.sinks))
    if model and not (case.inside or model.needs_host or case.terms.is_moving):  # its rates may use only a few axes
        with jax.enable_x64(True):
            found = jax.eval_shape(lambda: assemble(Cells.of(layout, case.lattice), model, instant(0.0))[0])
        rates = sum(each.size for each in jax.tree.leaves(found))
    copies = 1 if case.terms.is_autonomous else 3
    if model and model.has_advection:  # the stages, and the speeds and fluxes along each axis
        rates += states * size * (_STAGES + _PER_AXIS * len(shape))
    fields = len(case.observables) + (1 + 2 * len(shape)) * bool(case.inside)
    numbers = size * (states * (_VECTORS + frames_at_once(states * size)) + fields) + copies * rates
    padding = math.prod(layout.padded_shape(shape)) / size
    return 8 * numbers * padding * (1 + sum(share ** len(shape) for share in _COARSER)) / jax.device_count()


def bytes_free() -> float:
    """On the fullest device. The devices of a processor share the host's memory."""
    devices = jax.local_devices()
    known = [device.memory_stats() or {} for device in devices]
    free = min(
        each["bytes_limit"] - each["bytes_in_use"] if "bytes_limit" in each else free_memory() / len(devices)
        for each in known
    )
    return float(Processes().gather([free]).min()) if jax.process_count() > 1 else free


def require_room(case: Case, model: Model | None = None) -> None:
    if (needed := bytes_needed(case, model)) > (free := bytes_free()):
        count = jax.device_count()
        where = "on the device" if count == 1 else f"on each of {count} devices"
        cause = (
            f"{case.lattice.describe()} need about {needed / 1e9:.3g} GB of memory {where}; {free / 1e9:.3g} GB is free"
        )
        raise InputError(f"{cause}. Use fewer cells or more devices", "grid")
