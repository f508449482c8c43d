"""dbmcp works on tables that an application is using."""

import pytest

from tests.support.application import Application

pytestmark = pytest.mark.engines("postgresql", "mariadb", "mysql")


def test_the_application_tells_what_it_met(shop):
    succeeds = ["SELECT * FROM note WHERE id = {n}", "UPDATE note SET body = 'seen' WHERE id = {n}"]
    with Application(shop, succeeds, "INSERT INTO note VALUES ({n}, 'again')", keys=5) as application:
        application.await_turn()
    assert application.commits[0] > 1
    assert application.commits[1] == 0
    assert "duplicate" in application.errors[0].lower()
    assert application.longest_wait > 0
    assert shop.run("SELECT body FROM note WHERE id = 2") == [("seen",)]
