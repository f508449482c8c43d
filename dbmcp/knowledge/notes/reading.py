"""The `kind: note` document, in a config file or a notes file."""

from collections.abc import Sequence

from dbmcp.errors import did_you_mean
from dbmcp.settings.model import Note
from dbmcp.settings.option_kinds import split_names
from dbmcp.settings.yaml_documents import Document

_KEYS = ("kind", "name", "text", "tables", "sql", "source")


def check_kind(document: Document) -> None:
    """A notes file holds nothing but notes, as a model can write to it."""
    values = document.values if isinstance(document.values, dict) else {}
    if [str(value).strip().lower() for key, value in values.items() if key.lower() == "kind"] != ["note"]:
        raise document.error((), "the document is not a note.", "Begin it with kind: note.")


def read_notes(documents: Sequence[Document]) -> list[Note]:
    """One note for each document. An error names its file and line."""
    notes: dict[tuple[str, str], Note] = {}
    for document in documents:
        note = _note(document)
        if notes.setdefault(note.key, note) is not note:
            raise document.error((), f"the name {note.name[:100]} is taken.", "Give each note a name of its own.")
    return list(notes.values())


def _note(document: Document) -> Note:
    values = document.values
    written = {key.lower(): key for key in values}

    def text(key: str) -> str:
        value = values.get(written.get(key)) or ""
        if not isinstance(value, str):
            raise document.error((written[key],), f"the value of {key} must be text.", "Put it in quotes.")
        return value.strip()

    _refuse_unknown_keys(document)
    for key in ("name", "text"):
        if not text(key):
            raise document.error((written.get(key, key),), f"the note has no {key}.", "Add it.")
    tables = _tables(document, written)
    return Note(text("name"), text("text"), tables, text("sql"), text("source"))


def _refuse_unknown_keys(document: Document) -> None:
    for key in document.values:
        if key.lower() not in _KEYS:
            hint = did_you_mean(key, _KEYS, f"The keys are: {', '.join(_KEYS)}.")
            shown = key if key.isidentifier() else "on this line"
            raise document.error((key,), f"the key {shown} is not known.", hint)


def _tables(document: Document, written: dict[str, str]) -> tuple[str, ...]:
    tables = document.values.get(written.get("tables")) or []
    if isinstance(tables, str):
        tables = split_names([tables])
    if isinstance(tables, dict) or not all(isinstance(name, str) and name.strip() for name in tables):
        raise document.error((written["tables"],), "the value of tables must be a list of names.")
    return tuple(map(str.strip, tables))
