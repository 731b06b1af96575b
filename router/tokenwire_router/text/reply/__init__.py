"""A reply's way out: from token IDs to reasoning, content and tool calls."""
