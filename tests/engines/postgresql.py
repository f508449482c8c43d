import os
import shutil
import signal
import subprocess
from pathlib import Path

import psycopg

from tests.support.engine import Engine
from tests.support.programs import Daemon, Missing, free_port, is_root, program

PASSWORD = "pg-Secret-91"


class PostgreSQL(Engine):
    name = "postgresql"
    driver_id = "PG"

    def __init__(self, folder, *settings):
        super().__init__(folder)
        binaries = self.binaries()
        owner = {"user": "postgres"} if is_root() else {}  # The server refuses to run as root.
        (folder / "password").write_text(PASSWORD)
        if owner:
            shutil.chown(folder, "postgres")
        data = folder / "data"
        login = ["-U", "postgres", "-A", "scram-sha-256", f"--pwfile={folder / 'password'}"]
        initdb = [binaries / "initdb", "-D", data, "-E", "UTF8", "--locale=C", "--no-sync", *login]
        subprocess.run(initdb, check=True, capture_output=True, cwd=folder, **owner)
        self.port = free_port()
        usual = ("fsync=off", "timezone=UTC", "max_connections=200", "shared_preload_libraries=pg_stat_statements")
        options = [f"--{each}" for each in (*usual, *settings)]
        command = [binaries / "postgres", "-D", data, "-p", self.port, "-k", folder, "-h", "127.0.0.1", *options]
        self.daemon = Daemon(command, folder, lambda: self.connect("postgres").close(), cwd=folder, **owner)

    def binaries(self):
        if os.name == "nt":
            raise Missing("the tests start no PostgreSQL on Windows")
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        return Path(program("initdb", *debian)).resolve().parent

    def stop(self):
        """With no shutdown, as in a crash; its backends end with it."""
        if self.daemon.process.poll() is None:
            os.kill(self.daemon.process.pid, signal.SIGQUIT)
            self.daemon.process.wait()

    def require_extension(self, name):
        with self.connect("postgres") as connection:
            if not connection.execute("SELECT 1 FROM pg_available_extensions WHERE name = %s", [name]).fetchone():
                raise Missing(f"PostgreSQL's extension {name} is not installed")

    def url(self, name, port=None):
        return f"postgresql://postgres:{PASSWORD}@127.0.0.1:{port or self.port}/{name}"

    def create(self, name):
        with self.connect("postgres") as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def create_unchecked(self, name):
        """A database that takes any bytes. One of them in pg_stat_statements would fail that view in all the others."""
        with self.connect("postgres") as connection:
            connection.execute(f"CREATE DATABASE {name} ENCODING 'SQL_ASCII' TEMPLATE template0")
            connection.execute(f"ALTER DATABASE {name} SET pg_stat_statements.track = 'none'")

    def connect(self, name):
        return psycopg.connect(self.url(name), autocommit=True)

    def running(self, name, text):
        active = (
            "SELECT count(*) FROM pg_stat_activity WHERE datname = %s AND state = 'active' AND strpos(query, %s) > 0"
        )
        with psycopg.connect(self.url("postgres")) as connection:
            return connection.execute(active, [name, text]).fetchone()[0]


ENGINES = [PostgreSQL]
