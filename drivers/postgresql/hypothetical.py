"""Plans with hypopg's hypothetical indexes.

They belong to the backend, which a pooler hands on as soon as a transaction ends. So all is done in one transaction,
and they are dropped before it ends. If that fails the connection is closed, and a pooler then closes the backend too.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

import psycopg
from psycopg.pq import Escaping, ExecStatus
from psycopg.pq.abc import PGresult

from dbmcp.plugin import Query, SqlConnection, SqlError
from dbmcp.plugin.indexes import NoPlanner, Plan, Proposal

from .indexing import extension_schema
from .preparing import without_values
from .statements import Statements

# Compiling takes longer than planning, and changes no cost.
_SETTINGS = """
    SELECT set_config(name, wanted, true) FROM pg_catalog.pg_settings
    JOIN (VALUES ('jit', 'off'), ('hypopg.enabled', 'on')) AS ours(name, wanted) USING (name)
"""
_MARK, _UNDO = b"SAVEPOINT dbmcp_advice", b"ROLLBACK TO SAVEPOINT dbmcp_advice"
_COST = re.compile(rb"\(cost=[\d.]+\.\.([\d.]+) ")
_HYPOTHETICAL = re.compile(rb"<(\d+)>btree")
_CANNOT_BE_BUILT = ("42", "0A", "22", "54", "XX")  # By the class of error. hypopg's own are internal errors.
_TIDYING_TRIES = 5  # The cancels of a call that is over go on arriving.
_TIDYING_MS = 1000


class HypotheticalPlanner:
    row_cost: float | None = 0.025

    def __init__(self, connection: SqlConnection, statements: Statements, schema: str, longest_ms: int) -> None:
        self._connection, self._statements, self._schema, self._longest_ms = connection, statements, schema, longest_ms
        self._others = [int(oid) for (oid,) in connection.fetch(f"SELECT indexrelid FROM {schema}.hypopg()")]
        self.caveat = "The session has other hypothetical indexes, and the costs count on them." * bool(self._others)
        self._live: dict[Proposal, int] = {}
        self._unbuildable: set[Proposal] = set()
        self._texts: dict[int, tuple[Query, bytes]] = {}
        connection.fetch(_SETTINGS)
        self._run([_MARK])

    def plan(self, query: Query, indexes: Collection[Proposal], timeout_ms: int) -> Plan:
        # Each step begins by undoing the last, which frees its locks and clears its error.
        opening = [_UNDO, b"SET LOCAL statement_timeout = %d" % min(timeout_ms, self._longest_ms or timeout_ms)]
        if id(query) not in self._texts:
            self._run(opening)
            self._texts[id(query)] = query, self._encoded("EXPLAIN " + without_values(self._connection, query).parts[0])
        while not (plan := self._try(opening, self._texts[id(query)][1], set(indexes) - self._unbuildable)):
            pass
        lines = [plan.get_value(row, 0) or b"" for row in range(plan.ntuples)]
        if not (cost := _COST.search(lines[0])):
            raise SqlError("The plan has no cost.")
        oids = set(map(int, _HYPOTHETICAL.findall(b"\n".join(lines))))
        return Plan(float(cost[1]), frozenset(index for index, oid in self._live.items() if oid in oids))

    def _try(self, opening: Sequence[bytes], explain: bytes, wanted: set[Proposal]) -> PGresult | None:
        """In one round trip. None if an index turned out to be one that cannot be built."""
        self._live = {index: oid for index, oid in self._live.items() if index in wanted}
        new = sorted(wanted - self._live.keys(), key=lambda index: (index.size_bytes, index.body))
        before = [*opening, self._dropping(self._live.values())]
        pipeline = self._statements.pipeline
        results = pipeline.run([*before, *map(self._creating, new), explain])
        for result in results[: len(before)]:
            pipeline.checked(result)
        for index, result in zip(new, results[len(before) :], strict=False):
            try:
                self._live[index] = int(pipeline.checked(result).get_value(0, 0) or 0)
            except psycopg.Error as error:
                if not (error.sqlstate or "").startswith(_CANNOT_BE_BUILT):
                    raise
                self._unbuildable.add(index)
                return None
        return pipeline.checked(results[-1])

    def _creating(self, index: Proposal) -> bytes:
        table = ".".join(map(self._connection.rules.quote, index.table.key))
        text = self._encoded(f"CREATE INDEX ON {table} {index.body}")
        literal = bytes(Escaping(self._statements.connection.pgconn).escape_literal(text))
        return self._encoded(f"SELECT indexrelid FROM {self._schema}.hypopg_create_index(") + literal + b")"

    def _dropping(self, kept: Collection[int]) -> bytes:
        """Goes by the server's list, as a cancel may have kept an index's number from us."""
        oids = ",".join(map(str, [*self._others, *kept]))
        return self._encoded(
            f"SELECT {self._schema}.hypopg_drop_index(indexrelid) FROM {self._schema}.hypopg()"
            f" WHERE indexrelid <> ALL ('{{{oids}}}'::oid[])"
        )

    def tidy(self) -> None:
        commands = [_UNDO, b"SET LOCAL statement_timeout = %d" % _TIDYING_MS, self._dropping(())]
        for _ in range(_TIDYING_TRIES):
            with suppress(psycopg.Error):
                if self._statements.pipeline.run(commands)[-1].status == ExecStatus.TUPLES_OK:
                    return
        self._statements.connection.close()

    def _run(self, commands: Sequence[bytes]) -> None:
        for result in self._statements.pipeline.run(commands):
            self._statements.pipeline.checked(result)

    def _encoded(self, sql: str) -> bytes:
        return sql.encode(self._statements.codec)


@contextmanager
def planner(
    connection: SqlConnection, statements: Statements, timeout_ms: int, login_timeout_ms: int
) -> Iterator[HypotheticalPlanner]:
    with connection.reading(timeout_ms):
        if not (schema := extension_schema(connection, "hypopg")):
            raise NoPlanner("With the extension hypopg in this database, the planner would verify the advice.")
        try:
            found = HypotheticalPlanner(connection, statements, schema, login_timeout_ms)
        except psycopg.Error as raised:
            if isinstance(error := connection.translate(raised), SqlError):
                raise NoPlanner(f"hypopg cannot be used: {error.message}.") from None
            raise
        try:
            yield found
        finally:
            found.tidy()
