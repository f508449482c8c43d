"""What a query's text says of the order of its rows, and of whether it gives the same rows twice."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise, takewhile

from dbmcp.sql.rules import Token
from dbmcp.sql.statements import Statement

Tokens = Sequence[Token]

_OPENING = frozenset("([{")
_CLOSING = frozenset(")]}")
_LIMITS = frozenset({"limit", "fetch", "rows", "top", "first"})
_AFTER_ORDER = frozenset({"limit", "offset", "fetch", "rows", "for", "option", "lock", "with", "settings"})
_DIRECTIONS = frozenset({"asc", "desc", "ascending", "descending"})
_SET_OPERATORS = frozenset({"union", "intersect", "except", "minus"})
_RANDOM_CALLS = frozenset(
    "random rand random_normal randomblob random_bytes gen_random_bytes crypt_gen_random newid sys_guid "
    "uuid uuid_short uuidv4 uuidv7 gen_uuid gen_random_uuid uuid_generate_v1 uuid_generate_v4 sample".split()
)
_RANDOM_WORDS = frozenset({"dbms_random", "tablesample"})
_CLOCKS = frozenset(
    "now current_timestamp current_time localtimestamp localtime clock_timestamp statement_timestamp curtime "
    "utc_timestamp sysdate systimestamp getdate getutcdate sysdatetime sysutcdatetime".split()
)
_ADDING_CALLS = frozenset(
    "sum avg mean total std stddev stddev_pop stddev_samp stdev stdevp var varp variance var_pop var_samp "
    "corr covar_pop covar_samp regr_slope regr_intercept regr_r2".split()
)
_CHANGE_WORDS = _RANDOM_CALLS | _RANDOM_WORDS | _CLOCKS


class Ordering:
    """A statement's own ORDER BY, and not that of a window or a subquery in it."""

    def __init__(self, statement: Statement) -> None:
        self._statement = statement
        self._tokens = _unwrapped(statement.tokens)
        self._outer = [place for place, _ in _outermost(self._tokens)]
        self._order_at = next((place for place in self._outer if self._is_order_by(place)), len(self._tokens))

    def _is_order_by(self, place: int) -> bool:
        return [token.key for token in self._tokens[place : place + 2]] == ["order", "by"]

    @cached_property
    def keys(self) -> list[Tokens]:
        """The sort keys without their directions. From a random one on, the rows are in no order."""
        items = [_without_direction(item) for item in _items(_until_next_clause(self._tokens[self._order_at + 2 :]))]
        return list(takewhile(lambda item: not _is_random(item), items))

    @property
    def picks_at_random(self) -> bool:
        """Whether chance decides which rows it gives or what they hold, and not just their order."""
        is_limited = any(self._tokens[place].key in _LIMITS for place in self._outer)
        return _is_random(self._tokens if is_limited else self._tokens[: self._order_at])

    @property
    def shows_the_clock(self) -> bool:
        return any(token.key in _CLOCKS for token in self._tokens[: self._select_list.stop])

    @cached_property
    def _select_list(self) -> slice:
        """Empty where the statement has no SELECT ... FROM of its own."""
        words = [(place, self._tokens[place].key) for place in self._outer]
        start = next((place + 1 for place, key in words if key == "select"), None)
        if start is None:
            return slice(0, 0)
        end = self._from_after(start)
        if end is None:
            return slice(0, 0)
        return slice(start, end)

    def _from_after(self, start: int) -> int | None:
        for place in self._outer:
            if place > start and self._tokens[place].key == "from" and self._tokens[place - 1].key != "distinct":
                return place
        return None

    def places(self, names: Sequence[str]) -> list[int | None]:
        """Where each key stands among a result's columns; None for one that is not among them."""
        if [self._spelling(key) for key in self.keys] == [["all"]]:
            return list(range(len(names)))
        lower_names = [name.lower() for name in names]
        return [self._place(key, lower_names) for key in self.keys]

    def _place(self, key: Tokens, names: list[str]) -> int | None:
        written = self._text(key)
        if written.isdecimal() and 0 < int(written) <= len(names):
            return int(written) - 1
        if len(key) == 1 and key[0].kind in ("word", "quoted") and names.count(key[0].name.lower()) == 1:
            return names.index(key[0].name.lower())
        for place, item in enumerate(self._selected()):
            if any(token.key == "*" for token in item[-1:]):
                break  # What follows a star stands at an unknown place.
            if self._spelling(key) == self._spelling(_without_alias(item)):
                return place
        return None

    def _selected(self) -> list[Tokens]:
        listed = self._tokens[self._select_list]
        return _items(listed[1:] if listed and listed[0].key in ("distinct", "all") else listed)

    def with_keys(self, names: Sequence[str]) -> list[str]:
        """The whole text, with the keys that are not among the columns selected after them: the forms to try.

        There is none where that could change which rows there are. A key may use an alias, which a select list
        cannot, so a second form has what each alias stands for.
        """
        if not self._can_select_more():
            return []
        missing = [key for key, place in zip(self.keys, self.places(names), strict=True) if place is None]
        aliases = self._aliases(names)
        as_written = self._selecting([self._text(key) for key in missing])
        expanded = self._selecting([self._expanded(key, aliases) for key in missing])
        return [as_written] if expanded == as_written else [as_written, expanded]

    def _can_select_more(self) -> bool:
        """Whether another column would leave the rows as they are."""
        listed = self._tokens[self._select_list]
        if not listed or any(self._tokens[place].key in _SET_OPERATORS for place in self._outer):
            return False
        is_distinct = listed[0].key in ("distinct", "distinctrow", "unique") and listed[1].key != "on"
        return not is_distinct

    def _selecting(self, expressions: Sequence[str]) -> str:
        added = "".join(f", {text} AS dbmcp_key_{number}" for number, text in enumerate(expressions))
        sql, end = self._statement.sql, self._tokens[self._select_list][-1].end
        return f"{sql[:end]}{added} {sql[end:]}"

    def _aliases(self, names: Sequence[str]) -> dict[str, str]:
        """The expression for each alias, which ends its item and names a column of the result."""
        lower_names = {name.lower() for name in names}
        aliases = {}
        for item in self._selected():
            name = item[-1].name.lower()
            if len(item) < 2 or name not in lower_names or item[-2].key == ".":
                continue
            expression = item[:-2] if item[-2].key == "as" else item[:-1]
            aliases[name] = self._text(expression)
        return aliases

    def _expanded(self, key: Tokens, aliases: dict[str, str]) -> str:
        sql, parts, start = self._statement.sql, [], key[0].start
        for place, token in enumerate(key):
            is_qualified = place > 0 and key[place - 1].key == "."
            is_followed = place + 1 < len(key) and key[place + 1].key in (".", "(")
            is_bare_name = token.kind in ("word", "quoted") and not is_qualified and not is_followed
            if is_bare_name and (expression := aliases.get(token.name.lower())):
                parts += [sql[start : token.start], f"({expression})"]
                start = token.end
        return "".join([*parts, sql[start : key[-1].end]])

    def _text(self, tokens: Tokens) -> str:
        return self._statement.sql[tokens[0].start : tokens[-1].end]

    def _spelling(self, tokens: Tokens) -> list[str]:
        return [token.key or self._text([token]) for token in tokens]


def differs_each_run(statement: Statement) -> bool:
    """Whether running it again would give other rows, even of the same data."""
    keys = statement.keys
    if _CHANGE_WORDS.isdisjoint(keys) or "from" not in keys or statement.verdict.explained_at:
        return False
    ordering = Ordering(statement)
    return ordering.picks_at_random or ordering.shows_the_clock


def adds_up(statement: Statement) -> bool:
    pairs = pairwise(token.key for token in statement.tokens)
    return any(name in _ADDING_CALLS and following == "(" for name, following in pairs)


def _is_random(tokens: Tokens) -> bool:
    keys = [token.key for token in tokens]
    pairs = set(pairwise(keys))
    is_called = any((name, "(") in pairs for name in _RANDOM_CALLS)
    return is_called or ("using", "sample") in pairs or not _RANDOM_WORDS.isdisjoint(keys)


def _outermost(tokens: Tokens) -> Iterator[tuple[int, Token]]:
    """The tokens that stand in no brackets, with their places. The outermost brackets are among them."""
    depth = 0
    for place, token in enumerate(tokens):
        depth -= token.key in _CLOSING
        if not depth:
            yield place, token
        depth += token.key in _OPENING


def _unwrapped(tokens: Tokens) -> Tokens:
    while tokens[0].key == "(" and len(tokens) > 2 and len(list(_outermost(tokens))) == 2:
        tokens = tokens[1:-1]
    return tokens


def _items(tokens: Tokens) -> list[Tokens]:
    commas = [place for place, token in _outermost(tokens) if token.key == ","]
    bounds = zip([-1, *commas], [*commas, len(tokens)], strict=True)
    return [tokens[start + 1 : end] for start, end in bounds if end > start + 1]


def _until_next_clause(tokens: Tokens) -> Tokens:
    for place, token in _outermost(tokens):
        is_column = place == 0 or tokens[place - 1].key in (",", ".")
        if token.key in _AFTER_ORDER and not is_column:
            return tokens[:place]
    return tokens


def _without_direction(item: Tokens) -> Tokens:
    if len(item) > 2 and item[-2].key == "nulls":
        item = item[:-2]
    if len(item) > 1 and item[-1].key in _DIRECTIONS:
        item = item[:-1]
    return item[:-2] if len(item) > 2 and item[-2].key == "collate" else item


def _without_alias(item: Tokens) -> Tokens:
    return item[:-2] if len(item) > 2 and item[-2].key == "as" else item
