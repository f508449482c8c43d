"""A caller's role on MySQL and MariaDB. It belongs to the session, so it is set for each transaction and taken back."""

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache, partial
from typing import Any

import pymysql

from dbmcp.plugin import Details, Mode, Rules, SqlError, Table, Target, Unavailable
from dbmcp.plugin.roles import Caller, Readable, cannot_act_for

from ..dbapi import query_with
from . import catalog
from .connection import MySQLConnection

_DATABASE_DENIED = 1044
_IS_OWN_SELECT = "privilege_type = 'SELECT' AND replace(grantee, char(39), '') = current_user()"
_LOGIN_READS_ALL = f"""
    SELECT 1 FROM information_schema.user_privileges WHERE {_IS_OWN_SELECT} UNION
    SELECT 1 FROM information_schema.schema_privileges WHERE {_IS_OWN_SELECT} AND ? LIKE table_schema LIMIT 1
"""


class ActingConnection(MySQLConnection):
    """A login that has no rights but its roles' cannot enter its database at first. Each transaction then does."""

    _caller: Caller | None = None  # Only one who has a role.
    _login_roles: str | None = None  # What SET ROLE takes to undo a caller's role.
    _has_role = False  # Whether one may be on the session.
    _is_login_checked = False

    def __init__(self, arguments: dict[str, Any], target: Target, mode: Mode, timeout_ms: int) -> None:
        self._database = arguments.get("database") or ""
        self._closed_database: str | None = None
        try:
            super().__init__(arguments, target, mode, timeout_ms)
        except pymysql.MySQLError as error:
            if error.args[:1] != (_DATABASE_DENIED,) or mode is Mode.FULL:
                raise
            self._closed_database = arguments["database"]
            super().__init__(arguments | {"database": None}, target, mode, timeout_ms)

    def read_rules(self) -> None:
        super().read_rules()
        self._session_rules = self.rules
        self._choose_rules()

    def _choose_rules(self) -> None:
        self.rules = _among_callers(self._session_rules) if self._caller else self._session_rules

    def act_for(self, caller: Caller | None) -> None:
        self._caller = caller if caller and caller.role is not None else None
        self._choose_rules()

    def readable(self) -> Readable:
        return catalog.readable(self)

    def details(self, table: Table) -> Details:
        """MySQL leaves a column that a role may not read out of its lists, yet names it in indexes and rules."""
        found = super().details(table)
        if self._caller:
            self._hide_unknown_columns(table, found)
        return found

    def _hide_unknown_columns(self, table: Table, found: Details) -> None:
        known = {column.name.lower() for column in table.columns}

        def is_known(expression: str) -> bool:
            return known.issuperset(catalog.quoted_names(expression.lower()))

        def is_shown(part: str) -> bool:
            return part.lower() in known or ("`" in part and is_known(part))

        found.indexes = [index for index in found.indexes if all(map(is_shown, index.columns))]
        found.checks = list(filter(is_known, found.checks))
        found.defaults = {name: text for name, text in found.defaults.items() if is_known(text)}
        if not is_known(found.partition_key or ""):
            found.partition_key = None

    def reading_catalog(self, timeout_ms: int) -> AbstractContextManager[None]:
        if self._caller or self._closed_database:
            return self.reading(timeout_ms)
        return super().reading_catalog(timeout_ms)

    def _make_ready(self, timeout_ms: int) -> None:
        """The role is set and confirmed here, after any new login and before any statement is sent."""
        super()._make_ready(timeout_ms)
        if self._caller:
            self.keep_session()  # It is reset when the role has been taken back.
            self._take_role(self._caller)
        if self._closed_database:
            self._enter(self._closed_database)

    def _take_role(self, caller: Caller) -> None:
        assert caller.role is not None
        if self.session is None:
            raise cannot_act_for(caller, "a proxy may lend this session, with its role, to other clients")
        if self._login_roles is None:
            self._login_roles = self._current_roles()
        self._has_role = True
        if not self._is_login_checked:
            self._check_login(caller)
        try:
            _, roles = self.together(partial(self.fetch, f"SET ROLE {_quoted(caller.role)}"), self._current_roles)
        except pymysql.MySQLError as error:
            if isinstance(meaning := self.translate(error), SqlError):
                raise cannot_act_for(caller, meaning.message) from None
            raise
        # The server may cut a name, or drop its last spaces, and so find another role.
        if roles not in (_quoted(caller.role), f"{_quoted(caller.role)}@`%`"):
            raise cannot_act_for(caller, "the server took the name for another")

    def _check_login(self, caller: Caller) -> None:
        """A role adds to the login's own grants. If those cover the database, no role keeps a caller from a table."""
        self.queue("SET ROLE NONE")
        if self.fetch(query_with(_LOGIN_READS_ALL, self._database)):
            reason = "the login itself may read the whole database, and a role only adds to that"
            raise cannot_act_for(caller, f"{reason}. Move the login's grants to a default role of its own")
        self._is_login_checked = True

    def _current_roles(self) -> str:
        """As SET ROLE takes them."""
        ((shown,),) = self.fetch("SELECT current_role() LIMIT 1")
        if shown is None:
            return "NONE"
        return _quoted(catalog.text(shown)) if self._is_mariadb else catalog.text(shown)

    def _enter(self, database: str) -> None:
        try:
            self.fetch(f"USE {_quoted(database)}")
        except pymysql.MySQLError as error:
            if not isinstance(meaning := self.translate(error), SqlError):
                raise
            if self._caller:
                raise cannot_act_for(self._caller, meaning.message) from None
            raise Unavailable(f"Cannot connect: {error}") from None

    def reset(self, wrote: bool) -> bool:
        if self._has_role and self.raw.open:
            self.fetch(f"SET ROLE {self._login_roles}")
            self._has_role = False
        return super().reset(wrote)


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


@cache
def _among_callers(rules: Rules) -> Rules:
    """The server shows every session of a login the statements of its other sessions, whatever their roles."""
    return replace(
        rules,
        privileged_names="|".join(filter(None, (rules.privileged_names, "processlist"))),
        privileged_phrases=rf"{rules.privileged_phrases}|for connection|show (explain|analyze)",
    )
