"""Reads statements into a `Usage`: a few at once, and many in another process."""

import logging
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from dbmcp.knowledge.usage.counts import Usage
from dbmcp.knowledge.usage.texts import Text
from dbmcp.sql.rules import Rules

if TYPE_CHECKING:
    from dbmcp.knowledge.usage.statements import Learner

MOST_TEXTS = 1_000_000
_AT_ONCE_BYTES = 50_000
_WORKER = [sys.executable, "-P", "-m", "dbmcp.knowledge.usage.worker"]

log = logging.getLogger(__name__)


class Reading:
    """Its `usage` grows while it reads. Give it more only when it `is_done`."""

    def __init__(self, title: str, rules: Rules, when_done: Callable[[], None] = lambda: None) -> None:
        self.usage = Usage()
        self.has_failed = False
        self._title = title
        self._rules = rules
        self._when_done = when_done
        self._learner: Learner | None = None
        self._done = threading.Event()
        self._done.set()
        self._awaited_until = 0.0
        self._is_stopped = False
        self._worker: subprocess.Popen[bytes] | None = None

    @property
    def is_done(self) -> bool:
        return self._done.is_set()

    def read(self, texts: Iterable[Text], size: int) -> None:
        """At once if they are few. `size` is their length in all."""
        if size > _AT_ONCE_BYTES:
            self.start(texts, awaited_seconds=0)
            return
        batch = Usage()
        for text, calls in texts:
            self._own_learner().learn(batch, text, calls)
        self.usage.add(batch)

    def _own_learner(self) -> "Learner":
        from dbmcp.knowledge.usage.statements import Learner

        self._learner = self._learner or Learner(self._rules)
        return self._learner

    def start(self, texts: Iterable[Text], awaited_seconds: float) -> None:
        """Reads in the background. For so many seconds from now, `wait` waits for it."""
        self._done.clear()
        self._awaited_until = time.monotonic() + awaited_seconds
        job = texts, self._rules, bool(awaited_seconds)
        threading.Thread(target=self._follow, args=[job], name="dbmcp-usage", daemon=True).start()

    def wait(self, most_seconds: float) -> None:
        self._done.wait(max(min(most_seconds, self._awaited_until - time.monotonic()), 0))

    def stop(self) -> None:
        self._is_stopped = True
        if self._worker:
            self._worker.kill()

    def _follow(self, job: object) -> None:
        try:
            self._run_worker(pickle.dumps(job))
        except (OSError, pickle.PickleError, AttributeError, subprocess.CalledProcessError) as error:
            self.has_failed = True
            if not self._is_stopped:
                log.warning("Search could not learn from all of %s (%s).", self._title, type(error).__name__)
        else:
            self._when_done()
        finally:
            self._done.set()

    def _run_worker(self, job: bytes) -> None:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        pipe = subprocess.PIPE
        # sqlglot's warnings quote the statement.
        with subprocess.Popen(_WORKER, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment) as worker:
            self._worker = worker
            assert worker.stdin
            assert worker.stdout
            with worker.stdin:
                worker.stdin.write(job)
            with suppress(EOFError):
                while not self._is_stopped:
                    self.usage.add(pickle.load(worker.stdout))
                worker.kill()
        if worker.returncode:
            raise subprocess.CalledProcessError(worker.returncode, _WORKER)
