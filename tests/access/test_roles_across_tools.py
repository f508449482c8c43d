"""What one caller's role and tenant keep from another, in the tools that look beyond the caller's own query."""

import json
import re
from contextlib import ExitStack, closing
from pathlib import Path

import openpyxl
import pytest

from tests.support.company import Company, Office

ALL = pytest.mark.engines("pgbouncer", "mysql")
POSTGRESQL = pytest.mark.engines("pgbouncer")

NOTES = "kind: note\nname: plan rule\ntext: bluenote\ntables: [blueplan]\n"


@pytest.fixture(scope="module")
def _offices():
    with ExitStack() as stack:
        yield {}, stack


@pytest.fixture
def office(engine, _offices, tmp_path_factory):
    """`twin` has the role of `red`, and another tenant. Their role may read the engine's record of all statements."""
    started, stack = _offices
    if engine.name not in started:
        company, folder = Company(engine), tmp_path_factory.mktemp("office")
        red = company.roles["red"]
        tokens = {"red": company.token("red"), "twin": company.token("red", "globex"), "blue": company.token("blue")}
        company.database.run("CREATE INDEX by_word ON blueplan (word)", "CREATE INDEX again ON blueplan (word)")
        if company.has_settings:
            tokens |= {"whole": {"role": red}, "tenant": {"settings": {"app.tenant": "acme"}}}
            company.database.run("CREATE EXTENSION pg_stat_statements", f"GRANT pg_read_all_stats TO {red}")
        else:
            company.database.run(f"GRANT SELECT ON performance_schema.* TO {red}")
        (folder / "notes.yaml").write_text(NOTES)
        flags = ["--max-connections", 1, "--export-dir", folder, "--notes", folder / "notes.yaml"]
        started[engine.name] = stack.enter_context(closing(Office(folder, company.conn, tokens, *flags)))
        started[engine.name].company = company
    return started[engine.name]


def found_by(office, caller, pattern, tool, **arguments):
    answer = office.call(caller, tool, **arguments)
    assert "error" not in answer, answer
    return set(re.findall(pattern, json.dumps(answer)))


@ALL
def test_values_and_notes_are_the_roles_own(office):
    search = {"query": "plan rule", "value": "word"}
    assert found_by(office, "blue", "bluenote|blueword", "search_schema", **search) == {"bluenote", "blueword"}
    assert found_by(office, "red", "blue|redword", "search_schema", **search) == {"redword"}


@POSTGRESQL
def test_values_hints_charts_and_workbooks_are_the_tenants_own(office):
    for caller, row in (("twin", "row-of-1"), ("red", "row-of-0")):
        assert found_by(office, caller, r"row-of-\d", "search_schema", query="ticket", value="row-of") == {row}
        misspelt = "SELECT * FROM ticket WHERE body = 'ROW-OF-1'"
        assert found_by(office, caller, r"row-of-\d", "run_query", sql=misspelt) <= {row}
        sql = "SELECT body, id FROM ticket"
        workbook = Path(office.call(caller, "export_query", sql=sql, file="a.xlsx")["path"])
        assert [cell.value for cell in openpyxl.load_workbook(workbook).active["A"]] == ["body", row]
        picture = Path(office.call(caller, "show_result", sql=sql, chart="bar", file="a.svg")["path"])
        assert (picture.parent, set(re.findall(r"row-of-\d", picture.read_text()))) == (workbook.parent, {row})


@POSTGRESQL
def test_a_tenant_cannot_read_the_statements_of_another(office):
    """The server shows what it records, an EXPLAIN's values too, to everyone who has the same role."""
    office.call("twin", "run_query", sql="SELECT body FROM ticket WHERE body = 'merger-plan'", explain=True)
    recorded = "SELECT query FROM pg_stat_statements WHERE query ~ 'ticket'"
    assert found_by(office, "whole", "merger-plan", "run_query", sql=recorded)
    for caller in ("red", "tenant"):
        for sql in (recorded, "SELECT * FROM pg_stat_statements(true)", 'TABLE pg_catalog."pg_stat_activity"'):
            answer = office.call(caller, "run_query", sql=sql)
            assert (answer.get("error"), "settings" in answer.get("hint", "")) == ("refused", True), answer
        assert not found_by(office, caller, "-plan", "search_schema", query="statements", value="merger")
        assert not found_by(office, caller, "-plan", "run_query", sql="SELECT * FROM ticket WHERE body = 'merger'")


@ALL
def test_health_names_nothing_that_the_role_may_not_read(office):
    sleep = "pg_sleep(0.11)" if office.company.has_settings else "sleep(0.11)"
    for rest in (
        "word FROM blueplan",
        "s.name AS who FROM staff s",
        "salary FROM staff",
        "name FROM staff, blueplan",
        "name FROM (staff JOIN digit ON n = 1), blueplan b",
    ):
        office.rows("blue", f"SELECT {sleep}, {rest}")
    assert found_by(office, "red", "blue|salary|again|who", "db_health") == {"who"}


@POSTGRESQL
def test_routines_and_sequences_are_those_that_the_role_may_use(office):
    blue = office.company.roles["blue"]
    office.company.database.run(
        *(f"CREATE FUNCTION {name}_key() RETURNS text LANGUAGE sql AS $$SELECT 'k'$$" for name in ("blue", "open")),
        "REVOKE EXECUTE ON FUNCTION blue_key FROM PUBLIC",
        f"GRANT EXECUTE ON FUNCTION blue_key TO {blue}",
        "CREATE SEQUENCE blue_counter",
        "CREATE SEQUENCE open_counter OWNED BY digit.n",
        f"GRANT USAGE ON SEQUENCE blue_counter TO {blue}",
    )
    for caller, expected in (("red", {"open"}), ("blue", {"open", "blue"}), ("tenant", {"open", "blue"})):
        for kind in ("function", "sequence"):
            assert found_by(office, caller, "(open|blue)_", "list_tables", type=kind) == expected
    assert office.call("red", "describe_table", table="blue_key")["error"] == "not_available"


@ALL
def test_advice_quotes_only_recorded_queries_that_the_role_could_run(office):
    """dbmcp's own scans are recorded too, and are no part of the workload."""
    numbers = "SELECT 10 + a.n + 10 * b.n + 100 * c.n + 1000 * d.n + 10000 * e.n AS n"
    numbers += " FROM digit a, digit b, digit c, digit d, digit e WHERE e.n < 2"
    office.company.database.run(
        f"INSERT INTO staff SELECT n, concat('n', n), n, 1 FROM ({numbers}) numbers",
        "ANALYZE staff" if office.company.has_settings else "ANALYZE TABLE staff",
    )
    for rest in ("salary FROM staff", "staff.id FROM staff, blueplan", "id AS badge FROM staff"):
        office.rows("blue", f"SELECT {rest} WHERE name = 'n77'")
    office.call("red", "search_schema", query="staff", value="n77")
    office.rows("red", "SELECT id FROM staff WHERE name = 'N77'")
    assert found_by(office, "red", "salary|blueplan|badge|n77|dbmcp_", "advise_indexes") == {"badge"}
