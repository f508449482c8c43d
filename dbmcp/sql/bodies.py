"""Finds the tables that a statement, or the body of a trigger or a routine, writes and the routines that it calls."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from dbmcp.settings.modes import Mode
from dbmcp.sql.classify import Verdict
from dbmcp.sql.names import RESERVED, fold
from dbmcp.sql.rules import Rules, Token
from dbmcp.sql.split import begins
from dbmcp.sql.statements import Statement
from dbmcp.sql.writes import Write, writes_of

_NO_VERB_AFTER = frozenset({"for", "key", "on", "."})
_RUNS_A_QUERY = r"create( \S+){0,3}? (table|materialized view)( \S+)*? as"
_DYNAMIC = frozenset({"execute", "exec"})
_BEFORE_A_STATEMENT = frozenset({";", "begin", "then", "else", "loop"})
_NO_CALLS = frozenset("null end return exit continue raise commit rollback raise_application_error dbms_output".split())
_LIST_WORDS = frozenset({"table", "only", "if", "exists", "materialized", "view", "foreign"})
_NO_ALIAS_AFTER = RESERVED - {"as"} | {"insert", "replace", "update", "delete", "ignore", "low_priority", "quick"}


class Actions(NamedTuple):
    """What a text does. Its names are in the letter case in which the engine stores them."""

    writes: Sequence[Write]
    functions: Sequence[str]  # Each name that stands where a function's could, in lower case.
    procedures: Sequence[str]  # Those that CALL names, in lower case.
    is_dynamic: bool = False  # It also runs SQL that it does not spell out.


def statement_actions(statement: Statement) -> Actions:
    """A DROP counts as an event on each table that it names."""
    tokens, verdict = _folded(statement.tokens, statement.rules), statement.verdict
    if verdict.verb in ("truncate", "drop"):
        return Actions([Write(name, [verdict.verb.upper()]) for name in _listed(tokens, 1)], (), ())
    if verdict.needs is Mode.FULL and not begins(_RUNS_A_QUERY, tokens) and verdict.verb != "select":
        return Actions((), (), ())  # A view or a routine that is being defined calls nothing yet.
    return Actions(_writes(replace(statement, tokens=tokens)), _functions(tokens), ())


def body_actions(tokens: Sequence[Token], rules: Rules) -> Actions:
    tokens = [token for token in _folded(tokens, rules) if token.key != "/*!"]
    keys = [token.key for token in tokens] + [";"]
    writes: list[Write] = []
    for place, key in enumerate(keys):
        if key == "truncate":
            writes += [Write(name, ["TRUNCATE"]) for name in _listed(tokens, place + 1)]
        elif key in rules.write_verbs and _begins_write(keys, place):
            verdict = Verdict(Mode.READWRITE, key.upper(), key, writes_at=[0])
            writes += _writes(Statement("", tokens[place : keys.index(";", place)], rules, verdict))
    return Actions(writes, _functions(tokens), _procedures(tokens, rules), not _DYNAMIC.isdisjoint(keys))


def most_listed_rows(tokens: Sequence[Token]) -> int:
    """The length of the longest VALUES list."""
    longest = 1
    lists: list[int | None] = [None]  # For each open bracket: the rows so far of a list that goes on within it.
    for token in tokens:
        rows = lists[-1]
        if token.key == "(":
            lists[-1] = None if rows is None else rows + 1
            longest = max(longest, lists[-1] or 0)
            lists.append(None)
        elif token.key == ")" and len(lists) > 1:
            lists.pop()
        elif token.key not in (",", "row"):
            lists[-1] = 0 if token.key in ("values", "value") else None
    return longest


def _procedures(tokens: Sequence[Token], rules: Rules) -> list[str]:
    called = [_name_at(tokens, place + 1) for place, token in enumerate(tokens) if token.key == "call"]
    if rules.bare_calls:
        called += _bare_calls(tokens)
    return [name[-1].lower() for name in called if name]


def _bare_calls(tokens: Sequence[Token]) -> Iterator[list[str]]:
    """The statements of a block that are only a name, with or without arguments."""
    for place in range(len(tokens)):
        if place and tokens[place - 1].key not in _BEFORE_A_STATEMENT:
            continue
        name = _name_at(tokens, place)
        if not name or tokens[place].key in _NO_CALLS:
            continue
        depth = 0
        for token in tokens[place + 2 * len(name) - 1 :]:
            if not depth and token.key != "(":
                if token.key == ";":
                    yield name
                break
            depth += (token.key == "(") - (token.key == ")")
        else:
            yield name


def sources(tokens: Sequence[Token], rules: Rules) -> list[Sequence[str]]:
    """The names that may be tables which a query reads."""
    tokens = _folded(tokens, rules)
    found, is_in_from = [], [False]
    for place, token in enumerate(tokens):
        if token.key == "(":
            is_in_from.append(is_in_from[-1])
        elif token.key == ")" and len(is_in_from) > 1:
            is_in_from.pop()
        elif token.key in ("from", "select", "where", "group", "order"):
            is_in_from[-1] = token.key == "from"
        if is_in_from[-1] and token.key in ("from", "join", "straight_join", "only", ",", "("):
            found.append(_name_at(tokens, place + 1))
    return [name for name in dict.fromkeys(map(tuple, found)) if name]


def _folded(tokens: Sequence[Token], rules: Rules) -> Sequence[Token]:
    if rules.name_case not in ("lower", "upper"):
        return tokens
    return [
        token._replace(name=fold(token.name, quoted=False, rules=rules)) if token.kind == "word" else token
        for token in tokens
    ]


def _begins_write(keys: Sequence[str], place: int) -> bool:
    """FOR UPDATE, DO UPDATE SET and the functions REPLACE and INSERT do not."""
    is_function = keys[place + 1] == "(" and keys[place] != "update"
    return keys[place - 1] not in _NO_VERB_AFTER and keys[place + 1] not in ("set", ";") and not is_function


def _writes(statement: Statement) -> list[Write]:
    """In `DELETE l FROM line l`, the first name is an alias."""
    writes = [write for write in writes_of(statement) if write.table[0]]
    if len(writes) < 2:
        return writes
    aliases = {
        token.name
        for before, token in pairwise(statement.tokens)
        if before.key == ")" or (before.name and before.key not in _NO_ALIAS_AFTER)
    }
    return [write._replace(doubtful=True) if set(write.table) <= aliases else write for write in writes]


def _functions(tokens: Sequence[Token]) -> list[str]:
    """In `INSERT INTO t (a) VALUES (1)` nothing is called."""
    names = [
        token.name.lower()
        for place, (token, following) in enumerate(pairwise(tokens))
        if following.key == "(" and token.name and token.key not in RESERVED and tokens[place - 1].key != "into"
    ]
    return list(dict.fromkeys(names))


def _name_at(tokens: Sequence[Token], place: int) -> list[str]:
    """Empty if no name stands there."""
    parts: list[str] = []
    while place < len(tokens) and tokens[place].name and (not parts or tokens[place - 1].key == "."):
        if not parts and tokens[place].key in ("select", "only"):
            break
        parts.append(tokens[place].name)
        place += 2
    return parts


def _listed(tokens: Sequence[Token], place: int) -> Iterator[list[str]]:
    """The tables in the list of a TRUNCATE or a DROP."""
    while place < len(tokens):
        if tokens[place].key in _LIST_WORDS:
            place += 1
            continue
        if not (name := _name_at(tokens, place)):
            return
        yield name
        place += 2 * len(name)
        if [token.key for token in tokens[place - 1 : place]] == ["*"]:
            place += 1
        if [token.key for token in tokens[place - 1 : place]] != [","]:
            return
