"""--embeddings, with the real default model. The first run downloads it."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from dbmcp.features.search.model_files import model_files
from tests.support.client import eventually

pytestmark = pytest.mark.engines("sqlite")
TABLES = (
    "singer (id INTEGER PRIMARY KEY, name TEXT, age INT)",
    "invoice (id INTEGER PRIMARY KEY, total REAL)",
    "warehouse (id INTEGER PRIMARY KEY, shelves INT)",
    "salary (id INTEGER PRIMARY KEY, amount REAL)",
)


@pytest.fixture(scope="module")
def files():
    return model_files("default")


@pytest.fixture
def database(engine):
    database = engine.empty_database()
    database.run(*(f"CREATE TABLE {table}" for table in TABLES))
    return database


@pytest.fixture
def start(database, session, tmp_path, files):
    """Vectors go to the test's own folder, and the model stays where it was downloaded."""
    from huggingface_hub.constants import HF_HUB_CACHE

    def start(model, *arguments, **variables):
        own = {"XDG_CACHE_HOME": str(tmp_path), "HF_HUB_CACHE": HF_HUB_CACHE, "HF_HUB_OFFLINE": "1"}
        return session("--conn", database.conn, "--embeddings", model, *arguments, env=own | variables)

    return start


def settled(server, query):
    """The first answer after the work in the background has ended, with every warning on the way."""
    warnings = []

    def answer():
        found = server.ok("search_schema", query=query)
        warnings.append(found.get("warning", ""))
        return "still being" not in warnings[-1] and found

    return [table["name"] for table in eventually(answer, 120)["tables"]], " ".join(warnings)


def stored(folder, sql="SELECT count(*) FROM vector"):
    with closing(sqlite3.connect(folder / "dbmcp/vectors.sqlite")) as cache, cache:
        return cache.execute(sql).fetchall()


def test_meaning_finds_other_words_and_a_restart_computes_only_what_changed(start, database, tmp_path):
    server = start("default")
    assert settled(server, "How many vocalists are there?")[0][0] == "main.singer"
    assert "warning" not in server.ok("search_schema", query="wages")
    assert settled(server, "zebra")[0] == []
    [(before,)] = stored(tmp_path, "SELECT max(rowid) FROM vector")
    database.run("ALTER TABLE invoice ADD age INT")
    assert settled(start(" Default"), "wages")[0][0] == "main.salary"
    assert stored(tmp_path, "SELECT max(rowid) FROM vector") == [(before + 1,)]


def test_a_model_in_a_folder_shows_no_hidden_table_from_a_shared_cache(start, files, tmp_path):
    for file in files:
        shutil.copy(file, tmp_path)
    assert settled(start(tmp_path), "vocalists")[0][0] == "main.singer"
    assert "main.singer" not in settled(start(tmp_path, "--deny-tables", "singer"), "vocalists")[0]


def test_a_damaged_cache_is_named_and_rebuilt(start, tmp_path):
    (tmp_path / "dbmcp").mkdir()
    (tmp_path / "dbmcp/vectors.sqlite").write_bytes(b"not a database" * 100)
    for _ in ("the file", "its values"):
        names, warnings = settled(start("default"), "vocalists")
        assert (names[0], "was damaged" in warnings) == ("main.singer", True)
        stored(tmp_path, "UPDATE vector SET vector = zeroblob(length(vector))")


def test_a_cache_that_cannot_be_written_costs_only_time(start, tmp_path):
    (tmp_path / "dbmcp").write_text("A file, where a folder should be.")
    names, warnings = settled(start("default"), "vocalists")
    assert (names[0], "cannot be kept" in warnings) == ("main.singer", True)
    names, warnings = settled(start("default"), "zebra")  # What matches nothing is searched twice.
    assert (names, warnings.count("cannot be kept")) == ([], 1)


@pytest.mark.parametrize(
    ("lack", "reason"),
    [
        ("network", "could not be downloaded"),
        ("extra", "dbmcp[semantic]"),
        ("folder", "is not a folder"),
        ("files", "needs both"),
        ("whole model", "is damaged"),
    ],
)
def test_words_still_answer_and_the_warning_says_why(start, files, tmp_path, lack, reason):
    model = {"folder": tmp_path / "absent", "files": tmp_path, "whole model": tmp_path}.get(lack, "default")
    if lack == "extra":
        (tmp_path / "onnxruntime.py").write_text("raise ModuleNotFoundError(name='onnxruntime')")
    if lack == "whole model":
        shutil.copy(files[1], tmp_path)
        (tmp_path / "model.onnx").write_bytes(files[0].read_bytes()[:1000])
    server = start(model, HF_HUB_CACHE=str(tmp_path / "empty"), PYTHONPATH=str(tmp_path))
    names, warnings = settled(server, "singers")
    assert (names, reason in warnings) == (["main.singer"], True)
