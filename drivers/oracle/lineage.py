"""The definitions that the policy follows on Oracle. Written from its manuals, and not run on a server."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

from dbmcp.plugin import SqlConnection
from dbmcp.plugin.lineage import Definitions, Routine, TriggerBody

from ..dbapi import query_with
from ..named import among, by_table
from .built_in import BUILT_IN
from .catalog import USERS

_VIEWS = f"SELECT view_name, owner, text FROM all_views WHERE owner {USERS} AND {{names}}"
_MATERIALIZED = f"SELECT mview_name, owner, query FROM all_mviews WHERE owner {USERS} AND {{names}}"
# A MATERIALIZED column is no virtual one. Its expression stands where a default would, and no default names a column.
_EXPRESSIONS = f"""
    SELECT owner, table_name, column_name, data_default, virtual_column FROM all_tab_cols
    WHERE owner {USERS} AND default_length > 0 AND identity_column = 'NO' AND user_generated = 'YES'
"""
# Another owner's source is not shown, so every call of a user's function counts as one that may read anything.
_ROUTINES = f"""
    SELECT name FROM (
        SELECT nvl(procedure_name, object_name) AS name FROM all_procedures
        WHERE owner {USERS} AND object_type IN ('FUNCTION', 'PACKAGE', 'TYPE')
        UNION SELECT s.synonym_name FROM all_synonyms s
        JOIN all_procedures p ON p.owner = s.table_owner AND p.object_name = s.table_name
        WHERE p.owner {USERS} AND p.object_type = 'FUNCTION'
    ) WHERE {{names}}
"""
_TRIGGERS = f"""
    SELECT table_name, table_owner, referencing_names, trigger_body FROM all_triggers
    WHERE table_owner {USERS} AND table_name IS NOT NULL AND {{names}}
"""
_CHANGED = f"""
    SELECT object_name, object_id, to_char(last_ddl_time, 'YYYYMMDDHH24MISS') FROM all_objects
    WHERE owner {USERS} AND object_type IN ('TABLE', 'VIEW') AND {{names}}
"""


class OracleDefinitions:
    def __init__(self, connection: SqlConnection) -> None:
        self._connection = connection

    def _rows(self, sql: str, column: str, names: Sequence[str] | None) -> list[Sequence[Any]]:
        return self._connection.fetch(query_with(sql.format(names=among(column, names)), *names or ()))

    def _views(self, names: Sequence[str] | None) -> list[Sequence[Any]]:
        return self._rows(_VIEWS, "view_name", names) + self._rows(_MATERIALIZED, "mview_name", names)

    def definitions(self) -> Definitions:
        return Definitions(
            {(schema, name): sql for name, schema, sql in self._views(None)},
            by_table(row[:-1] for row in self._connection.fetch(_EXPRESSIONS) if _may_be_computed(*row[-2:])),
            [Routine(name, None) for (name,) in self.routine_stamps(None)],
            "getxml|getxmltype",
            triggers=[
                TriggerBody((schema, table), sql, re.findall(r"(?i)\bAS (\w+)", referencing or ""))
                for table, schema, referencing, sql in self._rows(_TRIGGERS, "", None)
            ],
            unlisted_calls="any",
            built_in=BUILT_IN,
            bare_calls=True,
        )

    def stamps(self, names: Sequence[str] | None) -> list[Sequence[Hashable]]:
        """The time of a change is kept to the second, so a view's text is compared as well."""
        return (
            self._rows(_CHANGED, "object_name", names) + self._views(names) + self._rows(_TRIGGERS, "table_name", names)
        )

    def routine_stamps(self, names: Sequence[str] | None) -> list[Sequence[Any]]:
        """No routine's body is read, so only a new one changes anything."""
        return self._rows(_ROUTINES, "name", names)


def _may_be_computed(expression: str | None, is_virtual: str) -> bool:
    """Oracle stores a computed column's expression with its names in quotes, as it does a sequence's."""
    text = expression or ""
    return is_virtual == "YES" or ('"' in text and "NEXTVAL" not in text.upper())
