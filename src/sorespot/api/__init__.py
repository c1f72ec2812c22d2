"""The verbs: each loads, calls and returns a result."""
