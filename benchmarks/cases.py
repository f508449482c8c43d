"""The calls that `scripts/bench calls` times, a row each. They run on Chinook."""

from collections.abc import Mapping
from typing import NamedTuple


class Case(NamedTuple):
    """In a text, {n} is a number that no other call has, and {folder} a folder for the server's files."""

    name: str
    tool: str
    arguments: Mapping[str, object]
    target: float | None = None  # Against the faster peer. The peers run the `sql` of a case that has one.
    before: "Case | None" = None  # A call that is not timed. The fields of its answer can stand in this one's texts.
    options: tuple[str, ...] = ()  # For a server of its own. {conn} is the connection string.
    engines: tuple[str, ...] = ()  # All, if none is named.


def _read(name: str, sql: str, target: float | None = None, **more: object) -> Case:
    return Case(name, "run_query", {"sql": sql}, target, **more)


_REPORT = (
    "SELECT g.name, sum(l.unitprice * l.quantity) AS sales FROM invoiceline l JOIN track t ON t.trackid = l.trackid"
    " JOIN genre g ON g.genreid = t.genreid WHERE l.invoicelineid > -{n} GROUP BY g.name ORDER BY sales DESC LIMIT 10"
)
_TRACKS = "SELECT * FROM track WHERE trackid > {n} % 2500 ORDER BY trackid"
_UPDATE = "UPDATE track SET bytes = {n} WHERE trackid = {n} % 3500 + 1"
# Its alias makes each a query that the checks have not seen, as most of a model's are.
_NEW_JOIN = (
    "SELECT a.title AS title{n}, r.name FROM album a JOIN artist r ON r.artistid = a.artistid"
    " WHERE a.albumid = {n} % 300 + 1"
)
_INSERT = "INSERT INTO playlist (playlistid, name) VALUES ({n} + 100, 'List {n}')"
_UPDATE_ALL = "UPDATE track SET bytes = {n} WHERE trackid > 0"
_UNDO = ("--undo-dir", "{folder}/undo")

ONE_ROW = _read("one-row", "SELECT name, composer FROM track WHERE trackid = {n} % 3500 + 1", 1.2)
REPORT = _read("report", _REPORT, 1.1)
HUNDRED_ROWS = _read("100-rows", f"{_TRACKS} LIMIT 100", 1.0)
_THOUSAND_ROWS = _read("1000-rows", f"{_TRACKS} LIMIT 1000", 1.0)
_UNDOABLE_WRITE = Case("undoable-write", "run_statement", {"sql": _UPDATE}, options=_UNDO)

CASES = [
    ONE_ROW,
    _read("new-join", _NEW_JOIN, 1.2),
    REPORT,
    HUNDRED_ROWS,
    _THOUSAND_ROWS,
    Case("write", "run_statement", {"sql": _UPDATE}, 1.5),
    Case("insert", "run_statement", {"sql": _INSERT}, 1.5),
    Case("cut-read", "run_query", {"sql": "SELECT * FROM track WHERE trackid > -{n}", "max_rows": 100}),
    _read("masked-read", "SELECT * FROM customer WHERE customerid = {n} % 59", options=("--mask", "customer.email")),
    Case("plan", "run_query", {"sql": _REPORT, "explain": True}),
    Case("large-write", "run_statement", {"sql": _UPDATE_ALL}),
    Case("dry-run", "run_statement", {"sql": _UPDATE, "dry_run": True}),
    Case("large-dry-run", "run_statement", {"sql": _UPDATE_ALL, "dry_run": True}),
    _UNDOABLE_WRITE,
    Case("undo", "undo", {"id": "{undoId}"}, before=_UNDOABLE_WRITE, options=_UNDO),
    Case("info", "db_info", {}),
    Case("tables", "list_tables", {}),
    Case("describe", "describe_table", {"table": "track"}),
    Case("profile", "describe_table", {"table": "track", "profile": True}),
    Case("search", "search_schema", {"query": "sales by genre"}),
    Case("value-search", "search_schema", {"query": "artist", "value": "Queen"}),
    Case("health", "db_health", {}),
    Case("advice", "advise_indexes", {"queries": ["SELECT * FROM track WHERE milliseconds = {n}"]}),
    Case("results", "query_results", {"sql": "SELECT count(*) FROM {result}"}, before=REPORT),
    Case("large-results", "query_results", {"sql": "SELECT count(*) FROM {result}"}, before=_THOUSAND_ROWS),
    Case("chart", "show_result", {"sql": _REPORT}),
    Case("large-chart", "show_result", {"sql": "SELECT milliseconds, bytes FROM track WHERE trackid > -{n}"}),
    Case("export", "export_query", {"sql": _REPORT, "file": "small{n}.csv"}),
    Case("large-export", "export_query", {"sql": "SELECT * FROM track", "file": "large{n}.csv"}),
    Case(
        "note", "save_note", {"name": "sales", "text": "Counted {n} times."}, options=("--notes", "{folder}/notes.yaml")
    ),
]
