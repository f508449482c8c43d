"""Servers that run on Linux, for the tests that run under Wine. A variable holds their ports, for each worker."""

import json
import os

from tests.engines import ENGINES

_VARIABLE = "LENT_SERVERS"


def variables(servers_by_worker):
    ports = [{name: _ports(server) for name, server in servers.items()} for servers in servers_by_worker]
    return {_VARIABLE: json.dumps(ports)}


def _ports(server):
    return {key: value for key, value in vars(server).items() if key.endswith("port")}


def borrowed(name):
    """The engine of that name, if its server was lent. It cannot be stopped, and has no folder."""
    if _VARIABLE not in os.environ:
        return None
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    if not (ports := json.loads(os.environ[_VARIABLE])[worker].get(name)):
        return None
    engine = object.__new__(ENGINES[name])
    vars(engine).update(ports, neighbours={})
    return engine
