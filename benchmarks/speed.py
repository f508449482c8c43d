"""Speed and memory. docs/performance.md has the method and the figures."""

import argparse

from benchmarks import (
    advice,
    charts,
    dry_runs,
    exports,
    files,
    health,
    large_rows,
    neighbours,
    peers,
    policy,
    results,
    roles,
    sign_in,
    sizes,
    undo,
)
from benchmarks.harness import running

PARTS = {
    "calls": peers.calls,
    "start": peers.start,
    "memory": peers.memory,
    "rows": sizes.rows,
    "large": large_rows.large_rows,
    "exports": exports.exports,
    "charts": charts.charts,
    "results": results.results,
    "search": sizes.search,
    "lists": sizes.lists,
    "growth": sizes.growth,
    "files": files.files,
    "health": health.health,
    "policy": policy.policy,
    "roles": roles.round_trips,
    "undo": undo.costs,
    "dry-runs": dry_runs.memory,
    "neighbours": neighbours.waits,
    "advice": advice.advice,
    "sign-in": sign_in.tokens,
}

parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of: {' '.join(PARTS)}; all by default")
chosen = parser.parse_args().parts or list(PARTS)
if unknown := set(chosen) - set(PARTS):
    parser.error(f"there is no part {unknown.pop()}")
with running("postgresql") as engine:
    for name in chosen:
        print(f"\n{PARTS[name].__doc__}")
        PARTS[name](engine)
