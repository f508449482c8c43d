"""Objects and DDL for a caller with a role, for a login with few rights, under masks, and in few bytes."""

import json
from contextlib import closing

import pytest

from dbmcp.engine.objects import KINDS
from tests.engines.postgresql import PASSWORD
from tests.support.company import Company, Office

ROUTINES = {
    "postgresql": [
        "CREATE FUNCTION other_plans() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM blueplan'",
        "CREATE FUNCTION payroll() RETURNS bigint LANGUAGE sql AS 'SELECT sum(salary) FROM staff'",
        "CREATE FUNCTION headcount() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM staff'",
        "CREATE FUNCTION numbers() RETURNS int LANGUAGE sql AS 'SELECT 1'; REVOKE ALL ON FUNCTION numbers FROM PUBLIC",
        "CREATE SEQUENCE spare_numbers",
        "CREATE SEQUENCE numbers OWNED BY blueplan.id",
        "CREATE POLICY theirs ON ticket TO {blue} USING (true)",
        "CREATE VIEW joined AS SELECT r.id FROM redplan r, blueplan",
        "GRANT SELECT ON joined TO {red}",
    ],
    "mariadb": [
        "CREATE FUNCTION headcount() RETURNS int READS SQL DATA RETURN (SELECT count(*) FROM blueplan)",
        "CREATE VIEW joined AS SELECT r.id FROM redplan r, blueplan",
        "GRANT EXECUTE ON FUNCTION headcount TO {red}",
        "GRANT SELECT ON joined TO {red}",
    ],
}
# MySQL does not list a routine that only a role may run.
ROUTINES["mysql"] = [*ROUTINES["mariadb"], "GRANT EXECUTE ON FUNCTION headcount TO {login}"]


@pytest.mark.engines(*ROUTINES)
def test_a_role_learns_nothing_of_what_it_may_not_read(engine, tmp_path):
    company = Company(engine)
    company.database.run(
        *(statement.format(**company.roles, login=company.login) for statement in ROUTINES[engine.name])
    )
    with closing(Office(tmp_path, company.conn, {"red": company.token("red"), "plain": {}})) as office:
        lists = [office.call("red", "list_tables", type=kind) for kind in ("table", "view", *KINDS)]
        names = [each["name"] for answer in lists for each in answer["tables"]]
        described = {name: office.call("red", "describe_table", table=name, ddl=True) for name in names}
        plans = [
            office.call("red", "run_query", sql="SELECT * FROM joined", analyze=True),
            office.call("red", "run_query", sql="EXPLAIN SELECT * FROM joined"),
        ]
        said = json.dumps([lists, described, plans])
        assert [word for word in ("blueplan", "salary", "numbers", company.roles["blue"]) if word in said] == []
        assert "CREATE TABLE" in described["redplan"]["ddl"]
        assert described["staff"]["ddlUnavailable"]
        assert described["joined"]["definitionUnavailable"]
        if not company.has_settings:
            assert "may not read" in described["headcount"]["definitionUnavailable"]
            return
        assert "FROM staff" in described["headcount"]["definition"]
        assert described["payroll"]["definition"] is described["other_plans"]["definition"] is None
        ticket = described["ticket"]
        assert (ticket["rowSecurity"]["applies"], ticket["ddlLeftOut"]) == (True, {"withheld": 4})
        assert [policy["name"] for policy in ticket["rowSecurity"]["policies"]] == ["own"]
        assert ticket["grants"] == [{"to": [company.roles["red"]], "privileges": ["DELETE", "SELECT", "UPDATE"]}]
        whole = office.call("plain", "describe_table", table="ticket")
        assert (whole["rowSecurity"]["applies"], len(whole["rowSecurity"]["policies"])) == (False, 2)
        assert whole["grants"][0]["to"] == sorted(company.roles.values())
        assert office.call("plain", "describe_table", table="staff")["grants"][0]["privileges"] == ["SELECT (id, name)"]


@pytest.mark.engines("pgbouncer")
def test_names_pages_and_masks_for_a_plain_login_behind_a_pooler(engine, session):
    database = engine.empty_database()
    lines = "".join(f"-- Zeile {number}: größer\n" for number in range(300))
    database.run(
        "CREATE TABLE vault (id int PRIMARY KEY)",
        "CREATE TABLE a (vault_id int REFERENCES vault, pin text DEFAULT 'default-pin')",
        "CREATE TABLE b (vault_id int REFERENCES vault)",
        "CREATE TABLE many (n int)",
        *(f"CREATE INDEX ON many ((n + {number}))" for number in range(60)),
        "CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'",
        *(f"CREATE TRIGGER touch BEFORE UPDATE ON {name} FOR EACH ROW EXECUTE FUNCTION touch()" for name in "ab"),
        f"CREATE FUNCTION long() RETURNS int LANGUAGE sql AS '{lines}SELECT 1'",
        "CREATE FUNCTION rows_of() RETURNS SETOF vault LANGUAGE sql AS 'TABLE vault'",
        "CREATE SCHEMA x; CREATE SCHEMA y; CREATE SEQUENCE x.twin; CREATE SEQUENCE y.twin",
        "CREATE EXTENSION citext",
        f"CREATE ROLE {database.name} PASSWORD '{PASSWORD}'; GRANT USAGE ON SCHEMA x, y TO PUBLIC",
    )
    conn = f"{database.conn}?options=-c%20role%3D{database.name}"
    server = session("--conn", conn, "--deny-tables", "vault", "--mask", "a.pin", "--max-bytes", "2000")

    def describe(name, **arguments):
        text = server.text("describe_table", table=name, **arguments)
        assert len(text.encode()) <= 2000
        assert "vault" not in text.replace("vault_id", "")
        return json.loads(text)

    assert describe("touch")["others"] == [{"type": "trigger", "table": "a"}, {"type": "trigger", "table": "b"}]
    assert "ON public.b" in describe("public.B.touch")["definition"]
    assert describe("touch", type="trigger")["table"] == "a"
    assert "x.twin, y.twin" in describe("twin")["hint"]
    assert describe("tuoch")["hint"] == "Did you mean touch?"
    assert describe("rows_of")["definition"] is None

    pages = [describe("long")]
    while "nextOffset" in pages[-1]:
        pages.append(describe("long", offset=pages[-1]["nextOffset"]))
    assert lines in "".join(page["definition"] for page in pages)

    listed = server.ok("list_tables", type="function", schema="PUBLIC")
    assert [each["name"] for each in listed["tables"]] == ["long", "rows_of", "touch"]
    assert listed["fromExtensions"] > 10
    assert describe("citext_eq")["type"] == "function"

    assert "masked" in describe("a", ddl=True)["ddlUnavailable"]
    assert describe("b", ddl=True)["ddlLeftOut"] == {"withheld": 1}
    many = describe("many", ddl=True)
    assert many["ddl"].count("CREATE INDEX") + many["ddlLeftOut"]["tooLong"] == 60


def test_a_file_has_plans_and_no_objects(session, tmp_path):
    (tmp_path / "pay.csv").write_text("id,salary\n1,70001\n2,70002\n")
    server = session("--conn", tmp_path / "pay.csv", "--mask", "pay.salary")
    plan = server.ok("run_query", sql="SELECT * FROM pay ORDER BY id", analyze=True)["plan"]
    assert ("rows=2" in plan, "7000" in plan) == (True, False)
    server.fails("not_available", "list_tables", type="function")
    assert "only tables" in server.ok("describe_table", table="pay", ddl=True)["ddlUnavailable"]
