"""--password-command: a program's output is the password, for a minute or until the database rejects it."""

import logging
import math
import os
import re
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from dbmcp.connstring.target import Target
from dbmcp.engine.abilities import TooManyConnections
from dbmcp.errors import InvalidArgument, Unavailable
from dbmcp.sources.call import Call
from dbmcp.sources.tunnels import waiting
from dbmcp.system import children, secrets

_T = TypeVar("_T")

_FRESH_SECONDS = 60
_SIDE_LOGIN_SECONDS = 5
_LAST_OUTPUT_SECONDS = 1  # A daemon that the command started may keep its output open.
_MAX_BYTES = 65_536
_HIDDEN_ANSWERS = 100  # At one a minute, this outlasts a token of an hour.
_BY_HAND = "Run it by hand to see why. It gets no shell and no terminal, and only dbmcp's environment."
# Engines word a rejection in many ways and languages, so each failure counts as one unless it is plainly another.
_NOT_ABOUT_THE_LOGIN = re.compile(
    r"(?is)(?!.*(password|denied|authenticat)).*(connection refused|timed out|timeout expired|unreachable|no route to"
    r"|resolve host|name resolution|not known|network request|unable to connect|certificate|closed the connection)"
)

log = logging.getLogger(__name__)


class PasswordCommand:
    """Messages name its program alone, as its arguments and all that it prints may be secret."""

    def __init__(self, command: str, folder: Path | None) -> None:
        """It runs in `folder`, or else in the working folder."""
        self._program, *self._arguments = command_words(command)
        self._folder = folder
        self._name = f"password command ({Path(self._program).name})"
        self._asking = threading.Lock()
        self._answers = deque[str]()
        self._asked_at = self._expires = -math.inf

    def resolve(self, target: Target, call: Call) -> Target:
        hint = f"{_BY_HAND} --timeout sets the limit."
        password = self._password(partial(waiting.check_deadline, call, f"the {self._name}", hint))
        return replace(target, password=password, passwords=self)

    def recover(self, target: Target, error: Unavailable, began: float) -> bool:
        return self._was_outdated(target.password, error, began)

    def check(self, target: Target, call: Call) -> str:
        self.resolve(target, call)
        return f"Password: given by the {self._name}"

    def close(self) -> None:
        """A command that is running ends with its call."""

    def log_in(self, attempt: Callable[[str], _T]) -> _T:
        """For a driver's further connection, such as the one that cancels a statement."""
        began = time.monotonic()
        password = self._newest()
        try:
            return attempt(password)
        except Exception as error:
            if not self._was_outdated(password, error, began) or (newer := self._newest()) == password:
                raise
        return attempt(newer)

    def _newest(self) -> str:
        """A statement must be stopped even while the vault is down, so the last answer is then worth a try."""
        deadline = time.monotonic() + _SIDE_LOGIN_SECONDS

        def check_deadline() -> None:
            if time.monotonic() > deadline:
                raise self._failed(f"gave no answer in {_SIDE_LOGIN_SECONDS} seconds")

        try:
            return self._password(check_deadline)
        except Unavailable as error:
            log.warning("%s Its last answer is tried.", error.message)
            return self._answers[-1]

    def _was_outdated(self, password: str, error: Exception, began: float) -> bool:
        """Notes a rejection, and tells whether the command may know better than it did when the login `began`."""
        if isinstance(error, TooManyConnections) or _NOT_ABOUT_THE_LOGIN.match(getattr(error, "message", str(error))):
            return False
        if password != self._answers[-1]:
            return True
        asked_at, self._asked_at = self._asked_at, -math.inf
        return asked_at < began

    def _password(self, check_deadline: Callable[[], None]) -> str:
        while not self._asking.acquire(timeout=waiting.POLL_SECONDS):
            check_deadline()
        try:
            # The wall clock also runs while a laptop sleeps.
            if time.monotonic() - self._asked_at > _FRESH_SECONDS or time.time() > self._expires:
                self._keep(self._read(self._run(check_deadline)))
                self._asked_at, self._expires = time.monotonic(), time.time() + _FRESH_SECONDS
            return self._answers[-1]
        finally:
            self._asking.release()

    def _keep(self, password: str) -> None:
        if self._answers and password == self._answers[-1]:
            return
        secrets.remember(password)
        self._answers.append(password)
        if len(self._answers) > _HIDDEN_ANSWERS:
            secrets.forget(self._answers.popleft())

    def _run(self, check_deadline: Callable[[], None]) -> bytes:
        child = children.start(
            [self._path(), *self._arguments], cwd=self._folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        output = bytearray()
        reader = threading.Thread(target=_collect, args=(child.process, output), daemon=True)
        try:
            reader.start()
            while child.process.poll() is None and len(output) <= _MAX_BYTES:
                check_deadline()
                time.sleep(waiting.POLL_SECONDS)
        finally:
            child.end()
        reader.join(_LAST_OUTPUT_SECONDS)
        if len(output) > _MAX_BYTES:
            raise self._failed(f"printed more than {_MAX_BYTES} bytes")
        if child.process.returncode:
            raise self._failed(f"failed with exit status {child.process.returncode}")
        return bytes(output)

    def _path(self) -> str:
        program = os.path.expanduser(self._program)
        is_path = bool(os.path.dirname(program))
        if found := children.find_program(os.path.join(self._folder or "", program) if is_path else program):
            return os.path.abspath(found)
        raise Unavailable(
            f"The {self._name} was not found{', or is not executable' if is_path else ' on PATH'}.",
            "Give its full path, in quotes if that has a space. An MCP client may start dbmcp with a short PATH.",
        )

    def _read(self, output: bytes) -> str:
        try:
            password = output.decode("utf-8-sig").rstrip("\r\n")
        except UnicodeDecodeError:
            raise self._failed("printed text that is not UTF-8") from None
        if not password.strip():
            raise self._failed("printed nothing")
        if re.search("[\r\n\0]", password):
            raise self._failed("printed more than one line, or a NUL character", "Have it print the password alone.")
        return password

    def _failed(self, what: str, hint: str = _BY_HAND) -> Unavailable:
        return Unavailable(f"The {self._name} {what}.", hint)


def command_words(command: str) -> list[str]:
    try:
        words = children.split_command(command)
    except ValueError:
        raise InvalidArgument("--password-command has a quote that is not closed, or ends in a backslash.") from None
    if not words or not words[0] or "\0" in command:
        raise InvalidArgument("--password-command names no program, or holds a NUL character.")
    if re.match(r"\w+=", words[0]):
        raise InvalidArgument("--password-command runs without a shell.", "To set a variable, begin it with env.")
    return words


def _collect(child: subprocess.Popen[bytes], output: bytearray) -> None:
    assert child.stdout
    with child.stdout as pipe:
        while len(output) <= _MAX_BYTES and (chunk := os.read(pipe.fileno(), _MAX_BYTES)):
            output += chunk
