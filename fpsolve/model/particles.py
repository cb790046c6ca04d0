"""The paths that a run follows beside its density."""

import numbers
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, PlainValidator

from fpsolve.errors import InputError
from fpsolve.machine import require_memory
from fpsolve.model.options import Count, Kind, Options, to_number
from fpsolve.schema import OF_PARTICLES

if TYPE_CHECKING:
    from fpsolve.model.case import Case


def _seed(value: Any) -> int:
    """A large integer does not pass through a float, which would merge it with its neighbours."""
    seed = int(value) if isinstance(value, numbers.Integral) and not isinstance(value, bool) else to_number(value)
    if not 0 <= seed < 2**64 or seed % 1:
        raise InputError("must be a whole number from 0 to 2^64 − 1")
    return int(seed)


class Particles(Options):
    """Paths drawn from the initial density, and stored at each frame."""

    count: Count = Field(description="How many paths. The time step shrinks with their sampling error.")
    seed: Annotated[int, PlainValidator(_seed), Kind("whole number ≥ 0")] = Field(
        default=0, description="One seed gives the same paths on any number of threads."
    )
    dynamics: Literal["langevin", "flow"] = Field(
        default="langevin", description="Random paths, or the deterministic flow with log P along it."
    )

    def check_against(self, case: "Case") -> None:
        obstacles = {
            'need an equation; a geodesic has its "map" and "velocity" instead': case.kind == "geodesic",
            "need a grid; they cannot run on a mesh": case.mesh,
            "need a linear equation: no internal_energy, interaction or p in the mobility": case.terms.nonlinear,
            "need [time], which says when they are stored": not case.time,
        }
        for cause in (cause for cause, holds in obstacles.items() if holds):
            raise InputError(cause, "particles")
        for name in sorted(set(OF_PARTICLES) & set(case.space.names)):
            raise InputError("beside [particles] this name is a dataset's; choose another", f"grid.{name}")
        if self.dynamics == "flow" and case.terms.has_noise and case.initial and case.initial.point:
            cause = 'a flow cannot spread paths that start at one point; start from a gaussian, or use "langevin"'
            raise InputError(cause, "particles.dynamics")
        require_memory(8.0 * self.count * (3 * case.space.ndim + 4), f"{self.count:,} particles", "particles.count")
