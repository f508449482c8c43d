"""`dbmcp scan`: the columns that hold personal data, for a person at a terminal or for a pipe."""

import sys
from collections.abc import Sequence
from typing import Any

import click
import orjson
import yaml
from tabulate import tabulate

from dbmcp.cli.call import printable
from dbmcp.errors import DbmcpError, InvalidArgument
from dbmcp.features.scan.sources import Scan
from dbmcp.sources.source import Source

_CHECK_SECONDS = 3


async def report_scan(sources: Sequence[Source]) -> int:
    """Prints the findings. The exit status is 1 if a source cannot be reached."""
    if not sources:
        raise InvalidArgument("There is nothing to scan.", "Give --conn, --conn-env, --demo or --config.")
    scans = []
    for source in sources:
        try:
            scans.append(await Scan.of(source))
        except DbmcpError as error:
            click.echo(printable(f"dbmcp: {source.label} was not scanned. {error}"), err=True)
    tables = sum(len(scan.catalog.tables) for scan in scans)
    with click.progressbar(
        length=tables, label="Scanning", show_pos=True, file=sys.stderr, hidden=not sys.stderr.isatty()
    ) as bar:
        for scan in scans:
            await scan.run(lambda: bar.update(1))
    if not sys.stdout.isatty():
        click.echo(orjson.dumps(_answer(scans, names_sources=len(sources) > 1)))
    elif scans:
        click.echo(printable("\n\n".join(map(_text, scans))))
    return int(len(scans) < len(sources))


async def about_personal_data(source: Source) -> str:
    """A line for `dbmcp check`, from as much of a scan as a few seconds allow."""
    scan = await Scan.of(source)
    await scan.run(lambda: None, _CHECK_SECONDS)
    count = sum(not finding.is_masked for finding in scan.findings)
    line = f"Columns that seem to hold personal data or secrets and have no mask: {count}."
    if scan.unread:
        line += f" Of {len(scan.unread)} tables, only the names were judged."
    return f"{line} `dbmcp scan` lists them." if count or scan.unread else line


_FORMS = "End a line in :pseudonym to keep that column for counts and joins, or in :last4 to show its last characters."


def _columns(scan: Scan) -> list[dict[str, Any]]:
    columns = []
    for table, column, verdict, is_masked in scan.findings:
        found = {"column": f"{scan.table_name(table)}.{column}", **verdict._asdict()}
        columns.append(found | {"masked": True} if is_masked else found)
    return columns


def _answer(scans: Sequence[Scan], *, names_sources: bool) -> dict[str, Any]:
    columns, unread = [], []
    for scan in scans:
        source = {"source": scan.source.name} if names_sources else {}
        columns += [found | source for found in _columns(scan)]
        unread += [{"table": scan.table_name(table), "reason": why} | source for table, why in scan.unread.items()]
    mask = dict.fromkeys(entry for scan in scans for entry in scan.mask)
    return {"columns": columns, "mask": list(mask), "unread": unread}


def _text(scan: Scan) -> str:
    lines = [f"{scan.source.name}: {scan.source.driver.redacted()}"]
    if scan.findings:
        lines += ["", tabulate(_columns(scan), "keys", disable_numparse=True), ""]
    else:
        lines.append(f"No personal data was found in {len(scan.catalog.tables)} tables.")
    for table, reason in scan.unread.items():
        lines.append(f"Not read, and judged by its names alone: {scan.table_name(table)}. {reason}")
    if not all(finding.is_masked for finding in scan.findings):
        entry = yaml.safe_dump({"mask": scan.mask}, allow_unicode=True).strip()
        lines += ["To mask them, give this source the entry below in the config file.", _FORMS, "", entry]
    return "\n".join(lines)
