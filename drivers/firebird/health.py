"""Firebird's health checks, from its RDB$ and MON$ tables. It indexes every foreign key by itself."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

from dbmcp.plugin import Table
from dbmcp.plugin.health import Findings, Unseen

from .. import health_rules as rules
from ..health_rules import Session
from ..health_schema import IndexFacts, SchemaCheckup

_LARGEST = {7: ("smallint", 2**15 - 1), 8: ("integer", 2**31 - 1), 16: ("bigint", 2**63 - 1)}
_INDEXES = """
    SELECT trim(trailing from i.rdb$relation_name), trim(trailing from i.rdb$index_name),
        trim(trailing from s.rdb$field_name), i.rdb$expression_source, coalesce(i.rdb$unique_flag, 0),
        coalesce(i.rdb$index_type, 0), coalesce(i.rdb$index_inactive, 0), trim(k.rdb$constraint_type), {condition}
    FROM rdb$indices i LEFT JOIN rdb$index_segments s ON s.rdb$index_name = i.rdb$index_name
    LEFT JOIN rdb$relation_constraints k ON k.rdb$index_name = i.rdb$index_name
    WHERE coalesce(i.rdb$system_flag, 0) = 0 ORDER BY 1, 2, s.rdb$field_position
"""
_HAS_CONDITIONS = """
    SELECT 1 FROM rdb$relation_fields
    WHERE rdb$relation_name = 'RDB$INDICES' AND rdb$field_name = 'RDB$CONDITION_SOURCE'
"""
_IDENTITIES = """
    SELECT trim(trailing from c.rdb$relation_name), trim(trailing from c.rdb$field_name),
        trim(trailing from c.rdb$generator_name), f.rdb$field_type
    FROM rdb$relation_fields c JOIN rdb$fields f ON f.rdb$field_name = c.rdb$field_source
    WHERE c.rdb$generator_name IS NOT NULL
"""
_SEQUENCES = "SELECT trim(trailing from rdb$generator_name) FROM rdb$generators WHERE coalesce(rdb$system_flag, 0) = 0"
# A transaction that only reads committed rows keeps no old ones alive.
_TRANSACTIONS = """
    SELECT a.mon$attachment_id, trim(a.mon$user), a.mon$state = 0,
        max(datediff(second FROM t.mon$timestamp TO current_timestamp)),
        (SELECT FIRST 1 s.mon$sql_text FROM mon$statements s
            WHERE s.mon$attachment_id = a.mon$attachment_id AND s.mon$state <> 0)
    FROM mon$attachments a JOIN mon$transactions t ON t.mon$attachment_id = a.mon$attachment_id
    WHERE a.mon$attachment_id <> current_connection AND coalesce(a.mon$system_flag, 0) = 0
        AND NOT (t.mon$read_only = 1 AND t.mon$isolation_mode IN (2, 3))
    GROUP BY a.mon$attachment_id, a.mon$user, a.mon$state
"""
_SEES_EVERYONE = """
    SELECT current_user = 'SYSDBA' OR current_role = 'RDB$ADMIN' OR current_user = rdb$owner_name
    FROM rdb$relations WHERE rdb$relation_name = 'RDB$DATABASE'
"""


class FirebirdCheckup(SchemaCheckup):
    reason_if_absent = "Is not checked on this engine."
    without = frozenset({"unindexed_foreign_keys"})

    def read_indexes(self) -> Sequence[IndexFacts]:
        condition = "i.rdb$condition_source" if self.connection.fetch(_HAS_CONDITIONS) else "NULL"
        found = []
        for (table, name), group in groupby(
            self.connection.fetch(_INDEXES.format(condition=condition)), itemgetter(0, 1)
        ):
            parts = list(group)
            expression, unique, descends, is_inactive, constraint, where = parts[0][3:]
            found.append(
                IndexFacts(
                    ("", table),
                    name,
                    [part[2] for part in parts],
                    [part[2] or expression for part in parts],
                    "" if constraint else f"DROP INDEX {self.quoted(name)};",
                    unique=bool(unique),
                    primary=constraint == "PRIMARY KEY",
                    kind=descends,
                    where=where,
                    valid=not is_inactive,
                )
            )
        return found

    def add_primary_key(self, table: Table, columns: Sequence[str]) -> str:
        """A key's columns must already be NOT NULL."""
        nullable = [each.name for each in table.columns if each.nullable and each.name in columns]
        first = [f"ALTER TABLE {self.quoted(table.name)} ALTER {self.quoted(name)} SET NOT NULL;" for name in nullable]
        return " ".join([*first, super().add_primary_key(table, columns)])

    def invalid_indexes(self) -> Findings:
        for index in (each for each in self.all_indexes() if not each.valid):
            fix = f"ALTER INDEX {self.quoted(index.name)} ACTIVE;"
            yield index.finding("warning", self.index_name(index), "Is inactive, so no query uses it.", fix)

    def long_transactions(self) -> Findings:
        if not self.connection.fetch(_SEES_EVERYONE)[0][0]:
            yield Unseen("Needs the role RDB$ADMIN to see other users' transactions.")
        for number, user, is_idle, seconds, sql in self.connection.fetch(_TRANSACTIONS):
            end = f"DELETE FROM mon$attachments WHERE mon$attachment_id = {number};"
            yield from rules.long_transaction(Session(f"attachment {number}", user, is_idle, sql, end), seconds)

    def sequences(self) -> Findings:
        """Which column a trigger fills from a sequence is not in the catalog, so only identities have a column."""
        for table, column, generator, kind in self.connection.fetch(_IDENTITIES):
            if kind in _LARGEST:
                (kind, limit), name = _LARGEST[kind], self.named(table, column)
                fix = f"ALTER TABLE {self.quoted(table)} ALTER {self.quoted(column)} TYPE BIGINT;"
                is_in_key = any(column in i.columns and not i.drop for i in self.indexes.get(("", table), ()))
                fix = "" if is_in_key or kind == "bigint" else fix  # Firebird changes no type within a key.
                yield from self._running_out(generator, name, limit, f"its type {kind}", fix, table)
        for (name,) in self.connection.fetch(_SEQUENCES):
            yield from self._running_out(name, self.spell(name), 2**63 - 1, "the sequence", "", name)

    def _running_out(self, generator: str, name: str, limit: int, of: str, fix: str, table: str) -> Findings:
        try:
            last = self.connection.fetch(f"SELECT gen_id({self.quoted(generator)}, 0) FROM rdb$database")[0][0]
        except Exception as error:
            if getattr(error, "sqlstate", "") != "28000":
                raise
            yield Unseen("Needs USAGE on the sequences.", [("", table)])
        else:
            yield from rules.running_out(name, 0, abs(last), limit, of, fix, [("", table)])
