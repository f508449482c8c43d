"""The ledger's tables."""

import re
from itertools import groupby
from operator import itemgetter

from dbmcp.plugin import Column, Details, ForeignKey, Index, Table


def tables(connection):
    names = connection.select(
        "SELECT name, type FROM sqlite_master WHERE type IN ('table', 'view')"
        " AND name NOT LIKE 'sqlite%' AND name <> 'ledger_grants'"
    )
    return [_table(connection, name, kind) for name, kind in names]


def _table(connection, name, kind):
    rows = connection.select('SELECT name, lower(type), "notnull", hidden FROM pragma_table_xinfo(?)', name)
    columns = [Column(column, type_name, not required, hidden > 1) for column, type_name, required, hidden in rows]
    keys = list(_foreign_keys(connection, name))
    return Table("", name, kind, columns=columns, primary_key=_primary_key(connection, name), foreign_keys=keys)


def _primary_key(connection, name):
    return [each for (each,) in connection.select("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", name)]


def _foreign_keys(connection, name):
    rows = connection.select(
        'SELECT id, "from", "to", "table", on_delete, on_update FROM pragma_foreign_key_list(?)', name
    )
    for _, group in groupby(rows, itemgetter(0)):
        pairs = list(group)
        target, on_delete, on_update = pairs[0][3:]
        references = [row[2] for row in pairs if row[2]] or _primary_key(connection, target)
        yield ForeignKey([row[1] for row in pairs], ("", target), references, on_delete, on_update)


def indexes(connection, name):
    listed = connection.select("""SELECT name, "unique" FROM pragma_index_list(?) WHERE origin <> 'pk'""", name)
    parts = "SELECT name FROM pragma_index_info(?)"
    return [Index(each, [part for (part,) in connection.select(parts, each)], bool(unique)) for each, unique in listed]


def details(connection, table):
    ((sql,),) = connection.select("SELECT sql FROM sqlite_master WHERE name = ?", table.name)
    defaults = "SELECT name, dflt_value FROM pragma_table_info(?) WHERE dflt_value IS NOT NULL"
    return Details(
        defaults=dict(connection.select(defaults, table.name)),
        indexes=indexes(connection, table.name),
        checks=re.findall(r"CHECK \(([^()]*)\)", sql),
        definition=sql if table.is_view else None,
    )
