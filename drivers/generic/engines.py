"""A connection string becomes a SQLAlchemy engine."""

import os
from dataclasses import replace
from typing import Any

import sqlalchemy
from sqlalchemy import URL, Engine, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import DBAPIError, SQLAlchemyError
from sqlalchemy.pool import NullPool

from dbmcp.plugin import DbmcpError, Target

_ON_LIBPQ = ("psycopg", "psycopg2")


def engine_for(target: Target, *, trusted: bool) -> Engine:
    """An engine with no pool of its own. Raises InvalidArgument for an option that the dialect would skip."""
    arguments: dict[str, Any] = {}
    if target.scheme in ("libsql", "sqlite+libsql"):
        target, arguments = _for_libsql(target)
    url = URL.create(
        target.scheme,
        target.user or None,
        target.password or None,
        target.host or None,
        target.port,
        target.database or None,
        target.options,
    )
    if not trusted and url.get_driver_name() in _ON_LIBPQ:
        # An empty password still counts as given, which keeps libpq from PGPASSWORD.
        arguments = {"password": target.password, "passfile": os.path.join(os.devnull, "none")}
    engine = sqlalchemy.create_engine(url, poolclass=NullPool, connect_args={**arguments, **target.connect_args})
    target.known_options([key.lower() for key in target.options if _has_effect(engine, url, key)])
    event.listen(engine, "handle_error", _as_library_error)
    return engine


def _for_libsql(target: Target) -> tuple[Target, dict[str, Any]]:
    """The dialect reads no token from a URL, and does not know Turso's own scheme, which asks for TLS."""
    options = {key: value for key, value in target.options.items() if key.lower() != "authtoken"}
    if target.scheme == "libsql" and target.host:
        options.setdefault("secure", "true")
    token = target.option("authtoken")
    return replace(target, scheme="sqlite+libsql", options=options), {"auth_token": token} if token else {}


def _as_library_error(context: ExceptionContext) -> BaseException | None:
    """Some libraries report the engine's errors as ValueError and the like, which SQLAlchemy lets pass as they are."""
    error = context.original_exception
    is_plain = isinstance(error, Exception) and not isinstance(error, DbmcpError | SQLAlchemyError)
    if is_plain and context.sqlalchemy_exception is None:
        return DBAPIError(None, None, error)
    return None


def _has_effect(engine: Engine, url: URL, key: str) -> bool:
    """Some dialects skip the options that they do not know, even one that asks for TLS."""
    dialect = type(engine.dialect)()  # Reading a URL may change a dialect, so the engine's own is left alone.
    dialect.dbapi = engine.dialect.dbapi
    try:
        arguments = dialect.create_connect_args(url)
        if arguments != dialect.create_connect_args(url):
            return True  # It makes a client, as BigQuery's does, which without a key would look for other credentials.
        return arguments != dialect.create_connect_args(url.difference_update_query([key]))
    except Exception:
        return True  # The URL is not complete without it.
