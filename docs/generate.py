"""Rewrites the case reference's tables from the options' declarations, and draws the manual's figures."""

import tomllib
import typing
from collections.abc import Iterator
from pathlib import Path

from PIL import Image
from pydantic.fields import FieldInfo

import fpsolve as fp
from fpsolve.config.case import Case
from fpsolve.config.introspection import Kind, type_parts
from fpsolve.config.options import Options
from fpsolve.config.table_file import NamedTableFile
from fpsolve.expressions.formula import Formula

DOCS = Path(__file__).parent
BEGIN, END = "<!-- keys: from docs/generate.py -->\n", "<!-- end of keys -->\n"

_NAMED = {
    "states": ("NAME", "as `equation`"),
    "switching": ("FROM.TO", "formula"),
    "tables": ("NAME", "table file"),
    "densities": ("…", "as `initial`, and `weight`"),
}


def case_reference() -> str:
    text = (DOCS / "case-reference.md").read_text(encoding="utf-8")
    written, *parts = text.split(BEGIN)
    for group, part in zip((Case, NamedTableFile), parts, strict=True):
        rows = ["| Key | Value | Default | Meaning |", "|---|---|---|---|", *_rows(group, "", {})]
        written += BEGIN + "\n".join(rows) + "\n" + END + part.partition(END)[2]
    return written


def _rows(group: type[Options], prefix: str, seen: dict[type, str]) -> Iterator[str]:
    for name, field in group.model_fields.items():
        key = prefix + ("NAME" if name in group.inlined else name)
        parts = type_parts(field)
        inner = next((part for part in parts if isinstance(part, type) and issubclass(part, Options)), None)
        if name in _NAMED:  # their keys are those of another table
            yield f"| `{key}.{_NAMED[name][0]}` | {_NAMED[name][1]} | | {field.description} |"
            continue
        value = f"as `{seen[inner]}`" if inner in seen else "table" if inner or dict in parts else _kind(parts)
        yield f"| `{key}` | {value} | {_default(field)} | {field.description} |"
        if inner and inner not in seen:
            seen[inner] = key
            yield from _rows(inner, key + (".SIDE." if name == "boundary" else "."), seen)


def _kind(parts: list[object]) -> str:
    if typing.Literal in parts:
        return " or ".join(f'`"{part}"`' for part in parts if isinstance(part, str))
    kinds = [part.text for part in parts if isinstance(part, Kind)]
    return kinds[0] if kinds else "text"


def _default(field: FieldInfo) -> str:
    match field.default:
        case Formula() as formula:
            return f"`{formula.text}`"
        case bool() | float():
            return f"`{str(field.default).lower()}`"
        case str() if field.default:
            return f'`"{field.default}"`'
    return "required" if field.is_required() else ""


def draw_claim(path: Path) -> None:
    """The guide's first case, on the cells that decide its claim. Few colours keep the file small."""
    guide = (DOCS / "bounds.md").read_text(encoding="utf-8")
    case = tomllib.loads(guide.partition("```toml\n")[2].partition("```")[0])
    case["grid"]["x"]["cells"] = 130
    result = fp.run(case)
    fp.plot(result, path, report=fp.check(result, claims="kl <= exp(-2.5*t)*kl0"))
    with Image.open(path) as image:
        small = image.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    small.save(path, optimize=True)


if __name__ == "__main__":
    (DOCS / "case-reference.md").write_text(case_reference(), encoding="utf-8")
    fp.plot(fp.run(DOCS.parent / "cases" / "double_well.toml"), DOCS / "double_well.png")
    draw_claim(DOCS / "quartic.png")
    fp.plot(fp.run(DOCS.parent / "cases" / "barycentre.toml"), DOCS / "barycentre.png")
