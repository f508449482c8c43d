"""Files that several processes share, and paths as Windows' users write them."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import click
import pytest

from dbmcp.cli.flags import FLAGS
from dbmcp.errors import InvalidArgument, Unavailable
from dbmcp.features.write.undo.journal import Busy, Journal, claimed, new_id
from dbmcp.knowledge.notes.file import NotesFile
from dbmcp.settings.model import Note
from dbmcp.settings.yaml_documents import parse_documents
from dbmcp.sources.registry import driver_for, target_for
from dbmcp.system.files import open_to_read, private
from tests.support.client import run

WINDOWS = pytest.mark.platforms("win32")

APPENDING = """
import sys
from pathlib import Path
from dbmcp.gate.audit import append

print(flush=True)
input()
for n in range(500):
    append(Path(sys.argv[1]), b'["%b", %d, "%b"]\\n' % (sys.argv[2].encode(), n, b"x" * 200), durable=n == 0)
"""


def test_servers_that_share_an_audit_log_lose_no_line(tmp_path):
    log, pipes = tmp_path / "audit.jsonl", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", APPENDING, log, name], **pipes) for name in "abc"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    for writer in writers:
        writer.communicate()
    lines = [json.loads(line)[:2] for line in log.read_bytes().splitlines()]
    assert sorted(lines) == [[name, n] for name in "abc" for n in range(500)]


def test_a_locked_record_is_read_and_renamed_and_stays_locked(tmp_path):
    journal, record = Journal(tmp_path / "undo \N{GREEK SMALL LETTER DELTA}", "ada", 1), new_id()
    with journal.create(record) as file:
        file.write(b"rows")
        file.flush()
        assert journal.is_draft(record)
        with open_to_read(journal.pending_path(record)) as listing:
            journal.mark_sent(record)
            journal.confirm(record, None)
            assert listing.read() == b"rows"
        with pytest.raises(Busy), claimed(journal.path(record)):
            pass
    with claimed(journal.path(record)) as file:
        assert file.read() == b"rows"


@WINDOWS
def test_a_records_lock_covers_none_of_its_bytes(tmp_path):
    """Windows refuses to read a locked byte. Wine does not, but it refuses to lock one again."""
    import msvcrt

    journal, record = Journal(tmp_path, "ada", 1), new_id()
    with journal.create(record), open_to_read(journal.pending_path(record)) as other:
        msvcrt.locking(other.fileno(), msvcrt.LK_NBLCK, 2**31 - 1)


@WINDOWS
def test_a_private_file_is_closed_to_other_users(tmp_path):
    import win32api
    import win32security

    open(tmp_path / "own", "xb", opener=private).close()
    security = win32security.GetFileSecurity(str(tmp_path / "own"), win32security.DACL_SECURITY_INFORMATION)
    rights = security.GetSecurityDescriptorDacl()
    holders = {win32security.LookupAccountSid(None, rights.GetAce(n)[2])[0] for n in range(rights.GetAceCount())}
    assert holders - {"SYSTEM", "Administrators"} == {win32api.GetUserName()}


def save(notes, name, text):
    return notes.save(Note(name=name, text=text), "", lambda note: None, wait_seconds=10)


def test_a_note_is_saved_while_another_program_has_the_file_open(tmp_path):
    notes = NotesFile(tmp_path / "notes.yaml")
    save(notes, "first", "A long text, which a shorter one will replace.")
    with notes.path.open("rb"):
        save(notes, "second", "Two.")
        save(notes, "first", "One.")
    assert [(note.name, note.text) for note in NotesFile(notes.path).read()[0]] == [
        ("first", "One."),
        ("second", "Two."),
    ]
    assert list(tmp_path.glob("*.saving")) == []


@contextmanager
def kept_from_writers(path):
    import win32file

    access = win32file.GENERIC_READ, win32file.FILE_SHARE_READ
    with closing(win32file.CreateFile(str(path), *access, None, win32file.OPEN_EXISTING, 0, None)):
        yield


@WINDOWS
def test_a_program_that_locks_the_notes_is_named_as_the_cause(tmp_path):
    notes = NotesFile(tmp_path / "notes.yaml")
    save(notes, "first", "One.")
    with kept_from_writers(notes.path), pytest.raises(Unavailable, match="no other program locks it"):
        save(notes, "second", "Two.")
    assert [note.name for note in notes.read()[0]] == ["first"]


@pytest.mark.parametrize(
    "path", [r"C:\Users\me\shop.db", r"D:\data\shop.db", r"C:\temp\new.db", r"sqlite:///C:\a.b\r.db"]
)
def test_double_quotes_around_a_windows_path_are_named_as_the_cause(path, tmp_path):
    def value(written):
        return parse_documents(f"conn: {written}".encode(), tmp_path, fill=True)[0].values["conn"]

    with pytest.raises(InvalidArgument, match="in single quotes"):
        value(f'"{path}"')
    assert value(path) == value(f"'{path}'") == value(json.dumps(path)) == path


def test_a_variable_of_cmd_in_a_path_is_named_as_the_cause(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for conn in (r"%APPDATA%\shop.db", r"Data Source=%APPDATA%\shop.db", r"DriverID=SQLite;Database=%APPDATA%\shop.db"):
        with pytest.raises(InvalidArgument, match="Only cmd fills in %APPDATA%"):
            driver_for(target_for(conn), trusted=True)
    with pytest.raises(click.BadParameter, match="Only cmd fills in %APPDATA%"):
        FLAGS["export_dir"].type.convert("%APPDATA%/exports", None, None)
    (tmp_path / "%APPDATA%").mkdir()
    for path in ("%APPDATA%/shop.db", "10%_or_20%/shop.db"):
        assert driver_for(target_for(path), trusted=True).file == tmp_path / path


@pytest.mark.parametrize("command", ["check", "health"])
def test_a_name_outside_the_code_page_is_printed_into_a_pipe(command, tmp_path):
    file = tmp_path / "склад.db"
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript("CREATE TABLE a (id INTEGER PRIMARY KEY); CREATE TABLE склад (a REFERENCES a)")
        connection.executescript("INSERT INTO склад VALUES (1)")
    done = run(command, "--conn", file, env={"PYTHONIOENCODING": "cp1252"})
    assert ("склад" in done.stdout, done.stderr) == (True, "")
