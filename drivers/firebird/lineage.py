"""The definitions that the policy follows on Firebird."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from dbmcp.plugin import SqlConnection
from dbmcp.plugin.lineage import Definitions, Routine, TriggerBody

from ..dbapi import query_with
from ..named import among, by_table
from .catalog import _FIELDS, text

_VIEWS = """
    SELECT trim(trailing from rdb$relation_name), rdb$view_source FROM rdb$relations
    WHERE rdb$view_blr IS NOT NULL AND {names}
"""
_COLUMNS = f"""
    SELECT trim(trailing from c.rdb$relation_name), trim(trailing from c.rdb$field_name), c.rdb$field_position,
        iif(f.rdb$computed_blr IS NULL, 0, 1), f.rdb$computed_source
    FROM {_FIELDS} WHERE coalesce(c.rdb$system_flag, 0) = 0 AND {{names}}
"""
# A routine of a package has no source of its own.
_ROUTINES = """
    SELECT trim(trailing from rdb${kind}_name), rdb${kind}_source FROM rdb${kind}s
    WHERE coalesce(rdb$system_flag, 0) = 0 AND {{names}}
"""
_PARAMETERS = """
    SELECT trim(trailing from rdb$procedure_name), trim(trailing from rdb$parameter_name)
    FROM rdb$procedure_parameters WHERE rdb$parameter_type = 0 ORDER BY rdb$parameter_number
"""
_TRIGGERS = """
    SELECT trim(trailing from rdb$relation_name), rdb$trigger_source FROM rdb$triggers
    WHERE rdb$relation_name IS NOT NULL AND coalesce(rdb$system_flag, 0) = 0 AND {names}
"""
_FOREIGN_KEYS = """
    SELECT trim(trailing from rdb$relation_name), trim(trailing from rdb$constraint_name)
    FROM rdb$relation_constraints WHERE rdb$constraint_type = 'FOREIGN KEY' AND {names}
"""


class FirebirdDefinitions:
    def __init__(self, connection: SqlConnection) -> None:
        self._connection = connection

    def _rows(self, sql: str, column: str, names: Sequence[str] | None) -> list[Sequence[Any]]:
        """The last column is a source text."""
        rows = self._connection.fetch(query_with(sql.format(names=among(column, names)), *names or ()))
        return [(*row[:-1], text(row[-1])) for row in rows]

    def routine_stamps(self, names: Sequence[str] | None) -> list[Sequence[Any]]:
        kinds = ("procedure", "function")
        return [row for kind in kinds for row in self._rows(_ROUTINES.format(kind=kind), f"rdb${kind}_name", names)]

    def definitions(self) -> Definitions:
        views = {("", name): sql for name, sql in self._rows(_VIEWS, "", None)}
        generated = [
            ("", table, column, sql)
            for table, column, _, is_computed, sql in self._rows(_COLUMNS, "", None)
            if is_computed and ("", table) not in views
        ]
        parameters = defaultdict(list)
        for name, parameter in self._connection.fetch(_PARAMETERS):
            parameters[name].append(parameter)
        routines = [Routine(name, body, parameters=parameters[name]) for name, body in self.routine_stamps(None)]
        triggers = [TriggerBody(("", table), sql) for table, sql in self._rows(_TRIGGERS, "", None)]
        return Definitions(views, by_table(generated), routines, triggers=triggers)

    def stamps(self, names: Sequence[str] | None) -> list[Sequence[Hashable]]:
        rows = [
            row for sql in (_VIEWS, _TRIGGERS, _FOREIGN_KEYS) for row in self._rows(sql, "rdb$relation_name", names)
        ]
        return [*rows, *self._rows(_COLUMNS, "c.rdb$relation_name", names)]
