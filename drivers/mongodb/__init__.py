"""MongoDB, through PyMongo. It is only ever read."""

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from dbmcp.plugin import DocumentConnection, DocumentDriver, InvalidArgument, Mode, Refused, Target, switch
from dbmcp.plugin.health import Checkup

from ..tunnels import no_single_address
from .clients import SharedClient
from .guard import collections_used
from .hints import compared_texts, hint_for_no_match

_SAFE = frozenset(
    "appname authmechanism authsource compressors connecttimeoutms directconnection heartbeatfrequencyms journal "
    "loadbalanced localthresholdms maxconnecting maxidletimems maxpoolsize maxstalenessseconds minpoolsize "
    "readconcernlevel readpreference readpreferencetags replicaset retryreads retrywrites servermonitoringmode "
    "serverselectiontimeoutms sockettimeoutms srvmaxhosts srvservicename ssl tls tlsallowinvalidcertificates "
    "tlsallowinvalidhostnames tlsdisableocspendpointcheck tlsinsecure uuidrepresentation w waitqueuetimeoutms "
    "wtimeoutms zlibcompressionlevel".split()
)
_OTHERS = frozenset(
    "authmechanismproperties tlscafile tlscertificatekeyfile tlscertificatekeyfilepassword tlscrlfile".split()
)
# The other mechanisms find their credentials in the environment.
_PASSWORD_MECHANISMS = ("DEFAULT", "SCRAM-SHA-1", "SCRAM-SHA-256", "PLAIN")
_TAGS = "readpreferencetags"  # Each time that it is given, it adds a set of tags to try.
_DEFAULT_DATABASE = "test"  # As in mongosh.

log = logging.getLogger(__name__)


class MongoDB(DocumentDriver):
    id = "MongoDB"
    variables = r"KRB5\w+"
    schemes = ("mongodb", "mongo")
    safe_options = _SAFE
    other_options = _OTHERS
    install = "pip install pymongo"
    default_timeout_ms = 5000
    collection_uri_prefix = "mongodb://schema/"

    def __init__(self, target: Target, *, trusted: bool) -> None:
        super().__init__(target, trusted=trusted)
        if target.option("timeoutms") is not None:
            raise InvalidArgument("The connection option timeoutMS would replace the time-out.", "Use --timeout.")
        self._options = target.known_options(_SAFE | _OTHERS)
        if not trusted and self._options.get("authmechanism", "DEFAULT") not in _PASSWORD_MECHANISMS:
            raise Refused(
                "The connect tool may only log in with a user name and a password.",
                "For another authMechanism, start with --conn.",
            )
        if not target.database:
            log.warning("The connection string names no database, so %s is used.", _DEFAULT_DATABASE)
        self._database = target.database or _DEFAULT_DATABASE
        self._client = SharedClient()
        self._masked_paths: Callable[[str, str], Mapping[str, str]] | None = None

    @classmethod
    def normalise(cls, target: Target) -> Target:
        """The URL's database is also where its user is defined, and that must outlast --database."""
        is_implied = target.option("authsource") is None and not target.scheme.endswith("+srv")
        if target.user and is_implied and (target.option("authmechanism") or "DEFAULT").startswith(("DEF", "SCRAM")):
            return replace(target, options={**target.options, "authSource": target.database or "admin"})
        return target

    def inspect(self, request: Any) -> list[str]:
        return collections_used(request, self._database)

    def hint_for_no_match(self, request: Any) -> str | None:
        """What is likely wrong with a filter or a pipeline that gave nothing."""
        return hint_for_no_match(request)

    def compared_texts(self, request: Any) -> list[tuple[str, str]]:
        """Each path that a filter, or a pipeline's first stage, wants to be equal to a text, with that text."""
        return list(compared_texts(request[0].get("$match") if request and isinstance(request, list) else request))

    def text_filter(self, text: str, paths: Mapping[str, bool]) -> dict[str, Any]:
        """Matches the text in any letter case: as a part, or as the whole value where `paths` says True."""
        part = re.escape(text)
        patterns = {False: part, True: rf"\A\s*{part}\s*\z"}
        return {"$or": [{path: {"$regex": patterns[whole], "$options": "i"}} for path, whole in paths.items()]}

    def keep_masks(
        self, masked_paths: Callable[[str, str], Mapping[str, str]], stand_in: Callable[[str, Any], Any]
    ) -> None:
        self._masked_paths, self._stand_in = masked_paths, stand_in

    def checkup(self, connection: Any) -> Checkup:
        from .health import MongoCheckup

        return MongoCheckup(connection, *connection.database_and_session)

    def connect(self, mode: Mode, timeout_ms: int) -> DocumentConnection:
        from .connection import MongoConnection

        options = dict(self._options)
        patience_ms = options.pop("serverselectiontimeoutms", "")
        wait_ms = min(timeout_ms, float(patience_ms)) if patience_ms else timeout_ms
        arguments = self._client, self.target, partial(self._url, options), self._database, wait_ms
        if not self._masked_paths:
            return MongoConnection(*arguments)
        from .masks.connection import MaskingConnection

        connection = MaskingConnection(*arguments)
        connection.named_paths = partial(self._masked_paths, self._database)
        connection.stand_in = self._stand_in
        return connection

    def far_end(self) -> tuple[str, int]:
        """Where an SSH tunnel must lead."""
        is_direct = switch("directConnection", self._options.get("directconnection", "true"))
        if self.target.scheme.endswith("+srv") or "," in self.target.host or not is_direct:
            raise no_single_address("names a whole cluster", "Name one member or one mongos: mongodb://host:port.")
        return self.target.host or "localhost", self.target.port or 27017

    def _url(self, options: dict[str, str], password: str) -> str:
        target = replace(self.target, password=password)
        if target.entrance:
            target = replace(target, host=target.entrance.host, port=target.entrance.port)
            if options.get("loadbalanced") != "true":
                options = options | {"directconnection": "true"}  # The other members are not behind the tunnel.
        scheme = "mongodb+srv" if target.scheme.endswith("+srv") else "mongodb"
        pairs = [pair for pair in ({"appname": "dbmcp"} | options).items() if pair[0] != _TAGS]
        pairs += [(_TAGS, tags) for tags in target.option_values(_TAGS)]
        query = urlencode(pairs, safe=":,", quote_via=quote)
        return f"{scheme}://{_login(target)}{_address(target)}/{quote(target.database, safe='')}?{query}"


def _login(target: Target) -> str:
    login = quote(target.user, safe="")
    if target.password:
        login += f":{quote(target.password, safe='')}"
    return f"{login}@" if login else ""


def _address(target: Target) -> str:
    host = target.host or "localhost"
    if host.startswith("/"):
        host = quote(host, safe="")  # A Unix socket.
    elif host.count(":") > 1 and "," not in host:
        host = f"[{host}]"
    return f"{host}:{target.port}" if target.port else host
