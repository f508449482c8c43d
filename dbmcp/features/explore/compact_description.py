"""A table's description in the compact format: each column, key and index is one short string."""

from collections.abc import Sequence

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Column
from dbmcp.catalog.type_names import short_type
from dbmcp.gate.request import Answer

_STATES = {"valid": "not valid", "enforced": "not enforced"}


def column_text(catalog: Catalog, column: Column, entry: Answer) -> str:
    """Says what the column's `entry` says, such as `total numeric(10,2) not null default 0`."""
    parts = [catalog.spell(column.name), short_type(column.type)]
    if column.values and not column.type.startswith(("enum(", "set(")):
        parts.append(f"in ({','.join(map(_literal, column.values))})")
    if not column.nullable:
        parts.append("not null")
    if "generated" in entry:
        parts.append(f"generated {entry['generated']}")
    elif column.read_only:
        parts.append("read-only")
    if "expression" in entry:
        parts.append(f"as {entry['expression']}")
    elif "default" in entry:
        parts.append(f"default {entry['default']}")
    if "maskedAs" in entry:
        parts.append(f"masked as {entry['maskedAs']}")
    elif "masked" in entry:
        parts.append("masked")
    if column.comment:
        parts.append(f"-- {column.comment}")
    return " ".join(filter(None, parts))


def key_texts(answer: Answer) -> Answer:
    """The keys and the indexes of a description."""
    return {
        "foreignKeys": [_foreign_key(key) for key in answer["foreignKeys"]],
        "referencedBy": [key["table"] + _listed(key["columns"]) for key in answer["referencedBy"]],
        "indexes": [_index(index) for index in answer["indexes"]],
    }


def _foreign_key(key: Answer) -> str:
    parts = [",".join(key["columns"]), "->", key["table"] + _listed(key["references"])]
    if key["onDelete"] != "NO ACTION":
        parts.append(f"on delete {key['onDelete'].lower()}")
    if "period" in key:
        parts.append("period")
    return " ".join(parts + _states(key))


def _index(index: Answer) -> str:
    parts = [(index["name"] or "") + _listed(index["columns"])]
    if index["unique"]:
        parts.append("unique")
    if "method" in index:
        parts.append(f"using {index['method']}")
    parts += _states(index)
    if "where" in index:
        parts.append(f"where {index['where']}")
    return " ".join(parts)


def _states(entry: Answer) -> list[str]:
    return [words for state, words in _STATES.items() if state in entry]


def _listed(names: Sequence[str]) -> str:
    return f"({','.join(names)})"


def _literal(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"
