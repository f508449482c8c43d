"""The passwords and tokens that this process knows, so that text from other libraries can be cleared of them."""

import re
import threading
from collections import Counter
from urllib.parse import quote, quote_plus

HIDDEN = "***"

_known = Counter[str]()  # Each spelling, and how often it was remembered.
_changing = threading.Lock()


def remember(secret: str | None) -> None:
    global _known
    if secret:
        with _changing:
            _known = _known + _spellings(secret)


def forget(secret: str) -> None:
    """Undoes one `remember`, so that passwords which rotate do not pile up."""
    global _known
    with _changing:
        _known = _known - _spellings(secret)


def _spellings(secret: str) -> Counter[str]:
    return Counter({secret, quote(secret, safe="", errors="replace"), quote_plus(secret, errors="replace")})


def scrub(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        # A very short password also occurs inside ordinary words, where hiding it would only give it away.
        is_short = len(secret) <= 5
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", HIDDEN, text) if is_short else text.replace(secret, HIDDEN)
    return text
