"""What `dbmcp check` lists under a policy: all that is closed, hidden or masked though no entry names it."""

from collections.abc import Iterator

from dbmcp.access.lineage.snapshot import Lineage
from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import TableKey


def about_policy(catalog: Catalog, lineage: Lineage | None) -> list[str]:
    """The report is the operator's, so it names hidden tables."""
    lines = [f"Warning: {closure.message} {closure.hint}" for closure in catalog.policy.closed.values()]
    if not lineage:
        return lines
    sections = {
        "Hidden, as they show a denied table. To publish a view, name it in --allow-tables:": _followers(catalog),
        "Masked, as they are derived from a masked column:": _masked_in_part(catalog, lineage),
        "Warning: every column is masked in these views, which may read what is masked or hidden:": _whole(
            catalog, lineage
        ),
        "These views are readable, and read a hidden table:": _over_hidden(catalog, lineage),
        "Warning: a trigger of these tables cannot be read, and may copy a masked column:": _unread(catalog, lineage),
        "These routines cannot be called:": _routines(lineage),
    }
    for title, found in sections.items():
        if items := [f"  - {each}" for each in found]:
            lines += [title, *items]
    return lines


def _name(catalog: Catalog, key: TableKey) -> str:
    tables = [table for table in catalog.namesakes(key[1]) if table.key == key]
    return catalog.sql_name(tables[0]) if tables else ".".join(key)


def _followers(catalog: Catalog) -> Iterator[str]:
    for key, follower in sorted(catalog.policy.followers.items()):
        yield f"{_name(catalog, key)}: {follower.reason}"


def _masked_in_part(catalog: Catalog, lineage: Lineage) -> Iterator[str]:
    for table in catalog.tables:
        derived = lineage.masks.masked(table.key) - catalog.policy.masked([table])
        if derived and not lineage.masks.why_unclear(table.key):
            reason = lineage.masks.doubt(table.key) or lineage.why_copied(table.key)
            columns = f"{catalog.sql_name(table)}: {', '.join(sorted(derived))}"
            yield f"{columns} ({reason})" if reason else columns


def _whole(catalog: Catalog, lineage: Lineage) -> Iterator[str]:
    for table in catalog.tables:
        if reason := lineage.masks.why_unclear(table.key):
            yield f"{catalog.sql_name(table)}: {reason}"


def _over_hidden(catalog: Catalog, lineage: Lineage) -> Iterator[str]:
    for table in catalog.tables:
        if hidden := sorted(_name(catalog, key) for key in lineage.hidden_behind(table.key)):
            yield f"{catalog.sql_name(table)} reads {', '.join(hidden)}"


def _unread(catalog: Catalog, lineage: Lineage) -> Iterator[str]:
    for table in catalog.tables:
        if catalog.masked(table) and lineage.has_unread_trigger(table.key):
            yield catalog.sql_name(table)


def _routines(lineage: Lineage) -> Iterator[str]:
    for name in sorted(lineage.routines.bodies):
        if secret := lineage.why_refused(name):
            yield f"{name}: it may read {secret}"
