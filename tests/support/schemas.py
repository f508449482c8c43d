"""Several databases as the sources of one server, and copies made by each engine's own dump program."""

import json
import os
import subprocess

from tests.support.programs import TOOLS, program


def sources_file(folder, **sources):
    """Each source is a database, or one with the further keys of its document."""
    documents = []
    for name, given in sources.items():
        database, keys = given if isinstance(given, tuple) else (given, {})
        documents.append(json.dumps({"kind": "source", "name": name, "conn": database.conn} | keys))
    path = folder / "sources.yaml"
    path.write_text("\n---\n".join(documents))
    return path


def named(changes):
    return {(each["change"], each["type"], each["name"].lower()) for each in changes}


def restored(database, engine):
    """A copy on `engine`, which may be another version."""
    copy = engine.empty_database()
    family = engine.driver_id
    if family == "PG":
        tools = engine.binaries()
        script = _run(tools / "pg_dump", database.conn)
        _run(tools / "psql", "-q", "-v", "ON_ERROR_STOP=1", copy.conn, script=script)
    elif family == "MySQL":
        login = ["--no-defaults", "-u", "root", "-S", engine.folder / "s"]
        script = _run(
            program("mariadb-dump"), *login, "--skip-routines" if engine.name == "mysql" else "-R", database.name
        )
        _run(program("mariadb", TOOLS), *login, copy.name, script=script)
    elif family == "SQLite":
        copy.engine.connect(copy.name).executescript("\n".join(engine.connect(database.name).iterdump())).close()
    elif family == "DuckDB":
        database.run(f"EXPORT DATABASE '{engine.folder / copy.name}'")
        copy.run(f"IMPORT DATABASE '{engine.folder / copy.name}'")
    else:
        backup, env = engine.folder / f"{copy.name}.fbk", os.environ | engine.own_env
        _run(program("gbak"), "-b", "-user", "sysdba", engine.path(database.name), backup, env=env)
        _run(program("gbak"), "-rep", "-user", "sysdba", backup, engine.path(copy.name), env=env)
    return copy


def _run(*command, script=None, env=None):
    done = subprocess.run(list(map(str, command)), input=script, capture_output=True, text=True, env=env, cwd="/")
    assert done.returncode == 0, done.stderr
    return done.stdout
