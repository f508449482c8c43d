"""--tools: which of the tools a server or a source lists, and which a hint may name."""

import re
from collections.abc import Collection

from dbmcp.errors import InvalidArgument, Refused, did_you_mean
from dbmcp.gate.tool import Tool
from dbmcp.settings.options import Options
from dbmcp.sources.source import Source

CORE = "core"
_CORE_TOOLS = frozenset(
    "db_info list_tables describe_table search_schema run_query run_statement export_query connect "
    "list_collections describe_collection find aggregate count".split()
)
# Each of these is a part of a text that can be taken out and leave the rest whole. `{}` stands for the tools' names.
_CLAUSE = r"(?:;|:|, or|, and) [^.;:,]*{}[^.;:]*(?=\.)"
_SENTENCE = r"(?:^|(?<=[.?] ))(?!Did you mean)(?:(?![.?] ).)*{}.*?(?:[.?] |$)"


def is_selected(tool: Tool, options: Options) -> bool:
    """A source's list narrows the server's, so a tool must be on both."""
    return not options.tools or _is_listed(tool.name, options, is_core=tool.name in _CORE_TOOLS or tool.sql is not None)


def check_selected(tool: Tool, source: Source) -> None:
    if not is_selected(tool, source.options):
        raise Refused(f"The source {source.name} does not offer {tool.name}.", "Its key tools has the list.")


def _is_listed(name: str, options: Options, *, is_core: bool) -> bool:
    names = {name.lower(), CORE} if is_core else {name.lower()}
    return all(not names.isdisjoint(map(str.lower, listed)) for listed in options.tools)


def within_selection(advice: str, options: Options) -> str:
    """Without the clauses and sentences that send the model to a tool which --tools leaves out."""
    if not options.tools:
        return advice
    # The names without an underscore are plain English too.
    left_out = [name for name in _CORE_TOOLS if "_" in name and not _is_listed(name, options, is_core=True)]
    if named := [name for name in left_out if name in advice]:
        names = rf"(?<!\S)(?:{'|'.join(named)})\b"
        for part in (_CLAUSE, _SENTENCE):
            advice = re.sub(part.format(names), "", advice).strip()
    return advice


def check_selection(options: Options, tools: Collection[str], origin: str) -> None:
    """Raises if a list has a name that is no tool's."""
    known = [CORE, *tools]
    for name in (name for listed in options.tools for name in listed):
        if name.lower() not in map(str.lower, known):
            hint = did_you_mean(name, known, f"It takes, with commas between them: {', '.join(known)}.")
            raise InvalidArgument(f"{origin}: there is no tool {name[:100]}.", hint)
