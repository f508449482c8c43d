"""dbmcp, killed outright at one step between a record and its commit. The first argument names the step."""

import sys

import psutil

from dbmcp.cli.main import main
from dbmcp.features.write.undo.journal import Journal
from dbmcp.features.write.undo.record import RecordWriter

STEPS = {  # The method, and whether it has run.
    "created": (Journal, "create", True),
    "written": (RecordWriter, "finish", False),
    "sealed": (RecordWriter, "finish", True),
    "flushed": (Journal, "flush_pending", True),
    "committed": (Journal, "confirm", False),
    "confirmed": (Journal, "confirm", True),
}

if __name__ == "__main__":
    owner, name, has_run = STEPS[sys.argv.pop(1)]
    method = getattr(owner, name)

    def die(*arguments):
        if has_run:
            method(*arguments)
        psutil.Process().kill()

    setattr(owner, name, die)
    main()
