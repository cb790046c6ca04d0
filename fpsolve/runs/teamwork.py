"""A run over several processes. Process 0 writes the result, and tells the others what to do in step with it."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, Protocol
from zlib import crc32

import numpy as np

from fpsolve.config.case import Case
from fpsolve.errors import InputError
from fpsolve.integrators.state import AFRESH, Checkpoint
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.remote import RemoteArray
from fpsolve.version import VERSION

_REFUSED = -1  # which is no checksum


class Order(IntEnum):
    PREPARE, CREATE, WRITE, FINISH = range(4)


class Team(Protocol):
    size: int
    rank: int

    def gather(self, numbers: Sequence[float]) -> Array:
        """(process, number). Each process must call it."""


class _Alone:
    size, rank = 1, 0

    def gather(self, numbers: Sequence[float]) -> Array:
        return np.array([numbers], float)


ALONE: Team = _Alone()


def team_of(case: Case) -> Team:
    """Only a case that asks for JAX is shared, and only by processes that have been joined."""
    if case.solver.engine != "jax" or not sys.modules.get("jax"):
        return ALONE
    from fpsolve.devices.processes import Processes

    if (team := Processes()).size > 1 and case.particles:
        raise InputError("are followed by one process, so they cannot stand in a run over several", "particles")
    return team


def order(team: Team, what: Order = Order.FINISH, number: int = 0) -> tuple[Order, int]:
    """What process 0 gives, whatever the others do."""
    given, number = map(int, team.gather([what, number])[0])
    return Order(given), number


@contextmanager
def telling_of_refusal(team: Team) -> Iterator[None]:
    """For what process 0 checks alone, while the others wait in `require_one_case`."""
    try:
        yield
    except (InputError, OSError):
        team.gather([_REFUSED])
        raise


def require_one_case(team: Team, digest: str) -> None:
    """Or else each would solve its own on its blocks, and the result would be a patchwork."""
    found = team.gather([crc32(f"{VERSION} {digest}".encode())])
    if found[0] == _REFUSED:
        raise InputError("process 0 cannot write the result, and says why")
    if len(others := np.flatnonzero(found != found[0])):
        cause = f"process {others[0]} has another case or version of fpsolve than process 0, but all share one grid"
        raise InputError(f"{cause}. To solve several cases at once, use fpsolve sweep")


def agreed(team: Team, since: Checkpoint) -> Checkpoint:
    """Each process keeps its own part of a checkpoint. Unless all have the same one, the run is solved again."""
    found = team.gather([since.frames, since.plan is None, crc32(str(since.devices).encode())])
    return since if (found == found[0]).all() else AFRESH


def devices_of(attributes: Mapping[str, Any], team: Team) -> str | None:
    """As `Checkpoint.devices`."""
    if attributes.get("engine") != "jax":
        return None
    return f"{attributes['devices']} {attributes['device']} in {team.size}"


class Sender:
    """Stands for the `Writer` in the other processes. They must read each remote array as process 0 does."""

    def append(self, first: int, series: Mapping[str, Array], last_density: Array | None = None) -> None:
        for values in (last_density, *series.values()):
            for _ in values.pieces() if isinstance(values, RemoteArray) else ():
                pass
