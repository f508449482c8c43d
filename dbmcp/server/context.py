"""What the SDK tells a handler of its request."""

from typing import Any

from mcp.server.context import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

Context = ServerRequestContext[Any, Any]


def is_modern(ctx: Context) -> bool:
    """Modern is the stateless protocol of 2026-07-28. Legacy is any version with a handshake, up to 2025-11-25."""
    return ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
