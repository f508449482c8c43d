"""Refuses a statement that reads what an earlier call left on its session, such as the last inserted id.

Calls do not share a session, and an engine answers 0 or NULL there, or behind a pooler another client's value.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from dbmcp.errors import Refused
from dbmcp.settings.modes import Mode
from dbmcp.sql.rules import Rules
from dbmcp.sql.split import outline
from dbmcp.sql.statements import Statement
from dbmcp.sql.writes import writes_of

if TYPE_CHECKING:
    from dbmcp.gate.gate import Admitted, Gate

_VARIABLE = re.compile(r"""@([\w$.]+|`[^`]+`|'[^'\\]+'|"[^"\\]+")(\s*:=)?""")
_ONE_CALL = "or send both statements in one call, which needs --allow-multi."


def may_read_session(statement: Statement) -> bool:
    """A quick look, which nearly every statement passes."""
    readers = _readers(statement.rules)
    if not readers or not readers.search(f" {outline(statement.tokens)}"):
        return False
    # A definition's code runs later, and a block may set what it reads.
    rules = statement.rules
    return statement.verdict.verb in rules.query_verbs | rules.write_verbs | rules.report_verbs | {"set", "call"}


@lru_cache(maxsize=64)
def _readers(rules: Rules) -> re.Pattern[str] | None:
    phrases = [rules.insert_ids, rules.sequence_values, rules.row_counts, rules.fleeting_counts]
    if rules.user_variables:
        phrases.append("@")
    return re.compile(f" ({'|'.join(filter(None, phrases))}) ") if any(phrases) else None


def check_session_values(gate: "Gate", statement: Statement) -> None:
    """Comes just before the statement runs, inside a transaction."""
    every = [each.statement for each in gate.statements]
    place = next((place for place, each in enumerate(every) if each is statement), None)
    if place is None:
        return
    earlier = every[:place]
    _check_row_counts(gate, statement, earlier)
    _check_insert_ids(gate, statement)
    _check_sequences(gate, statement, earlier)
    _check_variables(gate, statement, earlier)


def shows_insert_id(admitted: "Admitted") -> bool:
    """Whether the id that an insert has made can be in no masked column."""
    if not admitted.masks:
        return True
    catalog = admitted.masks.catalog
    for write in writes_of(admitted.statement):
        for table in catalog.namesakes(write.table[-1].lower()):
            masked = catalog.masked(table)
            if any(column.name in masked and "int" in column.type.lower() for column in table.columns):
                return False
    return True


def _found(phrases: str, text: str) -> str:
    found = re.search(f"(?:^| )({phrases}) ", text) if phrases else None
    return found[1] if found else ""


def _spelled(phrase: str) -> str:
    return re.sub(r"(?<=\W) | (?=\W)", "", phrase)


def _check_row_counts(gate: "Gate", statement: Statement, earlier: Sequence[Statement]) -> None:
    """dbmcp's own statements come between two calls, and between two recorded writes."""
    rules, text = statement.rules, outline(statement.tokens)
    is_recorded = gate.request.options.undo_dir and gate.needs > Mode.READONLY
    phrase = _found(rules.fleeting_counts, text)
    if not earlier or is_recorded:
        phrase = phrase or _found(rules.row_counts, text)
    if phrase:
        raise Refused(
            f"{_spelled(phrase)} would not count the rows of your previous statement.",
            "Use the rowsAffected of that statement's answer, or count(*).",
        )


def _check_insert_ids(gate: "Gate", statement: Statement) -> None:
    text = outline(statement.tokens)
    phrase = _found(statement.rules.insert_ids, text.partition(" returning ")[0] + " ")
    if phrase and not gate.session_value(_spelled(phrase)):
        raise Refused(
            f"{_spelled(phrase)} has no value, as no statement of this call has made an id.",
            f"Use the id that the insert gave as lastInsertId, or by its RETURNING or OUTPUT clause, {_ONE_CALL}",
        )


def _check_sequences(gate: "Gate", statement: Statement, earlier: Sequence[Statement]) -> None:
    phrase = _found(statement.rules.sequence_values, outline(statement.tokens))
    if not phrase or gate.request.source.has_session_state or _may_advance_sequence(statement):
        return
    if all(each.verdict.needs is Mode.READONLY for each in earlier):
        raise Refused(
            f"{_spelled(phrase).strip('.(')} has no value, as no statement of this call has advanced a sequence.",
            f"Have the insert give its id with RETURNING, and pass that, {_ONE_CALL}",
        )


def _may_advance_sequence(statement: Statement) -> bool:
    """Whether the statement may itself do so before it reads the value."""
    text = outline(statement.tokens)
    if _found("nextval|setval|next value for", text):
        return True
    if not statement.verdict.writes_at:
        return False
    is_only_returned = not _found(statement.rules.sequence_values, text.partition(" returning ")[0] + " ")
    if is_only_returned or not statement.verdict.counted:
        return True
    # A column's default runs first in INSERT INTO t (code) VALUES (currval('t_id_seq')).
    tables = "|".join(re.escape(write.table[-1]) for write in writes_of(statement) if "INSERT" in write.events)
    own_sequence = rf"""(?i)currval\s*\([\w\s(]*'([^']+\.)?"?({tables})(_[^\W_]+_seq|_seq)?"?'"""
    return bool(tables and re.search(own_sequence, statement.sql))


def _check_variables(gate: "Gate", statement: Statement, earlier: Sequence[Statement]) -> None:
    """The login, a trigger or a procedure may have set one too, so the engine is asked about the others."""
    if not statement.rules.user_variables or gate.request.source.has_session_state:
        return
    assigned = {_key(name) for each in (*earlier, statement) for name, is_set in _variables(each) if is_set}
    for name in dict.fromkeys(name for name, _ in _variables(statement)):
        if _key(name) not in assigned and gate.session_value(f"@{name} IS NULL"):
            raise Refused(
                f"@{name} has no value, as no statement of this call has set it.",
                f"Pass the value itself, such as an insert's lastInsertId, as a :parameter, {_ONE_CALL}",
            )


def _key(name: str) -> str:
    return name.strip("`'\"").lower()


def _variables(statement: Statement) -> Iterator[tuple[str, bool]]:
    """Each user variable as it is written, and whether it may be given a value there."""
    sql, tokens = statement.sql, statement.tokens
    for place, token in enumerate(tokens):
        is_system_variable = place > 0 and tokens[place - 1].key == "@"
        if token.key == "@" and not is_system_variable and (found := _VARIABLE.match(sql, token.start)):
            # SET, CALL and SELECT INTO, which all need full mode, assign without :=.
            yield found[1], bool(found[2]) or statement.verdict.needs is Mode.FULL
