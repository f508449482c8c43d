"""All the rows of a result, for a chart, an export or another query."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dbmcp.checks.checking import Checking
from dbmcp.errors import InvalidArgument, NotAvailable
from dbmcp.gate.arguments import Argument
from dbmcp.gate.gate import open_gate
from dbmcp.gate.request import Answer, Request
from dbmcp.kept.continuing import Changed
from dbmcp.kept.filling import CannotKeep, fill, read_again
from dbmcp.kept.result import KeptResult, named
from dbmcp.kept.statements import StatementOrigin, masked_places
from dbmcp.results.masking import MaskedPlaces
from dbmcp.results.rows import ResultColumn, Row, Rows
from dbmcp.results.spool import Spool

RESULT = Argument("result", "string")


class WholeResult(NamedTuple):
    """A result as a table."""

    name: str
    spool: Spool
    masked: MaskedPlaces
    remarks: Rows  # The engine's warnings and messages.
    checks: Sequence[Answer]

    @property
    def columns(self) -> Sequence[ResultColumn]:
        return self.spool.columns

    @property
    def row_count(self) -> int:
        return self.spool.row_count

    def rows(self, offset: int = 0) -> Iterator[Row]:
        return self.spool.rows(offset)


def whole_result(request: Request) -> WholeResult:
    """The result that the argument `result` names, or that of the arguments `sql` and `params`."""
    check_one_is_given(request)
    if name := request.arguments["result"]:
        return as_table(request, made_whole(request, name))
    return as_table(request, _read_whole(request))


def check_one_is_given(request: Request) -> None:
    arguments = request.arguments
    if bool(arguments["sql"]) == bool(arguments["result"]):
        raise InvalidArgument("Give either sql or result.", "result is the name in the answer to an earlier read.")
    if arguments["result"] and arguments["params"]:
        raise InvalidArgument("params goes with sql, and not with result.", "Leave it out.")


def made_whole(request: Request, name: str) -> KeptResult:
    """Runs its query once more if only its first rows are kept."""
    kept = named(request.results, request.caller, name)
    with kept.held(request):
        if kept.is_whole:
            kept.confirm_rights(request)
        else:
            _read_the_rest(request, kept)
    return kept


def _read_the_rest(request: Request, kept: KeptResult) -> None:
    """Its errors name the result, as a call may use several, and has a query of its own."""
    try:
        if kept.too_large:
            raise CannotKeep(kept.too_large)
        read_again(request, kept)
    except CannotKeep as error:
        raise CannotKeep(f"{kept.name}: {error.message}") from None
    except Changed:
        raise NotAvailable(
            f"The rows of {kept.name} have changed since its first page, so the rest cannot be read.",
            "Start again: run the query that gave it, which is then kept whole at once, and use the new name.",
        ) from None


def as_table(request: Request, kept: KeptResult) -> WholeResult:
    if not kept.origin.holds_documents:
        return WholeResult(kept.name, kept.spool, kept.masked, kept.remarks, kept.checks)
    from dbmcp.kept.document_tables import table_of_documents

    spool, masked = table_of_documents(request, kept)
    return WholeResult(kept.name, spool, masked, kept.remarks, kept.checks)


def all_remarks(request: Request, results: Sequence[KeptResult]) -> Rows:
    """The answer is held to the policy of the request's source alone, so what another's may hide is left out."""
    remarks = Rows((), iter(()))
    for kept in results:
        source = kept.origin.source
        if source is request.source or not source.visibility.active:
            remarks.warnings += kept.remarks.warnings
            remarks.messages += kept.remarks.messages
            remarks.messages_left_out += kept.remarks.messages_left_out
        elif kept.remarks.warnings:
            remarks.warnings.append(f"The engine gave a warning for {kept.name}.")
    return remarks


def _read_whole(request: Request) -> KeptResult:
    sql, params = request.arguments["sql"], request.arguments["params"]
    with open_gate(request, sql, params, reads_only=True, single=True) as gate:
        admitted, checking = gate.statements[0], Checking(gate, params)
        with gate.read(admitted, None) as result:
            spool = Spool(result.columns)
            fill(request, spool, result.rows, lambda: False)
    kept = KeptResult(StatementOrigin(request, sql, params, 0), spool, masked_places(admitted, spool.columns))
    kept.key = kept.name  # Its rows may be in another order than the pages of the same query.
    kept.is_whole = True
    kept.note_remarks(result)
    kept.checks = checking.of_whole_result(spool.row_count)
    request.results.add(request.caller, kept)
    return kept
