"""Speed and memory, as Markdown tables in which a miss is bold. docs/performance.md has the method and the figures."""

import argparse

from benchmarks import (
    advice,
    calls,
    charts,
    checks,
    dry_runs,
    exports,
    files,
    health,
    large_rows,
    loading,
    neighbours,
    policy,
    process,
    results,
    roles,
    scan,
    schemas,
    sign_in,
    sizes,
    undo,
)
from benchmarks.cases import CASES
from benchmarks.contenders import INTERFACES, PEERS
from benchmarks.harness import CHOICE, PAGE, SHARED, shared

PARTS = {
    "calls": calls.calls,
    "callers": calls.callers,
    "start": process.start,
    "memory": process.memory,
    "rows": sizes.rows,
    "large": large_rows.large_rows,
    "csv": exports.csv,
    "exports": exports.exports,
    "loading": loading.loading,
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
    "checks": checks.costs,
    "false-alarms": checks.false_alarms,
    "scan": scan.scan,
    "schemas": schemas.large,
    "schema-pairs": schemas.pairs,
    "sign-in": sign_in.tokens,
}

# What the parts can be narrowed to. All but the engines are for calls, and the peers for callers too.
LISTS = {
    "engines": ["postgresql", "mysql", "mariadb", "sqlite"],
    "interfaces": list(INTERFACES),
    "networks": ["direct", "relay"],
    "cases": [case.name for case in CASES],
    "peers": list(PEERS),
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of: {' '.join(PARTS)}; all by default")
    for name, values in LISTS.items():
        about = f"any of: {' '.join(values)}; all by default"
        parser.add_argument(f"--{name}", nargs="*", choices=values, default=values, metavar="NAME", help=about)
    parser.add_argument("--seconds", type=float, default=2, help="how long to repeat each case; 2 by default")
    parser.add_argument("--delay", type=float, default=30, help="the relay's milliseconds for a round trip; 30")
    parser.add_argument(
        "--scale", type=float, default=1, help="the share of the usual rows, in the parts that have many"
    )
    return parser


parser = _parser()
parser.parse_args(namespace=CHOICE)
if unknown := set(CHOICE.parts) - set(PARTS):
    parser.error(f"there is no part {unknown.pop()}")
with SHARED:
    for name in CHOICE.parts or PARTS:
        PAGE.paragraph(f"## {name}\n\n{PARTS[name].__doc__.splitlines()[0]}")
        PARTS[name](shared("postgresql"))
