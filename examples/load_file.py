"""Loads a data file into a table. Its arguments: a connection string, the file, the table, and the folder for undo."""

import asyncio
import json
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters


async def load(conn: str, file: str, table: str, undo_dir: str) -> None:
    options = ["--conn", conn, "--mode", "readwrite", "--data-dirs", str(Path(file).parent), "--undo-dir", undo_dir]
    async with Client(StdioServerParameters(command=sys.executable, args=["-m", "dbmcp", *options])) as client:

        async def call(tool: str, **arguments: object) -> dict:
            result = await client.call_tool(tool, arguments)
            if result.is_error:
                raise RuntimeError(result.content[0].text)
            return json.loads(result.content[0].text)

        # One row is shown, but the result's name stands for all of them.
        read = await call("query_results", sql=f'FROM files."{Path(file).stem}"', max_rows=1)
        print(json.dumps(await call("load_rows", table=table, result=read["result"])))


asyncio.run(load(*sys.argv[1:]))
