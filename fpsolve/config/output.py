"""Which fields a result stores."""

from typing import Annotated, Any, Literal

from pydantic import Field as option
from pydantic import PlainValidator

from fpsolve.config.introspection import Kind
from fpsolve.config.options import Options, brief
from fpsolve.config.schema import marginal_name
from fpsolve.errors import InputError

MANY_CELLS = 1_000_000  # beyond which `density = "none"` leaves out the constant fields too


def _lists_of_axes(value: Any) -> tuple[tuple[str, ...], ...]:
    def is_axes(each: Any) -> bool:
        return isinstance(each, list | tuple) and len(each) > 0 and all(isinstance(name, str) for name in each)

    if not (isinstance(value, list | tuple) and all(map(is_axes, value))):
        raise InputError(f'must list the axes that each one keeps, as in [["x"], ["x", "y"]], not {brief(value)}')
    for axes in value:
        for name in (name for name in axes if axes.count(name) > 1):
            raise InputError(f"{brief(list(axes))} has the axis {brief(name)} twice")
    names = [marginal_name(axes) for axes in value]
    for name in (name for name in names if names.count(name) > 1):
        raise InputError(f"two of them would be stored as {brief(name)}")
    return tuple(map(tuple, value))


_Marginals = Annotated[
    tuple[tuple[str, ...], ...],
    PlainValidator(_lists_of_axes),
    Kind("list of lists of axes", "Sequence[Sequence[str]]"),
]


class Output(Options):
    """What a result stores of the density. The series and their errors are always stored.

    Parameters
    ----------
    {options}

    Raises
    ------
    InputError
        If a keyword is unknown or a value is invalid. Its `key` names the keyword.

    Examples
    --------
    >>> side, store = fp.Axis(-4, 4, cells=20), fp.Output(density="none", marginals=[["y"]])
    >>> result = fp.evolve(fp.Grid(x=side, y=side), fp.Equation(beta=1), "exp(-y^2)", end=1, frames=3, store=store)
    >>> result.marginal_y.shape, "density" in result
    ((3, 20), False)
    """

    density: Literal["all", "last", "none"] | None = option(
        default=None,
        description="Which frames are [stored](../guides/many-axes.md#a-case-coupled-wells): all if absent. The "
        "last one alone is "
        "`last_density`.",
    )
    marginals: _Marginals | None = option(
        default=None, description='The axes that each one keeps. `[["x", "y"]]` stores `marginal_x_y` (time, x, y).'
    )

    @property
    def keeps_frames(self) -> bool:
        return self.density in (None, "all")

    @property
    def named_marginals(self) -> dict[str, tuple[str, ...]]:
        """The axes of each, by the name of its dataset."""
        return {marginal_name(axes): axes for axes in self.marginals or ()}
