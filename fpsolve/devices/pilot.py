"""The case on a few cells of the host, which plans the steps in time for the devices."""

from functools import cached_property

from fpsolve.generators.generator import Generator
from fpsolve.integrators.generator_in_time import GeneratorInTime
from fpsolve.levels.linear import LinearLevel
from fpsolve.terms.sampled import TimeAverage


class Pilot(LinearLevel):
    """It returns reinjected mass at once. Its steps would else ignore any change where only that mass goes."""

    @cached_property
    def _generators(self) -> GeneratorInTime:
        if not self._case.terms.reinjections:
            return super()._generators
        return _Recycling(self.scheme.generator_when, self.scheme, self.breakpoints, self.step_tolerance)


class _Recycling(GeneratorInTime):
    def mean(self, average: TimeAverage) -> Generator:
        return self._scheme.recycling(super().mean(average))
