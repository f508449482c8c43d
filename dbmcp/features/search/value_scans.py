"""The search for a value in one table or collection."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from dbmcp.catalog.model import Table
from dbmcp.engine.driver import DocumentDriver
from dbmcp.errors import NotAvailable
from dbmcp.features.search.answer import Finding
from dbmcp.gate.documents import open_collection, texts_in
from dbmcp.gate.request import Request
from dbmcp.gate.timed_reads import Glances
from dbmcp.knowledge.index.spelling import folded
from dbmcp.sql.likeness import Likeness

_COLUMNS_AT_ONCE = 50
_UNSAMPLED = ""  # Stands for the fields of a collection whose sample has none.
_TEXT_TYPE = re.compile(r"char|text|clob|string")
_NESTED_TYPE = re.compile(r".*\]\Z|(array|map|row|struct|union)\b")
# Any other type may be a user's own name for text, and a column with no type can hold anything.
_OTHER_TYPE = re.compile(
    r"(unsigned )?(u?(tiny|small|medium|big|huge)?(int(eger)?|serial)|big|(small)?money|num(eric|ber)|dec(imal|float)?"
    r"|real|double|float|bool(ean)?|(var)?bit|(small)?date(time(offset)?)?|time(stamp)?(tz)?(_\w+)?|interval|year"
    r"|(tiny|medium|long)?blob|(var)?binary(_\w+)?|bytea|(long )?raw|image|bfile|u?rowid|rowversion|oid|uuid"
    r"|uniqueidentifier|jsonb?|xml(type)?|(sql_)?variant|\w*vector|\w+range|inet|cidr|macaddr|hierarchyid"
    r"|\w*geom\w+|geography|(multi)?(point|polygon))\d*\b"
)

Match = tuple[str, str]  # A column's name, and a text in it.


class Scan(ABC):
    """Asks again after each full page, so that one column's many matches hide no other's, and no whole value."""

    def __init__(self, finding: Finding, table: Table, value: str) -> None:
        self.table, self._finding, self._value = table, finding, value
        self._folded = folded(value)
        self.found: dict[str, set[str]] = {}
        self._open = self._columns()

    @property
    def is_done(self) -> bool:
        return not self._open

    def is_whole(self, text: str) -> bool:
        return folded(text).strip() == self._folded

    def has_whole(self, column: str) -> bool:
        return any(map(self.is_whole, self.found.get(column, ())))

    def run(self, glances: Glances, share: float, rows: int) -> None:
        """If it runs out of time, it keeps what it has found and can be run again."""
        with glances.turn(share, leasing=not self._finding.holds_documents) as own:
            while asked := self._open[:_COLUMNS_AT_ONCE]:
                partly = set(self.found)
                matches, is_all = self._matches(glances, own, asked, rows)
                for column, text in matches:
                    self.found.setdefault(column, set()).add(text)
                settled = set(asked) if is_all else self._settled_by(matches, partly)
                if not settled and partly == set(self.found):
                    raise NotAvailable("What matches in it is not text.")
                self._open = [column for column in self._open if column not in settled]

    def _settled_by(self, matches: Sequence[Match], partly: set[str]) -> set[str]:
        # A column that had a match in part was asked for the whole value alone.
        return {column for column, _ in matches if column in partly or self.has_whole(column)}

    @abstractmethod
    def _columns(self) -> list[str]:
        """Those to search."""

    @abstractmethod
    def _matches(self, glances: Glances, own: Request, columns: Sequence[str], rows: int) -> tuple[list[Match], bool]:
        """Those in the first `rows` rows that have any, and whether there are no more."""


class SqlScan(Scan):
    def _columns(self) -> list[str]:
        return [column.name for column in self.table.columns if _holds_text(column.type)]

    def run(self, glances: Glances, share: float, rows: int) -> None:
        """A view's masks are asked for at its turn, as parsing every view beforehand could take all of the time."""
        masked = self._finding.catalog.masked(self.table)
        self._open = [column for column in self._open if column not in masked]
        super().run(glances, share, rows)

    def _matches(self, glances: Glances, own: Request, columns: Sequence[str], rows: int) -> tuple[list[Match], bool]:
        sql, catalog = Likeness(glances.rules), self._finding.catalog
        whole = sql.escaped(self._value)
        operands = [f"dbmcp_table.{catalog.quote(column)}" for column in columns]
        conditions = [
            sql.like(operand, whole if column in self.found else f"%{whole}%")
            for column, operand in zip(columns, operands, strict=True)
        ]
        shown = ", ".join(
            f"CASE WHEN {condition} THEN {operands[place]} END AS c{place}"
            for place, condition in enumerate(conditions)
        )
        query = f"SELECT {shown} FROM {catalog.quoted(self.table)} dbmcp_table WHERE {' OR '.join(conditions)}"
        found, is_all = glances.rows(sql.first_rows(query, rows), sql.params, rows)
        cells = (cell for row in found for cell in zip(columns, row, strict=True))
        return [(column, str(value)) for column, value in cells if isinstance(value, str | int | float)], is_all


class DocumentScan(Scan):
    def _columns(self) -> list[str]:
        index = self._finding.index
        series = index.series[index.places[self.table.key]]
        sampled = next(table for table in series if table.key == self.table.key)
        masked = self._finding.catalog.masked(sampled)
        paths = [column.name for column in sampled.columns if column.name not in masked and "$" not in column.name]
        return paths if sampled.columns else [_UNSAMPLED]

    def _matches(self, glances: Glances, own: Request, columns: Sequence[str], rows: int) -> tuple[list[Match], bool]:
        driver = own.source.driver
        assert isinstance(driver, DocumentDriver)
        is_sampled = _UNSAMPLED not in columns
        where = driver.text_filter(self._value, {path: path in self.found for path in columns}) if is_sampled else {}
        with (
            open_collection(own, self.table.name, [where]) as (connection, name),
            connection.find(name, {"filter": where}, offset=0, limit=rows, timeout_ms=own.call.remaining_ms()) as found,
        ):
            documents = list(found)
        if documents and not is_sampled:
            raise NotAvailable("Its fields are not known yet.")
        return self._matches_in(documents, columns), len(documents) < rows

    def _matches_in(self, documents: Sequence[Any], columns: Sequence[str]) -> list[Match]:
        texts = (each for document in documents for each in texts_in(document, ""))
        return [(path, text) for path, text in texts if path in columns and self._is_match(path, text)]

    def _is_match(self, path: str, text: str) -> bool:
        return self.is_whole(text) if path in self.found else self._folded in folded(text)


@lru_cache(maxsize=1024)
def _holds_text(kind: str) -> bool:
    return not _NESTED_TYPE.match(kind) and bool(_TEXT_TYPE.search(kind) or not _OTHER_TYPE.match(kind))
