"""Gets the rows that a write changes: from the write itself if the driver can, or else by a read that is proved."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dbmcp.engine.writes import Capture, CapturesChanges, Change, NotCaptured, Relation, RowWrite
from dbmcp.features.write.own_reads import OwnReads, Row, is_repeatable
from dbmcp.features.write.side_effects import ROWID_NAMES, Reach, Tracer
from dbmcp.gate.gate import Admitted, Gate
from dbmcp.results.rows import Rows
from dbmcp.sql.parameters import Query, bind
from dbmcp.sql.rules import Token
from dbmcp.sql.writes import RowChange, row_change


class Captured(NamedTuple):
    capture: Capture
    relation: Relation
    columns: Sequence[str]


def begin_capture(
    gate: Gate,
    capturer: CapturesChanges | None,
    admitted: Admitted,
    params: Mapping[str, Any],
    tracer: Tracer,
    reach: Reach,
    limit: int,
) -> Captured:
    """Call it inside the transaction, just before the write runs. Raises NotCaptured."""
    statement = admitted.statement
    if not (change := row_change(statement)):
        raise NotCaptured("Only an UPDATE or a DELETE of one table shows its rows.")
    relation = _own_relation(reach)
    table = tracer.columns(relation)
    columns = {column.name.lower() for column in table.columns}
    if _sets_key(change, table.primary_key, columns):
        raise NotCaptured("It sets the primary key, by which a row is found again.")

    def query(tokens: Sequence[Token]) -> Query:
        return bind(statement.sql, tokens, params, statement.rules)

    write = RowWrite(
        change.write.events[0],
        table,
        whole=admitted.query,
        with_list=query(change.with_list) if change.with_list else None,
        body=query(change.body),
        returning=query(change.returning) if change.returning else None,
        filters_by_column=_filters_by_column(change, columns),
        is_repeatable=is_repeatable(statement, change, tracer),
        may_replace=table.key in reach.replacing and change.write.events[0] == "UPDATE",
    )
    if not write.columns:
        raise NotCaptured("The login may not read its table.")
    capture = capturer.capture(write, limit) if capturer else None
    if not capture:
        _check_readable_beforehand(write, reach)
        capture = _ReadBeforehand(OwnReads(gate, statement, params), change, write, limit)
    return Captured(capture, relation, write.columns)


def _own_relation(reach: Reach) -> Relation:
    if not reach.steps or reach.steps[0].via:
        raise NotCaptured("The catalog does not show its table.")
    return reach.steps[0].relation


def _sets_key(change: RowChange, primary_key: Sequence[str], columns: set[str]) -> bool:
    key = {name.lower() for name in primary_key} | (ROWID_NAMES - columns)
    return not key.isdisjoint(change.write.columns or ())


def _check_readable_beforehand(write: RowWrite, reach: Reach) -> None:
    if reach.calls_writer:
        raise NotCaptured("It calls a function that writes, so its rows cannot be read beforehand.")
    if write.may_replace:
        raise NotCaptured("The rows that it replaces cannot be read beforehand.")


def _filters_by_column(change: RowChange, columns: set[str]) -> bool:
    for token in change.condition:
        if token.key == "select":
            break
        if token.kind in ("word", "quoted") and token.name.lower() in columns:
            return True
    return False


class _ReadBeforehand:
    """Reads the rows that the write selects, and afterwards proves by their keys that they are the ones it changed."""

    def __init__(self, reads: OwnReads, change: RowChange, write: RowWrite, limit: int) -> None:
        self.query = write.whole
        self._reads = reads
        self._change = change
        self._write = write
        self._limit = limit
        self._width = len(write.columns)
        table = write.table
        if not table.primary_key and (write.event == "UPDATE" or not write.is_repeatable):
            raise NotCaptured("The table has no primary key, by which a row is found again.")
        keys = [f"{key} AS dbmcp_key{place}" for place, key in enumerate(reads.exactly(table, table.primary_key))]
        self._select_list = ", ".join([*map(reads.quote, write.columns), *keys])

        rows = reads.selected(change, self._select_list, limit + 1)
        self._before = rows[:limit]
        self._selected = len(rows)
        if not keys and len(rows) > limit:
            self._selected = reads.count_selected(change)
        if keys and write.event == "DELETE" and len(self._by_key()) < len(self._before):
            raise NotCaptured("Its rows are not found again by their keys.")

    def _key(self, row: Row) -> str:
        return repr(tuple(row[self._width :]))

    def _by_key(self) -> dict[str, Row]:
        """The rows that have the keys of those that were read beforehand, as they are now."""
        reads, table = self._reads, self._write.table
        only = "ONLY " if self._change.table[0].key == "only" else ""
        query = f"SELECT {self._select_list} FROM {only}{reads.name(table)}"
        keys = [row[self._width :] for row in self._before]
        rows: list[Row] = []
        if reads.can_lock and self._write.event == "UPDATE":
            # Only a locking read has the newest version of a row that the write left as it was.
            # For several keys at once, the engine may scan the table, and so lock all of it.
            for key in keys:
                rows += reads.matching(query, table.primary_key, [key], 2, lock=True)
        else:
            rows = reads.matching(query, table.primary_key, keys, 2 * len(keys))
        found = {self._key(row): row for row in rows}
        if len(found) < len(rows) or not found.keys() <= set(map(self._key, self._before)):
            raise NotCaptured("Its rows cannot be told from others by their keys.")
        return found

    def take_rows(self, result: Rows) -> None:
        """The write runs as it was written."""

    def changes(self, affected: int) -> list[Change]:
        has_key = bool(self._write.table.primary_key)
        found = self._by_key() if has_key else {}
        changes = []
        for before in self._before:
            after = found.get(self._key(before))
            changes.append(Change(before[: self._width], after[: self._width] if after else None))
        expected = min(affected, self._limit + 1) if has_key else affected
        if self._selected != expected or not all(map(self._is_proved, changes)):
            raise NotCaptured("The rows that it changed are not provably the ones that were read just before it.")
        return changes

    def _is_proved(self, change: Change) -> bool:
        """A row that is as it was may have been set to its own values, or not have been selected at all."""
        if self._write.event == "DELETE":
            return change.after is None
        return change.after is not None and (self._write.is_repeatable or repr(change.before) != repr(change.after))
