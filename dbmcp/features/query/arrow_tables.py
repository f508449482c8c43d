"""A result as the Arrow table that the workspace reads. A large one is mapped from a file with no name."""

import mmap
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow

from dbmcp.errors import InvalidArgument
from dbmcp.gate.request import Request
from dbmcp.kept.filling import CannotKeep
from dbmcp.kept.whole import WholeResult
from dbmcp.results.arrow import ArrowTypes
from dbmcp.results.values import unique_names
from dbmcp.settings.mask_forms import Form
from dbmcp.sources.registry import workspace_class

_JSON = {"ARROW:extension:name": "arrow.json", "ARROW:extension:metadata": ""}


class ArrowTable(NamedTuple):
    table: Any
    masked: dict[str, Form]
    kept_as_text: list[str]  # The columns of which no one type holds all values exactly.

    @property
    def nbytes(self) -> int:
        return int(self.table.get_total_buffer_size())


def arrow_table(request: Request, whole: WholeResult) -> ArrowTable:
    if not whole.columns:
        raise InvalidArgument(f"The result {whole.name} has no columns.", "Select at least one in its query.")
    names = _sql_names(whole.spool.names)
    types = ArrowTypes(whole.columns, names, has_json=True)
    for batch in whole.spool.batches():
        types.observe(batch)
        request.call.check_deadline()
    schema = types.schema
    for place in types.json_places():
        schema = schema.set(place, schema.field(place).with_metadata(_JSON))
    batches = _batches(request, whole, types)
    table = _mapped(batches, types.schema) if whole.spool.file else pyarrow.Table.from_batches(batches, types.schema)
    table = pyarrow.Table.from_arrays(table.columns, schema=schema)
    for place, column in enumerate(whole.columns):
        if pyarrow.types.is_string(schema.field(place).type):
            texts = table.column(place)
            if (native := workspace_class().native(texts, column.type)) is not texts:
                table = table.set_column(place, names[place], native)
    masked = {names[place]: form for place, form in whole.masked.items()}
    return ArrowTable(table, masked, types.kept_as_text())


def _sql_names(names: list[str]) -> list[str]:
    """SQL takes no empty name, and no two that differ only in letter case."""
    names = [name or f"column{place}" for place, name in enumerate(names)]
    lower_names = unique_names([name.lower() for name in names])
    return [name + lower[len(name.lower()) :] for name, lower in zip(names, lower_names, strict=True)]


def _batches(request: Request, whole: WholeResult, types: ArrowTypes) -> Iterator[Any]:
    for batch in whole.spool.batches():
        request.call.check_deadline()
        yield types.converted(batch)


def _mapped(batches: Iterator[Any], schema: Any) -> Any:
    try:
        with tempfile.TemporaryFile(prefix="dbmcp-") as file:
            with pyarrow.ipc.new_file(file, schema) as writer:
                for batch in batches:
                    writer.write_batch(batch)
            file.flush()
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise CannotKeep(f"The result cannot be kept in the temporary folder: {error.strerror or error}.") from None
    return pyarrow.ipc.open_file(pyarrow.py_buffer(mapping)).read_all()
