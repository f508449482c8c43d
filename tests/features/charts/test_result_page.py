"""The MCP App in Chromium, inside the host of ext-apps that scripts/demo --app serves, against the real server."""

import csv
import io
import math
import re
import subprocess
import sys
from contextlib import ExitStack
from urllib.parse import urlencode

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.support.client import ROOT, environment
from tests.support.programs import TOOLS, Missing, program

COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {}) "
ITEMS = COUNTING.format(50) + "SELECT i, 'item ' || i AS name FROM n ORDER BY i"
BOTH = pytest.mark.engines("sqlite", "postgresql")
BY_COUNTRY = "SELECT country, count(*) AS customers FROM customers GROUP BY 1"

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def host(installed):
    """Gives the address of a host that has a server with these arguments behind it."""
    with installed():
        if not (TOOLS / "app-host").exists():
            raise Missing("the ext-apps host is not installed")
    addresses = {}
    with ExitStack() as stack:

        def address(*arguments):
            if arguments not in addresses:
                command = [sys.executable, ROOT / "examples/app_host/serve.py", *arguments]
                process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment())
                stack.enter_context(process)
                stack.callback(process.terminate)
                addresses[arguments] = re.search(r"http://\S+", process.stdout.readline())[0]
            return addresses[arguments]

        yield address


@pytest.fixture
def address(request, host):
    """A test that names its engines runs on them, and any other on the sample database."""
    if "engine" in request.fixturenames and request.getfixturevalue("engine").name != "sqlite":
        return host("--conn", request.getfixturevalue("shop").conn)
    return host("--demo", "--max-rows", "20", "--mask", "customers.email")


@pytest.fixture(scope="module")
def browser(installed):
    with installed():
        chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def is_fault(message):
    """A test may make a call fail, which the browser logs."""
    return message.type == "error" and "status of 502" not in message.text


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: is_fault(message) and errors.append(message.text))
    yield page
    page.close()
    assert errors == []


@pytest.fixture
def show(page, address):
    def show(sql, **arguments):
        page.goto(f"{address}?{urlencode({'sql': sql, **arguments})}")
        return page.frame_locator("iframe")

    return show


def column(app, number):
    return app.locator(f"tbody td:nth-child({number})")


def downloaded(page, app):
    with page.expect_download() as download:
        app.get_by_role("button", name="Download CSV").click()
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        return download.value.suggested_filename, list(csv.reader(file))


def test_it_shows_the_chart_the_rows_and_the_sql(show):
    app = show(BY_COUNTRY)
    expect(app.get_by_alt_text("A bar chart of customers by country.")).to_have_js_property("naturalWidth", 1280)
    expect(column(app, 1)).to_have_text(["DE", "FR", "JP", "NO", "US"])
    app.get_by_text("SQL", exact=True).click()
    expect(app.get_by_text(BY_COUNTRY)).to_be_visible()


def test_the_keyboard_turns_pages_past_the_servers_limit(page, show):
    app = show(ITEMS, chart="table")
    expect(app.get_by_role("status")).to_have_text("Rows 1\u201315 of 50")
    app.get_by_role("searchbox").focus()
    for _ in "download", "rows", "i", "name", "previous", "next":
        page.keyboard.press("Tab")
    for _ in range(4):
        page.keyboard.press("Enter")
    expect(column(app, 1)).to_have_text(["46", "47", "48", "49", "50"])
    expect(app.get_by_role("button", name="Next")).to_be_disabled()
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Space")
    expect(app.get_by_role("status")).to_have_text("Rows 31\u201345 of 50")


@BOTH
def test_sorting_filtering_and_the_download_cover_every_row(engine, page, show):
    app = show(ITEMS, chart="table")
    app.get_by_role("button", name="i", exact=True).dblclick()
    expect(column(app, 1).first).to_have_text("50")
    expect(app.get_by_role("columnheader").first).to_have_attribute("aria-sort", "descending")
    app.get_by_role("searchbox").fill("ITEM 7")
    expect(column(app, 1)).to_have_text(["47", "37", "27", "17", "7"])
    app.get_by_role("searchbox").fill("nothing")
    expect(app.get_by_role("status")).to_have_text("No row matches the filter.")
    app.get_by_role("searchbox").fill("")
    assert downloaded(page, app) == ("result.csv", [["i", "name"], *([f"{i}", f"item {i}"] for i in range(50, 0, -1))])


def test_numbers_keep_every_digit_and_sort_by_value(show):
    values = ["-2", "10", "9007199254740992", "9007199254740993"]
    app = show(f"SELECT column1 AS n FROM (VALUES (NULL), ({'), ('.join(reversed(values))}))", chart="table")
    app.get_by_role("button", name="n", exact=True).click()
    expect(column(app, 1)).to_have_text([*values, "NULL"])


def sort_by(app, name, direction="ascending"):
    app.get_by_role("button", name=name, exact=True).click()
    expect(app.get_by_role("columnheader", name=name, exact=True)).to_have_attribute("aria-sort", direction)


@BOTH
def test_a_large_result_sorts_by_type_although_it_begins_with_nulls(engine, page, show):
    amount = "CASE WHEN i > 11000 THEN (11200 - i) / 2.0 + 311.5 END"
    app = show(COUNTING.format(12_000) + f"SELECT i, round({amount}, 1) AS amount FROM n", chart="table")
    expect(app.get_by_role("status")).to_have_text("Rows 1\u201315 of 12,000")
    sort_by(app, "amount")
    expect(column(app, 2).first).to_have_text("-88.5")
    _, (_, *rows) = downloaded(page, app)
    assert [int(i) for i, _ in rows] == [*range(12_000, 11_000, -1), *range(1, 11_001)]


@BOTH
def test_numbers_that_are_formatted_as_text_sort_by_value(engine, page, show):
    texts = ["-1,200.50", "-88.50", "-9.00", "0.25", "0.5", "17.00", "1,000.00", "n/a"]
    values = ", ".join(f"('{text}')" for text in sorted(texts))
    app = show(f"SELECT column1 AS price FROM (VALUES {values}) AS v", chart="table")
    sort_by(app, "price")
    expect(column(app, 1)).to_have_text(texts)
    sort_by(app, "price", "descending")
    assert [text.removeprefix("'") for (text,) in downloaded(page, app)[1][1:]] == texts[::-1]


@BOTH
def test_a_random_order_gives_each_row_once(engine, page, show):
    app = show(COUNTING.format(2400) + "SELECT i, 'a long text to fill answers' AS t FROM n ORDER BY random()")
    expect(column(app, 1)).to_have_count(15)
    _, (_, *rows) = downloaded(page, app)
    assert sorted(int(i) for i, _ in rows) == list(range(1, 2401))
    expect(column(app, 1)).to_have_text([i for i, _ in rows[:15]])


@BOTH
def test_the_table_has_the_rows_that_the_chart_drew(engine, show):
    sample = "SELECT 'k' || i AS k, CASE WHEN i % 2 = 0 THEN i END AS v FROM n ORDER BY random() LIMIT 4000"
    app = show(COUNTING.format(8000) + sample)
    expect(app.locator("#notes")).to_contain_text("rows are not drawn")
    nulls = app.locator("#notes").inner_text().split()[0]
    app.get_by_role("searchbox").fill("null")
    expect(app.get_by_role("status")).to_have_text(f"Rows 1\u201315 of {nulls}")


@BOTH
def test_the_charts_notes_are_text_and_in_its_description(engine, page, show):
    page.set_viewport_size({"width": 360, "height": 700})
    app = show(COUNTING.format(4) + "SELECT 'k' || i AS k, nullif(i, 2) AS v FROM n")
    note = "1 row is not drawn, as v is NULL."
    expect(app.get_by_text(note)).to_have_css("font-size", "14px")
    expect(app.get_by_alt_text(f"A bar chart of v by k. {note}")).to_be_visible()


@BOTH
def test_the_download_cuts_nothing_and_tells_what_it_escapes(engine, page, show):
    doubling = "WITH RECURSIVE t(s) AS (SELECT 'é\",😀z' UNION ALL SELECT s || s FROM t WHERE length(s) < 80000) "
    app = show(doubling + "SELECT s, '=1+1' AS f, '' AS e FROM t WHERE length(s) > 40000", chart="table")
    expect(app.get_by_text("Long values are cut short in this table")).to_be_visible()
    assert downloaded(page, app)[1][1:] == [['é",😀z' * times, "'=1+1", ""] for times in (8192, 16384)]
    expect(app.get_by_text("An apostrophe was put before 2 cells")).to_be_visible()


@BOTH
def test_a_charts_error_leaves_the_table(engine, show):
    for wrong, said in (({"y": "total"}, "no column of the result"), ({"chart": "donut"}, "must be one of")):
        app = show(ITEMS, **wrong)
        expect(app.get_by_role("alert")).to_contain_text(said)
        expect(app.get_by_role("status")).to_have_text("Rows 1\u201315 of 50")


@BOTH
def test_a_call_that_fails_says_so_and_can_be_made_again(engine, page, show):
    def fail_calls():
        page.route("**/call", lambda route: route.fulfill(status=502))

    fail_calls()
    app = show(ITEMS, chart="table")
    expect(app.get_by_role("alert")).to_contain_text("status 502")
    expect(app.get_by_text("Running the query")).to_be_hidden()
    page.unroute("**/call")
    app.get_by_role("button", name="Run the query again").click()
    expect(app.get_by_role("status")).to_have_text("Rows 1\u201315 of 50")
    fail_calls()
    for fail in (app.get_by_role("button", name="Download CSV").click, lambda: app.get_by_role("searchbox").fill("7")):
        fail()
        expect(app.get_by_role("alert")).to_contain_text("status 502")
        expect(app.get_by_role("status")).to_have_text("Rows 1\u201315 of 50")


def test_a_client_that_never_answers_is_not_awaited_for_ever(page, show):
    def with_a_short_wait(route):
        route.fulfill(body=re.sub(r"LONG_WAIT_MS = \w+", "LONG_WAIT_MS = 500", route.fetch().text()))

    page.route("**/page", with_a_short_wait)
    page.route("**/call", lambda route: None)
    app = show(ITEMS)
    expect(app.get_by_role("alert")).to_have_text("No result has come from the client.")


def test_a_masked_column_is_neither_sorted_nor_filtered(show):
    app = show("SELECT name, email FROM customers")
    expect(app.get_by_role("columnheader")).to_have_text(["name", "email"])
    expect(app.get_by_role("button", name="email")).to_have_count(0)
    app.get_by_role("searchbox").fill("***")
    expect(app.get_by_role("status")).to_have_text("No row matches the filter.")


def lightness(colour):
    linear = [((part / 255 + 0.055) / 1.055) ** 2.4 for part in colour]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05


def test_each_slice_of_a_pie_stands_out_in_the_dark(page, show):
    page.emulate_media(color_scheme="dark")
    app = show(COUNTING.format(8) + "SELECT 'k' || i AS k, 1 AS v FROM n", chart="pie")
    expect(column(app, 1)).to_have_count(8)
    picture = Image.open(io.BytesIO(app.locator("#chart").screenshot())).convert("RGB")
    ground, *slices = [colour for _, colour in sorted(picture.getcolors(2**24), reverse=True)[:9]]
    assert all(lightness(colour) / lightness(ground) > 2.5 for colour in slices), (ground, slices)
    assert min(math.dist(a, b) for a in slices for b in slices if a != b) > 30


def test_html_and_formulas_stay_text(page, show):
    markup = "<img src=x onerror=document.body.remove()><b>bold</b>"
    app = show("SELECT :a AS [<i>x</i>], '=1+1' AS f, -1 AS n", params=f'{{"a": "{markup}"}}')
    expect(column(app, 1)).to_have_text([markup])
    expect(app.locator("table img, table b, table i")).to_have_count(0)
    assert downloaded(page, app)[1] == [["<i>x</i>", "f", "n"], [markup, "'=1+1", "-1"]]


def test_an_error_and_an_empty_result_are_explained(show):
    app = show("SELECT nme FROM customers")
    expect(app.get_by_role("alert")).to_contain_text("Did you mean name")
    app = show(f"{BY_COUNTRY} HAVING 0", title="Nobody")
    expect(app.get_by_role("status")).to_have_text("The query gave no rows.")
    expect(app.get_by_role("heading")).to_have_text("Nobody")


def test_it_follows_the_theme_and_fits_a_phone(page, show):
    page.set_viewport_size({"width": 360, "height": 700})
    app = show("SELECT *, name AS again, email AS and_again FROM customers", chart="bar", x="name", y="id")
    expect(column(app, 1)).to_have_count(15)
    expect(app.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.get_by_label("Dark").check()
    expect(app.locator("body")).to_have_css("background-color", "rgb(26, 26, 26)")
    app.get_by_role("button", name="A bar chart").click()
    assert app.locator("html").evaluate("html => html.scrollWidth <= html.clientWidth")
