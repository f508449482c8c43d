"""What tool definitions and rows cost under the o200k_base encoding."""

import json
import subprocess

from benchmarks.harness import NODE, dbmcp, install, report, running
from tests.support import invoicing
from tests.support.bare import BareClient
from tests.support.datasets import chinook
from tests.support.programs import TOOLS

_COUNT = """
const { encode } = require("gpt-tokenizer/encoding/o200k_base");
console.log(JSON.stringify(JSON.parse(require("fs").readFileSync(0, "utf8")).map((text) => encode(text).length)));
"""

_INVOICES = [
    "INSERT INTO organizations (id, name, created_at, updated_at) VALUES (md5('one')::uuid, 'One', now(), now())",
    "INSERT INTO invoices (id, organization_id, created_at, updated_at)"
    " SELECT md5(n::text)::uuid, md5('one')::uuid, now(), now() FROM generate_series(1, 5) n",
]


def tokens(*texts: str) -> list[int]:
    done = subprocess.run(
        [NODE, "-e", _COUNT],
        input=json.dumps(texts),
        cwd=TOOLS / "tokenizer",
        capture_output=True,
        text=True,
        check=True,
    )
    return json.loads(done.stdout)


def text(client: BareClient, tool: str, **arguments: object) -> str:
    return client.receive(client.start(tool, **arguments))["result"]["content"][0]["text"]


def definitions(client: BareClient, title: str, most: int) -> None:
    tools = [
        {key: tool[key] for key in ("name", "description", "inputSchema")}
        for tool in client.request("tools/list", {})["result"]["tools"]
    ]
    (count,) = tokens(json.dumps(tools, separators=(",", ":")))
    report(f"Tokens in the {len(tools)} {title} tool definitions", str(count), str(most), count <= most)


def rows(client: BareClient) -> None:
    page = {"sql": "SELECT * FROM track ORDER BY trackid LIMIT 100"}
    compact, plain = tokens(
        text(client, "run_query", **page, format="compact"),
        text(client, "run_query", **page),
    )
    report("Tokens in 100 rows by 9 columns, compact", str(compact), "3,450", compact <= 3450)
    report("Tokens in 100 rows by 9 columns, json", str(plain))


def descriptions(client: BareClient) -> None:
    for table in ("customers", "invoices"):
        compact, plain = tokens(
            text(client, "describe_table", table=table, format="compact"),
            text(client, "describe_table", table=table),
        )
        report(f"Tokens to describe {table}, compact and json", f"{compact}, {plain}", "half", 2 * compact <= plain)


def dry_run(client: BareClient) -> None:
    call = {"sql": "UPDATE invoices SET payment_overdue = true", "dry_run": True}
    compact, plain = tokens(
        text(client, "run_statement", **call, format="compact"),
        text(client, "run_statement", **call),
    )
    report(
        "Tokens in a dry run of one column, compact and json", f"{compact}, {plain}", "a fifth", 5 * compact <= plain
    )


def main() -> None:
    install("tokenizer")
    with running("postgresql") as engine:
        conn = chinook(engine).conn
        with dbmcp(conn, "--tools", "core") as client:
            definitions(client, "core", 400)
        with dbmcp(conn) as client:
            definitions(client, "readonly", 700)
            rows(client)
        database = engine.empty_database()
        database.run(*invoicing.SCHEMA)
        database.run(*_INVOICES)
        with dbmcp(database.conn, "--mode", "readwrite") as client:
            descriptions(client)
            dry_run(client)


if __name__ == "__main__":
    main()
