"""The way through a bastion as every OpenSSH can take it: each connection is an `ssh -W` with a login of its own."""

import os
import re
import socket
import subprocess
import threading
import time
from pathlib import Path

from dbmcp.errors import Unavailable
from dbmcp.sources.call import Call
from dbmcp.sources.tunnels import waiting
from dbmcp.sources.tunnels.bastion import Bastion, ssh_environment
from dbmcp.system import children, sockets
from dbmcp.system.files import Transcript
from dbmcp.system.scratch import ScratchFolder

_LONGEST_LOGIN_SECONDS = 60
_SAID_BYTES = 4096
_SAID_LINES = 3
# What ssh says beside the cause, mostly of a jump host that has failed.
_NOISE = re.compile(
    r"@|kex_exchange_identification|.* UNKNOWN port 65535|.*: terminating, \d+ bad|\s*$"
    r"|Authenticated (to|using)|Transferred: |Bytes per second"
)
_LOGGED_IN = re.compile(r"^Authenticated to ", re.MULTILINE)
_NOT_LOGGED_IN = re.compile(
    r"^(ssh: |kex_exchange_identification: |Host key verification failed|\S+: Permission denied \("
    r"|Connection (timed out during|to .* timed out))",
    re.MULTILINE,
)
_NOT_FORWARDED = re.compile(r"open failed: (.*)")
_HINTS = {
    r"host key .*has changed|REVOKED": (
        "Ask the bastion's admin whether its key was replaced. If so, run {by_hand} once by hand, and do as it says."
    ),
    r"Host key verification failed": (
        "dbmcp accepts no unknown host key. Run {by_hand} once by hand, and check the fingerprint before you accept it."
    ),
    r"Permission denied|authentication failures": (
        "The bastion refused the key, and dbmcp cannot ask for a password or a passphrase. Add the key with ssh-add and"
        " give dbmcp SSH_AUTH_SOCK, or name an IdentityFile. To try it, run {by_hand}"
    ),
    "": "Check that {by_hand} works by hand, then call again.",
}


class Login:
    """An ssh that stays logged in, and so shows that the bastion can be reached.

    It goes on logging in when a call runs out of time, so that a slow bastion serves the next call.
    """

    def __init__(self, bastion: Bastion) -> None:
        self._bastion = bastion
        self._ssh = _program()
        self._said = Transcript()
        self.started = time.monotonic()
        self._has_opened = False
        self._folder = self._make_folder()
        try:
            self._config = str(bastion.write_config(self._ssh, self._folder))
            self._child = children.start(
                [self._ssh, "-F", self._config, "-N", *self._options(), *bastion.arguments],
                removing=self._folder,
                stdout=subprocess.DEVNULL,
                stderr=self._said.file,
                env=ssh_environment(),
            )
        except BaseException:
            self._remove_folder()
            raise

    def _make_folder(self) -> Path:
        self._scratch = ScratchFolder()
        return children.without_spaces(Path(self._scratch.name))  # ssh passes it on to a jump host's ssh, unquoted.

    def _remove_folder(self) -> None:
        self._scratch.cleanup()

    def _options(self) -> list[str]:
        return ["-S", "none", "-o", "LogLevel=VERBOSE"]

    def _is_logged_in(self) -> bool:
        has_said_so = self._has_opened or bool(_LOGGED_IN.search(self._said.read(0)))
        return has_said_so and self._child.process.poll() is None

    def carry(self, client: socket.socket, far_end: str) -> None:
        command = [self._ssh, "-F", self._config, "-S", "none", "-W", far_end, *self._bastion.arguments]
        carrier = children.start_filter(command, stderr=self._said.file, env=ssh_environment())
        own = socket.socket(fileno=client.detach())
        threading.Thread(target=sockets.relay, args=(own, carrier), name="tunnel", daemon=True).start()

    def is_open(self) -> bool:
        is_open = self._is_logged_in()
        self._has_opened |= is_open
        return is_open

    def has_ended(self) -> bool:
        if self._has_opened:
            return not self.is_open()
        is_late = time.monotonic() - self.started > _LONGEST_LOGIN_SECONDS
        return self._child.process.poll() is not None or (is_late and not self.is_open())

    def wait_until_open(self, call: Call) -> None:
        while not self.is_open():
            if self.has_ended():
                raise self.failure()
            waiting.check_deadline(call, f"the SSH login to {self._bastion}", self._hint(""))
            time.sleep(waiting.POLL_SECONDS)

    def bytes_said(self) -> int:
        return self._said.size()

    def refusal(self, after: int) -> str | None:
        """Why the bastion did not pass a connection on, if ssh has said so `after` that many bytes."""
        reasons = _NOT_FORWARDED.findall(self._text(after))
        return reasons[-1].strip() if reasons else None

    def was_turned_away(self, after: int) -> bool:
        """Whether a connection's own login has failed since, as it does once the key has left the agent."""
        return bool(_NOT_LOGGED_IN.search(self._text(after)))

    def failure(self, after: int = 0) -> Unavailable:
        text = self._bastion.in_users_terms(self._text(after), self._folder)
        lines = [line.strip().rstrip(".") for line in text.splitlines() if not _NOISE.match(line)]
        silence = "ssh ended" if self._has_opened or self._child.process.poll() is not None else "ssh got no answer"
        cause = ". ".join(lines[-_SAID_LINES:]) or silence
        what = "broke" if self._has_opened else "could not be opened"
        return Unavailable(f"The SSH tunnel through {self._bastion} {what}: {cause}.", self._hint(text))

    def _hint(self, said: str) -> str:
        hint = next(hint for pattern, hint in _HINTS.items() if re.search(pattern, said, re.IGNORECASE))
        return hint.format(by_hand=f"`{self._bastion.by_hand}`")

    def _text(self, after: int) -> str:
        return self._said.read(max(after, self.bytes_said() - _SAID_BYTES))

    def end(self) -> None:
        self._child.end()
        self._remove_folder()


def _program() -> str:
    if found := children.find_program("ssh"):
        return found
    package = "the optional feature OpenSSH Client" if os.name == "nt" else "apt install openssh-client"
    raise Unavailable(
        "--ssh needs OpenSSH's ssh program, which was not found on PATH.",
        f"Install it ({package}), or add its folder to the PATH that dbmcp is started with.",
    )
