"""The notes file as a stored format."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from dbmcp.errors import InvalidArgument
from dbmcp.knowledge.notes.file import NotesFile
from dbmcp.settings.model import Note

BY_HAND = """\
# What the team knows.
kind: note
name: first   # agreed in May
text: "Keep 'this' # as it is"

---
# About the second.
Kind: Note
name: second  # on the name
# above the text
text: |  # on the block
  Old, with # no comment.
  # Nor this.
tables:
  - a  # on an item
  # between items
  - b
sql: SELECT 1  # on the SQL
  # below it

--- {kind: note, name: third, text: flow}  # in a flow
...
---
kind: note
name: last
text: >
    Folded, and with no line end."""
COMMENTS = (
    "What the team|agreed in|About the|on the name|above the|on the block|on an item|between|on the SQL|below|in a"
)
NEW = Note("new", "Two\nlines", ("a", 'b."c, d"'), "SELECT ':'\n  FROM a")


def save(path, note):
    return NotesFile(path).save(note, "default", lambda old: None, 60)


def notes_in(path):
    return list(NotesFile(path).read()[0])


@pytest.fixture
def path(tmp_path):
    (tmp_path / "notes.yaml").write_text(BY_HAND)
    return tmp_path / "notes.yaml"


@pytest.mark.parametrize(("mark", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
@pytest.mark.parametrize("name", ["FIRST", "second", "third", "last", "new"])
def test_a_save_keeps_the_rest_of_the_file(path, name, mark, line_end):
    before = notes_in(path)
    path.write_bytes((mark + BY_HAND.replace("\n", line_end)).encode())
    assert notes_in(path) == before
    note = replace(NEW, name=name)
    assert save(path, note) == (name != "new")
    assert notes_in(path) == [note if each.name == name.lower() else each for each in before] + [note] * (name == "new")
    text = path.read_bytes().decode()
    assert text.startswith(f"{mark}# What the team")
    assert text.count("\n") == text.count(line_end)
    assert [text.count(f"# {each}") for each in COMMENTS.split("|")] == [1] * 11
    assert ("Nor this" in text) == (name != "second")
    untouched = [part for part in BY_HAND.split("\n---") if f"name: {name.lower()}" not in part]
    assert all(part.replace("\n", line_end) in text for part in untouched)


TEXTS = st.lists(st.sampled_from([*"a #:'\"\\\n\t\r\x85\u2028\ufeff\0é😀|>&*![{", "---", "...", "null", "${HOME}"]))


@settings(max_examples=settings.default.max_examples // 4)
@given(TEXTS.map("".join).map(str.strip).filter(bool))
def test_any_text_stays_text(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.yaml"
    path.write_text("# Only a comment.")
    for note in (Note(text, text, (text,), text), Note("other", "x"), Note(text, f"{text}\n{text}")):
        save(path, note)
    assert notes_in(path) == [note, Note("other", "x")]
    assert next(yaml.safe_load_all(path.read_bytes()))["text"] == note.text


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("name: a: b", "line 6: this is not valid YAML"),
        ('name: "open\ntext: x\nsql: y', "line 6: this is not valid YAML"),
        ("name: a\ntext: b\ntable: c", "line 8: the key table is not known. Did you mean tables?"),
        ("name: a", "line 5: the note has no text"),
        ("name: a\ntext: [b]", "line 7: the value of text must be text"),
        ("name: a\ntext: b\ntables: {c: d}", "line 8: the value of tables must be a list"),
        ("name: ONE\ntext: b", "line 5: the name ONE is taken"),
        ("name: a\ntext: b\n---\nkind: source", "line 9: the document is not a note"),
        ("name: a\ntext: caf\xe9 au lait", "line 7: this is not YAML text. Save it as UTF-8."),
    ],
)
def test_a_broken_file_names_its_line(path, text, said):
    path.write_bytes(f"kind: note\nname: one\ntext: x\n---\nkind: note\n{text}\n".encode("latin-1"))
    with pytest.raises(InvalidArgument) as raised:
        NotesFile(path)
    assert f"{path}, {said}" in str(raised.value)


def test_a_link_and_the_permissions_stay(path):
    path.chmod(0o640)
    link = path.with_name("link.yaml")
    link.symlink_to(path)
    save(link, NEW)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, notes_in(path)[-1]) == (True, 0o640, NEW)


@pytest.mark.parametrize("step", ["os.fsync", "os.replace"])
def test_a_crash_in_a_save_leaves_the_old_file_and_no_lock(path, step):
    script = f"""
import os, sys, pathlib
from dbmcp.knowledge.notes.file import NotesFile, Note
{step} = lambda *_: os._exit(9)
NotesFile(pathlib.Path(sys.argv[1])).save(Note("lost", "x"), "default", print, 60)
"""
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 9
    assert path.read_text() == BY_HAND
    save(path, NEW)
    assert notes_in(path)[-1] == NEW
    assert sorted(each.name for each in path.parent.iterdir()) == ["notes.yaml"]


def test_many_savers_lose_no_note_and_leave_no_other_file(tmp_path):
    path = tmp_path / "notes.yaml"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: save(path, Note(f"n{number}", "x")), range(48)))
    assert len(notes_in(path)) == 48
    assert list(tmp_path.iterdir()) == [path]
