"""`/metrics`: counts and timings of calls, for Prometheus."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Counter, Histogram, Metric, generate_latest
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from dbmcp.server.access import caller_in
from dbmcp.server.dispatcher import Dispatcher
from dbmcp.settings.model import LOCAL_CALLER, Caller

_LABELS = ("tool", "source", "outcome")
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120)


class Metrics:
    """An ASGI endpoint. Every label comes from the configuration or the code, and none from a request."""

    def __init__(self, dispatcher: Dispatcher, security: TransportSecuritySettings | None) -> None:
        self._security = TransportSecurityMiddleware(security) if security else None
        self._registry = CollectorRegistry()
        self._calls = Counter("dbmcp_calls", "Tool calls and resource reads.", _LABELS, registry=self._registry)
        self._seconds = Histogram(
            "dbmcp_call_duration_seconds", "How long they took.", _LABELS, registry=self._registry, buckets=_BUCKETS
        )
        self._series = cache(lambda labels: (self._calls.labels(*labels), self._seconds.labels(*labels)))
        # Everyone sees the calls that reached no source, so these must not name a source's saved query.
        tools = dispatcher.tools.offered(LOCAL_CALLER)
        self._public_tools = {name for name, tool in tools.items() if not tool.source} | {"resources/read"}

    def count(self, tool: str, source: str | None, outcome: str, seconds: float) -> None:
        """A call has a source only once its tool was found."""
        labels = tool if source or tool in self._public_tools else "other", source or "", outcome
        calls, durations = self._series(labels)
        calls.inc()
        durations.observe(seconds)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._security.validate_request(Request(scope)) if self._security else None
        if not response:
            text = generate_latest(_Visible(self._registry, caller_in(scope)))
            response = Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
        await response(scope, receive, send)


@dataclass
class _Visible:
    registry: CollectorRegistry
    caller: Caller

    def collect(self) -> Iterator[Metric]:
        for metric in self.registry.collect():
            metric.samples = [
                sample
                for sample in metric.samples
                if not sample.name.endswith("_created")
                and (not sample.labels["source"] or self.caller.may_use(sample.labels["source"]))
            ]
            yield metric
