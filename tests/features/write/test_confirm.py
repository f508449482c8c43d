import pytest
from mcp import types

from tests.support.bare import BareClient
from tests.support.client import DBMCP, ERAS, environment

pytestmark = pytest.mark.engines("sqlite", "postgresql", "mariadb")

CONFIRM = ("--mode", "readwrite", "--confirm")
SQL = "DELETE FROM note WHERE id > :id"


class Person:
    def __init__(self):
        self.asked = []
        self.action, self.content, self.meanwhile = "accept", None, lambda: None

    async def __call__(self, _, params):
        self.asked.append(params.message)
        self.meanwhile()
        return types.ElicitResult(action=self.action, content=self.content)


@pytest.mark.parametrize("era", ERAS)
def test_a_write_runs_only_as_it_was_approved(shop, session, era):
    person = Person()
    server = session("--conn", shop.conn, *CONFIRM, era=era, elicitation_callback=person.__call__)
    before = shop.snapshot()
    for person.action, person.content in (("decline", None), ("cancel", None), ("accept", {"confirm": False})):
        server.fails("refused", "run_statement", sql=SQL, params={"id": 3})
    assert shop.snapshot() == before
    for shown in (SQL, '{"id":3}', "2 rows", "note 5"):
        assert shown in person.asked[0]

    server.ok("run_statement", sql=SQL, params={"id": 3}, dry_run=True)
    assert len(person.asked) == 3

    # This would wait for ever if the dry run still held its locks.
    person.content, person.meanwhile = None, lambda: shop.run("DELETE FROM note WHERE id = 5")
    server.fails("rolled_back", "run_statement", sql=SQL, params={"id": 3})
    assert shop.run("SELECT count(*) FROM note") == [(4,)]
    assert server.ok("run_statement", sql=SQL, params={"id": 3})["rowsAffected"] == 1
    assert shop.run("SELECT count(*) FROM note") == [(3,)]


@pytest.mark.parametrize("era", ERAS)
def test_an_approval_does_not_hold_for_a_cascade_that_has_grown(shop, session, era):
    person = Person()
    server = session("--conn", shop.conn, *CONFIRM, era=era, elicitation_callback=person.__call__)
    sql = "DELETE FROM customer WHERE id = 1"
    person.meanwhile = lambda: shop.run("INSERT INTO line VALUES (1, 2, 1)")
    error = server.fails("rolled_back", "run_statement", sql=sql)
    assert "5 rows through foreign keys, triggers or REPLACE, and 4 were approved" in error["message"]
    assert shop.run("SELECT count(*) FROM line") == [(4,)]

    person.meanwhile = lambda: shop.run("DELETE FROM line WHERE order_id = 2")
    assert server.ok("run_statement", sql=sql)["rowsAffected"] == 1
    assert shop.run("SELECT count(*) FROM line") == [(1,)]


@pytest.mark.parametrize("era", ERAS)
def test_a_client_that_cannot_ask_is_refused(shop, session, era):
    assert (
        "elicitation"
        in session("--conn", shop.conn, *CONFIRM, era=era).fails("refused", "run_statement", sql="DELETE FROM note")[
            "hint"
        ]
    )
    assert shop.run("SELECT count(*) FROM note") == [(5,)]


def test_an_approval_is_for_one_call_and_is_good_once(shop):
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
    }
    sql = "UPDATE line SET quantity = quantity + :more WHERE order_id = 1"

    with BareClient([*DBMCP, "--conn", shop.conn, *CONFIRM], environment(), handshake=False) as client:

        def call(more, state=None):
            answer = {"requestState": state, "inputResponses": {"confirm": {"action": "accept"}}} if state else {}
            arguments = {"sql": sql, "params": {"more": more}}
            return client.request(
                "tools/call", {"_meta": meta, "name": "run_statement", "arguments": arguments, **answer}
            )["result"]

        assert call(1, "made up")["isError"]
        assert call(100, call(1)["requestState"])["isError"]
        state = call(1)["requestState"]
        assert not call(1, state)["isError"]
        assert call(1, state)["isError"]
    assert shop.run("SELECT quantity FROM line WHERE order_id = 1") == [(3,)]
