"""From Richardson's estimate of a bridge's errors to bounds on them, as transport promises."""

from collections.abc import Sequence

import numpy as np

from fpsolve.config.case import Case
from fpsolve.error.hierarchy import GridHierarchy
from fpsolve.problems.bridge.level import BridgeLevel, Frame
from fpsolve.runtime.arrays import Array

SAFETY = 2.0  # times the estimate
_SAFETY_IF_ROUGH = 5.0  # where jumps, kinks or upwinding let the levels agree by luck


class GridBounds:
    """What the cells of the finest level can have done, without the shape of the domain that all levels may share."""

    def __init__(self, case: Case, hierarchy: GridHierarchy[BridgeLevel]) -> None:
        fields = filter(None, (*case.terms.coefficients, case.start_density, case.target_density))
        is_rough = hierarchy.own.scheme.advected or any(field.may_jump or field.may_kink for field in fields)
        self.hierarchy, self.safety = hierarchy, _SAFETY_IF_ROUGH if is_rough else SAFETY
        self.own, self._distance = hierarchy.levels.index(hierarchy.own), hierarchy.distances()

    def of_numbers(self, numbers: Sequence[Array | float]) -> Array:
        """Given every level's."""
        return self.safety * self.hierarchy.error_of_numbers([np.asarray(each) for each in numbers])

    @property
    def of_cost(self) -> float:
        return float(self.of_numbers([level.cost for level in self.hierarchy.levels]))

    def of_frame(self, frames: Sequence[Frame]) -> tuple[float, float]:
        """In L1, given every level's. The estimate for the shape of the domain follows."""
        of_walls = float(np.sum(self.hierarchy.geometry_error(frames[self.own].masses[None])))
        return self.safety * max(self._distance([each.masses[None] for each in frames]).item() - of_walls, 0), of_walls
