"""Several levels followed side by side, frame for frame."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import islice

from fpsolve.errors import InputError
from fpsolve.integrators.non_autonomous import PlannedStep, PlannerState
from fpsolve.integrators.state import Checkpoint, SolverState
from fpsolve.levels.frames import Frames
from fpsolve.levels.level import Level
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.machine import CORES
from fpsolve.runtime.progress import Pace
from fpsolve.runtime.threads import SharedIterator, prefetch

_BLOCK = 1 << 17  # numbers in a block of frames
_AHEAD = 1 << 20  # numbers that a level may get ahead of its reader
_MOST_FOR_THREADS = 500_000  # cells, beyond which each pass of an exponential fills the cores by itself
_FEWEST_SLOW_BLOCKS = 64  # in a run, so that an interruption loses little


@dataclass(eq=False)
class LevelStates(SolverState):
    """At one frame: the state of each level by its shape, and that of the planner of any steps that they share."""

    levels: dict[str, SolverState | None]
    planner: PlannerState | None = None


class ConcurrentLevels(ExitStack):
    """Levels of at most `cells` cells, cut into the same blocks of frames.

    Each has a thread, if it is neither too small to repay one nor so large that it needs none. `plan_steps` is
    run only if a level asks for steps.
    """

    def __init__(
        self,
        times: Array,
        cells: int,
        plan_steps: Callable[[Array, PlannerState | None], Iterator[PlannedStep]],
        since: Checkpoint,
        *,
        is_slow: bool,
    ) -> None:
        super().__init__()
        most = since.interval or (len(times) // _FEWEST_SLOW_BLOCKS if is_slow else len(times))
        self._times, self._cells, self._block = times[since.frames :], cells, max(1, min(_BLOCK // cells, most))
        self._since = LevelStates.expect(since.state) or LevelStates({})
        # After each step that has reached a frame ahead of the reader.
        self._planner_states = deque([self._since.planner] if self._since.planner else [])
        steps = plan_steps(self._times, self._since.planner)
        self._steps = SharedIterator(_without_states(steps, self._planner_states))
        self._streams: dict[Level, Iterator[Frames]] = {}

    def start(self, level: Level) -> Iterator[Frames]:
        if level not in self._streams:
            if (states := self._since.levels) and _name(level) not in states:
                raise InputError("the error is now estimated on cells that the checkpoint lacks; delete the checkpoint")
            pace = Pace(float(self._times.max(initial=0)), level.step_limit_cause, leads=level.leads)
            blocks = level.follow(self._times, self._block, self._steps, states.get(_name(level)), pace)
            if (
                CORES > 1
                and self._cells >= level.fewest_cells_for_thread
                and (self._cells <= _MOST_FOR_THREADS or level.is_stepped)
            ):
                blocks = self.enter_context(closing(prefetch(blocks, max(1, _AHEAD // (self._block * self._cells)))))
            self._streams[level] = blocks
        return self._streams[level]

    def together(self, levels: Sequence[Level]) -> Iterator[tuple[Sequence[Frames], LevelStates | None]]:
        """Each block on every level, and the state of them all."""
        streams = [self.start(level) for level in levels]
        while blocks := [block for stream in streams for block in islice(stream, 1)]:  # a zip would keep old ones alive
            times = blocks[0].time.tolist()
            while len(self._planner_states) > 1 and self._planner_states[0].controller.now < times[-1]:
                self._planner_states.popleft()
            planner = self._planner_states[0] if self._planner_states else None
            states = {_name(level): block.state for level, block in zip(levels, blocks, strict=True)}
            yield blocks, LevelStates(states, planner) if times[-1] > 0 else None


def _without_states(steps: Iterator[PlannedStep], states: deque[PlannerState]) -> Iterator[PlannedStep]:
    """The steps are kept for the whole run. The planner's states go into `states`, to be kept until their frames."""
    for step in steps:
        if step.planner:
            states.append(step.planner)
        yield step._replace(planner=None)


def _name(level: Level) -> str:
    return " by ".join(map(str, level.space.shape))
