"""The key that a plain INSERT took from its table's sequence, asked for in the INSERT's own round trip."""

from collections.abc import Sequence
from itertools import pairwise, takewhile

from dbmcp.plugin import Query, Statement, Token

from ..dbapi import query_with

_MAY_WRITE = """pg_catalog.pg_proc WHERE provolatile = 'v' AND pronamespace <> 'pg_catalog'::regnamespace"""
# currval fails unless the session has used the sequence, and would take the write with it. So it is called only where
# the INSERT must have used it, and no trigger, rule, function or other default can have since.
_LAST_ID = f"""
    SELECT CASE WHEN has_sequence_privilege(sequence, 'SELECT, USAGE') THEN currval(sequence) END
    FROM (
        SELECT pg_get_serial_sequence(attrelid::regclass::text, attname) AS sequence, attrelid, attnum, attidentity
        FROM pg_catalog.pg_attribute WHERE attrelid = to_regclass(?) AND lower(attname) <> ALL (string_to_array(?, '"'))
            AND ARRAY[attnum] = (
                SELECT conkey FROM pg_catalog.pg_constraint WHERE conrelid = attrelid AND contype = 'p'
            )
            AND attnum > 0 AND NOT attisdropped
        OFFSET 0
    ) a
    WHERE sequence IS NOT NULL
        AND (SELECT relkind = 'r' AND NOT relhasrules FROM pg_catalog.pg_class WHERE oid = attrelid)
        AND NOT EXISTS (
            SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = attrelid AND tgtype & 4 > 0 AND NOT tgisinternal
        )
        AND NOT EXISTS (
            SELECT FROM pg_catalog.pg_attrdef d
            JOIN pg_catalog.pg_depend ON classid = 'pg_catalog.pg_attrdef'::regclass AND objid = d.oid
            WHERE adrelid = attrelid AND adnum <> attnum
                AND (refobjid = to_regclass(sequence) OR EXISTS (SELECT FROM {_MAY_WRITE} AND oid = refobjid))
        )
        AND NOT EXISTS (SELECT FROM {_MAY_WRITE} AND proname = ANY (string_to_array(?, '"')::name[]))
        AND (attidentity <> '' OR format('nextval(%L::regclass)', to_regclass(sequence)) = (
            SELECT pg_get_expr(adbin, adrelid) FROM pg_catalog.pg_attrdef WHERE adrelid = attrelid AND adnum = attnum
        ))
"""
_AFTER_THE_NAME = ("(", "as", "default")
_LESS_THAN_PLAIN = frozenset(
    {"conflict", "select", "nextval", "setval", "limit", "offset", "fetch", "except", "intersect"}
)


def last_id_query(statement: Statement) -> Query | None:
    """None unless it is an INSERT of VALUES that names its columns, or of DEFAULT VALUES."""
    keys = [token.key for token in statement.tokens]
    if not _is_plain(keys) or len(statement.writes) != 1:
        return None
    values_at = keys.index("values")
    head, rest = statement.tokens[2:values_at], statement.tokens[values_at:]
    columns = _given_columns(head)
    table = list(takewhile(lambda token: token.key not in _AFTER_THE_NAME, head))
    if columns is None or len(table) > len(("schema", ".", "name")):
        return None
    name = ".".join(statement.rules.quote(_folded(part)) for part in table[::2])
    called = [_folded(token) for token, after in pairwise(rest) if after.key == "("]
    return query_with(_LAST_ID, name, '"'.join(columns), '"'.join(called))


def _is_plain(keys: Sequence[str]) -> bool:
    return list(keys[:2]) == ["insert", "into"] and "values" in keys and _LESS_THAN_PLAIN.isdisjoint(keys)


def _given_columns(head: Sequence[Token]) -> list[str] | None:
    """From what stands between INTO and VALUES. None if they are not named, or not in a way that the query can take."""
    keys = [token.key for token in head]
    if keys[-1:] == ["default"]:
        return []
    if keys[-1:] != [")"]:
        return None
    names = [token.name.lower() for token in head[keys.index("(") :] if token.name]
    if not names or any('"' in name or not name.isascii() for name in names):
        return None
    return names


def _folded(token: Token) -> str:
    return token.key if token.kind == "word" else token.name
