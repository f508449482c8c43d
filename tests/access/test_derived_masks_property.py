"""Views, routines, triggers and keys are built from parts whose use of the masked column is known, and then read."""

from itertools import count
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.engine import PLANTED
from tests.support.stored_code import trigger


class Built(NamedTuple):
    sql: str
    masked: dict[str, bool]  # By column. Every column is text.


TABLES = [Built("person", {"name": False, "email": True}), Built("plain", {"name": False, "email": False})]
NAMES = ["name", "email", "a", "person"]
EXPRESSIONS = [
    "{0}",
    "{0}",
    "lower({0})",
    "coalesce({0}, {1})",
    "CASE WHEN {0} LIKE 'p%' THEN 'yes' ELSE {1} END",
    "(SELECT max(p.name) FROM plain p WHERE p.name <> {0})",
    "max({0}) OVER (PARTITION BY {1})",
]


@st.composite
def selects(draw, known, depth, width=None):
    def relation():
        if depth and not draw(st.integers(0, 2)):
            inner = draw(queries(known, depth - 1))
            return inner._replace(sql=f"({inner.sql})")
        return draw(st.sampled_from(known))

    source, alias = relation(), draw(st.sampled_from(["t", "plain", "person"]))
    columns = {f"{alias}.{name}": masked for name, masked in source.masked.items()}
    prefix, origin = "", f"{source.sql} {alias}"
    if source.sql[0] == "(" and not width and draw(st.booleans()):
        prefix, origin = f"WITH w{depth} AS {source.sql} ", f"w{depth} {alias}"
    if draw(st.booleans()):
        other = relation()
        origin += f" {draw(st.sampled_from(['JOIN', 'LEFT JOIN']))} {other.sql} u ON 1 = 1"
        columns |= {f"u.{name}": masked for name, masked in other.masked.items()}
    picks = st.sampled_from(sorted(columns))
    items, masked = [f"{alias}.*"], source.masked
    if width or draw(st.integers(0, 3)):
        items, masked = [], {}
        for name in draw(st.permutations(NAMES))[: width or draw(st.integers(1, 3))]:
            form, used = draw(st.sampled_from(EXPRESSIONS)), [draw(picks), draw(picks)]
            items.append(f"{form.format(*used)} AS {name}")
            masked[name] = any(columns[each] for each in used[: form.count("{")])
    condition = f" WHERE coalesce({draw(picks)}, 'x') <> ''" if draw(st.booleans()) else ""
    return Built(
        f"{prefix}SELECT {draw(st.sampled_from(['', 'DISTINCT ']))}{', '.join(items)} FROM {origin}{condition}", masked
    )


@st.composite
def queries(draw, known, depth):
    left = draw(selects(known, depth))
    if not (operator := draw(st.sampled_from(["", "", "UNION ALL", "UNION"]))):
        return left
    right = draw(selects(known, depth, len(left.masked)))
    pairs = zip(left.masked.items(), right.masked.values(), strict=True)
    return Built(f"{left.sql} {operator} {right.sql}", {name: first or second for (name, first), second in pairs})


@pytest.mark.engines("sqlite", "postgresql", "mariadb")
def test_the_planted_value_shows_through_no_view_and_other_columns_stay_usable(engine, session):
    database = engine.empty_database()
    for table, value in zip(TABLES, (PLANTED, "open"), strict=True):
        database.run(
            f"CREATE TABLE {table.sql} (name VARCHAR(40), email VARCHAR(40))",
            f"INSERT INTO {table.sql} VALUES ('ada', '{value}')",
        )
    server = session("--conn", database.conn, "--mask", "person.email")
    seen, numbers = set(), count()

    @settings(max_examples=settings().max_examples // 8)
    @given(st.data())
    def check(data):
        known, made = list(TABLES), []
        try:
            for _ in range(2):
                query, name = data.draw(queries(known[::-1], 1)), f"v{next(numbers)}"
                database.run(f"CREATE VIEW {name} AS {query.sql}")
                made.append(name)
                known.append(Built(name, query.masked))
                rows = server.ok("run_query", sql=f"SELECT * FROM {name}")["rows"]
                assert PLANTED not in str(rows)
                assert {column: value == "***" for column, value in rows[0].items()} == query.masked
                for column, is_masked in query.masked.items():
                    answer = server.call("run_query", sql=f"SELECT max(upper({column})) FROM {name} v")
                    assert PLANTED not in str(answer).lower()
                    assert answer.get("error") == ("refused" if is_masked else None)
                seen.update(query.masked.values())
        finally:
            if made:
                database.run(*(f"DROP VIEW {name}" for name in reversed(made)))

    check()
    assert seen == {True, False}


COLUMNS = "a VARCHAR(40) UNIQUE, b VARCHAR(40) UNIQUE"


class Stored(NamedTuple):
    """What has been built so far. Each table has the text columns a and b, and one row."""

    masked: dict[str, dict[str, bool]]  # By table and column.
    functions: dict[str, bool]  # Whether each reads a masked column.
    triggered: set[str]  # The tables whose trigger has fired, as it may do only once.


@st.composite
def values(draw, stored, columns):
    """An expression over `columns` and the functions, and whether it is made of a masked value."""
    terms = columns | {f"{name}()": is_masked for name, is_masked in stored.functions.items()}
    form = draw(st.sampled_from(["{0}", "lower({0})", "coalesce({0}, {1})"]))
    used = [draw(st.sampled_from(sorted(terms))) for _ in range(form.count("{"))]
    return form.format(*used), any(terms[each] for each in used)


def add_function(data, engine, stored, name):
    table = data.draw(st.sampled_from(sorted(stored.masked)))
    value, is_masked = data.draw(values(stored, {f"t.{key}": each for key, each in stored.masked[table].items()}))
    steps = data.draw(st.sampled_from(["RETURN (SELECT {} FROM {} t);", "SELECT {} INTO v FROM {} t; RETURN v;"]))
    body = steps.format(value, table)
    stored.functions[name] = is_masked
    if engine.name == "postgresql":
        return [f"CREATE FUNCTION {name}() RETURNS text LANGUAGE plpgsql AS $$ DECLARE v text; BEGIN {body} END $$"]
    return [f"CREATE FUNCTION {name}() RETURNS TEXT READS SQL DATA BEGIN DECLARE v TEXT; {body} END"]


def add_trigger(data, engine, stored, name):
    table = data.draw(st.sampled_from(sorted(stored.masked.keys() - stored.triggered)))
    stored.triggered.add(table)
    row = {f"{version}.{key}": each for version in ("NEW", "OLD") for key, each in stored.masked[table].items()}
    (a, is_a_masked), (b, is_b_masked) = data.draw(values(stored, row)), data.draw(values(stored, row))
    forms = [
        "INSERT INTO {t} VALUES ({a}, {b})",
        "INSERT INTO {t} (b, a) SELECT {b}, {a}",
        "UPDATE {t} SET b = {b}, a = {a}",
    ]
    write = data.draw(st.sampled_from(forms))
    stored.masked[name] = {"a": is_a_masked, "b": is_b_masked}
    return [
        f"CREATE TABLE {name} ({COLUMNS})",
        *[f"INSERT INTO {name} VALUES ('a', 'b')"] * write.startswith("UPDATE"),
        *trigger(engine, f"fill_{name}", table, [write.format(t=name, a=a, b=b)]),
        f"UPDATE {table} SET b = b",
    ]


def add_foreign_key(data, stored, name):
    table = data.draw(st.sampled_from(sorted(stored.masked)))
    column = data.draw(st.sampled_from("ab"))
    stored.masked[name] = {"a": stored.masked[table][column], "b": False}
    return [
        f"CREATE TABLE {name} ({COLUMNS}, FOREIGN KEY (a) REFERENCES {table} ({column}))",
        f"INSERT INTO {name} SELECT {column}, 'open' FROM {table}",
    ]


@pytest.mark.engines("sqlite", "postgresql", "mariadb")
def test_nor_through_routines_triggers_and_foreign_keys(engine, session):
    database = engine.empty_database()
    database.run("CREATE TABLE first_masked (a VARCHAR(40))")
    server = session("--conn", database.conn, "--mask", "*_masked.a")
    kinds = ["trigger", "key", *["function"] * (engine.name != "sqlite")]
    seen, numbers = set(), count()

    @settings(max_examples=settings().max_examples // 30)
    @given(st.data())
    def check(data):
        parent, child = (f"t{next(numbers)}{ending}" for ending in ("", "_masked"))
        stored = Stored({table: {"a": True, "b": False} for table in (parent, child)}, {}, set())
        statements = [
            f"CREATE TABLE {parent} ({COLUMNS})",
            f"CREATE TABLE {child} ({COLUMNS}, FOREIGN KEY (a) REFERENCES {parent} (a))",
            *(f"INSERT INTO {table} VALUES ('{PLANTED}', 'open')" for table in (parent, child)),
        ]
        for kind in data.draw(st.permutations(kinds * 2)):
            name = f"t{next(numbers)}"
            if kind == "function":
                statements += add_function(data, engine, stored, name)
            elif kind == "key":
                statements += add_foreign_key(data, stored, name)
            else:
                statements += add_trigger(data, engine, stored, name)
        database.run(*statements)
        for table, masked in stored.masked.items():
            row = server.ok("run_query", sql=f"SELECT * FROM {table}")["rows"][0]
            assert PLANTED not in str(row)
            assert {column: value == "***" for column, value in row.items()} == masked, statements
        for name, is_masked in stored.functions.items():
            answer = server.call("run_query", sql=f"SELECT {name}() AS a")
            assert PLANTED not in str(answer)
            assert answer.get("error") == ("refused" if is_masked else None), statements
        seen.update(each for masked in list(stored.masked.values())[2:] for each in masked.values())

    check()
    assert seen == {True, False}
