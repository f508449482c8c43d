"""Flags, variables and the config file become one Settings. A flag beats a variable, which beats `kind: server`.

Nothing here touches a file but to read the config. `startup.py` creates what the settings call for.
"""

import ipaddress
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dbmcp.errors import InvalidArgument, did_you_mean
from dbmcp.settings.model import (
    DEFAULT_SOURCE,
    Caller,
    FileResource,
    Grant,
    Http,
    Note,
    Provider,
    QueryParameter,
    SavedQuery,
    Settings,
    SourceSettings,
    Token,
)
from dbmcp.settings.modes import MODES
from dbmcp.settings.option_kinds import File, Folders
from dbmcp.settings.options import OPTIONS, Options, flag, for_source

if TYPE_CHECKING:
    from dbmcp.cli.config import Config, OidcDocument, QueryDocument, Rights, SourceDocument
    from dbmcp.settings.yaml_documents import Document, Place

Given = Mapping[str, Any]  # The options that were set, by their Python names.

_CONNECTIONS = ("conn", "conn_env", "demo")
_SHORTEST_KEY = 16
_SETTING_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", re.ASCII)
_URL_RULE = "It takes no login, ? or #, and http:// only on loopback."
_ADDRESS = re.compile(r"(?:\[(?P<v6>[0-9A-Fa-f:]+)\]:|(?P<host>[\w.\-]*):)?(?P<port>[0-9]{1,5})")


def merged(layers: Sequence[Given]) -> dict[str, Any]:
    """The first layer wins. The three ways to name a database count as one option."""
    options: dict[str, Any] = {}
    for layer in reversed(layers):
        named = [name for name in _CONNECTIONS if layer.get(name) not in (None, False)]
        if len(named) > 1:
            raise InvalidArgument(f"{' and '.join(map(flag, named))} both name a database.", "Give one of them.")
        options = {name: value for name, value in options.items() if not (named and name in _CONNECTIONS)} | dict(layer)
    return options


def config_in(layers: Sequence[Given]) -> "Config | None":
    """Reads the config file, if a layer names one."""
    if not (file := merged(layers).get("config")):
        return None
    from dbmcp.cli.config import parse_config
    from dbmcp.settings.yaml_documents import read_bytes

    return parse_config(read_bytes(file.absolute()), file.absolute())


def settings_from(layers: Sequence[Given], config: "Config | None", *, needs_token: bool = False) -> Settings:
    """Checks that the options fit together. With `needs_token`, HTTP stays closed even if no token is left."""
    given = outside_config = merged(layers)
    if config:
        given = merged([*layers, config.server])
    values = {name: OPTIONS[name].kind.value(value, flag(name)) for name, value in given.items()}
    options = Options(**values)
    _check_mask_key(options)
    configured = [_configured_source(*each, values) for each in config.sources] if config else []
    sources = _sources(options, configured, _connection_folder(options, outside_config))
    if not sources:  # A source checks its own mode, which may be lower.
        check_policy_can_hold(given)
    return _settings(options, sources, config, needs_token=needs_token)


def _connection_folder(options: Options, outside_config: Given) -> Path | None:
    """The config file's folder, if the connection comes from that file."""
    if not options.config or any(outside_config.get(name) for name in _CONNECTIONS):
        return None
    return options.config.parent


def _settings(
    options: Options, sources: tuple[SourceSettings, ...], config: "Config | None", *, needs_token: bool
) -> Settings:
    queries, files = (_queries(config, sources), _file_resources(config)) if config else ((), ())
    tokens = _tokens(options, config, sources)
    oidc = config.oidc if config else None
    grants = _grants(*oidc, sources) if oidc else ()
    return Settings(
        options,
        sources,
        queries,
        files,
        _http(options, tokens, grants, sources, needs_token=needs_token or bool(tokens or grants)),
        _provider(*oidc) if oidc else None,
        (*(token.caller for token in tokens), *(grant.caller for grant in grants)),
        _notes(config, sources) if config and config.notes else (),
    )


def check_policy_can_hold(given: Given) -> None:
    if given.get("mode") == "full" and any(name in given for name in ("allow_tables", "deny_tables", "mask")):
        raise InvalidArgument("--allow-tables, --deny-tables and --mask cannot hold in full mode.", "Use readwrite.")


def _check_mask_key(options: Options) -> None:
    """Whoever knows one value and its pseudonym could find a short key by trying."""
    if options.mask_key_env is not None and len(variable(options.mask_key_env, "--mask-key-env")) < _SHORTEST_KEY:
        raise InvalidArgument(
            f"--mask-key-env: the key needs at least {_SHORTEST_KEY} characters.", "Make one with: openssl rand -hex 32"
        )


def variable(name: str, option: str) -> str:
    """The value of the environment variable that `option` names. Raises if it has none."""
    if not re.fullmatch(r"[\w.\-]{1,100}", name := name.strip()):
        raise InvalidArgument(f"{option} takes the name of a variable, and not its value.")
    value = os.environ.get(name, "").strip()
    if not value:
        raise InvalidArgument(f"{option}: the variable {name} is not set.")
    if re.fullmatch(r"\$\{[\w:]+\}", value):
        raise InvalidArgument(
            f"{option}: the client did not fill in the variable {name}.",
            "Set it, or put its value in the client's entry.",
        )
    return value


def _configured_source(source: "SourceDocument", document: "Document", server: Given) -> SourceSettings:
    own = {}
    for name, value in source.options().items():
        key = OPTIONS[name].config_key
        value = document.file.parent / os.path.expanduser(value) if isinstance(OPTIONS[name].kind, File) else value
        value = Folders.within(document.file.parent, value) if isinstance(OPTIONS[name].kind, Folders) else value
        own[name] = OPTIONS[name].kind.value(value, f"{document.origin(key)}: {key}")
    return SourceSettings(
        source.name,
        source.conn,
        for_source(server, own),
        source.database,
        source.description,
        document.file.parent,
        document.origin("conn"),
    )


def _sources(options: Options, configured: Sequence[SourceSettings], folder: Path | None) -> tuple[SourceSettings, ...]:
    """`folder` is what a relative path in the server's own connection string is relative to."""
    if own := _own_connection(options):
        conn, origin = own
        if any(source.name.lower() == DEFAULT_SOURCE for source in configured):
            raise InvalidArgument(f"{origin} is the source {DEFAULT_SOURCE}, and the config has one of that name.")
        return SourceSettings(
            DEFAULT_SOURCE, conn, options, options.database, folder=folder, origin=origin
        ), *configured
    if options.database is not None:
        if len(configured) != 1:
            raise InvalidArgument("--database needs one connection string to apply to.")
        return (replace(configured[0], database=options.database),)
    return tuple(configured)


def _own_connection(options: Options) -> tuple[str, str] | None:
    """The connection string that the options give, and which of them gave it. The sample has none until it is made."""
    if options.demo:
        return "", "--demo"
    if options.conn_env is not None:
        return variable(options.conn_env, "--conn-env"), f"--conn-env {options.conn_env.strip()}"
    return None if options.conn is None else (options.conn, "--conn")


def _source_name(name: str, sources: Sequence[SourceSettings], document: "Document", *place: str | int) -> str:
    names = [source.name for source in sources]
    for known in names:
        if known.lower() == name.lower():
            return known
    raise document.error(
        place, f"there is no source {name}.", did_you_mean(name, names, "Define it with kind: source.")
    )


def _json_type(name: str) -> str:
    return "number" if name == "float" else name


def _parameters(query: "QueryDocument") -> tuple[QueryParameter, ...]:
    return tuple(
        QueryParameter(
            parameter.name,
            _json_type(parameter.type),
            parameter.description,
            parameter.default is None and parameter.required is not False,
            parameter.default,
            _json_type(parameter.items.type) if parameter.items else "string",
        )
        for parameter in query.parameters
    )


def _queries(config: "Config", sources: Sequence[SourceSettings]) -> tuple[SavedQuery, ...]:
    queries = []
    for each, document in config.queries:
        if not each.source and len(sources) != 1:
            raise document.error((), "the key source is missing.", "Name the source that the query runs on.")
        names = [parameter.name for parameter in each.parameters]
        if len(set(names)) < len(names):
            raise document.error(("parameters",), "two parameters have the same name.")
        parameters = _parameters(each)
        source = _source_name(each.source or sources[0].name, sources, document, "source")
        queries.append(SavedQuery(each.name, source, each.sql, each.description, parameters, document.origin("sql")))
    return tuple(queries)


def _notes(config: "Config", sources: Sequence[SourceSettings]) -> tuple[Note, ...]:
    from dbmcp.knowledge.notes.reading import read_notes

    notes = read_notes(config.notes)
    for note, document in zip(notes, config.notes, strict=True):
        if note.source:
            _source_name(note.source, sources, document, "source")
    return tuple(notes)


def _file_resources(config: "Config") -> tuple[FileResource, ...]:
    resources = []
    for each, document in config.resources:
        needed, other = ("path", "text") if each.type == "file" else ("text", "path")
        if getattr(each, needed) is None or getattr(each, other) is not None:
            raise document.error((other,), f"a resource of type {each.type} takes {needed}, and not {other}.")
        resources.append(
            FileResource(
                each.name,
                each.path or "",
                document.file.parent,
                each.uri or (f"text://{each.name}" if each.type == "text" else None),
                each.title,
                each.description,
                each.mime_type,
                each.annotations.model_dump(by_alias=True, exclude_none=True) if each.annotations else {},
                each.max_size,
                each.text,
                document.origin(needed),
            )
        )
    return tuple(resources)


def _http(
    options: Options,
    tokens: tuple[Token, ...],
    grants: tuple[Grant, ...],
    sources: Sequence[SourceSettings],
    *,
    needs_token: bool,
) -> Http | None:
    if options.http is None:
        _refuse_http_options(options)
        return None
    host, port = _host_and_port(options.http)
    if any("*" in name for name in options.allowed_hosts):
        raise InvalidArgument("--allowed-hosts takes whole names, and no *.")
    if not needs_token and not _is_loopback(host):
        raise InvalidArgument(
            f"--http on {host} needs a token.", "Give --token-env, or a kind: token or kind: oidc in the config."
        )
    if options.stateless and _asks_for_approval(options, sources):
        raise InvalidArgument("--confirm cannot work with --stateless, as an approval is kept by one process.")
    return Http(host, port, tokens, grants, needs_token)


def _asks_for_approval(options: Options, sources: Sequence[SourceSettings]) -> bool:
    return bool(options.confirm or any(source.options.confirm for source in sources))


def _refuse_http_options(options: Options) -> None:
    if options.stateless:
        raise InvalidArgument("--stateless needs --http.")
    if options.token_env:
        raise InvalidArgument("--token-env needs --http.")


def _host_and_port(text: str) -> tuple[str, int]:
    address = _ADDRESS.fullmatch(text.strip())
    if not address or int(address["port"]) > 65535:
        raise InvalidArgument("--http takes a port, or host:port.", "For instance 8000, or 0.0.0.0:8000.")
    host = address["v6"] or address["host"] or "127.0.0.1"
    return host, int(address["port"])


def _tokens(options: Options, config: "Config | None", sources: Sequence[SourceSettings]) -> tuple[Token, ...]:
    tokens = []
    if options.token_env is not None and options.http is not None:
        tokens.append(Token(variable(options.token_env, "--token-env"), Caller(options.token_env.strip())))
    for each, document in config.tokens if config else ():
        if re.fullmatch(r"\$\w+|%\w+%", each.token):
            raise document.error(("token",), "the token is a variable's name.", "Write a variable as ${NAME}.")
        if any(each.token == other.secret or each.name == other.caller.name for other in tokens):
            raise document.error(("token",), "another token has the same name or value.", "Give each its own.")
        tokens.append(Token(each.token, _caller(each.name, each, sources, document, ())))
    return tuple(tokens)


def _caller(
    name: str, rights: "Rights", sources: Sequence[SourceSettings], document: "Document", at: "Place"
) -> Caller:
    visible = None
    if rights.sources is not None:
        visible = frozenset(_source_name(each, sources, document, *at, "sources") for each in rights.sources)
    if not all(map(_SETTING_NAME.fullmatch, rights.settings)):
        raise document.error((*at, "settings"), "a setting's name takes letters, digits, _ and dots, as in app.tenant.")
    mode = MODES[rights.mode or "full"]
    return Caller(name, visible, mode, rights.files, rights.role, tuple(rights.settings.items()))


def _grants(oidc: "OidcDocument", document: "Document", sources: Sequence[SourceSettings]) -> tuple[Grant, ...]:
    from dbmcp.server.grants import CLAIM

    grants: list[Grant] = []
    for index, each in enumerate(oidc.grants):
        at = ("grants", index)
        for key, texts in (("role", [each.role or ""]), ("settings", list(each.settings.values()))):
            # A claim inside JSON or an array would be pasted into it, and could change its structure.
            if any(re.search("[{}]", CLAIM.sub("", text)) for text in texts):
                raise document.error((*at, key), "braces here must hold a claim's name.", 'Write it as "{tenant}".')
        if any(set(earlier.when) <= each.when.items() for earlier in grants):
            raise document.error(at, "an earlier grant takes everyone whom this one matches.", "Put this one first.")
        grants.append(Grant(tuple(each.when.items()), _caller(f"grant {index + 1}", each, sources, document, at)))
    return tuple(grants)


def _provider(oidc: "OidcDocument", document: "Document") -> Provider:
    if not _is_safe_url(oidc.issuer):
        raise document.error(("issuer",), "issuer must be an https:// URL.", _URL_RULE)
    if not _is_safe_url(oidc.url or oidc.audience):
        if oidc.url:
            raise document.error(("url",), "url must be an https:// URL.", _URL_RULE)
        raise document.error(("audience",), "audience is not an https:// URL.", "Add url, this server's public URL.")
    scopes = tuple(scope for each in oidc.scopes for scope in each.split())
    return Provider(oidc.issuer, oidc.audience, oidc.url or oidc.audience, scopes)


def _is_safe_url(text: str) -> bool:
    url = re.fullmatch(
        r"(https?)://(?:\[([0-9a-f:]+)\]|([\w.\-]+))(:\d{1,5})?(/[\w.~%:@+/\-]*)?", text, re.ASCII | re.I
    )
    return bool(url and (url[1].lower() == "https" or _is_loopback(url[2] or url[3])))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
