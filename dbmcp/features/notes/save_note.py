"""save_note: adds a note to the notes file, or replaces the one of that name."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from dbmcp.catalog.catalog import Catalog
from dbmcp.engine.driver import Driver
from dbmcp.errors import InvalidArgument, Refused, TooLarge
from dbmcp.gate.arguments import Argument
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.tool import Tool
from dbmcp.settings.model import Caller, Note, Settings

_MOST_CHARACTERS = {"name": 200, "text": 10_000, "sql": 10_000}
_MOST_TABLES = 100


def save_note(request: Request) -> Answer:
    from dbmcp.gate.team_notes import is_shown, told_problem

    source, notebook = request.source, request.source.notebook
    if not notebook or not notebook.file:
        raise Refused(f"The source {source.name} has no notes file.", "Give it the key notes.")
    note = _note(request)
    if notebook.among_several:
        note = replace(note, source=source.name)
    if any(note.key[0] == each.key[0] for each in notebook.fixed):
        raise _taken(note)

    def check_replaced(old: Note) -> None:
        if (request.hides_tables or notebook.is_shared) and not is_shown(request, request.catalog(), old):
            raise _taken(note)

    try:
        replaced = notebook.file.save(note, source.name, check_replaced, request.call.remaining_ms() / 2000)
    except InvalidArgument as error:
        raise InvalidArgument(
            told_problem(request, str(error)), "The note was not saved. Mend the file first."
        ) from None
    return {"saved": note.name, "replaced": replaced}


def _note(request: Request) -> Note:
    texts = {key: (request.arguments[key] or "").replace("\r\n", "\n").strip() for key in _MOST_CHARACTERS}
    for key, most in _MOST_CHARACTERS.items():
        if len(texts[key]) > most:
            raise TooLarge(f"The argument {key} is over {most} characters long.", "Shorten it, or split the note.")
        if not texts[key] and key != "sql":
            raise InvalidArgument(f"The argument {key} is empty.")
    names = request.arguments["tables"] or []
    if len(names) > _MOST_TABLES:
        raise TooLarge(f"A note takes at most {_MOST_TABLES} tables.")
    tables = request.look_up(partial(_table_names, names)) if names else ()
    return Note(" ".join(texts["name"].split()), texts["text"], tables, texts["sql"])


def _table_names(names: Sequence[str], catalog: Catalog) -> tuple[str, ...]:
    return tuple(dict.fromkeys(catalog.sql_name(catalog.find(name)) for name in names))


def _taken(note: Note) -> Refused:
    return Refused(f"The name {note.name} belongs to a note that cannot be replaced from here.", "Choose another name.")


def _is_enabled(settings: Settings, caller: Caller) -> bool:
    """Over HTTP, one caller's note would steer every other caller's model."""
    has_file = settings.options.notes or any(source.options.notes for source in settings.sources)
    return bool(has_file) and settings.http is None


TOOL = Tool(
    "save_note",
    "Save a definition or a pitfall that the user confirmed, for later searches. Replaces a note of the same name.",
    [
        Argument("name", "string", required=True),
        Argument("text", "string", required=True),
        Argument("tables", "array", items="string"),
        Argument("sql", "string"),
    ],
    save_note,
    serves=Driver,
    changes="files",
    overwrites=True,
    is_enabled=_is_enabled,
)
