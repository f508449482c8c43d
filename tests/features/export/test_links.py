"""Over HTTP an export is also a resource link, which only its caller can read."""

import base64
import json
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.client import ERAS, Session
from tests.support.company import Office

TOKENS = {"ada": {}, "bo": {}}


@pytest.fixture(scope="module")
def office(engine_named, tmp_path_factory):
    folder = tmp_path_factory.mktemp("links")
    conn = engine_named("sqlite").shop().conn
    with closing(Office(folder, conn, TOKENS, "--export-dir", folder / "exports")) as started:
        yield started


def export(office, file, sql="SELECT id, name FROM customer"):
    return office.call("ada", "export_query", sql=sql, file=file)


@pytest.mark.parametrize("era", ERAS)
def test_the_link_leads_to_the_file_s_own_bytes(office, era):
    with Session(transport=office.transport("secret-ada"), era=era) as server:
        arguments = {"sql": "SELECT id, name FROM customer", "file": f"Björn 100% #{era}.csv"}
        text, link = server.ask("call_tool", "export_query", arguments).content
        answer = json.loads(text.text)
        assert (link.type, link.uri, link.name) == ("resource_link", answer["uri"], arguments["file"])
        assert (link.mime_type, link.size) == ("text/csv", answer["bytes"])
        assert server.content(link.uri).text.encode() == Path(answer["path"]).read_bytes()


def test_a_client_from_before_links_gets_the_uri_alone(office):
    with office.bare("secret-ada") as client:
        session = client.open_session("2025-03-26")
        call = {"name": "export_query", "arguments": {"sql": "SELECT 1 AS a", "file": "old.csv"}}
        body = client.post({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}, **session)[1]
    (text,) = body[-1]["result"]["content"]
    assert json.loads(text["text"])["uri"].endswith("/old.csv")


def test_a_workbook_comes_as_bytes(office):
    answer = export(office, "book.xlsx")
    (content,) = office.ask("ada", "resources/read", uri=answer["uri"])["contents"]
    assert base64.b64decode(content["blob"]) == Path(answer["path"]).read_bytes()


def test_no_other_caller_reads_it_or_learns_that_it_exists(office):
    uri = export(office, "mine.csv")["uri"]
    absent = office.ask("bo", "resources/read", uri=uri.replace("mine", "none"))
    assert absent["data"]["error"] == "not_available"
    assert office.ask("bo", "resources/read", uri=uri) == absent
    assert "export:" not in str(office.ask("bo", "resources/list"))
    office.call("bo", "export_query", sql="SELECT 1", file="theirs.csv")
    for name in ("theirs.csv", "../dbmcp.yaml", "..%2Fdbmcp.yaml", "%00.csv", "é", ""):
        assert office.ask("ada", "resources/read", uri=uri.replace("mine.csv", name)) == absent


def test_a_link_does_not_lead_to_a_later_file_of_its_name(office):
    answer = export(office, "again.csv")
    Path(answer["path"]).unlink()
    office.call("bo", "export_query", sql="SELECT id, name FROM customer", file="again.csv")
    assert office.ask("ada", "resources/read", uri=answer["uri"])["data"]["error"] == "not_available"


def test_a_large_export_says_why_it_has_no_link(office):
    answer = export(office, "large.csv", "SELECT printf('%.*c', 5100000, 'x') AS long FROM note")
    assert ("uri" in answer, "over 25 MB" in answer["linkUnavailable"]) == (False, True)


@pytest.mark.engines("sqlite")
def test_on_stdio_the_path_is_enough(shop, session, tmp_path):
    server = session("--conn", shop.conn, "--export-dir", tmp_path)
    assert "uri" not in server.ok("export_query", sql="SELECT 1", file="a.csv")
