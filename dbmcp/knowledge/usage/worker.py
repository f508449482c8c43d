"""The process that reads many statements. In a thread, parsing would hold the interpreter's lock against every call.

It takes its job on standard input, and keeps sending what it has learned, so it ends once nobody listens.
"""

import os
import pickle
import sys
import time
from itertools import islice

from dbmcp.knowledge.usage.counts import Usage
from dbmcp.knowledge.usage.readings import MOST_TEXTS
from dbmcp.knowledge.usage.statements import Learner

_BATCH_SECONDS = 0.1  # Taking in a larger batch would hold up a call.


def main() -> None:
    texts, rules, is_awaited = pickle.load(sys.stdin.buffer)
    if not is_awaited and sys.platform != "win32":
        os.nice(19)
    learner, batch, sent_at = Learner(rules), Usage(), time.monotonic()
    for text, calls in islice(texts, MOST_TEXTS):
        learner.learn(batch, text, calls)
        if time.monotonic() - sent_at > _BATCH_SECONDS:
            _send(batch)
            batch, sent_at = Usage(), time.monotonic()
    _send(batch)


def _send(batch: Usage) -> None:
    pickle.dump(batch, sys.stdout.buffer)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
