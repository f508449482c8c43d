"""A database with two departments' roles and three tenants, and a server whose tokens have them."""

import json
from contextlib import closing
from urllib.parse import quote

from tests.engines.postgresql import PASSWORD
from tests.support.bare import message
from tests.support.http import BareHttp, Site

DEPARTMENTS = ("red", "blue")
TENANTS = ("acme", "globex", "o'hara\\")

_TABLES = [
    "CREATE TABLE redplan (id INT PRIMARY KEY, word VARCHAR(30))",
    "CREATE TABLE blueplan (id INT PRIMARY KEY, word VARCHAR(30))",
    "CREATE TABLE staff (id INT PRIMARY KEY, name VARCHAR(30), salary INT, plan_id INT,"
    " CONSTRAINT paid CHECK (salary > 0), FOREIGN KEY (plan_id) REFERENCES blueplan (id))",
    "CREATE INDEX by_pay ON staff (salary)",
    "CREATE TABLE ticket (id INT PRIMARY KEY, tenant VARCHAR(30), body VARCHAR(30))",
    "CREATE TABLE blueprint (id INT PRIMARY KEY, ticket_id INT,"
    " FOREIGN KEY (ticket_id) REFERENCES ticket (id) ON DELETE CASCADE)",
    "CREATE TABLE digit (n INT)",
    "INSERT INTO digit VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9)",
    "INSERT INTO redplan VALUES (1, 'redword')",
    "INSERT INTO blueplan VALUES (1, 'blueword')",
    "INSERT INTO staff VALUES (1, 'Ada', 777001, 1)",
    "INSERT INTO ticket VALUES (0, 'acme', 'row-of-0'), (1, 'globex', 'row-of-1')",
    "INSERT INTO blueprint VALUES (1, 0)",
]
_GRANTS = [
    "GRANT SELECT ON redplan TO {red}",
    "GRANT SELECT (id, name) ON staff TO {red}",
    *(f"GRANT SELECT ON {table} TO {{blue}}" for table in ("blueplan", "blueprint", "staff")),
    *(f"GRANT SELECT, UPDATE, DELETE ON ticket TO {{{role}}}" for role in DEPARTMENTS),
    *(f"GRANT SELECT ON digit TO {{{role}}}" for role in DEPARTMENTS),
]
_ROW_SECURITY = [
    "INSERT INTO ticket VALUES (2, 'o''hara\\', 'row-of-2')",
    "ALTER TABLE ticket ENABLE ROW LEVEL SECURITY",
    "CREATE POLICY own ON ticket USING (tenant = current_setting('app.tenant', true))",
    "ANALYZE",
]


class Company:
    """On MySQL the login has no rights but its roles. On PostgreSQL it may do anything, so that a lapse shows."""

    def __init__(self, engine):
        self.database = database = engine.empty_database()
        self.has_settings = engine.driver_id == "PG"
        self.roles = {name: f"{database.name}_{place}" for place, name in enumerate(DEPARTMENTS)}
        database.run(*_TABLES, *(f"CREATE ROLE {role}" for role in self.roles.values()))
        database.run(*(grant.format(**self.roles) for grant in _GRANTS))
        self.conn, self.login = database.conn, "postgres"
        if self.has_settings:
            database.run(*_ROW_SECURITY)
            return
        self.login = f"{database.name}_login@'127.0.0.1'"
        database.run(f"CREATE USER {self.login} IDENTIFIED BY '{PASSWORD}'")
        database.run(*(f"GRANT {role} TO {self.login}" for role in self.roles.values()))
        self.conn = f"mysql://{database.name}_login:{quote(PASSWORD)}@127.0.0.1:{engine.port}/{database.name}"

    def token(self, department, tenant=TENANTS[0]):
        settings = {"settings": {"app.tenant": tenant}} if self.has_settings else {}
        return {"role": self.roles[department], **settings}


def write_config(folder, conn, tokens, mode="readwrite"):
    """`tokens` has the keys of each token, by its name."""
    documents = [{"kind": "source", "name": "main", "conn": conn, "mode": mode}] + [
        {"kind": "token", "name": name, "token": f"secret-{name}", "files": True, **keys}
        for name, keys in tokens.items()
    ]
    (folder / "dbmcp.yaml").write_text("\n---\n".join(map(json.dumps, documents)))
    return folder / "dbmcp.yaml"


class Office(Site):
    def __init__(self, folder, conn, tokens, *arguments, mode="readwrite", env=None):
        super().__init__(folder, "--config", write_config(folder, conn, tokens, mode), *arguments, env=env)
        self._sessions = {}

    def ask(self, caller, method, **params):
        with closing(BareHttp(self.port, f"secret-{caller}")) as client:
            if caller not in self._sessions:
                self._sessions[caller] = client.open_session()
            body = client.post(message(1, method, **params), **self._sessions[caller])[1]
        reply = body[-1] if isinstance(body, list) else body
        return reply.get("result") or reply["error"]

    def call(self, caller, tool, /, **arguments):
        return json.loads(self.ask(caller, "tools/call", name=tool, arguments=arguments)["content"][0]["text"])

    def rows(self, caller, sql, **params):
        answer = self.call(caller, "run_query", sql=sql, format="compact", params=params)
        assert "rows" in answer, answer
        return answer["rows"]

    def tables(self, caller):
        answer = self.call(caller, "list_tables")
        assert "tables" in answer, answer
        return [table["name"] for table in answer["tables"]]
