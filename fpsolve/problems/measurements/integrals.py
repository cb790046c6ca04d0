"""The user's observables: ∫ f P for each f."""

import numpy as np

from fpsolve.config.case import Case
from fpsolve.error.observable import Observable, SharedError
from fpsolve.levels.frames import Frames, Series
from fpsolve.levels.level import Level
from fpsolve.problems.observables import lost_share
from fpsolve.runtime.arrays import Array

_ROUND_OFF = 1e-13


class Integrals(Observable):
    looks_within_cells = True

    def __init__(self, case: Case, level: Level) -> None:
        fields = {f"observed_{name}": field for name, field in case.observed.items()}
        self._level, self._mass, self.names = level, case.mass, tuple(fields)
        self._fixed = {
            name: field for name, field in fields.items() if not (field.depends_on_time or case.terms.is_moving)
        }
        self._changing = {name: field for name, field in fields.items() if name not in self._fixed}
        self._keeps_mass, self._lost = case.terms.conserves_mass, lost_share(case)

    def require_finite(self) -> None:
        """At t = 0, so that a run is refused before it starts."""
        self.values(Frames.at_rest(self._level.outline)._replace(time=np.zeros(1)))

    def values(self, frames: Frames) -> Series:
        """With each one's ∫ f² P, as `NAME squared`."""
        level, fixed, changing, sums = self._level, self._fixed, self._changing, dict[str, Array]()
        if fixed:
            sums |= zip(fixed, level.integrals([*fixed.values()], 0.0, frames.masses), strict=True)
        if changing and np.isfinite(frames.time[0]):
            times = enumerate(frames.time.tolist())
            found = [level.integrals([*changing.values()], time, frames.masses[k : k + 1]) for k, time in times]
            sums |= zip(changing, np.concatenate(found, axis=2), strict=True)
        return {name + suffix: self._mass * sums[name][k] for name in sums for k, suffix in enumerate(("", " squared"))}

    def bounds(self, frames: Frames, values: Series, shared: SharedError) -> Series:
        """An error lies where the mass does. If it has no mass of its own, only the spread of f counts."""
        mass, found = self._mass * frames.totals(), {}
        for name in values.keys() & set(self.names):
            size = np.sqrt(np.abs(mass * values[f"{name} squared"]))
            spread = np.sqrt(np.maximum(size**2 - values[name] ** 2, 0)) if self._keeps_mass else size
            found[name] = (1.5 * shared.total + self._lost * np.isfinite(frames.time)) * spread + _ROUND_OFF * size
        return found
