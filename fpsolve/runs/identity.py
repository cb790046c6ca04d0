"""What makes two runs the same, and how they differ if they are not."""

import hashlib
import json
import os
import re
import secrets
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
import tomli_w

from fpsolve.config.case import Case
from fpsolve.config.column import Column
from fpsolve.config.fit import TUNED
from fpsolve.config.options import Options, brief, stated_values
from fpsolve.config.samples import Samples
from fpsolve.expressions.formula import Formula
from fpsolve.fields.table import Table
from fpsolve.io.results.checkpoints import leaves
from fpsolve.io.results.hdf5 import FUNCTIONS
from fpsolve.mesh.simplicial import Mesh
from fpsolve.problems.job import Job
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.fingerprint import fingerprint
from fpsolve.terms.term import Term

_MOST_SHOWN = 5  # differences


@dataclass(frozen=True)
class Identity:
    """A case as stated: its `text`, and by dotted key a hash of each of its `inputs`, the tables, meshes and arrays.

    `functions` are the keys of its Python functions. `code` is their fingerprint, or a random one if they have none.
    """

    text: str
    inputs: dict[str, str]
    functions: tuple[str, ...] = ()
    code: str = ""

    @classmethod
    def of(cls, case: Case) -> Self:
        found = dict(_inputs(case, ""))
        inputs = {key: _hash(_numbers(each)) for key, each in found.items() if not callable(each)}
        if case.fit:  # its functions of the parameters have already been called, at the first values
            found |= _inputs({key: case._stated.get(key) for key in TUNED}, "")
        functions = {key: each for key, each in found.items() if callable(each)}
        code = (fingerprint(_what_decides(case, functions)) or secrets.token_hex(32)) if functions else ""
        return cls(tomli_w.dumps(case.as_table()), inputs, tuple(functions), code)

    @classmethod
    def stored(cls, attributes: Mapping[str, Any]) -> Self:
        return cls(attributes.get("case_before_fit", attributes["case"]), json.loads(attributes.get("inputs", "{}")))

    @property
    def digest(self) -> str:
        return hashlib.sha256((self.text + (json.dumps(self.inputs) if self.inputs else "")).encode()).hexdigest()

    def has_code_of(self, datasets: Mapping[str, Array]) -> bool:
        """Whether a result was made with the same code and values in all its functions."""
        return not self.functions or (FUNCTIONS in datasets and datasets[FUNCTIONS][0].tobytes().hex() == self.code)

    def datasets(self, attributes: Mapping[str, Any]) -> dict[str, Array]:
        if not self.functions:
            return {}
        hashes = self.code, attributes["fingerprint"]
        return {FUNCTIONS: np.array([list(bytes.fromhex(each)) for each in hashes], "u1")}

    def attributes(self, solved: Case, job: Job) -> dict[str, str]:
        """The `solved` case is the stated one, but for a fit."""
        digest, domain = self.digest, job.domain
        if self.functions:  # their values can show a change that their code does not
            cells = [np.array(digest), domain.potential, domain.barrier_faces, domain.multipliers]
            digest = _hash(chain(cells, job.inputs))
        text = tomli_w.dumps(solved.as_table()) if solved.fit else self.text
        attributes = {"case": text, "inputs": json.dumps(self.inputs), "fingerprint": digest}
        attributes |= {"input_files": json.dumps(files)} if (files := input_files(solved)) else {}
        return attributes | ({"case_before_fit": self.text} if solved.fit else {})

    def changes_since(self, earlier: Self) -> str:
        """Empty if there are none. An input file may have moved, as with its whole folder."""
        before, now = (dict(leaves(tomllib.loads(each.text), ".")) for each in (earlier, self))
        places = {place for key in self.inputs.keys() & earlier.inputs.keys() for place in (key, f"{key}.file")}
        changes = [
            f"{key} was {_shown(before.get(key))} and is now {_shown(now.get(key))}"
            for key in before | now
            if before.get(key) != now.get(key) and key not in places
        ]
        if not changes and _axes(earlier) != _axes(self):
            changes = ["the grid's axes are in another order"]
        for key, digest in self.inputs.items() if not changes else ():
            if earlier.inputs.get(key) != digest:
                source = now.get(f"{key}.file", now.get(key, "<array>"))
                changes.append(f"{key} has other numbers" + ("" if source == "<array>" else f" in {source}"))
        more = len(changes) - _MOST_SHOWN
        return "; ".join(changes[:_MOST_SHOWN]) + (f"; and {more} more" if more > 0 else "")


def _what_decides(case: Case, functions: Mapping[str, Any]) -> Any:
    """What decides the values of its functions. One that was traced counts by its formula, which is what is solved."""
    others = (case.inside, case.start_density, case.target_density, *case.sets.values())
    traced = {field.key for field in case.all_fields} - {field.key for field in case.all_fields if field.is_opaque}
    if case.fit:  # a trace holds for one value of the parameters
        traced = set()
    code = {key: each for key, each in functions.items() if re.sub(r"(\[\d+\])+$", "", key) not in traced}
    return code, [each.describe() for each in (*case.terms, *others) if each]


def input_files(case: Case) -> dict[str, str]:
    """Those of its tables. No output has a mesh file's suffix."""
    tables = (each for _, each in _inputs(case, "") if isinstance(each, Table))
    files = {os.path.realpath(each.file): each.source.digest.hex() for each in tables if each.file and each.source}
    named = (end.samples.stated["file"] for _, end, _ in case.stated_ends if end.samples)
    files |= {os.path.realpath(file): "" for file in named if file != "<array>"}
    if case.fit and case.fit.data and (trials := case.fit.data.file):
        files[os.path.realpath(trials)] = ""
    return files


def _axes(identity: Identity) -> list[str]:
    return list(tomllib.loads(identity.text).get("grid", {}))


def _shown(value: Any) -> str:
    return "absent" if value is None else brief(value)


def _inputs(value: Any, key: str) -> Iterator[tuple[str, Table | Mesh | Array | Callable[..., Any]]]:
    match value:
        case Options():
            yield from _inputs({name: getattr(value, name) for name in type(value).model_fields}, key)
        case Term():
            yield from ((key, type(value)), *_inputs(stated_values(value), key))
        case Mapping():
            for name, item in value.items():
                if not isinstance(item, str | float | int | None):
                    yield from _inputs(item, f"{key}.{name}".lstrip("."))
        case tuple() | list() if not all(isinstance(item, float) for item in value):
            for place, item in enumerate(value):
                yield from _inputs(item, f"{key}[{place}]")
        case Table() | Mesh() | np.ndarray():
            yield key, value
        case Samples():
            yield key, np.column_stack([value.points, value.weights])
        case Column():
            yield key, value.values
        case _ if callable(value) and not isinstance(value, Formula):
            yield key, value


def _numbers(value: Table | Mesh | Array) -> list[Array]:
    match value:
        case Table():
            axes = (np.append(line.edges, line.periodic) for line in value.lattice.lines)
            return [value.values, *axes, np.array(value.source.digest if value.source else b"")]
        case Mesh():
            return [value.points, value.simplices, np.array([*value.boundaries]), *value.boundaries.values()]
    return [value]


def _hash(arrays: Iterable[Array]) -> str:
    digest = hashlib.sha256()
    for values in arrays:
        digest.update(values.tobytes())
    return digest.hexdigest()
