"""fan_out against brute force, on schemas, rows, joins and aggregates that a seed makes."""

import random
from collections import Counter
from itertools import product
from typing import NamedTuple

import pytest

from tests.checks.test_kinds import checks_of, confirmed

SCHEMAS, QUERIES = 8, 25
COLUMNS = ("id", "up", "amount", "tag")


class Table(NamedTuple):
    name: str
    parent: int | None  # The place of the table that `up` refers to.
    rows: list[dict]


class Case(NamedTuple):
    tables: list[Table]  # Each after its parent.
    outer: set[str]  # Those that a LEFT JOIN brings in.
    function: str
    measured: list[str]  # The tables whose amounts are multiplied.
    tag_of: str | None  # WHERE its tag is 0.
    group: str | None  # GROUP BY its tag.


def make_tables(chance, prefix):
    tables = []
    for place in range(chance.randint(2, 4)):
        parent = chance.randrange(place) if place else None
        ids = [row["id"] for row in tables[parent].rows] if place else [None]
        count = chance.randint(1, 5)
        ups = (
            chance.sample(ids, min(count, len(ids)))
            if place and chance.random() < 0.4
            else chance.choices(ids, k=count)
        )
        rows = [
            {"id": id, "up": up, "amount": chance.choice((1, 2, 2, 5, None)), "tag": chance.randrange(2)}
            for id, up in enumerate(ups, 1)
        ]
        tables.append(Table(f"{prefix}_{place}", parent, rows))
    return tables


def statements_for(tables, chance):
    has_keys = chance.random() < 0.6
    for table in tables:
        key = " PRIMARY KEY" if has_keys else ""
        refers = f" REFERENCES {tables[table.parent].name} (id)" if has_keys and table.parent is not None else ""
        yield f"CREATE TABLE {table.name} (id INTEGER{key}, up INTEGER{refers}, amount INTEGER, tag INTEGER)"
        values = ", ".join(str(tuple(row.values())).replace("None", "NULL") for row in table.rows)
        yield f"INSERT INTO {table.name} VALUES {values}"


def make_case(tables, chance):
    tables = tables[: chance.randint(2, len(tables))]
    names = [table.name for table in tables]
    return Case(
        tables,
        {name for name in names[1:] if chance.random() < 0.3},
        chance.choice(("sum", "avg", "count")),
        chance.sample(names, chance.choice((1, 1, 1, 2))),
        chance.choice([None, None, *names]),
        chance.choice([None, None, *names]),
    )


def joined_rows(case):
    """Each is a row, or None, for each table."""
    first, *others = case.tables
    rows = [{first.name: row} for row in first.rows]
    for table in others:
        parent, extended = case.tables[table.parent].name, []
        for row in rows:
            matches = [own for own in table.rows if row[parent] and own["up"] == row[parent]["id"]]
            extended += [row | {table.name: own} for own in matches or ([None] if table.name in case.outer else [])]
        rows = extended
    return [row for row in rows if not case.tag_of or (row[case.tag_of] or {}).get("tag") == 0]


def rows_repeat(case):
    taken = Counter()
    for row in joined_rows(case):
        own = [row[name] for name in case.measured]
        if all(each and each["amount"] is not None for each in own):
            group = (row[case.group] or {}).get("tag") if case.group else None
            taken[group, *(each["id"] for each in own)] += 1
    return max(taken.values(), default=0) > 1


def sql_of(case, form):
    first, *others = case.tables
    source = first.name
    for table in others:
        side = "LEFT " if table.name in case.outer else ""
        source += f" {side}JOIN {table.name} ON {table.name}.up = {case.tables[table.parent].name}.id"
    names = [f"{table.name}.{column}" for table, column in product(case.tables, COLUMNS)]
    inner = f"SELECT {', '.join(f'{name} AS {name.replace(chr(46), chr(95))}' for name in names)} FROM {source}"
    dot = "." if form == "flat" else "_"
    sql = f"SELECT {case.function}({' * '.join(f'{name}{dot}amount' for name in case.measured)}) FROM "
    sql += {"flat": source, "subquery": f"({inner}) joined", "with": "joined"}[form]
    if case.tag_of:
        sql += f" WHERE {case.tag_of}{dot}tag = 0"
    if case.group:
        sql += f" GROUP BY {case.group}{dot}tag"
    return f"WITH joined AS ({inner}) {sql}" if form == "with" else sql


@pytest.mark.engines("sqlite", "postgresql", "mariadb")
def test_it_is_reported_just_where_rows_repeat(engine, session):
    chance, database = random.Random(24), engine.empty_database()
    schemas = [make_tables(chance, f"t{number}") for number in range(SCHEMAS)]
    database.run(*(statement for tables in schemas for statement in statements_for(tables, chance)))
    server = session("--conn", database.conn, "--checks", "fan_out")
    outcomes = Counter()
    for tables, _ in product(schemas, range(QUERIES)):
        case = make_case(tables, chance)
        sql, repeats = sql_of(case, chance.choice(("flat", "subquery", "with"))), rows_repeat(case)
        checks = confirmed(server, sql) if repeats else checks_of(server, sql)
        assert any("confirmed" not in check for check in checks) == repeats, (sql, case.tables)
        outcomes[repeats] += 1
    assert min(outcomes[True], outcomes[False]) > 30
