"""--ssh: one source's way through a bastion. It opens on first use, and again after it broke."""

import re
import socket
import sys
import threading
from dataclasses import replace

from dbmcp.connstring.target import Entrance, Target
from dbmcp.engine.abilities import gives
from dbmcp.engine.driver import Driver
from dbmcp.errors import InvalidArgument, Unavailable
from dbmcp.sources.call import Call
from dbmcp.sources.tunnels.bastion import Bastion
from dbmcp.sources.tunnels.listener import Listener
from dbmcp.sources.tunnels.login import Login

if sys.platform == "win32":
    _LOGIN = Login
else:
    from dbmcp.sources.tunnels.shared_login import SharedLogin

    _LOGIN = SharedLogin

_NAMES_ANOTHER_ADDRESS = re.compile(r"(?i)(hostaddr|.*socket|failover_partner|addr(ess)?|pqopt)=")
_CHECKS_THE_NAME = re.compile(r"(?i)verify.?(full|identity)|(verify|check_hostname)=(?!0|no|false|off)")


class Tunnel:
    def __init__(self, bastion: Bastion, driver: Driver) -> None:
        self._bastion = bastion
        self._keeps_host = gives(driver, Driver.far_end)
        host, port = driver.far_end() if self._keeps_host else _plain_far_end(driver)
        if not re.fullmatch(r"\w[\w.\-]*|[0-9A-Fa-f.]*:[0-9A-Fa-f.]*:[0-9A-Fa-f:.]*", host):
            raise InvalidArgument(
                "--ssh leads to one host and port, and the connection string names several, a socket or an instance.",
                "Name one host and its port, as the bastion sees them.",
            )
        self._far_end = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        self._lock = threading.Lock()
        self._listener: Listener | None = None
        self._opening: tuple[Login, Entrance] | None = None
        self._attempt = threading.local()  # A connection is resolved, tried and explained on one thread.

    def resolve(self, target: Target, call: Call) -> Target:
        try:
            login, entrance = self._current()
        except OSError as error:
            raise Unavailable(f"ssh could not be started: {error}") from None
        login.wait_until_open(call)
        self._attempt.began = login, login.bytes_said()
        if self._keeps_host:
            return replace(target, entrance=entrance)
        return replace(target, host=entrance.host, port=entrance.port)

    def _current(self) -> tuple[Login, Entrance]:
        with self._lock:
            self._listener = self._listener or Listener(self._carry)
            if self._opening and not self._opening[0].has_ended():
                return self._opening
            if self._opening:
                self._opening[0].end()
            self._opening = _LOGIN(self._bastion), Entrance(*self._listener.address)
            return self._opening

    def _carry(self, client: socket.socket) -> None:
        if self._opening:
            self._opening[0].carry(client, self._far_end)

    def recover(self, target: Target, error: Unavailable, began: float) -> bool:
        """The client library saw only a connection that closed. ssh knows why."""
        login: Login
        login, said_before = self._attempt.began
        if reason := login.refusal(said_before):
            is_forbidden = "prohibited" in reason
            raise Unavailable(
                f"The bastion {self._bastion} could not reach the database at {self._far_end}: {reason}.",
                "Its sshd must allow this in AllowTcpForwarding and PermitOpen, and so must the key's options."
                if is_forbidden
                else "Check that the database is up, and that the host and port are right as the bastion sees them.",
            )
        if not login.has_ended():
            if login.was_turned_away(said_before):
                raise login.failure(said_before)
            return False
        if login.started >= began:
            raise login.failure()
        return True

    def check(self, target: Target, call: Call) -> str:
        self.resolve(target, call)
        return f"SSH: logged in to {self._bastion}, for {self._far_end}"

    def close(self) -> None:
        with self._lock:
            if self._opening:
                self._opening[0].end()
            if self._listener:
                self._listener.close()
            self._opening = self._listener = None


def _plain_far_end(driver: Driver) -> tuple[str, int]:
    """Any other driver is handed the entrance as its host and port."""
    target = driver.target
    options = [f"{key}={value}" for key, value in target.options.items()]
    if not (target.host and target.port) or any(map(_NAMES_ANOTHER_ADDRESS.match, options)):
        raise InvalidArgument(
            f"--ssh leads to one host and port, which this connection string for {driver.id} does not name.",
            "Write both in it, and no other address.",
        )
    if any(map(_CHECKS_THE_NAME.search, options)):
        raise InvalidArgument(
            f"Through --ssh, {driver.id} cannot check that the certificate has the database's name.",
            "Use the engine's own URL, or have only the certificate's issuer checked.",
        )
    return target.host, target.port
