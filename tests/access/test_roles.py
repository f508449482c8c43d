"""Callers who have a database role and settings of their own."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from dbmcp.catalog.visibility import Visibility
from dbmcp.sources.role_catalogs import MAX_CATALOGS, RoleCatalogs
from tests.support.bare import answer_in, message, tool_call
from tests.support.client import eventually, run
from tests.support.company import DEPARTMENTS, TENANTS, Company, Office, write_config
from tests.support.engine import ENDLESS
from tests.support.http import Site
from tests.support.identity import AUDIENCE, IdentityProvider
from tests.support.programs import free_port

ALL = pytest.mark.engines("postgresql", "pgbouncer", "mariadb", "mysql")
POSTGRESQL = pytest.mark.engines("postgresql", "pgbouncer")
MYSQL = pytest.mark.engines("mariadb", "mysql")

ODD_ROLE = "a\"b`c'd\\; --"
LONG_ROLE = "r" * 32
UNUSABLE_ROLES = {"missing": "no_such_role", "cut": LONG_ROLE + "r" * 20}


@pytest.fixture(scope="module")
def _offices():
    with ExitStack() as stack:
        yield {}, stack


@pytest.fixture
def office(engine, _offices, tmp_path_factory):
    """One server for each engine, with a single connection, so that each caller gets the one that the last had."""
    started, stack = _offices
    if engine.name not in started:
        company, folder = Company(engine), tmp_path_factory.mktemp("office")
        tokens = {"red": company.token("red"), "blue": company.token("blue", TENANTS[2]), "plain": {}}
        tokens |= {name: {"role": role} for name, role in (UNUSABLE_ROLES | {"odd": ODD_ROLE}).items()}
        if company.has_settings:
            tokens |= {
                "login": {"role": "postgres"},
                "tenant": {"settings": {"app.tenant": "globex"}},
                "wrong": company.token("red") | {"settings": {"work_mem": "lots"}},
                "mighty": company.token("red") | {"settings": {"session_replication_role": "replica"}},
                "north": {"role": company.roles["red"], "settings": {"search_path": "north"}},
            }
        _add_roles(company, ODD_ROLE, LONG_ROLE)
        (folder / "files").mkdir()
        files = ["--files", folder / "files", "--export-dir", folder / "files"]
        site = Office(folder, company.conn, tokens, "--max-connections", 1, "--allow-multi", *files)
        started[engine.name] = stack.enter_context(closing(site))
        site.company = company
    return started[engine.name]


def _add_roles(company, *names):
    mark = '"' if company.has_settings else "`"
    for name in names:
        quoted = mark + name.replace(mark, mark * 2) + mark
        company.database.run(f"CREATE ROLE {quoted}", f"GRANT SELECT ON digit TO {quoted}")
        company.database.run(*([] if company.has_settings else [f"GRANT {quoted} TO {company.login}"]), "SELECT 1")


@ALL
def test_the_databases_grants_decide(office):
    assert office.rows("red", "SELECT word FROM redplan") == [["redword"]]
    assert office.call("blue", "run_query", sql="SELECT word FROM redplan")["error"] == "sql_error"
    assert office.call("red", "run_query", sql="SELECT salary FROM staff")["error"] == "sql_error"
    assert office.call("red", "run_statement", sql="DELETE FROM redplan")["error"] == "sql_error"
    info = office.call("red", "db_info")
    assert (info["caller"], info["role"]) == ("red", office.company.roles["red"])
    assert list(info["schemas"].values()) == [4]
    assert office.tables("odd") == ["digit"]


@ALL
def test_the_catalog_is_the_roles_own(office):
    assert office.tables("blue") == ["blueplan", "blueprint", "digit", "staff", "ticket"]
    assert office.tables("red") == ["digit", "redplan", "staff", "ticket"]
    assert "777001" in json.dumps(office.call("blue", "describe_table", table="staff", profile=True))
    staff = office.call("red", "describe_table", table="staff", profile=True)
    assert [(column["name"], "profile" in column) for column in staff["columns"]] == [("id", True), ("name", True)]
    table_template = {"type": "ref/resource", "uri": "db://table/{table}"}
    shown = [
        staff,
        office.call("red", "describe_table", table="ticket"),
        office.call("red", "describe_table", table="bluplan"),
        office.call("red", "search_schema", query="plan staff pay"),
        office.call("red", "run_query", sql="SELECT * FROM bluplan"),
        office.call("red", "run_query", sql="SELECT salry FROM staff"),
        office.call("red", "run_statement", sql="DELETE FROM ticket WHERE id = 0", dry_run=True),
        office.ask("red", "resources/list"),
        office.ask("red", "resources/read", uri="db://schema/overview"),
        office.ask("red", "resources/read", uri="db://table/staff"),
        office.ask("red", "completion/complete", ref=table_template, argument={"name": "table", "value": "plan"}),
    ]
    assert [each for each in shown if re.search("blue|salary|plan_id|777001", json.dumps(each))] == []
    assert "by_pay" in json.dumps(office.call("blue", "describe_table", table="staff"))
    assert shown[6]["rowsAffected"] == 1
    assert "Ada" in json.dumps(shown[9])
    assert shown[10]["completion"]["values"] == ["redplan"]


@ALL
def test_a_role_that_cannot_be_taken_fails_by_name(office):
    for caller, role in UNUSABLE_ROLES.items():
        for tool, arguments in (
            ("run_query", {"sql": "SELECT n FROM digit"}),
            ("run_statement", {"sql": "DELETE FROM digit"}),
            ("list_tables", {}),
            ("db_info", {}),
        ):
            answer = office.call(caller, tool, **arguments)
            assert (answer.get("error"), repr(role) in answer.get("message", "")) == ("refused", True), answer
            assert office.rows("red", "SELECT count(*) FROM digit") == [[10]]


@POSTGRESQL
def test_settings_hold_for_reads_and_writes_and_are_not_inherited(office):
    who = "SELECT current_user::text, current_setting('app.tenant', true), current_setting('application_name')"
    assert office.rows("blue", who) == [[office.company.roles["blue"], TENANTS[2], "dbmcp blue"]]
    assert office.rows("plain", who) == [["postgres", "", "dbmcp plain"]]
    assert office.rows("tenant", who) == [["postgres", "globex", "dbmcp tenant"]]
    assert office.rows("blue", "SELECT body FROM ticket WHERE id = ANY(:ids)", ids=[0, 1, 2]) == [["row-of-2"]]
    assert office.call("red", "run_statement", sql="UPDATE ticket SET body = body")["rowsAffected"] == 1
    assert office.rows("plain", "SELECT count(*) FROM ticket") == [[3]]
    assert len(office.tables("plain")) == len(office.tables("tenant")) == 6
    assert "role" not in office.call("plain", "db_info")


@POSTGRESQL
def test_sizes_do_not_count_other_tenants_rows(office):
    assert office.call("plain", "describe_table", table="ticket")["rowEstimate"] == 3
    assert not {"rowEstimate", "sizeBytes"} & office.call("red", "describe_table", table="ticket").keys()
    assert office.call("red", "describe_table", table="digit")["rowEstimate"] == 10


@POSTGRESQL
def test_the_login_and_settings_that_the_role_may_not_make_are_refused(office):
    for caller, cause in (("login", "shared login"), ("wrong", "work_mem"), ("mighty", "session_replication_role")):
        answer = office.call(caller, "run_query", sql="SELECT 1")
        assert (answer["error"], cause in answer["message"]) == ("refused", True)


@POSTGRESQL
def test_the_catalog_follows_the_search_path_and_new_memberships(office):
    database, red = office.company.database, office.company.roles["red"]
    database.run("CREATE SCHEMA north", "CREATE TABLE north.digit (far int)", "CREATE ROLE northern")
    database.run("GRANT USAGE ON SCHEMA north TO northern", "GRANT SELECT ON north.digit TO northern")
    try:
        assert office.call("red", "describe_table", table="north.digit")["error"] == "not_available"
        database.run(f"GRANT northern TO {red}")
        assert office.call("red", "describe_table", table="north.digit")["schema"] == "north"
        assert office.call("north", "describe_table", table="digit")["schema"] == "north"
        assert office.call("red", "describe_table", table="digit")["schema"] == "public"
    finally:
        database.run("DROP SCHEMA north CASCADE")
        for caller in ("red", "plain"):  # A name that is missing has the catalog read anew.
            office.call(caller, "describe_table", table="nothing")


@POSTGRESQL
def test_the_guard_lets_no_caller_change_role_or_settings(office):
    for sql in (
        "SET ROLE postgres",
        "SET LOCAL ROLE NONE",
        "RESET ROLE",
        "RESET ALL",
        "DISCARD ALL",
        "SET SESSION AUTHORIZATION DEFAULT",
        "SET app.tenant = 'globex'",
        "COMMIT; SELECT * FROM ticket",
        "SELECT set_config('role', 'none', true)",
        "SELECT * FROM pg_catalog.\"set_config\" /**/ ('app.tenant', 'globex', true)",
        "SELECT U&\"set\\005fconfig\"('role', 'none', true)",
        "SELECT query_to_xml('SELECT set_' || 'config(''role'', ''none'', true)', true, true, '')",
        "UPDATE ticket SET body = set_config('role', 'none', true)",
        "UPDATE pg_settings SET setting = '0' WHERE name = 'statement_timeout'",
        "UPDATE ONLY pg_catalog.\"pg_settings\" AS s SET setting = '0'",
        "WITH s AS (UPDATE pg_settings SET setting = '0') SELECT 1",
        "EXPLAIN ANALYZE UPDATE pg_settings SET setting = '0'",
        "DO $$ BEGIN RESET ROLE; END $$",
        "CALL anything()",
    ):
        for tool in ("run_query", "run_statement"):
            assert office.call("red", tool, sql=sql).get("error") == "refused", sql


@POSTGRESQL
def test_what_a_function_of_the_database_sets_ends_with_the_call(office):
    blue = office.company.roles["blue"]
    office.company.database.run(
        "CREATE FUNCTION switch() RETURNS int LANGUAGE plpgsql AS"
        f" $$ BEGIN SET app.tenant = 'left behind'; SET ROLE {blue}; RETURN 1; END $$"
    )
    # The limit that the manual states: within the call, the function has its way.
    assert office.rows("red", "SELECT switch(), current_user::text") == [[1, blue]]
    for sql in ("SELECT switch()", "UPDATE ticket SET body = body WHERE id = 0 RETURNING switch()"):
        assert office.call("red", "run_statement", sql=sql)["rows"] == [{"switch": 1}]
        left = office.rows("plain", "SELECT current_user::text, coalesce(current_setting('app.tenant', true), '')")
        assert left == [["postgres", ""]]


@MYSQL
def test_a_mysql_caller_cannot_change_role_or_watch_the_others(office):
    for sql in (
        "SET ROLE NONE",
        f"/*!50000 SET ROLE {office.company.roles['blue']} */",
        "SET DEFAULT ROLE NONE",
        "EXECUTE IMMEDIATE 'SET ROLE NONE'",
        "CALL anything()",
        "SHOW FULL PROCESSLIST",
        "SELECT info FROM information_schema.`PROCESSLIST`",
        "EXPLAIN FOR CONNECTION 1",
        "SHOW EXPLAIN FOR 1",
    ):
        for tool in ("run_query", "run_statement"):
            assert office.call("red", tool, sql=sql).get("error") == "refused", sql
    assert office.rows("red", "SELECT word FROM redplan") == [["redword"]]
    answer = office.call("plain", "run_query", sql="SELECT word FROM redplan")
    assert (answer["error"], "Access denied" in answer["message"]) == ("unavailable", True)


@MYSQL
def test_a_mysql_login_gets_its_default_role_back(engine, tmp_path):
    company = Company(engine)
    joining = "FOR" if engine.name == "mariadb" else "TO"
    company.database.run(f"SET DEFAULT ROLE {company.roles['blue']} {joining} {company.login}")
    tokens = {"red": company.token("red"), "plain": {}}
    with closing(Office(tmp_path, company.conn, tokens, "--max-connections", 1, "--allow-multi")) as office:
        for _ in range(2):
            assert office.call("red", "run_query", sql="SELECT word FROM blueplan")["error"] == "sql_error"
            assert office.rows("plain", "SELECT word FROM blueplan") == [["blueword"]]
            assert office.call("plain", "run_query", sql="SELECT word FROM redplan")["error"] == "sql_error"
        # A long result is left by dropping the connection, so the second statement follows a new login.
        many = f"SELECT a.n FROM {', '.join(f'digit {name}' for name in 'abcdefg')} LIMIT 9999999"
        assert "redword" in json.dumps(office.call("red", "run_query", sql=f"{many}; SELECT word FROM redplan"))


@pytest.mark.engines("postgresql")
def test_an_export_is_the_callers_alone(office):
    paths = [
        Path(office.call(caller, "export_query", sql="SELECT body FROM ticket ORDER BY 1", file="rows.csv")["path"])
        for caller in ("red", "blue", "plain")
    ]
    assert [path.read_text().split()[1:] for path in paths[:2]] == [["row-of-0"], ["row-of-2"]]
    for caller in ("blue", "plain"):
        shown = [office.ask(caller, "resources/list"), office.ask(caller, "resources/read", uri="directory:///")]
        assert not re.search(r"rows\.csv|callers", json.dumps(shown))
        for path in paths:
            uri = f"file:///{path.relative_to(paths[2].parent)}"
            assert "contents" not in office.ask(caller, "resources/read", uri=uri)


@pytest.mark.engines("postgresql")
def test_the_policy_holds_beside_a_role(engine, tmp_path):
    company = Company(engine)
    company.database.run(
        "CREATE TABLE card (n int, pin text) PARTITION BY RANGE (n)",
        "CREATE TABLE card_1 PARTITION OF card DEFAULT",
        "INSERT INTO card VALUES (1, 'planted')",
        f"GRANT SELECT ON card_1 TO {company.roles['red']}",
    )
    policy = ["--deny-tables", "redplan", "--mask", "card.pin"]
    with closing(Office(tmp_path, company.conn, {"red": company.token("red")}, *policy)) as office:
        assert office.tables("red") == ["card_1", "digit", "staff", "ticket"]
        assert office.rows("red", "SELECT * FROM card_1") == [[1, "***"]]
        for table in ("redplan", "blueplan"):
            assert office.call("red", "run_query", sql=f"SELECT * FROM {table}")["error"] == "not_available"


@pytest.mark.engines("postgresql")
def test_claims_give_the_role_and_the_tenant(engine, tmp_path, installed):
    company = Company(engine)
    company.database.run(f"CREATE ROLE {'q' * 63}")
    (tmp_path / "provider").mkdir()
    with installed():
        provider = IdentityProvider(tmp_path / "provider")
    grant = {"role": "{team}", "settings": {"app.tenant": "{tenant}"}}
    config = tmp_path / "c.yaml"
    config.write_text(json.dumps({"kind": "oidc", "issuer": provider.issuer, "audience": AUDIENCE, "grants": [grant]}))
    with closing(provider), closing(Site(tmp_path, "--conn", company.conn, "--config", config, "--stateless")) as site:

        def tickets(team, tenant):
            with site.bare(provider.token(team=team, tenant=tenant)) as client:
                return answer_in(client.post(tool_call(1, "run_query", sql="SELECT body FROM ticket"))[1])

        for number, tenant in enumerate(TENANTS):
            assert tickets(company.roles["red"], tenant)["rows"] == [{"body": f"row-of-{number}"}]
        for team in ("DEFAULT", "postgres", "q" * 64, f"{company.roles['red']} "):
            answer = tickets(team, "acme")
            assert (answer["error"], repr(team) in answer["message"]) == ("refused", True)


PG, MY = "postgresql://app@127.0.0.1:{port}/shop", "mysql://app@127.0.0.1:{port}/shop"


@pytest.mark.parametrize(
    ("conn", "mode", "keys", "cause"),
    [
        ("sqlite:///{folder}/a.db", "readonly", {"role": "analyst"}, "takes no role"),
        ("Driver=PostgreSQL Unicode;Server=127.0.0.1;Port={port}", "readonly", {"role": "a"}, "takes no role"),
        ("{folder}/a.csv", "readonly", {"role": "analyst"}, "takes no role"),
        (MY, "readonly", {"settings": {"app.tenant": "a"}}, "but no settings"),
        (PG, "full", {"role": "analyst"}, "full mode"),
        (PG, "full", {"settings": {"app.tenant": "a"}}, "full mode"),
        (PG, "readonly", {"role": "none"}, "'none'"),
        (MY, "readonly", {"role": "ALL"}, "'ALL'"),
        (PG, "readonly", {"role": "é" * 32}, "63 bytes"),
        (PG, "readonly", {"settings": {"Statement_Timeout": "0"}}, "Statement_Timeout"),
        (PG, "readonly", {"settings": {"transaction_read_only": "off"}}, "transaction_read_only"),
        (PG, "readonly", {"settings": {"role": "none"}}, "setting role"),
    ],
)
def test_what_cannot_hold_stops_the_start(tmp_path, conn, mode, keys, cause):
    (tmp_path / "a.db").touch()
    (tmp_path / "a.csv").write_text("n\n1\n")
    config = write_config(tmp_path, conn.format(folder=tmp_path, port=free_port()), {"ada": keys}, mode)
    ended = run("--config", config, "--http", free_port())
    assert ended.returncode == 2
    assert re.search(f"source main: The caller ada .*{cause}", ended.stderr), ended.stderr


def test_only_the_catalogs_of_recent_roles_are_kept():
    catalogs = RoleCatalogs("main", Visibility())
    busy, idle = (catalogs.get(role, has_role=True) for role in ("busy", "idle"))
    for role in range(MAX_CATALOGS):
        catalogs.get(role, has_role=True)
        assert catalogs.get("busy", has_role=True) is busy
    assert catalogs.get("idle", has_role=True) is not idle


class Clerk:
    """One caller, who does things at random and checks all that comes back."""

    def __init__(self, office, company, department, tenant, seed):
        self.office, self.name, self.department = office, f"{department}{tenant}", department
        self.random = random.Random(f"{seed} {self.name}")
        self.own_row = f"row-of-{tenant}" if company.has_settings else "row-of-0"
        others = [name for name in DEPARTMENTS if name != department]
        others = [f"{name}(pl|pr|word|\\d)" for name in others] + (["salary", "777001"] if department == "red" else [])
        self.foreign = re.compile("|".join(others + ([f"row-of-[^{tenant}]"] if company.has_settings else [])))
        self.exports = 0

    def work(self):
        """Gives the names of the steps that came out as they would for a caller who is alone."""
        steps = [self.read, self.lists, self.profile, self.hint, self.error, self.write, self.resource, self.export] * 3
        steps += [self.time_out, self.cancel, self.cut_short, self.value, self.spelling, self.health]
        self.random.shuffle(steps)
        done = set()
        for step in steps:
            answer, expected = step()
            text = json.dumps(answer)
            assert not self.foreign.search(text), (self.name, step.__name__, text)
            # Any call may run out of time while it waits for the pool.
            assert expected in text or "was stopped" in text, (self.name, step.__name__, text)
            done |= {step.__name__} if expected in text else set()
        return done

    def call(self, tool, **arguments):
        return self.office.call(self.name, tool, **arguments)

    def read(self):
        return self.call("run_query", sql="SELECT body FROM ticket WHERE id < :n", params={"n": 9}), self.own_row

    def lists(self):
        search = self.call("search_schema", query="plan staff")
        return [
            self.call("list_tables"),
            search,
            self.office.ask(self.name, "resources/list"),
        ], f"{self.department}plan"

    def profile(self):
        return [self.call("describe_table", table=name, profile=True) for name in ("staff", "ticket")], self.own_row

    def hint(self):
        return self.call("run_query", sql="SELECT * FROM plan"), "sql_error"

    def value(self):
        return [self.call("search_schema", query="plan", value=value) for value in ("word", "row-of")], "searched"

    def spelling(self):
        return self.call("run_query", sql="SELECT id FROM ticket WHERE body = 'row of 1'"), "rowCount"

    def health(self):
        return self.call("db_health"), "passed"

    def error(self):
        return self.call("run_query", sql="SELECT (SELECT n FROM digit) FROM ticket"), "sql_error"

    def write(self):
        is_dry = self.random.random() < 0.5
        sql = "DELETE FROM ticket" if is_dry else "UPDATE ticket SET body = body"
        return self.call("run_statement", sql=sql, dry_run=is_dry), "rowsAffected"

    def resource(self):
        return self.office.ask(self.name, "resources/read", uri="db://table/ticket"), self.own_row

    def export(self):
        self.exports += 1  # Every caller uses the same names.
        answer = self.call("export_query", sql="SELECT body FROM ticket", file=f"{self.exports}.csv")
        listed = self.office.ask(self.name, "resources/read", uri="directory:///")
        assert ".csv" not in json.dumps(listed)
        return Path(answer["path"]).read_text() if "path" in answer else answer, self.own_row

    def cut_short(self):
        return self.call("run_query", sql="SELECT t.body FROM ticket t, digit a, digit b, digit c"), self.own_row

    def time_out(self):
        """Only some callers do this, as it keeps a connection for the whole time limit."""
        return (self.call("run_query", sql=ENDLESS), "timeout") if self.name.endswith("0") else self.read()

    def cancel(self):
        with self.office.bare(f"secret-{self.name}") as client, self.office.bare(f"secret-{self.name}") as other:
            other.headers |= client.open_session()
            call = message(7, "tools/call", name="run_query", arguments={"sql": ENDLESS})
            with ThreadPoolExecutor(1) as thread:
                pending = thread.submit(client.post, call)
                cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}}
                self.read()  # Gives the call a varying time to reach the engine.
                eventually(lambda: other.post(cancel) and pending.done())
        return self.read()


@ALL
def test_interleaved_callers_see_nothing_of_each_other(engine, tmp_path):
    company, files = Company(engine), tmp_path / "files"
    files.mkdir()
    people = [(department, tenant) for department in DEPARTMENTS for tenant in range(len(TENANTS))]
    tokens = {f"{department}{tenant}": company.token(department, TENANTS[tenant]) for department, tenant in people}
    limits = ["--max-connections", 2, "--timeout", 1500, "--files", files, "--export-dir", files]
    with closing(Office(tmp_path, company.conn, tokens, *limits)) as office, ThreadPoolExecutor(len(people)) as threads:
        clerks = [Clerk(office, company, *person, seed=13) for person in people]
        done = set().union(*threads.map(Clerk.work, clerks))
    assert len(done) == 14, done
