"""The guard's second judge: what sqlglot's tree shows that a statement needs.

It can raise the lexer's verdict, and never lowers it. sqlglot rejects or misreads many valid reads, so only what a
tree plainly shows counts, and a statement without a tree keeps the lexer's verdict.
"""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlglot import exp

from dbmcp.settings.modes import Mode
from dbmcp.sql.classify import Verdict
from dbmcp.sql.judged import Judged
from dbmcp.sql.parsing import Parsed, parse
from dbmcp.sql.rules import Rules, Token

log = logging.getLogger(__name__)


class Shown(NamedTuple):
    """The mode that a tree shows a need for."""

    needs: Mode
    reason: str  # As in a Verdict. For a kind of node, it ends in the keyword.


_SHOWN_BY_NODE: dict[type[exp.Expr], Shown] = {
    exp.Insert: Shown(Mode.READWRITE, "INSERT"),
    exp.MultitableInserts: Shown(Mode.READWRITE, "INSERT"),
    exp.Update: Shown(Mode.READWRITE, "UPDATE"),
    exp.Delete: Shown(Mode.READWRITE, "DELETE"),
    exp.Merge: Shown(Mode.READWRITE, "MERGE"),
    exp.Into: Shown(Mode.FULL, "SELECT INTO"),
    exp.Create: Shown(Mode.FULL, "CREATE"),
    exp.Alter: Shown(Mode.FULL, "ALTER"),
    exp.Drop: Shown(Mode.FULL, "DROP"),
    exp.TruncateTable: Shown(Mode.FULL, "TRUNCATE"),
    exp.Comment: Shown(Mode.FULL, "COMMENT"),
    exp.Grant: Shown(Mode.FULL, "GRANT"),
    exp.Revoke: Shown(Mode.FULL, "REVOKE"),
}
_READ = Shown(Mode.READONLY, "A read")
_SEVERAL = Shown(Mode.FULL, "Text that can be read as several statements")

# Some engines take a rare space for a letter. The lexer follows them, and sqlglot cuts the name into words.
_RARE_SPACE = re.compile(r"\s")

# sqlglot's false starts double with each level of some brackets and joins, and no deadline can stop it.
_MAX_DEPTH = 8
_MAX_NODES_PER_TOKEN = 10


def raised_by_tree(statement: Judged, parsed: Parsed) -> Verdict:
    """The statement's verdict, or a higher one if the tree shows more than the lexer saw."""
    verdict = statement.verdict
    shown = shown_by(parsed, statement.rules)
    if shown and shown.needs > verdict.needs:
        # The lexer does not know where this write is, so nothing is promised about undoing or counting it.
        verdict = replace(verdict, needs=shown.needs, reason=shown.reason, undoable=False, counted=False)
    return verdict


def parse_within_bounds(statement: Judged) -> Parsed | None:
    """None if sqlglot cannot parse the statement, or not quickly."""
    if _is_deep(statement.tokens):
        return None
    try:
        parsed = parse(statement, max_nodes=_MAX_NODES_PER_TOKEN * len(statement.tokens))
    except Exception as error:  # sqlglot lacks the dialect, or has failed on odd text with an error of any kind.
        log.debug("sqlglot could not judge a statement: %s", type(error).__name__)
        return None
    return parsed if parsed.roots else None


def shown_by(parsed: Parsed, rules: Rules) -> Shown | None:
    """The most that the tree shows a need for. None if the tree proves nothing."""
    roots = [root for root in parsed.roots if root]
    if not roots or any(token.kind == "word" and _RARE_SPACE.search(token.name) for token in parsed.tokens):
        return None
    if len(roots) > 1:
        return _SEVERAL
    if isinstance(roots[0], exp.Command):  # sqlglot's name for a statement that it has not read.
        return None
    return _most_shown(roots[0], parsed, rules)


def _most_shown(root: exp.Expr, parsed: Parsed, rules: Rules) -> Shown:
    # In `DESCRIBE truncate t`, sqlglot takes a table and its column for a statement.
    nodes = root.walk(prune=lambda node: isinstance(node, exp.Describe))
    kinds = dict.fromkeys(type(node) for node in nodes if rules.select_into or not isinstance(node, exp.Into))
    shown = [_SHOWN_BY_NODE[kind] for kind in kinds if kind in _SHOWN_BY_NODE]
    spelled = (each for each in shown if _is_spelled(each, parsed.text))
    return max(spelled, key=lambda each: each.needs, default=_READ)


def _is_spelled(shown: Shown, text: str) -> bool:
    """Whether the keyword really stands in the text. sqlglot also finds INTO in `#into`, or with a dotless i."""
    keyword = shown.reason.split()[-1]
    return re.search(rf"(?<![\w#@$]){keyword}\b", text, re.IGNORECASE | re.ASCII) is not None


def _is_deep(tokens: Sequence[Token]) -> bool:
    depth = 0
    for token in tokens:
        if token.key in ("(", "[", "{"):
            depth += 1
        elif token.key in (")", "]", "}"):
            depth = max(depth - 1, 0)
        if depth > _MAX_DEPTH:
            return True
    return False
