"""The routines, views and triggers that name what a change takes away."""

from collections.abc import Sequence

from dbmcp.catalog.description import RELATIONS, ROUTINES, Description
from dbmcp.schema.foreseeing import is_meant
from dbmcp.schema.reading import Schema
from dbmcp.schema.uses import CODE, Uses
from dbmcp.sql.ddl import Action

_NAMED_IN_CODE = RELATIONS | ROUTINES | {"column", "type", "sequence"}


def _identity(each: Description) -> tuple[str, str, str, str, str | None]:
    return each.type, each.schema, each.table, each.name, each.arguments


def lost_names(removed: Sequence[Description], after: Sequence[Description]) -> list[Description]:
    """Without the routines that keep an overload, the columns of a table that goes, and what another type replaces."""
    remaining = {(each.schema, each.table, each.name) for each in after if each.type in _NAMED_IN_CODE}
    gone = [each for each in removed if each.type in _NAMED_IN_CODE]
    gone = [each for each in gone if (each.schema, each.table, each.name) not in remaining]
    tables = {each.table_key for each in gone if each.type in RELATIONS}
    return [each for each in gone if each.type != "column" or each.table_key not in tables]


class Breaks:
    """`schema` is the database before the change, with all the code that may name what goes."""

    def __init__(
        self, schema: Schema, after: Sequence[Description], removed: Sequence[Description], actions: Sequence[Action]
    ) -> None:
        self._schema = schema
        self._actions = actions
        self._removed = set(map(_identity, removed))
        self._tables_gone = {each.table_key for each in removed if each.type in RELATIONS}
        newer = {_identity(each): each for each in after if each.type in CODE}
        merged = [newer.pop(_identity(each), each) for each in schema.objects]
        self.uses = Uses([*merged, *newer.values()])

    def of(self, lost: Sequence[Description]) -> list[Description]:
        found = {_identity(user): user for gone in lost for user in self._users(gone) if self._counts(user, gone)}
        return list(found.values())

    def _users(self, gone: Description) -> list[Description]:
        """A function that names a column only as NEW.x does not break the triggers of other tables."""
        if gone.type == "sequence" or not gone.table_key:
            naming = users = self.uses.of_name(gone)
        elif gone.type == "column":
            naming = [
                use.user for use in self.uses.of_table(gone.table_key, [gone.name], with_own=False) if use.columns
            ]
            users = [use.user for use in self.uses.of_table(gone.table_key, [gone.name]) if use.columns]
        else:
            naming = users = [use.user for use in self.uses.of_table(gone.table_key, [], with_own=False)]
        return [*users, *self.uses.triggers_calling(naming)]

    def _counts(self, user: Description, gone: Description) -> bool:
        if user.type not in CODE or self._is_named("drop", user):
            return False
        if user.table and user.table_key in self._tables_gone:
            return False
        follows = user.type in self._schema.reader.follow_renames and _identity(user) not in self._removed
        return not (follows and self._is_moved(gone))

    def _is_named(self, verb: str, each: Description) -> bool:
        return any(action.verb == verb and is_meant(action.subject, each) for action in self._actions)

    def _is_moved(self, gone: Description) -> bool:
        return self._is_named("rename", gone) or self._is_named("alter", gone)
