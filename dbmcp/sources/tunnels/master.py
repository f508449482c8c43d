"""One login to a bastion: an ssh process that carries many connections, as OpenSSH's control master."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from dbmcp.errors import Unavailable
from dbmcp.sources.call import Call
from dbmcp.sources.tunnels import children
from dbmcp.sources.tunnels.bastion import Bastion

_LONGEST_LOGIN_SECONDS = 60
_SAID_BYTES = 4096
_SAID_LINES = 3
# What ssh says after the cause, mostly of a jump host that has failed.
_NOISE = re.compile(r"@|kex_exchange_identification|.* UNKNOWN port 65535|.*: terminating, \d+ bad|\s*$")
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


class Master:
    """It goes on logging in when a call runs out of time, so that a slow bastion serves the next call."""

    def __init__(self, bastion: Bastion) -> None:
        self._bastion = bastion
        self._ssh = _program()
        self._folder = _private_folder()
        self._control = str(self._folder / "control")
        self.started = time.monotonic()
        self._has_opened = False
        try:
            config = bastion.write_config(self._ssh, self._folder)
            self._said = tempfile.TemporaryFile()  # noqa: SIM115
            self._process = children.start(
                [self._ssh, "-F", str(config), "-N", "-M", "-S", self._control, *bastion.arguments],
                removing=self._folder,
                stdout=subprocess.DEVNULL,
                stderr=self._said,
                env=os.environ | {"SSH_ASKPASS_REQUIRE": "never"},
            )
        except BaseException:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise

    def is_open(self) -> bool:
        """ssh listens on its control socket from the login to its end."""
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                probe.connect(self._control)
            except BlockingIOError:  # It listens, and is busy.
                pass
            except OSError:
                return False
        self._has_opened = True
        return True

    def has_ended(self) -> bool:
        if self._has_opened:
            return not self.is_open()
        is_late = time.monotonic() - self.started > _LONGEST_LOGIN_SECONDS
        return self._process.poll() is not None or (is_late and not self.is_open())

    def wait_until_open(self, call: Call) -> None:
        while not self.is_open():
            if self.has_ended():
                raise self.failure()
            children.check_deadline(call, f"the SSH login to {self._bastion}", self._hint(""))
            time.sleep(children.POLL_SECONDS)

    def carry(self, client: socket.socket, far_end: str) -> None:
        """ssh takes the socket itself, so no byte passes through dbmcp."""
        # Without its master, ssh would connect by itself. The ProxyCommand makes that fail.
        command = [self._ssh, "-F", os.devnull, "-S", self._control, "-o", "ProxyCommand=false", "-W", far_end, "none"]
        carrier = subprocess.Popen(
            command, stdin=client.fileno(), stdout=client.fileno(), stderr=subprocess.DEVNULL, start_new_session=True
        )
        threading.Thread(target=carrier.wait, daemon=True).start()

    def bytes_said(self) -> int:
        return os.fstat(self._said.fileno()).st_size

    def refusal(self, after: int) -> str | None:
        """Why the bastion did not pass a connection on, if ssh has said so `after` that many bytes."""
        reasons = _NOT_FORWARDED.findall(self._text(after))
        return reasons[-1].strip() if reasons else None

    def failure(self) -> Unavailable:
        text = self._bastion.in_users_terms(self._text(0), self._folder)
        lines = [line.strip().rstrip(".") for line in text.splitlines() if not _NOISE.match(line)]
        silence = "ssh ended" if self._has_opened or self._process.poll() is not None else "ssh got no answer"
        cause = ". ".join(lines[-_SAID_LINES:]) or silence
        what = "broke" if self._has_opened else "could not be opened"
        return Unavailable(f"The SSH tunnel through {self._bastion} {what}: {cause}.", self._hint(text))

    def _hint(self, said: str) -> str:
        hint = next(hint for pattern, hint in _HINTS.items() if re.search(pattern, said, re.IGNORECASE))
        return hint.format(by_hand=f"`{self._bastion.by_hand}`")

    def _text(self, after: int) -> str:
        start = max(after, self.bytes_said() - _SAID_BYTES)
        return os.pread(self._said.fileno(), _SAID_BYTES, start).decode(errors="replace")

    def end(self) -> None:
        children.end(self._process)
        shutil.rmtree(self._folder, ignore_errors=True)


def _program() -> str:
    if found := shutil.which("ssh"):
        return found
    raise Unavailable(
        "--ssh needs OpenSSH's ssh program, which was not found on PATH.",
        "Install it (apt install openssh-client), or add its folder to the PATH that dbmcp is started with.",
    )


def _private_folder() -> Path:
    """A socket's path must be short, and ssh hands the folder's name to a shell for ProxyJump."""
    usual = tempfile.gettempdir()
    return Path(tempfile.mkdtemp(prefix="dbmcp-ssh-", dir=usual if re.fullmatch(r"[\w/.\-]{1,55}", usual) else "/tmp"))
