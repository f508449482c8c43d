"""A load from its arguments to its answer. It is a write like any other, whose one statement runs as a series."""

from dbmcp.errors import InvalidArgument, Refused, SqlError
from dbmcp.features.write.bounds import Bounds
from dbmcp.features.write.load.batches import LoadSeries
from dbmcp.features.write.load.planning import Plan, plan_for
from dbmcp.features.write.reversibility import Irreversible
from dbmcp.features.write.writing import write
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.selection import check_selected
from dbmcp.gate.tool import Tool
from dbmcp.kept.result import named, names_in
from dbmcp.kept.whole import WholeResult, as_table, made_whole

_OF_THE_WRITE = ("dryRun", "undoId", "undoUnavailable")


def load(request: Request, tool: Tool) -> Answer:
    request.allow_transfer()
    whole = _whole_result(request, tool)
    plan = plan_for(request, whole)
    bounds = _bounds(request, plan, tool)
    if bounds.dry_run and plan.creation and not plan.loader.creates_in_transaction:
        return _untried(plan)

    series = LoadSeries(request, plan)
    try:
        sql, params = series.first_statement()
        answer = write(
            request, sql, params, bounds, without_undo=bool(request.arguments["without_undo"]), series=series
        )
    except Irreversible as refusal:
        raise Refused(
            f"{refusal.reason}, so a load that failed could not be taken back.",
            "Nothing changed. run_statement takes a list of objects as params.",
        ) from None
    except SqlError as error:
        series.place(error)
        raise
    return _answer(plan, series.answer) | {key: answer[key] for key in _OF_THE_WRITE if key in answer}


def _whole_result(request: Request, tool: Tool) -> WholeResult:
    names = names_in(request.arguments["result"])
    if len(names) != 1:
        raise InvalidArgument("result must be the name of one result.", "It is in the answer to a read.")
    for source in named(request.results, request.caller, names[0]).origin.sources:
        check_selected(tool, source)
    return as_table(request, made_whole(request, names[0]))


def _bounds(request: Request, plan: Plan, tool: Tool) -> Bounds:
    """A new table has no trigger and no key, so the result's count is all that there is to bound."""
    dry_run = bool(request.arguments["dry_run"])
    bounds = Bounds(dry_run, most=request.options.max_affected, all_or_none=tool.name)
    if plan.loader.load.on_conflict != "skip" or plan.creation:
        bounds.check(plan.whole.row_count)
    return Bounds(dry_run) if plan.creation else bounds


def _untried(plan: Plan) -> Answer:
    """The new columns' types were chosen to hold every value."""
    answer = {"success": True, "category": "ddl", "rowsAffected": plan.whole.row_count}
    return _answer(plan, answer) | {"dryRun": True, "tried": False}


def _answer(plan: Plan, total: Answer) -> Answer:
    answer = {key: value for key, value in total.items() if key != "lastInsertId"}
    if plan.loader.load.on_conflict == "skip" and "rowsRouted" not in answer:
        answer["rowsSkipped"] = plan.whole.row_count - answer["rowsAffected"]
    if plan.creation:
        answer |= {
            "category": "ddl",
            "columns": [{"name": name, "type": kind} for name, kind in plan.new_types.items()],
        }
    remarks = (plan.loader.warning(), *plan.whole.remarks.warnings[:3], answer.get("warning", ""))
    if warning := " ".join(filter(None, remarks)):
        answer["warning"] = warning
    if plan.whole.checks:
        answer["checks"] = plan.whole.checks
    return answer
