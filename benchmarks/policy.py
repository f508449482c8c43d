"""What a policy adds to a call, and whether the deadline holds while a long statement is judged."""

from benchmarks.harness import answered, dbmcp, medians, milliseconds, report

_TABLES = 1000
_POLICIES = {"no policy": [], "a denied table": ["--deny-tables", "wage"], "a mask": ["--mask", "person.email"]}
_TIMEOUT_MS = 500


def policy(engine) -> None:
    """Reads under a policy, beside 1,000 tables that each have a foreign key, a view, a trigger and a function."""
    database = engine.empty_database()
    statements = [
        "CREATE TABLE person (id int PRIMARY KEY, email text)",
        "CREATE TABLE wage (amount int)",
        "CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.at := now(); RETURN NEW; END'",
    ]
    for n in range(_TABLES):
        statements += [
            f"CREATE TABLE t{n} (id int REFERENCES person, at timestamp)",
            f"CREATE VIEW v{n} AS SELECT id, at FROM t{n}",
            f"CREATE TRIGGER touch BEFORE UPDATE ON t{n} FOR EACH ROW EXECUTE PROCEDURE touch()",
            f"CREATE FUNCTION f{n}() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM t{n}'",
        ]
    database.run(*statements)
    for name, options in _POLICIES.items():
        _reads(database.conn, name, options)
    _long_lists(engine)


def _reads(conn: str, name: str, options: list[str]) -> None:
    queries = {"table": "SELECT id FROM t1", "view": "SELECT id FROM v1", "function": "SELECT f1()"}
    with dbmcp(conn, *options) as client:
        first = milliseconds(lambda: answered(client, "list_tables"))
        reads = {kind: lambda _, sql=sql: answered(client, "run_query", sql=sql) for kind, sql in queries.items()}
        taken = medians(reads, rounds=30, warm_up=10)
    report(f"first catalog, {name}", f"{first:.0f} ms")
    report(f"a read, {name}", ", ".join(f"{kind} {ms:.1f} ms" for kind, ms in taken.items()))


def _long_lists(engine) -> None:
    database = engine.empty_database()
    database.run("CREATE TABLE person (id int PRIMARY KEY, email text)")
    lists = {"numbers": ",".join(map(str, range(155_000))), "sums": ",".join(f"id+{n}" for n in range(110_000))}
    for kind, values in lists.items():
        with dbmcp(database.conn, *_POLICIES["a mask"], "--timeout", _TIMEOUT_MS) as client:
            for _ in range(10):  # The first calls connect, import the parser and read the catalog.
                client.call("run_query", sql="SELECT id FROM person")
            sql = f"SELECT id FROM person WHERE id IN ({values})"
            taken = milliseconds(lambda: client.call("run_query", sql=sql))  # noqa: B023
        what = f"1 MB list of {kind} under a mask, --timeout {_TIMEOUT_MS}"
        report(what, f"{taken:.0f} ms", "750 ms", taken < 750)
