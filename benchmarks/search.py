"""How well search_schema finds a question's tables and columns, and what it costs.

Name `quality`, `learning`, `cost` or `large_history` to run only those parts.
"""

import json
import random
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import psutil
from huggingface_hub.constants import HF_HUB_CACHE

from benchmarks.harness import answered, install, medians, milliseconds, report, running
from benchmarks.search_learning import large_history, learning
from benchmarks.sizes import peak_megabytes
from benchmarks.tokens import text, tokens
from dbmcp.features.search.model_files import model_files
from dbmcp.knowledge.index.cutting import english_words
from tests.support.bare import BareClient
from tests.support.client import DBMCP, environment
from tests.support.datasets import shared_file

_MEANING = ("--embeddings", "default")
# For each file of schemas, its sets of questions, with the floors for words alone and for meaning.
_SETS = {
    "spider": {"spider": (0.95, 0.96), "spider_syn": (0.56, 0.80)},
    "bird": {"bird": (0.92, 0.97)},
    "beaver": {"beaver": (0.38, 0.42)},
}
_MOST_TOKENS = {"spider": 1000, "beaver": 1800}
_WITH_ALSO = {"beaver": 0.70}


def _server(conn: str, cache: str, *arguments: str) -> BareClient:
    """Its vectors go to `cache`, and not to the user's folder."""
    variables = environment(XDG_CACHE_HOME=cache, HF_HUB_CACHE=HF_HUB_CACHE)
    return BareClient([*DBMCP, "--conn", conn, *arguments], variables)


def _wait_until_ready(client: BareClient, query: str = "name") -> None:
    """Asks ever more seldom, so as not to slow down what it waits for."""
    began = time.monotonic()
    while warning := answered(client, "search_schema", query=query).get("warning"):
        if "still being" not in warning:
            raise RuntimeError(warning)
        time.sleep((time.monotonic() - began) / 30)


def quality(folder: str) -> None:
    model_files("default")
    install("tokenizer")
    with running("postgresql") as engine:
        for schemas, sets in _SETS.items():
            database = engine.empty_database()
            database.run(shared_file(f"data/{schemas}_schemas.sql").read_text())
            for column, arguments in enumerate(((), _MEANING)):
                with _server(database.conn, folder, *arguments) as client:
                    _wait_until_ready(client)
                    for name, floors in sets.items():
                        _ask(client, name, "with meaning" if arguments else "words alone", floors[column])


def _ask(client: BareClient, name: str, way: str, floor: float) -> None:
    questions = [json.loads(line) for line in shared_file(f"data/{name}_questions.jsonl").read_text().splitlines()]
    texts, times, in_ten, named = [], [], [], []
    for each in questions:
        began = time.perf_counter()
        texts.append(text(client, "search_schema", query=each["question"]))
        times.append((time.perf_counter() - began) * 1000)
        answer = json.loads(texts[-1])
        missed = set(each["tables"]) - {table["name"].lower() for table in answer["tables"]}
        in_ten.append(not missed)
        named.append(missed <= set(map(str.lower, answer.get("also", ()))))
    _share(f"{name}, {way}: all in the top ten, of {len(questions)}", statistics.mean(in_ten), floor)
    _share("  in tables and also", statistics.mean(named), _WITH_ALSO.get(name, 0))
    counts, most = tokens(*texts), _MOST_TOKENS.get(name, 0)
    median = statistics.median(counts)
    report("  tokens, median and most", f"{median:.0f}, {max(counts)}", str(most or ""), median <= most)
    report("  time, median", f"{statistics.median(times):.1f} ms")


def _share(what: str, share: float, floor: float) -> None:
    report(what, f"{share:.1%}", f"{floor:.0%}" if floor else "", share >= floor)


def _catalog(file: Path, count: int) -> list[str]:
    """Makes tables of twelve columns from 3,000 English words, so that none form a series. Gives questions on them."""
    chance, words = random.Random(count), list(english_words())[300:3300]
    names = list(dict.fromkeys("_".join(chance.sample(words, 2)) for _ in range(count * 2)))[:count]
    pool = list(dict.fromkeys("_".join(chance.sample(words, 2)) for _ in range(count * 2)))
    with closing(sqlite3.connect(file)) as database:
        database.execute("BEGIN")
        for name in names:
            columns = ", ".join(f"{column} TEXT" for column in chance.sample(pool, 10))
            parent = f"parent_id INT REFERENCES {chance.choice(names)}"
            database.execute(f"CREATE TABLE {name} (id INTEGER PRIMARY KEY, {parent}, {columns})")
        database.commit()
    question = "What is the {} {} of each {} whose {} has a {}?"
    return [question.format(*chance.choice(names).split("_"), *chance.sample(words, 3)) for _ in range(101)]


def cost(folder: str) -> None:
    model_files("default")  # The download is not timed.
    for count, scale in ((2000, 1), (20_000, 10)):
        file = Path(folder, f"{count}.db")
        questions = _catalog(file, count)
        start = partial(_server, str(file), f"{folder}/{count}")
        for way, arguments, seconds in (
            ("words alone", (), 0),
            ("with meaning", _MEANING, 30),
            ("with meaning, after a restart", _MEANING, 1),
        ):
            with start(*arguments) as client:
                _costs(client, f"{count:,} tables, {way}", questions, seconds * scale, 50 * scale)
    with ExitStack() as stack:
        ways = {"with": _MEANING, "without": ()}
        times = medians({way: lambda _, way=way: stack.enter_context(start(*ways[way])) for way in ways}, 5)
    report("The start, with --embeddings and without", f"{times['with']:.0f} ms / {times['without']:.0f} ms")


def _costs(client: BareClient, what: str, questions: list[str], most_seconds: float, most_ms: float) -> None:
    process = psutil.Process(client.process.pid)
    before = sum(process.cpu_times()[:2])
    taken = milliseconds(partial(_wait_until_ready, client, questions[0])) / 1000
    figure = f"{taken:.2f} s, {sum(process.cpu_times()[:2]) - before:.2f} s of the processor"
    report(f"{what}: ready in", figure, str(most_seconds or ""), taken < most_seconds)
    taken = medians({"search": lambda n: answered(client, "search_schema", query=questions[n])}, 100)["search"]
    report("  a search, median", f"{taken:.1f} ms", str(most_ms), taken < most_ms)
    report("  peak memory", f"{peak_megabytes(client):.0f} MB", "400", peak_megabytes(client) < 400)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for part in (quality, learning, cost, large_history):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part(folder)


if __name__ == "__main__":
    main()
