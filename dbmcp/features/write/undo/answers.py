"""Words what the undo tool says, as far as the policy allows. No value but a key's ever comes from a record."""

from collections import Counter
from collections.abc import Mapping, Sequence

from dbmcp.access.view import CallerView
from dbmcp.engine.changes.model import Field, Layout, Values
from dbmcp.engine.changes.recorder import RowStore
from dbmcp.errors import DbmcpError, RolledBack
from dbmcp.features.write.bounds import rows
from dbmcp.features.write.preview.answers import short
from dbmcp.features.write.undo.record import Header, Record, Summary
from dbmcp.features.write.undo.scope import UndoScope
from dbmcp.gate.client import Question
from dbmcp.gate.gate import Gate
from dbmcp.gate.request import Answer, Request
from dbmcp.results.page import fitting
from dbmcp.sql.lexer import tokenize
from dbmcp.system.secrets import HIDDEN

_MAX_LISTED_SQL = 300
_MAX_KEYS = 5
_FRAME_BYTES = 150

Place = tuple[Layout, Values]  # A row, by its table and its key.


def listed(gate: Gate, view: CallerView, header: Header, summary: Summary) -> Answer:
    sql = header.sql
    if not header.undoes and view.mentions_hidden(sql):
        sql = HIDDEN
    elif not header.undoes and view.has_masks:
        sql = _without_literals(gate, sql)
    shown = sql if len(sql) <= _MAX_LISTED_SQL else f"{sql[:_MAX_LISTED_SQL]}..."
    return {"id": header.id, "time": header.time, "sql": shown, "rows": shown_rows(view, summary)}


def shown_rows(view: CallerView, summary: Summary) -> int:
    """A record's rows, as far as their number tells nothing of a hidden table or of a masked value."""
    if summary.compared:
        return summary.affected
    if view.shows(summary.tables):
        return summary.rows
    if not summary.counts:
        return summary.affected
    return sum(count for table, count in zip(summary.tables, summary.counts, strict=True) if view.shows([table]))


def _without_literals(gate: Gate, sql: str) -> str:
    """Any literal or comment may hold a masked value: the write can be older than the mask."""
    try:
        tokens = tokenize(sql, gate.connection.rules.lexicon)
    except DbmcpError:  # It was cut inside a string.
        return f"{sql.split()[0]} {HIDDEN}"
    text, end = "", 0
    for token in tokens:
        # Some engines take a double-quoted name that they do not know for a string.
        is_value = token.kind in ("string", "number") or (token.kind == "quoted" and _follows_operator(text))
        text += " " * (token.start > end) + (HIDDEN if is_value else sql[token.start : token.end])
        end = token.end
    return text.strip()


def _follows_operator(text: str) -> bool:
    return text.endswith(("=", "<", ">", "|")) or any(word in text.lower() for word in ("values", " in ", " like"))


def listing(request: Request, writes: Sequence[Answer], damaged: Sequence[str], most: int) -> Answer:
    answer: Answer = {"damaged": list(damaged[:_MAX_KEYS])} if damaged else {}
    shown = fitting(writes[:most], request.answer_bytes - _FRAME_BYTES * bool(damaged) - 40)
    return {"writes": shown} | answer | ({"truncated": True} if len(shown) < len(writes) else {})


def outcome(
    request: Request, undo_scope: UndoScope, record: Record, changed_again: Mapping[Layout, Counter[str]]
) -> Answer:
    answer: Answer = {"success": True, "restored": shown_rows(undo_scope.view, record.summary)}
    again = [
        {"table": name, "column": column, "rows": count}
        for layout, columns in changed_again.items()
        if (name := undo_scope.view.name(undo_scope.relations[layout]))
        for column, count in columns.items()
    ]
    if again:
        answer["changedByTriggers"] = fitting(again, request.answer_bytes - _FRAME_BYTES, at_least_one=True)
    return answer


def question(request: Request, write: Answer, trial: Answer) -> Question:
    lines = [
        f"Undo this write of {write['time']} on {request.source.label}?",
        write["sql"],
        f"A dry run put back {rows(trial['restored'])}.",
        *("A trigger sets {table}.{column} again.".format(**each) for each in trial.get("changedByTriggers", ())),
    ]
    return Question("\n\n".join(lines), trial["restored"])


def conflict(
    store: RowStore, undo_scope: UndoScope, changed: Sequence[Place], dependants: Sequence[Place]
) -> RolledBack:
    """Rows of a hidden table are neither named nor counted."""
    shown = {layout for layout, relation in undo_scope.relations.items() if undo_scope.view.name(relation)}
    changed = [place for place in changed if place[0] in shown]
    dependants = [place for place in dependants if place[0] in shown]
    if not changed and not dependants:
        return in_hidden_table()
    text = _conflict_reasons(len(changed), len(dependants))
    error = RolledBack(
        f"{text[0].upper()}{text[1:]}, so nothing was undone.",
        "Undo the later writes first, or correct the rows by hand.",
    )
    places = [*changed, *dependants]
    error.fields |= {
        "conflicts": len(places),
        "keys": [_key(store, undo_scope, *place) for place in places[:_MAX_KEYS]],
    }
    return error


def _conflict_reasons(changed: int, dependants: int) -> str:
    reasons = []
    if changed:
        verb = "has" if changed == 1 else "have"
        reasons.append(f"{rows(changed)} of that write {verb} changed since")
    if dependants:
        reasons.append(f"the undo would cascade to {rows(dependants)} that it did not touch")
    return ", and ".join(reasons)


def in_hidden_table() -> RolledBack:
    return RolledBack("The rows cannot be put back, as it reaches a table that is not available.", "Nothing changed.")


def overwritten() -> RolledBack:
    return RolledBack(
        "A later write may have set a masked column of the same rows, so nothing was undone.",
        "Undo the later writes first. If one has no record, it takes a server without --mask.",
    )


def not_restored(undo_scope: UndoScope, layout: Layout) -> RolledBack:
    return RolledBack(
        f"The database did not take back a row of {undo_scope.name(layout)} exactly as it was.",
        "Nothing changed. A trigger, a policy or a setting may stand in the way.",
    )


def changed_by_trigger(undo_scope: UndoScope, layout: Layout, column: Field) -> RolledBack:
    table = undo_scope.view.name(undo_scope.relations[layout])
    if not table:
        return in_hidden_table()
    return RolledBack(
        f"A trigger gives {table}.{column.name} another value when its row is put back, so nothing was undone.",
        "The record can still be used. Undo it while that trigger is disabled.",
    )


def _key(store: RowStore, undo_scope: UndoScope, layout: Layout, key: Values) -> Answer:
    relation, columns = undo_scope.relations[layout], [layout.fields[place] for place in layout.key]
    table = undo_scope.name(layout)
    masked = undo_scope.view.stand_ins(relation, [column.name for column in columns])
    values = zip(columns, key, strict=True)
    shown = {each.name: masked.get(each.name, short)(store.shown(each, value)) for each, value in values}
    return {"table": table, "key": shown}
