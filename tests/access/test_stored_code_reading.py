"""The reading of triggers and routines, which runs with each catalog and so may fail on no text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbmcp.access.lineage.snapshot import Lineage
from dbmcp.catalog.model import Column, ServerInfo, Table
from dbmcp.catalog.visibility import Visibility
from dbmcp.drivers.postgresql.rules import RULES
from dbmcp.engine.definitions import Definitions, Routine, TriggerBody

PIECES = (
    "insert into t|update t|set|select|from|into|values|merge|replace|(|)|(|)|,|;|.|*|=|:=|$|1|'a'"
    "|new|new.email|email|a|v"
    "|person|wage|t|f(|for|in|loop|then|case|end|as|union|execute|call|output|on|distinct|declare|referencing|key|[|]"
)


def lineage_of(body):
    columns = {"person": "id name email", "t": "a b", "wage": "amount", "shown": "a"}
    tables = [Table("", name, columns=[Column(each, "") for each in own.split()]) for name, own in columns.items()]
    definitions = Definitions(
        {("", "shown"): body}, routines=[Routine("f", body)], triggers=[TriggerBody(("", "person"), body)]
    )
    return Lineage(ServerInfo("", ""), tables, definitions, Visibility(deny=["wage"], mask=["person.email"]), RULES)


@given(st.lists(st.sampled_from(PIECES.split("|")), max_size=14))
def test_any_text_can_be_read(pieces):
    lineage = lineage_of(" ".join(pieces))
    assert "email" in lineage.masks.masked(("", "person"))
    assert lineage.why_refused("f") in (None, "a masked column", "a table that is not available")


@pytest.mark.parametrize(
    ("body", "masked"),
    [
        ("NEW.email := lower(NEW.email); NEW.name := trim(NEW.name)", ""),
        ("IF NEW.email IS DISTINCT FROM OLD.email THEN NEW.name = NULL; END IF", ""),
        ("IF NEW.email = OLD.email THEN RETURN NEW; ELSIF NEW.name = NEW.email THEN UPDATE t SET a = 1; END IF", ""),
        ("SELECT count(*) INTO v FROM person WHERE email = NEW.email; UPDATE t SET a = v", ""),
        ("SELECT id INTO v FROM person WHERE email = NEW.email; NEW.id := v", ""),
        ("INSERT INTO t (a) SELECT NEW.id WHERE NOT EXISTS (SELECT 1 FROM person WHERE email = NEW.email)", ""),
        ("INSERT INTO person (name, email) VALUES (NEW.name, NEW.email) RETURNING id INTO v; UPDATE t SET a = v", ""),
        ("UPDATE person SET name = 'x' RETURNING email INTO v; UPDATE t SET a = v", "t.a"),
        ("IF NEW.name IS NULL THEN NEW.name := split_part(NEW.email, '@', 1); END IF", "person.name"),
        ("SELECT lower(NEW.email) INTO NEW.name", "person.name"),
        ("DECLARE v text := NEW.email; BEGIN UPDATE t SET b = v; END", "t.b"),
        ("DECLARE c CURSOR FOR SELECT email FROM person; BEGIN FETCH c INTO v; UPDATE t SET b = v; END", "t.b"),
        ("r := NEW; INSERT INTO t (a) VALUES (r.email)", "t.a"),
        ("r.b = hstore(NEW.*) - skipped; INSERT INTO t VALUES (r.*)", "t.a t.b"),
        ("INSERT INTO t (a, b) (SELECT name, email FROM person)", "t.a t.b"),
        ("INSERT INTO t SET a = NEW.name, b = NEW.email", "t.b"),
        ("INSERT INTO t (a) VALUES (1) ON DUPLICATE KEY UPDATE b = NEW.email", "t.b"),
        ("INSERT INTO t (a) VALUES (NEW.email) ON CONFLICT (a) DO UPDATE SET b = excluded.a", "t.a t.b"),
        ("MERGE INTO t USING person p ON true WHEN MATCHED THEN UPDATE SET b = p.email", "t.b"),
        ("MERGE INTO t USING person p ON true WHEN NOT MATCHED THEN INSERT (b, a) VALUES (p.name, p.email)", "t.a"),
        ("UPDATE OR INSERT INTO t (a, b) VALUES (NEW.id, NEW.email) MATCHING (a)", "t.b"),
    ],
)
def test_a_trigger_masks_what_it_fills_and_no_more(body, masked):
    copied = lineage_of(body).masks.copied
    assert sorted(f"{table}.{column}" for (_, table), own in copied.items() for column in own) == masked.split()
