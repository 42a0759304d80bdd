//! The client side of MCP's Streamable HTTP.
