"""Queries are built from parts whose use of masked and hidden things is known, and then run on real engines."""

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
