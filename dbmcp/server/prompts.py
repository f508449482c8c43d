"""Prompts: ways of working that a person picks from their client's menu. Each names only tools that are offered."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from dbmcp.errors import InvalidArgument, did_you_mean

_MOST_CHARACTERS = 100_000


class Step(NamedTuple):
    """It is left out unless its tools are all offered, and the one that it stands in for is not."""

    text: str
    tools: Sequence[str] = ()
    instead_of: str = ""


class Prompt(NamedTuple):
    name: str
    title: str
    description: str
    needs: Sequence[Sequence[str]]  # One tool of each group must be offered.
    task: str
    argument: str
    about_argument: str
    steps: Sequence[Step]
    is_required: bool = True


_READING = ("run_query", "find", "aggregate")
_FINDING = ("search_schema", "list_tables", "list_collections")
_LISTING = Step("Call list_tables to find the tables.", ["list_tables"], instead_of="search_schema")

PROMPTS = (
    Prompt(
        "explore",
        "Explore the database",
        "A tour of a database that you do not know yet.",
        [_FINDING, ("describe_table", "describe_collection")],
        "Give me a tour of this database, and change nothing in it.",
        "topic",
        "A subject to concentrate on",
        [
            Step("Call db_info for the engine and the schemas.", ["db_info"]),
            Step("Call list_tables. If there are hundreds, go schema by schema.", ["list_tables"]),
            Step("Call list_collections.", ["list_collections"]),
            Step("Call search_schema for each main subject, to see how its tables join.", ["search_schema"]),
            Step("Call describe_table with profile on the five or so central tables.", ["describe_table"]),
            Step("Call describe_collection on the five or so central collections.", ["describe_collection"]),
            Step(
                "Tell me what the data is about, what one row of each central table stands for, how they join, and "
                "what looks odd. Keep what you saw apart from what you guess."
            ),
            Step("If two sources look like copies, call compare_schemas to see how they differ.", ["compare_schemas"]),
            Step("Suggest three questions that this data can answer."),
            Step("Offer to keep what I confirm with save_note.", ["save_note"]),
        ],
        is_required=False,
    ),
    Prompt(
        "answer",
        "Answer a question",
        "An answer from the data, checked before it is given.",
        [_FINDING, _READING],
        "Answer my question from the database, and change nothing in it.",
        "question",
        "The question, in your own words",
        [
            Step(
                "Call search_schema with the question, and with value if it names something in the data. Follow the "
                "definitions in its notes, and prefer a tool that it names in savedQueries.",
                ["search_schema"],
            ),
            _LISTING,
            Step("Call list_collections to find the collections.", ["list_collections"], "search_schema"),
            Step("If a term could mean several things that give different answers, ask me which."),
            Step("Call describe_table with profile, so that you filter on real values.", ["describe_table"]),
            Step("Call describe_collection, so that you use the real fields and types.", ["describe_collection"]),
            Step("Call run_query. Let the database count and sum, as an answer may be truncated.", ["run_query"]),
            Step("Call find for single documents.", ["find"]),
            Step("Call aggregate, and let the database count and sum, as an answer may be truncated.", ["aggregate"]),
            Step(
                "Check the result with a second query that gets there another way. Look for rows that a join "
                "repeats or drops, for missing values, and at the ends of date ranges."
            ),
            Step("If a table or a chart says it better, call show_result.", ["show_result"]),
            Step("Give the answer first, then the query, your assumptions and what the check showed."),
            Step("If I have explained a term, offer to keep it with save_note.", ["save_note"]),
        ],
    ),
    Prompt(
        "tune",
        "Tune a slow query",
        "Why a query is slow, and what would make it faster.",
        [("run_query",), ("describe_table",)],
        "Find out why a query is slow, and propose a fix. Do not change the database.",
        "sql",
        "The slow query",
        [
            Step("Call db_health, for locks, stale statistics and the costliest queries.", ["db_health"]),
            Step("If I have given no query and none stands out, ask me for one."),
            Step("Call run_query with explain, and find the step that costs most.", ["run_query"]),
            Step("Call describe_table on that step's tables, for their sizes and indexes.", ["describe_table"]),
            Step("Call advise_indexes with the query, and tell me if its advice is verified.", ["advise_indexes"]),
            Step("Before you propose to change a column, call describe_table with used_by.", ["describe_table"]),
            Step("If the fix is DDL, offer a dry_run of run_statement, which tells its locks.", ["run_statement"]),
            Step("If a rewrite would help, compare its plan, and check that it gives the same rows."),
            Step(
                "Give the cause, the fix as SQL for me to run, and what the fix costs in space and writes. Keep "
                "estimates apart from measurements."
            ),
        ],
        is_required=False,
    ),
    Prompt(
        "fix_data",
        "Fix data",
        "A correction that is previewed, approved, applied and verified.",
        [("run_query",), ("run_statement",)],
        "Correct the data as I describe, and touch no other rows.",
        "problem",
        "What is wrong, and what it should be",
        [
            Step("Call search_schema to find the tables.", ["search_schema"]),
            _LISTING,
            Step("Call describe_table, for the keys, triggers and cascades that a write meets.", ["describe_table"]),
            Step("Call run_query to count the wrong rows and to see some of them.", ["run_query"]),
            Step("Preview the fix: call run_statement with dry_run.", ["run_statement"]),
            Step("Show me the statement, the number of rows and what else it affects. Then wait for my approval."),
            Step("Apply it: call run_statement with expect_rows set to that number.", ["run_statement"]),
            Step(
                "If the right values are in a file or another source, read them there and pass that result to "
                "load_rows with on_conflict update, in the same two steps.",
                ["load_rows"],
            ),
            Step("Verify it: call run_query to see that no wrong row is left.", ["run_query"]),
            Step("If the write gave an undoId, tell me that undo can put the rows back with it.", ["undo"]),
        ],
    ),
)


def offered_prompts(tools: Collection[str]) -> list[Prompt]:
    return [prompt for prompt in PROMPTS if all(any(name in tools for name in group) for group in prompt.needs)]


def find_prompt(name: str, tools: Collection[str]) -> Prompt:
    offered = {prompt.name: prompt for prompt in offered_prompts(tools)}
    if name not in offered:
        hint = did_you_mean(name, offered, f"The prompts are: {', '.join(offered) or 'none'}.")
        raise InvalidArgument(f"There is no prompt {name[:100]}.", hint)
    return offered[name]


def prompt_text(prompt: Prompt, arguments: Mapping[str, str], tools: Collection[str]) -> str:
    for name in arguments.keys() - {prompt.argument}:
        raise InvalidArgument(f"{prompt.name} has no argument {name[:100]}.", f"It takes: {prompt.argument}.")
    given = arguments.get(prompt.argument, "").strip()
    if prompt.is_required and not given:
        raise InvalidArgument(f"{prompt.name} needs the argument {prompt.argument}.", f"{prompt.about_argument}.")
    if len(given) > _MOST_CHARACTERS:
        raise InvalidArgument(f"The argument {prompt.argument} is over {_MOST_CHARACTERS} characters long.")
    steps = [step.text for step in prompt.steps if set(step.tools) <= set(tools) and step.instead_of not in tools]
    numbered = "\n".join(f"{number}. {text}" for number, text in enumerate(steps, 1))
    return "\n\n".join(filter(None, (prompt.task, numbered, given and f"The {prompt.argument}:\n{given}")))
