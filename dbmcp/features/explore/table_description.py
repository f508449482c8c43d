"""The parts of a table's description, without what the policy or the caller's role hides."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from dbmcp.access.view import CallerView
from dbmcp.catalog.model import Column, Details, ForeignKey, Grant, Index, RowSecurity, Table, Trigger
from dbmcp.features.explore.compact_description import key_texts
from dbmcp.gate.object_reading import NAMES_HIDDEN
from dbmcp.gate.request import Answer
from dbmcp.results.page import fitting
from dbmcp.results.values import size
from dbmcp.settings.mask_forms import Form

_MAY_BE_CUT = "warning definition comment referencedBy foreignKeys indexes checks exclusions triggers grants".split()
_BODY_FRAME = re.compile(r"(?i)\A(as )?(begin )?|(;? ?\bend)?;?\Z")
_LONGEST_CALL = 100
_STRING_OR_CAST = re.compile(r"'[^']*'|::\w+")


def column_entry(view: CallerView, column: Column, details: Details, mask: Form | None) -> Answer:
    kind, length, scale = column.type_parts()
    default = None if mask else _unless_hidden(view, details.defaults.get(column.name))
    extras = {
        "scale": scale,
        "default": default,
        "generated": details.generated.get(column.name),
        "expression": default if column.name in details.generated else None,
        "comment": column.comment,
        "values": list(column.values) or None,
        "masked": True if mask else None,
        "maskedAs": mask.value if mask and mask is not Form.PLAIN else None,
    }
    entry = {
        "name": column.name,
        "type": kind,
        "size": length,
        "nullable": column.nullable,
        "readOnly": column.read_only,
    }
    return entry | {key: value for key, value in extras.items() if value is not None}


def _unless_hidden(view: CallerView, text: str | None) -> str | None:
    return None if text is None or view.mentions_hidden(text) else text


def table_entry(
    view: CallerView, table: Table, columns: Sequence[Column], details: Details, max_bytes: int, *, compact: bool
) -> Answer:
    """All but the columns. Where they are only some of the table's, the keys and rules are those that use one."""
    foreign_keys, referrers = table.foreign_keys, view.catalog.referenced_by(table)
    if len(columns) < len(table.columns):
        names = {column.name.lower() for column in columns}
        foreign_keys = [key for key in foreign_keys if _has_any(key.columns, names)]
        referrers = [(other, key) for other, key in referrers if _has_any(key.references, names)]
        details = _about(names, details)
    answer: Answer = {
        "schema": table.schema,
        "table": table.name,
        "type": table.type,
        "columns": [],
        "primaryKey": list(table.primary_key),
        "foreignKeys": [_foreign_key(view, key) for key in foreign_keys],
        "referencedBy": [
            {"table": view.catalog.sql_name(other), "columns": list(key.columns)} for other, key in referrers
        ],
        "indexes": [_index(index) for index in details.indexes],
    }
    if compact:
        answer |= key_texts(answer)
    for key, value in _extras(view, table, details, max_bytes).items():
        if value is not None:
            answer[key] = value
    return _halved(answer, max_bytes)


def _has_any(columns: Sequence[str], names: set[str]) -> bool:
    return not names.isdisjoint(map(str.lower, columns))


def _about(names: Collection[str], details: Details) -> Details:
    """With only the indexes and rules that name one of these columns."""
    named = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, names))})(?!\w)", re.IGNORECASE)

    def names_one(*texts: str) -> bool:
        return any(text.lower() in names or named.search(_STRING_OR_CAST.sub(" ", text)) for text in texts)

    return replace(
        details,
        indexes=[index for index in details.indexes if names_one(*index.columns, index.where or "")],
        checks=list(filter(names_one, details.checks)),
        exclusions=list(filter(names_one, details.exclusions)),
    )


def _extras(view: CallerView, table: Table, details: Details, max_bytes: int) -> Answer:
    """What only some tables have. The rest is None."""
    sql_name = view.catalog.sql_name(table)
    checks = _shown(view, details.checks)
    return {
        "sqlName": sql_name if sql_name != table.name else None,
        "comment": table.comment,
        "checks": [_check(check, details) for check in checks] or None,
        "exclusions": _shown(view, details.exclusions) or None,
        "triggers": _triggers(view, table, details.triggers) or None,
        "rowSecurity": details.row_security and _row_security(view, table, details.row_security, max_bytes // 3),
        "grants": _grants(view, table, details.grants) or None,
        "sortKey": details.sort_key,
        "partitionKey": details.partition_key,
        "rowEstimate": details.row_estimate,
        "sizeBytes": details.size_bytes,
        "readAs": dict(details.read_as) or None,
        "warning": " ".join(details.warnings) or None,
        "definition": _unless_hidden(view, details.definition),
        "definitionUnavailable": _why_no_definition(view, table, details),
    }


def _shown(view: CallerView, texts: Sequence[str]) -> list[str]:
    return [text for text in texts if not view.mentions_hidden(text)]


def _foreign_key(view: CallerView, key: ForeignKey) -> Answer:
    target = view.catalog.get(key.target)
    entry: Answer = {
        "columns": list(key.columns),
        "table": view.catalog.sql_name(target) if target else ".".join(key.target),
        "references": list(key.references),
        "onDelete": key.on_delete,
    }
    if key.period_operator:
        entry["period"] = True
    return entry | _marks(valid=key.valid, enforced=key.enforced)


def _index(index: Index) -> Answer:
    entry: Answer = {"name": index.name, "columns": list(index.columns), "unique": index.unique}
    if index.where:
        entry["where"] = index.where
    if index.method:
        entry["method"] = index.method
    return entry | _marks(valid=index.valid)


def _triggers(view: CallerView, table: Table, triggers: Sequence[Trigger]) -> list[Answer]:
    return [
        {"name": trigger.name, "timing": trigger.timing, "events": list(trigger.events)}
        | _calls(view, table, trigger)
        | _marks(enabled=trigger.enabled)
        for trigger in triggers
        if not view.mentions_hidden(trigger.name)
    ]


def _why_no_definition(view: CallerView, table: Table, details: Details) -> str | None:
    if not table.type.endswith("view"):
        return None
    if details.definition is None:
        return "The engine does not show the definition to this login."
    return NAMES_HIDDEN if view.mentions_hidden(details.definition) else None


def _calls(view: CallerView, table: Table, trigger: Trigger) -> Answer:
    """Its function, or the beginning of its own statements. Describing the trigger gives the whole."""
    text = trigger.calls or _BODY_FRAME.sub("", " ".join(trigger.body.split()))
    if not text or view.withholds_definition(text, table):
        return {}
    return {"calls": text if len(text) <= _LONGEST_CALL else f"{text[:_LONGEST_CALL]}..."}


def _row_security(view: CallerView, table: Table, security: RowSecurity, max_bytes: int) -> Answer:
    """A caller with a role is not told of other roles."""
    every = [policy for policy in security.policies if policy.is_own or not view.has_role]
    policies = []
    for policy in every:
        entry = {
            "name": policy.name,
            "command": policy.command,
            "roles": None if view.has_role else list(policy.roles),
            "using": policy.using,
            "check": policy.check,
            "restrictive": policy.restrictive,
        }
        if not view.withholds_definition(f"{policy.name} {policy.using} {policy.check}", table):
            policies.append({key: value for key, value in entry.items() if value})
    shown = fitting(policies, max_bytes)
    left_out = {"policiesLeftOut": len(every) - len(shown)} if len(shown) < len(every) else {}
    return {"enabled": True, "applies": security.applies, "policies": shown} | left_out


def _rights(view: CallerView, table: Table, grants: Sequence[Grant]) -> dict[str, dict[str, list[str]]]:
    """By grantee and privilege, the columns; "" is the whole table. A caller with a role sees only their own."""
    known = {column.name for column in table.columns}
    rights: dict[str, dict[str, list[str]]] = {}
    for grant in grants:
        if (grant.is_own or not view.has_role) and grant.column in (None, *known):
            columns = rights.setdefault(grant.grantee, {}).setdefault(grant.privilege, [])
            columns.append(view.catalog.spell(grant.column) if grant.column else "")
    return rights


def _grants(view: CallerView, table: Table, grants: Sequence[Grant]) -> list[Answer]:
    """One entry for all who have the same rights."""
    rights = _rights(view, table, grants)
    holders: dict[tuple[str, ...], list[str]] = {}
    for grantee, own in sorted(rights.items()):
        privileges = [f"{name} ({', '.join(columns)})" if all(columns) else name for name, columns in own.items()]
        holders.setdefault(tuple(sorted(privileges)), []).append(grantee)
    return [{"to": names, "privileges": list(privileges)} for privileges, names in holders.items()]


def _marks(**states: bool) -> Answer:
    """Only what is not in force is marked."""
    return {name: False for name, state in states.items() if not state}


def _check(text: str, details: Details) -> str | Answer:
    marks = _marks(valid=text not in details.unvalidated_checks, enforced=text not in details.unenforced_checks)
    return {"definition": text, **marks} if marks else text


def _halved(answer: Answer, max_bytes: int) -> Answer:
    """Halves the longest list or text until the rest fits, and names what was cut."""
    cut: dict[str, None] = {}
    while size(answer) > max_bytes:
        long = [key for key in _MAY_BE_CUT if size(answer.get(key)) > 200]
        if not long:
            break
        key = max(long, key=lambda each: size(answer[each]))
        answer[key] = answer[key][: len(answer[key]) // 2]
        cut[key] = None
    return answer | ({"cut": list(cut)} if cut else {})
