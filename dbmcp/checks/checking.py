"""Runs the checks of one call, within their time, and adds them to its answer. Nothing here fails the call."""

import logging
import re
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TYPE_CHECKING, Any

import orjson

from dbmcp.catalog.catalog import Catalog
from dbmcp.checks.effort import bounded_effort
from dbmcp.checks.looking import Look, fresh_catalog, read_views
from dbmcp.checks.memory import memory_of, shape_of
from dbmcp.checks.screen import adds_up, narrowed, open_kinds
from dbmcp.errors import DbmcpError, Timeout
from dbmcp.gate.gate import Gate
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.timed_reads import BUDGET_MS, Glances
from dbmcp.results.page import fitting
from dbmcp.results.values import size
from dbmcp.settings.options import CHECK_KINDS
from dbmcp.sql.statements import Statement

if TYPE_CHECKING:
    from dbmcp.checks.analysis import Analysis
    from dbmcp.checks.context import Suspicion

MOST_CHECKS = 3

_MOST_OF_A_KIND = 2
_ROOM_BYTES = 900
_LEAST_BYTES = 1500  # A smaller answer needs them all for its rows.
_KEY_BYTES = len(',"checks":[]')
_CATALOG_MS = 3000  # For the catalog and the views' definitions, which are then kept.
_DEEPEST_VIEWS = 5
_SHARE = 0.6  # Of the time that is left, for a probe that others wait for.
_NOTHING = re.compile(rb'[\[:,](0|"0"|false|null)[,\]}]')  # A value in a row's JSON.
_SHORT_ROW = 1000

_analysts = ThreadPoolExecutor(2, "checks")

log = logging.getLogger(__name__)


class Checking:
    """Is made once the gate has admitted the statements, so that they are analysed while the engine works."""

    def __init__(self, gate: Gate, params: Mapping[str, Any] | None) -> None:
        self._request = gate.request
        self._params = params or {}
        self._statements: list[_Checked] = []
        try:
            self._statements = [_Checked(gate.request, each.statement, self._params) for each in gate.statements]
        except Exception:
            log.debug("The checks failed.", exc_info=True)
        self._began = time.monotonic()

    @property
    def room_bytes(self) -> int:
        """What the rows should leave free."""
        answer_bytes = self._request.answer_bytes
        if answer_bytes < _LEAST_BYTES or not any(each.kinds for each in self._statements):
            return 0
        return min(_ROOM_BYTES, answer_bytes // 6)

    def add_to(self, answer: Answer) -> Answer:
        """Once the gate is closed. The answer is that of the one statement, or has `results` with one for each."""
        try:
            answers = zip(self._statements, answer.get("results", [answer]), strict=False)
            if pending := [(each, own) for each, own in answers if each.is_open(own)]:
                self._look_into(pending, answer)
        except Exception:
            log.debug("The checks failed.", exc_info=True)
        return answer

    def _look_into(self, pending: Sequence[tuple["_Checked", Answer]], whole: Answer) -> None:
        took_ms = int((time.monotonic() - self._began) * 1000)
        with closing(Glances(self._request, _CATALOG_MS)) as glances:
            found = [each.suspicions(glances) for each, _ in pending]
            glances.restart(max(BUDGET_MS, took_ms))
            for (each, own), suspicions in zip(pending, found, strict=True):
                if not suspicions:
                    continue
                row_count = None if own.get("truncated") else own.get("rowCount")
                look = Look(glances, self._params, row_count, orjson.dumps(own.get("rows")), took_ms)
                fields: Answer = {"checks": each.confirmed(suspicions, look)}
                if look.hints:
                    fields["hint"] = " ".join(dict.fromkeys([own.get("hint", ""), *look.hints])).strip()
                own |= _fitting(fields, self._request.answer_bytes - size(whole))

    def of_whole_result(self, row_count: int) -> list[Answer]:
        """The checks of one statement whose rows go elsewhere than into the answer."""
        checks: list[Answer] = self.add_to({"rowCount": row_count, "truncated": False}).get("checks", [])
        return checks


def with_checks(request: Request, answer: Answer, checks: Sequence[Answer]) -> Answer:
    """For those that were found when a result was read."""
    return answer | _fitting({"checks": checks[:MOST_CHECKS]}, request.answer_bytes - size(answer))


def _fitting(fields: Answer, room: int) -> Answer:
    kept: Answer = {}
    if fields.get("hint") and size({"hint": fields["hint"]}) <= room:
        kept["hint"] = fields["hint"]
    if checks := fitting(fields["checks"], room - size(kept) - _KEY_BYTES):
        kept["checks"] = checks
    return kept


class _Checked:
    """One statement."""

    def __init__(self, request: Request, statement: Statement, params: Mapping[str, Any]) -> None:
        self._request, self._statement, self._params = request, statement, params
        self._is_empty = False
        self._catalog: Catalog | None = None
        self._early: Future[Analysis] | None = None
        self.kinds = open_kinds(statement, params)
        if self.kinds and self._narrow() and self._catalog:
            self._early = _analysts.submit(self._analyse, self._catalog)

    @property
    def _enabled(self) -> Sequence[str]:
        return self._request.options.checks or CHECK_KINDS

    def _narrow(self) -> bool:
        """Leaves the kinds that are worth an analysis, and says whether there are any."""
        self.kinds &= {*self._enabled, "spelling"} if self._is_empty else set(self._enabled)  # For the hint.
        self._catalog = self._request.source.catalogs_for(self._request.caller).cached()
        self._shape = shape_of(self._statement, self._params, self.kinds, self._is_empty)
        if self._catalog and memory_of(self._catalog).may_skip(self._shape):
            self.kinds = set()
        elif self._catalog:
            self.kinds = narrowed(self.kinds, self._statement, self._catalog)
        return bool(self.kinds)

    def _analyse(self, catalog: Catalog) -> "Analysis":
        from dbmcp.checks.analysis import analyse

        return analyse(self._statement, self._params, catalog, self.kinds, is_empty=self._is_empty)

    def is_open(self, answer: Answer) -> bool:
        """Whether anything may be wrong with this answer to it."""
        if not _is_empty(self._statement, answer):
            return bool(self.kinds)
        self._is_empty, self._early = True, None
        self.kinds = open_kinds(self._statement, self._params, is_empty=True)
        return bool(self.kinds) and self._narrow()

    def suspicions(self, glances: Glances) -> list[tuple[str, "Suspicion"]]:
        catalog = self._catalog or fresh_catalog(self._request, glances)
        if not catalog or not (self._catalog or self._narrow()):
            return []
        self._catalog, analysis = self._analysis(catalog, glances)
        if not analysis.suspicions and not analysis.lacks_a_table:
            memory_of(self._catalog).note_sound(self._shape)
        return analysis.suspicions

    def _analysis(self, catalog: Catalog, glances: Glances) -> tuple[Catalog, "Analysis"]:
        """It is made again for as long as it lacks what the database can tell."""
        analysis = self._early.result() if self._early and not self._early.cancel() else self._analyse(catalog)
        newer = fresh_catalog(self._request, glances) if analysis.lacks_a_table else None
        if newer and newer is not catalog:
            catalog, analysis = newer, self._analyse(newer)
        for _ in range(_DEEPEST_VIEWS):
            if analysis.unread_views:
                read_views(glances, catalog, analysis.unread_views)
                analysis = self._analyse(catalog)
        return catalog, analysis

    def confirmed(self, suspicions: Sequence[tuple[str, "Suspicion"]], look: Look) -> list[Answer]:
        checks: list[Answer] = []
        for place, (kind, suspicion) in enumerate(suspicions, 1):
            has_room = self._has_room_for(kind, checks)
            gives_hint = kind == "spelling" and self._is_empty
            look.share = _SHARE if place < len(suspicions) else 1
            check = _check(kind, suspicion, look) if has_room or gives_hint else None
            if check and has_room and check not in checks:
                checks.append(check)
        self._note_ties({kind for kind, _ in suspicions}, found=bool(checks))
        return checks

    def _has_room_for(self, kind: str, checks: Sequence[Answer]) -> bool:
        alike = sum(check["kind"] == kind for check in checks)
        return kind in self._enabled and len(checks) < MOST_CHECKS and alike < _MOST_OF_A_KIND

    def _note_ties(self, suspected: set[str], *, found: bool) -> None:
        if self._catalog and suspected == {"tied_limit"}:
            memory_of(self._catalog).note_look_for_ties(self._shape, found=found)


def _check(kind: str, suspicion: "Suspicion", look: Look) -> Answer | None:
    try:
        with bounded_effort():
            message = suspicion.confirm(look)
    except Timeout:
        return {"kind": kind, "message": suspicion.proved, "confirmed": False} if suspicion.proved else None
    except Exception as error:  # The policy or the role forbids the probe, or the engine does not take it.
        log.debug("The check %s failed.", kind, exc_info=not isinstance(error, DbmcpError))
        return None
    return {"kind": kind, "message": message} if message else None


def _is_empty(statement: Statement, answer: Answer) -> bool:
    """Whether it has no rows, or the one row that an aggregate makes of none."""
    count = answer.get("rowCount", answer.get("rowsAffected"))
    if count != 1 or not statement.verdict.is_query or not adds_up(statement):
        return bool(count == 0)
    row = orjson.dumps(answer.get("rows", [0]))
    return len(row) < _SHORT_ROW and bool(_NOTHING.search(row))
