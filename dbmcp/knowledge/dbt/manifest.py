"""Reads the descriptions, the relationship tests and the foreign keys out of dbt's manifest.json."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dbmcp.errors import InvalidArgument

_MAX_BYTES = 500 * 1024 * 1024
_WITH_TABLES = ("model", "seed", "snapshot", "source")
_RELATIONSHIP_TESTS = ("relationships", "relationships_where")  # The second is from the package dbt_utils.
_QUOTED = re.compile(r"""['"]([^'"]+)['"]""")
_EXPRESSION = re.compile(r"\s*(?P<table>\{\{[^{}]*\}\}(?!\.)|[^(]+)\s*(?:\((?P<columns>[^()]*)\))?")
_VERSION = re.compile(r"""\bv(?:ersion)?\s*=\s*['"]?([\w.]+)""")
_HINT = "Give target/manifest.json, which dbt parse writes."

_Node = Mapping[str, Any]


class DbtTable(NamedTuple):
    """The table or view of a model, a seed, a snapshot or a source."""

    database: str
    schema: str
    name: str
    description: str
    columns: Mapping[str, str]  # Descriptions, by the column's name.


class Relationship(NamedTuple):
    """The `columns` of a relation refer to the `references` of the `target`. Both go by dbt's ids."""

    relation: str
    columns: Sequence[str]
    target: str
    references: Sequence[str]  # Empty for its primary key.
    conditions: Sequence[str] = ()  # It holds only for the relation's rows that meet these.
    target_conditions: Sequence[str] = ()


class Manifest(NamedTuple):
    """What dbmcp uses of a manifest."""

    relations: Mapping[str, DbtTable]
    relationships: Sequence[Relationship]
    adapter: str  # Its engine, in whose dialect the conditions are.


def read_manifest(path: Path) -> Manifest:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InvalidArgument(f"--dbt: {path} is over 500 MB.")
        return _manifest(json.loads(path.read_bytes()))
    except OSError as error:
        raise InvalidArgument(f"--dbt: {path} cannot be read: {error.strerror}.", _HINT) from None
    except json.JSONDecodeError as error:
        raise InvalidArgument(f"--dbt: {path}, line {error.lineno}: this is not valid JSON.", _HINT) from None
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
        raise InvalidArgument(f"--dbt: {path} is not a dbt manifest.", _HINT) from None


def _manifest(content: _Node) -> Manifest:
    if "/manifest/" not in content["metadata"]["dbt_schema_version"]:  # Such as catalog.json, which lies beside it.
        raise ValueError
    nodes = {**content["nodes"], **content["sources"]}
    relations = {key: _relation(node) for key, node in nodes.items() if _has_table(node)}
    found = [_relationship(test, nodes) for test in filter(_tests_relationship, nodes.values())]
    tables = {key: nodes[key] for key in relations}
    for key, node in tables.items():
        found += [_foreign_key(key, constraint, tables, relations) for constraint in _foreign_keys(node)]
    return Manifest(relations, list(filter(None, found)), content["metadata"].get("adapter_type") or "")


def _has_table(node: _Node) -> bool:
    return node["resource_type"] in _WITH_TABLES and _config(node).get("materialized") != "ephemeral"


def _tests_relationship(node: _Node) -> bool:
    metadata = node.get("test_metadata") or {}
    return metadata.get("name") in _RELATIONSHIP_TESTS


def _config(node: _Node) -> _Node:
    return node.get("config") or {}


def _relation(node: _Node) -> DbtTable:
    return DbtTable(
        node.get("database") or "",
        node.get("schema") or "",
        node.get("identifier") or node.get("alias") or node["name"],
        _description(node),
        {name: text for name, column in (node.get("columns") or {}).items() if (text := _description(column))},
    )


def _description(node: _Node) -> str:
    return (node.get("description") or "").strip().encode(errors="replace").decode()


def _relationship(test: _Node, nodes: Mapping[str, _Node]) -> Relationship | None:
    """A test depends on both of its ends, and only a model's test says which of them it is attached to."""
    arguments = test["test_metadata"]["kwargs"]
    ends = [key for key in test["depends_on"]["nodes"] if key in nodes]
    owner = test.get("attached_node") or _named(str(arguments.get("model")), ends, nodes)
    column, reference = arguments.get("column_name"), arguments.get("field")
    if not (owner and isinstance(column, str) and isinstance(reference, str)):
        return None
    target = _other_end(owner, str(arguments.get("to")), ends, nodes)
    if not target:
        return None
    conditions = _conditions(_config(test).get("where"), arguments.get("from_condition"))
    return Relationship(owner, [column], target, [reference], conditions, _conditions(arguments.get("to_condition")))


def _other_end(owner: str, written: str, ends: Sequence[str], nodes: Mapping[str, _Node]) -> str | None:
    others = [key for key in ends if key != owner]
    if len(others) == 1:
        return others[0]
    return _named(written, others or ends, nodes)


def _conditions(*given: object) -> list[str]:
    return [each for each in given if isinstance(each, str) and each.replace(" ", "") not in ("", "1=1")]


def _foreign_keys(node: _Node) -> list[_Node]:
    """A column's own constraint is given the `columns` that a model's has."""
    constraints = list(node.get("constraints") or ())
    for name, column in (node.get("columns") or {}).items():
        constraints += [{**each, "columns": [name]} for each in column.get("constraints") or ()]
    return [each for each in constraints if each.get("type") == "foreign_key" and each.get("columns")]


def _foreign_key(
    owner: str, constraint: _Node, nodes: Mapping[str, _Node], relations: Mapping[str, DbtTable]
) -> Relationship | None:
    """Its target is a `ref` after dbt parse, and a table's name after dbt build."""
    written, references = constraint.get("to"), constraint.get("to_columns") or []
    if not written and (parts := _EXPRESSION.match(constraint.get("expression") or "")):
        written, references = parts["table"], (parts["columns"] or "").split(",")
    if not written:
        return None
    is_call = "ref(" in written or "source(" in written
    target = _named(written, list(nodes), nodes) if is_call else _stored_as(written, relations)
    return Relationship(owner, constraint["columns"], target, list(filter(None, references))) if target else None


def _stored_as(written: str, relations: Mapping[str, DbtTable]) -> str | None:
    parts = [part.strip(' "`[]').lower() for part in written.split(".")]

    def fits(relation: DbtTable) -> bool:
        own = [relation.database.lower(), relation.schema.lower(), relation.name.lower()]
        return own[-len(parts) :] == parts

    return next((key for key, relation in relations.items() if fits(relation)), None)


def _named(call: str, keys: Sequence[str], nodes: Mapping[str, _Node]) -> str | None:
    """The node that a text such as `ref('orders')` or `source('shop', 'orders')` stands for."""
    names = _QUOTED.findall(call)
    if "source(" in call:
        return next((key for key in keys if [nodes[key].get("source_name"), nodes[key]["name"]] == names), None)
    models = [key for key in keys if nodes[key]["name"] in names and "source_name" not in nodes[key]]
    asked = _VERSION.search(call)

    def is_meant(key: str) -> bool:
        node = nodes[key]
        return str(node.get("version")) == (asked[1] if asked else str(node.get("latest_version")))

    return next(filter(is_meant, models), models[0] if models else None)
