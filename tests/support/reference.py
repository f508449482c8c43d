"""Writes the reference's table of options from dbmcp.settings.options. scripts/reference runs it."""

import re

from dbmcp.settings.options import OPTIONS
from tests.support.client import ROOT

PAGE = ROOT / "docs/reference.md"


def options_table():
    lines = ["| Option | Meaning | Default | Per source |", "|---|---|---|---|"]
    for option in OPTIONS.values():
        usage = f"`{option.flag} {option.kind.metavar}".strip() + "`"
        linked = f"[{usage}]({option.page}.md)" if option.page else usage
        lines.append(f"| {linked} | {option.about} | {option.shown_default} | {'yes' if option.merge else ''} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(re.sub(r"\| Option \|.*\n(\|.*\n)+", lambda _: options_table(), PAGE.read_text(), count=1))
