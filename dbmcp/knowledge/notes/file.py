"""The notes file, which people edit by hand while any number of servers read it and save to it."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dbmcp.errors import InvalidArgument, Timeout, TooLarge, Unavailable
from dbmcp.knowledge.notes.editing import with_note_added, with_note_replaced
from dbmcp.knowledge.notes.reading import check_kind, read_notes
from dbmcp.settings.model import Note
from dbmcp.settings.yaml_documents import MAX_BYTES, parse_documents
from dbmcp.system.files import replace_content

_BYTE_ORDER_MARK = "\ufeff"

log = logging.getLogger(__name__)


class _Content(NamedTuple):
    data: bytes
    notes: Sequence[Note]
    lines: Sequence[int]  # Where each note begins.


class NotesFile:
    """A file that does not exist yet has no notes."""

    def __init__(self, path: Path) -> None:
        """Raises if the file is broken."""
        self.path = path
        self._content = _Content(b"", (), ())
        self._problem = ""
        self._reading = threading.Lock()
        if not path.parent.is_dir():
            raise InvalidArgument(f"--notes: the folder {path.parent} does not exist.")
        if path.exists() and not path.is_file():
            raise InvalidArgument(f"--notes: {path} is not a regular file.")
        self._current()

    def read(self) -> tuple[Sequence[Note], str]:
        """The notes as they are now. While the file is broken, the last good ones and what is wrong."""
        try:
            self._current()
            self._problem = ""
        except InvalidArgument as error:
            if self._problem != str(error):
                log.warning("%s", error)
            self._problem = str(error)
        return self._content.notes, self._problem

    def _current(self) -> _Content:
        """Compares the bytes, as two edits can leave the same size and time."""
        with self._reading:
            try:
                with self.path.open("rb") as opened:
                    data = opened.read(MAX_BYTES + 1)
            except FileNotFoundError:
                data = b""
            except OSError as error:
                raise InvalidArgument(f"{self.path}: the notes cannot be read: {error.strerror}.") from None
            if data != self._content.data:
                self._content = self._parsed(data)
            return self._content

    def _parsed(self, data: bytes) -> _Content:
        # A model writes here, so ${NAME} must never fetch a variable.
        documents = parse_documents(data, self.path, fill=False)
        for document in documents:
            check_kind(document)
        return _Content(data, read_notes(documents), [document.lines[()] for document in documents])

    def save(self, note: Note, source: str, check_replaced: Callable[[Note], None], wait_seconds: float) -> bool:
        """Gives whether it replaced a note that `source` has under that name, unless `check_replaced` raised."""
        path = self.path.resolve()  # A link stays a link, and servers that name the file differently share a lock.
        try:
            with _turn(path, wait_seconds):
                old = self._current()
                place = _namesake(old.notes, note, source)
                if place is not None:
                    check_replaced(old.notes[place])
                    note = replace(note, source=old.notes[place].source)
                new = self._edited(old, place, note)
                replace_content(path, new.data)
                self._content = new
                return place is not None
        except TimeoutError:
            raise Timeout("Another server is saving a note, so this one was not saved.", "Call again.") from None
        except OSError as error:
            hint = f"Check that {self.path} and its folder can be written, and that no other program locks it."
            raise Unavailable(f"The note was not saved: {error.strerror}.", hint) from None

    def _edited(self, old: _Content, place: int | None, note: Note) -> _Content:
        try:
            whole = old.data.decode()
        except UnicodeDecodeError:
            raise InvalidArgument(
                f"{self.path} is not UTF-8, so the note was not saved.", "Save it as UTF-8."
            ) from None
        text = whole.removeprefix(_BYTE_ORDER_MARK)
        mark = whole.removesuffix(text)
        if place is None:
            text, expected = with_note_added(text, note), [*old.notes, note]
        else:
            text = with_note_replaced(text, old.lines[place], note)
            expected = [*old.notes[:place], note, *old.notes[place + 1 :]]
        if len(data := (mark + text).encode()) > MAX_BYTES:
            raise TooLarge("With this note the notes file would be over 4 MB.", "Remove some notes from it.")
        new = self._parsed(data)
        if new.notes != expected:
            raise Unavailable("The note was not saved, as the file would not read back right.", "Add it by hand.")
        return new


def _namesake(notes: Sequence[Note], note: Note, source: str) -> int | None:
    """The source's own note of that name, or else the one that all sources share."""
    places = {each.key: place for place, each in enumerate(notes)}
    return places.get(replace(note, source=source).key, places.get(replace(note, source="").key))


@contextmanager
def _turn(path: Path, wait_seconds: float) -> Iterator[None]:
    """The lock's file is removed while it is held. filelock opens it anew if it has locked one that is gone."""
    import filelock

    lock = path.with_name(f".{path.name}.lock")
    with filelock.FileLock(lock, wait_seconds, poll_interval=0.01):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes no open file.
                lock.unlink()
