"""Begins a recorded write or an undo again when its transaction has met another: a few times, and with pauses."""

import random
import time

from dbmcp.engine.changes.recorder import RowStore
from dbmcp.sources.call import Call

_PAUSE_SECONDS = (0.01, 0.05, 0.2, 0.5)


class Contended(Exception):
    """Every attempt has met another transaction."""


class Retries:
    def __init__(self, store: RowStore, call: Call) -> None:
        self._store, self._call = store, call
        self._pauses = iter(_PAUSE_SECONDS)

    def allow(self, error: Exception) -> bool:
        """Whether to begin again, once the transaction has been rolled back. Raises Contended."""
        if self._call.is_over or not self._store.should_retry(error):
            return False
        if self._store.is_conflict(error):
            pause = next(self._pauses, None)
            if pause is None:
                raise Contended
            uneven = pause * random.uniform(0.5, 1.5)  # So that two calls do not meet again.
            time.sleep(min(uneven, self._call.remaining_ms() / 1000))
        return True
