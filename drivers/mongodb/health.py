"""MongoDB's health checks. A fix is a line for mongosh."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from pymongo.client_session import ClientSession
from pymongo.database import Database
from pymongo.errors import OperationFailure

from dbmcp.plugin.health import CannotLook, Checkup, Finding, Findings, Unseen

from .. import health_rules as rules
from ..health_rules import MEGABYTE, Session
from ..health_schema import IndexFacts, duplicate, redundant, unused
from .values import CODEC

_UNAUTHORIZED, _GONE, _NO_REPLICATION = 13, 26, (76, 59)  # The last is a router's answer.
_OUT_OF_TIME = 50
_NEEDS_TIME = "It ran out of time. Ask for it alone, or raise --timeout."
_PROFILED = 1000
_OPTIONS = ("sparse", "collation", "wildcardProjection", "weights")
_Document = Mapping[str, Any]


class MongoCheckup(Checkup):
    def __init__(self, connection: Any, database: Database[Any], session: ClientSession) -> None:
        super().__init__(connection)
        self._database, self._session = database, session
        self._admin = database.client.get_database("admin", codec_options=CODEC)
        self._deadline = 0.0
        self._listed: dict[str, Sequence[IndexFacts]] = {}

    @contextmanager
    def reading(self, timeout_ms: int) -> Iterator[None]:
        self._deadline = time.monotonic() + timeout_ms / 1000
        try:
            yield
        except OperationFailure as error:
            if error.code == _UNAUTHORIZED:
                raise CannotLook("Needs the roles read and clusterMonitor.") from None
            if error.code == _OUT_OF_TIME:
                raise CannotLook(_NEEDS_TIME) from None
            raise

    def _limits(self) -> dict[str, Any]:
        """A check may send a command for each collection, and all of them share its time."""
        if (remaining_ms := int((self._deadline - time.monotonic()) * 1000)) <= 0:
            raise CannotLook(_NEEDS_TIME)
        return {"session": self._session, "maxTimeMS": remaining_ms}

    def _command(self, database: Database[Any], name: str, subject: Any = 1, **options: Any) -> _Document:
        preference = database.client.read_preference
        reply: _Document = database.command(name, subject, read_preference=preference, **self._limits(), **options)
        return reply

    def _cursor(self, database: Database[Any], name: str, subject: Any, **options: Any) -> list[_Document]:
        """Empty for a collection that has just been dropped."""
        options |= self._limits() | {"cursor": {}}
        try:
            return list(database.cursor_command(name, subject, database.client.read_preference, CODEC, **options))
        except OperationFailure as error:
            if error.code != _GONE:
                raise
            return []

    @cached_property
    def _collections(self) -> Mapping[str, _Document]:
        """The options of each, by its name."""
        listed = self._cursor(self._database, "listCollections", 1, filter={"type": "collection"})
        return {each["name"]: each.get("options", {}) for each in listed if not each["name"].startswith("system.")}

    def _storage(self, collection: str) -> list[_Document]:
        """One for each shard. The server gathers hundreds of counters for it, which takes milliseconds."""
        kept = {f"storageStats.{name}": 1 for name in ("storageSize", "freeStorageSize", "indexSizes")}
        pipeline = [{"$collStats": {"storageStats": {}}}, {"$project": kept}]
        return [
            each["storageStats"] for each in self._cursor(self._database, "aggregate", collection, pipeline=pipeline)
        ]

    def _indexes(self) -> Iterator[tuple[str, Sequence[IndexFacts]]]:
        """By collection. What one check has listed before its time ran out serves the next."""
        for name in self._collections:
            if name not in self._listed:
                listed = self._cursor(self._database, "listIndexes", name)
                self._listed[name] = [self._index(name, each) for each in listed]
            yield name, self._listed[name]

    def _index(self, collection: str, index: _Document) -> IndexFacts:
        parts = list(index["key"].items())
        is_ordered = all(not isinstance(order, str) and "$**" not in field for field, order in parts)
        is_needed = index["name"] == "_id_" or "expireAfterSeconds" in index
        return IndexFacts(
            (self._database.name, collection),
            index["name"],
            list(index["key"]),
            parts,
            "" if is_needed else f"{_collection(collection)}.dropIndex({_text(index['name'])})",
            unique=bool(index.get("unique")),
            kind=repr([index.get(option) for option in _OPTIONS]),
            where=repr(index.get("partialFilterExpression")),
            serves_prefixes=is_ordered,
            valid=not index.get("hidden"),
        )

    def invalid_indexes(self) -> Findings:
        for collection, own in self._indexes():
            for index in (each for each in own if not each.valid):
                fix = f"{_collection(collection)}.unhideIndex({_text(index.name)})"
                yield index.finding(
                    "warning", _name(index), "Is hidden from queries, yet every write keeps it up.", fix
                )

    def duplicate_indexes(self) -> Findings:
        for _, own in self._indexes():
            yield from (duplicate(index, _name(index), other, other.name) for index, other in redundant(own))

    def unused_indexes(self) -> Findings:
        for collection, own in self._indexes():
            spare = {each.name: each for each in own if each.drop and each.valid and not each.unique}
            if not spare:
                continue
            idle = self._idle_since(collection, spare)
            shards = self._storage(collection) if idle else []
            for name, since in idle.items():
                if (size_bytes := sum(shard["indexSizes"].get(name, 0) for shard in shards)) >= MEGABYTE:
                    yield unused(spare[name], _name(spare[name]), _age(since))._replace(size_bytes=size_bytes)

    def _idle_since(self, collection: str, indexes: Mapping[str, IndexFacts]) -> dict[str, datetime]:
        """Those of the indexes that no server has used, each with the time when counting began."""
        counts = self._cursor(self._database, "aggregate", collection, pipeline=[{"$indexStats": {}}])
        used = {each["name"] for each in counts if each["accesses"]["ops"]}
        idle = indexes.keys() - used
        return {each["name"]: each["accesses"]["since"] for each in counts if each["name"] in idle}

    def bloat(self) -> Findings:
        for name, storage in ((each, shard) for each in self._collections for shard in self._storage(each)):
            free_bytes, size_bytes = storage.get("freeStorageSize", 0), storage.get("storageSize", 0)
            if free_bytes >= max(MEGABYTE, 0.6 * size_bytes):  # A checkpoint alone can leave half of a file free.
                fix = f"db.runCommand({{compact: {_text(name)}}})"
                yield rules.wasted_space(name, free_bytes / size_bytes, size_bytes, fix, [(self._database.name, name)])

    def invalid_constraints(self) -> Findings:
        for name, options in self._collections.items():
            is_off = options.get("validationLevel") == "off" or options.get("validationAction") == "warn"
            if options.get("validator") and is_off:
                fix = f'db.runCommand({{collMod: {_text(name)}, validationLevel: "strict", validationAction: "error"}})'
                yield Finding("warning", name, "Its validator rejects nothing.", fix, [(self._database.name, name)])

    def slow_queries(self) -> Findings:
        """From the profiler's newest entries. A query is shown as its filter's fields and operators."""
        if not self._command(self._database, "profile", -1)["was"]:
            raise CannotLook("Needs the profiler: db.setProfilingLevel(1).")
        entries = self._cursor(self._database, "aggregate", "system.profile", pipeline=[{"$limit": 100 * _PROFILED}])
        times: dict[tuple[str, str], list[int]] = {}
        for entry in entries[-_PROFILED:]:
            if (shape := _shape_of(entry.get("command", {}))) and ".system." not in entry["ns"]:
                times.setdefault((entry["ns"].partition(".")[2], shape), []).append(entry["millis"])
        all_ms = sum(map(sum, times.values()))
        for (name, shape), taken in times.items():
            for finding in rules.slow_query(name, shape, len(taken), sum(taken), all_ms):
                yield finding._replace(tables=[(self._database.name, name)], quotes=[("Query", shape)])

    def _operations(self, match: _Document) -> list[_Document]:
        pipeline = [{"$currentOp": {"allUsers": True, "idleSessions": True}}, {"$match": match}]
        return self._cursor(self._admin, "aggregate", 1, pipeline=pipeline)

    def blocking(self) -> Findings:
        """MongoDB does not say who holds a lock."""
        waiting = {each["opid"]: each for each in self._operations({"waitingForLock": True, "opid": {"$exists": True}})}
        for number, operation in waiting.items():
            waits = {0: rules.Wait((), operation.get("microsecs_running", 0) / 10**6)}
            yield from rules.blocking(waits, {0: Session(f"operation {number}")})

    def long_transactions(self) -> Findings:
        for each in self._operations({"transaction.timeOpenMicros": {"$exists": True}}):
            number = each["lsid"]["id"].hex() if isinstance(each["lsid"]["id"], bytes) else each["lsid"]["id"].hex
            end = f'db.adminCommand({{killSessions: [{{id: UUID("{number}")}}]}})'
            session = Session(f"session {number}", is_idle=not each.get("active"), end=end)
            yield from rules.long_transaction(session, each["transaction"]["timeOpenMicros"] / 10**6)

    @cached_property
    def _status(self) -> _Document:
        return self._command(self._admin, "serverStatus", metrics=0, locks=0)

    def connections(self) -> Findings:
        used, available = (self._status["connections"][name] for name in ("current", "available"))
        yield from rules.connections("maxIncomingConnections", used, used + available)

    def cache(self) -> Findings:
        if not (counters := self._status.get("wiredTiger", {}).get("cache")):
            raise CannotLook("Needs a connection to a shard itself.")
        misses, requests = counters["pages read into cache"], counters["pages requested from the cache"]
        yield from rules.cache("wiredTigerCacheSizeGB", misses, requests, 0.9)

    def replication(self) -> Findings:
        try:
            members = self._command(self._admin, "replSetGetStatus")["members"]
        except OperationFailure as error:
            if error.code not in _NO_REPLICATION:
                raise
            if self._status.get("process", "").startswith("mongos"):
                yield Unseen("Needs a connection to a shard itself.")
            return
        yield from _judge_members(members)


def _judge_members(members: Sequence[Mapping[str, Any]]) -> Findings:
    primary = next((each for each in members if each["stateStr"] == "PRIMARY"), None)
    if not primary:
        yield Finding("critical", "replica set", "Has no primary, so it takes no writes.")
    for member in members:
        if member["stateStr"] not in ("PRIMARY", "SECONDARY", "ARBITER"):
            yield Finding("warning", member["name"], f"Its state is {member['stateStr']}.")
        elif primary and member["stateStr"] == "SECONDARY":
            yield from rules.replica_lag(member["name"], _age(member["optimeDate"]) - _age(primary["optimeDate"]))


def _text(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)


def _collection(name: str) -> str:
    return f"db.getCollection({_text(name)})"


def _name(index: IndexFacts) -> str:
    return f"{index.name} on {index.table[1]}"


def _age(moment: datetime) -> float:
    return (datetime.now(UTC) - moment.replace(tzinfo=UTC)).total_seconds()


def _shape_of(command: _Document) -> str:
    """Empty for a command that asks for no documents, or only for statistics."""
    asked = next((command[key] for key in ("filter", "pipeline", "query", "q") if key in command), None)
    shape = _shape({} if asked is None and "find" in command else asked)
    return "" if shape == "?" or any(word in shape for word in ("Stats", "$currentOp")) else shape


def _shape(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_shape(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(dict.fromkeys(map(_shape, value)))}]"
    return "?"
