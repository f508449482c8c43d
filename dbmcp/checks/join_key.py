"""join_key: a join ignores the key between its tables, or compares the keys of different tables."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import ForeignKey, Table
from dbmcp.checks.context import Context, Suspicion, counted, rows
from dbmcp.checks.grain import Grain, Path, Place, columns_named
from dbmcp.checks.keys import likely_keys, own_key, table_named_by
from dbmcp.checks.looking import Look
from dbmcp.checks.probes import Probe
from dbmcp.knowledge.index.words import stem
from dbmcp.sql.resolver import Query

_LONGEST_CHAIN = 10


class _Side(NamedTuple):
    """A stored column in an equality."""

    place: Place
    table: Table
    name: str

    def __str__(self) -> str:
        return f"{self.table.name}.{self.name}"


class _Link(NamedTuple):
    """A key from one leaf to another."""

    key: ForeignKey
    source: _Side
    target: _Side

    @property
    def is_declared(self) -> bool:
        return self.key in self.source.table.known_joins

    @property
    def pairs(self) -> list[tuple[Place, Place]]:
        sides = (self.source.place.path, self.key.columns), (self.target.place.path, self.key.references)
        own, other = ([Place(leaf, column) for column in columns_named(leaf[-1], names)] for leaf, names in sides)
        return list(zip(own, other, strict=False))


def suspicions(context: Context, query: Query) -> Iterator[Suspicion]:
    grain, catalog = Grain(query), context.catalog
    joined = _joined_columns(grain)
    keyed = [
        (one, other) for one, other in joined if any(_is_followed(each, grain) for each in _links(one, other, catalog))
    ]
    seen = set()
    for one, other in joined:
        leaves = frozenset((one.place.path, other.place.path))
        if leaves in seen or _are_connected(one, other, keyed):
            continue
        links = _links(one, other, catalog)
        owners = _owner(one, catalog), _owner(other, catalog)
        if _are_strangers(one, other, owners, catalog, links):
            seen.add(leaves)
            yield _strangers(context, query, one, other, owners, links)
        elif links and _ignores(links, one, other, owners, joined):
            seen.add(leaves)
            yield _ignored(context, query, one, other, [link for link in links if link.is_declared])


def _joined_columns(grain: Grain) -> list[tuple[_Side, _Side]]:
    """The equalities between two stored leaves, but for those that a view's author wrote."""
    found = []
    for pair in grain.equalities:
        sides = [
            _Side(each, each.column.table, each.column.column.name)
            for each in pair
            if each.column.table and each.column.column
        ]
        leaves = {each.path for each in pair if each.path in grain.leaves}
        if len(sides) == len(leaves) == 2 and not _are_in_one_view(*leaves):
            found.append((sides[0], sides[1]))
    return found


def _are_in_one_view(one: Path, other: Path) -> bool:
    return any(relation.table and relation in other[:-1] for relation in one[:-1])


def _links(one: _Side, other: _Side, catalog: Catalog) -> list[_Link]:
    return [
        _Link(key, source, target)
        for source, target in ((one, other), (other, one))
        for key in likely_keys(source.table, catalog)
        if key.target == target.table.key
    ]


def _is_followed(link: _Link, grain: Grain) -> bool:
    """Also where both columns equal a third, or one constant."""
    return all(other in grain.equal_to(own) or grain.are_fixed(own, other) for own, other in link.pairs)


def _are_connected(one: _Side, other: _Side, keyed: Sequence[tuple[_Side, _Side]]) -> bool:
    """Between tables that keys have joined, a further equality is a filter."""
    reached = {one.place.path}
    for _ in keyed:
        pairs = [{each.place.path for each in pair} for pair in keyed]
        reached.update(*[pair for pair in pairs if pair & reached])
    return other.place.path in reached


def _owner(side: _Side, catalog: Catalog) -> tuple[Table, str] | None:
    """The table and column whose key the column holds; None if it holds none."""
    table, name = side.table, side.name
    for step in range(_LONGEST_CHAIN):
        key = next((key for key in likely_keys(table, catalog) if name in key.columns), None)
        target = catalog.get(key.target) if key else None
        if not key or not target or len(key.references) != len(key.columns):
            return (table, name) if step or list(own_key(table, catalog)) == [name] else None
        table, name = target, key.references[list(key.columns).index(name)]
    return None


def _are_strangers(
    one: _Side, other: _Side, owners: Sequence[tuple[Table, str] | None], catalog: Catalog, links: Sequence[_Link]
) -> bool:
    """Whether they hold the keys of different tables."""
    first, second = owners
    if not first or not second or first[0] is second[0]:
        return False
    if links:
        return True
    if one.name.lower() == other.name.lower() != "id":  # A table that extends another may not say so.
        return False
    if any(_is_alike(first[0], second[0], side, catalog) for side in (one, other)):
        return False
    # Nothing says that two tables' own keys are unrelated, unless one of them is joined by others elsewhere.
    is_own = [owner[0] is side.table for owner, side in ((first, one), (second, other))]
    return not all(is_own) or all(catalog.referenced_by(side.table) for side in (one, other))


def _is_alike(one: Table, other: Table, side: _Side, catalog: Catalog) -> bool:
    """As an archive or a view is like its table, or where a column is named after the other table."""
    names = sorted((stem(table.name.lower()) for table in (one, other)), key=len)
    is_copy = side.table.is_view or (names[0] in names[1] and not side.table.foreign_keys)
    named = table_named_by(side.name, side.table, catalog)
    owner = _owner(side, catalog)
    return bool(owner and ((is_copy and owner[0] is side.table) or (named in (one, other) and named is not owner[0])))


def _ignores(
    links: Sequence[_Link],
    one: _Side,
    other: _Side,
    owners: Sequence[tuple[Table, str] | None],
    joined: Sequence[tuple[_Side, _Side]],
) -> bool:
    declared = [link for link in links if link.is_declared]
    if not declared or one.table is other.table:  # A table is joined to itself in many ways.
        return False
    is_part_of_key = any({one.place, other.place} == set(pair) for link in declared for pair in link.pairs)
    return is_part_of_key or not owners[0] or owners[0] != owners[1]


def _condition(probe: Probe, catalog: Catalog, link: _Link) -> str:
    """As the query would write it, if both tables are its own."""

    def written(place: Place) -> str:
        column = place.column
        assert column.column
        assert column.table
        owner = probe.alias(place.path[0]) if len(place.path) == 1 else catalog.sql_name(column.table)
        return f"{owner}.{catalog.spell(column.column.name)}"

    return " AND ".join(f"{written(own)} = {written(other)}" for own, other in link.pairs)


def _ignored(context: Context, query: Query, one: _Side, other: _Side, links: Sequence[_Link]) -> Suspicion:
    probe = Probe(context, query)
    advice = f"Join on {_condition(probe, context.catalog, links[0])}."
    places = [one.place, other.place, *(place for link in links for pair in link.pairs for place in pair)]
    names = dict(zip(places, probe.reach(places), strict=True))
    follows = " OR ".join(" AND ".join(f"{names[own]} = {names[its]}" for own, its in link.pairs) for link in links)
    sql = probe.count(f"{names[one.place]} = {names[other.place]}", f"CASE WHEN {follows} THEN 1 ELSE 0 END = 0")
    trouble = f"The join on {one} = {other} ignores the key between these tables"
    return counted(
        sql, lambda rows: f"{trouble}, and gives {rows} that the key does not. {advice}", f"{trouble}. {advice}"
    )


def _strangers(
    context: Context,
    query: Query,
    one: _Side,
    other: _Side,
    owners: Sequence[tuple[Table, str] | None],
    links: Sequence[_Link],
) -> Suspicion:
    probe = Probe(context, query)
    first, second = (owner[0].name for owner in owners if owner)
    trouble = f"The join on {one} = {other} compares a key of {first} with a key of {second}"
    if links:
        advice = f"Join on {_condition(probe, context.catalog, links[0])}."
    else:
        advice = _by_way_of(one.table, other.table, context.catalog)
    sql = probe.count(" = ".join(probe.reach([one.place, other.place])))

    def confirm(look: Look) -> str:
        return f"{trouble}, and matches {rows(look.figures(sql)[0])} by chance. {advice}"

    is_declared = all(_is_declared(side) for side in (one, other))
    return Suspicion(confirm, f"{trouble}. {advice}" if is_declared else "")


def _is_declared(side: _Side) -> bool:
    return side.name in side.table.primary_key or any(side.name in key.columns for key in side.table.known_joins)


def _by_way_of(one: Table, other: Table, catalog: Catalog) -> str:
    def neighbours(table: Table) -> list[Table | None]:
        referring = [each for each, _ in catalog.referenced_by(table)]
        return [*referring, *(catalog.get(key.target) for key in table.known_joins)]

    between = [table for table in neighbours(one) if table and table in neighbours(other)]
    if between:
        return f"Join them through {catalog.sql_name(between[0])}."
    return "Join them on columns that hold the same table's key."
