"""Solver state: what lets a solution go on from one of its frames, just as it would have without the break."""

import pkgutil
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from fpsolve.errors import InputError
from fpsolve.runtime.arrays import Array

_OWN_CLASS = re.compile(r"fpsolve(\.[a-z]\w*)+:\w+")


@dataclass(eq=False)
class SolverState:
    """The base of all that a checkpoint holds. A bare one stands for a solver that needs nothing to go on.

    A subclass is a dataclass of numbers, strings, arrays, other states, or dictionaries of those by name. A field that
    may be None has that as its default. A state is saved later, so nobody may change it once it is handed over.
    """

    @classmethod
    def expect(cls, state: "SolverState | None") -> Self | None:
        """A solver's own state, from one that was handed down to it. None means that it starts afresh."""
        if state is None or isinstance(state, cls):
            return state
        raise InputError("the checkpoint is that of another method; delete it")


@dataclass(eq=False)
class MassesAt(SolverState):
    """All that a solver needs if it chooses no steps. `masses` are those of the cells and then of the sinks."""

    now: float
    masses: Array


@dataclass(eq=False)
class Checkpoint(SolverState):
    """Where a run goes on from.

    Attributes
    ----------
    plan
        What was decided before the first frame, such as the grids that meet an accuracy.
    state
        That of the solvers after so many `frames`.
    interval
        The most frames that may pass until the next checkpoint. None leaves that to the solvers.
    devices
        Those among which the `state` is cut up, if it is not the host's.
    """

    plan: SolverState | None = None
    frames: int = 0
    state: SolverState | None = None
    interval: int | None = None
    devices: str | None = None


AFRESH = Checkpoint()


class Batch(NamedTuple):
    """Some frames as an integrator gives them, and the state to go on from after any of them."""

    states: Array  # the masses of the cells and the sinks
    outflows: Array
    step_errors: Array | None  # as `Frames` has them
    saved: SolverState


def as_tree(value: Any) -> Any:
    """A state as nested dictionaries, each of which names its class."""
    if isinstance(value, SolverState):
        return as_tree(vars(value)) | {"class": f"{type(value).__module__}:{type(value).__name__}"}
    if isinstance(value, Mapping):
        return {name: as_tree(item) for name, item in value.items() if item is not None}
    return value


def from_tree(tree: Any) -> Any:
    """The inverse of `as_tree`. Raises ValueError if the tree does not fit our classes."""
    if not isinstance(tree, Mapping):
        return tree
    items = {name: from_tree(item) for name, item in tree.items()}
    if (name := items.pop("class", None)) is None:
        return items
    try:
        if _OWN_CLASS.fullmatch(name) and issubclass(kind := pkgutil.resolve_name(name), SolverState):
            return kind(**items)
    except (ImportError, AttributeError, TypeError) as error:
        raise ValueError(f"{name} has changed") from error
    raise ValueError(f"{name} is no solver state")
