import json
import os
import subprocess

import pytest
import yaml

from tests.engines.mongodb import MongoDB
from tests.support import personal_data
from tests.support.client import DBMCP, environment, run
from tests.support.engine import PLANTED


def scan(*options, env=None):
    done = run("scan", *options, env=env)
    assert done.returncode == 0, done.stderr
    assert PLANTED not in done.stdout
    answer = json.loads(done.stdout)
    return answer | {"kinds": {each["column"].lower(): each["kind"] for each in answer["columns"]}}


def test_it_finds_the_shops_personal_columns_and_its_mask_covers_them(shop, session):
    found = scan("--conn", shop.conn, env=shop.engine.env)
    assert found["kinds"] == {"customer.name": "name", "customer.email": "email", "api_key.secret": "token"}
    assert found["unread"] == []
    masked = session("--conn", shop.conn, "--mask", ",".join(found["mask"]), env=shop.engine.env)
    assert masked.rows("SELECT id, name, email FROM customer WHERE id = 1") == [[1, "***", "***"]]


@pytest.mark.parametrize("locale", ["en_US", "de_DE", "pl_PL"])
def test_values_alone_tell_the_kind(tmp_path, locale):
    kinds = personal_data.write_tables(tmp_path / "a.db", {"t": personal_data.by_faker(locale, 5)})
    assert scan("--conn", tmp_path / "a.db")["kinds"] == {column: kind for column, kind in kinds.items() if kind}


@pytest.mark.engines("sqlite")
def test_a_name_counts_only_where_it_names_the_value_itself(engine):
    database = engine.empty_database()
    database.run(
        "CREATE TABLE product (name TEXT, email_sent INTEGER, has_phone TEXT, phone_type TEXT, address_id INTEGER,"
        " password_changed_at TIMESTAMP, token_count INTEGER, mac_address TEXT, email_template TEXT, hotel TEXT)",
        "INSERT INTO product VALUES ('Ruby Lamp', 1, 'yes', 'mobile', 1234567, '2024-01-02', 123456,"
        " '00:1a:2b:3c:4d:5e', 'Dear customer', 'Grand 12345')",
        'CREATE TABLE member (name TEXT, "E-Mail" TEXT, HomePhone2 TEXT, dob DATE, pw_hash BLOB, "tel. no" TEXT)',
    )
    found = scan("--conn", database.conn)
    assert found["kinds"] == {
        "member.name": "name",
        "member.e-mail": "email",
        "member.homephone2": "phone",
        "member.dob": "birth_date",
        "member.pw_hash": "password",
        "member.tel. no": "phone",
    }
    checked = run("check", "--conn", database.conn, "--mask", ",".join(found["mask"][1:])).stdout
    assert "have no mask: 1." in checked


@pytest.mark.engines("postgresql")
def test_late_rows_other_schemas_and_tables_that_cannot_be_read(engine):
    database = engine.empty_database()
    database.run(
        "CREATE SCHEMA hr",
        "CREATE TABLE hr.late AS SELECT n, CASE WHEN n > 19995 THEN n || '@example.org' END AS x,"
        " jsonb_build_object('who', jsonb_build_object('ssn', 100000000 + n)) AS y FROM generate_series(1, 20000) n",
        f"CREATE VIEW broken AS SELECT ('{PLANTED}' || n)::int::text AS phone FROM hr.late",
    )
    found = scan("--conn", database.conn)
    assert found["kinds"] == {"hr.late.x": "email", "hr.late.y": "national_id", "broken.phone": "phone"}
    assert [each["table"] for each in found["unread"]] == ["broken"]


@pytest.mark.engines("sqlite")
def test_it_keeps_to_the_policy_and_keeps_its_entries(shop):
    found = scan("--conn", shop.conn, "--deny-tables", "api_key", "--mask", "customer.email,note.body")
    assert [(each["column"], each.get("masked")) for each in found["columns"]] == [
        ("customer.name", None),
        ("customer.email", True),
    ]
    assert found["mask"] == ["customer.email", "note.body", "customer.name"]


def test_data_files_beside_a_source_that_cannot_be_reached(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/leads.csv").write_text(f"n,x\n1,{PLANTED}@example.org\n")
    sources = [{"kind": "source", "name": name, "conn": str(tmp_path / name)} for name in ("data", "gone.db")]
    sources[1]["name"] = "gone"
    (tmp_path / "c.yaml").write_text(yaml.safe_dump_all(sources))
    done = run("scan", "--config", tmp_path / "c.yaml")
    assert done.returncode == 1
    assert "the source gone was not scanned" in done.stderr
    assert [(each["source"], each["column"]) for each in json.loads(done.stdout)["columns"]] == [("data", "leads.x")]


def test_documents_by_their_fields_and_never_by_a_key_that_is_data(start_engine, session):
    mongo = start_engine(MongoDB)
    mongo.connect("shop").people.insert_many(
        {"name": {"first": "Ada"}, "seen": [{"from": f"203.0.113.{n}"}], "votes": {f"{PLANTED}@example.org": n}}
        for n in range(3)
    )
    found = scan("--conn", mongo.create("shop"))
    assert found["kinds"] == {"people.name.first": "name", "people.seen.from": "ip_address", "people.votes": "email"}
    masked = session("--conn", mongo.create("shop"), "--mask", ",".join(found["mask"]))
    shown = masked.text("find", collection="people")
    assert [secret for secret in ("Ada", "203.0", PLANTED) if secret in shown] == []
    mongo.stop()


@pytest.mark.platforms("linux", "darwin")
def test_a_terminal_gets_a_progress_bar_a_table_and_an_entry_to_paste():
    ours, terminal = os.openpty()
    subprocess.run([*DBMCP, "scan", "--demo"], stdout=terminal, stderr=terminal, env=environment(), check=True)
    os.close(terminal)
    shown = os.read(ours, 100_000).decode()
    os.close(ours)
    assert "5/5" in shown
    assert "evidence" in shown
    assert "customers.email" in yaml.safe_load(shown[shown.rindex("mask:") :])["mask"]
