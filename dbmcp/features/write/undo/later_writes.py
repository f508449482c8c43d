"""Finds what any caller has written since a record, so that an undo's conflict cannot confirm a guess.

Whoever may write a masked column could overwrite it with a guess, and then see whether an earlier write of the row can
still be undone. So on a table with masked columns, a later write is a conflict whatever values it has left.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dbmcp.catalog.model import TableKey
from dbmcp.engine.changes.model import Values
from dbmcp.features.write.undo.journal import Journal
from dbmcp.features.write.undo.record import Damaged, Header, Record, Summary, read_header, read_record, read_summary
from dbmcp.system.files import open_to_read


class _Write(NamedTuple):
    path: Path
    header: Header
    summary: Summary


class LaterWrites(NamedTuple):
    rows: set[tuple[TableKey, Values]]
    may_reach_any_row: bool  # One of them has not said which rows it matched, or the record itself has not.


def later_writes(journal: Journal, record: Record, tables: Collection[TableKey]) -> LaterWrites:
    """Those of these tables, but for the ones that have been undone."""
    database, since = record.header.origin.database, record.summary.sealed
    for note in journal.unrecorded_since(since):
        if note.database in (None, database) and (note.tables is None or not set(note.tables).isdisjoint(tables)):
            return LaterWrites(set(), may_reach_any_row=True)
    rows: set[tuple[TableKey, Values]] = set()
    for write in _in_force(journal, record):
        written = {*write.summary.tables, *write.summary.compared}.intersection(tables)
        if not written.isdisjoint([*write.summary.compared, *record.summary.compared]):
            return LaterWrites(set(), may_reach_any_row=True)
        try:
            rows.update(_rows_of(write.path) if written else ())
        except (Damaged, OSError):
            return LaterWrites(set(), may_reach_any_row=True)
    return LaterWrites(rows, may_reach_any_row=False)


def _in_force(journal: Journal, record: Record) -> Iterator[_Write]:
    """A write and its undo cancel out, and the undo of that undo stands for the write again."""
    later: dict[str, _Write] = {}
    for path in journal.everyones_since(record.summary.sealed):
        with suppress(Damaged, OSError), open_to_read(path) as file:
            header, summary = read_header(file), read_summary(file)
            if header.origin.database == record.header.origin.database and summary.sealed > record.summary.sealed:
                later[header.id] = _Write(path, header, summary)
    for write in later.values():
        if write.path.suffix == ".undone":
            continue
        is_in_force, undone = True, later.get(write.header.undoes or "")
        while undone:
            is_in_force, undone = not is_in_force, later.get(undone.header.undoes or "")
        if is_in_force:
            yield write


def _rows_of(path: Path) -> Iterator[tuple[TableKey, Values]]:
    with open_to_read(path) as file:
        steps = read_record(file).steps
    for step in steps:
        for layout, pairs in step.items():
            yield from ((layout.table, layout.key_of(row)) for pair in pairs for row in pair if row)
