"""The config file's documents, checked."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import click
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, create_model, model_validator
from pydantic.alias_generators import to_camel

from dbmcp.cli.flags import FLAGS
from dbmcp.errors import InvalidArgument, did_you_mean
from dbmcp.settings.option_kinds import Choice, Folders, JsonObject, Kind, Names, Number, Switch, split_names
from dbmcp.settings.options import OPTIONS, SOURCE_OPTIONS
from dbmcp.settings.yaml_documents import Document, Place, parse_documents, with_types

_Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
_Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: split_names([value]) if isinstance(value, str) else value)
]
_Mode = Annotated[Literal["readonly", "readwrite", "full"], _Lower]
_Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.\-]{0,63}$")]
_Text = Annotated[str, Field(min_length=1)]
_Scalar = Literal["string", "integer", "number", "float", "boolean"]
_NAME_RULE = "it takes up to 64 letters, digits and _ . -"


class _Model(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", str_strip_whitespace=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _in_any_letter_case(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        known = {to_camel(name).lower(): to_camel(name) for name in cls.model_fields}
        return {
            known.get(key.lower(), key): value
            for key, value in values.items()
            if value is not None or key.lower() not in known
        }


class SourceDocument(_Model):
    """A source's own keys. `_source_model` adds the options that a source may set."""

    name: _Name
    conn: _Text
    description: str = ""
    database: str | None = None

    def options(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name in SOURCE_OPTIONS and value is not None}


@cache
def _source_model() -> type[SourceDocument]:
    keys: dict[str, Any] = {name: (_annotation(option.kind) | None, None) for name, option in SOURCE_OPTIONS.items()}
    return create_model("SourceDocument", __base__=SourceDocument, **keys)


def _annotation(kind: Kind) -> Any:
    match kind:
        case Switch():
            return bool
        case Number():
            return Annotated[int, Field(ge=kind.least)]
        case Choice():
            return Annotated[Literal[tuple(kind.choices)], _Lower]
        case Names():
            return _Names
    return _Text


class _Items(_Model):
    type: Annotated[_Scalar, _Lower]
    name: str = ""
    description: str = ""


class _Parameter(_Model):
    name: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")]
    type: Annotated[_Scalar | Literal["array"], _Lower] = "string"
    description: str = ""
    default: Any = None
    required: bool | None = None
    items: (
        Annotated[_Items, BeforeValidator(lambda value: {"type": value} if isinstance(value, str) else value)] | None
    ) = None


class QueryDocument(_Model):
    name: _Name
    sql: _Text
    source: str | None = None
    description: str = ""
    parameters: list[_Parameter] = []


class _Annotations(_Model):
    audience: list[Annotated[Literal["user", "assistant"], _Lower]] | None = None
    priority: Annotated[float, Field(ge=0, le=1)] | None = None
    last_modified: str | None = None


class ResourceDocument(_Model):
    name: _Text
    type: Annotated[Literal["file", "text"], _Lower] = "file"
    path: _Text | None = None
    text: str | None = None
    uri: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9+.\-]*:\S")] | None = None
    title: str | None = None
    description: str | None = None
    mime_type: str | None = None
    annotations: _Annotations | None = None
    max_size: Annotated[int, Field(ge=1, le=2**30)] = 5 * 1024 * 1024


class Rights(_Model):
    """What a caller may do, and as whom."""

    sources: _Names | None = None
    mode: _Mode | None = None
    files: bool = False
    role: _Text | None = None
    settings: dict[str, _Text] = {}


class TokenDocument(Rights):
    name: _Text
    token: _Text


class GrantDocument(Rights):
    when: dict[str, _Text] = {}


class OidcDocument(_Model):
    issuer: _Text
    audience: _Text
    url: _Text | None = None
    scopes: _Names = ()
    grants: Annotated[list[GrantDocument], Field(min_length=1)]


_M = TypeVar("_M", bound=_Model)
_KINDS = ("server", "source", "query", "note", "resource", "token", "oidc")
_NARROWING = ("sources", "allowtables", "tools")
_NESTED: dict[str, type[_Model]] = {
    "parameters": _Parameter,
    "items": _Items,
    "annotations": _Annotations,
    "grants": GrantDocument,
}


@dataclass
class Config:
    file: Path
    data: bytes = field(repr=False)
    server: dict[str, Any] = field(default_factory=dict)  # By the options' Python names.
    sources: list[tuple[SourceDocument, Document]] = field(default_factory=list)
    queries: list[tuple[QueryDocument, Document]] = field(default_factory=list)
    resources: list[tuple[ResourceDocument, Document]] = field(default_factory=list)
    tokens: list[tuple[TokenDocument, Document]] = field(default_factory=list)
    notes: list[Document] = field(default_factory=list)
    oidc: tuple[OidcDocument, Document] | None = None


def parse_config(data: bytes, file: Path) -> Config:
    """Reads and checks each document. An error names its file and line."""
    config = Config(file, data)
    seen = set()
    documents = parse_documents(data, file, fill=True)
    if not documents:
        raise InvalidArgument(f"{file}, line 1: the config file is empty.", "Begin it with kind: source.")
    for document in documents:
        kind = _take_kind(document)
        _refuse_empty_keys(document, document.values, ())
        _write_mappings_as_json(document.values)
        if kind in seen and kind in ("server", "oidc"):
            raise document.error((), f"there is a second kind: {kind}.", "There can be only one.")
        seen.add(kind)
        _take(config, kind, document)
    return config


def _write_mappings_as_json(values: dict[str, Any]) -> None:
    """The options that take a JSON object then read as they do from a flag."""
    keys = {option.config_key.lower() for option in OPTIONS.values() if isinstance(option.kind, JsonObject)}
    for key, value in values.items():
        if key.lower() in keys and isinstance(value, dict):
            values[key] = json.dumps(with_types(value))


def _take(config: Config, kind: str, document: Document) -> None:
    if kind == "server":
        config.server = _server(document)
    elif kind == "oidc":
        config.oidc = _checked(OidcDocument, document), document
    elif kind == "source":
        _add(config.sources, _source_model(), document)
    elif kind == "query":
        _add(config.queries, QueryDocument, document)
    elif kind == "note":
        config.notes.append(document)
    elif kind == "resource":
        _add(config.resources, ResourceDocument, document)
    else:
        _add(config.tokens, TokenDocument, document)


def _refuse_empty_keys(document: Document, values: dict[str, Any], place: Place) -> None:
    """A key that limits a caller and has lost its value must not pass for one that was left out."""
    for key, value in values.items():
        if value is None:
            _refuse_empty_key(document, key, place)
        elif key.lower() == "grants" and isinstance(value, list):
            for index, grant in enumerate(value):
                if isinstance(grant, dict):
                    _refuse_empty_keys(document, grant, (*place, key, index))


def _refuse_empty_key(document: Document, key: str, place: Place) -> None:
    here, name = (*place, key), key.lower()
    if name in _NARROWING:
        raise document.error(here, f"{key} is empty, which could mean all or none.", "Remove it, or write [].")
    if name in ("role", "settings", "when") or (place and name == "mode"):
        raise document.error(here, f"{key} is empty.", "Give it a value, or remove it.")


def _take_kind(document: Document) -> str:
    kinds = f"The kinds are: {', '.join(_KINDS)}."
    keys = [key for key in document.values if key.lower() == "kind"] if isinstance(document.values, dict) else []
    if not keys:
        raise document.error((), "the document has no key kind.", f"Begin it with kind: and one of them. {kinds}")
    kind = str(document.values.pop(keys[0])).strip().lower()
    if kind not in _KINDS:
        raise document.error((keys[0],), f"there is no kind {kind[:40]}.", did_you_mean(kind, _KINDS, kinds))
    return kind


def _checked(model: type[_M], document: Document) -> _M:
    try:
        return model.model_validate(document.values)
    except ValidationError as error:
        raise _explained(error, model, document) from None


def _add(known: list[tuple[_M, Document]], model: type[_M], document: Document) -> None:
    checked = _checked(model, document)
    name = vars(checked)["name"]
    if any(vars(other)["name"].lower() == name.lower() for other, _ in known):
        raise document.error(("name",), f"the name {name} is taken.", "Give each one a name of its own.")
    known.append((checked, document))


def _explained(error: ValidationError, model: type[_Model], document: Document) -> Exception:
    """Pydantic's own text quotes the value, which may be a secret."""
    problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    place = problem["loc"]
    if problem["type"] == "extra_forbidden":
        return _unknown_key(document, place, [to_camel(name) for name in _owner(place, model).model_fields])
    key = _last_key(place)
    if problem["type"] == "missing":
        return document.error(place, f"the key {key} is missing.", "Add it.")
    if problem["type"] == "string_type" and isinstance(problem["input"], dict):
        return document.error(place, f"the value of {place[-1]} must be text.", "Put one with { and } in quotes.")
    rule = _NAME_RULE if problem["type"] == "string_pattern_mismatch" and key == "name" else problem["msg"].lower()
    return document.error(place, f"the value of {key} is wrong: {rule}.")


def _last_key(place: Place) -> str:
    keys = [part for part in place if isinstance(part, str) and part.isidentifier()]
    return keys[-1] if keys else str(place[-1])


def _owner(place: Place, model: type[_Model]) -> type[_Model]:
    """The model that holds the key at this place: the document's own, or a nested one."""
    if len(place) <= 1:
        return model
    parent = place[-2] if isinstance(place[-2], str) else place[-3]  # An item of a list is placed by a number.
    return _NESTED[str(parent)]


def _unknown_key(document: Document, place: Place, known: Collection[str]) -> Exception:
    key = str(place[-1])
    shown = key if key.replace("-", "_").isidentifier() else "on this line"  # A stray line may be a connection string.
    return document.error(
        place, f"the key {shown} is not known.", did_you_mean(key, known, f"The keys are: {', '.join(known)}.")
    )


def _server(document: Document) -> dict[str, Any]:
    options = {option.config_key: FLAGS[name] for name, option in OPTIONS.items() if name != "config"}
    by_lower = {key.lower(): option for key, option in options.items()}
    values = {}
    for key, value in document.values.items():
        if not (option := by_lower.get(key.lower())):
            raise _unknown_key(document, (key,), options)
        if value is not None:
            values[str(option.name)] = _option_value(document, key, value, option)
    return values


def _option_value(document: Document, key: str, value: Any, option: click.Option) -> Any:
    """As the flag would give it. A path is taken from the config file's folder."""
    items = value if isinstance(value, list) and option.multiple else [value]
    if not all(isinstance(item, str) for item in items):
        expected = "a list of names" if option.multiple else "one value"
        raise document.error((key,), f"the value of {key} must be {expected}.")
    try:
        converted = [option.type.convert(item.strip(), None, None) for item in items]
    except click.BadParameter as error:
        reason = error.message.replace(repr(value), "it")
        raise document.error((key,), f"the value of {key} is wrong: {reason}") from None
    converted = _from_folder(document.file.parent, converted, option)
    return tuple(converted) if option.multiple else converted[0]


def _from_folder(folder: Path, items: list[Any], option: click.Option) -> list[Any]:
    items = [folder / item if isinstance(item, Path) else item for item in items]
    if isinstance(OPTIONS[str(option.name)].kind, Folders):
        return Folders.within(folder, items)
    return items
