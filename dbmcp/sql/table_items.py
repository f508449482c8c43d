"""Describes the columns, constraints and indexes that CREATE TABLE and ALTER TABLE spell out."""

import re

from dbmcp.catalog.description import Description
from dbmcp.catalog.model import ForeignKey, TableKey
from dbmcp.sql.clauses import Clause

_CONSTRAINTS = {
    "primary": "primary key",
    "unique": "unique constraint",
    "foreign": "foreign key",
    "references": "foreign key",
    "check": "check",
    "exclude": "exclusion constraint",
}
_BESIDE_COLUMN = frozenset({"constraint", "primary", "unique", "references", "check"})
_COLUMN_CLAUSES = _BESIDE_COLUMN | frozenset(
    "not null default collate generated as auto_increment comment first after computed invisible".split()
)
_ACTION = r"\bon {} (cascade|restrict|set null|set default|no action)"


def table_item(item: Clause, table: TableKey, *, has_indexes: bool) -> list[Description]:
    """A column comes with the constraints beside it. With `has_indexes`, KEY begins an index and not a column."""
    first = item.key()
    is_exclusion = first == "exclude" and item.key(1) in ("(", "using")
    if is_exclusion or first in _BESIDE_COLUMN or first == "foreign":
        return [_constraint(item, table)]
    if has_indexes and first in ("key", "index", "fulltext", "spatial"):
        return [_index(item, table)]
    return column(item, table)


def column(item: Clause, table: TableKey) -> list[Description]:
    name = item.name()
    data_type = item.until(_COLUMN_CLAUSES).text
    clauses, default, constraints = [data_type], "", []
    while item:
        if item.key() in _BESIDE_COLUMN:
            constraints += _beside_column(item, table, name)
        elif item.take("not null"):
            clauses.insert(1, "NOT NULL")
        elif item.key() == "default":
            default = item.until(_COLUMN_CLAUSES, skipping=2).text
        elif not item.take("null"):
            is_by_default = item.key(2) == "default"
            clauses.append(item.until(_COLUMN_CLAUSES, skipping=3 if is_by_default else 1).text)
    definition = " ".join(filter(None, [*clauses, default]))
    nullable = "NOT NULL" not in clauses
    own = Description("column", table[0], name, definition, table[1], data_type=data_type, nullable=nullable)
    return [own, *constraints]


def _beside_column(item: Clause, table: TableKey, column: str) -> list[Description]:
    """Worded as the table's own constraint would be."""
    name = item.name() if item.take("constraint") else ""
    kind = _CONSTRAINTS.get(item.key())
    if not kind:  # The name is that of a NOT NULL or a default.
        return []
    start = item.copy()
    while True:
        item.until(_COLUMN_CLAUSES | {"set"}, skipping=1)
        if item.key() == "set":
            item.skip()
        elif (item.key(), item.key(1)) != ("not", "deferrable"):
            break
    text = start.text.removesuffix(item.text).strip()
    described = Description(kind, table[0], name, text, table[1], has_made_up_name=not name)
    if kind == "check":
        return [described._replace(columns=[column])]
    spelled = item.spell(column)
    if kind == "foreign key":
        key = _reference(start, [column], table, text)
        return [described._replace(definition=f"FOREIGN KEY ({spelled}) {text}", columns=[column], refers_to=key)]
    definition = re.sub(r"(?i)\A(primary\s+key|unique(\s+key)?)", lambda found: f"{found[0]} ({spelled})", text)
    return [described._replace(definition=definition, columns=[column])]


def _constraint(item: Clause, table: TableKey) -> Description:
    name = ""
    if item.take("constraint") and item.key() not in _CONSTRAINTS:
        name = item.name()
    kind, text = _CONSTRAINTS.get(item.key(), "check"), item.text
    if kind == "unique constraint":
        item.take("unique key", "unique index", "unique")
        if item.key(1) == "(":
            name = item.name()
    described = Description(kind, table[0], name, text, table[1], has_made_up_name=not name)
    if kind in ("check", "exclusion constraint"):
        return described
    item.until(("(",))
    columns = names_in(item.bracket())
    key = _reference(item, columns, table, text) if kind == "foreign key" else None
    return described._replace(columns=columns, refers_to=key)


def _reference(item: Clause, columns: list[str], table: TableKey, text: str) -> ForeignKey:
    item.take("references")
    schema, target = item.qualified_name()
    references = names_in(item.bracket())
    actions = []
    for event in ("delete", "update"):
        found = re.search(_ACTION.format(event), " ".join(text.lower().split()))
        actions.append(found[1].upper() if found else "NO ACTION")
    return ForeignKey(columns, (schema or table[0], target), references, actions[0], actions[1])


def _index(item: Clause, table: TableKey) -> Description:
    method = item.take("fulltext", "spatial").upper()
    item.take("key", "index")
    item.take("if not exists")
    name = "" if item.key() == "using" else item.name()
    definition = f"{method} {item.text}".strip()
    return Description("index", table[0], name, definition, table[1], has_made_up_name=not name)


def names_in(bracket: Clause) -> list[str]:
    """The first word of each item."""
    return [item.name() for item in bracket.items()]
