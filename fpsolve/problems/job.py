"""What every kind of case hands over to be stored."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

from fpsolve.generators.domain import Domain
from fpsolve.integrators.state import SolverState
from fpsolve.levels.frames import Series
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.threads import Stream


class Block(NamedTuple):
    """Some frames, and the state with which to go on after them, if there is a way."""

    series: Series
    state: SolverState | None
    last_density: Array | None = None  # of the run's last frame, where `output.density` asks for that alone

    @property
    def frames(self) -> int:
        return len(next(iter(self.series.values())))


@dataclass(frozen=True, eq=False)
class Job:
    """`frames` yields blocks of the datasets named in `series`. `inputs` are the sampled values that the case gave."""

    domain: Domain
    datasets: dict[str, Array]
    attributes: dict[str, Any]
    inputs: Iterable[Array]
    frames: Stream[Block]
    series: Sequence[str]
    plan: SolverState | None = None  # for its checkpoints

    def single_frames(self) -> Stream[Block]:
        """Its `frames` in blocks of one. Only the last of an original block has a state."""
        with closing(self.frames) as blocks:
            for block in blocks:
                for k in range(block.frames):
                    frame = {name: values[k : k + 1] for name, values in block.series.items()}
                    yield block._replace(series=frame) if k == block.frames - 1 else Block(frame, None)
