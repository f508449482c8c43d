"""Prepares the search by meaning in the background, and says why it cannot be used yet, or at all."""

import logging
import threading
import time
from collections import deque
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from dbmcp.features.search.model_files import ModelError, model_files
from dbmcp.features.search.ranking import Meaning
from dbmcp.knowledge.index.search_index import SearchIndex
from dbmcp.system.secrets import scrub

if TYPE_CHECKING:
    from dbmcp.features.search.encoder import Encoder

_PATIENCE_SECONDS = 1.0  # Time enough to read vectors from the cache. Only the first searches of an index wait.
_RETRY_SECONDS = 60
_LONGEST_REASON = 300

log = logging.getLogger(__name__)

_builds: WeakKeyDictionary[SearchIndex, dict[str, "_Build"]] = WeakKeyDictionary()
_untold: deque[str] = deque()
_starting = threading.Lock()
_working = threading.Lock()  # One build at a time, so that the next finds what the two share in the cache.


def meaning_of(index: SearchIndex, model: str, spare_seconds: float) -> tuple[Meaning | None, list[str]]:
    """The meaning if it is ready, or else the warning that says why not."""
    with _starting:
        builds = _builds.setdefault(index, {})
        if model not in builds or builds[model].retry_at < time.monotonic():
            builds[model] = _Build(index, model)
        build = builds[model]
    build.done.wait(min(spare_seconds, build.started + _PATIENCE_SECONDS - time.monotonic()))
    meaning = build.meaning
    return meaning, [] if meaning else [f"Searched by words alone: {build.state}."]


def take_complaints() -> list[str]:
    """What went wrong with the cache. Each is given once, so take them only for an answer that is sent."""
    complaints = []
    with suppress(IndexError):
        while True:
            complaints.append(_untold.popleft())
    return list(dict.fromkeys(complaints))


class _Build:
    def __init__(self, index: SearchIndex, model: str) -> None:
        self.meaning: Meaning | None = None
        self.state = "the model for --embeddings is still being downloaded or loaded"
        self.started, self.retry_at = time.monotonic(), float("inf")
        self.done = threading.Event()
        self._complaints: list[str] = []
        self._ready = self._total = 0
        threading.Thread(target=self._run, args=(index, model), name="embeddings", daemon=True).start()

    def _run(self, index: SearchIndex, model: str) -> None:
        try:
            with _working:
                self.meaning = self._build(index, model)
        except Exception as error:  # Whatever fails here, the words still answer.
            self.state, self.retry_at = scrub(_reason(error))[:_LONGEST_REASON], time.monotonic() + _RETRY_SECONDS
            log.warning("Searching by words alone: %s.", self.state)
        finally:
            self.done.set()

    def _build(self, index: SearchIndex, model: str) -> Meaning:
        from dbmcp.features.search.meaning import TableMeanings, catalog_words, table_texts
        from dbmcp.features.search.vector_cache import VectorCache

        encoder, words = _encoder(model), catalog_words(index)
        self._total = len(index.tables) + len(words)
        self._advance(0)
        vectors = VectorCache(encoder, self._complain).vectors(table_texts(index) + words, self._advance)
        return TableMeanings(encoder, [table.schema for table in index.tables], words, vectors)

    def _advance(self, count: int) -> None:
        self._ready += count
        self.state = f"the index of meanings is still being built, and is {self._ready / self._total:.0%} done"

    def _complain(self, complaint: str) -> None:
        if complaint not in self._complaints:
            self._complaints.append(complaint)
            _untold.append(complaint)
            log.warning("%s", complaint)


@cache
def _encoder(model: str) -> "Encoder":
    from dbmcp.features.search.encoder import Encoder

    model_file, tokenizer_file = model_files(model)
    try:
        return Encoder(model_file, tokenizer_file)
    except Exception as error:  # The libraries share no class of errors.
        raise ModelError(f"the model in {tokenizer_file.parent} is damaged, or of a kind that cannot be run") from error


def _reason(error: Exception) -> str:
    if isinstance(error, ImportError):
        return f"--embeddings needs {error.name or 'its extra'}; run pip install 'dbmcp[semantic]'"
    if isinstance(error, ModelError):
        return str(error)
    return f"--embeddings failed with {type(error).__name__}: {' '.join(str(error).split()).rstrip('.')}"
