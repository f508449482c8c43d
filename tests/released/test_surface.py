import pytest

from tests.engines.mongodb import MongoDB
from tests.released import surface
from tests.released.comparing import breaks, breaks_of


@pytest.mark.parametrize(
    ("today", "found"),
    [
        ({"a": [{"b": 1, "more": 2}], "new": 3}, []),
        ({"a": [{}]}, ["/a/0/b is gone"]),
        ({"a": [{"b": True}]}, ["/a/0/b was 1, and is True"]),
        ({"a": []}, ["/a was [{'b': 1}], and is []"]),
    ],
)
def test_an_addition_passes_and_a_removal_or_change_fails(today, found):
    assert breaks({"a": [{"b": 1}]}, today) == found


def test_an_argument_may_become_optional_and_not_required():
    assert breaks({"required": "file sql"}, {"required": "file"}) == []
    assert breaks({"required": "file"}, {"required": "file sql"}) == ["/required was 'file', and is 'file sql'"]


def test_flags_and_variables():
    assert breaks_of("command-line", surface.command_line()) == []


def test_tools_in_each_mode(tmp_path):
    assert breaks_of("tools", surface.tools(tmp_path)) == []


@pytest.mark.engines("sqlite", "postgresql")
def test_answers_resources_and_audit_lines(engine, tmp_path):
    assert breaks_of(f"answers-{engine.name}", surface.sql_answers(engine.shop(), tmp_path)) == []


@pytest.mark.engines("sqlite")
def test_answers_of_a_deferred_start(shop):
    assert breaks_of("answers-deferred", surface.deferred_answers(shop)) == []


def test_answers_of_a_document_store(start_engine):
    assert breaks_of("answers-mongodb", surface.document_answers(start_engine(MongoDB))) == []
