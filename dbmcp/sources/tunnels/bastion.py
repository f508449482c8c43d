"""A bastion as --ssh names it, and the configuration under which OpenSSH goes there."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from dbmcp.errors import InvalidArgument, Unavailable
from dbmcp.system import children, files

_DESTINATION = re.compile(
    r"(?:ssh://)?(?:(?P<user>\w[\w.\-@+\\]*)@)?"
    r"(?:(?:(?P<name>\w[\w.\-+]*)|\[(?P<bracketed>[0-9a-f:.]+)\])(?::(?P<port>[0-9]{1,5}))?|(?P<v6>[0-9a-f]*:[0-9a-f:]+))",
    re.IGNORECASE,
)
# ssh takes the first value that it reads. Unlike -o, a file's also holds for each host of ProxyJump.
_IMPOSED = (
    "BatchMode yes",
    "StrictHostKeyChecking yes",
    "NoHostAuthenticationForLocalhost no",
    "UpdateHostKeys no",
    "ClearAllForwardings yes",  # An alias's own forwards would be open to all, or clash with those of a shell.
    "ControlMaster no",
    "ControlPersist no",
    "LogLevel INFO",
)
_DEFAULTS = ("Match all", "ConnectTimeout 10", "ServerAliveInterval 5", "ServerAliveCountMax 3")
_OWN_COPY = "given"


@dataclass(frozen=True)
class Bastion:
    host: str
    user: str | None
    port: int | None
    config: Path | None

    @classmethod
    def read(cls, text: str, config: Path | None) -> "Bastion":
        found = _DESTINATION.fullmatch(text.strip())
        if not found or not cls._is_valid(found):
            raise InvalidArgument(
                "--ssh takes [USER@]HOST[:PORT], or an alias of the SSH configuration.",
                "Keys, jump hosts and other settings go in ~/.ssh/config, or in the file of --ssh-config.",
            )
        if config and not (config.exists() and not config.is_dir() and os.access(config, os.R_OK)):
            raise InvalidArgument(f"--ssh-config: {config} is not a file that can be read.")
        host = found["name"] or found["bracketed"] or found["v6"]
        return cls(host, found["user"], int(found["port"]) if found["port"] else None, config)

    @staticmethod
    def _is_valid(destination: re.Match[str]) -> bool:
        port, ipv6 = destination["port"], destination["v6"]
        if port and not 0 < int(port) < 65536:
            return False
        return not ipv6 or ipv6.count(":") >= 2

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return (f"{self.user}@" if self.user else "") + host + (f":{self.port}" if self.port else "")

    @property
    def arguments(self) -> list[str]:
        return [*(["-p", str(self.port)] if self.port else []), f"{self.user}@{self.host}" if self.user else self.host]

    @property
    def by_hand(self) -> str:
        """The command with which a person logs in to it."""
        return children.as_typed(["ssh", *(["-F", str(self.config)] if self.config else []), *self.arguments])

    def write_config(self, ssh: str, folder: Path) -> Path:
        """The user's configuration, between what dbmcp imposes and its defaults."""
        included = [folder / _OWN_COPY] if self.config else _usual_configs(ssh)
        if self.config:
            try:
                # Include is strict about a file's owner and mode, and -F is not.
                content = self.config.read_bytes().removeprefix(b"\xef\xbb\xbf")
            except OSError as error:
                raise Unavailable(f"--ssh-config: {self.config} cannot be read: {error.strerror}.") from None
            with open(included[0], "xb", opener=files.private) as copy:
                copy.write(content)
        includes = [f'Include "{path.as_posix()}"' for path in included]
        lines = [*_IMPOSED, *_staying_in_front(ssh), *includes, *_DEFAULTS, ""]
        (folder / "config").write_bytes("\n".join(lines).encode())
        return folder / "config"

    def in_users_terms(self, message: str, folder: Path) -> str:
        """ssh's message, with the user's file in the place of its copy."""
        return message.replace((folder / _OWN_COPY).as_posix(), str(self.config))


def ssh_environment() -> dict[str, str]:
    variables = os.environ | {"SSH_ASKPASS_REQUIRE": "never"}
    if sys.platform == "win32":  # Its ssh ends without a word if this is missing, and MCP clients leave it out.
        variables.setdefault("PROGRAMDATA", os.environ.get("SYSTEMDRIVE", "C:") + "\\ProgramData")
    return variables


def _usual_configs(ssh: str) -> list[Path]:
    """The two that ssh reads without -F. It takes the home folder from the account, and not from HOME."""
    if sys.platform == "win32":
        return [Path.home() / ".ssh/config", Path(ssh_environment()["PROGRAMDATA"], "ssh/ssh_config")]
    import pwd

    beside_program = Path(ssh).parent.parent / "etc/ssh/ssh_config"  # Homebrew's and conda's.
    system = beside_program if beside_program.exists() else Path("/etc/ssh/ssh_config")
    try:
        return [Path(pwd.getpwuid(os.getuid()).pw_dir, ".ssh/config"), system]
    except KeyError:
        return [system]


def _staying_in_front(ssh: str) -> list[str]:
    """Since OpenSSH 8.7 an alias can send ssh to the background, out of reach. Before, the keyword is an error."""
    command = [ssh, "-G", "-F", os.devnull, "localhost"]
    known = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=ssh_environment())
    return ["ForkAfterAuthentication no"] if b"forkafterauthentication" in known.stdout else []
