"""Puts the advice into words, within the answer's limit and the policy."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import TableKey
from dbmcp.engine.indexing import IndexRules, Proposal
from dbmcp.errors import DbmcpError, SqlError
from dbmcp.features.advice.facts import ASSUMED_ROWS, Facts, comparable
from dbmcp.features.advice.search import Choice, Costed
from dbmcp.features.advice.workload import Member, Workload
from dbmcp.gate.hints import explained
from dbmcp.gate.redaction.others_sql import shown_sql
from dbmcp.gate.redaction.quoted_sql import QuotedSql
from dbmcp.gate.request import Answer, Request
from dbmcp.results.page import fitting
from dbmcp.results.values import size

_LONGEST_TEXT = 400
_ONLINE_SHARE = 4  # One index's statements for its partitions take at most this part of an answer.
_LIST_FRAME_BYTES = 90  # For the counts of what was left out.


@dataclass
class Advice:
    workload: Workload
    catalog: Catalog
    rules: IndexRules
    facts: Mapping[TableKey, Facts]
    before: Mapping[Member, Costed]
    choice: Choice
    is_verified: bool
    has_engine_costs: bool
    ran_out: bool
    caveat: str
    judged_in_part: Sequence[Member]
    hides_rows: bool  # Costs and sizes would count rows that the caller cannot see.

    def helped(self, index: Proposal) -> list[Member]:
        return [member for member, plan in self.choice.plans.items() if index in plan.used]

    def saving(self, index: Proposal) -> float:
        return sum(each.weight * (self.before[each].cost - self.choice.plans[each].cost) for each in self.helped(index))


def answer(request: Request, advice: Advice) -> Answer:
    """Raises if the caller gave queries, and none of them could be read."""
    workload = advice.workload
    if not workload.is_recorded and not workload.members:
        raise _told(request, workload, min(workload.skipped))
    result = _summary(advice)
    lists = {"indexes": _indexes(advice, request.answer_bytes // _ONLINE_SHARE)}
    if workload.is_recorded:
        result["queriesRead"] = len(workload.members)
        if workload.skipped:
            result["queriesSkipped"] = len(workload.skipped)
        lists["queries"] = _recorded(request, advice)
    else:
        lists["skipped"] = [_skipped(request, workload, position) for position in sorted(workload.skipped)]
    for name, items in lists.items():
        if kept := fitting(items, request.answer_bytes - size(result) - _LIST_FRAME_BYTES):
            result[name] = kept
        if len(kept) < len(items):
            result[f"{name}LeftOut"] = len(items) - len(kept)
    return result


def _summary(advice: Advice) -> Answer:
    result: Answer = {"indexes": []}
    if not advice.hides_rows:
        result |= {"costBefore": _total(advice.before), "costAfter": _total(advice.choice.plans)}
    result["verified"] = advice.is_verified and bool(advice.before)
    if not advice.hides_rows and not advice.has_engine_costs:
        result["costUnit"] = "rows read, as dbmcp estimates them"
    if advice.ran_out:
        result["truncated"] = True
    if note := " ".join(_notes(advice)):
        result["note"] = note
    return result


def _total(plans: Mapping[Member, Costed]) -> float:
    return round(sum(member.weight * plan.cost for member, plan in plans.items()), 2)


def _notes(advice: Advice) -> Iterator[str]:
    if advice.caveat:
        yield advice.caveat
    if advice.hides_rows:
        yield "Costs and sizes are left out, as they would count rows that are not available to you."
    yield from _planner_notes(advice)
    yield from _blind_spots(advice)
    if advice.ran_out:
        yield "The time ran out, so this is the best that was found until then."
    if assumed := [advice.catalog.sql_name(facts.table) for facts in advice.facts.values() if facts.is_assumed]:
        yield f"{ASSUMED_ROWS} rows were assumed for what is empty or could not be counted: {', '.join(assumed[:10])}."
    if not advice.before:
        yield "There was no query that looks for rows in a table."
    elif not advice.choice.indexes and not advice.ran_out:
        yield "No new index would save enough for its size and the writes to its table."


def _planner_notes(advice: Advice) -> Iterator[str]:
    if positions := sorted({member.position for member in advice.judged_in_part}):
        listed = ", ".join(map(str, positions))
        yield f"For query {listed}, the planner judged an index on the part that reads its table."
    keys = (key for index in advice.choice.indexes for key in index.keys)
    if advice.has_engine_costs and any(key.is_expression for key in keys):
        yield "Analyse a table after indexing an expression, so that the planner learns of its values."


def _blind_spots(advice: Advice) -> Iterator[str]:
    """Why an index that would help may be missing."""
    unhelped = [member for member, plan in advice.choice.plans.items() if not plan.used]
    if positions := [str(member.position) for member in unhelped if _has_open_pattern(member)]:
        yield f"For query {', '.join(positions)}: only a LIKE with a given, fixed beginning gets advice."
    if advice.has_engine_costs and (tables := _untried_tables(advice, unhelped)):
        yield (
            f"The planner cannot try a partial or expression index on a partitioned table: {', '.join(sorted(tables))}."
            " Pass the query on one partition."
        )


def _untried_tables(advice: Advice, members: Sequence[Member]) -> set[str]:
    """The partitioned tables on which these queries might use a partial or expression index."""
    return {
        advice.catalog.sql_name(access.table)
        for member in members
        for access in member.accesses
        if advice.facts[access.table.key].is_partitioned
        and any(each.key.is_expression or each.may_be_partial for each in access.filters)
    }


def _has_open_pattern(member: Member) -> bool:
    has_like = any(token.key in ("like", "ilike") for token in member.statement.tokens)
    return has_like and not any(key.for_patterns for access in member.accesses for key in access.keys)


def _indexes(advice: Advice, online_bytes: int) -> list[Answer]:
    catalog = advice.catalog
    taken = {name.lower() for facts in advice.facts.values() for name in facts.index_names}
    listed = []
    for index in sorted(advice.choice.indexes, key=lambda index: (-advice.saving(index), index.body)):
        name = next(name for name in _names(index, advice.rules) if name not in taken and not catalog.namesakes(name))
        taken.add(name)
        listed.append(_index_entry(advice, index, name, online_bytes))
    return listed


def _index_entry(advice: Advice, index: Proposal, name: str, online_bytes: int) -> Answer:
    table = advice.catalog.sql_name(index.table)
    bare_table = advice.catalog.spell(index.table.name)
    if advice.rules.qualifies_index:
        name, table = table.removesuffix(bare_table) + name, bare_table
    definition = f"{name} ON {table} {index.body}"
    entry: Answer = {"create": f"CREATE INDEX {definition}"}
    online = _online(advice, index, definition)
    if online and size(online) <= online_bytes:
        entry["online"] = online
    if not advice.hides_rows:
        entry["sizeBytes"] = index.size_bytes
    entry["helps"] = [member.position for member in advice.helped(index)]
    if replaced := _replaced(index, advice.facts[index.table.key]):
        entry["extends"] = replaced
    return entry


def _online(advice: Advice, index: Proposal, definition: str) -> list[str]:
    """The statements that build the index while writes go on. Empty where there are none to give."""
    catalog, facts, word = advice.catalog, advice.facts[index.table.key], advice.rules.online_word
    if not word:
        return []
    if not facts.is_partitioned:
        return [f"CREATE INDEX {word} {definition}"]
    partitions = [table for key in facts.partitions if (table := catalog.get(key))]
    if not partitions or len(partitions) < len(facts.partitions):
        return []
    # The parent's index cannot be built so. It takes over those of its partitions, and then builds nothing.
    own = [f"CREATE INDEX {word} ON {catalog.sql_name(table)} {index.body}" for table in partitions]
    return [*own, f"CREATE INDEX {definition}"]


def _names(index: Proposal, rules: IndexRules) -> Iterator[str]:
    """Names that need no quotes on any engine."""
    words = [index.table.name, *dict.fromkeys(name for key in index.keys for name in key.columns)]
    stem = re.sub(r"[^a-z0-9]+", "_", "_".join(words).lower()).strip("_")
    for number in count(1):
        ending = f"_{number}" if number > 1 else ""
        yield f"ix_{stem}"[: rules.longest_name - len(ending)] + ending


def _replaced(index: Proposal, facts: Facts) -> list[str]:
    """The existing indexes whose keys this one begins with."""
    keys = [comparable(key.sql) for key in index.keys]
    return [
        each.name
        for each in facts.existing
        if not (each.is_unique or each.where or index.where) and keys[: len(each.keys)] == each.keys
    ]


def _recorded(request: Request, advice: Advice) -> list[Answer]:
    """Those that an index helps. They are other people's, so they go without constants and comments."""
    return [
        {"position": member.position, "calls": member.weight, "sql": _quoted(request, advice.catalog, member)}
        for member, plan in advice.choice.plans.items()
        if plan.used
    ]


def _quoted(request: Request, catalog: Catalog, member: Member) -> str:
    sql = re.sub(r":p\d+\b", "?", member.statement.sql)
    return shown_sql(request.view_of(catalog), QuotedSql(sql, member.statement.rules.lexicon), _LONGEST_TEXT)


def _skipped(request: Request, workload: Workload, position: int) -> Answer:
    error = _told(request, workload, position)
    reason = f"{error.message.removesuffix('.')}. {error.hint}".strip()
    return {"position": position, "error": error.code, "reason": _cut(reason)}


def _told(request: Request, workload: Workload, position: int) -> DbmcpError:
    """A planner may quote a value from a column's statistics, or name a table behind a view."""
    error = workload.skipped[position]
    if not isinstance(error, SqlError):
        return error
    statements = [workload.statements[position]] if position in workload.statements else []
    return explained(request, error, statements, without_values=bool(request.source.visibility.mask and statements))


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."
