"""Compares names, and finds the table that a name stands for, as the engine would."""

from collections.abc import Sequence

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
    longest = rules.quirks.longest_name
    return not name.isascii() or name.endswith(" ") or (longest is not None and len(name) >= longest)


def find_table(parts: Sequence[exp.Expr], catalog: Catalog, rules: Rules) -> Table | None:
    """The table if there is one, hidden or not."""
    written = [part.name for part in parts]
    names = [compared(part, rules) for part in parts]
    schema_names = [written[-2]] if len(parts) > 1 else ["", *catalog.info.search_path[-1:]]
    if first_match(rules.system_tables, [f"{schema}.{written[-1]}" for schema in schema_names]):
        raise closed(f"The system catalog {'.'.join(written)}")

    def stored(name: str) -> str:
        return fold(name, quoted=True, rules=rules)

    namesakes = {
        stored(table.schema): table for table in catalog.namesakes(written[-1]) if stored(table.name) == names[-1]
    }
    qualifiers = names[:-1]
    names_a_schema = len(qualifiers) == 1 and qualifiers[0] in {*namesakes, *map(stored, catalog.schemas)}
    if qualifiers[:1] == [stored(catalog.info.database)] and not names_a_schema:
        qualifiers = qualifiers[1:]
    if len(qualifiers) > 1:
        return None
    schemas = qualifiers or [stored(schema) for schema in catalog.info.search_path]
    return next((namesakes[schema] for schema in schemas if schema in namesakes), None)
