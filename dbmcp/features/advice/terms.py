"""Follows a name or an expression in a query down to the table that stores its values."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

import sqlglot
from sqlglot import exp

from dbmcp.engine.indexing import Key
from dbmcp.features.advice.accesses import Access
from dbmcp.sql.resolver import Output, Scope

# Cheap, and with the same result each time. A sample of rows may be put through them, so no user's function is here.
_KEY_PARTS = (
    *(exp.Lower, exp.Upper, exp.Trim, exp.Substring, exp.Left, exp.Right, exp.Length, exp.MD5, exp.DPipe, exp.Collate),
    *(exp.Coalesce, exp.Abs, exp.Add, exp.Sub, exp.Mul, exp.Cast, exp.Paren, exp.SplitPart, exp.Replace),
    *(exp.Date, exp.TsOrDsToDate, exp.TimestampTrunc, exp.DateTrunc, exp.Extract, exp.Year, exp.Month, exp.AtTimeZone),
    *(exp.TimeToStr, exp.TsOrDsToTimestamp, exp.JSONExtract, exp.JSONExtractScalar, exp.JSONPath),
    *(exp.Column, exp.Identifier, exp.Literal, exp.Var, exp.DataType, exp.DataTypeParam, exp.JSONPathPart),
)
_CONSTANTS = (exp.Literal, exp.JSONPathPart)
_TEXT = re.compile("char|text")
_MOST_TOKENS_BEFORE, _MOST_TOKENS_AFTER = 6, 10


class Term(NamedTuple):
    """A value that one table's rows give."""

    access: Access
    key: Key


class ParsedText:
    """What a tree was parsed from. An index on an expression must spell it as the query does, and sqlglot may not."""

    def __init__(self, sql: str, dialect: str, *, shows_constants: bool) -> None:
        self.sql, self.dialect, self.shows_constants = sql, dialect, shows_constants

    @cached_property
    def _tokens(self) -> list[tuple[int, int]]:
        return [(token.start, token.end + 1) for token in sqlglot.tokenize(self.sql, self.dialect)]

    def span(self, node: exp.Expr) -> tuple[int, int] | None:
        """Only some nodes know their place, so this widens the text around those until it parses to the node."""
        starts = {part.meta_get("start", None) for part in node.walk()}
        places = [place for place, (start, _) in enumerate(self._tokens) if start in starts]
        for before, after in product(range(_MOST_TOKENS_BEFORE), range(_MOST_TOKENS_AFTER)) if places else ():
            if places[0] >= before and places[-1] + after < len(self._tokens):
                start, end = self._tokens[places[0] - before][0], self._tokens[places[-1] + after][1]
                if self._parses_to(self.sql[start:end], node):
                    return start, end
        return None

    def _parses_to(self, sql: str, node: exp.Expr) -> bool:
        try:
            return sql.count("(") == sql.count(")") and sqlglot.parse_one(sql, self.dialect) == node
        except Exception:  # On a fragment, sqlglot raises more than its own errors.
            return False


class Terms:
    """What an index would have to hold to find each value of one statement. There are none if no index could."""

    def __init__(self, text_of: Callable[[exp.Expr], ParsedText]) -> None:
        """`text_of` gives the text of the statement or the view in which a node stands."""
        self.text_of = text_of
        self._of_output: dict[Output, Sequence[Term]] = {}

    def store(self, output: Output, term: Term) -> None:
        """For a table's column that can be indexed."""
        self._of_output[output] = [term]

    def of_output(self, output: Output) -> Sequence[Term]:
        """A column of a UNION has a term for each side."""
        if output not in self._of_output:
            self._of_output[output] = self._followed(output)
        return self._of_output[output]

    def _followed(self, output: Output) -> Sequence[Term]:
        item = output.relation.with_item if output.relation else None
        if output.name is None or (item and item.is_recursion):
            return ()
        if output.node and output.scope:
            return self.of(output.node, output.scope)
        return [term for shown in output.shows for term in self.of_output(shown)]

    def of_column(self, node: exp.Column, scope: Scope) -> Sequence[Term]:
        output = scope.column(node)
        return self.of_output(output) if output else ()

    def of(self, node: exp.Expr, scope: Scope) -> Sequence[Term]:
        node = node.unnest() if isinstance(node, exp.Paren) else node
        if isinstance(node, exp.Column):
            return self.of_column(node, scope)
        if isinstance(node, exp.Cast) and node.to.is_type(*exp.DataType.TEXT_TYPES):  # A view's text has many such.
            inner = self.of(node.this, scope)
            if inner and all(map(_is_text, inner)):
                return inner
        return self._of_expression(node, scope)

    def _of_expression(self, node: exp.Expr, scope: Scope) -> Sequence[Term]:
        text = self.text_of(node)
        parts = list(node.walk())
        columns = [part for part in parts if isinstance(part, exp.Column)]
        if not columns or not all(_may_be_in_key(part, text) for part in parts):
            return ()
        found = [self.of_column(column, scope) for column in columns]
        if any(len(terms) != 1 or terms[0].access is not found[0][0].access for terms in found):
            return ()
        if not (span := text.span(node)):
            return ()
        key = _expression_key(text.sql, span, columns, found)
        return [Term(found[0][0].access, key)]


def _may_be_in_key(part: exp.Expr, text: ParsedText) -> bool:
    if not isinstance(part, _KEY_PARTS):
        return False
    return text.shows_constants or not isinstance(part, _CONSTANTS)


def _expression_key(
    text: str, span: tuple[int, int], columns: Sequence[exp.Column], found: Sequence[Sequence[Term]]
) -> Key:
    """The expression as it was written, with each column replaced by the one key that it stands for."""
    sql, position = "", span[0]
    for (start, end), (term,) in sorted(zip(map(_span_of, columns), found, strict=True), key=lambda pair: pair[0]):
        sql += text[position:start]
        sql += f"({term.key.sql})" if term.key.is_expression else term.key.sql
        position = end
    sql += text[position : span[1]]
    names = dict.fromkeys(name for (term,) in found for name in term.key.columns)
    return Key(sql, tuple(names), is_expression=True)


def _span_of(column: exp.Column) -> tuple[int, int]:
    return column.parts[0].meta_get("start", 0), column.parts[-1].meta_get("end", 0) + 1


def _is_text(term: Term) -> bool:
    types = [column.type for column in term.access.table.columns if column.name in term.key.columns]
    return not term.key.is_expression and all(map(_TEXT.search, types))
