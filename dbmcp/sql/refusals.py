"""The guard's refusals. Each names a mode or a flag only if that would let the statement run."""

from collections.abc import Sequence
from difflib import get_close_matches

from dbmcp.errors import Refused
from dbmcp.settings.modes import Mode
from dbmcp.sql.classify import DDL_VERBS
from dbmcp.sql.judged import Judged
from dbmcp.sql.markers import marker_hint, stray_marker
from dbmcp.sql.pasted import pasted_inside

# These ask about the schema in some dialects. The guard takes them for reads in those.
_BROWSING_VERBS = frozenset({"show", "describe", "desc", "pragma", "summarize"})
_UNDOING_VERBS = frozenset({"rollback", "abort"})


class ModeTooLow(Refused):
    """A statement needs a higher mode. The guard does not know what holds the mode down."""

    def __init__(self, message: str, needs: Mode) -> None:
        super().__init__(message, f"It runs through run_statement on a server started with --mode {needs}.")
        self.needs = needs


def needs_more(statement: Judged, mode: Mode) -> Refused:
    """For a statement that needs more than the mode, or that is no read and came to a tool for reads."""
    if refusal := _no_statement(statement):
        return refusal
    verdict = statement.verdict
    if verdict.needs <= mode:
        return Refused(f"{verdict.reason} is not a read: it needs {verdict.needs} mode.", "Use run_statement for it.")
    return ModeTooLow(f"{verdict.reason} needs {verdict.needs} mode, and the mode is {mode}.", verdict.needs)


def several_statements(statements: Sequence[Judged], mode: Mode) -> Refused:
    """For a second statement where a call takes one."""
    if refusal := next(filter(None, map(_no_statement, statements)), None):
        return refusal
    verdicts = [statement.verdict for statement in statements]
    hint = "Send them one at a time, or start the server with --allow-multi."
    if any(verdict.standalone for verdict in verdicts):
        hint = "Send them one at a time."
    most = max(verdicts, key=lambda verdict: verdict.needs)
    if most.needs > mode:
        hint += f" Either way, {most.reason} needs {most.needs} mode, and the mode is {mode}."
    return Refused(f"The SQL holds {len(verdicts)} statements, and a call takes one.", hint)


def transaction_control(verbs: Sequence[str], others: int, *, allow_multi: bool) -> Refused:
    """For BEGIN, COMMIT and their like, whose `verbs` stand beside so many `others`."""
    names = " and ".join(dict.fromkeys(verb.upper() for verb in verbs))
    if not _UNDOING_VERBS.isdisjoint(verbs):  # Just leaving a ROLLBACK out would commit what it was to undo.
        hint = f"A call commits as it ends. To try a write out, leave out {names} and pass dry_run to run_statement."
    elif others:
        hint = f"Leave out {names}. A call commits by itself as it ends."
    else:
        hint = "There is no need for it. A call commits by itself as it ends."
    if others > 1 and not allow_multi:
        hint += " Several statements in one call need --allow-multi."
    return Refused(f"{verbs[0].upper()} is refused, as each call is one transaction.", hint)


def slip_hint(statement: Judged) -> str:
    """For a statement that failed or did not parse: what in it is not SQL as dbmcp takes it, if anything is."""
    if marker := stray_marker(statement.sql, statement.tokens, statement.rules):
        return marker_hint(marker)
    return str(pasted_inside(statement.sql, statement.tokens) or "")


def _no_statement(statement: Judged) -> Refused | None:
    """For a first word that is mistyped, belongs to another dialect, or is no SQL at all."""
    word, rules = statement.verdict.other_verb, statement.rules
    if word is None:
        return None
    if word not in DDL_VERBS and (pasted := pasted_inside(statement.sql, statement.tokens)):
        return pasted
    usual = rules.query_verbs | rules.write_verbs | {"with"}
    known = rules.other_verbs
    similar = get_close_matches(word[:40], sorted(usual | (known or set())), 1, cutoff=0.8)
    if known is None:  # Any word may begin a statement, but for those that plainly do not.
        may_run = not similar and word not in {"explain", *_BROWSING_VERBS} - rules.pragma_verbs
    else:
        may_run = word in known or word in rules.pragma_verbs
    if may_run:
        return None
    if word.isidentifier():
        return Refused(f"{word[:40].upper()} begins no known statement of this engine.", _instead_of(word, similar))
    return Refused("The text does not begin as a statement does.", _instead_of(word, similar))


def _instead_of(word: str, similar: Sequence[str]) -> str:
    if word in _BROWSING_VERBS:
        return "list_tables shows the tables, and describe_table a table's columns."
    if word == "explain":
        return "Pass the query alone to run_query, with explain set to true."
    if similar:
        return f"Did you mean {similar[0].upper()}?"
    if word in DDL_VERBS:
        return "This engine lacks it, even in full mode."
    return "Send SQL alone, in the dialect of the engine that db_info names."
