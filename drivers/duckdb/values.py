"""Exact values. The client library rounds or clamps dates, times and intervals, so those are fetched as text."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from duckdb.sqltypes import DuckDBPyType

from dbmcp.plugin import JsonText

from .rules import RULES

_MOMENT = re.compile(r"(?:(\d{4}-\d\d-\d\d) )?(\d\d:\d\d:\d\d)(?:\.(\d+))?(?:([+-]\d\d)(:[\d:]+)?)?")

Reader = Callable[[Any], Any]


class Plan(NamedTuple):
    """How the values of one type are fetched."""

    type: str  # What they are fetched as.
    needs_cast: bool = False
    read: Reader | None = None  # Turns a fetched value that is not NULL into the one to show.


def projection(plans: Sequence[Plan]) -> str | None:
    """The select list that fetches a result without loss; None if it needs none."""
    columns = [
        f"CAST(#{place} AS {plan.type})" if plan.needs_cast else f"#{place}" for place, plan in enumerate(plans, 1)
    ]
    return ", ".join(columns) if any(plan.needs_cast for plan in plans) else None


def converted(rows: Iterator[Sequence[Any]], plans: Sequence[Plan]) -> Iterator[Sequence[Any]]:
    """The rows, with each value read as its column's plan says."""
    readers = [(place, plan.read) for place, plan in enumerate(plans) if plan.read]

    def read_row(fetched: Sequence[Any]) -> list[Any]:
        row = list(fetched)
        for place, read in readers:
            if row[place] is not None:
                row[place] = read(row[place])
        return row

    return map(read_row, rows) if readers else rows


def plan_for(kind: DuckDBPyType) -> Plan:
    """How to fetch the values of a type without loss."""
    name = str(kind)
    if name == "JSON":
        return Plan(name, read=_json)
    if kind.id == "variant":
        return Plan("JSON", True, _json)
    if kind.id.startswith("time"):
        return Plan("VARCHAR", True, _iso)
    if kind.id in ("date", "interval", "geometry"):
        return Plan("VARCHAR", True)
    if kind.id == "float":
        return Plan("VARCHAR", True, float)  # Widening 0.1 to a double would show 0.10000000149011612.
    if kind.id == "bignum":
        return Plan(name, read=_integer)
    if kind.id in ("list", "array", "struct", "tuple", "map", "union"):
        return _nested(kind)
    return Plan(name)


def _nested(kind: DuckDBPyType) -> Plan:
    members = [(key, plan_for(child)) for key, child in kind.children if isinstance(child, DuckDBPyType)]
    needs_cast = any(plan.needs_cast for _, plan in members)
    if kind.id == "union":  # Its value comes without the tag that would say how to read it.
        return Plan("VARCHAR", True) if needs_cast else Plan(str(kind))
    if kind.id in ("struct", "tuple"):
        return _struct(members, needs_cast)
    if kind.id == "map":
        return _map(members[0][1], members[1][1], needs_cast)
    item = members[0][1]
    return Plan(f"{item.type}[]", needs_cast, item.read and (lambda items: [_read(item, each) for each in items]))


def _read(plan: Plan, value: Any) -> Any:
    return plan.read(value) if plan.read and value is not None else value


def _struct(fields: Sequence[tuple[str, Plan]], needs_cast: bool) -> Plan:
    def read(struct: Any) -> Any:
        given = struct.values() if isinstance(struct, dict) else struct
        values = [_read(plan, value) for (_, plan), value in zip(fields, given, strict=True)]
        return dict(zip(struct, values, strict=True)) if fields and fields[0][0] else values

    listed = [f"{RULES.quote(name or f'v{place}')} {plan.type}" for place, (name, plan) in enumerate(fields)]
    return Plan(f"STRUCT({', '.join(listed)})", needs_cast, read)


def _map(key: Plan, value: Plan, needs_cast: bool) -> Plan:
    def read(entries: dict[Any, Any]) -> Any:
        # The library gives two lists where the keys are nested values, which JSON cannot have as keys either.
        if key.type.endswith("]") or key.type.startswith(("STRUCT", "MAP")):
            pairs = zip(entries["key"], entries["value"], strict=True)
            return [{"key": _read(key, name), "value": _read(value, item)} for name, item in pairs]
        return {
            str(name) if key.type == "JSON" else _read(key, name): _read(value, item) for name, item in entries.items()
        }

    return Plan(f"MAP({key.type}, {value.type})", needs_cast, read)


def _iso(text: str) -> str:
    """Infinities, BC dates and years past 9999 stay as the engine wrote them."""
    if len(text) == 19 and text[10] == " " and text[4] == "-":  # The usual form, with whole seconds and no zone.
        return text.replace(" ", "T")
    if not (found := _MOMENT.fullmatch(text)):
        return text
    date, time, fraction, hours, minutes = found.groups()
    fraction = f".{fraction.ljust(6 if len(fraction) <= 6 else 9, '0')}" if fraction else ""
    return (f"{date}T" if date else "") + time + fraction + (hours + (minutes or ":00") if hours else "")


def _integer(text: str) -> int | Decimal:
    return int(text) if len(text) < 40 else Decimal(text)


def _json(text: str) -> str:
    """DuckDB's JSON also takes NaN and trailing commas; such a document is shown as the text that it is."""
    try:
        json.loads(text, parse_int=str, parse_constant=int)
    except (ValueError, RecursionError):
        return text
    return JsonText(text)
