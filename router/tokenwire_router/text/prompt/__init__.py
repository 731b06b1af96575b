"""A request's way in: from a conversation to the token IDs of its prompt."""
