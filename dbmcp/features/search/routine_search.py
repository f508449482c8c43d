"""The functions and procedures whose names match a search."""

import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple
from weakref import WeakKeyDictionary

from dbmcp.catalog.catalog import Catalog
from dbmcp.errors import NotAvailable, Refused, SqlError, Timeout, Unavailable
from dbmcp.gate.object_reading import object_reader, visible_objects
from dbmcp.gate.request import Answer, Request
from dbmcp.knowledge.index.question import FUNCTION_WORDS, question_terms
from dbmcp.knowledge.index.words import stem, terms, words
from dbmcp.results.page import fitting
from dbmcp.sources.catalog_cache import CATALOG_SECONDS

_MOST = 5
_MOST_SECONDS = 2  # A search that has its catalog does not otherwise wait for a connection.
# What people put in the name of any routine.
_FILLERS = frozenset(map(stem, [*FUNCTION_WORDS, *"f fn func ufn udf p sp usp proc get trg".split()]))


class _Routine(NamedTuple):
    name: str
    bare_name: str  # In lower case, without its schema.
    named: frozenset[str]  # The terms of its name.
    commented: frozenset[str]


_kept: WeakKeyDictionary[Catalog, tuple[float, Sequence[_Routine]]] = WeakKeyDictionary()


def matching_routines(request: Request, query: str, *, fresh: bool) -> Answer:
    """`routines`, if there are any. Their names are read in one query, and kept as long as a catalog is."""
    if request.source.holds_documents:
        return {}
    try:
        catalog = request.catalog()
        routines = _routines(request, catalog, fresh)
    except (Refused, SqlError, Timeout, Unavailable):  # The tables are still an answer.
        return {"routinesUnknown": "They could not be read just now. list_tables takes a type."}
    ranked = _ranked(routines, query)
    lineage = request.source.catalogs_for(request.caller).lineage(catalog)
    callable_names = (name for name, bare_name in ranked.items() if not (lineage and lineage.why_refused(bare_name)))
    names = fitting(list(islice(callable_names, _MOST)), request.answer_bytes // 8)
    return {"routines": names} if names else {}


def _ranked(routines: Sequence[_Routine], query: str) -> dict[str, str]:
    """The names of those that match, best first, each with its bare name."""
    asked = {term.text: term.weight for term in question_terms(query)}
    subject = _subject(query)
    scored = []
    for routine in routines:
        hits = routine.named & asked.keys()
        weight = sum(asked[term] for term in hits)
        # One shared word of a long name is chance, unless the search has no other.
        if 2 * weight >= len(routine.named) > 0 or (subject and subject <= routine.named | routine.commented):
            scored.append((-weight, len(routine.named), routine.name, routine.bare_name))
    return {name: bare_name for *_, name, bare_name in sorted(scored)}


def _subject(query: str) -> set[str]:
    return {term.text for term in question_terms(query) if term.word and term.weight == 1}


def _routines(request: Request, catalog: Catalog, fresh: bool) -> Sequence[_Routine]:
    now = time.monotonic()
    if not fresh and (kept := _kept.get(catalog)) and now - kept[0] < CATALOG_SECONDS:
        return kept[1]
    try:
        with (
            request.call.part(min(now + _MOST_SECONDS, request.call.deadline)) as part,
            object_reader(replace(request, call=part)) as reader,
        ):
            found = visible_objects(reader, request.view_of(catalog), ("function", "procedure"))
    except NotAvailable:  # The driver knows of none.
        found = []
    routines = [
        _Routine(
            ".".join(filter(None, (each.schema, each.name))),
            each.name.lower(),
            frozenset(terms(each.name)) - _FILLERS,
            frozenset(map(stem, words(each.comment or ""))),
        )
        for each in found
        if each.listed
    ]
    _kept[catalog] = now, routines
    return routines
