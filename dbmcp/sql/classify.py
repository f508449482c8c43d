"""Works out the mode that one statement needs, from its tokens.

A parser would reject a tenth of the rarer valid reads, so the few places where a verb can stand are followed instead:
the beginning, after EXPLAIN, and in or after a WITH list. What is not known to be a read or a row change needs full.
"""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations

from dbmcp.errors import Refused
from dbmcp.settings.modes import Mode
from dbmcp.sql.rules import Rules, Token, key_of
from dbmcp.sql.split import begins, outline

_TRANSACTION_CONTROL = (
    r"begin|start transaction|commit|rollback|abort|end|savepoint|release|save tran(saction)?|prepare transaction|xa"
)
DDL_VERBS = frozenset({"create", "recreate", "alter", "drop", "truncate", "comment", "grant", "revoke", "refresh"})
_MAX_VERSION_TESTS = 3


@dataclass(frozen=True)
class Verdict:
    """The mode that one statement needs, and what else is known of it before it runs."""

    needs: Mode
    reason: str  # What needs that mode, to begin a sentence with.
    verb: str
    is_query: bool = False  # A SELECT or its like, and not a SHOW, an EXPLAIN or a PRAGMA.
    undoable: bool = True  # A rollback takes it back.
    counted: bool = False  # The engine's row count covers all the writes that it spells out.
    standalone: bool = False  # Cannot run in a transaction.
    explained_at: int = 0  # Where the statement after EXPLAIN begins, among the tokens.
    writes_at: Sequence[int] = ()  # Where each verb that changes rows stands.
    other_verb: str | None = None  # The verb, if the statement needs full just because that is no read's or write's.
    only_planned: bool = False  # It needs readwrite to run, and the call will only show its plan.


class TransactionControl(Refused):
    """A statement begins or ends a transaction."""


def classify(tokens: Sequence[Token], rules: Rules) -> Verdict:
    """The verdict on the most demanding reading, as a server may run or skip each versioned comment."""
    if rules.lexicon.executable_comments and "/*!" in map(key_of, tokens):
        return _classify_versioned([token for token in tokens if token.key != "/*!"], rules)
    return _classify(tokens, rules)


def _classify_versioned(code: Sequence[Token], rules: Rules) -> Verdict:
    version_tests = {token.gate for token in code} - {""}
    if len(version_tests) > _MAX_VERSION_TESTS:
        return Verdict(Mode.FULL, "A statement with so many versioned comments", "", undoable=False)
    readings = [
        [token for token in code if token.gate not in skipped]
        for count in range(len(version_tests) + 1)
        for skipped in combinations(version_tests, count)
    ]
    verdicts = [_classify(reading, rules) for reading in readings if reading]
    return max(verdicts, key=lambda verdict: verdict.needs, default=Verdict(Mode.READONLY, "A comment", ""))


def _classify(tokens: Sequence[Token], rules: Rules) -> Verdict:
    if begins(rules.blocks, tokens):
        return _block(tokens, rules)
    if begins(_TRANSACTION_CONTROL, tokens):
        name = tokens[0].name.upper()
        raise TransactionControl(f"{name} is refused, as each call is one transaction.", f"Leave out {name}.")
    verdict = _Shape(tokens, rules).verdict()
    if verdict.writes_at and not rules.transactional_writes:
        verdict = replace(verdict, undoable=False)
    if verdict.needs is Mode.FULL and begins(rules.standalone, tokens):
        is_concurrent = any(token.key == "concurrently" for token in tokens)
        reason = f"{verdict.reason} with CONCURRENTLY" if is_concurrent else verdict.reason
        return replace(verdict, reason=reason, standalone=True, undoable=False)
    return _raised_by_contents(verdict, tokens, rules)


def controls_transaction(tokens: Sequence[Token], rules: Rules) -> bool:
    """Whether the statement is BEGIN, COMMIT or one of their like, and no block that begins with the same word."""
    return begins(_TRANSACTION_CONTROL, tokens) and not begins(rules.blocks, tokens)


def refuse_local_files(tokens: Sequence[Token], rules: Rules) -> None:
    """Raises if a statement would read or write a file of this machine."""
    # A function's name works in quotes too.
    plain = [token._replace(key=token.name.lower()) if token.kind == "quoted" else token for token in tokens]
    pattern = rules.local_file_phrases
    if phrase := first_phrase(pattern, " " + outline(tokens)) or first_phrase(pattern, " " + outline(plain)):
        raise Refused(
            f"{phrase} can reach local files beyond the database, which a connection made by connect may not.",
            "To allow that, the person starts dbmcp with --mode full.",
        )


def _block(tokens: Sequence[Token], rules: Rules) -> Verdict:
    verb = _Shape(tokens, rules).verdict().verb
    reason = verb.upper() if tokens[0].name and verb == tokens[0].key else "A block of code"
    return Verdict(Mode.FULL, reason, verb, undoable=rules.transactional_ddl and verb in DDL_VERBS)


def _raised_by_contents(verdict: Verdict, tokens: Sequence[Token], rules: Rules) -> Verdict:
    """A function, a name or a phrase anywhere in a statement can need more than its verb does."""
    text = " " + outline(tokens)
    called = called_names(tokens, rules, skip=_inserted_into(verdict, tokens)) if "(" in text or "." in text else ()
    privileged = (
        first_match(rules.privileged_functions, called)
        or (rules.privileged_names and first_match(rules.privileged_names, [each.name for each in tokens if each.name]))
        or first_phrase(rules.privileged_phrases, text)
    )
    if privileged:
        return replace(verdict, needs=Mode.FULL, reason=privileged, undoable=False)
    if verdict.needs is Mode.READONLY and (
        writing := first_match(rules.sequence_functions, called) or first_phrase(rules.writing_phrases, text)
    ):
        return replace(verdict, needs=Mode.READWRITE, reason=writing)
    return verdict


def _inserted_into(verdict: Verdict, tokens: Sequence[Token]) -> set[int]:
    """The places of those tables. In `INSERT INTO http (...)` nothing is called."""
    return {at + 2 for at in verdict.writes_at if [token.key for token in tokens[at + 1 : at + 2]] == ["into"]}


def called_names(tokens: Sequence[Token], rules: Rules, skip: Container[int] = ()) -> list[str]:
    """Every name that stands where a function's could, but for those at the places in `skip`."""
    places = [index - 1 for index, token in enumerate(tokens) if token.key == "(" and index]
    if rules.dotted_calls:
        places += [index + 1 for index, token in enumerate(tokens[:-1]) if token.key == "."]
    return [tokens[index].name for index in places if index not in skip]


def first_match(pattern: str, names: Sequence[str]) -> str | None:
    """The first of the names that one of a dialect's patterns matches."""
    if pattern and names:
        matches = _compiled(pattern).fullmatch
        for name in names:
            if matches(name.lower()):
                return name
    return None


def first_phrase(pattern: str, text: str) -> str | None:
    found = _compiled_phrase(pattern).search(text) if pattern else None
    return found[1].upper() if found else None


_compiled = cache(re.compile)


@cache
def _compiled_phrase(pattern: str) -> re.Pattern[str]:
    return re.compile(f" ({pattern}) ")


@cache
def _plain_query(verb: str) -> Verdict:
    return Verdict(Mode.READONLY, verb.upper(), verb, is_query=True)


class _Shape:
    """Finds the verbs of a statement."""

    def __init__(self, tokens: Sequence[Token], rules: Rules) -> None:
        self.tokens = tokens
        self.rules = rules
        self.keys = [*map(key_of, tokens), "", "", ""]  # Looking ahead needs no bounds check.

    @cached_property
    def closing(self) -> dict[int, int]:
        """Where each bracket closes, by where it opens."""
        closing, opened = {}, []
        for index, key in enumerate(self.keys):
            if key == "(":
                opened.append(index)
            elif key == ")" and opened:
                closing[opened.pop()] = index
        return closing

    def verdict(self) -> Verdict:
        start = 0
        while (wrapper := self.keys[start]) in self.rules.explain_verbs or wrapper in self.rules.describe_verbs:
            if wrapper in self.rules.describe_verbs and self._is_table_name(start + 1):
                return Verdict(Mode.READONLY, wrapper.upper(), wrapper)
            start = self._after_options(start + 1)
            if wrapper == "analyze" and self.keys[start] == "table":
                return Verdict(Mode.FULL, "ANALYZE TABLE", wrapper, undoable=False)
        inner = self._statement(start)
        return replace(inner, verb=self.keys[0], is_query=False, counted=False, explained_at=start) if start else inner

    def _statement(self, start: int) -> Verdict:
        rules = self.rules
        main = self._main_verb(start)
        verb = self.keys[main]
        if verb in rules.report_verbs or (verb in rules.pragma_verbs and self._pragma_reads(main + 1)):
            return Verdict(Mode.READONLY, verb.upper(), verb)
        nested = self._nested_writes(main)
        if verb in rules.write_verbs:
            return Verdict(Mode.READWRITE, verb.upper(), verb, counted=not nested, writes_at=[main, *nested])
        if verb not in rules.query_verbs:
            return self._other_statement(verb, nested)
        if rules.select_into and "into" in self.keys and self._selects_into(nested):
            return Verdict(Mode.FULL, "SELECT INTO", verb, undoable=rules.transactional_ddl, counted=not nested)
        if nested:
            return Verdict(Mode.READWRITE, self.keys[nested[0]].upper(), verb, is_query=True, writes_at=nested)
        return _plain_query(verb)

    def _other_statement(self, verb: str, nested: Sequence[int]) -> Verdict:
        """One that is neither a query nor a change of rows."""
        undoable = self.rules.transactional_ddl and verb in DDL_VERBS
        reason = verb.upper()[:40] if verb.isidentifier() else "A statement of unknown kind"
        counted = verb != "truncate" and not nested
        return Verdict(Mode.FULL, reason, verb, undoable=undoable, counted=counted, other_verb=verb)

    def _selects_into(self, nested_writes: Sequence[int]) -> bool:
        """Whether an INTO is the query's own, and neither a nested write's nor a column's name."""
        return any(
            key == "into" and index - 1 not in nested_writes and not self._is_label(index)
            for index, key in enumerate(self.keys)
        )

    def _is_label(self, index: int) -> bool:
        """Any keyword can be a name after a dot or after AS, unless that AS is itself such a name."""
        return self.keys[index - 1] == "." or (self.keys[index - 1] == "as" and self.keys[index - 2] not in (".", "as"))

    def _main_verb(self, index: int) -> int:
        """Where the verb stands, after any opening brackets and WITH lists."""
        while self.keys[index] in ("(", "with"):
            index = index + 1 if self.keys[index] == "(" else self._after_with(index + 1)
        return index

    def _after_with(self, index: int) -> int:
        keys = self.keys
        before_a_body = {"as", "materialized", *self.rules.with_list_options}
        while index < len(self.tokens):
            if self.rules.with_values and keys[index] in ("select", "insert") and not self._is_label(index):
                return index
            if keys[index] != "(":
                index += 1
                continue
            is_body = keys[index - 1] in before_a_body
            index = self.closing.get(index, len(self.tokens) - 1) + 1
            if is_body and keys[index] in ("search", "cycle"):
                index = self._after_recursion_clauses(index)
            if is_body and keys[index] != ",":
                return index
        return index

    def _after_recursion_clauses(self, index: int) -> int:
        """Skips `SEARCH ... SET name` and `CYCLE ... [SET name [TO a DEFAULT b] [USING name] | RESTRICT]`."""
        keys = self.keys
        while keys[index] in ("search", "cycle"):
            while index < len(self.tokens) and keys[index] not in ("set", "restrict"):
                index += 1
            index += 1 if keys[index] == "restrict" else 2
            if keys[index] == "to":
                while index < len(self.tokens) and keys[index] not in ("using", "select", ","):
                    index += 1
            if keys[index] == "using":
                index += 2
            index = min(index, len(self.tokens))
        return index

    def _nested_writes(self, main: int) -> list[int]:
        """The row changes in brackets: the body of a WITH item, or a table that a statement returns."""
        found: list[int] = []
        if "(" not in self.keys or self.rules.write_verbs.isdisjoint(self.keys):
            return found
        for index, key in enumerate(self.keys):
            if key == "(" and self.keys[index - 1] in ("as", "materialized", "table", "from", "join"):
                verb = self._main_verb(index)
                # A column may be called `update` or `replace`; a statement goes on with a name or a keyword.
                goes_on = verb + 1 < len(self.tokens) and self.tokens[verb + 1].kind in ("word", "quoted")
                if self.keys[verb] in self.rules.write_verbs and goes_on and verb != main:
                    found.append(verb)
        return found

    def _after_options(self, index: int) -> int:
        keys = self.keys
        while index < len(self.tokens):
            if keys[index + 1] == "=" and self.rules.explain_settings:
                index += 4 if keys[index + 3] == "," else 3
            elif keys[index] in self.rules.explain_options:
                index += 1
            elif keys[index] == "format" and keys[index + 1] == "=":
                index += 3
            elif keys[index] == "(" and keys[index + 1] not in {"(", "with"} | self.rules.query_verbs:
                index = self.closing.get(index, len(self.tokens)) + 1
            else:
                break
        return min(index, len(self.tokens))

    def _is_table_name(self, index: int) -> bool:
        """Whether all that is left is a name, qualified or not, and perhaps a column or a pattern."""
        keywords = self.rules.explain_options | self.rules.write_verbs
        if self.keys[index] in keywords and index + 1 < len(self.tokens):
            return False
        return re.fullmatch(r"[^ (]+ (\. \S+ ){0,2}(\S+ )?", outline(self.tokens[index:])) is not None

    def _pragma_reads(self, index: int) -> bool:
        if self.keys[index + 1] == ".":
            index += 2
        name = [token.name for token in self.tokens[index : index + 1]]
        bare = index + 1 == len(self.tokens)
        return bool(
            first_match(self.rules.report_pragmas, name) or (bare and first_match(self.rules.setting_pragmas, name))
        )
