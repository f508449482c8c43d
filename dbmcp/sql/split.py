"""Groups tokens into statements."""

import re
from collections.abc import Sequence
from functools import cache

from dbmcp.errors import TooLarge
from dbmcp.sql.rules import Rules, Token, key_of

MAX_DEPTH = 100

_STAND_INS = {"string": "'", "quoted": '"', "number": "0", "placeholder": "?"}
_HEAD_TOKENS = 20
_RULE = r"create (or replace )?rule \S+ as on"  # Its actions stand in brackets, with semicolons between them.
_STRUCTURE = frozenset({"(", "[", "{", ")", "]", "}", "case", "end", ";"})


def outline(tokens: Sequence[Token]) -> str:
    """The text that a dialect's phrases are matched against: each token's key or stand-in, and a space after it."""
    return " ".join([token.key or _STAND_INS[token.kind] for token in tokens if token.key != "/*!"]) + " "


def begins(pattern: str, tokens: Sequence[Token]) -> bool:
    """Whether a statement's outline begins with the pattern."""
    if not pattern or tokens[0].key == "select":  # No pattern is about a SELECT, and most statements are one.
        return False
    return _beginning(pattern).match(outline(tokens[:_HEAD_TOKENS])) is not None


@cache
def _beginning(pattern: str) -> re.Pattern[str]:
    return re.compile(f"(?:{pattern}) ")


def split(tokens: Sequence[Token], rules: Rules) -> list[Sequence[Token]]:
    """The tokens of each statement. A block, such as a procedure with its body, is one statement."""
    # Most texts are short and have no semicolon, so there is nothing to find in them.
    join = rules.join_reading_script
    is_short = 0 < len(tokens) <= MAX_DEPTH and not rules.split_unterminated
    if is_short and (not join or tokens[0].key == "select") and ";" not in map(key_of, tokens):
        return [tokens]
    spans = _spans(tokens)
    if join and spans and (script := join([tokens[start:end] for start, end in spans])):
        return [script]
    return _statements(tokens, spans, rules)


def _statements(tokens: Sequence[Token], spans: list[tuple[int, int]], rules: Rules) -> list[Sequence[Token]]:
    statements: list[Sequence[Token]] = []
    index = 0
    while index < len(spans):
        start, end = spans[index]
        if begins(rules.blocks, tokens[start:end]):
            index = len(spans) - 1 if rules.blocks_run_to_end else _last_of_block(tokens, spans, index, rules)
            end = spans[index][1]
            statements.append(tokens[start : end + 1 if rules.blocks_keep_semicolon else end])
        elif rules.split_unterminated:
            statements += rules.split_unterminated(tokens[start:end])
        else:
            statements.append(tokens[start:end])
        index += 1
    return statements


def _spans(tokens: Sequence[Token]) -> list[tuple[int, int]]:
    """The runs of tokens between semicolons."""
    spans = []
    start = depth = cases = 0
    for index, token in enumerate(tokens):
        key = token.key
        if key not in _STRUCTURE:
            continue
        if key in ("(", "[", "{"):
            depth += 1
        elif key in (")", "]", "}"):
            depth = max(depth - 1, 0)
        elif key == "case" and tokens[index - 1].key not in (".", "as", "end"):
            cases += 1
        elif key == "end":
            cases = max(cases - 1, 0)
        elif key == ";" and not (depth and begins(_RULE, tokens[start : start + _HEAD_TOKENS])):
            spans.append((start, index))
            start, depth, cases = index + 1, 0, 0
        if depth + cases > MAX_DEPTH:
            raise TooLarge(f"The SQL is nested more than {MAX_DEPTH} deep.", "Flatten it, with WITH for instance.")
    spans.append((start, len(tokens)))
    return [(start, end) for start, end in spans if start < end]


def _last_of_block(tokens: Sequence[Token], spans: list[tuple[int, int]], first: int, rules: Rules) -> int:
    """A body ends in `; END`, which begins no statement of its own: the last one before the next block closes it."""
    last = first
    for index in range(first + 1, len(spans)):
        start, end = spans[index]
        if tokens[start].key in ("end", "until"):
            last = index
        elif tokens[start].key in ("create", "recreate") and begins(rules.blocks, tokens[start:end]):
            break
    return last
