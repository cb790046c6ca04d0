"""The mesh in an input file of Abaqus or CalculiX.

meshio's reader loses the rows after a comment and all parts but one, and knows no surfaces and few types of element.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fpsolve.errors import InputError, located
from fpsolve.io.files.reading import read_text
from fpsolve.io.meshes.mesh_data import MAX_BYTES, CellBlock, MeshData, Numbering, parse_lines, whole_numbers
from fpsolve.mesh.simplices import by_kind, dimension, family
from fpsolve.mesh.simplicial import MAX_ELEMENTS, require_room
from fpsolve.runtime.arrays import Array
from fpsolve.runtime.machine import require_memory

_SOLIDS = {
    **{4: "tetra", 10: "tetra", 5: "pyramid", 13: "pyramid", 6: "wedge", 15: "wedge"},
    **dict.fromkeys((8, 20, 27), "hexahedron"),
}
_SHELLS = {3: "triangle", 6: "triangle", 4: "quad", 8: "quad", 9: "quad"}
_TYPES = [  # a pattern that finds the number of nodes in a type's name, and the kinds by that number
    (r"(?:(?:D|DC|A|EM|Q|F)?C3D|F3D(?=8)|D?SC|CSS|COH3D|GK3D)(\d+)", _SOLIDS),
    (r"(?:CPEG?|CPS|(?:D|DC|A|EM)C2D|COH2D|D?S|STRI|(?:SF)?M3D|[RF]3D)([34689])", _SHELLS),
    (r"CAX(4)P", _SHELLS),  # as meshio labels every quadrilateral
    (r"(?:T[23]D|R2D|RB[23]D|DC1D)([23])", {2: "line", 3: "line"}),
]
_NO_CELLS = r"B[23]\d|PIPE|ELBOW|FRAME|CONN|SPRING|DASHPOT|MASS|ROTARYI|HEATCAP|GAP|DCOUP|JOINT"
# S1, S2 and so on: their corners, and then in a triangle, quadrilateral or tetrahedron their midpoints.
_FACES: dict[str, list[tuple[int, ...]]] = {
    "triangle": [(0, 1, 3), (1, 2, 4), (2, 0, 5)],
    "quad": [(0, 1, 4), (1, 2, 5), (2, 3, 6), (3, 0, 7)],
    "tetra": [(0, 1, 2, 4, 5, 6), (0, 3, 1, 7, 8, 4), (1, 3, 2, 8, 9, 5), (2, 3, 0, 9, 7, 6)],
    "pyramid": [(0, 1, 2, 3), (0, 4, 1), (1, 4, 2), (2, 4, 3), (3, 4, 0)],
    "wedge": [(0, 1, 2), (3, 5, 4), (0, 3, 4, 1), (1, 4, 5, 2), (2, 5, 3, 0)],
    "hexahedron": [(0, 1, 2, 3), (4, 7, 6, 5), (0, 4, 5, 1), (1, 5, 6, 2), (2, 6, 7, 3), (3, 7, 4, 0)],
}
_GENERATORS = ("NGEN", "NFILL", "NCOPY", "NMAP", "ELGEN", "ELCOPY")
_MAX_INCLUDE_DEPTH = 16  # of files that include one another


class _Card(NamedTuple):
    """A keyword's line, and the data lines after it. Names are in upper case, except for the options' values."""

    keyword: str
    options: dict[str, str]
    data: str
    line: int

    def numbers(self) -> Array:
        return parse_lines(self.data.replace(",", " "), self.line).values

    def rows(self) -> list[list[str]]:
        return [[word.strip(' \t"') for word in line.split(",")] for line in self.data.split("\n") if line.strip()]


class _Part:
    """Nodes, elements and sets, by the labels that one part of a model gives them."""

    def __init__(self) -> None:
        self.nodes: list[Array] = []  # rows of a label and three coordinates
        self.elements: list[CellBlock] = []  # rows of a label and its nodes' labels
        self.sets: dict[tuple[str, str], list[Array]] = defaultdict(list)  # by "NSET" or "ELSET", and name
        self.surfaces: dict[str, list[tuple[Array, int]]] = defaultdict(list)  # elements, and which face from 0

    def copy(self) -> "_Part":
        twin = _Part()
        twin.nodes, twin.elements = list(self.nodes), list(self.elements)
        twin.sets.update((key, list(labels)) for key, labels in self.sets.items())
        twin.surfaces.update((key, list(faces)) for key, faces in self.surfaces.items())
        return twin


class _Model:
    def __init__(self) -> None:
        self.top = self.current = _Part()
        self.parts: dict[str, _Part] = {}
        self.instances: dict[str, _Part] = {}
        self.spellings: dict[str, str] = {}  # of the sets that may be boundaries; Abaqus ignores case
        self.placement = np.empty(0)
        self.generated = 0  # labels, of which one short line can ask for millions

    def take(self, card: _Card) -> None:
        keyword, options = card.keyword, card.options
        if keyword in _GENERATORS or (keyword == "SYSTEM" and card.data.strip()):
            raise InputError(f"line {card.line}: *{keyword} cannot be read; save the mesh with every node and element")
        if keyword == "PART":
            self.current = self.parts[options["NAME"].upper()] = _Part()
        elif keyword == "INSTANCE":
            self.current = self.instances[options["NAME"].upper()] = self.parts[options["PART"].upper()].copy()
            self.placement = card.numbers()
        elif keyword in ("ENDPART", "ENDINSTANCE"):
            if keyword == "ENDINSTANCE":
                self.current.nodes = [_placed(nodes, self.placement) for nodes in self.current.nodes]
            self.current = self.top
        elif keyword == "NODE":
            self.current.nodes.append(nodes := _nodes(card))
            self._add(self.current, "NSET", card, whole_numbers(nodes[:, 0]))
        elif keyword == "ELEMENT" and (block := _elements(card)):
            self.current.elements.append(block)
            self._add(self.current, "ELSET", card, block[1][:, 0])
        elif keyword in ("NSET", "ELSET"):
            self._take_set(card)
        elif keyword == "SURFACE":
            self._take_surface(card)

    def _add(self, part: _Part, kind: str, card: _Card, labels: Array, option: str = "") -> None:
        if name := card.options.get(option or kind):
            part.sets[kind, self._spelt(name, card)].append(labels)

    def _spelt(self, name: str, card: _Card) -> str:
        if "INTERNAL" not in card.options:
            self.spellings.setdefault(name.upper(), name)
        return name.upper()

    def _take_set(self, card: _Card) -> None:
        kind, instance = card.keyword, card.options.get("INSTANCE", "").upper()
        part = self.instances[instance] if instance else self.current
        if kind == "NSET" and (source := card.options.get("ELSET")):
            for owner, labels in self._members(part, "ELSET", source):
                for _, rows in owner.elements:
                    self._add(owner, kind, card, rows[np.isin(rows[:, 0], labels), 1:].ravel())
        elif "GENERATE" in card.options:
            for row in card.rows():
                first, last, *step = (int(word) for word in row if word)
                if len(span := range(first, last + 1, *step)) > MAX_ELEMENTS:
                    raise InputError(f"line {card.line}: the set is past the limit of {MAX_ELEMENTS:,} members")
                self.generated += len(span)
                require_memory(40 * self.generated, f"line {card.line}: the members of its sets", "")
                self._add(part, kind, card, np.arange(span.start, span.stop, span.step))
        else:
            words = [word for row in card.rows() for word in row if word]
            self._add(part, kind, card, np.array([word for word in words if word.isdecimal()], np.int64))
            for word in words:
                if not word.isdecimal():
                    for owner, members in self._members(part, kind, word):
                        self._add(owner, kind, card, members)

    def _take_surface(self, card: _Card) -> None:
        kind = card.options.get("TYPE", "ELEMENT").upper()
        for word, *rest in card.rows():
            if kind == "NODE":
                for owner, labels in self._members(self.current, "NSET", word):
                    self._add(owner, "NSET", card, labels, "NAME")
            elif kind == "ELEMENT" and rest and (face := re.fullmatch(r"[SE]([1-6])", rest[0].upper())):
                for owner, labels in self._members(self.current, "ELSET", word):
                    owner.surfaces[self._spelt(card.options["NAME"], card)].append((labels, int(face[1]) - 1))

    def _members(self, part: _Part, kind: str, word: str) -> list[tuple[_Part, Array]]:
        """What a label or a set's name stands for. In an assembly, INSTANCE.NAME is that of one instance."""
        prefix, _, name = word.upper().rpartition(".")
        if prefix in self.instances:
            owners = [self.instances[prefix]]
        else:
            owners, name = [part, *self.instances.values()] if part is self.top else [part], word.upper()
        if name.isdecimal():
            return [(owners[0], np.array([int(name)]))]
        return [
            (each, np.unique(np.concatenate(each.sets[kind, name]))) for each in owners if (kind, name) in each.sets
        ]


def read_abaqus(path: Path) -> MeshData:
    """Node sets, surfaces and sets of elements of one dimension less name the boundaries."""
    model = _Model()
    for card in _cards(_expanded(path, path.parent, 0)):
        model.take(card)
    parts = [part for part in (model.top, *(model.instances or model.parts).values()) if part.elements]
    if not parts:
        raise ValueError("it has no *ELEMENT that is a cell")
    require_room(sum(len(rows) for part in parts for _, rows in part.elements))
    points: list[Array] = []
    cells: list[CellBlock] = []
    groups: list[tuple[str, CellBlock]] = []
    for part in parts:
        nodes = np.vstack([np.empty((0, 4)), *part.nodes])
        numbering = Numbering(whole_numbers(nodes[:, 0]), sum(map(len, points)))
        points.append(nodes[:, 1:])
        named = list(_node_sets(part, numbering))
        for kind, rows in by_kind(part.elements).items():
            cells.append((family(kind), numbering.of(rows[:, 1:])))
            named += _facet_sets(part, cells[-1], Numbering(rows[:, 0]))
        groups += [(model.spellings[name], block) for name, block in named if name in model.spellings]
    return MeshData(np.vstack(points), cells, groups)


def _node_sets(part: _Part, nodes: Numbering) -> Iterator[tuple[str, CellBlock]]:
    for (kind, name), labels in part.sets.items():
        if kind == "NSET":
            yield name, ("vertex", np.unique(nodes.find(np.concatenate(labels)))[:, None])


def _facet_sets(part: _Part, block: CellBlock, elements: Numbering) -> Iterator[tuple[str, CellBlock]]:
    shape, rows = block
    for (kind, name), labels in part.sets.items():
        if kind == "ELSET" and dimension(shape) < 3:
            yield name, (shape, rows[elements.find(np.concatenate(labels))])
    for name, faces in part.surfaces.items():
        for members, face in faces:
            if face < len(_FACES.get(shape, [])):
                yield name, _face(shape, rows[elements.find(members)], face)


def _face(shape: str, cells: Array, face: int) -> CellBlock:
    nodes = [node for node in _FACES[shape][face] if node < cells.shape[1]]
    if dimension(shape) == 2:
        return "line", cells[:, nodes]
    return "quad" if len(nodes) == 4 else "triangle", cells[:, nodes]


def _expanded(path: Path, folder: Path, depth: int) -> str:
    """The text without comments, and with that of each file that it names in place."""
    if depth > _MAX_INCLUDE_DEPTH:
        raise InputError("its files include one another without end")

    def insert(found: re.Match[str]) -> str:
        keyword, options = _keyword_line(found[0])
        if keyword not in ("INCLUDE", "NODE", "ELEMENT", "NSET", "ELSET") or "INPUT" not in options:
            return found[0]
        with located(file=(other := folder / options["INPUT"].replace("\\", "/"))):
            text = _expanded(other, folder, depth + 1)
        return "\n" + text if keyword == "INCLUDE" else f"{found[0]}\n{text}"

    return re.sub(r"\n[ \t]*\*.*", insert, re.sub(r"\n[ \t]*\*\*.*", "\n", "\n" + read_text(path, MAX_BYTES)))[1:]


def _cards(text: str) -> Iterator[_Card]:
    line = 0
    for number, chunk in enumerate(re.split(r"\n[ \t]*\*", "\n" + text)):
        if number:
            head = re.match(r"(?:.*,[ \t]*\n(?=[ \t]*[A-Za-z][^,\n]*=))*.*", chunk)  # a last comma continues the line
            end = head.end() if head else 0
            yield _Card(*_keyword_line(chunk[:end]), chunk[end:], line + chunk.count("\n", 0, end))
        line += 1 + chunk.count("\n")


def _keyword_line(line: str) -> tuple[str, dict[str, str]]:
    keyword, *words = re.findall(r'(?:"[^"]*"|[^,])+', line) or [""]
    pairs = (word.partition("=") for word in words)
    options = {"".join(name.split()).upper(): value.strip().strip('"') for name, _, value in pairs}
    return "".join(keyword.split()).lstrip("*").upper(), options


def _nodes(card: _Card) -> Array:
    """Coordinates that are left out are 0, and a normal may follow them."""
    if card.options.get("SYSTEM", "R").upper() != "R":
        raise InputError(f"line {card.line}: the nodes must be in Cartesian coordinates")
    text = re.sub(r",(?=[ \t]*,)", ",0", card.data).replace(",", " ").replace("D", "e").replace("d", "e")
    values, starts, sizes = parse_lines(text, card.line)
    return np.where(np.arange(4) < sizes[:, None], values.take(starts[:, None] + np.arange(4), mode="clip"), 0)


def _elements(card: _Card) -> CellBlock | None:
    """Nothing for beams, springs and the like."""
    name = card.options["TYPE"].upper()
    for pattern, kinds in _TYPES:
        if (found := re.match(pattern, name)) and (nodes := int(found[1])) in kinds:
            if len(values := whole_numbers(card.numbers())) % (1 + nodes):
                raise InputError(f"line {card.line}: each element of the type {name} needs a label and {nodes} nodes")
            rows = values.reshape(-1, 1 + nodes)
            return kinds[nodes], rows[:, [0, 1, 3, 2]] if (kinds[nodes], nodes) == ("line", 3) else rows
    if re.match(_NO_CELLS, name):
        return None
    if "AX" in name:
        raise InputError(
            f"line {card.line}: elements of the type {name} are axisymmetric, but a mesh's axes are Cartesian; "
            "to solve in their plane, give them a plane type such as CPS4"
        )
    raise InputError(f"line {card.line}: elements of the type {name} cannot be read")


def _placed(nodes: Array, placement: Array) -> Array:
    """An instance is moved by three numbers, and then turned about the axis between two points, by degrees."""
    from scipy.spatial.transform import Rotation

    points = nodes[:, 1:] + (placement[:3] if len(placement) else 0)
    if len(placement) > 3:
        start, end, (angle,) = np.split(placement[3:], [3, 6])
        turn = Rotation.from_rotvec(angle * (end - start) / np.linalg.norm(end - start), degrees=True)
        points = start + turn.apply(points - start)
    return np.column_stack([nodes[:, 0], points])
