"""Judges each column of a table's sample, and each field of a collection's."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Column, Table
from dbmcp.features.scan.fields import FieldPath, texts_by_field
from dbmcp.features.scan.judging import Verdict, judge
from dbmcp.features.scan.labels import Label
from dbmcp.features.scan.samples import Values
from dbmcp.results.masking import form_by_look
from dbmcp.settings.mask_forms import Form

_NEVER_PERSONAL = re.compile(r"bool|bit\b|(tiny|small)int|float|double|real|money|uuid|uniqueid|interval|\w*vector|geo")
_BINARY = re.compile(r"\w*(blob|binary|bytea)(?! sub_type (1|text))|image|raw")
_NUMBER = re.compile(r"\w*(int|serial|num|dec)")
_MOMENT = re.compile(r"date|time")


class Finding(NamedTuple):
    table: Table
    column: str  # Of a collection, a field's path.
    verdict: Verdict
    is_masked: bool = False


def columns_to_read(catalog: Catalog, table: Table) -> list[Column]:
    """The other candidates are judged by their names."""
    masked = catalog.masked(table)
    return [column for column in _candidates(table) if column.name not in masked and not _BINARY.match(column.type)]


def _candidates(table: Table) -> list[Column]:
    return [column for column in table.columns if not _NEVER_PERSONAL.match(column.type)]


def in_table(catalog: Catalog, table: Table, values: Values) -> list[Finding]:
    masked = catalog.masked(table)
    findings = []
    for column in _candidates(table):
        if verdict := _judge_column(table, column, values.get(column.name, [])):
            findings.append(Finding(table, column.name, verdict, column.name in masked))
    return findings


def _judge_column(table: Table, column: Column, values: list[Any]) -> Verdict | None:
    fields = texts_by_field(values)
    label = Label(table.name, column.name)
    own = fields.pop((), [])
    verdict = judge(label, own) if own or not fields else None
    if verdict and _can_hold(column, verdict.kind):
        return verdict
    for path, texts in fields.items():
        if verdict := judge(_label_of((table.name, column.name, *path)), texts):
            return Verdict(verdict.kind, f"a field inside it: {verdict.evidence}")
    return None


def _can_hold(column: Column, kind: str) -> bool:
    if _MOMENT.match(column.type):
        return kind == "birth_date"
    if _NUMBER.match(column.type):
        return kind in ("phone", "national_id", "card", "birth_date")
    return not _BINARY.match(column.type) or kind in ("password", "token", "national_id", "card")


def _label_of(path: FieldPath) -> Label:
    """In `name.first` and `address.line1`, the last key alone says too little."""
    holder, name = path[-2:]
    alone = Label(holder, name)
    readings = (alone, Label(holder, f"{name} {holder}"), Label(holder, f"{holder} {name}"))
    is_part = name.lower() in ("first", "middle", "last", "given", "family", "line1", "line2", "number")
    return next((label for label in readings if label.kinds), alone) if is_part else alone


def in_collection(table: Table, documents: list[Any], forms: Collection[Form]) -> list[Finding]:
    """`forms` are those of the source's masks."""
    findings: dict[str, Finding] = {}
    for path, texts in texts_by_field(documents).items():
        is_masked = bool(texts) and all(form_by_look(text, forms) for text in texts)
        if verdict := judge(_label_of((table.name, *path)), [] if is_masked else texts):
            field = ".".join(path).partition(".*")[0]  # The whole object, as its keys are data too.
            findings.setdefault(field, Finding(table, field, verdict, is_masked))
    return list(findings.values())
