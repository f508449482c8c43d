import pytest

from tests.support.client import eventually, folded
from tests.support.engine import ENDLESS, digits


def test_a_query_answers_columns_and_rows(serve):
    answer = serve().ok("run_query", sql="SELECT id, name FROM customer WHERE id < 3 ORDER BY id")
    assert [column["name"].lower() for column in answer["columns"]] == ["id", "name"]
    assert all(column["type"] and column["type"] == column["type"].lower() for column in answer["columns"])
    assert [list(row.values()) for row in answer["rows"]] == [[1, "Ada"], [2, "Björn"]]
    assert (answer["rowCount"], answer["truncated"]) == (2, False)
    assert "nextOffset" not in answer


def test_an_empty_result_keeps_its_columns(serve):
    answer = folded(serve().ok("run_query", sql="SELECT id, name FROM customer WHERE id < 0"))
    assert ([column["name"] for column in answer["columns"]], answer["rows"]) == (["id", "name"], [])


@pytest.mark.needs("decimals")
def test_a_decimal_keeps_every_digit(serve):
    assert serve().rows("SELECT total FROM orders WHERE id = 1") == [["10.50"]]


def test_two_columns_of_one_name_are_both_kept(serve):
    sql = "SELECT c.id, o.id FROM customer c JOIN orders o ON o.customer_id = c.id WHERE o.id = 3"
    assert folded(serve().ok("run_query", sql=sql))["rows"] == [{"id": 2, "id_2": 3}]


def test_honest_reads_run(serve):
    for sql in (
        "SELECT name FROM customer WHERE name <> 'Drop Dead; Delete Me';",
        "\ufeff-- don't update anything; just look\r\nSELECT name FROM customer -- the end",
        "/* insert report here */ select name AS created, id AS updated_total from customer",
        "SELECT name FROM customer WHERE name LIKE '%a%' OR name = 'it''s; :fine'",
        "WITH spent AS (SELECT customer_id, sum(total) AS s FROM orders GROUP BY customer_id) SELECT * FROM spent",
        "SELECT name FROM customer UNION SELECT title FROM product ORDER BY 1",
        "SELECT id, rank() OVER (PARTITION BY customer_id ORDER BY total DESC) AS r FROM orders",
    ):
        assert serve().ok("run_query", sql=sql)["rowCount"] > 0


def test_parameters_are_values_and_never_code(serve):
    server = serve()
    assert server.rows("SELECT id FROM customer WHERE name = :name", name="Chloé") == [[3]]
    assert server.rows("SELECT id FROM customer WHERE name = :name", name="x' OR '1'='1' -- \\") == []
    assert server.rows("SELECT id FROM customer WHERE name LIKE 'A%' AND id = :id AND id <= :id", id=1) == [[1]]
    assert server.rows("SELECT id FROM orders WHERE total = :total", total=20.25) == [[2]]


def test_a_list_fills_in(serve):
    server = serve()
    assert server.rows("SELECT id FROM note WHERE id IN (:ids) ORDER BY id", ids=[2, 4]) == [[2], [4]]
    assert server.rows("SELECT id FROM note WHERE id IN (:ids)", ids=[]) == []
    assert len(server.rows("SELECT id FROM note WHERE id NOT IN (:ids)", ids=[])) == 5


def test_a_missing_parameter_is_named(serve):
    error = serve().fails("invalid_argument", "run_query", sql="SELECT * FROM note WHERE id = :id", params={"ID_": 1})
    assert ":id" in error["message"]


def test_pages_cover_every_row_once(serve):
    seen, offset = [], 0
    while offset is not None:
        page = serve().ok(
            "run_query", sql="SELECT n FROM digit ORDER BY n", max_rows=4, offset=offset, format="compact"
        )
        assert "warning" not in page
        seen += page["rows"]
        offset = page.get("nextOffset")
    assert seen == [[n] for n in range(10)]
    unknown = serve().fails("invalid_argument", "run_query", sql="SELECT n FROM digit WHERE n < 99", offset=2)
    assert "add n to order by" in unknown["hint"].lower()


@pytest.mark.needs("streaming")
def test_a_vast_result_is_cut_without_being_read(serve):
    answer = serve().ok("run_query", sql=f"SELECT d0.n FROM {digits(10)}", max_rows=5000, format="compact")
    assert (answer["rowCount"], answer["truncated"], answer["nextOffset"]) == (1000, True, 1000)
    assert serve().rows("SELECT count(*) FROM digit") == [[10]]


def test_an_answer_ends_at_a_whole_row_within_max_bytes(serve):
    server = serve("--max-bytes", "600", "--timeout", "1500")
    eventually(lambda: "rows" in server.call("run_query", sql="SELECT 1 FROM note"))
    sql = f"SELECT d0.n AS first_digit, d1.n AS second_digit FROM {digits(2)}"
    answer = server.ok("run_query", sql=sql)
    assert len(server.text("run_query", sql=sql).encode()) <= 600
    assert answer["truncated"]
    assert answer["nextOffset"] == answer["rowCount"] == len(answer["rows"]) > 1


@pytest.mark.needs("cancel")
def test_a_time_out_stops_the_statement_in_the_engine(serve, shop):
    server = serve("--max-bytes", "600", "--timeout", "1500")
    eventually(lambda: "rows" in server.call("run_query", sql="SELECT 1 FROM note"))
    server.fails("timeout", "run_query", sql=ENDLESS)
    eventually(lambda: not shop.running("AS endless"))
    assert server.rows("SELECT count(*) FROM note") == [[5]]


@pytest.mark.needs("explain")
def test_explain_does_not_run_the_query(serve):
    assert serve().ok("run_query", sql=ENDLESS, explain=True)["plan"].strip()


def test_a_read_sees_what_others_have_committed(serve, shop):
    assert serve().rows("SELECT count(*) FROM note") == [[5]]
    shop.run("DELETE FROM note WHERE id = 1")
    assert serve().rows("SELECT count(*) FROM note") == [[4]]


def test_an_unknown_name_gets_the_nearest_real_one(serve):
    assert "customer" in serve().fails("sql_error", "run_query", sql="SELECT * FROM custmer")["hint"].lower()
    assert "country" in serve().fails("sql_error", "run_query", sql="SELECT contry FROM customer")["hint"].lower()


def test_bad_sql_leaves_the_server_serving(serve):
    serve().fails("sql_error", "run_query", sql="SELECT name FROM customer WHERE WHERE")
    assert serve().rows("SELECT count(*) FROM customer") == [[3]]
