"""A number in a call's arguments keeps its digits, by whichever way the call comes."""

import json
from contextlib import closing
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbmcp.system import exact_json
from tests.support.bare import MODERN, BareClient, answer_in, message, modern_meta, tool_call
from tests.support.client import DBMCP, environment, run
from tests.support.http import Site

NUMBERS = {"a": "0.10", "b": "12345678901234567891", "c": "-1234567890.1234567891", "d": "2.50"}
SQL = f"SELECT {', '.join(f':{name} AS {name}' for name in NUMBERS)}"
PARAMS = "{" + ",".join(f'"{name}":{digits}' for name, digits in NUMBERS.items()) + "}"
CALL = tool_call(1, "run_query", sql=SQL, params="PARAMS")
SAVED = """kind: source
name: shop
conn: ${SHOP}
---
kind: query
name: echo
source: shop
sql: "SELECT :price AS price, :count AS count"
parameters: [{name: price, type: number}, {name: count, type: integer}]
"""


def written(request, params=PARAMS):
    """The request's text. Python's own encoder would round the numbers."""
    return json.dumps(request).replace('"PARAMS"', params)


@pytest.mark.engines("postgresql", "mariadb")
def test_on_stdio(shop):
    with BareClient([*DBMCP, "--conn", shop.conn], environment(), version="2025-03-26") as client:
        for number, params in enumerate([PARAMS, json.dumps(PARAMS)]):
            client.write(written(CALL | {"id": number}, params).encode())
            assert client.answer(number)["rows"] == [NUMBERS]
        client.write(written([CALL]).encode())
        assert answer_in(client.next_message()[0])["rows"] == [NUMBERS]


@pytest.mark.engines("postgresql")
def test_over_http(shop, tmp_path):
    modern = CALL | {"params": CALL["params"] | {"_meta": modern_meta()}}
    headers = {"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/call", "Mcp-Name": "run_query"}
    with closing(Site(tmp_path, "--conn", shop.conn)) as site, site.bare() as client:
        responses = [client.post(written(modern), **headers)[1]]
        client.open_session("2025-03-26")
        responses += client.post(written(CALL))[1] + client.post(written([CALL]))[1]
    assert [answer_in(response)["rows"] for response in responses] == [[NUMBERS]] * 3


@pytest.mark.engines("postgresql")
def test_from_the_call_command(shop):
    result = run("call", "run_query", f"sql={SQL}", f"params={PARAMS}", "--conn", shop.conn)
    assert json.loads(result.stdout)["rows"] == [NUMBERS]


@pytest.mark.engines("postgresql")
def test_in_the_arguments_of_a_saved_query(shop, tmp_path):
    (tmp_path / "c.yaml").write_text(SAVED)
    with BareClient([*DBMCP, "--config", tmp_path / "c.yaml"], environment(SHOP=shop.conn)) as client:

        def echo(arguments):
            client.write(written(message(1, "tools/call", name="echo", arguments="PARAMS"), arguments).encode())
            return client.answer(1)

        assert echo('{"price":0.10,"count":9007199254740993.0}')["rows"] == [
            {"price": "0.10", "count": "9007199254740993"}
        ]
        assert "must be an integer" in echo('{"price":1,"count":1.00000000000000000001}')["message"]


@pytest.mark.engines("postgresql")
def test_an_approval_is_for_the_digits_that_were_shown(shop):
    command = [*DBMCP, "--conn", shop.conn, "--mode", "readwrite", "--confirm"]
    call = tool_call(1, "run_statement", sql="DELETE FROM note WHERE id < :n", params="PARAMS")
    call["params"]["_meta"] = modern_meta(elicitation={"form": {}})
    with BareClient(command, environment(), handshake=False) as client:
        client.write(written(call, '{"n":0.10000000000000000001}').encode())
        asked = client.receive(1)["result"]
        assert "0.10000000000000000001" in asked["inputRequests"]["confirm"]["params"]["message"]
        call["params"] |= {"requestState": asked["requestState"], "inputResponses": {"confirm": {"action": "accept"}}}
        client.write(written(call, '{"n":0.10000000000000000002}').encode())
        assert "for another call" in client.answer(1)["message"]


@given(st.from_regex(r"-?(0|[1-9][0-9]{0,24})(\.[0-9]{1,25})?([eE][+-]?[0-9]{1,3})?", fullmatch=True))
def test_a_number_is_written_back_with_its_value(text):
    again = exact_json.dumps(exact_json.loads(f'{{"a": [{text}]}}')).removeprefix('{"a": [').removesuffix("]}")
    assert Decimal(again) == Decimal(text)
    assert again == text or "e" in text.lower() or text == "-0"


def test_a_vast_exponent_stays_text():
    assert exact_json.loads("[1e-999999999, 1e99999999999999999999]") == ["1e-999999999", "1e99999999999999999999"]
