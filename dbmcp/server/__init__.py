"""The MCP side: the transports, and the dispatcher that routes each call to its tool."""
