"""The notes and saved queries that go with a search or a table, as far as the caller may see them."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import islice

from dbmcp.catalog.catalog import Catalog, name_parts
from dbmcp.catalog.granted import GrantedCatalog
from dbmcp.catalog.model import Table, TableKey
from dbmcp.catalog.visibility import Visibility
from dbmcp.engine.driver import SqlDriver
from dbmcp.errors import DbmcpError, InvalidArgument
from dbmcp.gate.request import Answer, Request
from dbmcp.knowledge.index.indexes import index_of
from dbmcp.knowledge.notes.matching import matching
from dbmcp.results.values import size
from dbmcp.settings.model import LOCAL_CALLER, Note
from dbmcp.sql.rules import Rules
from dbmcp.sql.statements import MAX_PARSED_CHARACTERS, read_statements

_MOST_MATCHES = 5
_WEAKEST = 0.3  # Of the best match's score.
_BOOST = 1.2  # The tables of a note that the question names go before the best match by words.
_KEYS_BYTES = 60  # For the keys around the notes.
_SHORTEST_CUT = 40


class Matches:
    """What matches one question. `boosts` finds it, and `fields` then tells of it."""

    def __init__(self, request: Request, query: str) -> None:
        self._request = request
        self._query = query
        self._all, self._warning = _read(request)
        self._notes: list[Note] = []
        self._saved: list[Note] = []

    def boosts(self, catalog: Catalog) -> dict[TableKey, float]:
        notes, queries = self._best(self._all, catalog), self._best(_saved(self._request), catalog)
        self._notes, self._saved = list(notes), list(queries)
        return {
            table.key: _BOOST * strength**2
            for note, strength in sorted((notes | queries).items(), key=lambda each: each[1])
            for table in _tables(self._request, catalog, note)
        }

    def _best(self, notes: Sequence[Note], catalog: Catalog) -> dict[Note, float]:
        found = matching(notes, self._query, lambda term: not index_of(catalog).scores(term, ()))
        shows = _shows(self._request, catalog, self._all)
        best = list(islice((each for each in found if shows(each[0])), _MOST_MATCHES))
        return {note: strength for note, score, strength in best if score >= _WEAKEST * best[0][1] or strength == 1}

    def fields(self, max_bytes: int) -> Answer:
        saved = {"savedQueries": [each.name for each in self._saved]} if self._saved else {}
        saved = saved if size(saved) <= max_bytes else {}
        return _fields(self._notes, self._warning, max_bytes - size(saved)) | saved


def shown_sql(request: Request, catalog: Catalog) -> list[str]:
    """That of every note and saved query which the caller may see."""
    notes = _read(request)[0]
    shows = _shows(request, catalog, notes)
    return [note.sql for note in (*notes, *_saved(request)) if note.sql and shows(note)]


def _saved(request: Request) -> list[Note]:
    return [
        Note(query.name, query.description, sql=query.sql, source=query.source)
        for query, needs in request.source.saved_queries
        if needs <= request.mode
    ]


def about_table(request: Request, catalog: Catalog, table: Table, max_bytes: int) -> Answer:
    """The notes that list the table, and then those whose SQL uses it."""
    notes, warning = _read(request)
    name = table.name.lower()
    listing = [note for note in notes if table.key in _keys(catalog, note.tables)]
    using = [note for note in notes if name in note.sql.lower() and table.key in _keys(catalog, _used(request, note))]
    return _fields(list(filter(_shows(request, catalog, notes), dict.fromkeys(listing + using))), warning, max_bytes)


def _shows(request: Request, catalog: Catalog, notes: Sequence[Note]) -> Callable[[Note], bool]:
    """Where the engine does not list to a role what it cannot read, the names that the notes list stand in."""
    if not isinstance(catalog, GrantedCatalog):
        return partial(is_shown, request, catalog)
    listed = {name for note in notes if not _may_be_foreign(request, note) for name in note.tables}
    names_unlisted = catalog.unlisted(name_parts(name)[-1] for name in listed)
    return lambda note: is_shown(request, catalog, note) and not names_unlisted(_wording(note))


def _may_be_foreign(request: Request, note: Note) -> bool:
    notebook = request.source.notebook
    return notebook is not None and notebook.is_shared and not note.source


def _wording(note: Note) -> str:
    return " ".join((note.name, note.text, note.sql))


def _denied_elsewhere(request: Request, note: Note) -> list[str]:
    """The note's words that another source denies as tables. It may be about that source."""
    notebook = request.source.notebook
    if not notebook or not notebook.denied_elsewhere:
        return []
    others = Visibility(deny=notebook.denied_elsewhere)
    return [word for word in set(re.findall(r"\w+", _wording(note))) if others.denies_among([word])]


def is_shown(request: Request, catalog: Catalog, note: Note) -> bool:
    """Where tables are hidden, one that cannot be found may be among them: an engine may not list it to a role."""
    may_be_foreign = _may_be_foreign(request, note)
    if not request.hides_tables and not may_be_foreign:
        return True
    needed = list(note.tables)
    if may_be_foreign or request.caller.role is not None:
        needed += _used(request, note)
    if may_be_foreign:
        needed += _denied_elsewhere(request, note)
    if not all(tables_named(catalog, name) for name in needed):
        return False
    view = request.view_of(catalog)
    return not view.is_limited or not view.withholds(_wording(note), _tables(request, catalog, note))


def _read(request: Request) -> tuple[list[Note], str]:
    notes, problem = request.source.notebook.read() if request.source.notebook else ([], "")
    return notes, problem and f"{told_problem(request, problem)} The notes are those that were read last."


def told_problem(request: Request, problem: str) -> str:
    """What is wrong with a notes file may quote a note that the caller may not see."""
    if request.caller is not LOCAL_CALLER:
        return "The notes file is broken, and the server's log says where."
    return f"{problem.partition(': ')[0]}: the notes file is broken." if request.hides_tables else problem


def _fields(notes: Sequence[Note], warning: str, max_bytes: int) -> Answer:
    fields: Answer = {"notesWarning": warning} if warning and size(warning) + _KEYS_BYTES <= max_bytes else {}
    remaining_bytes = max_bytes - size(fields) - _KEYS_BYTES
    entries = []
    for note in notes:
        if entry := _entry(note, remaining_bytes):
            entries.append(entry)
            remaining_bytes -= size(entry) + 1
    extras = {"notes": entries, "moreNotes": len(notes) - len(entries)}
    return fields | {key: value for key, value in extras.items() if value}


def _entry(note: Note, max_bytes: int) -> Answer | None:
    """A note that is too long loses its SQL whole, as a part of it could be taken for all."""
    entry: Answer = {"name": note.name, "text": note.text} | ({"sql": note.sql} if note.sql else {})
    length = len(note.text)
    while size(entry) > max_bytes:
        if length < min(_SHORTEST_CUT, len(note.text)):
            return None
        entry = {"name": note.name, "text": note.text[:length], "truncated": True}
        length = length * 3 // 4
    return entry


def _tables(request: Request, catalog: Catalog, note: Note) -> list[Table]:
    return [table for name in (*note.tables, *_used(request, note)) for table in tables_named(catalog, name)]


def _keys(catalog: Catalog, names: Iterable[str]) -> set[TableKey]:
    return {table.key for name in names for table in tables_named(catalog, name)}


def tables_named(catalog: Catalog, name: str) -> list[Table]:
    """Empty if one of them is hidden. A name without a schema that fits several tables stands for them all."""
    *qualifiers, last = name_parts(name)
    try:
        table = catalog.lookup(qualifiers[-1] if qualifiers else None, last, hidden_too=True)
        found = [table] if table else list(catalog.namesakes(name.strip()))
    except InvalidArgument:
        found = list(catalog.namesakes(last))
    return [] if any(map(catalog.is_hidden, found)) else found


def _used(request: Request, note: Note) -> Sequence[str]:
    driver = request.source.driver
    return _tables_in(note.sql, driver.rules) if note.sql and isinstance(driver, SqlDriver) else ()


@lru_cache(maxsize=4096)
def _tables_in(sql: str, rules: Rules) -> Sequence[str]:
    """The names in quotes. A note's SQL may be a mere condition, or not parse at all, and then has none."""
    from sqlglot import exp

    from dbmcp.sql.parsing import parse

    names = []
    with suppress(DbmcpError):
        for statement in read_statements(sql, rules, parse=False) if len(sql) <= MAX_PARSED_CHARACTERS else ():
            for root in filter(None, parse(statement).roots):
                own = {"", *(each.alias.lower() for each in root.find_all(exp.CTE))}
                tables = (table for table in root.find_all(exp.Table) if table.name.lower() not in own)
                names += [".".join(map(_quoted, filter(None, (table.db, table.name)))) for table in tables]
    return names


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
