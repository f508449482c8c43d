"""Takes hidden tables, values that may be masked or hidden, and counts of hidden rows out of a plan.

The policy judges a statement's own text. A plan also shows what stands behind its views, and a planner may write
values into it that it took from a row or from a column's statistics.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any

from dbmcp.access.view import CallerView
from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Table, TableKey
from dbmcp.errors import Refused
from dbmcp.gate.redaction.quoted_sql import table_names
from dbmcp.results.rows import Rows
from dbmcp.sql.plans import is_plain_explain
from dbmcp.sql.statements import Statement
from dbmcp.system.secrets import HIDDEN

# Drawn boxes break names and values over several lines, where they cannot be recognised.
_DRAWN = f"{HIDDEN} A plan in boxes cannot be checked against the policy. Pass the query alone, with explain: true."
_STRING = re.compile(r"('(?:[^']|'')*'?)")
_LABELS = "time|removed by [a-z ]+|rows|usage|memory|disk|batches|buckets|planned|launched|fetches|searches"
# Where a number is a cost, a count or a time. Any other may be a value.
_FIGURES = (
    r"\((?:cost=[\d.e+]+ rows=|actual |rows=)[^()]*\)(?= \(|$)",
    r"^\s*(?:Buffers:|Heap Blocks:|Actual:|id=\d+ select_type=).*",
    rf"\b(?:{_LABELS}): [\d.]+\w*",
    r'(?:": |(?:cost|cardinality|filtered|length)": ")[\d.]+',  # In JSON, expressions are text.
    r"(?:SubPlan|InitPlan|Worker) \d+",
)
_NUMBER = re.compile(rf"(?P<figure>{'|'.join(_FIGURES)})|(?<![\w$#.])\d[\w.]*", re.IGNORECASE)
_ESTIMATES = re.compile(r" +\((?:cost|rows)=[^()]*\)")
_CONDITION = re.compile(r'\s*(?:-> )?["<]?[\w -]*(?:Cond|Filters?|Key)[">:]')
_ANY_NUMBER = re.compile(r"(?<![\w$#.])\d[\d.,]*(?:e[+-]?\d+)?")
# A planner that looks a key up says in different words whether the row is there.
_NO_ROW = re.compile(
    r"(?i)impossible where(?: noticed after reading const tables)?|no matching row in const table"
    r"|const row not found|unique row not found"
)


class PlanRedactor:
    """Holds one statement's plan to the limits that the caller's view sets."""

    def __init__(
        self, statement: Statement, values: Sequence[Any], view: CallerView, filtered: Collection[TableKey] = ()
    ) -> None:
        """`values` are its parameters, and what the caller wrote is no secret. `filtered` has row-level security."""
        tables = _tables_named(statement, view.catalog)
        reads_call = any(name.is_call for name in table_names(statement.tokens))
        self._limits = view.plan_limits(tables, filtered, reads_call=reads_call)
        self.hides_rows = self._limits.hides_rows
        if self.hides_rows and statement.verdict.explained_at and not is_plain_explain(statement):
            raise Refused(
                "An actual plan of this statement would count rows that are not available to you.",
                "Pass a query alone with analyze: true, for its steps and its time.",
            )
        self._view = view
        self._written = {_bare(str(value)) for value in (*_constants(statement), *values)}
        self._is_in_string = False  # A value with a line break goes on in the next line, which may be the next row.

    def rows(self, result: Rows) -> Rows:
        """The answer to an EXPLAIN in the text."""
        result.rows = ([self._cell(value) for value in row] for row in result.rows)
        return result

    def _cell(self, value: Any) -> Any:
        """JSON stays JSON unless something was taken out."""
        if value is None:
            return None
        if not isinstance(value, str) or value.replace(".", "").isdigit():
            return HIDDEN if self.hides_rows else value
        shown = self.text(value)
        return value if shown == value else shown

    def text(self, plan: str) -> str:
        if "│" in plan and (self._limits.hides_values or self.hides_rows or self._names_hidden(plan)):
            return _DRAWN
        return "\n".join(map(self._line, plan.split("\n")))

    def _names_hidden(self, text: str) -> bool:
        return self._limits.hides_names and self._view.mentions_hidden(text)

    def _line(self, line: str) -> str:
        continues_value = self._is_in_string and self._limits.hides_values
        self._is_in_string ^= line.replace("\\'", "").count("'") % 2 == 1
        if continues_value or self._names_hidden(line):
            return line[: len(line) - len(line.lstrip())] + HIDDEN
        if self.hides_rows:
            line = _without_figures(line)
        return self._without_values(line) if self._limits.hides_values else line

    def _without_values(self, line: str) -> str:
        """Engines do not all escape the quotes inside a value, so everything from the first to the last is taken."""
        parts = _STRING.split(line)
        if self._written.issuperset(map(_bare, parts[1::2])):
            return "".join(part if place % 2 else self._without_numbers(part) for place, part in enumerate(parts))
        rest = "" if line.count("'") % 2 else parts[-1]
        return f"{self._without_numbers(parts[0])}'{HIDDEN}'{self._without_numbers(rest)}"

    def _without_numbers(self, text: str) -> str:
        return _NUMBER.sub(
            lambda found: found[0] if found["figure"] or _bare(found[0]) in self._written else HIDDEN, text
        )


def _tables_named(statement: Statement, catalog: Catalog) -> list[Table]:
    return [table for token in statement.tokens if token.name for table in catalog.namesakes(token.name)]


def _constants(statement: Statement) -> list[str]:
    """Its strings and numbers, as they are written."""
    return [statement.sql[each.start : each.end] for each in statement.tokens if each.kind in ("string", "number")]


def _without_figures(line: str) -> str:
    """Every format puts its estimates elsewhere, so numbers stay only in what is known to be a condition."""
    line = _NO_ROW.sub("No rows", _ESTIMATES.sub("", line))
    return line if _CONDITION.match(line) else _ANY_NUMBER.sub(HIDDEN, line)


def _bare(literal: str) -> str:
    """A plan may write 5 as '5' or as 5.00."""
    text = literal.removeprefix("'").removesuffix("'")
    return text.rstrip("0").rstrip(".") if re.fullmatch(r"\d+\.\d*", text) else text
