"""join_key: a join ignores the key between its tables, or compares the keys of different tables."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import ForeignKey, Table
from dbmcp.checks.context import Context, Suspicion, rows
from dbmcp.checks.grain import Grain, Path, Place, columns_named
from dbmcp.checks.keys import is_referred_to, key_owner, likely_keys
from dbmcp.checks.looking import Look
from dbmcp.checks.probes import Probe
from dbmcp.sql.resolver import Query


class _Side(NamedTuple):
    """A stored column in an equality."""

    place: Place
    table: Table
    name: str

    def __str__(self) -> str:
        return f"{self.table.name}.{self.name}"

    @property
    def is_declared_key(self) -> bool:
        table = self.table
        return self.name in table.primary_key or any(self.name in key.columns for key in table.known_joins)


class _Link(NamedTuple):
    """A key from one leaf to another."""

    pairs: Sequence[tuple[Place, Place]]
    is_declared: bool

    def is_followed(self, grain: Grain) -> bool:
        """Also where both columns equal a third, or a constant."""
        return all(other in grain.equal_to(own) or grain.are_fixed(own, other) for own, other in self.pairs)


def suspicions(context: Context, query: Query) -> Iterator[Suspicion]:
    grain = Grain(query)
    equalities = list(_equalities(grain, context.catalog))
    settled = [each.leaves for each in equalities if any(link.is_followed(grain) for link in each.links)]
    for equality in equalities:
        # Between tables that keys have joined, a further equality is a filter.
        if not _are_connected(equality.leaves, settled) and (suspicion := equality.suspicion(context, query)):
            settled.append(equality.leaves)
            yield suspicion


def _equalities(grain: Grain, catalog: Catalog) -> Iterator["_Equality"]:
    """Those between two stored leaves, but for those that a view's author wrote."""
    for places in grain.equalities:
        one, other = (_side(place, grain) for place in places)
        if one and other and _are_joined_by_caller(one.place.path, other.place.path):
            yield _Equality(one, other, catalog)


def _side(place: Place, grain: Grain) -> _Side | None:
    table, column = place.column.table, place.column.column
    return _Side(place, table, column.name) if table and column and place.path in grain.leaves else None


def _are_joined_by_caller(one: Path, other: Path) -> bool:
    return one != other and not any(relation.table and relation in other[:-1] for relation in one[:-1])


def _are_connected(leaves: frozenset[Path], joined: Sequence[frozenset[Path]]) -> bool:
    reached = {next(iter(leaves))}
    for _ in joined:
        reached.update(*[pair for pair in joined if pair & reached])
    return leaves <= reached


def _link(key: ForeignKey, source: _Side, target: _Side) -> _Link:
    def places(side: _Side, names: Sequence[str]) -> list[Place]:
        return [Place(side.place.path, column) for column in columns_named(side.place.path[-1], names)]

    pairs = zip(places(source, key.columns), places(target, key.references), strict=False)
    return _Link(list(pairs), key in source.table.known_joins)


class _Equality:
    def __init__(self, one: _Side, other: _Side, catalog: Catalog) -> None:
        self._one, self._other, self._catalog = one, other, catalog
        self.leaves = frozenset((one.place.path, other.place.path))

    @cached_property
    def links(self) -> list[_Link]:
        """The keys between its two tables."""
        found = []
        for source, target in (self._one, self._other), (self._other, self._one):
            keys = likely_keys(source.table, self._catalog)
            found += [_link(key, source, target) for key in keys if key.target == target.table.key]
        return [link for link in found if link.pairs]

    def suspicion(self, context: Context, query: Query) -> Suspicion | None:
        one, other, probe = self._one, self._other, Probe(context, query)
        first, second = (key_owner(side.table, side.name, self._catalog) for side in (one, other))
        if first and second and self._are_strangers(first[0], second[0]):
            trouble = f"compares a key of {first[0].name} with a key of {second[0].name}"
            return self._suspicion(probe, trouble, is_proved=one.is_declared_key and other.is_declared_key)
        if self._ignores_key(hold_one_key=first is not None and first == second):
            return self._suspicion(probe, "ignores the key between these tables", is_proved=True)
        return None

    def _are_strangers(self, first: Table, second: Table) -> bool:
        """Given the tables whose keys its columns hold. A table that extends or copies another may not say so."""
        one, other = self._one, self._other
        if first is second or self.links:
            return first is not second
        if one.name.lower() == other.name.lower() != "id":
            return False
        with_own_key = [side.table for side, owner in ((one, first), (other, second)) if owner is side.table]
        if any(_may_be_copy(table, first, second) for table in with_own_key):
            return False
        return len(with_own_key) < 2 or all(is_referred_to(table, self._catalog) for table in with_own_key)

    def _ignores_key(self, *, hold_one_key: bool) -> bool:
        declared = [link for link in self.links if link.is_declared]
        if not declared or self._one.table is self._other.table:  # A table is joined to itself in many ways.
            return False
        if _may_refer_to(self._one, self._other) or _may_refer_to(self._other, self._one):
            return False
        places = {self._one.place, self._other.place}
        is_part_of_key = any(places == set(pair) for link in declared for pair in link.pairs)
        return is_part_of_key or not hold_one_key

    def _suspicion(self, probe: Probe, trouble: str, *, is_proved: bool) -> Suspicion:
        trouble, advice = f"The join on {self._one} = {self._other} {trouble}", self._advice(probe)
        sql = self._counting_sql(probe)

        def confirm(look: Look) -> str:
            matched, by_key = look.figures(sql)
            if matched and matched == by_key:
                return ""
            outcome = f"matches {rows(matched - by_key)} that no key joins" if matched else "matches no row"
            return f"{trouble}, and {outcome}. {advice}"

        return Suspicion(confirm, f"{trouble}. {advice}" if is_proved else "")

    def _counting_sql(self, probe: Probe) -> str:
        """Counts the rows that it joins, and those of them that a key joins too."""
        places = [self._one.place, self._other.place]
        places += [place for link in self.links for pair in link.pairs for place in pair]
        names = dict(zip(places, probe.reach(places), strict=True))
        keys = [" AND ".join(f"{names[own]} = {names[its]}" for own, its in link.pairs) for link in self.links]
        counts = f"count(*) AS dbmcp_rows, count(CASE WHEN {' OR '.join(keys) or '1 = 0'} THEN 1 END) AS dbmcp_keyed"
        return probe.whole(probe.select(counts, f"{names[self._one.place]} = {names[self._other.place]}"))

    def _advice(self, probe: Probe) -> str:
        if self.links:
            pairs = [[self._written(probe, place) for place in pair] for pair in self.links[0].pairs]
            return f"Join on {' AND '.join(map(' = '.join, pairs))}."
        beside_other = _neighbours(self._other.table, self._catalog)
        for table in _neighbours(self._one.table, self._catalog):
            if table in beside_other:
                return f"Join them through {self._catalog.sql_name(table)}."
        return "Join them on columns that hold the same table's key."

    def _written(self, probe: Probe, place: Place) -> str:
        """As the query would name it, if the table is its own."""
        table, column = place.column.table, place.column.column
        assert table
        assert column
        owner = probe.alias(place.path[0]) if len(place.path) == 1 else self._catalog.sql_name(table)
        return f"{owner}.{self._catalog.spell(column.name)}"


def _may_refer_to(side: _Side, key: _Side) -> bool:
    """Whether it is named as a further reference would be, such as `ship_customer` beside `customer_id`."""
    if side.is_declared_key or list(key.table.primary_key) != [key.name]:
        return False
    name = side.name.lower()
    return key.table.name.lower().removesuffix("s") in name or name.endswith(("_by", "_to"))


def _may_be_copy(table: Table, first: Table, second: Table) -> bool:
    """As a view may be, or `orders_archive` beside `orders`."""
    shorter, longer = sorted((first.name.lower(), second.name.lower()), key=len)
    return table.is_view or (shorter.removesuffix("s") in longer and not table.foreign_keys)


def _neighbours(table: Table, catalog: Catalog) -> list[Table]:
    referring = [each for each, _ in catalog.referenced_by(table)]
    return [*referring, *filter(None, (catalog.get(key.target) for key in table.known_joins))]
