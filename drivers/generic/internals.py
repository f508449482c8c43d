"""The only module that uses PyHive's private names. Any release may change them, and no test here runs PyHive."""

from typing import Any


def operation_of(cursor: Any) -> Any:
    """The handle by which another connection can cancel the cursor's statement."""
    return cursor._operationHandle
