"""The notes of one source."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dbmcp.settings.model import Note, Settings

if TYPE_CHECKING:
    from dbmcp.knowledge.notes.file import NotesFile

log = logging.getLogger(__name__)


class Notebook:
    """Those of the config file, which are fixed, and those of the notes file."""

    def __init__(self, source: str, settings: Settings, path: Path | None) -> None:
        self._source = source
        self.is_shared = len(settings.sources) != 1  # A note that names no source may be about another database.
        self.among_several = len(settings.sources) > 1
        others = [each for each in settings.sources if each.name != source]
        self.denied_elsewhere = [glob for each in others for glob in each.options.deny_tables]
        self.fixed = self._own(settings.notes)
        self.file: NotesFile | None = None
        if path:
            from dbmcp.knowledge.notes import file

            self.file = file.NotesFile(path)
            if settings.http and not path.exists():  # On stdio, save_note creates it.
                log.warning("The notes file %s does not exist yet.", path)
            known = {"", source.lower(), *(each.name.lower() for each in settings.sources)}
            for name in sorted({note.source.lower() for note in self.file.read()[0]} - known):
                log.warning("%s has notes for the source %s, which this server lacks.", path, name)

    def read(self) -> tuple[list[Note], str]:
        """The notes, and what is wrong with the file, if anything."""
        notes, problem = self.file.read() if self.file else ((), "")
        return self.fixed + self._own(notes), problem

    def _own(self, notes: Sequence[Note]) -> list[Note]:
        return [note for note in notes if note.source.lower() in ("", self._source.lower())]
