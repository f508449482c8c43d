"""Tells a config file that was cut short, and still parses, from one whose last lines were deleted.

The two can be the same bytes. Such a file holds if it only takes rights away, so that the last token can be revoked.
"""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any

from dbmcp.settings.model import Caller, Settings
from dbmcp.settings.modes import Mode
from dbmcp.settings.option_kinds import AllowList
from dbmcp.settings.options import OPTIONS, Options

_LIMITS = "max_rows max_bytes timeout transfer_timeout lock_timeout max_connections max_affected keep_results".split()
_SAFEGUARDS = ("confirm", "audit_log", "undo_dir", "database", "ssh", "ssh_config", "password_command", "connect_args")


def ends_within_a_line(old: bytes, new: bytes) -> bool:
    """Whether the new text stops in the middle of what was a whole line of the old one."""
    last = new.rpartition(b"\n")[2].rstrip()
    if not last:
        return False
    kind, lost = _last_change(old.rpartition(b"\n")[0], new)
    return kind == "replace" and any(line.startswith(last) for line in lost)


def lost_its_end(old: bytes, new: bytes) -> bool:
    """Whether the new text stops at a place where the old one went on."""
    kind, lost = _last_change(old, new)
    if kind == "replace":
        return _key(_lines(new)[-1]) in map(_key, lost[:-1])
    return kind == "delete"


def _last_change(old: bytes, new: bytes) -> tuple[str, Sequence[bytes]]:
    """What became of the old text's last lines, in difflib's words, and those lines."""
    before = _lines(old)
    kind, start, *_ = SequenceMatcher(None, before, _lines(new)).get_opcodes()[-1]
    return kind, before[start:]


def _lines(data: bytes) -> list[bytes]:
    return [line.rstrip() for line in data.splitlines() if line.strip()]


def _key(line: bytes) -> bytes:
    return line.partition(b":")[0]


def loosened(old: Settings, new: Settings) -> str:
    """Names something that the new settings guard less than the old ones, or is empty."""
    sources = {source.name: source for source in old.sources}
    for source in new.sources:
        if (was := sources.get(source.name)) and (key := _looser_option(was.options, source.options)):
            return f"{key} of the source {source.name}"
        if was and (was.conn, was.database) != (source.conn, source.database):
            return f"the database of the source {source.name}"
    if key := _looser_option(old.options, new.options):
        return key
    queries = {query.name: query.sql for query in old.queries}
    for query in new.queries:
        if queries.get(query.name, query.sql) != query.sql:
            return f"the query {query.name}"
    callers = {caller.name: caller for caller in old.callers}
    for caller in new.callers:
        if caller.name in callers and _may_do_more(callers[caller.name], caller):
            return f"the rights of {caller.name}"
    return _looser_sign_in(old, new)


def _looser_option(old: Options, new: Options) -> str:
    for name, option in OPTIONS.items():
        was, now = getattr(old, name), getattr(new, name)
        if was != now and _is_looser(name, was, now):
            return option.config_key
    return ""


def _is_looser(name: str, was: Any, now: Any) -> bool:
    if name == "mode":
        return bool((now or Mode.READONLY) > (was or Mode.READONLY))
    if name in _LIMITS:
        no_limit = (None, 0) if name == "lock_timeout" else (None,)
        return was not in no_limit and (now in no_limit or now > was)
    if name in ("deny_tables", "mask"):
        return not set(was) <= set(now)
    if isinstance(OPTIONS[name].kind, AllowList):
        return not all(any(set(names) <= set(listed) for names in now) for listed in was)
    return name in _SAFEGUARDS and bool(was)


def _may_do_more(old: Caller, new: Caller) -> bool:
    has_more_sources = old.sources is not None and (new.sources is None or not new.sources <= old.sources)
    return has_more_sources or new.mode > old.mode or (new.role, new.settings) != (old.role, old.settings)


def _looser_sign_in(old: Settings, new: Settings) -> str:
    if not (old.provider and new.provider and old.http and new.http):
        return ""
    conditions = zip(old.http.grants, new.http.grants, strict=False)
    if old.provider != new.provider or any(was.when != now.when for was, now in conditions):
        return "who may sign in"
    return ""
