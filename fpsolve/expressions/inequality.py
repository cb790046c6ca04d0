"""An inequality between two formulas, as a claim states it."""

import re
from collections.abc import Mapping

from fpsolve.errors import InputError
from fpsolve.expressions.formula import MAX_LENGTH, Formula

# What any claim may be about, beside the observables.
QUANTITIES = ("kl", "l1", "chi2", "fisher", "w2", "mass", "free_energy")

_STRUCTURE = re.compile(r"[()]|[<>=!]=?|[≤≥]|\b(?:and|or|not)\b")
_IS_AT_MOST = {"<=": True, "≤": True, ">=": False, "≥": False}


class Inequality:
    """`left` ≤ `right` if it `is_at_most`, and otherwise `left` ≥ `right`."""

    def __init__(self, text: str, parameters: Mapping[str, float] | None = None) -> None:
        if len(text) > MAX_LENGTH:
            raise InputError(f"the claim is longer than {MAX_LENGTH:,} characters")
        depth, outermost = 0, []
        for found in _STRUCTURE.finditer(text):
            depth += {"(": 1, ")": -1}.get(found[0], 0)
            if not depth and found[0] != ")":
                outermost.append(found)
        if depth:
            raise InputError("the claim's brackets do not match")
        if len(outermost) != 1 or outermost[0][0] not in _IS_AT_MOST:
            is_chain = sum(found[0][0] in "<>≤≥" for found in outermost) > 1
            advice = "; state each part of a chain as a claim of its own" if is_chain else ""
            raise InputError(f"a claim is two formulas with one <= or >= between them{advice}")
        self.text, self.is_at_most = text, _IS_AT_MOST[outermost[0][0]]
        self.left = Formula(text[: outermost[0].start()].strip(), parameters)
        self.right = Formula(text[outermost[0].end() :].strip(), parameters)

    @property
    def variables(self) -> set[str]:
        return self.left.variables | self.right.variables
