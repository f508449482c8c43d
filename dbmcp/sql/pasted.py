"""Names what is often pasted along with SQL and is not SQL: Markdown, and the commands of command-line clients.

No engine runs these in any mode, so the refusal must not ask for a higher one.
"""

import re
from collections.abc import Sequence

from dbmcp.errors import Refused
from dbmcp.sql.rules import Token

_AT_A_STATEMENT = re.compile(
    r"""[\s\ufeff]*+(?:
        (?P<fence>```|~~~|`(?=[a-z]+\s[^`]*`[\s;]*\Z))
      | (?P<terminator>delimiter(?=\s|[;$/|])|set\s+term(?=\s+[^\w\s=:.]))
      | (?P<command>\\[a-z]*[^\s;]?|\.[a-z]+(?=[\s;]|\Z)|(?:go|quit|exit|source)(?=[\s;]|\Z))
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_IN_A_STATEMENT = re.compile(  # \N is NULL in some dialects.
    r"(?P<fence>```)|(?P<terminator>(?i:delimiter))[ \t]++[;$/|]++[ \t]*(?:[\r\n]|\Z)|(?P<command>\\(?:G|[a-z]+))"
)
_ON_A_LINE = re.compile(
    r"^[ \t]*+(?:(?P<fence>```\w*)|(?P<terminator>delimiter)[ \t]++[;$/|]++)[ \t\r]*$", re.IGNORECASE | re.MULTILINE
)

_LIST = "list_tables shows the tables, and describe_table a table's columns."
_HINTS = {  # By a pattern for the command. The first that fits is given.
    r"\\d[tvmE]?S?\+?|\.tables": _LIST,
    r"\\(l|dn|conninfo|s)\+?|\.(databases|dbinfo)": "db_info tells of the database and its schemas.",
    r"\\d\w*\+?|\.(schema|fullschema|indexes|indices)": _LIST,
    r"\\(i|ir|include|\.)|\.read|(?i:source)": "Send the statements that the file holds.",
    r"\\(c|connect|u|r)|\.open": "The connection string chooses the database.",
    r"\\(g\w*|G)|(?i:go)": "Leave it out. A statement needs nothing after it.",
}


def check_beginning(sql: str, start: int = 0) -> None:
    """Raises if what stands where a statement should begin is Markdown or a client's command."""
    if found := _AT_A_STATEMENT.match(sql, start):
        raise _refusal(found)


def pasted_line(sql: str) -> Refused | None:
    """For a text that could not be cut into tokens, so that it is not known which lines stand in strings."""
    found = _ON_A_LINE.search(sql)
    return _refusal(found) if found else None


def pasted_inside(sql: str, tokens: Sequence[Token]) -> Refused | None:
    """For a statement that has failed: a fence, or a command that a client takes in place of the semicolon."""
    for token in tokens:
        if (found := _IN_A_STATEMENT.match(sql, token.start)) and token.kind != "string":
            return _refusal(found)
    return None


def _refusal(found: re.Match[str]) -> Refused:
    if found["fence"]:
        return Refused(
            "The SQL has a Markdown code fence, which is not SQL.", "Send the statement alone, without the fence."
        )
    if found["terminator"]:
        name = " ".join(found["terminator"].upper().split())
        return Refused(
            f"{name} is a command of a command-line client, and not SQL.",
            f"Leave out the {name} lines, and end each statement with a semicolon. A body may hold semicolons.",
        )
    command = found["command"][:40]
    hints = (hint for pattern, hint in _HINTS.items() if re.fullmatch(pattern, command))
    return Refused(
        f"{command} is a command of a command-line client, and not SQL.", next(hints, f"Send SQL alone. {_LIST}")
    )
