"""Verifies the access tokens of an identity provider."""

import logging
import time
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import jwt

from dbmcp.server.denial import Denial
from dbmcp.server.grants import Claims, Forbidden, caller_for, check_scopes
from dbmcp.server.provider_keys import Key, ProviderKeys
from dbmcp.settings.model import Caller, Grant, Provider

# With a symmetric algorithm, anyone could sign with the public key as the secret.
_ALGORITHMS = "RS256 RS384 RS512 PS256 PS384 PS512 ES256 ES384 ES512 EdDSA".split()
_SKEW_SECONDS = 60  # How far the provider's clock may be ahead. The expiry gets no such grace.
MAX_REMEMBERED = 10_000
_EXPIRED = "The token has expired."
_NO_ACCESS_TOKEN = "The token is an ID token or of another kind, and an access token is needed."
_OTHER_TYPES = frozenset({"id", "id_token", "refresh", "offline", "logout"})

log = logging.getLogger(__name__)


class _Verified(NamedTuple):
    caller: Caller
    expires: float
    keys: list[Key]


class SignIn:
    """A token is verified once, and remembered until it expires or the provider's keys change."""

    def __init__(self, provider: Provider, grants: Sequence[Grant], published: ProviderKeys | None = None) -> None:
        self.provider = provider
        self.published = published or ProviderKeys(provider.issuer)
        self._grants = grants
        self._verified = OrderedDict[bytes, _Verified]()  # By digest, with the one used last at the end.

    async def caller_of(self, token: str, digest: bytes) -> tuple[Caller, float]:
        """With the time at which the token expires. Raises `Denial`."""
        known = self._verified.pop(digest, None)
        if not known or known.keys is not self.published.keys:
            known = await self._verify(token)
        if time.time() >= known.expires:
            raise Denial(401, _EXPIRED)
        self._verified[digest] = known
        if len(self._verified) > MAX_REMEMBERED:
            self._verified.popitem(last=False)
        return known.caller, known.expires

    async def _verify(self, token: str) -> _Verified:
        algorithm, key_id = self._signed_with(token)
        claims = self._claims(token, algorithm, key_id)
        if claims is None:
            await self.published.look_again()
            claims = self._claims(token, algorithm, key_id)
        if claims is None:
            if self.published.failure and not self._keys_named(key_id):
                raise Denial(503, f"The token cannot be verified. {self.published.failure}")
            raise Denial(401, "The token's signature fits no key of the identity provider.")
        if time.time() >= (expires := int(claims["exp"])):
            raise Denial(401, _EXPIRED)
        if _is_for_another_use(claims):
            raise Denial(401, _NO_ACCESS_TOKEN)
        try:
            check_scopes(claims, self.provider.scopes)
            return _Verified(caller_for(claims, self._grants), expires, self.published.keys)
        except Forbidden as error:
            log.info("The subject %.200s was turned away. %s", claims["sub"], error)
            raise Denial(403, str(error)) from None

    def _signed_with(self, token: str) -> tuple[str, str | None]:
        """The algorithm and the key's id. It turns away what is not worth a fetch of the keys."""
        try:
            parts = jwt.decode_complete(token, options={"verify_signature": False})
        except (jwt.PyJWTError, ValueError, RecursionError):
            raise Denial(401, "The token is not known here, and is not a signed JWT.") from None
        header = parts["header"]
        if header.get("alg") not in _ALGORITHMS:
            raise Denial(401, f"The token's algorithm is not one of {', '.join(_ALGORITHMS)}.")
        if str(header.get("typ")).lower().removeprefix("application/").removesuffix("+jwt") in _OTHER_TYPES:
            raise Denial(401, _NO_ACCESS_TOKEN)
        if parts["payload"].get("iss") != self.provider.issuer:
            raise Denial(401, f"The token's issuer is not {self.provider.issuer}.")
        return header["alg"], header.get("kid")

    def _keys_named(self, key_id: str | None) -> list[Key]:
        return [key for key in self.published.keys if key_id in (None, key.get("kid"))]

    def _claims(self, token: str, algorithm: str, key_id: str | None) -> Claims | None:
        """None if no key fits the signature."""
        for key in self._keys_named(key_id):
            if key.get("alg", algorithm) == algorithm:
                with suppress(jwt.InvalidSignatureError, jwt.InvalidKeyError, jwt.PyJWKError):
                    return self._decode(token, jwt.PyJWK(key, algorithm))
        return None

    def _decode(self, token: str, key: jwt.PyJWK) -> Claims:
        try:
            return jwt.decode(
                token,
                key,
                _ALGORITHMS,
                {"require": ["exp", "sub"], "enforce_minimum_key_length": True},
                audience=self.provider.audience,
                issuer=self.provider.issuer,
                leeway=_SKEW_SECONDS,
            )
        except jwt.InvalidSignatureError:
            raise
        except (jwt.InvalidTokenError, TypeError, OverflowError) as error:
            raise Denial(401, self._explained(error)) from None

    def _explained(self, error: Exception) -> str:
        match error:
            case jwt.ExpiredSignatureError():
                return _EXPIRED
            case jwt.ImmatureSignatureError():
                return "The token is not valid yet. The clock of this server or of the provider may be wrong."
            case jwt.InvalidAudienceError():
                return f"The token's audience is not {self.provider.audience}."
            case jwt.MissingRequiredClaimError():
                return f"The token has no claim {error.claim}."
        return "One of the token's standard claims has the wrong type."


def _is_for_another_use(claims: Claims) -> bool:
    """A provider signs its ID tokens with the same keys, and may give them the same audience."""
    declared = claims.get("typ") or claims.get("token_use")  # Keycloak's claim, and Cognito's.
    if declared:
        return str(declared).lower() in _OTHER_TYPES
    has_scopes = "scope" in claims or "scp" in claims
    return not has_scopes and any(name in claims for name in ("nonce", "at_hash", "c_hash"))
