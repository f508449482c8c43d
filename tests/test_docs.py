import re
import shutil
import subprocess

import pytest

from dbmcp import errors
from dbmcp.cli.main import dbmcp
from dbmcp.plugin import DocumentDriver
from dbmcp.server.tools import BUILT_IN
from dbmcp.settings.options import OPTIONS
from tests.support.client import ROOT
from tests.support.engine_table import engines_table
from tests.support.pages import commands_in, is_as_shown, shell_variables
from tests.support.reference import options_table

PAGES = {path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
REFERENCE = PAGES[ROOT / "docs/reference.md"]
WITH_SERVERS = ROOT / "docs/walkthroughs/admin.md"  # test_admin_walkthrough.py runs its commands.


def test_each_command_option_tool_and_error_is_documented():
    names = [f"`dbmcp {name}" for name in dbmcp.commands] + [f"`{option.flag}" for option in OPTIONS.values()]
    names += [f"`{tool.name}`" for tool in BUILT_IN]
    names += [f"`{kind.code}`" for kind in errors.DbmcpError.__subclasses__()]
    assert [name for name in names if name not in REFERENCE] == []
    for tool in BUILT_IN:
        page = PAGES[ROOT / "docs/engines/mongodb.md"] if tool.serves is DocumentDriver else REFERENCE
        assert [each.name for each in tool.arguments if each.listed and f"`{each.name}" not in page] == []


def test_the_generated_tables_are_current():
    assert options_table() in REFERENCE, "run scripts/reference"
    assert engines_table() in PAGES[ROOT / "docs/engines.md"], "run scripts/reference"


def test_each_link_leads_somewhere():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            linked = (path.parent / target).resolve() if target else path
            assert linked.exists(), (path.name, target)
            headings = re.findall(r"^#+ (.*)", PAGES.get(linked, ""), re.MULTILINE)
            assert not anchor or anchor in [
                re.sub(r"[^\w\- ]", "", each).lower().replace(" ", "-") for each in headings
            ]


@pytest.mark.parametrize(
    "page",
    [path for path, text in PAGES.items() if commands_in(text) and path != WITH_SERVERS],
    ids=lambda path: path.name,
)
def test_commands_print_what_the_page_shows(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("*.db"))
    variables = shell_variables()
    folder = tmp_path
    for command, shown in commands_in(PAGES[page]):
        if command.startswith("cd "):
            folder /= command[3:]
            continue
        done = subprocess.run(command, shell=True, cwd=folder, env=variables, capture_output=True, encoding="utf-8")
        assert done.returncode == shown.startswith('{"error"'), done.stderr
        assert is_as_shown(done.stdout, shown), done.stdout


def test_the_example_project_serves_its_resources(session, tmp_path):
    server = session("--config", ROOT / "examples/project/dbmcp.yaml", env={"SHOP_DB": str(tmp_path / "absent.db")})
    for uri, text in (
        ("file:///schema", "CREATE TABLE"),
        ("file:///glossary.md", "spent"),
        ("mcp-system:billing:refunds", "30 days"),
    ):
        assert uri in server.resources()
        assert text in server.content(uri).text
