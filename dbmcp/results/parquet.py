"""Writes a result as a Parquet file."""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import pyarrow
from pyarrow.parquet import ParquetWriter

from dbmcp.results.arrow import ArrowTypes
from dbmcp.results.rows import Rows
from dbmcp.results.spool import Spool, as_batch

_GROUP_BYTES = 8_000_000


class ParquetFile:
    def __init__(self, scratch: Path, on_rows: Callable[[int], None]) -> None:
        self._scratch = scratch
        self._on_rows = on_rows

    def take(self, result: Rows) -> None:
        self._spool = Spool(result.columns, self._scratch)
        self._types = ArrowTypes(result.columns, self._spool.names)
        for rows in self._spool.filling(result.rows):
            self._types.observe(as_batch(rows))

    def write(self, file: BinaryIO) -> str:
        """Gives a warning, if there is one."""
        with ParquetWriter(file, self._types.schema) as writer:
            group, group_bytes = [], 0
            for batch in self._spool.batches():
                group.append(self._types.converted(batch))
                group_bytes += group[-1].get_total_buffer_size()
                self._on_rows(group[-1].num_rows)
                if group_bytes > _GROUP_BYTES:
                    writer.write_table(pyarrow.Table.from_batches(group))
                    group, group_bytes = [], 0
            if group:
                writer.write_table(pyarrow.Table.from_batches(group))
        names = ", ".join(self._types.kept_as_text())
        return names and f"These columns hold text, as no one Parquet type holds all their values exactly: {names}."
