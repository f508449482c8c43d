"""What `dbmcp check` says of a source's notes, its dbt project and its history."""

import math

from dbmcp.catalog.catalog import Catalog
from dbmcp.gate.team_notes import tables_named
from dbmcp.sources.source import Source


def about_notes(source: Source, catalog: Catalog) -> list[str]:
    lines = []
    if source.notebook:
        notes = source.notebook.read()[0]
        lines.append(f"Notes: {len(notes)}")
        for note in notes:
            if missing := [name for name in note.tables if not tables_named(catalog, name)]:
                lines.append(f"Warning: the note {note.name} lists what is missing or hidden: {', '.join(missing)}.")
    if source.dbt:
        found, total = source.dbt.coverage(catalog)
        lines.append(f"dbt: {found} of its {total} models, seeds, snapshots and sources are in this database")
    if source.history:
        source.history.reading.wait(math.inf)
        lines.append(f"History: {source.history.summary} {source.history.warning}".rstrip())
    return lines
