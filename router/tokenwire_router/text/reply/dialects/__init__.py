"""How each model family writes reasoning and tool calls: one table, and one reader of it."""
