"""Subtotals with no label that says so: a pivot table's groups, and conditional sums."""

import io
import zipfile

import pytest

from tests.drivers.data_folder import workbook
from tests.drivers.test_files_as_saved import THREE, THREE_ROWS, WORKBOOKS, saved_by_xlsxwriter

CITIES = [["North / Oslo", 10], ["North / Bergen", 20], ["South / Rome", 45]]
COMPACT = [["North", 30], ["Oslo", 10], ["Bergen", 20], ["South", 45], ["Rome", 45], ["Grand Total", 75]]
RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def as_csv(rows):
    return "".join(",".join("" if cell is None else str(cell) for cell in row) + "\n" for row in rows)


def with_pivot(book, area, label_columns, items):
    """With the part in which Excel lists a pivot table's rows."""
    file = io.BytesIO()
    book.save(file)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(
            "xl/worksheets/_rels/sheet1.xml.rels",
            '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
            f'<Relationship Id="rId1" Type="{RELATIONS}/pivotTable" Target="../pivotTables/pivotTable1.xml"/>'
            "</Relationships>",
        )
        archive.writestr(
            "xl/pivotTables/pivotTable1.xml",
            '<pivotTableDefinition xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main">'
            f'<location ref="{area}" firstHeaderRow="1" firstDataRow="1" firstDataCol="{label_columns}"/>'
            f'<rowFields><field x="0"/><field x="1"/></rowFields><rowItems>{items}</rowItems></pivotTableDefinition>',
        )
    return file.getvalue()


OUTER, INNER, GRAND = "<i><x/></i>", '<i r="1"><x/></i>', '<i t="grand"><x/></i>'


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_groups_are_told_by_their_sums_and_leave_their_labels(folder, ending):
    rows = [["Row Labels", "Sum of amount"], *COMPACT]
    found, description = folder.read(as_csv(rows) if ending == "csv" else workbook(*rows), ending)
    assert (found, description["readAs"]["totalRowsSkipped"]) == (CITIES, [2, 5, 7])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Row Labels,n\n2023,7\nQ1,3\nJan,1\nFeb,2\nQ2,4\nApr,4\n2024,5\nQ1,5\nJan,5\nGrand Total,12\n",
            [["2023 / Q1 / Jan", 1], ["2023 / Q1 / Feb", 2], ["2023 / Q2 / Apr", 4], ["2024 / Q1 / Jan", 5]],
        ),
        (
            "region,city,n\nNorth,,30\n,Oslo,10\n,Bergen,20\nSouth,,45\n,Rome,45\nGrand Total,,75\n",
            [["North", "Oslo", 10], ["North", "Bergen", 20], ["South", "Rome", 45]],
        ),
        (
            "Row Labels,n,mean\nA,10,5\nx,10,9\ny,0,1\nB,-4,2\nx,-9,2\ny,5,2\nGrand Total,6,3\n",
            [["A / x", 10, 9], ["A / y", 0, 1], ["B / x", -9, 2], ["B / y", 5, 2]],
        ),
    ],
    ids=["three levels", "outline", "zeros and averages"],
)
def test_other_shapes_of_groups(folder, text, expected):
    assert folder.read(text)[0] == expected


def test_subtotals_that_cannot_be_told_are_refused(folder):
    table = folder.put(THREE + "North,25\nSouth,35\nTotal,60\n")
    error = folder.server.fails("sql_error", "run_query", sql=f"FROM {table}")
    assert "above row 7 add up to a multiple" in error["message"]
    assert "totals=" in error["hint"]


def test_a_workbook_declares_groups_that_do_not_add_up(folder):
    rows = [["North", 15], ["Oslo", 10], ["Bergen", 20], ["Collapsed", 7], ["Grand Total", 12]]
    book = with_pivot(workbook(["Row Labels", "Average"], *rows), "A1:B6", 1, OUTER + INNER * 2 + OUTER + GRAND)
    assert folder.read(book, "xlsx")[0] == [*CITIES[:2], ["Collapsed", 7]]


def test_a_tabular_pivot_table_has_its_labels_in_each_row(folder):
    rows = [["North", "Oslo", 10], [None, "Bergen", 20], ["North Max", None, 20], ["Grand Total", None, 20]]
    items = f'<i><x/><x/></i>{INNER}<i t="max"><x/></i>{GRAND}'
    book = with_pivot(workbook(["region", "city", "Max"], *rows), "A1:C5", 2, items)
    assert folder.read(book, "xlsx")[0] == [["North", "Oslo", 10], ["North", "Bergen", 20]]


def test_a_pivot_table_beside_data_costs_no_row(folder):
    book = workbook(["id", "n", "Row Labels", "Sum"], *([f"r{n}", n, *row] for n, row in enumerate(COMPACT)))
    table = folder.put(with_pivot(book, "C1:D7", 1, OUTER + INNER * 2 + OUTER + INNER + GRAND), "xlsx")
    assert folder.server.rows(f'SELECT count(*), sum(n), sum("Sum") FROM {table}') == [[6, 15, 75]]


@pytest.mark.parametrize(
    "formula",
    [
        '=SUMIF(A2:A4,"<>c",B2:B4)',
        '=SUMIFS($B$2:$B$4,$A$2:$A$4,"a")+SUMIFS($B$2:$B$4,$A$2:$A$4,"b!)")',
        '=ROUND(SUMPRODUCT(--(A2:A4<>"c"),B2:B4),2)',
        "=SUMIF(A:A,A5,B:B)",
        '=SUMIF(Sales[item],"<>c",Sales[amount])',
        '=COUNTIF(A2:A4,"a")',
    ],
)
def test_a_conditional_sum_is_a_total(folder, formula):
    def fill(sheet):
        sheet.add_table(
            "A1:B4", {"name": "Sales", "data": THREE_ROWS, "columns": [{"header": "item"}, {"header": "amount"}]}
        )
        sheet.write("A5", "North")
        sheet.write_formula("B5", formula, value=30)

    rows, description = folder.read(saved_by_xlsxwriter(fill), "xlsx")
    assert (rows, description["readAs"]["totalRowsSkipped"]) == (THREE_ROWS, [5])


@pytest.mark.parametrize("ending", ["xls", "ods"])
def test_conditional_sums_in_other_formats(folder, ending):
    rows, description = folder.read((WORKBOOKS / f"conditional.{ending}").read_bytes(), ending)
    assert rows == [["North", 2, 5, 10], ["North", 4, 5, 20], ["South", 5, 9, 45]]
    assert description["readAs"]["totalRowsSkipped"] == [5, 6, 7]


@pytest.mark.parametrize(
    "formula",
    ["=SUMIF(Jan!A:A,A{0},Jan!C:C)", "=SUMIF($A$2:$A$4,A{0},$B$2:$B$4)", "=SUMIF(A$1:A{1},A{0},B$1:B{1})"],
    ids=["another sheet", "its group", "so far"],
)
def test_a_conditional_sum_in_each_row_is_data(folder, formula):
    def fill(sheet):
        sheet.write_row("A1", ["item", "amount", "other"])
        for number, row in enumerate(THREE_ROWS, 2):
            sheet.write_row(f"A{number}", row)
            sheet.write_formula(f"C{number}", formula.format(number, number - 1), value=7)

    assert folder.read(saved_by_xlsxwriter(fill), "xlsx")[0] == [[*row, 7] for row in THREE_ROWS]


def test_a_name_that_happens_to_equal_the_sum_is_not_dropped(tmp_path, session):
    for name in ("asked", "data", "total"):
        (tmp_path / f"{name}.csv").write_text("firm,n\nShell,100\nBP,150\nTotal Energies,250\n")
    server = session("--conn", f"{tmp_path}?totals=data:keep&totals=total:omit")
    error = server.fails("sql_error", "run_query", sql="FROM asked")
    assert "Row 4 equals the sum" in error["message"]
    assert "?totals=asked.csv:omit" in error["hint"]
    assert server.rows("SELECT (SELECT sum(n) FROM data), sum(n) FROM total") == [[500, 250]]


@pytest.mark.parametrize(
    "text",
    [
        THREE + "Total Amount,60\n",
        THREE + "Total Expenses,60\n",
        THREE + "Total 2024,60\n",
        THREE + "Invoice Total,60\n",
        "firm,n\na,1000.25\nb,20.12\nc,3\nTotal Europe,1023.37\n",
        "firm,land,n\na,UK,10\nb,NL,20\nc,IT,30\nTotal Europe,,60\n",
    ],
)
def test_a_total_with_more_to_show_for_it_is_left_out(folder, text):
    assert len(folder.read(text)[0]) == 3
