"""How `client-config` carries the options that are free text over to a client, which starts dbmcp in another folder."""

import os
import re
import shlex
from collections.abc import Mapping
from typing import Any

from dbmcp.errors import InvalidArgument
from dbmcp.settings.option_kinds import Command, JsonObject, NameOrFolder
from dbmcp.settings.options import OPTIONS

_SECRET_NAME = r"(?:pass(?:word|wd|phrase)?|pwd|token|secret|key|auth)"
_MAY_HOLD_SECRET = re.compile(
    r"\b(?:echo|printf|bearer|sshpass|write-output)\b|\bprint\s*[('\"]"  # It prints or sends what follows.
    rf"|{_SECRET_NAME}['\"]?\s*[=:]|\s--?[\w-]*{_SECRET_NAME}\s|\s(?:-p|-u|--user)\b"  # A secret as an argument.
    r"|://[^/\s]*@"
    r"|(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{20}",  # As random as a token.
    re.IGNORECASE,
)


def carried(options: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The options that can be written into an entry, and the variables that must bring the others."""
    if re.search(r":.*@", options.get("ssh", "").removeprefix("ssh://")):
        raise InvalidArgument("--ssh takes no password.", "Log in to the bastion with a key.")
    written, variables = dict(options), []
    for name, value in options.items():
        kind = OPTIONS[name].kind
        if isinstance(kind, JsonObject) or (isinstance(kind, Command) and _MAY_HOLD_SECRET.search(value)):
            del written[name]
            variables.append(OPTIONS[name].variable)
        elif isinstance(kind, Command):
            written[name] = _with_whole_paths(value)
        elif isinstance(kind, NameOrFolder) and value.strip().lower() != "default" and os.path.isdir(value.strip()):
            written[name] = os.path.abspath(value.strip())
    return written, variables


def _with_whole_paths(command: str) -> str:
    from dbmcp.sources.tunnels.password_command import command_words

    words = command_words(command)
    # A program without a folder is looked for on the PATH.
    whole = [
        os.path.abspath(word) if os.path.isfile(word) and (place or os.path.dirname(word)) else word
        for place, word in enumerate(words)
    ]
    return command if whole == words else shlex.join(word.replace(os.sep, "/") for word in whole)
