"""Writes the manual's tables of options and of engines from the code. scripts/reference runs it."""

import re

from dbmcp.settings.options import OPTIONS
from tests.support import engine_table
from tests.support.client import ROOT

PAGE = ROOT / "docs/reference.md"


def options_table():
    lines = ["| Option | Meaning | Default | Per source |", "|---|---|---|---|"]
    for option in OPTIONS.values():
        usage = f"`{option.flag} {option.kind.metavar}".strip() + "`"
        linked = f"[{usage}]({option.page}.md)" if option.page else usage
        lines.append(f"| {linked} | {option.about} | {option.shown_default} | {'yes' if option.merge else ''} |")
    return "\n".join(lines) + "\n"


def _rewrite(page, heading, table):
    text = page.read_text(encoding="utf-8")
    page.write_text(re.sub(rf"{re.escape(heading)}.*\n(\|.*\n)+", lambda _: table, text, count=1), encoding="utf-8")


if __name__ == "__main__":
    _rewrite(PAGE, "| Option |", options_table())
    _rewrite(engine_table.PAGE, "| Engine | Writes |", engine_table.engines_table())
