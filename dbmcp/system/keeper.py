"""A program that runs another, and ends it when dbmcp ends, however that happens: then its standard input closes.

Its arguments are a folder to remove at the end, which may be empty text, and the command. It is run as a plain script.
Windows needs none, as it has job objects.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from queue import SimpleQueue

assert sys.platform != "win32"

_CANNOT_RUN = 126  # As in a shell.
_GRACE_SECONDS = 0.3


def main(folder: str, *command: str) -> int:
    ends = SimpleQueue[object]()
    signal.signal(signal.SIGTERM, lambda *_: ends.put(None))
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    except OSError:
        return _CANNOT_RUN
    threading.Thread(target=lambda: ends.put(child.wait()), daemon=True).start()
    threading.Thread(target=lambda: ends.put(os.read(0, 1)), daemon=True).start()
    status = ends.get()
    if folder:
        shutil.rmtree(folder, ignore_errors=True)
    if isinstance(status, int):
        return status if status >= 0 else 128 - status
    _end(child)
    return 1


def _end(child: subprocess.Popen[bytes]) -> None:
    """With what it started, such as the ssh of a jump host. The keeper leads their process group."""
    os.killpg(os.getpid(), signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        child.wait(_GRACE_SECONDS)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
