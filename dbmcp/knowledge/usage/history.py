"""The file that --history names. It is read from the start on, and nothing in it can stop the server."""

import logging
import os
from pathlib import Path

from dbmcp.knowledge.usage.readings import MOST_TEXTS, Reading
from dbmcp.knowledge.usage.texts import HistoryFile
from dbmcp.sql.rules import Rules

_SMALL_BYTES = 1_000_000  # A search waits for such a file, and not for a larger one.
_AWAITED_SECONDS = 20

log = logging.getLogger(__name__)


class History:
    def __init__(self, path: Path, rules: Rules) -> None:
        self._path = path
        self.reading = Reading("the history", rules, self._log_summary)
        if os.path.isfile(path) and os.access(path, os.R_OK):
            is_small = path.stat().st_size <= _SMALL_BYTES
            self.reading.start(HistoryFile(path), _AWAITED_SECONDS if is_small else 0)
        else:
            self.reading.has_failed = True
            log.warning("--history: %s is not a file that can be read. Search goes on without it.", path)

    @property
    def warning(self) -> str:
        """Why a search has had to do without some of it, if it has."""
        if self.reading.has_failed:
            return "The history could not be read whole. The server's log says why."
        return "" if self.reading.is_done else "The history is still being read."

    @property
    def summary(self) -> str:
        usage = self.reading.usage
        summary = f"statements read: {usage.read:,}, skipped as unreadable: {usage.skipped:,}."
        if usage.read + usage.skipped >= MOST_TEXTS:
            return f"{summary} Any after those are left out."
        return summary

    def _log_summary(self) -> None:
        log.info("History %s: %s", self._path, self.summary)
