"""Files as people save them: the clean file's rows, or a message that names the cause."""

import datetime
import json
import zipfile
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.drivers.data_folder import large, names, workbook
from tests.support.client import eventually

CLEAN = "id,code,name,amount,day\n1,00123,Müller,1234.50,2024-01-31\n2,04567,Chen,-0.25,2024-02-01\n"
NAMES = ["id", "code", "name", "amount", "day"]
ROWS = [[1, "00123", "Müller", "1234.50", "2024-01-31"], [2, "04567", "Chen", "-0.25", "2024-02-01"]]
GERMAN = "id;code;name;amount;day\r\n1;00123;Müller;1.234,50;31.01.2024\r\n2;04567;Chen;-0,25;01.02.2024\r\n"
SAME = {
    "byte order mark": "\ufeff" + CLEAN,
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1).rstrip(),
    "semicolons and decimal commas": GERMAN,
    "declared separator": "sep=;\n" + GERMAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces after separators": CLEAN.replace(",", ", ").replace(" 1234.50", '"1,234.50"').replace("Chen", '"Chen"'),
    "title": "Sales report\n\n" + CLEAN,
    "title that Excel padded": "Sales, by day;;;;\r\n;;;;\r\n" + GERMAN,
    "title with a date": "Exported,2024-03-01\nBy,Chen\n" + CLEAN,
    "details above the table": "Account;DE12\nFrom;01.01.2024\nTo;31.01.2024\nBalance;12,50\n\n" + GERMAN,
    "comments": "# Sales\n# Page, 2\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,,\n\n"),
    "separator at each line's end": CLEAN.replace("\n", ",\n"),
    "separator after each row": CLEAN.replace("1\n", "1,\n"),
    "American": CLEAN.replace("2024-01-31", "1/31/2024")
    .replace("2024-02-01", "2/1/2024")
    .replace("1234.50", '"1,234.50"'),
    "month names": CLEAN.replace("2024-01-31", "31-JAN-2024").replace("2024-02-01", "1-Feb-2024"),
    "Swiss thousands": CLEAN.replace("1234", "1'234"),
}


@pytest.mark.parametrize("form", SAME)
def test_a_csv_file_gives_the_clean_rows(folder, form):
    rows, description = folder.read(SAME[form])
    assert (names(description), rows) == (NAMES, ROWS)


def test_what_was_assumed_is_said(folder):
    description = folder.read("Sales\n" + GERMAN + ";;;;\r\n")[1]
    assert "warning" not in description
    assert description["readAs"] == {
        "format": "csv",
        "separator": ";",
        "encoding": "utf-8",
        "headerRow": 2,
        "emptyRowsSkipped": 1,
        "decimalMark": ",",
        "dateOrder": "DMY",
    }


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["9223372036854775807", "-1"], ["9223372036854775807", -1]),
        (["12345678901234567890123", "1"], ["12345678901234567890123", 1]),
        (["0.12345678901234567891", "2"], ["0.12345678901234567891", "2.00000000000000000000"]),
        (["0.30000000000000004", "1e-05"], [0.30000000000000004, 1e-05]),
        (["1" * 45, "2"], ["1" * 45, "2"]),
        (["+4930123456", "+15550100"], ["+4930123456", "+15550100"]),
        (["12E3", "14E2"], ["12E3", "14E2"]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1,234", "0,5"], ["1.234", "0.500"]),
        (["TRUE", "false"], [True, False]),
        (["13/02/2024 1:05 PM", "01/02/2024"], ["2024-02-13T13:05:00", "2024-02-01T00:00:00"]),
        (["2024-02-29T01:02:03.123456789", "2024-03-01"], ["2024-02-29T01:02:03.123456789", "2024-03-01T00:00:00"]),
        (
            ["2024-02-29T01:02:03+02:00", "2024-03-01 00:00:00Z"],
            ["2024-02-28T23:02:03+00:00", "2024-03-01T00:00:00+00:00"],
        ),
    ],
)
def test_no_digit_is_lost(folder, cells, expected):
    rows, _ = folder.read("n,v\n" + "".join(f'1,"{cell}"\n' for cell in cells))
    assert [row[1] for row in rows] == expected


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["01/02/2024", "03/04/2024"], "date order is ambiguous"),
        (["13/02/2024", "02/13/2024"], "one spelling and order"),
        (["2024-02-29", "2023-02-29"], "valid dates"),
        (["31/01/24", "01/02/24"], "two-digit years"),
        (["1,234", "12"], "decimal mark is ambiguous"),
        (["1.234", "12"], "decimal mark is ambiguous"),
        (["1.5", "2,5"], "numbers in one spelling"),
        (["12", "many"], "Not all values are numbers"),
        (["$12.50", "€3"], "currency"),
        (["50%", "5"], "one spelling"),
        (["120:00", "36:00"], "minutes and seconds"),
        ([" a", "b"], "spaces"),
    ],
)
def test_a_doubtful_column_stays_text_and_says_why(folder, cells, cause):
    rows, description = folder.read("n;doubtful\n" + "".join(f"1;{cell}\n" for cell in cells))
    assert [row[1] for row in rows] == cells
    assert cause in description["warning"]
    assert "doubtful" in description["warning"]


@pytest.mark.parametrize(
    ("text", "columns", "rows", "warning"),
    [
        ("a,A,,a_1\n1,2,3,4\n", ["a", "A_2", "column2", "a_1"], [[1, 2, 3, 4]], ""),
        (",a\n0,x\n1,y\n", ["column0", "a"], [[0, "x"], [1, "y"]], ""),
        ("a,b\n#1,2\n#x,3\n", ["a", "b"], [["#1", 2], ["#x", 3]], ""),
        ("1,x\n2,y\n", ["column0", "column1"], [[1, "x"], [2, "y"]], "no row is taken as header"),
        ("region,2023,2024\nnorth,1,2\n", ["region", "2023", "2024"], [["north", 1, 2]], "holds numbers"),
        ("id,2024\n1,5\n2,7\n", ["id", "2024"], [[1, 5], [2, 7]], "holds numbers"),
        ("amount\n1,5\n2,25\n", ["amount"], [["1.50"], ["2.25"]], ""),
        ("a,b,c\n1,2\n3,4,5\n", ["a", "b", "c"], [[1, 2, None], [3, 4, 5]], "fewer values"),
        ("a,b,c,d\n1,,,\n2,,,\n", ["a", "b", "c", "d"], [[1, None, None, None], [2, None, None, None]], ""),
        ("Guests\n\nname\nAna\n", ["Guests"], [["name"], ["Ana"]], "row 3 may be"),
        ("Sales\namount\n1\n2\n", ["Sales"], [["amount"], ["1"], ["2"]], "row 2 may be"),
        ("Q1,Q2\nunits,units\n1,2\n", ["Q1", "Q2"], [["units", "units"], ["1", "2"]], "row 2 may be"),
        ("a,b\n\nx,1\ny,2\n", ["a", "b"], [["x", 1], ["y", 2]], ""),
        (
            "when,salary\n45321,41000\n45322,42000\n",
            ["when", "salary"],
            [[45321, 41000], [45322, 42000]],
            "when may hold",
        ),
        ("account\n1.23457E+17\n", ["account"], [[1.23457e17]], "long ids"),
        ("n\tday\n1.234\t31.01.2024\n", ["n", "day"], [["1.234", "2024-01-31"]], "decimal mark is ambiguous"),
        ("name,city\n", ["name", "city"], [], ""),
    ],
)
def test_no_row_is_dropped(folder, text, columns, rows, warning):
    found, description = folder.read(text)
    assert (names(description), found) == (columns, rows)
    assert warning in description["warning"] if warning else "warning" not in description


def test_a_query_repeats_the_warnings_about_its_file(folder):
    table = folder.put("a,b\nx,1\nTotal,1\n")
    assert "Totals" in folder.server.ok("run_query", sql=f"SELECT sum(b) FROM {table}")["messages"][0]
    assert "messages" not in folder.server.ok("run_query", sql="SELECT 1")


def test_a_query_is_told_that_a_column_it_names_was_kept_as_text(folder):
    table = folder.put("a,Day\n1,01/02/2024\n2,02/01/2025\n")
    assert "date order" in folder.server.ok("run_query", sql=f"SELECT max(day) FROM {table}")["messages"][0]
    assert "messages" not in folder.server.ok("run_query", sql=f"SELECT max(a) FROM {table}")


@pytest.mark.parametrize(
    ("content", "ending", "cause"),
    [
        (CLEAN.encode("cp1252"), "csv", "?encoding="),
        (CLEAN.encode("utf-16-le"), "tsv", "not UTF-8"),
        ("a,b\n1,2\n3,4,5\n6,7,8\n", "csv", "Row 3 "),
        ('a,b\n1,"open\n2,x\n', "csv", "quote that is not closed"),
        ("", "csv", "empty"),
        ('{"a": 1}\n{"a": \n', "jsonl", "Line 3 "),
        ('[{"a": 1, "a": 2}]', "json", "same key twice"),
        ("[" * 100_000, "json", "nested too deeply"),
        (CLEAN, "xlsx", "not an .xlsx workbook"),
        (CLEAN, "parquet", "not a whole Parquet file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_read_names_the_cause(folder, content, ending, cause):
    assert cause in folder.error(content, ending)


def test_options_settle_what_the_file_leaves_open(tmp_path, session):
    file = tmp_path / "Mail.CSV"
    file.write_bytes("a;b;c\nname;day;n\nZoë;01/02/2024;1.234\n".encode("cp1252"))
    options = "encoding=CP1252&header_row=2&date_order=mdy&decimal_mark=comma&separator=semicolon"
    server = session("--conn", f"~/Mail.CSV?{options}", env={"HOME": str(tmp_path)})
    assert server.rows("SELECT name, day, n FROM mail") == [["Zoë", "2024-01-02", 1234]]


@pytest.mark.parametrize(
    ("last", "value"),
    [
        ("2,1.256,14/01/2024,x\n", "1.256"),
        ("2,007,14/01/2024,x\n", "007"),
        ("2,many,14/01/2024,x\n", "many"),
        ("2,n/a,14/01/2024,x\n", None),
        ("2,2,14/01/2024,x\r\n,,,\n\n", "2.0"),
        (",,,\n2,2,14/01/2024,x\n", "2.0"),
        ("2,2\n", "2.0"),
        ("2, ,14/01/2024,x\n", None),
    ],
)
def test_a_large_file_may_change_far_down(folder, last, value):
    table = folder.put(large(last))
    assert folder.server.rows(f"SELECT n FROM {table} WHERE id = 2") == [[value]]
    assert folder.server.rows(f"SELECT count(*) FROM {table}") == [[20_001]]


def test_a_large_file_is_surveyed_between_calls(folder):
    table = folder.put(large("2,1.256,14/01/2024,x\n"))
    reads_no_value = f"SELECT typeof(n) FROM {table} LIMIT 1"
    assert folder.server.rows(reads_no_value) == [["DECIMAL(18,1)"]]
    eventually(lambda: folder.server.rows(reads_no_value) == [["DECIMAL(18,3)"]])


def test_the_last_row_of_a_large_file_may_prove_the_date_order(folder):
    table = folder.put(large("2,2,01/13/2024,x\n", first="1,1.5,01/02/2024"))
    assert folder.server.rows(f"SELECT min(day), max(day) FROM {table}") == [["2024-01-02", "2024-01-13"]]
    table = folder.put(large("2,2,01/13/2024,x\n"))
    description = folder.server.ok("describe_table", table=table)
    assert description["columns"][2]["type"] == "varchar"
    assert "day" in description["warning"]


def test_a_large_file_with_a_word_among_its_numbers_can_be_cast(folder):
    table = folder.put(large("2,many,,\n"))
    assert "Kept as text: n" in folder.server.ok("describe_table", table=table)["warning"]
    assert folder.server.rows(f"SELECT TRY_CAST(n AS DOUBLE) FROM {table} OFFSET 19999") == [[1.5], [None]]


def test_a_large_file_names_its_bad_row(folder):
    assert "Row 20002 " in folder.error(large("2,2,14/01/2024,x,y\n"))


def test_json_keeps_digits_and_shapes(folder):
    text = """\ufeff[{"id": 12345678901234567890123, "n": 0.12345678901234567891, "code": "007", "day": "01-02-2024",
      "at": {"lat": 0.10000000000000000001, "tags": ["a"]}, "any": [1, "a"]}, {"id": 1, "late": true, "at": {}}]"""
    rows, description = folder.read(text, "json")
    assert names(description) == ["id", "n", "code", "day", "at", "any", "late"]
    nested = {"lat": "0.10000000000000000001", "tags": ["a"]}
    assert rows[0] == ["12345678901234567890123", "0.12345678901234567891", "007", "01-02-2024", nested, [1, "a"], None]
    assert rows[1][-1] is True
    assert "date order is ambiguous" in description["warning"]


def test_a_key_that_comes_late_is_a_column(folder):
    table = folder.put('{"id": 1}\n' * 100 + '{"id": 2, "late": 1E5}\n', "jsonl")
    assert names(folder.server.ok("describe_table", table=table)) == ["id", "late"]
    assert folder.server.rows(f"SELECT max(late) FROM {table}") == [[100000]]


def test_json_records_may_be_wrapped_or_one_a_line(folder):
    records = [{"id": 1, "name": ""}, {"id": 2.5, "name": None}]
    expected = [[1, ""], [2.5, None]]
    assert folder.read("\r\n\r\n".join(map(json.dumps, records)), "json")[0] == expected
    rows, description = folder.read(json.dumps({"data": records, "page": 1}), "json")
    assert (rows, description["readAs"]["records"]) == (expected, "data")
    assert "left out" in description["warning"]


def test_a_workbook_with_a_title_and_empty_rows(folder):
    book = workbook(
        [],
        [None, "Sales"],
        [None, "id", "code", "amount", "day", "at", "paid"],
        [None, 1, "00123", 0.1, datetime.date(2024, 2, 1), datetime.datetime(2024, 2, 1), True],
        [],
        [None, 2, "7", 2, datetime.date(2024, 3, 4), datetime.datetime(2024, 2, 1, 10, 30), False],
    )
    book.create_sheet("Empty")
    rows, description = folder.read(book, "xlsx")
    assert rows == [
        [1, "00123", 0.1, "2024-02-01", "2024-02-01T00:00:00", True],
        [2, "7", 2, "2024-03-04", "2024-02-01T10:30:00", False],
    ]
    assert description["readAs"]["headerRow"] == 3
    assert "warning" not in description


def test_a_workbook_says_which_cells_have_no_value(folder):
    book = workbook(["a", "b"], ["x", "#N/A"], [None, "=1+1"], ["z", 1234567890123456789])
    warning = folder.read(book, "xlsx")[1]["warning"]
    assert all(cause in warning for cause in ("#DIV/0!: 1", "no saved result: 1", "15 digits"))


def test_a_number_typed_as_text_among_true_numbers_is_not_guessed(folder):
    rows, description = folder.read(workbook(["a", "n"], ["x", 1.5], ["y", "1,234"]), "xlsx")
    assert rows == [["x", "1.5"], ["y", "1,234"]]
    assert "Kept as text: n" in description["warning"]


def test_a_workbook_past_a_limit_is_refused(folder):
    book = workbook(["a"])
    book.active["XFD1048576"] = 1
    assert "100 million cells" in folder.error(book, "xlsx")
    table = folder.put(workbook(["a"], [1]), "xlsx")
    with zipfile.ZipFile(folder.path / f"{table}.xlsx", "a") as archive:
        archive.writestr("xl/large.xml", "")
        archive.getinfo("xl/large.xml").file_size = 1_500_000_000  # Only the directory says so.
    assert "may have 1000 MB" in folder.server.fails("sql_error", "run_query", sql=f"FROM {table}")["message"]


@settings(max_examples=25)
@given(st.lists(st.decimals(-(10**18), 10**18, allow_nan=False) | st.floats(-1e30, 1e30), min_size=1, max_size=4))
def test_any_numbers_come_back_equal(folder, numbers):
    table = folder.put("a,n\n" + "".join(f"x,{number}\n" for number in numbers))
    rows = folder.server.rows(f"SELECT CAST(n AS VARCHAR) FROM {table}")
    assert [Decimal(text) for (text,) in rows] == [Decimal(str(number)) for number in numbers]
