"""Judges what only the findings of a whole statement show, once the walk is done.

sqlglot can misread a name, and an engine can know a column by a name that no catalog has. So each name that could lead
to a hidden table or a masked value must have been accounted for by the walk, or the statement is refused.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from sqlglot import exp

from dbmcp.access.policy.findings import (
    Accounted,
    Derived,
    Finding,
    Flag,
    InScope,
    Inspection,
    KeyAlias,
    MaskedWithItem,
    NamedEarly,
    Unresolved,
    UsedInUpsert,
)
from dbmcp.access.policy.refusals import COMPUTED, closed, misuse, no_such_column, unclear
from dbmcp.access.policy.tables import may_be_read_as_another
from dbmcp.access.policy.tree import Tree
from dbmcp.sql.classify import called_names, first_match
from dbmcp.sql.names import RESERVED
from dbmcp.sql.resolver.outputs import Output, first_masked
from dbmcp.sql.rules import Rules, Token

_BEFORE_A_TABLE = frozenset({"from", "join", "into", "update", "using", "only", "table", "apply", "in", "::", "as"})
# A hidden table called `date` or `text` must not stop a cast.
_TYPE_NAMES = frozenset(kind.name.lower() for kind in exp.DataType.Type)


def review(inspection: Inspection) -> None:
    """Raises if the statement may reach a hidden table or a masked value in a way that the walk could not follow."""
    tree, findings = inspection.tree, inspection.findings
    _check_recursion(findings)
    masked_names = _MaskedNames(inspection.rules)
    for finding in findings:  # In order, as a step can reach only the masked values that came into sight before it.
        masked_names.check(finding)
        masked_names.learn(finding)
    accounted = _accounted_places(findings, tree)
    leftovers = [
        (place, token)
        for place, token in enumerate(tree.tokens)
        if token.kind in ("word", "quoted") and place not in accounted
    ]
    _check_catalog_functions(leftovers, accounted, inspection)
    _check_hidden_tables(leftovers, inspection)
    if masked_names.sources:
        masked_names.check_unresolved([each.name for each in findings if isinstance(each, Unresolved)])
        masked_names.check_leftovers(leftovers, tree.tokens)
        _check_strings_as_names(tree.tokens)


def _check_recursion(findings: Sequence[Finding]) -> None:
    """Where a WITH item was used before its columns were known, the walk took none of them for masked."""
    named_early = set()
    for finding in findings:
        if isinstance(finding, NamedEarly):
            named_early.add(finding.name)
        elif isinstance(finding, MaskedWithItem) and finding.name in named_early:
            raise misuse(finding.masked, "in a recursive WITH")


class _MaskedNames:
    """The names under which masked values go in a statement, as far as its findings have been read."""

    def __init__(self, rules: Rules) -> None:
        self.sources: dict[str, str] = {}  # For each such name in lower case, the masked column behind it.
        self._rules = rules
        self._left_its_table = False
        self._key_is_masked = False

    def learn(self, finding: Finding) -> None:
        if isinstance(finding, InScope) and (masked := self._learn_columns(finding.columns)):
            self.sources.setdefault(finding.name.lower(), masked)  # The relation's name stands for its whole row.
        elif isinstance(finding, Derived) and self._learn_columns(finding.columns):
            self._left_its_table = True
        elif finding is Flag.MASKED_KEY:
            self._key_is_masked = True

    def _learn_columns(self, columns: Sequence[Output]) -> str:
        self.sources |= {column.lower_name: column.masked for column in columns if column.masked}
        return first_masked(columns)

    def check(self, finding: Finding) -> None:
        if isinstance(finding, KeyAlias):
            self._check_key_alias(finding)
        elif finding is Flag.PICKS_UNNAMED_COLUMNS and self.sources:
            raise unclear("The statement picks columns by pattern or position")
        elif isinstance(finding, UsedInUpsert) and self.sources:
            for name in finding.names:  # Whatever it is qualified by.
                if name in self.sources or self._may_be_masked(name):
                    raise misuse(self.sources.get(name) or min(self.sources.values()), COMPUTED)

    def _check_key_alias(self, alias: KeyAlias) -> None:
        if self._key_is_masked:
            raise unclear(f"The column {alias.name} may be a masked one")
        if alias.name.lower() not in self._rules.system_columns:
            raise no_such_column(f"{alias.table}.{alias.name}")

    def _may_be_masked(self, name: str) -> bool:
        """Whether the engine may take a name that no table has for a masked column's."""
        is_masked_key = self._key_is_masked and name.lower() in self._rules.key_aliases
        return is_masked_key or may_be_read_as_another(name, self._rules)

    def check_unresolved(self, names: Sequence[str]) -> None:
        """Outside its table, a masked column may go by a name that the engine made up, or made of its alias."""
        has_odd_alias = any(self._may_be_masked(name) or not name.isidentifier() for name in self.sources)
        made_up = [r".*\W.*", f"({'|'.join(map(re.escape, self.sources))})_\\d+", self._rules.made_up_names]
        for name in names:
            may_be_made_up = has_odd_alias or any(re.fullmatch(each, name, re.IGNORECASE) for each in made_up if each)
            if self._may_be_masked(name) or (self._left_its_table and may_be_made_up):
                raise unclear(f"No table of the statement is known to have the column {name}")

    def check_leftovers(self, leftovers: Sequence[tuple[int, Token]], tokens: Sequence[Token]) -> None:
        """A name that the walk has not accounted for may not be one of these, unless it is called or a keyword."""
        for place, token in leftovers:
            is_call = place + 1 < len(tokens) and tokens[place + 1].key == "("
            masked = self.sources.get(token.name.lower().rstrip())
            if masked and not is_call and token.key not in RESERVED:
                raise misuse(masked, COMPUTED)


def _accounted_places(findings: Sequence[Finding], tree: Tree) -> set[int]:
    names = [name for each in findings if isinstance(each, Accounted) for name in each.names if name is not None]
    return {place for place in map(tree.place, names) if place is not None}


def _check_catalog_functions(
    leftovers: Sequence[tuple[int, Token]], accounted: set[int], inspection: Inspection
) -> None:
    """Such a function can be called, be the type of a cast, or stand before a string as its type."""
    tree, rules = inspection.tree, inspection.rules
    called = called_names(tree.tokens, rules, skip=accounted)
    cast_to = [token.name for place, token in leftovers if tree.key_before(place) in ("::", "as", ".")]
    typed = [before.name for before, token in pairwise(tree.tokens) if token.kind == "string"]
    if name := first_match(rules.catalog_functions, called + cast_to + typed):
        raise closed(f"The catalog function {name}")


def _check_hidden_tables(leftovers: Sequence[tuple[int, Token]], inspection: Inspection) -> None:
    """Refuses the ways to a table that the walk does not take for an item of FROM, such as a row type or `IN table`."""
    tree, catalog = inspection.tree, inspection.catalog
    for place, token in leftovers:
        before = tree.key_before(place)
        if before == "." and place > 2:
            before = tree.key_before(place - 2)
        if before not in _BEFORE_A_TABLE or token.key in RESERVED or token.key in _TYPE_NAMES:
            continue
        tables = catalog.namesakes(token.name)
        if tables and all(map(catalog.is_hidden, tables)):
            raise catalog.missing([token.name])


def _check_strings_as_names(tokens: Sequence[Token]) -> None:
    """Some engines read `t.'email'` and `'t'.email` as columns."""
    for first, second in pairwise(tokens):
        if {first.key or first.kind, second.key or second.kind} == {".", "string"}:
            raise unclear("A string stands for a name")
