"""Reads on MongoDB. Each connection has a session of its own, so that a cancel can kill just its operations."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from bson.errors import BSONError
from pymongo import MongoClient
from pymongo.errors import ConnectionFailure, OperationFailure, PyMongoError, ServerSelectionTimeoutError
from pymongo.uri_parser_shared import split_options

from dbmcp.plugin import (
    ConnectionLost,
    DbmcpError,
    DocumentConnection,
    InvalidArgument,
    ServerInfo,
    SqlError,
    Table,
    Target,
    Timeout,
    Unavailable,
)

from . import fields, internals
from .clients import SharedClient
from .guard import collections_of_view
from .values import CODEC, from_json, to_json

# PyMongo waits out its whole selection time even where every host has refused, so it gets short turns.
_SELECTION_MS = 250
_KILL_SELECTION_MS = 2000
_MAX_TIME_MS = 2**31 - 1
_UNAUTHORIZED, _AUTHENTICATION_FAILED, _NO_COLLECTION, _IS_A_VIEW = 13, 18, 26, 166
_STOPPED = (50, 237, 11601)  # MaxTimeMSExpired, CursorKilled, Interrupted.


class MongoConnection(DocumentConnection):
    """One session on the source's shared client."""

    def __init__(
        self, shared: SharedClient, target: Target, url_with: Callable[[str], str], database: str, wait_ms: float
    ) -> None:
        """`url_with` gives the URL for a password."""
        self._shared = shared
        self._target = target
        self._url_with = url_with
        self._timeout_ms = int(wait_ms) + 1
        self._client = shared.join(lambda: _open(url_with(target.password), target))
        try:
            self._database = self._client.get_database(database, codec_options=CODEC)
            self._wait_for_a_server(wait_ms)
            self._session = self._client.start_session(causal_consistency=False)
            self._session_id = self._session.session_id
        except BaseException:
            shared.leave()
            raise

    def _wait_for_a_server(self, wait_ms: float) -> None:
        deadline = time.monotonic() + (wait_ms - 2 * _SELECTION_MS) / 1000
        while True:
            try:
                self._database.command("ping", maxTimeMS=self._timeout_ms, read_preference=self._client.read_preference)
                return
            except ServerSelectionTimeoutError as error:
                servers = self._client.topology_description.server_descriptions().values()
                if time.monotonic() > deadline or all(server.error for server in servers):
                    raise ConnectionError(_message(error)) from None
            except OperationFailure as error:
                raise Unavailable(
                    f"Cannot connect: {_message(error)}",
                    "Check the user and the password. authSource names the user's database, often admin.",
                ) from None

    @contextmanager
    def reading(self, timeout_ms: int) -> Iterator[None]:
        self._timeout_ms = timeout_ms
        yield

    @property
    def database_and_session(self) -> tuple[Any, Any]:
        return self._database, self._session

    def _limits(self, timeout_ms: int) -> dict[str, Any]:
        return {"session": self._session, "maxTimeMS": min(timeout_ms, _MAX_TIME_MS)}

    def _listing(self, command: str, subject: Any, timeout_ms: int, **options: Any) -> list[dict[str, Any]]:
        preference = self._client.read_preference
        options |= self._limits(timeout_ms)
        return list(self._database.cursor_command(command, subject, preference, CODEC, **options))

    def info(self) -> ServerInfo:
        built = self._database.command(
            "buildInfo", read_preference=self._client.read_preference, **self._limits(self._timeout_ms)
        )
        return ServerInfo(built["version"], self._database.name, [self._database.name])

    def listed(self, timeout_ms: int, **options: Any) -> list[dict[str, Any]]:
        try:
            return self._listing("listCollections", 1, timeout_ms, **options)
        except OperationFailure as error:
            if error.code != _UNAUTHORIZED:
                raise
            # A login with rights on single collections may list just their names.
            return self._listing("listCollections", 1, timeout_ms, nameOnly=True, authorizedCollections=True, **options)

    def tables(self) -> list[Table]:
        listed = self.listed(self._timeout_ms)
        options = {each["name"]: each.get("options", {}) for each in listed if not each["name"].startswith("system.")}
        schema = self._database.name
        # A view whose definition the login may not read could show any collection.
        unread = {each["name"] for each in listed if each.get("type") == "view" and "options" not in each}
        return [
            Table(
                schema,
                name,
                "collection",
                parents=[(schema, own["viewOn"])] if "viewOn" in own else (),
                joined=[(schema, other) for other in (options if name in unread else _joined_by(name, options))],
            )
            for name, own in options.items()
        ]

    @contextmanager
    def find(
        self, collection: str, query: Mapping[str, Any], *, offset: int, limit: int, timeout_ms: int
    ) -> Iterator[Iterator[Any]]:
        with self._database[collection].find(
            from_json(query.get("filter", {})),
            from_json(query.get("projection")),
            sort=list(_sort(query).items()) or None,
            skip=offset,
            limit=limit,
            max_time_ms=min(timeout_ms, _MAX_TIME_MS),
            session=self._session,
        ) as cursor:
            yield map(to_json, cursor)

    @contextmanager
    def aggregate(
        self, collection: str, pipeline: list[Any], *, limit: int, timeout_ms: int
    ) -> Iterator[Iterator[Any]]:
        stages = _stages(pipeline)
        with self._database[collection].aggregate(stages, batchSize=limit, **self._limits(timeout_ms)) as cursor:
            yield map(to_json, cursor)

    def plan(
        self, collection: str, request: Mapping[str, Any] | list[Any], *, timeout_ms: int, with_values: bool = True
    ) -> str:
        from .plans import plan_text

        if isinstance(request, list):
            command = {"aggregate": collection, "pipeline": _stages(request), "cursor": {}}
        else:
            command = {"find": collection, **from_json(dict(request)), "sort": _sort(request)}
        options: dict[str, Any] = self._limits(timeout_ms)
        options |= {"read_preference": self._client.read_preference, "codec_options": CODEC}
        explained = self._database.command("explain", command, verbosity="queryPlanner", **options)
        return plan_text(to_json(explained), with_values=with_values)

    def count(self, collection: str, where: Mapping[str, Any], *, timeout_ms: int) -> int:
        return self._database[collection].count_documents(from_json(where), **self._limits(timeout_ms))

    def describe(self, collection: str, *, sample_size: int, timeout_ms: int) -> dict[str, Any]:
        indexes: list[dict[str, Any]] = []
        stage: dict[str, Any] = {"$sample": {"size": sample_size}}
        try:
            indexes = [_index(index) for index in self._listing("listIndexes", collection, timeout_ms)]
        except OperationFailure as error:
            if error.code not in (_IS_A_VIEW, _UNAUTHORIZED, _NO_COLLECTION):
                raise
            stage = {"$limit": sample_size}  # A random sample of a view would compute all of it.
        with self._database[collection].aggregate([stage], **self._limits(timeout_ms)) as cursor:
            return fields.summary(cursor) | {"indexes": indexes}

    def translate(self, error: Exception) -> DbmcpError | None:
        if isinstance(error, ConnectionFailure):
            return ConnectionLost(_message(error))
        if isinstance(error, OperationFailure) and error.code in _STOPPED:
            return Timeout(f"The operation was stopped: {_message(error)}", "Narrow it. --timeout sets the limit.")
        if isinstance(error, OperationFailure) and error.code == _AUTHENTICATION_FAILED:
            # The client logs in anew for each socket. Where the password changes, another client may succeed.
            return (ConnectionLost if self._target.passwords else Unavailable)(_message(error))
        if isinstance(error, OperationFailure) and error.code == _UNAUTHORIZED:
            return SqlError(_message(error).partition(" to execute command")[0], "Use a login that may read it.")
        if isinstance(error, PyMongoError):
            return SqlError(_message(error), "Correct the request; describe_collection shows a collection's fields.")
        if isinstance(error, BSONError | OverflowError):
            return InvalidArgument(
                f"A value cannot be sent to MongoDB: {error}", 'A long number goes as {"$numberDecimal":"..."}.'
            )
        return None

    def cancel(self) -> None:
        self._target.log_in(self._kill_with)

    def _kill_with(self, password: str) -> None:
        if password == self._target.password:
            self._kill(self._client)
            return
        with _open(self._url_with(password), self._target, _KILL_SELECTION_MS) as client:
            self._kill(client)

    def _kill(self, client: MongoClient[Any]) -> None:
        client.admin.command("killSessions", [self._session_id], read_preference=client.read_preference)

    def close(self) -> None:
        try:
            self._session.end_session()
        finally:
            self._shared.leave()


def _open(url: str, target: Target, selection_ms: int = _SELECTION_MS) -> MongoClient[Any]:
    # The client itself would only warn of an option's bad value, and then go on without it, TLS or not.
    split_options(url.partition("?")[2], validate=True, warn=False)
    if not target.entrance:
        return MongoClient(url, serverSelectionTimeoutMS=selection_ms)
    client: MongoClient[Any] = MongoClient(url, serverSelectionTimeoutMS=selection_ms, connect=False)
    internals.expect_certificate_of(client, target.host or "localhost")
    return client


def _sort(query: Mapping[str, Any]) -> Mapping[str, Any]:
    sort: Mapping[str, Any] = query.get("sort", {})
    if not all(isinstance(order, dict) or (type(order) is int and abs(order) == 1) for order in sort.values()):
        raise InvalidArgument("A sort takes 1 or -1 for each field.", 'Write it as {"date":-1}.')
    return sort


def _stages(pipeline: list[Any]) -> list[Any]:
    stages: list[Any] = from_json(pipeline)
    if not all(isinstance(stage, dict) for stage in stages):
        raise InvalidArgument("Each stage of a pipeline is an object.", 'Write it as [{"$match":{...}}].')
    return stages


def _message(error: PyMongoError) -> str:
    if isinstance(error, OperationFailure) and error.details:
        return str(error.details.get("errmsg", error))
    return str(error).partition(", Timeout: ")[0].partition(" (configured timeouts")[0]


def _index(index: Mapping[str, Any]) -> dict[str, Any]:
    unique = bool(index.get("unique")) or index["name"] == "_id_"
    rules = {key: index[key] for key in ("sparse", "partialFilterExpression", "expireAfterSeconds") if key in index}
    shown: dict[str, Any] = to_json({"name": index["name"], "key": index["key"], "unique": unique} | rules)
    return shown


def _joined_by(name: str, options: Mapping[str, Mapping[str, Any]]) -> set[str]:
    """The collections that a view joins, also through the views that it reads."""
    joined: set[str] = set()
    reached = [name]
    for each in reached:
        own = options.get(each, {})
        others = collections_of_view(own.get("pipeline", []))
        joined.update(others)
        reached += [other for other in (own.get("viewOn"), *others) if other and other not in reached]
    return joined
