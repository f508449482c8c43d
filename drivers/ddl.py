"""What the drivers share in writing DDL."""

from collections.abc import Callable, Iterable, Sequence

from dbmcp.plugin import Grant
from dbmcp.plugin.objects import Unreadable


def literal(text: str) -> str:
    """A string of standard SQL."""
    return "'" + text.replace("'", "''") + "'"


def bracketed(items: Iterable[str]) -> str:
    """The body of a CREATE statement, with an item on each line."""
    return "(\n  " + ",\n  ".join(items) + "\n)"


def words(*parts: object) -> str:
    """The parts of a clause that are there."""
    return " ".join(str(part) for part in parts if part)


def readable(text: str | None) -> str:
    """Engines give NULL or nothing in place of a definition that the login may not read."""
    if not text:
        raise Unreadable
    return text


def grant_statements(grants: Sequence[Grant], table: str, quote: Callable[[str], str]) -> list[str]:
    """One for each grantee, or two if they may pass on only some of their rights."""
    rights: dict[tuple[str, bool], list[str]] = {}
    for grant in grants:
        right = f"{grant.privilege} ({quote(grant.column)})" if grant.column else grant.privilege
        rights.setdefault((grant.grantee, grant.grantable), []).append(right)
    return [
        words(f"GRANT {', '.join(own)} ON {table} TO {grantee}", grantable and "WITH GRANT OPTION")
        for (grantee, grantable), own in rights.items()
    ]
