"""PostgreSQL's health check of sequences, which end at their own limit or at that of a column that they fill."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from dbmcp.plugin import TableKey
from dbmcp.plugin.health import Findings, Unseen

from .. import health_rules as rules
from .catalog import CLASSES
from .health_schema import THIS_DATABASE, USER_SCHEMAS, SchemaChecks

_BATCH = 100  # Each sequence that is read takes a place in the server's table of locks, until its batch ends.
_LARGEST = {"smallint": 2**15 - 1, "integer": 2**31 - 1, "bigint": 2**63 - 1}
# The columns that own a sequence or have it in their default, and then those that refer to them.
_COLUMNS = f"""
    WITH filled(sequence, relation, number) AS (
        SELECT objid, refobjid, refobjsubid FROM pg_catalog.pg_depend JOIN pg_catalog.pg_class s ON s.oid = objid
        WHERE classid = 'pg_catalog.pg_class'::regclass AND refclassid = classid AND refobjsubid > 0 AND relkind = 'S'
        UNION SELECT refobjid, adrelid, adnum FROM pg_catalog.pg_depend JOIN pg_catalog.pg_attrdef d ON d.oid = objid
        WHERE classid = 'pg_catalog.pg_attrdef'::regclass AND refclassid = 'pg_catalog.pg_class'::regclass
            AND refobjsubid = 0
    ), reached AS (
        SELECT *, true AS is_filled FROM filled
        UNION SELECT sequence, conrelid, own, false FROM filled JOIN (
            SELECT conrelid, confrelid, unnest(conkey) AS own, unnest(confkey) AS other
            FROM pg_catalog.pg_constraint WHERE contype = 'f'
        ) keys ON (confrelid, other) = (relation, number)
    )
    SELECT sequence, TEXT(nspname), TEXT(relname), TEXT(attname),
        format_type(coalesce(nullif(typbasetype, 0), t.oid), NULL), is_filled
    FROM reached JOIN ({CLASSES}) ON c.oid = relation
    JOIN pg_catalog.pg_attribute ON (attrelid, attnum) = (relation, number) AND attinhcount = 0
    JOIN pg_catalog.pg_type t ON t.oid = atttypid
"""


class _Sequence(NamedTuple):
    oid: int
    schema: str
    name: str
    may_select: bool
    may_use: bool
    is_locked: bool
    kind: str
    step: int
    smallest: int
    largest: int
    cycles: bool

    @property
    def rises(self) -> bool:
        return self.step > 0

    @property
    def first(self) -> int:
        return self.smallest if self.rises else self.largest

    @property
    def limit(self) -> int:
        return self.largest if self.rises else self.smallest

    @property
    def ends_with_type(self) -> bool:
        return self.kind != "bigint" and self.limit == self.end_of(self.kind)

    def end_of(self, kind: str) -> int:
        """The last value of an integer type, in the sequence's direction."""
        return _LARGEST[kind] if self.rises else -_LARGEST[kind] - 1

    def outgrows(self, kind: str) -> bool:
        """Whether a column of this type is full before the sequence ends, or just as it does."""
        if kind not in ("smallint", "integer"):
            return False
        end = self.end_of(kind)
        return abs(end) < abs(self.limit) or (end == self.limit and not self.cycles)


class _Column(NamedTuple):
    table: TableKey
    name: str
    kind: str
    is_filled: bool


class SequenceChecks(SchemaChecks):
    def sequences(self) -> Findings:
        columns, sequences = self.connection.together(self._columns, self._sequences)
        readable = {}
        for sequence in sequences:
            tables = [each.table for each in columns[sequence.oid] if each.is_filled] or [sequence[1:3]]
            if not (sequence.may_select or sequence.may_use):
                yield Unseen("Needs SELECT on the sequences.", tables)
            elif sequence.is_locked:
                yield Unseen("Another session has locked a sequence. Try again.", tables)
            else:
                readable[sequence.oid] = sequence, tables
        for oid, last, *limits in self._positions([sequence for sequence, _ in readable.values()]):
            sequence, tables = readable[oid]
            if last is not None:
                yield from self._judge(_Sequence._make([*sequence[:7], *limits]), last, columns[oid], tables)

    def _columns(self) -> Mapping[int, Sequence[_Column]]:
        # Right after a migration the catalog's own statistics are stale, and loops would then take quadratic time.
        loops = "SET LOCAL enable_nestloop"
        rows = self._fetch_between(f"{loops} = off", self.with_texts(_COLUMNS), f"{loops} = DEFAULT")
        columns = defaultdict(list)
        for oid, schema, table, *column in rows:
            columns[oid].append(_Column((schema, table), *column))
        return columns

    def _sequences(self) -> list[_Sequence]:
        """A standby has no values of an unlogged one."""
        limits = "format_type(seqtypid, NULL), seqincrement, seqmin, seqmax, seqcycle"
        rows = self.fetch(f"""
            SELECT c.oid, TEXT(nspname), TEXT(relname),
                has_schema_privilege(n.oid, 'USAGE') AND has_sequence_privilege(c.oid, 'SELECT'),
                {self.since(10, "has_sequence_privilege(c.oid, 'SELECT, USAGE')", "false")},
                c.oid IN (SELECT relation FROM pg_catalog.pg_locks WHERE database = {THIS_DATABASE}
                    AND locktype = 'relation' AND mode IN ('AccessExclusiveLock', 'ShareRowExclusiveLock')),
                {self.since(10, limits, "'bigint'::text, 0, 0, 0, false")}
            FROM {CLASSES} {self.since(10, "JOIN pg_catalog.pg_sequence ON seqrelid = c.oid", "")}
            WHERE relkind = 'S' AND {USER_SCHEMAS} AND (relpersistence = 'p' OR NOT pg_is_in_recovery())
        """)
        return list(map(_Sequence._make, rows))

    def _positions(self, sequences: Sequence[_Sequence]) -> Iterator[Sequence[int]]:
        readers = []
        for start in range(0, len(sequences), _BATCH):
            sql = " UNION ALL ".join(map(self._read, sequences[start : start + _BATCH]))
            savepoint = f"SAVEPOINT dbmcp_health_{start}"
            readers.append(partial(self._fetch_between, savepoint, sql, f"ROLLBACK TO {savepoint}"))
        for rows in self.connection.together(*readers):
            yield from rows

    def _fetch_between(self, before: str, sql: str, after: str) -> list[Sequence[Any]]:
        """They go in one round trip, and so in one transaction."""
        fetch = self.connection.fetch
        rows: list[Sequence[Any]] = self.connection.together(
            partial(fetch, before), partial(self.reader.fetch, sql), partial(fetch, after)
        )[1]
        return rows

    def _read(self, sequence: _Sequence) -> str:
        """The function needs fewer rights, but knows nothing of a sequence that was restarted and not used since."""
        limits = ", ".join(map(str, sequence[7:]))
        if not sequence.may_select or "\ufffd" in sequence.schema + sequence.name:
            return f"SELECT {sequence.oid}, pg_sequence_last_value({sequence.oid}::oid), {limits}"
        limits = self.since(10, limits, "increment_by, min_value, max_value, is_cycled")
        return f"SELECT {sequence.oid}, last_value, {limits} FROM {self.quoted(sequence.schema, sequence.name)}"

    def _judge(self, sequence: _Sequence, last: int, columns: Sequence[_Column], tables: list[TableKey]) -> Findings:
        name = self.named(sequence.schema, sequence.name)
        first, limit = sequence.first, sequence.limit
        is_reported = sequence.cycles
        for column in columns:
            if not sequence.outgrows(column.kind):
                continue
            end = sequence.end_of(column.kind)
            fix = self._widen_column(sequence, column)
            holder = f"the {column.kind} column {self.named(*column.table, column.name)}"
            start = max(first, -end - 1) if sequence.rises else min(first, -end - 1)
            for finding in rules.running_out(name, start, last, end, holder, fix, [column.table, *tables]):
                is_reported |= column.is_filled
                yield finding._replace(columns=[column.name])
        if not is_reported:
            fix = "" if limit == sequence.end_of("bigint") else self._widen_sequence(sequence)
            yield from rules.running_out(name, first, last, limit, "the sequence", fix, tables)

    def _widen_column(self, sequence: _Sequence, column: _Column) -> str:
        fix = f"ALTER TABLE {self.quoted(*column.table)} ALTER {self.quoted(column.name)} TYPE bigint;"
        if column.is_filled and sequence.ends_with_type:
            fix += f" {self._widen_sequence(sequence)}"
        return fix

    def _widen_sequence(self, sequence: _Sequence) -> str:
        fix = f"ALTER SEQUENCE {self.quoted(sequence.schema, sequence.name)}"
        if sequence.kind != "bigint":
            fix += " AS bigint"
        if not sequence.ends_with_type:
            fix += " NO MAXVALUE" if sequence.rises else " NO MINVALUE"
        return f"{fix};"
