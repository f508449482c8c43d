"""What a reload of the config file has changed for one caller."""

from dbmcp.server.setups import Setup
from dbmcp.settings.model import Caller
from dbmcp.sources.change_feed import Change


def news_for(old: Setup, was: Caller, new: Setup, caller: Caller) -> Change:
    """`was` is the caller with their old rights. The topics are the sources whose policy or data are new to them."""
    before, after = old.dispatcher.sources.visible(was), new.dispatcher.sources.visible(caller)
    renewed = [source.name for source in after if was != caller or not any(map(source.shares_with, before))]
    tools_changed = _tools(old, was) != _tools(new, caller)
    list_changed = bool(renewed) or tools_changed or _listed(old, was) != _listed(new, caller)
    return Change(frozenset(renewed), list_changed, tools_changed=tools_changed)


def _tools(setup: Setup, caller: Caller) -> object:
    tools = setup.dispatcher.tools.offered(caller).values()
    return [(tool.name, tool.description, tool.changes, tool.input_schema()) for tool in tools]


def _listed(setup: Setup, caller: Caller) -> object:
    settings = setup.dispatcher.settings
    sources = [(source.name, source.description) for source in setup.dispatcher.sources.visible(caller)]
    files = (settings.file_resources, settings.options.files, settings.options.resources) if caller.files else None
    return sources, files
