"""The options of a connection string, in the spellings of the many clients that write them."""

import json
import logging
import re
from typing import Any

from dbmcp.plugin import InvalidArgument, Target, switch

# The options that take yes or no, each with the TLS mode that a yes asks for.
_SWITCHES = {
    "usessl": "required",
    "requiressl": "required",
    "ssl_verify_cert": "verify_ca",
    "verifyservercertificate": "verify_ca",
    "ssl_verify_identity": "verify_identity",
    "ssl_check_hostname": "verify_identity",
    "sslverify": "verify_identity",
}
_TLS_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")  # The strictest is last.
# The options that take a word, with the TLS mode for each word.
_CHOICES = {
    "ssl_mode": {mode: mode for mode in _TLS_MODES}
    | {"disable": "disabled", "none": "disabled", "prefer": "preferred", "require": "required", "trust": "required"}
    | {"verify_full": "verify_identity"},
    "sslaccept": {"strict": "verify_identity", "accept_invalid_certs": "required"},  # Prisma's.
    "tls": {
        "true": "verify_identity",
        "skip_verify": "required",
        "preferred": "preferred",
        "false": "disabled",
    },  # Go's.
}
_NODE_SWITCHES = ("rejectUnauthorized", "verifyIdentity")
_TLS_VERSIONS = ("TLSv1.2", "TLSv1.3")
# What only MySQL's clients for Go, Node, Ruby, Java and .NET read, without `_`, `-` and spaces. None is about TLS.
_CLIENT_TUNING = re.compile(
    r"loc|timezone|connectiontimezone|(read|write|connect|connection|acquire|idle|defaultcommand)?timeout|collation"
    r"|interpolateparams|multi(ple)?statements|allowmultiqueries|clientfoundrows|useaffectedrows|columnswithalias"
    r"|allownativepasswords|allowpublickeyretrieval|allowuservariables|checkconnliveness|maxallowedpacket"
    r"|(character)?encoding|uselegacydatetimecode|usejdbccomplianttimezoneshift|zerodatetimebehavior"
    r"|(allow|convert)zerodatetime|tinyint1isbit|treattinyasboolean|rewritebatchedstatements|useserverprepstmts"
    r"|cacheprepstmts|prepstmtcache\w+|preparedstatements|datestrings|supportbignumbers|bignumberstrings|decimalnumbers"
    r"|namedplaceholders|typecast|waitforconnections|queuelimit|maxidle|enablekeepalive|keepaliveinitialdelay"
    r"|max(idle)?connectionlifetime|advisorylocks|strict|serverversion|binaryprefix"
)

SAFE = frozenset({"ssl", "ssl_disabled", "ssl_cipher", "charset", "characterset", "connect_timeout"}).union(
    _SWITCHES, _CHOICES
)
OTHERS = frozenset({"ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_key_password", "unix_socket", "init_command"})

log = logging.getLogger(__name__)


def _own_spelling(key: str) -> str:
    """The name that a key has here, if it has another."""
    name = re.sub(r"^ssl[- ]?(mode|ca|capath|cert|key|cipher)$", r"ssl_\1", key.lower())
    return "unix_socket" if name in ("socket", "socketpath") else name if name != key.lower() else key


def in_own_spelling(target: Target) -> dict[str, str]:
    """The options, without those that only tune another client."""
    kept = {}
    for written, value in target.options.items():
        key = _own_spelling(written)
        if key.lower() not in SAFE | OTHERS and _CLIENT_TUNING.fullmatch(re.sub(r"[ _\-]", "", key.lower())):
            log.warning("Ignoring %s, which only an application's framework knows.", key)
        else:
            kept[key] = value
    return kept


def read(target: Target) -> dict[str, str]:
    """The options that count, by lower-case key."""
    options = target.known_options(SAFE | OTHERS)
    if "sslaccept" in options and "ssl_cert" in options and not options.keys() & {"ssl_key", "ssl_ca"}:
        options["ssl_ca"] = options.pop("ssl_cert")  # Prisma's sslcert is the authority's, and not the client's.
    return options


def tls_mode(options: dict[str, str]) -> str:
    """The strictest TLS mode that any of the options asks for."""
    asked = [mode for key, mode in _SWITCHES.items() if key in options and switch(key, options[key])]
    asked += [_chosen(key, options[key]) for key in _CHOICES if key in options]
    if "ssl" in options:
        asked.append(_ssl_mode(options["ssl"]))
    if options.keys() & {"ssl_cert", "ssl_key", "ssl_cipher"}:
        asked.append("required")
    if options.keys() & {"ssl_ca", "ssl_capath"}:
        asked.append("verify_ca")
    if _turns_tls_off(options):
        asked.append("disabled")
    return max(asked, key=_TLS_MODES.index, default="preferred")


def _turns_tls_off(options: dict[str, str]) -> bool:
    if not switch("usessl", options.get("usessl", "yes")):
        return True
    return switch("ssl_disabled", options.get("ssl_disabled", "no"))


def _chosen(key: str, value: str) -> str:
    word = re.sub(r"^verify_?", "verify_", value.strip().lower().replace("-", "_"))
    if word not in _CHOICES[key]:
        raise InvalidArgument(f"The option {key} takes one of: {', '.join(list(_CHOICES[key])[:5])}.")
    return _CHOICES[key][word]


def _ssl_mode(value: str) -> str:
    settings = _node_settings(value)
    if settings is None:
        return "required" if switch("ssl", value) else "disabled"
    if settings.get("verifyIdentity"):
        return "verify_identity"
    if not settings.get("rejectUnauthorized", True):
        return "required"
    return "verify_ca" if "verifyIdentity" in settings else "verify_identity"


def _node_settings(value: str) -> dict[str, Any] | None:
    """Node's clients take a JSON object for `ssl`. None for any other value."""
    if not value.lstrip().startswith("{"):
        return None
    try:  # A shell may have taken the quotes off its keys.
        settings: dict[str, Any] = json.loads(re.sub(r"([{,]\s*)(\w+)\s*:", r'\1"\2":', value.replace("'", '"')))
    except (ValueError, RecursionError):
        raise InvalidArgument(
            "The option ssl begins like a JSON object, but is not one.", 'Write ssl={"rejectUnauthorized":true}.'
        ) from None
    for key, setting in settings.items():
        if not (
            isinstance(setting, bool) if key in _NODE_SWITCHES else key == "minVersion" and setting in _TLS_VERSIONS
        ):
            raise InvalidArgument(
                "The option ssl holds a TLS setting that cannot be passed on to this engine.",
                "It may hold rejectUnauthorized and verifyIdentity (true or false) and minVersion (TLSv1.2, TLSv1.3). "
                "Certificates go in files: ssl-ca, ssl-cert and ssl-key.",
            )
    return settings


def tls_arguments(options: dict[str, str]) -> dict[str, Any]:
    """PyMySQL's arguments for what the options ask of TLS."""
    import ssl

    mode = tls_mode(options)
    if mode in ("disabled", "preferred"):
        return {"ssl_disabled": mode == "disabled"}
    context = ssl.create_default_context(cafile=options.get("ssl_ca"), capath=options.get("ssl_capath"))
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # The certificates that MySQL makes for itself fail it.
    context.check_hostname = mode == "verify_identity"
    context.verify_mode = ssl.CERT_NONE if mode == "required" else ssl.CERT_REQUIRED
    if version := (_node_settings(options.get("ssl", "")) or {}).get("minVersion"):
        context.minimum_version = ssl.TLSVersion[version.replace(".", "_")]
    if "ssl_cert" in options:
        context.load_cert_chain(options["ssl_cert"], options.get("ssl_key"), options.get("ssl_key_password"))
    if "ssl_cipher" in options:
        context.set_ciphers(options["ssl_cipher"])
    return {"ssl": context}
