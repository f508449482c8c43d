"""The names of ClickHouse's types, taken apart."""

import re
from typing import NamedTuple

_PIECE = re.compile(r"""'(?:[^'\\]|\\.)*+'|`(?:[^`\\]|\\.)*+`|[^'`(),]++|.""", re.DOTALL)
_NAMED = re.compile(r"(`(?:[^`\\]|\\.)*+`|\w+) (.+)", re.DOTALL)
_WRAPPERS = ("Nullable", "LowCardinality", "SimpleAggregateFunction")
_ENUM_LABEL = re.compile(r"'((?:[^'\\]|\\.)*+)'", re.DOTALL)


class Type(NamedTuple):
    """Without the wrappers that change only how it is stored, or whether it can be NULL."""

    name: str
    arguments: list[str]
    text: str


def parsed(text: str) -> Type:
    name, _, rest = text.partition("(")
    arguments = split_arguments(rest[:-1])
    if name in _WRAPPERS:
        return parsed(arguments[-1])
    return Type(name, arguments, text)


def split_arguments(text: str) -> list[str]:
    arguments, depth = [""], 0
    for piece in _PIECE.findall(text):
        depth += (piece == "(") - (piece == ")")
        if piece == "," and not depth:
            arguments.append("")
        else:
            arguments[-1] += piece
    return [each.strip() for each in arguments if each]


def element(argument: str) -> tuple[str, str]:
    """The name of a tuple's element, which may be empty, and its type."""
    found = _NAMED.fullmatch(argument)
    return (unescaped(found[1].strip("`")), found[2]) if found else ("", argument)


def is_nullable(text: str) -> bool:
    return text.removeprefix("LowCardinality(").startswith(("Nullable(", "Dynamic", "Variant("))


def shown(text: str) -> str:
    """In lower case, but for a zone's name and an enum's labels."""
    return "".join(piece if piece[0] in "'`" else piece.lower() for piece in _PIECE.findall(parsed(text).text))


def labels(text: str) -> list[str]:
    kind = parsed(text)
    return [unescaped(label) for label in _ENUM_LABEL.findall(kind.text)] if kind.name.startswith("Enum") else []


def unescaped(text: str) -> str:
    return re.sub(r"(?s)\\(.)", r"\1", text)
