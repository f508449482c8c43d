"""The resolver tells what each name of a statement stands for, and what it does not know."""

import pytest
import sqlglot

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.visibility import Visibility
from dbmcp.drivers.duckdb.rules import RULES as DUCKDB
from dbmcp.drivers.postgresql.rules import RULES as POSTGRESQL
from dbmcp.plugin import Column, ServerInfo, Table
from dbmcp.sql.resolver import CatalogTables, resolve

COLUMNS = {"customer": "id name email", "sale": "id customer_id total", "vault": "secret", "buyer": "who spent"}
BUYER = "SELECT c.name, sum(s.total) FROM customer c JOIN sale s ON s.customer_id = c.id GROUP BY 1"


def resolved(sql, rules=POSTGRESQL, *, views=False, wary=False):
    tables = [
        Table(
            "shop", name, "view" if name == "buyer" else "table", columns=[Column(each, "") for each in names.split()]
        )
        for name, names in COLUMNS.items()
    ]
    policy = Visibility(deny=["vault"], mask=["customer.email"])
    catalog = Catalog(ServerInfo("1", "db", ["shop"]), tables, policy, str, rules.quote)
    definition = (lambda _: sqlglot.parse_one(BUYER)) if views else None
    return resolve(sqlglot.parse_one(sql, rules.dialect), CatalogTables(catalog, rules, definition), rules, wary=wary)


def stored(output):
    return " ".join(sorted(f"{each.table.name}.{each.column.name}" for each in output.origins))


@pytest.mark.parametrize(
    ("sql", "origins"),
    [
        ("SELECT NAME, c.id, lower(name) FROM db.shop.customer c", ["customer.name", "customer.id", ""]),
        ("SELECT b FROM (SELECT id, name FROM customer) t (a, b)", ["customer.name"]),
        ("WITH customer AS (SELECT total AS name FROM sale) SELECT name FROM customer", ["sale.total"]),
        ("WITH sale AS (SELECT total AS t FROM sale) SELECT * FROM sale", ["sale.total"]),
        ("SELECT id FROM customer UNION SELECT total FROM sale", ["customer.id sale.total"]),
        ("SELECT (SELECT name FROM sale) FROM customer", ["customer.name"]),
        ("SELECT (SELECT id FROM sale) FROM customer", ["sale.id"]),
        ("SELECT j.total FROM (customer c JOIN sale s ON true) j", ["sale.total"]),
        (
            "SELECT * FROM (SELECT name, id FROM customer) c JOIN (SELECT id FROM sale) s USING (id)",
            ["customer.id", "customer.name"],
        ),
        ("DELETE FROM sale s USING customer RETURNING s.id, name", ["sale.id", "customer.name"]),
        (
            "WITH RECURSIVE r (a, b) AS (SELECT id, total FROM sale UNION ALL SELECT b, b FROM r) SELECT * FROM r",
            ["sale.id sale.total", "sale.total"],
        ),
    ],
)
def test_each_column_has_every_origin(sql, origins):
    assert [stored(column) for column in resolved(sql).columns] == origins


def test_a_column_has_one_origin_only_if_it_can_show_nothing_else():
    both, one = resolved("SELECT id, name FROM customer UNION ALL SELECT 1, name FROM customer").columns
    assert (stored(both), both.origin, one.origin) == ("customer.id", None, None)
    (column,) = resolved("SELECT x FROM (SELECT email AS x FROM customer) t").columns
    assert (column.origin.column.name, column.masked) == ("email", "customer.email")


def test_what_is_unknown_or_hidden_is_said_and_not_raised():
    query = resolved("SELECT *, secret FROM vault, generate_series(1, 2) g")
    assert [(each.kind, each.certain) for each in query.relations] == [("missing", False), ("function", False)]
    assert [column.name for column in query.columns] == [None, None, "secret"]
    assert [column for _, column in query.references()] == [None]


def test_joins_have_their_kind_sides_and_equal_columns():
    query = resolved(
        "SELECT 1 FROM customer a LEFT JOIN sale s ON (s.customer_id = a.id AND (s.id = a.id OR true)) "
        "JOIN customer b USING (name), buyer WHERE who = b.name"
    )
    assert [(join.kind, len(join.left), join.right[0].name) for join in query.joins] == [
        ("left", 1, "s"),
        ("inner", 2, "b"),
        ("cross", 3, "buyer"),
    ]
    assert str(query.equalities()) == "[(<s.customer_id>, <a.id>), (<a.name>, <b.name>), (<buyer.who>, <b.name>)]"


def test_aggregates_and_groups_are_the_querys_own():
    query = resolved(
        "SELECT lower(name) n, id, count(*), sum(max(id)) FILTER (WHERE true) OVER (), (SELECT avg(total) FROM sale) "
        "FROM customer GROUP BY n, 2 HAVING min(id) > 0 ORDER BY n"
    )
    assert [each.sql() for each in query.aggregates] == ["COUNT(*)", "MAX(id)", "MIN(id)"]
    assert [each.sql() for each in query.groups] == ["LOWER(name)", "id"]
    assert query.term(query.node.args["order"].expressions[0]) is query.columns[0]


def test_a_view_is_looked_into_if_its_definition_is_given():
    sql = "SELECT a.who, b.who, a.spent FROM buyer a, buyer b"
    assert [stored(column) for column in resolved(sql).columns] == ["buyer.who", "buyer.who", "buyer.spent"]
    query = resolved(sql, views=True)
    assert [stored(column) for column in query.columns] == ["customer.name", "customer.name", ""]
    assert query.columns[0].origin is not query.columns[1].origin
    assert len(query.relations[0].query.aggregates) == 1


def test_the_walk_meets_each_query_once():
    query = resolved(
        "WITH w AS (SELECT id FROM sale) SELECT (SELECT 1 FROM w) FROM w JOIN (SELECT 1 UNION SELECT 2) u "
        "ON EXISTS (SELECT 1 FROM customer c WHERE c.id = w.id)"
    )
    met = [each.node for each in query.walk() if each.node.key == "select"]
    assert sorted(map(id, met)) == sorted(map(id, query.node.find_all(sqlglot.exp.Select)))
    ((inner, outer),) = query.subqueries()[0].equalities()
    assert (stored(inner), outer.relation) == ("customer.id", query.relations[0])


def test_a_wary_reading_knows_less():
    sql = "SELECT * REPLACE (1 AS id), unnest(total) FROM sale"
    assert [column.name for column in resolved(sql, DUCKDB).columns] == ["id", "customer_id", "total", ""]
    assert [column.name for column in resolved(sql, DUCKDB, wary=True).columns] == [None, None]
