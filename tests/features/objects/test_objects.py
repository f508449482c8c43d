"""Objects and DDL on each engine. One server has the schema, an empty database, and the schema under a policy."""

import json
import re
from types import SimpleNamespace

import pytest

from dbmcp.engine.objects import KINDS
from tests.features.objects.schemas import ODD, SCHEMAS
from tests.support.client import Session, folded

CONFIG = """
{{kind: source, name: whole, conn: {whole}}}
---
{{kind: source, name: guarded, conn: {whole}, denyTables: [vault]}}
---
{{kind: source, name: empty, conn: {empty}, mode: full, allowMulti: true}}
"""


@pytest.fixture(scope="module", params=SCHEMAS)
def served(request, any_engine, tmp_path_factory):
    engine, schema = any_engine(request.param), SCHEMAS[request.param]
    whole, empty = engine.empty_database(), engine.empty_database()
    statements = schema.statements
    if "postgresql_" in request.param:  # These builds lack the extension.
        statements = [each.replace("mail citext", "mail text") for each in statements if "EXTENSION" not in each]
    whole.run(*statements)
    config = tmp_path_factory.mktemp("objects") / "dbmcp.yaml"
    config.write_text(CONFIG.format(whole=json.dumps(whole.conn), empty=json.dumps(empty.conn)))
    with Session("--config", config, env=engine.env) as server:

        def ask(tool, source="whole", **arguments):
            return server.ok(tool, source=source, **arguments)

        yield SimpleNamespace(name=request.param, schema=schema, server=server, ask=ask, whole=whole, empty=empty)


def test_a_table_that_is_made_from_its_ddl_has_the_same_description(served):
    def described(source, database, table):
        answer = served.ask("describe_table", source, table=table, ddl=True)
        assert "ddlLeftOut" not in answer
        kept = {key: value for key, value in answer.items() if key not in ("rowEstimate", "sizeBytes")}
        return json.loads(re.sub(rf"\b{database.name}\b", "db", json.dumps(kept)))

    for table in served.schema.tables:
        script = served.ask("describe_table", table=table, ddl=True)["ddl"]
        if served.name == "firebird":  # It cannot use a table in the transaction that makes it.
            served.empty.run(*re.split(r";\n", script.removesuffix(";")))
            served.ask("run_statement", "empty", sql="COMMENT ON DATABASE IS 'The catalog is read again after DDL.'")
        else:
            served.ask("run_statement", "empty", sql=script)
    for table in [*served.schema.tables, *(["event_2024", "event_rest_0"] * (served.schema is SCHEMAS["postgresql"]))]:
        assert described("empty", served.empty, table) == described("whole", served.whole, table)


def test_each_object_is_listed_and_described(served):
    for kind in KINDS:
        listed = folded(served.ask("list_tables", type=kind))["tables"]
        wanted = served.schema.objects.get(kind, {})
        names = {each["name"] for each in listed}
        assert names >= set(wanted) if kind == "trigger" else names == set(wanted)
        assert all(each["type"] == kind for each in listed)
        for name, piece in wanted.items():
            answer = served.ask("describe_table", table=f" {name.upper()} ")
            assert (answer["name"].lower(), answer["type"]) == (name, kind)
            assert piece in answer["definition"]
            assert "DEFINER=" not in answer["definition"]


def test_each_overload_is_shown(served):
    if served.schema.objects.get("function", {}).get("net_price", "").endswith(("a / b", "a / b)")):
        answer = served.ask("describe_table", table="net_price")
        assert len(answer["overloads"]) == 2
        assert " - 1" in answer["definition"]
        one = served.ask("describe_table", table=f"net_price({answer['overloads'][0]})")
        assert "overloads" not in one
    assert "exist" in served.server.fails("not_available", "describe_table", source="whole", table="nil(a)")["message"]


def test_a_search_names_routines(served):
    found = folded(served.ask("search_schema", query="How is the net price of a parent worked out?"))
    wanted = ["net_price"] if "function" in served.schema.objects else []
    assert [name.rpartition(".")[2] for name in found.get("routines", [])] == wanted
    assert "routines" not in served.ask("search_schema", query="parent code")


def test_a_description_has_expressions_methods_and_calls(served):
    odd = folded(served.ask("describe_table", table=ODD))
    assert "ddl" not in odd
    if "postgresql" in served.name or served.name == "generic":
        assert [index.get("method") for index in odd["indexes"]] == [None, "gin"]
    else:
        (twice,) = [column for column in odd["columns"] if column["name"] == "twice"]
        assert re.search(r"price.? \* 2", twice["expression"])
        assert twice["generated"] in ("stored", "virtual")
    if served.name != "generic":
        (trigger,) = folded(served.ask("describe_table", table="vault"))["triggers"]
        assert trigger["calls"] in ("stamp", "set new.id = 7", "select 7", "delete from parent", "new.id = 7")


def test_nothing_names_a_hidden_table(served):
    answers = [served.ask("list_tables", "guarded", type=kind) for kind in KINDS]
    names = [each["name"] for answer in answers for each in answer["tables"]]
    answers += [served.ask("describe_table", "guarded", table=name) for name in names]
    answers += [served.ask("describe_table", "guarded", table=name, ddl=True) for name in served.schema.tables]
    assert "vault" not in json.dumps(answers).lower()
    assert "guard" not in map(str.lower, names)
    served.server.fails("not_available", "describe_table", source="guarded", table="guard")
    if "function" in served.schema.objects:
        peek = served.ask("describe_table", "guarded", table="peek")
        assert peek["definition"] is None
        assert "not available" in peek["definitionUnavailable"]
