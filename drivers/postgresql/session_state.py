"""Which statements leave something on a session after their transaction, or take something away from it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from dbmcp.plugin import Query, Token

# These patterns match a statement's keys, joined by spaces, from its beginning or anywhere in it.
_TEMPORARY = re.compile(
    r"create (or replace )?((global|local) )?temp(orary)? |.* into ((global|local) )?temp(orary)? \S"
)
_COMMAND = re.compile(r"(listen|unlisten|prepare|deallocate|discard|load|close all|declare (?=(\S+ ){1,6}with hold))\b")
_SESSION_LOCK = re.compile(r"pg_(try_)?advisory_(un)?lock\w*(?= \()")
_FOR_THE_TRANSACTION = re.compile(r"set (local|constraints|transaction|(session )?transaction_\w+) |reset transaction_")
# A transaction's defaults are read as it begins, which is too early for SET LOCAL.
_TRANSACTION_DEFAULT = re.compile(r"set (session )+characteristics |set (session )?default_transaction_")
# In a DO block's code.
_IN_CODE = re.compile(
    r"(?:;|\b(?:begin|then|else|loop)\b|execute\s+(?:format\s*\()?\s*')\s*"
    r"(set\s+(?!local|constraints|transaction)|reset\s|(?:un)?listen\s|prepare\s|deallocate\s|discard\s"
    r"|create\s+temp(?!(?:[^;]*)on\s+commit\s+drop))"
    r"|\b(pg_(?:try_)?advisory_(?:un)?lock\w*|set_config(?=\s*\([^;]*false\s*\)))",
    re.IGNORECASE,
)
_MAY_COMMIT = re.compile(r"(?i)\b(commit(?!\s+drop)|rollback|call)\b")
_CALLED = re.compile(r'(?i)call\s+(?:(?:\w+|"[^"]+")\s*\.\s*)*(?:(\w+)|"([^"]+)")\s*\(')
_OTHER_SPELLINGS = {
    "time zone": "timezone",
    "schema": "search_path",
    "names": "client_encoding",
    "xml option": "xmloption",
    "session authorization": "session_authorization",
}


@dataclass(frozen=True)
class SettingChange(Query):
    """A SET or a RESET of a setting for the session."""

    name: str = ""  # Or "all".
    local: str = ""  # The same as a SET LOCAL. Empty for a return to the default.


def setting_name(tokens: Sequence[Token]) -> str | None:
    """The setting that a SET or a RESET changes for the session."""
    keys = _outline(tokens[:9])
    if tokens[0].key not in ("set", "reset") or _FOR_THE_TRANSACTION.match(keys) or _TRANSACTION_DEFAULT.match(keys):
        return None
    rest = _outline(tokens[_name_at(tokens) :])
    for spelling, name in _OTHER_SPELLINGS.items():
        if rest.startswith(f"{spelling} "):
            return name
    dotted = re.match(r"\S+( \. \S+)*", rest)
    return dotted[0].replace(" ", "") if dotted else None


def setting_change(name: str, tokens: Sequence[Token], text: str) -> SettingChange:
    if tokens[0].key == "reset" or tokens[-1].key == "default":
        return SettingChange((text,), name=name)
    after_scope = text[tokens[_name_at(tokens)].start - tokens[0].start :]
    return SettingChange((text,), name=name, local=f"SET LOCAL {after_scope}")


def changes_encoding(tokens: Sequence[Token], text: str) -> bool:
    is_set = re.match(r"set (session |local )?(client_encoding|names) ", _outline(tokens[:3]))
    return bool(is_set) and not re.search(r"(?i)(utf-?8|unicode|default)\W*\Z", text)


def runs_code(text: str) -> bool:
    return re.match(r"(?i)(call|do)\b", text) is not None


def called_procedure(text: str) -> str | None:
    """The name in a CALL, in lower case and without its schema."""
    found = _CALLED.match(text)
    return (found[1] or found[2]).lower() if found else None


def may_commit(code: str | None) -> bool:
    """Code that cannot be read may, and so may any that calls a procedure."""
    return not code or _MAY_COMMIT.search(code) is not None


def other_state(tokens: Sequence[Token], text: str) -> str | None:
    """What the statement does to the session that cannot be kept to a transaction, to begin a sentence with."""
    keys = _outline(tokens)
    if found := _COMMAND.match(keys):
        return found[1].strip().upper()
    if _TRANSACTION_DEFAULT.match(keys):
        return "A default for later transactions"
    if _leaves_temporary_object(tokens, keys):
        return "A temporary object"
    if found := _SESSION_LOCK.search(keys):
        return found[0]
    if _configures_session(tokens):
        return "set_config for the session"
    if tokens[0].key == "do" and (found := _IN_CODE.search(text)):
        return f"{(found[1] or found[2]).strip().upper()} in a DO block"
    return None


def _leaves_temporary_object(tokens: Sequence[Token], keys: str) -> bool:
    if "on commit drop" in keys:
        return False
    return bool(_TEMPORARY.match(keys)) or (tokens[0].key == "create" and " pg_temp . " in keys)


def _configures_session(tokens: Sequence[Token]) -> bool:
    """Whether a call of set_config has anything but `true` for its last argument."""
    open_calls = []
    for place, token in enumerate(tokens):
        if token.key == "(":
            open_calls.append(tokens[place - 1].name.lower())
        elif token.key == ")" and open_calls and open_calls.pop() == "set_config" and tokens[place - 1].key != "true":
            return True
    return False


def _name_at(tokens: Sequence[Token]) -> int:
    keys = [token.key for token in tokens[1:3]]
    return 2 if len(keys) == 2 and keys[0] == "session" and keys[1] not in ("authorization", ".") else 1


def _outline(tokens: Sequence[Token]) -> str:
    return "".join(f"{token.key or token.name.lower() or '?'} " for token in tokens)
