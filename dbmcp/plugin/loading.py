"""The optional part that loads many rows."""

from dbmcp.engine.loading import Capacity, Creation, Fault, Kind, Load, Loader, Unfit, among, not_loadable, signed
from dbmcp.results.rows import Batch

__all__ = [
    "Batch",
    "Capacity",
    "Creation",
    "Fault",
    "Kind",
    "Load",
    "Loader",
    "Unfit",
    "among",
    "not_loadable",
    "signed",
]
