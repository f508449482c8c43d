"""Prints the rows of a query that only one of two sources has. Its arguments: a config file, two sources, the query."""

import asyncio
import json
import sys

from mcp import Client, StdioServerParameters


async def compare(config: str, first: str, second: str, sql: str) -> None:
    server = StdioServerParameters(command=sys.executable, args=["-m", "dbmcp", "--config", config])
    async with Client(server) as client:

        async def call(tool: str, **arguments: object) -> dict:
            result = await client.call_tool(tool, arguments)
            if result.is_error:
                raise RuntimeError(result.content[0].text)
            return json.loads(result.content[0].text)

        # One row is shown, but the result's name stands for all of them.
        a, b = [(await call("run_query", source=name, sql=sql, max_rows=1))["result"] for name in (first, second)]
        differing = f"""
            SELECT :first AS only_in, * FROM (FROM {a} EXCEPT ALL FROM {b})
            UNION ALL SELECT :second, * FROM (FROM {b} EXCEPT ALL FROM {a}) ORDER BY 2, 1"""
        answer = await call("query_results", sql=differing, params={"first": first, "second": second})
        for row in answer["rows"]:
            print(json.dumps(row))
        if answer["truncated"]:
            print("More rows differ.")


asyncio.run(compare(*sys.argv[1:]))
