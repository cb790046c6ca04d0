"""What every kind of case hands over to be stored."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from fpsolve.arrays import Array
from fpsolve.discrete.landscape import Landscape

Series = dict[str, Array]


@dataclass(frozen=True, eq=False)
class Job:
    """`frames` yields blocks of every dataset that runs in time. `inputs` are the sampled values that the case gave."""

    landscape: Landscape
    datasets: dict[str, Array]
    attributes: dict[str, Any]
    inputs: list[Array]
    frames: Generator[Series, None, None]
