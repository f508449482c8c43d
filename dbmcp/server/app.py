"""Answers MCP's requests through the SDK, in every protocol version. Calls of tools are for `calls.py`."""

import base64
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn

from mcp import MCPError, types
from mcp.server import NotificationOptions, Server
from mcp.server.context import CallNext, HandlerResult
from mcp.server.models import InitializationOptions

from dbmcp import __version__
from dbmcp.engine.resources import Resource
from dbmcp.errors import DbmcpError, InvalidArgument, NotAvailable, Refused
from dbmcp.gate.tool import Tool
from dbmcp.server.context import Context, is_modern
from dbmcp.server.encoding import SERVER_NAME
from dbmcp.server.instructions import instructions
from dbmcp.server.notifying import Notifier
from dbmcp.server.prompts import Prompt, find_prompt, offered_prompts, prompt_text
from dbmcp.server.resources import result_page
from dbmcp.server.setups import Setup, Setups
from dbmcp.settings.model import LOCAL_CALLER, Caller

if TYPE_CHECKING:
    from dbmcp.server.access import Access

_MAX_COMPLETIONS = 100
_LEGACY_NOT_FOUND = -32002  # The code for a missing resource, up to the protocol version 2025-11-25.


class _Server(Server[Any]):
    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        """The HTTP transport passes no options, and would advertise no `listChanged`."""
        return super().create_initialization_options(
            NotificationOptions(prompts_changed=True, resources_changed=True, tools_changed=True)
        )


class App:
    """The SDK's server, with a handler for each request that dbmcp answers."""

    def __init__(self, setups: Setups, access: "Access | None" = None) -> None:
        """There is no `access` on stdio."""
        self._setups = setups
        self._access = access
        self.notifier = Notifier(setups, access)
        self.server = _Server(
            SERVER_NAME,
            version=__version__,
            # Without this the SDK lists every tool before each call, to check headers that no tool here uses.
            get_tool_input_schema=lambda _: None,
            on_list_tools=self._list_tools,
            on_call_tool=_refuse_call,
            on_list_resources=self._list_resources,
            on_list_resource_templates=self._list_templates,
            on_read_resource=self._read_resource,
            on_subscribe_resource=self._subscribe,
            on_unsubscribe_resource=self._unsubscribe,
            on_subscriptions_listen=self._listen,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
            on_completion=self._complete,
        )
        self.server.extensions[result_page.EXTENSION] = {}
        # Replaces the SDK's tracing, which costs every call some time.
        self.server.middleware = [self._add_instructions, self._note_subscriber, self._pass_fields_through]

    async def _asked(self, ctx: Context) -> tuple[Setup, Caller]:
        """What serves a request, and who sent it."""
        if not self._access:
            return await self._setups.awaited(), LOCAL_CALLER
        assert ctx.request
        return self._access.admitted(ctx.request.scope)

    async def _offered(self, ctx: Context) -> Mapping[str, Tool]:
        setup, caller = await self._asked(ctx)
        tools = setup.dispatcher.tools
        return tools.unaffected_by_connect(caller) if is_modern(ctx) else tools.offered(caller)

    async def _add_instructions(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """The SDK has one text for all, and callers differ in their sources and tools."""
        result = await call_next(ctx)
        if ctx.method in ("initialize", "server/discover") and isinstance(result, dict):
            setup, caller = await self._asked(ctx)
            tools = setup.dispatcher.tools.offered(caller)
            result["instructions"] = instructions(setup.dispatcher.sources.visible(caller), caller, tools)
        return result

    async def _note_subscriber(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """A client that only calls tools hears of changes too."""
        if ctx.method in ("initialize", "notifications/initialized", "tools/list"):
            _, caller = await self._asked(ctx)
            self.notifier.remember(ctx, caller)
        return await call_next(ctx)

    async def _pass_fields_through(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """The SDK drops the fields of a descriptor that the protocol does not name, and keeps them only in `_meta`."""
        result = await call_next(ctx)
        has_descriptors = self._setups.latest.dispatcher.settings.options.resources
        if has_descriptors and ctx.method == "resources/list" and isinstance(result, dict):
            result["resources"] = [each.get("_meta", {}) | each for each in result["resources"]]
        return result

    async def _list_tools(self, ctx: Context, _: Any) -> types.ListToolsResult:
        tools = await self._offered(ctx)
        return types.ListToolsResult(tools=[_tool(tool) for tool in tools.values()])

    async def _list_resources(
        self, ctx: Context, params: types.PaginatedRequestParams | None
    ) -> types.ListResourcesResult:
        setup, caller = await self._asked(ctx)
        if self.notifier.remember(ctx, caller):
            await setup.resources.start_watching()
        try:
            resources, cursor = await setup.resources.page(caller, params.cursor if params else None)
        except DbmcpError as error:
            raise _protocol_error(error, ctx) from None
        if (
            not cursor
            and _has_apps(ctx)
            and any(tool.page_uri for tool in setup.dispatcher.tools.offered(caller).values())
        ):
            resources.append(result_page.RESOURCE)
        return types.ListResourcesResult(resources=[_resource(each) for each in resources], next_cursor=cursor)

    async def _list_templates(self, ctx: Context, _: Any) -> types.ListResourceTemplatesResult:
        setup, caller = await self._asked(ctx)
        return types.ListResourceTemplatesResult(
            resource_templates=[
                types.ResourceTemplate(uri_template=uri, name=name, description=description, mime_type=mime_type)
                for uri, name, description, mime_type in setup.resources.templates(caller)
            ]
        )

    async def _read_resource(self, ctx: Context, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
        setup, caller = await self._asked(ctx)
        try:
            data, mime_type = await setup.resources.read(params.uri, caller)
        except DbmcpError as error:
            raise _protocol_error(error, ctx) from None
        if isinstance(data, str):
            text = _sendable(data)
            return types.ReadResourceResult(
                contents=[types.TextResourceContents(uri=params.uri, text=text, mime_type=mime_type)]
            )
        blob = base64.b64encode(data).decode()
        return types.ReadResourceResult(
            contents=[types.BlobResourceContents(uri=params.uri, blob=blob, mime_type=mime_type)]
        )

    async def _subscribe(self, ctx: Context, params: types.SubscribeRequestParams) -> types.EmptyResult:
        setup, caller = await self._asked(ctx)
        if subscriber := self.notifier.remember(ctx, caller):
            subscriber.subscribe([params.uri])
            await setup.resources.start_watching()
        return types.EmptyResult()

    async def _unsubscribe(self, ctx: Context, params: types.UnsubscribeRequestParams) -> types.EmptyResult:
        _, caller = await self._asked(ctx)
        if subscriber := self.notifier.remember(ctx, caller):
            subscriber.uris.discard(params.uri)
        return types.EmptyResult()

    async def _listen(
        self, ctx: Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        setup, caller = await self._asked(ctx)
        await setup.resources.start_watching()
        return await self.notifier.listen(ctx, params, caller)

    async def _list_prompts(self, ctx: Context, _: Any) -> types.ListPromptsResult:
        tools = await self._offered(ctx)
        return types.ListPromptsResult(prompts=list(map(_prompt, offered_prompts(tools))))

    async def _get_prompt(self, ctx: Context, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        tools = await self._offered(ctx)
        try:
            prompt = find_prompt(params.name, tools)
            text = _sendable(prompt_text(prompt, params.arguments or {}, tools))
        except DbmcpError as error:
            raise _protocol_error(error, ctx) from None
        message = types.PromptMessage(role="user", content=types.TextContent(text=text))
        return types.GetPromptResult(description=prompt.description, messages=[message])

    async def _complete(self, ctx: Context, params: types.CompleteRequestParams) -> types.CompleteResult:
        values = []
        if isinstance(params.ref, types.ResourceTemplateReference):
            given = (params.context and params.context.arguments) or {}
            argument = params.argument
            setup, caller = await self._asked(ctx)
            values = await setup.resources.complete(params.ref.uri, argument.name, argument.value, given, caller)
        completion = types.Completion(values=values[:_MAX_COMPLETIONS], has_more=len(values) > _MAX_COMPLETIONS)
        return types.CompleteResult(completion=completion)


async def _refuse_call(*_: object) -> NoReturn:
    """The SDK gets only the calls that are not valid, and has its own words for nearly all of them."""
    raise MCPError(types.INVALID_PARAMS, "The call is not valid. Send initialize first, or the version in _meta.")


def _tool(tool: Tool) -> types.Tool:
    is_destructive = tool.changes in ("data", "connection") or tool.overwrites
    annotations = types.ToolAnnotations(read_only_hint=tool.changes == "nothing", destructive_hint=is_destructive)
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=tool.input_schema(),
        annotations=annotations,
        _meta={"ui": {"resourceUri": tool.page_uri}} if tool.page_uri else None,
    )


def _has_apps(ctx: Context) -> bool:
    capabilities = ctx.session.client_capabilities
    return bool(capabilities and result_page.EXTENSION in (capabilities.extensions or {}))


def _prompt(prompt: Prompt) -> types.Prompt:
    argument = types.PromptArgument(
        name=prompt.argument, description=prompt.about_argument, required=prompt.is_required
    )
    return types.Prompt(name=prompt.name, title=prompt.title, description=prompt.description, arguments=[argument])


def _resource(resource: Resource) -> types.Resource:
    fields = {**vars(resource), "meta": resource.meta or None}
    return types.Resource.model_validate({key: value for key, value in fields.items() if value is not None})


def _protocol_error(error: DbmcpError, ctx: Context) -> MCPError:
    code = types.INVALID_PARAMS if isinstance(error, InvalidArgument | NotAvailable | Refused) else types.INTERNAL_ERROR
    if isinstance(error, NotAvailable) and not is_modern(ctx):
        code = _LEGACY_NOT_FOUND
    data = {"error": error.code, "message": _sendable(error.message), "hint": _sendable(error.hint)}
    return MCPError(code, _sendable(f"{error.code}: {error}"), data)


def _sendable(text: str) -> str:
    """Replaces lone surrogates, on which the SDK's encoder fails."""
    return text.encode(errors="replace").decode()
