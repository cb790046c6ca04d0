"""What every kind of case hands over to be stored."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from fpsolve.arrays import Array
from fpsolve.discrete.landscape import Landscape
from fpsolve.result import SERIES

Series = dict[str, Array]


@dataclass(frozen=True, eq=False)
class Job:
    """`frames` yields blocks of the datasets named in `series`. `inputs` are the sampled values that the case gave."""

    landscape: Landscape
    datasets: dict[str, Array]
    attributes: dict[str, Any]
    inputs: Iterable[Array]
    frames: Generator[Series, None, None]
    series: Sequence[str] = SERIES["geodesic"]
