"""The optional part that gives stored SQL, so that a policy can follow its masks through it."""

from dbmcp.engine.definitions import Definitions, DefinitionsReader, Routine, Signature, TriggerBody, Witness

__all__ = [
    "Definitions",
    "DefinitionsReader",
    "Routine",
    "Signature",
    "TriggerBody",
    "Witness",
]
