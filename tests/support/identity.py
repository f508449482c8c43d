"""An identity provider on loopback: oidc-provider from npm, with keys that the tests hold too."""

import json
import os
import socket
import time
import uuid
from pathlib import Path

import httpx2
import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from mcp.client.oauth import BrowserAuth

from tests.support.programs import TOOLS, Daemon, Missing, free_port, program

AUDIENCE = "https://db.example.com/mcp"  # A name in tokens, to which nothing connects.


class SigningKey:
    def __init__(self, algorithm="RS256"):
        self.id, self.algorithm = uuid.uuid4().hex, algorithm
        is_curve = algorithm == "ES256"
        self.private = ec.generate_private_key(ec.SECP256R1()) if is_curve else rsa.generate_private_key(65537, 2048)

    def jwk(self):
        return jwt.get_algorithm_by_name(self.algorithm).to_jwk(self.private, as_dict=True) | {"kid": self.id}


class IdentityProvider:
    def __init__(self, folder, accounts=None):
        modules = TOOLS / "oidc-provider" / "node_modules"
        if not modules.is_dir():
            raise Missing("oidc-provider is not installed")
        self.port = free_port()
        self.issuer = f"http://127.0.0.1:{self.port}"
        self._folder = folder / "provider"
        self._folder.mkdir()
        self._accounts = accounts or {}
        self._configure([SigningKey()])
        script = Path(__file__).with_name("oidc_provider.cjs")
        self.daemon = Daemon(
            [program("node", TOOLS / "nodejs" / "bin"), script, self._folder / "config.json"],
            self._folder,
            lambda: socket.create_connection(("127.0.0.1", self.port)).close(),
            env=os.environ | {"NODE_PATH": str(modules)},
        )

    def _configure(self, keys):
        self.keys = keys
        listed = [{name: value for name, value in key.jwk().items() if name != "key_ops"} for key in keys]
        config = {"port": self.port, "keys": listed, "accounts": self._accounts}
        (self._folder / "config.json").write_text(json.dumps(config))

    def close(self):
        self.daemon.kill()

    def restart_with(self, *keys):
        self.daemon.kill()
        self._configure(keys)
        self.daemon.start()

    def requests(self):
        return (self._folder / "daemon.log").read_text().splitlines()

    def token(self, key=None, headers=None, **claims):
        """One that the provider could have issued. A claim that is None is left out."""
        key = key or self.keys[0]
        usual = {"iss": self.issuer, "aud": AUDIENCE, "sub": "ada", "scope": "db", "exp": int(time.time()) + 3600}
        claims = {name: value for name, value in (usual | claims).items() if value is not None}
        payload = json.dumps({"jti": uuid.uuid4().hex, **claims}).encode()
        return jwt.api_jws.encode(payload, key.private, key.algorithm, {"kid": key.id} if headers is None else headers)


def signing_in_as(account):
    """The SDK's own OAuth client, with a browser in which that person signs in."""

    async def browse(url):
        async with httpx2.AsyncClient(headers={"X-Account": account}, follow_redirects=True, trust_env=False) as web:
            (await web.get(url)).raise_for_status()

    return BrowserAuth(
        "dbmcp's tests", open_url=browse, http_client_factory=lambda: httpx2.AsyncClient(trust_env=False)
    )
