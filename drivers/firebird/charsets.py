"""Columns whose character set is NONE.

The engine passes their bytes through unchanged, and only the application that owns them knows what they mean.
"""

import re

from dbmcp.plugin import Query, Refused, SqlConnection

HINT = "Add the application's own to the connection string, such as CharacterSet=WIN1252, or charset=UTF8 in a URL."
UNREADABLE = f"Some text is shown as binary, as it has no character set and is not valid in the connection's. {HINT}"
UNCOMPARABLE = f"Text outside ASCII may match nothing in a column that has no character set. {HINT}"

_PIECE = re.compile(
    r"""(?P<text>\b[qQ]'(?:\{.*?\}|\(.*?\)|\[.*?\]|<.*?>|(?P<mark>.).*?(?P=mark))'|'[^']*')
        |"(?P<quoted>(?:[^"]|"")*)"|--[^\n\r]*|/\*.*?\*/|(?P<word>[A-Za-z][\w$]*)""",
    re.VERBOSE | re.DOTALL,
)
_FILLS_EVERY_COLUMN = re.compile(r"(?: INTO \S+| INSERT) (?:VALUES|SELECT|WITH) ")
# Types 14 and 37 are CHAR and VARCHAR, and 261 is BLOB.
_COLUMNS = """
    SELECT TRIM(c.rdb$relation_name), TRIM(c.rdb$field_name)
    FROM rdb$relation_fields c JOIN rdb$fields f ON f.rdb$field_name = c.rdb$field_source
    WHERE COALESCE(c.rdb$system_flag, 0) = 0 AND COALESCE(f.rdb$character_set_id, 0) = 0
        AND (f.rdb$field_type IN (14, 37) OR (f.rdb$field_type = 261 AND f.rdb$field_sub_type = 1))
"""
_PROCEDURES = "SELECT TRIM(rdb$procedure_name) FROM rdb$procedures"
_DEFAULT = "SELECT TRIM(COALESCE(rdb$character_set_name, 'NONE')) FROM rdb$database"


def sends_text_without_charset(connection: SqlConnection, query: Query) -> bool:
    """Whether text outside ASCII may be stored in such a column, or compared with one."""
    sql = " ".join(query.parts)
    has_value = any(not str(value).isascii() for value in query.values)
    if sql.isascii() and not has_value:
        return False
    pieces = list(_PIECE.finditer(sql))
    has_literal = any(map(_is_text_outside_ascii, pieces))
    names = _names(pieces)
    if not (has_value or has_literal) or names[:1] == ["COMMENT"]:
        return False
    is_definition = names[:1] in (["CREATE"], ["ALTER"], ["RECREATE"])
    if is_definition and connection.fetch(_DEFAULT)[0][0] == "NONE":
        return True
    return _reaches_such_column(connection, names)


def _name(piece: re.Match[str]) -> str:
    if piece["word"]:
        return piece["word"].upper()
    return piece["quoted"].replace('""', '"').rstrip(" ")


def _names(pieces: list[re.Match[str]]) -> list[str]:
    return [_name(piece) for piece in pieces if piece["word"] or piece["quoted"]]


def _is_text_outside_ascii(piece: re.Match[str]) -> bool:
    return bool(piece["text"]) and not piece["text"].isascii()


def _reaches_such_column(connection: SqlConnection, names: list[str]) -> bool:
    columns = connection.fetch(_COLUMNS)
    if not columns:
        return False
    named = set(names)
    spaced = " ".join(["", *(name.replace(" ", "_") for name in names), ""])
    fills_every_column = bool(_FILLS_EVERY_COLUMN.search(spaced))
    for table, column in columns:
        if table in named and (fills_every_column or column in named):
            return True
    # A procedure may put its arguments anywhere.
    return any(procedure in named for (procedure,) in connection.fetch(_PROCEDURES))


def write_refused() -> Refused:
    return Refused(
        "The statement has text outside ASCII and reaches a column with no character set, "
        "so the application could read other characters than were written.",
        HINT,
    )
