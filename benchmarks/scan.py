"""What `dbmcp scan` finds and misses, and how long it takes. The labels of the public databases are a model's."""

import json
import tempfile
from pathlib import Path

from benchmarks.harness import milliseconds, remark, report, scaled
from tests.support import personal_data
from tests.support.client import run
from tests.support.datasets import chinook, shared_file

_TABLES = 2000
_FAKER = "en_US en_GB en_IN de_DE fr_FR es_ES es_MX it_IT pt_BR nl_NL pl_PL sv_SE ru_RU ja_JP zh_CN ko_KR".split()
_MIMESIS = "en de fr es it pt-br nl pl sv ru ja zh tr fi cs da no uk".split()
_PERSONAL = {
    "chinook": {
        "customer": "firstname lastname address phone fax email",
        "employee": "firstname lastname birthdate address phone fax email",
        "invoice": "billingaddress",
    },
    "northwind": {
        "customers": "contact_name address phone fax",
        "employees": "first_name last_name birth_date address home_phone",
        "orders": "ship_address",
        "shippers": "phone",
        "suppliers": "contact_name address phone fax",
    },
    "analyst/academic": {"author": "name"},
    "analyst/broker": {"sbcustomer": "sbcustname sbcustemail sbcustphone sbcustaddress1 sbcustaddress2"},
    "analyst/car_dealership": {
        "customers": "first_name last_name email phone address",
        "salespersons": "first_name last_name email phone",
    },
    "analyst/restaurants": {"location": "street_name"},
}


def scan(engine) -> None:
    """The personal columns that a scan finds, the findings that are right, and its time on 2,000 tables."""
    _public_databases(engine)
    for generator, locales in ((personal_data.by_faker, _FAKER), (personal_data.by_mimesis, _MIMESIS)):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "generated.db")
            tables = {locale.replace("-", "_"): generator(locale, 2) for locale in locales}
            personal = {column for column, kind in personal_data.write_tables(path, tables).items() if kind}
            _score(f"{generator.__name__.replace('_', ' ')}, {len(locales)} locales", _found(path), personal)
    _time(engine)


def _found(conn) -> set[str]:
    return {each["column"] for each in json.loads(run("scan", "--conn", conn).stdout)["columns"]}


def _public_databases(engine) -> None:
    found, personal = set(), set()
    for name, tables in _PERSONAL.items():
        database = chinook(engine) if name == "chinook" else engine.empty_database()
        if name != "chinook":
            database.run(shared_file(f"data/{name}.sql").read_text(encoding="utf-8"))
        found |= {f"{name}: {column}" for column in _found(database.conn)}
        personal |= {f"{name}: {table}.{column}" for table, columns in tables.items() for column in columns.split()}
    _score("Chinook, Northwind and the analyst's databases", found, personal)


def _score(what: str, found: set[str], personal: set[str]) -> None:
    right = len(found & personal)
    report(f"{what}: found", f"{right} of {len(personal)}", "95%", right >= 0.95 * len(personal))
    report(f"{what}: right", f"{right} of {len(found)}", "90%", right >= 0.9 * len(found))
    remark(f"  Missed: {sorted(personal - found)}\n  Wrong: {sorted(found - personal)}")


def _time(engine) -> None:
    database = engine.empty_database()
    rows = (
        "SELECT n AS id, n % 7 AS kind, 'user' || n || '@example.org' AS a, 'Item ' || md5(n::text) AS title,"
        " lpad((n * 7919 % 100000)::text, 5, '0') || '-' || n % 900 + 100 AS b, now() - n * interval '1 hour' AS at,"
        " repeat('Some words about row ' || n || '. ', 4) AS remark, n * 1.25 AS total FROM generate_series(1, 300) n"
    )
    database.run(*(f"CREATE TABLE account_{n} AS {rows}" for n in range(scaled(_TABLES))))
    seconds = milliseconds(lambda: _found(database.conn)) / 1000
    report(f"{scaled(_TABLES):,} tables of 300 rows on {engine.name}", f"{seconds:.0f} s", "60 s", seconds < 60)
