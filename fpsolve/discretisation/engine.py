"""What an integrator asks of an engine that takes the products with a generator somewhere else than on the host."""

from typing import Any, Protocol

from fpsolve.generators.generator import Generator
from fpsolve.runtime.arrays import Array


class Engine(Protocol):
    def series(self, generator: Generator, frames: int, *, is_subtracted: bool = False) -> Any:
        """The `Method` for exp(tA) at so many times. States may be deviations from a steady one."""

    def stages(self, scheme: Any) -> Any:
        """What takes the stages of the scheme's SSPRK steps, or None if the host must."""

    def jumps(self, generator: Generator, masses: Array) -> Array:
        """A m, with only the jumps of A."""
