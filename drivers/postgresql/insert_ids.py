"""The key that a plain INSERT took from its table's sequence, asked for in the INSERT's own round trip."""

from dbmcp.plugin import Query, Statement

from ..dbapi import query_with

# currval fails unless the session has used the sequence, and would take the write with it. So it is called only where
# the INSERT must have used it, and no trigger or rule can have since.
_LAST_ID = """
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
        AND (attidentity <> '' OR format('nextval(%L::regclass)', to_regclass(sequence)) = (
            SELECT pg_get_expr(adbin, adrelid) FROM pg_catalog.pg_attrdef WHERE adrelid = attrelid AND adnum = attnum
        ))
"""
_LESS_THAN_PLAIN = frozenset(
    {"conflict", "select", "nextval", "setval", "limit", "offset", "fetch", "except", "intersect"}
)


def last_id_query(statement: Statement) -> Query | None:
    """None unless it is an INSERT of VALUES that names its columns, or of DEFAULT VALUES."""
    keys = [token.key for token in statement.tokens]
    if keys[:2] != ["insert", "into"] or "values" not in keys or not _LESS_THAN_PLAIN.isdisjoint(keys):
        return None
    head = statement.tokens[: keys.index("values")]
    names = [token.name.lower() for token in head[keys.index("(") :] if token.name] if head[-1].key == ")" else []
    is_named = bool(names) and not any('"' in name or not name.isascii() for name in names)
    if not (is_named or head[-1].key == "default") or len(statement.writes) != 1:
        return None
    table = statement.writes[0].table
    if len(table) > 2:
        return None
    return query_with(_LAST_ID, ".".join(map(statement.rules.quote, table)), '"'.join(names))
