"""Whether a case fits on the devices, before any of it is put there."""

import math

import jax

from fpsolve.config.case import Case
from fpsolve.devices.assembly import Model, assemble
from fpsolve.devices.cells import Cells
from fpsolve.devices.layout import Layout
from fpsolve.devices.processes import Processes
from fpsolve.devices.series import frames_at_once
from fpsolve.errors import InputError
from fpsolve.runtime.machine import free_memory
from fpsolve.terms.sampled import instant

_VECTORS = 8  # beside a substep's frames: two terms, its start, the steady state, the last frame, and room to work
_COARSER = (0.75, 0.56)  # the most cells along an axis of the error's other grids, as shares


def bytes_needed(case: Case, *, is_regular: bool) -> float:
    """On each device."""
    shape, states = case.lattice.shape, len(case.states) or 1
    size, layout = math.prod(shape), Layout.of(shape)
    rates: float = states * size * (2 * len(shape) + len(case.terms.sinks))
    if is_regular and not case.inside:  # whose rates may each use only a few axes
        with jax.enable_x64(True):
            found = jax.eval_shape(lambda: assemble(Cells.of(layout, case.lattice), Model.of(case), instant(0.0))[0])
        rates = sum(each.size for each in jax.tree.leaves(found))
    copies = 1 if case.terms.is_autonomous else 3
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


def require_room(case: Case, *, is_regular: bool) -> None:
    if (needed := bytes_needed(case, is_regular=is_regular)) > (free := bytes_free()):
        count = jax.device_count()
        where = "on the device" if count == 1 else f"on each of {count} devices"
        cause = (
            f"{case.lattice.describe()} need about {needed / 1e9:.3g} GB of memory {where}; {free / 1e9:.3g} GB is free"
        )
        raise InputError(f"{cause}. Use fewer cells or more devices", "grid")
