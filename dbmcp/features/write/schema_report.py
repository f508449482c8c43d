"""What a dry run says of DDL: its changes, its locks and rewrites, what it breaks, and a form that blocks less.

A field that is not known is left out, so that an empty list always means none.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from dbmcp.catalog.description import RELATIONS, VIEWS, Description
from dbmcp.engine.schemas import Impact, Lock, Trial
from dbmcp.errors import DbmcpError, NotAvailable, SqlError, Timeout
from dbmcp.gate.gate import Gate
from dbmcp.gate.request import Answer
from dbmcp.results.page import fitting
from dbmcp.results.values import size
from dbmcp.schema.breaking import Breaks, lost_names
from dbmcp.schema.comparing import compare, removed
from dbmcp.schema.foreseeing import Forecast, Unforeseeable, is_meant, names_in, resolved
from dbmcp.schema.reading import Schema, schema_reader
from dbmcp.schema.wording import Names, as_answer, entries
from dbmcp.sql.ddl import Action

_T = TypeVar("_T")

_LISTS = ("locks", "rewrites", "breaks", "schemaChanges")  # In the order in which they get room.
_CATALOG_MS = 5000  # Another session's lock can keep even the catalog from being read.
_COUNTS_BYTES = 150


class SchemaReport:
    def __init__(self, gate: Gate, actions: Sequence[Action]) -> None:
        self.gate = gate
        self.actions = actions
        self.side_losses: list[Answer] = []  # For alsoAffects.
        self._warnings: list[str] = []
        connection = gate.connection
        with gate.reading():
            self._path = connection.info().search_path
            self._reader = schema_reader(connection, gate.request.source.driver.title)
            self._schema = Schema((), self._reader.home(), self._reader, connection.rules, self._reader.blind_spot())
            self._locks_by_text = self._reader.foresee(actions, (), Impact()).locks

    def may_block(self, *, reads: bool = False) -> bool:
        locks = self._locks_by_text
        return locks is None or any(lock.blocks_reads or not reads for lock in locks)

    def after_trial(self) -> Callable[[], Trial] | None:
        """Inside the dry run's transaction, after its last statement."""
        is_vague = any(each.says("cascade") or not each.subject.table_key for each in self.actions)
        try:
            return self._reader.after_trial(None if is_vague else names_in(self.actions))
        except Exception as raised:
            self._note_failure(raised, (SqlError, NotAvailable))
            return None

    def _note_failure(self, raised: Exception, kinds: tuple[type[DbmcpError], ...]) -> None:
        error = self.gate.connection.translate(raised) or raised
        if not isinstance(error, kinds) or self.gate.request.call.is_over:
            raise raised
        self._warnings.append(f"The catalog could not be read: {error.message[:200]}")

    def _reading(self, read: Callable[[], _T], most_ms: int | None = None) -> _T | None:
        remaining_ms = self.gate.request.call.remaining_ms()
        try:
            with self.gate.reading(min(most_ms or remaining_ms, remaining_ms)):
                return read()
        except Exception as raised:
            self._note_failure(raised, (SqlError, NotAvailable, Timeout))
            return None

    def foreseen(self, warning: str) -> Answer:
        self._warnings = [warning]
        most_ms = min(_CATALOG_MS, self.gate.request.call.remaining_ms() // 2 + 1)
        found = self._reading(self._foreseen, most_ms if warning else self.gate.request.options.lock_timeout)
        return self._fitted({"tried": False}, found or {}, 0)

    def _foreseen(self) -> Answer:
        before = self._schema.having(self._reader.describe(names_in(self.actions)))
        actions = self.actions = resolved(self.actions, before.objects, self._path)
        forecast = Forecast(before)
        try:
            for action in actions:
                forecast.apply(action)
        except Unforeseeable as reason:
            self._warnings.append(str(reason))
            return {}
        changes = self._changes(before, before.having(forecast.objects), is_whole=True)
        if self.side_losses:
            changes["alsoAffects"] = self.side_losses
        return changes | self._impact(self._reader.foresee(actions, before.objects, Impact()), before)

    def tried(self, finish: Callable[[], Trial] | None, used_bytes: int) -> Answer:
        found = self._reading(lambda: self._tried(finish())) if finish else None
        return self._fitted({"tried": True}, found or {}, used_bytes)

    def _tried(self, trial: Trial) -> Answer:
        before = self._schema.having(trial.before)
        self.actions = resolved(self.actions, trial.before, self._path)
        impact = self._reader.foresee(self.actions, trial.before, trial.impact)
        emptied = {each.subject.table_key for each in self.actions if each.words.startswith("truncate")}
        if impact.rewrites and emptied and all(each.verb == "keep" for each in self.actions):
            impact = impact._replace(rewrites=[])  # A new and empty file is no rewrite.
        changes = self._changes(before, before.having(trial.after), is_whole=False)
        return changes | self._impact(impact, before)

    def _changes(self, before: Schema, after: Schema, *, is_whole: bool) -> Answer:
        """Unless it `is_whole`, `before` may lack the code that names what goes."""
        differences = compare(before, after, exact=True).differences
        gone = removed(differences)
        self.side_losses = _side_losses(gone, self.actions, Names(before))
        answer: Answer = {"schemaChanges": list(map(as_answer, entries(differences, before, after)))}
        if not (lost := lost_names(gone, after.objects)):
            return answer | {"breaks": []}
        newly_lost = list(lost)
        while newly_lost:
            if not is_whole:
                names = {name.lower() for each in lost for name in (each.name, each.table) if name}
                before = before.having(self._reader.describe(names))
            breaks = Breaks(before, after.objects, gone, self.actions)
            users = breaks.of(lost)
            # A view that breaks is lost to those that are built on it.
            newly_lost = [each for each in users if each.type in VIEWS and each not in lost]
            lost += newly_lost
        names_of = Names(before)
        broken = [{"type": each.type, "name": names_of.of(each)} for each in users]
        if doubt := breaks.uses.doubt(before.blind_spot):
            self._warnings.append(f"More may break. {doubt}")
        return answer | ({"breaks": broken} if broken or not doubt else {})

    @staticmethod
    def _impact(impact: Impact, schema: Schema) -> Answer:
        names = Names(schema)
        answer: Answer = {}
        if impact.locks is not None:
            answer["locks"] = [_lock(lock, names) for lock in impact.locks]
        if impact.rewrites is not None:
            answer["rewrites"] = list(map(names.table, impact.rewrites))
        return answer | {key: text for key, text in (("algorithm", impact.algorithm), ("hint", impact.hint)) if text}

    def _fitted(self, answer: Answer, found: Answer, used_bytes: int) -> Answer:
        if unknown := [key for key in _LISTS if key not in found]:
            self._warnings.append(f"Not known: {', '.join(unknown)}.")
        if warning := " ".join(filter(None, self._warnings)):
            answer["warning"] = warning
        remaining_bytes = self.gate.request.answer_bytes - used_bytes - _COUNTS_BYTES
        answer |= {
            key: found[key] for key in ("algorithm", "hint") if 0 < len(found.get(key, "")) < remaining_bytes // 2
        }
        lists: Answer = {}
        for key in (key for key in ("alsoAffects", *_LISTS) if key in found):
            room = remaining_bytes - size(answer) - size(lists)
            lists[key] = fitting(found[key], room if key == _LISTS[-1] else room // 3, at_least_one=True)
            if left_out := len(found[key]) - len(lists[key]):
                answer |= {"truncated": True, f"{key}LeftOut": left_out}
        return answer | lists


def add_report(answer: Answer, report: SchemaReport, finish: Callable[[], Trial] | None) -> Answer:
    """Of several statements, it tells what they do together. What goes unnamed is laid to the first that drops."""
    reserved_bytes = report.gate.request.answer_bytes // 4
    fields = report.tried(finish, size(answer) + reserved_bytes)
    if report.side_losses:
        results = answer.get("results", [answer])
        keys = [{token.key for token in each.statement.tokens} for each in report.gate.statements]
        ranks = [("drop" not in own, "cascade" not in own) for own in keys]
        result = results[min(ranks.index(min(ranks)), len(results) - 1)] if results else answer
        shown = fitting(report.side_losses, reserved_bytes, at_least_one=True)
        result["alsoAffects"] = [*result.get("alsoAffects", ()), *shown]
        if left_out := len(report.side_losses) - len(shown):
            result["alsoAffectsLeftOut"] = result.get("alsoAffectsLeftOut", 0) + left_out
        for each in (result, answer):
            each.pop("rowsAffected", None)
    return answer | fields


def _lock(lock: Lock, names: Names) -> Answer:
    blocks = "reads and writes" if lock.blocks_reads else "writes"
    entry = {"table": names.table(lock.table), "mode": lock.mode, "blocks": blocks}
    return entry | ({"note": lock.note} if lock.note else {})


def _side_losses(gone: Sequence[Description], actions: Sequence[Action], names: Names) -> list[Answer]:
    """The tables that a DROP removes or changes in a way that it does not name."""
    if not any(action.verb == "drop" for action in actions):
        return []
    named = [action.subject for action in actions if action.verb in ("drop", "rename", "replace")]
    tables_gone = {each.table_key for each in gone if each.type in RELATIONS}
    losses = []
    for each in gone:
        if not each.table_key or (each.table and each.table_key in tables_gone):
            continue
        if any(is_meant(subject, each) for subject in named) or (each.definition or "").startswith("PARTITION OF"):
            continue
        losses.append({"table": names.table(each.table_key), "via": f"DROP, which removes {_what(each)}"})
    return losses


def _what(each: Description) -> str:
    if each.type in RELATIONS:
        return f"this {each.type}"
    if each.refers_to:
        return f"its foreign key to {each.refers_to.target[1]}"
    return f"its {each.type} {each.name}".strip()
