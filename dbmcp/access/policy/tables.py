"""Compares names, and finds the table that a name stands for, as the engine would."""

from collections.abc import Iterable, Sequence

from sqlglot import exp

from dbmcp.access.policy.refusals import closed
from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Table
from dbmcp.sql.classify import first_match
from dbmcp.sql.names import fold
from dbmcp.sql.rules import Rules


def compared(name: exp.Expr, rules: Rules) -> str:
    """A name of the tree, in the form in which the engine compares it."""
    return fold(name.name, quoted=bool(name.args.get("quoted", True)), rules=rules)


def with_key(name: exp.Expr, rules: Rules) -> str:
    """The same for a WITH item. Where tables' names keep their case, its name does so on some servers only."""
    return name.name.lower() if rules.name_case == "exact" else compared(name, rules)


def may_be_read_as_another(name: str, rules: Rules) -> bool:
    """Engines fold letters beyond ASCII in ways of their own, drop trailing spaces, and cut long names."""
    longest = rules.longest_name
    return not name.isascii() or name.endswith(" ") or (longest is not None and len(name) >= longest)


def find_table(parts: Sequence[exp.Expr], catalog: Catalog, rules: Rules) -> Table | None:
    """The table if there is one, hidden or not."""
    written = [part.name for part in parts]
    names = [compared(part, rules) for part in parts]
    _refuse_system_table(written, catalog, rules)
    namesakes = {
        _stored(table.schema, rules): table
        for table in catalog.namesakes(written[-1])
        if _stored(table.name, rules) == names[-1]
    }
    qualifiers = _without_database(names[:-1], namesakes, catalog, rules)
    if len(qualifiers) > 1:
        return None
    schemas = qualifiers or [_stored(schema, rules) for schema in catalog.info.search_path]
    return next((namesakes[schema] for schema in schemas if schema in namesakes), None)


def _stored(name: str, rules: Rules) -> str:
    return fold(name, quoted=True, rules=rules)


def _refuse_system_table(written: Sequence[str], catalog: Catalog, rules: Rules) -> None:
    schema_names = [written[-2]] if len(written) > 1 else ["", *catalog.info.search_path[-1:]]
    if first_match(rules.system_tables, [f"{schema}.{written[-1]}" for schema in schema_names]):
        raise closed(f"The system catalog {'.'.join(written)}")


def _without_database(qualifiers: list[str], schemas: Iterable[str], catalog: Catalog, rules: Rules) -> list[str]:
    """Drops this database's name, unless it stands alone and is also that of a schema, listed or among `schemas`."""
    if len(qualifiers) == 1 and qualifiers[0] in {*schemas, *(_stored(each, rules) for each in catalog.schemas)}:
        return qualifiers
    if qualifiers[:1] == [_stored(catalog.info.database, rules)]:
        return qualifiers[1:]
    return qualifiers
