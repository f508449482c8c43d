"""The variables that a server relies on without naming them, for a client that passes on only those it is told to."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dbmcp.engine.driver import Driver

_AUTHORITIES = "SSL_CERT_(FILE|DIR)"
_ASKS_FOR_TLS = re.compile(r"ssl|tls|tcps|encrypt|\+srv", re.IGNORECASE)
_NETWORK = rf"{_AUTHORITIES}|REQUESTS_CA_BUNDLE|(HTTPS?|ALL|NO)_PROXY|(https?|all|no)_proxy"
# By the option that needs them.
_OF_OPTIONS = {
    "ssh": r"SSH_AUTH_SOCK|KRB5\w+",
    "password_command": (
        rf"(AWS|AZURE|CLOUDSDK|GOOGLE|VAULT|OP|BW|PASSWORD_STORE|XDG)_\w+|GNUPGHOME|DBUS_SESSION_BUS_ADDRESS|{_NETWORK}"
    ),
    "embeddings": rf"HF_\w+|XDG_CACHE_HOME|{_NETWORK}",
}
_IN_A_SHELL_COMMAND = re.compile(r"\$\{?(\w+)")


def inherited_variables(options: Mapping[str, Any], drivers: Sequence[type["Driver"]]) -> list[str]:
    """Those that are set now, and that these options or the client libraries of these drivers read."""
    patterns = _patterns(options, drivers)
    return sorted(name for name in os.environ if any(re.fullmatch(pattern, name) for pattern in patterns))


def _patterns(options: Mapping[str, Any], drivers: Sequence[type["Driver"]]) -> list[str]:
    patterns = [pattern for name, pattern in _OF_OPTIONS.items() if options.get(name)]
    patterns += [driver.variables for driver in drivers if driver.variables]
    patterns += _IN_A_SHELL_COMMAND.findall(options.get("password_command") or "")
    if _ASKS_FOR_TLS.search(options.get("conn") or ""):
        patterns.append(_AUTHORITIES)
    return patterns
