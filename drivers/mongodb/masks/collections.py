"""The masked fields of each collection and view, as the server has them during one call."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import bson
from pymongo.errors import OperationFailure

from dbmcp.plugin import SqlError

from ..values import CODEC, from_json, to_json
from .expressions import Place
from .forms import NO_FORMS, PLAIN, Field, Forms, StandIn, form_of, hide, inside, undisputed
from .paths import EVERY_FIELD, HIDDEN, NOTHING, Masked, below, from_globs, is_inside
from .stages import Stages, after_find, forms_after_projection

# Errors in the form of a request, found before any document is read.
_OF_THE_REQUEST = frozenset({168, 15952, 31253, 31254, 31325, 40234, 40323, 40324})
_OF_A_VALUE = frozenset({2, 9})  # BadValue and FailedToParse. One that a document caused comes inside another.
_NOT_OF_A_DOCUMENT = frozenset({13, 18, 50, 237, 11601})  # The login's rights, and a stop.


class FieldMasks:
    """Judges one request."""

    def __init__(self, named: Callable[[str], Mapping[str, str]], list_views: Callable[[], Mapping[str, Any]]) -> None:
        """`named` gives the paths that masks name in a collection, with their forms.

        `list_views` gives each view's options.
        """
        self._named = named
        self._list_views = list_views
        self._views = list_views()
        self._found: dict[str, Masked] = {}
        self._forms: dict[str, Forms] = {}
        self._stages = Stages(self.of, self.forms_of)

    def of(self, name: str) -> Masked:
        if name not in self._found:
            self._found[name] = EVERY_FIELD  # Stands if views read each other.
            named, derived = self._named(name), self._derived(name)
            self._found[name] = from_globs(named) | derived.document
            self._forms[name] = _agreed_forms(named, derived)
        return self._found[name]

    def forms_of(self, name: str) -> Forms:
        self.of(name)
        return self._forms.get(name, NO_FORMS)

    def _derived(self, name: str) -> Place:
        if name.startswith("system."):  # The buckets of a time series hold its values under other names.
            return Place(EVERY_FIELD)
        if (view := self._views.get(name)) is None:
            return Place(NOTHING)
        if "viewOn" not in view:  # The login may not read its definition.
            return Place(EVERY_FIELD)
        start = Place(self.of(view["viewOn"]), in_view=True, forms=self.forms_of(view["viewOn"]))
        return self._stages.after(to_json(view.get("pipeline")), start)

    @property
    def through_a_view(self) -> bool:
        """Whether the request has come near a masked field, and reads a view, whose own constants may be values."""
        return any(self._found.values()) and not self._found.keys().isdisjoint(self._views)

    def of_request(
        self, collection: str, request: Mapping[str, Any] | list[Any], indexed: Callable[[str], Sequence[str]]
    ) -> Place:
        """What is masked of the documents that a find or a pipeline gives. Raises if it uses a masked field."""
        own_indexes = None if collection in self._views else indexed
        place = Place(self.of(collection), indexed=own_indexes, forms=self.forms_of(collection))
        if isinstance(request, list):
            return self._stages.after(_as_sent(request), place)
        query = {key: _as_sent(value) for key, value in request.items()}
        forms = forms_after_projection(query.get("projection") or {}, place.forms)
        return replace(place, document=after_find(query, place), forms=forms)

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Surrounds the request's run. The server's errors quote documents, and a view can change meanwhile."""
        try:
            yield
        except OperationFailure as error:
            self._confirm_views()
            if not any(self._found.values()) or _quotes_no_document(error):
                raise
            raise SqlError(
                f"MongoDB rejected the request with code {error.code}. Its message may show a masked value.",
                "Check the fields' types with describe_collection.",
            ) from None
        self._confirm_views()

    def _confirm_views(self) -> None:
        if read := self._found.keys() & self._views.keys():
            now = self._list_views()
            if any(now.get(name) != self._views[name] for name in read):
                raise SqlError("A view was changed while it was being read.", "Call again.")


def _agreed_forms(named: Mapping[str, str], derived: Place) -> Forms:
    """A mask's own form holds for a field of a view only if the view makes it of no masked field."""
    entries = [Field(path, form) for each, form in named.items() for path in from_globs([each])]
    rivals = [*entries, *(Field(path, PLAIN) for path in derived.document)]
    own = undisputed(frozenset(each for each in entries if each.form != PLAIN), rivals)
    return own | undisputed(derived.forms, entries)


def _as_sent(given: Any) -> Any:
    """Extended JSON has several ways to write a string or a number."""
    return to_json(bson.decode(bson.encode({"sent": from_json(given)}, codec_options=CODEC), CODEC)["sent"])


def _quotes_no_document(error: OperationFailure) -> bool:
    is_outermost = "::" not in str((error.details or {}).get("errmsg", "::"))
    return error.code in _OF_THE_REQUEST | _NOT_OF_A_DOCUMENT or (error.code in _OF_A_VALUE and is_outermost)


def shown(document: Any, place: Place, stand_in: StandIn) -> Any:
    """Where a view has made a whole document of a masked value, even its keys may be data."""
    return {HIDDEN: HIDDEN} if () in place.document else hide(document, place.document, place.forms, stand_in)


def described(description: dict[str, Any], masked: Masked, forms: Forms) -> dict[str, Any]:
    """Without the fields inside a masked one, and without a partial index's filter that may name its values."""
    if not masked:
        return description
    fields = [
        _as_masked(field, forms) if () in below(masked, field["path"], positions=False) else field
        for field in description["fields"]
        if not is_inside(masked, field["path"])
    ]
    for index in description["indexes"]:
        if _names_masked(index.get("partialFilterExpression"), masked):
            index["partialFilterExpression"] = HIDDEN
    return description | {"fields": fields}


def _as_masked(field: dict[str, Any], forms: Forms) -> dict[str, Any]:
    form = form_of(inside(forms, field["path"]))
    return field | ({"masked": True} if form == PLAIN else {"masked": True, "maskedAs": form})


def _names_masked(where: Any, masked: Masked) -> bool:
    if isinstance(where, list):
        return any(_names_masked(each, masked) for each in where)
    pairs = where.items() if isinstance(where, dict) else ()
    return any(_names_masked(value, masked) if key[:1] == "$" else below(masked, key) for key, value in pairs)
