"""How long db_health takes on a large schema, and what its answer costs."""

from benchmarks.harness import answered, chosen, dbmcp, install, medians, report
from benchmarks.tokens import text, tokens

_TABLES = 2000
_COUNTERS = {"PG": "serial", "MySQL": "int AUTO_INCREMENT", "SQLite": "integer"}


def health(_) -> None:
    """All health checks on 2,000 tables, each with a counter, a foreign key and a duplicate index."""
    install("tokenizer")
    for engine in chosen():
        _measure(engine)


def _measure(engine) -> None:
    database = engine.empty_database()
    statements = []
    for n in range(_TABLES):
        table = (
            f"CREATE TABLE account_{n} (id {_COUNTERS[engine.driver_id]} PRIMARY KEY, parent_id int, name varchar(50),"
            f" email varchar(80), total decimal(10, 2), FOREIGN KEY (parent_id) REFERENCES account_{n // 2} (id)"
        )
        if engine.driver_id == "MySQL":  # Each of its statements waits for the disk.
            statements.append(f"{table}, INDEX account_{n}_by_id (id))")
        else:
            statements += [f"{table})", f"CREATE INDEX account_{n}_by_id ON account_{n} (id)"]
    database.run(*["PRAGMA synchronous = OFF"] * (engine.driver_id == "SQLite"), *statements)
    for policy in ([], ["--deny-tables", "account_7*"]):
        with dbmcp(database.conn, *policy) as client:
            taken = medians({"": lambda _: answered(client, "db_health")}, rounds=3)[""]
            (cost,) = tokens(text(client, "db_health"))
        what, figure = f"{engine.name}{', under a policy' if policy else ''}", f"{taken:.0f} ms, {cost} tokens"
        report(what, figure, "2,000 ms, 1,500 tokens", taken < 2000 and cost < 1500)
