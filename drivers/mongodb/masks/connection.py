"""A connection whose every read keeps to the masks, whichever tool asks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from pymongo.errors import ExecutionTimeout, OperationFailure

from dbmcp.plugin.lineage import Witness

from ..connection import MongoConnection
from .collections import FieldMasks, described, shown
from .forms import StandIn

_SAMPLE_SIZE = 200
_LONGEST_SEARCH_MS = 1000


class MaskingConnection(MongoConnection):
    named_paths: Callable[[str], Mapping[str, str]]  # Those that masks name in a collection, with their forms.
    stand_in: StandIn

    def _masks(self, timeout_ms: int) -> FieldMasks:
        """The views are listed for each request, as another program may have changed one."""

        def list_views() -> dict[str, Any]:
            return {each["name"]: each.get("options", {}) for each in self.listed(timeout_ms, filter={"type": "view"})}

        return FieldMasks(self.named_paths, list_views)

    def _indexed(self, collection: str, timeout_ms: int, kind: str) -> list[str]:
        """The paths of the indexes whose kind begins so. A text index lists its own as weights."""
        indexes = self._listing("listIndexes", collection, timeout_ms)
        own = [each for each in indexes if any(str(way).startswith(kind) for way in each["key"].values())]
        return [path for each in own for path in (*each["key"], *each.get("weights", ()))]

    def find_fields(self, collection: str, paths: Sequence[str]) -> tuple[list[str], list[Witness]]:
        try:
            sample = super().describe(collection, sample_size=_SAMPLE_SIZE, timeout_ms=self._timeout_ms)
        except ExecutionTimeout:
            raise
        except OperationFailure:  # The login may not read it, or it is a view that fails.
            return [], []
        known = [field["path"] for field in sample["fields"]]
        spellings = {path.lower(): path for path in known}
        witnesses = []
        for path in paths:
            where = {spellings.get(path.lower(), path): {"$exists": True}}
            if (document := self._first(collection, where)) is not None:
                known.append(path)
                witnesses.append(Witness(collection, where | document))
        return known, witnesses

    def still_finds(self, witness: Witness) -> bool:
        return self._first(*witness) is not None

    def _first(self, collection: str, where: Mapping[str, Any]) -> dict[str, Any] | None:
        """The `_id` of a document that matches, if one is found soon."""
        limit = min(self._timeout_ms, _LONGEST_SEARCH_MS)
        try:
            return self._database[collection].find_one(where, {"_id": 1}, max_time_ms=limit, session=self._session)
        except ExecutionTimeout:
            return None

    @contextmanager
    def find(
        self, collection: str, query: Mapping[str, Any], *, offset: int, limit: int, timeout_ms: int
    ) -> Iterator[Iterator[Any]]:
        masks = self._masks(timeout_ms)
        place = masks.of_request(collection, query, partial(self._indexed, collection, timeout_ms))
        with (
            masks.guarding(),
            super().find(collection, query, offset=offset, limit=limit, timeout_ms=timeout_ms) as found,
        ):
            yield map(partial(shown, place=place, stand_in=self.stand_in), found)

    @contextmanager
    def aggregate(
        self, collection: str, pipeline: list[Any], *, limit: int, timeout_ms: int
    ) -> Iterator[Iterator[Any]]:
        masks = self._masks(timeout_ms)
        place = masks.of_request(collection, pipeline, partial(self._indexed, collection, timeout_ms))
        with masks.guarding(), super().aggregate(collection, pipeline, limit=limit, timeout_ms=timeout_ms) as found:
            yield map(partial(shown, place=place, stand_in=self.stand_in), found)

    def count(self, collection: str, where: Mapping[str, Any], *, timeout_ms: int) -> int:
        masks = self._masks(timeout_ms)
        masks.of_request(collection, {"filter": where}, partial(self._indexed, collection, timeout_ms))
        with masks.guarding():
            return super().count(collection, where, timeout_ms=timeout_ms)

    def describe(self, collection: str, *, sample_size: int, timeout_ms: int) -> dict[str, Any]:
        masks = self._masks(timeout_ms)
        masked, forms = masks.of(collection), masks.forms_of(collection)
        with masks.guarding():
            return described(
                super().describe(collection, sample_size=sample_size, timeout_ms=timeout_ms), masked, forms
            )

    def plan(
        self, collection: str, request: Mapping[str, Any] | list[Any], *, timeout_ms: int, with_values: bool = True
    ) -> str:
        masks = self._masks(timeout_ms)
        masks.of_request(collection, request, partial(self._indexed, collection, timeout_ms))
        with masks.guarding():
            return super().plan(collection, request, timeout_ms=timeout_ms, with_values=not masks.through_a_view)
