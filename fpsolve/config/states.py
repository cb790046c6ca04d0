"""States, each of which overrides some keys of the equation that they share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import BeforeValidator
from pydantic import Field as option

from fpsolve.config.boundary import Conditions
from fpsolve.config.equation import Equation
from fpsolve.errors import FpsolveError

MAX_STATES = 200


class SharedEquation(Equation):
    """What the states share. It need not be a whole equation."""

    def _require_motion(self) -> None:
        pass


class State(SharedEquation):
    """The keys of `[equation]` in which one state differs."""

    boundary: dict[str, Conditions] = option(default={}, description="The sides on which it differs.")

    def as_table(self) -> dict[str, Any]:
        return {key: value for key, value in super().as_table().items() if key in self.model_fields_set}

    def equation(self, shared: Equation | None) -> Equation:
        """A key takes the place of those that it excludes, as `diffusion` does of `temperature` and `mobility`."""
        own = {key: value for key, value in stated_keys(self).items() if key != "boundary"}
        excluded = {other for key in own for other in Equation.excluded_keys([key])}
        excluded |= {"mobility"} if "diffusion" in own else set()
        kept = {key: value for key, value in stated_keys(shared or {}).items() if key not in excluded}
        return Equation(**kept | own)

    def key_of(self, name: str, key: str) -> str:
        """From a key in the case of this state alone, to that in the whole case."""
        table, _, rest = key.partition(".")
        first = rest.partition(".")[0].partition("[")[0]
        if table == "boundary" and first in self.boundary:
            return f"states.{name}.{key}"
        if table == "equation" and (not rest or first in self.model_fields_set):
            return f"states.{name}.{rest}".rstrip(".")
        return key

    @contextmanager
    def located(self, name: str) -> Iterator[None]:
        try:
            yield
        except FpsolveError as error:
            error.key = self.key_of(name, error.key)
            raise


def stated_keys(value: Any) -> Any:
    """Those of an `Equation`, as a table. Anything else stays as it is."""
    if not isinstance(value, Equation):
        return value
    return {key: item for key, item in value if key in value.model_fields_set and item is not None}


def shared_equation(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return SharedEquation() if value is None else value
    return SharedEquation(**{str(key): item for key, item in value.items()})


StateOptions = Annotated[State, BeforeValidator(stated_keys)]
