"""The parts of the search's benchmark on what it learns from use, and on the columns that it shows."""

import json
import random
import sqlite3
import statistics
import time
from contextlib import closing
from pathlib import Path

import psutil

from benchmarks.harness import answered, dbmcp, install, medians, report, running
from benchmarks.tokens import text, tokens
from dbmcp.drivers.postgresql.rules import RULES
from dbmcp.features.search.wide_tables import SHOWN_COLUMNS
from dbmcp.knowledge.usage.counts import Usage
from dbmcp.knowledge.usage.statements import Learner
from tests.support import invoicing
from tests.support.bare import BareClient
from tests.support.datasets import shared_file

_STATEMENTS = 100_000


class _Score:
    def __init__(self) -> None:
        self.answers: list[str] = []
        self.found: list[bool] = []  # For each question: all its tables are in the top ten.
        self.needed: list[tuple[int, int]] = []  # For each wide table among those: columns shown, of those needed.
        self.widths: list[int] = []

    def ask(self, client: BareClient, question: str, sql: str) -> None:
        usage = Usage()
        Learner(RULES).learn(usage, sql)
        gold = {f"{schema or 'public'}.{name}": counts for (schema, name), counts in usage.tables.items()}
        self.answers.append(text(client, "search_schema", query=question))
        tables = {table["name"].lower(): table for table in json.loads(self.answers[-1])["tables"]}
        self.found.append(gold.keys() <= tables.keys())
        for name in gold.keys() & tables.keys():
            every = {column["name"].lower() for column in answered(client, "describe_table", table=name)["columns"]}
            shown = {column.split()[0].strip('"').lower() for column in tables[name]["columns"]}
            needed = every & gold[name].columns.keys()
            # An application's framework selects every column, which says nothing of what is needed.
            if len(every) > SHOWN_COLUMNS and 0 < len(needed) <= SHOWN_COLUMNS:
                self.needed.append((len(needed & shown), len(needed)))
                self.widths.append(len(shown))

    def report(self, title: str, floor: float = 0) -> None:
        found = statistics.mean(self.found)
        report(f"{title}: all in the top ten", f"{found:.1%}", f"{floor:.0%}" if floor else "", found >= floor)
        shown, needed = map(sum, zip(*self.needed, strict=True))
        report(f"  needed columns of wide tables that are shown, of {needed}", f"{shown / needed:.1%}")
        whole = statistics.mean(shown == needed for shown, needed in self.needed)
        report(f"  wide tables that show all of them, of {len(self.needed)}", f"{whole:.1%}")
        report("  columns shown of such a table, mean", f"{statistics.mean(self.widths):.1f}")
        report("  tokens, median", f"{statistics.median(tokens(*self.answers)):.0f}")


def learning(folder: str) -> None:
    """The history's lines are the questions' SQL. Each half of them is asked with the other half as its history."""
    install("tokenizer")
    lines = shared_file("data/beaver_questions.jsonl").read_text().splitlines()
    statements = shared_file("data/beaver_history.sql").read_text().splitlines()
    questions = list(zip((json.loads(line)["question"] for line in lines), statements, strict=True))
    with running("postgresql") as engine:
        beaver, billing = engine.empty_database(), engine.empty_database()
        beaver.run(shared_file("data/beaver_schemas.sql").read_text())
        billing.run(*invoicing.SCHEMA)
        _ask(_Score(), list(invoicing.QUESTIONS.items()), billing.conn).report("Invoicing")
        _ask(_Score(), questions, beaver.conn).report("BEAVER, no history")
        score, history = _Score(), Path(folder, "half.sql")
        for half in (0, 1):
            history.write_text("\n".join(statements[1 - half :: 2]))
            _ask(score, questions[half::2], beaver.conn, "--history", str(history))
        score.report("BEAVER, the other half as history", 0.6)


def _ask(score: _Score, questions: list[tuple[str, str]], conn: str, *arguments: str) -> _Score:
    with dbmcp(conn, *arguments) as client:
        for question, sql in questions:
            score.ask(client, question, sql)
    return score


def large_history(folder: str) -> None:
    """No two of its statements have one form, so each is parsed."""
    chance, file, history = random.Random(1), Path(folder, "used.db"), Path(folder, "large.sql")
    with closing(sqlite3.connect(file)) as database:
        for table in range(200):
            database.execute(f"CREATE TABLE item{table}s (id INTEGER PRIMARY KEY, c0, c1, c2, c3, c4)")
    with history.open("w") as lines:
        for number in range(_STATEMENTS):
            first, second = (f"item{table}s" for table in chance.sample(range(200), 2))
            column = f"c{chance.randrange(5)}"
            lines.write(f"SELECT a.c1 AS n{number} FROM {first} a JOIN {second} b ON a.{column} = b.id;\n")
    began = time.monotonic()
    with dbmcp(str(file), "--history", str(history)) as busy, dbmcp(str(file)) as idle:
        while "usedJoins" not in answered(busy, "search_schema", query="item7s item8s"):
            time.sleep(0.2)
        for tool, arguments in (("run_query", {"sql": "SELECT 1"}), ("search_schema", {"query": "item7s"})):
            clients = {"busy": busy, "idle": idle}
            calls = {way: lambda _, way=way: answered(clients[way], tool, **arguments) for way in clients}  # noqa: B023
            times = medians(calls, 300)
            report(f"{tool} while a history is read, and with none", f"{times['busy']:.2f} / {times['idle']:.2f} ms")
        while "warning" in answered(busy, "search_schema", query="item7s"):
            time.sleep(1)
        process = psutil.Process(busy.process.pid)
        figure = f"{time.monotonic() - began:.0f} s, {process.cpu_times().children_user:.0f} s of the processor"
        report(f"{_STATEMENTS:,} statements are read in", figure)
        report("  the server's memory", f"{process.memory_info().rss / 1e6:.0f} MB")
