"""The promises of docs/architecture.md that import-linter cannot check."""

import ast
import asyncio
from contextlib import closing
from dataclasses import replace

import pytest

from dbmcp.features.search.ranking import search
from dbmcp.gate.client import Client
from dbmcp.gate.tool import Illustrated, Image, Tool
from dbmcp.knowledge.index.indexes import index_of
from dbmcp.plugin import SqlDriver
from dbmcp.server.dispatcher import Dispatcher
from dbmcp.server.encoding import call_result
from dbmcp.server.running import reply_to
from dbmcp.server.tools import BUILT_IN, ToolRegistry
from dbmcp.settings.model import LOCAL_CALLER, Settings, SourceSettings
from dbmcp.settings.options import Options
from dbmcp.sources.call import Call
from dbmcp.sources.catalog_cache import Fresh
from dbmcp.sources.change_feed import ChangeFeed
from dbmcp.sources.registry import driver_for, target_for
from dbmcp.sources.source import Source
from dbmcp.sources.sources import Sources
from tests.support.client import ROOT

SENDING = {"execute", "execute_alone", "fetch", "explain", "plan_with_markers", "read"}


def sends_sql(path):
    """Whether it calls a connection's method that takes a statement."""
    return any(
        isinstance(node, ast.Attribute) and node.attr in SENDING and "connection" in ast.unparse(node.value)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    )


def test_only_the_gate_sends_sql():
    senders = {path.name for path in (ROOT / "dbmcp").rglob("*.py") if sends_sql(path)}
    # sample.py fills the file of --demo. In loading.py is the default way in which a driver runs what the gate sends.
    assert senders == {"gate.py", "sample.py", "loading.py"}


def test_every_tool_of_a_feature_is_listed():
    files = [path for path in (ROOT / "dbmcp/features").rglob("*.py") if "\nTOOL = " in path.read_text()]
    assert len(files) == len({tool.name for tool in BUILT_IN})


def test_a_tool_may_need_an_ability_and_answer_with_a_picture():
    picture = Illustrated({"drawn": True}, [Image(b"\x89PNG", "image/png")])
    tool = Tool("draw", "Draw it.", [], lambda request: picture, uses=SqlDriver.keep_to_database)
    conns = {"file": "absent.db", "server": "postgresql://127.0.0.1:1/none"}
    settings = Settings(Options(), tuple(SourceSettings(name, conn, Options()) for name, conn in conns.items()))
    sources = Sources(settings, ChangeFeed())
    dispatcher = Dispatcher(settings, sources, ToolRegistry(settings, sources, [tool]), ChangeFeed())
    assert dispatcher.tools.offered(LOCAL_CALLER)["draw"].input_schema()["properties"]["source"]["enum"] == ["file"]
    calls = (reply_to(dispatcher, "draw", {"source": name}, LOCAL_CALLER, Client()) for name in conns)
    drawn, refused = map(asyncio.run, calls)
    assert call_result(drawn, modern=False)["content"] == [
        {"type": "text", "text": '{"drawn":true}'},
        {"type": "image", "data": "iVBORw==", "mimeType": "image/png"},
    ]
    assert "does not apply" in refused.text


def source_for(conn, **options):
    driver = driver_for(target_for(conn), trusted=True)
    return closing(Source("test", driver, Options(), ChangeFeed(), **options))


@pytest.mark.engines("postgresql")
def test_a_target_is_resolved_for_each_connection(shop):
    class Databases:
        def __init__(self):
            self.names = ["postgres", shop.name]

        def resolve(self, target, call):
            return replace(target, database=self.names.pop(0))

    with (
        source_for(shop.engine.url("absent"), resolvers=[Databases()]) as source,
        source.lease(Call(30_000), source.mode) as first,
        source.lease(Call(30_000), source.mode) as second,
    ):
        assert [lease.connection.info().database for lease in (first, second)] == ["postgres", shop.name]


@pytest.mark.engines("sqlite")
def test_the_search_index_lasts_while_the_tables_are_the_same(engine):
    shop = engine.shop()
    with source_for(shop.conn) as source:

        def fresh_catalog():
            source.catalogs.invalidate()
            call = Call(30_000)
            with source.lease(call, source.mode) as lease:
                return source.catalogs.get(call, lease.connection, fresh=Fresh.ALL)

        first = fresh_catalog()
        index, second = index_of(first), fresh_catalog()
        assert second is not first
        assert index_of(second) is index
        shop.run("ALTER TABLE note ADD zebra TEXT")
        assert [table.name for table in search(index_of(fresh_catalog()), "zebra", 1).tables] == ["note"]
