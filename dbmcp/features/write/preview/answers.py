"""A dry run's `changes` and `summary`, with their masks."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from dbmcp.access.view import CallerView, StandIn
from dbmcp.engine.changes.contract import LiveRelation
from dbmcp.engine.changes.model import Pair, Row
from dbmcp.features.write.preview.change_set import ChangeSet, ShownRows
from dbmcp.features.write.side_effects import Reach
from dbmcp.gate.request import Answer
from dbmcp.results.page import fitting
from dbmcp.results.values import size, to_json
from dbmcp.system.secrets import HIDDEN

_MAX_VALUE_BYTES = 500


def changes(change_set: ChangeSet, reach: Reach, view: CallerView, max_bytes: int, *, compact: bool) -> Answer:
    shown = change_set.shown
    if not shown:
        return {"changesUnknown": change_set.rows_doubt}
    if not view.name(shown.relation):
        return {"changesUnknown": "The catalog does not show its table."}
    masked = view.stand_ins(shown.relation, shown.columns)
    assigned = _assigned(reach, shown.relation)
    entries = []
    for before, after in shown.pairs:
        columns = _key_and_changed(shown, (before, after), masked, assigned) if compact else shown.columns
        entries.append({"before": _row(shown, before, columns, masked), "after": _row(shown, after, columns, masked)})
    return {"changes": fitting(entries, max_bytes)}


def _assigned(reach: Reach, relation: LiveRelation) -> Collection[str]:
    return next(step.columns or () for step in reach.steps if step.key == relation.table.key)


def _key_and_changed(shown: ShownRows, pair: Pair, masked: Collection[str], assigned: Collection[str]) -> Sequence[str]:
    """A masked column is listed if it is set, or its presence would tell whether a guess at its value was right."""
    before, after = pair
    if not shown.key:  # Only its values tell which row it is.
        return shown.columns
    if not before or not after:
        return shown.key
    columns = list(shown.key)
    for name, old, new in zip(shown.columns, before, after, strict=True):
        is_changed = name.lower() in assigned if name in masked else repr(old) != repr(new)
        if is_changed and name not in columns:
            columns.append(name)
    return columns


def _row(shown: ShownRows, row: Row | None, columns: Sequence[str], masked: Mapping[str, StandIn]) -> Answer | None:
    if row is None:
        return None
    values = dict(zip(shown.columns, row, strict=True))
    return {name: masked.get(name, short)(values[name]) for name in columns if name in values}


def short(value: Any) -> Any:
    shown = to_json(value, _MAX_VALUE_BYTES)
    if isinstance(value, bytes) or size(shown) <= 2 * _MAX_VALUE_BYTES:
        return shown
    return f"{str(value)[:_MAX_VALUE_BYTES]}... (cut)"


def summary(change_set: ChangeSet, reach: Reach, view: CallerView, max_bytes: int) -> Answer:
    if change_set.columns is None:
        return {"summaryUnknown": change_set.columns_doubt}
    entries: list[Answer] = []
    for relation, counts in change_set.columns:
        if name := view.name(relation):
            table = {"table": name} if len(change_set.columns) > 1 else {}
            masked = view.stand_ins(relation, list(counts))
            entries += [entry | table for entry in _entries(counts, masked, _assigned(reach, relation))]
    answer: Answer = {"summary": fitting(entries, max_bytes, at_least_one=True)}
    if left_out := len(entries) - len(answer["summary"]):
        answer["summaryLeftOut"] = left_out
    return answer


def _entries(counts: Mapping[str, int], masked: Collection[str], assigned: Collection[str]) -> list[Answer]:
    """A count for a masked column would tell whether a guess at its value was right."""
    entries: list[Answer] = []
    for name, count in counts.items():
        if name not in masked and count:
            entries.append({"column": name, "changed": count})
        elif name in masked and name.lower() in assigned:
            entries.append({"column": name, "changed": HIDDEN})
    return entries
