"""What a dump, or another version of PostgreSQL, words otherwise though it means the same."""

import re
from functools import lru_cache

from dbmcp.plugin.objects import VIEWS, Description

from ..ddl import words

_RIGHTS = {
    "r": "SELECT",
    "a": "INSERT",
    "w": "UPDATE",
    "d": "DELETE",
    "D": "TRUNCATE",
    "x": "REFERENCES",
    "t": "TRIGGER",
    "m": "MAINTAIN",
    "X": "EXECUTE",
    "U": "USAGE",
    "C": "CREATE",
}
_ALL_ON_TABLES = frozenset("rawdDxt")  # Version 17 adds MAINTAIN.
_ACL_ITEM = re.compile(r'"((?:[^"\\]|\\.)*)"|([^{},]+)')

_NAME = r'(?:"(?:[^"]|"")*"|[^\W\d][\w$]*)'
_TOKEN = re.compile(rf"'(?:[^']|'')*'|{_NAME}|\S")
_TEXT_CASTS = r"(?:::(?:character varying|text|bpchar|name|unknown)\b(?![(\[]))+"
_REWORDED = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\bEXECUTE PROCEDURE\b", "EXECUTE FUNCTION"),
        (r"\('now'::text\)::date|'now'::text::date", "CURRENT_DATE"),
        (r"\('now'::text\)::timestamp without time zone|'now'::text::timestamp without time zone", "LOCALTIMESTAMP"),
        (r"\bCURRENT_TIMESTAMP\b(?!\()", "now()"),
        (r'"current_user"\(\)', "CURRENT_USER"),
        (r'"session_user"\(\)', "SESSION_USER"),
        (r'"current_schema"\(\)', "CURRENT_SCHEMA"),
        (r"\b(CURRENT_USER|SESSION_USER|CURRENT_SCHEMA)::text\b", r"\1"),
        # Reading a list of varchar again moves its cast to each item.
        (rf"('|\bNULL){_TEXT_CASTS}", r"\1"),
        (r"\]::text\[\]", "]"),
        (r"\bEXTRACT\((\w+) FROM ", r"date_part('\1', "),
        (r"\bTRIM\(BOTH FROM ", "btrim("),
        (r"\b(btrim\([\w.]+)::text\b", r"\1"),
        (r"\btimezone\(('[^']*'), (now\(\)|[\w.]+)\)", r"(\2 AT TIME ZONE \1)"),
    )
]
# A constant in a later branch of a UNION gets its type's name as a label when it is read again.
_MADE_UP_LABEL = re.compile(
    r' AS (?:"(?:\?column\?|varchar|numeric|timestamp|interval|time)"|text|bpchar|name|bool|int[248]|float[48]|date'
    r"|timestamptz|uuid|jsonb?)(?=[,\n;)]|\Z)"
)
_AFTER_FIRST_TABLE = frozenset(
    "where group order having limit offset window fetch for join left right full ; ,".split()
)


def normal(described: Description) -> str:
    text = described.definition or ""
    if described.type in ("function", "procedure"):
        heading, rest = text.partition("\n")[::2]
        return re.sub(r"(?<=[( ])IN ", "", heading) + "\n" + rest
    for pattern, replacement in _REWORDED:
        text = pattern.sub(replacement, text)
    if described.type in VIEWS:
        return _without_first_qualifier(_MADE_UP_LABEL.sub("", text))
    return text


def _without_first_qualifier(query: str) -> str:
    """From version 16, the columns of a query of one table are not qualified."""
    tokens = _TOKEN.findall(query)
    depth, alias, is_in_from = 0, "", False
    for place, token in enumerate(tokens):
        depth += (token == "(") - (token == ")")
        if depth or token == ")":
            continue
        if is_in_from and token.lower() in _AFTER_FIRST_TABLE:
            break
        if is_in_from:
            alias = token
        is_in_from |= token == "FROM" and tokens[place - 1] != "DISTINCT"
    kept: list[str] = []
    for token in tokens:
        if token == "." and kept[-1] == alias:
            kept.pop()
        else:
            kept.append(token)
    return " ".join(kept)


@lru_cache(1024)
def privileges(acl: str | None, usual: str | None, owner: str, *, with_public: bool = True) -> str | None:
    """How an access list differs from the `usual` one."""
    if acl is None:
        return None
    own, before = _rights(acl), _rights(usual or "")
    left_out = {owner} if with_public else {owner, "PUBLIC", "pg_database_owner"}
    changes = []
    for grantee in sorted((own.keys() | before.keys()) - left_out):
        rights, usual_rights = own.get(grantee, set()), before.get(grantee, set())
        added = rights - usual_rights
        passed_on = {right[0] for right in added if right.endswith("*")}
        plain = {right for right in added if not right.endswith("*")}
        lost = {right[0] for right in usual_rights} - {right[0] for right in rights}
        changes += [
            plain and words("GRANT", _listed(plain), "TO", grantee),
            passed_on and words("GRANT", _listed(passed_on), "TO", grantee, "WITH GRANT OPTION"),
            lost and words("REVOKE", _listed(lost), "FROM", grantee),
        ]
    return "; ".join(str(change) for change in changes if change) or None


def _rights(acl: str) -> dict[str, set[str]]:
    """By grantee, whoever granted them."""
    rights: dict[str, set[str]] = {}
    for quoted, plain in _ACL_ITEM.findall(acl):
        item = plain or re.sub(r"\\(.)", r"\1", quoted)
        if found := re.match(r'(?:"((?:[^"]|"")*)"|([^=]*))=([^/]*)', item):
            grantee = found[2] or (found[1] or "PUBLIC").replace('""', '"')
            rights.setdefault(grantee, set()).update(re.findall(r"\w\*?", found[3]))
    return rights


def _listed(letters: set[str]) -> str:
    if letters >= _ALL_ON_TABLES:
        return "ALL"
    return ", ".join(name for letter, name in _RIGHTS.items() if letter in letters)
