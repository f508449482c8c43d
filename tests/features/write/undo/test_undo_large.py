"""Undo of values that are larger than the engines' packets, and of long chains of rows."""

import pytest

from tests.features.write.test_write_reach import database_with
from tests.support.undo import small_packets, undoing

DIGESTS = "SELECT id, sha2(data, 256), sha2(words, 256) FROM t ORDER BY id"


@pytest.mark.engines("mariadb", "mysql")
def test_values_whose_literals_outgrow_the_packet_come_back(engine, session, tmp_path):
    database = database_with(
        engine,
        "CREATE TABLE t (id INT PRIMARY KEY, data LONGBLOB, words LONGTEXT)",
        "INSERT INTO t VALUES (1, repeat(x'00ff', 4200000), NULL), (2, x'01', repeat('''', 9000000))",
    )
    server, before = undoing(session, database, tmp_path, "--timeout", 120_000), database.run(DIGESTS)
    for sql in ("DELETE FROM t", "UPDATE t SET data = NULL, words = ''"):
        record = server.ok("run_statement", sql=sql)["undoId"]
        assert server.ok("undo", id=record)["restored"] == 2
        assert database.run(DIGESTS) == before


@pytest.mark.engines("mariadb", "mysql")
def test_a_value_that_is_itself_over_the_packet_is_not_overwritten(engine, session, tmp_path):
    database = database_with(
        engine,
        "CREATE TABLE t (id INT PRIMARY KEY, data LONGBLOB, words LONGTEXT CHARACTER SET koi8r)",
        "INSERT INTO t VALUES (1, repeat('x', 1100000), 'a'), (2, NULL, repeat('y', 1100000))",
    )
    before = database.run(DIGESTS)
    with small_packets(engine):
        server = undoing(session, database, tmp_path)
        for sql in ("DELETE FROM t WHERE id = 1", "UPDATE t SET data = '' WHERE id = 1", "DELETE FROM t WHERE id = 2"):
            assert "max_allowed_packet" in server.fails("refused", "run_statement", sql=sql)["message"]
        server.ok("undo", id=server.ok("run_statement", sql="UPDATE t SET words = 'b' WHERE id = 1")["undoId"])
    assert database.run(DIGESTS) == before


@pytest.mark.engines("postgresql")
def test_a_long_chain_is_read_in_one_query(engine, session, tmp_path):
    database = database_with(
        engine,
        "CREATE TABLE t (id INT PRIMARY KEY, up INT REFERENCES t ON DELETE CASCADE)",
        "CREATE INDEX ON t (up)",
        "INSERT INTO t SELECT n, nullif(n - 1, 0) FROM generate_series(1, 1500) n",
        "CREATE TABLE seen (id INT PRIMARY KEY, scans BIGINT)",
    )
    server = undoing(session, database, tmp_path, "--allow-multi", "--timeout", 120_000)
    count = "INSERT INTO seen SELECT 1, pg_stat_get_xact_numscans('t'::regclass) RETURNING scans"
    answer = server.ok("run_statement", sql=f"DELETE FROM t WHERE id = 1; {count}")
    assert answer["results"][1]["rows"][0]["scans"] < 10  # Of the whole table.
    assert server.ok("undo", id=answer["undoId"])["restored"] == 1501
    assert database.run("SELECT count(*), sum(id - up) FROM t") == [(1500, 1499)]
