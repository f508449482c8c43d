"""Finds `:name` placeholders, and pairs a statement with their values for the driver to bind."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dbmcp.errors import InvalidArgument, did_you_mean
from dbmcp.sql.rules import Rules, Token
from dbmcp.system.exact_json import as_text_if_long


@dataclass(frozen=True)
class Query:
    """A statement that is ready for a driver: its text, cut at the placeholders, and the values to bind there.

    The gap after `parts[i]` takes `values[slots[i]]`. A name that is used twice has one value, and two gaps with the
    same slot. `text` joins the parts with the markers that a client library expects.
    """

    parts: Sequence[str]
    slots: Sequence[int] = ()
    values: Sequence[Any] = ()
    # A query that hands on rows as it reads them: no filter, sort, grouping, limit or call.
    plain_scan: bool = False
    # A driver has written all of its columns, and they are texts, integers or booleans. Their types need not be asked.
    has_plain_columns: bool = False

    @classmethod
    def of(cls, sql: str) -> "Query":
        """A query with no placeholders."""
        return cls((sql,))

    def text(self, marker: Callable[[int], str], *, double_percent: bool = False) -> str:
        """The SQL with `marker(slot)` in each gap. `double_percent` is for libraries whose markers begin with %."""
        parts = [part.replace("%", "%%") for part in self.parts] if double_percent else self.parts
        return parts[0] + "".join([marker(slot) + part for slot, part in zip(self.slots, parts[1:], strict=True)])

    def positional_values(self) -> list[Any]:
        """One value per gap, for drivers whose markers carry no number."""
        return [self.values[slot] for slot in self.slots]

    def prefixed(self, prefix: str) -> "Query":
        """The same query with text before it, such as "EXPLAIN "."""
        return Query((prefix + self.parts[0], *self.parts[1:]), self.slots, self.values)

    def then(self, other: "Query") -> "Query":
        """This text, a space and the other's text, with the values of both."""
        return Query(
            (*self.parts[:-1], f"{self.parts[-1]} {other.parts[0]}", *other.parts[1:]),
            (*self.slots, *(slot + len(self.values) for slot in other.slots)),
            (*self.values, *other.values),
        )


def mark_placeholders(tokens: Sequence[Token]) -> list[Token]:
    """The tokens, with each `:` and name that make a placeholder joined into one."""
    marked: list[Token] = []
    brackets: list[str] = []
    for token in tokens:
        if token.key in ("(", "{"):
            brackets.append(token.key)
        elif token.key == "[":
            brackets.append("subscript" if marked and _ends_value(marked[-1]) else "[")
        elif token.key in (")", "]", "}") and brackets:
            brackets.pop()
        elif token.kind == "word" and len(marked) > 1 and marked[-1].key == ":" and marked[-1].end == token.start:
            colon = marked[-1]
            if not _separates(marked[-2], colon, brackets[-1] if brackets else ""):
                marked[-1] = Token("placeholder", "", token.name, colon.start, token.end, token.gate)
                continue
        marked.append(token)
    return marked


def _ends_value(token: Token) -> bool:
    if token.kind == "word":
        return token.key not in ("array", "select", "in", "when", "then", "else", "and", "or")
    return token.kind != "symbol" or token.key in (")", "]")


def _separates(before: Token, colon: Token, bracket: str) -> bool:
    """Whether a colon belongs to a slice, a key and its value, or a label."""
    if bracket == "subscript" and before.key == "[":
        return True
    return _ends_value(before) and (before.end == colon.start or bracket in ("subscript", "{"))


def bind(
    sql: str, tokens: Sequence[Token], params: Mapping[str, Any], rules: Rules, *, plain_scan: bool = False
) -> Query:
    """The part of `sql` that the tokens span, with a value for each placeholder. A list fills the brackets of IN."""
    if ":" not in sql:
        return Query((sql[tokens[0].start : tokens[-1].end],), (), (), plain_scan)
    parts: list[str] = [""]
    slots: list[int] = []
    values: list[Any] = []
    known: dict[tuple[str, int], int] = {}  # A repeated name keeps its slot, so that `GROUP BY f(:a)` matches `f(:a)`.
    position = tokens[0].start

    def add(name: str, item: int, value: Any) -> None:
        if (name, item) not in known:
            known[name, item] = len(values)
            values.append(as_text_if_long(value))
        slots.append(known[name, item])
        parts.append("")

    for index, token in enumerate(tokens):
        if token.kind != "placeholder":
            continue
        value = _value(token.name, params)
        fills_list = isinstance(value, list) and _is_whole_list(tokens, index)
        if fills_list and not value:
            after_in, after_not_in = rules.empty_lists
            parts[-1] += sql[position : tokens[index - 1].start]
            parts[-1] += after_not_in if tokens[index - 3].key == "not" else after_in
            position = tokens[index + 1].end
            continue
        parts[-1] += sql[position : token.start]
        position = token.end
        if not fills_list:
            add(token.name, -1, value)
            continue
        for item, member in enumerate(value):
            parts[-1] += ", " if item else ""
            add(token.name, item, member)
    parts[-1] += sql[position : tokens[-1].end]
    return Query(parts, slots, values, plain_scan)


def _is_whole_list(tokens: Sequence[Token], index: int) -> bool:
    """Whether the placeholder stands as in `IN (:ids)`."""
    around = (*tokens[max(index - 2, 0) : index], *tokens[index + 1 : index + 2])
    return [token.key for token in around] == ["in", "(", ")"]


def _value(name: str, params: Mapping[str, Any]) -> Any:
    for key in (name, f":{name}"):
        if key in params:
            return params[key]
    similar = did_you_mean(name, params)
    raise InvalidArgument(
        f"The SQL uses :{name}, but params has no {name}.", f'Pass params as {{"{name}": ...}}. {similar}'.strip()
    )
