"""Writes the SQL that looks for a text in any letter case. The text itself is always bound."""

import re
import string

from dbmcp.sql.rules import Rules

_ESCAPE = "!"  # A backslash would be read differently by each engine's strings.
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


class Likeness:
    """Conditions for one query, whose values gather in `params`."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self.params: dict[str, str] = {}

    def escaped(self, text: str) -> str:
        """A pattern that matches only this text."""
        return re.sub(f"[{re.escape(_ESCAPE + self._rules.like_symbols)}]", rf"{_ESCAPE}\g<0>", text)

    def like(self, operand: str, pattern: str) -> str:
        """Some engines lower only ASCII, so other letters are tried in each of their usual cases."""
        forms = (pattern.lower(), pattern, pattern.upper(), pattern.title(), _capitalised(pattern))
        lowered = self._rules.lower_case.format(operand)
        escape = f" ESCAPE '{_ESCAPE}'" if _ESCAPE in pattern or "\\" in pattern else ""
        distinct = dict.fromkeys(form.translate(_ASCII_LOWER) for form in forms)
        return " OR ".join(f"{lowered} LIKE LOWER({self.bound(form)}){escape}" for form in distinct)

    def bound(self, value: str) -> str:
        """The placeholder for a value."""
        name = next((name for name, other in self.params.items() if other == value), f"v{len(self.params)}")
        self.params[name] = value
        return f":{name}"

    def first_rows(self, query: str, rows: int) -> str:
        """The query, cut short in the engine's own way. Its columns must have names."""
        return self._rules.sample.format(columns="*", table=f"({query}) dbmcp_found", rows=rows)


def _capitalised(pattern: str) -> str:
    return re.sub(r"[^\W\d_]", lambda letter: letter[0].upper(), pattern.lower(), count=1)
