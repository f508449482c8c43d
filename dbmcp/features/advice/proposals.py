"""The indexes that might serve each access to a table."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

from dbmcp.catalog.catalog import Catalog
from dbmcp.engine.indexing import IndexRules, Key, Proposal
from dbmcp.features.advice.accesses import Access, Filter
from dbmcp.features.advice.facts import MOST_COVERED, Facts, comparable

_MOST_OF_A_KIND = 3  # Of one access's equal keys, ranges, orders and partners.
_FEW_VALUES = (
    8  # A constant compared with a column of more values is taken for an example, which the next call changes.
)
_LARGEST_PART = 0.5
_WIDEST_COVERED_BYTES = 48
_WIDEST_KEY_BYTES = 1000
_FILL = 0.9
_PAGE_BYTES = 8192


class Proposer:
    """For one table. The same index is always the same object."""

    def __init__(self, facts: Facts, rules: IndexRules, catalog: Catalog) -> None:
        self._facts, self._rules, self._spell = facts, rules, catalog.spell
        self._masked = catalog.masked(facts.table)
        self._known: dict[str, Proposal] = {}

    def proposals(self, access: Access) -> list[Proposal]:
        found: list[Proposal] = []
        for keys in dict.fromkeys(map(self._tidied, self._key_lists(access))):
            if not keys:
                continue
            for part in [None, *self._parts(access)]:
                found += self._plain_and_covering(access, keys, part)
        return [index for index in dict.fromkeys(found) if not self._only_adds_primary_key(index, access)]

    def _plain_and_covering(self, access: Access, keys: Sequence[Key], part: Filter | None) -> Iterator[Proposal]:
        if part and part.kind == "equal":
            keys = [key for key in keys if key.sql != part.key.sql] or keys
        if not self._is_served(keys, part):
            yield self._proposal(keys, (), part)
        rest = self._uncovered(access, keys, part)
        if rest and not self._finds_one_row(keys):
            yield self._proposal(keys, rest, part)

    def _only_adds_primary_key(self, index: Proposal, access: Access) -> bool:
        """To an existing index. That is worth a second one only if the query sorts or filters by it."""
        wanted = [*(key for order in access.orders for key in order), *(each.key for each in access.filters)]
        idle = set(self._facts.table.primary_key) - {name for key in wanted for name in key.columns}
        keys = [key for key in index.keys[1:] if not idle.issuperset(key.columns)]
        return idle.issuperset(index.included) and not index.where and self._is_served([index.keys[0], *keys], None)

    def _key_lists(self, access: Access) -> Iterator[Sequence[Key]]:
        """Keys that are equal to something come first. After them an index serves one range, or one order."""
        usable = [each for each in access.filters if each.kind != "other" and self._can_hold(each.key)]
        for each in usable:
            if self._rules.ordered or each.kind != "range":
                yield [each.key]
        if self._rules.ordered:
            for filters in _by_branch(usable):
                yield from self._compound_keys(access, sorted(filters, key=self._facts.share))

    def _compound_keys(self, access: Access, filters: Sequence[Filter]) -> Iterator[Sequence[Key]]:
        """For filters that hold together, the most selective first."""
        equal, listed, ranges = _keys_by_kind(filters)
        for start in [[], *self._joined(access)]:
            yield from ([*start, *listed], [*listed, *start], [*start, *listed[::-1]], [*start, *listed[:1]], start)
            for key in ranges:
                yield [*start, *listed, key]
                yield [*start, *listed[:1], key]
            for order in access.orders[:_MOST_OF_A_KIND]:
                yield [*start, *equal, *order]
        for order in access.orders[:1]:
            yield [*order]
            yield [*equal[:1], *order]

    def _joined(self, access: Access) -> list[list[Key]]:
        """Each key of a join alone, and all those together that lead to one other table."""
        links = [link for link in access.links if self._can_hold(link.key)]
        links.sort(key=lambda link: -self._facts.distinct([link.key]))
        partners = dict.fromkeys(link.partner for link in links)
        together = [_first(link.key for link in links if link.partner is partner) for partner in partners]
        return [[link.key] for link in links] + together + [_first(link.key for link in links)]

    def _can_hold(self, key: Key) -> bool:
        return self._facts.can_hold(key, self._rules) and self._facts.spread(key.sql).width <= _WIDEST_KEY_BYTES

    def _tidied(self, keys: Sequence[Key]) -> tuple[Key, ...]:
        """Its first sorted key ascends, if it can be read backwards."""
        kept = self._useful_start(keys)
        if not self._rules.reads_backward and any(key.descending for key in kept):
            return ()
        return _ascending_if_possible(kept)

    def _useful_start(self, keys: Sequence[Key]) -> list[Key]:
        """As many as an index can hold, without repeats, or what follows a unique key."""
        kept: list[Key] = []
        for key in keys:
            if not self._can_hold(key) or len(kept) == self._rules.most_keys or self._finds_one_row(kept):
                break
            if key.sql not in (each.sql for each in kept):
                kept.append(key._replace(nulls_low=key.nulls_low and self._rules.orders_nulls))
        return kept

    def _parts(self, access: Access) -> list[Filter]:
        """The conditions for a partial index: those on a state, such as `status = 'open'`, that few rows are in."""
        return [
            each
            for each in access.filters
            if self._rules.partial
            and each.may_be_partial
            and self._facts.shares.get(each.sql, 1) <= _LARGEST_PART
            and (each.sql.endswith(" NULL") or self._facts.distinct([each.key]) <= _FEW_VALUES)
        ][:_MOST_OF_A_KIND]

    def _finds_one_row(self, keys: Sequence[Key]) -> bool:
        texts = {comparable(key.sql) for key in keys if not key.for_patterns}
        return any(index.is_unique and not index.where and texts >= set(index.keys) for index in self._facts.existing)

    def _is_served(self, keys: Sequence[Key], part: Filter | None) -> bool:
        """Whether an existing index begins with these keys. The catalog does not tell of directions and patterns."""
        if any(key.descending or key.nulls_low or self._key_text(key) != self._key_text(_bare(key)) for key in keys):
            return False
        texts = [comparable(key.sql) for key in keys]
        wheres = ("", comparable(part.sql) if part else "")
        return any(index.keys[: len(texts)] == texts and index.where in wheres for index in self._facts.existing)

    def _uncovered(self, access: Access, keys: Sequence[Key], part: Filter | None) -> list[str]:
        """The other columns that the query reads, if they are few and narrow enough to go in the index."""
        facts, rules = self._facts, self._rules
        held = self._held_columns(keys, part)
        rest = [Key(self._spell(name), (name,)) for name in sorted(access.needed - held)]
        if not rules.ordered or len(access.needed) > MOST_COVERED or len(access.needed) == len(facts.table.columns):
            return []
        # A planner has no statistics for a supposed expression, and overrates the visits to the table.
        if any(key.is_expression for key in keys):
            return []
        if access.needed & self._masked or not self._can_cover(rest):
            return []
        return [key.columns[0] for key in rest]

    def _held_columns(self, keys: Sequence[Key], part: Filter | None) -> set[str]:
        """The columns whose values an index on these keys gives anyway."""
        held = {name for key in keys for name in key.columns}
        if self._rules.holds_primary_key:
            held.update(self._facts.table.primary_key)
        if part and self._rules.includes and part.kind == "equal":
            held.update(part.key.columns)
        return held

    def _can_cover(self, columns: Sequence[Key]) -> bool:
        if not all(self._can_hold(key) and not self._is_long(key) for key in columns):
            return False
        width = sum(self._facts.spread(key.sql).width for key in columns)
        return width <= _WIDEST_COVERED_BYTES

    def _is_long(self, key: Key) -> bool:
        long_types = self._rules.long_types
        return bool(long_types and re.fullmatch(long_types, self._facts.type_of(key.columns[0])))

    def _key_text(self, key: Key) -> str:
        text = f"({key.sql})" if key.is_expression else key.sql
        text = self._rules.long_key.format(text) if self._is_long(key) and not key.is_expression else text
        text = self._rules.pattern_key.format(text) if key.for_patterns else text
        nulls = (" NULLS LAST" if key.descending else " NULLS FIRST") if key.nulls_low else ""
        return text + " DESC" * key.descending + nulls

    def _proposal(self, keys: Sequence[Key], included: Sequence[str], part: Filter | None) -> Proposal:
        beside = included if self._rules.includes else ()
        keys = keys if beside else [*keys, *(Key(self._spell(name), (name,)) for name in included)]
        body = f"({', '.join(map(self._key_text, keys))})"
        body += f" INCLUDE ({', '.join(map(self._spell, beside))})" if beside else ""
        body += f" WHERE {part.sql}" if part else ""
        if body not in self._known:
            entries = max(self._facts.rows * (self._facts.share(part) if part else 1), 1)
            rows_per_key = [max(entries / self._facts.distinct(keys[: end + 1]), 1) for end in range(len(keys))]
            size = self._size(keys, beside, entries, rows_per_key[-1])
            where = part.sql if part else ""
            self._known[body] = Proposal(self._facts.table, keys, included, where, body, entries, rows_per_key, size)
        return self._known[body]

    def _size(self, keys: Sequence[Key], included: Sequence[str], entries: float, rows_per_key: float) -> int:
        rules, facts = self._rules, self._facts
        width = sum(facts.spread(sql).width for sql in [*(key.sql for key in keys), *map(self._spell, included)])
        entry: float = rules.entry_bytes + math.ceil(width / rules.alignment) * rules.alignment
        types = [facts.type_of(key.columns[0]) for key in keys if not key.is_expression]
        if rules.repeat_bytes and not included and not any(re.fullmatch(rules.unmerged_types, each) for each in types):
            entry = min(entry, entry / rows_per_key + rules.repeat_bytes)
        return (math.ceil(entries * entry / _FILL / _PAGE_BYTES) + 1) * _PAGE_BYTES


def _by_branch(filters: Sequence[Filter]) -> Iterator[list[Filter]]:
    """The filters that always hold, and then those together with the filters of each branch of an OR."""
    for branch in dict.fromkeys([None, *(each.branch for each in filters)]):
        yield [each for each in filters if each.branch in (None, branch)]


def _keys_by_kind(filters: Sequence[Filter]) -> tuple[list[Key], list[Key], list[Key]]:
    """The first few that equal one value, that equal one or several, and that lie in a range."""
    equal = _first(each.key for each in filters if each.kind == "equal")
    listed = _first(each.key for each in filters if each.kind != "range")
    ranges = _first(each.key for each in filters if each.kind == "range")
    return equal, listed, ranges


def _ascending_if_possible(keys: Sequence[Key]) -> tuple[Key, ...]:
    turn = next((place for place, key in enumerate(keys) if key.descending), len(keys))
    if all(key.descending for key in keys[turn:]) and not _is_sorted_by(keys[:turn]):
        return tuple(key._replace(descending=False, is_sorted=False) for key in keys)
    return tuple(key._replace(is_sorted=False) for key in keys)


def _first(keys: Iterable[Key]) -> list[Key]:
    return list(dict.fromkeys(keys))[:_MOST_OF_A_KIND]


def _bare(key: Key) -> Key:
    return Key(key.sql, key.columns, key.is_expression)


def _is_sorted_by(keys: Sequence[Key]) -> bool:
    return any(key.is_sorted for key in keys)


def could_serve(index: Proposal, access: Access) -> bool:
    if index.table is not access.table:
        return False
    if index.where:
        return any(each.sql == index.where for each in access.filters)
    return any(key.sql == index.keys[0].sql for key in access.keys)
