"""The list of tests that run on Windows. A test that is renamed would otherwise be missed only there."""

import re

from tests.support.client import ROOT


def test_each_test_that_is_chosen_for_windows_exists():
    chosen = re.findall(r"(tests/\S+)::(\w+)", (ROOT / "tests/windows/chosen.txt").read_text())
    assert chosen
    assert [name for file, name in chosen if f"def {name}(" not in (ROOT / file).read_text("utf-8")] == []
