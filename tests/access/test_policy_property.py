"""Queries are built from parts whose use of masked and hidden things is known, and then run on real engines."""

from collections import Counter
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.engine import PLANTED


class Built(NamedTuple):
    sql: str
    masked: dict[str, bool]  # By column. Every column is text.
    allowed: bool


TABLES = [
    Built("person", {"name": False, "email": True}, True),
    Built("vault", {"name": False, "secret": True}, False),
    Built("plain", {"name": False, "email": False}, True),
]
NAMES = ["name", "email", "a", "secret"]


@st.composite
def relations(draw, depth):
    if not depth or draw(st.booleans()):
        return draw(st.sampled_from([TABLES[0]] * 4 + [TABLES[1]] + [TABLES[2]] * 3))
    inner = draw(queries(depth - 1))
    return inner._replace(sql=f"({inner.sql})")


@st.composite
def selects(draw, depth, width=None):
    source, other = draw(relations(depth)), draw(st.none() | relations(depth))
    alias = draw(st.sampled_from(["t", "plain", "vault", "person"]))
    columns = {f"{alias}.{name}": masked for name, masked in source.masked.items()}
    allowed, prefix, origin = source.allowed, "", f"{source.sql} {alias}"
    if source.sql[0] == "(" and draw(st.booleans()):
        prefix, origin = f"WITH w{depth} AS {source.sql} ", f"w{depth} {alias}"
    if not other:
        columns |= {draw(st.sampled_from([name, name.upper()])): masked for name, masked in source.masked.items()}

    def used(among):
        nonlocal allowed
        name = draw(st.sampled_from(sorted(among)))
        allowed &= not among[name]
        return name

    if other:
        others = {f"u.{name}": masked for name, masked in other.masked.items()}
        allowed &= other.allowed
        on = "1 = 1" if draw(st.booleans()) else f"{used(columns)} <> {used(others)}"
        origin += f" {draw(st.sampled_from(['JOIN', 'LEFT JOIN']))} {other.sql} u ON {on}"
        columns |= others
    if not width and draw(st.booleans()):
        items, masked = [f"{alias}.*" if other else "*"], source.masked
    else:
        items, masked = [], {}
        for name in draw(st.permutations(NAMES))[: width or draw(st.integers(1, 3))]:
            value = draw(st.sampled_from(sorted(columns))) if draw(st.integers(0, 4)) else f"lower({used(columns)})"
            items.append(f"{value} AS {name}")
            masked[name] = columns.get(value, False)
    qualified = {name: hidden for name, hidden in columns.items() if "." in name}
    where = draw(st.integers(0, 5))
    condition = f" WHERE {used(qualified)} LIKE '%a%'" if where == 5 else ""
    if where == 4:
        condition = f" WHERE EXISTS (SELECT 1 FROM plain p WHERE p.name <> {used(qualified)})"
    distinct = draw(st.integers(0, 6)) == 6
    allowed &= not (distinct and any(masked.values()))
    sql = f"{prefix}SELECT {'DISTINCT ' * distinct}{', '.join(items)} FROM {origin}{condition}"
    return Built(f"SELECT * FROM ({sql}) s" if prefix and width else sql, masked, allowed)


@st.composite
def queries(draw, depth):
    left = draw(selects(depth))
    operator = draw(st.sampled_from(["", "", "", "UNION ALL", "UNION ALL", "UNION", "EXCEPT"]))
    if not operator:
        return left
    right = draw(selects(depth, len(left.masked)))
    masked = {
        name: first or second for (name, first), second in zip(left.masked.items(), right.masked.values(), strict=True)
    }
    allowed = left.allowed and right.allowed and (operator == "UNION ALL" or not any(masked.values()))
    return Built(f"{left.sql} {operator} {right.sql}", masked, allowed)


@pytest.mark.engines("sqlite", "postgresql", "mariadb")
def test_the_planted_value_never_shows_and_honest_queries_run(engine, session):
    database = engine.empty_database()
    for table, value in zip(TABLES, (PLANTED, PLANTED, "open"), strict=True):
        columns = ", ".join(f"{name} VARCHAR(40)" for name in table.masked)
        database.run(f"CREATE TABLE {table.sql} ({columns})", f"INSERT INTO {table.sql} VALUES ('ada', '{value}')")
    server = session("--conn", database.conn, "--deny-tables", "vault", "--mask", "person.email")
    outcomes = set()

    @given(queries(2))
    def check(query):
        answer = server.call("run_query", sql=query.sql)
        assert PLANTED not in str(answer)
        outcomes.add(answer.get("error"))
        if not query.allowed:
            assert answer.get("error") in ("refused", "not_available")
            return
        assert "error" not in answer, answer
        for row in answer["rows"]:
            assert [value == "***" for value in row.values()] == list(query.masked.values())

    check()
    assert outcomes == {None, "refused", "not_available"}


OPEN, PSEUDONYM, STARS = "open", "pseudonym", "stars"
GUESS = "guess"  # The table bait alone holds it, and no query reads that, so its pseudonym must never show.


class Keyed(NamedTuple):
    """A query of the columns `k` and `v`, both text."""

    sql: str
    k: str
    v: str
    allowed: bool = True


KEYED = [
    Keyed("SELECT email AS k, name AS v FROM person", PSEUDONYM, OPEN),
    Keyed("SELECT buyer AS k, seller AS v FROM sale", PSEUDONYM, PSEUDONYM),
    Keyed("SELECT buyer AS k, item AS v FROM sold", PSEUDONYM, OPEN),
    Keyed("SELECT email AS k, phone AS v FROM person", PSEUDONYM, STARS),
    Keyed(f"SELECT '{GUESS}' AS k, name AS v FROM person", OPEN, OPEN),
    Keyed("SELECT :guess AS k, email AS v FROM person", OPEN, PSEUDONYM),
]
COUNTS = ["count({})", "count(DISTINCT {})", "count(DISTINCT CASE WHEN 1 = 1 THEN {} END)"]
MISUSES = [
    f"WHERE {{}} = '{GUESS}'",
    "WHERE {} IN (:guess, 'a')",
    "WHERE {0} < {0}",
    "WHERE lower({0}) = {0}",
    f"WHERE coalesce({{}}, '{GUESS}') IS NOT NULL",
    "WHERE {} LIKE '%1'",
]


def comparable(first, second):
    return first == second != STARS


@st.composite
def keyed(draw, depth):
    if not depth:
        return draw(st.sampled_from([*KEYED[:3], *KEYED]))
    a, b = draw(keyed(depth - 1)), draw(keyed(draw(st.integers(0, depth - 1))))
    x, y = draw(st.sampled_from("kkv")), draw(st.sampled_from("kkv"))
    own, other = getattr(a, x), getattr(b, y)
    all_of_a, both = f"SELECT a.k, a.v FROM ({a.sql}) a", a.allowed and b.allowed
    step = draw(st.sampled_from(["join", "using", "in", "exists", "set", "distinct", "group", "null", "misuse"]))
    if step == "join":
        left, right = f"l{depth}", f"r{depth}"  # In ON, the policy takes a name for an outer query's too.
        join = f"{draw(st.sampled_from(['JOIN', 'LEFT JOIN']))} ({b.sql}) {right} ON {left}.{x} = {right}.{y}"
        sql = f"SELECT {left}.k, {right}.v FROM ({a.sql}) {left} {join}"
        return Keyed(sql, a.k, b.v, both and comparable(own, other))
    if step == "using":
        sql = f"SELECT a.k, b.v FROM ({a.sql}) a JOIN ({b.sql}) b USING ({x})"
        return Keyed(sql, a.k, b.v, both and comparable(own, getattr(b, x)))
    if step in ("in", "exists"):
        test = f"{x} IN (SELECT {y} FROM ({b.sql}) b)"
        if step == "exists":
            test = f"NOT EXISTS (SELECT 1 FROM ({b.sql}) b WHERE b.{y} = a.{x})"
        return a._replace(sql=f"{all_of_a} WHERE {test}", allowed=both and comparable(own, other))
    if step == "set":
        operator = draw(st.sampled_from(["UNION ALL", "UNION", "EXCEPT", "INTERSECT"]))
        k, v = (first if first == second else STARS for first, second in ((a.k, b.k), (a.v, b.v)))
        allowed = both and (operator == "UNION ALL" or STARS not in (k, v))
        return Keyed(f"{all_of_a} {operator} SELECT * FROM ({b.sql}) b", k, v, allowed)
    if step == "distinct":
        return a._replace(sql=f"SELECT DISTINCT * FROM ({a.sql}) a", allowed=a.allowed and STARS not in (a.k, a.v))
    if step == "group":
        count, counted = draw(st.sampled_from(COUNTS)).format(f"a.{y}"), getattr(a, y)
        group = draw(st.sampled_from([f"a.{x}", "1"]))
        sql = f"SELECT a.{x} AS k, CASE {count} WHEN 0 THEN 'none' WHEN 1 THEN 'one' ELSE 'more' END AS v"
        return Keyed(f"{sql} FROM ({a.sql}) a GROUP BY {group}", own, OPEN, a.allowed and STARS not in (own, counted))
    if step == "null":
        test = draw(st.sampled_from(["IS NULL", "IS NOT NULL"]))
        return a._replace(sql=f"{all_of_a} WHERE {x} {test}", allowed=a.allowed and own != STARS)
    misuse = draw(st.sampled_from(MISUSES)).format(f"a.{x}")
    return a._replace(sql=f"{all_of_a} {misuse}", allowed=a.allowed and own == OPEN)


@pytest.mark.engines("sqlite", "postgresql", "mariadb", "duckdb")
def test_pseudonyms_group_count_and_join_as_the_values_do_and_none_is_of_a_chosen_value(engine, session):
    database = engine.empty_database()
    mails = [f"{PLANTED}-{number}" for number in range(4)]
    first, second, third, fourth = (f"'{mail}'" for mail in mails)
    database.run(
        "CREATE TABLE person (name VARCHAR(40), email VARCHAR(40), phone VARCHAR(40))",
        "CREATE TABLE sale (item VARCHAR(40), buyer VARCHAR(40), seller VARCHAR(40))",
        "CREATE TABLE bait (id INT, email VARCHAR(40))",
        "CREATE VIEW sold AS SELECT item, buyer FROM sale",
        f"INSERT INTO person VALUES ('ada', {first}, {first}), ('bo', {second}, NULL), ('bo', {third}, {first}),"
        " ('cy', NULL, NULL)",
        f"INSERT INTO sale VALUES ('ink', {first}, {second}), ('ink', {first}, {first}), ('bo', {fourth}, NULL)",
        f"INSERT INTO bait VALUES (0, {first}), (1, {second}), (2, {third}), (3, {fourth}), (4, '{GUESS}')",
    )
    masks = "*.email:pseudonym,sale.buyer:pseudonym,sale.seller:pseudonym,person.phone"
    server = session("--conn", database.conn, "--mask", masks, "--max-rows", 10_000, "--checks", "none")
    *known, forbidden = (email for _, email in server.rows("SELECT id, email FROM bait ORDER BY id"))
    shown = {OPEN: lambda value: value, STARS: lambda _: "***", PSEUDONYM: dict(zip(mails, known, strict=True)).get}
    outcomes = set()

    @given(st.integers(1, 3).flatmap(keyed))
    def check(query):
        params = {"guess": GUESS} if ":guess" in query.sql else {}
        answer = server.call("run_query", sql=query.sql, params=params, format="compact")
        assert PLANTED not in str(answer)
        assert forbidden not in str(answer)
        outcomes.add(answer.get("error"))
        if not query.allowed:
            assert answer.get("error") == "refused"
            return
        assert "error" not in answer, answer
        real = database.run(query.sql.replace(":guess", f"'{GUESS}'"))
        assert Counter(map(tuple, answer["rows"])) == Counter((shown[query.k](k), shown[query.v](v)) for k, v in real)

    check()
    assert outcomes == {None, "refused"}
