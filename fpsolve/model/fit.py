"""What a fit tunes, and to what end."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, PlainValidator

from fpsolve.errors import InputError, suggestion
from fpsolve.model.combinations import NEEDS_LINEAR
from fpsolve.model.options import Count, Flag, Kind, Options, brief
from fpsolve.model.placing import depends_on_time
from fpsolve.schema import OF_FIT

if TYPE_CHECKING:
    from fpsolve.model.case import Case

TUNED = ("equation", "initial", "target")  # the tables in which a fit follows its parameters
LOSSES = ("kl", "l2", "likelihood")
MAX_PARAMETERS = 1000


def _names(value: Any) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f'must be a list of names, such as ["k", "c"], not {brief(value)}')
    if len(names) > MAX_PARAMETERS:
        raise InputError(f"has more than {MAX_PARAMETERS:,} names; to vary every cell's value, set fit.potential")
    for name in (name for name in names if names.count(name) > 1):
        raise InputError(f"names '{name}' twice")
    return tuple(names)


def _loss(value: Any) -> Any:
    if not (callable(value) or (isinstance(value, str) and value in LOSSES)):
        raise InputError(f"no loss is called {brief(value)}; {suggestion(str(value), LOSSES)}")
    return value


class Fit(Options):
    """Tunes parameters so that the last frame meets `[target]`."""

    parameters: Annotated[tuple[str, ...], PlainValidator(_names), Kind("list of names")] = Field(
        default=(), description="Which of `[parameters]` to tune. Their values there are the start."
    )
    potential: Flag = Field(default=False, description="Tune the potential's value in every cell as well.")
    loss: Annotated[str | Callable[..., Any], PlainValidator(_loss), Kind("name")] = Field(
        default="kl", description='`"kl"`, KL(P‖target); `"l2"`, ∫ (P − target)²; or `"likelihood"`, −∫ target · log P.'
    )
    iterations: Count = Field(
        default=200, description="The most rows of the history, the start included. With 1, only the gradient is found."
    )


def check_fit(case: "Case") -> None:
    fit = case.fit
    assert fit
    if not (fit.parameters or fit.potential):
        raise InputError("name at least one of [parameters]", "fit.parameters")
    if not (case.target or callable(fit.loss)):
        raise InputError("a fit needs a density to aim at: give gaussian, density or point", "target")
    if case.times is None or case.times[-1] == 0:
        raise InputError("a fit needs a last frame after t = 0", "time")
    if case.terms.nonlinear:
        raise InputError(NEEDS_LINEAR, "fit")
    if case.solver.accuracy:
        raise InputError("a fit needs fixed cells, so give those instead", "solver.accuracy")
    if fit.potential and depends_on_time(case.terms.potential):
        raise InputError("needs a potential that is constant in time", "fit.potential")
    for name in set(case.space.names).intersection(OF_FIT):
        raise InputError("a fit's result has a dataset of this name; choose another", f"grid.{name}")
    for name in fit.parameters:
        if complaint := _unfit(case, name):
            raise InputError(complaint, "fit.parameters")


def _unfit(case: "Case", name: str) -> str | None:
    if name not in case.parameters:
        return f"'{name}' is not in [parameters]; {suggestion(name, case.parameters)}"
    if case.depends("grid", name):
        return f"'{name}' moves the grid or its walls, which a fit keeps fixed"
    if case.depends("time", name):
        return f"'{name}' moves the frames' times, which a fit keeps fixed; to tune the pace, fit a mobility"
    if not any(case.depends(key, name) for key in TUNED):
        beside = ", once every value of the potential is tuned" * bool(case.fit and case.fit.potential)
        return f"nothing in [equation], [initial] or [target] depends on '{name}'{beside}"
    return None
