"""A small store whose rows invite each mistake, and the queries that make and avoid them."""

import re

SCHEMA = [
    "CREATE TABLE client (id INTEGER NOT NULL PRIMARY KEY, name VARCHAR(20) NOT NULL, country VARCHAR(20),"
    " region VARCHAR(20), credit INTEGER, referrer_id INTEGER)",
    "CREATE TABLE product (id INTEGER NOT NULL PRIMARY KEY, title VARCHAR(20), price DECIMAL(10,2), stock INTEGER)",
    "CREATE TABLE sale (id INTEGER NOT NULL PRIMARY KEY, client_id INTEGER NOT NULL, freight INTEGER,"
    " country VARCHAR(20), sold_at TIMESTAMP, due DATE, FOREIGN KEY (client_id) REFERENCES client (id))",
    "CREATE TABLE line (sale_id INTEGER NOT NULL, product_id INTEGER NOT NULL, quantity INTEGER, discount REAL,"
    " PRIMARY KEY (sale_id, product_id), FOREIGN KEY (sale_id) REFERENCES sale (id),"
    " FOREIGN KEY (product_id) REFERENCES product (id))",
    "CREATE TABLE payment (id INTEGER NOT NULL PRIMARY KEY, sale_id INTEGER NOT NULL, amount INTEGER,"
    " ratio DOUBLE PRECISION, FOREIGN KEY (sale_id) REFERENCES sale (id))",
    "CREATE TABLE account (id INTEGER NOT NULL PRIMARY KEY, fee INTEGER, deleted_at DATE)",
    "CREATE TABLE seat (id INTEGER NOT NULL PRIMARY KEY, account_id INTEGER, is_deleted BOOLEAN)",
    "CREATE TABLE patch (id INTEGER NOT NULL PRIMARY KEY, deleted INTEGER)",
]
VIEWS = [
    "CREATE VIEW sold AS SELECT s.id, s.freight, l.quantity FROM sale s JOIN line l ON l.sale_id = s.id",
    "CREATE VIEW renamed (shipping, pieces) AS SELECT freight, quantity FROM sold",
    "CREATE VIEW line_sum AS SELECT sale_id, sum(quantity) AS pieces FROM line GROUP BY sale_id",
    "CREATE VIEW live_account AS SELECT id, fee FROM account WHERE deleted_at IS NULL",
    "CREATE VIEW any_account AS SELECT id, fee, deleted_at FROM account",
]
ROWS = {
    "client": [
        "1, 'Ada', 'Norway', 'West', 100, NULL",
        "2, 'Bram', 'USA', NULL, 100, 1",
        "3, 'Cleo', 'USA', 'East', 70, 1",
        "4, 'Dara', 'Germany', NULL, 30, 2",
    ],
    "product": ["1, 'Lamp', 10.50, 0", "2, 'Stool', 20.25, 0", "3, 'Tray', 5.75, 9"],
    "sale": [
        "1, 1, 10, 'Norway', '2024-07-01 09:00:00', '2024-07-31'",
        "2, 1, 10, 'USA', '2024-07-31 14:30:00', '2024-07-31'",
        "3, 2, 25, 'USA', '2024-08-02 08:00:00', '2024-08-30'",
        "4, 3, 7, 'USA', '2024-08-03 08:00:00', '2024-08-30'",
    ],
    "line": ["1, 1, 2, 0.15", "1, 2, 1, 0.25", "2, 1, 5, 0.15", "2, 3, 1, 0", "3, 1, 4, 0", "4, 2, 3, 0"],
    "payment": ["1, 1, 5, 0.30000000000000004e0", "2, 1, 6, 0.15", "3, 2, 9, 0.3001", "4, 3, 1, 0.5"],
    "account": ["1, 5, NULL", "2, 7, '2024-01-01'", "3, 9, NULL"],
    "seat": ["1, 1, FALSE", "2, 1, TRUE", "3, 2, FALSE"],
    "patch": ["1, 1", "2, 40"],
}

_LINES = "sale s JOIN line l ON l.sale_id = s.id"
_SALES = "client c JOIN sale s ON s.client_id = c.id"
_ANY_SALES = "client c LEFT JOIN sale s ON s.client_id = c.id"
_WITH_LINES = "FROM sale s WHERE EXISTS (SELECT 1 FROM line l WHERE l.sale_id = s.id)"

# By kind: a query with the mistake, a part of its message, and the query as that message's advice has it.
TRAPS = {
    "fan_out": [
        (
            f"SELECT sum(s.freight) FROM {_LINES}",
            "gives 72, where each row once gives 52",
            f"SELECT sum(s.freight) {_WITH_LINES}",
        ),
        (
            f"SELECT s.country, sum(s.freight), sum(l.quantity) FROM {_LINES} GROUP BY 1",
            "Aggregate line in a subquery",
            "SELECT s.country, sum(s.freight), sum(l.pieces) FROM sale s JOIN"
            " (SELECT sale_id, sum(quantity) AS pieces FROM line GROUP BY sale_id) l ON l.sale_id = s.id GROUP BY 1",
        ),
        (f"SELECT count(c.id) FROM {_SALES}", "3 rows of client into 4", f"SELECT count(DISTINCT c.id) FROM {_SALES}"),
        ("SELECT avg(freight * 1.0) FROM sale, line WHERE sale_id = id", "gives 12, where each row once gives 13", ""),
        (f"WITH w AS (SELECT s.*, l.quantity FROM {_LINES}) SELECT sum(freight) FROM w", "gives 72", ""),
        (
            f"WITH w (a) AS (SELECT freight * 2 FROM {_LINES}), v AS (SELECT * FROM w) SELECT sum(a) FROM v",
            "gives 144",
            "",
        ),
        (f"SELECT sum(f) FROM (SELECT f FROM (SELECT s.freight AS f FROM {_LINES}) a) b", "gives 72", ""),
        ("SELECT sum(freight) FROM sold", "gives 72", "SELECT sum(freight) FROM sale JOIN line_sum ON sale_id = id"),
        ("SELECT sum(shipping) FROM renamed", "gives 72", ""),
        (
            "SELECT sum(t.pieces) FROM line_sum t JOIN payment p ON p.sale_id = t.sale_id",
            "gives 16, where each row once gives 13",
            "",
        ),
        ("SELECT sum(amount) FROM payment JOIN line USING (sale_id)", "gives 41, where each row once gives 21", ""),
        (
            "SELECT count(*) FROM sale s JOIN payment p ON p.sale_id = s.id JOIN line l ON l.sale_id = s.id",
            "7 combinations",
            "",
        ),
        (
            f"SELECT sum(CASE WHEN l.quantity < 3 THEN s.freight ELSE 0 END) FROM {_LINES}",
            "gives 30, where each row once gives 20",
            "",
        ),
        (
            f"SELECT c.name, (SELECT sum(s.freight) FROM {_LINES} WHERE s.client_id = c.id) FROM client c",
            "gives 72",
            "",
        ),
        (f"SELECT s.country FROM {_LINES} GROUP BY s.country HAVING sum(s.freight) > :least", "gives 72", ""),
        (f"SELECT sum(c.credit) FROM {_ANY_SALES}", "gives 400, where each row once gives 300", ""),
        (f"SELECT s.id, sum(s.freight) OVER (PARTITION BY s.country) FROM {_LINES}", "gives 72", ""),
        (
            f"SELECT sum(freight) FROM (SELECT s.id, s.freight, l.product_id FROM {_LINES} GROUP BY 1, 2, 3) g",
            "gives 72",
            f"SELECT sum(freight) FROM (SELECT s.id, s.freight FROM {_LINES} GROUP BY 1, 2) g",
        ),
    ],
    "null_logic": [
        ("SELECT CASE WHEN region = NULL THEN 1 END FROM client", "misses 2 rows", ""),
        ("SELECT name FROM client WHERE region IN ('West', NULL)", "misses 2 rows", ""),
        ("SELECT name FROM client WHERE region <> country", "drops 2 rows", ""),
        (
            "SELECT name FROM client WHERE id NOT IN (SELECT referrer_id FROM client)",
            "misses 2 rows",
            "SELECT name FROM client WHERE id NOT IN (SELECT referrer_id FROM client WHERE referrer_id IS NOT NULL)",
        ),
        (
            "SELECT name FROM client WHERE id NOT IN (1, NULL)",
            "misses 3 rows",
            "SELECT name FROM client WHERE id NOT IN (1)",
        ),
        (
            "SELECT count(*) FROM client WHERE region = NULL",
            "misses 2 rows",
            "SELECT count(*) FROM client WHERE region IS NULL",
        ),
        ("SELECT name FROM client WHERE region != NULL", "region IS NOT NULL", ""),
        ("SELECT name FROM client WHERE referrer_id = :nothing", "misses 1 row", ""),
        (
            "SELECT name FROM client WHERE region <> 'West' AND credit > 50",
            "drops 1 row where",
            "SELECT name FROM client WHERE (region <> 'West' OR region IS NULL) AND credit > 50",
        ),
        ("SELECT name FROM client WHERE lower(region) NOT LIKE 'w%'", "drops 2 rows", ""),
        ("SELECT name FROM client WHERE region NOT IN ('West') OR id = 2", "drops 1 row", ""),
        ("SELECT sum(CASE WHEN region <> 'West' THEN 1 ELSE 0 END) FROM client", "drops 2 rows", ""),
        ("WITH w AS (SELECT region AS r FROM client) SELECT * FROM w WHERE r <> 'West'", "drops 2 rows", ""),
        (f"SELECT s.id FROM {_SALES} AND c.region <> 'West'", "drops 1 row", ""),
    ],
    "integer_division": [
        (
            "SELECT count(region) / count(*) * 100 FROM client",
            "gives 0 for 0.5",
            "SELECT CAST(count(region) AS DOUBLE PRECISION) / count(*) * 100 FROM client",
        ),
        ("SELECT sum(freight / client_id) FROM sale WHERE id = 3", "gives 12 for 12.50", ""),
        ("SELECT id FROM sale WHERE client_id / freight > 0.1", "is cut", ""),
        ("SELECT id FROM product WHERE id = 2 GROUP BY id HAVING count(*) / sum(id) > 0", "gives 0 for 0.5", ""),
        ("WITH w AS (SELECT count(*) AS n, count(region) AS m FROM client) SELECT m / n FROM w", "gives 0 for 0.5", ""),
        ("SELECT sum(freight) / 100 FROM sale", "gives 0 for 0.52", "SELECT 1.0 * sum(freight) / 100 FROM sale"),
        ("SELECT country, 100 * count(*) / (SELECT sum(id) + 1 FROM sale) FROM sale GROUP BY country", "is cut", ""),
    ],
    "date_range": [
        (
            "SELECT count(*) FROM sale WHERE sold_at BETWEEN '2024-07-01' AND '2024-07-31'",
            "1 row later that day. Write sold_at < '2024-08-01'",
            "SELECT count(*) FROM sale WHERE sold_at >= '2024-07-01' AND sold_at < '2024-08-01'",
        ),
        ("SELECT id FROM sale WHERE '2024-07-31' >= sold_at", "1 row", ""),
        ("SELECT id FROM (SELECT * FROM sale) s WHERE sold_at <= :day", "1 row", ""),
        ("SELECT id FROM sale WHERE sold_at = '2024-07-31'", "1 row", ""),
    ],
    "float_equality": [
        (
            "SELECT id FROM payment WHERE ratio = 0.3",
            "abs(ratio - 0.3) < 0.000001",
            "SELECT id FROM payment WHERE abs(ratio - 0.3) < 0.000001",
        ),
        ("SELECT id FROM payment WHERE ratio <> 0.3", "keeps 1 row", ""),
        ("SELECT id FROM payment WHERE ratio IN (0.5, 0.3)", "misses 1 row", ""),
        (
            "SELECT id FROM payment WHERE ratio <= 0.3",
            "ratio < 0.300001",
            "SELECT id FROM payment WHERE ratio < 0.300001",
        ),
    ],
    "join_key": [
        ("SELECT s.id FROM sale s JOIN product p ON p.id = s.id", "a key of product with a key of sale", ""),
        (
            "SELECT s.id FROM sale s JOIN client c ON c.id = s.id",
            "Join on s.client_id = c.id",
            f"SELECT s.id FROM {_SALES}",
        ),
        (
            "SELECT s.id FROM sale s, product p WHERE p.id = s.client_id",
            "a key of product with a key of client",
            f"SELECT s.id FROM {_LINES} JOIN product p ON p.id = l.product_id",
        ),
        ("SELECT s.id FROM (SELECT * FROM sale) s JOIN line l ON l.product_id = s.id", "matches 5 rows", ""),
    ],
    "outer_join": [
        (f"SELECT count(*) FROM {_ANY_SALES} WHERE s.freight > 9", "drops 1 row", ""),
        (
            f"SELECT c.name, count(s.id) FROM {_ANY_SALES} WHERE s.freight > 9 GROUP BY c.name",
            "drops 2 rows of client",
            f"SELECT c.name, count(s.id) FROM {_ANY_SALES} AND s.freight > 9 GROUP BY c.name",
        ),
        (
            f"SELECT c.name, s.id FROM {_ANY_SALES} WHERE s.freight > 9",
            "drops 1 row",
            f"SELECT c.name, s.id FROM {_SALES} WHERE s.freight > 9",
        ),
        (
            "SELECT c.name FROM sale s RIGHT JOIN client c ON s.client_id = c.id WHERE s.freight IN (7, 25)",
            "RIGHT JOIN",
            "",
        ),
    ],
    "soft_delete": [
        ("SELECT count(*) FROM account", "1 row that account", "SELECT count(*) FROM account WHERE deleted_at IS NULL"),
        ("SELECT count(DISTINCT account_id) FROM seat", "1 row that seat", ""),
        (
            "SELECT sum(fee) FROM any_account",
            "deleted_at IS NULL",
            "SELECT sum(fee) FROM any_account WHERE deleted_at IS NULL",
        ),
        ("WITH w AS (SELECT fee FROM account) SELECT sum(fee) FROM w", "1 row", ""),
        (
            "SELECT count(*) FROM seat s JOIN account a ON a.id = s.account_id WHERE a.deleted_at IS NULL",
            "in which seat",
            "",
        ),
    ],
    "tied_limit": [
        (
            "SELECT title FROM product ORDER BY stock LIMIT 1",
            "2 rows that tie on stock, and keeps 1",
            "SELECT title FROM product ORDER BY stock, id LIMIT 1",
        ),
        ("SELECT client_id, count(*) AS n FROM sale GROUP BY client_id ORDER BY n DESC LIMIT 2", "tie on n", ""),
        ("SELECT * FROM client ORDER BY 5 DESC LIMIT 1", "tie on credit", ""),
        ("SELECT * FROM (SELECT title FROM product ORDER BY stock LIMIT 1) cheapest", "2 rows", ""),
    ],
    "spelling": [
        (
            "SELECT id FROM client WHERE country IN ('Germany', 'U.S.A.')",
            "'USA' in 2 rows",
            "SELECT id FROM client WHERE country IN ('Germany', 'USA')",
        ),
        ("SELECT id FROM client WHERE country = 'Germnay'", "'Germany'", ""),
        ("SELECT id FROM client WHERE country IN (:countries)", "'Norway'", ""),
        ("SELECT id FROM client WHERE country <> 'Norwya'", "'Norway'", ""),
        (
            "WITH w AS (SELECT country AS c FROM client) SELECT * FROM w WHERE c = 'USA' OR c = 'Norwya'",
            "client.country",
            "",
        ),
    ],
}
PARAMS = {"least": 5, "nothing": None, "day": "2024-07-31", "countries": ["USA", "Norwya"]}

SOUND = [
    f"SELECT sum(1.0 * s.freight / k.n) FROM {_LINES}"
    " JOIN (SELECT sale_id, count(*) AS n FROM line GROUP BY sale_id) k ON k.sale_id = s.id",
    f"SELECT s.id, sum(1.0 * s.freight) / count(*) FROM {_LINES} GROUP BY s.id",
    f"SELECT s.country, sum(l.quantity), count(*), count(l.product_id), max(s.freight) FROM {_LINES} GROUP BY 1",
    "SELECT sum(l.quantity * p.price) FROM line l JOIN product p ON p.id = l.product_id",
    f"SELECT sum(s.freight) FROM {_LINES} WHERE l.product_id = 1",
    f"SELECT sum(s.freight) FROM {_LINES} WHERE l.quantity > 3",
    f"SELECT l.product_id, sum(s.freight) FROM {_LINES} GROUP BY l.product_id",
    f"SELECT c.id, count(c.id) FROM {_SALES} GROUP BY c.id",
    f"SELECT sum(CASE WHEN s.country = 'USA' THEN 1 ELSE 0 END) FROM {_LINES}",
    f"SELECT sum(freight) FROM (SELECT DISTINCT s.id, s.freight FROM {_LINES}) d",
    f"SELECT sum(coalesce(s.freight, 0)) FROM {_ANY_SALES}",
    "SELECT sum(quantity) FROM sold",
    "SELECT count(*) FROM line a JOIN line b ON a.sale_id = b.sale_id JOIN sale s ON s.id = a.sale_id",
    "SELECT name FROM client WHERE id NOT IN (SELECT client_id FROM sale)",
    "SELECT name FROM client WHERE country <> 'USA' AND country NOT LIKE 'N%'",
    "SELECT name FROM client WHERE region IS NOT NULL AND region <> 'West'",
    "SELECT name FROM client WHERE coalesce(region, '') <> 'West'",
    "SELECT name FROM client WHERE region <> ''",
    f"SELECT c.id FROM {_ANY_SALES} AND s.country NOT LIKE 'N%'",
    "SELECT a.id FROM client a JOIN client b ON a.country = b.country WHERE a.region <> b.region",
    "SELECT freight / 10 * 10, count(*) FROM sale GROUP BY freight / 10 * 10",
    "SELECT freight / 10 AS bucket FROM sale",
    "SELECT sum(freight) / count(*), 100.0 * count(*) / sum(freight), floor(count(*) / sum(freight)) FROM sale",
    "SELECT sum(price) / count(*) FROM product",
    "SELECT country, sum(freight) / count(*) FROM sale GROUP BY country",
    "SELECT id FROM sale WHERE due BETWEEN '2024-07-01' AND '2024-07-31'",
    "SELECT id FROM sale WHERE sold_at <= '2024-07-30'",
    "SELECT id FROM sale WHERE sold_at <= '2024-07-31 23:59:59'",
    "SELECT sale_id FROM line WHERE discount = 0.25 OR discount = 0",
    "SELECT id FROM payment WHERE ratio = 0.15",
    "SELECT id FROM product WHERE price = 10.50",
    f"SELECT s.id FROM {_SALES} AND c.country = s.country",
    "SELECT p.id FROM payment p JOIN line l ON l.sale_id = p.sale_id",
    "SELECT a.id FROM client a JOIN client b ON b.id = a.referrer_id",
    "SELECT s.id FROM sale s JOIN line_sum t ON t.sale_id = s.id",
    f"SELECT c.name FROM {_ANY_SALES} WHERE s.id IS NULL",
    f"SELECT c.name FROM {_ANY_SALES} WHERE s.freight > 9 OR s.id IS NULL",
    f"SELECT c.name FROM {_ANY_SALES} WHERE c.credit > 9",
    f"SELECT sum(s.freight) FROM {_ANY_SALES} WHERE s.freight > 9",
    "SELECT s.country, count(*) FROM sale s LEFT JOIN client c ON c.id = s.client_id WHERE c.credit > 99 GROUP BY 1",
    "SELECT count(*) FROM live_account",
    "SELECT count(*) FROM account WHERE fee <> 7",
    "SELECT count(*), count(deleted_at) FROM account",
    "SELECT count(*) FROM patch",
    "SELECT title FROM product ORDER BY stock LIMIT 2",
    "SELECT stock FROM product ORDER BY stock LIMIT 1",
    "SELECT title FROM product ORDER BY id LIMIT 1",
    "SELECT id FROM client WHERE country IN ('USA', 'Atlantis')",
]


def without_keys(statement):
    return re.sub(r", (FOREIGN|PRIMARY) KEY \(.*?\)( REFERENCES \w+ \(id\))?| NOT NULL PRIMARY KEY", "", statement)


def make_store(engine, *, keys=True):
    database = engine.empty_database()
    schema = SCHEMA if keys else map(without_keys, SCHEMA)
    rows = [f"INSERT INTO {table} VALUES ({row})" for table, rows in ROWS.items() for row in rows]
    database.run(*map(engine.adapt, [*schema, *VIEWS]), *rows)
    return database
