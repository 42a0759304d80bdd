//! A DJI Tello drone as an MCP server.
