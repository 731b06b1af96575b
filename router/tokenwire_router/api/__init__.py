"""The edges: each parses a protocol's requests for the core, and encodes replies and errors."""
