"""Reports, older workbooks and odd text files give their true rows, or a message that names the cause."""

import datetime
import gzip
import io
import json
import re
import sqlite3
import zipfile
from contextlib import closing
from importlib import import_module
from pathlib import Path

import duckdb
import pytest
import xlsxwriter
from openpyxl.worksheet.table import Table

from dbmcp.drivers.datafiles import Files
from dbmcp.drivers.datafiles.formats import SUFFIXES
from dbmcp.engine.file_abilities import DATA_SUFFIXES
from dbmcp.sources.registry import target_for
from tests.drivers.data_folder import large, names, workbook
from tests.support.client import run

# One sheet, as LibreOffice saves it. The .xlsb file was put together from the format's records.
WORKBOOKS = Path(__file__).with_name("workbooks")
THREE = "item,amount\na,10\nb,20\nc,30\n"
THREE_ROWS = [["a", 10], ["b", 20], ["c", 30]]


def saved_by_xlsxwriter(fill):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        fill(book.add_worksheet())
    return file.getvalue()


def repacked(content, rename=lambda name: name, rewrite=lambda name, data: data):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            target.writestr(rename(name), rewrite(name, source.read(name)))
    return file.getvalue()


@pytest.mark.parametrize(
    ("text", "skipped"),
    [
        (THREE + "Total,60\n", [5]),
        (THREE + ",60\n", [5]),
        (THREE + "合計,60\n", [5]),
        (THREE + " ,60\n", [5]),
        (THREE + "-,60\n", [5]),
        (THREE + "All,60\n", [5]),
        (THREE + "All items,60\n", [5]),
        (THREE + "\nGrand Total:,60.00\nSource: the ERP,\n", [6]),
        (THREE + "Total sales,60\nAverage,20\n", [5, 6]),
        ("item,amount\nTotal,60\na,10\nb,20\nc,30\n", [2]),
        ("item,amount\na,10\nb,20\nSubtotal,30\nc,30\nSubtotal,30\nTotal,60\n", [4, 6, 7]),
        ("item,amount\na,10\nb,20\nNorth Total,30\nc,30\nSouth Total,30\n", [4, 6]),
        ("item,amount\na,10\nb,20\n,30\nc,30\n,30\n,60\n", [4, 6, 7]),
    ],
)
def test_totals_in_a_csv_file_are_left_out(folder, text, skipped):
    rows, description = folder.read(text)
    assert rows == THREE_ROWS
    assert description["readAs"]["totalRowsSkipped"] == skipped


def test_totals_may_be_rounded_or_in_a_local_spelling(folder):
    text = "Nr;Betrag;Anteil\n1;1.000,50 €;33,3\n2;-0,25 €;33,3\n3;2 €;33,3\nSumme;1.002,25 €;100,0\n"
    assert folder.read(text)[0] == [[1, "1000.50", "33.3"], [2, "-0.25", "33.3"], [3, "2.00", "33.3"]]
    assert len(folder.read("a,share\nx,33.3\ny,33.3\nz,33.3\nTotal,100.0\n")[0]) == 3
    assert len(folder.read("who,hours\nx,20:30\ny,7:45\nTotal,28:15\n")[0]) == 2


@pytest.mark.parametrize(
    "text",
    [
        THREE + "d,60\n",
        THREE + "c,60\n",
        THREE + ",61\n",
        THREE + "All Saints,60\n",
        "sex,n\nf,1\nm,2\nAll,3\nf,4\nm,5\nAll,9\n",
        "firm,sales\nShell,10\nTotal,25\nBP,20\n",
        "film,year\nAlien,1990\nTotal Recall,1990\nHeat,1995\n",
        "id,name\n1,Ann\n2,Bo\n3,\n",
        "region,amount\nNorth,10\n,20\n,30\n",
        "item,amount\na,10\nb,20\n,30\nc,5\n",
        "name,phone\nAnn,1\nBo,2\nCy Young,\n",
        "amount\n10\n20\n30\n60\n",
    ],
)
def test_a_row_that_only_resembles_a_total_stays(folder, text):
    assert len(folder.read(text)[0]) == text.count("\n") - 1


def test_a_row_that_a_total_counts_is_no_statistic(folder):
    assert folder.read(THREE + "Max,5\nTotal,65\n")[0] == [*THREE_ROWS, ["Max", 5]]


def test_an_average_that_fills_a_gap_stays(folder):
    def fill(sheet):
        for number, row in enumerate([["item", "amount"], *THREE_ROWS]):
            sheet.write_row(number, 0, row)
        sheet.write_formula(2, 1, "=AVERAGE(B2,B4)", value=20)

    assert folder.read(saved_by_xlsxwriter(fill), "xlsx")[0] == THREE_ROWS


def test_the_row_count_that_psql_prints_is_no_row(folder):
    assert folder.read(THREE + "(3 rows)\n")[0] == THREE_ROWS


def test_files_that_were_joined_with_their_byte_order_marks(folder):
    assert folder.read(f"\ufeff{THREE}" * 2)[0] == THREE_ROWS * 2
    table = folder.put(large("\ufeffid,n,day,filler\n2,2,14/01/2024,x\n"))
    assert folder.server.rows(f"SELECT count(*) FROM {table}") == [[20_001]]


def test_rows_are_neither_shifted_nor_joined_in_silence(folder):
    assert "has 5 values" in folder.error("id,item,city,note\n1,Lamp,tall,York,\n2,Pen,red,Hull,\n3,Desk,Bath,\n")
    assert "opens a quote" in folder.error('name;note\nAnn;"Open\nBo;x\nCy;disk 5"\n')


def test_a_total_that_does_not_add_up_stays_with_a_warning(folder):
    rows, description = folder.read(THREE + "Total,75\n")
    assert rows[-1] == ["Total", 75]
    assert "no sum of other rows matches the label of a total: row 5" in description["warning"]


def test_a_query_names_the_totals_and_an_option_keeps_them(tmp_path, session):
    for name in ("a.csv", "b c.csv"):
        (tmp_path / name).write_text(THREE + "Total,60\n")
    server = session("--conn", f"{tmp_path}?totals=a.csv:keep")
    assert server.rows("SELECT sum(amount) FROM a") == [[120]]
    (message,) = server.ok("run_query", sql='SELECT sum(amount) FROM "b c"')["messages"]
    assert "row 5" in message
    assert "?totals=b%20c.csv:keep" in message


@pytest.mark.parametrize("last", ["Total,30000.0,,\n", ",30000,,\n", "All,30000.0,,\n"])
def test_a_large_file_loses_its_total_too(folder, last):
    table = folder.put(large(last))
    assert folder.server.rows(f"SELECT count(*), sum(n), max(id) FROM {table}") == [[20_000, "30000.0", 1]]


def test_units_above_the_rows_and_notes_below_them_are_left_out(folder):
    rows, description = folder.read("item,amount\n-,[kg]\na,10\nb,20\nc,30\n\nSource: the ERP\n")
    assert (rows, description["readAs"]["noteRowsSkipped"]) == (THREE_ROWS, [2, 7])


def test_a_header_that_comes_again_is_no_row(folder):
    assert folder.read(THREE + THREE)[0] == THREE_ROWS * 2
    table = folder.put(large("id,n,day,filler\n2,2,14/01/2024,x\n"))
    assert folder.server.rows(f"SELECT count(*) FROM {table}") == [[20_001]]


@pytest.mark.parametrize(
    "total",
    [
        [None, "=SUM(B2:B4)"],
        ["Q1", "=IFERROR(ROUND(SUM($B$2:$B$4),2),0)"],
        ["Q1", "=B2+B3+B4"],
        ["Mean", "=AVERAGE(B2:B4)"],
    ],
)
def test_a_formula_shows_a_total(folder, total):
    def fill(sheet):
        for number, row in enumerate([["item", "amount"], *THREE_ROWS]):
            sheet.write_row(number, 0, row)
        sheet.write(4, 0, total[0])
        sheet.write_formula(4, 1, total[1], value=60)

    rows, description = folder.read(saved_by_xlsxwriter(fill), "xlsx")
    assert (rows, description["readAs"]["totalRowsSkipped"]) == (THREE_ROWS, [5])


def test_a_total_with_no_saved_result_is_named_as_a_total(folder):
    book = workbook(["item", "amount"], ["a", 10], ["b", 20], [None, "=SUM(B2:B3)"], ["c", 30], ["d"])
    rows, description = folder.read(book, "xlsx")
    assert (rows, description["readAs"]["totalRowsSkipped"]) == ([*THREE_ROWS, ["d", None]], [4])
    assert "no saved result" not in description["warning"]


def test_a_workbook_declares_its_totals_row(folder):
    book = workbook(["item", "amount"], *THREE_ROWS, ["All", 59])
    book.active.add_table(Table(displayName="Sales", ref="A1:B5", totalsRowCount=1))
    assert folder.read(book, "xlsx")[0] == THREE_ROWS


def test_other_formulas_are_data(folder):
    def fill(sheet):
        sheet.write_row("B2", ["item", "amount", "running", "other"])
        for number, (item, amount) in enumerate(THREE_ROWS, 3):
            sheet.write_row(f"B{number}", [item, amount])
            sheet.write_formula(f"D{number}", f"=SUM(C$3:C{number})", value=number)
            sheet.write_formula(f"E{number}", "=SUM(Jan!E1:E2)", value=7)
        sheet.write("B6", "tax")
        sheet.write_formula("C6", "=SUM(C3:C5)*0.1", value=6)

    rows, _ = folder.read(saved_by_xlsxwriter(fill), "xlsx")
    assert rows == [["a", 10, 3, 7], ["b", 20, 4, 7], ["c", 30, 5, 7], ["tax", 6, None, None]]


def test_a_total_beside_a_longer_table_costs_no_row(folder):
    book = workbook(["a", "n", "b", "m"], ["x", 1, "p", 5], ["y", 2, "q", 6], ["z", 4, "Sum", "=SUM(D2:D3)"])
    assert [row[:2] for row in folder.read(book, "xlsx")[0]] == [["x", 1], ["y", 2], ["z", 4]]


def test_the_zero_of_a_formula_that_was_never_calculated_is_no_value(folder):
    def fill(sheet):
        sheet.write_row("A1", ["n", "double"])
        sheet.write_row("A2", [4, "=A2*2"])

    rows, description = folder.read(saved_by_xlsxwriter(fill), "xlsx")
    assert rows == [[4, None]]
    assert "no saved result: 1" in description["warning"]


def with_prefixes(name, data):
    if "worksheets/" not in name:
        return data
    return re.sub(rb"<(/?)(\w+[ />])", rb"<\1x:\2", data).replace(b" xmlns=", b" xmlns:x=")


def moved(name, data):
    return data.replace(b"xl/", b"book/") if name in ("_rels/.rels", "[Content_Types].xml") else data


def report(ending):
    return (WORKBOOKS / f"report.{ending}").read_bytes()


REPORTS = {
    **{ending: (ending, report(ending)) for ending in ("xlsx", "xls", "xlsb", "ods")},
    "xlsm": ("xlsm", report("xlsx")),
    "xlsx called xls": ("xls", report("xlsx")),
    "backslashes": ("xlsx", repacked(report("xlsx"), lambda name: name.replace("/", "\\"))),
    "parts elsewhere": ("xlsx", repacked(report("xlsx"), lambda name: name.replace("xl/", "book/"), moved)),
    "prefixed elements": ("xlsx", repacked(report("xlsx"), rewrite=with_prefixes)),
}


@pytest.mark.parametrize("form", REPORTS)
def test_a_report_gives_the_same_table_in_every_format(folder, form):
    ending, content = REPORTS[form]
    table = folder.put(content, ending)
    description = folder.server.ok("describe_table", table=table)
    assert names(description) == ["Region", "Zip", "Q1 Units", "Q1 Value", "Q2 Units", "Q2 Value", "Hours"]
    assert folder.server.rows(f"SELECT * REPLACE (epoch(Hours) / 3600 AS Hours) FROM {table}") == [
        ["North", "00123", 1, 10, 2, 20, 120],
        ["North", "04567", 3, 30, 4, 40, 36],
        ["South", "12345", 5, 50, 6, None, 6],
    ]
    assert description["readAs"]["totalRowsSkipped"] == [5, 7]
    assert "#DIV/0!: 1" in description["warning"]


def test_a_merged_label_is_in_each_row_and_a_merged_quantity_counts_once(folder):
    book = workbook(["Sales"], ["order", "item", "shipping"], [1001, "a", 5], [None, "b"], [None, "c"], [1002, "d", 7])
    for area in ("A1:C1", "A3:A5", "C3:C5"):
        book.active.merge_cells(area)
    rows, description = folder.read(book, "xlsx")
    assert names(description) == ["order", "item", "shipping"]
    assert rows == [[1001, "a", 5], [1001, "b", None], [1001, "c", None], [1002, "d", 7]]


def test_a_merged_name_above_text_takes_no_row(folder):
    book = workbook(["Name", None, "City"], ["Ann", "Lee", "Bath"], ["Bo", "Wu", "York"])
    book.active.merge_cells("A1:B1")
    assert len(folder.read(book, "xlsx")[0]) == 2


@pytest.mark.parametrize(
    "header",
    [
        ",Q1,,Q2,\nRegion,Units,Value,Units,Value\n",
        "Region,Q1,,Q2,\n,Units,Value,Units,Value\n",
        "Sales\n\n,Q1,Q1,Q2,Q2\nRegion,Units,Value,Units,Value\n",
    ],
)
def test_a_csv_header_of_two_rows_is_joined(folder, header):
    rows, description = folder.read(header + "North,1,2,3,4\nSouth,5,6,7,8\n")
    assert names(description) == ["Region", "Q1 Units", "Q1 Value", "Q2 Units", "Q2 Value"]
    assert rows == [["North", 1, 2, 3, 4], ["South", 5, 6, 7, 8]]


def test_an_option_can_name_one_file_or_sheet(tmp_path, session):
    text = "name\nCafé\n"
    (tmp_path / "old one.csv").write_bytes(text.encode("cp1252"))
    (tmp_path / "new.csv").write_text(text, "utf-8")
    (tmp_path / "marked.csv").write_text(text, "utf-8-sig")
    (tmp_path / "records.json").write_text('[{"name": "Café"}]', "utf-8")
    book = workbook(["a"], ["b"])
    book.copy_worksheet(book.active).title = "Two"
    book.save(tmp_path / "book.xlsx")
    hint = session("--conn", tmp_path).fails("sql_error", "run_query", sql='FROM "old one"')["hint"]
    option = re.search(r"\?\S+", hint)[0]
    server = session("--conn", f"{tmp_path}{option}&header_row=book_Two:0&header_row=new:1")
    assert server.rows('FROM "old one", new, marked, records') == [["Café"] * 4]
    assert server.rows("SELECT (SELECT count(*) FROM book_Sheet), count(*) FROM book_Two") == [[1, 2]]
    server = session("--conn", f"{tmp_path}?encoding=cp1252")
    assert server.rows('FROM "old one", marked, records') == [["Café"] * 3]


@pytest.mark.parametrize(
    ("content", "ending"),
    [
        ("\ufeffid\tname\r\n1\tCafé\r\n".encode("utf-16-le"), "csv"),
        ("\ufeffid,name\n1,Café\n".encode("utf-16-be"), "csv"),
        ('[{"id": 1, "name": "Café"}]'.encode("utf-16"), "json"),
        ('{"id": 1, "name": "Café"}\n', "ndjson"),
        (gzip.compress("id,name\n1,Café\n".encode()), "csv.gz"),
        (gzip.compress('{"id": 1, "name": "Café"}'.encode()), "jsonl.gz"),
    ],
    ids=lambda value: value if len(value) < 9 else "",
)
def test_marked_and_packed_text_is_read(folder, content, ending):
    rows, description = folder.read(content, ending)
    assert (names(description), rows) == (["id", "name"], [[1, "Café"]])


def test_a_large_packed_file_is_read_and_a_cut_one_is_not(folder):
    packed = gzip.compress(large("2,2.25,14/01/2024,x\n").encode())
    table = folder.put(packed, "csv.gz")
    assert folder.server.rows(f"SELECT count(*), max(n) FROM {table}") == [[20_001, "2.25"]]
    assert "not a whole gzip file" in folder.error(packed[:-100], "csv.gz")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('version\n"3.1"\n"3.10"\n', ["3.1", "3.10"]),
        ("a;b\n1,1;x\n1,10;y\n", ["1,1", "1,10"]),
        ("section\n3.9\n3.10\n", ["3.9", "3.10"]),
        ("version\n3\n3.0\n", ["3", "3.0"]),
        ("price\n2.5\n2.50\n", ["2.50", "2.50"]),
        ("a\n2.5\n3.10\n2\n2.00\n", ["2.50", "3.10", "2.00", "2.00"]),
    ],
)
def test_values_that_differ_stay_different(folder, text, expected):
    assert [row[0] for row in folder.read(text)[0]] == expected


@pytest.mark.parametrize(("first", "last"), [("1.5", "1.50"), ("1.50", "1.5")])
def test_they_stay_different_far_down_a_large_file(folder, first, last):
    table = folder.put(large(f"2,{last},14/01/2024,x\n", first=f"1,{first},13/01/2024"))
    assert folder.server.rows(f"SELECT count(DISTINCT n) FROM {table}") == [[2]]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$1,234.50", "-$3", "($0.25)", "n/a"], ["1234.50", "-3.00", "-0.25", None]),
        (["1.234,50 €", "3,00- ", "-"], ["1234.50", "-3.00", None]),
        (["12.5%", "100 %"], ["0.125", "1.000"]),
        (["NULL"] * 2500 + ["7"], [None] * 2500 + [7]),
        (["2024-01-31", "N/A"], ["2024-01-31", None]),
        (["NA", "DE"], ["NA", "DE"]),
        (["9:30 AM", "1:05 PM"], ["09:30:00", "13:05:00"]),
    ],
    ids=lambda value: str(value[0]),
)
def test_what_people_write_around_numbers_is_understood(folder, cells, expected):
    table = folder.put("n,v\n" + "".join(f'x,"{cell}"\n' for cell in cells))
    assert folder.server.rows(f"SELECT v FROM {table} OFFSET {max(len(cells) - 5, 0)}") == [[v] for v in expected[-5:]]


@pytest.mark.parametrize(
    ("cells", "expected", "warning"),
    [
        ([12, "1.500"], ["12", "1.500"], "decimal mark is ambiguous"),
        ([12, "1.500", "2,5"], [12, 1500, 2.5], ""),
        ([12, "($1,234.50)"], [12, -1234.5], ""),
        ([3.1, "3.10"], ["3.1", "3.10"], "last zeros"),
        ([1.5, "n/a", " 7"], [1.5, None, 7], "are NULL"),
    ],
)
def test_numbers_typed_as_text_among_true_ones(folder, cells, expected, warning):
    book = workbook(["a", "n"], *(["2,50", cell] for cell in cells))
    records = json.dumps([{"a": "2,50", "n": cell} for cell in cells])
    for rows, description in (folder.read(book, "xlsx"), folder.read(records, "json")):
        assert [row[1] for row in rows] == expected
        assert warning in description.get("warning", "")


def test_a_sheet_of_numbers_stored_as_text_is_read_as_its_csv_file_would_be(folder):
    book = workbook(["order no", "units", "price"], ["17", "9", "2,50"], ["18", "10", "1.000,00"])
    assert folder.read(book, "xlsx")[0] == [["17", 9, "2.50"], ["18", 10, "1000.00"]]


def test_durations_are_intervals(folder):
    short = workbook(["a", "t"], ["x", datetime.timedelta(hours=2)], ["y", datetime.timedelta(hours=-9)])
    for table, longest in ((folder.put(short, "xlsx"), 2), (folder.put("a,t\nx,120:00:00\ny,36:00:00\n"), 120)):
        assert folder.server.rows(f"SELECT typeof(max(t)), epoch(max(t)) / 3600 FROM {table}") == [
            ["INTERVAL", longest]
        ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,item,city,note\n1,Desk,Bath,\n2,Lamp,tall,York,\n", "Row 3 .* has 5 values"),
        ("id,item,\n1,Desk,\n2,Lamp,tall,\n", "Row 3 .* has 4 values"),
        (large("2,2,14/01/2024,,\n"), "Row 20002 .* has 5 values"),
        (large("").replace("x\n", "x,\n") + "2,2,14/01/2024,x,y\n", "Row 20002 .* has 5 values"),
        ('id\titem\n1\t"Open\n2\tLamp\n3\tdisk 5"\n', "Row 2 .*quote=t.*csv:none"),
        ('name,note\nAnn,"Open\nBo,x\nCy,disk 5"\n', "Row 2 .* whole row"),
        ('name, note\nAnn, "Open\nCy, disk 5"\n', "Row 2 .* whole row"),
        ("name,note\n" + f"Al,{'x' * 100}\n" * 20_000 + 'Ann,"Open\nCy,disk 5"\n', "Row 20002 .* whole row"),
        ('id,item,n\n1,"Open,4\n2,disk 5",6\n', "Row 2 .* whole row"),
        (large('2,2,14/01/2024,"Open\n3,2,14/01/2024,disk 5"\n'), "Row 20002 .* whole row"),
    ],
    ids=lambda value: value[:12],
)
def test_rows_never_shift_or_merge(folder, text, cause):
    assert re.search(cause, folder.error(text))


def test_a_pair_of_quotes_is_empty_text_unless_all_text_has_them(folder):
    text = 'id,note,n,day\n1,"",5,""\n2,,"",31.01.2024\n3,"a,"""",\n",,\n'
    assert folder.read(text)[0] == [[1, "", 5, None], [2, None, None, "2024-01-31"], [3, 'a,"",\n', None, None]]
    assert folder.read('"id","note"\n1,""\n2,"a"\n')[0] == [[1, None], [2, "a"]]


@pytest.mark.parametrize("last", ['2,"",,""\n3,,"",\n', '3,,"",\n2,"",,""'])
def test_a_pair_of_quotes_is_empty_text_far_down_a_large_file(folder, last):
    table = folder.put(large(last))
    for _ in ("before the survey", "after it"):
        rows = folder.server.rows(f"FROM {table} WHERE id > 1 ORDER BY id")
        assert rows == [[2, None, None, ""], [3, None, None, None]]
        folder.server.ok("describe_table", table=table)


def test_an_option_turns_quoting_off(tmp_path, session):
    (tmp_path / "a.tsv").write_text('id\titem\n1\t"Open\n2\tLamp\n3\tdisk 5"\n')
    (tmp_path / "b.csv").write_text(large('2,2,14/01/2024,"Open\n'))
    server = session("--conn", f"{tmp_path}?quote=none")
    assert server.rows("SELECT item FROM a") == [['"Open'], ["Lamp"], ['disk 5"']]
    assert server.rows("SELECT filler FROM b WHERE id = 2") == [['"Open']]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ('"id","tags","ok"\n"1","a;b;c"\n"2","d;e;f"\n', [[1, "a;b;c", None], [2, "d;e;f", None]]),
        ('"id","tags"\n"1","a|b|c"\n"2","d|e|f"\n', [[1, "a|b|c"], [2, "d|e|f"]]),
        ("id,tags,ok\n1,a;b;c\n2,d;e;f\n", [[1, "a;b;c", None], [2, "d;e;f", None]]),
        ('id,address\n1,"12 Main St\nBath, UK"\n', [[1, "12 Main St\nBath, UK"]]),
        ('id,address\n1,"12 Main St\nBath,UK"\n', [[1, "12 Main St\nBath,UK"]]),
        ('name,address\nAnn,"Main St\nBath, UK"\n', [["Ann", "Main St\nBath, UK"]]),
    ],
)
def test_a_separator_within_a_value_does_not_count(folder, text, rows):
    assert folder.read(text)[0] == rows


@pytest.mark.parametrize(("name", "cause"), [("a.txt", "a text file"), ("a.accdb", "an Access database")])
def test_another_format_is_named(tmp_path, name, cause):
    (tmp_path / name).write_text(THREE)
    result = run("check", "--conn", tmp_path / name)
    assert cause in result.stdout + result.stderr


def test_a_format_is_told_after_a_data_file_was_read(tmp_path):
    import_module("dbmcp.drivers.datafiles.header")
    (tmp_path / "a.txt").write_text(THREE)
    assert Files.claims(target_for(str(tmp_path / "a.txt")))


def test_a_database_with_such_a_name_still_opens(tmp_path, session):
    with closing(sqlite3.connect(tmp_path / "a.dump")) as database:
        database.execute("CREATE TABLE t (a)")
    assert session("--conn", tmp_path / "a.dump").rows("SELECT count(*) FROM t") == [[0]]


def test_partitions_are_one_table_and_a_listing_counts_what_it_leaves_out(tmp_path, session):
    rows = "FROM (VALUES (2020, '007', 'a@x'), (2021, '12', 'b@x')) AS v(yr, shop, email)"
    duckdb.execute(f"COPY ({rows}) TO '{tmp_path}/sales' (FORMAT parquet, PARTITION_BY (yr, shop))")
    for name in ("spark.parquet", "other", "sales/yr=2022/shop=1"):
        (tmp_path / name).mkdir(parents=True)
        duckdb.execute(f"COPY (SELECT 'c@x' AS email, 1 AS late) TO '{tmp_path}/{name}/part-0.parquet'")
    for name in ("notes.txt", "more.txt", "old.accdb", ".hidden", "sales/_SUCCESS"):
        (tmp_path / name).write_text("x")
    expected = [[2020, "007", None], [2021, "12", None], [2022, "1", 1]]
    assert session("--conn", tmp_path / "sales").rows("SELECT yr, shop, late FROM sales ORDER BY yr") == expected

    server = session("--conn", tmp_path, "--mask", "*.email", "--files", tmp_path)
    listing = server.ok("list_tables")
    assert [table["name"] for table in listing["tables"]] == ["sales", "spark"]
    assert listing["filesLeftOut"] == {".txt": 2, ".accdb": 1, "folders": 1}
    assert server.rows("SELECT email FROM sales WHERE yr = 2021") == [["***"]]
    assert [uri for uri in server.resources() if uri.endswith(".parquet")] == ["file:///other/part-0.parquet"]


@pytest.mark.parametrize(("count", "cause"), [(8000, "may have 2000"), (1500, "100 times as many")])
def test_json_whose_keys_are_data_is_refused(folder, count, cause):
    assert cause in folder.error(json.dumps([{f"key{number}": 1} for number in range(count)]), "json")


def test_every_kind_of_table_is_kept_from_being_served_as_a_plain_file():
    assert set(DATA_SUFFIXES) == set(SUFFIXES)
