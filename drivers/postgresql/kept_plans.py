"""Prepared statements for the queries that come with every call, and take longer to plan than to run."""

from collections.abc import Sequence
from dataclasses import dataclass

from dbmcp.plugin import Query

_MOST = 32


@dataclass(frozen=True)
class Recurring(Query):
    """A driver's own query whose plan is worth keeping."""


class KeptPlans:
    """Only for a backend that is ours alone. A query is prepared behind its second run."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()
        self._names: dict[bytes, bytes] = {}
        self._count = 0  # No name is used twice, as an error may hide that it was taken.

    def command(self, text: bytes) -> bytes:
        return b"EXECUTE " + self._names[text] if text in self._names else text

    def preparing(self, texts: Sequence[bytes]) -> list[bytes]:
        """What to send behind these queries. If any command of that round trip fails, call `forget`."""
        commands = []
        for text in texts:
            if text in self._seen and text not in self._names and self._count < _MOST:
                self._count += 1
                self._names[text] = b"dbmcp_kept_%d" % self._count
                commands.append(b"PREPARE %b AS %b" % (self._names[text], text))
        if self._count < _MOST and len(self._seen) < 10 * _MOST:
            self._seen.update(texts)
        return commands

    def forget(self) -> None:
        self._names.clear()
