"""One login for all of a source's connections, where OpenSSH has its control master: everywhere but on Windows.

It spares a cancel, which needs a new connection, the wait for a login, and a hardware key's owner a touch for each.
"""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from dbmcp.sources.tunnels.login import Login

assert sys.platform != "win32"


class SharedLogin(Login):
    def _make_folder(self) -> Path:
        """A socket's path must be short, and ssh hands the folder's name to a shell for ProxyJump."""
        usual = tempfile.gettempdir()
        parent = usual if re.fullmatch(r"[\w/.\-]{1,55}", usual) else "/tmp"
        return Path(tempfile.mkdtemp(prefix="dbmcp-ssh-", dir=parent))

    def _remove_folder(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    @property
    def _control(self) -> str:
        return str(self._folder / "control")

    def _options(self) -> list[str]:
        return ["-M", "-S", self._control]

    def _is_logged_in(self) -> bool:
        """ssh listens on its control socket from the login to its end."""
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                probe.connect(self._control)
            except BlockingIOError:  # It listens, and is busy.
                pass
            except OSError:
                return False
        return True

    def carry(self, client: socket.socket, far_end: str) -> None:
        """ssh takes the socket itself, so no byte passes through dbmcp."""
        # Without its master, ssh would connect by itself. The ProxyCommand makes that fail.
        command = [self._ssh, "-F", os.devnull, "-S", self._control, "-o", "ProxyCommand=false", "-W", far_end, "none"]
        carrier = subprocess.Popen(
            command, stdin=client.fileno(), stdout=client.fileno(), stderr=subprocess.DEVNULL, start_new_session=True
        )
        threading.Thread(target=carrier.wait, daemon=True).start()
