import re
from pathlib import Path

import fpsolve


def test_no_group_is_possessive():
    """Python before 3.11.5, as Debian 12 has it, mismatches them (CPython's issue 106052). Atomic groups are sound."""
    possessive = re.compile(r"(?<!\\)\)(?:[*+?]|\{[\d,{}]+\})\+")
    sources = Path(fpsolve.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if possessive.search(path.read_text(encoding="utf-8"))] == []
