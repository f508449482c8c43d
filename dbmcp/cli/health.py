"""`dbmcp health`: each source's findings, for a person."""

import asyncio
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter

import click

from dbmcp.cli.call import printable
from dbmcp.engine.abilities import gives
from dbmcp.engine.driver import Driver
from dbmcp.engine.health import SEVERITIES
from dbmcp.errors import DbmcpError, InvalidArgument
from dbmcp.features.health.checkup import Report, Shown, chosen_checks, examine
from dbmcp.gate.client import Client
from dbmcp.gate.request import Request
from dbmcp.settings.model import LOCAL_CALLER
from dbmcp.sources.source import Source

_SHOWN_OF_A_KIND = 5
_WIDTH = 110
_COLOURS = {"critical": "red", "warning": "yellow", "info": "cyan"}


async def report_health(sources: Sequence[Source], names: Sequence[str], *, shows_all: bool) -> int:
    """Prints a report on each source. The exit status is 1 if a finding is critical, or a source cannot be checked."""
    checks = chosen_checks(names)
    if not sources:
        raise InvalidArgument("There is nothing to check.", "Give --conn, --conn-env, --demo or --config.")
    reports = await asyncio.gather(*(_report(source, checks, shows_all) for source in sources))
    click.echo("\n\n".join("\n".join(lines) for lines, _ in reports))
    return int(any(is_critical for _, is_critical in reports))


async def _report(source: Source, checks: Sequence[str], shows_all: bool) -> tuple[list[str], bool]:
    heading = click.style(printable(f"{source.name}: {source.driver.redacted()}"), bold=True)
    if not gives(source.driver, Driver.checkup):
        return [heading, f"The driver {source.driver.id} has no health checks."], False
    request = Request(source, LOCAL_CALLER, {}, source.new_call(), Client())
    try:
        report = await request.call.run(partial(examine, request, checks))
    except DbmcpError as error:
        return [heading, f"{_badge('critical')} It could not be checked.", *_wrapped(str(error), 2)], True
    counts = Counter(finding["severity"] for finding in report.findings)
    found = ", ".join(f"{counts[severity]} {severity}" for severity in SEVERITIES if counts[severity])
    summary = f"Findings: {found or 'none'}. Checks: {len(report.passed)} passed, {len(report.skipped)} skipped."
    return [heading, summary, *_findings(report.findings, shows_all), *_rest(report)], bool(counts["critical"])


def _findings(findings: Sequence[Shown], shows_all: bool) -> Iterator[str]:
    for (severity, check), group in groupby(findings, itemgetter("severity", "check")):
        own = list(group)
        shown = own if shows_all else own[:_SHOWN_OF_A_KIND]
        yield f"\n{_badge(severity)} {check}"
        for finding in shown:
            yield from _wrapped(f"{finding['object']}: {finding['message']}", 2)
            if finding["fix"]:
                yield printable(f"    Fix: {finding['fix']}")  # On one line, to be copied.
        if len(own) > len(shown):
            yield f"  And {len(own) - len(shown):,} more, which --all prints."


def _rest(report: Report) -> Iterator[str]:
    yield ""
    if report.passed:
        yield from _wrapped(f"Passed: {', '.join(report.passed)}")
    by_reason = defaultdict(list)
    for check, reason in report.skipped.items():
        by_reason[reason].append(check)
    for reason, checks in by_reason.items():
        yield from _wrapped(f"Skipped: {', '.join(checks)}. {reason}")
    yield from _wrapped(report.caveat)


def _badge(severity: str) -> str:
    return click.style(severity.upper(), fg=_COLOURS[severity], bold=True)


def _wrapped(text: str, indent: int = 0) -> list[str]:
    first, later = " " * indent, " " * (indent + 2)
    return textwrap.wrap(printable(text), _WIDTH, initial_indent=first, subsequent_indent=later, break_long_words=False)
