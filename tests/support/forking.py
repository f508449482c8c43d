"""Starts dbmcp as a fork of a process that has already imported most of it, which saves a second for each start.

Run as a script, this file is either that process, or the stand-in that a client starts in place of `python -m dbmcp`.
The stand-in hands its pipes, arguments and environment to a fork, and each ends with the other.
"""

import marshal
import os
import socket
import sys

MODULES = (
    *("click", "mcp.server", "psycopg", "pymysql", "sqlglot", "yaml"),
    *(f"sqlalchemy.dialects.{name}" for name in ("mysql", "postgresql", "sqlite")),
    *(f"sqlglot.dialects.{name}" for name in ("mysql", "postgres", "sqlite")),
    *(f"dbmcp.{name}" for name in ("cli.main", "access.policy.check", "server.app", "server.http", "server.stdio")),
    *(f"dbmcp.drivers.{name}.connection" for name in ("mysql", "postgresql")),
)
_STANDARD_FILES = (0, 1, 2)
_FEW_STARTS = 8  # A run with no more than these does not pay for importing all the rest.
# Their libraries read the environment when they are imported, and each test has its own.
_LEFT_TO_THE_FORK = ("dbmcp.__main__", "dbmcp.features.charts.", "dbmcp.features.search.", "dbmcp.server.metrics")


def stand_in(address, arguments):
    with socket.socket(socket.AF_UNIX) as channel:
        channel.connect(address)
        socket.send_fds(channel, [b"."], _STANDARD_FILES)
        channel.sendall(marshal.dumps((arguments, dict(os.environ), os.getcwd())))
        os.close(0)
        os.close(1)
        status = channel.makefile("rb").read()
    sys.exit(status[0] if status else 1)


def serve(address):
    """Until its standard input is closed."""
    import gc
    import importlib
    import itertools
    import select
    import signal

    for name in MODULES:
        importlib.import_module(name)
    gc.freeze()  # A collection in a fork would copy every page that it looks at.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        for starts in itertools.count():
            if starts == _FEW_STARTS:
                _import_the_rest()
                gc.freeze()
            if sys.stdin in select.select([listener, sys.stdin], [], [])[0]:
                return
            with listener.accept()[0] as channel:
                if not os.fork():
                    listener.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    _become_dbmcp(channel)


def _import_the_rest():
    import importlib
    import pkgutil
    from contextlib import suppress

    for name in ("dbmcp", "dbmcp.drivers"):
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
            if not module.name.startswith(_LEFT_TO_THE_FORK):
                with suppress(ImportError):  # It needs a library that is not installed.
                    importlib.import_module(module.name)


def _become_dbmcp(channel):
    import runpy
    import threading

    for received, standard in zip(socket.recv_fds(channel, 1, 3)[1], _STANDARD_FILES, strict=True):
        os.dup2(received, standard)
        os.close(received)
    arguments, variables, folder = marshal.load(channel.makefile("rb"))
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    sys.argv[1:] = arguments
    leave = os._exit
    threading.Thread(target=lambda: (channel.recv(1), leave(1)), daemon=True).start()

    def leave_with_stand_in(status):
        try:
            channel.send(bytes([status]))
        finally:
            leave(status)

    os._exit = leave_with_stand_in
    runpy.run_module("dbmcp", run_name="__main__")


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(sys.argv[2])
    else:
        stand_in(sys.argv[2], sys.argv[3:])
