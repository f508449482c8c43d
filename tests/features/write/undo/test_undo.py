"""The undo tool, through the real executable. Each test makes its own tables in a database that the module shares."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import pytest

from tests.engines.postgresql_versions import Newest, Oldest
from tests.features.write.test_confirm import Person
from tests.features.write.test_write_reach import database_with, trigger_function
from tests.support.client import Session, eventually
from tests.support.engine import PLANTED
from tests.support.undo import dump, undoing

EVERY = pytest.mark.engines("pgbouncer", "sqlite", "mariadb")
POSTGRESQL = pytest.mark.engines("pgbouncer")
MYSQL = pytest.mark.engines("mariadb", "mysql")
SQLITE = pytest.mark.engines("sqlite")

_numbers = count()


class Bench:
    """In its SQL, @ stands for a prefix that is the test's own."""

    def __init__(self, database, server):
        self.database, self.server, self.prefix = database, server, f"b{next(_numbers)}_"
        self.kind = database.engine.driver_id
        self._tables = []

    def sql(self, text):
        return text.replace("@", self.prefix)

    def run(self, *statements):
        self._tables += [each.split()[2] for each in statements if each.startswith("CREATE TABLE")]
        return self.database.run(*map(self.sql, statements))

    def state(self):
        return {table: sorted(map(repr, self.run(f"SELECT * FROM {table}"))) for table in self._tables}

    def write(self, sql, **arguments):
        return self.server.ok("run_statement", sql=self.sql(sql), **arguments)

    def round_trip(self, sql, **arguments):
        before = self.state()
        answer = self.write(sql, **arguments)
        assert self.state() != before, sql
        undone = self.server.ok("undo", id=answer["undoId"])
        assert self.state() == before, sql
        return answer | {"restored": undone["restored"]}

    def refused(self, sql, reason):
        before = self.state()
        answer = self.server.fails("refused", "run_statement", sql=self.sql(sql))
        assert reason in answer["message"]
        assert "without_undo" in answer["hint"]
        assert self.state() == before

    def family(self):
        self.run(
            "CREATE TABLE @a (id INT PRIMARY KEY, v VARCHAR(20))",
            "CREATE TABLE @b (id INT PRIMARY KEY, a INT, FOREIGN KEY (a) REFERENCES @a (id) ON DELETE CASCADE)",
            "CREATE TABLE @c (id INT PRIMARY KEY, b INT, FOREIGN KEY (b) REFERENCES @b (id) ON DELETE SET NULL)",
            "INSERT INTO @a VALUES (1, 'one'), (2, 'two')",
            "INSERT INTO @b VALUES (1, 1), (2, 1), (3, 2)",
            "INSERT INTO @c VALUES (1, 1), (2, 2), (3, 2), (4, 3)",
        )

    def trigger(self, name, when, table, body):
        if self.kind == "PG":
            self.run(trigger_function(name, f"{body}; RETURN coalesce(NEW, OLD)"))
            body = f"EXECUTE PROCEDURE {name}()"
        else:
            body = f"BEGIN {body}; END"
        self.run(f"CREATE TRIGGER {name} {when} ON {table} FOR EACH ROW {body}")

    def setting_trigger(self, name, event, table, column, value):
        if self.kind == "SQLite":
            body = f"UPDATE {table} SET {column} = {value} WHERE rowid = NEW.rowid"
            self.trigger(name, f"AFTER {event}", table, body)
        else:
            self.trigger(name, f"BEFORE {event}", table, f"{'SET' * (self.kind == 'MySQL')} NEW.{column} = {value}")

    def numbers(self, table, places):
        self.run("CREATE TABLE @digit (n INT)", f"INSERT INTO @digit VALUES {', '.join(f'({n})' for n in range(10))}")
        value = " + ".join(f"d{place}.n * {10**place}" for place in range(places))
        digits = ", ".join(f"@digit d{place}" for place in range(places))
        self.run(f"INSERT INTO {table} SELECT {value}, 0 FROM {digits}")


@pytest.fixture(scope="module")
def _servers():
    servers = {}
    yield servers
    for _, server in servers.values():
        server.close()


@pytest.fixture
def bench(engine, _servers, tmp_path_factory):
    if engine.name not in _servers:
        database = engine.empty_database()
        folder = tmp_path_factory.mktemp("undo")
        _servers[engine.name] = (
            database,
            undoing(Session, database, folder, "--allow-multi", "--timeout", 120_000, mode="full"),
        )
    return Bench(*_servers[engine.name])


@pytest.mark.engines("pgbouncer", "sqlite", "mariadb", "mysql")
def test_a_write_is_listed_undone_once_and_made_again(bench):
    bench.family()
    before, server = bench.state(), bench.server
    record = bench.write("DELETE FROM @a WHERE id = :id", params={"id": 1})["undoId"]
    after = bench.state()
    listed = server.ok("undo")["writes"][0]
    assert listed == {
        "id": record,
        "time": listed["time"],
        "sql": bench.sql("DELETE FROM @a WHERE id = :id"),
        "rows": 6,
    }
    assert server.ok("undo", id=record, dry_run=True) == {"success": True, "restored": 6, "dryRun": True}
    assert bench.state() == after
    undone = server.ok("undo", id=f" {record.upper()} ")
    assert (undone["restored"], bench.state()) == (6, before)
    assert "already" in server.fails("refused", "undo", id=record)["message"]
    assert [each["id"] for each in server.ok("undo")["writes"] if each["id"] >= record] == [undone["undoId"]]
    server.ok("undo", id=undone["undoId"])
    assert bench.state() == after
    server.fails("not_available", "undo", id="0" * 16)
    server.fails("invalid_argument", "undo", id="../" + record)
    assert "undoId" in bench.round_trip("DELETE FROM @a", without_undo=True)
    assert "undoId" not in bench.write("SELECT 1")


@EVERY
def test_rows_that_changed_since_stop_the_whole_undo(bench):
    bench.family()
    record = bench.write("UPDATE @a SET v = 'new'")["undoId"]
    bench.run("UPDATE @a SET v = 'NEW' WHERE id = 2")
    before = bench.state()
    answer = bench.server.fails("rolled_back", "undo", id=record)
    assert (answer["conflicts"], answer["keys"]) == (1, [{"table": bench.sql("@a"), "key": {"id": 2}}])
    assert bench.state() == before
    bench.run("UPDATE @a SET v = 'new'")
    bench.server.ok("undo", id=record)

    record = bench.write("INSERT INTO @a VALUES (7, 'seven')")["undoId"]
    bench.run("INSERT INTO @b VALUES (70, 7)")
    answer = bench.server.fails("rolled_back", "undo", id=record)
    assert answer["keys"] == [{"table": bench.sql("@b"), "key": {"id": 70}}]

    record = bench.write("DELETE FROM @b WHERE id = 70")["undoId"]
    bench.run("DELETE FROM @a WHERE id = 7")
    assert "foreign key" in bench.server.fails("rolled_back", "undo", id=record)["message"].lower()
    bench.run("ALTER TABLE @b ADD more INT")
    assert "altered" in bench.server.fails("refused", "undo", id=record)["message"]


@EVERY
def test_what_cannot_be_proved_is_refused(bench):
    bench.family()
    bench.run(
        "CREATE TABLE @bag (a INT, FOREIGN KEY (a) REFERENCES @a (id) ON DELETE CASCADE)",
        "INSERT INTO @bag VALUES (2)",
    )
    for sql in ("INSERT INTO @bag VALUES (1)", "DELETE FROM @bag", "UPDATE @a SET v = 'x'; DELETE FROM @a"):
        bench.refused(sql, "no key")
    bench.round_trip("DELETE FROM @a WHERE id = 1")
    bench.refused("DROP TABLE @bag", "DROP")
    bench.trigger("@audit", "AFTER INSERT", "@c", "INSERT INTO @bag VALUES (1)")
    bench.refused("INSERT INTO @c VALUES (9, 1)", "which writes")
    bench.refused("DELETE FROM @c", "Putting its rows back")
    assert "which writes" in bench.write("DELETE FROM @c", dry_run=True)["undoUnavailable"]
    bench.round_trip("UPDATE @c SET b = 1")
    assert bench.write("DELETE FROM @c", without_undo=True) == {"success": True, "category": "dml", "rowsAffected": 4}
    # This one is found out only after its first statement has run, which must not count twice.
    bench.write("UPDATE @b SET id = id + 10; DELETE FROM @a WHERE id = 2", without_undo=True)
    assert bench.run("SELECT id FROM @b ORDER BY 1") == [(11,), (12,)]


@pytest.mark.engines("sqlite")
def test_a_write_of_too_many_rows_is_refused(bench):
    bench.run("CREATE TABLE @t (id INT PRIMARY KEY, v INT)")
    bench.numbers("@t", 5)
    bench.run("INSERT INTO @t VALUES (-1, 0)")
    assert "100,000" in bench.server.fails("refused", "run_statement", sql=bench.sql("DELETE FROM @t"))["message"]
    assert bench.write("DELETE FROM @t WHERE id >= 0")["rowsAffected"] == 100_000
    bench.run("DELETE FROM @t")


@EVERY
def test_a_trigger_that_stamps_its_own_row_is_no_obstacle(bench):
    bench.run("CREATE TABLE @t (id INT PRIMARY KEY, v INT, edits INT)", "INSERT INTO @t VALUES (1, 1, 0), (2, 2, 0)")
    if bench.kind == "SQLite":
        bench.trigger("@stamp", "AFTER UPDATE", "@t", "UPDATE @t SET edits = OLD.edits + 1 WHERE id = NEW.id")
    else:
        bench.trigger("@stamp", "BEFORE UPDATE", "@t", f"{'SET' * (bench.kind == 'MySQL')} NEW.edits = OLD.edits + 1")
    records = [bench.write(sql)["undoId"] for sql in ("UPDATE @t SET v = 5", "UPDATE @t SET v = 6, id = id + 10")]
    for record in reversed(records):
        answer = bench.server.ok("undo", id=record)
        assert answer["changedByTriggers"] == [{"table": bench.sql("@t"), "column": "edits", "rows": 2}]
    assert bench.run("SELECT id, v FROM @t ORDER BY 1") == [(1, 1), (2, 2)]
    bench.run("UPDATE @t SET v = 1 WHERE id = 1")  # Only the stamp shows it.
    assert bench.server.fails("rolled_back", "undo", id=answer["undoId"])["conflicts"] == 1
    bench.round_trip("DELETE FROM @t")


@EVERY
def test_a_value_that_a_trigger_changes_again_stops_the_undo(bench):
    bench.run("CREATE TABLE @t (id INT PRIMARY KEY, pw VARCHAR(90))", "INSERT INTO @t VALUES (1, 'old')")
    hashed = "'#' || NEW.pw" if bench.kind == "SQLite" else "concat('#', NEW.pw)"
    bench.setting_trigger("@hash_new", "INSERT", "@t", "pw", hashed)
    bench.round_trip("DELETE FROM @t")
    bench.setting_trigger("@hash_set", "UPDATE", "@t", "pw", hashed)
    record = bench.write("DELETE FROM @t")["undoId"]
    assert bench.sql("@t.pw") in bench.server.fails("rolled_back", "undo", id=record)["message"]
    assert bench.run("SELECT * FROM @t") == []
    bench.run("DROP TRIGGER @hash_set" + " ON @t" * (bench.kind == "PG"))
    bench.server.ok("undo", id=record)
    assert bench.run("SELECT * FROM @t") == [(1, "old")]


@EVERY
def test_only_a_time_of_modification_may_come_back_changed(bench):
    time, old = "DATETIME" if bench.kind == "MySQL" else "TIMESTAMP", "'2001-02-03 04:05:06'"
    bench.run(f"CREATE TABLE @t (id INT PRIMARY KEY, v INT, geaendert {time}, paid {time}, born {time})")
    bench.run(f"INSERT INTO @t VALUES (1, 1, {old}, {old}, {old})")
    bench.setting_trigger(
        "@a", "UPDATE", "@t", "paid", "CASE WHEN NEW.v = OLD.v THEN NEW.paid ELSE CURRENT_TIMESTAMP END"
    )
    bench.round_trip("UPDATE @t SET v = 2")
    bench.setting_trigger("@b", "UPDATE", "@t", "geaendert", "CURRENT_TIMESTAMP")
    answer = bench.server.ok("undo", id=bench.write("UPDATE @t SET v = 2")["undoId"])
    assert [each["column"] for each in answer["changedByTriggers"]] == ["geaendert"]
    if bench.kind != "SQLite":
        bench.setting_trigger("@c", "INSERT", "@t", "born", "CURRENT_TIMESTAMP")
        bench.setting_trigger("@d", "UPDATE", "@t", "born", "OLD.born")
        record = bench.write("DELETE FROM @t")["undoId"]
        assert "born" in bench.server.fails("rolled_back", "undo", id=record)["message"]


@EVERY
def test_a_delete_is_refused_if_a_trigger_would_give_its_row_another_key(bench):
    bench.family()
    bench.setting_trigger("@keep", "INSERT", "@b", "id", "coalesce(NEW.id, 99)")
    assert "undoUnavailable" not in bench.write("DELETE FROM @a WHERE id = 1", dry_run=True)
    bench.round_trip("DELETE FROM @a WHERE id = 1")
    bench.setting_trigger("@number", "INSERT", "@c", "id", "NEW.id + 100")
    before = bench.state()
    answer = bench.write("DELETE FROM @c WHERE id < 3", dry_run=True)
    assert (answer["rowsAffected"], "its own key" in answer["undoUnavailable"], bench.state()) == (2, True, before)
    bench.refused("DELETE FROM @c WHERE id < 3", "its own key")
    bench.round_trip("UPDATE @c SET b = 1")


@pytest.mark.engines("pgbouncer", "mariadb")
def test_a_function_that_writes_behind_a_view_or_a_default_is_noticed(bench):
    bench.family()
    if bench.kind == "PG":
        bench.run("CREATE FUNCTION @tick() RETURNS int LANGUAGE sql AS 'UPDATE @c SET b = 1; SELECT 7'")
        bench.run("CREATE TABLE @t (id INT PRIMARY KEY, n INT DEFAULT @tick())")
        bench.refused("INSERT INTO @t (id) VALUES (1)", "code")
        bench.round_trip("INSERT INTO @t VALUES (1, 1)")
    else:
        bench.run("CREATE FUNCTION @tick() RETURNS INT BEGIN UPDATE @c SET b = 1; RETURN 7; END")
    bench.run("CREATE VIEW @view AS SELECT @tick() AS n")
    bench.refused("INSERT INTO @a SELECT n, 'x' FROM @view", "code")
    bench.round_trip("INSERT INTO @a SELECT id + 10, v FROM @a")


@pytest.mark.engines("pgbouncer", "sqlite")
def test_a_trigger_that_only_names_its_own_row_is_an_obstacle(bench):
    bench.run("CREATE TABLE @t (id INT PRIMARY KEY, v INT)", "INSERT INTO @t VALUES (1, 1)")

    def fire(condition):
        bench.run("DROP TRIGGER IF EXISTS @late" + " ON @t" * (bench.kind == "PG"))
        bench.run(*["DROP FUNCTION IF EXISTS @late"] * (bench.kind == "PG"), "SELECT 1")
        bench.trigger("@late", "AFTER INSERT", "@t", f"UPDATE @t SET v = v + 1 WHERE {condition}")

    for condition in ("NOT id = NEW.id", "id = NEW.id OR v = 1", "id = NEW.id - 1", "v > 0 /* id = NEW.id */"):
        fire(condition)
        bench.refused("INSERT INTO @t VALUES (2, 2)", "which writes")
    for condition in ('(NEW.id = @t."id")', "(v = 2 OR v = 3) AND (id = new.ID AND v > 0)"):
        fire(condition)
        bench.round_trip("INSERT INTO @t VALUES (2, 2)")


@EVERY
def test_rows_that_refer_to_each_other_and_a_shifted_unique_column(bench):
    boss = "FOREIGN KEY (boss) REFERENCES @staff (id) ON DELETE CASCADE"
    bench.run(
        f"CREATE TABLE @team (id INT PRIMARY KEY, boss INT{f', {boss}' * (bench.kind == 'SQLite')})",
        f"CREATE TABLE @staff (id INT PRIMARY KEY, team INT NOT NULL, boss INT, place INT UNIQUE, {boss},"
        " FOREIGN KEY (team) REFERENCES @team (id) ON DELETE CASCADE)",
        *[f"ALTER TABLE @team ADD {boss}"] * (bench.kind != "SQLite"),
        "INSERT INTO @team VALUES (1, NULL)",
        "INSERT INTO @staff VALUES (1, 1, NULL, 1), (2, 1, 1, 2), (3, 1, 2, 3), (4, 1, 3, 4)",
    )
    bench.round_trip("UPDATE @staff SET place = place - 1" + " ORDER BY place" * (bench.kind == "MySQL"))
    bench.round_trip(
        "; ".join(f"UPDATE @staff SET place = {new} WHERE place = {old}" for old, new in ("19", "21", "92"))
    )
    bench.run("UPDATE @team SET boss = 4", "UPDATE @staff SET boss = 4 WHERE id = 1")
    assert bench.round_trip("DELETE FROM @staff WHERE id = 3")["restored"] == 5


@EVERY
def test_a_dry_run_counts_columns_and_cascades(bench):
    bench.family()
    affected = bench.write("DELETE FROM @a WHERE id = 1", dry_run=True)["alsoAffects"]
    assert [(each["via"], each["rows"]) for each in affected] == [("ON DELETE CASCADE", 2), ("ON DELETE SET NULL", 3)]
    assert bench.write("UPDATE @a SET v = 'one'", dry_run=True)["summary"] == [{"column": "v", "changed": 1}]
    bench.run("CREATE TABLE @t (id INT PRIMARY KEY, v INT)")
    bench.numbers("@t", 2)
    before = bench.state()
    batch = bench.write("UPDATE @t SET v = id % 2, id = id + 100; DELETE FROM @t WHERE v = 1", dry_run=True)["results"]
    assert batch[0]["summary"] == [{"column": "id", "changed": 100}, {"column": "v", "changed": 50}]
    assert (batch[1]["rowsAffected"], bench.state()) == (50, before)


@POSTGRESQL
def test_the_forms_of_postgresql(bench):
    bench.family()
    bench.run(
        "CREATE TABLE @t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, code text UNIQUE,"
        " at timestamptz DEFAULT now())",
        "INSERT INTO @t (code) VALUES ('x'), ('y')",
        "CREATE VIEW @view AS SELECT * FROM @a",
    )
    answer = bench.round_trip("UPDATE @c SET id = id + 10 WHERE id = ANY (:ids) RETURNING *", params={"ids": [4]})
    assert answer["rows"] == [{"id": 14, "b": 3}]
    for sql in (
        "WITH gone AS (DELETE FROM @a WHERE id = 1 RETURNING v) INSERT INTO @t (code) SELECT v FROM gone",
        "WITH n AS (SELECT 1 AS id) UPDATE ONLY public.@a AS x SET (v) = ROW ('z') FROM n WHERE x.id = n.id",
        "INSERT INTO @t AS t (code) VALUES ('x'), ('z') ON CONFLICT (code) DO UPDATE SET at = NULL RETURNING t.id",
        "INSERT INTO @c VALUES (1, 3) ON CONFLICT (id) DO UPDATE SET id = excluded.id, b = excluded.b",
        "INSERT INTO @c VALUES (1, 3) ON CONFLICT (id) DO UPDATE SET id = 99",
        "INSERT INTO @t DEFAULT VALUES",
        "DELETE FROM @b WHERE id IN (SELECT id FROM @b ORDER BY random() LIMIT 1)",
        "UPDATE @view SET v = 'seen' -- a comment",
        "DELETE FROM @t",
    ):
        bench.round_trip(sql)
    bench.refused("UPDATE @t SET id = DEFAULT", "GENERATED ALWAYS")
    bench.trigger("@late", "AFTER INSERT", "@a", "UPDATE @a SET v = 'late' WHERE id = NEW.id")
    bench.round_trip("INSERT INTO @a VALUES (8, 'early')")
    bench.run("CREATE FUNCTION @wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM @c RETURNING 1'")
    bench.refused("SELECT @wipe()", "function that writes")
    record = bench.write("UPDATE @t SET code = code || '!'")["undoId"]
    bench.write("SET TimeZone = 'Asia/Kathmandu'", without_undo=True)
    bench.server.ok("undo", id=record)
    bench.write("RESET TimeZone", without_undo=True)


@pytest.mark.parametrize("version", [Oldest, Newest])
def test_other_versions_of_postgresql(version, start_engine, session, tmp_path):
    database = start_engine(version).empty_database()
    bench = Bench(database, undoing(session, database, tmp_path))
    bench.family()
    for sql in (
        "DELETE FROM @a WHERE id = 1",
        "UPDATE @c SET id = id + 10",
        "INSERT INTO @a VALUES (1, 'x'), (3, 'y') ON CONFLICT (id) DO UPDATE SET v = excluded.v",
    ):
        bench.round_trip(sql)


@MYSQL
def test_the_forms_of_mysql(bench):
    """The table is too large to be compared whole, so each form must be proved by its own rows."""
    bench.family()
    bench.run("CREATE TABLE @t (id INT AUTO_INCREMENT PRIMARY KEY, v INT, code VARCHAR(9) UNIQUE)")
    bench.run("CREATE TABLE @loose (n INT)", "INSERT INTO @loose VALUES (1), (1), (2)")
    bench.numbers("@t (code, v)", 5)
    bench.run("INSERT INTO @t (code) VALUES ('x')")
    bench.state = lambda: bench.run("CHECKSUM TABLE @t, @a, @b, @c")
    for sql in (
        "INSERT INTO @t (v) VALUES (1), (2)",
        "INSERT INTO @t VALUES (NULL, 1, 'new'), (-5, 1, DEFAULT)",
        "INSERT @t SET code = 'X', v = 3 ON DUPLICATE KEY UPDATE v = VALUES(v), id = LAST_INSERT_ID(id)",
        "INSERT INTO @t (code, v) VALUES ('1', 0), ('2', 5), ('new', 5) ON DUPLICATE KEY UPDATE v = VALUES(v)",
        "INSERT INTO @t (code) SELECT concat(id * 3, left(v, id - 1)) FROM @a ON DUPLICATE KEY UPDATE @t.v = 8",
        "INSERT INTO @t (id, v) VALUES (-1 - floor(rand() * 1e9), 77)",
        "INSERT INTO @t (v) VALUES (1); UPDATE @t SET v = 2 WHERE id = LAST_INSERT_ID()",
        "INSERT IGNORE INTO @t (code) VALUES ('x'), ('y')",
        "REPLACE INTO @t (code, v) VALUES ('x', 4), ('y', 4)",
        "UPDATE LOW_PRIORITY @t SET id = -id ORDER BY id LIMIT 3",
        "UPDATE @loose l JOIN @t ON @t.id = l.n JOIN @a x ON x.id = l.n SET code = NULL, x.v = 'both'",
        "DELETE t, @a FROM @t AS t JOIN @a USING (id)",
        "DELETE FROM t USING @t t, @loose WHERE t.id = n",
        "DELETE FROM @t ORDER BY rand() LIMIT 5",
        "UPDATE @t SET v = 9 WHERE id < 500 AND rand() < 0.5 ORDER BY id DESC",
    ):
        bench.round_trip(sql)
    bench.run("CREATE VIEW @view AS SELECT * FROM @t")
    bench.refused("DELETE FROM @view WHERE id = 1", "whole tables")
    bench.run("DROP TABLE @t", "CREATE TABLE @plain (id INT PRIMARY KEY) ENGINE=MyISAM")
    assert (
        "transactions" in bench.server.call("run_statement", sql=bench.sql("INSERT INTO @plain VALUES (1)"))["message"]
    )
    bench.run("DROP TABLE @plain")


@MYSQL
def test_writes_whose_rows_cannot_be_foretold_on_mysql(bench):
    bench.family()
    bench.run(
        "CREATE TABLE @t (id CHAR(36) PRIMARY KEY DEFAULT (uuid()), code INT UNIQUE, n DOUBLE)",
        "INSERT INTO @t (code, n) VALUES (1, 0), (2, 0)",
        "CREATE VIEW @view AS SELECT * FROM @a",
    )
    for sql in (
        "INSERT INTO @t () VALUES (), ()",
        "INSERT IGNORE INTO @t VALUES (uuid(), 1, 0.5), (uuid(), 3, 0.5)",
        "INSERT INTO @t (code) VALUES (1), (1), (5), (5) ON DUPLICATE KEY UPDATE n = coalesce(n, 0) + 1",
        "REPLACE INTO @t VALUES (uuid(), 1, 0.5)",
        "UPDATE @t SET id = uuid()",
        "UPDATE @view SET v = 'seen' WHERE id = 1",
        "INSERT INTO @view VALUES (7, 'seven')",
        "DELETE FROM @view WHERE id = 1",
    ):
        bench.round_trip(sql)
    variable = "@n"
    renumbering = bench.sql("UPDATE @c SET id = ({0} := {0} + 1) ORDER BY id").format(variable)
    bench.server.ok("run_statement", sql=f"SELECT {variable} := 10; {renumbering}")
    assert bench.run("SELECT id FROM @c ORDER BY 1") == [(11,), (12,), (13,), (14,)]


@MYSQL
def test_json_that_its_text_would_not_bring_back_is_not_overwritten(bench):
    bench.run("CREATE TABLE @t (id INT PRIMARY KEY, n INT, doc JSON)")
    bench.run("INSERT INTO @t VALUES (1, 0, json_object('d', date '2024-01-02')), (2, 0, json_object('p', 1.10))")
    bench.round_trip("UPDATE @t SET n = 1")
    if bench.database.engine.name == "mariadb":  # Its JSON is text.
        bench.round_trip("DELETE FROM @t")
        return
    bench.refused("DELETE FROM @t WHERE id = 1", "JSON")
    bench.refused("UPDATE @t SET doc = NULL WHERE id = 2", "JSON")


@SQLITE
def test_the_forms_of_sqlite(bench):
    bench.run(
        "CREATE TABLE @t (k TEXT PRIMARY KEY, u INT UNIQUE ON CONFLICT REPLACE,"
        " up TEXT REFERENCES @t ON UPDATE CASCADE)",
        "INSERT INTO @t VALUES ('z', 1, 'z'), ('a', 2, 'z'), ('m', 3, NULL)",
    )
    bench.run("CREATE TABLE @u (id INTEGER PRIMARY KEY, u INT UNIQUE)", "INSERT INTO @u VALUES (1, 1), (2, 2)")
    for sql in ("UPDATE OR REPLACE @u SET u = 1 WHERE id = 2", "UPDATE OR REPLACE @u SET id = 1"):
        assert bench.round_trip(sql)["restored"] == 2
    for sql in ("INSERT INTO @t VALUES ('n', 3, NULL)", "UPDATE @t SET k = k || '2'", "DELETE FROM @t WHERE k = 'a'"):
        bench.round_trip(sql)
        assert bench.run("SELECT rowid, k FROM @t ORDER BY 1") == [(1, "z"), (2, "a"), (3, "m")]
    bench.refused("INSERT INTO @t VALUES (NULL, 9, NULL)", "null")
    assert bench.server.rows("SELECT count(*) FROM sqlite_temp_master") == [[0]]
    assert bench.server.rows("PRAGMA recursive_triggers") == [[0]]


@SQLITE
def test_a_key_that_is_set_under_another_name_still_cascades(bench):
    bench.run(
        "CREATE TABLE @a (id INTEGER PRIMARY KEY, v TEXT, size INT AS (length(v)))",
        "CREATE TABLE @b (id INTEGER PRIMARY KEY, a REFERENCES @a ON UPDATE CASCADE)",
        "INSERT INTO @a VALUES (1, 'one')",
        "INSERT INTO @b VALUES (1, 1)",
    )
    for name in ("rowid", "OID", "'id'"):
        assert bench.round_trip(f"UPDATE @a SET v = 'longer', {name} = 5")["restored"] == 2
        assert bench.round_trip(f"INSERT INTO @a (id) VALUES (1) ON CONFLICT DO UPDATE SET {name} = 5")["restored"] == 2


@pytest.mark.engines("postgresql", "mariadb")
def test_a_row_that_changes_while_the_write_waits_is_recorded_as_it_became(engine, session, tmp_path):
    database = database_with(engine, "CREATE TABLE t (id INT PRIMARY KEY, v INT)", "INSERT INTO t VALUES (1, 1)")
    server, answers = undoing(session, database, tmp_path), []
    with closing(engine.connect(database.name)) as other:
        for sql in ("BEGIN", "UPDATE t SET v = 50"):
            other.cursor().execute(sql)
        thread = threading.Thread(
            target=lambda: answers.append(server.call("run_statement", sql="UPDATE t SET v = v + 1"))
        )
        thread.start()
        eventually(lambda: database.running("UPDATE"))
        other.cursor().execute("COMMIT")
        thread.join()
    assert database.run("SELECT v FROM t") == [(51,)]
    server.ok("undo", id=answers[0]["undoId"])
    assert database.run("SELECT v FROM t") == [(50,)]


@pytest.mark.engines("postgresql", "mariadb")
def test_writes_that_compete_for_a_row_each_get_the_record_of_their_turn(engine, session, tmp_path):
    database = database_with(engine, "CREATE TABLE t (id INT PRIMARY KEY, v INT)")
    server = undoing(session, database, tmp_path)
    conflict = "ON CONFLICT (id) DO UPDATE SET" if engine.driver_id == "PG" else "ON DUPLICATE KEY UPDATE"
    upsert = f"INSERT INTO t VALUES (1, 1) {conflict} v = t.v + 1"
    with ThreadPoolExecutor(4) as pool:
        records = list(pool.map(lambda _: server.ok("run_statement", sql=upsert)["undoId"], range(12)))
    for value in range(12, 0, -1):
        assert database.run("SELECT v FROM t") == [(value,)]
        records.remove(next(each for each in sorted(records, reverse=True) if "undoId" in server.call("undo", id=each)))
    assert database.run("SELECT v FROM t") == []


@pytest.mark.engines("sqlite", "pgbouncer")
def test_the_policy_holds_for_records(engine, session, tmp_path):
    database = engine.shop()
    database.run(
        "CREATE TABLE login (email VARCHAR(80) PRIMARY KEY, n INT)", f"INSERT INTO login VALUES ('{PLANTED}', 1)"
    )
    start, earlier = dump(database), undoing(session, database, tmp_path)
    of_hidden = earlier.ok("run_statement", sql="DELETE FROM line WHERE order_id = 3")["undoId"]
    by_value = earlier.ok("run_statement", sql=f"UPDATE login SET n = 2 WHERE email = '{PLANTED}' -- {PLANTED}")[
        "undoId"
    ]
    server = undoing(session, database, tmp_path, "--mask", "*.email", "--deny-tables", "line")
    cascading = earlier.ok("run_statement", sql="DELETE FROM customer WHERE id = 1")["undoId"]
    database.run("UPDATE login SET n = 3", f"INSERT INTO customer VALUES (9, 'New', '{PLANTED}-1@example.com', NULL)")
    answers = [
        server.ok("undo"),
        server.fails("not_available", "undo", id=of_hidden),
        server.fails("rolled_back", "undo", id=by_value),
        server.fails("rolled_back", "undo", id=cascading),
        server.ok("run_statement", sql="UPDATE customer SET email = 'guess' WHERE id = 2", dry_run=True),
    ]
    assert [each["id"] for each in answers[0]["writes"]] == [cascading, by_value]
    assert answers[2]["keys"] == [{"table": "login", "key": {"email": "***"}}]
    assert answers[4]["summary"] == [{"column": "email", "changed": "***"}]
    assert PLANTED not in json.dumps(answers)
    assert "line" not in json.dumps(answers)
    database.run("UPDATE login SET n = 2", "DELETE FROM customer WHERE id = 9")
    for each, record in ((server, cascading), (server, by_value), (earlier, of_hidden)):
        each.ok("undo", id=record)
    assert dump(database) == start


@SQLITE
def test_an_undo_is_approved_audited_and_bounded_as_any_write(engine, session, tmp_path):
    database, person, log = engine.shop(), Person(), tmp_path / "audit.jsonl"
    server = undoing(session, database, tmp_path, "--confirm", "--audit-log", log, elicitation_callback=person.__call__)
    before = database.snapshot()
    database.run("CREATE TABLE bag (n INT)")
    server.fails("refused", "run_statement", sql="DELETE FROM bag")
    assert not person.asked
    server.ok("run_statement", sql="DELETE FROM bag", without_undo=True)
    assert "no undo record" in person.asked[-1]
    record = server.ok("run_statement", sql="DELETE FROM note WHERE id > 2")["undoId"]
    bounded = undoing(session, database, tmp_path, "--max-affected", 2, "--confirm")
    assert bounded.ok("undo")["writes"][0]["id"] == record  # This client cannot be asked, and need not be.
    bounded.fails("rolled_back", "undo", id=record, dry_run=True)
    person.action = "decline"
    server.fails("refused", "undo", id=record)
    assert all(each in person.asked[-1] for each in ("DELETE FROM note WHERE id > 2", "3 rows"))
    assert database.snapshot() != before
    person.action = "accept"
    again = server.ok("undo", id=record)["undoId"]
    assert database.snapshot() == before
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [(each["outcome"], each["undoes"], each["rows"]) for each in lines[-2:]] == [
        ("started", record, None),
        ("ok", record, 3),
    ]
    assert [each["undoId"] for each in lines if "undoId" in each] == [record, again]


@pytest.mark.engines("duckdb", "odbc_sqlite")
def test_other_engines_say_that_they_have_no_undo(engine, session, tmp_path):
    server = undoing(session, engine.shop(), tmp_path, env=engine.env)
    assert "has no undo" in server.fails("refused", "run_statement", sql="DELETE FROM note")["message"]
    assert "has no undo" in server.fails("not_available", "undo")["message"]
    assert server.ok("run_statement", sql="UPDATE note SET body = ''", dry_run=True)["summary"] == [
        {"column": "body", "changed": 5}
    ]
    assert server.ok("run_statement", sql="DELETE FROM note", without_undo=True)["rowsAffected"] == 5


@SQLITE
def test_undo_is_offered_only_where_it_can_run(shop, serve, session, tmp_path):
    plain = serve("--mode", "readwrite")
    assert "undo" not in plain.tools()
    assert "without_undo" not in plain.tools()["run_statement"].input_schema["properties"]
    reader = undoing(session, shop, tmp_path, mode="readonly")
    assert "undo" not in reader.tools()
    reader.fails("refused", "undo", id="0" * 16)
