"""One server with several sources, as a start takes longer than all of a database's checks."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import NamedTuple

from dbmcp.engine.health import CHECKS
from tests.support.client import Session, eventually


class Trouble(NamedTuple):
    check: str
    object: str
    severity: str
    plant: list[str]
    cure: list[str] | None = None  # For one that has no fix.

    def __str__(self):
        return f"{self.check}-{self.object}"


class Ward(Session):
    """`sources` has a connection string, or the keys of a source, by its name."""

    def __init__(self, folder, sources, *arguments, **options):
        documents = [
            {"kind": "source", "name": name, **({"conn": keys} if isinstance(keys, str) else keys)}
            for name, keys in sources.items()
        ]
        self.config = folder / "dbmcp.yaml"
        self.config.write_text("\n---\n".join(map(json.dumps, documents)))
        super().__init__("--config", self.config, *arguments, **options)

    def health(self, source, *checks):
        """Every check is accounted for, and none has failed."""
        answer = self.ok("db_health", source=source, checks=list(checks))
        others = {each["check"] for each in answer["findings"] + answer["skipped"]} | set(answer.get("omitted", ()))
        assert set(answer["passed"]) == set(checks or CHECKS) - others
        assert not [each for each in answer["skipped"] if each["reason"].startswith("It failed")]
        return answer

    def found(self, source, check):
        return {finding["object"]: finding for finding in self.health(source, check)["findings"]}

    def finding(self, source, check, beginning, severity=None):
        """Waits for it, as a server publishes its counters a moment late."""

        def look():
            self.last = self.found(source, check)
            named = [each for name, each in self.last.items() if name.startswith(beginning)]
            return next((each for each in named if severity in (None, each["severity"])), None)

        try:
            return eventually(look, 10)
        except AssertionError as error:
            error.add_note(f"{beginning} ({severity}) is not among {self.last}")
            raise

    def skipped(self, source, *checks):
        return {each["check"]: each["reason"] for each in self.health(source, *checks)["skipped"]}

    def treat(self, source, database, trouble):
        """Plants a trouble, finds it, runs its fix, and sees it gone."""
        database.run(*trouble.plant)
        finding = self.finding(source, trouble.check, trouble.object, trouble.severity)
        assert bool(finding["fix"]) == (trouble.cure is None), finding
        database.run(*trouble.cure or statements(finding["fix"]))
        eventually(lambda: finding["object"] not in self.found(source, trouble.check))


def statements(fix):
    return fix.removesuffix(";").split("; ")


@contextmanager
def holding(database, *sql):
    """A connection of another client, which has run these statements and is now idle."""
    with closing(database.engine.connect(database.name)) as connection:
        cursor = connection.cursor()
        for statement in sql:
            cursor.execute(statement)
        yield connection


@contextmanager
def waiting(database, held, wanted):
    """One client runs `held` and goes idle, and another waits in `wanted`. Gives the second's future."""
    with ThreadPoolExecutor() as threads, holding(database, *held):
        future = threads.submit(database.run, wanted)
        eventually(lambda: database.running(wanted[:20]))
        yield future
