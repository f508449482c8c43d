"""ClickHouse as its embedded build chDB, through clickhouse-connect. No server can be installed."""

import re
import time
from contextlib import closing
from typing import ClassVar

from tests.support.engine import ROWS, Database, Engine, Gap, wrong_answer
from tests.support.programs import Missing

_NO_KEYS = "ClickHouse has no unique keys and no foreign keys"
_NO_ROLLBACK = Gap("ClickHouse has no transactions", wrong_answer("cannot be undone on this engine"))
_UPDATABLE = "SETTINGS enable_block_number_column = 1, enable_block_offset_column = 1"


class ClickHouseDatabase(Database):
    def run(self, *statements):
        with closing(self.engine.connect(self.name)) as client:
            for statement in map(self.engine.adapt, statements):
                rows = client.query(statement).result_rows if statement.startswith("SELECT") else []
                if not statement.startswith("SELECT"):
                    client.command(statement)
        return [tuple(row) for row in rows]

    def refill(self):
        inserts = [f"INSERT INTO {table} VALUES {', '.join(map(_tuple, rows))}" for table, rows in ROWS.items()]
        self.run(*(f"TRUNCATE TABLE {table}" for table in ROWS), *inserts)


def _tuple(row):
    return f"({', '.join(map(repr, row))})"


class ClickHouse(Engine):
    name = "clickhouse"
    driver_id = "ClickHouse"
    only_in = ("contract",)
    cannot: ClassVar = {
        "text_lengths": Gap("ClickHouse does not keep a VARCHAR's length", wrong_answer("None == 50")),
        "test_describe_keys_and_indexes": Gap(_NO_KEYS, wrong_answer(r"\[\] == \['id'\]")),
        "test_describe_on_delete": Gap(_NO_KEYS, IndexError),
        "test_search_includes_the_tables_that_link_the_matches": Gap(_NO_KEYS, wrong_answer("orders.customer_id")),
        "test_two_columns_of_one_name_are_both_kept": Gap("ClickHouse names the second o.id", wrong_answer("o.id")),
        "undoable_ddl": _NO_ROLLBACK,
        "test_a_masked_value_is_in_no_profile_sample_preview_or_error": _NO_ROLLBACK,
        "test_a_batch_commits_together_or_not_at_all": _NO_ROLLBACK,
        "test_a_count_over_the_limit_is_undone": _NO_ROLLBACK,
        "test_expect_rows": _NO_ROLLBACK,
        "test_a_dry_run_shows_rows_before_and_after": _NO_ROLLBACK,
        "test_a_dry_run_names_the_cascades": _NO_ROLLBACK,
    }

    def __init__(self, folder):
        try:
            import chdb  # noqa: F401
            import clickhouse_connect
        except ImportError:
            raise Missing("chdb is not installed: pip install chdb clickhouse-connect") from None
        super().__init__(folder)
        self._library = clickhouse_connect

    def create(self, name):
        self.connect(name).close()
        return f"clickhousedb:///?interface=chdb&path={self.folder / name}"

    def connect(self, name):
        """A server lets go of the folder only after it has answered."""
        for _ in range(600):
            try:
                settings = {"async_insert": 0}
                return self._library.get_client(interface="chdb", path=str(self.folder / name), settings=settings)
            except self._library.driver.exceptions.ProgrammingError:
                time.sleep(0.05)
        raise AssertionError("The folder stays locked.")

    def empty_database(self):
        database = super().empty_database()
        return ClickHouseDatabase(self, database.name, database.conn)

    def adapt(self, statement):
        if statement.startswith("CREATE INDEX orders_by_status"):
            return "ALTER TABLE orders ADD INDEX orders_by_status status TYPE set(0)"
        if not statement.startswith("CREATE TABLE") or "ENGINE" in statement:
            return statement
        keys = r", (PRIMARY|FOREIGN) KEY \([^)]*\)( REFERENCES \w+ \(\w+\))?( ON DELETE CASCADE)?| PRIMARY KEY| UNIQUE"
        may_be_null = r" (INTEGER|VARCHAR\(\d+\)|DECIMAL\(10,2\))(?! NOT NULL)"
        plain = re.sub(may_be_null, r" \1 NULL", re.sub(keys, "", statement))
        return f"{plain} ENGINE = MergeTree ORDER BY tuple() {_UPDATABLE}"


ENGINES = [ClickHouse]
