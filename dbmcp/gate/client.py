"""What a call can ask of whoever made it: to show progress, and to have a person approve a write."""

from dataclasses import dataclass

from dbmcp.errors import Refused


@dataclass(frozen=True)
class Question:
    """What a person is asked before a write, and the counts that their approval holds for."""

    text: str
    rows: int | None
    other_rows: int | None = None  # Those that go or change beside its own, if all were counted.


class NeedsApproval(Exception):
    """Ends a write before it runs, so that no lock is held while the person thinks."""

    def __init__(self, question: Question) -> None:
        self.question = question


class Postponed(Exception):
    """The question goes back as the call's result, and the client calls again with the person's answer."""


class Client:
    """A client that can be asked nothing. Subclasses reach a real one."""

    session = ""  # The id of its HTTP session, where the protocol has one.

    def progress(self, rows: int) -> None:
        """Called from the thread that does the work."""

    def can_ask(self) -> bool:
        return False

    def approval(self) -> Question | None:
        """What the person approved, on a call that is made again; None if they can yet be asked. Raises otherwise."""
        raise Refused(
            "Each write needs a person's approval, and this client cannot ask for it.",
            "Use a client that supports MCP elicitation, or start the server without --confirm.",
        )

    async def ask(self, question: Question) -> None:
        """Returns only if the person approves."""
        raise declined()


def declined() -> Refused:
    return Refused("The person did not approve the call, so it did not run.", "Ask them what they want instead.")
