"""The part of `dbmcp check` that tests the identity provider."""

from collections.abc import Awaitable

from dbmcp.errors import Unavailable
from dbmcp.settings.model import Provider, Settings


def provider_reports(settings: Settings) -> list[Awaitable[tuple[str, bool]]]:
    """Its report, if there is a provider, and whether its tokens can be verified."""
    return [_report(settings.provider)] if settings.provider else []


async def _report(provider: Provider) -> tuple[str, bool]:
    from dbmcp.server.provider_keys import fetch_keys

    heading = f"Sign-in: {provider.issuer}"
    try:
        keys = await fetch_keys(provider.issuer)
    except Unavailable as error:
        return f"{heading}\n  {error.message}\n  {error.hint}", False
    return f"{heading}\n  Signing keys: {len(keys)}\n  Tokens must have the audience {provider.audience}", True
