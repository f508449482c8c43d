import pytest

from dbmcp.server.grants import Forbidden, caller_for
from dbmcp.settings.model import Caller, Grant

OWN_ROLE = Grant((), Caller("grant", role="{user}", settings=(("app.tenant", "t_{org.id}"),)))
CLAIMS = {"sub": "u-1", "user": "ada", "org": {"id": 7}}


@pytest.mark.parametrize(
    ("name", "wanted", "claims", "matches"),
    [
        ("groups", "a", {"groups": "a"}, True),
        ("groups", "a", {"groups": ["b", "a"]}, True),
        ("groups", "a", {"groups": "a b"}, False),
        ("groups", "a", {"groups": ["ab", "A", ["a"]]}, False),
        ("groups", "a", {"groups": {"a": True}}, False),
        ("groups", "None", {}, False),
        ("scope", "a", {"scope": "b a"}, True),
        ("scp", "a", {"scp": ["a"]}, True),
        ("verified", "True", {"verified": True}, True),
        ("verified", "true", {"verified": 1}, False),
        ("level", "3", {"level": 3}, True),
        ("realm_access.roles", "a", {"realm_access": {"roles": ["a"]}}, True),
        ("realm_access.roles", "a", {"realm_access": "a"}, False),
        ("https://example.com/roles", "a", {"https://example.com/roles": ["a"]}, True),
    ],
)
def test_the_first_grant_that_matches_holds(name, wanted, claims, matches):
    grants = [Grant((("sub", "u-1"), (name, wanted)), Caller("", files=True)), Grant((), Caller("", files=False))]
    assert caller_for({"sub": "u-1", **claims}, grants).files is matches


@pytest.mark.parametrize("user", ["ada", "{sub}", "o'brien\"; --", "\\1 %s", " Åse "])
def test_a_claim_is_a_value_and_no_more(user):
    caller = caller_for(CLAIMS | {"user": user}, [OWN_ROLE])
    assert (caller.role, caller.settings) == (user, (("app.tenant", "t_7"),))


@pytest.mark.parametrize("value", [None, "", "  ", [], ["ada"], {"a": 1}, "a\0b", "\ud800", "a" * 1001], ids=ascii)
def test_a_claim_that_is_no_value_is_named_and_no_later_grant_is_tried(value):
    grants = [OWN_ROLE, Grant((), Caller("shared"))]
    with pytest.raises(Forbidden, match="claim user"):
        caller_for(CLAIMS | {"user": value}, grants)
    with pytest.raises(Forbidden, match=r"claim org\.id"):
        caller_for(CLAIMS | {"org": {"id": value}}, grants)


@pytest.mark.parametrize("user", ["none", "NONE"])
def test_a_person_called_none_does_not_get_the_shared_login(user):
    with pytest.raises(Forbidden, match="user"):
        caller_for(CLAIMS | {"user": user}, [OWN_ROLE])


def test_a_caller_is_named_as_well_as_the_token_allows():
    def name(**claims):
        return caller_for(CLAIMS | claims, [OWN_ROLE]).name

    assert name(preferred_username="ada", email="a@example.com") == "ada"
    assert name(preferred_username=["ada"], email="a@example.com") == "a@example.com"
    assert name(preferred_username="a\nb") == "u-1"
