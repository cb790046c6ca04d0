"""What a fit tunes, and to what end."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import Field as option
from pydantic import PlainValidator, model_validator

from fpsolve.config.introspection import Kind
from fpsolve.config.options import Count, Expression, Flag, Options, brief
from fpsolve.config.trials import Trials
from fpsolve.errors import InputError, suggestion

# The tables in which a fit follows its parameters.
TUNED = ("equation", "states", "switching", "boundary", "initial", "target")
LOSSES = ("kl", "l2", "likelihood", "w2", "exit_times")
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
    """Tunes parameters so that the last frame meets `[target]`, or the exits meet some trials."""

    parameters: Annotated[tuple[str, ...], PlainValidator(_names), Kind("list of names")] = option(
        default=(), description="Which of `[parameters]` to tune. Their values there are the start."
    )
    potential: Flag = option(default=False, description="Tune the potential's value in every cell as well.")
    loss: Annotated[str | Callable[..., Any], PlainValidator(_loss), Kind("name")] = option(
        default="kl",
        description='`"kl"`, KL(P‖target); `"l2"`, ∫ (P − target)²; `"likelihood"`, −∫ target · log P; '
        '`"w2"`, W₂² from the target; or '
        '[`"exit_times"`](../guides/exit-times.md), the mean of −log outflow over the trials.',
    )
    data: Trials | None = option(default=None, description='For `"exit_times"`: the trials.')
    delay: Expression | None = option(
        default=None, description="For those: the time that passes after each exit. It may be fitted."
    )
    iterations: Count = option(
        default=200, description="The most rows of the history, the start included. With 1, only the gradient is found."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.loss == "exit_times" and self.data is None:
            raise InputError('this is required, as in { file = "trials.csv", time = "rt" }', "data")
        for key in ("data", "delay"):
            if self.loss != "exit_times" and getattr(self, key) is not None:
                raise InputError('needs loss = "exit_times"', key)
        if self.data and self.potential:
            raise InputError("cannot be fitted to exit times, which say too little; name its parameters", "potential")
        return self
