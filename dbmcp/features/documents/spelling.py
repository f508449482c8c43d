"""The spelling hint for a filter or a pipeline that matched no document."""

from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from typing import Any

from dbmcp.checks.near_texts import EXACT_SHARE, MOST_COMPARISONS, ROWS, is_spelt, nearest, nearest_hint
from dbmcp.engine.driver import DocumentDriver
from dbmcp.errors import DbmcpError, Timeout
from dbmcp.gate.documents import open_collection, texts_in
from dbmcp.gate.request import Request
from dbmcp.gate.timed_reads import BUDGET_MS, Glances


def spelling_hint(request: Request, driver: DocumentDriver, asked: Any) -> str:
    """Empty if there is none, or if the look fails."""
    compared = [(path, text) for path, text in driver.compared_texts(asked) if is_spelt(text)]
    with closing(Glances(request, BUDGET_MS)) as glances:
        hints = [_hint(glances, driver, path, text) for path, text in compared[:MOST_COMPARISONS]]
    return " ".join(filter(None, hints))


def _hint(glances: Glances, driver: DocumentDriver, path: str, text: str) -> str:
    def values(where: Mapping[str, Any], limit: int, share: float = 1) -> list[str]:
        query = {"filter": where, "projection": {path: 1}}
        with (
            glances.turn(share, leasing=False) as own,
            open_collection(own, own.arguments["collection"], list(query.values())) as (connection, name),
            connection.find(name, query, offset=0, limit=limit, timeout_ms=own.call.remaining_ms()) as found,
        ):
            return [value for document in found for place, value in texts_in(document, "") if place == path]

    def candidates() -> Iterator[list[str]]:
        yield values({}, ROWS)
        yield values(driver.text_filter(text.strip(), {path: False}), ROWS)

    with suppress(DbmcpError):
        is_absent = False
        with suppress(Timeout):
            if values({path: text}, 1, EXACT_SHARE):
                return ""
            is_absent = True
        return nearest_hint(path, text, nearest(text, text, candidates()), is_absent=is_absent)
    return ""
