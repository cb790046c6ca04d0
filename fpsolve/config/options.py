"""The base of every group of options, and the kinds of value that options take.

One declaration serves the case file, the Python object, `--set` and the case reference.
"""

import math
import numbers
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import fields
from typing import Annotated, Any, ClassVar, get_args

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PlainValidator, ValidationError

from fpsolve.config.column import Column
from fpsolve.config.introspection import Kind, signature_of, with_keywords, with_parameters
from fpsolve.config.samples import Samples
from fpsolve.errors import InputError, suggestion
from fpsolve.expressions.formula import CONSTANTS, NAME, Formula
from fpsolve.fields.stated import SpatialValue
from fpsolve.fields.table import Role, Table
from fpsolve.mesh.simplicial import Mesh
from fpsolve.terms.term import Term

_parameters: ContextVar[Mapping[str, float] | None] = ContextVar("parameters", default=None)


@contextmanager
def using_parameters(parameters: Mapping[str, float]) -> Iterator[None]:
    """Formulas in options made within this block may use these names."""
    token = _parameters.set(parameters)
    try:
        yield
    finally:
        _parameters.reset(token)


class Options(BaseModel):
    """Checked and immutable. A wrong value raises InputError with its dotted key."""

    model_config = ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True, defer_build=True)
    # Fields whose entries stand directly in the case file's table, without the field's own name.
    inlined: ClassVar[tuple[str, ...]] = ()
    # Ways to say one thing, of which exactly one is given. Each is its main key, and then any that go with that.
    alternatives: ClassVar[tuple[tuple[str, ...], ...]] = ()

    def __init__(self, /, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as errors:
            raise self._explain(errors) from None

    @classmethod
    def __pydantic_init_subclass__(cls, **keywords: Any) -> None:
        if cls.__doc__ and "{options}" in cls.__doc__:
            cls.__doc__ = with_parameters(cls.__doc__, cls)
            cls.__init__ = with_keywords(cls)  # type: ignore[method-assign]
        cls.__signature__ = signature_of(cls)

    @classmethod
    def model_rebuild(cls, **keywords: Any) -> bool | None:
        """pydantic does this on first use, and would put its own signature in place of ours."""
        rebuilt = super().model_rebuild(**keywords)
        cls.__signature__ = signature_of(cls)
        return rebuilt

    @classmethod
    def _explain(cls, errors: ValidationError) -> InputError:
        # A misspelt key also makes the right one go missing, so report the cause first.
        error = min(errors.errors(), key=lambda error: error["type"] != "extra_forbidden")
        path = error["loc"][1:] if error["loc"] and error["loc"][0] in cls.inlined else error["loc"]
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")
        if isinstance(inner := error.get("ctx", {}).get("error"), InputError):
            return InputError(inner.cause, ".".join(part for part in (key, inner.key) if part).replace(".[", "["))
        match error["type"]:
            case "extra_forbidden":
                return InputError(f"unknown key; {suggestion(key, cls.model_fields)}", key)
            case "missing":
                return InputError("this is required", key)
            case "is_instance_of":
                return InputError(f"must be the path of a file, not {brief(error['input'])}", key)
            case "model_type" | "dict_type" | "dataclass_type":
                return InputError(f"must be a table of keys, not {brief(error['input'])}", key)
            case "tuple_type":
                return InputError(f"must be a list, not {brief(error['input'])}", key)
            case "string_type":
                return InputError(f"must be text in quotes, not {brief(error['input'])}", key)
        return InputError(f"{error['msg'].replace('Input should', 'must')}, not {brief(error['input'])}", key)

    @classmethod
    def excluded_keys(cls, path: Sequence[str]) -> list[str]:
        """The keys that cannot stand beside the one at this path."""
        if len(path) == 1:
            chosen = [keys for keys in cls.alternatives if path[0] in keys]
            return [key for keys in cls.alternatives for key in keys if chosen and keys not in chosen]
        field = cls.model_fields.get(cls.inlined[0] if cls.inlined else path[0])
        kinds = (field.annotation, *get_args(field.annotation)) if field else ()
        inner = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Options)]
        return inner[0].excluded_keys(path[1:]) if inner else []

    def require_one_way(self, *, optional: bool = False) -> None:
        names = [keys[0] for keys in self.alternatives]
        given = [name for name in names if getattr(self, name) is not None]
        if len(given) > 1 or not (given or optional):
            found = f", not {' and '.join(given)} together" if given else ""
            raise InputError(f"give one of {', '.join(names[:-1])} or {names[-1]}{found}")

    def as_table(self) -> dict[str, Any]:
        """These options as a case file would hold them."""
        table: dict[str, Any] = {}
        for name in type(self).model_fields:
            if (value := getattr(self, name)) is not None and (plain := _plain(value)) != {}:
                table |= plain if name in self.inlined else {name: plain}
        return table


def _plain(value: Any) -> Any:
    match value:
        case Options():
            return value.as_table()
        case Term():  # which no case file can state
            return {"term": "<function>", "name": value.name} | _plain(stated_values(value))
        case dict():
            return {key: _plain(item) for key, item in value.items()}
        case tuple():
            return [_plain(item) for item in value]
        case Formula():
            return value.text
        case Table(file=str(file), source=source, along=along):
            return (source.options if source else {}) | {"file": file} | ({"along": list(along)} if along else {})
        case Samples():
            return dict(value.stated)
        case Column(title=title):
            return title or "<array>"
        case Mesh(file=str(file)):
            return file
        case Table() | Mesh() | np.ndarray():
            return "<array>"
    return "<function>" if callable(value) else value if isinstance(value, str | int | float) else repr(value)


def stated_values(term: Term) -> dict[str, Any]:
    return {each.name: getattr(term, each.name) for each in fields(term) if each.name != "key"}


def is_free_name(name: str) -> bool:
    """Whether formulas can take it for a parameter or an axis."""
    return re.fullmatch(NAME, name) is not None and name not in (*CONSTANTS, "t", "and", "or", "not")


def brief(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def to_number(value: Any, *, may_be_infinite: bool = False) -> float:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise InputError(f"must be a number or a formula, not {brief(value)}")
    if isinstance(value, int):
        value = str(value)  # which overflows to inf, where float() would raise
    number = float(Formula(value, _parameters.get())({}) if isinstance(value, str) else value)
    if math.isnan(number) or (math.isinf(number) and not may_be_infinite):
        raise InputError(f"must be finite, not {number}")
    return number


def _positive(number: float) -> float:
    if number <= 0:
        raise InputError(f"must be positive, not {number:g}")
    return number


def _not_negative(number: float) -> float:
    if number < 0:
        raise InputError(f"must be positive or 0, not {number:g}")
    return number


def to_positive(value: Any) -> float:
    return _positive(to_number(value))


def to_count(value: Any) -> int:
    number = to_positive(value)
    if number > 2**63:
        raise InputError(f"{number:.3g} is too large for a count")
    if abs(number - round(number)) > 1e-9 * number:
        raise InputError(f"must be a whole number, not {number:g}")
    return round(number)


def _sequence(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return value if isinstance(value, list | tuple | range) else [value]


def to_formula(value: Any) -> Formula:
    if isinstance(value, Formula):
        return value
    return Formula(value if isinstance(value, str) else repr(to_number(value)), _parameters.get())


def _flag(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"must be true or false, not {brief(value)}")
    return bool(value)


def to_spatial(value: Any) -> Any:
    if isinstance(value, Mapping) and "file" in value:
        raise InputError("a file can stand only for a potential or a density; name it in [tables], for any formula")
    if isinstance(value, list) or (hasattr(value, "__array__") and np.ndim(value)):
        with suppress(ValueError):
            value = np.asanyarray(value)
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in "biuf" or np.ma.is_masked(value):
            raise InputError("an array must hold real numbers, and have no mask")
        return np.array(value, dtype=float)
    return value if isinstance(value, Table) or callable(value) else to_formula(value)


def table_as(role: Role) -> AfterValidator:
    return AfterValidator(lambda value: value.read_as(role) if isinstance(value, Table) else value)


def _law(value: Any) -> Any:
    return value if callable(value) else to_formula(value)


def _of_time(value: Any, hint: str = "") -> Any:
    """A number, or a formula or function of t."""
    if isinstance(value, str | Formula) and (formula := to_formula(value)).variables:
        if "t" not in formula.variables and hint:
            formula.require_variables([])
        for name in sorted(formula.variables - {"t"}):
            raise InputError(f"may use only t and parameters, not '{name}'{hint}")
        return formula
    return value if callable(value) else to_number(value)


def _schedule(value: Any) -> Any:
    found = _of_time(value, "; noise that varies in space is a diffusion")
    return found if callable(found) else _not_negative(found)


def _name(value: Any) -> str:
    if not (isinstance(value, str) and re.fullmatch(r"[^\W\d]\w*", value)):
        raise InputError(f"must be a name of letters, digits and _, not {brief(value)}")
    return value


def _terms(value: Any) -> tuple[Term, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(term, Term) for term in value):
        raise InputError(f"must be a list of Term objects, which only Python can give, not {brief(value)}")
    return tuple(value)


def _pairs(value: Any) -> dict[str, str]:
    if not (value and isinstance(value, Mapping) and all(isinstance(name, str) for name in (*value, *value.values()))):
        raise InputError(f'must give each position the axis of its velocity, as in {{ x = "v" }}, not {brief(value)}')
    return dict(value)


def _spatials(value: Any, depth: int = 0) -> Any:
    if not isinstance(value, list | tuple):
        return to_spatial(value)
    if depth == 2:
        raise InputError("its lists are nested deeper than a matrix's")
    return tuple(_spatials(item, depth + 1) for item in value)


_FIELD = "float | str | Callable | ndarray | Table"
Number = Annotated[float, PlainValidator(to_number), Kind("number", "float | str")]
Positive = Annotated[Number, AfterValidator(_positive), Kind("number > 0", "float | str")]
NotNegative = Annotated[Number, AfterValidator(_not_negative), Kind("number ≥ 0", "float | str")]
Name = Annotated[str, PlainValidator(_name), Kind("name", "str")]
OfTime = Annotated[Any, PlainValidator(lambda value: _of_time(value)), Kind("formula of t", "float | str | Callable")]
Count = Annotated[int, PlainValidator(to_count), Kind("whole number", "int")]
Flag = Annotated[bool, PlainValidator(_flag), Kind("true or false", "bool")]
Numbers = Annotated[tuple[Number, ...], BeforeValidator(_sequence), Kind("list of numbers", "ArrayLike")]
_End = Annotated[float, PlainValidator(lambda value: to_number(value, may_be_infinite=True))]
Ends = Annotated[tuple[_End, ...], BeforeValidator(_sequence), Kind("list of numbers", "Sequence[float | str]")]
Matrix = Annotated[tuple[Numbers, ...], BeforeValidator(_sequence), Kind("list of rows", "ArrayLike")]
Expression = Annotated[Formula, PlainValidator(to_formula), Kind("formula", "float | str")]
Spatial = Annotated[SpatialValue, PlainValidator(to_spatial), Kind("formula", _FIELD)]
# Of one variable.
Law = Annotated[Formula | Callable[..., Any], PlainValidator(_law), Kind("formula", "str | Callable")]
Schedule = Annotated[Any, PlainValidator(_schedule), Kind("number ≥ 0, or formula", "float | str | Callable")]
OwnTerms = Annotated[tuple[Term, ...], PlainValidator(_terms), Kind("list of `Term`", "Sequence[Term]")]
AxisPairs = Annotated[dict[str, str], PlainValidator(_pairs), Kind("table of axes", "Mapping[str, str]")]
Vector = Annotated[Any, PlainValidator(_spatials), Kind("list of formulas", "Sequence | Callable | ndarray")]
Tensor = Annotated[Any, PlainValidator(_spatials), Kind("formula, list or matrix", f"{_FIELD} | Sequence")]
