"""SQL text becomes statements, each with the mode that it needs."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from dbmcp.errors import InvalidArgument, Refused, SqlError, TooLarge
from dbmcp.settings.modes import Mode
from dbmcp.sql.classify import TransactionControl, Verdict, classify, controls_transaction, first_match
from dbmcp.sql.judged import Judged
from dbmcp.sql.lexer import tokenize
from dbmcp.sql.markers import check_beside_placeholders, check_unused_params
from dbmcp.sql.parameters import Query, bind, mark_placeholders
from dbmcp.sql.pasted import check_beginning, pasted_line
from dbmcp.sql.refusals import needs_more, several_statements, transaction_control
from dbmcp.sql.rules import Rules, Token, key_of
from dbmcp.sql.split import begins, outline, split
from dbmcp.sql.vouched import Vouched, procedure_call, without_privilege
from dbmcp.sql.writes import Write, writes_of

if TYPE_CHECKING:
    from dbmcp.sql.parsing import Parsed

MAX_SQL_BYTES = 1_000_000
# sqlglot takes several times as long as the lexer, and no deadline can stop it, so a longer text is the lexer's alone.
MAX_PARSED_CHARACTERS = 10_000

_HEAD_TOKENS = 20
# A tree counts only what the text spells out. So these alone can raise a verdict from each mode.
_SIGNS_OF_FULL = r";|(?<![a-z_])(into|create|alter|drop|truncate|comment|grant|revoke)\b"
_SIGNS_ABOVE = {
    Mode.READONLY: re.compile(rf"{_SIGNS_OF_FULL}|(?<![a-z_])(insert|update|delete|merge)\b", re.IGNORECASE | re.ASCII),
    Mode.READWRITE: re.compile(_SIGNS_OF_FULL, re.IGNORECASE | re.ASCII),
}
_MORE_THAN_A_SCAN = frozenset({"where", "group", "order", "distinct", "limit", "fetch", "union", "("})


@dataclass(frozen=True)
class Statement(Judged):
    """One statement of a text, with the guard's verdict on it."""

    parsed: "Parsed | None" = None  # sqlglot's reading, if the guard made one. The policy uses it again.
    stands_in_for: str = ""  # The verb of the write in whose place this query is planned.
    keys: frozenset[str] = field(init=False, repr=False, compare=False)  # Those of its tokens, for a quick look.

    def __post_init__(self) -> None:
        object.__setattr__(self, "keys", frozenset(map(key_of, self.tokens)))

    arguments: "Statement | None" = None  # For a call of a vouched procedure: a query of what it is given.

    @property
    def placeholders(self) -> list[str]:
        """The name of each `:name`, in order and with repeats."""
        return [token.name for token in self.tokens if token.kind == "placeholder"]

    @property
    def head(self) -> str:
        """The outline of its first tokens, which tell what kind of statement it is."""
        return outline(self.tokens[:_HEAD_TOKENS])

    @property
    def writes(self) -> list[Write]:
        return writes_of(self)

    @property
    def words(self) -> set[str]:
        """All that may be a name, in lower case, also inside its strings, which may hold code."""
        text = self.sql[self.tokens[0].start : self.tokens[-1].end].lower()
        return {token.name.lower() for token in self.tokens if token.name} | set(re.findall(r"\w+", text))

    def bind(self, params: Mapping[str, Any]) -> Query:
        """The statement as a driver takes it. Raises if `params` lacks a placeholder's value."""
        if params and ("$" in self.sql or "?" in self.sql or "@" in self.sql):
            self._check_markers(params)
        plain_scan = self.verdict.is_query and _MORE_THAN_A_SCAN.isdisjoint(self.keys)
        return bind(self.sql, self.tokens, params, self.rules, plain_scan=plain_scan)

    def _check_markers(self, params: Mapping[str, Any]) -> None:
        if self.placeholders:
            check_beside_placeholders(self.sql, self.tokens, self.rules)
        if self.verdict.needs < Mode.FULL:  # Other statements may define variables and arguments of their own.
            check_unused_params(self.sql, self.tokens, params)


def check_text(sql: str) -> None:
    """The checks that need no dialect, and so no connection."""
    if len(sql.encode("utf-8", "replace")) > MAX_SQL_BYTES:
        raise TooLarge("The SQL is over 1 MB.", "Send it in parts, or pass long values as :parameters.")
    if "\0" in sql:
        raise InvalidArgument("The SQL holds a NUL character.", "Remove it, or pass the value as a :parameter.")


Planning = Callable[[Statement], Statement]
"""Is given each statement that needs readwrite, and may turn it into one that is only planned."""


def admit(
    sql: str,
    rules: Rules,
    mode: Mode,
    *,
    allow_multi: bool,
    reads_only: bool,
    planning: Planning | None = None,
    vouched: Vouched | None = None,
) -> list[Statement]:
    """The statements of `sql`, if every one of them may run. What the lexer refuses is never parsed."""
    if vouched:
        rules = without_privilege(rules, tuple(vouched.globs))
    try:
        statements = read_statements(sql, rules, parse=False)
    except TransactionControl as error:
        raise _for_whole_script(error, sql, rules, allow_multi) from None
    if vouched:
        statements = [_if_vouched(each, vouched) for each in statements]
    if len(statements) > 1 and not allow_multi:
        raise several_statements(statements, mode)
    if planning:
        statements = [planning(each) if each.verdict.needs is Mode.READWRITE else each for each in statements]
    _check_modes(statements, mode, reads_only)
    first = statements[0]
    if len(statements) == 1 and first.verdict.verb in rules.committing_verbs and first.verdict.needs is Mode.FULL:
        return [replace(first, verdict=replace(first.verdict, standalone=True))]
    if _is_for_the_parser(statements):
        statements = _judged_by_parser(statements)
        _check_modes(statements, mode, reads_only)
    return statements


def read_statements(sql: str, rules: Rules, *, parse: bool = True) -> list[Statement]:
    """The statements of `sql` with their verdicts, whatever mode they need. Without `parse` the lexer judges alone."""
    check_text(sql)
    sql = sql.removeprefix("\ufeff")
    statements = [_judged_by_lexer(sql, tokens, rules) for tokens in _split(sql, rules)]
    if not statements:
        raise InvalidArgument("The SQL holds no statement.", "Pass one, such as SELECT 1.")
    if parse and _is_for_the_parser(statements):
        return _judged_by_parser(statements)
    return statements


def _split(sql: str, rules: Rules) -> list[Sequence[Token]]:
    """The tokens of each statement. Raises if one of them is no SQL, but was pasted along with it."""
    try:
        statements = split(tokenize(sql, rules.lexicon), rules)
    except (Refused, SqlError) as error:  # A fence or a command may be what the lexer took for a quote or a comment.
        check_beginning(sql)
        raise (pasted_line(sql) or error) from None
    for tokens in statements:
        if tokens[0].key != "select":
            check_beginning(sql, tokens[0].start)
    return statements


def _for_whole_script(error: TransactionControl, sql: str, rules: Rules, allow_multi: bool) -> Refused:
    """What to do about a BEGIN depends on what follows it."""
    statements = _split(sql.removeprefix("\ufeff"), rules)
    verbs = [tokens[0].key for tokens in statements if controls_transaction(tokens, rules)]
    if not verbs or "/*!" in verbs:  # It stands in an executable comment.
        return error
    return transaction_control(verbs, len(statements) - len(verbs), allow_multi=allow_multi)


def _judged_by_lexer(sql: str, tokens: Sequence[Token], rules: Rules) -> Statement:
    # In a trigger or procedure, `:name` is the body's own variable.
    if ":" in sql and (not begins(rules.blocks, tokens) or begins(rules.blocks_with_placeholders, tokens)):
        tokens = mark_placeholders(tokens)
    statement = Statement(sql, tokens, rules, classify(tokens, rules))
    if statement.verdict.writes_at and _names_a_privileged_table(statement):
        return _raised_by_tables(statement)
    return statement


def _if_vouched(statement: Statement, vouched: Vouched) -> Statement:
    """A vouched procedure's arguments are judged as a query's select list is."""
    rules = statement.rules
    call = procedure_call(statement.tokens, rules) if statement.verdict.needs is Mode.FULL else None
    if not call or not vouched.covers(call.name, rules):
        return statement
    listed = statement.sql[call.arguments[0].start : call.arguments[-1].end] if call.arguments else ""
    arguments, *others = read_statements(f"SELECT dbmcp_call({listed})", rules)
    if others or arguments.verdict.needs is Mode.FULL:
        return statement
    needs = max(vouched.needs, arguments.verdict.needs)
    verdict = Verdict(needs, statement.tokens[0].name.upper(), statement.verdict.verb, undoable=False)
    return replace(statement, verdict=verdict, arguments=arguments)


def _names_a_privileged_table(statement: Statement) -> bool:
    """Anywhere in it. This is quicker than to find the tables that it writes."""
    if not statement.rules.privileged_tables:
        return False
    names = [token.name for token in statement.tokens if token.name]
    candidates = [f".{name}" for name in names]
    if "." in statement.keys:
        candidates += map(".".join, pairwise(names))
    return first_match(statement.rules.privileged_tables, candidates) is not None


def _raised_by_tables(statement: Statement) -> Statement:
    """A row change in the engine's own tables changes its settings or its privileges."""
    names = [".".join(["", *write.table][-2:]) for write in writes_of(statement) if not write.doubtful]
    if name := first_match(statement.rules.privileged_tables, names):
        reason = f"Writing to {name.lstrip('.')}"
        return replace(statement, verdict=replace(statement.verdict, needs=Mode.FULL, reason=reason, undoable=False))
    return statement


def _is_for_the_parser(statements: Sequence[Statement]) -> bool:
    """All is parsed but a lone plain SELECT, a very long text, and what no tree could raise."""
    first = statements[0]
    if len(statements) == 1 and first.tokens[0].key == "select" and first.verdict.needs is Mode.READONLY:
        return False
    if len(statements) == 1 and first.rules.join_reading_script and first.verdict.verb in first.rules.report_verbs:
        return False  # The parser would take a script for the several statements that it is.
    return len(first.sql) <= MAX_PARSED_CHARACTERS and any(map(_may_be_raised, statements))


def _may_be_raised(statement: Statement) -> bool:
    signs, tokens = _SIGNS_ABOVE.get(statement.verdict.needs), statement.tokens
    if not signs:
        return False
    has_own_into = len(tokens) > 1 and tokens[1].key == "into" and 0 in statement.verdict.writes_at
    start = tokens[1].end if has_own_into else tokens[0].start
    return signs.search(statement.sql, start, tokens[-1].end) is not None


def _judged_by_parser(statements: Sequence[Statement]) -> list[Statement]:
    return [each if each.verdict.needs is Mode.FULL or each.arguments else _with_tree(each) for each in statements]


def _with_tree(statement: Statement) -> Statement:
    from dbmcp.sql.tree_verdict import parse_within_bounds, raised_by_tree

    parsed = parse_within_bounds(statement)
    if not parsed:
        return statement
    return replace(statement, verdict=raised_by_tree(statement, parsed), parsed=parsed)


def _check_modes(statements: Sequence[Statement], mode: Mode, reads_only: bool) -> None:
    for statement in statements:
        verdict = statement.verdict
        is_plan = verdict.only_planned and verdict.needs is Mode.READWRITE
        if verdict.needs > (Mode.READONLY if reads_only else mode) and not is_plan:
            raise needs_more(statement, mode)
        if verdict.standalone and len(statements) > 1:
            raise Refused(f"This {verdict.reason} cannot run in a transaction.", "Send it in a call of its own.")
