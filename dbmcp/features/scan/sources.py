"""Scans a source's tables, a few at a time, and words the mask that would cover what it found."""

import asyncio
import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Table
from dbmcp.errors import DbmcpError, SqlError
from dbmcp.features.scan.findings import Finding, columns_to_read, in_collection, in_table
from dbmcp.features.scan.samples import sample_documents, sample_values
from dbmcp.gate.client import Client
from dbmcp.gate.request import Request
from dbmcp.settings.model import LOCAL_CALLER
from dbmcp.sources.source import Source

_AT_ONCE = 4
_SPECIAL_IN_AN_ENTRY = re.compile(r"""[.,:*?\["`]|^\s|\s$""")


@dataclass
class Scan:
    source: Source
    catalog: Catalog
    findings: list[Finding] = field(default_factory=list)
    unread: dict[Table, str] = field(default_factory=dict)  # With the reason. Their names alone were judged.

    @classmethod
    async def of(cls, source: Source) -> "Scan":
        request = _request(source)
        return cls(source, await request.call.run(request.catalog))

    async def run(self, on_table: Callable[[], None], seconds: float = math.inf) -> None:
        """No table is begun after `seconds`."""
        end = time.monotonic() + seconds
        waiting = iter(self.catalog.tables)

        async def work() -> None:
            for table in waiting:
                await self._take(table, is_late=time.monotonic() > end)
                on_table()

        await asyncio.gather(*(work() for _ in range(min(_AT_ONCE, self.source.options.max_connections))))
        self.findings.sort(key=lambda finding: finding.table.key)

    async def _take(self, table: Table, *, is_late: bool) -> None:
        if is_late:
            self.unread[table] = "There was no time left."
        elif table.type == "unreadable":
            self.unread[table] = table.comment or ""
        else:
            try:
                self.findings.extend(await self._read(table))
                return
            except DbmcpError as error:
                self.unread[table] = _reason(error)
        self.findings.extend(in_table(self.catalog, table, {}))

    async def _read(self, table: Table) -> list[Finding]:
        """Only the reads run on threads, as Faker's locales import each other, and could deadlock there."""
        request = _request(self.source)
        if self.source.holds_documents:
            documents = await request.call.run(partial(sample_documents, request, table))
            return in_collection(table, documents, set(self.source.visibility.forms.values()))
        columns = columns_to_read(self.catalog, table)
        values = await request.call.run(partial(sample_values, request, self.catalog, table, columns))
        return in_table(self.catalog, table, values)

    def table_name(self, table: Table, spell: Callable[[str], str] = str) -> str:
        """With its schema, if that is not the default one."""
        default = next((schema for schema in self.catalog.info.search_path if schema in self.catalog.schemas), "")
        is_default = table.schema in ("", default)
        return spell(table.name) if is_default else f"{spell(table.schema)}.{spell(table.name)}"

    @property
    def mask(self) -> list[str]:
        """The source's own entries, and one for each finding that they leave out."""
        entries = list(self.source.options.mask)
        for finding in self.findings:
            if not finding.is_masked:
                column = finding.column if self.source.holds_documents else _as_glob(finding.column)
                entries.append(f"{self.table_name(finding.table, _as_glob)}.{column}")
        return entries


def _request(source: Source) -> Request:
    return Request(source, LOCAL_CALLER, {}, source.new_call(), Client())


def _reason(error: DbmcpError) -> str:
    """An engine's message may quote a value."""
    if not isinstance(error, SqlError):
        return error.message
    is_about_rights = re.search(r"(?i)denied|permission|privilege|not authorized", error.message)
    return "The login may not read it." if is_about_rights else "The engine answered with an error."


def _as_glob(name: str) -> str:
    return _SPECIAL_IN_AN_ENTRY.sub("?", name)
