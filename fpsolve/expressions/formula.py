"""Formulas that can reach nothing but mathematics.

Python's parser gives the grammar. It never sees the user's words, only placeholders, and its tree is never
executed: it is turned into a list of NumPy operations on floats.
"""

import ast
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from fpsolve.errors import InputError, suggestion

MAX_LENGTH = 100_000
MAX_DEPTH = 2_000
_TOO_DEEP = f"the formula is nested more than {MAX_DEPTH} operations deep"

Operation = Callable[..., Any]
Node = float | str | tuple[Operation, list[Any]]  # a number, a name, or an operation on other nodes
# A number, a name, or an operation with the steps that give its arguments and those of them that are then done with.
Step = float | str | tuple[Operation, tuple[int, ...], tuple[int, ...]]


def _special(name: str) -> Operation:
    def function(x: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return function


def _where(condition: Any, if_true: Any, if_false: Any) -> Any:
    return np.where(condition != 0, if_true, if_false)


CONSTANTS = {"pi": np.pi, "π": np.pi, "e": np.e, "inf": np.inf}
_NUMPY_NAMES = "exp expm1 log log2 log10 log1p sqrt cbrt abs sign floor ceil sin cos tan sinh cosh tanh"
_INVERSES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
# Each function with its number of arguments; None stands for two or more.
FUNCTIONS: dict[str, tuple[Operation, int | None]] = {
    **{name: (getattr(np, name), 1) for name in _NUMPY_NAMES.split()},
    **{prefix + name: (getattr(np, "arc" + name), 1) for name in _INVERSES for prefix in ("a", "arc")},
    **{name: (_special(name), 1) for name in ("erf", "erfc", "gamma", "digamma")},
    "ln": (np.log, 1),
    "atan2": (np.arctan2, 2),
    "arctan2": (np.arctan2, 2),
    "hypot": (np.hypot, 2),
    "mod": (np.mod, 2),
    "min": (lambda *values: reduce(np.minimum, values), None),
    "max": (lambda *values: reduce(np.maximum, values), None),
    "where": (_where, 3),
}
_JUMPING_WORDS = {"<", ">", "<=", ">=", "==", "!=", "and", "or", "not"}
_JUMPING_WORDS |= {"where", "sign", "floor", "ceil", "mod", "atan2", "arctan2"}
_OPERATORS: dict[type, Operation] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: lambda base, exponent: _power(base, exponent),
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    ast.Not: lambda value: 1.0 * (value == 0),
    ast.And: lambda *values: 1.0 * reduce(np.logical_and, values),
    ast.Or: lambda *values: 1.0 * reduce(np.logical_or, values),
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
POWER = _OPERATORS[ast.Pow]
NAME = r"[^\W\d]\w*(?:\.\w+)*"  # with dots, as in PLUMED's d1.x
_TOKEN = re.compile(
    rf"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>{NAME})"
    r"|(?P<symbol>\*\*|[<>=!]=|[-+*/^<>(),])|(?P<other>\S)"
)
_TYPOGRAPHY = str.maketrans(
    {"−": "-", "–": "-", "×": "*", "·": "*", "≤": "<=", "≥": ">="}
    | dict(zip("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789", strict=True))
)
_HINTS = {"=": "compare with ==", "&": "write 'and'", "|": "write abs(…) or 'or'", "%": "write mod(a, b)"}


class Formula:
    """A parsed formula. `parameters` are fixed now, and the remaining `variables` are given to each call."""

    def __init__(self, text: str, parameters: Mapping[str, float] | None = None) -> None:
        self.text = text
        self._constants = {**CONSTANTS, **(parameters or {})}
        self._recipe: tuple[Any, ...] = Formula, (text, self._constants)
        program, self.words = _parse(text)
        self._set_program([self._constants.get(step, step) if isinstance(step, str) else step for step in program])

    def _set_program(self, program: list[Step]) -> None:
        self._program, self.variables = program, {step for step in program if isinstance(step, str)}

    def derived(self, program: list[Step], recipe: tuple[Any, ...]) -> "Formula":
        """Another, which keeps this one's text and words. The `recipe`, a function and its arguments, makes it anew."""
        other = Formula.__new__(Formula)
        vars(other).update(vars(self), _recipe=recipe)
        other._set_program(program)
        return other

    def __repr__(self) -> str:
        return f"Formula({self.text!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe

    @property
    def program(self) -> tuple[Step, ...]:
        """It is equal only for formulas that compute the same."""
        return tuple(self._program)

    @property
    def constant(self) -> float | None:
        if self.variables:
            return None
        return float(last if isinstance(last := self._program[-1], float) else self({}))

    @property
    def parameters(self) -> dict[str, float]:
        """Those that it uses."""
        return {name: self._constants[name] for name in sorted(self.words & self._constants.keys() - CONSTANTS.keys())}

    @property
    def may_jump(self) -> bool:
        return not self.words.isdisjoint(_JUMPING_WORDS)

    @property
    def is_condition(self) -> bool:
        """Whether its last operation is a comparison or one of logic, so that it is 0 or 1."""
        last, logic = self._program[-1], [_OPERATORS[kind] for kind in (ast.And, ast.Or, ast.Not)]
        return isinstance(last, tuple) and (isinstance(last[0], ComparisonChain) or last[0] in logic)

    @property
    def may_kink(self) -> bool:
        return not self.words.isdisjoint(("abs", "min", "max"))

    def require_variables(self, known: Collection[str]) -> None:
        for name in sorted(self.variables.difference(known)):
            if name in FUNCTIONS:
                raise InputError(f"'{name}' is a function; write {name}(…)")
            raise InputError(f"unknown name '{name}'; {suggestion(name, [*known, *self._constants])}")

    def parts_in(self, name: str, values: Any) -> list[Any]:
        """The values of the largest parts of the formula that have this variable and no other."""
        parts: list[Any] = []

        def apply(operation: Operation, arguments: list[Any]) -> Any:
            if all(argument is not None for argument in arguments):
                return operation(*arguments)
            parts.extend(argument for argument in arguments if np.ndim(argument))
            return None

        self.fold(dict.fromkeys(self.variables) | {name: values}, apply)
        return parts

    def __call__(self, variables: Mapping[str, Any]) -> Any:
        if not self.variables <= variables.keys():
            self.require_variables(variables)
        return self.fold(variables, lambda operation, arguments: operation(*arguments))

    def fold(self, variables: Mapping[str, Any], apply: Callable[[Operation, list[Any]], Any]) -> Any:
        """The formula's value, where `apply` says what an operation does. A part that stands twice is done once."""
        values: list[Any] = []
        with np.errstate(all="ignore"):
            for step in self._program:
                if isinstance(step, tuple):
                    operation, arguments, spent = step
                    values.append(apply(operation, [values[each] for each in arguments]))
                    for each in spent:
                        values[each] = None
                else:
                    values.append(variables[step] if isinstance(step, str) else step)
        return values[-1]


def linearise(root: Any, expand: Callable[[Any], Node] = lambda node: node, *, deepest: float = np.inf) -> list[Step]:
    """The steps that evaluate a tree, without common subexpressions. `expand` says what each of its nodes is."""
    numbers: dict[Any, int] = {}  # of the distinct steps
    done: dict[int, int] = {}  # the step of each node, by its id
    pending: list[tuple[Any, Node | None, int]] = [(root, None, 0)]
    while pending:
        node, found, depth = pending.pop()
        if depth > deepest:
            raise InputError(_TOO_DEEP)
        if id(node) in done:
            continue
        if found is None and isinstance(found := expand(node), tuple):
            pending.append((node, found, depth))
            pending += [(argument, None, depth + 1) for argument in found[1][::-1]]
            continue
        key = (found[0], tuple(done[id(each)] for each in found[1])) if isinstance(found, tuple) else found
        done[id(node)] = numbers.setdefault(key, len(numbers))
    last_use = {each: number for key, number in numbers.items() if isinstance(key, tuple) for each in key[1]}
    return [
        (key[0], key[1], tuple(each for each in key[1] if last_use[each] == number)) if isinstance(key, tuple) else key
        for key, number in numbers.items()
    ]


def _expand(leaves: Mapping[str, str | float], node: ast.expr) -> Node:
    match node:
        case ast.Name(placeholder):
            return leaves[placeholder]
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)], [left, right]
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)], [operand]
        case ast.BoolOp(op, values):
            return _OPERATORS[type(op)], values
        case ast.Compare(left, ops, others):
            return ComparisonChain(tuple(_OPERATORS[type(op)] for op in ops)), [left, *others]
        case ast.Call(ast.Name(placeholder), arguments, []) if isinstance(name := leaves[placeholder], str):
            return _function(name, len(arguments)), arguments
        case ast.Call():
            raise InputError("a '*' is missing before '('")
        case ast.Tuple():
            raise InputError("a comma can only part a function's arguments; write decimals with a point")
    raise InputError("this is not a formula: an operator lacks its operand")


def operation_named(text: str) -> Operation:
    """That of a function by its name, or of a formula in `a` and `b` such as "a^b"."""
    return FUNCTIONS[text][0] if text in FUNCTIONS else Formula(text).fold({"a": 0, "b": 0}, lambda found, _: found)


@lru_cache(256)  # a fit states its case anew at every trial
def _parse(text: str) -> tuple[list[Step], set[str]]:
    """Its steps, and the words that it uses."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"the formula is longer than {MAX_LENGTH:,} characters")
    leaves: dict[str, str | float] = {}
    source: list[str] = []
    words: list[str] = []
    for token in _TOKEN.finditer(re.sub("⁻?[⁰¹²³⁴⁵⁶⁷⁸⁹]+", r"^(\g<0>)", text).translate(_TYPOGRAPHY)):
        word = token[0]
        if token.lastgroup == "other":
            raise InputError(f"{word!r} cannot stand in a formula" + (f"; {_HINTS[word]}" if word in _HINTS else ""))
        if token.lastgroup == "symbol" or word in ("and", "or", "not"):
            source.append("**" if word == "^" else word)
        elif source and (source[-1] in leaves or source[-1] == ")"):
            raise InputError(f"an operator such as '*' is missing between '{words[-1]}' and '{word}'")
        else:
            source.append(f"_{len(leaves)}")
            leaves[source[-1]] = float(word) if token.lastgroup == "number" else word
        words.append(word)
    if not words:
        raise InputError("the formula is empty")
    try:
        tree = ast.parse(" ".join(source), mode="eval").body
    except SyntaxError as error:
        raise InputError(f"cannot read the formula {text[:80]!r}: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise InputError(_TOO_DEEP) from None
    return linearise(tree, partial(_expand, leaves), deepest=MAX_DEPTH), set(words)


def _function(name: str, given: int) -> Operation:
    if name not in FUNCTIONS:
        raise InputError(f"unknown function '{name}' (a product needs its '*'); {suggestion(name, FUNCTIONS)}")
    function, count = FUNCTIONS[name]
    if given < 2 if count is None else given != count:
        wanted = "1 argument" if count == 1 else f"{count or 'two or more'} arguments"
        raise InputError(f"{name}() takes {wanted}, not {given}")
    return function


@dataclass(frozen=True)
class ComparisonChain:
    """The operation of `a < b`, `a < b <= c` and the like."""

    comparisons: tuple[Operation, ...]

    def __call__(self, *values: Any) -> Any:
        links = (holds(a, b) for holds, (a, b) in zip(self.comparisons, pairwise(values), strict=True))
        return 1.0 * reduce(np.logical_and, links)


def _power(base: Any, exponent: Any) -> Any:
    # NumPy's general power is some thirty times slower than the products, above all for negative bases.
    if not getattr(exponent, "ndim", 0) and exponent in (2, 3, 4):
        square = np.square(base)
        return square if exponent == 2 else square * (base if exponent == 3 else square)
    return np.power(base, exponent)
