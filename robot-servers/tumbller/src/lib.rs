//! A Tumbller rover as an MCP server.
