"""Tells the forms of connection string apart."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from dbmcp.connstring.firedac import is_parameter_list, read_parameter_list
from dbmcp.connstring.pairs import read_pairs, split_pairs, target_of, with_fields
from dbmcp.connstring.paths import read_file_uri, read_path, with_data_source
from dbmcp.connstring.target import Target
from dbmcp.connstring.urls import read_url
from dbmcp.errors import InvalidArgument

MAX_LENGTH = 8192

_URL = re.compile(
    r"(?P<jdbc>jdbc:(?:jtds:|aws-wrapper:)?|r2dbc:(?:pool:)?)?"
    r"(?P<scheme>[a-z][a-z0-9_+.\-]+):(?P<slashes>//)?(?P<rest>.*)",
    re.IGNORECASE | re.DOTALL,
)
_ASSIGNMENT = re.compile(r"""\A(?:export +)?\w*(?:URL|URI) *= *(?=["']?[\w+.:\-]+://)""")  # A line of a .env file.
_PDO_START = re.compile(r"(?i)(host|server|dbname|unix_socket)=")
_PAIRS = re.compile(r"[\s;]*[A-Za-z][\w .\-]*=")

# Reads what only one engine writes. It gives None for any other text.
Spelling = Callable[[str], Target | None]


def read_connection_string(text: str, spellings: Sequence[Spelling] = ()) -> Target:
    """No error from here quotes the string, as any part of one that cannot be read may be its password."""
    text = _unwrapped(text)
    if not text:
        raise InvalidArgument("The connection string is empty.")
    if len(text) > MAX_LENGTH:
        raise InvalidArgument(f"The connection string is over {MAX_LENGTH} characters long.")
    if re.search("[\0\ud800-\udfff]", text):
        raise InvalidArgument("The connection string holds a NUL character, or bytes that are not UTF-8.")
    if url := _URL.fullmatch(text):
        return _read_with_scheme(url, spellings)
    if is_parameter_list(text):
        return target_of(read_parameter_list(text))
    if _PAIRS.match(text):
        target = read_pairs(text)
        return with_data_source(target, split_pairs(text)[0]) if target.form == "ado" else target
    text = text.rstrip(";")
    return _spelt(text, spellings) or read_path(text)


def _spelt(text: str, spellings: Sequence[Spelling]) -> Target | None:
    return next(filter(None, (read(text) for read in spellings)), None)


def _unwrapped(text: str) -> str:
    """Without what comes along when it is copied from a file: a byte order mark, an assignment and quotes."""
    text = _ASSIGNMENT.sub("", text.removeprefix("\ufeff").strip())
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        return text[1:-1].strip()
    return text


def _read_with_scheme(url: re.Match[str], spellings: Sequence[Spelling]) -> Target:
    scheme, rest = url["scheme"].lower(), url["rest"].rstrip("; \t")
    if scheme == "file":
        return read_file_uri((url["slashes"] or "") + rest)
    if url["slashes"]:
        return read_url("jdbc" if url["jdbc"] else "url", scheme, rest)
    if target := _spelt(f"{scheme}:{rest}", spellings):
        return replace(target, form="jdbc") if url["jdbc"] else target
    if url["jdbc"]:
        return Target("jdbc", scheme, database=rest)  # The engine's driver knows what the rest means.
    if _PDO_START.match(rest):  # PHP's scheme:host=db;dbname=sales.
        pairs, doubtful_key = split_pairs(rest)
        return with_fields(Target("url", scheme, doubtful_key=doubtful_key), pairs)
    raise InvalidArgument("The connection string begins like a URL, but has no // after its scheme.")
