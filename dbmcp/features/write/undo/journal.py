"""One caller's records in the folder of --undo-dir. A record's state is its file's name.

pending/ID.draft   Its commit has not been sent. It is locked while its call runs.
pending/ID.undo    Its write may or may not have been committed.
ID.undo            Committed, and ready to be undone.
ID.undone          Undone.
ID.doubt           Nobody can tell any more whether it was committed, so it is never applied.
ID.unrecorded      No record, but a note of a write without one that may have set a masked column.
"""

import hashlib
import os
import re
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import orjson

from dbmcp.catalog.model import TableKey
from dbmcp.system.files import flush_folder, open_to_read, private, rename, try_lock

State = Literal["undo", "undone", "doubt"]

ID = re.compile(r"[0-9a-f]{16}")
_FILE = re.compile(rf"{ID.pattern}\.(draft|undo|undone|doubt|unrecorded)")
_OWNER = re.compile(r"[0-9a-f]{32}")
_DAY_SECONDS = 86_400
_MTIME_SLACK_NS = 3_000_000_000  # Some file systems keep only even seconds.
_SWEEP_EVERY_SECONDS = 3600

_swept: dict[Path, float] = {}


def new_id() -> str:
    """Ids sort by time."""
    return f"{time.time_ns() // 2000:013x}{secrets.randbelow(16**3):03x}"


def time_of(record_id: str) -> int:
    """In nanoseconds since 1970."""
    return int(record_id[:13], 16) * 2000


class Unrecorded(NamedTuple):
    database: str | None  # None if it is not known, and so for the tables.
    tables: Sequence[TableKey] | None
    until: int  # The write had ended by then, in nanoseconds since 1970.


class Busy(Exception):
    """Another call is using the record."""


class Journal:
    def __init__(self, root: Path, owner: str, days: int) -> None:
        self._root, self._days = root, days
        self._folder = root / hashlib.sha256(owner.encode(errors="replace")).hexdigest()[:32]
        self._pending = self._folder / "pending"

    def path(self, record_id: str, state: State = "undo") -> Path:
        return self._folder / f"{record_id}.{state}"

    def pending_path(self, record_id: str) -> Path:
        draft = self._draft_path(record_id)
        return draft if draft.exists() else self._sent_path(record_id)

    def _draft_path(self, record_id: str) -> Path:
        return self._pending / f"{record_id}.draft"

    def _sent_path(self, record_id: str) -> Path:
        return self._pending / f"{record_id}.undo"

    def _make_folders(self) -> None:
        if not self._pending.is_dir():
            for folder in (self._root, self._folder, self._pending):
                folder.mkdir(0o700, exist_ok=True)
                flush_folder(folder.parent)

    def create(self, record_id: str) -> BinaryIO:
        """A pending record, which is locked until it is closed."""
        self._make_folders()
        file = open(self._draft_path(record_id), "x+b", opener=private)  # noqa: SIM115
        _lock(file)
        return file

    def mark_sent(self, record_id: str) -> None:
        """The last step before the commit."""
        rename(self._draft_path(record_id), self._sent_path(record_id))

    def is_draft(self, record_id: str) -> bool:
        return self._draft_path(record_id).exists()

    def flush_pending(self) -> None:
        """Without it, a power cut could lose the name of a file whose content is safe."""
        flush_folder(self._pending)

    def confirm(self, record_id: str, undoes: str | None) -> None:
        """If this is cut short, the record stays pending, and it is done again."""
        if undoes:
            with suppress(FileNotFoundError):
                rename(self.path(undoes), self.path(undoes, "undone"))
            flush_folder(self._folder)
        rename(self.pending_path(record_id), self.path(record_id))

    def give_up(self, record_id: str) -> None:
        rename(self.pending_path(record_id), self.path(record_id, "doubt"))

    def discard(self, record_id: str) -> None:
        self.pending_path(record_id).unlink(missing_ok=True)

    def pending_ids(self) -> list[str]:
        return _ids(self._pending, ("draft", "undo"))

    def ids(self, *states: State) -> list[str]:
        """The newest comes first."""
        return _ids(self._folder, states)

    def state(self, record_id: str) -> State | None:
        states: tuple[State, ...] = ("undo", "undone", "doubt")
        return next((state for state in states if self.path(record_id, state).is_file()), None)

    def note_unrecorded(self, note_id: str, note: Unrecorded) -> None:
        """It replaces an earlier note with that id."""
        self._make_folders()
        unfinished = self._pending / f"{note_id}.unrecorded"
        with open(unfinished, "wb", opener=private) as file:
            file.write(orjson.dumps(note._asdict()))
        rename(unfinished, self._folder / unfinished.name)

    def drop_note(self, note_id: str) -> None:
        (self._folder / f"{note_id}.unrecorded").unlink(missing_ok=True)

    def unrecorded_since(self, moment: int) -> Iterator[Unrecorded]:
        """Of all callers."""
        for path in self._everyones(("unrecorded",)):
            with suppress(OSError, ValueError), open_to_read(path) as file:
                note = orjson.loads(file.read())
                tables = note["tables"] and [(schema, name) for schema, name in note["tables"]]
                if note["until"] > moment:
                    yield Unrecorded(note["database"], tables, note["until"])

    def everyones_since(self, moment: int) -> Iterator[Path]:
        """All callers' records that may be newer, of writes that may have been committed."""
        for path in self._everyones(("undo", "undone", "doubt")):
            with suppress(OSError):
                if path.stat().st_mtime_ns > moment - _MTIME_SLACK_NS:
                    yield path

    def _everyones(self, kinds: tuple[str, ...]) -> Iterator[Path]:
        for folder in self._everyones_folders():
            found = filter(None, map(_FILE.fullmatch, _names(folder)))
            yield from (folder / each[0] for each in found if each[1] in kinds)

    def _everyones_folders(self) -> Iterator[Path]:
        """In the order in which a record moves, so that none is missed."""
        for name in filter(_OWNER.fullmatch, _names(self._root)):
            yield self._root / name / "pending"
            yield self._root / name

    def sweep(self, *, at_once: bool = False) -> None:
        """Deletes the records of all callers that have expired, and no file of another kind."""
        now = time.time()
        if not at_once and now - _swept.get(self._root, 0) < _SWEEP_EVERY_SECONDS:
            return
        _swept[self._root] = now
        for folder in self._everyones_folders():
            for name in filter(_FILE.fullmatch, _names(folder)):
                with suppress(OSError):
                    if now - (folder / name).stat().st_mtime > self._days * _DAY_SECONDS:
                        (folder / name).unlink()


@contextmanager
def claimed(path: Path) -> Iterator[BinaryIO]:
    """Opens a record for one call alone. Raises Busy, or FileNotFoundError if it has been renamed meanwhile."""
    with open_to_read(path) as file:
        if not os.fstat(file.fileno()).st_size and path.parent.name == "pending":
            raise Busy  # Its writer has yet to lock it.
        _lock(file)
        path.stat()
        yield file


def _lock(file: BinaryIO) -> None:
    if not try_lock(file):
        raise Busy


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def _ids(folder: Path, states: tuple[str, ...]) -> list[str]:
    found = filter(None, map(_FILE.fullmatch, _names(folder)))
    return sorted((each[0].partition(".")[0] for each in found if each[1] in states), reverse=True)
