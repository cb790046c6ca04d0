"""Sphinx's settings for the site that build_site.py makes."""

import re
from typing import Any

from docutils import nodes
from latex2mathml.converter import convert

from fpsolve import __version__

project = "fpsolve"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

myst_heading_anchors = 3
myst_enable_extensions = ["dollarmath"]
default_role = "literal"  # so that backquotes in docstrings mean what they do in Markdown
smartquotes = False
napoleon_use_ivar = True  # a listed attribute may also be a documented member
autodoc_typehints = "none"
python_maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"fpsolve {release}"
html_math_renderer = "mathml"  # which browsers draw by themselves, where MathJax would come from the network
html_static_path = html_css_files = ["site.css"]
html_copy_source = html_show_copyright = False


def setup(app: Any) -> None:
    app.connect("autodoc-process-docstring", _escape_bars)
    app.add_html_math_renderer("mathml", (_write_mathml, None), (_write_mathml, None))


def _write_mathml(translator: Any, node: nodes.Element) -> None:
    latex = re.sub(r"\\(log|exp|cot|det)\b", r"\\,\g<0>\\,", node.astext())  # MathML sets no space round these names
    if isinstance(node, nodes.math_block):
        formula = convert(latex, display="block")
        translator.body.append(f'<div class="formula">{formula}</div>')
    else:
        translator.body.append(convert(latex))
    raise nodes.SkipNode


def _escape_bars(app: Any, kind: str, name: str, subject: Any, options: Any, lines: list[str]) -> None:
    """|x| is an absolute value in a docstring, where reStructuredText would take it for a substitution."""
    for number, line in enumerate(lines):
        if not line.lstrip().startswith((">>>", "...", ":")) and "`" not in line:
            lines[number] = line.replace("|", r"\|")
