"""Formats of other programs. Some of them have rows of numbers that would pass for a table."""

import re

from fpsolve.io.tables.numerals import is_number
from fpsolve.io.tables.rows import Rows

SUFFIXES = (
    *(".xlsx", ".xls", ".ods", ".npz", ".mat", ".pkl", ".parquet", ".json", ".xml", ".html", ".yaml", ".yml", ".toml"),
    *(".vtk", ".vti", ".vtr", ".vtu", ".msh", ".obj", ".off", ".ply", ".stl", ".svg", ".pdf", ".eps", ".mtx"),
    *(".pdb", ".pqr", ".gro", ".cif", ".mol2", ".sdf", ".xsf", ".xplor", ".mrc", ".ccp4", ".dxbin", ".lammpstrj"),
)
_OPENING = 20_000  # characters
_POSITION = r"(?:[ \t]+[-+]?[.\d]\S*+){3}"
_LINES = r"(?:.*+\n)*?"
_JSON = re.compile(r"""\s*+(?:\{\s*+["'{]|\[\s*+(?:[\[{"]|[-+.\de]++\s*+[,\]]))""")
_SIGNATURES = {
    "XML": r"\s*+<(?:[?!]|(?P<tag>\w++)(?s:.*)</(?P=tag)>)",
    "a Matrix Market file": r"%%MatrixMarket",
    "a LAMMPS dump": r"\s*+ITEM: ",
    "a molecule in the XYZ format": rf"[ \t]*+\d++[ \t]*+\n.*+\n[ \t]*+[A-Za-z]{{1,2}}\d*+{_POSITION}",
    "a molecule in the PDB format": rf"{_LINES}(?:ATOM  |HETATM)[ \d]{{5}} ",
    "a molecule in the MDL format": r"(?:.*+\n){3}.*V[23]000",
    "a molecule in the GROMACS format": r".*+\n *+\d++ *+\n *+\d++[A-Z]\w*+ ++[A-Z]",
    "a mesh": r"# vtk DataFile|\$MeshFormat|ply\n|[CN]?OFF\n|"
    rf"(?>(?:(?:[#o]|mtllib).*+\n|\n)*)(?:v{_POSITION}.*+\n){{3}}",
    "a Netpbm image": r"P[1-6]\s++(?>(?:#.*+\s++)*)\d++\s++\d++\s",
}


def recognised(text: str, suffix: str) -> str | None:
    """What the text is, if it opens as another format does."""
    opening = text[:_OPENING]
    if _JSON.match(opening) and text[-_OPENING:].rstrip().endswith(("}", "]")):  # and not only a table's title
        return "JSON"
    # Atomic numbers may stand for the elements, and Tinker numbers the atoms.
    if suffix == ".xyz" and re.match(
        rf"[ \t]*+\d++(?:[ \t]*+\n.*+\n\s*+\w++|.*+\n\s*+1 ++[A-Z]\S*+){_POSITION}", opening
    ):
        return "a molecule in the XYZ format"
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, opening)), None)


def is_no_table(rows: Rows, *, strictly: bool) -> bool:
    """Whether the rows are settings, or a number in a text; or `strictly`, lie under a header of sizes."""
    texts = [index for index in range(rows.width) if rows.is_text(index)]
    if texts and len(texts) == rows.width - 1:
        return len(rows.numbers) == 1 or bool(re.match(r"\s*[^\W\d][\w.]*\s*[:=]", rows.body[0]))
    return strictly and sum(all(map(is_number, line.split() or [""])) for line in rows.heading) > 1
