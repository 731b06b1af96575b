"""Makes of a client's JSON Schema a normal form for grammars, and a validator for strict tools."""
