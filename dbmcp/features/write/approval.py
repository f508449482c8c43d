"""Words a write, and what its dry run showed, for the person who must approve it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import orjson

from dbmcp.features.write.bounds import counted_rows, rows
from dbmcp.gate.client import Question
from dbmcp.gate.request import Answer, Request


def untried(request: Request, sql: str, params: Mapping[str, Any], reason: str | None) -> Question:
    ending = f"No dry run was made: {reason}." if reason else "No dry run was made."
    return Question("\n\n".join([*_opening(request, sql, params), ending]), None)


def after_dry_run(
    request: Request, sql: str, params: Mapping[str, Any], trial: Answer, other_rows: int | None
) -> Question:
    lines = _opening(request, sql, params)
    if "rowsAffected" not in trial:
        lines.append("A dry run could not count the rows that it affected.")
    else:
        lines.append(f"A dry run affected {rows(trial['rowsAffected'])}.")
    if routed := trial.get("rowsRouted"):
        lines.append(f"Triggers or rules wrote {rows(routed)} more, in place of its own.")
    for result in trial.get("results", [trial]):
        lines += _findings(result)
    if "results" in trial and trial.get("truncated"):
        lines.append("What each statement changes is too long to show.")
    text = "\n\n".join(lines)
    if "rowsAffected" not in trial:
        return Question(text, None)
    return Question(text, counted_rows(trial), other_rows)


def without_undo(question: Question, *, is_certain: bool) -> Question:
    warning = "It keeps no undo record." if is_certain else "If it cannot be recorded, it runs with no undo record."
    return replace(question, text=f"{question.text}\n\n{warning}")


def _findings(result: Answer) -> list[str]:
    lines = [
        f"It also affects {each['table']}, through {each['via']}{': ' + rows(each['rows']) if 'rows' in each else ''}."
        for each in result.get("alsoAffects", ())
    ]
    if summary := result.get("summary"):
        lines.append(f"Changed values: {', '.join('{column} in {changed}'.format(**each) for each in summary)}.")
    if left_out := result.get("alsoAffectsLeftOut"):
        lines.append(f"It affects tables in {left_out} more ways.")
    if doubt := result.get("alsoAffectsUnknown"):
        lines.append(f"It may affect other tables. {doubt}")
    if reason := result.get("changesUnknown"):
        lines.append(f"Its rows cannot be shown. {reason}")
    if changes := result.get("changes"):
        more = result.get("rowsAffected", 0) - len(changes)
        lines.append("\n".join(map(_change, changes)) + (f"\nAnd {more} more." if more > 0 else ""))
    return lines


def _opening(request: Request, sql: str, params: Mapping[str, Any]) -> list[str]:
    lines = [f"Run this on {request.source.label}?", sql.strip()]
    return [*lines, f"Parameters: {readable(params)}"] if params else lines


def _change(change: Mapping[str, Any]) -> str:
    before, after = change["before"], change["after"]
    if after is None:
        return f"Deletes {readable(before)[:300]}"
    changed = [key for key in before if orjson.dumps(before[key]) != orjson.dumps(after.get(key))]
    shown = [f"{key}: {readable(before[key])[:100]} -> {readable(after.get(key))[:100]}" for key in changed]
    first = next(iter(before))
    return f"Where {first} is {readable(before[first])[:100]}: {', '.join(shown) or 'no visible change'}"


def readable(value: Any) -> str:
    try:
        return orjson.dumps(value).decode()
    except TypeError:  # An integer beyond 64 bits.
        return str(value)
