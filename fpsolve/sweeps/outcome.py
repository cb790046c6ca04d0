"""What goes to a worker, and what comes back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fpsolve.errors import InputError, SolverError
from fpsolve.sweeps.inputs import InputFile

RECORD = "sweep"  # the attribute in which a result keeps its task's digest and its outcome
EXIT_STATUSES = {
    "complete": 0,
    "invalid": InputError.exit_status,
    **dict.fromkeys(("failed", "lost", "pending"), SolverError.exit_status),
}


@dataclass(frozen=True)
class Task:
    """One member's case, with an `InputFile` for each path. Tasks with one `digest` give one result."""

    table: dict[str, Any]
    files: tuple[InputFile, ...]
    digest: str


@dataclass(frozen=True)
class Outcome:
    """`status` is a key of EXIT_STATUSES. `verdict` is "passed", "failed", "undecided", or empty if unchecked."""

    status: str = "pending"
    message: str = ""
    verdict: str = ""
    figures: dict[str, float] = field(default_factory=dict)
    seconds: float | None = None
    claims: dict[str, str] = field(default_factory=dict)  # the verdict of each


@dataclass(frozen=True)
class Reply:
    """With no outcome, the worker lacks an input file. `size` is 0 if it has no result. `worker` is Dask's address."""

    outcome: Outcome | None = None
    file: str = ""
    size: int = 0
    worker: str = ""


@dataclass(eq=False)
class Member:
    """One combination of `values`. `path` is its result, if it has one; `moved` is where an earlier one went."""

    name: str
    settings: tuple[str, ...] = field(repr=False)
    values: dict[str, int | float | str]
    outcome: Outcome = field(default_factory=Outcome)
    path: Path | None = None
    skipped: bool = False
    moved: Path | None = None

    @property
    def exit_status(self) -> int:
        return EXIT_STATUSES[self.outcome.status] or {"failed": 1, "undecided": SolverError.exit_status}.get(
            self.outcome.verdict, 0
        )
