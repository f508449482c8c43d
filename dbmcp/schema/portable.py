"""What can be compared between two engines: names, nullability, keys and kinds of type."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from dbmcp.catalog.description import RELATIONS, VIEWS, Description
from dbmcp.catalog.model import TableKey
from dbmcp.schema.reading import Schema

# The first that matches the beginning of a type's name.
_KINDS = {
    "array": r".*\]$|array|list\b",
    "boolean": r"bool|tinyint\(1\)|bit(\(1\))?$",
    "interval": r"interval",
    "integer": r"(unsigned )?(big |u?(tiny|small|medium|big|huge)?)(int(eger|\d+)?|serial)\b"
    r"|year|number\(\d+(,\s*0)?\)",
    "decimal": r"numeric|decimal|dec\b|number|(small)?money|decfloat",
    "float": r"float|double|real|binary_(float|double)",
    "timestamp": r"timestamp|(small)?datetime",
    "date": r"date",
    "time": r"time",
    "text": r"(n|var|nvar|bp|national |native |varying )?char|\w*text|n?clob|(fixed)?string|enum|set\b"
    r"|blob sub_type text",
    "binary": r"bytea|\w*blob|(var)?binary|(long )?raw|image",
    "json": r"json",
    "uuid": r"uuid|uniqueidentifier",
}
_BASE = re.compile(r"(?is)\ACREATE (?:TYPE|DOMAIN) .*? AS (.*?)(?: (?:COLLATE|DEFAULT|NOT NULL|CONSTRAINT|CHECK) |\Z)")
_KEYS = {"primary key": "primary key", "unique constraint": "unique constraint", "index": "unique constraint"}


def portable(schema: Schema) -> Schema:
    rules = replace(schema.rules, name_case="ignored")
    return schema._replace(objects=list(_portable(schema.objects, schema.home)), rules=rules)


def _portable(objects: Sequence[Description], home: str) -> Iterator[Description]:
    own_types = {each.name.lower(): each.definition or "" for each in objects if each.type == "type"}
    primary_keys = {each.table_key: _lower(each.columns) for each in objects if each.type == "primary key"}
    views = {each.table_key for each in objects if each.type in VIEWS}
    keys = set()
    for each in objects:
        if each.type in RELATIONS:
            yield Description("view" if each.type in VIEWS else "table", each.schema, each.name)
        if each.type in VIEWS:
            yield from (Description("column", each.schema, name, "", each.name) for name in each.columns)
        elif each.type == "column" and each.table_key not in views:
            yield _column(each, own_types, primary_keys)
        elif each.refers_to:
            yield _foreign_key(each, primary_keys, home)
        elif each.type in _KEYS and each.columns:
            definition = _listed(sorted(_lower(each.columns)) if each.type != "primary key" else each.columns)
            keys.add(Description(_KEYS[each.type], each.schema, "", definition, each.table))
    yield from sorted(keys, key=lambda key: key.definition or "")


def _column(each: Description, own_types: Mapping[str, str], keys: Mapping[TableKey | None, list[str]]) -> Description:
    is_required = not each.nullable or each.name.lower() in keys.get(each.table_key, ())
    definition = _kind(each.data_type, own_types) + (" NOT NULL" if is_required else "")
    return Description("column", each.schema, each.name, definition, each.table)


def _kind(data_type: str, own_types: Mapping[str, str]) -> str:
    name = data_type.lower()
    own_name = name.rpartition(".")[2].strip('"')
    if base := _BASE.match(own_types.get(own_name, "")):
        return _kind(base[1], {other: text for other, text in own_types.items() if other != own_name})
    return next((kind for kind, pattern in _KINDS.items() if re.match(pattern, name)), name or "any")


def _foreign_key(each: Description, keys: Mapping[TableKey | None, list[str]], home: str) -> Description:
    assert each.refers_to
    columns, target, references = each.refers_to[:3]
    name = target[1] if target[0] == home else ".".join(target)
    definition = f"{_listed(columns)} REFERENCES {name.lower()} {_listed(references or keys.get(target, ()))}"
    return Description("foreign key", each.schema, "", definition, each.table)


def _lower(names: Sequence[str]) -> list[str]:
    return [name.lower() for name in names]


def _listed(names: Sequence[str]) -> str:
    return f"({', '.join(_lower(names))})"
