"""A call is judged as the SDK's parser would judge it, though that parser sees few of them."""

import json

import pytest
from mcp import types

from dbmcp.server.messages import Invalid, decode, is_call, validate
from tests.support.bare import tool_call

CALL = tool_call(1, "run_query", sql="SELECT 1")


def with_argument(text):
    return json.dumps(CALL).replace('"SELECT 1"', text)


def outcome(judge, text):
    try:
        return judge(decode(text), text)
    except Invalid as invalid:
        return invalid.answer


@pytest.mark.parametrize(
    "text",
    [
        *(json.dumps(CALL | {"id": each}) for each in (1, "a", 2**70, 1.5, 1.0, True, None, [1], "\ud800")),
        *(json.dumps(CALL | {"params": each}) for each in ({}, [], None, "text")),
        *(json.dumps(CALL | {key: {}}) for key in ("result", "error", "other", "jsonrpc")),
        json.dumps({key: value for key, value in CALL.items() if key != "id"}),
        *map(with_argument, (r'"\ud83d\ude00"', r'"\uD83D"', r'"\ude00"', r'"\\ud800"', "NaN", "1e999")),
        *(with_argument("[" * depth + "]" * depth) for depth in (90, 150, 300)),
    ],
    ids=lambda text: text[18:100],
)
def test_a_call_is_valid_where_the_sdk_takes_it(text):
    def by_the_sdk(message, text):
        return isinstance(validate(message, text), types.JSONRPCRequest)

    assert outcome(is_call, text) == outcome(by_the_sdk, text)
