"""The definitions that the policy follows on SQL Server. Written from its manuals, and not run on a server.

Each text takes the permission VIEW DEFINITION.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from dbmcp.plugin import SqlConnection
from dbmcp.plugin.lineage import Definitions, Routine, TriggerBody

from ..dbapi import query_with
from ..named import among, by_table

_ROUTINE_TYPES = "'FN', 'IF', 'TF', 'FS', 'FT', 'AF', 'P', 'PC'"
_MODULES = f"""
    SELECT SCHEMA_NAME(schema_id), name, RTRIM(type), OBJECT_DEFINITION(object_id) FROM sys.objects
    WHERE type IN ('V', {_ROUTINE_TYPES}) AND is_ms_shipped = 0
"""
# A synonym for a routine is given as a routine whose body cannot be read.
_SYNONYMS = "SELECT SCHEMA_NAME(schema_id), name FROM sys.synonyms"
_PARAMETERS = """
    SELECT OBJECT_SCHEMA_NAME(object_id), OBJECT_NAME(object_id), name FROM sys.parameters
    WHERE parameter_id > 0 ORDER BY object_id, parameter_id
"""
_COMPUTED = """
    SELECT OBJECT_SCHEMA_NAME(object_id), OBJECT_NAME(object_id), name, definition FROM sys.computed_columns
"""
# A column set shows each sparse column of its table as XML.
_COLUMN_SETS = """
    SELECT OBJECT_SCHEMA_NAME(s.object_id), OBJECT_NAME(s.object_id), s.name, QUOTENAME(c.name)
    FROM sys.columns s JOIN sys.columns c ON c.object_id = s.object_id AND c.is_sparse = 1 WHERE s.is_column_set = 1
"""
_TRIGGERS = """
    SELECT OBJECT_SCHEMA_NAME(parent_id), OBJECT_NAME(parent_id), OBJECT_DEFINITION(object_id) FROM sys.triggers
    WHERE parent_class = 1 AND is_ms_shipped = 0
"""
# A trigger and a foreign key go under the name of their table.
_STAMPS = f"""
    SELECT name, object_id, stamp FROM (
        SELECT COALESCE(OBJECT_NAME(NULLIF(parent_object_id, 0)), name) AS name, object_id,
            CONVERT(varchar(23), modify_date, 121) AS stamp
        FROM sys.objects WHERE type IN ('U', 'ET', 'V', 'TR', 'F', 'SN', {_ROUTINE_TYPES}) AND is_ms_shipped = 0
    ) o WHERE {{names}}
"""
# A user's function is called with its schema, and only the methods of xml, hierarchyid and the spatial types look so.
_METHODS = (
    r"value|query|exist|nodes|modify|write|tostring|parse|get(ancestor|descendant|level|root|reparentedvalue)"
    r"|isdescendantof|makevalid|reduce|astextzm|asgml|st(area|as\w+|buffer|centroid|contains|distance|envelope"
    r"|equals|geometry\w+|intersect\w+|is\w+|length|num\w+|overlaps|pointn|touches|union|within)"
)


class SQLServerDefinitions:
    def __init__(self, connection: SqlConnection) -> None:
        self._connection = connection

    def definitions(self) -> Definitions:
        fetch = self._connection.fetch
        modules = fetch(_MODULES)
        parameters = _listed(fetch(_PARAMETERS))
        routines = [
            Routine(name, sql, [schema], parameters[schema, name]) for schema, name, kind, sql in modules if kind != "V"
        ]
        column_sets = [(*key, ", ".join(names)) for key, names in _listed(fetch(_COLUMN_SETS)).items()]
        return Definitions(
            {(schema, name): sql for schema, name, kind, sql in modules if kind == "V"},
            by_table([*fetch(_COMPUTED), *column_sets]),
            [*routines, *(Routine(name, None, [schema]) for schema, name in fetch(_SYNONYMS))],
            "openquery|openrowset|opendatasource",
            triggers=[
                TriggerBody((schema, table), sql, ("inserted", "deleted")) for schema, table, sql in fetch(_TRIGGERS)
            ],
            unlisted_calls="qualified",
            built_in=_METHODS,
        )

    def stamps(self, names: Sequence[str] | None) -> list[Sequence[Hashable]]:
        return self._connection.fetch(query_with(_STAMPS.format(names=among("name", names)), *names or ()))

    def routine_stamps(self, names: Sequence[str] | None) -> list[Sequence[Hashable]]:
        """Tables and routines share their names."""
        return self.stamps(names)


def _listed(rows: Iterable[Sequence[str]]) -> dict[tuple[str, ...], list[str]]:
    """The last column of each row, by the others."""
    found = defaultdict(list)
    for *key, name in rows:
        found[tuple(key)].append(name)
    return found
