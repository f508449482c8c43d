"""Keeps vectors in the user's cache folder, under a hash of the model and the text. It holds no names."""

import hashlib
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

import numpy as np
import platformdirs

from dbmcp.features.search.encoder import Encoder, Vectors

_AT_ONCE = 200  # So many are saved together, and an interrupted run loses no more.
_MOST_KEPT = 300_000  # About 300 MB. The oldest go first.
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class VectorCache:
    """Its failures cost only time. Each is told to `complain`."""

    def __init__(self, encoder: Encoder, complain: Callable[[str], None]) -> None:
        self._encoder = encoder
        self._complain = complain
        self._file = platformdirs.user_cache_path("dbmcp", appauthor=False) / "vectors.sqlite"

    def vectors(self, texts: Sequence[str], advance: Callable[[int], None]) -> Vectors:
        vectors = np.empty((len(texts), self._encoder.dimensions), dtype=np.float32)
        for start in range(0, len(texts), _AT_ONCE):
            some = texts[start : start + _AT_ONCE]
            keys = [hashlib.sha256(self._encoder.fingerprint + _bytes(text)).digest()[:16] for text in some]
            stored = self._load(keys)
            new = {
                key: self._encoder.encode(text).astype(np.float16).tobytes()
                for key, text in zip(keys, some, strict=True)
                if key not in stored
            }
            if new:
                self._save(new)
            stored |= new
            vectors[start : start + _AT_ONCE] = [np.frombuffer(stored[key], np.float16) for key in keys]
            advance(len(some))
        return vectors

    def _load(self, keys: list[bytes]) -> dict[bytes, bytes]:
        try:
            with closing(self._open()) as database:
                marks = ",".join("?" * len(keys))
                rows = database.execute(f"SELECT key, vector, digest FROM vector WHERE key IN ({marks})", keys)
                found = rows.fetchall()
        except (sqlite3.Error, OSError) as error:
            self._failed(error)
            return {}
        whole = {key: vector for key, vector, digest in found if isinstance(vector, bytes) and _sum(vector) == digest}
        if len(whole) < len(found):
            self._complain(f"The cache {self._file} was damaged, and is rebuilt.")
        return whole

    def _save(self, vectors: dict[bytes, bytes]) -> None:
        try:
            with closing(self._open()) as database, database:
                rows = ((key, vector, _sum(vector)) for key, vector in vectors.items())
                database.executemany("INSERT OR REPLACE INTO vector VALUES (?, ?, ?)", rows)
                database.execute("DELETE FROM vector WHERE rowid <= (SELECT max(rowid) FROM vector) - ?", [_MOST_KEPT])
        except (sqlite3.Error, OSError) as error:
            self._failed(error)

    def _open(self) -> sqlite3.Connection:
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        database = sqlite3.connect(self._file)
        try:
            database.execute("CREATE TABLE IF NOT EXISTS vector (key BLOB PRIMARY KEY, vector BLOB, digest BLOB)")
        except sqlite3.Error:
            database.close()
            raise
        return database

    def _failed(self, error: Exception) -> None:
        if getattr(error, "sqlite_errorcode", None) in _DAMAGED:
            with suppress(OSError):
                self._file.unlink()
            self._complain(f"The cache {self._file} was damaged, and is rebuilt.")
        else:
            self._complain(f"Vectors cannot be kept in {self._file}: {error}.")


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def _sum(vector: bytes) -> bytes:
    """SQLite does not notice a changed byte inside a value."""
    return hashlib.sha256(vector).digest()[:4]
