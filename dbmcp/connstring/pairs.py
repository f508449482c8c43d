"""Connection strings made of keys and values: FireDAC, ODBC, ADO.NET, and libpq's with spaces between."""

import re
from dataclasses import replace

from dbmcp.connstring.target import Form, Target, port_number
from dbmcp.errors import InvalidArgument

_PAIR = re.compile(
    r"""[\s;]*+(?P<key>[A-Za-z][\w .\-]*?)\s*=[ \t]*
        (?:(?P<quoted>\{(?:[^}]|\}\})*+\}|"(?:[^"]|"")*+"|'(?:[^']|'')*+')\s*(?=;|\Z)|(?P<bare>[^;]*))""",
    re.VERBOSE,
)
_KEYWORD = re.compile(
    r"\s*(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*+)'|((?:[^\s'\\]|\\.)(?:[^\s\\]|\\.)*+))(?=\s|\Z)", re.DOTALL
)
_KEYWORDS_START = re.compile(
    r"(?i)(host|hostaddr|dbname|user|port|password|service|sslmode)\s*=\s*[^\s;]+(\s+\w+\s*=|\Z)"
)
_KEYWORDS_LATER = re.compile(r"(?i)\w+\s*=[^;]*\s(host|hostaddr|dbname|service)\s*=")
_FIELDS = {
    "host": ("server", "host", "data source", "address", "addr", "network address", "servername"),
    "port": ("port", "portnumber"),
    "database": ("database", "dbname", "initial catalog", "databasename"),
    "user": ("user_name", "user", "username", "user id", "userid", "uid", "user name"),
    "password": ("password", "pwd"),
}
_FIELD_OF_KEY = {key: name for name, keys in _FIELDS.items() for key in keys}
_QUOTING = 'A value that holds ; goes in quotes or braces: Password="a;b".'


def read_pairs(text: str) -> Target:
    if (
        _KEYWORDS_START.match(text)
        or _KEYWORDS_LATER.match(text)
        or re.match(r"(?i)password\s*=\s*'.*'\s+\w+\s*=", text)
    ):
        keywords = _keywords(text)
        hosts, ports = (keywords.get(key, "").split(",") for key in ("host", "port"))
        if len(hosts) == len(ports) > 1:
            keywords |= {"host": ",".join(map(":".join, zip(hosts, ports, strict=True))), "port": ""}
        return with_fields(Target("keywords"), keywords)
    return target_of(*split_pairs(text))


def target_of(pairs: dict[str, str], doubtful_key: str = "") -> Target:
    """The keys tell whose form this is."""
    keys = {key.lower(): key for key in pairs}
    if "connectiondef" in keys:
        raise InvalidArgument(
            "ConnectionDef names a section of FireDAC's FDConnectionDefs.ini, which dbmcp does not read.",
            "In its place, paste that section's lines: DriverID, Server, Database, User_Name and the rest.",
        )
    scheme = pairs.pop(keys["driverid"]).lower() if "driverid" in keys else ""
    if "=" in scheme:  # It has taken in the other parameters, and perhaps the password.
        raise InvalidArgument(
            "The connection string's DriverID runs into the next parameter.",
            "Put ; between the parameters, as in DriverID=PG;Server=db.",
        )
    form: Form = "firedac" if "driverid" in keys else "odbc" if keys.keys() & {"dsn", "driver", "filedsn"} else "ado"
    if form == "ado" and "host" in keys:  # Npgsql's: the other ADO.NET providers say Server.
        form = "keywords"
    return with_fields(Target(form, scheme, doubtful_key=doubtful_key), pairs)


def split_pairs(text: str) -> tuple[dict[str, str], str]:
    """The pairs of `Key=Value;...`, and the key that follows an unquoted password."""
    pairs: dict[str, str] = {}
    doubtful_key, after_password, position = "", False, 0
    end = len(text.rstrip("; \t\r\n"))
    while position < end:
        found = _PAIR.match(text, position)
        if not found:
            raise InvalidArgument(f"Part {len(pairs) + 1} of the connection string is not Key=Value.", _QUOTING)
        key, quoted = found["key"], found["quoted"]
        doubtful_key = key if after_password else doubtful_key
        if key.lower() in map(str.lower, pairs):
            raise InvalidArgument(f"Part {len(pairs) + 1} of the connection string repeats a key.", _QUOTING)
        pairs[key] = quoted[1:-1].replace(quoted[-1] * 2, quoted[-1]) if quoted else found["bare"].strip()
        after_password = key.lower() in _FIELDS["password"] and not quoted
        position = found.end()
    return pairs, doubtful_key


def _keywords(text: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    position = 0
    text = text.rstrip(";")
    while position < len(text):
        found = _KEYWORD.match(text, position)
        if not found:
            raise InvalidArgument(
                f"Part {len(pairs) + 1} of the connection string is not key=value.",
                "A value that holds a space goes in single quotes: password='a b'.",
            )
        pairs[found[1]] = re.sub(r"(?s)\\(.)", r"\1", found[2] or found[3] or "")
        position = found.end()
    return pairs


def with_fields(target: Target, pairs: dict[str, str]) -> Target:
    """Moves the host, port, database, user and password out of `pairs`, and keeps the rest as options."""
    fields = {_FIELD_OF_KEY[key.lower()]: value for key, value in pairs.items() if key.lower() in _FIELD_OF_KEY}
    return replace(
        target,
        host=fields.get("host", target.host),
        port=port_number(fields.get("port", "")) or target.port,
        database=fields.get("database", target.database),
        user=fields.get("user", target.user),
        password=fields.get("password", target.password),
        options={key: value for key, value in pairs.items() if key.lower() not in _FIELD_OF_KEY},
    )
