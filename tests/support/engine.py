"""What the contract suite needs of an engine, and the small shop that it works on."""

from contextlib import closing
from itertools import count
from typing import ClassVar, NamedTuple

import pytest

PLANTED = "planted-7f3a"  # In every masked and hidden value.

SCHEMA = [
    "CREATE TABLE customer (id INTEGER NOT NULL PRIMARY KEY, name VARCHAR(50) NOT NULL, email VARCHAR(80) UNIQUE,"
    " country VARCHAR(2))",
    "CREATE TABLE orders (id INTEGER NOT NULL PRIMARY KEY, customer_id INTEGER NOT NULL, total DECIMAL(10,2),"
    " status VARCHAR(20) DEFAULT 'open', CONSTRAINT total_sign CHECK (total >= 0),"
    " FOREIGN KEY (customer_id) REFERENCES customer (id) ON DELETE CASCADE)",
    "CREATE INDEX orders_by_status ON orders (status)",
    "CREATE TABLE product (id INTEGER NOT NULL PRIMARY KEY, title VARCHAR(50))",
    "CREATE TABLE line (order_id INTEGER NOT NULL, product_id INTEGER NOT NULL, quantity INTEGER,"
    " PRIMARY KEY (order_id, product_id), FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE,"
    " FOREIGN KEY (product_id) REFERENCES product (id))",
    "CREATE TABLE api_key (id INTEGER NOT NULL PRIMARY KEY, product_id INTEGER, secret VARCHAR(80),"
    " FOREIGN KEY (product_id) REFERENCES product (id))",
    "CREATE TABLE note (id INTEGER NOT NULL PRIMARY KEY, body VARCHAR(200))",
    "CREATE TABLE digit (n INTEGER NOT NULL PRIMARY KEY)",
    "CREATE VIEW big_order AS SELECT id, total FROM orders WHERE total > 15",
]
ROWS = {
    "customer": [
        (n, name, f"{PLANTED}-{n}@example.com", country)
        for n, name, country in ((1, "Ada", "NO"), (2, "Björn", "SE"), (3, "Chloé", "NO"))
    ],
    "orders": [(1, 1, 10.5, "paid"), (2, 1, 20.25, "paid"), (3, 2, 30.75, "open")],
    "product": [(1, "Lamp"), (2, "Stool")],
    "line": [(1, 1, 2), (2, 2, 1), (3, 1, 5)],
    "api_key": [(1, 1, f"{PLANTED}-key")],
    "note": [(n, f"note {n}") for n in range(1, 6)],
    "digit": [(n,) for n in range(10)],
}


def digits(places):
    """A FROM list of 10 ** places rows."""
    return " CROSS JOIN ".join(f"digit d{place}" for place in range(places))


# Runs for hours, and no engine can answer it from statistics.
ENDLESS = f"SELECT max({' + '.join(f'd{place}.n' for place in range(12))}) AS endless FROM {digits(12)}"

_numbers = count(1)


class Gap(NamedTuple):
    """Something that an engine cannot do, and how a test that needs it must fail there."""

    reason: str
    raises: type[Exception] | pytest.RaisesExc


def wrong_answer(pattern):
    """The failure of an assertion whose message matches `pattern`, and of no other."""
    return pytest.RaisesExc(AssertionError, match=pattern)


class Engine:
    """Starts its server, if it has one, when it is made. Raises Missing if that is not installed."""

    name: ClassVar[str]
    driver_id: ClassVar[str]
    installable = True  # Whether CI must have it.
    only_in = ()  # The folders whose tests run on it, if not all. --quick then runs only tests that name it.
    cannot: ClassVar[dict[str, Gap]] = {}  # By the name of a `needs` mark, or of a test.
    env: ClassVar[dict[str, str]] = {}  # For dbmcp's process.

    def __init__(self, folder):
        self.folder = folder

    def stop(self):
        pass

    def create(self, name):
        """Makes an empty database, and gives dbmcp's connection string for it."""
        raise NotImplementedError

    def connect(self, name):
        """A DB-API connection of the test's own."""
        raise NotImplementedError

    def adapt(self, statement):
        """One of the shop's statements, in this engine's dialect."""
        return statement

    def running(self, name, text):
        """How many statements that hold `text` the server is running; None on an engine inside dbmcp's process."""

    def check_others(self):
        """Asserts that the server's other clients have been left alone."""

    def empty_database(self):
        name = f"shop{next(_numbers)}"
        return Database(self, name, self.create(name))

    def shop(self):
        database = self.empty_database()
        database.run(*map(self.adapt, SCHEMA))
        database.refill()
        return database


class Database:
    def __init__(self, engine, name, conn):
        self.engine, self.name, self.conn = engine, name, conn

    def run(self, *statements):
        """Over a connection that dbmcp knows nothing of. Gives the last statement's rows."""
        with closing(self.engine.connect(self.name)) as connection:
            for statement in statements:
                cursor = connection.cursor()
                cursor.execute(statement)
                rows = [tuple(row) for row in cursor.fetchall()] if cursor.description else []
                cursor.close()
                connection.commit()
        return rows

    def refill(self):
        emptying = [f"DELETE FROM {table}" for table in reversed(ROWS)]
        values = {table: [", ".join(map(repr, row)) for row in rows] for table, rows in ROWS.items()}
        self.run(*emptying, *(f"INSERT INTO {table} VALUES ({row})" for table, rows in values.items() for row in rows))

    def snapshot(self):
        return {table: self.run(f"SELECT * FROM {table} ORDER BY 1") for table in ("customer", "orders", "note")}

    def running(self, text):
        return self.engine.running(self.name, text)
