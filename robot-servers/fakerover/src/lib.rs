//! A simulated rover as an MCP server.
