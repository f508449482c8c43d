"""Searches a source's tables or collections, as the caller's catalog shows them."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import TableKey
from dbmcp.features.search.answer import Finding
from dbmcp.features.search.field_samples import sampled_index
from dbmcp.features.search.learning import usage_of
from dbmcp.features.search.ranking import Found, search
from dbmcp.gate.request import Request
from dbmcp.knowledge.index.indexes import index_of
from dbmcp.sources.catalog_cache import Fresh

Boosts = Callable[[Catalog], Mapping[TableKey, float]]
"""Extra weight for some tables. 1 is worth as much as the best match by words, and any weight makes a candidate."""


def find_tables(request: Request, query: str, limit: int, boosts: Boosts = lambda catalog: {}) -> Finding:
    """If nothing matches, it looks again in a fresh catalog, so `boosts` can be asked twice."""
    if not (request.source.notebook or request.source.saved_queries):
        return _find_anew(request, query, limit, boosts)
    from dbmcp.gate.team_notes import Matches

    matches = Matches(request, query)
    finding = _find_anew(request, query, limit, lambda catalog: {**boosts(catalog), **matches.boosts(catalog)})
    return replace(finding, notes=matches.fields)


def _find_anew(request: Request, query: str, limit: int, boosts: Boosts) -> Finding:
    finding = _find(request, query, limit, boosts, Fresh.NOTHING)
    if not finding.found.tables:
        finding = _find(request, query, limit, boosts, Fresh.ALL)
    if not request.options.embeddings:
        return finding
    from dbmcp.features.search.embeddings import take_complaints

    return replace(finding, warnings=[*finding.warnings, *take_complaints()])


def _find(request: Request, query: str, limit: int, boosts: Boosts, fresh: Fresh) -> Finding:
    catalog, holds_documents = request.catalog(fresh=fresh), request.source.holds_documents
    index, warnings = sampled_index(request, catalog, fresh) if holds_documents else (index_of(catalog), [])
    meaning = None
    if (model := (request.options.embeddings or "").strip()) and index.tables:
        from dbmcp.features.search.embeddings import meaning_of

        meaning, reasons = meaning_of(index, model, request.call.remaining_ms() / 4000)
        warnings += reasons
    boosted = boosts(catalog)
    usage, unread = usage_of(request, catalog)

    def rank(more: Mapping[TableKey, float]) -> Found:
        weights = {key: boosted.get(key, 0) + more.get(key, 0) for key in {*boosted, *more}}
        return search(index, query, limit, meaning, weights, usage)

    return Finding(catalog, index, usage, rank({}), rank, warnings + unread, holds_documents)
