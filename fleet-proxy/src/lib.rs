//! Serves stdio MCP servers to many clients over Streamable HTTP.
