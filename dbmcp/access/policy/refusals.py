"""The ways in which the policy refuses a statement."""

from collections.abc import Iterable

from dbmcp.errors import Refused, SqlError
from dbmcp.sql.resolver.outputs import Output, first_masked

# Where a masked column was used, for `misuse`.
COMPUTED = "in an expression, a filter, a sort or a grouping"
WHOLE_ROW = "as part of a whole row"
_PSEUDONYM_USES = (
    "It can be selected, grouped, counted, made distinct, tested with IS NULL, and compared by = or IN with another"
    " column that has a pseudonym. It cannot be sorted, computed with or compared with a value."
)


def misuse(masked: str, where: str) -> Refused:
    """For a masked column that is used in any way but being selected as it is."""
    return Refused(
        f"{masked} is masked, and cannot be used {where}.",
        "A masked column can only be selected as it is, and then reads ***. Use another column.",
    )


def forbid(columns: Iterable[Output], where: str) -> None:
    """Refuses the statement if one of the columns is masked."""
    masked = [column for column in columns if column.masked]
    if plain := first_masked(column for column in masked if not column.has_pseudonym):
        raise misuse(plain, where)
    if masked:
        raise Refused(f"{masked[0].masked} has a pseudonym, and cannot be used in this way {where}.", _PSEUDONYM_USES)


def doubtful_name(name: str) -> Refused:
    """For a name that may be a pseudonym's column, and may be something that the caller made."""
    return Refused(
        f"{name} may be a column with a pseudonym, or something else of that name.",
        "Qualify it with its table's alias, and give each computed column an alias of its own, with AS.",
    )


def chosen_value(reason: str) -> Refused:
    """For a write that would show the caller the pseudonym of a value of their choice."""
    return Refused(
        f"{reason}, so no value can be written to it.",
        "List the columns to write, and leave this one out. An UPDATE can set it to NULL.",
    )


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
