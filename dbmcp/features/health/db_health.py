"""db_health: what is wrong with a database, worst first, in a short answer."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import orjson

from dbmcp.engine.driver import Driver
from dbmcp.gate.arguments import Texts
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.tool import Tool

if TYPE_CHECKING:
    from dbmcp.features.health.checkup import Report, Shown

_MAX_TOKENS = 1450
# Cuts a text a little finer than models' tokenizers do. Letters among digits, as in a hash, make short tokens.
_TOKEN = rb"(?<=\d)[A-Za-z]{1,2}| ?[A-Z]?[a-z]{1,6}| ?[A-Z]{1,3}|\d{1,3}|\":\"|\",\"| ?[!-/:-@\[-`{-~]{1,2}|[^ ]{1,2}| "
_HINT = "Name one check to see more of it. `dbmcp health --all` prints everything."


def db_health(request: Request) -> Answer:
    from dbmcp.features.health.checkup import chosen_checks, examine

    report = examine(request, chosen_checks(request.arguments["checks"] or ()))
    kept: list[int] = []
    for place in _by_claim(report.findings):
        text = orjson.dumps(_answer(report, [*kept, place]))
        if len(text) > request.answer_bytes or len(re.findall(_TOKEN, text)) > _MAX_TOKENS:
            break
        kept.append(place)
    return _answer(report, kept)


def _by_claim(findings: Sequence["Shown"]) -> list[int]:
    """Their places. Each check's worst comes first, so that a thousand of one kind do not crowd out the others."""
    seen: Counter[str] = Counter()
    claims = []
    for place, finding in enumerate(findings):
        turn = seen[finding["check"]]
        seen[finding["check"]] += 1
        claims.append((turn > 0, finding["severity"] != "critical", finding["severity"] == "info", turn, place))
    return [claim[-1] for claim in sorted(claims)]


def _answer(report: "Report", kept: Sequence[int]) -> Answer:
    findings = [report.findings[place] for place in sorted(kept)]
    answer: Answer = {
        "findings": findings,
        "passed": report.passed,
        "skipped": [{"check": check, "reason": reason} for check, reason in report.skipped.items()],
    }
    if omitted := Counter(each["check"] for each in report.findings) - Counter(each["check"] for each in findings):
        answer |= {"omitted": dict(omitted), "hint": _HINT}
    return answer | ({"note": report.caveat} if report.caveat else {})


TOOL = Tool(
    "db_health",
    "Find slow queries, locks, bad indexes and other problems, with fixes.",
    [Texts("checks", "string", "Comma-separated")],
    db_health,
    serves=Driver,
    uses=Driver.checkup,
)
