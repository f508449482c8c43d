"""What a login with few rights cannot see on MySQL and MariaDB: triggers, and tables that refer to its own."""

import re
from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase

from dbmcp.abilities import NotCaptured
from dbmcp.plugin import Query, Rows, SqlConnection
from dbmcp.undo.model import Job, Layout, Pair, Sender, picker

# The session's totals of statements, which include those that triggers run.
_WRITES = """
    SHOW SESSION STATUS WHERE variable_name IN ('Com_insert', 'Com_insert_select', 'Com_replace', 'Com_replace_select',
        'Com_update', 'Com_update_multi', 'Com_delete', 'Com_delete_multi')
"""
_READS_SCHEMA = re.compile(r"GRANT (?:ALL PRIVILEGES|SELECT)[^`(]*? ON (\*|[`\"].+?[`\"])\.\* TO ")


def count_writes(connection: SqlConnection) -> int:
    return sum(int(count) for _, count in connection.fetch(_WRITES))


def watching_code(connection: SqlConnection, job: Job) -> Sender:
    """Sends the write, and refuses it if the engine then ran any other."""

    def send(query: Query | None = None, take_rows: Callable[[Rows], None] | None = None) -> int:
        start = count_writes(connection)
        affected = job.send(query, take_rows)
        if count_writes(connection) != start + 1:
            raise NotCaptured(
                "It runs code that writes: a view's function, or a trigger that cannot be read without the TRIGGER"
                " privilege."
            )
        return affected

    return send


def check_referrers(connection: SqlConnection, schemas: Collection[str]) -> None:
    """The engine lists the foreign keys of those tables alone on which the login has a right."""
    if not schemas:
        return
    grants = (_READS_SCHEMA.match(row[0]) for row in connection.fetch("SHOW GRANTS"))
    globs = [re.sub(r'[`"\\]', "", grant[1]).replace("%", "*") for grant in grants if grant]
    if not all(any(fnmatchcase(schema, glob) for glob in globs) for schema in schemas):
        raise NotCaptured(
            "It or its undo may cascade to a table that cannot be seen without SELECT on the whole database."
        )


def may_cascade(layout: Layout, pairs: Sequence[Pair]) -> bool:
    """Whether a row was deleted, or would be by the undo, or one of its unique keys changed."""
    unique_of = picker([place for key in layout.unique for place in key])
    return any(not before or not after or unique_of(before) != unique_of(after) for before, after in pairs)
