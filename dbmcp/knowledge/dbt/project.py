"""Adds a dbt project's documentation to a catalog."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from pathlib import Path

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.granted import GrantedCatalog
from dbmcp.catalog.model import Table
from dbmcp.errors import InvalidArgument
from dbmcp.knowledge.dbt.joins import add_join, column_named
from dbmcp.knowledge.dbt.manifest import DbtTable, read_manifest

log = logging.getLogger(__name__)


class DbtProject:
    """Follows the manifest, which dbt writes anew at each run."""

    def __init__(self, path: Path) -> None:
        """Raises if it is no manifest."""
        self._path = path
        self._stamp = _stamp(path)
        self._manifest = read_manifest(path)
        self._reading = threading.Lock()

    def version(self) -> Hashable:
        """Reads the manifest again if it has changed. While it is broken or gone, the last good one holds."""
        with self._reading:
            if (stamp := _stamp(self._path)) != self._stamp:
                self._stamp = stamp
                try:
                    self._manifest = read_manifest(self._path)
                except InvalidArgument as error:
                    log.warning("%s The manifest that was read last still holds.", error.message)
            return stamp

    def coverage(self, catalog: Catalog) -> tuple[int, int]:
        """How many of its relations the database has, and how many there are."""
        relations = self._manifest.relations
        return len(_placed(relations, catalog)), len(relations)

    def annotate(self, catalog: Catalog, dialect: str) -> None:
        """Adds nothing that names a table or a column which the catalog withholds. `dialect` is the source's."""
        manifest = self._manifest
        placed = _placed(manifest.relations, catalog)
        if not placed and not isinstance(catalog, GrantedCatalog):
            log.warning("No model or source of %s is in the database %s.", self._path, catalog.info.database)
        tables = {key: table for key, table in placed.items() if not catalog.is_hidden(table)}
        names_unlisted = _unlisted(manifest.relations, catalog)
        for key, table in tables.items():
            catalog.as_stored.setdefault(table.key, replace(table))
            _describe(table, manifest.relations[key], catalog, names_unlisted)
        for each in manifest.relationships:
            if each.relation in tables and each.target in tables:
                add_join(catalog, tables[each.relation], tables[each.target], each, (manifest.adapter, dialect))


def _stamp(path: Path) -> Hashable:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_size


def _of_database(relations: Mapping[str, DbtTable], database: str) -> dict[str, DbtTable]:
    """Without those of other databases that have a namesake in this one."""
    here = {(each.schema, each.name) for each in relations.values() if each.database.lower() == database}
    return {
        key: each
        for key, each in relations.items()
        if each.database.lower() == database or (each.schema, each.name) not in here
    }


def _placed(relations: Mapping[str, DbtTable], catalog: Catalog) -> dict[str, Table]:
    """The table of each relation, hidden ones included, so that their descriptions pass to no namesake."""
    own = _of_database(relations, catalog.info.database.lower())
    placed = {key: table for key, each in own.items() if (table := _in_its_schema(each, catalog))}
    if isinstance(catalog, GrantedCatalog):  # An engine may not even list what a role cannot read.
        return placed
    # A manifest from a developer's target has schemas such as dbt_alice, so a name that is unique must do.
    counts = Counter(each.name.lower() for each in own.values())
    schemas = {schema.lower() for schema in catalog.schemas}
    for key, each in own.items():
        namesakes = catalog.namesakes(each.name)
        if each.schema.lower() not in schemas and len(namesakes) == counts[each.name.lower()] == 1:
            placed[key] = namesakes[0]
    return placed


def _in_its_schema(relation: DbtTable, catalog: Catalog) -> Table | None:
    found = [table for table in catalog.namesakes(relation.name) if table.schema.lower() == relation.schema.lower()]
    return min(found, key=lambda table: table.key != (relation.schema, relation.name), default=None)


def _unlisted(relations: Mapping[str, DbtTable], catalog: Catalog) -> Callable[[str], bool]:
    """Where the engine does not list to a role what it cannot read, the manifest's names stand in."""
    if not isinstance(catalog, GrantedCatalog):
        return lambda text: False
    here = ("", catalog.info.database.lower())
    return catalog.unlisted(each.name for each in relations.values() if each.database.lower() in here)


def _describe(table: Table, relation: DbtTable, catalog: Catalog, names_unlisted: Callable[[str], bool]) -> None:
    def joined(comment: str | None, description: str) -> str | None:
        """dbt's persist_docs may have made the description the comment already."""
        if (
            description in (comment or "")
            or catalog.withholds_from(description, [table])
            or names_unlisted(description)
        ):
            return comment
        return f"{description}\n{comment}" if comment and comment not in description else description

    table.comment = joined(table.comment, relation.description)
    descriptions = {column_named(table, name): text for name, text in relation.columns.items()}
    table.columns = [
        column._replace(comment=joined(column.comment, descriptions[column.name]))
        if column.name in descriptions
        else column
        for column in table.columns
    ]
