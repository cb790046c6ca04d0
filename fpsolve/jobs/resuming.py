"""Keeping a run's checkpoints beside its result, and finding them again."""

import time
from contextlib import suppress
from pathlib import Path

from fpsolve.errors import InputError
from fpsolve.io import checkpoints
from fpsolve.result import Result
from fpsolve.solvers.checkpoint import AFRESH, Checkpoint, Memory
from fpsolve.version import VERSION

_LEAST_SECONDS = 0.25  # between saves, so that a short run makes none
_WORK_PER_SAVE = 30  # times as long as the last one took


class Keeper:
    """Saves what it was last offered, as often as that costs next to nothing. An `owner` is a hash of the run."""

    def __init__(self, path: Path) -> None:
        self._path, self._due = path, time.monotonic() + _LEAST_SECONDS
        self._unsaved: Memory = {}

    def find(self, owner: str) -> Memory:
        """Empty unless it is this owner's, and this release's."""
        found = checkpoints.read(self._path)
        return found.get("kept", {}) if (found.get("owner"), found.get("release")) == (owner, VERSION) else {}

    def offer(self, owner: str, kept: Memory) -> None:
        self._unsaved = {"owner": owner, "release": VERSION, "kept": kept}
        if time.monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        if self._unsaved:
            began = time.monotonic()
            with suppress(InputError):  # on a full disk the frames still have their room, and the last save stays
                checkpoints.write(self._path, self._unsaved)
            now = time.monotonic()
            self._unsaved, self._due = {}, now + max(_LEAST_SECONDS, _WORK_PER_SAVE * (now - began))

    def discard(self) -> None:
        self._unsaved = {}
        checkpoints.remove(self._path)


def checkpoint_of(earlier: Result, keeper: Keeper) -> Checkpoint:
    """One that is ahead of the frames is of no use."""
    found = Checkpoint(**keeper.find(earlier.attrs.get("fingerprint", "")))
    return found if found.frames <= earlier.frames_done else AFRESH
