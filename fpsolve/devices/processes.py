"""Several processes on one grid, by `jax.distributed`."""

import ctypes
import os
import platform
import signal
import socket
import sys
from collections.abc import Sequence

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from fpsolve.devices.launchers import Launch
from fpsolve.devices.layout import LOST_PROCESS, launching
from fpsolve.errors import InputError, SolverError
from fpsolve.runtime.arrays import Array

_SILENCE = 30  # seconds without a heartbeat, after which a process counts as dead
_MMAP_THRESHOLD = -3  # its number for mallopt
_WAIT = 300  # seconds for all to arrive


def join(launch: Launch) -> None:
    """For the command line, since it takes over how this process ends. The coordinator listens on its address alone."""
    if launch.process_id == 0:
        _require_address(launch)
    if sys.platform != "win32":
        ctypes.CDLL(None).signal(signal.SIGABRT, _exit_in_place_of_abort)
    if platform.libc_ver()[0] == "glibc":  # whose heap would keep the room of every block of under 32 MB
        ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, 1 << 22)
    jax.config.update("jax_enable_preemption_service", False)  # which would take SIGTERM
    jax.distributed.initialize(
        launch.address,
        launch.processes,
        launch.process_id,
        launch.local_device,
        cluster_detection_method="deactivate",
        initialization_timeout=_WAIT,
        heartbeat_timeout_seconds=_SILENCE,
        coordinator_bind_address=launch.address,
    )


def _require_address(launch: Launch) -> None:
    """JAX would crash."""
    try:
        family = socket.getaddrinfo(launch.host, launch.port, type=socket.SOCK_STREAM)[0][0]
        socket.create_server((launch.host, launch.port), family=family).close()
    except OSError as error:
        raise InputError(f"process 0 cannot listen on {launch.address}: {error.strerror}", "--coordinator") from None


@ctypes.CFUNCTYPE(None, ctypes.c_int)
def _exit_in_place_of_abort(number: int) -> None:
    """JAX aborts once it has lost a process. A handler that Python runs later would come too late."""
    os.write(2, f"fpsolve: {LOST_PROCESS}\n".encode())
    os._exit(SolverError.exit_status)


class Processes:
    """All the processes that JAX knows of. Each must make the same calls, in the same order."""

    def __init__(self) -> None:
        self.size, self.rank = jax.process_count(), jax.process_index()

    def gather(self, numbers: Sequence[float]) -> Array:
        """(process, number)."""
        with launching():
            return np.asarray(process_allgather(np.array(numbers, float))).reshape(self.size, -1)
