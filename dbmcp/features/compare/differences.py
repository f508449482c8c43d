"""Reads two sources' schemas as the caller may see them, and compares them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from dbmcp.errors import InvalidArgument, did_you_mean
from dbmcp.gate.request import Request, sql_connection
from dbmcp.schema.comparing import compare
from dbmcp.schema.portable import portable
from dbmcp.schema.reading import Schema, read_schema
from dbmcp.schema.screening import Screen
from dbmcp.schema.wording import Entry, entries
from dbmcp.sources.catalog_cache import Fresh
from dbmcp.sources.source import Source

_TWO_ENGINES = "The engines differ, so only the names, nullability, keys and kinds of type of tables are compared."
_SCREENED = "What a policy or a role hides in either source is left out of both."


class Differences(NamedTuple):
    entries: list[Entry]
    warning: str


def differences(request: Request, sources: Sequence[Source], wanted: str) -> Differences:
    """`wanted` is the name of a schema, or empty for all."""
    requests = [replace(request, source=source) for source in sources]
    sides = [_read(each) for each in requests]
    warnings = []
    if any(each.hides_tables for each in requests):
        sides = _screened(requests, sides)
        warnings.append(_SCREENED)
    if wanted:
        sides = _in_schema(sides, wanted)
    if sides[0].reader.engine != sides[1].reader.engine:
        sides = list(map(portable, sides))
        warnings.append(_TWO_ENGINES)
    else:
        warnings += [side.blind_spot for side in sides]
    found, unread = compare(*sides)
    if unread:
        warnings.append(f"The definitions of {unread} objects are not available, and were not compared.")
    return Differences(entries(found, *sides), " ".join(dict.fromkeys(filter(None, warnings))))


def _read(request: Request) -> Schema:
    with (
        request.lease() as lease,
        lease.connection.reading(min(request.call.remaining_ms(), request.source.timeout_ms)),
    ):
        return read_schema(sql_connection(lease), request.source.driver.title)


def _screened(requests: Sequence[Request], sides: Sequence[Schema]) -> list[Schema]:
    """It comes before the comparison, which could otherwise confirm a guess at what is hidden."""
    screened = list(sides)
    for own, request in enumerate(requests):
        if not request.hides_tables:
            continue
        screen = Screen(request.view(fresh=Fresh.ALL), sides[own].home)
        for place, side in enumerate(screened):
            screened[place] = side.having(screen.shown(side.objects, side.home, is_own=place == own))
    return screened


def _in_schema(sides: Sequence[Schema], wanted: str) -> list[Schema]:
    """The default schemas stand for each other, whatever they are called."""
    every = {each.schema for side in sides for each in side.objects} | {side.home for side in sides}
    names = {wanted} if wanted in every else {name for name in every if name.lower() == wanted.lower()}
    if not names:
        hint = did_you_mean(wanted, every, "Leave schema out to compare all.")
        raise InvalidArgument(f"Neither source has a schema {wanted[:100]}.", hint)
    is_home = any(side.home in names for side in sides)
    narrowed = []
    for side in sides:
        own = {side.home} if is_home else names
        narrowed.append(side.having([each for each in side.objects if each.schema in own]))
    return narrowed
