"""Some clients cut a long answer, so what it says of its rows comes before them."""

import pytest

from dbmcp.server.reply import with_rows_last


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize(
    ("tool", "arguments", "long"),
    [
        ("run_query", {"sql": "SELECT id FROM note"}, "rows"),
        ("list_tables", {}, "tables"),
    ],
)
def test_a_cut_answer_says_so_first(serve, tool, arguments, long):
    answer = serve("--max-rows", 1, "--max-bytes", 300).ok(tool, **arguments)
    assert (answer["truncated"], list(answer)[-1]) == (True, long)


def test_so_does_each_result_of_a_batch_or_a_procedure():
    def page():
        return {"rows": [], "truncated": True, "warning": "w", "hint": "h", "checks": []}

    answer = with_rows_last({"results": [{"moreResults": [page()]} | page()], "warning": "w"})
    (result,) = answer["results"]
    assert list(answer) == ["warning", "results"]
    assert list(result) == ["truncated", "warning", "hint", "checks", "rows", "moreResults"]
    assert list(result["moreResults"][0])[-1] == "rows"
