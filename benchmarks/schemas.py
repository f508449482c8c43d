"""compare_schemas: how many pairs of schemas it tells apart, and how long two large schemas take."""

import json
import os
import re
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.harness import answered, chosen, milliseconds, remark, report
from tests.support.bare import BareClient
from tests.support.client import DBMCP, environment
from tests.support.schemas import sources_file

_TABLES = 2000
_TARGET_SECONDS = 3
_TARGET_SHARE = 0.95
_COLUMNS = (
    "id INTEGER NOT NULL PRIMARY KEY, parent INTEGER, code VARCHAR(20) UNIQUE, title VARCHAR(80) NOT NULL,"
    " amount DECIMAL(10,2) CHECK (amount > 0), state VARCHAR(9) DEFAULT 'new', day DATE, a INT, b INT, c INT"
)


def _server(old, new) -> BareClient:
    with tempfile.TemporaryDirectory() as folder:
        config = sources_file(Path(folder), old=old, new=new)
        return BareClient([*DBMCP, "--config", config, "--max-rows", 1000], environment())


def _compared(client: BareClient) -> list[dict]:
    return answered(client, "compare_schemas", source="old", other="new")["differences"]


def pairs(postgresql) -> None:
    """BENCH_SCHEMA_PAIRS names a file of JSON lines with `name`, `old`, `new` and `differs`, such as pgschema's cases.

    A pair counts if each object that is named is in its scripts, and is in a statement that only one of them has.
    """
    if not (path := os.environ.get("BENCH_SCHEMA_PAIRS")):
        return
    cases = [json.loads(line) for line in Path(path).read_text().splitlines()]
    old, new = postgresql.empty_database(), postgresql.empty_database()
    outcomes: dict[bool, list[bool]] = {True: [], False: []}
    with _server(old, new) as client:
        for case in cases:
            try:
                _load(old, case["old"])
                _load(new, case["new"])
            except Exception as error:
                remark(f"  {case['name']} does not load: {str(error).splitlines()[0]}")
                continue
            found = _compared(client)
            is_right = bool(found) == case["differs"] and all(_is_changed_in(each, case) for each in found)
            outcomes[case["differs"]].append(is_right)
            if not is_right or os.environ.get("BENCH_VERBOSE"):
                remark(f"  {case['name']}: {[' '.join(list(each.values())[:3]) for each in found]}")
    differing, same = outcomes[True], outcomes[False]
    is_met = sum(differing) >= _TARGET_SHARE * len(differing)
    report("Differing pairs with the right objects named", f"{sum(differing)} of {len(differing)}", "95%", is_met)
    report("Pairs that need no migration, with no difference", f"{sum(same)} of {len(same)}")


def _load(database, script: str) -> None:
    """Creates the roles that it names."""
    database.run("DROP SCHEMA IF EXISTS public CASCADE; CREATE SCHEMA public")
    for (schema,) in database.run("SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_|public$)'"):
        database.run(f'DROP SCHEMA "{schema}" CASCADE')
    while script.strip():
        try:
            database.run(script)
            return
        except Exception as error:
            if not (missing := re.match(r'role "(\w+)" does not exist', str(error))):
                raise
            database.run(f'CREATE ROLE "{missing[1]}"')


def _is_changed_in(difference: dict, case: dict) -> bool:
    old, new = ({" ".join(each.lower().split()) for each in case[side].split(";")} for side in ("old", "new"))
    words = set(re.findall(r"\w+", " ".join(old ^ new)))
    names = re.findall(r"\w+", difference["name"].lower())
    # A change inside a routine's body stands apart from its name, and a serial column names no sequence.
    is_routine = difference["type"] in ("function", "procedure") and difference["change"] == "changed"
    return is_routine or any(name in words or name.rpartition("_id_seq")[0] in words for name in names)


def large(_) -> None:
    """Comparing two large schemas, as the first call of a server, with its logins."""
    for engine in chosen("postgresql", "mariadb", "sqlite"):
        with ExitStack() as stack:
            old, new = _large(engine), _large(engine)
            new.run("ALTER TABLE t7 ADD more INTEGER")
            client = stack.enter_context(_server(old, new))
            found: list[dict] = []
            seconds = milliseconds(lambda: found.extend(_compared(client))) / 1000  # noqa: B023
            is_met = seconds < _TARGET_SECONDS and len(found) == 1
            report(f"{engine.name}: two schemas of {_TABLES} tables", f"{seconds:.2f} s", "under 3 s", is_met)


def _large(engine):
    database = engine.empty_database()
    with closing(engine.connect(database.name)) as connection:
        cursor = connection.cursor()
        if engine.name == "sqlite":
            cursor.execute("BEGIN")
        for number in range(_TABLES):
            key = f", FOREIGN KEY (parent) REFERENCES t{number - 1} (id)" if number % 10 else ""
            cursor.execute(f"CREATE TABLE t{number} ({_COLUMNS}{key})")
            cursor.execute(f"CREATE INDEX t{number}_by_day ON t{number} (day)")
        connection.commit()
    return database
