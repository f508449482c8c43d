"""Strings that name a file, and those that only look like one."""

import os
import re
from dataclasses import replace

from dbmcp.connstring.target import Target
from dbmcp.connstring.urls import decoded, with_query
from dbmcp.errors import InvalidArgument

_ROOTED = re.compile(r"[/\\~]|\.\.?[/\\]|[A-Za-z]:[/\\]|:memory:\Z")
_FILE_NAME = re.compile(
    r"(?i).*\.(s?[dl]?3?db3?|sqlite\d?|sl3|duckdb|[fg]db|gpkg|mbtiles"
    r"|([ct]sv|jsonl?|ndjson)(\.gz)?|parquet|xls[xmb]?|ods)"
)
_WITH_OPTIONS = re.compile(r"(?s)(?P<path>.+)\?(?P<query>\w+=[^&?]*(?:&\w+=[^&?]*)*)")
_ADDRESS = re.compile(r"\(\s*\w+\s*=|(?:(?:\w+:)?//)?[\w.\-\[\]:,]+:\d+[/:]")
_DATA_SOURCE_KEYS = ("data source", "datasource", "filename")


def read_path(text: str) -> Target:
    """What is left when a string is no URL and no list of pairs."""
    if re.search(r"://|:[^\\/].*@|=.*;|;.*=|(?i:password|pwd)\s*=", text):
        raise InvalidArgument("The connection string is not a URL, a list of Key=Value; or a file's path.")
    if (found := _WITH_OPTIONS.fullmatch(text)) and not os.path.exists(os.path.expanduser(text)):
        return with_query(read_path(found["path"]), found["query"])
    is_plainly_a_path = _ROOTED.match(text) or (_FILE_NAME.fullmatch(text) and not re.search("[@=]", text))
    return Target("path", database=text, doubtful_path=not is_plainly_a_path)


def looks_like_path(text: str) -> bool:
    """Whether it begins at a root, or ends as the name of a database's file does."""
    return bool(_ROOTED.match(text) or _FILE_NAME.fullmatch(text))


def read_file_uri(rest: str) -> Target:
    """`rest` is what follows `file:`. A host other than this one makes a UNC path."""
    path, _, query = rest.partition("?")
    path = re.sub(r"(?i)\A//(localhost)?(?=/)", "", path)
    if re.match(r"//[^/]*@", path):
        raise InvalidArgument("A file: URL has no user or password.")
    path = re.sub(r"\A/(?=[A-Za-z]:/)", "", decoded(path))
    return with_query(Target("path", database=path), query)


def with_data_source(target: Target, pairs: dict[str, str]) -> Target:
    """ADO.NET's Data Source holds a server for one provider, and a file for another."""
    key = _data_source_key(pairs)
    if key is None or target.database:
        return target
    source = pairs[key]
    options = {name: value for name, value in target.options.items() if name != key}
    moved = replace(target, host="", database=source, options=options)
    if source.lower().startswith("file:"):
        uri = read_file_uri(source[len("file:") :])
        return replace(moved, form="path", database=uri.database, options={**uri.options, **options})
    if _is_file(source) and not target.user and not _ADDRESS.match(source):
        return replace(moved, form="path")
    return target


def _data_source_key(pairs: dict[str, str]) -> str | None:
    return next((key for key in pairs if key.lower() in _DATA_SOURCE_KEYS), None)


def _is_file(source: str) -> bool:
    return bool("/" in source or _FILE_NAME.fullmatch(source) or re.match(r"[A-Za-z]:\\|:memory:\Z", source))
