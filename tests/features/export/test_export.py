import csv
import json
import os

import pytest

from dbmcp.results.export import Export, remove_partial_files
from tests.support.bare import BareClient
from tests.support.client import DBMCP, environment, eventually
from tests.support.engine import digits

pytestmark = pytest.mark.engines("sqlite")


def test_values_are_whole_and_formulas_stay_text(shop, session, tmp_path):
    server = session("--conn", shop.conn, "--export-dir", tmp_path, "--mask", "customer.email")
    sql = """SELECT '=1+1' AS "@a", -5 AS b, '-2+3' AS c, 'x,"é' || char(10) AS d, NULL AS e, zeroblob(6000) AS f, email
        FROM customer WHERE id = 1"""
    server.ok("export_query", sql=sql, file="a.CSV")
    with (tmp_path / "a.CSV").open(encoding="utf-8", newline="") as file:
        assert list(csv.reader(file)) == [
            ["'@a", *"bcdef", "email"],
            ["'=1+1", "-5", "'-2+3", 'x,"é\n', "", "A" * 8000, "***"],
        ]
    server.ok("export_query", sql=sql, file="a.jsonl")
    row = json.loads((tmp_path / "a.jsonl").read_bytes())
    assert (row["@a"], row["e"], row["f"], row["email"]) == ("=1+1", None, {"base64": "A" * 8000, "bytes": 6000}, "***")


def test_a_csv_file_tells_empty_text_from_null_and_the_answer_counts_escaped_cells(shop, session, tmp_path):
    server = session("--conn", shop.conn, "--export-dir", tmp_path)
    answer = server.ok("export_query", sql="SELECT '+4930123456' a, '' b, NULL c, '=1' d, -1e-9 e", file="a.csv")
    assert (tmp_path / "a.csv").read_bytes() == b"a,b,c,d,e\r\n'+4930123456,\"\",,'=1,-1e-9\r\n"
    assert "2 cells" in answer["warning"]
    assert all(ending in answer["warning"] for ending in (".jsonl", ".xlsx", ".parquet"))
    assert "warning" not in server.ok("export_query", sql="SELECT '' a UNION ALL SELECT NULL", file="b.csv")
    assert (tmp_path / "b.csv").read_bytes() == b'a\r\n""\r\n\r\n'


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
def test_exports_and_charts_are_private_to_the_user(shop, tmp_path):
    folder = tmp_path / "out"
    with BareClient([*DBMCP, "--conn", shop.conn, "--export-dir", folder], environment(), umask=0o022) as client:
        for ending in ("csv", "jsonl", "xlsx", "parquet"):
            client.call("export_query", sql="SELECT 1", file=f"a.{ending}")
        client.call("show_result", sql="SELECT 'a' AS name, 1 AS n UNION ALL SELECT 'b', 2", file="a.svg")
    assert [path.stat().st_mode & 0o777 for path in folder.iterdir()] == [0o600] * 5
    assert folder.stat().st_mode & 0o777 == 0o700


def test_only_a_new_file_in_the_folder_is_written(shop, session, tmp_path):
    folder = tmp_path / "out"
    server = session("--conn", shop.conn, "--export-dir", folder)
    (folder / "kept.csv").write_text("mine")
    (folder / "link.csv").symlink_to(tmp_path / "outside.csv")
    for name in (
        "kept.csv",
        "link.csv",
        "../outside.csv",
        str(tmp_path / "outside.csv"),
        "a.txt",
        ".hidden.csv",
        "x" * 300 + ".csv",
    ):
        server.fails("invalid_argument", "export_query", sql="SELECT 1", file=name)
    assert (folder / "kept.csv").read_text() == "mine"
    assert list(tmp_path.iterdir()) == [folder]


def test_progress_is_reported(shop, session, tmp_path):
    reports = []

    async def note(rows, *_):
        reports.append(rows)

    server = session("--conn", shop.conn, "--export-dir", tmp_path)
    server.ask(
        "call_tool", "export_query", {"sql": f"SELECT 1 FROM {digits(4)}", "file": "a.csv"}, progress_callback=note
    )
    assert 1000 <= eventually(lambda: reports)[0] < 10_000


@pytest.mark.engines("sqlite", "postgresql", "mariadb")
def test_a_cancelled_export_leaves_no_file(shop, tmp_path):
    with BareClient([*DBMCP, "--conn", shop.conn, "--export-dir", tmp_path], environment()) as client:
        for end in ("cancel", "close"):
            request = client.start("export_query", sql=f"SELECT d0.n FROM {digits(10)}", file="vast.csv")
            eventually(lambda: any(path.stat().st_size for path in tmp_path.iterdir()))
            if end == "cancel":
                client.notify("notifications/cancelled", {"requestId": request})
            else:
                client.process.stdin.close()
            eventually(lambda: not list(tmp_path.iterdir()))


@pytest.mark.skipif(os.name == "nt", reason="needs a limit on file size")
def test_an_export_that_runs_out_of_room_leaves_no_file(shop, tmp_path):
    import resource

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    with BareClient(
        [*DBMCP, "--conn", shop.conn, "--export-dir", tmp_path], environment(), preexec_fn=limit_files
    ) as client:
        assert (
            "cannot be written"
            in client.call("export_query", sql=f"SELECT 1 FROM {digits(6)}", file="a.csv")["message"]
        )
        assert not list(tmp_path.iterdir())
        assert client.call("export_query", sql="SELECT 1", file="a.csv")["rowCount"] == 1


def test_an_export_that_is_stuck_at_the_end_leaves_no_file(tmp_path):
    stuck = Export(tmp_path, "rows.csv").writing()
    stuck.__enter__()
    assert [path.suffix for path in tmp_path.iterdir()] == [".part"]
    remove_partial_files()
    assert not list(tmp_path.iterdir())
