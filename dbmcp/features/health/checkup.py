"""Runs a driver's health checks one by one, and keeps from their findings what the caller may not see."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from dbmcp.access.view import CallerView
from dbmcp.engine.abilities import LockTimeout
from dbmcp.engine.health import CHECKS, SEVERITIES, CannotLook, Checkup, Finding, Unseen, amount
from dbmcp.errors import ConnectionLost, DbmcpError, InvalidArgument, Timeout, did_you_mean
from dbmcp.gate.redaction.others_sql import shown_sql
from dbmcp.gate.redaction.quoted_sql import QuotedSql
from dbmcp.gate.request import Request
from dbmcp.sources.call import Call
from dbmcp.sources.catalog_cache import Fresh
from dbmcp.sql.rules import Lexicon

_LAST_SHARE = 0.1  # Of the call's time. No check begins in it, so that what was found can still be answered.
_SHARE_TOGETHER = 0.1  # For each of the queries that are sent together, since several may be slow.
_LONGEST_ERROR = 160

log = logging.getLogger(__name__)

Shown = dict[str, str]  # A finding as an answer has it.


@dataclass
class Report:
    """A check that saw only a part can have findings and be skipped too."""

    findings: list[Shown] = field(default_factory=list)  # Worst first.
    passed: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # The reason, by check.
    caveat: str = ""


@dataclass
class _Failure:
    error: DbmcpError


_Outcome = Finding | Unseen | _Failure
_Reading = Callable[[int], AbstractContextManager[None]]  # Surrounds a check, given the time that is left.


def chosen_checks(names: Sequence[str]) -> Sequence[str]:
    """All of them, if none is named."""
    wanted = ["_".join(part.lower().replace("-", " ").split()) for name in names for part in name.split(",")]
    for name in wanted:
        if name and name not in CHECKS:
            hint = f"{did_you_mean(name, CHECKS)} The checks are: {', '.join(CHECKS)}."
            raise InvalidArgument(f"There is no check {name[:100]}.", hint.strip())
    return [name for name in CHECKS if name in wanted] or CHECKS


def examine(request: Request, checks: Sequence[str]) -> Report:
    driver = request.source.driver
    with request.lease() as lease:
        checkup = driver.checkup(lease.connection)
        with checkup.session():
            outcomes = _outcomes(checkup, checks, request.call)
            # Read last, so that it knows every table that a check has met.
            names_tables = any(map(_may_name_tables, chain(*outcomes.values())))
            view = request.view(lease.connection, Fresh.NAMES) if names_tables else request.view_of(None)
    return _report(outcomes, view, checkup)


def _report(outcomes: Mapping[str, Sequence[_Outcome]], view: CallerView, checkup: Checkup) -> Report:
    report = Report(caveat=checkup.caveat)
    for name, own in outcomes.items():
        findings = [each for each in own if isinstance(each, Finding) and _is_shown(view, each)]
        findings.sort(key=lambda finding: (-finding.weight, -finding.size_bytes, finding.object))
        report.findings += [_shown(view, name, finding, checkup.lexicon) for finding in findings]
        if reasons := dict.fromkeys(filter(None, (_reason(view, outcome) for outcome in own))):
            report.skipped[name] = " ".join(reasons)
        elif not findings:
            report.passed.append(name)
    report.findings.sort(key=lambda shown: SEVERITIES.index(shown["severity"]))
    return report


def _outcomes(checkup: Checkup, checks: Sequence[str], call: Call) -> dict[str, list[_Outcome]]:
    """The checks share their round trips if they can. One that is too slow for that then runs by itself."""
    outcomes: dict[str, list[_Outcome]] = {}
    if checkup.runs_together:
        readers = [partial(_run, checkup, name, call, lambda _: nullcontext()) for name in checks]
        with checkup.reading(int(call.remaining_ms() * _SHARE_TOGETHER) + 1):
            outcomes = dict(zip(checks, checkup.connection.together(*readers), strict=True))
    share = 1 / 2 if len(checks) > 1 else 4 / 5  # Of the remaining time, for each check.
    for name in checks:
        if name not in outcomes or any(map(_ran_out_of_time, outcomes[name])):
            outcomes[name] = _run(checkup, name, call, lambda left_ms: checkup.reading(int(left_ms * share) + 1))
    return outcomes


def _ran_out_of_time(outcome: _Outcome) -> bool:
    error = outcome.error if isinstance(outcome, _Failure) else None
    return isinstance(error, Timeout) and not isinstance(error, LockTimeout)


def _run(checkup: Checkup, name: str, call: Call, reading: _Reading) -> list[_Outcome]:
    return list(_each_outcome(checkup, name, call, reading))


def _each_outcome(checkup: Checkup, name: str, call: Call, reading: _Reading) -> Iterator[_Outcome]:
    if not (check := checkup.check(name)):
        yield Unseen(checkup.reason_if_absent)
        return
    remaining_ms = call.remaining_ms()
    if remaining_ms < call.timeout_ms * _LAST_SHARE:
        yield Unseen("No time was left. Ask for it alone, or raise --timeout.")
        return
    try:
        with reading(remaining_ms):
            yield from check()
    except CannotLook as reason:
        yield Unseen(str(reason))
    except Exception as raised:
        error = raised if isinstance(raised, DbmcpError) else checkup.connection.translate(raised)
        if isinstance(error, ConnectionLost) or call.is_over:
            raise
        if error is None:
            log.exception("The health check %s failed.", name)
        yield _Failure(error) if error else Unseen(f"It failed with an internal {type(raised).__name__}.")


def _may_name_tables(outcome: _Outcome) -> bool:
    if isinstance(outcome, _Failure):
        return not isinstance(outcome.error, Timeout)
    return bool(outcome.tables or (isinstance(outcome, Finding) and outcome.quotes))


def _is_shown(view: CallerView, finding: Finding) -> bool:
    if finding.tables and not view.shows_columns(finding.tables[0], finding.columns):
        return False
    return all(map(view.shows_name, finding.tables))


def _shown(view: CallerView, check: str, finding: Finding, lexicon: Lexicon) -> Shown:
    sentences = [finding.message]
    if finding.size_bytes and not view.shares_tables:
        sentences.append(f"Size: {amount(finding.size_bytes)}.")
    quotes = [f"{label}: {shown_sql(view, QuotedSql(sql, lexicon))}" for label, sql in finding.quotes if sql]
    return {
        "check": check,
        "severity": finding.severity,
        "object": finding.object,
        "message": " ".join([*sentences, " | ".join(quotes)]).strip(),
        "fix": finding.fix,
    }


def _reason(view: CallerView, outcome: _Outcome) -> str:
    """Why a check did not see everything; empty for a finding."""
    if isinstance(outcome, Finding):
        return ""
    if isinstance(outcome, Unseen):
        return outcome.reason if all(map(view.shows_name, outcome.tables)) else ""
    if isinstance(outcome.error, Timeout):
        return "It met a lock, or ran out of time. Try again."
    if view.lacks_names or view.mentions_hidden(outcome.error.message):
        return "It failed."
    return f"It failed: {outcome.error.message[:_LONGEST_ERROR]}"
