"""Steps taken forwards and then visited backwards, in memory that grows only as the logarithm of their number."""

from collections.abc import Callable, Iterator
from typing import Generic, Protocol, TypeVar

_MARKS = 32  # states to start again from
_KEPT_BYTES = 1 << 26  # of tapes, which then need not be made twice


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


State = TypeVar("State")
Tape = TypeVar("Tape", bound=Sized)


class Trail(Generic[State, Tape]):
    """`step` gives the next state and the tape that its adjoint needs; or None at the end."""

    def __init__(self, step: Callable[[State], tuple[State, Tape] | None], state: State, most: int = -1) -> None:
        self._step, self._marks, self._stride = step, [state], 1
        self._tapes: list[Tape] = []  # of the last steps
        self.count = size = 0
        while self.count != most and (taken := step(state)):
            state, tape = taken
            self.count += 1
            self._tapes.append(tape)
            size += tape.nbytes
            while size > _KEPT_BYTES and len(self._tapes) > 1:
                size -= self._tapes.pop(0).nbytes
            if self.count % self._stride == 0:
                self._marks.append(state)
            if len(self._marks) > _MARKS:
                self._marks, self._stride = self._marks[::2], 2 * self._stride
        self.end, self.nbytes = state, size

    def __reversed__(self) -> Iterator[Tape]:
        yield from reversed(self._tapes)
        lost = self.count - len(self._tapes)
        for first in reversed(range(0, lost, self._stride)):
            yield from reversed(Trail(self._step, self._marks[first // self._stride], min(self._stride, lost - first)))
