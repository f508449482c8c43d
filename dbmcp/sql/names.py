"""How a dialect reads and writes the name of a table or column."""

import re
from collections.abc import Callable
from functools import cache

from dbmcp.sql.rules import Rules

_PLAIN = {"lower": r"[a-z_][a-z0-9_]*", "upper": r"[A-Z][A-Z0-9_]*"}
# The words that are reserved nearly everywhere, and that tables and columns are nonetheless named.
RESERVED = frozenset(
    "all and any as asc between by case cast check column constraint create cross default desc distinct else "
    "end except for foreign from grant group having in index inner into is join left like limit not null "
    "offset on or order outer primary references right select table then to union unique user using values "
    "when where with".split()
)


def spelling(rules: Rules) -> Callable[[str], str]:
    """Writes a stored name so that it can be pasted into SQL, with quotes only where they are needed."""
    is_plain = re.compile(_PLAIN.get(rules.name_case, r"[A-Za-z_][A-Za-z0-9_]*")).fullmatch
    return cache(lambda name: name if is_plain(name) and name.lower() not in RESERVED else rules.quote(name))


def fold(name: str, *, quoted: bool, rules: Rules) -> str:
    """The form in which the engine compares a table's name. A stored name counts as quoted."""
    if rules.name_case == "exact" or (quoted and rules.name_case != "ignored"):
        return name
    # Engines fold ASCII letters alone.
    raw = name.encode()
    return (raw.upper() if rules.name_case == "upper" else raw.lower()).decode()
