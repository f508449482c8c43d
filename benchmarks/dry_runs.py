"""The memory that a dry run takes beyond the write itself."""

from benchmarks.harness import answered, chosen, dbmcp, report
from benchmarks.sizes import peak_megabytes

_ROWS = 1000
_ROW_BYTES = 200_000
_TARGET_MB = 60
_WRITES = ("UPDATE doc SET n = n + 1", "UPDATE doc SET body = upper(body)", "DELETE FROM doc")


def memory(_) -> None:
    """Extra peak memory for a dry run on rows with a long text. Linux only."""
    for engine in chosen("postgresql", "sqlite", "mariadb"):
        database = _filled(engine)
        for sql in _WRITES:
            _measure(engine.name, database, sql)


def _filled(engine):
    database = engine.empty_database()
    if "sqlite" in engine.name:
        kind, body = "TEXT", f"printf('%.{_ROW_BYTES}c', 'x')"
    else:
        kind, body = "TEXT" if "postgresql" in engine.name else "LONGTEXT", f"repeat('x', {_ROW_BYTES})"
    rows = [f"({number}, 0, {body})" for number in range(_ROWS)]
    database.run(
        f"CREATE TABLE doc (id INT PRIMARY KEY, n INT, body {kind})",
        f"INSERT INTO doc VALUES {', '.join(rows)}",
    )
    return database


def _measure(name, database, sql) -> None:
    with dbmcp(database.conn, "--mode", "readwrite", "--timeout", 300_000) as client:
        answered(client, "run_statement", sql="UPDATE doc SET n = n + 1")
        before = peak_megabytes(client)
        answer = answered(client, "run_statement", sql=sql, dry_run=True)
        extra = peak_megabytes(client) - before
    doubt = answer.get("changesUnknown") or answer.get("summaryUnknown")
    figure = f"{extra:.0f} MB more" + (f" ({doubt})" if doubt else "")
    what = f"{name}: {sql}, {_ROWS} rows of {_ROW_BYTES // 1000} kB"
    report(what, figure, f"under {_TARGET_MB} MB", extra < _TARGET_MB and not doubt)
