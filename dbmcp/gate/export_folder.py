"""Where a caller's exports and pictures are saved."""

import hashlib
import re
from pathlib import Path

from dbmcp.engine.roles import has_own_rights
from dbmcp.errors import Unavailable
from dbmcp.settings.model import Caller


def folder_of(caller: Caller, exports: Path) -> Path:
    """In a shared folder, even a name that is taken would tell of another's export. A hidden folder is never served."""
    if not has_own_rights(caller):
        return exports
    digest = hashlib.sha256(ascii((caller.identity, caller.role, caller.settings)).encode()).hexdigest()
    folder = exports / ".callers" / f"{re.sub('[^A-Za-z0-9@-]', '_', caller.name[:40])}-{digest[:32]}"
    try:
        folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
    except OSError as error:
        raise Unavailable(f"The export cannot be written: {error.strerror}.", "Check the export folder.") from None
    return folder
