"""The ways in which the policy refuses a statement."""

from collections.abc import Iterable

from dbmcp.errors import Refused, SqlError
from dbmcp.sql.resolver.outputs import Output, first_masked

# Where a masked column was used, for `misuse`.
COMPUTED = "in an expression, a filter, a sort or a grouping"
WHOLE_ROW = "as part of a whole row"


def misuse(masked: str, where: str) -> Refused:
    """For a masked column that is used in any way but being selected as it is."""
    return Refused(
        f"{masked} is masked, and cannot be used {where}.",
        "A masked column can only be selected as it is, and then reads ***. Use another column.",
    )


def forbid(columns: Iterable[Output], where: str) -> None:
    """Refuses the statement if one of the columns is masked."""
    if masked := first_masked(columns):
        raise misuse(masked, where)


def unclear(what: str, hint: str = "") -> Refused:
    """For a statement of which the policy cannot be sure."""
    return Refused(
        f"{what}, so it cannot be checked against the hidden tables and masked columns.",
        hint or "Write it in plainer SQL. list_tables, search_schema and describe_table show what is available.",
    )


def closed(what: str) -> Refused:
    """For a way to the engine's own catalog, which would tell of hidden tables."""
    return Refused(
        f"{what} is closed, as this source hides tables or masks columns.",
        "list_tables, search_schema and describe_table show what is available.",
    )


def no_such_column(name: str) -> SqlError:
    """For a column that the catalog lacks, in the form of an engine's own error."""
    message = f"The column {name} does not exist."
    return SqlError(message, missing=("column", name), without_values=message)
