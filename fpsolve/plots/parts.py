"""The densities that a result can show: itself, each of its states, or the marginals that it stores."""

from fpsolve.results.marginals import marginal_of
from fpsolve.results.result import Result
from fpsolve.runtime.arrays import Array

_MOST_MARGINALS, _MOST_STATES = 9, 6


class OneState(Result):
    """The density of one state, to be drawn as if it were all. Its frames stay where they are."""

    def __init__(self, whole: Result, number: int) -> None:
        own = {name: whole[name][number] for name in ("equilibrium", "ends/target") if name in whole}
        if "population" in whole:
            own["mass"] = whole.population[:, number]
        super().__init__(whole.datasets | own, whole.attrs | {"state_shown": whole.states[number]})
        self._number = number

    def read_frame(self, number: int) -> Array:
        return super().read_frame(number)[self._number]


def densities(result: Result) -> list[Result]:
    """What can be shown at every frame: the result or its few states; or if it lacks frames, its first marginals."""
    if not result.stores_frames or not (result.frames_done or "equilibrium" in result):
        return list(_marginals(result).values())[:_MOST_MARGINALS]
    return states_of(result) or [result]


def states_of(result: Result) -> list[Result]:
    """None if there are too many to stand side by side."""
    count = len(result.states)
    return [OneState(result, number) for number in range(count)] if count <= _MOST_STATES else []


def named_densities(result: Result) -> dict[str, Result]:
    """All that can be asked for, by the names of their panels."""
    if not result.stores_frames or not (result.frames_done or "equilibrium" in result):
        return _marginals(result)
    states = {f"density_{name}": OneState(result, number) for number, name in enumerate(result.states)}
    return {"density": result, **states, **_marginals(result)}


def _marginals(result: Result) -> dict[str, Result]:
    marginals = {name: marginal_of(result, name) for name in result.marginals}
    return {name: each for name, each in marginals.items() if each.frames_done or "equilibrium" in each}
