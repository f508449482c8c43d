"""What Firebird can tell of a write, inside the write's own transaction."""

from collections.abc import Mapping
from typing import Any

from firebird.driver import DbInfoCode

from dbmcp.plugin import SqlConnection
from dbmcp.plugin.changes import Changes, Tally

_TOTALS = (DbInfoCode.INSERT_COUNT, DbInfoCode.UPDATE_COUNT, DbInfoCode.DELETE_COUNT)
_TABLES = """
    SELECT rdb$relation_id, trim(trailing from rdb$relation_name) FROM rdb$relations
    WHERE coalesce(rdb$system_flag, 0) = 0 AND rdb$view_blr IS NULL AND rdb$relation_id IN ({numbers})
"""


class FirebirdChanges(Changes):
    def __init__(self, connection: SqlConnection, raw: Any) -> None:
        self._connection, self._raw = connection, raw

    def tallies(self) -> Mapping[tuple[str, str], Tally]:
        """The attachment's own totals, which have the rows of cascades, triggers and procedures."""
        inserted, updated, deleted = (self._raw.info.get_info(code) for code in _TOTALS)
        numbers = {*inserted, *updated, *deleted}
        if not numbers:
            return {}
        tables = self._connection.fetch(_TABLES.format(numbers=", ".join(map(str, numbers))))
        return {
            ("", name): Tally(inserted.get(number, 0), updated.get(number, 0), deleted.get(number, 0))
            for number, name in tables
        }
