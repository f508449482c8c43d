"""A note that names no source may be about what another source hides."""

import json

import pytest


@pytest.mark.engines("sqlite")
def test_a_note_about_a_table_that_one_source_denies_shows_only_where_that_table_does(engine, session, tmp_path):
    staff, shop, payroll = (engine.empty_database() for _ in range(3))
    for database, table in ((staff, "salaries"), (shop, "orders"), (payroll, "salaries")):
        database.run(f"CREATE TABLE {table} (id INT)")
    documents = [
        {"kind": "source", "name": "staff", "conn": staff.conn, "denyTables": ["salaries"]},
        {"kind": "source", "name": "shop", "conn": shop.conn},
        {"kind": "source", "name": "payroll", "conn": payroll.conn},
        {"kind": "note", "name": "bonus rule", "text": "It is a tenth of what salaries holds."},
        {"kind": "note", "name": "bonus year", "text": "It begins in April."},
    ]
    config = tmp_path / "dbmcp.yaml"
    config.write_text("\n---\n".join(map(json.dumps, documents)))
    server = session("--config", config)

    def found(source):
        return {note["name"] for note in server.ok("search_schema", source=source, query="bonus")["notes"]}

    assert found("staff") == found("shop") == {"bonus year"}
    assert found("payroll") == {"bonus rule", "bonus year"}
